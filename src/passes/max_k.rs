//! Computes MaxK in its compact form, and aggregates from that where it is cheaper.

use super::Planning;
use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Adjacency, Index, Node, Op, Program, Reduce, SparseTopK, Value};

pub fn lower(program: &Program, planning: &Planning) -> Result<Program> {
    let program = rewrite(program, |rewriter, node| {
        if let Op::Masked { k, ranked, x } = node.op {
            return masked(rewriter, planning, node, k, ranked, x).map(Some);
        }
        let (program, &Op::Spmm { ref graph, reduce, x, weights }) = (&mut rewriter.program, &node.op) else {
            return Ok(None);
        };
        let Op::MaxK(k, dense) = program[x].op else { return Ok(None) };
        let matrix = planning.sparsity(graph)?;
        let can_read = reduce.is_linear() && weights.is_none_or(|weights| program[weights].width == 1);
        let is_cheaper = planning.maxk_spmm(matrix, &program[x]) < planning.costs.spmm(matrix, node.width);
        Ok((can_read && is_cheaper).then(|| aggregate(program, graph, reduce, k, dense, weights)))
    })?;
    // Any other reader gets each row expanded, which is a sum over a graph of loops.
    rewrite(&program, |rewriter, node| {
        let Op::MaxK(k, dense) = node.op else { return Ok(None) };
        let loops = Adjacency::members(Index::Same(node.rows.clone()));
        Ok(Some(aggregate(&mut rewriter.program, &loops, Reduce::Sum, k, dense, None)))
    })
}

/// Gathers only the kept columns, through the sum that computes `x` if that is cheaper, and expands each row.
fn masked(
    rewriter: &mut Rewriter,
    planning: &Planning,
    node: &Node,
    k: usize,
    ranked: Value,
    x: Value,
) -> Result<Value> {
    let (loops, words) =
        (Adjacency::members(Index::Same(node.rows.clone())), SparseTopK { k, width: node.width }.words());
    let mut walk = (loops.clone(), x, None);
    if let Some(Op::Spmm { graph, reduce: Reduce::Sum, x, weights }) = rewriter.sole_op(x) {
        let matrix = planning.sparsity(&graph)?;
        let is_cheaper = planning.maxk_spmm(matrix, node) < planning.costs.spmm(matrix, node.width);
        if is_cheaper && weights.is_none_or(|weights| rewriter.program[weights].width == 1) {
            walk = (graph, x, weights);
        }
    }
    let (program, (graph, x, weights)) = (&mut rewriter.program, walk);
    let kept = program.push(Op::TopK(k, ranked), node.rows.clone(), words);
    let x = program.push_like(kept, Op::MaxkGather { graph, k, kept, x, weights });
    Ok(program.push_like(ranked, Op::MaxkSpmm { graph: loops, reduce: Reduce::Sum, k, x, weights: None }))
}

fn aggregate(
    program: &mut Program,
    graph: &Adjacency,
    reduce: Reduce,
    k: usize,
    dense: Value,
    weights: Option<Value>,
) -> Value {
    let width = program[dense].width;
    let x = program.push(Op::TopK(k, dense), program[dense].rows.clone(), SparseTopK { k, width }.words());
    program.push(Op::MaxkSpmm { graph: graph.clone(), reduce, k, x, weights }, graph.targets(), width)
}
