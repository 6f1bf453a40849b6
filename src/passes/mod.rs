//! Rewrites of a program that keep its meaning, and its binding to a graph.

mod bind;
mod fuse;
mod place;
mod rewrite;
mod simplify;

pub use bind::Bound;
pub use fuse::fuse;
pub use place::{Costs, Sparsity};

use crate::error::Result;
use crate::graph::Graph;
use crate::ir::Program;

/// The cheapest equivalent of `program` for this graph, with the graph's data attached.
pub fn optimize(program: &Program, graph: &Graph, costs: &dyn Costs) -> Result<Bound> {
    let program = simplify::simplify(program)?;
    let program = place::place_linear_maps(&program, graph, costs)?;
    let program = place::use_sparse_features(&program, graph, costs)?;
    Bound::new(fuse(&program)?, graph)
}

#[cfg(test)]
mod tests;
