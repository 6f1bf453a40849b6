//! `GATv2Conv`: `x'ᵢ = Σⱼ αᵢⱼ Wₛ xⱼ + b` for each head, where `αᵢ = softmaxⱼ(a·leaky_relu(Wₛ xⱼ + Wₜ xᵢ + Wₑ eⱼᵢ))`.

use super::attention::Heads;
use super::{Build, Ends, Kind, Scope, X, Y};
use crate::error::{Result, ensure};
use crate::ir::{Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "GATv2Conv",
    inputs: &["x", "edge_attr"],
    arguments: &[
        "in_channels",
        "out_channels",
        "heads",
        "concat",
        "negative_slope",
        "dropout",
        "add_self_loops",
        "edge_dim",
        "fill_value",
        "bias",
        "share_weights",
        "residual",
    ],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let args = scope.args;
    let (reduce, heads, has_bias) = (args.message_passing(Reduce::Sum)?, Heads::of(scope)?, args.flag("bias", true)?);
    let leaky = Unary::LeakyRelu(args.number("negative_slope", 0.2)?);
    let from = scope.in_channels(Side::Source, "lin_l.weight")?;
    let sources = scope.linear("lin_l", ends.sources, from, heads.width(), has_bias)?;
    let targets = if args.flag("share_weights", false)? {
        scope.alias("lin_r.weight", "lin_l.weight");
        scope.alias("lin_r.bias", "lin_l.bias");
        if ends.sources == ends.targets {
            sources
        } else {
            scope.linear("lin_l", ends.targets, from, heads.width(), has_bias)?
        }
    } else {
        scope.linear(
            "lin_r",
            ends.targets,
            scope.in_channels(Side::Target, "lin_r.weight")?,
            heads.width(),
            has_bias,
        )?
    };
    let (graph, edges) = heads.edges(scope)?;
    ensure!(edges.is_some() || scope.optional(1)?.is_none(), "edge features need `edge_dim`, as in PyG");
    let vectors =
        scope.arranged("att", &[1, heads.count, heads.channels], [1, heads.width()], |_, column| Some(column))?;

    let program = &mut *scope.program;
    let (source, target) =
        (program.at_end(&graph, Side::Source, sources), program.at_end(&graph, Side::Target, targets));
    let sum = program.add(source, target);
    let sum = edges.map_or(sum, |edges| program.add(sum, edges));
    let products = program.map(sum, &[vectors], X.apply(leaky) * Y);
    let scores = program.fold(Reduce::Sum, products, heads.count);
    let attention = program.edge_softmax(&graph, scores);
    let attention = scope.dropout(attention, "dropout", 0.0)?;
    let sums = scope.program.spmm(&graph, reduce, sources, Some(attention));
    heads.finish(scope, ends, sums)
}
