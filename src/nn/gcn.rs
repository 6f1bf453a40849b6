//! `GCNConv`: `X' = D^-1/2 (A + I) D^-1/2 X Wᵀ + b`, where `D` sums each node's incoming weights.

use super::{Kind, Scope};
use crate::error::{Place, Result, ensure, error};
use crate::ir::{Adjacency, Op, Reduce, Rows, Value};

pub const KIND: Kind = Kind {
    name: "GCNConv",
    arguments: &[
        "in_channels",
        "out_channels",
        "improved",
        "cached",
        "add_self_loops",
        "normalize",
        "bias",
        "aggr",
        "flow",
    ],
    inputs: 2,
    build,
};

fn build(scope: &mut Scope, x: Value) -> Result<Value> {
    let args = scope.args;
    let reduce = args.message_passing(Reduce::Sum)?;
    let (normalize, improved) = (args.flag("normalize", true)?, args.flag("improved", false)?);
    let loops = if args.is_none("add_self_loops") { normalize } else { args.flag("add_self_loops", true)? };
    ensure!(normalize || !loops, "`add_self_loops` needs `normalize`, as in PyG");
    // The normalisation is always kept with the graph that it belongs to.
    args.flag("cached", false)?;
    scope.expect_nodes(x)?;
    if let Some(weights) = scope.second {
        let rows = &scope.program[weights].rows;
        ensure!(*rows == Rows::Edges(Adjacency::Edges), "edge weights: expected a row per edge, found rows of {rows}");
        scope.expect_width(weights, 1).at("edge weights")?;
    }

    let graph = if loops { Adjacency::Looped } else { Adjacency::Edges };
    let weights = if normalize { Some(normalized_weights(scope, &graph, improved)?) } else { scope.second };
    let projected =
        scope.project("lin.weight", x, scope.in_channels("lin.weight")?, args.count("out_channels", None)?)?;
    let gathered = scope.program.spmm(&graph, reduce, projected, weights);
    scope.bias("bias", gathered)
}

fn normalized_weights(scope: &mut Scope, graph: &Adjacency, improved: bool) -> Result<Value> {
    let field = match scope.second.map(|weights| &scope.program[weights].op) {
        None => None,
        Some(Op::Input(name)) => Some(name.clone()),
        Some(_) => return Err(error!(Input, "`normalize` is implemented only for edge weights that the graph holds")),
    };
    // PyG fills in the weights after it adds the loops, so without weights `improved` does nothing.
    let loop_weight = if improved && field.is_some() { 2.0 } else { 1.0 };
    let op = Op::GcnWeights { graph: graph.clone(), field, loop_weight };
    Ok(scope.program.push(op, Rows::Edges(graph.clone()), 1))
}
