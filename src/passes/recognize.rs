//! Finds SpMM and SDDMM among gathers and scatters, so that a hand-written layer gets the tuned kernels.

use super::hoist::gathered;
use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Adjacency, EdgeFunction, Expr, Index, Node, Op, Program, Reduce, Rows, Side, Unary, Value};

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);

pub fn recognize(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        Ok(match &node.op {
            Op::Scatter { graph, reduce, messages } => spmm(rewriter, graph, *reduce, *messages),
            &Op::Spmm { ref graph, reduce, x, weights: Some(weights) } if !suits_spmm(rewriter, reduce, weights) => {
                let program = &mut rewriter.program;
                let (rows, weights) = (program.at_end(graph, Side::Source, x), program.spread(weights, node.width));
                let messages = program.map(rows, &[weights], X * Y);
                Some(program.scatter(graph, reduce, messages))
            }
            Op::Spmm { graph, reduce, x, weights } => through(&rewriter.program, graph, *x)
                .map(|(graph, x)| rewriter.program.spmm(&graph, *reduce, x, *weights))
                .or_else(|| weights.is_none().then(|| weighted_members(rewriter, graph, *reduce, *x)).flatten()),
            Op::Fold(Reduce::Sum, products) => {
                sddmm(rewriter, *products, X * Y, EdgeFunction::Dot { heads: node.width })
            }
            Op::EdgeSoftmax { .. } => additive_scores(rewriter, node),
            _ => None,
        })
    })
}

/// The SpMM kernels would lose a NaN among the weights of a maximum. The host has checked the weights that it supplies.
fn suits_spmm(rewriter: &Rewriter, reduce: Reduce, weights: Value) -> bool {
    reduce.is_linear() || rewriter.program[weights].op.is_leaf()
}

/// The graph that reads a gathered `x` from where it was gathered.
fn through(program: &Program, graph: &Adjacency, x: Value) -> Option<(Adjacency, Value)> {
    let (index, x) = gathered(program, x).filter(|(index, _)| index.is_known() && graph.search().is_none())?;
    Some((graph.through(graph.end(Side::Source).then(index)), x))
}

/// A sum by any index of gathered rows times their weights, as a product with a sparse matrix is written.
fn weighted_members(rewriter: &mut Rewriter, graph: &Adjacency, reduce: Reduce, messages: Value) -> Option<Value> {
    let program = &rewriter.program;
    let parts = |(rows, weights): (Value, Value)| match (graph, &program[weights].op) {
        (Adjacency::Members(_), &Op::Spread(weights)) if reduce.is_linear() => {
            Some((through(program, graph, rows)?, weights))
        }
        _ => None,
    };
    let ((walked, x), weights) = both_orders(rewriter, messages, X * Y)?.into_iter().find_map(parts)?;
    let weights = rewriter.program.at_end(graph, Side::Source, weights);
    Some(rewriter.program.spmm(&walked, reduce, x, Some(weights)))
}

/// The graph whose sources are the rows that this value gathers.
fn gathering(program: &Program, graph: &Adjacency, value: Value) -> Option<(Adjacency, Value)> {
    let (index, x) = gathered(program, value)?;
    let walked = graph.through(index.clone());
    (walked == *graph || graph.search().is_none()).then_some((walked, x))
}

fn both_orders(rewriter: &Rewriter, value: Value, expr: Expr) -> Option<[(Value, Value); 2]> {
    let Op::Map(a, map) = rewriter.sole_op(value)? else { return None };
    (map.expr == expr).then(|| [(a, map.operands[0]), (map.operands[0], a)])
}

fn spmm(rewriter: &mut Rewriter, graph: &Adjacency, reduce: Reduce, messages: Value) -> Option<Value> {
    let program = &rewriter.program;
    let weighted = |(rows, weights): (Value, Value)| match program[weights].op {
        Op::Spread(weights) if suits_spmm(rewriter, reduce, weights) => {
            Some((gathering(program, graph, rows)?, Some(weights)))
        }
        _ => None,
    };
    let ((graph, x), weights) = match gathering(program, graph, messages) {
        Some(plain) => (plain, None),
        None => both_orders(rewriter, messages, X * Y)?.into_iter().find_map(weighted)?,
    };
    Some(rewriter.program.spmm(&graph, reduce, x, weights))
}

/// `value` as an SDDMM, if it is `expr` of a row at each edge's target and another gathered row.
fn sddmm(rewriter: &mut Rewriter, value: Value, expr: Expr, function: EdgeFunction) -> Option<Value> {
    let program = &rewriter.program;
    let Rows::Edges(graph) = &program[value].rows else { return None };
    let ends = |(source, target): (Value, Value)| {
        let is_own = |(index, _): &(&Index, Value)| **index == graph.end(Side::Target);
        Some((gathering(program, graph, source)?, gathered(program, target).filter(is_own)?.1))
    };
    let ((graph, source), target) = both_orders(rewriter, value, expr)?.into_iter().find_map(ends)?;
    Some(rewriter.program.sddmm(&graph, function, source, target))
}

/// GAT's scores, in the form that fused attention looks for.
fn additive_scores(rewriter: &mut Rewriter, node: &Node) -> Option<Value> {
    let Op::EdgeSoftmax { graph, scores } = &node.op else { return None };
    let Op::Map(sums, map) = rewriter.sole_op(*scores)? else { return None };
    if !matches!(&map.expr, Expr::Unary(Unary::LeakyRelu(_), argument) if **argument == X) {
        return None;
    }
    let sums = sddmm(rewriter, sums, X + Y, EdgeFunction::Add)?;
    let scores = rewriter.program.map(sums, &[], map.expr);
    Some(rewriter.program.edge_softmax(graph, scores))
}
