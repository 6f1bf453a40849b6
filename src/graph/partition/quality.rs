//! What a partition cuts, copies and balances.

use serde::Serialize;

use super::Partition;
use crate::error::Result;
use crate::graph::Csr;

/// What a partition cuts, copies and balances.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Quality {
    /// The share of the edges whose ends have different owners.
    pub cut: f64,
    /// The mean number of parts that hold a node.
    pub replication: f64,
    /// The largest ratio of a part's nodes to its share.
    pub node_balance: f64,
    /// The same for the edges into its nodes.
    pub edge_balance: f64,
    /// The rows that are sent between parts in one aggregation.
    pub halo_rows: u64,
    /// What each part holds.
    pub parts: Vec<Load>,
}

/// What one part holds.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Load {
    /// Its share of the work, of 1 in all.
    pub share: f64,
    /// The nodes that it owns.
    pub nodes: u64,
    /// The edges that it computes.
    pub edges: u64,
    /// The number of other parts' nodes that this part's edges touch.
    pub copies: u64,
    /// The rows of copied nodes that this part reads, plus the partial sums that it sends to their owners.
    pub halo_rows: u64,
}

impl Partition {
    /// Counts what it cuts and copies.
    pub fn quality(&self) -> Result<Quality> {
        let (owners, edges) = (&self.owners, &self.flat.edges);
        let by_part = Csr::grouping(self.shares.len(), &Vec::from_iter(self.edge_parts()))?;
        // The last part that had each node as a source, and as a target.
        let (mut seen, mut parts) = (vec![[u32::MAX; 2]; owners.len()], Vec::new());
        for (&share, part) in self.shares.iter().zip(0..) {
            let own = by_part.sources(part as usize);
            let mut load = Load { share, nodes: 0, edges: own.len() as u64, copies: 0, halo_rows: 0 };
            for (end, node) in
                own.iter().flat_map(|&edge| <[u32; 2]>::from(edges[edge as usize]).into_iter().enumerate())
            {
                let seen = &mut seen[node as usize];
                if owners[node as usize] != part && seen[end] != part {
                    load.copies += u64::from(!seen.contains(&part));
                    load.halo_rows += 1;
                    seen[end] = part;
                }
            }
            parts.push(load);
        }
        owners.iter().for_each(|&part| parts[part as usize].nodes += 1);
        let balance = |held: fn(&Load) -> u64, total: usize| {
            parts.iter().map(|own| held(own) as f64 / (own.share * total.max(1) as f64)).fold(1.0, f64::max)
        };
        Ok(Quality {
            cut: self.flat.cut(owners) as f64 / edges.len().max(1) as f64,
            replication: 1.0 + parts.iter().map(|own| own.copies).sum::<u64>() as f64 / owners.len() as f64,
            node_balance: balance(|own| own.nodes, owners.len()),
            edge_balance: balance(|own| own.edges, edges.len()),
            halo_rows: parts.iter().map(|own| own.halo_rows).sum(),
            parts,
        })
    }
}
