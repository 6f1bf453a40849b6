//! One part as a graph of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Partition;
use crate::error::Result;
use crate::graph::{Graph, NodeIds, Split, ends_of, with_type};

pub struct Part {
    /// The part's graph. Within each node type, the order is: owned nodes that no other part has, the other owned
    /// nodes, and then copies of other parts' nodes.
    pub graph: Graph,
    /// For each type, `n_id` has each node's number in the whole graph, and `n_part` its owner.
    pub numbers: Vec<(String, Vec<u32>)>,
}

impl Partition {
    /// Extracts `part` from `whole`, the graph that was partitioned.
    #[doc(hidden)]
    pub fn part(&self, whole: &Graph, part: u32) -> Result<Part> {
        let (flat, owners) = (&self.flat, &self.owners);
        whole.fields().try_for_each(|(name, _)| whole.field_of_checked_size(name).map(drop))?;
        // Gradients travel against the edges, so a part also has those that leave it.
        let has = |edge: usize| {
            self.part_of_edge(edge) == part || self.placed.is_none() && owners[flat.edges[edge].0 as usize] == part
        };
        let (mut is_touched, mut is_on_border) = (vec![false; owners.len()], vec![false; owners.len()]);
        for (source, target) in (0..flat.edges.len()).filter(|&edge| has(edge)).map(|edge| flat.edges[edge]) {
            for node in [source as usize, target as usize] {
                is_touched[node] = true;
                is_on_border[node] |= owners[source as usize] != owners[target as usize];
            }
        }
        let (mut nodes, mut places, mut numbers) = (BTreeMap::new(), vec![0; owners.len()], Vec::new());
        for (name, count) in whole.node_sets() {
            let first = flat.firsts[name] as usize;
            let owner = |node: &u32| owners[first + *node as usize];
            let mut own: Vec<_> =
                (0..count as u32).filter(|node| owner(node) == part || is_touched[first + *node as usize]).collect();
            own.sort_by_key(|node| (owner(node) != part, owner(node), is_on_border[first + *node as usize]));
            own.iter().zip(0..).for_each(|(&node, place)| places[first + node as usize] = place);
            numbers.push((with_type("n_part", name), own.iter().map(owner).collect()));
            numbers.push((with_type("n_id", name), own.clone()));
            nodes.insert(name, Arc::new(own));
        }
        let (mut lists, mut first_edge) = (BTreeMap::new(), 0);
        for (name, list) in whole.edge_lists() {
            lists.insert(name, (list, first_edge, flat.firsts[ends_of(name).unwrap_or_default().0]));
            first_edge += list.csr.edges();
        }
        let mut graph = whole.induced(&nodes, |name, edge, source, _| {
            let (list, first_edge, first_source) = lists[name];
            has(first_edge + list.given(edge)).then(|| places[(first_source + source) as usize])
        })?;
        if let Some(nodes) = nodes.get("") {
            graph = self.with_ids_and_labels(graph, whole, nodes, part)?;
        }
        Ok(Part { graph, numbers })
    }

    /// Adds the nodes' ids and labels to `graph`. The masks cover only the part's own nodes, so that each node counts
    /// once.
    fn with_ids_and_labels(&self, mut graph: Graph, whole: &Graph, nodes: &[u32], part: u32) -> Result<Graph> {
        let (count, rows) = (self.owners.len(), || nodes.iter().map(|&node| node as usize));
        let is_by_node = |name: &str, found: usize| {
            if found != count && part == 0 {
                log::warn!("`{name}` has no row for each node, so the parts leave it out");
            }
            found == count
        };
        if let Some(labels) = whole.labels().filter(|labels| is_by_node("y", labels.len())) {
            graph.set_labels(rows().map(|node| labels[node]).collect());
            graph.labels.has_missing_labels = whole.has_missing_labels();
        }
        if let Some(targets) = whole.targets().filter(|targets| is_by_node("y", targets.rows())) {
            graph.set_targets(targets.gather(nodes)?)?;
        }
        for split in Split::ALL {
            if let Some(mask) =
                whole.mask(split).filter(|mask| is_by_node(&format!("{}_mask", split.name()), mask.len()))
            {
                graph.set_mask(split, rows().map(|node| mask[node] && self.owners[node] == part).collect());
            }
        }
        Ok(graph.with_node_ids(match whole.node_ids() {
            Some(NodeIds::Names(names)) => NodeIds::Names(rows().map(|node| names[node].clone()).collect()),
            Some(NodeIds::Numbers(numbers)) => NodeIds::Numbers(rows().map(|node| numbers[node]).collect()),
            None => NodeIds::Numbers(rows().map(|node| node as u64).collect()),
        }))
    }
}
