//! Makes a program fit a device: as it is, or tiled with its values resident, or streamed.

use super::settled::Settled;
use super::stream::LEAST_SCRATCH;
use super::{Chooser, Laid, Plan, Stream};
use crate::error::{ErrorKind, Result, error};
use crate::ir::{Op, Value};
use crate::kernels::{Capabilities, Task};
use crate::passes::{Cuts, Misfit, Phase, Room, flatten, tile};
use crate::size::Size;

/// Estimates leave out a few tables, so a plan may come out too large. It is then cut again, smaller.
const SHARES: [f64; 5] = [1.0, 0.85, 0.7, 0.5, 0.25];
/// Bindings' worth of memory to stream in, when no limit was given and a search rules out resident shards.
const UNLIMITED_STREAM: u64 = 4;

pub enum Fitted {
    Whole(Plan),
    Tiled(Plan),
    Streamed(Stream),
}

pub struct Fitter<'a> {
    /// The program, with what is too large for any block split up.
    pub bind: &'a dyn Fn(Cuts) -> Result<Laid>,
    /// Each attempt takes a new one.
    pub chooser: &'a dyn Fn() -> Box<dyn Chooser + 'a>,
    pub device: &'a Capabilities,
    /// The largest buffer, and the alignment of a binding within one.
    pub buffer_bytes: u64,
    pub alignment: u64,
    /// The part of a limit that something else holds.
    pub reserved: u64,
}

/// What could not be planned, which a smaller cut or more memory may mend.
enum Failure {
    Misfit(Misfit),
    TooLarge(crate::Error),
}

fn unless_too_large<T>(outcome: Result<T>) -> Result<Result<T, Failure>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::OutOfMemory => Ok(Err(Failure::TooLarge(cause))),
        outcome => outcome.map(Ok),
    }
}

impl Fitter<'_> {
    /// `whole` is the program without cuts.
    pub fn fit(&self, whole: &Laid, limit: Option<u64>) -> Result<Fitted> {
        let limit = limit.map(|limit| limit - self.reserved);
        let is_allowed = |plan: &Plan| limit.is_none_or(|limit| plan.most_bytes() <= limit);
        let searches = whole.bound.program.searches();
        match unless_too_large(Plan::of(whole, self.device, &*(self.chooser)()))? {
            Ok(plan) if is_allowed(&plan) => return Ok(Fitted::Whole(plan)),
            Err(_) if !searches && limit.is_none_or(|limit| limit > 2 * self.device.binding_bytes) => {
                match self.cut(whole, None)? {
                    Ok(Fitted::Tiled(plan)) if is_allowed(&plan) => return Ok(Fitted::Tiled(plan)),
                    Err(failure) if limit.is_none() => return Err(failure),
                    _ => {}
                }
            }
            _ => {}
        }
        let mut tried = limit.unwrap_or(UNLIMITED_STREAM * self.device.binding_bytes);
        let failure = match self.cut(whole, Some(tried))? {
            Ok(fitted) => return Ok(fitted),
            Err(failure) => failure,
        };
        while tried < 4 * self.buffer_bytes {
            tried = (tried + self.reserved + 1).next_power_of_two().max(1 << 10) - self.reserved;
            match (self.cut(whole, Some(tried))?, limit) {
                (Ok(fitted), None) => return Ok(fitted),
                (Ok(_), Some(limit)) => {
                    let (limit, tried) = (Size(limit + self.reserved), Size(tried + self.reserved));
                    return Err(error!(
                        Input,
                        "the memory limit of {limit} is too small for this model and graph; {tried} would do"
                    ));
                }
                _ => {}
            }
        }
        Err(failure)
    }

    /// Tiles the program, and streams it if there is a limit. The inner error says that it does not fit.
    fn cut(&self, whole: &Laid, limit: Option<u64>) -> Result<Result<Fitted>> {
        let (mut cuts, mut shrunk, mut shares) = (Cuts::default(), None, &SHARES[..]);
        loop {
            let laid = shrunk.as_ref().unwrap_or(whole);
            match self.attempt(laid, limit, shares[0])? {
                Ok(fitted) => return Ok(Ok(fitted)),
                Err(Failure::TooLarge(_)) if shares.len() > 1 => shares = &shares[1..],
                Err(Failure::TooLarge(cause)) => return Ok(Err(cause)),
                Err(Failure::Misfit(misfit)) => match deeper(cuts, misfit) {
                    Some(next) => (cuts, shrunk) = (next, Some((self.bind)(next)?)),
                    None => return Ok(Err(self.refusal(laid, misfit.value))),
                },
            }
        }
    }

    fn refusal(&self, laid: &Laid, value: Value) -> crate::Error {
        let node = &laid.bound.program[value];
        let what = if matches!(node.op, Op::Search(..)) { "a point cloud" } else { "the smallest block of its work" };
        let most = Size(self.device.binding_bytes);
        error!(
            OutOfMemory,
            "layer `{}`: {what} is too large for this adapter, which binds {most}; use the CPU", node.layer
        )
    }

    fn attempt(&self, laid: &Laid, limit: Option<u64>, share: f64) -> Result<Result<Fitted, Failure>> {
        let (scaled, spare) = (|bytes: u64| (bytes as f64 * share) as u64, limit.map_or(0, |limit| limit / 32));
        let room = Room {
            // Scratch has a header, and buffers are rounded up.
            binding: scaled(self.device.binding_bytes).saturating_sub(LEAST_SCRATCH),
            streamed: limit.map(|limit| (scaled(limit - spare), scaled(self.buffer_bytes))),
            alignment: self.alignment,
        };
        let row_bytes: Vec<_> = laid.layouts.iter().map(|layout| layout.row_bytes() as u64).collect();
        let phases = match tile(&laid.bound, &row_bytes, room) {
            Ok(phases) => phases,
            Err(misfit) => return Ok(Err(Failure::Misfit(misfit))),
        };
        let chooser = Settled::new((self.chooser)(), self.device);
        let Some(limit) = limit else {
            return unless_too_large(self.resident(laid, &phases, &row_bytes, room, &chooser).map(Fitted::Tiled));
        };
        let within = |stream: Stream| {
            let are_buffers = stream.phases.iter().all(|phase| phase.inbound.max(phase.outbound) <= self.buffer_bytes);
            match are_buffers && stream.peak_bytes() <= limit {
                true => Ok(Fitted::Streamed(stream)),
                false => Err(error!(OutOfMemory, "no cut of the model fits this adapter; use the CPU")),
            }
        };
        unless_too_large(Stream::new(laid, &phases, &chooser, self.device, (spare, self.alignment)).and_then(within))
    }

    fn resident(
        &self,
        laid: &Laid,
        phases: &[Phase],
        row_bytes: &[u64],
        room: Room,
        chooser: &Settled,
    ) -> Result<Plan> {
        for phase in phases {
            let typical = laid.part(&phase.typical(&laid.bound)?.derived);
            let choose =
                |(value, task): (Value, Task)| chooser.choose(&typical.bound.program[value].layer, &task).map(drop);
            typical.tasks().into_iter().try_for_each(choose)?;
        }
        let (flat, output_parts) = flatten(&laid.bound, phases, row_bytes, room.binding)?;
        Ok(Plan { output_parts, ..Plan::of(&laid.part(&flat), self.device, chooser)? })
    }

    /// The program if it fits the device's bindings, or else a typical block of each phase.
    pub fn typical(&self, whole: &Laid) -> Result<Vec<Laid>> {
        if unless_too_large(Plan::of(whole, self.device, &*(self.chooser)()))?.is_ok() {
            return Ok(vec![whole.clone()]);
        }
        let (mut cuts, mut laid) = (Cuts::default(), whole.clone());
        let room = Room { binding: self.device.binding_bytes / 8 * 7, streamed: None, alignment: self.alignment };
        loop {
            let row_bytes: Vec<_> = laid.layouts.iter().map(|layout| layout.row_bytes() as u64).collect();
            match tile(&laid.bound, &row_bytes, room) {
                Ok(phases) => {
                    return phases.iter().map(|phase| Ok(laid.part(&phase.typical(&laid.bound)?.derived))).collect();
                }
                Err(misfit) => cuts = deeper(cuts, misfit).ok_or_else(|| self.refusal(&laid, misfit.value))?,
            }
            laid = (self.bind)(cuts)?;
        }
    }
}

/// Cuts that may mend the misfit, if any are left to try.
fn deeper(cuts: Cuts, misfit: Misfit) -> Option<Cuts> {
    // With room to spare, so that a block holds more than its largest row.
    let smaller = |size: usize, now: Option<usize>, least: usize| {
        let size = size.min(now.unwrap_or(usize::MAX));
        (size > least).then(|| ((size as f64 * misfit.share.min(1.0) / 2.0) as usize).max(least))
    };
    let weights = misfit.weights.and_then(|bytes| smaller(bytes as usize, cuts.weights, 256));
    let row = || smaller(misfit.degree, cuts.row, 2).map(|row| Cuts { row: Some(row), ..cuts });
    weights.map(|weights| Cuts { weights: Some(weights), ..cuts }).or_else(row)
}
