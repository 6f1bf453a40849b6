//! A graph from arrays under PyG's field names, whether they come from a file or from memory.

use std::collections::BTreeMap;

use ndarray::{Array2, CowArray, Ix2};

use super::npy::Array;
use super::splits;
use crate::error::{Place, Result, ensure, error};
use crate::graph::split_names::{holds_targets, is_read_by_training};
use crate::graph::{Aliases, Graph, MAIN_EDGES, Owner, ends_of, is_edge_list, owner_of, split_type, with_type};

pub(super) type Arrays<'a> = BTreeMap<String, Result<Array<'a>>>;

/// Files carry all sorts of things. Unless it is one of these, a bad array matters only to a model that reads it.
const ESSENTIAL: [&str; 3] = ["x", "batch", MAIN_EDGES];

const NUM_GRAPHS: &str = "num_graphs";

pub fn graph_from_arrays(arrays: Arrays) -> Result<Graph> {
    graph_after(arrays, None)
}

/// Renames the arrays that are a model's inputs. One that training reads too, such as `y`, stays under both names.
pub fn under_stored_names<'a>(mut arrays: Arrays<'a>, aliases: Option<&Aliases>) -> Arrays<'a> {
    for (given, stored) in aliases.iter().flat_map(|own| own.iter()) {
        if let (Some(array), false) = (arrays.get(given).cloned(), arrays.contains_key(stored)) {
            arrays.retain(|name, _| name != given || is_read_by_training(given, true));
            arrays.insert(stored.clone(), array);
        }
    }
    arrays
}

/// Builds a graph from arrays. The lists of edges that `earlier` has too are shared with it, and not sorted again.
pub fn graph_after(mut arrays: Arrays, earlier: Option<&Graph>) -> Result<Graph> {
    let mut graph = earlier.into_iter().fold(nodes_and_main_edges(&arrays, earlier)?, Graph::succeeding);
    arrays.retain(|name, _| name != MAIN_EDGES && split_type(name).0 != "num_nodes");
    let is_stated = arrays.get(NUM_GRAPHS).is_some_and(|own| own.as_ref().is_ok_and(|own| own.shape.is_empty()));
    let num_graphs = is_stated.then(|| arrays.remove(NUM_GRAPHS)).flatten().transpose()?;
    let splits = splits::take_from(&mut arrays);
    // A field's rows are checked against the edges and the batch.
    let mut ordered = Vec::from_iter(&arrays);
    ordered.sort_by_key(|(name, _)| (!is_edge_list(name), split_type(name).0 != "batch"));
    for (name, array) in ordered {
        let add = |array: Array| {
            let is_matrix = !is_edge_list(name) && !array.shape.is_empty();
            let stored = if is_matrix { graph.name_for(name, array.dimensions().0)? } else { name.into() };
            let stored = if arrays.contains_key(&*stored) { name.into() } else { stored };
            with_entry(graph.clone(), &stored, &array, earlier).map_err(|cause| cause.renamed(&stored, name))
        };
        match array.clone().at(name).and_then(add) {
            Ok(extended) => graph = extended,
            Err(cause) if ESSENTIAL.contains(&split_type(name).0) => return Err(cause),
            Err(cause) => {
                let large = array.as_ref().ok().and_then(|own| Some((own.to_integers().ok()?, own.dimensions().1)));
                let kept = large.map(|(numbers, width)| graph.clone().with_large_numbers(name, &numbers, width));
                graph = kept.and_then(Result::ok).unwrap_or(graph);
                graph.set_unusable(name, cause);
            }
        }
    }
    Ok(splits::added(with_num_graphs(graph, num_graphs.as_ref())?, &splits))
}

fn with_num_graphs(graph: Graph, stated: Option<&Array>) -> Result<Graph> {
    let Some(stated) = stated.filter(|_| !graph.batches().is_empty()) else { return Ok(graph) };
    graph.with_num_graphs(stated.to_integers().at(NUM_GRAPHS)?.first().map_or(0, |&count| count.max(0) as usize))
}

/// Returns the graph with these fields in place of its own. Its nodes and edges stay.
pub fn with_arrays(graph: &Graph, arrays: Arrays) -> Result<Graph> {
    arrays.into_iter().try_fold(graph.clone(), |mut graph, (name, array)| {
        let (array, is_structure) =
            (array.at(&name)?, |own: &str| is_edge_list(own) || split_type(own).0 == "num_nodes");
        let stored = if is_structure(&name) { (&name).into() } else { graph.name_for(&name, array.dimensions().0)? };
        ensure!(!is_structure(&stored), "{name}: other nodes or edges make a new graph");
        graph.vocabulary.forget(&stored);
        let graph = with_entry(graph, &stored, &array, None).map_err(|cause| cause.renamed(&stored, &name))?;
        Ok(graph.without_other_readings(&name, &stored))
    })
}

fn get<'a>(arrays: &'a Arrays, name: &str) -> Result<Option<&'a Array<'a>>> {
    arrays.get(name).map(|array| array.as_ref().map_err(Clone::clone)).transpose().at(name)
}

fn nodes_and_main_edges(arrays: &Arrays, earlier: Option<&Graph>) -> Result<Graph> {
    let mut types = Vec::new();
    for name in arrays.keys() {
        match split_type(name) {
            ("x" | "num_nodes", node_type) => types.push(node_type),
            (MAIN_EDGES, _) => types.extend(ends_of(name).into_iter().flat_map(<[&str; 2]>::from)),
            _ => {}
        }
    }
    types.sort_unstable();
    types.dedup();
    if let Some(node_type) = types.last().filter(|last| !last.is_empty()) {
        ensure!(
            !types.contains(&""),
            "it has the node type `{node_type}`, and also an `x`, `edge_index` or `num_nodes` without a type"
        );
        let count = |node_type| Ok((node_type, node_count(arrays, node_type)?.unwrap_or(0)));
        return Graph::from_node_types(types.into_iter().map(count).collect::<Result<Vec<_>>>()?);
    }
    let names = arrays.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let only_lists = !arrays.is_empty() && arrays.keys().all(|name| owner_of(name) == Owner::Itself);
    let nodes = node_count(arrays, "")?
        .or(only_lists.then_some(0))
        .ok_or_else(|| error!(Input, "expected `edge_index` or `x`, found {names}"))?;
    match get(arrays, MAIN_EDGES)? {
        Some(edges) => Graph::recognizing(nodes, node_numbers(edges).at(MAIN_EDGES)?.view(), earlier),
        None => Ok(Graph::from_edges(nodes, [])?.without_main_edges(&names)),
    }
}

/// A list of pairs is turned. With two edges nothing shows it, and PyG's form is meant.
pub(super) fn node_numbers<'a>(array: &Array<'a>) -> Result<CowArray<'a, i64, Ix2>> {
    let turned = (matches!(array.shape[..], [edges, 2] if edges != 2)).then(|| array.transposed());
    let array = turned.as_ref().unwrap_or(array);
    if let Some(view) = array.as_integers() {
        return Ok(view.into());
    }
    let converted = Array2::from_shape_vec(array.dimensions(), array.to_integers()?);
    converted.map(CowArray::from).map_err(|cause| error!(Input, "{cause}"))
}

/// As stated, or else the rows of a field, or else up to the largest node that an edge names.
fn node_count(arrays: &Arrays, node_type: &str) -> Result<Option<usize>> {
    let stated = with_type("num_nodes", node_type);
    if let Some(array) = get(arrays, &stated)? {
        return match array.to_integers().at(&stated)?[..] {
            [count] if count >= 0 => Ok(Some(count as usize)),
            ref other => Err(error!(Input, "{stated}: expected one count, found {:?}", &other[..other.len().min(4)])),
        };
    }
    for field in ["x", "batch", "pos"] {
        if let Some(array) = get(arrays, &with_type(field, node_type))? {
            return Ok(Some(array.dimensions().0));
        }
    }
    let mut count = None;
    for name in arrays.keys().filter(|name| split_type(name).0 == MAIN_EDGES) {
        let (Some(ends), Some(array)) = (ends_of(name), get(arrays, name)?) else { continue };
        for (end, nodes) in <[&str; 2]>::from(ends).into_iter().zip(node_numbers(array).at(name)?.rows()) {
            let reach = nodes.iter().max().map_or(0, |&last| last.saturating_add(1).max(0) as usize);
            count = count.max((end == node_type).then_some(reach));
        }
    }
    Ok(count)
}

fn with_entry(mut graph: Graph, name: &str, array: &Array, earlier: Option<&Graph>) -> Result<Graph> {
    let column = || {
        ensure!(array.dimensions().1 == 1, "{name}: expected one column, found the shape {:?}", array.shape);
        array.to_integers().at(name)
    };
    if is_edge_list(name) {
        return graph.with_edge_index(name, node_numbers(array).at(name)?.view(), earlier);
    }
    match (split_type(name).0, owner_of(name)) {
        ("y", Owner::Nodes("")) => match column() {
            Ok(labels) => {
                graph.set_labels(labels);
                Ok(graph)
            }
            Err(_) => graph.with_label_values("", array.to_matrix().at(name)?),
        },
        ("batch", Owner::Nodes(node_type)) => {
            let number = |(node, id): (usize, i64)| {
                u32::try_from(id)
                    .map_err(|_| error!(Input, "{name}: node {node}: expected a graph's number, found {id}"))
            };
            let numbers = column()?.into_iter().enumerate().map(number).collect::<Result<Vec<_>>>()?;
            graph.with_typed_batch(node_type, &numbers)
        }
        _ => match array.as_floats().filter(|_| !holds_targets(name)) {
            Some(values) => graph.with_finite_values(name, values),
            None => graph.with_matrix(name, array.to_matrix().at(name)?),
        },
    }
}
