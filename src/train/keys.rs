//! Hashes that identify examples whatever their order, for drawing a split and for recognising it later.
//!
//! Trained models store results of these functions, so they must never change.

use std::collections::HashMap;

use super::targets::Targets;
use crate::error::Result;
use crate::graph::{Graph, MAIN_EDGES, NodeIds, ends_of, split_type, with_type};
use crate::ir::{Adjacency, Rows};
use crate::matrix::Matrix;

/// The fields whose values tell nodes apart.
const FEATURE_FIELDS: [&str; 3] = ["x", "pos", "z"];

/// Each list has an entry for each labelled example.
pub struct Keys {
    /// The examples' rows, in ascending order.
    pub rows: Vec<u32>,
    /// What a random split is drawn by. Examples with the same key belong in the same part.
    pub for_drawing: Vec<u64>,
    /// Ways to recognise an example together with its label: by its id, and where possible by its features.
    pub identities: Vec<Vec<u64>>,
    /// The kind of task, and the nodes or graphs that it is on, whatever their labels.
    pub population: u64,
}

/// Combines two hashes, with SplitMix64's finaliser.
pub fn mix(first: u64, second: u64) -> u64 {
    let mut bits =
        (first.rotate_left(27) ^ first).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(second ^ 0x5bd1_e995);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// A hash of hashes that does not depend on their order.
pub fn unordered(hashes: impl IntoIterator<Item = u64>) -> u64 {
    hashes.into_iter().fold(0, |sum, hash| sum.wrapping_add(mix(1, hash)))
}

fn of_text(text: &str) -> u64 {
    text.bytes().fold(2, |hash, byte| mix(hash, byte.into()))
}

fn of_values(values: impl IntoIterator<Item = f32>) -> u64 {
    let bits = |value: f32| if value.is_nan() { u32::MAX } else { (value + 0.0).to_bits() };
    values.into_iter().fold(3, |hash, value| mix(hash, bits(value).into()))
}

/// Returns the hash of each node's id. An id that is a number hashes alike as text and as a position.
fn ids_of<'a>(graph: &'a Graph, node_type: &str) -> impl Fn(u32) -> u64 + use<'a> {
    let ids = graph.typed_node_ids(node_type);
    move |node| match ids {
        Some(NodeIds::Names(names)) => names[node as usize].parse().unwrap_or_else(|_| of_text(&names[node as usize])),
        Some(NodeIds::Numbers(numbers)) => numbers[node as usize],
        None => node.into(),
    }
}

/// Returns the hash of each node's features, if the type has any.
fn features_of<'a>(graph: &'a Graph, node_type: &str) -> Option<impl Fn(u32) -> u64 + use<'a>> {
    let field = |name| graph.stored_field(&with_type(name, node_type)).ok().map(|field| &*field.values);
    let fields: Vec<&Matrix> = FEATURE_FIELDS.into_iter().filter_map(field).collect();
    (!fields.is_empty())
        .then_some(move |node: u32| of_values(fields.iter().flat_map(|values| values.row(node as usize)).copied()))
}

/// A hash of each graph of a batch, from its nodes' features and degrees and from the edges between them.
fn graph_contents(graph: &Graph) -> Result<Vec<u64>> {
    let lists = Vec::from_iter(graph.edge_lists().filter(|(name, _)| split_type(name).0 == MAIN_EDGES));
    let (mut contents, mut nodes) = (vec![0u64; graph.num_graphs()], HashMap::new());
    let mut add = |owner: u32, hash| contents[owner as usize] = contents[owner as usize].wrapping_add(mix(4, hash));
    for (node_type, count) in graph.node_sets() {
        let features = features_of(graph, node_type);
        let incoming =
            Vec::from_iter(lists.iter().filter(|(name, _)| ends_of(name).unwrap_or_default().1 == node_type));
        let hash = |node: u32| {
            let degree: usize = incoming.iter().map(|(_, list)| list.csr.span(node as usize).len()).sum();
            mix(features.as_ref().map_or(0, |features| features(node)), degree as u64)
        };
        let hashes = Vec::from_iter((0..count as u32).map(hash));
        graph.batch(node_type)?.iter().zip(&hashes).for_each(|(&owner, &hash)| add(owner, hash));
        nodes.insert(node_type, hashes);
    }
    for (name, list) in &lists {
        let (source_type, target_type) = ends_of(name).unwrap_or_default();
        let (sources, targets, owners) = (&nodes[source_type], &nodes[target_type], graph.batch(target_type)?);
        for (source, target) in list.pairs() {
            add(owners[target as usize], mix(sources[source as usize], targets[target as usize]));
        }
    }
    Ok(contents)
}

/// The hash of a node type and its number of nodes, in the whole graph if this is a saved part.
fn node_population(graph: &Graph, node_type: &str) -> Result<u64> {
    let count = graph.saved_part.as_ref().map_or_else(|| graph.node_count(node_type), |local| Ok(local.whole.nodes))?;
    Ok(mix(of_text(node_type), count as u64))
}

impl Keys {
    /// For the labelled `rows` of an output whose rows are `kind`.
    pub fn of_rows(graph: &Graph, kind: &Rows, targets: &Targets, rows: Vec<u32>) -> Result<Self> {
        let each = |hash: &dyn Fn(u32) -> u64| Vec::from_iter(rows.iter().map(|&row| hash(row)));
        let (for_drawing, identities, population) = match (kind, kind.node_type()) {
            (_, Some(node_type)) => {
                let ids = each(&ids_of(graph, node_type));
                let features = features_of(graph, node_type).map(|features| each(&features));
                (ids.clone(), [ids].into_iter().chain(features).collect(), node_population(graph, node_type)?)
            }
            (Rows::Edges(Adjacency::Given(list)), _) => {
                return Self::of_pairs(graph, list, &graph.edge_list(list)?.pairs(), targets, rows);
            }
            // Datasets of graphs are shuffled as a matter of course, so a graph's position says nothing.
            (Rows::Graphs, _) => {
                let (all, mut copies) = (graph_contents(graph)?, HashMap::<u64, u64>::new());
                let contents = each(&|row| all[row as usize]);
                let numbered =
                    |&content: &u64| mix(content, *copies.entry(content).and_modify(|n| *n += 1).or_default());
                let population = mix(graph.num_graphs() as u64, graph.num_nodes() as u64);
                (contents.iter().map(numbered).collect(), vec![each(&u64::from), contents], population)
            }
            _ => (each(&u64::from), vec![each(&u64::from)], mix(5, graph.num_nodes() as u64)),
        };
        let names = graph.vocabulary.classes.get(&with_type("y", kind.node_type().unwrap_or_default()));
        Ok(Self { rows, for_drawing, identities, population }.labelled(targets, names.map_or(&[], |names| names)))
    }

    /// For the labelled `rows` of pairs that have the node types of `list`. Both directions of a pair are drawn together.
    pub fn of_pairs(
        graph: &Graph,
        list: &str,
        pairs: &[(u32, u32)],
        targets: &Targets,
        rows: Vec<u32>,
    ) -> Result<Self> {
        let (source_type, target_type) = ends_of(list).unwrap_or_default();
        let (source_ids, target_ids) = (ids_of(graph, source_type), ids_of(graph, target_type));
        let ends = || rows.iter().map(|&row| pairs[row as usize]).map(|(a, b)| (source_ids(a), target_ids(b)));
        let for_drawing: Vec<_> =
            ends().map(|(a, b)| if source_type == target_type { mix(a.min(b), a.max(b)) } else { mix(a, b) }).collect();
        let identities = vec![ends().map(|(a, b)| mix(a, b)).collect()];
        let population = mix(node_population(graph, source_type)?, node_population(graph, target_type)?);
        Ok(Self { rows, for_drawing, identities, population }.labelled(targets, &[]))
    }

    /// Mixes the labels into the identities, so that another dataset with the same ids is not taken for this one.
    fn labelled(mut self, targets: &Targets, class_names: &[String]) -> Self {
        let label = |&row: &u32| match targets.class(row) {
            Some(class) => class_names.get(class).map_or(class as u64, |name| of_text(name)),
            None => of_values((0..targets.width()).map(|column| targets.value(row, column))),
        };
        let labels: Vec<_> = self.rows.iter().map(label).collect();
        for identity in &mut self.identities {
            identity.iter_mut().zip(&labels).for_each(|(key, &label)| *key = mix(*key, label));
        }
        self
    }
}
