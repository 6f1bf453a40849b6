//! The steps of message passing, for custom layers: rows to edges, edges to rows, and a softmax between.

use super::{Build, Kind, Named, Scope};
use crate::error::{Result, error};
use crate::ir::{Adjacency, Index, Rows, Side, Value};

pub const KINDS: &[Kind] = &[
    Kind {
        name: "Gather",
        inputs: &["x"],
        arguments: &["side", "edges", "node_type"],
        build: Build::Rows(|scope, x| {
            let nodes = Rows::nodes(scope.args.text("node_type", Some(""))?);
            let index = index(scope, None, nodes)?;
            scope.expect_rows(x, &index.range())?;
            Ok(scope.program.gather(index, x))
        }),
    },
    Kind { name: "Scatter", inputs: &["x"], arguments: &["reduce", "side", "edges"], build: Build::Rows(scatter) },
    Kind {
        name: "EdgeSoftmax",
        inputs: &["scores"],
        arguments: &["edges"],
        build: Build::Rows(|scope, scores| {
            scope.expect_rows(scores, &scope.graph.edges())?;
            Ok(scope.program.edge_softmax(&scope.graph, scores))
        }),
    },
    Kind {
        name: "Degree",
        inputs: &[],
        arguments: &["side", "edges", "node_type"],
        build: Build::Any(|scope| {
            let graph = match index(scope, Some("target"), Rows::nodes(scope.args.text("node_type", Some(""))?))? {
                Index::End(graph, Side::Target) => graph,
                index => Adjacency::members(index),
            };
            Ok(Named::Rows(scope.program.degree(&graph)))
        }),
    },
];

/// Returns the index that the argument `side` names. An index that is not an end of the edges starts from `rows`.
fn index(scope: &Scope, default: Option<&'static str>, rows: Rows) -> Result<Index> {
    match scope.args.text("side", default)? {
        "source" => Ok(scope.graph.end(Side::Source)),
        "target" => Ok(scope.graph.end(Side::Target)),
        "graph" if rows.node_type().is_some() => Ok(Index::Batch(rows)),
        "graph" => Err(error!(Input, "expected a row per node, found {}", rows.each())),
        "all" => Ok(Index::All(rows)),
        other => Err(error!(Input, "`side`: expected source, target, graph or all, found `{other}`")),
    }
}

fn scatter(scope: &mut Scope, x: Value) -> Result<Value> {
    let index = index(scope, Some("target"), scope.program[x].rows.clone())?;
    scope.expect_rows(x, &index.domain())?;
    Ok(scope.program.group(index, scope.args.reduce("reduce", None)?, x))
}
