//! Numbers the nodes of an edge list, and puts the rows of features and labels in that order.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::Ids;
use super::edge_list::Listed;
use super::node_table::NodeTable;
use super::text::Id;
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, MAX_NODES, NodeIds};
use crate::matrix::Matrix;

/// Numbers are names if they leave so many positions unused for each end of an edge.
const SPARSE: u64 = 8;
const FEW_NODES: u64 = 1000;

/// The graph of an edge list, with a node for each row of `table` too.
pub fn graph_of(mut listed: Listed, table: Option<&NodeTable>, ids: Option<Ids>) -> Result<Graph> {
    let number = |(id, _): &(Id, usize)| if let Id::Number(number) = id { Some(*number) } else { None };
    let numbers: Option<Vec<_>> = listed.ids.iter().map(number).collect();
    let own = |end: u32| numbers.as_ref().and_then(|numbers| numbers.get(end as usize).copied()).unwrap_or(end.into());
    let (least, largest) = match numbers.as_deref() {
        Some(numbers @ [_, ..]) => extremes(numbers.iter().copied(), u64::MAX),
        _ => {
            let (least, largest) = extremes(listed.edges.iter().flat_map(|&edge| <[u32; 2]>::from(edge)), u32::MAX);
            (least.into(), largest.into())
        }
    };
    let (named, rows) = (table.and_then(|table| table.ids.as_deref()), table.map(|table| table.values.rows()));
    let first_name = listed.ids.iter().find(|(id, _)| matches!(id, Id::Name(_)));

    let first = match (ids, first_name) {
        (Some(Ids::Names), _) => None,
        (Some(_), Some((name, line))) => {
            return Err(error!(Input, "line {line}: expected a node's number, found `{name}`"));
        }
        (Some(ids), None) => Some(u64::from(ids == Ids::FromOne)),
        (None, None) if named.is_some() => {
            // Such as the row of totals that a spreadsheet may end in.
            if let Some((name, line)) = named.into_iter().flatten().find(|entry| number(entry).is_none()) {
                let fix = "with `--ids names` any id is a name";
                return Err(error!(
                    Input,
                    "its ids are numbers, and line {line} of the features or labels has `{name}`; {fix}"
                ));
            }
            None
        }
        (None, _) if named.is_some() => None,
        (None, Some((name, line))) => {
            let is_mixed = listed.ids.iter().any(|(id, _)| !matches!(id, Id::Name(name) if !is_odd_number(name)));
            ensure!(
                !is_mixed,
                "line {line}: expected a node's number, found `{name}`; with `--ids names` any id is a name"
            );
            None
        }
        (None, None) if rows.is_none() && largest > SPARSE * 2 * listed.edges.len() as u64 + FEW_NODES => None,
        (None, None) if least == 0 || listed.edges.is_empty() => Some(0),
        (None, None) => {
            let fix = "say how with `--ids from-0`, `--ids from-1` or `--ids names`";
            return Err(error!(Input, "the ids run from {least} to {largest}, so they may not count from 0; {fix}"));
        }
    };
    let Some(first) = first else {
        ensure!(rows.is_none() || named.is_some(), "the ids are names, so the features and labels need an id column");
        return by_name(listed, named.unwrap_or_default());
    };
    ensure!(least >= first, "`--ids from-1`: expected ids from 1 up, found 0");
    let reach = if listed.edges.is_empty() { 0 } else { (largest - first).saturating_add(1) };
    ensure!(reach <= MAX_NODES as u64, "the id {largest} is beyond the limit of 2^30 nodes; use `--ids names`");
    let nodes = rows.unwrap_or(reach as usize);
    ensure!(
        reach <= nodes as u64,
        "the id {largest} is beyond the {nodes} rows of the features or labels; give those an id column to join them by"
    );
    if first > 0 || !listed.ids.is_empty() {
        let position = |end| (own(end) - first) as u32;
        listed.edges.iter_mut().for_each(|edge| *edge = (position(edge.0), position(edge.1)));
    }
    let graph = listed.values.put_on(Graph::from_pairs(nodes, &listed.edges)?)?;
    Ok(if first == 0 { graph } else { graph.with_node_ids(NodeIds::Numbers((1..=nodes as u64).collect())) })
}

fn extremes<T: Ord + Copy + Default>(values: impl Iterator<Item = T>, most: T) -> (T, T) {
    values.fold((most, T::default()), |(least, largest), value| (least.min(value), largest.max(value)))
}

/// Such as -1 or 0.5, which is more likely a fault than a name. Zeros in front are a way to write names.
fn is_odd_number(name: &str) -> bool {
    name.parse::<f64>().is_ok() && name.contains(['-', '.'])
}

/// Names are taken as they are written, though some differ only in what a reader would overlook.
fn warned_of_twins(names: Vec<String>) -> Vec<String> {
    let folded = |name: &str| {
        name.nfkc().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect::<String>()
    };
    let mut seen = HashMap::new();
    if let Some((earlier, name)) = names.iter().find_map(|name| Some((seen.insert(folded(name), name)?, name))) {
        log::warn!("{earlier:?} and {name:?} look alike, and are two nodes");
    }
    names
}

/// Numbers are put in ascending order, and names in the order in which they first appear.
fn by_name(mut listed: Listed, more: &[(Id, usize)]) -> Result<Graph> {
    let as_id = |end: u32| listed.ids.get(end as usize).map_or(Id::Number(end.into()), |(id, _)| id.clone());
    let mut own: Vec<u32> = listed.edges.iter().flat_map(|&edge| <[u32; 2]>::from(edge)).collect();
    own.sort_unstable();
    own.dedup();
    let mut positions: HashMap<_, _> = own.iter().map(|&end| as_id(end)).zip(0u32..).collect();
    let mut all: Vec<_> = own.iter().map(|&end| as_id(end)).collect();
    all.extend(more.iter().map(|(id, _)| id.clone()).filter(|id| !positions.contains_key(id)));
    let numbers: Option<Vec<_>> =
        all.iter().map(|id| if let Id::Number(number) = id { Some(*number) } else { None }).collect();
    let ids = match numbers {
        Some(mut numbers) => {
            numbers.sort_unstable();
            positions = numbers.iter().copied().map(Id::Number).zip(0..).collect();
            NodeIds::Numbers(numbers)
        }
        None => NodeIds::Names(warned_of_twins(all.iter().map(Id::to_string).collect())),
    };
    let renumbered: HashMap<_, _> = own.iter().map(|&end| (end, positions[&as_id(end)])).collect();
    listed.edges.iter_mut().for_each(|edge| *edge = (renumbered[&edge.0], renumbered[&edge.1]));
    Ok(listed.values.put_on(Graph::from_pairs(all.len(), &listed.edges)?)?.with_node_ids(ids))
}

/// A row for each node. One that has none gets `missing`, if that is allowed.
pub fn rows_for(graph: &Graph, table: NodeTable, missing: Option<f32>) -> Result<Matrix> {
    let (nodes, rows) = (graph.node_count("")?, table.values.rows());
    let Some(ids) = table.ids else {
        let advice = if rows == nodes + 1 { "; if the first is a header, say `--features-header yes`" } else { "" };
        ensure!(rows == nodes, "expected {nodes} rows, one for each node, found {rows}{advice}");
        return Ok(table.values);
    };
    let positions: HashMap<_, _> = (0..nodes).map(|node| (graph.node_id(node), node)).collect();
    let mut row_of = vec![None; nodes];
    for (row, (id, line)) in ids.iter().enumerate() {
        let node =
            positions.get(&id.to_string()).ok_or_else(|| error!(Input, "line {line}: the graph has no node `{id}`"))?;
        row_of[*node] = Some(row);
    }
    if let (Some(node), None) = (row_of.iter().position(Option::is_none), missing) {
        let (id, count) = (graph.node_id(node), row_of.iter().filter(|row| row.is_none()).count());
        return Err(error!(Input, "it has no row for the node `{id}` ({count} in all); `--empty 0` gives those zeros"));
    }
    let value = |node: usize, column| row_of[node].map_or(missing.unwrap_or(0.0), |row| table.values.row(row)[column]);
    Matrix::from_fn(nodes, table.values.width(), value)
}
