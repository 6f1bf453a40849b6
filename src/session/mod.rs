//! Runs a model on a device.

mod batcher;
mod batches;
mod feature_cache;
mod feedback;
mod lower;
mod nodes;
mod options;
mod outputs;
mod placement;
mod plan_cache;
mod prepared;
mod selection;
mod steps;
mod tier;
mod tuning;
mod verify;

pub use batcher::{Batcher, NodeOutput, SAMPLED_BATCH};
pub use batches::{Batches, ColdPath, FeatureTraffic, Ranking};
pub use feature_cache::FeatureCache;
use feedback::Feedback;
pub use feedback::{Observation, recorded_jobs};
pub use lower::{Lowering, stored};
use ndarray::Array2;
pub use options::Options;
pub use outputs::OutputArrays;
use outputs::{NamedArrays, Outputs, Parked, only_output};
use placement::Placement;
pub use plan_cache::PlanCache;
pub use prepared::Prepared;
use selection::Selection;
use steps::Steps;
pub use tier::Reads;

use crate::device::Device;
use crate::dist::Teamwork;
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::gpu::{Interpreter, block, off_thread};
use crate::graph::Graph;
use crate::nn::{Model, Weights};
use crate::plan::Precision;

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
    steps: Steps,
    /// The only outputs that it computes, or none if it computes all.
    selected: std::sync::Arc<[String]>,
    /// The latest used is first.
    parked: Vec<Parked>,
    /// Set if `auto` chose an adapter.
    placement: Option<Placement>,
    /// For chosen nodes. Under a memory limit a session has this or the above.
    selection: Option<Selection>,
    ran_nodes_last: bool,
    /// Whether `prepared` is of weights that have since been replaced.
    has_new_weights: bool,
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
        ensure!(device.group().is_none() || options.runtime.frozen.is_none(), "frozen choices are for one device");
        if !device.has_adapter() && options.runtime.precision != Precision::F32 {
            log::warn!("half precision is for adapters; `{}` keeps its own precision", device.name());
            options.runtime.precision = Precision::F32;
        }
        if !device.has_adapter() && !device.is_reference() {
            crate::cpu::warn_if_unoptimised();
        }
        let (options, device, model) = (options.without_unused_limit(device), device.clone(), model.clone());
        Ok(Self {
            placement: Placement::new(&device, &options),
            device,
            model,
            options,
            prepared: None,
            steps: Steps::default(),
            selected: Default::default(),
            parked: Vec::new(),
            selection: None,
            ran_nodes_last: false,
            has_new_weights: false,
            feedback: Feedback::default(),
            fallback: None,
        })
    }

    /// Where it runs. That is the CPU after a [fallback](Self::fallback), and when the latest graph was
    /// [too small](Self::placement) for the adapter.
    pub fn device(&self) -> &Device {
        self.placement.as_ref().filter(|_| self.placement().is_some()).map_or(&self.device, |own| &own.cpu)
    }

    /// Why the latest graph ran on the CPU, although [`Device::auto`] chose an adapter: it is predicted to take less
    /// time there than a submission does. No other device ever does this.
    pub fn placement(&self) -> Option<String> {
        self.placement.as_ref().filter(|_| !self.ran_nodes_last)?.reason(&self.device)
    }

    /// The failure that moved the session to the CPU, if [`Options::fall_back_to_cpu`] allowed that.
    pub fn fallback(&self) -> Option<&Error> {
        self.fallback.as_ref().map(|(cause, _)| cause)
    }

    /// On [several devices](Device::several), how they shared the latest run.
    pub fn teamwork(&self) -> Result<Option<Teamwork>> {
        let Some(group) = self.device.group() else { return Ok(None) };
        let (strategy, sent) = match (&self.selection, &self.prepared) {
            (Some(selection), _) if self.ran_nodes_last => (selection.strategy(), selection.sent),
            (_, Some(Prepared { execution, .. })) => (execution.parallelism().to_string(), execution.sent()),
            _ => return Ok(None),
        };
        group.teamwork(strategy, sent).map(Some)
    }

    /// Replaces the weights that `weights` names, by tensors of the same shapes. The others stay.
    ///
    /// The plan, its shaders and the graph stay on the device, and the next run uploads the weights. Only a single
    /// number, such as GIN's `eps`, is part of a shader: the first time that it changes, that shader is compiled again.
    ///
    /// ```
    /// # use wgnn::{Device, Graph, Layer, Model, Session, Weights, ndarray::array};
    /// let weights = |w| Weights::new().with("lin.weight", &array![[w]]).with("lin.bias", &array![0.0]);
    /// let model = Model::new([Layer::linear(1, 1).named("lin")], weights(1.0))?;
    /// let graph = Graph::from_edges(1, [])?.with_features(&array![[3.0]])?;
    /// let mut session = Session::new(&Device::auto()?, &model)?;
    /// session.set_weights(weights(2.0))?;
    /// assert_eq!(session.run(&graph)?, array![[6.0]]);
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn set_weights(&mut self, weights: Weights) -> Result<()> {
        (self.model, self.selection, self.has_new_weights) = (self.model.replacing_weights(weights)?, None, true);
        (self.parked, self.steps) = Default::default();
        self.placement.iter_mut().for_each(Placement::release);
        Ok(())
    }

    /// The model's output: a row per node, per edge in the order given, or per graph after pooling.
    pub fn run(&mut self, graph: &Graph) -> Result<Array2<f32>> {
        self.run_all(graph).and_then(only_output)
    }

    /// Every output with its name: each node type's, or each of [`Model::with_outputs`].
    pub fn run_all(&mut self, graph: &Graph) -> Result<Vec<(String, Array2<f32>)>> {
        block(self.forward_all(graph))
    }

    /// As [`Self::run`], without blocking the thread, on any executor.
    ///
    /// Outside a browser the work is done on a pool of threads. Dropping the future cancels the run, and the
    /// next one plans afresh.
    pub async fn run_async(&mut self, graph: &Graph) -> Result<Array2<f32>> {
        self.run_all_async(graph).await.and_then(only_output)
    }

    /// As [`Self::run_all`], in the manner of [`Self::run_async`].
    pub async fn run_all_async(&mut self, graph: &Graph) -> Result<Vec<(String, Array2<f32>)>> {
        // The state goes with the work, so that a future that is dropped leaves none half changed.
        let blank = Self {
            fallback: self.fallback.clone(),
            ..Self::with_options(&self.device, &self.model, self.options.clone())?
        };
        let (mut moved, graph) = (std::mem::replace(self, blank), graph.clone());
        let work = async move {
            let outcome = moved.forward_all(&graph).await;
            Ok((moved, outcome))
        };
        let outcome;
        (*self, outcome) = off_thread(work).await?;
        outcome
    }

    /// Plans afresh for graphs like this one, and frees what earlier graphs took. The first run does the same.
    ///
    /// Graphs that follow compile nothing, unless a kernel's configuration cannot run them, and allocate nothing on
    /// the device while they are no larger. So give it a graph as large as those to come.
    pub fn specialize(&mut self, graph: &Graph) -> Result<()> {
        (self.selection, self.parked, self.steps) = Default::default();
        self.placement.iter_mut().for_each(Placement::release);
        self.outliving_losses(|session| session.plan_afresh(graph)).or_else(|cause| {
            self.recover(cause)?;
            self.plan_afresh(graph)
        })
    }

    fn plan_afresh(&mut self, graph: &Graph) -> Result<()> {
        (self.prepared, self.device) = (None, self.device.revived()?);
        self.prepare(graph)?.interpreter().map_or(Ok(()), Interpreter::compile_idle)
    }

    pub(crate) fn release(&mut self) {
        (self.prepared, self.parked, self.steps) = Default::default();
        self.placement.iter_mut().for_each(Placement::release);
    }

    /// The model that it runs, with any weights that [`Self::set_weights`] has replaced.
    pub fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn prepare(&mut self, graph: &Graph) -> Result<&mut Prepared> {
        let staged = if self.model.may_have_steps() { block(self.run_steps(graph))? } else { None };
        self.prepare_stage(staged.as_ref().unwrap_or(graph))
    }

    /// As [`Self::prepare`], for a graph whose host steps have run.
    fn prepare_stage(&mut self, graph: &Graph) -> Result<&mut Prepared> {
        let (model, options) = (&self.model.selecting(&self.selected).at_stage(usize::MAX), &self.options);
        let before = self.steps.handed_on.take().filter(|(own, _)| own.shares_inputs_with(graph)).map(|own| own.1);
        self.selection.take_if(|_| options.runtime.memory_limit.is_some());
        let reweighted = self.has_new_weights.then_some(model);
        let is_ready = |prepared: &Prepared| reweighted.is_none() && prepared.binding.given.shares_inputs_with(graph);
        // A graph that does not suit the model leaves the session as it was.
        model.check_graph(graph)?;
        let mut device = &self.device;
        if let Some(placement) = &mut self.placement
            && placement.place(&self.device, model, graph, &mut self.prepared, self.has_new_weights)?
        {
            device = &placement.cpu;
        }
        let earlier = self.prepared.as_ref().filter(|prepared| !is_ready(prepared) && prepared.can_follow(graph));
        let binding = earlier.map(|earlier| earlier.rebind(graph, reweighted, before, options)).transpose()?;
        let kept = match (binding, self.prepared.take()) {
            (Some(binding), Some(earlier)) => match earlier.follow(binding) {
                // What suited the first graph may store more per edge than this one has room for.
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => None,
                followed => Some(followed?),
            },
            // The last graph's buffers are freed before the next one's are made.
            (_, earlier) => earlier.filter(is_ready),
        };
        let prepared = kept.map_or_else(|| Prepared::new(device, model, graph, options, false), Ok)?;
        (self.has_new_weights, self.ran_nodes_last) = (false, false);
        Ok(self.prepared.insert(prepared))
    }

    async fn forward_all(&mut self, graph: &Graph) -> Result<NamedArrays> {
        let mut outputs = Outputs::New(Vec::new());
        self.forward(graph, &mut outputs).await.map(|()| outputs.into_arrays())
    }

    async fn forward(&mut self, graph: &Graph, outputs: &mut Outputs<'_>) -> Result<()> {
        match outputs {
            Outputs::Named(arrays) => self.select_outputs(&self.model.selection(arrays.iter().map(|own| own.0))?),
            Outputs::New(_) | Outputs::Fields(..) | Outputs::Only(_) => self.select_outputs(&[]),
        }
        let mut working = self.device.working();
        // A file that has changed explains whatever else went wrong.
        while let Err(cause) = self.attempt_stages(graph, outputs).await {
            graph.check_files_unchanged()?;
            match self.device.outlives(&cause, working) {
                true => (self.prepared, self.steps, working) = (None, Steps::default(), self.device.working()),
                false => self.recover(cause)?,
            }
        }
        graph.check_files_unchanged()
    }

    /// Does the work again whenever it loses some of several devices.
    pub(crate) fn outliving_losses<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            let working = self.device.working();
            match work(self) {
                Err(cause) if self.device.outlives(&cause, working) => (self.prepared, self.selection) = (None, None),
                outcome => return outcome,
            }
        }
    }

    async fn attempt_stages(&mut self, graph: &Graph, outputs: &mut Outputs<'_>) -> Result<()> {
        let staged = self.run_steps(graph).await?;
        self.attempt(staged.as_ref().unwrap_or(graph), outputs).await
    }

    async fn attempt(&mut self, graph: &Graph, outputs: &mut Outputs<'_>) -> Result<()> {
        self.device.check_process().and_then(|()| graph.check_files_unchanged())?;
        if !self.prepared.as_ref().is_some_and(|prepared| prepared.execution.is_sound()) {
            (self.prepared, self.device) = (None, self.device.revived()?);
            self.prepare_stage(graph)?.interpreter().map_or(Ok(()), Interpreter::compile_idle)?;
        }
        let has_feedback = self.options.feedback;
        let prepared = self.prepare_stage(graph)?;
        if !has_feedback || prepared.interpreter().is_none_or(|interpreter| interpreter.plan.is_streamed()) {
            return prepared.call(outputs, false).await;
        }
        let missing = || error!(Internal, "a run has no plan");
        let prepared = self.prepared.as_mut().ok_or_else(missing)?;
        let executable = prepared.execution.single_mut().ok_or_else(missing)?;
        let advisor = executable.device().adapter("feedback")?.advisor();
        executable.interpreter_mut().map_or(Ok(()), |interpreter| self.feedback.run(interpreter, &advisor))?;
        executable.fetch().await?;
        prepared.call(outputs, true).await
    }

    /// Returns the error, unless the session can go on on the CPU.
    fn recover(&mut self, cause: Error) -> Result<()> {
        if !cause.is_of_device() {
            return Err(cause);
        }
        // Nothing that the device holds can be trusted now.
        self.release();
        self.selection = None;
        if !(self.options.falls_back && self.device.has_adapter()) {
            return Err(cause);
        }
        log::warn!("{cause}; the session goes on on the CPU");
        self.placement = None;
        self.fallback = Some((cause, std::mem::replace(&mut self.device, Device::cpu())));
        (self.options.runtime.precision, self.options.runtime.memory_limit) = (Precision::F32, None);
        Ok(())
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("device", &self.device).field("options", &self.options).finish_non_exhaustive()
    }
}
