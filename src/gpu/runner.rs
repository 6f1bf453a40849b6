//! A plan with its buffers, pipelines and bind groups built. A run is one submission.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::binding::{Inputs, bind, fill_buffers};
use super::buffers::{POISON, TRANSFER_BYTES, take_mapped};
use super::pipelines::Pipeline;
use super::pool::Pool;
use super::stopwatch::{Spans, Stopwatch};
use super::{DeviceBuffer, Gpu};
use crate::error::{Result, error};
use crate::matrix::Matrix;
use crate::plan::{Contents, Dispatch, Plan};
use crate::timing::elapsed_ms;

/// As in `shaders/launch.wgsl`.
const OVERFLOWED_HALF: u32 = 1;

const GUARD_BYTES: u64 = 4096;

/// The time spent before the first run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Setup {
    pub prepare_ms: f64,
    pub upload_ms: f64,
    pub compile_ms: f64,
}

pub struct Runner {
    gpu: Arc<Gpu>,
    pub plan: Plan,
    pub setup: Setup,
    /// Whether the latest time came from the device's own clock.
    pub used_timestamps: bool,
    pool: Pool,
    buffers: Vec<Arc<DeviceBuffer>>,
    steps: Vec<(Arc<Pipeline>, wgpu::BindGroup)>,
    /// Takes the scratch header, and after it the outputs if they are small. Larger ones pass through it in pieces.
    staging: wgpu::Buffer,
    /// The outputs' words, one after the other, if the latest run brought them back.
    fetched: Option<Vec<u32>>,
    /// What the scratch header's count of finished dispatches must be.
    finished: u32,
    stopwatch: Option<Stopwatch>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Run,
    Time,
    /// Running, and reading the outputs.
    Fetch,
}

impl Runner {
    pub fn new(gpu: &Arc<Gpu>, plan: Plan, arguments: &[Arc<DeviceBuffer>]) -> Result<Self> {
        Self::build(gpu, plan, Inputs::Shared(arguments, 0), Pool::default())
    }

    /// One that can [follow](Self::follow) other plans.
    pub fn reusable(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        Self::build(gpu, plan, Inputs::Own, Pool::default())
    }

    /// Moves to another plan, in the same buffers as far as they go. If this fails, the runner is of no more use.
    pub fn follow(&mut self, plan: Plan) -> Result<()> {
        // The weights stay alive, and so stay on the device, while the rest is let go.
        let weights = self.plan.buffers.iter().zip(self.buffers.drain(..));
        let weights = weights.filter(|(planned, _)| matches!(planned.contents, Contents::Weights(..)));
        let _weights: Vec<_> = weights.map(|(_, buffer)| buffer).collect();
        self.steps.clear();
        Self::build(&self.gpu.clone(), plan, Inputs::Own, std::mem::take(&mut self.pool)).map(|next| *self = next)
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
        let start = Instant::now();
        let pipelines: Vec<_> =
            plan.dispatches.iter().map(|dispatch| gpu.pipeline(&dispatch.shader)).collect::<Result<_>>()?;
        let compile_ms = elapsed_ms(start);

        let buffers = fill_buffers(gpu, &plan, inputs, &mut pool)?;
        let params = pool.params(gpu, plan.dispatches.len() + plan.idle_shaders.len())?;
        let bind = |((dispatch, pipeline), params): ((&Dispatch, Arc<Pipeline>), &wgpu::Buffer)| {
            bind(gpu, dispatch, &pipeline, params, &buffers).map(|group| (pipeline, group))
        };
        let steps = plan.dispatches.iter().zip(pipelines).zip(params).map(bind).collect::<Result<_>>()?;
        let staging = pool.staging(gpu, Plan::SCRATCH_HEADER + Gpu::staging_bytes(plan.output_bytes()))?;
        let setup = Setup { prepare_ms: 0.0, compile_ms, upload_ms: elapsed_ms(start) - compile_ms };
        let (gpu, fetched, stopwatch) = (gpu.clone(), None, None);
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
            finished: 0,
            stopwatch,
        })
    }

    /// Waits for the uploads, which otherwise go with the first run, and counts that time as theirs.
    pub fn settle(&mut self) -> Result<()> {
        let start = Instant::now();
        self.gpu.guard(|| self.gpu.finish(self.gpu.encoder(), &[]))?;
        self.setup.upload_ms += elapsed_ms(start);
        Ok(())
    }

    /// Compiles what other graphs may need and this one does not.
    pub fn compile_idle(&self) -> Result<()> {
        self.plan.idle_shaders.iter().try_for_each(|shader| self.gpu.pipeline(shader).map(drop))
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
        let shared = self.plan.buffers.iter().zip(&self.buffers).filter(|(_, buffer)| !self.pool.holds(buffer));
        self.pool.bytes() + shared.map(|(planned, _)| planned.bytes).sum::<u64>()
    }

    pub fn run(&mut self) -> Result<()> {
        self.submit(std::slice::from_ref(&(0..self.steps.len())), 1, Purpose::Run).map(drop)
    }

    /// As [`Self::run`]. Outputs of up to 4 MiB come back with the same submission.
    pub fn run_to_read(&mut self) -> Result<()> {
        let is_small = self.plan.output_bytes() <= TRANSFER_BYTES as u64;
        self.submit(
            std::slice::from_ref(&(0..self.steps.len())),
            1,
            if is_small { Purpose::Fetch } else { Purpose::Run },
        )
        .map(drop)
    }

    /// The milliseconds of one run, from `repeats` of them in one submission.
    pub fn time(&mut self, repeats: u32) -> Result<f64> {
        let (wall_ms, spans) = self.submit(std::slice::from_ref(&(0..self.steps.len())), repeats, Purpose::Time)?;
        Ok(spans.map_or(wall_ms, |spans| spans[0].1) / f64::from(repeats))
    }

    /// Runs once, and gives the start and length in milliseconds of each run of dispatches.
    pub fn time_each(&mut self, passes: &[Range<usize>]) -> Result<Spans> {
        if self.gpu.has_timestamps()
            && let (_, Some(spans)) = self.submit(passes, 1, Purpose::Time)?
        {
            return Ok(spans);
        }
        let start = Instant::now();
        let alone = |pass| Ok((elapsed_ms(start), self.submit(std::slice::from_ref(pass), 1, Purpose::Run)?.0));
        passes.iter().map(alone).collect()
    }

    /// Gives the wall time, and each pass's span if timestamps were asked for and work.
    fn submit(&mut self, passes: &[Range<usize>], repeats: u32, purpose: Purpose) -> Result<(f64, Option<Spans>)> {
        let (timed, fetches) = (purpose == Purpose::Time, purpose == Purpose::Fetch);
        self.fetched = None;
        if timed && self.stopwatch.is_none() {
            self.stopwatch = Stopwatch::new(&self.gpu, self.steps.len().max(self.plan.stages.len()))?;
        }
        let (gpu, stopwatch) = (&self.gpu, self.stopwatch.as_ref().filter(|_| timed && !passes.is_empty()));
        let (wall_ms, spans, mut words) = gpu.guard(|| {
            let (start, mut encoder) = (Instant::now(), gpu.encoder());
            for (number, dispatches) in passes.iter().enumerate() {
                let timestamp_writes = stopwatch.map(|stopwatch| stopwatch.around(number));
                let mut pass =
                    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                for index in (0..repeats).flat_map(|_| dispatches.clone()) {
                    let (across, lines) = self.plan.dispatches[index].grid();
                    pass.set_pipeline(&self.steps[index].0.handle);
                    pass.set_bind_group(0, &self.steps[index].1, &[]);
                    pass.dispatch_workgroups(across, lines, 1);
                }
            }
            let outputs =
                self.plan.outputs.iter().filter(|_| fetches).map(|(index, layout)| (*index, layout.filled_bytes()));
            let mut filled = 0;
            for (index, bytes) in [(Plan::SCRATCH, Plan::SCRATCH_HEADER)].into_iter().chain(outputs) {
                encoder.copy_buffer_to_buffer(&self.buffers[index].handle, 0, &self.staging, filled, bytes);
                filled += bytes;
            }
            let mut mapped = vec![&self.staging];
            if let Some(stopwatch) = stopwatch {
                stopwatch.resolve(&mut encoder, passes.len());
                mapped.push(&stopwatch.readable);
            }
            gpu.finish(encoder, &mapped)?;
            let wall_ms = elapsed_ms(start);
            let spans = stopwatch.map(|stopwatch| stopwatch.read(gpu, passes.len(), wall_ms)).transpose()?.flatten();
            Ok((wall_ms, spans, take_mapped(&self.staging, |words| words[..filled as usize / 4].to_vec())?))
        })?;
        self.used_timestamps = spans.is_some();
        self.confirm([words[0], words[1]], repeats * passes.iter().map(|pass| pass.len() as u32).sum::<u32>())?;
        self.fetched = fetches.then(|| words.split_off(Plan::SCRATCH_HEADER as usize / 4));
        Ok((wall_ms, spans))
    }

    fn confirm(&mut self, [finished, fault]: [u32; 2], submitted: u32) -> Result<()> {
        let ran = finished.wrapping_sub(std::mem::replace(&mut self.finished, finished));
        let adapter = &self.gpu.adapter;
        match fault {
            _ if ran != submitted => {
                Err(error!(Device, "{adapter} dropped work: {ran} of {submitted} dispatches finished"))
            }
            0 => Ok(()),
            OVERFLOWED_HALF => Err(error!(Numeric, "a value exceeds 65,504, the range of half precision; use f32")),
            _ => Err(error!(Device, "{adapter} does not fill its subgroups; set WGNN_PORTABLE=1 to do without them")),
        }
    }

    pub fn output(&self, position: usize) -> &Arc<DeviceBuffer> {
        &self.buffers[self.plan.outputs[position].0]
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<DeviceBuffer>> {
        let planned = self.plan.buffers.iter().zip(&self.buffers);
        planned.filter(|(buffer, _)| matches!(buffer.contents, Contents::Table(_))).map(|(_, buffer)| buffer)
    }

    pub fn read(&self, position: usize) -> Result<Matrix> {
        let (above, layout) = (&self.plan.outputs[..position], self.plan.outputs[position].1);
        if let Some(words) = &self.fetched {
            let first: u64 = above.iter().map(|(_, layout)| layout.filled_bytes() / 4).sum();
            return layout.decode(bytemuck::cast_slice(&words[first as usize..]));
        }
        let words = self.gpu.read_through(&self.staging, self.output(position), 0..layout.filled_bytes())?;
        layout.decode(bytemuck::cast_slice(&words))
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
