//! A graph as partitioners see it: one numbering for all types of node, and one list for all edges.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::graph::{Csr, Graph, check_size, ends_of};

pub struct FlatGraph {
    /// Each type's first node.
    pub firsts: BTreeMap<String, u32>,
    pub edges: Vec<(u32, u32)>,
    /// The other end of each of a node's edges, either way round. Self loops are never cut, and are left out.
    pub neighbours: Csr,
    /// The edges into each node, which are its part's work.
    pub degrees: Vec<u32>,
}

impl FlatGraph {
    pub fn of(graph: &Graph) -> Result<Self> {
        let (mut firsts, mut nodes, mut edges) = (BTreeMap::new(), 0, Vec::new());
        check_size(graph.num_nodes(), 0)?;
        for (name, count) in graph.node_sets() {
            firsts.insert(name.to_owned(), nodes as u32);
            nodes += count;
        }
        for (name, list) in graph.edge_lists() {
            let (sources, targets) = ends_of(name).unwrap_or_default();
            let (sources, targets) = (firsts[sources], firsts[targets]);
            edges.extend(list.pairs().into_iter().map(|(source, target)| (sources + source, targets + target)));
        }
        let both_ways: Vec<_> = edges.iter().filter(|(a, b)| a != b).flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        let mut degrees = vec![0; nodes];
        edges.iter().for_each(|&(_, target)| degrees[target as usize] += 1);
        Ok(Self { firsts, neighbours: Csr::from_edges(nodes, nodes, &both_ways)?.0, edges, degrees })
    }

    pub fn nodes(&self) -> usize {
        self.degrees.len()
    }

    /// What a node adds to its part's nodes and edges.
    pub fn weight(&self, node: usize) -> [f64; 2] {
        [1.0, self.degrees[node].into()]
    }

    /// Counts the edges whose ends have different owners.
    pub fn cut(&self, owners: &[u32]) -> usize {
        self.edges.iter().filter(|&&(a, b)| owners[a as usize] != owners[b as usize]).count()
    }

    /// Fills `counts` with the edges between a node and each part.
    pub fn count_links(&self, node: usize, part_of: impl Fn(usize) -> Option<u32>, counts: &mut [u32]) {
        counts.fill(0);
        let parts = self.neighbours.sources(node).iter().filter_map(|&other| part_of(other as usize));
        parts.for_each(|part| counts[part as usize] += 1);
    }
}
