//! `BatchNorm1d`, and PyG's wrapper `BatchNorm`: `x' = (x - mean) / √(var + ε) · γ + β`, on running statistics.

use super::{Build, Kind, Scope};
use crate::error::{Result, ensure};
use crate::ir::{Expr, Unary, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "BatchNorm1d",
        inputs: &["x"],
        arguments: &["num_features", "eps", "momentum", "affine", "track_running_stats"],
        build: Build::Rows(|scope, x| build(scope, x, "num_features", "")),
    },
    Kind {
        name: "BatchNorm",
        inputs: &["x"],
        arguments: &["in_channels", "eps", "momentum", "affine", "track_running_stats", "allow_single_element"],
        build: Build::Rows(|scope, x| build(scope, x, "in_channels", "module.")),
    },
];

fn build(scope: &mut Scope, x: Value, width_argument: &str, prefix: &str) -> Result<Value> {
    let (width, eps) = (scope.args.count(width_argument, None)?, scope.args.number("eps", 1e-5)?);
    scope.args.only("track_running_stats", &[true.into()])?;
    scope.expect_width(x, width)?;
    let name = |parameter: &str| format!("{prefix}{parameter}");
    for (column, &variance) in scope.tensor(&name("running_var"), &[width])?.iter().enumerate() {
        ensure!(f64::from(variance) + eps > 0.0, "`running_var`: element {column} is {variance}, and must exceed -eps");
    }

    let mut operands = vec![scope.row(&name("running_mean"), width)?, scope.row(&name("running_var"), width)?];
    let mut expr = (Expr::Operand(0) - Expr::Operand(1)) / (Expr::Operand(2) + eps).apply(Unary::Sqrt);
    if scope.args.flag("affine", true)? {
        operands.extend([scope.row(&name("weight"), width)?, scope.row(&name("bias"), width)?]);
        expr = expr * Expr::Operand(3) + Expr::Operand(4);
    }
    Ok(scope.program.map(x, &operands, expr))
}
