//! Values that stay the same from one training step to the next, such as the first layer's aggregate of the features.

use crate::ir::{Leaf, Op, Program, Value};
use crate::passes::Bound;

/// Only a value that a weight's gradient reads is kept, since such a value is live for nearly the whole step anyway.
pub struct Invariants {
    /// For each value, whether it has a buffer that no other value shares.
    pub is_kept: Vec<bool>,
    /// For each value, whether the kept ones are all that need it.
    is_skippable: Vec<bool>,
    /// The kept values, and all that they are computed from.
    sources: Vec<Value>,
    /// Whether the kept buffers hold their values.
    pub are_current: bool,
}

impl Invariants {
    pub fn of(bound: &Bound) -> Self {
        let (program, count) = (&*bound.program, bound.program.nodes.len());
        let (mut is_fixed, mut is_kept) = (vec![false; count], vec![false; count]);
        // A search changes its edges during a run, and a derived program's values may share one buffer.
        let can_keep = !bound.is_derived && !program.searches();
        for (value, node) in program.values().take_while(|_| can_keep) {
            let varies = matches!(node.op, Op::Leaf(Leaf::State(_)) | Op::Transfer(_));
            is_fixed[value.0] = !varies && node.operands().iter().all(|operand| is_fixed[operand.0]);
            if let Op::SegmentOuter { x, .. } = node.op {
                is_kept[x.0] |= is_fixed[x.0] && !is_fixed[value.0] && !program[x].op.is_leaf();
            }
        }
        let mut is_output = vec![false; count];
        program.outputs().iter().for_each(|output| (is_output[output.0], is_kept[output.0]) = (true, false));
        let is_needed = with_operands(program, is_output, &is_kept);
        let is_source = with_operands(program, is_kept.clone(), &vec![false; count]);
        Self {
            is_skippable: (0..count).map(|at| is_kept[at] || is_source[at] && !is_needed[at]).collect(),
            sources: (0..count).filter(|&at| is_source[at]).map(Value).collect(),
            is_kept,
            are_current: false,
        }
    }

    pub fn skips(&self, value: Value) -> bool {
        self.are_current && self.is_skippable[value.0]
    }

    /// Notes that the operations up to this one have run.
    pub fn note_computed(&mut self, value: Value) {
        self.are_current |= self.sources.last() == Some(&value);
    }

    /// Notes that `next` takes the place of `earlier`.
    pub fn follow(&mut self, earlier: &Bound, next: &Bound) {
        let has_values =
            |&value: &Value| earlier.leaf(value).zip(next.leaf(value)).is_none_or(|(a, b)| a.has_values_of(b));
        self.are_current = self.are_current
            && self.sources.iter().all(|&value| next.has_structure_of(earlier, value))
            && self.sources.iter().all(has_values);
    }
}

/// Also marks all that the marked values are computed from, but not through those that `stop`.
fn with_operands(program: &Program, mut marks: Vec<bool>, stop: &[bool]) -> Vec<bool> {
    for (at, node) in program.nodes.iter().enumerate().rev() {
        if marks[at] && !stop[at] {
            node.operands().iter().for_each(|operand| marks[operand.0] = true);
        }
    }
    marks
}
