//! Rewrites of a program that keep its meaning, and its binding to a graph.

mod access;
mod assemble;
mod bind;
mod excerpt;
mod formulas;
mod fuse;
mod gaps;
mod gradient;
mod hoist;
mod max_k;
mod offload;
mod place;
mod prune;
mod recognize;
mod relations;
mod rewrite;
mod shrink;
mod simplify;
pub mod split;
mod tile;
mod topology;

pub use assemble::Derived;
pub use bind::{Bound, Move};
pub use excerpt::Read;
pub use formulas::MAX_TERMS;
pub use fuse::fuse;
pub use gaps::mask_gaps;
pub use gradient::differentiate;
pub use offload::{Absence, Action, Fate, Visit, itinerary, reschedule};
pub use prune::{Pruning, Source, with_arguments};
pub use shrink::Cuts;
pub use tile::{Block, Misfit, Phase, Room, flatten, tile};
pub use topology::Topology;

use crate::error::Result;
use crate::ir::{Adjacency, Node, Op, Program, Rows};

/// Each round can open the way for another: a split product's parts move ahead of their gathers, and so on.
const MOST_ROUNDS: usize = 8;

/// A rewrite that can be switched off, to measure it or to rule it out. Results agree either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// Multiplies each node once for each relation that it has, and not once for each edge.
    Compaction,
    /// Multiplies weights by attention vectors, or by other weights, ahead of time.
    LinearReordering,
    /// Aggregates MaxK's output from its kept values and their columns.
    CompactMaxK,
}

#[derive(Clone, Copy)]
pub struct Sparsity {
    pub rows: usize,
    pub edges: usize,
}

/// Rough times, in any one unit, for choosing between equivalent programs.
pub trait Costs {
    fn spmm(&self, matrix: Sparsity, width: usize) -> f64;
    /// An SpMM of rows that are stored as `k` values and their columns.
    fn kept_spmm(&self, matrix: Sparsity, k: usize, width: usize) -> f64;
    fn matmul(&self, rows: usize, depth: usize, width: usize) -> f64;
}

/// How several devices will share a program's features.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shared {
    Not,
    ByRows,
    /// They stay dense, however many are zero.
    ByColumns,
}

pub struct Planning<'a> {
    pub topology: &'a Topology<'a>,
    pub costs: &'a dyn Costs,
    pub without: &'a [Pass],
    pub cuts: Cuts,
    /// Whether so few rows will be wanted that nearly every edge has a source of its own.
    pub is_pruned: bool,
    pub shared: Shared,
}

impl Planning<'_> {
    fn runs(&self, pass: Pass) -> bool {
        !self.without.contains(&pass)
    }

    fn sparsity(&self, graph: &Adjacency) -> Result<Sparsity> {
        let csr = self.topology.csr(graph)?;
        Ok(Sparsity { rows: self.agreed(csr.rows())?, edges: self.agreed(csr.edges())? })
    }

    fn rows(&self, rows: &Rows) -> Result<usize> {
        self.agreed(self.topology.rows(rows)?)
    }

    /// Ranks with saved parts must make the same choices, so they plan for their sum.
    fn agreed(&self, count: usize) -> Result<usize> {
        self.topology.graph.piece.as_ref().map_or(Ok(count), |piece| piece.total(count))
    }

    /// The cost of summing `x` from its compact form, which is infinite if it has none.
    fn kept_spmm(&self, matrix: Sparsity, x: &Node) -> f64 {
        match x.op {
            Op::MaxK(k, _) | Op::Masked { k, .. } if self.runs(Pass::CompactMaxK) => {
                self.costs.kept_spmm(matrix, k, x.width)
            }
            _ => f64::INFINITY,
        }
    }
}

/// The cheapest equivalent of `program` for this graph, with the graph's data attached.
pub fn optimize(program: &Program, planning: &Planning) -> Result<Bound> {
    optimize_extended(program, planning, Ok)
}

/// `extend` sees the program in its cheapest order and before any fusion, which is where gradients are taken.
pub fn optimize_extended(
    program: &Program,
    planning: &Planning,
    extend: impl FnOnce(Program) -> Result<Program>,
) -> Result<Bound> {
    let mut program = simplify::share(program)?;
    if planning.runs(Pass::Compaction) {
        program = relations::compact(&program)?;
    }
    for _ in 0..MOST_ROUNDS {
        let mut next = hoist::hoist(&program, planning)?;
        if planning.runs(Pass::LinearReordering) {
            next = relations::reorder(&next, planning)?;
        }
        if std::mem::replace(&mut program, next).nodes == program.nodes {
            break;
        }
    }
    let program = recognize::recognize(&simplify::share(&mask_gaps(&program)?)?)?;
    let program = place::place_linear_maps(&simplify::fold_scales(&program)?, planning)?;
    let program = extend(place::use_sparse_features(&program, planning)?)?;
    Bound::within(lower(&program, planning)?, planning.topology)
}

/// Leaves only the operations that back ends have kernels for.
fn lower(program: &Program, planning: &Planning) -> Result<Program> {
    let program = simplify::share(&max_k::lower(&gradient::lower_dropped_attention(program)?, planning)?)?;
    fuse(&shrink::shrink(&program, planning.topology, planning.cuts)?)
}

#[cfg(test)]
mod tests;
