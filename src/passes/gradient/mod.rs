//! Reverse-mode gradients, as more operations of the same program.
//!
//! What a sum scatters to its sources is gathered over the transposed graph, so no two threads add to one row.

mod all_pairs;
mod attention;
mod dense;
mod sparse;

use attention::AttentionScores;
pub use attention::share_attention_sums;

use crate::error::{Result, error};
use crate::ir::{Expr, Node, Op, Program, Reduce, Value};
use crate::matrix::Matrix;

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
const Z: Expr = Expr::Operand(2);

struct Tape<'a> {
    program: &'a mut Program,
    /// Whether each value depends on one whose gradient is wanted.
    is_live: Vec<bool>,
    /// The gradient that each value has accumulated so far from its readers.
    gradients: Vec<Option<Value>>,
}

/// Appends the gradient of `objective`, a single number, with respect to each leaf that `is_wanted` and that
/// `objective` depends on.
///
/// Unless `is_plain` is set, attention and MaxK use the rules that store less.
pub fn differentiate(
    program: &mut Program,
    objective: Value,
    is_wanted: impl Fn(&Op) -> bool,
    is_plain: bool,
) -> Result<Vec<(Value, Value)>> {
    let one = program.constant(Matrix::column(&[1.0])?);
    pull_back(program, &[(objective, one)], |_, op| is_wanted(op), is_plain)
}

/// As [`differentiate`], for any values that are wanted, from `seeds`: values, each with its own gradient.
///
/// What the plain rules append has gradients itself, except for attention over all pairs.
pub fn pull_back(
    program: &mut Program,
    seeds: &[(Value, Value)],
    is_wanted: impl Fn(Value, &Op) -> bool,
    is_plain: bool,
) -> Result<Vec<(Value, Value)>> {
    let (mut is_live, uses) = (Vec::new(), program.use_counts());
    for (value, node) in program.values() {
        is_live.push(is_wanted(value, &node.op) || node.operands().iter().any(|operand| is_live[operand.0]));
    }
    let (mut tape, mut found) = (Tape { gradients: vec![None; is_live.len()], is_live, program }, Vec::new());
    seeds.iter().try_for_each(|&(value, seed)| tape.accumulate(value, |_| Ok(seed)))?;
    for value in (0..tape.gradients.len()).rev().map(Value) {
        let Some(gradient) = tape.gradients[value.0] else { continue };
        let node = tape.program[value].clone();
        tape.program.layer = node.layer.clone();
        found.extend(is_wanted(value, &node.op).then_some((value, gradient)));
        match AttentionScores::of(tape.program, &node, |inner| uses[inner.0] == 1).filter(|_| !is_plain) {
            _ if !node.operands().iter().any(|operand| tape.is_live[operand.0]) => {}
            Some(attended) => tape.attention(&attended, value, gradient)?,
            None => tape.backward(&node, value, gradient, is_plain)?,
        }
    }
    Ok(found)
}

impl Tape<'_> {
    /// Adds `gradient` to the gradient of `to`, if that one is needed.
    fn accumulate(&mut self, to: Value, gradient: impl FnOnce(&mut Program) -> Result<Value>) -> Result<()> {
        if self.is_live[to.0] {
            let own = gradient(self.program)?;
            self.gradients[to.0] = Some(self.gradients[to.0].map_or(own, |earlier| self.program.add(own, earlier)));
        }
        Ok(())
    }

    /// Propagates `g`, the gradient of `y`, to its operands.
    fn backward(&mut self, node: &Node, y: Value, g: Value, is_plain: bool) -> Result<()> {
        match node.op {
            Op::Map(x, ref map) => self.map(&[&[x][..], &map.operands].concat(), &map.expr, y, g),
            Op::MatMul(x, weights) => self.matmul(x, weights, g),
            Op::SegmentMatMul { ref graph, x, weights, blocks } => self.segment_matmul(graph, x, weights, blocks, g),
            Op::Arrange(ref order, x) => {
                self.accumulate(x, |program| Ok(program.push_like(x, Op::Arrange(order.transposed()?, g))))
            }
            Op::Slice(x, first) => self.slice(x, first, g),
            Op::Spread(x) => self.accumulate(x, |program| Ok(program.fold(Reduce::Sum, g, program[x].width))),
            Op::Fold(reduce, x) => self.fold(reduce, x, y, g),
            Op::Concat(ref parts) => self.concat(parts, g),
            Op::Normalize(kind, x) => self.normalize(kind, x, y, g),
            Op::SegmentOuter { ref graph, x, edges, blocks } => self.segment_outer(graph, x, edges, blocks, g),
            Op::MaxK(k, ranked @ x) | Op::Masked { k, ranked, x } => {
                self.accumulate(x, |program| Ok(program.push_like(g, Op::Masked { k, ranked, x: g })))
            }
            Op::Stack(ref parts) => self.stack(parts, g),
            Op::Gather(ref index, x) => self.accumulate(x, |program| Ok(program.group(index.clone(), Reduce::Sum, g))),
            Op::Scatter { ref graph, reduce, messages } => self.scatter(graph, reduce, messages, y, g),
            Op::Spmm { ref graph, reduce, x, weights } if reduce.is_linear() => {
                self.linear_spmm(graph, reduce, x, weights, g, is_plain)
            }
            Op::Spmm { ref graph, x, weights, .. } => self.extreme_spmm(graph, x, weights, y, g),
            Op::Sddmm { ref graph, function, source, target } => self.sddmm(graph, function, source, target, g),
            Op::EdgeSoftmax { ref graph, scores } => self.edge_softmax(graph, scores, y, g),
            Op::Contract { ref graph, shape, near, far } => self.contract(graph, shape, near, far, g),
            Op::AllPairs { .. } => self.all_pairs(node, y, g),
            // Which points are neighbours does not change with a small move.
            Op::Search(..) => Ok(()),
            Op::Leaf(_)
            | Op::Transfer(_)
            | Op::Take(_)
            | Op::Formula(_)
            | Op::Attention { .. }
            | Op::AttentionSums { .. }
            | Op::TopK(..)
            | Op::MaxkSpmm { .. }
            | Op::MaxkGather { .. } => Err(error!(Internal, "{y} is made by a later pass, and has no gradient")),
        }
    }
}

#[cfg(test)]
mod tests;
