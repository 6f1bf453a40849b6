//! Global pooling: `r_g = reduce(xᵢ)` over the nodes `i` of each graph `g` of a batch.

use super::{Kind, Scope};
use crate::error::Result;
use crate::ir::{Adjacency, Reduce, Value};

pub const KINDS: &[Kind] = &[
    Kind { name: "global_add_pool", arguments: &[], inputs: 1, build: |scope, x| pool(scope, x, Reduce::Sum) },
    Kind { name: "global_mean_pool", arguments: &[], inputs: 1, build: |scope, x| pool(scope, x, Reduce::Mean) },
    Kind { name: "global_max_pool", arguments: &[], inputs: 1, build: |scope, x| pool(scope, x, Reduce::Max) },
];

fn pool(scope: &mut Scope, x: Value, reduce: Reduce) -> Result<Value> {
    scope.expect_nodes(x)?;
    Ok(scope.program.spmm(&Adjacency::Pool, reduce, x, None))
}
