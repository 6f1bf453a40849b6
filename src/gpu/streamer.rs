//! Runs a stream. While the device works on one block, the host unpacks the last one and packs the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use web_time::Instant;
use wgpu::{BufferBinding, BufferUsages, CommandEncoder};

use super::binding::{Step, param_words};
use super::buffers::take_mapped;
use super::cargo::pack;
use super::handle::Buffer;
use super::header::Header;
use super::homes::Homes;
use super::{Gpu, Setup};
use crate::error::{Result, error};
use crate::matrix::Matrix;
use crate::plan::{Block, Home, Layout, Phase, Place, Plan, Stream};
use crate::process::interrupt;
use crate::timing::elapsed_ms;

pub struct Streamer {
    gpu: Arc<Gpu>,
    pub stream: Stream,
    pub setup: Setup,
    homes: Homes,
    /// For each phase of the latest run.
    pub timelines: Vec<Vec<Interval>>,
}

/// What the host did, in milliseconds from the start of the run.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Interval {
    pub name: &'static str,
    pub start_ms: f64,
    pub ms: f64,
    /// Whether the device had been given a block that the host had not yet waited for.
    pub overlaps: bool,
}

/// A phase's buffers. One for each direction is enough, since copies are submitted apart from the work.
struct Lanes {
    upload: Buffer,
    inbound: Buffer,
    working: Vec<Buffer>,
    download: Buffer,
}

impl Streamer {
    /// With a folder, values are kept in files there.
    pub fn new(gpu: &Arc<Gpu>, stream: Stream, folder: Option<PathBuf>) -> Result<Self> {
        let start = Instant::now();
        stream
            .values
            .iter()
            .try_for_each(|(layout, leaf)| leaf.iter().try_for_each(|leaf| layout.check_range(leaf)))?;
        stream.dispatches().try_for_each(|dispatch| gpu.pipeline(&dispatch.shader).map(drop))?;
        gpu.save_pipelines();
        let setup = Setup { compile_ms: elapsed_ms(start), ..Setup::default() };
        Ok(Self { gpu: gpu.clone(), stream, setup, homes: Homes::new(folder), timelines: Vec::new() })
    }

    pub fn is_sound(&self) -> bool {
        !self.gpu.is_lost()
    }

    pub async fn run(&mut self, timeout: Duration) -> Result<()> {
        self.homes.clear();
        self.timelines.clear();
        let start = Instant::now();
        for phase in &self.stream.phases {
            phase.fills.iter().try_for_each(|&(home, bytes)| self.homes.open(home, bytes))?;
            let (gpu, stream) = (&*self.gpu, &self.stream);
            let lanes = Lanes::new(gpu, phase)?;
            let mut passage = Passage { gpu, stream, lanes, homes: &mut self.homes, timeline: Vec::new(), start };
            passage.run(phase, timeout).await?;
            self.timelines.push(passage.timeline);
            self.homes.seal()?;
            phase.ends.iter().for_each(|&value| self.homes.release(Home::Rows(value)));
        }
        Ok(())
    }

    pub fn output(&self, position: usize) -> Layout {
        self.stream.values[self.stream.outputs[position].0].0
    }

    pub fn read(&self, position: usize) -> Result<Matrix> {
        let words = self.homes.words(Home::Rows(self.stream.outputs[position]))?;
        self.output(position).decode(bytemuck::cast_slice(words))
    }
}

impl Lanes {
    fn new(gpu: &Gpu, phase: &Phase) -> Result<Self> {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Self {
            upload: gpu.writable(phase.inbound)?,
            inbound: gpu.create(phase.inbound, usage)?,
            working: phase.working.iter().map(|&bytes| Ok(gpu.storage(bytes)?.handle)).collect::<Result<_>>()?,
            download: gpu.readable(phase.outbound)?,
        })
    }

    fn sent(&self, offset: u64, bytes: u64) -> BufferBinding<'_> {
        BufferBinding { buffer: &self.inbound, offset, size: wgpu::BufferSize::new(bytes) }
    }

    fn copy_in(&self, encoder: &mut CommandEncoder, block: &Block) {
        encoder.copy_buffer_to_buffer(&self.upload, 0, &self.inbound, 0, block.sent_bytes);
        encoder.copy_buffer_to_buffer(&self.upload, 0, &self.working[Plan::SCRATCH], 0, Plan::SCRATCH_HEADER);
    }

    fn copy_out(&self, encoder: &mut CommandEncoder, block: &Block) {
        let results = block.results.iter().map(|result| (result.working, result.bytes));
        [(Plan::SCRATCH, Plan::SCRATCH_HEADER)].into_iter().chain(results).fold(0, |filled, (slot, bytes)| {
            encoder.copy_buffer_to_buffer(&self.working[slot], 0, &self.download, filled, bytes);
            filled + bytes
        });
    }
}

/// A browser would otherwise keep the memory until it collects its garbage.
#[cfg(target_family = "wasm")]
impl Drop for Lanes {
    fn drop(&mut self) {
        self.working.iter().chain([&self.upload, &self.inbound, &self.download]).for_each(|buffer| buffer.destroy());
    }
}

/// One phase on its way through the device.
struct Passage<'a> {
    gpu: &'a Gpu,
    stream: &'a Stream,
    lanes: Lanes,
    homes: &'a mut Homes,
    timeline: Vec<Interval>,
    start: Instant,
}

impl Passage<'_> {
    async fn run(&mut self, phase: &Phase, timeout: Duration) -> Result<()> {
        let mut earlier: Option<(&Block, Header)> = None;
        for block in phase.blocks.iter().map(Some).chain([None]) {
            interrupt::check()?;
            let (header, began) = (Header::fresh(), Instant::now());
            let steps = block.map(|block| self.pack(block, header)).transpose()?;
            steps.iter().for_each(|_| self.note("pack", began, earlier.is_some()));

            let (lanes, began) = (&self.lanes, Instant::now());
            let mapped = [block.map(|_| &*lanes.upload), earlier.map(|_| &*lanes.download)];
            let copies = self.gpu.send(&mapped.into_iter().flatten().collect::<Vec<_>>(), |encoder| {
                earlier.inspect(|(earlier, _)| lanes.copy_out(encoder, earlier));
                block.inspect(|block| lanes.copy_in(encoder, block));
            })?;
            if let Some(steps) = steps {
                self.gpu.send(&[], |encoder| {
                    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
                    steps.iter().for_each(|step| step.dispatch(&mut pass));
                })?;
            }
            copies.wait(self.gpu, timeout).await?;
            self.note("wait", began, false);

            if let Some((earlier, header)) = earlier {
                let began = Instant::now();
                self.unpack(earlier, header)?;
                self.note("unpack", began, block.is_some());
            }
            earlier = block.map(|block| (block, header));
        }
        Ok(())
    }

    fn note(&mut self, name: &'static str, began: Instant, overlaps: bool) {
        let ms = elapsed_ms(began);
        self.timeline.push(Interval { name, start_ms: (began - self.start).as_secs_f64() * 1e3, ms, overlaps });
    }

    /// Fills the upload buffer, and gives the dispatches that will read its copy.
    fn pack(&self, block: &Block, header: Header) -> Result<Vec<Step>> {
        let (gpu, lanes, mut steps) = (self.gpu, &self.lanes, Vec::new());
        let buffer = |index: usize| match block.places[index] {
            Place::Sent { offset, bytes, .. } => lanes.sent(offset, bytes),
            Place::Working(slot) => lanes.working[slot].as_entire_buffer_binding(),
        };
        let mut small = vec![(0, bytemuck::cast_slice(&[header]).to_vec())];
        for (number, dispatch) in block.dispatches.iter().enumerate() {
            let (pipeline, offset) =
                (gpu.pipeline(&dispatch.shader)?, Block::params_offset(number, self.stream.alignment));
            small.push((offset as usize, param_words(dispatch, &pipeline, None)?));
            steps.push(Step::new(gpu, dispatch, pipeline, lanes.sent(offset, Plan::PARAMS_BYTES), buffer, None)?);
        }
        let mut view = gpu.guard(|| {
            let view = lanes.upload.get_mapped_range_mut(..block.sent_bytes);
            view.map_err(|cause| error!(Device, "cannot write to the device: {cause}"))
        })?;
        // Outside the guard, since packing waits for the pool's threads, which may be waiting for their turn on OpenGL.
        gpu.contain(|| {
            for (offset, words) in &small {
                view.slice(*offset..offset + 4 * words.len()).copy_from_slice(bytemuck::cast_slice::<u32, _>(words));
            }
            for place in &block.places {
                if let Place::Sent { offset, bytes, cargo } = place {
                    pack(cargo, self.stream, self.homes, view.slice(*offset as usize..(offset + bytes) as usize))?;
                }
            }
            Ok(())
        })?;
        gpu.guard(|| {
            drop(view);
            lanes.upload.unmap();
            Ok(steps)
        })
    }

    fn unpack(&mut self, block: &Block, sent: Header) -> Result<()> {
        let (gpu, homes) = (self.gpu, &mut *self.homes);
        let keep = |words: &[u32]| {
            let (header, mut rest) = words.split_at(Plan::SCRATCH_HEADER as usize / 4);
            let header: Header = bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
            header.confirm(sent, block.dispatches.len() as u32, gpu)?;
            for result in &block.results {
                let words = rest.split_off(..result.bytes as usize / 4).unwrap_or_default();
                let in_whole = |point: &u32| point.saturating_add(result.first_row as u32);
                match result.home {
                    Home::Rows(_) => homes.append(result.home, words),
                    Home::Found(_) => homes.append(result.home, &words.iter().map(in_whole).collect::<Vec<_>>()),
                }?;
            }
            Ok(())
        };
        gpu.guard(|| take_mapped(&self.lanes.download, keep)?)
    }
}
