//! `BatchNorm1d`, and PyG's wrapper `BatchNorm`: `x' = (x - mean) / √(var + ε) · γ + β`.
//!
//! Training uses the batch's statistics, and inference uses their running averages.

use super::{Build, Kind, Scope, X, Y, Z};
use crate::error::{Result, ensure};
use crate::ir::{Adjacency, Binary, Expr, Index, Reduce, Unary, Value};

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
    for (column, &variance) in scope.tensor(&name("running_var"), &[width])?.values.iter().enumerate() {
        ensure!(f64::from(variance) + eps > 0.0, "`running_var`: element {column} is {variance}, and must exceed -eps");
    }
    scope.declare(&name("num_batches_tracked"), &[])?;

    let mut operands =
        vec![scope.statistic(&name("running_mean"), width)?, scope.statistic(&name("running_var"), width)?];
    let is_affine = scope.args.flag("affine", true)?;
    if is_affine {
        operands.extend([scope.row(&name("weight"), width)?, scope.row(&name("bias"), width)?]);
    }
    if !scope.is_training() {
        let expr = (X - Y) / (Z + eps).apply(Unary::Sqrt);
        return Ok(scope.program.map(
            x,
            &operands,
            if is_affine { expr * Expr::Operand(3) + Expr::Operand(4) } else { expr },
        ));
    }
    let program = &mut *scope.program;
    let mean = program.total(Reduce::Mean, x);
    let centred = program.map(x, &[mean], X - Y);
    let squares = program.map(centred, &[], X.apply(Unary::Square));
    let (variance, deviation) = (program.total(Reduce::Mean, squares), (X + eps).apply(Unary::Sqrt));
    let out = if is_affine {
        let scale = program.map(variance, &[operands[2]], Y / deviation);
        program.map(centred, &[scale, operands[3]], X * Y + Z)
    } else {
        let scale = program.map(variance, &[], Expr::from(1.0) / deviation);
        program.map(centred, &[scale], X * Y)
    };
    let count = program.degree(&Adjacency::members(Index::All(program[x].rows.clone())));
    let count = program.spread(count, width);
    let unbiased = program.map(variance, &[count], X * Y / (Y - 1.0).join(Binary::Max, 1.0));
    track(
        scope,
        prefix,
        Statistics { mean: operands[0], variance: operands[1] },
        Statistics { mean, variance: unbiased },
    )
    .map(|()| out)
}

struct Statistics {
    mean: Value,
    variance: Value,
}

/// Moves the running mean and variance towards the batch's. Without a `momentum` they are averages of all batches.
fn track(scope: &mut Scope, prefix: &str, running: Statistics, batch: Statistics) -> Result<()> {
    let (counter, mut batches) = (format!("{prefix}num_batches_tracked"), None);
    if scope.has(&counter) && scope.learns(&counter) {
        let before = scope.statistic(&counter, 1)?;
        let after = scope.program.map(before, &[], X + 1.0);
        scope.update(&counter, after);
        batches = Some(scope.program.spread(after, scope.program[running.mean].width));
    }
    let is_average = scope.args.0.get("momentum").is_some_and(serde_json::Value::is_null);
    ensure!(batches.is_some() || !is_average, "a `momentum` of null needs the weight `{counter}`");
    let share = if is_average { Expr::from(1.0) / Z } else { scope.args.probability("momentum", 0.1)?.into() };
    for (name, running, own) in
        [("running_mean", running.mean, batch.mean), ("running_var", running.variance, batch.variance)]
    {
        let others: Vec<_> = [own].into_iter().chain(batches.filter(|_| is_average)).collect();
        let (name, next) =
            (format!("{prefix}{name}"), scope.program.map(running, &others, X + (Y - X) * share.clone()));
        if scope.learns(&name) {
            scope.update(&name, next);
        }
    }
    Ok(())
}
