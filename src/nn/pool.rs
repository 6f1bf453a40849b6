//! Global pooling: `r_g = reduce(xᵢ)` over the nodes `i` of each graph `g` of a batch.

use super::{Build, Kind, Scope};
use crate::error::Result;
use crate::ir::{Index, Reduce, Value};

const fn kind(name: &'static str, build: fn(&mut Scope, Value) -> Result<Value>) -> Kind {
    Kind { name, inputs: &["x"], arguments: &[], build: Build::Rows(build) }
}

pub const KINDS: &[Kind] = &[
    kind("global_add_pool", |scope, x| pool(scope, x, Reduce::Sum)),
    kind("global_mean_pool", |scope, x| pool(scope, x, Reduce::Mean)),
    kind("global_max_pool", |scope, x| pool(scope, x, Reduce::Max)),
];

pub fn pool(scope: &mut Scope, x: Value, reduce: Reduce) -> Result<Value> {
    scope.expect_nodes(x)?;
    Ok(scope.program.group(Index::Batch(scope.program[x].rows.clone()), reduce, x))
}
