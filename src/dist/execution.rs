//! A program that is ready to run: one executable, or one for each share of a split program that this process has.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::exchanger::{CommState, Exchanger, Round, period, predicted_bytes};
use super::{Channel, DeviceGroup, Job, Packing, Parallelism, SentBytes, Sharing};
use crate::checksum::Checksum;
use crate::error::{Place, Result, error};
use crate::gpu::{Setup, block};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::passes::split::{Exchange, MessageKind, Outgoing, Output, Share, Split, Splitting, Transport, split};
use crate::plan::{Lowered, Stage};
use crate::process::interrupt;
use crate::runtime::{Code, Executable, States, Work, compile};

pub struct Execution {
    executables: Vec<Executable>,
    /// Set if the program was split.
    shards: Option<Box<Shards>>,
}

struct Shards {
    group: Arc<DeviceGroup>,
    parallelism: Parallelism,
    /// For each executable.
    workers: Vec<Worker>,
    /// The outputs that this process gets. On other ranks they have no rows.
    outputs: Vec<Output>,
    results: Vec<Matrix>,
    carried: Vec<Slot>,
    channel: Channel,
    sharing: Sharing,
    /// Training steps completed; `None` for inference.
    steps: Option<u64>,
    /// In the latest run.
    sent: SentBytes,
}

struct Worker {
    rank: usize,
    /// Its device's place among those of this process.
    device: usize,
    exchanges: Vec<Exchange>,
    state: CommState,
}

impl From<Executable> for Execution {
    fn from(executable: Executable) -> Self {
        Self { executables: vec![executable], shards: None }
    }
}

impl Execution {
    /// Splits the job over the group's ranks, and compiles the shares of this process.
    pub fn split(group: &Arc<DeviceGroup>, job: &Job, parallelism: Parallelism) -> Result<Self> {
        let (present, sharing, (bound, plan)) = (group.present(), job.sharing(), job.plan(parallelism, &**group)?);
        let devices: Vec<_> = present.iter().map(|&rank| group.local(rank)).collect();
        let bus =
            |device: &Option<usize>| device.filter(|_| sharing.packing.is_none()).map_or(Ok(None), |at| group.bus(at));
        let buses = devices.iter().map(bus).collect::<Result<Vec<_>>>()?;
        let packs = |Outgoing { rank, sent_rows, all_rows }| match buses[rank] {
            Some(bus) => bus.favours_packing(sent_rows as f64, all_rows as f64),
            None => group.infos[present[rank]].is_adapter && sharing.packing == Some(Packing::Kernel),
        };
        let keeps_rows = job.topology.graph.saved_part.is_some();
        let hosts = Vec::from_iter(
            0..group.peers().filter(|_| keeps_rows || job.tells_every_rank).map_or(1, |peers| peers.ranks()),
        );
        if let Some(peers) = group.peers() {
            let mut sum = Checksum::default();
            sum.words(bound.program.to_string().as_bytes());
            peers.agree("the program", &format!("{parallelism} of one with the checksum {:08x}", sum.sum()))?;
        }
        let splitting = Splitting {
            plan: &plan,
            built: &Vec::from_iter(devices.iter().map(Option::is_some)),
            hosts: &hosts,
            keeps_rows,
            chosen: job.chosen,
            is_training: job.is_training,
            is_sketch: false,
            packs: &packs,
        };
        let Split { shares, mut outputs, .. } = split(&bound, job.topology, &splitting)?;
        let (whole, mut executables, mut workers) =
            (Lowered::new(bound, job.settings.precision), Vec::new(), Vec::new());
        for (rank, (share, device)) in shares.into_iter().zip(&devices).enumerate() {
            let (Some(Share { derived, exchanges }), &Some(device)) = (share, device) else { continue };
            let work = Work { has_gradients: job.is_training, ..Work::new(Code::Lowered(whole.part(&derived))) };
            executables.push(
                compile(work, &group.devices[device], job.settings).at(format_args!("device {}", present[rank]))?,
            );
            workers.push(Worker { rank, device, exchanges, state: CommState::default() });
        }
        let host = hosts.iter().position(|&host| devices[host].is_some());
        let mut outputs = outputs.swap_remove(host.unwrap_or(0));
        for output in outputs.iter_mut().filter(|_| host.is_none()) {
            (output.rows, output.set.messages) = (0, Vec::new());
        }
        let shards = Shards {
            group: group.clone(),
            parallelism,
            workers,
            results: outputs.iter().map(|own| Matrix::zeros(own.rows, own.set.width)).collect::<Result<_>>()?,
            outputs,
            carried: job.carried.to_vec(),
            channel: Channel::new(group),
            sharing,
            steps: job.is_training.then_some(0),
            sent: SentBytes::default(),
        };
        Ok(Self { executables, shards: Some(shards.into()) })
    }

    /// Takes over the unsent gradients of the training step before, which was split over the same ranks.
    pub fn continue_from(&mut self, earlier: Self) {
        let Some((own, earlier)) = self.shards.as_mut().zip(earlier.shards) else { return };
        own.workers.iter_mut().zip(earlier.workers).for_each(|(own, earlier)| own.state = earlier.state);
        // Old halos are of another graph, so the count skips to a step at which all are sent.
        let period = period(MessageKind::Halo { is_tolerant: true }, &own.sharing);
        own.steps = earlier.steps.map(|steps| steps.checked_next_multiple_of(period).unwrap_or(0));
    }

    /// Its executable, unless the program was split.
    pub fn single(&self) -> Option<&Executable> {
        self.executables.first().filter(|_| self.shards.is_none())
    }

    pub fn single_mut(&mut self) -> Option<&mut Executable> {
        self.executables.first_mut().filter(|_| self.shards.is_none())
    }

    pub fn executables(&self) -> &[Executable] {
        &self.executables
    }

    pub fn executables_mut(&mut self) -> &mut [Executable] {
        &mut self.executables
    }

    /// As [`Executable::run`]. A split program has its own transport, and after an error is of no more use.
    pub async fn run(&mut self, states: &mut States, fetch: bool, transport: Option<&mut dyn Transport>) -> Result<()> {
        match &mut self.shards {
            Some(shards) if !cfg!(inference_only) => shards.run(&mut self.executables, &mut states.matrices),
            _ => self.executables[0].run(states, fetch, transport).await,
        }
    }

    pub fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        match &self.shards {
            Some(shards) => take(&shards.results[position]),
            None => self.executables[0].with_output(position, take),
        }
    }

    pub fn output_shape(&self, position: usize) -> (usize, usize) {
        match &self.shards {
            Some(shards) => (shards.results[position].rows(), shards.results[position].width()),
            None => self.executables[0].output_shape(position),
        }
    }

    pub fn parallelism(&self) -> Parallelism {
        self.shards.as_ref().map_or(Parallelism::Alone(0), |shards| shards.parallelism)
    }

    /// What the latest run sent from this process to other ranks.
    pub fn sent(&self) -> SentBytes {
        self.shards.as_ref().map(|shards| shards.sent).unwrap_or_default()
    }

    pub fn is_sound(&self) -> bool {
        self.shards.iter().all(|shards| shards.channel.failure().is_none())
            && self.executables.iter().all(Executable::is_sound)
    }

    pub fn setup(&self) -> Setup {
        self.executables.iter().map(Executable::setup).fold(Setup::default(), |sum, own| Setup {
            upload_ms: sum.upload_ms + own.upload_ms,
            compile_ms: sum.compile_ms + own.compile_ms,
            ..sum
        })
    }

    pub fn configs(&self) -> impl Iterator<Item = &Stage> {
        self.executables.iter().flat_map(Executable::configs)
    }

    pub fn dispatches(&self) -> usize {
        self.executables.iter().map(Executable::dispatches).sum()
    }

    /// Of the fullest device of this process.
    pub fn peak_bytes(&self) -> u64 {
        self.executables.iter().map(Executable::peak_bytes).max().unwrap_or(0)
    }
}

impl Shards {
    fn run(&mut self, executables: &mut [Executable], states: &mut BTreeMap<Slot, Matrix>) -> Result<()> {
        let (channel, sharing) = (&self.channel, &self.sharing);
        let round = &Round { channel, sharing, states, step: self.steps };
        let work = |(executable, Worker { rank, exchanges, state, .. }): (&mut Executable, &mut Worker)| {
            let sent = SentBytes { predicted: predicted_bytes(*rank, exchanges, sharing), ..SentBytes::default() };
            let mut exchanger = Exchanger { round, rank: *rank, exchanges, state, sent };
            channel.guarding(|| block(executable.run(&mut States::default(), false, Some(&mut exchanger))))?;
            Ok(exchanger.sent)
        };
        let jobs = executables.iter_mut().zip(&mut self.workers).map(|job| (job.1.device, job)).collect();
        let run_all = || self.group.each(jobs, work);
        // A training step leaves halos and unsent gradients for the next, which must be those of a whole step.
        let outcomes = if self.steps.is_some() { interrupt::uninterrupted(run_all) } else { run_all() };
        self.sent = SentBytes::default();
        outcomes.into_iter().try_for_each(|sent| sent.map(|sent| self.sent += sent))?;
        self.steps = self.steps.map(|steps| steps + 1);
        let mut outputs = self.outputs.iter().zip(&mut self.results);
        outputs.try_for_each(|(output, result)| round.collect(&output.set, &mut BTreeMap::new(), result))?;
        for (slot, next) in self.carried.iter().rev().zip(self.results.iter_mut().rev()) {
            std::mem::swap(states.get_mut(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"))?, next);
        }
        Ok(())
    }
}

impl std::fmt::Display for Execution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(shards) = &self.shards else { return self.executables[0].fmt(f) };
        let mut each = shards.workers.iter().zip(&self.executables);
        each.try_for_each(|(worker, executable)| write!(f, "device {}:\n{executable}", worker.rank))
    }
}
