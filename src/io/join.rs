//! Makes a graph of listed edges, and puts the rows of features and labels in the order of its nodes.

use std::collections::{BTreeMap, HashMap};

use super::Ids;
use super::edge_list::{EdgeValues, Listed};
use super::node_table::{Content, NodeTable};
use super::numbering::{Mentioned, in_order};
use super::register::{Entry, Register};
use super::text::{Id, quoted};
use crate::error::{Result, ensure, error, setting};
use crate::graph::{Graph, MAIN_EDGES, split_type, with_type};
use crate::matrix::Matrix;

fn both_ends(edges: &[(u32, u32)]) -> impl Iterator<Item = u32> {
    edges.iter().flat_map(|&edge| <[u32; 2]>::from(edge))
}

pub fn mentioned(listed: &Listed) -> Mentioned<'_> {
    Mentioned::new(&listed.ids, both_ends(&listed.edges), listed.edges.len())
}

/// Refuses a first row of two names that no other row has, unless `table` shows that one is a node.
fn check_header(listed: &Listed, table: Option<&NodeTable>) -> Result<()> {
    let (Some(place), Some(&(source, target))) = (listed.possible_header, listed.edges.first()) else { return Ok(()) };
    let (source, target) = (listed.id(source), listed.id(target));
    let mut rows = table.iter().flat_map(|table| table.ids.iter().flatten());
    ensure!(
        rows.any(|entry| entry.id == source || entry.id == target),
        "{place}: `{source}` and `{target}` may be a header or an edge; say which with {} or {}",
        setting("header").set_to(true),
        setting("header").set_to(false)
    );
    Ok(())
}

/// The graph of an edge list, with a node for each row of `table` too.
pub fn graph_of(mut listed: Listed, table: Option<&NodeTable>, ids: Option<Ids>) -> Result<Graph> {
    check_header(&listed, table)?;
    let numbering = mentioned(&listed).number(both_ends(&listed.edges), table, ids, false)?;
    if !numbering.is_identity() {
        listed.edges.iter_mut().for_each(|edge| *edge = (numbering.position(edge.0), numbering.position(edge.1)));
    }
    Ok(with_values(Graph::from_pairs(numbering.count, &listed.edges)?, listed.values)?.with_node_ids(numbering.ids))
}

/// The graph of a format that declares its `nodes`.
pub fn graph_of_declared(mut listed: Listed, nodes: &Register) -> Result<Graph> {
    let (ids, positions) = in_order(&Vec::from_iter(nodes.entries.iter().map(|entry| entry.id.clone())));
    let position = |id| {
        let found = nodes.find(&id).map(|entry| positions[entry as usize]);
        found.ok_or_else(|| error!(Input, "an edge names the node `{id}`, which the file does not declare"))
    };
    let renumbered = |&(source, target): &(u32, u32)| Ok((position(listed.id(source))?, position(listed.id(target))?));
    listed.edges = listed.edges.iter().map(renumbered).collect::<Result<_>>()?;
    Ok(with_values(Graph::from_pairs(positions.len(), &listed.edges)?, listed.values)?.with_node_ids(ids))
}

fn with_values(mut graph: Graph, values: EdgeValues) -> Result<Graph> {
    let edges = graph.num_edges();
    graph = with_numbers(graph, "", &values, edges, |edge| edge)?;
    if let Some(relations) = values.relations {
        graph = graph.with_edge_types(&relations)?;
        graph.vocabulary.relations = values.relation_names;
    }
    if values.undirected.contains(&true) { graph.with_reverses(|edge| values.undirected[edge]) } else { Ok(graph) }
}

/// Sets the weights and the features of `count` edges of one type. `row` gives each one's row in `values`.
fn with_numbers(
    mut graph: Graph,
    edge_type: &str,
    values: &EdgeValues,
    count: usize,
    row: impl Fn(usize) -> usize,
) -> Result<Graph> {
    if let Some(weights) = &values.weights {
        graph = graph.with_matrix(
            &with_type("edge_weight", edge_type),
            Matrix::from_fn(count, 1, |edge, _| weights[row(edge)])?,
        )?;
    }
    let (name, width) = (with_type("edge_attr", edge_type), values.feature_width);
    if let Some(why) = &values.unusable_features {
        graph.set_unusable(&name, why.clone());
    } else if width > 0 {
        graph = graph.with_matrix(
            &name,
            Matrix::from_fn(count, width, |edge, column| values.features[row(edge) * width + column])?,
        )?;
        graph.vocabulary.columns.extend(values.feature_names.clone().map(|names| (name, names)));
    }
    Ok(graph)
}

/// One end of each edge, with a register of its own.
pub struct Side {
    pub entries: Vec<Entry>,
    pub ends: Vec<u32>,
}

impl Side {
    /// The sources and the targets.
    pub fn both(listed: &Listed) -> [Self; 2] {
        [0, 1].map(|side| {
            let mut ends: Vec<_> = listed.edges.iter().map(|&edge| <[u32; 2]>::from(edge)[side]).collect();
            let (mut entries, mut own) = (Vec::new(), vec![None; listed.ids.len()]);
            for end in ends.iter_mut().filter(|_| !listed.ids.is_empty()) {
                *end = *own[*end as usize].get_or_insert_with(|| {
                    entries.push(listed.ids[*end as usize].clone());
                    entries.len() as u32 - 1
                });
            }
            Self { entries, ends }
        })
    }

    pub fn has_node(&self, id: &Id) -> bool {
        match id.number().and_then(|number| u32::try_from(number).ok()) {
            Some(number) if self.entries.is_empty() => self.ends.contains(&number),
            _ => self.entries.iter().any(|entry| entry.id == *id),
        }
    }

    pub fn mentioned(&self) -> Mentioned<'_> {
        Mentioned::new(&self.entries, self.ends.iter().copied(), self.ends.len())
    }
}

/// The graph of an edge list between two `types` of node, each of which may have a table. Each relation is an edge type.
pub fn typed_graph_of(
    listed: Listed,
    sides: [Side; 2],
    types: [&str; 2],
    tables: [Option<&NodeTable>; 2],
    ids: Option<Ids>,
) -> Result<Graph> {
    check_header(&listed, tables[0].or(tables[1]))?;
    let number =
        |side: usize| sides[side].mentioned().number(sides[side].ends.iter().copied(), tables[side], ids, true);
    let (sources, targets, values) = (number(0)?, number(1)?, &listed.values);
    let mut graph = Graph::from_node_types([(types[0], sources.count), (types[1], targets.count)])?;
    let mut relations = BTreeMap::<u32, Vec<usize>>::new();
    for edge in 0..listed.edges.len() {
        relations.entry(values.relations.as_ref().map_or(0, |own| own[edge])).or_default().push(edge);
    }
    for (relation, edges) in relations {
        let relation = match (&values.relations, &values.relation_names) {
            (None, _) => "to".to_owned(),
            (_, Some(names)) => names[relation as usize].clone(),
            (_, None) => relation.to_string(),
        };
        ensure!(!relation.contains('.'), "expected a relation with no dot in its name, found {}", quoted(&relation));
        let edge_type = format!("{}.{relation}.{}", types[0], types[1]);
        let pairs =
            edges.iter().map(|&edge| (sources.position(sides[0].ends[edge]), targets.position(sides[1].ends[edge])));
        graph = graph.with_new_edges(&with_type(MAIN_EDGES, &edge_type), pairs)?;
        graph = with_numbers(graph, &edge_type, values, edges.len(), |own| edges[own])?;
    }
    let graph = graph.with_typed_node_ids(types[0], sources.ids).with_typed_node_ids(types[1], targets.ids);
    match (values.undirected.contains(&true), values.undirected.contains(&false)) {
        (true, true) => {
            Err(error!(Input, "between two types of node, expected all edges to be directed or all undirected"))
        }
        (true, false) => graph.undirected(),
        _ => Ok(graph),
    }
}

/// Sets `x` or `y` of one type of node.
pub fn with_table(
    mut graph: Graph,
    node_type: &str,
    content: Content,
    mut table: NodeTable,
    empty: Option<f32>,
) -> Result<Graph> {
    let (name, names) =
        (with_type(if content == Content::Features { "x" } else { "y" }, node_type), table.names.take());
    let is_by_graph = table.ids.is_none() && !graph.batches().is_empty() && table.values.rows() == graph.num_graphs();
    graph = match content {
        Content::Labels if is_by_graph => graph.with_label_values(node_type, table.values)?,
        Content::Labels => {
            rows_for(&graph, &name, table, Some(f32::NAN)).and_then(|y| graph.with_label_values(node_type, y))?
        }
        Content::Features => rows_for(&graph, &name, table, empty).and_then(|x| graph.with_matrix(&name, x))?,
    };
    graph.vocabulary.forget(&name);
    let known =
        if content == Content::Features { &mut graph.vocabulary.columns } else { &mut graph.vocabulary.classes };
    known.extend(names.map(|names| (name, names)));
    Ok(graph)
}

/// A row of `field` for each node. One that has none gets `missing`, if that is allowed.
fn rows_for(graph: &Graph, field: &str, table: NodeTable, missing: Option<f32>) -> Result<Matrix> {
    let node_type = split_type(field).1;
    let (nodes, rows) = (graph.node_count(node_type)?, table.values.rows());
    let Some(ids) = table.ids else {
        ensure!(rows == nodes, "expected {nodes} rows, one for each node, found {rows}");
        return Ok(table.values);
    };
    let positions: HashMap<_, _> = (0..nodes).map(|node| (graph.typed_node_id(node_type, node), node)).collect();
    let mut row_of = vec![None; nodes];
    for (row, Entry { id, place }) in ids.iter().enumerate() {
        let node =
            positions.get(&id.to_string()).ok_or_else(|| error!(Input, "{place}: the graph has no node `{id}`"))?;
        row_of[*node] = Some(row);
    }
    if let Some(node) = row_of.iter().position(Option::is_none) {
        check_not_shifted(graph, node_type, &ids, &row_of)?;
        let (id, count) = (graph.typed_node_id(node_type, node), row_of.iter().filter(|row| row.is_none()).count());
        ensure!(
            missing.is_some(),
            "it has no row for the node `{id}` ({count} in all); {} gives those zeros",
            setting("empty").set_to(0)
        );
    }
    let value = |node: usize, column| row_of[node].map_or(missing.unwrap_or(0.0), |row| table.values.row(row)[column]);
    Matrix::from_fn(nodes, table.values.width(), value)
}

/// Refuses a table of the ids 1 to n beside edges among 0 to n - 1, or the reverse. Joined, each node would get the row
/// of its neighbour in the numbering, and one node would have no row while another had no edges.
fn check_not_shifted(graph: &Graph, node_type: &str, ids: &[Entry], row_of: &[Option<usize>]) -> Result<()> {
    let last = row_of.len() - 1;
    let spare = match (row_of[0], row_of[last]) {
        _ if ids.len() != last || last < 2 || !node_type.is_empty() || graph.node_ids().is_some() => return Ok(()),
        (None, Some(_)) => last,
        (Some(_), None) => 0,
        _ => return Ok(()),
    };
    let (first, place) = (usize::from(spare > 0), ids[row_of[spare].unwrap_or(0)].place);
    ensure!(
        graph.edges().iter().any(|edge| edge.0 as usize == spare || edge.1 as usize == spare),
        "{place}: its ids count from {first}, and those of the edges from {}; number both alike, or if node {} has no values, give it a row of empty cells",
        1 - first,
        last - spare
    );
    Ok(())
}
