//! One list of edges, stored by target, that remembers the order it was given in.

use std::sync::{Arc, OnceLock};

use ndarray::ArrayView2;

use super::{Csr, check_size};
use crate::error::{Result, ensure};

pub struct EdgeList {
    pub csr: Arc<Csr>,
    /// Each stored edge's position in the user's list, or `None` if the orders are the same.
    pub order: Option<Vec<u32>>,
    looped: OnceLock<Result<Arc<Csr>>>,
}

impl EdgeList {
    pub fn stored(csr: Arc<Csr>, order: Option<Vec<u32>>) -> Arc<Self> {
        Arc::new(Self { csr, order, looped: OnceLock::new() })
    }

    pub fn new(sources: usize, targets: usize, edges: &[(u32, u32)]) -> Result<Arc<Self>> {
        let (csr, order) = Csr::from_edges(targets, sources, edges)?;
        Ok(Self::stored(Arc::new(csr), (!order.is_sorted()).then_some(order)))
    }

    /// Returns the position of a stored edge in the user's list.
    pub fn given(&self, stored: usize) -> usize {
        self.order.as_ref().map_or(stored, |order| order[stored] as usize)
    }

    /// The `(source, target)` pairs, in the order they were given.
    pub fn pairs(&self) -> Vec<(u32, u32)> {
        let mut edges = vec![(0, 0); self.csr.edges()];
        for row in 0..self.csr.rows() {
            for stored in self.csr.span(row) {
                edges[self.given(stored)] = (self.csr.indices()[stored], row as u32);
            }
        }
        edges
    }

    pub fn looped(&self) -> Result<Arc<Csr>> {
        self.looped.get_or_init(|| self.csr.with_one_loop_each().map(Arc::new)).clone()
    }
}

/// The columns of a 2 × E array, whose sources and targets must be below `counts`.
pub fn pairs_of(edge_index: ArrayView2<i64>, counts: [usize; 2]) -> Result<Vec<(u32, u32)>> {
    let (rows, edges) = edge_index.dim();
    ensure!(rows == 2, "expected the shape 2 × E, found {rows} × {edges}");
    check_size(counts[0].max(counts[1]), edges)?;
    for ((side, edge), &node) in edge_index.indexed_iter() {
        ensure!(
            (0..counts[side] as i64).contains(&node),
            "edge {edge}: {} node {node} is out of range for a graph of {} nodes",
            ["source", "target"][side],
            counts[side]
        );
    }
    Ok(edge_index.columns().into_iter().map(|edge| (edge[0] as u32, edge[1] as u32)).collect())
}
