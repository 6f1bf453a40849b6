//! `SAGEConv`: `x'ᵢ = Wₗ aggrⱼ(xⱼ) + b + Wᵣ xᵢ`. With `project`, `xⱼ` is first `relu(W xⱼ + c)`.

use super::{Build, Ends, Kind, Scope, X};
use crate::error::Result;
use crate::ir::{Reduce, RowNorm, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "SAGEConv",
    inputs: &["x"],
    arguments: &["in_channels", "out_channels", "normalize", "root_weight", "project", "bias"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let args = scope.args;
    let reduce = args.message_passing(Reduce::Mean)?;
    let (from, to) = (scope.in_channels(Side::Source, "lin_l.weight")?, args.count("out_channels", None)?);

    let mut messages = ends.sources;
    if args.flag("project", false)? {
        let projected = scope.linear("lin", messages, from, from, true)?;
        messages = scope.program.map(projected, &[], X.apply(Unary::Relu));
    }
    let gathered = scope.program.spmm(&ends.graph, reduce, messages, None);
    let mut out = scope.linear("lin_l", gathered, from, to, args.flag("bias", true)?)?;
    if args.flag("root_weight", true)? {
        let root = scope.project("lin_r.weight", ends.targets, scope.in_channels(Side::Target, "lin_r.weight")?, to)?;
        out = scope.program.add(out, root);
    }
    if args.flag("normalize", false)? {
        out = scope.program.normalize(RowNorm::UnitLength, out);
    }
    Ok(out)
}
