//! One list of edges, stored by target, that remembers the order it was given in.

use std::sync::{Arc, OnceLock};

use fearless_simd::Level;
use ndarray::{ArrayView2, azip, s};

use super::ends::Ends;
use super::reorder::Reordering;
use super::{Csr, EDGES_PER_TASK, check_size};
use crate::allocation::zeroed;
use crate::error::{Result, ensure};
use crate::process::loops::{all_chunks, all_ranges};
use crate::process::threads::once;

pub struct EdgeList {
    pub csr: Arc<Csr>,
    /// Each stored edge's position in the user's list, or `None` if the orders are the same.
    pub order: Option<Vec<u32>>,
    looped: OnceLock<Result<Arc<Csr>>>,
    pub(super) reordering: OnceLock<Result<Reordering>>,
    /// The sources and the targets in the user's order, once an array has been compared with them.
    ends: OnceLock<[Ends; 2]>,
}

/// The edges that are compared before all are.
const SAMPLED_EDGES: usize = 32;

impl EdgeList {
    pub fn stored(csr: Arc<Csr>, order: Option<Vec<u32>>) -> Arc<Self> {
        Arc::new(Self { csr, order, looped: OnceLock::new(), reordering: OnceLock::new(), ends: OnceLock::new() })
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
        once(&self.looped, || self.csr.with_one_loop_each().map(Arc::new)).clone()
    }

    /// Whether both have the same edges in the same order, between as many nodes.
    pub fn equals(&self, other: &Self) -> bool {
        let (a, b) = (&self.csr, &other.csr);
        std::ptr::eq(self, other)
            || (a.columns(), a.offsets(), a.indices(), &self.order)
                == (b.columns(), b.offsets(), b.indices(), &other.order)
    }

    /// Whether [`pairs_of`] would give its own edges. Every number is compared, so an array that was changed in place
    /// is never taken for the one that it was.
    pub fn is_listed_by(&self, edge_index: ArrayView2<i64>, counts: [usize; 2]) -> bool {
        let (csr, edges) = (&self.csr, self.csr.edges());
        let has_source = |stored: usize| edge_index[[0, self.given(stored)]] == i64::from(csr.indices()[stored]);
        let is_alike = edge_index.dim() == (2, edges) && counts == [csr.columns(), csr.rows()];
        if !is_alike || !(0..edges).step_by(edges.div_ceil(SAMPLED_EDGES).max(1)).all(has_source) {
            return false;
        }
        let ends = once(&self.ends, || {
            let (sources, targets) = self.pairs().into_iter().unzip();
            [Ends::new(sources, counts[0]), Ends::new(targets, counts[1])]
        });
        let level = Level::new();
        all_ranges(edges, EDGES_PER_TASK, |run| {
            let given = edge_index.slice(s![.., run.clone()]);
            ends.iter().zip(given.rows()).all(|(own, given)| own.equal(level, run.clone(), given))
        })
    }
}

/// The columns of a 2 × E array, whose sources and targets must be below `counts`.
pub fn pairs_of(edge_index: ArrayView2<i64>, counts: [usize; 2]) -> Result<Vec<(u32, u32)>> {
    let (rows, edges) = edge_index.dim();
    ensure!(rows == 2, "expected the shape 2 × E, found {rows} × {edges}");
    check_size(counts[0].max(counts[1]), edges)?;
    let (mut pairs, is_within) = (zeroed(edges)?, |node: i64, side: usize| (node as u64) < counts[side] as u64);
    let are_within = all_chunks(&mut pairs, EDGES_PER_TASK, |first, pairs: &mut [(u32, u32)]| {
        let (run, mut are_within) = (edge_index.slice(s![.., first..first + pairs.len()]), true);
        azip!((pair in pairs, &source in run.row(0), &target in run.row(1)) {
            are_within &= is_within(source, 0) & is_within(target, 1);
            *pair = (source as u32, target as u32);
        });
        are_within
    });
    for ((side, edge), &node) in edge_index.indexed_iter().take_while(|_| !are_within) {
        ensure!(
            is_within(node, side),
            "edge {edge}: {} node {node} is out of range for a graph of {} nodes",
            ["source", "target"][side],
            counts[side]
        );
    }
    Ok(pairs)
}
