//! Runs a model on a device.

mod batcher;
mod batches;
mod engine;
mod feedback;
mod fleet;
mod kept;
mod nodes;
mod options;
mod prepared;
mod selection;
mod store;
mod tier;

use std::path::Path;
use std::time::Duration;

pub use batcher::{Batcher, NodeOutput, SAMPLED_BATCH};
pub use batches::{Batches, ColdPath, FeatureTraffic, Ranking};
pub use engine::{Engine, plan_after};
pub use feedback::{Observation, recorded_jobs};
pub use fleet::Fleet;
pub use kept::Kept;
use ndarray::{Array2, ArrayView2, ArrayViewMut2};
pub use options::Options;
use prepared::expect_one;
pub use prepared::{Prepared, bind, lowered, overflow, stored};
pub use store::Store;
pub use tier::Reads;
use web_time::Instant;

use crate::device::{Backend, Device};
use crate::dist::{HaloPrecision, Tally, Teamwork, Way};
use crate::error::{Error, ErrorKind, Place, Result, ensure, error};
use crate::gpu::{block, off_thread};
use crate::graph::Graph;
use crate::io::Sample;
use crate::nn::Model;
use crate::plan::Precision;
use crate::reference::{self, BYTE_TOLERANCE, HALF_TOLERANCE, TOLERANCE};
use crate::tune::{Event, FrozenChoices, Job, Meter, Tuned, Tuner};
use feedback::Feedback;
use selection::Selection;

/// A model on a device.
///
/// The first run plans, compiles and uploads. Later runs on that graph, or on a clone of it, only compute. Another
/// graph with the same fields keeps the plan and its configurations, and the memory as far as it fits, until
/// [`Session::specialize`].
///
/// A session is `Send`. For several threads, give each its own, on clones of one [`Device`]. After an error it
/// can be run again.
pub struct Session {
    device: Device,
    model: Model,
    options: Options,
    prepared: Option<Prepared>,
    /// For chosen nodes. Under a memory limit a session has this or the above.
    selection: Option<Selection>,
    feedback: Feedback,
    /// With the device that failed, since closing it would wait for work that may never end.
    fallback: Option<(Error, Device)>,
}

impl Session {
    /// A session with the default [`Options`].
    pub fn new(device: &Device, model: &Model) -> Result<Self> {
        Self::with_options(device, model, Options::new())
    }

    /// A session with these options.
    pub fn with_options(device: &Device, model: &Model, mut options: Options) -> Result<Self> {
        device.check_process()?;
        options.sharing.check()?;
        ensure!(device.team().is_none() || options.frozen.is_none(), "frozen choices are for one device");
        if !device.has_adapter() && options.precision != Precision::F32 {
            log::warn!("half precision is for adapters; `{}` keeps its own precision", device.name());
            options.precision = Precision::F32;
        }
        if !device.has_adapter() && options.memory_limit.take().is_some() {
            log::warn!("a memory limit is for adapters; `{}` takes the memory that it needs", device.name());
        }
        let (device, model) = (device.clone(), model.clone());
        Ok(Self {
            device,
            model,
            options,
            prepared: None,
            selection: None,
            feedback: Feedback::default(),
            fallback: None,
        })
    }

    /// Where it runs, which after a [fallback](Self::fallback) is the CPU.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The failure that moved the session to the CPU, if [`Options::fall_back_to_cpu`] allowed that.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.as_ref().map(|(cause, _)| cause)
    }

    /// On [several devices](Device::several), how they shared the latest run.
    pub fn teamwork(&self) -> Result<Option<Teamwork>> {
        let (Some(team), Some(prepared)) = (self.device.team(), &self.prepared) else { return Ok(None) };
        let (way, tally) = match &prepared.engine {
            Engine::Team(crew) => (crew.way, crew.tally),
            _ => (Way::Alone(0), Tally::default()),
        };
        team.teamwork(way.to_string(), tally).map(Some)
    }

    /// The model's output: a row per node, per edge in the order given, or per graph after pooling.
    pub fn run(&mut self, graph: &Graph) -> Result<Array2<f32>> {
        block(self.forward(graph))?.read_only_output()
    }

    /// Every output with its name: each node type's, or each of [`Model::with_outputs`].
    pub fn run_all(&mut self, graph: &Graph) -> Result<Vec<(String, Array2<f32>)>> {
        block(self.forward(graph))?.read_all()
    }

    /// As [`Self::run`], without blocking the thread, on any executor.
    ///
    /// Outside a browser the work is done on a pool of threads. If the future is dropped, the next run plans afresh.
    pub async fn run_async(&mut self, graph: &Graph) -> Result<Array2<f32>> {
        self.forward_async(graph, Prepared::read_only_output).await
    }

    /// As [`Self::run_all`], in the manner of [`Self::run_async`].
    pub async fn run_all_async(&mut self, graph: &Graph) -> Result<Vec<(String, Array2<f32>)>> {
        self.forward_async(graph, Prepared::read_all).await
    }

    async fn forward_async<T: Send + 'static>(&mut self, graph: &Graph, read: fn(&Prepared) -> Result<T>) -> Result<T> {
        // The state goes with the work, so that a future that is dropped leaves none half changed.
        let blank = Self {
            fallback: self.fallback.clone(),
            ..Self::with_options(&self.device, &self.model, self.options.clone())?
        };
        let (mut moved, graph) = (std::mem::replace(self, blank), graph.clone());
        let work = async move {
            let outcome = moved.forward(&graph).await.and_then(read);
            Ok((moved, outcome))
        };
        let outcome;
        (*self, outcome) = off_thread(work).await?;
        outcome
    }

    /// As [`Self::run`], into an array of the output's shape. On the CPU a repeated call allocates nothing.
    pub fn run_into(&mut self, graph: &Graph, output: ArrayViewMut2<f32>) -> Result<()> {
        let prepared = block(self.forward(graph))?;
        expect_one(&prepared.output_names)?;
        prepared.read_into(0, output)
    }

    /// Plans afresh for graphs like this one, and frees what earlier graphs took. The first run does the same.
    ///
    /// Graphs that follow compile nothing, unless a kernel's configuration cannot run them, and allocate nothing on
    /// the device while they are no larger. So give it a graph as large as those to come.
    pub fn specialize(&mut self, graph: &Graph) -> Result<()> {
        self.selection = None;
        self.outliving_losses(|session| session.plan_afresh(graph)).or_else(|cause| {
            self.recover(cause)?;
            self.plan_afresh(graph)
        })
    }

    fn plan_afresh(&mut self, graph: &Graph) -> Result<()> {
        (self.prepared, self.device) = (None, self.device.revived()?);
        match &self.prepare(graph)?.engine {
            Engine::Gpu(runner) => runner.compile_idle(),
            _ => Ok(()),
        }
    }

    /// Compares an output with the reference's, and fails if it is off by more than the precision allows.
    ///
    /// Gives the largest difference, each row being scaled by its largest expected magnitude, or by 1 if that
    /// is less. The allowance is 1e-4, or 1e-2 in half precision, or 1e-1 with 8-bit halos.
    pub fn verify(&self, graph: &Graph, output: ArrayView2<f32>) -> Result<f64> {
        let graph = &*self.model.matched(graph)?;
        let (program, names) = self.model.program(graph)?;
        expect_one(&names)?;
        self.compare([(output.view(), reference::run(&program, graph)?[0].view())], "the reference")
    }

    /// Runs the sample that `wgnn.export` stored in the model, and fails unless this device gives PyTorch's answer.
    ///
    /// Gives the largest difference, which is measured and limited as in [`Self::verify`].
    pub fn check_sample(&self) -> Result<f64> {
        let bytes = self.model.attachments.sample.as_ref();
        let sample =
            Sample::parse(bytes.ok_or_else(|| error!(Input, "the model holds no sample; `wgnn.export` stores one"))?);
        let sample = sample.at("the sample")?;
        // In a session of its own, so that this one does not specialise on so small a graph.
        let mut own = Self::with_options(&self.device, &self.model, self.options.clone().fall_back_to_cpu(false))?;
        let pairs = sample.beside(&own.run_all(&sample.graph).at("the sample")?)?;
        self.compare(pairs.iter().map(|(actual, expected)| (actual.view(), expected.view())), "PyTorch's")
    }

    pub(crate) fn verify_all(&self, graph: &Graph, outputs: &[(String, Array2<f32>)]) -> Result<f64> {
        let graph = &*self.model.matched(graph)?;
        let expected = reference::run(&self.model.program(graph)?.0, graph)?;
        self.compare(
            outputs.iter().zip(&expected).map(|(actual, expected)| (actual.1.view(), expected.view())),
            "the reference",
        )
    }

    fn compare<'a>(
        &self,
        pairs: impl IntoIterator<Item = (ArrayView2<'a, f32>, ArrayView2<'a, f64>)>,
        with: &str,
    ) -> Result<f64> {
        let halo = self.device.team().map_or(HaloPrecision::F32, |_| self.options.sharing.halo);
        let tolerance = match (halo, self.options.precision) {
            (HaloPrecision::Int8, _) => BYTE_TOLERANCE,
            (HaloPrecision::F16, _) | (_, Precision::F16) => HALF_TOLERANCE,
            _ => TOLERANCE,
        };
        let differences = pairs.into_iter().map(|(actual, expected)| reference::difference(actual, expected));
        reference::require_within(differences.fold(0.0, f64::max), tolerance, with)
    }

    /// Measures configurations of the model's kernels on this graph for about `budget`, stores the
    /// winners in the device's database, and uses them from then on.
    ///
    /// Several devices are tuned one after the other, each on the whole graph.
    pub fn tune(&mut self, graph: &Graph, budget: Duration) -> Result<()> {
        let Some(team) = self.device.team() else {
            return self.tune_jobs(&self.jobs(graph, "a graph in memory")?, budget);
        };
        let adapters: Vec<_> = team.devices.iter().filter(|device| device.is_adapter()).collect();
        self.prepared = None;
        adapters.iter().try_for_each(|device| {
            Self::with_options(device, &self.model, self.options.clone())?.tune(graph, budget / adapters.len() as u32)
        })
    }

    /// As [`Self::tune`], on graphs made from the statistics that [`Options::feedback`] has recorded.
    pub fn tune_recorded(&mut self, budget: Duration) -> Result<()> {
        self.tune_jobs(&self.feedback.jobs(), budget)
    }

    /// What [`Options::feedback`] has recorded since the session was last tuned.
    pub fn observations(&self) -> Vec<Observation> {
        self.feedback.observations()
    }

    /// Writes the recorded workloads for `wgnn tune --workloads`. They hold sizes and degrees, and no edges or features.
    pub fn save_workloads(&self, path: impl AsRef<Path>) -> Result<()> {
        self.feedback.save(path.as_ref())
    }

    /// The configurations that the session uses for this graph, for [`Options::frozen`].
    pub fn freeze(&mut self, graph: &Graph) -> Result<FrozenChoices> {
        self.device.adapter("freezing")?;
        Ok(FrozenChoices::of(self.prepare(graph)?.engine.stages()))
    }

    pub(crate) fn release(&mut self) {
        self.prepared = None;
    }

    pub(crate) fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn prepare(&mut self, graph: &Graph) -> Result<&mut Prepared> {
        self.selection.take_if(|_| self.options.memory_limit.is_some());
        prepare(&mut self.prepared, &self.device, &self.model, graph, &self.options)
    }

    /// Runs, and brings the outputs to the host.
    async fn forward(&mut self, graph: &Graph) -> Result<&Prepared> {
        let mut members = self.device.members();
        while let Err(cause) = self.attempt(graph).await {
            match self.device.outlives(&cause, members) {
                true => (self.prepared, members) = (None, self.device.members()),
                false => self.recover(cause)?,
            }
        }
        graph.check_files_unchanged()?;
        self.prepared.as_ref().ok_or_else(|| error!(Internal, "a run left no plan"))
    }

    /// Does the work again whenever it loses some of several devices.
    pub(crate) fn outliving_losses<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let members = self.device.members();
            match work(self) {
                Err(cause) if self.device.outlives(&cause, members) => self.prepared = None,
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&mut self, graph: &Graph) -> Result<()> {
        self.device.check_process().and_then(|()| graph.check_files_unchanged())?;
        if !self.prepared.as_ref().is_some_and(Prepared::is_sound) {
            self.plan_afresh(graph)?;
        }
        let prepared = prepare(&mut self.prepared, &self.device, &self.model, graph, &self.options)?;
        match (&mut prepared.engine, prepared.device.backend()) {
            (Engine::Gpu(runner), Backend::Gpu(adapter)) if self.options.feedback => {
                runner.timeout = self.options.timeout;
                self.feedback.run(runner, &adapter.advisor())?;
                runner.fetch().await
            }
            (engine, _) => engine.forward(&self.options, true).await,
        }
    }

    /// Gives the error back, unless the session can go on on the CPU.
    fn recover(&mut self, cause: Error) -> Result<()> {
        if !cause.is_of_device() {
            return Err(cause);
        }
        // Nothing that the device holds can be trusted now.
        (self.prepared, self.selection) = (None, None);
        if !(self.options.falls_back && self.device.has_adapter()) {
            return Err(cause);
        }
        log::warn!("{cause}; the session goes on on the CPU");
        self.fallback = Some((cause, std::mem::replace(&mut self.device, Device::cpu())));
        (self.options.precision, self.options.memory_limit) = (Precision::F32, None);
        Ok(())
    }

    pub(crate) fn jobs(&self, graph: &Graph, label: &str) -> Result<Vec<Job>> {
        let parts = prepared::workloads(&self.device, &self.model, graph, &self.options)?;
        Ok(parts.iter().flat_map(|laid| Job::all_of(laid, label)).collect())
    }

    fn tune_jobs(&mut self, jobs: &[Job], budget: Duration) -> Result<()> {
        // The CPU has no configurations, and an app should not need to know which device `auto` gave it.
        if self.device.has_adapter() {
            tune(
                &self.device,
                jobs,
                &TuneSettings { budget: Some(budget), exhaustive: false, meter: None },
                &mut |_| (),
            )?;
            (self.prepared, self.selection, self.feedback) = (None, None, Feedback::default());
        }
        Ok(())
    }
}

fn prepare<'a>(
    slot: &'a mut Option<Prepared>,
    device: &Device,
    model: &Model,
    graph: &Graph,
    options: &Options,
) -> Result<&'a mut Prepared> {
    let is_ready = |prepared: &Prepared| prepared.given.shares_inputs_with(graph);
    // A graph that does not suit the model leaves the session as it was.
    model.check_graph(graph)?;
    let earlier = slot.as_ref().filter(|prepared| !is_ready(prepared) && prepared.can_follow(graph));
    let kept = match (earlier.map(|earlier| earlier.rebound(graph, options)).transpose()?, slot.take()) {
        (Some(rebound), Some(earlier)) => match earlier.follow(graph, rebound, options) {
            // What suited the first graph may store more per edge than this one has room for.
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory => None,
            followed => Some(followed?),
        },
        // The last graph's buffers are freed before the next one's are made.
        (_, earlier) => earlier.filter(is_ready),
    };
    Ok(slot.insert(kept.map_or_else(|| Prepared::new(device, model, graph, options), Ok)?))
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("device", &self.device).field("options", &self.options).finish_non_exhaustive()
    }
}

pub struct TuneSettings {
    pub budget: Option<Duration>,
    pub exhaustive: bool,
    /// With a meter the objective is energy.
    pub meter: Option<Meter>,
}

/// Calibrates the adapter if it has not been, and tunes the jobs, all within the budget.
pub fn tune(device: &Device, jobs: &[Job], settings: &TuneSettings, observe: &mut dyn FnMut(Event)) -> Result<Tuned> {
    let (adapter, deadline) =
        (device.adapter("tuning")?, settings.budget.and_then(|budget| Instant::now().checked_add(budget)));
    let calibration = &device.calibration(false)?;
    let (exhaustive, meter) = (settings.exhaustive, settings.meter.as_ref());
    let tuned = Tuner { gpu: &adapter.gpu, database: device.database(), calibration, deadline, exhaustive, meter }
        .run(jobs, observe);
    adapter.forget_entries();
    tuned
}
