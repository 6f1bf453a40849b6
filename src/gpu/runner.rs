//! A plan with its buffers, pipelines and bind groups built. A run is one submission.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use wgpu::BufferUsages;

use super::buffers::{POISON, take_mapped};
use super::pipelines::Pipeline;
use super::stopwatch::{Spans, Stopwatch};
use super::{DeviceBuffer, Gpu};
use crate::error::{Result, error};
use crate::matrix::Matrix;
use crate::plan::{Contents, Dispatch, Plan};
use crate::timing::elapsed_ms;

/// As in `shaders/launch.wgsl`.
const OVERFLOWED_HALF: u32 = 1;

const PARAMS_BYTES: u64 = 32;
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
    buffers: Vec<Arc<DeviceBuffer>>,
    steps: Vec<(Arc<Pipeline>, wgpu::BindGroup)>,
    header: wgpu::Buffer,
    /// What the scratch header's count of finished dispatches must be.
    finished: u32,
    stopwatch: Option<Stopwatch>,
}

impl Runner {
    pub fn new(gpu: &Arc<Gpu>, plan: Plan, arguments: &[Arc<DeviceBuffer>]) -> Result<Self> {
        Self::build(gpu, plan, arguments, 0)
    }

    /// With poison in every buffer that kernels write, and after every matrix. See [`Self::check_guards`].
    pub fn guarded(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        let fits = plan.buffers.iter().all(|buffer| buffer.bytes + GUARD_BYTES <= gpu.capabilities.binding_bytes);
        let runner = Self::build(gpu, plan, &[], if fits { GUARD_BYTES } else { 0 })?;
        for (index, from) in runner.written() {
            gpu.poison(&runner.buffers[index].handle, from)?;
        }
        Ok(runner)
    }

    fn build(gpu: &Arc<Gpu>, plan: Plan, arguments: &[Arc<DeviceBuffer>], guard: u64) -> Result<Self> {
        let start = Instant::now();
        let pipelines: Vec<_> =
            plan.dispatches.iter().map(|dispatch| gpu.pipeline(&dispatch.shader)).collect::<Result<_>>()?;
        let compile_ms = elapsed_ms(start);

        let buffers = plan.buffers.iter().map(|buffer| match &buffer.contents {
            Contents::Table(words) => gpu.upload_table(words),
            Contents::Host(matrix, layout) => gpu.upload(matrix, *layout, guard),
            Contents::Working | Contents::Scratch => gpu.storage(buffer.bytes + guard).map(Arc::new),
            Contents::Argument(index) => {
                (arguments.get(*index).filter(|given| given.handle.size() >= buffer.bytes).cloned())
                    .ok_or_else(|| error!(Internal, "argument {index} is missing or too small"))
            }
        });
        let buffers: Vec<_> = buffers.collect::<Result<_>>()?;
        let bind = |(dispatch, pipeline): (&Dispatch, Arc<Pipeline>)| {
            bind(gpu, dispatch, &pipeline, &buffers).map(|group| (pipeline, group))
        };
        let steps = plan.dispatches.iter().zip(pipelines).map(bind).collect::<Result<_>>()?;
        let header = gpu.readable(Plan::SCRATCH_HEADER)?;
        gpu.guard(|| gpu.finish(gpu.encoder(), &[]))?;
        let setup = Setup { prepare_ms: 0.0, compile_ms, upload_ms: elapsed_ms(start) - compile_ms };
        Ok(Self {
            gpu: gpu.clone(),
            plan,
            setup,
            used_timestamps: false,
            buffers,
            steps,
            header,
            finished: 0,
            stopwatch: None,
        })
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
        let small = Plan::SCRATCH_HEADER + PARAMS_BYTES * self.steps.len() as u64;
        let largest_output = self.plan.outputs.iter().map(|(_, layout)| layout.filled_bytes()).max();
        self.plan.bytes() + Gpu::staging_bytes(largest_output.unwrap_or(0)) + small
    }

    pub fn run(&mut self) -> Result<()> {
        self.submit(std::slice::from_ref(&(0..self.steps.len())), 1, false).map(drop)
    }

    /// The milliseconds of one run, from `repeats` of them in one submission.
    pub fn time(&mut self, repeats: u32) -> Result<f64> {
        let (wall_ms, spans) = self.submit(std::slice::from_ref(&(0..self.steps.len())), repeats, true)?;
        Ok(spans.map_or(wall_ms, |spans| spans[0].1) / f64::from(repeats))
    }

    /// Runs once, and gives the start and length in milliseconds of each run of dispatches.
    pub fn time_each(&mut self, passes: &[Range<usize>]) -> Result<Spans> {
        if self.gpu.has_timestamps()
            && let (_, Some(spans)) = self.submit(passes, 1, true)?
        {
            return Ok(spans);
        }
        let start = Instant::now();
        let alone = |pass| Ok((elapsed_ms(start), self.submit(std::slice::from_ref(pass), 1, false)?.0));
        passes.iter().map(alone).collect()
    }

    /// Gives the wall time, and each pass's span if timestamps were asked for and work.
    fn submit(&mut self, passes: &[Range<usize>], repeats: u32, timed: bool) -> Result<(f64, Option<Spans>)> {
        if timed && self.stopwatch.is_none() {
            self.stopwatch = Stopwatch::new(&self.gpu, self.steps.len().max(self.plan.stages.len()))?;
        }
        let (gpu, stopwatch) = (&self.gpu, self.stopwatch.as_ref().filter(|_| timed && !passes.is_empty()));
        let (wall_ms, spans, header) = gpu.guard(|| {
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
            encoder.copy_buffer_to_buffer(
                &self.buffers[Plan::SCRATCH].handle,
                0,
                &self.header,
                0,
                Plan::SCRATCH_HEADER,
            );
            let mut mapped = vec![&self.header];
            if let Some(stopwatch) = stopwatch {
                stopwatch.resolve(&mut encoder, passes.len());
                mapped.push(&stopwatch.readable);
            }
            gpu.finish(encoder, &mapped)?;
            let wall_ms = elapsed_ms(start);
            let spans = stopwatch.map(|stopwatch| stopwatch.read(gpu, passes.len(), wall_ms)).transpose()?.flatten();
            Ok((wall_ms, spans, take_mapped(&self.header, |words| [words[0], words[1]])?))
        })?;
        self.used_timestamps = spans.is_some();
        self.confirm(header, repeats * passes.iter().map(|pass| pass.len() as u32).sum::<u32>())?;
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
        self.gpu.download(self.output(position), self.plan.outputs[position].1)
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

fn bind(gpu: &Gpu, dispatch: &Dispatch, pipeline: &Pipeline, buffers: &[Arc<DeviceBuffer>]) -> Result<wgpu::BindGroup> {
    let unknown = |name: &str| error!(Internal, "the plan gives {} no `{name}`", dispatch.shader.name);
    let word = |name: &String| dispatch.params.get(name.as_str()).copied().ok_or_else(|| unknown(name));
    let words: Vec<u32> = pipeline.reflection.params.iter().map(word).collect::<Result<_>>()?;
    let params = gpu.create(PARAMS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
    gpu.write(&params, 0, bytemuck::cast_slice(&words))?;

    let mut entries = vec![wgpu::BindGroupEntry { binding: 0, resource: params.as_entire_binding() }];
    for binding in &pipeline.reflection.storage {
        let index = *dispatch.buffers.get(&binding.name).ok_or_else(|| unknown(&binding.name))?;
        entries.push(wgpu::BindGroupEntry {
            binding: binding.number,
            resource: buffers[index].handle.as_entire_binding(),
        });
    }
    let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
    gpu.guard(|| Ok(gpu.device.create_bind_group(&descriptor)))
}
