//! The loop that runs a plan's steps.
//!
//! A resident plan is one segment, and so one submission unless it is long. Where transfers lie between dispatches,
//! the device computes a segment while the host unpacks the one before and packs the one after.

use std::ops::Range;

use web_time::Instant;

use super::Interpreter;
use super::binding::BoundDispatch;
use super::commands::{Commands, Encoder};
use super::pack::pack;
use super::ring::InFlight;
use super::stopwatch::{Spans, Stopwatch};
use super::waiting::Sent;
use crate::error::{Result, error};
use crate::matrix::Destination;
use crate::passes::split::Transport;
use crate::plan::{Download, Plan, Segment, Step, Upload};
use crate::process::interrupt;
use crate::timing::elapsed_ms;

/// Work that is predicted to take longer is submitted in pieces of this length. That is far within a driver's watchdog,
/// which on Windows allows two seconds, and lets an interrupt end the run. A piece has at least one whole dispatch.
pub const PIECE_MS: f64 = 100.0;

/// Times are in milliseconds from the start of the run.
#[derive(Default)]
pub struct Trace {
    pub host: Vec<Interval>,
    /// Each run of dispatches between two transfers. It is empty if the device has no credible clock.
    pub device: Spans,
}

/// What the host did: `pack`, `wait` or `unpack`.
#[derive(Clone, Copy)]
pub struct Interval {
    pub name: &'static str,
    /// The first step of the segment that was being run.
    pub step: usize,
    pub start_ms: f64,
    pub ms: f64,
    /// Whether the device had dispatches that the host had not yet waited for.
    pub overlaps: bool,
}

pub struct Run<'a, 'b> {
    interpreter: &'a mut Interpreter,
    outputs: &'a mut [Destination<'b>],
    plan: &'a Plan,
    start: Instant,
    step: usize,
    /// The number of the dispatch that the interpreter has bound first.
    first_bound: usize,
    trace: Option<Trace>,
    stopwatch: Option<Stopwatch>,
    timed_passes: usize,
}

impl<'a, 'b> Run<'a, 'b> {
    pub fn new(interpreter: &'a mut Interpreter, plan: &'a Plan, outputs: &'a mut [Destination<'b>]) -> Result<Self> {
        let trace = interpreter.trace.as_ref().map(|_| Trace::default());
        let is_timed = trace.is_some() && !plan.is_streamed();
        let stopwatch = is_timed.then(|| Stopwatch::new(&interpreter.gpu, plan.steps.len())).transpose()?.flatten();
        let start = Instant::now();
        Ok(Self { interpreter, outputs, plan, start, step: 0, first_bound: 0, trace, stopwatch, timed_passes: 0 })
    }

    pub async fn steps(mut self, steps: Range<usize>, mut transport: Option<&mut dyn Transport>) -> Result<()> {
        let (plan, mut pending) = (self.plan, &[][..]);
        for segment in plan.segments(steps.clone()) {
            if segment.first <= plan.commit {
                interrupt::check()?;
            }
            self.step = segment.first;
            segment.before.iter().try_for_each(|step| self.on_host(step, &mut transport))?;
            self.bind(segment.dispatches())?;
            self.pack(segment.upload)?;
            pending = self.segment(&segment, pending).await?;
            segment.after.iter().try_for_each(|step| self.on_host(step, &mut transport))?;
        }
        if steps.start > 0 {
            return Ok(());
        }
        let (wall_ms, traffic) = (elapsed_ms(self.start), plan.dispatches.iter().map(|own| own.traffic).sum::<f64>());
        self.interpreter.traffic_per_ms = self.interpreter.traffic_per_ms.max(traffic / wall_ms.max(1e-3));
        if let (Some(trace), Some(stopwatch), 1..) = (&mut self.trace, &self.stopwatch, self.timed_passes) {
            trace.device = stopwatch.read(&self.interpreter.gpu, self.timed_passes, wall_ms).await?.unwrap_or_default();
        }
        self.interpreter.trace = self.trace;
        Ok(())
    }

    /// Submits a segment, with the download that the one before left `pending`. Returns what it leaves pending itself.
    async fn segment(&mut self, segment: &Segment<'a>, pending: &[Download]) -> Result<&'a [Download]> {
        let Segment { upload, work, download, is_awaited, .. } = *segment;
        let cuts = self.cuts(segment.dispatches());
        if pending.is_empty() && is_awaited && (upload.is_empty() || cuts.is_empty()) {
            let done = self.submit_pieces(work, &cuts, interrupt::is_possible()).await?;
            let in_flight =
                self.submit(&Commands { upload, work, window: done..usize::MAX, download, ..Commands::default() })?;
            return self.finish(in_flight, download).await.map(|()| &[][..]);
        }
        // Work without a dispatch would leave no trace in the header, so it goes with the copies.
        let (with_copies, apart) = if segment.dispatches().is_empty() { (work, &[][..]) } else { (&[][..], work) };
        let copies = Commands { earlier_download: pending, upload, work: with_copies, ..Commands::default() };
        let has_copies = pending.len() + upload.len() + with_copies.len() > 0;
        let in_flight = if has_copies { self.submit(&copies)? } else { None };
        if !apart.is_empty() {
            let done = self.submit_pieces(apart, &cuts, false).await?;
            self.submit_work(apart, done..usize::MAX)?;
        }
        self.finish(in_flight, pending).await?;
        if !is_awaited {
            return Ok(download);
        }
        let in_flight = self.submit(&Commands { download, ..Commands::default() })?;
        self.finish(in_flight, download).await.map(|()| &[][..])
    }

    fn on_host(&mut self, step: &Step, transport: &mut Option<&mut dyn Transport>) -> Result<()> {
        let (interpreter, values) = (&mut *self.interpreter, &self.plan.host_values);
        match (step, transport) {
            (Step::Allocate(phase), _) => interpreter.allocate(*phase)?,
            (Step::Free(phase), _) => interpreter.free(*phase),
            (Step::Discard(dead), _) => dead.iter().for_each(|&value| interpreter.store.discard(value)),
            (&Step::Send { exchange, value }, Some(transport)) => {
                interpreter.gpu.expect_drops(interpreter.known_drops)?;
                interpreter.store.with_matrix(value, &values[value], |rows| transport.send(exchange, rows))?;
            }
            (&Step::Receive { exchange, value }, Some(transport)) => {
                let rows = interpreter.store.receiving(value, &values[value])?;
                transport.receive(exchange, rows)?;
                values[value].layout.check_range(rows)?;
            }
            _ => return Err(error!(Internal, "the host cannot take the step {step:?}")),
        }
        Ok(())
    }

    /// A streamed plan's buffers do not last, so its dispatches are bound block by block.
    fn bind(&mut self, dispatches: Range<usize>) -> Result<()> {
        let Interpreter { gpu, buffers, bound, .. } = &mut *self.interpreter;
        if self.plan.is_streamed() {
            self.first_bound = dispatches.start;
            bound.clear();
            for dispatch in &self.plan.dispatches[dispatches] {
                let params = buffers.binding(self.plan, dispatch.params_buffer.unwrap_or_default())?;
                bound.push(BoundDispatch::new(gpu, self.plan, buffers, dispatch, params, None)?);
            }
        }
        Ok(())
    }

    fn pack(&mut self, upload: &[Upload]) -> Result<()> {
        if upload.is_empty() {
            return Ok(());
        }
        let (Interpreter { gpu, ring, store, bound, .. }, began) = (&*self.interpreter, Instant::now());
        let params = |number: usize| bound[number - self.first_bound].params(&self.plan.dispatches[number], None);
        ring.pack(gpu, upload.iter().map(|piece| piece.to.bytes).sum(), |mut rest| {
            upload.iter().try_for_each(|Upload { to, payload }: &Upload| {
                let out =
                    rest.split_off(..to.bytes as usize).ok_or_else(|| error!(Internal, "the ring is too small"))?;
                pack(payload, self.plan, store, params, out)
            })
        })?;
        self.note("pack", began);
        Ok(())
    }

    /// Returns the dispatches before which a new submission begins. A trace times each run of dispatches as one.
    fn cuts(&self, dispatches: Range<usize>) -> Vec<usize> {
        let (most, mut filled) = (PIECE_MS * self.interpreter.traffic_per_ms, 0.0);
        let dispatches = dispatches.start..dispatches.end.min(self.plan.first_update() + 1);
        let begins_piece = |&number: &usize| {
            let traffic = self.plan.dispatches[number].traffic;
            let is_full = filled > 0.0 && filled + traffic > most;
            filled = traffic + if is_full { 0.0 } else { filled };
            is_full && self.stopwatch.is_none()
        };
        dispatches.filter(begins_piece).collect()
    }

    /// Submits the work before each cut, and returns the last cut. With `waits`, an interrupt can come between the
    /// pieces, since a submission itself cannot be stopped. The states are replaced only after the last cut.
    async fn submit_pieces(&mut self, work: &[Step], cuts: &[usize], waits: bool) -> Result<usize> {
        let mut done = 0;
        for &cut in cuts {
            let sent = self.submit_work(work, std::mem::replace(&mut done, cut)..cut)?;
            if waits {
                sent.wait(&self.interpreter.gpu, self.interpreter.timeout).await?;
                interrupt::check()?;
            }
        }
        Ok(done)
    }

    /// The next submission that is waited for confirms this one.
    fn submit_work(&mut self, work: &[Step], window: Range<usize>) -> Result<Sent> {
        let (commands, Interpreter { gpu, buffers, bound, ring, .. }) =
            (Commands { work, window, ..Commands::default() }, &mut *self.interpreter);
        let stopwatch = self.stopwatch.as_ref().map(|stopwatch| (stopwatch, &mut self.timed_passes));
        let mut encoder = Encoder { plan: self.plan, buffers, bound, first_bound: self.first_bound, stopwatch };
        let sent = gpu.send(&[], |wgpu| {
            ring.inputs.record_pending(wgpu);
            encoder.work(&commands, wgpu)
        })?;
        ring.inputs.submitted();
        ring.unconfirmed += commands.dispatches();
        Ok(sent)
    }

    /// Returns `None` if there is nothing to submit, and nothing to confirm.
    fn submit(&mut self, commands: &Commands) -> Result<Option<InFlight>> {
        let Interpreter { gpu, buffers, bound, ring, .. } = &mut *self.interpreter;
        if commands.is_empty() && ring.unconfirmed == 0 {
            return Ok(None);
        }
        let stopwatch = self.stopwatch.as_ref().map(|stopwatch| (stopwatch, &mut self.timed_passes));
        let mut encoder = Encoder { plan: self.plan, buffers, bound, first_bound: self.first_bound, stopwatch };
        let (scratch, has_upload) = (&buffers.get(Plan::SCRATCH)?.handle, !commands.upload.is_empty());
        ring.submit(gpu, scratch, commands.dispatches(), has_upload, |wgpu, staging| {
            encoder.all(commands, wgpu, staging)
        })
        .map(Some)
    }

    /// Waits for a submission, and moves its download to the spill store or to the caller.
    async fn finish(&mut self, in_flight: Option<InFlight>, download: &[Download]) -> Result<()> {
        let (Some(in_flight), began) = (in_flight, Instant::now()) else { return Ok(()) };
        let arrived = self.interpreter.ring.wait(&self.interpreter.gpu, in_flight, self.interpreter.timeout).await?;
        self.note("wait", began);
        let (Interpreter { gpu, store, .. }, began) = (&mut *self.interpreter, Instant::now());
        arrived.unpack(gpu, |mut rest| {
            download.iter().try_for_each(|&Download { from, value, offset, first_point }| {
                let (words, own) =
                    (rest.split_off(..from.bytes as usize / 4).unwrap_or_default(), &self.plan.host_values[value]);
                let position = self.plan.outputs.iter().position(|output| output.value == value);
                if let Some(output) = position.and_then(|position| self.outputs.get_mut(position)) {
                    let first = offset as usize / own.layout.row_bytes();
                    return output.write(first, bytemuck::cast_slice(words), own.layout.stride);
                }
                match first_point {
                    0 => store.write(value, own, offset, words),
                    _ => store.write(
                        value,
                        own,
                        offset,
                        &Vec::from_iter(words.iter().map(|point| point.saturating_add(first_point))),
                    ),
                }
            })
        })?;
        if !download.is_empty() {
            self.note("unpack", began);
        }
        Ok(())
    }

    fn note(&mut self, name: &'static str, began: Instant) {
        if let Some(trace) = &mut self.trace {
            let (start_ms, overlaps) =
                ((began - self.start).as_secs_f64() * 1e3, name != "wait" && self.interpreter.ring.unconfirmed > 0);
            trace.host.push(Interval { name, step: self.step, start_ms, ms: elapsed_ms(began), overlaps });
        }
    }
}
