//! Splits the operations that are too large for any block, however few rows the block has.
//!
//! The tiler cuts between rows. That does not help with a row that has too many edges, or with weights that must be
//! bound whole. This pass replaces such an operation by smaller ones. It works on a bound program, so it serves any
//! program that is to be tiled, whichever passes have made it.

mod long_rows;
mod weights;

use super::assemble::{Assembly, Derived};
use super::bind::{Attached, Bound, Move};
use super::tile::Misfit;
use crate::error::Result;
use crate::graph::Picks;
use crate::ir::{Node, Op, Pointwise, Rows, Value};

/// Weights are not cut into smaller tiles than this.
const LEAST_WEIGHT_BYTES: usize = 256;

pub struct Shrunk {
    pub derived: Derived,
    /// For each value, whether it holds rows of its origin. The others are partial results, which need full precision.
    pub is_copy: Vec<bool>,
}

struct Shrinker<'a> {
    assembly: Assembly<'a>,
    is_copy: Vec<bool>,
    /// The operation that is being replaced.
    origin: Value,
    /// For each value so far, the one that it stands for.
    origins: Vec<Value>,
    bound: &'a Bound,
}

/// The inner error is an operation that cannot be made smaller. `misfits` are in the program's order.
pub fn shrink(bound: &Bound, misfits: &[Misfit]) -> Result<Result<Shrunk, Value>> {
    let (is_copy, origins) = Default::default();
    let mut shrinker = Shrinker { assembly: Assembly::new(bound), is_copy, origin: Value(0), origins, bound };
    let (mut renamed, mut misfits) = (Vec::<Value>::new(), misfits.iter().peekable());
    for (value, node) in bound.program.values() {
        let (mut node, attached) = (node.clone(), bound.attached(value));
        node.operands_mut().into_iter().for_each(|operand| *operand = renamed[operand.0]);
        shrinker.origin = value;
        let result = match misfits.next_if(|misfit| misfit.value == value) {
            None => Some(shrinker.push(node, attached.clone())),
            Some(misfit) => shrinker.split(&node, attached, misfit)?,
        };
        let Some(result) = result else { return Ok(Err(value)) };
        shrinker.is_copy[result.0] = true;
        renamed.push(result);
    }
    let outputs = bound.program.outputs().iter().map(|output| renamed[output.0]).collect();
    Ok(Ok(Shrunk { derived: shrinker.assembly.finish(outputs)?, is_copy: shrinker.is_copy }))
}

impl Shrinker<'_> {
    /// Returns the value that replaces the operation's, which is the last that was pushed.
    fn split(&mut self, node: &Node, attached: &Attached, misfit: &Misfit) -> Result<Option<Value>> {
        // Half of what would just fit, so that a block holds more than its largest row.
        let smaller = |size: usize, least: usize| {
            (size > least).then(|| ((size as f64 * misfit.share.min(1.0) / 2.0) as usize).max(least))
        };
        if let Some(bytes) = misfit.weights.and_then(|bytes| smaller(bytes as usize, LEAST_WEIGHT_BYTES))
            && let Some(result) = self.split_weights(node, attached, bytes / 4)?
        {
            return Ok(Some(result));
        }
        smaller(misfit.degree, 2).map_or(Ok(None), |longest| self.split_long_rows(node, attached, longest))
    }

    fn push(&mut self, node: Node, attached: Attached) -> Value {
        self.is_copy.push(false);
        self.origins.push(self.origin);
        self.assembly.push(self.origin, node, attached)
    }

    fn add(&mut self, op: Op, rows: Rows, width: usize, attached: Attached) -> Value {
        let layer = self.bound.program[self.origin].layer.clone();
        self.push(Node { op, epilogue: None, rows, width, layer }, attached)
    }

    /// Adds a copy of some rows of `x`, which is stored as `x` is.
    fn take(&mut self, x: Value, from: Picks, rows: Rows) -> Value {
        let (count, width) = (from.len(), self.assembly.node(x).width);
        let attached = Attached { moves: vec![Move { from, to: Picks::Run(0..count) }], ..Attached::of(count) };
        let replaced = std::mem::replace(&mut self.origin, self.origins[x.0]);
        let taken = self.add(Op::Take(vec![x]), rows, width, attached);
        (self.origin, self.is_copy[taken.0]) = (replaced, self.is_copy[x.0]);
        taken
    }

    fn map(&mut self, x: Value, map: Pointwise) -> Value {
        let (Node { rows, width, .. }, count) = (self.assembly.node(x), self.assembly.rows(x));
        self.add(Op::Map(x, map), rows.clone(), *width, Attached::of(count))
    }
}
