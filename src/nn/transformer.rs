//! `TransformerConv`: `x'ᵢ = W xᵢ + Σⱼ αᵢⱼ (vⱼ + Wₑ eⱼᵢ)` for each head, where `αᵢ = softmaxⱼ(qᵢ·(kⱼ + Wₑ eⱼᵢ) / √d)`.
//!
//! With `beta`, a learned gate weighs the first term against the sum.

use super::attention::Heads;
use super::{Build, Ends, Kind, Scope, X, Y, Z};
use crate::error::{Result, ensure};
use crate::ir::{EdgeFunction, Expr, Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "TransformerConv",
    inputs: &["x", "edge_attr"],
    arguments: &[
        "in_channels",
        "out_channels",
        "heads",
        "concat",
        "beta",
        "dropout",
        "edge_dim",
        "bias",
        "root_weight",
    ],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, graph) = (scope.args, &ends.graph);
    let (reduce, heads, has_bias) = (args.message_passing(Reduce::Sum)?, Heads::of(scope)?, args.flag("bias", true)?);
    let mut project = |name: &str, side: Side, x: Value| {
        // In older releases `bias` governed only the skip connection.
        let has_bias = has_bias || scope.has(&format!("{name}.bias"));
        scope.linear(name, x, scope.in_channels(side, &format!("{name}.weight"))?, heads.width(), has_bias)
    };
    let queries = project("lin_query", Side::Target, ends.targets)?;
    let (keys, values) =
        (project("lin_key", Side::Source, ends.sources)?, project("lin_value", Side::Source, ends.sources)?);
    let queries = scope.program.map(queries, &[], X / (heads.channels as f64).sqrt());
    let (features, edge_dim) = (scope.edge_input(1)?, args.optional_count("edge_dim")?);
    ensure!(features.is_some() == edge_dim.is_some(), "`edge_dim` and an input of edge features need each other");

    let sums = if let Some((features, from)) = features.zip(edge_dim) {
        let edges = scope.project("lin_edge.weight", features, from, heads.width())?;
        let program = &mut *scope.program;
        let (query, key) = (program.at_end(graph, Side::Target, queries), program.at_end(graph, Side::Source, keys));
        let products = program.map(query, &[key, edges], X * (Y + Z));
        let scores = program.fold(Reduce::Sum, products, heads.count);
        let attention = program.edge_softmax(graph, scores);
        let (attention, program) = (scope.dropout(attention, "dropout", 0.0)?, &mut *scope.program);
        let (value, attention) =
            (program.at_end(graph, Side::Source, values), program.spread(attention, heads.width()));
        let messages = program.map(value, &[edges, attention], (X + Y) * Z);
        program.scatter(graph, reduce, messages)
    } else {
        let scores = scope.program.sddmm(graph, EdgeFunction::Dot { heads: heads.count }, keys, queries);
        let attention = scope.program.edge_softmax(graph, scores);
        let attention = scope.dropout(attention, "dropout", 0.0)?;
        scope.program.spmm(graph, reduce, values, Some(attention))
    };
    let out = heads.join(scope, sums)?;
    skip(scope, ends.targets, out, has_bias)
}

fn skip(scope: &mut Scope, x: Value, out: Value, has_bias: bool) -> Result<Value> {
    let (width, is_gated) = (scope.program[out].width, scope.args.flag("beta", false)?);
    if !scope.args.flag("root_weight", true)? {
        return scope.declare_linear("lin_skip", scope.program[x].width, width, has_bias).map(|()| out);
    }
    let root = scope.linear("lin_skip", x, scope.in_channels(Side::Target, "lin_skip.weight")?, width, has_bias)?;
    if !is_gated {
        return Ok(scope.program.add(out, root));
    }
    let difference = scope.program.map(out, &[root], X - Y);
    let all = scope.program.concat(&[out, root, difference]);
    let score = scope.project("lin_beta.weight", all, 3 * width, 1)?;
    let gate = scope.program.map(score, &[], X.apply(Unary::Sigmoid));
    let gate = scope.program.spread(gate, width);
    Ok(scope.program.map(out, &[root, gate], Z * Y + (Expr::from(1.0) - Z) * X))
}
