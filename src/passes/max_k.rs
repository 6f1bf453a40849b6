//! Computes MaxK in its compact form, and aggregates from that where it is cheaper.

use super::Planning;
use super::rewrite::rewrite;
use crate::error::Result;
use crate::ir::{Adjacency, Index, Kept, Op, Program, Reduce, Value};

pub fn lower(program: &Program, planning: &Planning) -> Result<Program> {
    let program = rewrite(program, |rewriter, node| {
        let (program, &Op::Spmm { ref graph, reduce, x, weights }) = (&mut rewriter.program, &node.op) else {
            return Ok(None);
        };
        let Op::MaxK(k, dense) = program[x].op else { return Ok(None) };
        let matrix = planning.sparsity(graph)?;
        let can_read = reduce.is_linear() && weights.is_none_or(|weights| program[weights].width == 1);
        let is_cheaper = planning.kept_spmm(matrix, &program[x]) < planning.costs.spmm(matrix, node.width);
        Ok((can_read && is_cheaper).then(|| aggregate(program, graph, reduce, k, dense, weights)))
    })?;
    // Any other reader gets each row expanded, which is a sum over a graph of loops.
    rewrite(&program, |rewriter, node| {
        let Op::MaxK(k, dense) = node.op else { return Ok(None) };
        let loops = Adjacency::members(Index::Same(node.rows.clone()));
        Ok(Some(aggregate(&mut rewriter.program, &loops, Reduce::Sum, k, dense, None)))
    })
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
    let x = program.push(Op::TopK(k, dense), program[dense].rows.clone(), Kept { k, width }.words());
    program.push(Op::KeptSpmm { graph: graph.clone(), reduce, k, x, weights }, graph.targets(), width)
}
