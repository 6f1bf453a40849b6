//! Chooses, for each value that waits long between two uses, among keeping, offloading and recomputing it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::memory::Memory;
use super::{BuiltIn, Contents, Interface, Lowered, PinnedConfigs, Plan, Remat, Stage};
use crate::error::Result;
use crate::ir::Value;
use crate::kernels::Capabilities;
use crate::passes::{Action, Eviction, Policy, Scheduled, reschedule, schedule};

/// Bytes per millisecond.
#[derive(Clone, Copy)]
pub struct Rates {
    /// Between a value's buffer and one that the host can map. The device does nothing else meanwhile.
    pub bus: f64,
    /// Between that one and the store, which the host sees to while the device works.
    pub store: f64,
}

/// What rematerialising asks about the device.
pub trait RematCosts {
    fn predicted_ms(&self, stage: &Stage) -> f64;
    fn rates(&self) -> Result<Rates>;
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

pub enum Outcome {
    Fits(Box<Plan>),
    /// The least memory that would do.
    Needs(u64),
}

/// Estimates the memory and the time that a program takes with some evictions.
struct Estimator<'a> {
    lowered: &'a Lowered,
    operands: Vec<Vec<Value>>,
    /// The time of each operation.
    ms: Vec<f64>,
    rates: Rates,
}

/// Plans the program within `room` bytes. `whole` is its plain plan, whose configurations are kept.
pub fn rematerialize(
    lowered: &Lowered,
    whole: &Plan,
    interface: Interface,
    device: &Capabilities,
    costs: &dyn RematCosts,
    room: u64,
) -> Result<Outcome> {
    let program = &lowered.bound.program;
    let stages: BTreeMap<Value, &Stage> =
        lowered.tasks().into_iter().map(|(value, _)| value).zip(&whole.stages).collect();
    let estimator = Estimator {
        lowered,
        operands: program.nodes.iter().map(|node| node.operands()).collect(),
        ms: program
            .values()
            .map(|(value, _)| stages.get(&value).map_or(0.0, |stage| costs.predicted_ms(stage)))
            .collect(),
        rates: costs.rates()?,
    };
    // Recomputing at most doubles the dispatches, whose parameters are staged too.
    let params = 2 * Plan::PARAMS_BYTES * (whole.dispatches.len() + whole.idle_shaders.len()) as u64;
    let fixed = whole.most_bytes() - whole.bytes_of(|contents| matches!(contents, Contents::Working)) + params;
    let evictions = match estimator.choose(room.saturating_sub(fixed)) {
        Ok(evictions) => evictions,
        Err(least) => return Ok(Outcome::Needs((fixed + least).min(whole.most_bytes()))),
    };
    let with = |policy| evictions.iter().filter(move |eviction| eviction.policy == policy);
    let savings = Savings {
        offloaded: with(Policy::Offload).count(),
        offloaded_bytes: with(Policy::Offload).map(|eviction| estimator.size(eviction.value)).sum(),
        recomputed: with(Policy::Recompute).count(),
    };
    let derived = reschedule(&lowered.bound, &schedule(&estimator.operands, &evictions))?;
    let lowered = lowered.part(&derived);
    let stage_of = |(value, _): (Value, _)| stages.get(&derived.origins[value.0]).copied().cloned();
    let (pinned, otherwise) = (Vec::from_iter(lowered.tasks().into_iter().filter_map(stage_of)), BuiltIn(device));
    let plan = Plan::resident(&lowered, None, interface, device, &PinnedConfigs::new(&pinned, device, &otherwise))?;
    Ok(Outcome::Fits(Plan { remat: Some(Remat { savings, stages: whole.stages.clone() }), ..plan }.into()))
}

impl Estimator<'_> {
    /// Returns the fastest evictions that keep the working buffers and the staging ring within `room`, or else the
    /// least room that would do.
    fn choose(&self, room: u64) -> Result<Vec<Eviction>, u64> {
        let (mut evictions, mut least) = (self.candidates(), u64::MAX);
        let fewest = (0..=evictions.len()).find(|&count| {
            least = least.min(self.bytes(&evictions[..count]));
            least <= room
        });
        evictions.truncate(fewest.ok_or(least)?);
        let mut best = self.ms(&evictions);
        // From the one that frees the least, which may not have been needed.
        for at in (0..evictions.len()).rev() {
            // An exchange happens once.
            let can_repeat = !self.lowered.bound.program[evictions[at].value].op.is_transfer();
            for policy in [Policy::Keep].into_iter().chain(can_repeat.then_some(Policy::Recompute)) {
                let before = std::mem::replace(&mut evictions[at].policy, policy);
                match self.ms(&evictions) {
                    ms if ms < best && self.bytes(&evictions) <= room => best = ms,
                    _ => evictions[at].policy = before,
                }
            }
        }
        Ok(evictions)
    }

    fn size(&self, value: Value) -> u64 {
        self.lowered.layouts[value.0].bytes()
    }

    /// Each value's longest wait. Those that hold the most memory for the longest come first.
    fn candidates(&self) -> Vec<Eviction> {
        let (program, mut waits) = (&self.lowered.bound.program, Vec::new());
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
                    Eviction { value, after: Value(wait.start), policy: Policy::Offload },
                ));
            }
        }
        waits.sort_by_key(|(held, _)| std::cmp::Reverse(*held));
        waits.into_iter().map(|(_, eviction)| eviction).collect()
    }

    /// The working buffers as the plan would number them, and the staging ring.
    fn bytes(&self, evictions: &[Eviction]) -> u64 {
        let (program, order) = (&self.lowered.bound.program, schedule(&self.operands, evictions));
        let (mut latest, mut until) = (vec![0; self.operands.len()], Vec::from_iter(0..order.len()));
        for (at, &Scheduled { action, value }) in order.iter().enumerate() {
            match action {
                Action::Compute => self.operands[value.0].iter().for_each(|operand| until[latest[operand.0]] = at),
                Action::Offload => until[latest[value.0]] = at,
                Action::Reload => {}
            }
            if action != Action::Offload {
                latest[value.0] = at;
            }
        }
        program.outputs().iter().for_each(|output| until[latest[output.0]] = usize::MAX);
        let (mut memory, mut staged) = (Memory::new(true), 0);
        for (at, &Scheduled { action, value }) in order.iter().enumerate() {
            match action {
                Action::Offload => staged = staged.max(self.size(value) + Plan::SCRATCH_HEADER),
                _ if program[value].op.is_leaf() => {}
                _ => drop(memory.working(self.size(value), at, until[at])),
            }
        }
        2 * staged + memory.buffers[1..].iter().map(|buffer| buffer.bytes).sum::<u64>()
    }

    /// Between two transfers the device computes, while the host stores the one before and fetches the one after.
    fn ms(&self, evictions: &[Eviction]) -> f64 {
        let Rates { bus, store } = self.rates;
        let (mut total, mut device, mut host) = (0.0, 0.0, 0.0);
        for Scheduled { action, value } in schedule(&self.operands, evictions) {
            let bytes = self.size(value) as f64;
            if action == Action::Compute {
                device += self.ms[value.0];
                continue;
            }
            let [fetching, storing] =
                [Action::Reload, Action::Offload].map(|own| if action == own { bytes / store } else { 0.0 });
            total += f64::max(device, host + fetching) + bytes / bus;
            (device, host) = (0.0, storing);
        }
        total + f64::max(device, host)
    }
}
