//! A plan with its buffers, pipelines and bind groups built. A run is one submission.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use web_time::Instant;

use super::binding::{Inputs, Step, bind, fill_buffers};
use super::buffers::{POISON, take_mapped};
use super::handle::Buffer;
use super::header::Header;
use super::pacing::workgroups;
use super::pool::{Pool, States};
use super::stopwatch::{Spans, Stopwatch};
use super::{DeviceBuffer, Gpu, TIMEOUT, block};
use crate::error::{Result, error};
use crate::matrix::Matrix;
use crate::plan::{Contents, Plan};
use crate::timing::elapsed_ms;

const GUARD_BYTES: u64 = 4096;

/// The time spent before the first run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Setup {
    pub prepare_ms: f64,
    pub upload_ms: f64,
    pub compile_ms: f64,
}

pub struct Runner {
    pub(super) gpu: Arc<Gpu>,
    pub plan: Plan,
    pub setup: Setup,
    /// Whether the latest time came from the device's own clock.
    pub used_timestamps: bool,
    pub timeout: Duration,
    pool: Pool,
    pub(super) buffers: Vec<Arc<DeviceBuffer>>,
    pub(super) steps: Vec<Step>,
    /// Takes the scratch header, and after it the outputs if they are small. Larger ones pass through it in pieces.
    pub(super) staging: Buffer,
    /// Each output's words, once the latest run's have been brought back.
    fetched: Vec<Vec<u32>>,
    /// As it was last read.
    pub(super) header: Header,
    /// The device's count of dropped work, before the first of its uploads.
    pub(super) known_drops: u32,
    /// Each recording holds a clone.
    pub(super) lease: Arc<()>,
    stopwatch: Option<Stopwatch>,
    /// The latest run's time over its workgroups, from which the next run's time is guessed.
    pub(super) ms_per_group: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    Time,
    /// Running, and reading the outputs.
    Fetch,
    /// That, and carrying the states.
    Step,
}

impl Runner {
    pub fn new(gpu: &Arc<Gpu>, plan: Plan, arguments: &[Arc<DeviceBuffer>]) -> Result<Self> {
        Self::build(gpu, plan, Inputs::Shared(arguments, 0), Pool::default())
    }

    /// One that can [follow](Self::follow) other plans.
    pub fn reusable(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        Self::build(gpu, plan, Inputs::Own, Pool::default())
    }

    /// The same, for plans that have states.
    pub fn with_states(gpu: &Arc<Gpu>, plan: Plan, states: &States) -> Result<Self> {
        Self::build(gpu, plan, Inputs::Own, Pool::with(states.clone()))
    }

    /// Moves to another plan, in the same buffers as far as they go. If this fails, the runner is of no more use.
    pub fn follow(&mut self, plan: Plan) -> Result<()> {
        // The weights stay alive, and so stay on the device, while the rest is let go.
        let weights = self.plan.buffers.iter().zip(self.buffers.drain(..));
        let weights = weights.filter(|(planned, _)| matches!(planned.contents, Contents::Weights(..)));
        let _weights: Vec<_> = weights.map(|(_, buffer)| buffer).collect();
        self.steps.clear();
        Self::build(&self.gpu.clone(), plan, Inputs::Own, std::mem::take(&mut self.pool))
            .map(|next| *self = Self { known_drops: self.known_drops, ms_per_group: self.ms_per_group, ..next })
    }

    /// Whether following a plan that takes so many bytes keeps the limit, even if every buffer must be replaced.
    pub fn has_room(&self, bytes: u64, limit: Option<u64>) -> bool {
        limit.is_none_or(|limit| self.peak_bytes() + bytes / 2 * 3 <= limit)
    }

    /// A second runner with as much room, for a plan that cannot wait for this one's buffers.
    pub fn beside(&self, plan: Plan) -> Result<Self> {
        Self::build(&self.gpu, plan, Inputs::Own, self.pool.twin(&self.gpu)?)
            .map(|twin| Self { known_drops: self.known_drops, ..twin })
    }

    /// Whether what it has uploaded is surely on the device.
    pub fn is_sound(&self) -> bool {
        !self.gpu.is_lost() && self.gpu.drops() == self.known_drops
    }

    /// With poison in every buffer that kernels write, and after every matrix. See [`Self::check_guards`].
    pub fn guarded(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        let fits = plan.buffers.iter().all(|buffer| buffer.bytes + GUARD_BYTES <= gpu.capabilities.binding_bytes);
        let runner = Self::build(gpu, plan, Inputs::Shared(&[], if fits { GUARD_BYTES } else { 0 }), Pool::default())?;
        for (index, from) in runner.written() {
            gpu.poison(&runner.buffers[index].handle, from)?;
        }
        Ok(runner)
    }

    fn build(gpu: &Arc<Gpu>, plan: Plan, inputs: Inputs, mut pool: Pool) -> Result<Self> {
        let (start, known_drops) = (Instant::now(), gpu.drops());
        let pipelines: Vec<_> =
            plan.dispatches.iter().map(|dispatch| gpu.pipeline(&dispatch.shader)).collect::<Result<_>>()?;
        let compile_ms = elapsed_ms(start);

        let buffers = fill_buffers(gpu, &plan, inputs, &mut pool)?;
        let params = pool.params(gpu, plan.dispatches.len() + plan.idle_shaders.len())?;
        let bind = |((dispatch, pipeline), params): (_, &Buffer)| bind(gpu, dispatch, pipeline, params, &buffers, None);
        let steps = plan.dispatches.iter().zip(pipelines).zip(params).map(bind).collect::<Result<_>>()?;
        let staging =
            pool.staging(gpu, gpu.staging_bytes(if plan.crossings.is_empty() { plan.read_bytes() } else { 0 }))?;
        // Last, so that finding it again shows that the writes before it were not dropped.
        let header = Header::fresh();
        gpu.write(&buffers[Plan::SCRATCH].handle, 0, bytemuck::bytes_of(&header))?;
        let setup = Setup { prepare_ms: 0.0, compile_ms, upload_ms: elapsed_ms(start) - compile_ms };
        let (gpu, fetched, stopwatch) = (gpu.clone(), Vec::new(), None);
        Ok(Self {
            gpu,
            plan,
            setup,
            used_timestamps: false,
            pool,
            buffers,
            steps,
            staging,
            fetched,
            header,
            known_drops,
            lease: Arc::default(),
            timeout: TIMEOUT,
            stopwatch,
            ms_per_group: None,
        })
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
        let crossings = self.plan.crossings.iter().map(|crossing| &crossing.dispatch.shader);
        self.plan.idle_shaders.iter().chain(crossings).try_for_each(|shader| self.gpu.pipeline(shader).map(drop))?;
        self.gpu.save_pipelines();
        Ok(())
    }

    /// The buffers that kernels write, and the byte at which their values begin.
    fn written(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        self.plan.buffers.iter().enumerate().filter_map(|(index, buffer)| match buffer.contents {
            Contents::Working => Some((index, 0)),
            Contents::Scratch => Some((index, Plan::SCRATCH_HEADER)),
            _ => None,
        })
    }

    /// All the device memory that a run and reading its output take.
    pub fn peak_bytes(&self) -> u64 {
        let own = self.pool.addresses();
        let shared = self.plan.buffers.iter().zip(&self.buffers).filter(|(planned, buffer)| {
            !own.contains(&Arc::as_ptr(buffer)) && !matches!(planned.contents, Contents::Mapped(..))
        });
        self.pool.bytes() + shared.map(|(planned, _)| planned.bytes).sum::<u64>()
    }

    pub fn run(&mut self) -> Result<()> {
        block(self.run_from(0, Purpose::Run))
    }

    pub(super) fn run_range(&mut self, dispatches: Range<usize>) -> Result<()> {
        block(self.submit(Some(std::slice::from_ref(&dispatches)), 1, Purpose::Run)).map(drop)
    }

    /// Runs, and brings the outputs back. Those of up to 4 MiB come with the same submission.
    pub async fn run_and_fetch(&mut self) -> Result<()> {
        self.run_from(0, Purpose::Fetch).await?;
        self.fetch().await
    }

    /// As [`Self::run_and_fetch`] from this dispatch on, those before it having been sent, and then carries the states.
    pub fn step_from(&mut self, first: usize) -> Result<()> {
        self.header = self.header.after(first as u32);
        block(self.run_from(first, Purpose::Step))?;
        block(self.fetch())
    }

    /// An interrupt comes before the last submission, and so leaves the states as they were.
    async fn run_from(&mut self, first: usize, purpose: Purpose) -> Result<()> {
        let start = Instant::now();
        let rest = self.run_in_pieces(first).await?;
        self.submit(Some(std::slice::from_ref(&rest)), 1, purpose).await?;
        self.ms_per_group = Some(elapsed_ms(start) / workgroups(&self.plan.dispatches).max(1) as f64);
        Ok(())
    }

    /// Brings the latest run's outputs back, so that reading them asks nothing more of the device.
    pub async fn fetch(&mut self) -> Result<()> {
        while self.fetched.len() < self.plan.outputs.len() {
            self.fetched.push(self.words_of(self.fetched.len()).await?);
        }
        Ok(())
    }

    async fn words_of(&self, position: usize) -> Result<Vec<u32>> {
        let bytes = 0..self.plan.outputs[position].1.filled_bytes();
        self.gpu.read_through(&self.staging, self.output(position), bytes, self.timeout).await
    }

    /// The milliseconds of one run, from `repeats` of them in one submission.
    pub fn time(&mut self, repeats: u32) -> Result<f64> {
        let (wall_ms, spans) = block(self.submit(None, repeats, Purpose::Time))?;
        Ok(spans.map_or(wall_ms, |spans| spans[0].1) / f64::from(repeats))
    }

    /// Runs once, and gives the start and length in milliseconds of each run of dispatches.
    pub fn time_each(&mut self, passes: &[Range<usize>]) -> Result<Spans> {
        if self.gpu.has_timestamps()
            && let (_, Some(spans)) = block(self.submit(Some(passes), 1, Purpose::Time))?
        {
            return Ok(spans);
        }
        let start = Instant::now();
        let alone = |pass: &[_]| Ok((elapsed_ms(start), block(self.submit(Some(pass), 1, Purpose::Run))?.0));
        passes.chunks(1).map(alone).collect()
    }

    /// Without `passes`, one has every dispatch. Gives the wall time, and each pass's span if timestamps were asked
    /// for and work.
    async fn submit(
        &mut self,
        passes: Option<&[Range<usize>]>,
        repeats: u32,
        purpose: Purpose,
    ) -> Result<(f64, Option<Spans>)> {
        let (timed, whole) = (purpose == Purpose::Time, 0..self.steps.len());
        let passes = passes.unwrap_or(std::slice::from_ref(&whole));
        let is_small = self.plan.output_bytes() <= self.gpu.transfer_bytes();
        self.fetched.clear();
        if timed && self.stopwatch.is_none() {
            self.stopwatch = Stopwatch::new(&self.gpu, self.steps.len().max(self.plan.stages.len()))?;
        }
        let (gpu, stopwatch) = (&self.gpu, self.stopwatch.as_ref().filter(|_| timed && !passes.is_empty()));
        let outputs =
            self.plan.outputs.iter().filter(|_| matches!(purpose, Purpose::Fetch | Purpose::Step) && is_small);
        let outputs = outputs.map(|(index, layout)| (*index, layout.filled_bytes()));
        let copied = [(Plan::SCRATCH, Plan::SCRATCH_HEADER)].into_iter().chain(outputs);
        let carry =
            |(slot, from, bytes): &(_, usize, u64)| Ok((&self.buffers[*from], self.pool.state(slot, *bytes)?, *bytes));
        let carries =
            self.plan.carries.iter().filter(|_| purpose == Purpose::Step).map(carry).collect::<Result<Vec<_>>>()?;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            for (number, dispatches) in passes.iter().enumerate() {
                let timestamp_writes = stopwatch.map(|stopwatch| stopwatch.around(number));
                let mut pass =
                    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                (0..repeats).flat_map(|_| &self.steps[dispatches.clone()]).for_each(|step| step.dispatch(&mut pass));
            }
            carries
                .iter()
                .for_each(|(from, to, bytes)| encoder.copy_buffer_to_buffer(&from.handle, 0, &to.handle, 0, *bytes));
            copied.clone().fold(0, |filled, (index, bytes)| {
                encoder.copy_buffer_to_buffer(&self.buffers[index].handle, 0, &self.staging, filled, bytes);
                filled + bytes
            });
            stopwatch.inspect(|stopwatch| stopwatch.resolve(encoder, passes.len()));
        };
        let mapped: Vec<_> =
            [&*self.staging].into_iter().chain(stopwatch.map(|stopwatch| &*stopwatch.readable)).collect();
        let start = Instant::now();
        gpu.finish(&mapped, self.timeout, record).await?;
        let wall_ms = elapsed_ms(start);

        let split = |mut words: &[u32]| -> Vec<Vec<u32>> {
            copied.filter_map(|(_, bytes)| words.split_off(..bytes as usize / 4).map(<[u32]>::to_vec)).collect()
        };
        let (spans, mut parts) = gpu.guard(|| {
            let spans = stopwatch.map(|stopwatch| stopwatch.read(gpu, passes.len(), wall_ms)).transpose()?;
            Ok((spans.flatten(), take_mapped(&self.staging, split)?))
        })?;
        let header: Header = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&parts.remove(0)));
        let (before, submitted) = (self.header, repeats * passes.iter().map(|pass| pass.len() as u32).sum::<u32>());
        // After a fault the count goes on, so that the next run finds the same fault and no dropped work.
        self.header = if header.is_of_same_plan(before) { header } else { before };
        header.confirm(before, submitted, gpu)?;
        gpu.expect_drops(self.known_drops)?;
        (self.fetched, self.used_timestamps) = (parts, spans.is_some());
        Ok((wall_ms, spans))
    }

    pub fn output(&self, position: usize) -> &Arc<DeviceBuffer> {
        &self.buffers[self.plan.outputs[position].0]
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<DeviceBuffer>> {
        let planned = self.plan.buffers.iter().zip(&self.buffers);
        planned.filter(|(buffer, _)| matches!(buffer.contents, Contents::Table(_))).map(|(_, buffer)| buffer)
    }

    pub fn read(&self, position: usize) -> Result<Matrix> {
        let (rows, width) = self.plan.output_shape(position);
        let (mut matrix, mut filled) = (Matrix::zeros(rows, width)?, 0);
        for part in self.plan.parts_of(position) {
            let layout = self.plan.outputs[part].1;
            match self.fetched.get(part) {
                Some(words) => layout.decode_into(bytemuck::cast_slice(words), &mut matrix, filled),
                None => layout.decode_into(bytemuck::cast_slice(&block(self.words_of(part))?), &mut matrix, filled),
            }
            filled += layout.rows;
        }
        Ok(matrix)
    }

    /// After a guarded run: nothing was written past a buffer's end, and the output's padding is zero.
    pub fn check_guards(&self) -> Result<()> {
        let (output, layout) = self.plan.outputs[0];
        for (index, _) in self.written() {
            let holds_only_output = index == output && self.plan.stages.len() == 1;
            let end = if holds_only_output { layout.filled_bytes() } else { self.plan.buffers[index].bytes };
            let buffer = &self.buffers[index];
            if self.gpu.read(buffer, end, buffer.handle.size())?.iter().any(|&word| word != POISON) {
                return Err(error!(Numeric, "a kernel wrote past the end of buffer {index}"));
            }
        }
        if layout.stride > layout.width {
            let words = self.gpu.read(self.output(0), 0, layout.filled_bytes())?;
            if words.chunks(layout.stride).flat_map(|row| &row[layout.width..]).any(|&word| f32::from_bits(word) != 0.0)
            {
                return Err(error!(Numeric, "a kernel left the padding of its rows unwritten"));
            }
        }
        Ok(())
    }
}
