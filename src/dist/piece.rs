//! One saved part of a graph, on the rank that owns it.
//!
//! It has every edge that touches its own nodes, so it knows their degrees, and who reads their rows. What it cannot
//! know of the other nodes it asks their owners.

use std::sync::Arc;

use ndarray::Array2;

use super::World;
use crate::error::{Result, ensure};
use crate::graph::{Csr, Words};

pub struct Piece {
    world: Arc<World>,
    /// Of each node here. Its own come first, and then the others by owner and by their numbers.
    pub owners: Words,
    pub own: usize,
    pub whole_checksum: u32,
    /// The whole graph's nodes and edges.
    pub whole_size: [usize; 2],
    /// For each rank, the nodes of this one that it has copies of.
    lent: Vec<Vec<u32>>,
}

impl Piece {
    /// `numbers` are the nodes' in the whole graph.
    pub fn new(
        world: &Arc<World>,
        csr: &Csr,
        (numbers, owners): (&[u32], Vec<u32>),
        (whole_checksum, whole_size): (u32, [usize; 2]),
    ) -> Result<Self> {
        let own = owners.iter().take_while(|&&owner| owner as usize == world.rank).count();
        let others = &owners[own..];
        let is_other = |&owner: &u32| owner as usize != world.rank && (owner as usize) < world.ranks;
        ensure!(
            others.is_sorted() && others.iter().all(is_other),
            "n_part: expected part {} and then the others in order",
            world.rank
        );
        let mut lent = vec![Vec::new(); world.ranks];
        for target in 0..csr.rows() {
            for source in csr.sources(target).iter().map(|&source| source as usize) {
                let (near, far) = (source.min(target), source.max(target));
                ensure!(near < own, "edge_index: an edge joins two nodes of other parts");
                if far >= own {
                    lent[owners[far] as usize].push(near as u32);
                }
            }
        }
        for nodes in &mut lent {
            nodes.sort_unstable_by_key(|&node| numbers[node as usize]);
            nodes.dedup();
            nodes.shrink_to_fit();
        }
        let piece = Self { world: world.clone(), owners: Arc::new(owners), own, whole_checksum, whole_size, lent };
        let (mut theirs, nodes) = (numbers.to_vec(), piece.total(own)?);
        piece.complete(&mut theirs)?;
        ensure!(theirs == numbers && nodes == whole_size[0], "the ranks' files are not parts of one partition");
        Ok(piece)
    }

    /// Over all ranks.
    pub fn total(&self, count: usize) -> Result<usize> {
        Ok(self.world.gather(&count)?.into_iter().sum())
    }

    /// Returns, on every rank, what each has for its own nodes, ordered by the nodes' numbers in the whole graph.
    pub fn in_whole_order(&self, numbered: Vec<(usize, String)>) -> Result<Vec<String>> {
        let mut all = self.world.gather(&numbered)?.concat();
        all.sort_unstable_by_key(|&(number, _)| number);
        Ok(all.into_iter().map(|(_, value)| value).collect())
    }

    fn fill<T: bytemuck::Pod>(&self, values: &mut [T], lent: &[Vec<u32>], first_foreign: usize) -> Result<()> {
        let gather = |rows: &Vec<u32>| Vec::from_iter(rows.iter().map(|&row| values[row as usize]));
        let outward: Vec<_> = lent.iter().map(gather).collect();
        let inward = self.world.trade(|rank| bytemuck::cast_slice(&outward[rank]))?.concat();
        let foreign: &mut [u32] = bytemuck::cast_slice_mut(&mut values[first_foreign..]);
        ensure!(inward.len() == foreign.len(), "the ranks' files are not parts of one partition");
        foreign.copy_from_slice(&inward);
        Ok(())
    }

    /// Replaces what it has for others' nodes by what their owners have.
    pub fn complete<T: bytemuck::Pod>(&self, values: &mut [T]) -> Result<()> {
        self.fill(values, &self.lent, self.own)
    }

    /// The same for the edges into others' nodes.
    pub fn complete_edges<T: bytemuck::Pod>(&self, csr: &Csr, values: &mut [T]) -> Result<()> {
        let (own_edges, mut lent) = (csr.offsets()[self.own], vec![Vec::new(); self.world.ranks]);
        for (edge, &source) in
            (0..own_edges).zip(csr.indices().iter()).filter(|(_, source)| **source as usize >= self.own)
        {
            lent[self.owners[source as usize] as usize].push(edge);
        }
        self.fill(values, &lent, own_edges as usize)
    }

    /// On the first rank, every rank's rows for its own nodes, in the whole graph's order. The others get no rows.
    pub fn assemble(&self, numbers: &[u32], rows: Array2<f32>) -> Result<Array2<f32>> {
        let (width, world) = (rows.ncols(), &self.world);
        let numbers = world.trade(|rank| if rank == 0 { &numbers[..self.own] } else { &[] })?;
        let mut whole = Array2::zeros((if world.rank == 0 { self.whole_size[0] } else { 0 }, width));
        // Rank by rank, so that the first holds one of their messages at a time.
        for (sender, numbers) in numbers.iter().enumerate() {
            let own: &[u32] = bytemuck::cast_slice(rows.as_slice().unwrap_or_default());
            let arrived = world.trade(|rank| if rank == 0 && world.rank == sender { own } else { &[] })?;
            for (&node, values) in numbers.iter().zip(bytemuck::cast_slice::<_, f32>(&arrived[sender]).chunks(width)) {
                whole.row_mut(node as usize).assign(&ndarray::aview1(values));
            }
        }
        Ok(whole)
    }
}
