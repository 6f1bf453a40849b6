//! Takes values off the device while they wait, and has them back before they are read.

use super::assemble::{Assembly, Derived};
use super::bind::{Attached, Bound};
use crate::error::Result;
use crate::ir::{Op, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Keep,
    Offload,
    Recompute,
}

#[derive(Clone, Copy)]
pub struct Absence {
    pub value: Value,
    /// The operation that is the last to need it for a while.
    pub after: Value,
    pub fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Compute,
    Park,
    Restore,
}

#[derive(Clone, Copy)]
pub struct Visit(pub Action, pub Value);

/// The order of work for operations with these operands. A value comes back when it is first read again.
pub fn itinerary(operands: &[Vec<Value>], absences: &[Absence]) -> Vec<Visit> {
    let (mut visits, mut fates) = (Vec::new(), vec![Fate::Keep; operands.len()]);
    let mut leaving = absences.to_vec();
    leaving.sort_by_key(|absence| std::cmp::Reverse(absence.after));
    for value in (0..operands.len()).map(Value) {
        let mut wanted = vec![value];
        while let Some(&next) = wanted.last() {
            match (fates[next.0], operands[next.0].iter().find(|operand| fates[operand.0] != Fate::Keep)) {
                (Fate::Offload, _) => visits.push(Visit(Action::Restore, next)),
                (_, Some(&absent)) => {
                    wanted.push(absent);
                    continue;
                }
                (_, None) => visits.push(Visit(Action::Compute, next)),
            }
            fates[next.0] = Fate::Keep;
            wanted.pop();
        }
        while let Some(absence) = leaving.pop_if(|absence| absence.after == value) {
            fates[absence.value.0] = absence.fate;
            visits.extend((absence.fate == Fate::Offload).then_some(Visit(Action::Park, absence.value)));
        }
    }
    visits
}

pub fn reschedule(bound: &Bound, visits: &[Visit]) -> Result<Derived> {
    let (mut assembly, mut latest) = (Assembly::new(bound), vec![Value(0); bound.program.nodes.len()]);
    for &Visit(action, value) in visits {
        let rows = Attached::of(bound.rows(value));
        latest[value.0] = match action {
            Action::Compute => {
                let operands: Vec<_> =
                    bound.program[value].operands().iter().map(|operand| latest[operand.0]).collect();
                assembly.operation(value, &operands, bound.attached(value).clone())
            }
            Action::Park => assembly.stand_in(value, Op::Park(latest[value.0]), rows),
            Action::Restore => assembly.stand_in(value, Op::Restore(latest[value.0]), rows),
        };
    }
    assembly.finish(bound.program.outputs().iter().map(|output| latest[output.0]).collect())
}
