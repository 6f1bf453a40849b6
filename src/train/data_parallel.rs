//! Sampled training on several devices. Each has a replica and takes a share of every batch, and an all-reduce sums
//! their gradients.

use std::sync::Arc;

use web_time::Instant;

use super::Training;
use super::examples::Examples;
use super::loader::{Chunk, Features};
use super::replica::{EpochProgress, Replica, Turn};
use super::scoring::Predictions;
use super::state::{TrainState, every};
use crate::device::Device;
use crate::dist::{AllReduce, Channel, Collective, DeviceGroup, HotRows, SentBytes};
use crate::error::{ErrorKind, Result, error};
use crate::graph::{Split, Words};
use crate::ir::Slot;
use crate::nn::Model;
use crate::process::interrupt;
use crate::timing::elapsed_ms;

/// The steps that are timed for each way of keeping hot rows, after as many that warm up.
const TRIAL_STEPS: usize = 3;

pub struct DataParallel {
    /// The weights as they were after the latest epoch, on the host, so that a lost device takes none with it.
    pub master: TrainState,
    /// Those of this process.
    pub workers: Vec<Worker>,
    dealer: Dealer,
    model: Model,
    pub hot_rows: Option<HotRows>,
    pub sent: SentBytes,
    /// Whether an interrupt has left the replicas at different steps, so that they must be made anew.
    is_interrupted: bool,
}

pub struct Worker {
    rank: usize,
    /// Its device's place among those of this process.
    device: usize,
    pub replica: Replica,
    all_reduce: AllReduce,
}

/// Divides each batch among the ranks.
struct Dealer {
    group: Arc<DeviceGroup>,
    channel: Channel,
    examples: Arc<Examples>,
    /// Each rank's share of the work.
    shares: Vec<f64>,
    /// If hot rows are spread, each node's rank.
    owners: Option<Words>,
}

impl Dealer {
    fn examples_of(&self, rank: usize, batch: &[u32]) -> Vec<u32> {
        if let Some(owners) = &self.owners {
            return batch.iter().copied().filter(|&own| owners[self.examples.node_of(own)] as usize == rank).collect();
        }
        let before = |rank| self.shares[..rank].iter().sum::<f64>();
        let end = |rank| (batch.len() as f64 * before(rank) / before(self.shares.len())).round() as usize;
        batch[end(rank)..end(rank + 1)].to_vec()
    }

    /// Does the work on all workers at once.
    fn each<T: Send>(&self, workers: &mut [Worker], work: impl Fn(&mut Worker) -> Result<T> + Sync) -> Result<Vec<T>> {
        let jobs = workers.iter_mut().map(|worker| (worker.device, worker)).collect();
        self.group.each(jobs, |worker| self.channel.guarding(|| work(worker))).into_iter().collect()
    }
}

impl Worker {
    /// Takes a step on its share of each batch. Returns the sum of its examples' losses.
    fn train(
        &mut self,
        dealer: &Dealer,
        training: &Training,
        epoch: usize,
        steps_before: u64,
        batches: &[Vec<u32>],
    ) -> Result<f64> {
        let (Self { rank, replica, all_reduce, .. }, sharing) = (self, &training.options.sharing);
        let collective = Collective {
            channel: &dealer.channel,
            rank: *rank,
            ranks: dealer.shares.len(),
            exchange: 0,
            share: sharing.gradient_share,
        };
        let (own, mut losses) = (Vec::from_iter(batches.iter().map(|batch| dealer.examples_of(*rank, batch))), 0.0);
        // A rank that has no example of a batch takes part with any, and its gradients count for nothing.
        let chunk = |number: usize| Chunk {
            number,
            examples: if own[number].is_empty() { batches[number][..1].to_vec() } else { own[number].clone() },
            shared_batch: (sharing.local_steps == 1).then(|| batches[number].clone()),
        };
        let weight = dealer.shares[*rank] / dealer.shares.iter().sum::<f64>();
        replica.for_each(
            epoch,
            |_| (0..batches.len()).map(chunk).collect(),
            |mut turn: Turn| {
                let (at, is_local) = (turn.loaded.number, sharing.local_steps > 1);
                if !(is_local && own[at].is_empty()) {
                    let mut transport = all_reduce.step(collective, own[at].len() as f32 / batches[at].len() as f32);
                    losses +=
                        turn.step(training, steps_before + at as u64 + 1, Some(&mut transport))? * own[at].len() as f64;
                }
                let differs: fn(&Slot) -> bool = match at + 1 == batches.len() {
                    is_last if is_local && (is_last || (at + 1).is_multiple_of(sharing.local_steps)) => every,
                    true => |slot| matches!(slot, Slot::Statistic(_)),
                    false => return Ok(()),
                };
                average(turn.state, differs, Collective { share: 1.0, ..collective }, weight)
                    .map(|sent| all_reduce.sent += sent)
            },
        )?;
        Ok(losses)
    }
}

/// Replaces the states that `differs` picks by their mean over the ranks, in which this one's have `weight`.
fn average(
    state: &mut TrainState,
    differs: fn(&Slot) -> bool,
    collective: Collective,
    weight: f64,
) -> Result<SentBytes> {
    let weighted = |word| (weight * f64::from(f32::from_bits(word))) as f32;
    let mut values = [Vec::from_iter(state.words(differs)?.into_iter().map(weighted))];
    if values[0].is_empty() {
        return Ok(SentBytes::default());
    }
    let sent = collective.all_reduce(&mut values, &mut Default::default())?;
    state.set_words(differs, bytemuck::cast_slice(&values[0])).map(|()| sent)
}

impl DataParallel {
    pub fn new(
        group: &Arc<DeviceGroup>,
        master: TrainState,
        model: &Model,
        examples: &Arc<Examples>,
        training: &Training,
    ) -> Result<Self> {
        let dealer = Dealer {
            group: group.clone(),
            channel: Channel::new(group),
            examples: examples.clone(),
            shares: Vec::new(),
            owners: None,
        };
        let (workers, hot_rows, sent, is_interrupted) = Default::default();
        let mut own = Self { master, workers, dealer, model: model.clone(), hot_rows, sent, is_interrupted };
        own.replicate(training).map(|()| own)
    }

    /// Makes a replica on each device that is left. The master gets the first weights, unless it has some.
    fn replicate(&mut self, training: &Training) -> Result<()> {
        let Dealer { group, examples, .. } = &self.dealer;
        let (all_reduces, shares) = (training.options.sharing.local_steps == 1, group.shares()?);
        self.workers.clear();
        for (rank, device) in
            group.present().into_iter().enumerate().filter_map(|(rank, own)| Some((rank, group.local(own)?)))
        {
            let local = Device::one(group.devices[device].clone());
            let replica = Replica::new(&local, &self.model, examples, training, &Default::default(), all_reduces)?;
            self.workers.push(Worker { rank, device, replica, all_reduce: AllReduce::default() });
        }
        let first = &self.workers.first().ok_or_else(|| error!(Internal, "this process has no device"))?.replica.state;
        if self.master.forms.is_empty() {
            self.master.forms = first.forms.clone();
            self.master.set_words(every, &first.words(every)?)?;
        }
        (self.dealer.channel, self.dealer.shares, self.dealer.owners) = (Channel::new(group), shares, None);
        if training.batches.cache.is_some() && self.master.device.has_adapter() {
            self.choose_hot_rows(training)?;
        }
        self.copy_master()
    }

    fn copy_master(&mut self) -> Result<()> {
        let words = self.master.words(every)?;
        self.workers.iter_mut().try_for_each(|worker| worker.replica.state.set_words(every, &words))
    }

    /// Gives every replica the master's states.
    pub fn restart(&mut self, training: &Training) -> Result<()> {
        self.outliving_losses(training, Self::copy_master)
    }

    fn choose_hot_rows(&mut self, training: &Training) -> Result<()> {
        if let Some(hot_rows) = training.options.sharing.hot_rows {
            return self.fill_caches(hot_rows, training);
        }
        let copied = self.trial_ms(training)?;
        self.fill_caches(HotRows::Spread, training)?;
        if self.trial_ms(training)? < copied { Ok(()) } else { self.fill_caches(HotRows::Copied, training) }
    }

    /// Fills each cache for the examples that its rank will get.
    fn fill_caches(&mut self, hot_rows: HotRows, training: &Training) -> Result<()> {
        let Dealer { group, examples, .. } = &self.dealer;
        let owners = (hot_rows == HotRows::Spread).then(|| group.owners(&examples.graph, &training.options.sharing));
        (self.dealer.owners, self.hot_rows) = (owners.transpose()?, Some(hot_rows));
        for Worker { rank, replica, .. } in &mut self.workers {
            let (dealer, all) = (&self.dealer, &self.dealer.examples.parts[0]);
            let own = if dealer.owners.is_some() { &dealer.examples_of(*rank, all) } else { all };
            replica.release();
            replica.loader.features = None;
            let own = if own.is_empty() { &all[..1] } else { own };
            replica.loader.features =
                Features::new(&replica.state, &self.model, &dealer.examples, own, &training.batches)?;
        }
        Ok(())
    }

    /// Returns the time that the slowest rank takes for the first steps. The master's weights must replace the result.
    fn trial_ms(&mut self, training: &Training) -> Result<f64> {
        let (dealer, mut batches) = (&self.dealer, self.dealer.examples.chunks(Split::Train, 0));
        batches.truncate(TRIAL_STEPS);
        let times = dealer.each(&mut self.workers, |worker| {
            worker.train(dealer, training, 0, 0, &batches)?;
            let start = Instant::now();
            worker.train(dealer, training, 0, 0, &batches)?;
            (worker.all_reduce, worker.replica.train.reads) = Default::default();
            Ok(elapsed_ms(start))
        })?;
        Ok(dealer.group.gather(times)?.into_iter().flatten().fold(0.0, f64::max))
    }

    /// If a device is lost, the others do the epoch again from the master's states.
    pub fn train(
        &mut self,
        training: &Training,
        epoch: usize,
        steps: &mut u64,
        progress: &mut EpochProgress,
    ) -> Result<()> {
        self.outliving_losses(training, |Self { master, workers, dealer, sent, .. }| {
            let batches = dealer.examples.chunks(Split::Train, epoch);
            let losses = dealer.each(workers, |worker| worker.train(dealer, training, epoch, *steps, &batches))?;
            let (words, losses) = (workers[0].replica.state.words(every)?, dealer.group.gather(losses)?);
            (progress.losses, progress.examples) = (losses.into_iter().flatten().sum(), dealer.examples.counts[0]);
            *steps += batches.len() as u64;
            workers.iter_mut().for_each(|worker| *sent += std::mem::take(&mut worker.all_reduce.sent));
            master.set_words(every, &words)
        })
    }

    /// The ranks take the batches in turn. Returns the predictions of this process.
    pub fn validate(&mut self, training: &Training) -> Result<Predictions> {
        self.outliving_losses(training, |Self { workers, dealer, .. }| {
            let mut predictions = Predictions::new(&dealer.examples.criterion);
            let each = dealer.each(workers, |worker| worker.replica.validate(worker.rank, dealer.shares.len()))?;
            each.into_iter().for_each(|own| predictions.append(own));
            Ok(predictions)
        })
    }

    fn outliving_losses<T>(&mut self, training: &Training, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let working = self.master.device.working();
            let is_stale = working < self.dealer.shares.len() || self.is_interrupted;
            let outcome = if is_stale { interrupt::uninterrupted(|| self.replicate(training)) } else { Ok(()) };
            match outcome.and_then(|()| work(self)) {
                Err(cause) if self.master.device.outlives(&cause, working) => self.is_interrupted = true,
                outcome => {
                    self.is_interrupted = outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Interrupted);
                    return outcome;
                }
            }
        }
    }
}
