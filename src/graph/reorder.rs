//! Renumbers nodes so that neighbours lie close together in memory.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Csr, EdgeList, Graph, Owner, Words, owner_of};
use crate::error::Result;
use crate::process::threads::once;

/// What follows from the edges alone, which calls with new features reuse.
pub struct Reordering {
    edges: Arc<EdgeList>,
    /// Each new node's old number, and the reverse.
    old_of: Words,
    new_of: Vec<u32>,
    /// Each new stored edge's old place.
    old_edges: Vec<u32>,
}

impl Reordering {
    fn of(edges: &EdgeList) -> Result<Self> {
        let (csr, old_of) = (&edges.csr, breadth_first(&edges.csr));
        let mut new_of = vec![0; old_of.len()];
        for (new, &old) in old_of.iter().enumerate() {
            new_of[old as usize] = new as u32;
        }
        let old_sources = |row: usize| csr.sources(old_of[row] as usize);
        let renumber = |row, out: &mut [u32]| {
            out.iter_mut().zip(old_sources(row)).for_each(|(slot, &source)| *slot = new_of[source as usize]);
        };
        let moved = Csr::from_degrees(csr.rows(), csr.rows(), |row| old_sources(row).len(), renumber)?;
        let old_edges: Vec<u32> =
            old_of.iter().flat_map(|&old| csr.span(old as usize)).map(|edge| edge as u32).collect();
        let given = old_edges.iter().map(|&edge| edges.given(edge as usize) as u32).collect();
        Ok(Self { edges: EdgeList::stored(moved.into(), Some(given)), old_of: old_of.into(), new_of, old_edges })
    }
}

impl Graph {
    /// Returns the graph with its nodes in breadth-first order.
    ///
    /// Rows keep the order of their edges, so every sum adds the same terms in the same order.
    pub(crate) fn reordered(&self) -> Result<Self> {
        if !self.node_types.is_empty() {
            log::warn!("a graph with node types is not reordered");
            return Ok(self.clone());
        }
        let reordering = once(&self.main_edges.reordering, || Reordering::of(&self.main_edges));
        let Reordering { edges, old_of, new_of, old_edges } = reordering.as_ref().map_err(Clone::clone)?;
        let mut graph = Self::around(edges.clone());
        for (name, field) in self.fields() {
            let values = match owner_of(name) {
                Owner::Nodes(_) => Arc::new(field.values.gather(old_of)?),
                Owner::Edges(_) => Arc::new(field.values.gather(old_edges)?),
                Owner::Graphs | Owner::Itself => field.values.clone(),
            };
            graph.set_field(name, values);
        }
        self.unusable_fields().for_each(|(name, why)| graph.set_unusable(name, why.clone()));
        for (name, edges) in &self.other_edges {
            let moved = |(source, target): (u32, u32)| (new_of[source as usize], new_of[target as usize]);
            graph = graph.with_edges(name, edges.pairs().into_iter().map(moved))?;
        }
        if let Some(batch) = self.batches().get("") {
            graph = graph.with_batch(&old_of.iter().map(|&old| batch[old as usize]).collect::<Vec<_>>())?;
        }
        graph.take_parameter_rows(self, |_| old_of);
        (graph.node_order, graph.min_graphs) = (Some(old_of.clone()), self.min_graphs);
        Ok(graph)
    }
}

/// Searches from the hubs first, which packs the most read rows at the front.
pub(super) fn breadth_first(csr: &Csr) -> Vec<u32> {
    let mut roots: Vec<u32> = (0..csr.rows() as u32).collect();
    roots.sort_by_key(|&node| Reverse(csr.span(node as usize).len()));
    let mut seen = vec![false; csr.rows()];
    let mut visit = |node: &u32| !std::mem::replace(&mut seen[*node as usize], true);
    let mut order = Vec::with_capacity(csr.rows());
    let mut next = 0;
    for root in roots {
        order.extend(Some(root).filter(&mut visit));
        while let Some(&node) = order.get(next) {
            order.extend(csr.sources(node as usize).iter().copied().filter(&mut visit));
            next += 1;
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_distance(graph: &Graph) -> f64 {
        graph.edges().iter().map(|&(a, b)| f64::from(a.abs_diff(b))).sum::<f64>() / graph.num_edges() as f64
    }

    #[test]
    fn a_shuffled_grid_regains_its_locality() {
        let shuffled = Graph::generate("grid:nodes=10000,shuffle=1").unwrap();
        let reordered = shuffled.reordered().unwrap();
        let old_of = reordered.node_order().unwrap();
        assert!(mean_distance(&reordered) * 10.0 < mean_distance(&shuffled));
        let restored = reordered.edges().into_iter().map(|(a, b)| (old_of[a as usize], old_of[b as usize]));
        assert!(restored.eq(shuffled.edges()));
    }
}
