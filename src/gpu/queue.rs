//! Runs that are submitted and not waited for, such as short training steps. Each copies its header and the one number
//! that it returns to a log, which the host reads for all of them at once.

use std::sync::Arc;

use super::commands::{Commands, Encoder};
use super::handle::Buffer;
use super::header::Header;
use super::run::PIECE_MS;
use super::{Gpu, Interpreter, TIMEOUT, block};
use crate::error::Result;
use crate::plan::{Download, Plan};

const MOST_RUNS: usize = 64;
/// A header and a vector.
const ENTRY_BYTES: u64 = Plan::SCRATCH_HEADER + 16;

struct Queued {
    before: Header,
    dispatches: u32,
    predicted_ms: f64,
}

/// The runs are all on one device. They are predicted to take no longer than one submission may.
#[derive(Default)]
pub struct RunQueue {
    log: Option<(Arc<Gpu>, Buffer)>,
    runs: Vec<Queued>,
}

impl RunQueue {
    /// Waits for the runs, and returns the number of each in order. It ends with the first that failed.
    pub fn collect(&mut self) -> Vec<Result<f32>> {
        let (runs, mut words) = (std::mem::take(&mut self.runs), Vec::new());
        let Some((gpu, log)) = self.log.as_ref().filter(|_| !runs.is_empty()) else { return Vec::new() };
        let read = gpu.stamped(log, runs.len() as u64 * ENTRY_BYTES, TIMEOUT, |_| (), |logged| words.extend(logged));
        if let Err(cause) = block(read) {
            return vec![Err(cause)];
        }
        let mut numbers = Vec::<Result<f32>>::new();
        for (run, entry) in runs.iter().zip(words.chunks(ENTRY_BYTES as usize / 4)) {
            let (header, vector): (&[u32], _) = entry.split_at(Plan::SCRATCH_HEADER as usize / 4);
            let header: Header = bytemuck::pod_read_unaligned(bytemuck::cast_slice(header));
            if numbers.last().is_none_or(Result::is_ok) {
                numbers.push(header.confirm(run.before, run.dispatches, gpu).map(|()| f32::from_bits(vector[0])));
            }
        }
        numbers
    }
}

impl Interpreter {
    /// Submits a run, and does not wait. Returns false, and does nothing, if the queue is full, or unless the plan is
    /// one submission that returns one number.
    pub fn enqueue(&mut self, queue: &mut RunQueue) -> Result<bool> {
        let (plan, gpu) = (self.plan.clone(), self.gpu.clone());
        let Some(segment) = plan.segments(0..plan.steps.len()).next() else { return Ok(false) };
        let &[Download { from, .. }] = segment.download else { return Ok(false) };
        let predicted_ms = plan.dispatches.iter().map(|own| own.traffic).sum::<f64>() / self.traffic_per_ms;
        let queued_ms: f64 = queue.runs.iter().map(|run| run.predicted_ms).sum();
        let is_plain = segment.work.len() + 1 == plan.steps.len() && from.bytes <= 16 && !plan.dispatches.is_empty();
        let has_room = queue.runs.len() < MOST_RUNS && queued_ms + predicted_ms <= PIECE_MS;
        if !is_plain || !has_room || !self.is_ready() {
            return Ok(false);
        }
        let log = match &queue.log {
            Some((_, log)) => log,
            None => &queue.log.insert((gpu.clone(), gpu.readable((MOST_RUNS as u64 + 1) * ENTRY_BYTES)?)).1,
        };
        let (commands, at) =
            (Commands { work: segment.work, ..Commands::default() }, queue.runs.len() as u64 * ENTRY_BYTES);
        let (scratch, (output, offset)) = (self.buffers.get(Plan::SCRATCH)?, self.buffers.locate(&plan, from)?);
        gpu.send(&[], |wgpu| {
            let (buffers, bound) = (&self.buffers, &self.bound);
            Encoder { plan: &plan, buffers, bound, first_bound: 0, stopwatch: None }.work(&commands, wgpu)?;
            wgpu.copy_buffer_to_buffer(&scratch.handle, 0, log, at, Plan::SCRATCH_HEADER);
            wgpu.copy_buffer_to_buffer(output, offset, log, at + Plan::SCRATCH_HEADER, from.bytes);
            Ok(())
        })?;
        let (before, dispatches) = (self.ring.header, commands.dispatches());
        (self.ring.header, self.is_fetched) = (before.after(dispatches), false);
        queue.runs.push(Queued { before, dispatches, predicted_ms });
        gpu.expect_drops(self.known_drops).map(|()| true)
    }
}
