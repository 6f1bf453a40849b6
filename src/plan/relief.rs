//! Chooses, for each value that waits long between two uses, among keeping, offloading and recomputing it.

use serde::Serialize;

use super::Laid;
use super::memory::Memory;
use crate::error::Result;
use crate::ir::Value;
use crate::passes::{Absence, Action, Derived, Fate, Visit, itinerary, reschedule};

/// Bytes per millisecond.
#[derive(Clone, Copy)]
pub struct Rates {
    /// Between a value's buffer and one that the host can map. The device does nothing else meanwhile.
    pub bus: f64,
    /// Between that one and the store, which the host sees to while the device works.
    pub store: f64,
}

pub struct Times {
    /// In milliseconds, for each value.
    pub operations: Vec<f64>,
    pub rates: Rates,
}

/// What a step does to keep within a memory limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Savings {
    /// The values that leave the device, and come back.
    pub offloaded: usize,
    /// Their size.
    pub offloaded_bytes: u64,
    /// The values that are computed a second time.
    pub recomputed: usize,
}

pub enum Relief {
    Fits(Derived, Savings),
    /// The least room that would do.
    Needs(u64),
}

struct Judge<'a> {
    laid: &'a Laid,
    times: &'a Times,
    operands: Vec<Vec<Value>>,
}

/// `room` is for the working buffers, and for the two that transfers pass through.
pub fn relieve(laid: &Laid, times: &Times, room: u64) -> Result<Relief> {
    let judge = Judge { laid, times, operands: laid.bound.program.nodes.iter().map(|node| node.operands()).collect() };
    let (mut absences, mut least) = (judge.candidates(), u64::MAX);
    let fewest = (0..=absences.len()).find(|&count| {
        least = least.min(judge.bytes(&absences[..count]));
        least <= room
    });
    let Some(fewest) = fewest else { return Ok(Relief::Needs(least)) };
    absences.truncate(fewest);
    let mut best = judge.ms(&absences);
    // From the one that frees the least, which may not have been needed.
    for at in (0..fewest).rev() {
        for fate in [Fate::Keep, Fate::Recompute] {
            let before = std::mem::replace(&mut absences[at].fate, fate);
            match judge.ms(&absences) {
                ms if ms < best && judge.bytes(&absences) <= room => best = ms,
                _ => absences[at].fate = before,
            }
        }
    }
    let with = |fate| absences.iter().filter(move |absence| absence.fate == fate);
    let savings = Savings {
        offloaded: with(Fate::Offload).count(),
        offloaded_bytes: with(Fate::Offload).map(|absence| judge.size(absence.value)).sum(),
        recomputed: with(Fate::Recompute).count(),
    };
    Ok(Relief::Fits(reschedule(&laid.bound, &itinerary(&judge.operands, &absences))?, savings))
}

impl Judge<'_> {
    fn size(&self, value: Value) -> u64 {
        self.laid.layouts[value.0].bytes()
    }

    /// Each value's longest wait. Those that hold the most memory for the longest come first.
    fn candidates(&self) -> Vec<Absence> {
        let (program, mut waits) = (&self.laid.bound.program, Vec::new());
        let mut latest: Vec<_> = (0..self.operands.len()).collect();
        let mut longest = vec![0..0; self.operands.len()];
        for (at, operands) in self.operands.iter().enumerate() {
            for operand in operands {
                let wait = std::mem::replace(&mut latest[operand.0], at)..at;
                if wait.len() > longest[operand.0].len() {
                    longest[operand.0] = wait;
                }
            }
        }
        let outputs = program.outputs();
        for ((value, node), wait) in program.values().zip(longest) {
            if wait.len() > 2 && !node.op.is_leaf() && !outputs.contains(&value) {
                waits.push((
                    self.size(value) * wait.len() as u64,
                    Absence { value, after: Value(wait.start), fate: Fate::Offload },
                ));
            }
        }
        waits.sort_by_key(|(held, _)| std::cmp::Reverse(*held));
        waits.into_iter().map(|(_, absence)| absence).collect()
    }

    /// As the plan would number its buffers.
    fn bytes(&self, absences: &[Absence]) -> u64 {
        let (program, visits) = (&self.laid.bound.program, itinerary(&self.operands, absences));
        let (mut latest, mut until) = (vec![0; self.operands.len()], Vec::from_iter(0..visits.len()));
        for (at, &Visit(action, value)) in visits.iter().enumerate() {
            match action {
                Action::Compute => self.operands[value.0].iter().for_each(|operand| until[latest[operand.0]] = at),
                Action::Park => until[latest[value.0]] = at,
                Action::Restore => {}
            }
            if action != Action::Park {
                latest[value.0] = at;
            }
        }
        program.outputs().iter().for_each(|output| until[latest[output.0]] = usize::MAX);
        let (mut memory, mut lane) = (Memory::new(true), 0);
        for (at, &Visit(action, value)) in visits.iter().enumerate() {
            match action {
                Action::Park => lane = lane.max(self.size(value) + super::Plan::SCRATCH_HEADER),
                _ if program[value].op.is_leaf() => {}
                _ => drop(memory.working(self.size(value), at, until[at])),
            }
        }
        2 * lane + memory.buffers[1..].iter().map(|buffer| buffer.bytes).sum::<u64>()
    }

    /// Between two transfers the device computes, while the host stores the one before and fetches the one after.
    fn ms(&self, absences: &[Absence]) -> f64 {
        let Rates { bus, store } = self.times.rates;
        let (mut total, mut device, mut host) = (0.0, 0.0, 0.0);
        for Visit(action, value) in itinerary(&self.operands, absences) {
            let bytes = self.size(value) as f64;
            if action == Action::Compute {
                device += self.times.operations[value.0];
                continue;
            }
            let [fetching, storing] =
                [Action::Restore, Action::Park].map(|own| if action == own { bytes / store } else { 0.0 });
            total += f64::max(device, host + fetching) + bytes / bus;
            (device, host) = (0.0, storing);
        }
        total + f64::max(device, host)
    }
}
