//! A compiled program that runs on batch after batch, after the neighbour searches that it depends on.

use std::sync::Arc;
use std::time::Duration;

use super::loader::Features;
use super::program::{BoundBatch, FindEdges, Objective, ReadBack, StepProgram};
use super::state::TrainState;
use crate::dist::{Execution, Job, Parallelism, SentBytes};
use crate::error::{Result, error};
use crate::gpu::{RunQueue, block};
use crate::graph::Graph;
use crate::ir::Rows;
use crate::matrix::Matrix;
use crate::nn::{Learning, Model, Searches};
use crate::passes::Topology;
use crate::passes::split::{Half, Transport};
use crate::plan::Savings;
use crate::runtime::{Code, Executable, Settings, TuneSettings, Work, compile, workloads};
use crate::session::{Options, Reads};
use crate::tune::{self, FrozenChoices};

/// The configurations of a step's main program and of its searches.
pub type Choices = [Option<FrozenChoices>; 2];

/// What a step is made from, beside its objective.
pub struct Blueprint<'a> {
    pub model: &'a Model,
    pub learning: Learning,
    /// The first batch.
    pub graph: &'a Graph,
    pub features: Option<&'a Features>,
    /// From a checkpoint.
    pub choices: &'a Choices,
    /// The time for tuning the main program.
    pub tuning: Option<Duration>,
}

pub struct Step {
    main: Compiled,
    /// The programs that run before it, in order. Each gives the graph something that the next is bound with.
    earlier: Vec<(Compiled, Finds)>,
    /// The most that they have held at once, beside the states and a feature cache.
    pub peak_bytes: u64,
    pub reads: Reads,
}

enum Finds {
    /// The value of the host step with this name.
    Value(Arc<str>),
    /// These lists of edges, by searching. The backward pass needs edges that the host has sorted.
    Edges(Vec<String>),
}

struct Compiled {
    program: Arc<StepProgram>,
    /// With the batch that it is compiled for. Several devices split a batch only when they are to run it.
    execution: Option<(Execution, Arc<BoundBatch>)>,
    /// On several devices, with the number that were working when it was chosen.
    parallelism: Option<(Parallelism, usize)>,
    sent: SentBytes,
}

impl Step {
    /// Also returns the states and running statistics that the layers registered, and the first batch.
    pub fn new<O: Objective>(
        state: &mut TrainState,
        objective: &O,
        blueprint: Blueprint,
    ) -> Result<(Self, Learning, Arc<BoundBatch>)> {
        let Blueprint { model, graph, features, choices, .. } = blueprint;
        let (mut program, _, mut learning) = model.learned(graph, state.informed(&blueprint.learning))?;
        let (mut earlier, mut first, mut listed) = (Vec::new(), None, graph.clone());
        let steps = learning.steps.iter().map(|(name, value)| (Finds::Value(name.clone()), Some(*value)));
        let lists = Vec::from_iter(learning.found.iter().map(|(name, _)| name.clone()));
        let searches = O::HAS_GRADIENTS && !lists.is_empty();
        for (finds, value) in steps.chain(searches.then_some((Finds::Edges(lists), None))) {
            let own = match value {
                Some(value) => StepProgram::new(&ReadBack(value), program.clone(), &learning, &listed, state)?,
                None => StepProgram::new(&FindEdges, program.clone(), &learning, &listed, state)?,
            };
            state.provide(&learning, &own.program)?;
            let batch = Arc::new(own.bind_first(&listed, features)?);
            let frozen = choices[1].as_ref().filter(|_| value.is_none());
            let mut compiled = Compiled::new(own, &batch, state, features, frozen)?;
            compiled.run(&batch, state, features, None)?;
            listed = compiled.found(&listed, &finds)?;
            first.get_or_insert(batch);
            earlier.push((compiled, finds));
        }
        if searches {
            let asked = Learning { searches: Searches::Listed, ..state.informed(&blueprint.learning) };
            (program, _, learning) = model.learned(&listed, asked)?;
        }
        let own = StepProgram::new(objective, program, &learning, &listed, state)?;
        state.provide(&learning, &own.program)?;
        let batch = Arc::new(own.bind_first(&listed, features)?);
        if let (Some(budget), None, Code::Lowered(lowered)) = (blueprint.tuning, &choices[0], &batch.code)
            && let Some(adapter) = state.device.locals().first().filter(|_| state.device.is_adapter())
        {
            let parts = workloads(lowered, adapter, &state.options.runtime)?;
            let jobs = Vec::from_iter(parts.iter().flat_map(|part| tune::Job::all_of(part, "a training step")));
            adapter.tune(&jobs, &TuneSettings::within(budget), &mut |_| ())?;
        }
        let mut step = Self {
            main: Compiled::new(own, &batch, state, features, choices[0].as_ref())?,
            earlier,
            peak_bytes: 0,
            reads: Reads::default(),
        };
        step.release();
        learning.states.clear();
        Ok((step, learning, first.unwrap_or(batch)))
    }

    /// The program that batches are bound to.
    pub fn first_program(&self) -> Arc<StepProgram> {
        self.earlier.first().map_or(&self.main, |(first, _)| first).program.clone()
    }

    /// `transport` is for a program that all-reduces its gradients.
    pub fn run(
        &mut self,
        batch: &Arc<BoundBatch>,
        state: &mut TrainState,
        features: Option<&Features>,
        transport: Option<&mut dyn Transport>,
    ) -> Result<()> {
        let (batch, beside) = self.run_earlier(batch, state, features)?;
        self.reads += self.main.run(&batch, state, features, transport)?;
        self.peak_bytes = self.peak_bytes.max(self.main.peak_bytes() + beside);
        Ok(())
    }

    /// On one device, runs all that comes before the main program first receives. Returns the graph as that program
    /// has it, with what the earlier ones found.
    pub fn begin(
        &mut self,
        batch: &Arc<BoundBatch>,
        state: &mut TrainState,
        transport: &mut dyn Transport,
    ) -> Result<Graph> {
        let (batch, beside) = self.run_earlier(batch, state, None)?;
        self.main.compile_for(&batch, state, reserved_bytes(state, None))?;
        self.run_half(Half::First, state, transport)?;
        self.peak_bytes = self.peak_bytes.max(self.main.peak_bytes() + beside);
        Ok(batch.graph.clone())
    }

    /// Runs the rest, after [`Self::begin`].
    pub fn finish(&mut self, state: &mut TrainState, transport: &mut dyn Transport) -> Result<()> {
        self.run_half(Half::Second, state, transport)
    }

    fn run_half(&mut self, half: Half, state: &mut TrainState, transport: &mut dyn Transport) -> Result<()> {
        let executable = self.executable().ok_or_else(|| error!(Internal, "a split step cannot pause"))?;
        block(executable.run_half(half, &mut state.states, transport))
    }

    /// Returns the batch for the main program, and the bytes that the earlier programs hold beside it.
    fn run_earlier(
        &mut self,
        batch: &Arc<BoundBatch>,
        state: &mut TrainState,
        features: Option<&Features>,
    ) -> Result<(Arc<BoundBatch>, u64)> {
        let (is_limited, mut batch, mut beside) = (state.options.runtime.memory_limit.is_some(), batch.clone(), 0);
        for position in 0..self.earlier.len() {
            if is_limited {
                self.main.release();
            }
            let next = self.earlier.get(position + 1).map_or(&self.main, |(next, _)| next).program.clone();
            let (own, finds) = &mut self.earlier[position];
            self.reads += own.run(&batch, state, features, None)?;
            batch = next.bind(own.found(&batch.graph, finds)?, features)?.into();
            self.peak_bytes = self.peak_bytes.max(own.peak_bytes() + beside);
            if is_limited {
                own.release();
            }
            beside += own.peak_bytes();
        }
        Ok((batch, beside))
    }

    /// As [`Self::run`] without a wait, for a step that returns one number. Returns false if it must be run.
    pub fn enqueue(
        &mut self,
        batch: &Arc<BoundBatch>,
        state: &TrainState,
        features: Option<&Features>,
        queue: &mut RunQueue,
    ) -> Result<bool> {
        // Under a memory limit, the uploads of several steps must not wait together.
        if !self.earlier.is_empty() || state.device.group().is_some() || state.options.runtime.memory_limit.is_some() {
            return Ok(false);
        }
        let execution = self.main.compile_for(batch, state, reserved_bytes(state, features))?;
        let Some(executable) = execution.single_mut() else { return Ok(false) };
        let is_queued = executable.enqueue(&state.states, queue)?;
        if is_queued {
            self.reads += batch.reads.by(executable);
            self.peak_bytes = self.peak_bytes.max(self.main.peak_bytes());
        }
        Ok(is_queued)
    }

    /// Lends one of the latest outputs, with its rows as they are stored.
    pub fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        self.main.with_output(position, take)
    }

    /// Frees the device's memory, until the next run.
    pub fn release(&mut self) {
        self.main.release();
        self.earlier.iter_mut().for_each(|(own, _)| own.release());
    }

    pub fn choices(&self) -> Choices {
        let frozen = |compiled: &Compiled| {
            let executable = compiled.execution.as_ref()?.0.single().filter(|own| own.device().is_adapter())?;
            Some(FrozenChoices::of(executable.configs()))
        };
        let search = self.earlier.iter().find(|(_, finds)| matches!(finds, Finds::Edges(_)));
        [frozen(&self.main), search.and_then(|(search, _)| frozen(search))]
    }

    /// The main program's, unless it is split.
    pub fn executable(&mut self) -> Option<&mut Executable> {
        self.main.execution.as_mut()?.0.single_mut()
    }

    /// What the main program's latest plan did to keep a memory limit. Of several, it is the one that offloads most.
    pub fn savings(&self) -> Savings {
        let plans =
            self.main.execution.iter().flat_map(|(execution, _)| execution.executables()).filter_map(Executable::plan);
        plans
            .filter_map(|plan| Some(plan.remat.as_ref()?.savings))
            .max_by_key(|own| own.offloaded_bytes)
            .unwrap_or_default()
    }

    /// On several devices, how they share the main program.
    pub fn parallelism(&self) -> Option<Parallelism> {
        self.main.parallelism.map(|(parallelism, _)| parallelism)
    }

    /// What the main program has sent from this process, in all its runs.
    pub fn sent(&self) -> SentBytes {
        self.main.sent
    }
}

fn reserved_bytes(state: &TrainState, features: Option<&Features>) -> u64 {
    state.resident_bytes() + features.map_or(0, |features| features.cache.bytes)
}

impl StepProgram {
    fn work(&self, batch: &BoundBatch) -> Work<'_> {
        Work { carried: &self.carried, has_gradients: self.has_gradients, ..Work::new(batch.code.clone()) }
    }

    fn with_job<T>(&self, batch: &BoundBatch, state: &TrainState, take: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
        let Code::Lowered(lowered) = &batch.code else { return Err(error!(Internal, "the reference is not split")) };
        // Scores are those of the model as anyone would run it.
        let sharing = if self.has_gradients { state.options.sharing.clone() } else { state.options.sharing.exact() };
        let (options, topology) =
            (Options { sharing, ..state.options.clone() }, Topology::new(&batch.graph).among(state.device.peers()));
        let job = options.job(&lowered.bound, &topology);
        take(&Job { chosen: self.chosen.as_ref(), carried: &self.carried, is_training: self.has_gradients, ..job })
    }
}

impl Compiled {
    /// Chooses the configurations for every batch to come, which are `frozen` if those are for this program.
    fn new(
        program: StepProgram,
        first: &Arc<BoundBatch>,
        state: &TrainState,
        features: Option<&Features>,
        frozen: Option<&FrozenChoices>,
    ) -> Result<Self> {
        let mut compiled =
            Self { program: program.into(), execution: None, parallelism: None, sent: SentBytes::default() };
        let Ok(device) = state.device.local("") else { return compiled.choose(first, state).map(|_| compiled) };
        let with = |frozen: Option<&FrozenChoices>| {
            let (frozen, reserved_bytes) = (frozen.cloned(), reserved_bytes(state, features));
            compile(
                compiled.program.work(first),
                device,
                &Settings { frozen, reserved_bytes, ..state.options.runtime.clone() },
            )
        };
        let executable = match with(frozen) {
            Err(cause) if frozen.is_some() => with(None)
                .inspect(|_| log::warn!("the run goes on with other kernels, which round differently: {cause}")),
            executable => executable,
        };
        Ok(Self { execution: Some((executable?.into(), first.clone())), ..compiled })
    }

    /// Returns how several devices share it, which is chosen again only when one has been lost.
    fn choose(&mut self, batch: &BoundBatch, state: &TrainState) -> Result<Parallelism> {
        let (Some(group), working) = (state.device.group(), state.device.working()) else {
            return Ok(Parallelism::Alone(0));
        };
        if let Some((parallelism, _)) = self.parallelism.filter(|&(_, earlier)| earlier == working) {
            return Ok(parallelism);
        }
        self.execution = None;
        let parallelism = self.program.with_job(batch, state, |job| group.choose(job))?;
        Ok(self.parallelism.insert((parallelism, working)).0)
    }

    /// Returns the execution for this batch, which is the one that it has if it can be.
    fn compile_for(&mut self, batch: &Arc<BoundBatch>, state: &TrainState, reserved: u64) -> Result<&mut Execution> {
        let parallelism = self.choose(batch, state)?;
        let is_current =
            |(execution, own): &(Execution, Arc<BoundBatch>)| Arc::ptr_eq(own, batch) && execution.is_sound();
        if let Some(group) = state.device.group().filter(|_| !self.execution.as_ref().is_some_and(is_current)) {
            self.release();
            let mut next = self.program.with_job(batch, state, |job| Execution::split(group, job, parallelism))?;
            self.execution.take().into_iter().for_each(|(earlier, _)| next.continue_from(earlier));
            self.execution = Some((next, batch.clone()));
        }
        let (execution, own) = self.execution.as_mut().ok_or_else(|| error!(Internal, "a step was not compiled"))?;
        if let Some(executable) = execution.single_mut()
            && (std::mem::replace(executable.reserved_bytes(), reserved) != reserved || !Arc::ptr_eq(own, batch))
        {
            executable.follow(self.program.work(batch))?;
            *own = batch.clone();
        }
        Ok(execution)
    }

    /// Returns what it read of the feature cache. If one of several devices is lost, the others run it again.
    fn run(
        &mut self,
        batch: &Arc<BoundBatch>,
        state: &mut TrainState,
        features: Option<&Features>,
        mut transport: Option<&mut dyn Transport>,
    ) -> Result<Reads> {
        loop {
            let working = state.device.working();
            let outcome = self.compile_for(batch, state, reserved_bytes(state, features)).and_then(|execution| {
                block(execution.run(&mut state.states, true, transport.as_mut().map(|own| &mut **own as _)))?;
                Ok((execution.sent(), execution.single().map_or(batch.reads, |executable| batch.reads.by(executable))))
            });
            match outcome {
                Ok((sent, reads)) => {
                    self.sent += sent;
                    return Ok(reads);
                }
                Err(cause) if state.device.outlives(&cause, working) => {}
                Err(cause) => return Err(cause),
            }
        }
    }

    fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        self.execution.as_ref().ok_or_else(|| error!(Internal, "a step left no output"))?.0.with_output(position, take)
    }

    /// Returns the graph with what the latest run found.
    fn found(&self, graph: &Graph, finds: &Finds) -> Result<Graph> {
        let name = match finds {
            Finds::Edges(lists) => return self.found_edges(graph, lists),
            Finds::Value(name) => name,
        };
        let (program, mut graph) = (&self.program.program, graph.clone());
        // The reference keeps its rows in the user's order.
        let rows = if self.program.is_reference() { &Rows::Fixed(0) } else { &program[program.output(0)].rows };
        let values = self.with_output(0, |values| Topology::new(&graph).in_given_order(rows, values))?;
        graph.set_field(name, values.into());
        Ok(graph)
    }

    /// Returns the graph with the edges that the latest run of [`FindEdges`] found, as these lists.
    fn found_edges(&self, graph: &Graph, lists: &[String]) -> Result<Graph> {
        lists.iter().enumerate().try_fold(graph.clone(), |graph, (position, name)| {
            let mut left = self.with_output(2 * position + 1, |counts| counts.rows_at(0..counts.rows()))?;
            self.with_output(2 * position, |ends| {
                let pairs = (0..ends.rows()).map(|edge| (ends.row(edge)[0] as u32, ends.row(edge)[1] as u32));
                // Each point has room for the most edges, and its own come first.
                let found = pairs.filter(|&(_, target)| {
                    let left = &mut left.row_mut(target as usize)[0];
                    *left -= 1.0;
                    *left >= 0.0
                });
                graph.replacing_edges(name, found)
            })
        })
    }

    fn peak_bytes(&self) -> u64 {
        self.execution.as_ref().map_or(0, |(execution, _)| execution.peak_bytes())
    }

    fn release(&mut self) {
        self.execution.iter_mut().flat_map(|(execution, _)| execution.executables_mut()).for_each(Executable::release);
    }
}
