//! Fuses operations, so that their intermediate values are never stored.

use super::formulas::{form, spare_bindings};
use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{EdgeFunction, Expr, Node, Op, Pointwise, Program, Reduce, Unary, Value};

/// Substitution copies a subtree for each use, so a chain of maps could grow without bound.
pub const MAX_EXPRESSION: usize = 48;

pub fn fuse(program: &Program) -> Result<Program> {
    let program = rewrite(program, |rewriter, node| Ok(attention(rewriter, node).map(|node| rewriter.push(node))))?;
    into_producers(&form(&program)?)
}

fn into_producers(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let Op::Map(x, map) = &node.op else { return Ok(None) };
        let mut leading =
            std::iter::once((*x, map.clone())).chain((1..=map.operands.len()).map(|at| swapped(*x, map, at)));
        let fused = leading.find_map(|(x, map)| into_producer(rewriter, x, &map));
        Ok(fused.filter(|fused| fused.rows == node.rows).map(|node| rewriter.push(node)))
    })
}

/// Returns the same map with `x` and its operand `at` exchanged.
fn swapped(x: Value, map: &Pointwise, at: usize) -> (Value, Pointwise) {
    let place = |own: usize| {
        if own == 0 {
            at
        } else if own == at {
            0
        } else {
            own
        }
    };
    let (expr, mut operands) = (map.expr.substitute(&|own| Expr::Operand(place(own))), map.operands.clone());
    (std::mem::replace(&mut operands[at - 1], x), Pointwise { expr, operands })
}

fn attention(rewriter: &Rewriter, node: &Node) -> Option<Node> {
    let Op::Spmm { graph, reduce: Reduce::Sum, x, weights: Some(weights) } = node.op.clone() else { return None };
    let Op::EdgeSoftmax { scores, .. } = rewriter.sole_op(weights)? else { return None };
    let Op::Map(sums, map) = rewriter.sole_op(scores)? else { return None };
    let Expr::Unary(Unary::LeakyRelu(slope), argument) = map.expr else { return None };
    let Op::Sddmm { function: EdgeFunction::Add, source, target, graph: scored } = rewriter.sole_op(sums)? else {
        return None;
    };
    (*argument == Expr::Operand(0) && scored == graph)
        .then(|| Node { op: Op::Attention { graph, x, source, target, slope }, ..node.clone() })
}

/// The operands that an operation's kernels can bind beside their own, within WebGPU's 8 buffers.
fn room_for_operands(op: &Op) -> usize {
    match op {
        Op::Attention { .. } => 1,
        Op::Spmm { .. } | Op::MaxkSpmm { .. } => 2,
        Op::Formula(formula) => spare_bindings(formula).unwrap_or(0),
        _ => 4,
    }
}

fn into_producer(rewriter: &Rewriter, x: Value, map: &Pointwise) -> Option<Node> {
    let mut producer = rewriter.sole(x).filter(|node| node.op.takes_epilogue() || matches!(node.op, Op::Map(..)))?;
    let inner = producer.pointwise().cloned().unwrap_or(Pointwise { expr: Expr::Operand(0), operands: Vec::new() });
    let shift = inner.operands.len();
    let expr = map.expr.substitute(&|at| if at == 0 { inner.expr.clone() } else { Expr::Operand(at + shift) });
    let joined = Pointwise { expr, operands: [&inner.operands[..], &map.operands].concat() };
    if joined.operands.len() > room_for_operands(&producer.op) || joined.expr.count(&|_| true) > MAX_EXPRESSION {
        return None;
    }
    match &mut producer.op {
        Op::Map(_, map) => *map = joined,
        _ => producer.epilogue = Some(joined),
    }
    Some(producer)
}
