//! Joins operations so that what lies between them is never stored.

use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{EdgeFunction, Expr, Node, Op, Pointwise, Program, Reduce, Unary, Value};

/// Substitution copies a subtree for each use, so a chain of maps could grow without bound.
const MAX_EXPRESSION: usize = 48;

pub fn fuse(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let fused = match &node.op {
            Op::Spmm { .. } => attention(rewriter, node),
            Op::Map(x, map) => into_producer(rewriter, *x, map),
            _ => None,
        };
        Ok(fused.map(|node| rewriter.push(node)))
    })
}

fn attention(rewriter: &Rewriter, node: &Node) -> Option<Node> {
    let Op::Spmm { graph, reduce: Reduce::Sum, x, weights: Some(weights) } = node.op.clone() else { return None };
    let Op::EdgeSoftmax { scores, .. } = rewriter.sole_op(weights)? else { return None };
    let Op::Map(sums, map) = rewriter.sole_op(scores)? else { return None };
    let Expr::Unary(Unary::LeakyRelu(slope), argument) = map.expr else { return None };
    let Op::Sddmm { function: EdgeFunction::Add, source, target, .. } = rewriter.sole_op(sums)? else { return None };
    (*argument == Expr::Operand(0))
        .then(|| Node { op: Op::Attention { graph, x, source, target, slope }, ..node.clone() })
}

/// The operands that an operation's kernels can bind beside their own, within WebGPU's 8 buffers.
fn room_for_operands(op: &Op) -> usize {
    match op {
        Op::Attention { .. } => 1,
        Op::Spmm { .. } => 2,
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
