//! Rewrites of a program that keep its meaning, and its binding to a graph.

mod assemble;
mod bind;
mod excerpt;
mod formulas;
mod fuse;
mod gaps;
mod gradient;
mod hoist;
mod leaves;
mod max_k;
mod narrow;
mod offload;
mod place;
mod prune;
mod recognize;
mod relations;
mod reuse;
mod rewrite;
mod shrink;
mod simplify;
pub mod split;
mod tile;
mod topology;

pub use assemble::Derived;
pub use bind::{Bound, Move};
pub use formulas::MAX_TERMS;
pub use fuse::fuse;
pub use gaps::mask_gaps;
pub use gradient::{differentiate, pull_back};
pub use offload::{Action, Eviction, Policy, Scheduled, reschedule, schedule};
pub use place::suits_sparse_features;
pub use prune::{Pruning, Source, with_arguments};
pub use reuse::BufferPool;
pub use shrink::{Shrunk, shrink};
pub use tile::{Block, Phase, TileBudget, flatten, tile};
pub use topology::{Topology, TopologyCache};

use crate::error::Result;
use crate::ir::{Adjacency, Host, Node, Op, Program, Rows};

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
    fn maxk_spmm(&self, matrix: Sparsity, k: usize, width: usize) -> f64;
    fn matmul(&self, rows: usize, depth: usize, width: usize) -> f64;
    /// A product whose left factor is MaxK's output.
    fn maxk_matmul(&self, rows: usize, k: usize, depth: usize, width: usize) -> f64;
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
    /// Whether so few rows will be wanted that nearly every edge has a source of its own.
    pub is_pruned: bool,
    pub shared: Shared,
    /// Whether a backward pass will be appended.
    pub has_gradients: bool,
}

impl Planning<'_> {
    fn runs(&self, pass: Pass) -> bool {
        !self.without.contains(&pass)
    }

    fn sparsity(&self, graph: &Adjacency) -> Result<Sparsity> {
        Ok(Sparsity { rows: self.rows(&graph.targets())?, edges: self.rows(&graph.edges())? })
    }

    /// Ranks with saved parts must make the same choices, so they plan for the whole graph, whose size all know.
    fn rows(&self, rows: &Rows) -> Result<usize> {
        match (&self.topology.graph.saved_part, rows) {
            (None, _) | (_, Rows::Fixed(_) | Rows::Graphs | Rows::Listed(_) | Rows::Repeated(_)) => {
                self.topology.rows(rows)
            }
            (Some(part), Rows::Edges(_)) => Ok(part.whole.edges),
            (Some(part), Rows::Nodes | Rows::Typed(_) | Rows::Stacked(_) | Rows::Chosen) => Ok(part.whole.nodes),
        }
    }

    fn nonzeros(&self, field: &str) -> Result<usize> {
        let graph = self.topology.graph;
        let of_all_parts = graph.saved_part.as_ref().and_then(|part| part.nonzeros.get(field).copied());
        of_all_parts.map_or_else(|| Ok(graph.stored_field(field)?.nonzeros()), Ok)
    }

    /// The cost of summing `x` from its compact form, which is infinite if it has none.
    fn maxk_spmm(&self, matrix: Sparsity, x: &Node) -> f64 {
        match x.op {
            Op::MaxK(k, _) | Op::Masked { k, .. } if self.runs(Pass::CompactMaxK) => {
                self.costs.maxk_spmm(matrix, k, x.width)
            }
            _ => f64::INFINITY,
        }
    }
}

/// Returns the cheapest equivalent of `program` for this graph, with the graph's data attached.
///
/// `extend` sees the program in its cheapest order and before any fusion, which is where gradients are taken.
pub fn optimize(
    program: &Program,
    planning: &Planning,
    extend: impl FnOnce(Program) -> Result<Program>,
) -> Result<Bound> {
    // What a requirement rules out would fail later, with a message that does not name the cause.
    planning.topology.require(&program.requirements)?;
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
    Bound::within(lower(&narrow::narrow(program, planning)?, planning)?, planning.topology)
}

/// Leaves only the operations that back ends have kernels for.
fn lower(program: &Program, planning: &Planning) -> Result<Program> {
    fuse(&simplify::share(&max_k::lower(&gradient::share_attention_sums(program)?, planning)?)?)
}

#[cfg(test)]
mod tests;
