//! Makes a program fit a device: as it is, rematerialised, tiled, or streamed.

use super::choosers::BlockConfigs;
use super::remat::{Outcome, RematCosts, rematerialize};
use super::stream::{LEAST_SCRATCH, Streaming};
use super::{Chooser, Interface, Lowered, Plan};
use crate::error::{Error, ErrorKind, Result, error};
use crate::ir::{Op, Value};
use crate::kernels::Capabilities;
use crate::passes::{Phase, TileBudget, flatten, shrink, tile};
use crate::size::Size;

/// Estimates leave out a few tables, so a plan may come out too large. It is then tiled again, with these shares of
/// the budget.
const SHARES: [f64; 5] = [1.0, 0.85, 0.7, 0.5, 0.25];
/// Bindings' worth of memory to stream in, when no limit was given and a search rules out resident tiles.
const UNLIMITED_STREAM: u64 = 4;
/// In less memory, a training step would be so many blocks that an error serves the user better.
const LEAST_STREAMED_TRAINING: u64 = 64 << 10;
/// Each round of `shrink` at least halves what it splits.
const MOST_SHRINKS: usize = 48;

/// The forms that a caller can use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fit {
    Whole,
    /// Whole or tiled.
    Resident,
    #[default]
    Any,
}

pub struct MemoryPlanner<'a> {
    /// Each attempt takes a new chooser.
    pub chooser: &'a dyn Fn() -> Box<dyn Chooser + 'a>,
    /// Set for a program with a backward pass, whose values wait long enough for rematerialising to pay.
    pub remat: Option<&'a dyn RematCosts>,
    pub interface: Interface<'a>,
    pub fit: Fit,
    pub device: &'a Capabilities,
    /// The largest buffer.
    pub buffer_bytes: u64,
    /// The alignment of a binding within a buffer.
    pub alignment: u64,
    pub limit: Option<u64>,
    /// The part of the limit that something else holds, such as the states or a feature cache.
    pub reserved: u64,
}

/// The inner error says that something does not fit, which smaller blocks or more memory may mend.
type Attempt<T> = Result<Result<T>>;

fn attempt<T>(outcome: Result<T>) -> Attempt<T> {
    match outcome {
        Err(cause) if cause.kind() != ErrorKind::OutOfMemory => Err(cause),
        outcome => Ok(outcome),
    }
}

impl MemoryPlanner<'_> {
    pub fn plan(&self, lowered: &Lowered) -> Result<Plan> {
        let room = self.limit.map(|limit| limit.saturating_sub(self.reserved));
        let fits = |plan: &Plan| room.is_none_or(|room| plan.most_bytes() <= room);
        let whole = attempt(Plan::resident(lowered, None, self.interface, self.device, &*(self.chooser)()))?;
        let can_tile =
            !lowered.bound.program.searches() && room.is_none_or(|room| room > 2 * self.device.binding_bytes);
        match (whole, self.remat.zip(room)) {
            (Ok(plan), _) if fits(&plan) => return Ok(plan),
            _ if self.fit == Fit::Whole => {
                return Err(error!(OutOfMemory, "the program does not fit the device whole"));
            }
            (Ok(whole), Some((costs, room))) => {
                let needed = match rematerialize(lowered, &whole, self.interface, self.device, costs, room)? {
                    Outcome::Fits(plan) => return Ok(*plan),
                    Outcome::Needs(bytes) => bytes + self.reserved,
                };
                let streamed = (room >= LEAST_STREAMED_TRAINING).then(|| self.tiled(lowered, Some(room)));
                return streamed.transpose()?.and_then(Result::ok).ok_or_else(|| self.step_too_large(needed));
            }
            (Err(_), _) if can_tile => match self.tiled(lowered, None)? {
                Ok(plan) if fits(&plan) => return Ok(plan),
                Err(cause) if room.is_none() => return Err(cause),
                _ => {}
            },
            _ => {}
        }
        if self.fit == Fit::Resident {
            return Err(error!(OutOfMemory, "the model fits the device only if it is streamed; use a session"));
        }
        self.streamed(lowered, room)
    }

    /// If `room` is too small, it looks for a limit that the error can name.
    fn streamed(&self, lowered: &Lowered, room: Option<u64>) -> Result<Plan> {
        let mut tried = room.unwrap_or(UNLIMITED_STREAM * self.device.binding_bytes);
        let failure = match self.tiled(lowered, Some(tried))? {
            Ok(plan) => return Ok(plan),
            Err(failure) => failure,
        };
        while tried < 4 * self.buffer_bytes {
            tried = (tried + self.reserved + 1).next_power_of_two().max(1 << 10) - self.reserved;
            match (self.tiled(lowered, Some(tried))?, self.limit) {
                (Ok(plan), None) => return Ok(plan),
                (Ok(_), Some(limit)) => {
                    let (limit, enough) = (Size(limit), Size(tried + self.reserved));
                    return Err(error!(
                        Input,
                        "the memory limit of {limit} is too small for this model and graph; {enough} would do"
                    ));
                }
                (Err(_), _) => {}
            }
        }
        Err(failure)
    }

    fn step_too_large(&self, needed: u64) -> Error {
        let limit = Size(self.limit.unwrap_or(0));
        let enough = Size(needed.next_multiple_of((needed.next_power_of_two() / 64).max(1024)));
        error!(
            OutOfMemory,
            "a step does not fit {limit}, even with offloading; a limit of {enough} would do, or smaller batches"
        )
    }

    /// Tiles the program. With `room`, the blocks are streamed through that much memory.
    fn tiled(&self, lowered: &Lowered, room: Option<u64>) -> Attempt<Plan> {
        let (mut lowered, spare) = (lowered.clone(), room.map_or(0, |room| room / 32));
        let mut outcome = Err(error!(OutOfMemory, "no cut of the model fits this adapter; use the CPU"));
        for share in SHARES {
            let scaled = |bytes: u64| (bytes as f64 * share) as u64;
            let budget = TileBudget {
                // Scratch has a header, and buffers are rounded up.
                binding: scaled(self.device.binding_bytes).saturating_sub(LEAST_SCRATCH),
                // What a block reads is one buffer, and counts twice, since it is staged.
                streamed: room.map(|room| scaled((room - spare).min(2 * self.buffer_bytes))),
                alignment: self.alignment,
            };
            let phases = match self.phases(&mut lowered, budget)? {
                Ok(phases) => phases,
                Err(cause) => return Ok(Err(cause)),
            };
            let chooser = &BlockConfigs::new((self.chooser)(), self.device);
            let Some(room) = room else {
                outcome = attempt(self.flattened(&lowered, &phases, budget, chooser))?;
                if outcome.is_ok() { break } else { continue }
            };
            let piece_bytes = Plan::transfer_bytes(self.device).min(room / 64 * 16);
            let streaming = Streaming {
                lowered: &lowered,
                chooser,
                device: self.device,
                spare,
                alignment: self.alignment,
                piece_bytes,
            };
            match attempt(streaming.plan(&phases, self.interface.carried))? {
                Ok(plan) if plan.most_bytes() <= room && self.has_buffers_for(&plan) => return Ok(Ok(plan)),
                Ok(_) => {}
                Err(cause) => outcome = Err(cause),
            }
        }
        Ok(outcome)
    }

    fn has_buffers_for(&self, plan: &Plan) -> bool {
        let staged = plan.phases.iter().flat_map(|phase| [phase.staging.upload, phase.staging.download]);
        staged.chain(plan.buffers.iter().map(|buffer| buffer.bytes)).all(|bytes| bytes <= self.buffer_bytes)
    }

    /// Returns the program's phases, after splitting in place the operations that are too large for any block.
    fn phases(&self, lowered: &mut Lowered, budget: TileBudget) -> Attempt<Vec<Phase>> {
        let mut culprit = Value(0);
        for round in 0..=MOST_SHRINKS {
            let misfits = match tile(&lowered.bound, &lowered.row_bytes(), budget) {
                Ok(phases) => return Ok(Ok(phases)),
                Err(misfits) => misfits,
            };
            match shrink(&lowered.bound, &misfits)? {
                Ok(shrunk) if round < MOST_SHRINKS => *lowered = lowered.shrunk(&shrunk),
                outcome => {
                    culprit = outcome.err().unwrap_or(misfits[0].value);
                    break;
                }
            }
        }
        let (node, most) = (&lowered.bound.program[culprit], Size(self.device.binding_bytes));
        let what = if matches!(node.op, Op::Search(..)) { "a point cloud" } else { "the smallest block of its work" };
        Ok(Err(error!(
            OutOfMemory,
            "layer `{}`: {what} is too large for this adapter, which binds {most}; use the CPU", node.layer
        )))
    }

    fn flattened(
        &self,
        lowered: &Lowered,
        phases: &[Phase],
        budget: TileBudget,
        chooser: &BlockConfigs,
    ) -> Result<Plan> {
        // The first block that the chooser sees decides for all, so it must be a typical one.
        for typical in typical_blocks(lowered, phases)? {
            for (value, task) in typical.tasks() {
                chooser.choose(&typical.bound.program[value].layer, &task)?;
            }
        }
        let (flat, output_parts) = flatten(&lowered.bound, phases, &lowered.row_bytes(), budget.binding)?;
        Plan::resident(&lowered.part(&flat), Some(&output_parts), self.interface, self.device, chooser)
    }

    /// Returns the program if it fits the device's bindings, or else a typical block of each phase.
    pub fn workloads(&self, lowered: &Lowered) -> Result<Vec<Lowered>> {
        let mut lowered = lowered.clone();
        if attempt(Plan::of(&lowered, self.device, &*(self.chooser)()))?.is_ok() {
            return Ok(vec![lowered]);
        }
        let budget =
            TileBudget { binding: self.device.binding_bytes / 8 * 7, streamed: None, alignment: self.alignment };
        let phases = self.phases(&mut lowered, budget)??;
        typical_blocks(&lowered, &phases)
    }
}

fn typical_blocks(lowered: &Lowered, phases: &[Phase]) -> Result<Vec<Lowered>> {
    let computed = phases.iter().filter(|phase| phase.transfer().is_none());
    computed.map(|phase| Ok(lowered.part(&phase.typical(&lowered.bound)?.derived))).collect()
}
