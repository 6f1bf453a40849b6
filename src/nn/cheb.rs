//! `ChebConv`: `X' = Σₖ Zₖ Wₖᵀ + b`, where `Z₀ = X`, `Z₁ = L̂ X`, `Zₖ = 2 L̂ Zₖ₋₁ - Zₖ₋₂`, and `L̂ = 2 L / λ - I`.
//!
//! As in PyG, `L` has degrees by source and no loops of the graph's own, and `λ` is twice its largest entry.

use super::edge_lists::{carry, edited};
use super::gcn::Step;
use super::{Build, Ends, Kind, Scope, X, Y, Z, tag};
use crate::error::{Result, ensure, error};
use crate::ir::{Adjacency, Edit, Expr, Fill, Index, Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "ChebConv",
    inputs: &["x", "edge_weight"],
    arguments: &["in_channels", "out_channels", "K", "normalization", "bias"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (count, step, mut terms) = (scope.args.steps("K", None)?, laplacian(scope)?, vec![ends.single()?]);
    ensure!(count > 0, "`K` must be at least 1");
    for k in 1..count {
        let moved = step.apply(scope, terms[k - 1]);
        terms.push(if k == 1 { moved } else { scope.program.map(moved, &[terms[k - 2]], X * 2.0 - Y) });
    }
    tag::mix(scope, &terms)
}

fn laplacian(scope: &mut Scope) -> Result<Step> {
    let (reduce, graph) = (scope.args.message_passing(Reduce::Sum)?, edited(scope, Edit::OneLoop)?);
    let is_edge = scope.program.degree(&Adjacency::Carried(scope.graph.clone().into(), Edit::OneLoop, Fill::Nothing));
    let weights = match scope.edge_weights(1)? {
        Some(weights) => carry(scope, Edit::OneLoop, weights, Fill::Nothing, Reduce::Sum, 0.0)?,
        None => is_edge,
    };
    ensure!(graph.search().is_none(), "it is not implemented for edges that a search finds");
    let program = &mut *scope.program;
    let degrees = program.group(graph.end(Side::Source), Reduce::Sum, weights);
    let [source, target] = [Side::Source, Side::Target].map(|side| program.at_end(&graph, side, degrees));
    let (is_loop, root) = (Expr::from(1.0) - Y, |degree: Expr| degree.apply(Unary::Sqrt).inverse_or_zero());
    let entry = match scope.args.text_or_none("normalization", "sym")? {
        None => is_loop.clone() * Z - X,
        Some("sym") => is_loop.clone() - X * root(Z) * root(Expr::Operand(3)),
        Some("rw") => is_loop.clone() - X * Z.inverse_or_zero(),
        Some(other) => return Err(error!(Input, "`normalization`: expected sym, rw or null, found `{other}`")),
    };
    let entries = program.map(weights, &[is_edge, source, target], entry);
    let largest = program.group(Index::All(graph.edges()), Reduce::Max, entries);
    let largest = program.gather(Index::All(graph.edges()), largest);
    Ok(Step { graph, reduce, weights: Some(program.map(entries, &[is_edge, largest], X / Z - is_loop)) })
}
