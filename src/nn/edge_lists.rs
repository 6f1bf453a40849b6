//! Layers whose output is an edge list, which later layers can name in their `edges` argument.

use super::{Build, Kind, Named, Scope, Searches, X, Y};
use crate::error::{Result, ensure, error};
use crate::graph::with_type;
use crate::ir::{Adjacency, Binary, Count, Edit, Fill, Leaf, Op, Reduce, Search, Side, Value};

const fn edit(name: &'static str, build: fn(&mut Scope) -> Result<Named>) -> Kind {
    Kind { name, inputs: &[], arguments: &["edges"], build: Build::Any(build) }
}

pub const KINDS: &[Kind] = &[
    Kind {
        name: "knn_graph",
        inputs: &["points"],
        arguments: &["k", "loop"],
        build: Build::Any(|scope| {
            let (k, finds_itself) = (scope.args.count("k", None)?, scope.args.flag("loop", false)?);
            search(scope, scope.required(0)?, k, None, finds_itself).map(Named::Edges)
        }),
    },
    Kind {
        name: "radius_graph",
        inputs: &["points"],
        arguments: &["r", "loop", "max_num_neighbors"],
        build: Build::Any(|scope| {
            let (radius, most) = (scope.args.required_number("r")?, scope.args.count("max_num_neighbors", Some(32))?);
            ensure!(radius > 0.0, "`r` must be above zero, found {radius}");
            search(scope, scope.required(0)?, most, Some(radius), scope.args.flag("loop", false)?).map(Named::Edges)
        }),
    },
    edit("add_self_loops", |scope| edited(scope, Edit::AddLoops).map(Named::Edges)),
    edit("add_remaining_self_loops", |scope| edited(scope, Edit::OneLoop).map(Named::Edges)),
    edit("remove_self_loops", |scope| edited(scope, Edit::RemoveLoops).map(Named::Edges)),
    edit("reverse_edges", |scope| edited(scope, Edit::Reverse).map(Named::Edges)),
    Kind {
        name: "CarryEdges",
        inputs: &["edge_attr"],
        arguments: &["edges", "fill_value"],
        build: Build::Rows(carry_layer),
    },
];

pub fn search(
    scope: &mut Scope,
    points: Value,
    most: usize,
    radius: Option<f64>,
    finds_itself: bool,
) -> Result<Adjacency> {
    scope.expect_nodes(points)?;
    let (rows, radius) = (scope.program[points].rows.clone(), radius.map(f64::to_bits));
    let field =
        if let Op::Leaf(Leaf::Input(name)) = &scope.program[points].op { Some(name.as_str().into()) } else { None };
    let search = Search { id: points.0, points: rows.clone(), field, most, radius, finds_itself, edit: None };
    let Some(learning) = &scope.context.learning else { return Ok(run(scope, search)) };
    let kind =
        rows.node_type().filter(|own| !own.is_empty()).map_or_else(String::new, |own| format!("{own}.near.{own}"));
    let name = with_type(&format!("edge_found{}_index", learning.found.len()), &kind);
    let (graph, outputs) = if learning.searches == Searches::Listed {
        (Adjacency::Given(name.as_str().into()), [points; 2])
    } else {
        let (graph, program) = (run(scope, search), &mut *scope.program);
        let (degrees, numbers) = (program.last(), program.count(Count::Position(rows)));
        let ends = [Side::Source, Side::Target].map(|side| program.at_end(&graph, side, numbers));
        (graph, [program.concat(&ends), degrees])
    };
    scope.context.learning.get_or_insert_default().found.push((name, outputs));
    Ok(graph)
}

fn run(scope: &mut Scope, search: Search) -> Adjacency {
    let (points, rows) = (Value(search.id), search.points.clone());
    let graph = Adjacency::Found(search.into());
    scope.program.push(Op::Search(graph.clone(), points), rows, 1);
    graph
}

/// The layer's edges after an edit.
pub fn edited(scope: &mut Scope, edit: Edit) -> Result<Adjacency> {
    let is_square = scope.graph.sources() == scope.graph.targets();
    ensure!(
        is_square || edit == Edit::Reverse,
        "self loops need edges within one node type; set `add_self_loops` to false"
    );
    let Some(search) = scope.graph.search().cloned() else {
        return Ok(Adjacency::Edited(scope.graph.clone().into(), edit));
    };
    // The search itself adds or removes the loops, since only it knows its edges.
    let edit = match (search.edit, edit) {
        (_, Edit::Reverse) | (Some(Edit::AddLoops | Edit::OneLoop), Edit::AddLoops) => {
            return Err(error!(Input, "edges that a search finds cannot be reversed, or given loops twice"));
        }
        (Some(Edit::RemoveLoops), Edit::AddLoops) => Edit::OneLoop,
        _ => edit,
    };
    Ok(run(scope, Search { edit: Some(edit), ..search }))
}

/// Maps `values` from the layer's edges to the edges after `edit`. A new loop for which `fill` has no value gets
/// `filler`.
pub fn carry(scope: &mut Scope, edit: Edit, values: Value, fill: Fill, reduce: Reduce, filler: f64) -> Result<Value> {
    ensure!(scope.graph.search().is_none(), "features of edges that a search finds cannot gain or lose self loops");
    let links = Adjacency::Carried(scope.graph.clone().into(), edit, fill);
    let carried = scope.program.spmm(&links, reduce, values, None);
    if filler == 0.0 || !edit.adds_loops() {
        return Ok(carried);
    }
    let counts = scope.program.degree(&links);
    let counts = scope.program.spread(counts, scope.program[values].width);
    Ok(scope.program.map(carried, &[counts], X + Y.join(Binary::Equal, 0.0) * filler))
}

/// Like [`carry`], with new loops filled as the argument `fill_value` says: by a number, or from their node's incoming
/// edges.
pub fn carry_features(scope: &mut Scope, edit: Edit, values: Value, default: &str) -> Result<Value> {
    match scope.args.0.get("fill_value").cloned().unwrap_or_else(|| default.into()) {
        serde_json::Value::String(name) => {
            let reduce = super::args::reduce_named(&name).ok_or_else(|| {
                error!(Input, "`fill_value`: expected a number, sum, mean, max or min, found `{name}`")
            })?;
            carry(scope, edit, values, Fill::Incoming, reduce, 0.0)
        }
        _ => carry(scope, edit, values, Fill::Nothing, Reduce::Sum, fill_number(scope)?),
    }
}

fn fill_number(scope: &Scope) -> Result<f64> {
    if scope.args.is_none("fill_value") { Ok(1.0) } else { scope.args.required_number("fill_value") }
}

/// Maps edge features to the edges that an earlier layer derived from the original ones.
fn carry_layer(scope: &mut Scope, values: Value) -> Result<Value> {
    let Adjacency::Edited(before, edit) = scope.graph.clone() else {
        return Err(error!(
            Input,
            "`edges`: expected a layer that adds or removes loops of the graph's edges, or reverses them"
        ));
    };
    scope.expect_rows(values, &before.edges())?;
    scope.graph = (*before).clone();
    match (edit, scope.args.is_none("fill_value")) {
        (Edit::OneLoop, _) => carry(scope, edit, values, Fill::LastLoop, Reduce::Sum, fill_number(scope)?),
        (_, true) => carry(scope, edit, values, Fill::Nothing, Reduce::Sum, 1.0),
        _ => carry_features(scope, edit, values, ""),
    }
}
