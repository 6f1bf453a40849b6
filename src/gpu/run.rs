//! The loop that runs a plan's steps.
//!
//! A resident plan with small outputs is one segment, and so one submission. Where transfers lie between dispatches,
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
use crate::passes::split::Transport;
use crate::plan::{Download, Plan, Segment, Step, Upload};
use crate::process::interrupt;
use crate::timing::elapsed_ms;

/// A run that is expected to take longer is submitted in pieces, so that an interrupt can end it.
const LONG_RUN_MS: f64 = 200.0;
/// A piece ends with the dispatch that takes it to this many workgroups.
const PIECE_GROUPS: u64 = 1024;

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

pub struct Run<'a> {
    interpreter: &'a mut Interpreter,
    plan: &'a Plan,
    start: Instant,
    step: usize,
    /// The number of the dispatch that the interpreter has bound first.
    first_bound: usize,
    trace: Option<Trace>,
    stopwatch: Option<Stopwatch>,
    timed_passes: usize,
}

impl<'a> Run<'a> {
    pub fn new(interpreter: &'a mut Interpreter, plan: &'a Plan) -> Result<Self> {
        let trace = interpreter.trace.as_ref().map(|_| Trace::default());
        let is_timed = trace.is_some() && !plan.is_streamed();
        let stopwatch = is_timed.then(|| Stopwatch::new(&interpreter.gpu, plan.steps.len())).transpose()?.flatten();
        let start = Instant::now();
        Ok(Self { interpreter, plan, start, step: 0, first_bound: 0, trace, stopwatch, timed_passes: 0 })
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
        let (wall_ms, groups) = (elapsed_ms(self.start), self.workgroups(0..plan.dispatches.len()));
        self.interpreter.ms_per_group = Some(wall_ms / groups.max(1) as f64);
        if let (Some(trace), Some(stopwatch), 1..) = (&mut self.trace, &self.stopwatch, self.timed_passes) {
            trace.device = stopwatch.read(&self.interpreter.gpu, self.timed_passes, wall_ms).await?.unwrap_or_default();
        }
        self.interpreter.trace = self.trace;
        Ok(())
    }

    /// Submits a segment, with the download that the one before left `pending`. Returns what it leaves pending itself.
    async fn segment(&mut self, segment: &Segment<'a>, pending: &[Download]) -> Result<&'a [Download]> {
        let Segment { upload, work, download, is_awaited, .. } = *segment;
        if pending.is_empty() && is_awaited {
            let done = if upload.is_empty() { self.submit_in_pieces(segment).await? } else { 0 };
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
            self.submit_work(apart, 0..usize::MAX)?;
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

    fn workgroups(&self, dispatches: Range<usize>) -> u64 {
        self.plan.dispatches[dispatches].iter().map(|dispatch| u64::from(dispatch.groups)).sum()
    }

    /// If the call can be interrupted and the segment may be long, runs it piece by piece, since a submission itself
    /// cannot be stopped. Returns the number of the first dispatch that is left. The states are replaced after that.
    async fn submit_in_pieces(&mut self, segment: &Segment<'_>) -> Result<usize> {
        let is_short = |rate: f64| rate * (self.workgroups(segment.dispatches()) as f64) < LONG_RUN_MS;
        if !interrupt::is_possible() || self.stopwatch.is_some() || self.interpreter.ms_per_group.is_some_and(is_short)
        {
            return Ok(0);
        }
        let (mut done, mut groups) = (0, 0);
        for last in segment.dispatches() {
            groups += self.workgroups(last..last + 1);
            if groups >= PIECE_GROUPS {
                interrupt::check()?;
                let sent = self.submit_work(segment.work, done..last + 1)?;
                sent.wait(&self.interpreter.gpu, self.interpreter.timeout).await?;
                (done, groups) = (last + 1, 0);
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
        gpu.send(&[], |wgpu| encoder.work(&commands, wgpu)).inspect(|_| ring.unconfirmed += commands.dispatches())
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

    /// Waits for a submission, and moves its download to the spill store.
    async fn finish(&mut self, in_flight: Option<InFlight>, download: &[Download]) -> Result<()> {
        let (Some(in_flight), began) = (in_flight, Instant::now()) else { return Ok(()) };
        let arrived = self.interpreter.ring.wait(&self.interpreter.gpu, in_flight, self.interpreter.timeout).await?;
        self.note("wait", began);
        let (Interpreter { gpu, store, .. }, began) = (&mut *self.interpreter, Instant::now());
        arrived.unpack(gpu, |mut rest| {
            download.iter().try_for_each(|&Download { from, value, offset, first_point }| {
                let (words, own) =
                    (rest.split_off(..from.bytes as usize / 4).unwrap_or_default(), &self.plan.host_values[value]);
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
