//! Partitioning as the public API offers it.

use super::{MOST_PARTS, Method, Partition, Partitioning, Slack};
use crate::error::{Result, ensure};
use crate::graph::Graph;

const EDGE_SLACK: f64 = 0.1;

/// Settings of [`Graph::partition`].
#[derive(Clone, Debug)]
pub struct PartitionOptions {
    parts: usize,
    /// Equal, if there are none.
    shares: Vec<f64>,
    method: Option<Method>,
    node_slack: f64,
    edge_slack: Option<f64>,
    seed: u64,
    earlier: Option<Vec<Option<u32>>>,
}

impl PartitionOptions {
    /// Parts of equal size, by METIS if it is built in and the parts are large enough for it.
    pub fn new(parts: usize) -> Self {
        Self { parts, shares: Vec::new(), method: None, node_slack: 0.03, edge_slack: None, seed: 0, earlier: None }
    }

    /// A part for each of `shares`, which say in any unit how much work it gets.
    pub fn with_shares(shares: &[f64]) -> Self {
        Self { shares: shares.to_vec(), ..Self::new(shares.len()) }
    }

    /// Uses this method.
    pub fn method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// How far over its share of the nodes a part may be. The default is 0.03.
    pub fn node_slack(self, node_slack: f64) -> Self {
        Self { node_slack, ..self }
    }

    /// The same for the edges into its nodes. The default is 0.1, or 0.5 if that cuts a fifth fewer edges.
    pub fn edge_slack(self, slack: f64) -> Self {
        Self { edge_slack: Some(slack), ..self }
    }

    /// The seed of every method but [`Method::Stream`].
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Starts from each node's earlier part, or `None` for a new node, and moves as few nodes as it can.
    pub fn rebalancing(self, earlier: Vec<Option<u32>>) -> Self {
        Self { earlier: Some(earlier), ..self }
    }
}

impl Graph {
    /// Splits the nodes into parts with few edges between them.
    ///
    /// ```
    /// let grid = wgnn::Graph::generate("grid:nodes=400")?;
    /// let partition = grid.partition(&wgnn::PartitionOptions::new(4))?;
    /// assert!(partition.owners().len() == 400 && partition.quality()?.cut < 0.3);
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn partition(&self, options: &PartitionOptions) -> Result<Partition> {
        let PartitionOptions { parts, ref shares, method, node_slack, edge_slack, seed, ref earlier } = *options;
        ensure!((1..=MOST_PARTS).contains(&parts), "expected 1 to {MOST_PARTS} parts, found {parts}");
        let shares = if shares.is_empty() { vec![1.0; parts] } else { shares.clone() };
        let slack = Slack { nodes: node_slack, edges: edge_slack.unwrap_or(EDGE_SLACK) };
        let settings = Partitioning { shares, slack, seed };
        match earlier {
            Some(earlier) => settings.rebalance(self, earlier),
            None if edge_slack.is_none() => settings.split_sparing_cores(self, method),
            None => settings.split(self, method),
        }
    }
}
