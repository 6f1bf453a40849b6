//! Runs a model on a graph that lacks some of its edge types, as PyG's `HeteroConv` and `HANConv` do.
//!
//! A description lists the edge types that may be absent. A layer that reads an absent one is left out, and so is
//! every layer that reads such a layer, up to a `CombineEdgeTypes`, which combines the inputs that remain.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::{Build, Kind, Layer, Named, hetero};
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Owner, owner_of};

pub const KIND: Kind = Kind {
    name: "CombineEdgeTypes",
    inputs: &["x", "…"],
    arguments: &["edge_lists", "aggr"],
    build: Build::Any(|scope| {
        let (parts, lists) = (scope.all_inputs()?, scope.args.list("edge_lists")?.len());
        ensure!(lists == parts.len(), "`edge_lists`: expected {} names, one per input, found {lists}", parts.len());
        let rows = scope.program[parts[0]].rows.clone();
        parts.iter().try_for_each(|&part| scope.expect_rows(part, &rows))?;
        hetero::combine(scope, &parts).map(Named::Rows)
    }),
};

/// The part of a model that can run on a graph.
pub struct Remaining {
    pub layers: Vec<Layer>,
    pub outputs: Vec<String>,
}

/// Returns the layers and outputs that do not need the `optional` lists that the graph lacks, or `None` if it has all.
pub fn remaining(
    layers: &[Layer],
    outputs: &[String],
    optional: &BTreeSet<String>,
    graph: &Graph,
) -> Result<Option<Remaining>> {
    // A damaged list does not count as absent, so that its error is reported.
    let is_absent = |list: &&String| graph.edge_list(list).is_err() && graph.why_unusable(list).is_none();
    let absent: BTreeSet<&str> = optional.iter().filter(is_absent).map(String::as_str).collect();
    if absent.is_empty() {
        return Ok(None);
    }
    // For each layer that is left out, the absent list that it needs.
    let mut skipped: BTreeMap<String, &str> = BTreeMap::new();
    let mut kept = Vec::new();
    for layer in layers {
        let needed_list = |name: &str| match owner_of(name) {
            _ if skipped.contains_key(name) => skipped.get(name).copied(),
            Owner::Edges(list) => absent.get(list.as_str()).copied(),
            _ => None,
        };
        let layer = without_absent_inputs(layer, &absent);
        match names_read_by(&layer).into_iter().find_map(needed_list) {
            Some(list) => drop(skipped.insert(name_of(&layer).to_owned(), list)),
            None => kept.push(layer),
        }
    }
    let (lost, outputs): (Vec<_>, Vec<_>) = outputs.iter().cloned().partition(|name| skipped.contains_key(name));
    if let (Some(name), true) = (lost.first(), outputs.is_empty()) {
        return Err(error!(Input, "the graph has no `{}`, which the model's output needs", skipped[name]));
    }
    absent.iter().for_each(|list| log::warn!("the graph has no `{list}`, so that edge type is passed over"));
    Ok(Some(Remaining { layers: needed_for(&outputs, kept), outputs }))
}

/// Checks that layers can be left out without changing what the others read.
pub fn check_description(layers: &[Layer], outputs: &[String]) -> Result<()> {
    let is_explicit = |layer: &Layer| layer.0.contains_key("name") && layer.0.contains_key("inputs");
    ensure!(
        !outputs.is_empty() && layers.iter().all(is_explicit),
        "`optional_edges` needs `outputs`, and a `name` and `inputs` in every layer"
    );
    Ok(())
}

fn name_of(layer: &Layer) -> &str {
    layer.0.get("name").and_then(Json::as_str).unwrap_or_default()
}

fn names_read_by(layer: &Layer) -> Vec<&str> {
    let (mut pending, mut names) =
        (Vec::from_iter(["inputs", "edges"].iter().filter_map(|&key| layer.0.get(key))), vec![]);
    while let Some(entry) = pending.pop() {
        match entry {
            Json::String(name) => names.push(name.as_str()),
            Json::Array(parts) => pending.extend(parts),
            Json::Object(parts) => pending.extend(parts.values()),
            _ => {}
        }
    }
    names
}

/// A `CombineEdgeTypes` loses the inputs of absent edge types, unless it would have none left.
fn without_absent_inputs(layer: &Layer, absent: &BTreeSet<&str>) -> Layer {
    let listed = |key: &str| layer.0.get(key).and_then(Json::as_array).into_iter().flatten().cloned();
    let (inputs, lists): (Vec<_>, Vec<_>) = (listed("inputs").zip(listed("edge_lists")))
        .filter(|(_, list)| list.as_str().is_some_and(|list| !absent.contains(list)))
        .unzip();
    if inputs.is_empty() { layer.clone() } else { layer.clone().option("inputs", inputs).option("edge_lists", lists) }
}

/// Keeps only the layers that `outputs` depend on. The others may read the features of a node type that is absent too.
fn needed_for(outputs: &[String], mut layers: Vec<Layer>) -> Vec<Layer> {
    let mut needed: BTreeSet<String> = outputs.iter().cloned().collect();
    for layer in layers.iter().rev() {
        if needed.contains(name_of(layer)) {
            needed.extend(names_read_by(layer).into_iter().map(str::to_owned));
        }
    }
    layers.retain(|layer| needed.contains(name_of(layer)));
    layers
}
