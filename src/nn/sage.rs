//! `SAGEConv`: `x'ᵢ = Wₗ aggrⱼ(xⱼ) + b + Wᵣ xᵢ`. With `project`, `xⱼ` is first `relu(W xⱼ + c)`.

use super::{Kind, Scope};
use crate::error::Result;
use crate::ir::{Adjacency, Expr, Reduce, RowNorm, Unary, Value};

pub const KIND: Kind = Kind {
    name: "SAGEConv",
    arguments: &["in_channels", "out_channels", "aggr", "normalize", "root_weight", "project", "bias", "flow"],
    inputs: 1,
    build,
};

fn build(scope: &mut Scope, x: Value) -> Result<Value> {
    let args = scope.args;
    let reduce = args.message_passing(Reduce::Mean)?;
    let (from, to) = (scope.in_channels("lin_l.weight")?, args.count("out_channels", None)?);
    scope.expect_nodes(x)?;

    let mut messages = x;
    if args.flag("project", false)? {
        let (projected, bias) = (scope.project("lin.weight", x, from, from)?, scope.row("lin.bias", from)?);
        messages = scope.program.map(projected, &[bias], (Expr::Operand(0) + Expr::Operand(1)).apply(Unary::Relu));
    }
    let gathered = scope.program.spmm(&Adjacency::Edges, reduce, messages, None);
    let neighbours = scope.project("lin_l.weight", gathered, from, to)?;
    let mut out = scope.bias("lin_l.bias", neighbours)?;
    if args.flag("root_weight", true)? {
        let root = scope.project("lin_r.weight", x, from, to)?;
        out = scope.program.add(out, root);
    }
    if args.flag("normalize", false)? {
        out = scope.program.normalize(RowNorm::UnitLength, out);
    }
    Ok(out)
}
