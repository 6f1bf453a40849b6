//! Frees the buffers of values that wait long between two uses, and has the values back before they are read.

use super::assemble::{Assembly, Derived};
use super::bind::{Attached, Bound};
use crate::error::Result;
use crate::ir::{Op, Transfer, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Keep,
    Offload,
    Recompute,
}

/// Takes a value off the device until it is next read.
#[derive(Clone, Copy)]
pub struct Eviction {
    pub value: Value,
    /// The operation that is the last to read it before the wait.
    pub after: Value,
    pub policy: Policy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Compute,
    Offload,
    Reload,
}

#[derive(Clone, Copy)]
pub struct Scheduled {
    pub action: Action,
    pub value: Value,
}

/// Returns the order of work for a program whose operations have these operands.
pub fn schedule(operands: &[Vec<Value>], evictions: &[Eviction]) -> Vec<Scheduled> {
    let (mut order, mut policies) = (Vec::new(), vec![Policy::Keep; operands.len()]);
    let mut evictions = evictions.to_vec();
    evictions.sort_by_key(|eviction| std::cmp::Reverse(eviction.after));
    for value in (0..operands.len()).map(Value) {
        let mut wanted = vec![value];
        while let Some(&next) = wanted.last() {
            let action = match (policies[next.0], operands[next.0].iter().find(|own| policies[own.0] != Policy::Keep)) {
                (Policy::Offload, _) => Action::Reload,
                (_, Some(&absent)) => {
                    wanted.push(absent);
                    continue;
                }
                (_, None) => Action::Compute,
            };
            order.push(Scheduled { action, value: next });
            policies[next.0] = Policy::Keep;
            wanted.pop();
        }
        while let Some(Eviction { value, policy, .. }) = evictions.pop_if(|eviction| eviction.after == value) {
            policies[value.0] = policy;
            order.extend((policy == Policy::Offload).then_some(Scheduled { action: Action::Offload, value }));
        }
    }
    order
}

pub fn reschedule(bound: &Bound, order: &[Scheduled]) -> Result<Derived> {
    let (mut assembly, mut latest) = (Assembly::new(bound), vec![Value(0); bound.program.nodes.len()]);
    for &Scheduled { action, value } in order {
        let (held, rows) = (latest[value.0], bound.rows(value));
        latest[value.0] = match action {
            Action::Compute => {
                let operands = Vec::from_iter(bound.program[value].operands().iter().map(|operand| latest[operand.0]));
                assembly.operation(value, &operands, bound.attached(value).clone())
            }
            Action::Offload => assembly.stand_in(value, Op::Transfer(Transfer::Offload(held)), Attached::of(rows)),
            Action::Reload => assembly.reload(value, held, 0..rows),
        };
    }
    assembly.finish(bound.program.outputs().iter().map(|output| latest[output.0]).collect())
}
