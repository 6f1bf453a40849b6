//! What a rank knows of the whole graph when it has loaded only its own saved part.
//!
//! A part has every edge that touches its own nodes, so it knows their degrees, and which ranks read their rows. It asks
//! the owners for what it cannot know of the other nodes. It is plain data: each such call is passed the communicator.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::Array2;

use crate::communicator::{Communicator, Peers};
use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph, Words};

/// The whole graph, as the manifest of its parts describes it.
#[derive(Clone, Copy)]
pub struct WholeGraph {
    pub checksum: u32,
    pub nodes: usize,
    pub edges: usize,
}

pub struct LocalPartition {
    /// The rank of each node of the part. Its own nodes come first, and then the others by owner and by number.
    pub owners: Words,
    /// The number of its own nodes.
    pub own: usize,
    pub whole: WholeGraph,
    /// For each field, the entries that are not zero, summed over the parts.
    pub nonzeros: BTreeMap<String, usize>,
    /// For each rank, the nodes of this one that it has copies of.
    copied_by: Vec<Vec<u32>>,
}

impl LocalPartition {
    /// `numbers` has each node's number in the whole graph. Every rank must call it.
    pub fn new(
        ranks: &dyn Communicator,
        part: &Graph,
        numbers: &[u32],
        owners: Vec<u32>,
        whole: WholeGraph,
    ) -> Result<Self> {
        let (csr, rank) = (part.csr(), ranks.rank());
        let own = owners.iter().take_while(|&&owner| owner as usize == rank).count();
        let is_other = |&owner: &u32| owner as usize != rank && (owner as usize) < ranks.ranks();
        ensure!(
            owners[own..].is_sorted() && owners[own..].iter().all(is_other),
            "n_part: expected part {rank} and then the others in order"
        );
        let mut copied_by = vec![Vec::new(); ranks.ranks()];
        for target in 0..csr.rows() {
            for source in csr.sources(target).iter().map(|&source| source as usize) {
                let (near, far) = (source.min(target), source.max(target));
                ensure!(near < own, "edge_index: an edge joins two nodes of other parts");
                if far >= own {
                    copied_by[owners[far] as usize].push(near as u32);
                }
            }
        }
        for nodes in &mut copied_by {
            nodes.sort_unstable_by_key(|&node| numbers[node as usize]);
            nodes.dedup();
            nodes.shrink_to_fit();
        }
        let counts = BTreeMap::from_iter(part.fields().map(|(name, field)| (name.to_string(), field.nonzeros())));
        let mut nonzeros = BTreeMap::new();
        for (name, count) in ranks.gather(&counts)?.into_iter().flatten() {
            *nonzeros.entry(name).or_default() += count;
        }
        let local = Self { owners: Arc::new(owners), own, whole, nonzeros, copied_by };
        let (mut theirs, nodes) = (numbers.to_vec(), ranks.sum(own)?);
        local.complete(ranks, &mut theirs)?;
        ensure!(theirs == numbers && nodes == whole.nodes, "the ranks' files are not parts of one partition");
        Ok(local)
    }

    /// Replaces the values of other ranks' nodes by those that their owners have.
    pub fn complete<T: bytemuck::Pod>(&self, ranks: &dyn Communicator, values: &mut [T]) -> Result<()> {
        exchange(ranks, values, &self.copied_by, self.own)
    }

    /// The same for the edges into other ranks' nodes.
    pub fn complete_edges<T: bytemuck::Pod>(
        &self,
        ranks: &dyn Communicator,
        csr: &Csr,
        values: &mut [T],
    ) -> Result<()> {
        let (own_edges, mut copied_by) = (csr.offsets()[self.own], vec![Vec::new(); ranks.ranks()]);
        for (edge, &source) in (0..own_edges).zip(csr.indices().iter()) {
            if source as usize >= self.own {
                copied_by[self.owners[source as usize] as usize].push(edge);
            }
        }
        exchange(ranks, values, &copied_by, own_edges as usize)
    }

    /// Returns, on the first rank, every rank's rows for its own nodes in the whole graph's order. Others get no rows.
    pub fn assemble(&self, ranks: &dyn Communicator, numbers: &[u32], rows: Array2<f32>) -> Result<Array2<f32>> {
        let (width, numbers) = (rows.ncols(), ranks.send_to(|rank| rank == 0, &numbers[..self.own])?);
        let mut whole = Array2::zeros((if ranks.rank() == 0 { self.whole.nodes } else { 0 }, width));
        // Rank by rank, so that the first holds one of their messages at a time.
        for (sender, numbers) in numbers.iter().enumerate() {
            let own = bytemuck::cast_slice(rows.as_slice().unwrap_or_default());
            let arrived = ranks.send_to(|rank| rank == 0 && ranks.rank() == sender, own)?;
            for (&node, values) in numbers.iter().zip(bytemuck::cast_slice::<_, f32>(&arrived[sender]).chunks(width)) {
                whole.row_mut(node as usize).assign(&ndarray::aview1(values));
            }
        }
        Ok(whole)
    }
}

/// Sends each rank the values that `sent` lists for it. What arrives replaces the values from `first_foreign` on.
fn exchange<T: bytemuck::Pod>(
    ranks: &dyn Communicator,
    values: &mut [T],
    sent: &[Vec<u32>],
    first_foreign: usize,
) -> Result<()> {
    let outward = Vec::from_iter(sent.iter().map(|rows| Vec::from_iter(rows.iter().map(|&row| values[row as usize]))));
    let inward = ranks.all_to_all(&Vec::from_iter(outward.iter().map(|own| bytemuck::cast_slice(own))))?.concat();
    let foreign: &mut [u32] = bytemuck::cast_slice_mut(&mut values[first_foreign..]);
    ensure!(inward.len() == foreign.len(), "the ranks' files are not parts of one partition");
    foreign.copy_from_slice(&inward);
    Ok(())
}

impl Graph {
    /// If this is a saved part, returns what it knows of the whole, and the ranks that hold the other parts.
    pub(crate) fn part_among<'a>(&self, peers: Peers<'a>) -> Result<Option<(&LocalPartition, &'a dyn Communicator)>> {
        let alone = || error!(Input, "a saved part runs only together with the other ranks of its job");
        self.saved_part.as_deref().map(|part| Ok((part, peers.ok_or_else(alone)?))).transpose()
    }

    /// Returns `count`, or if this is a saved part its sum over all parts.
    pub(crate) fn sum_over_parts(&self, peers: Peers, count: usize) -> Result<usize> {
        self.part_among(peers)?.map_or(Ok(count), |(_, ranks)| ranks.sum(count))
    }
}
