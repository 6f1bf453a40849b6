//! Runs a step whose values leave the device and come back. The host stores and fetches them while the device computes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use web_time::Instant;

use super::buffers::take_mapped;
use super::handle::Buffer;
use super::shelf::Shelf;
use super::stopwatch::{Spans, Stopwatch};
use super::waiting::Sent;
use super::{DeviceBuffer, Gpu, Interval, Runner, block};
use crate::error::{Result, error};
use crate::plan::{Plan, Rates, Transfer};
use crate::timing::elapsed_ms;

pub struct Offloader {
    shelf: Shelf,
    lanes: Option<Lanes>,
    rates: Option<Rates>,
    /// Of the latest step, if it is wanted.
    pub trace: Option<Trace>,
}

/// In milliseconds from the start of a step.
#[derive(Default)]
pub struct Trace {
    pub host: Vec<Interval>,
    /// Each run of dispatches between two transfers. It is empty if the device has no clock to believe.
    pub device: Spans,
}

struct Lanes {
    outward: Buffer,
    inward: Buffer,
    /// A word for each transfer, which its submission clears.
    receipts: DeviceBuffer,
}

impl Offloader {
    /// With a folder, values wait in a file there.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { shelf: Shelf::new(folder), lanes: None, rates: None, trace: None }
    }

    /// Measured once, in a part of the memory limit.
    pub fn rates(&mut self, gpu: &Gpu, limit: u64) -> Result<Rates> {
        if let Some(rates) = self.rates {
            return Ok(rates);
        }
        let bytes = (limit / 64 * 16).clamp(16, gpu.transfer_bytes());
        let (buffer, lane, mut room) = (gpu.storage(bytes)?, gpu.readable(bytes)?, vec![0; bytes as usize]);
        let mut rates = Rates { bus: 0.0, store: 0.0 };
        self.shelf.reserve(bytes)?;
        // The first turn pays for new memory.
        for _ in 0..2 {
            let (start, rate) = (Instant::now(), |start| bytes as f64 / elapsed_ms(start).max(1e-6));
            block(gpu.finish(&[&lane], super::TIMEOUT, |encoder| {
                encoder.copy_buffer_to_buffer(&buffer.handle, 0, &lane, 0, bytes)
            }))?;
            rates.bus = rate(start);
            let start = Instant::now();
            gpu.guard(|| take_mapped(&lane, |words| self.shelf.store(0, bytemuck::cast_slice(words)))?)?;
            self.shelf.fetch(0, room.len(), |at, piece| room[at..][..piece.len()].copy_from_slice(piece))?;
            rates.store = 2.0 * rate(start);
        }
        Ok(*self.rates.insert(rates))
    }

    /// Frees the device's memory. It must be called before a step of another plan.
    pub fn release(&mut self) {
        self.lanes = None;
    }

    pub fn bytes(&self) -> u64 {
        self.lanes
            .iter()
            .flat_map(|lanes| [&lanes.outward, &lanes.inward, &lanes.receipts.handle])
            .map(|buffer| buffer.size())
            .sum()
    }

    pub fn step(&mut self, runner: &mut Runner) -> Result<()> {
        let (gpu, plan) = (&*runner.gpu, &runner.plan);
        if plan.transfers.is_empty() {
            return runner.step_from(0);
        }
        let (mut offsets, mut filled) = (BTreeMap::new(), 0);
        for transfer in plan.transfers.iter().filter(|transfer| transfer.is_outward) {
            offsets.insert(transfer.parcel, filled);
            filled += transfer.bytes;
        }
        self.shelf.reserve(filled)?;
        let lanes = self.lanes.take().map_or_else(|| Lanes::new(gpu, plan), Ok)?;
        let stopwatch =
            self.trace.as_ref().map(|_| Stopwatch::new(gpu, plan.transfers.len() + 1)).transpose()?.flatten();
        let (shelf, start) = (&mut self.shelf, Instant::now());
        let trace =
            Passage { runner, lanes: &lanes, shelf, offsets, stopwatch, passes: 0, start, host: Vec::new() }.run()?;
        self.trace.iter_mut().zip([trace]).for_each(|(wanted, trace)| *wanted = trace);
        self.lanes = Some(lanes);
        runner.step_from(runner.steps.len())
    }
}

impl Lanes {
    fn new(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let (bytes, receipts) = (plan.lane_bytes(), gpu.storage(4 * plan.transfers.len() as u64)?);
        Ok(Self { outward: gpu.readable(bytes)?, inward: gpu.writable(bytes)?, receipts })
    }
}

/// One step on its way through the device.
struct Passage<'a> {
    runner: &'a Runner,
    lanes: &'a Lanes,
    shelf: &'a mut Shelf,
    /// Each parcel's place on the shelf.
    offsets: BTreeMap<usize, u64>,
    stopwatch: Option<Stopwatch>,
    passes: usize,
    start: Instant,
    host: Vec<Interval>,
}

impl Passage<'_> {
    fn run(mut self) -> Result<Trace> {
        let (runner, receipts) = (self.runner, &self.lanes.receipts);
        let (gpu, mut sent_until, mut underway) = (&*runner.gpu, 0, None);
        gpu.poison(&receipts.handle, 0)?;
        for (number, transfer) in runner.plan.transfers.iter().map(Some).chain([None]).enumerate() {
            let until = transfer.map_or(runner.steps.len(), |transfer| transfer.before);
            let dispatches = std::mem::replace(&mut sent_until, until)..until;
            let overlaps = !dispatches.is_empty();
            if overlaps {
                self.compute(dispatches)?;
            }
            underway.take().into_iter().try_for_each(|(earlier, sent)| self.receive(earlier, sent, overlaps))?;
            underway = transfer
                .map(|transfer| self.send(transfer, number, overlaps).map(|sent| (transfer, sent)))
                .transpose()?;
        }
        if gpu.read(receipts, 0, receipts.handle.size())?.iter().any(|&word| word != 0) {
            return Err(gpu.dropped("a transfer did not run"));
        }
        let (wall_ms, mut device) = (elapsed_ms(self.start), None);
        if let Some(stopwatch) = &self.stopwatch {
            block(
                gpu.finish(&[&stopwatch.readable], runner.timeout, |encoder| stopwatch.resolve(encoder, self.passes)),
            )?;
            device = gpu.guard(|| stopwatch.read(gpu, self.passes, wall_ms))?;
        }
        Ok(Trace { host: self.host, device: device.unwrap_or_default() })
    }

    fn compute(&mut self, dispatches: Range<usize>) -> Result<()> {
        let timestamp_writes = self.stopwatch.as_ref().map(|stopwatch| stopwatch.around(self.passes));
        self.passes += 1;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            self.runner.steps[dispatches].iter().for_each(|step| step.dispatch(&mut pass));
        };
        self.runner.gpu.send(&[], record).map(drop)
    }

    /// Copies are submitted apart from the work, so that waiting for one does not wait for what follows it.
    fn send(&mut self, transfer: &Transfer, number: usize, overlaps: bool) -> Result<Sent> {
        let (gpu, lanes, own) = (&self.runner.gpu, self.lanes, &self.runner.buffers[transfer.buffer].handle);
        if !transfer.is_outward {
            let (began, offset) = (Instant::now(), self.offsets[&transfer.parcel]);
            gpu.guard(|| {
                let view = lanes.inward.get_mapped_range_mut(..transfer.bytes);
                let mut view = view.map_err(|cause| error!(Device, "cannot write to the device: {cause}"))?;
                self.shelf.fetch(offset, transfer.bytes as usize, |at, piece| {
                    view.slice(at..at + piece.len()).copy_from_slice(piece)
                })?;
                drop(view);
                lanes.inward.unmap();
                Ok(())
            })?;
            self.note("fetch", began, overlaps);
        }
        let (from, to, lane) = if transfer.is_outward {
            (own, &lanes.outward, &lanes.outward)
        } else {
            (&lanes.inward, own, &lanes.inward)
        };
        gpu.send(&[lane], |encoder| {
            encoder.copy_buffer_to_buffer(from, 0, to, 0, transfer.bytes);
            encoder.clear_buffer(&lanes.receipts.handle, 4 * number as u64, Some(4));
        })
    }

    fn receive(&mut self, transfer: &Transfer, sent: Sent, overlaps: bool) -> Result<()> {
        let (gpu, began) = (&self.runner.gpu, Instant::now());
        block(sent.wait(gpu, self.runner.timeout))?;
        self.note("wait", began, false);
        if transfer.is_outward {
            let (began, offset) = (Instant::now(), self.offsets[&transfer.parcel]);
            let store =
                |words: &[u32]| self.shelf.store(offset, &bytemuck::cast_slice(words)[..transfer.bytes as usize]);
            gpu.guard(|| take_mapped(&self.lanes.outward, store)?)?;
            self.note("store", began, overlaps);
        }
        Ok(())
    }

    fn note(&mut self, name: &'static str, began: Instant, overlaps: bool) {
        self.host.push(Interval {
            name,
            start_ms: (began - self.start).as_secs_f64() * 1e3,
            ms: elapsed_ms(began),
            overlaps,
        });
    }
}
