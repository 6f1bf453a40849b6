//! `ResGatedGraphConv`: `x'ᵢ = W xᵢ + Σⱼ act(Wₖ xᵢ + W_q xⱼ) ⊙ Wᵥ xⱼ + b`. Edge features join each map's input.

use super::{Build, Ends, Kind, Named, Scope, X, Y, sequential};
use crate::error::{Place, Result, ensure};
use crate::ir::{Reduce, Side, Unary, Value};

pub const KIND: Kind = Kind {
    name: "ResGatedGraphConv",
    inputs: &["x", "edge_attr"],
    arguments: &["in_channels", "out_channels", "act", "edge_dim", "root_weight", "bias"],
    build: Build::Conv(build),
};

fn build(scope: &mut Scope, ends: &Ends) -> Result<Value> {
    let (args, graph) = (scope.args, &ends.graph);
    let (reduce, to) = (args.message_passing(Reduce::Sum)?, args.count("out_channels", None)?);
    let (features, edge_dim) = (scope.edge_input(1)?, args.optional_count("edge_dim")?);
    ensure!(features.is_some() == edge_dim.is_some(), "`edge_dim` and an input of edge features need each other");
    let mut project = |name: &str, side: Side, x: Value| {
        let stated = args.in_channels(side)?.map(|width| width + edge_dim.unwrap_or(0));
        let given = scope.program[x].width + edge_dim.unwrap_or(0);
        let from = stated.map_or_else(|| scope.input_width(&format!("{name}.weight"), given), Ok)?;
        let parts: Vec<_> = [scope.program.at_end(graph, side, x)].into_iter().chain(features).collect();
        let input = scope.program.concat(&parts);
        scope.linear(name, input, from, to, true)
    };
    let (keys, queries) =
        (project("lin_key", Side::Target, ends.targets)?, project("lin_query", Side::Source, ends.sources)?);
    let values = project("lin_value", Side::Source, ends.sources)?;
    let sum = scope.program.add(keys, queries);
    let gates = match args.0.get("act") {
        Some(act) => sequential::inner(scope, "act", act, vec![Some(Named::Rows(sum))]).at("`act`")?,
        None => scope.program.map(sum, &[], X.apply(Unary::Sigmoid)),
    };
    scope.expect_rows(gates, &graph.edges()).and(scope.expect_width(gates, to)).at("`act`")?;
    let messages = scope.program.map(gates, &[values], X * Y);
    let mut out = scope.program.scatter(graph, reduce, messages);
    if args.flag("root_weight", true)? {
        let root =
            scope.project("lin_skip.weight", ends.targets, scope.in_channels(Side::Target, "lin_skip.weight")?, to)?;
        out = scope.program.add(out, root);
    }
    scope.bias(out)
}
