//! `GCN2Conv`: `X' = ((1 - α) Â X + α X₀) ((1 - β) I + β W)`, where `β = ln(θ / layer + 1)`.

use super::propagation::usual_step;
use super::{Build, Ends, Kind, Scope, X, Y};
use crate::error::{Result, ensure};
use crate::ir::Value;

pub const KIND: Kind = Kind {
    name: "GCN2Conv",
    inputs: &["x", "x_0", "edge_weight"],
    arguments: &["channels", "alpha", "theta", "layer", "shared_weights", "cached", "add_self_loops", "normalize"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, x, first) = (scope.args, ends.single()?, scope.required(1)?);
    let (width, alpha) = (args.count("channels", None)?, args.required_number("alpha")?);
    let beta = match args.is_none("theta") && args.is_none("layer") {
        true => 1.0,
        false => (args.required_number("theta")? / args.count("layer", None)? as f64).ln_1p(),
    };
    ensure!(beta.is_finite(), "`theta` over `layer` must exceed -1");
    scope.expect_rows(first, &ends.graph.targets())?;
    [x, first].into_iter().try_for_each(|input| scope.expect_width(input, width))?;

    let spread = usual_step(scope, 2)?.apply(scope, x);
    let mix = |scope: &mut Scope, x: Value, name: &str, share: f64| {
        let terms =
            [scope.matrix(name, width, width)?, scope.constant(width, width, |row, column| (row == column).into())?];
        let weights = scope.program.map_weights(&terms, (X * beta + Y * (1.0 - beta)) * share)?;
        let weights = scope.program.as_factor(weights)?;
        Ok(scope.program.matmul(x, weights))
    };
    if args.flag("shared_weights", true)? {
        let sum = scope.program.map(spread, &[first], X * (1.0 - alpha) + Y * alpha);
        return mix(scope, sum, "weight1", 1.0);
    }
    let (spread, first) = (mix(scope, spread, "weight1", 1.0 - alpha)?, mix(scope, first, "weight2", alpha)?);
    Ok(scope.program.add(spread, first))
}
