//! `Linear`: `X' = X Wᵀ + b`.

use super::{Build, Kind, Scope};
use crate::error::Result;
use crate::ir::Value;

pub const KIND: Kind = Kind {
    name: "Linear",
    inputs: &["x"],
    arguments: &["in_features", "out_features", "bias"],
    build: Build::Rows(build),
};

fn build(scope: &mut Scope, x: Value) -> Result<Value> {
    let (from, to) = (scope.args.count("in_features", None)?, scope.args.count("out_features", None)?);
    let projected = scope.project("weight", x, from, to)?;
    scope.bias(projected)
}
