//! `TAGConv`: `X' = Σₖ (D^-1/2 A D^-1/2)ᵏ X Wₖᵀ + b`, for `k` from 0 to `K`.

use super::gcn::Step;
use super::{Build, Ends, Kind, Scope};
use crate::error::Result;
use crate::ir::{Side, Value};

pub const KIND: Kind = Kind {
    name: "TAGConv",
    inputs: &["x", "edge_weight"],
    arguments: &["in_channels", "out_channels", "K", "bias", "normalize"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (step, mut hops) = (Step::new(scope, 1, scope.args.flag("normalize", true)?, None)?, vec![ends.single()?]);
    for hop in 0..scope.args.steps("K", Some(3))? {
        hops.push(step.apply(scope, hops[hop]));
    }
    mix(scope, &hops)
}

/// Sums a separate linear map of each of `hops`, and the bias. `hops` must not be empty.
pub fn mix(scope: &mut Scope, hops: &[Value]) -> Result<Value> {
    let (from, to) = (scope.in_channels(Side::Source, "lins.0.weight")?, scope.args.count("out_channels", None)?);
    let mut total = scope.project("lins.0.weight", hops[0], from, to)?;
    for (hop, &x) in hops.iter().enumerate().skip(1) {
        let mapped = scope.project(&format!("lins.{hop}.weight"), x, from, to)?;
        total = scope.program.add(mapped, total);
    }
    scope.bias(total)
}
