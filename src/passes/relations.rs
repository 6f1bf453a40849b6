//! Hector's two rewrites of relational layers. The second serves any two linear maps in a row.

use std::sync::Arc;

use super::Planning;
use super::rewrite::rewrite;
use crate::error::Result;
use crate::ir::{Adjacency, Index, Op, Pairs, Program};

/// Compact materialisation: a product by relation gets a row for each distinct node and relation, not for each edge.
pub fn compact(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let Op::Gather(Index::Pair(pairs), product) = &node.op else { return Ok(None) };
        let program = &mut rewriter.program;
        let Op::SegmentMatMul { x, weights, blocks, .. } = program[*product].op else { return Ok(None) };
        Ok((!pairs.compact).then(|| {
            let pairs = Arc::new(Pairs { compact: true, ..(**pairs).clone() });
            let product = program.segment_matmul(&Adjacency::Pairs(pairs.clone()), x, weights, blocks);
            program.gather(Index::Pair(pairs), product)
        }))
    })
}

/// Linear-operator reordering: `(X W) A` becomes `X (W A)` where that is cheaper, as when `A` holds attention vectors.
pub fn reorder(program: &Program, planning: &Planning) -> Result<Program> {
    rewrite(program, |rewriter, node| {
        let Op::MatMul(product, second) = node.op else { return Ok(None) };
        let (is_sole, program) = (rewriter.sole(product).is_some(), &mut rewriter.program);
        let (x, first, graph, blocks) = match program[product].op.clone() {
            Op::MatMul(x, first) => (x, first, None, 1),
            Op::SegmentMatMul { graph, x, weights, blocks } => (x, weights, Some(graph), blocks),
            _ => return Ok(None),
        };
        let (depth, middle, rows) = (program[x].width, program[first].width, planning.rows(&node.rows)?);
        let cost = |depth, width| planning.costs.matmul(rows, depth, width);
        let apart = cost(middle, node.width) + if is_sole { cost(depth / blocks, middle) } else { 0.0 };
        if cost(depth, node.width) >= apart {
            return Ok(None);
        }
        // Each block gets rows of its own, with zeros beside it.
        let (height, whole) = ((depth / blocks).next_multiple_of(4), depth.next_multiple_of(4));
        let first = match blocks {
            1 => first,
            _ => program.arrange(first, [program.height(first) / height * whole, middle], |row, column| {
                (row % whole / height == column / (middle / blocks))
                    .then(|| (row / whole * height + row % height) * middle + column)
            })?,
        };
        let joined = program.multiply_weights(first, second)?;
        let joined = program.as_factor(joined)?;
        Ok(Some(match graph {
            Some(graph) => program.segment_matmul(&graph, x, joined, 1),
            None => program.matmul(x, joined),
        }))
    })
}
