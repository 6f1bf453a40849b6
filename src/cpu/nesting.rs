//! Finds the values that can be computed where a `Take` would copy them, as a halo's neighbours are.

use crate::graph::Picks;
use crate::ir::{Op, Transfer, Value};
use crate::passes::{Bound, Move};

/// Where a value's rows lie.
#[derive(Clone, Copy)]
pub struct Nest {
    /// The `Take` that it is a part of.
    pub parent: Option<Value>,
    /// The value whose buffer it is in, and its first row there.
    pub root: Value,
    pub first: usize,
}

/// Whether it is a rank's share of a split program. Those never follow another graph.
pub fn is_share(bound: &Bound) -> bool {
    bound.is_derived && bound.program.nodes.iter().any(|node| matches!(node.op, Op::Transfer(Transfer::Send(..))))
}

pub fn nests(bound: &Bound) -> Vec<Nest> {
    let (program, mut nests) = (&bound.program, Vec::new());
    nests.extend(program.values().map(|(value, _)| Nest { parent: None, root: value, first: 0 }));
    if !is_share(bound) {
        return nests;
    }
    let uses = program.use_counts();
    for (index, node) in program.nodes.iter().enumerate().rev() {
        let (Op::Take(parts), own) = (&node.op, nests[index]) else { continue };
        for (&part, Move { from, to }) in parts.iter().zip(bound.moves(Value(index))) {
            let Picks::Run(to) = to else { continue };
            let first = own.first + to.start;
            // Kernels read an operand from the start of its buffer.
            let is_readable = first == 0 || uses[part.0] == 1;
            let is_free = nests[part.0].parent.is_none() && !program[part].op.is_leaf();
            if is_readable && is_free && *from == Picks::Run(0..bound.rows(part)) {
                nests[part.0] = Nest { parent: Some(Value(index)), root: own.root, first };
            }
        }
    }
    nests
}
