//! `GATConv`: `x'ᵢ = Σⱼ αᵢⱼ W xⱼ + b` for each head, where `αᵢ = softmaxⱼ(leaky_relu(aₛ·W xⱼ + aₜ·W xᵢ + aₑ·Wₑ eⱼᵢ))`.

use super::attention::Heads;
use super::{Build, Ends, Kind, Scope, X, Y, Z};
use crate::error::Result;
use crate::ir::{EdgeFunction, Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "GATConv",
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
        "residual",
    ],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (reduce, heads) = (scope.args.message_passing(Reduce::Sum)?, Heads::of(scope)?);
    let leaky = Unary::LeakyRelu(scope.args.number("negative_slope", 0.2)?);
    let is_paired = scope.args.0.get("in_channels").is_some_and(serde_json::Value::is_array);
    let names = if is_paired { ["lin_src.weight", "lin_dst.weight"] } else { ["lin.weight"; 2] };
    let sources = scope.project(names[0], ends.sources, scope.in_channels(Side::Source, names[0])?, heads.width())?;
    let targets = match is_paired || ends.sources != ends.targets {
        true => scope.project(names[1], ends.targets, scope.in_channels(Side::Target, names[1])?, heads.width())?,
        false => sources,
    };
    let (source_scores, target_scores) =
        (score(scope, "att_src", sources, heads)?, score(scope, "att_dst", targets, heads)?);

    let (graph, edges) = heads.edges(scope)?;
    if let (None, Some(from)) = (edges, scope.args.optional_count("edge_dim")?) {
        scope.declare_linear("lin_edge", from, heads.width(), false)?;
        scope.declare("att_edge", &[1, heads.count, heads.channels])?;
    }
    let edge_scores = edges.map(|edges| score(scope, "att_edge", edges, heads)).transpose()?;
    let program = &mut *scope.program;
    let scores = match edge_scores {
        Some(edge_scores) => {
            let ends = [
                program.at_end(&graph, Side::Source, source_scores),
                program.at_end(&graph, Side::Target, target_scores),
            ];
            program.map(edge_scores, &ends, (Y + Z + X).apply(leaky))
        }
        None => {
            let sums = program.sddmm(&graph, EdgeFunction::Add, source_scores, target_scores);
            program.map(sums, &[], X.apply(leaky))
        }
    };
    let attention = program.edge_softmax(&graph, scores);
    let attention = scope.dropout(attention, "dropout", 0.0)?;
    let sums = scope.program.spmm(&graph, reduce, sources, Some(attention));
    heads.finish(scope, ends, sums)
}

/// Each head's dot product with its attention vector, as one product with a block-diagonal matrix.
fn score(scope: &mut Scope, name: &str, x: Value, heads: Heads) -> Result<Value> {
    let own = |row: usize, head: usize| (row / heads.channels == head).then_some(row);
    let blocks = scope.arranged(name, &[1, heads.count, heads.channels], [heads.width(), heads.count], own)?;
    Ok(scope.program.matmul(x, blocks))
}
