//! What takes a run's steps: one replica, whose steps several devices may split, or a replica on each device.

use std::sync::Arc;

use super::Training;
use super::data_parallel::DataParallel;
use super::examples::Examples;
use super::replica::{EpochProgress, Footprint, Replica};
use super::scoring::Predictions;
use super::state::{TrainState, every};
use super::step::Choices;
use crate::checksum::Checksum;
use crate::device::Device;
use crate::dist::{Parallelism, Teamwork};
use crate::error::{Result, ensure};
use crate::graph::Split;
use crate::nn::Model;

pub enum Workers {
    One(Box<Replica>),
    DataParallel(Box<DataParallel>),
}

impl Workers {
    pub fn new(
        device: &Device,
        model: &Model,
        examples: &Arc<Examples>,
        training: &Training,
        choices: &[Choices; 2],
    ) -> Result<Self> {
        let (device, sharing) = (&device.revived()?, &training.options.sharing);
        if let Some(group) = device.group() {
            let master = TrainState::new(device, &training.options)?;
            if examples.is_sampled() && sharing.is_by_nodes() {
                let sends_halos = sharing.staleness > 0 || sharing.halo != Default::default();
                ensure!(!sends_halos, "sampled training is data-parallel, and has no halos to round or to keep");
                let has_both = sharing.local_steps > 1 && sharing.gradient_share < 1.0;
                ensure!(!has_both, "with local steps no gradients are sent, so no share of them can be");
                return DataParallel::new(group, master, model, examples, training)
                    .map(|own| Self::DataParallel(own.into()));
            }
            ensure!(sharing.local_steps == 1, "local steps are for data-parallel training; give a fan-out");
            ensure!(
                training.batches.cache.is_none(),
                "on several devices, a cache is for the strategy `auto` or `graph`"
            );
            ensure!(training.tuning.is_none(), "a step that is split is not tuned; tune each adapter on its own first");
            let is_constant = examples.is_constant(Split::Train);
            ensure!(sharing.staleness == 0 || is_constant, "halos can be kept only if every step is on the same graph");
        }
        Replica::new(device, model, examples, training, choices, false).map(|replica| Self::One(replica.into()))
    }

    /// The state that holds the run's weights between epochs.
    pub fn state(&self) -> &TrainState {
        match self {
            Self::One(replica) => &replica.state,
            Self::DataParallel(all) => &all.master,
        }
    }

    /// Lets `change` replace the weights, and gives them to every replica.
    pub fn restore<T>(&mut self, training: &Training, change: impl FnOnce(&mut TrainState) -> Result<T>) -> Result<T> {
        match self {
            Self::One(replica) => change(&mut replica.state),
            Self::DataParallel(all) => {
                change(&mut all.master).and_then(|outcome| all.restart(training).map(|()| outcome))
            }
        }
    }

    /// The only replica, or the first of this process.
    pub fn replica(&self) -> &Replica {
        match self {
            Self::One(replica) => replica,
            Self::DataParallel(all) => &all.workers[0].replica,
        }
    }

    pub fn replica_mut(&mut self) -> &mut Replica {
        match self {
            Self::One(replica) => replica,
            Self::DataParallel(all) => &mut all.workers[0].replica,
        }
    }

    /// Of several devices, the one that is faster than all of them together.
    pub fn faster_alone(&self) -> Option<Device> {
        let Self::One(replica) = self else { return None };
        replica.state.device.group()?.alone(replica.train.parallelism()?).map(Device::one)
    }

    /// Takes the steps that are left of an epoch. `steps` counts those of the run.
    pub fn train(
        &mut self,
        training: &Training,
        epoch: usize,
        steps: &mut u64,
        progress: &mut EpochProgress,
    ) -> Result<()> {
        match self {
            Self::One(replica) => replica.train(training, epoch, steps, progress),
            Self::DataParallel(all) => all.train(training, epoch, steps, progress),
        }?;
        // Every rank and replica updates the weights itself, and unlike devices round differently.
        self.restore(training, |state| {
            let device = state.device.clone();
            let Some(peers) = device.peers() else { return Ok(()) };
            let (words, mut sum) = (state.words(every)?, Checksum::default());
            sum.words(&words);
            let is_same = peers.gather(&sum.sum())?.iter().all(|&other| other == sum.sum());
            if is_same { Ok(()) } else { state.set_words(every, &peers.broadcast(&words)?) }
        })
    }

    pub fn validate(&mut self, training: &Training) -> Result<Predictions> {
        let (predictions, is_partial) = match self {
            Self::One(replica) => (replica.validate(0, 1)?, replica.loader.examples.graph.saved_part.is_some()),
            Self::DataParallel(all) => (all.validate(training)?, true),
        };
        match self.state().device.peers().filter(|_| is_partial) {
            Some(peers) => predictions.gathered(peers),
            None => Ok(predictions),
        }
    }

    pub fn choices(&self) -> [Choices; 2] {
        if let Self::One(replica) = self { replica.choices() } else { Default::default() }
    }

    /// Frees the steps' memory, and returns the footprint on the fullest device.
    pub fn release(&mut self) -> Footprint {
        match self {
            Self::One(replica) => replica.release(),
            Self::DataParallel(all) => {
                let each = all.workers.iter_mut().map(|worker| worker.replica.release());
                each.fold(Footprint::default(), |most, own| Footprint {
                    resident: most.resident.max(own.resident),
                    peak: most.peak.max(own.peak),
                })
            }
        }
    }

    /// `device` is the one that was asked for.
    pub fn teamwork(&self, device: &Device) -> Result<Option<Teamwork>> {
        let Some(group) = device.group() else { return Ok(None) };
        let (strategy, sent, hot_rows) = match self {
            Self::DataParallel(all) => (Parallelism::DATA_PARALLEL.to_owned(), all.sent, all.hot_rows),
            Self::One(replica) => {
                (replica.train.parallelism().unwrap_or(Parallelism::Alone(0)).to_string(), replica.train.sent(), None)
            }
        };
        Ok(Some(Teamwork { hot_rows, ..group.teamwork(strategy, sent)? }))
    }
}
