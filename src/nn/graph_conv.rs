//! `GraphConv`: `x'ᵢ = W₁ xᵢ + W₂ aggrⱼ(eⱼᵢ xⱼ) + b`.

use super::gcn::Step;
use super::{Build, Ends, Kind, Scope};
use crate::error::Result;
use crate::ir::{Side, Value};

pub const KIND: Kind = Kind {
    name: "GraphConv",
    inputs: &["x", "edge_weight"],
    arguments: &["in_channels", "out_channels", "bias"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (to, has_bias) = (scope.args.count("out_channels", None)?, scope.args.flag("bias", true)?);
    let gathered = Step::new(scope, 1, false, None)?.apply(scope, ends.sources);
    let neighbours =
        scope.linear("lin_rel", gathered, scope.in_channels(Side::Source, "lin_rel.weight")?, to, has_bias)?;
    let root =
        scope.project("lin_root.weight", ends.targets, scope.in_channels(Side::Target, "lin_root.weight")?, to)?;
    Ok(scope.program.add(neighbours, root))
}
