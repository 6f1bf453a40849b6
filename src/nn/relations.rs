//! What the relational layers share: a matrix for each relation, and the product of each edge's row with its relation's
//! matrix.

use std::sync::Arc;

use super::Scope;
use super::embedding::index_of;
use crate::error::{Place, Result, ensure, error};
use crate::ir::{Adjacency, Index, Pairs, Value};

/// Each relation's matrix, in the form that a segment product takes.
pub struct Matrices {
    pub weights: Value,
    pub blocks: usize,
}

/// The shape of `count` block-diagonal matrices, each of which has `blocks` blocks of `depth` by `width`.
pub struct BlockShape {
    pub count: usize,
    pub blocks: usize,
    pub depth: usize,
    pub width: usize,
}

/// The names of a layer's weights for basis decomposition.
#[derive(Clone, Copy)]
pub struct BasisNames {
    pub coefficients: &'static str,
    pub bases: &'static str,
}

impl Matrices {
    /// Builds the matrices from the elements of `all`. `pick` takes a matrix, a block, a row and a column, and returns
    /// an element's index.
    pub fn new(
        scope: &mut Scope,
        all: Value,
        BlockShape { count, blocks, depth, width }: BlockShape,
        pick: impl Fn(usize, usize, usize, usize) -> usize,
    ) -> Result<Self> {
        // Kernels take whole vectors, so smaller blocks are joined, with zeros between them.
        let is_whole = |joined: &usize| {
            blocks.is_multiple_of(*joined) && [depth, width].iter().all(|size| (size * joined).is_multiple_of(4))
        };
        let joined = (1..blocks).find(is_whole).unwrap_or(blocks);
        let height = (joined * depth).next_multiple_of(4);
        let weights = scope.program.arrange(all, [count.saturating_mul(height), blocks * width], |row, column| {
            let (block, inner) = (column / width, row % height);
            (inner / depth == block % joined).then(|| pick(row / height, block, inner % depth, column % width))
        })?;
        Ok(Self { weights, blocks: blocks / joined })
    }

    /// Reads the layer's matrices, which its arguments make full, block-diagonal, or mixed from bases.
    pub fn of_layer(scope: &mut Scope, names: BasisNames, from: usize, to: usize) -> Result<Self> {
        let count = scope.args.count("num_relations", None)?;
        if let Some(blocks) = scope.args.optional_count("num_blocks")? {
            ensure!(scope.args.is_none("num_bases"), "`num_bases` and `num_blocks` exclude each other, as in PyG");
            ensure!(
                from.is_multiple_of(blocks) && to.is_multiple_of(blocks),
                "{blocks} blocks cannot share {from} × {to} weights equally"
            );
            let (depth, width) = (from / blocks, to / blocks);
            let all = stacked(scope, "weight", &[count, blocks, depth, width])?;
            return Self::new(scope, all, BlockShape { count, blocks, depth, width }, |matrix, block, row, column| {
                ((matrix * blocks + block) * depth + row) * width + column
            });
        }
        let all = whole(scope, names, from, to)?;
        Self::new(scope, all, BlockShape { count, blocks: 1, depth: from, width: to }, |matrix, _, row, column| {
            (matrix * from + row) * to + column
        })
    }

    /// For each edge, multiplies the row of `x` that `nodes` selects by the matrix of the edge's relation.
    pub fn per_edge(&self, scope: &mut Scope, nodes: Index, relations: &Index, x: Value) -> Value {
        let pairs = Arc::new(Pairs { nodes, relations: relations.clone(), compact: false });
        let products = scope.program.segment_matmul(&Adjacency::Pairs(pairs.clone()), x, self.weights, self.blocks);
        scope.program.gather(Index::Pair(pairs), products)
    }
}

/// A parameter's matrices, one below the other.
pub fn stacked(scope: &mut Scope, name: &str, shape: &[usize]) -> Result<Value> {
    let (width, above) = shape.split_last().map_or((1, &[][..]), |(&width, above)| (width, above));
    let rows = above.iter().fold(1, |rows: usize, size| rows.saturating_mul(*size));
    scope.arranged(name, shape, [rows, width], |row, column| Some(row * width + column))
}

/// Like [`stacked`], for each relation's full matrix, which may be mixed from bases.
pub fn whole(scope: &mut Scope, names: BasisNames, from: usize, to: usize) -> Result<Value> {
    let (count, size) = (scope.args.count("num_relations", None)?, from.saturating_mul(to));
    let Some(mixed) = scope.args.optional_count("num_bases")? else {
        return stacked(scope, "weight", &[count, from, to]);
    };
    let shares = scope.matrix(names.coefficients, count, mixed)?;
    let bases = scope.arranged(names.bases, &[mixed, from, to], [mixed, size], |basis, at| Some(basis * size + at))?;
    let side_by_side = scope.program.multiply_weights(shares, bases)?;
    scope.program.arrange(side_by_side, [count * from, to], |row, column| [row * to + column])
}

/// Each edge's relation, from the layer's second input.
pub fn edge_types(scope: &Scope) -> Result<Index> {
    let types =
        scope.edge_input(1)?.ok_or_else(|| error!(Input, "`inputs`: expected `edge_type` second, found nothing"))?;
    index_of(scope, types, scope.args.count("num_relations", None)?).at("edge types")
}

/// The edges that share a relation and a target.
pub fn neighbourhoods(graph: &Adjacency, relations: &Index) -> Arc<Pairs> {
    Arc::new(Pairs { nodes: graph.end(crate::ir::Side::Target), relations: relations.clone(), compact: true })
}
