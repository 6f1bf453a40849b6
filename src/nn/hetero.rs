//! `HeteroConv`: a convolution for each edge type, whose results are combined for each type of target.
//! `Select` takes one node type's rows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value as Json};

use super::args::{Args, reduce_named};
use super::{Build, Kind, Named, Scope, X, Y, sequential};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{MAIN_EDGES, with_type};
use crate::ir::{Adjacency, Binary, Reduce, Value};

pub const KINDS: &[Kind] = &[
    Kind { name: "HeteroConv", inputs: &["x", "…"], arguments: &["convs", "aggr"], build: Build::Any(build) },
    Kind {
        name: "Select",
        inputs: &["x"],
        arguments: &["node_type"],
        build: Build::Any(|scope| part(&typed_input(scope)?, scope.args.text("node_type", None)?).map(Named::Rows)),
    },
];

/// A source type, a relation and a target type.
#[derive(Clone, Copy)]
pub struct EdgeType<'a>(pub [&'a str; 3]);

impl<'a> EdgeType<'a> {
    pub fn parse(entry: &'a Json) -> Result<Self> {
        let names = entry.as_array().and_then(|names| names.iter().map(Json::as_str).collect::<Option<Vec<_>>>());
        let names = names.filter(|names| names.iter().all(|name| !name.is_empty() && !name.contains('.')));
        (names.and_then(|names| names.try_into().ok()).map(Self))
            .ok_or_else(|| error!(Input, "expected an edge type of three names without dots, found {entry}"))
    }

    pub fn name(self) -> String {
        self.0.join(".")
    }

    /// Returns the edges of this type, or `None` if the graph lacks them. PyG then skips the type.
    pub fn edges(self, scope: &Scope) -> Option<Adjacency> {
        let name = with_type(MAIN_EDGES, &self.name());
        let is_absent = scope.context.graph.as_ref().is_some_and(|graph| graph.edge_list(&name).is_err());
        if is_absent {
            log::warn!("layer `{}`: the graph has no `{name}`, so that edge type is passed over", scope.program.layer);
        }
        (!is_absent).then(|| Adjacency::Given(name.into()))
    }
}

pub fn typed_input(scope: &Scope) -> Result<BTreeMap<String, Value>> {
    match scope.inputs.first() {
        Some(Some(Named::Typed(parts))) => Ok(parts.clone()),
        _ => Err(error!(Input, "expected an input for each node type, as from the fields x.TYPE, found none")),
    }
}

pub fn part(parts: &BTreeMap<String, Value>, kind: &str) -> Result<Value> {
    parts.get(kind).copied().ok_or_else(|| {
        error!(
            Input,
            "the input has no `{kind}`, only {}",
            parts.keys().map(String::as_str).collect::<Vec<_>>().join(", ")
        )
    })
}

/// The node and edge types that layers name, which a graph for them would have.
pub fn types_named_in(layers: &[&Map<String, Json>]) -> BTreeSet<String> {
    let mut types = BTreeSet::new();
    for layer in layers {
        let listed = |list: Option<&Json>| list.and_then(Json::as_array).cloned().unwrap_or_default();
        let metadata = |at: usize| listed(layer.get("metadata").and_then(|metadata| metadata.get(at)));
        let convs = listed(layer.get("convs")).into_iter().filter_map(|conv| conv.get("edge_type").cloned());
        for entry in convs.chain(metadata(1)) {
            let names =
                EdgeType::parse(&entry).map(|edges| [edges.name(), edges.0[0].to_owned(), edges.0[2].to_owned()]);
            types.extend(names.into_iter().flatten());
        }
        let selected = layer.get("node_type").filter(|_| layer.get("type").is_some_and(|kind| kind == "Select"));
        types.extend(metadata(0).iter().chain(selected).filter_map(Json::as_str).map(str::to_owned));
        let inner = listed(layer.get("layers"));
        types.extend(types_named_in(&inner.iter().filter_map(Json::as_object).collect::<Vec<_>>()));
    }
    types
}

fn build(scope: &mut Scope) -> Result<Named> {
    typed_input(scope)?;
    let mut results: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    let mut seen = BTreeSet::new();
    for (position, entry) in scope.args.list("convs")?.iter().enumerate() {
        let place = format!("convs[{position}]");
        let entry = Args(sequential::as_layer(entry).at(&place)?);
        let (Some(edge_type), Some(conv), 2) = (entry.0.get("edge_type"), entry.0.get("conv"), entry.0.len()) else {
            return Err(error!(Input, "{place}: expected the keys `edge_type` and `conv`, and no others"));
        };
        let edge_type = EdgeType::parse(edge_type).at(&place)?;
        ensure!(seen.insert(edge_type.0), "{place}: an earlier entry has the same edge type");
        let Some(graph) = edge_type.edges(scope) else { continue };
        let inputs =
            scope.inputs.iter().map(|input| for_edge_type(input, edge_type)).collect::<Result<_>>().at(&place)?;
        // Releases before 2.4 named the module without brackets.
        let (name, old_name) =
            (format!("convs.<{}>", edge_type.0.join("___")), format!("convs.{}", edge_type.0.join("__")));
        let is_old = scope.weights.0.keys().any(|key| key.starts_with(&format!("{}{old_name}.", scope.prefix)));
        scope.graph = graph;
        let result = sequential::inner(scope, if is_old { &old_name } else { &name }, conv, inputs).at(&place)?;
        scope.expect_rows(result, &scope.graph.targets()).at(&place)?;
        results.entry(edge_type.0[2].to_owned()).or_default().push(result);
    }
    let combined = |(kind, parts): (String, Vec<Value>)| combine(scope, &parts).at(&kind).map(|value| (kind, value));
    results.into_iter().map(combined).collect::<Result<_>>().map(Named::Typed)
}

fn for_edge_type(input: &Option<Named>, edge_type: EdgeType) -> Result<Option<Named>> {
    let (Some(Named::Typed(parts)), [source, _, target]) = (input, edge_type.0) else { return Ok(input.clone()) };
    Ok(match parts.get(&edge_type.name()) {
        Some(&own) => Some(Named::Rows(own)),
        None if parts.keys().any(|kind| kind.contains('.')) => None,
        None if source == target => Some(Named::Rows(part(parts, source)?)),
        None => Some(Named::Pair(part(parts, source)?, part(parts, target)?)),
    })
}

pub fn combine(scope: &mut Scope, parts: &[Value]) -> Result<Value> {
    let reduce = match scope.args.text("aggr", Some("sum"))? {
        "cat" => return Ok(scope.program.concat(parts)),
        name => reduce_named(name)
            .ok_or_else(|| error!(Input, "`aggr`: expected sum, mean, max, min or cat, found `{name}`"))?,
    };
    let expr = match reduce {
        Reduce::Max => X.join(Binary::Max, Y),
        Reduce::Min => X.join(Binary::Min, Y),
        _ => X + Y,
    };
    let total = parts[1..].iter().try_fold(parts[0], |total, &next| {
        scope.expect_width(next, scope.program[total].width).map(|()| scope.program.map(next, &[total], expr.clone()))
    })?;
    Ok(if reduce == Reduce::Mean && parts.len() > 1 {
        scope.program.map(total, &[], X / parts.len() as f64)
    } else {
        total
    })
}
