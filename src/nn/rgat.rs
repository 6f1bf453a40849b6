//! `RGATConv`: `x'ᵢ = Σⱼ αᵢⱼ xⱼ Wᵣ + b` for each head, where `r` is the edge's relation and `α` is a softmax of
//! `leaky_relu(xᵢ Wᵣ Q + xⱼ Wᵣ K + eⱼᵢ Wₑ E)`, or of the product of those terms.
//!
//! The softmax is over all of a node's edges, or over each relation's. `mod` then lets the degree count.

use super::attention::Heads;
use super::relations::{BasisNames, Matrices, edge_types, neighbourhoods};
use super::{Build, Ends, Kind, Scope, X, Y, Z, columns};
use crate::error::{Result, ensure, error};
use crate::ir::{Binary, Expr, Index, Reduce, Side, Unary, Value};

const BASES: BasisNames = BasisNames { coefficients: "att", bases: "basis" };

pub const KIND: Kind = Kind {
    name: "RGATConv",
    inputs: &["x", "edge_type", "edge_attr"],
    arguments: &[
        "in_channels",
        "out_channels",
        "num_relations",
        "num_bases",
        "num_blocks",
        "mod",
        "attention_mechanism",
        "attention_mode",
        "heads",
        "dim",
        "concat",
        "negative_slope",
        "dropout",
        "edge_dim",
        "bias",
    ],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, graph, relations) = (scope.args, &ends.graph, edge_types(scope)?);
    let (reduce, heads, from) =
        (args.message_passing(Reduce::Sum)?, Heads::of(scope)?, args.count("in_channels", None)?);
    [ends.sources, ends.targets].into_iter().try_for_each(|x| scope.expect_width(x, from))?;
    let matrices = Matrices::of_layer(scope, BASES, from, heads.width())?;
    let sources = matrices.per_edge(scope, graph.end(Side::Source), &relations, ends.sources);
    let targets = matrices.per_edge(scope, graph.end(Side::Target), &relations, ends.targets);
    let scores = scores(scope, heads, sources, targets)?;
    let is_across = args.choice("attention_mechanism", &["across-relation", "within-relation"])? == "across-relation";
    let groups = if is_across { graph.end(Side::Target) } else { Index::Pair(neighbourhoods(graph, &relations)) };
    let attention = match args.text_or_none("mod", "")? {
        Some("f-additive") => {
            // PyG adds 1 only to weights that have not underflowed, which in f32 they do below 2⁻¹⁵⁰.
            let (gaps, sums) = gaps_and_sums(scope, &groups, scores);
            let is_positive = Expr::from(-150.0 * std::f64::consts::LN_2).join(Binary::Less, X - Y.apply(Unary::Log));
            scope.program.map(gaps, &[sums], X.apply(Unary::Exp) / Y + is_positive)
        }
        _ if is_across => scope.program.edge_softmax(graph, scores),
        _ => {
            let (gaps, sums) = gaps_and_sums(scope, &groups, scores);
            scope.program.map(gaps, &[sums], X.apply(Unary::Exp) / Y)
        }
    };

    // Each head has `dim` attentions, and its values count once for each.
    let wide = Heads { channels: args.count("dim", Some(1))? * heads.channels, ..heads };
    let repeated = (0..wide.width()).map(|column| column / wide.channels * heads.channels + column % heads.channels);
    let values = columns::choose(scope, sources, &repeated.collect::<Vec<_>>())?;
    let messages = messages(scope, heads.channels, values, attention)?;
    let sums = scope.program.scatter(graph, reduce, messages);
    let out = wide.join(scope, sums)?;
    scope.bias(out)
}

fn scores(scope: &mut Scope, heads: Heads, sources: Value, targets: Value) -> Result<Value> {
    let (args, width) = (scope.args, heads.width());
    let modes = ["additive-self-attention", "multiplicative-self-attention"];
    let (is_additive, dim) = (args.choice("attention_mode", &modes)? == modes[0], args.count("dim", Some(1))?);
    ensure!(dim == 1 || !is_additive, "`dim` above 1 needs multiplicative attention, as in PyG");
    let (count, join) = (heads.count.saturating_mul(dim), if is_additive { X + Y } else { X * Y });
    let (queries, keys) = (scope.times(targets, "q", width, count)?, scope.times(sources, "k", width, count)?);
    let mut scores = scope.program.map(queries, &[keys], join.clone());
    if let Some(features) = scope.edge_input(2)? {
        let mapped = scope.project("lin_edge.weight", features, args.count("edge_dim", None)?, width)?;
        let own = scope.times(mapped, "e", width, count)?;
        scores = scope.program.map(scores, &[own], join);
    }
    let leaky = Unary::LeakyRelu(args.number("negative_slope", 0.2)?);
    Ok(if is_additive { scope.program.map(scores, &[], X.apply(leaky)) } else { scores })
}

/// For each edge, how far its score is below its group's largest, and the denominator of that group's softmax.
fn gaps_and_sums(scope: &mut Scope, groups: &Index, scores: Value) -> (Value, Value) {
    let program = &mut *scope.program;
    let largest = program.group(groups.clone(), Reduce::Max, scores);
    let largest = program.gather(groups.clone(), largest);
    let gaps = program.map(scores, &[largest], X - Y);
    let powers = program.map(gaps, &[], X.apply(Unary::Exp));
    let sums = program.group(groups.clone(), Reduce::Sum, powers);
    (gaps, program.gather(groups.clone(), sums))
}

fn messages(scope: &mut Scope, channels: usize, values: Value, mut attention: Value) -> Result<Value> {
    // PyG stores these whatever `mod` is.
    scope.declare("w", &[channels])?;
    [("l1", 1), ("b1", 1), ("l2", channels), ("b2", 1)]
        .into_iter()
        .try_for_each(|(name, rows)| scope.declare(name, &[rows, channels]))?;
    let (graph, width) = (scope.graph.clone(), scope.program[values].width);
    let (degree, in_each_head) = (scope.program.degree(&graph), (0..width).map(|column| column % channels));
    let change = scope.args.text_or_none("mod", "")?.unwrap_or("");
    if change == "f-scaled" {
        let degree = scope.program.at_end(&graph, Side::Target, degree);
        let degree = scope.program.spread(degree, scope.program[attention].width);
        attention = scope.program.map(attention, &[degree], X * Y);
    }
    if change.is_empty() {
        attention = scope.dropout(attention, "dropout", 0.0)?;
    }
    let attention = scope.program.spread(attention, width);
    match change {
        "" | "f-additive" | "f-scaled" => Ok(scope.program.map(values, &[attention], X * Y)),
        "additive" => {
            let shares = scope.arranged("w", &[channels], [1, width], |_, column| Some(column % channels))?;
            Ok(scope.program.map(values, &[attention, shares], X * (Y + Z)))
        }
        "scaled" => {
            let hidden = scope.times(degree, "l1", 1, channels)?;
            let hidden = scope.shift("b1", hidden, channels)?;
            let hidden = scope.program.map(hidden, &[], X.apply(Unary::Relu));
            let scales = scope.times(hidden, "l2", channels, channels)?;
            let scales = scope.shift("b2", scales, channels)?;
            let scales = columns::choose(scope, scales, &in_each_head.collect::<Vec<_>>())?;
            let scales = scope.program.at_end(&graph, Side::Target, scales);
            Ok(scope.program.map(values, &[attention, scales], X * Y * Z))
        }
        other => Err(error!(Input, "`mod`: expected additive, scaled, f-additive, f-scaled or null, found `{other}`")),
    }
}
