//! Powers of GCN's normalised adjacency `Â`.
//!
//! `SGConv`: `X' = Âᴷ X Wᵀ + b`. `APPNP`: `K` times `X ← (1 - α) Â X + α X₀`. `LGConv`: `X' = Â X`, without loops.

use super::gcn::Step;
use super::{Build, Ends, Kind, Scope, X, Y};
use crate::error::{Result, ensure};
use crate::ir::{Side, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "SGConv",
        inputs: &["x", "edge_weight"],
        arguments: &["in_channels", "out_channels", "K", "cached", "add_self_loops", "bias"],
        build: Build::Conv(simplified),
    },
    Kind {
        name: "APPNP",
        inputs: &["x", "edge_weight"],
        arguments: &["K", "alpha", "dropout", "cached", "add_self_loops", "normalize"],
        build: Build::Conv(personalized),
    },
    Kind {
        name: "LGConv",
        inputs: &["x", "edge_weight"],
        arguments: &["normalize"],
        build: Build::Conv(|scope, ends| {
            let step = Step::new(scope, 1, scope.args.flag("normalize", true)?, None)?;
            Ok(step.apply(scope, ends.single()?))
        }),
    },
];

/// The step of a layer that normalises and adds loops unless its arguments say otherwise.
pub fn usual_step(scope: &mut Scope, weights_at: usize) -> Result<Step> {
    let loop_weight = scope.args.flag("add_self_loops", true)?.then_some(1.0);
    Step::new(scope, weights_at, scope.args.flag("normalize", true)?, loop_weight)
}

fn simplified(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, step, mut x) = (scope.args, usual_step(scope, 1)?, ends.single()?);
    let (from, to) = (scope.in_channels(Side::Source, "lin.weight")?, args.count("out_channels", None)?);
    // The passes move a linear map across one hop only, so this layer chooses the order itself.
    let maps_first = step.reduce.is_linear() && to < from;
    if maps_first {
        x = scope.project("lin.weight", x, from, to)?;
    }
    for _ in 0..args.steps("K", Some(1))? {
        x = step.apply(scope, x);
    }
    if !maps_first {
        x = scope.project("lin.weight", x, from, to)?;
    }
    if args.flag("bias", true)? { scope.shift("lin.bias", x, to) } else { Ok(x) }
}

fn personalized(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (alpha, mut step, start) = (scope.args.required_number("alpha")?, usual_step(scope, 1)?, ends.single()?);
    let chance = scope.args.probability("dropout", 0.0)?;
    ensure!(step.weights.is_some() || chance == 0.0 || !scope.is_training(), "`dropout` needs edge weights, as in PyG");
    (0..scope.args.steps("K", None)?).try_fold(start, |x, _| {
        // As in PyG, an edge that one hop drops stays dropped in later hops.
        step.weights = step.weights.map(|weights| scope.dropout(weights, "dropout", 0.0)).transpose()?;
        let spread = step.apply(scope, x);
        Ok(scope.program.map(spread, &[start], X * (1.0 - alpha) + Y * alpha))
    })
}
