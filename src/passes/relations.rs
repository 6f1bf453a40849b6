//! Hector's two rewrites of relational layers. The second serves any two linear maps in a row.

use std::sync::Arc;

use super::Planning;
use super::rewrite::rewrite;
use crate::error::Result;
use crate::ir::{Adjacency, Index, Op, Pairs, Program};
use crate::matrix::Matrix;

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
        let (Some(first), Some(second)) = (program.constant_at(first), program.constant_at(second)) else {
            return Ok(None);
        };
        let (depth, middle, rows) = (program[x].width, first.width(), planning.topology.rows(&node.rows)?);
        let cost = |depth, width| planning.costs.matmul(rows, depth, width);
        let apart = cost(middle, node.width) + if is_sole { cost(depth / blocks, middle) } else { 0.0 };
        if cost(depth, node.width) >= apart {
            return Ok(None);
        }
        let joined = match graph {
            Some(_) => joined(first, second, blocks, depth.next_multiple_of(4), (depth / blocks).next_multiple_of(4))?,
            None => joined(first, second, 1, depth, depth)?,
        };
        let joined = program.constant(joined);
        Ok(Some(match graph {
            Some(graph) => program.segment_matmul(&graph, x, joined, 1),
            None => program.matmul(x, joined),
        }))
    })
}

/// Each matrix of `first`, which takes `height` rows, times `second`. Each product takes `depth` rows.
fn joined(first: &Matrix, second: &Matrix, blocks: usize, depth: usize, height: usize) -> Result<Matrix> {
    let block_width = first.width() / blocks;
    Matrix::from_fn(first.rows() / height * depth, second.width(), |row, column| {
        let (weights, block) = (first.row(row / depth * height + row % height), row % depth / height);
        let term = |inner: usize| f64::from(weights[inner]) * f64::from(second.row(inner)[column]);
        (block * block_width..(block + 1) * block_width).map(term).sum::<f64>() as f32
    })
}
