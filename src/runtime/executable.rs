//! Work that is ready for one device, and the memory that it holds there.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::Array2;

use super::compile::Compiler;
use super::{Code, LocalDevice, States, Work};
use crate::cpu::{Executor, Level};
use crate::error::{Result, error};
use crate::gpu::{DeviceBuffer, Externals, Interpreter, RunQueue, Setup, Trace};
use crate::graph::Graph;
use crate::ir::{Program, Slot};
use crate::kernels::Task;
use crate::matrix::{Destination, Matrix};
use crate::passes::Bound;
use crate::passes::split::{Half, Transport};
use crate::plan::{Advice, Lowered, Plan, Precision, Stage};
use crate::reference;

/// What is to run. It holds no memory of the device.
pub(super) enum Target {
    /// It has the program if the plan has inputs that can be replaced.
    Gpu {
        plan: Arc<Plan>,
        arguments: BTreeMap<usize, Arc<DeviceBuffer>>,
        bound: Option<Bound>,
    },
    Cpu {
        bound: Bound,
        carried: Vec<Slot>,
    },
    Reference {
        program: Arc<Program>,
        graph: Arc<Graph>,
        carried: Vec<Slot>,
    },
}

pub struct Executable {
    compiler: Compiler,
    target: Target,
    /// The one that suits the target is set while it is loaded. After following, it is that of the earlier target.
    interpreter: Option<Interpreter>,
    executor: Option<Executor>,
    reference_outputs: Vec<Matrix>,
    is_loaded: bool,
    /// Once it is set, each run on an adapter replaces it.
    pub trace: Option<Trace>,
}

impl Executable {
    pub(super) fn new(compiler: Compiler, target: Target) -> Self {
        let (interpreter, executor, reference_outputs, is_loaded, trace) = Default::default();
        Self { compiler, target, interpreter, executor, reference_outputs, is_loaded, trace }
    }

    /// Compiles other work in place of its own. If that fails, it is as it was.
    pub fn follow(&mut self, work: Work) -> Result<()> {
        if !self.replace_inputs(&work.code)? {
            (self.target, self.is_loaded) = (self.compiler.target(work)?, false);
        }
        Ok(())
    }

    /// Keeps the loaded plan, and returns true, if `code` is its own program with other inputs.
    fn replace_inputs(&mut self, code: &Code) -> Result<bool> {
        let (Code::Lowered(next), Target::Gpu { plan, bound: Some(bound), .. }, Some(interpreter), true) =
            (code, &mut self.target, &mut self.interpreter, self.is_loaded)
        else {
            return Ok(false);
        };
        match next.bound.leaves_after(bound).and_then(|leaves| plan.with_inputs(&leaves)).map(Arc::new) {
            Some(replaced) if interpreter.replace_inputs(&replaced)? => {
                (*plan, *bound) = (replaced, next.bound.clone())
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// As [`Self::follow`] on an adapter, into a second executable that is loaded with as much room as this one.
    pub fn beside(&self, work: Work) -> Result<Self> {
        let mut compiler = self.compiler.clone();
        let twin = compiler.target(work).map(|target| Self::new(compiler, target))?;
        let interpreter =
            twin.plan().zip(self.interpreter.as_ref()).map(|(plan, own)| own.beside(plan.clone())).transpose()?;
        Ok(Self { is_loaded: interpreter.is_some(), interpreter, ..twin })
    }

    pub fn device(&self) -> &LocalDevice {
        &self.compiler.device
    }

    pub fn reserved_bytes(&mut self) -> &mut u64 {
        &mut self.compiler.settings.reserved_bytes
    }

    /// Compiles the shaders, allocates and uploads, unless that has been done. It keeps using these states.
    pub fn load(&mut self, states: &States) -> Result<()> {
        let settings = &self.compiler.settings;
        match &self.target {
            _ if self.is_loaded => {}
            Target::Gpu { plan, arguments, .. } => {
                // Following may replace every buffer by one with room to spare, before the old ones are freed.
                let has_room = |earlier: &Interpreter| {
                    let most = settings.reserved_bytes + earlier.peak_bytes() + plan.most_bytes() / 2 * 3;
                    !plan.is_streamed()
                        && arguments.is_empty()
                        && settings.memory_limit.is_none_or(|limit| most <= limit)
                };
                let mut interpreter = match self.interpreter.take().filter(has_room) {
                    Some(earlier) => earlier.follow(plan.clone()),
                    None => {
                        let (states, shares_graph) = (states.buffers.clone(), !arguments.is_empty());
                        let externals = Externals { states, arguments: arguments.clone(), shares_graph };
                        let gpu = &self.compiler.device.adapter("a plan")?.gpu;
                        Interpreter::load(gpu, plan.clone(), externals, settings.offload_dir.clone())
                    }
                }?;
                interpreter.timeout = settings.timeout;
                self.interpreter = Some(interpreter);
            }
            Target::Cpu { bound, .. } => {
                self.executor = Some(match self.executor.take().filter(|earlier| earlier.can_follow(bound)) {
                    Some(mut earlier) => earlier.follow(bound.clone()).map(|()| earlier),
                    None => Executor::new(bound.clone(), Level::new()),
                }?);
            }
            Target::Reference { .. } => {}
        }
        self.is_loaded = true;
        Ok(())
    }

    /// Frees its memory, until the next run.
    pub fn release(&mut self) {
        (self.interpreter, self.executor, self.reference_outputs, self.is_loaded) = Default::default();
    }

    /// Runs once, and waits. Without `fetch` the outputs stay on an adapter until [`Self::fetch`].
    pub async fn run(&mut self, states: &mut States, fetch: bool, transport: Option<&mut dyn Transport>) -> Result<()> {
        self.load(states)?;
        match (&self.target, &mut self.interpreter, &mut self.executor) {
            (Target::Gpu { .. }, Some(interpreter), _) => {
                interpreter.trace = self.trace.take();
                let outcome = interpreter.run(fetch, transport).await;
                self.trace = interpreter.trace.take();
                outcome.and_then(|()| states.expect_sound())
            }
            (Target::Cpu { carried, .. }, _, Some(executor)) => executor.step(&mut states.matrices, carried, transport),
            (Target::Reference { program, graph, carried }, ..) => {
                let wide =
                    states.matrices.iter().map(|(slot, matrix)| (slot.clone(), matrix.to_array().mapv(f64::from)));
                let narrow = |values: &Array2<f64>| Matrix::from_view(values.mapv(|value| value as f32).view());
                let outputs = &mut self.reference_outputs;
                *outputs =
                    reference::run_with(program, graph, &wide.collect())?.iter().map(narrow).collect::<Result<_>>()?;
                states.matrices.extend(carried.iter().cloned().zip(outputs.split_off(outputs.len() - carried.len())));
                Ok(())
            }
            _ => Err(error!(Internal, "a program ran before it was loaded")),
        }
    }

    /// As [`Self::run`] for half of the work, which replaces no states. Its values stay between the halves.
    pub async fn run_half(&mut self, half: Half, states: &mut States, transport: &mut dyn Transport) -> Result<()> {
        self.load(states)?;
        match (&mut self.interpreter, &mut self.executor) {
            (Some(interpreter), _) => interpreter.run_half(half, transport).await.and_then(|()| states.expect_sound()),
            (_, Some(executor)) => executor.run_half(half, &mut states.matrices, transport),
            _ => Err(error!(Internal, "the reference cannot pause")),
        }
    }

    /// As [`Self::run`] for work that returns one number, which `queue` will give. Returns false if it must be run.
    pub fn enqueue(&mut self, states: &States, queue: &mut RunQueue) -> Result<bool> {
        self.load(states)?;
        let interpreter = self.interpreter.as_mut().filter(|_| self.trace.is_none());
        let is_queued = interpreter.map_or(Ok(false), |interpreter| interpreter.enqueue(queue))?;
        states.expect_sound().map(|()| is_queued)
    }

    /// As [`Self::run`] with no states, into destinations of the outputs' shapes. [`Self::with_output`] is then of no
    /// use. The reference cannot do this, since it knows the shapes only once it has run.
    pub async fn run_into(&mut self, outputs: &mut [Destination<'_>]) -> Result<()> {
        self.load(&States::default())?;
        match (&mut self.interpreter, &mut self.executor) {
            (Some(interpreter), _) => interpreter.run_into(outputs).await,
            (_, Some(executor)) => executor.run_into(outputs),
            _ => Err(error!(Internal, "the reference keeps its outputs")),
        }
    }

    /// Runs once on an adapter with these `arguments`, and holds none of them afterwards.
    ///
    /// With `output` it writes its only output there, or to a new buffer if that is `None` or too small, and returns
    /// that buffer. Without, it fetches the output.
    pub fn run_on_buffers(
        &mut self,
        arguments: BTreeMap<usize, Arc<DeviceBuffer>>,
        output: Option<Option<Arc<DeviceBuffer>>>,
    ) -> Result<Arc<DeviceBuffer>> {
        self.load(&States::default())?;
        let (Target::Gpu { arguments: first, .. }, Some(interpreter)) = (&mut self.target, &mut self.interpreter)
        else {
            return Err(error!(Internal, "only an adapter has buffers"));
        };
        first.clear();
        interpreter.run_on_buffers(arguments, output)
    }

    pub async fn fetch(&mut self) -> Result<()> {
        if let Some(interpreter) = &mut self.interpreter { interpreter.fetch().await } else { Ok(()) }
    }

    /// Lends one of the latest outputs, with its rows as they are stored.
    pub fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        match (&self.interpreter, &self.executor) {
            (Some(interpreter), _) => interpreter.with_output(position, take),
            (_, Some(executor)) => take(executor.output(position)),
            _ => take(
                self.reference_outputs.get(position).ok_or_else(|| error!(Internal, "no run has left an output"))?,
            ),
        }
    }

    /// Returns the only output, without a copy on the CPU.
    pub fn into_output(mut self) -> Result<Arc<Matrix>> {
        match (self.interpreter.as_mut(), self.executor.take()) {
            (Some(interpreter), _) => interpreter.read(0).map(Arc::new),
            (_, Some(executor)) => Ok(executor.into_output()),
            _ => self.with_output(0, |output| output.rows_at(0..output.rows())).map(Arc::new),
        }
    }

    /// The reference knows it only once it has run.
    pub fn output_shape(&self, position: usize) -> (usize, usize) {
        match &self.target {
            Target::Gpu { plan, .. } => (plan.output_layout(position).rows, plan.output_layout(position).width),
            Target::Cpu { bound, .. } => {
                let output = bound.program.output(position);
                (bound.rows(output), bound.program[output].width)
            }
            Target::Reference { .. } => {
                self.reference_outputs.get(position).map_or((0, 0), |own| (own.rows(), own.width()))
            }
        }
    }

    pub fn plan(&self) -> Option<&Arc<Plan>> {
        if let Target::Gpu { plan, .. } = &self.target { Some(plan) } else { None }
    }

    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.interpreter.as_ref()
    }

    pub fn interpreter_mut(&mut self) -> Option<&mut Interpreter> {
        self.interpreter.as_mut()
    }

    pub fn executor_mut(&mut self) -> Option<&mut Executor> {
        self.executor.as_mut()
    }

    /// The configurations that work which follows will get.
    pub fn configs(&self) -> &[Stage] {
        self.compiler.configs.as_deref().unwrap_or_default()
    }

    /// What its kernels do, each with its configuration on an adapter.
    pub fn tasks(&self) -> Vec<(Task, Option<Advice>)> {
        match &self.target {
            Target::Gpu { plan, .. } => {
                plan.stages.iter().map(|own| (own.task.clone(), Some(own.advice.clone()))).collect()
            }
            Target::Cpu { bound, .. } => {
                Lowered::new(bound.clone(), Precision::F32).tasks().into_iter().map(|(_, task)| (task, None)).collect()
            }
            Target::Reference { .. } => Vec::new(),
        }
    }

    /// Whether what it has uploaded is surely on the device.
    pub fn is_sound(&self) -> bool {
        !self.device().is_lost() && self.interpreter.as_ref().is_none_or(Interpreter::is_sound)
    }

    /// The time that loading took on an adapter.
    pub fn setup(&self) -> Setup {
        self.interpreter.as_ref().map(|interpreter| interpreter.setup).unwrap_or_default()
    }

    /// Off an adapter, the number of operations that run.
    pub fn dispatches(&self) -> usize {
        let computed = |program: &Program| program.nodes.iter().filter(|node| !node.op.is_leaf()).count();
        match &self.target {
            Target::Gpu { plan, .. } => plan.dispatches.len(),
            Target::Cpu { bound, .. } => computed(&bound.program),
            Target::Reference { program, .. } => computed(program),
        }
    }

    /// The most that a run holds while it is loaded, without the states and a feature cache.
    pub fn peak_bytes(&self) -> u64 {
        self.interpreter
            .as_ref()
            .map(Interpreter::peak_bytes)
            .or(self.executor.as_ref().map(Executor::bytes))
            .unwrap_or(0)
    }
}

/// On an adapter its plan, and otherwise its program.
impl std::fmt::Display for Executable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.target {
            Target::Gpu { plan, .. } => plan.fmt(f),
            Target::Cpu { bound, .. } => bound.program.fmt(f),
            Target::Reference { program, .. } => program.fmt(f),
        }
    }
}
