//! A plan with its buffers, pipelines and bind groups built.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use web_time::Instant;

use super::binding::{BoundDispatch, Buffers, Externals};
use super::pool::Pool;
use super::ring::StagingRing;
use super::run::{Run, Trace};
use super::spill::SpillStore;
use super::stopwatch::{Spans, Stopwatch};
use super::{DeviceBuffer, Gpu, TIMEOUT, block};
use crate::error::Result;
use crate::matrix::{Destination, Matrix};
use crate::passes::split::{Half, Transport};
use crate::plan::{Contents, Plan, Step};
use crate::timing::elapsed_ms;

/// The bytes in a millisecond that are assumed until a run has been timed: 1 GB/s, and 10 GB/s for a slow GPU.
const SOFTWARE_TRAFFIC: f64 = 1e6;
const HARDWARE_TRAFFIC: f64 = 1e7;

/// The time spent before the first run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Setup {
    pub prepare_ms: f64,
    pub upload_ms: f64,
    pub compile_ms: f64,
}

pub struct Interpreter {
    pub(super) gpu: Arc<Gpu>,
    pub plan: Arc<Plan>,
    pub setup: Setup,
    pub timeout: Duration,
    /// Once it is set, each run replaces it.
    pub trace: Option<Trace>,
    /// Whether the latest time came from the device's own clock.
    pub used_timestamps: bool,
    externals: Externals,
    pool: Pool,
    pub(super) buffers: Buffers,
    /// Of a resident plan, every dispatch. Of a streamed one, those of the latest block.
    pub(super) bound: Vec<BoundDispatch>,
    pub(super) ring: StagingRing,
    pub(super) store: SpillStore,
    /// Whether the latest run's outputs are in the store.
    pub(super) is_fetched: bool,
    /// The inputs whose buffers do not yet hold the plan's rows, as far as a run has confirmed.
    pub(super) stale: BTreeSet<usize>,
    has_room_for_inputs: bool,
    /// Whether it has that room, and a run has ended since the plan's uploads were queued.
    pub(super) can_replace_inputs: bool,
    /// Whether a run failed, and so left the ring in an unknown state.
    is_broken: bool,
    /// The device's count of dropped work, before the first of its uploads.
    pub(super) known_drops: u32,
    /// Each recording holds a clone.
    pub(super) lease: Arc<()>,
    stopwatch: Option<Stopwatch>,
    /// The [traffic](crate::plan::Dispatch::traffic) that the device is taken to manage in a millisecond. It starts
    /// low, and rises to what runs have reached.
    pub(super) traffic_per_ms: f64,
}

impl Interpreter {
    /// Loads a plan that has no states and no arguments, and shares its graph's buffers with other such plans.
    pub fn new(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        Self::load(gpu, plan.into(), Externals { shares_graph: true, ..Externals::default() }, None)
    }

    /// With a folder, spilled values wait in a file there.
    pub fn load(gpu: &Arc<Gpu>, plan: Arc<Plan>, externals: Externals, folder: Option<PathBuf>) -> Result<Self> {
        Self::empty(gpu, externals, folder).follow(plan)
    }

    pub(super) fn empty(gpu: &Arc<Gpu>, externals: Externals, folder: Option<PathBuf>) -> Self {
        Self {
            gpu: gpu.clone(),
            plan: Arc::default(),
            setup: Setup::default(),
            timeout: TIMEOUT,
            trace: None,
            used_timestamps: false,
            externals,
            pool: Pool::default(),
            buffers: Buffers::default(),
            bound: Vec::new(),
            ring: StagingRing::default(),
            store: SpillStore::new(folder),
            is_fetched: false,
            stale: BTreeSet::new(),
            has_room_for_inputs: false,
            can_replace_inputs: false,
            is_broken: false,
            known_drops: gpu.drops(),
            lease: Arc::default(),
            stopwatch: None,
            traffic_per_ms: if gpu.capabilities.software { SOFTWARE_TRAFFIC } else { HARDWARE_TRAFFIC },
        }
    }

    /// Moves to another plan, in the same buffers as far as they go. Tables and fields that both have stay in place.
    pub fn follow(self, plan: Arc<Plan>) -> Result<Self> {
        self.follow_with_guard(plan, 0)
    }

    pub(super) fn follow_with_guard(mut self, plan: Arc<Plan>, guard: u64) -> Result<Self> {
        let (start, gpu) = (Instant::now(), &*self.gpu);
        let is_new = |pair: &&[crate::plan::Dispatch]| !Arc::ptr_eq(&pair[0].shader, &pair[1].shader);
        let changes = plan.dispatches.windows(2).filter(is_new).map(|pair| &pair[1]);
        plan.dispatches
            .first()
            .into_iter()
            .chain(changes)
            .try_for_each(|dispatch| gpu.pipeline(&dispatch.shader).map(drop))?;
        let compile_ms = elapsed_ms(start);

        // The pool may free a working buffer for a larger one, once nothing else holds it.
        self.bound.clear();
        let is_working = |contents: &Contents| matches!(contents, Contents::Working | Contents::Scratch);
        self.buffers
            .0
            .iter_mut()
            .zip(&self.plan.buffers)
            .filter(|(_, own)| is_working(&own.contents))
            .for_each(|(held, _)| *held = None);
        std::mem::take(&mut self.stale).into_iter().for_each(|index| self.buffers.0[index] = None);
        self.buffers =
            Buffers::load(gpu, &plan, &self.externals, &mut self.pool, Some((&self.plan, &self.buffers)), guard)?;
        plan.host_values
            .iter()
            .try_for_each(|own| own.leaf.iter().try_for_each(|leaf| own.layout.check_range(leaf)))?;
        if !plan.is_streamed() {
            let params = self.pool.params(gpu, plan.dispatches.len() + plan.idle_shaders.len())?;
            for (dispatch, params) in plan.dispatches.iter().zip(params) {
                self.bound.push(BoundDispatch::with_params(gpu, &plan, &self.buffers, dispatch, params, None)?);
            }
        }
        (self.plan, self.stopwatch, self.is_fetched, self.can_replace_inputs) = (plan, None, false, false);
        self.restart()?;
        self.setup = Setup { prepare_ms: 0.0, compile_ms, upload_ms: elapsed_ms(start) - compile_ms };
        Ok(self)
    }

    /// Puts the ring and the store as a first run expects them.
    fn restart(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_broken) || self.plan.is_streamed() {
            self.ring.free();
        }
        self.store.reset(self.plan.host_values.len());
        self.ring.reserve(&self.gpu, self.plan.staging())?;
        self.has_room_for_inputs = self.reserve_for_inputs()?;
        match self.plan.is_streamed() {
            true => Ok(()),
            false => self.ring.restart(&self.gpu, &self.buffers.get(Plan::SCRATCH)?.handle),
        }
    }

    /// Returns a second interpreter with as much room, for a plan that cannot wait for this one's buffers.
    pub fn beside(&self, plan: Arc<Plan>) -> Result<Self> {
        let blank = Self::empty(&self.gpu, self.externals.clone(), None);
        Self { pool: self.pool.twin(&self.gpu)?, known_drops: self.known_drops, ..blank }.follow(plan)
    }

    /// Whether what it has uploaded is surely on the device.
    pub fn is_sound(&self) -> bool {
        !self.gpu.is_lost() && self.gpu.drops() == self.known_drops
    }

    /// Waits for the uploads, which otherwise go with the first run, and counts that time as theirs.
    pub fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        self.gpu.flush(self.timeout)?;
        self.setup.upload_ms += elapsed_ms(start);
        Ok(())
    }

    /// Compiles what other graphs may need and this one does not.
    pub fn compile_idle(&self) -> Result<()> {
        let copies = self.plan.io_copies().map(|copy| &copy.dispatch.shader);
        self.plan.idle_shaders.iter().chain(copies).try_for_each(|shader| self.gpu.pipeline(shader).map(drop))?;
        self.gpu.save_pipelines();
        Ok(())
    }

    /// The most device memory that a run holds, without external buffers.
    pub fn peak_bytes(&self) -> u64 {
        let pooled = self.pool.addresses();
        let shared = self.plan.buffers.iter().zip(&self.buffers.0).filter(|(planned, held)| {
            !planned.contents.is_external() && held.as_ref().is_some_and(|held| !pooled.contains(&Arc::as_ptr(held)))
        });
        let streamed = self.plan.phases.iter().map(|phase| self.plan.phase_bytes(phase)).max();
        streamed.unwrap_or_else(|| {
            self.pool.bytes() + self.ring.bytes() + shared.map(|(planned, _)| planned.bytes).sum::<u64>()
        })
    }

    /// Runs the plan, and waits for it. With `fetch` it also brings the outputs to the host.
    pub async fn run(&mut self, fetch: bool, transport: Option<&mut dyn Transport>) -> Result<()> {
        let end = if fetch { self.plan.steps.len() } else { self.plan.readback };
        self.is_fetched = false;
        self.run_steps(0..end, transport, &mut []).await.map(|()| self.is_fetched = end == self.plan.steps.len())
    }

    /// Runs the steps on one side of the first one that receives. The second half also fetches the outputs.
    pub async fn run_half(&mut self, half: Half, transport: &mut dyn Transport) -> Result<()> {
        let steps = half.of(&self.plan.steps, |step| matches!(step, Step::Receive { .. }));
        if half == Half::First && self.plan.is_streamed() {
            // The run before may have ended at its pause, with a phase's buffers.
            (0..self.plan.phases.len()).for_each(|phase| self.free(phase));
        }
        self.is_fetched = false;
        self.run_steps(steps.clone(), Some(transport), &mut []).await?;
        self.is_fetched = steps.end == self.plan.steps.len();
        Ok(())
    }

    /// Brings the latest run's outputs to the host, unless they are there.
    pub async fn fetch(&mut self) -> Result<()> {
        if !self.is_fetched {
            self.run_steps(self.plan.readback..self.plan.steps.len(), None, &mut []).await?;
            self.is_fetched = true;
        }
        Ok(())
    }

    /// If there are `outputs`, the downloads of a resident plan's go there.
    pub(super) async fn run_steps(
        &mut self,
        steps: Range<usize>,
        transport: Option<&mut dyn Transport>,
        outputs: &mut [Destination<'_>],
    ) -> Result<()> {
        self.begin().await?;
        let plan = self.plan.clone();
        let outcome = Run::new(self, &plan, outputs)?.steps(steps, transport).await;
        if outcome.is_err() && plan.is_streamed() {
            (0..plan.phases.len()).for_each(|phase| self.free(phase));
        }
        outcome.and_then(|()| self.end())
    }

    /// Whether a run needs nothing done before it, and no trace.
    pub(super) fn is_ready(&self) -> bool {
        !self.is_broken && self.stale.is_empty() && self.trace.is_none()
    }

    async fn begin(&mut self) -> Result<()> {
        if self.is_broken {
            self.restart()?;
        }
        self.is_broken = true;
        self.send_inputs().await
    }

    fn end(&mut self) -> Result<()> {
        // A run of no steps submits nothing, and so leaves its inputs in the ring.
        self.is_broken = self.ring.inputs.is_in_use();
        if !self.is_broken {
            self.can_replace_inputs |= self.has_room_for_inputs && self.plan.readback > 0;
            self.stale.clear();
        }
        self.gpu.expect_drops(self.known_drops)
    }

    pub(super) fn allocate(&mut self, phase: usize) -> Result<()> {
        let (gpu, phase) = (&*self.gpu, &self.plan.phases[phase]);
        for &index in &phase.buffers {
            self.buffers.0[index] = Some(gpu.transient(self.plan.buffers[index].bytes)?.into());
        }
        let scratch = self.buffers.0[Plan::SCRATCH].insert(gpu.storage(phase.scratch_bytes)?.into());
        self.ring.reserve(gpu, phase.staging).and_then(|()| self.ring.restart(gpu, &scratch.handle))
    }

    pub(super) fn free(&mut self, phase: usize) {
        self.bound.clear();
        self.ring.free();
        let indices = self.plan.phases[phase].buffers.iter().chain([&Plan::SCRATCH]);
        indices
            .filter_map(|&index| self.buffers.0[index].take())
            .for_each(|buffer| Gpu::destroy(buffer.handle.clone()));
    }

    /// Lends one of the outputs, which must have been fetched.
    pub fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        let value = self.plan.outputs[position].value;
        self.is_fetched
            .then_some(())
            .ok_or_else(|| crate::error::error!(Internal, "the outputs are still on the device"))?;
        self.store.with_matrix(value, &self.plan.host_values[value], take)
    }

    /// Fetches the latest run's outputs, and returns one.
    pub fn read(&mut self, position: usize) -> Result<Matrix> {
        block(self.fetch())?;
        let value = self.plan.outputs[position].value;
        self.plan.output_layout(position).decode(&self.store.read(value, &self.plan.host_values[value])?)
    }

    /// As [`Executable::run_on_buffers`](crate::runtime::Executable::run_on_buffers), for a plan that is whole.
    pub fn run_on_buffers(
        &mut self,
        arguments: BTreeMap<usize, Arc<DeviceBuffer>>,
        output: Option<Option<Arc<DeviceBuffer>>>,
    ) -> Result<Arc<DeviceBuffer>> {
        let (plan, gpu, is_kept) = (self.plan.clone(), self.gpu.clone(), output.is_some());
        let (index, mut lent) = (plan.outputs[0].parts[0].buffer, Vec::new());
        for (at, buffer) in plan.buffers.iter().enumerate() {
            if let Contents::Argument(position, _) = buffer.contents {
                self.buffers.0[at] = arguments.get(&position).filter(|own| own.handle.size() >= buffer.bytes).cloned();
                lent.push(at);
            }
        }
        if let Some(given) = output {
            let bytes = plan.buffers[index].bytes;
            // The first run still has the buffer that was loaded for the output.
            let own = self.buffers.0[index].take().inspect(|own| self.pool.give_up(own));
            let room = own.or(given.filter(|given| given.handle.size() >= bytes));
            self.buffers.0[index] = Some(room.map_or_else(|| gpu.storage(bytes).map(Arc::new), Ok)?);
            lent.push(index);
        }
        self.bound.clear();
        for (dispatch, params) in plan.dispatches.iter().zip(self.pool.params(&gpu, plan.dispatches.len())?) {
            self.bound.push(BoundDispatch::with_params(&gpu, &plan, &self.buffers, dispatch, params, None)?);
        }
        let outcome = block(self.run(!is_kept, None)).and_then(|()| self.buffers.get(index).cloned());
        self.bound.clear();
        self.externals.arguments.clear();
        lent.into_iter().for_each(|at| self.buffers.0[at] = None);
        outcome
    }

    /// Returns the milliseconds of a resident plan's dispatches, from `repeats` of them in one submission.
    pub fn time(&mut self, repeats: u32) -> Result<f64> {
        self.time_by(repeats, true)
    }

    /// As [`Self::time`]. Without `wants_timestamps`, it is by the wall clock.
    pub fn time_by(&mut self, repeats: u32, wants_timestamps: bool) -> Result<f64> {
        let (wall_ms, spans) = self.timed(std::slice::from_ref(&(0..self.bound.len())), repeats, wants_timestamps)?;
        Ok(spans.map_or(wall_ms, |spans| spans[0].1) / f64::from(repeats))
    }

    /// Runs a resident plan's dispatches once, and returns the start and length in milliseconds of each range of them.
    pub fn time_each(&mut self, passes: &[Range<usize>]) -> Result<Spans> {
        if self.gpu.has_timestamps()
            && let (_, Some(spans)) = self.timed(passes, 1, true)?
        {
            return Ok(spans);
        }
        let start = Instant::now();
        passes.chunks(1).map(|pass| Ok((elapsed_ms(start), self.timed(pass, 1, false)?.0))).collect()
    }

    /// Returns the wall time of one submission, and each pass's span if timestamps are wanted and work.
    fn timed(&mut self, passes: &[Range<usize>], repeats: u32, wants_spans: bool) -> Result<(f64, Option<Spans>)> {
        block(self.begin())?;
        if wants_spans && self.stopwatch.is_none() {
            self.stopwatch = Stopwatch::new(&self.gpu, self.bound.len().max(self.plan.stages.len()))?;
        }
        let (gpu, start) = (&*self.gpu, Instant::now());
        let stopwatch = self.stopwatch.as_ref().filter(|_| wants_spans && !passes.is_empty());
        let dispatches = repeats * passes.iter().map(|pass| pass.len() as u32).sum::<u32>();
        let in_flight =
            self.ring.submit(gpu, &self.buffers.get(Plan::SCRATCH)?.handle, dispatches, false, |encoder, _| {
                for (number, range) in passes.iter().enumerate() {
                    let timestamp_writes = stopwatch.map(|stopwatch| stopwatch.around(number));
                    let mut pass =
                        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                    (0..repeats).flat_map(|_| &self.bound[range.clone()]).for_each(|bound| bound.dispatch(&mut pass));
                }
                Ok(())
            })?;
        let arrived = block(self.ring.wait(gpu, in_flight, self.timeout))?;
        let wall_ms = elapsed_ms(start);
        arrived.unpack(gpu, |_| Ok(()))?;
        let spans = stopwatch.map(|stopwatch| block(stopwatch.read(gpu, passes.len(), wall_ms))).transpose()?.flatten();
        (self.used_timestamps, self.is_fetched) = (spans.is_some(), false);
        self.end().map(|()| (wall_ms, spans))
    }
}
