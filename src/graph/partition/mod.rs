//! Partitions a graph's nodes and edges.

mod balance;
mod flat;
mod hashes;
mod local;
#[cfg(feature = "metis")]
mod metis;
mod options;
mod parts;
mod quality;
mod stream;
mod vertex_cut;

use balance::Loads;
pub use balance::Slack;
use flat::FlatGraph;
pub use local::{LocalPartition, WholeGraph};
pub use options::PartitionOptions;
pub use parts::Part;
pub use quality::{Load, Quality};
use serde::Serialize;

use super::Graph;
use crate::error::{Result, ensure, error};

pub const MOST_PARTS: usize = 4096;
/// With fewer nodes in a part METIS can run out of them as it halves the graph, and it then prints a warning.
const LEAST_FOR_METIS: f64 = 32.0;
/// If more than `SMALL_CUT` of the edges are cut, a partition with the larger slack for edges is tried too. It is kept
/// only if it reduces the cut by enough.
const SMALL_CUT: f64 = 0.1;
const CORE_SLACK: f64 = 0.5;
const WORTH_IMBALANCE: f64 = 0.8;
/// METIS takes a few seconds for this many edges.
const MOST_EDGES_IN_A_RUN: usize = 2_000_000;

/// How a graph is partitioned.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// The fewest cut edges. It needs the feature `metis`.
    Metis,
    /// Places each node in turn with most of its neighbours.
    Stream,
    /// Places edges, and copies nodes.
    VertexCut,
    /// By a hash of each node's neighbourhood.
    Lsh,
    /// By a hash of each node's number.
    Hash,
    /// What [`PartitionOptions::rebalancing`] does.
    Rebalance,
}

pub struct Partitioning {
    /// How much work each part should get, in any unit.
    pub shares: Vec<f64>,
    /// How far over its share of the nodes, and of the edges, a part may be.
    pub slack: Slack,
    pub seed: u64,
}

/// A part for each node of a graph. Nodes are numbered type after type, and edges list after list, both by name.
pub struct Partition {
    pub(crate) method: Method,
    /// Each part's share of the work. The shares add up to 1.
    pub(crate) shares: Vec<f64>,
    pub(crate) owners: Vec<u32>,
    /// Each edge's part, or `None` if every edge is in its target's part.
    placed: Option<Vec<u32>>,
    flat: FlatGraph,
}

impl Partitioning {
    /// Partitions `graph`. The default method is METIS, if it is built in and the parts are large enough for it.
    pub fn split(&self, graph: &Graph, method: Option<Method>) -> Result<Partition> {
        let (flat, shares) = self.prepare(graph)?;
        let suits_metis = shares.iter().all(|share| share * flat.nodes() as f64 >= LEAST_FOR_METIS);
        let method =
            method.unwrap_or(if cfg!(feature = "metis") && suits_metis { Method::Metis } else { Method::Stream });
        let (empty, mut placed) = (Loads::new(&flat, &shares, self.slack), None);
        let mut owners = match method {
            Method::Metis if !suits_metis => Err(error!(
                Input,
                "METIS needs {LEAST_FOR_METIS} nodes for each part; use fewer parts, or the method `stream`"
            )),
            #[cfg(feature = "metis")]
            Method::Metis => metis::split(&flat, &shares, self.slack, self.seed),
            Method::Stream => Ok(stream::split(&flat, &empty)),
            Method::VertexCut => {
                let (owners, edges) = vertex_cut::split(&flat, &shares, self.seed)?;
                placed = Some(edges);
                Ok(owners)
            }
            Method::Lsh => Ok(hashes::by_neighbourhood(&flat, &shares, self.seed)),
            Method::Hash => Ok(hashes::by_number(flat.nodes(), &shares, self.seed)),
            Method::Rebalance => Err(error!(Input, "rebalancing needs an earlier partition")),
            #[cfg(not(feature = "metis"))]
            Method::Metis => Err(error!(Input, "this build lacks the feature `metis`; use the method `stream`")),
        }?;
        if matches!(method, Method::Stream | Method::Lsh) {
            balance::repair(&flat, empty, &mut owners);
        }
        Ok(Partition { method, shares, owners, placed, flat })
    }

    /// Like [`Self::split`], but edges may be further out of balance if that spares a dense core from being cut.
    pub fn split_sparing_cores(&self, graph: &Graph, method: Option<Method>) -> Result<Partition> {
        let (even, cut) = (self.split(graph, method)?, |own: &Partition| own.flat.cut(&own.owners) as f64);
        if even.method != Method::Metis || cut(&even) <= SMALL_CUT * even.flat.edges.len() as f64 {
            return Ok(even);
        }
        let loose = Self { shares: self.shares.clone(), slack: Slack { edges: CORE_SLACK, ..self.slack }, ..*self }
            .split(graph, method)?;
        Ok(if cut(&loose) <= WORTH_IMBALANCE * cut(&even) { loose } else { even })
    }

    /// Returns each node's part, by a method that works on any graph and is quick enough to use before a single run.
    pub fn for_a_run(&self, graph: &Graph) -> Result<Vec<u32>> {
        match graph.num_nodes() {
            nodes if nodes <= self.shares.len() || self.shares.len() == 1 => {
                Ok((0..nodes).map(|node| (node % self.shares.len()) as u32).collect())
            }
            _ => Ok(self.split(graph, (graph.num_edges() > MOST_EDGES_IN_A_RUN).then_some(Method::Stream))?.owners),
        }
    }

    /// Places the nodes that have no part yet, and moves few of the others, until the parts are in balance.
    pub fn rebalance(&self, graph: &Graph, earlier: &[Option<u32>]) -> Result<Partition> {
        let (flat, shares) = self.prepare(graph)?;
        ensure!(earlier.len() == flat.nodes(), "expected {} earlier parts, found {}", flat.nodes(), earlier.len());
        let empty = Loads::new(&flat, &shares, self.slack);
        // The nodes of parts that are gone count as new.
        let kept = earlier.iter().map(|part| part.filter(|&part| (part as usize) < shares.len()));
        let mut owners = stream::complete(&flat, empty.clone(), kept.collect());
        balance::repair(&flat, empty, &mut owners);
        Ok(Partition { method: Method::Rebalance, shares, owners, placed: None, flat })
    }

    fn prepare(&self, graph: &Graph) -> Result<(FlatGraph, Vec<f64>)> {
        let (parts, nodes, total) = (self.shares.len(), graph.num_nodes(), self.shares.iter().sum::<f64>());
        ensure!((1..=MOST_PARTS).contains(&parts), "expected 1 to {MOST_PARTS} parts, found {parts}");
        ensure!(parts <= nodes, "{nodes} nodes cannot fill {parts} parts");
        ensure!(
            self.shares.iter().all(|&share| share > 0.0 && share / total > 0.0),
            "expected shares above 0, found {:?}",
            self.shares
        );
        for slack in self.slack.by_kind() {
            ensure!(slack >= 0.0, "expected a slack of 0 or more, found {slack}");
        }
        Ok((FlatGraph::of(graph)?, self.shares.iter().map(|share| share / total).collect()))
    }
}

impl Partition {
    /// The method that made it.
    pub fn method(&self) -> Method {
        self.method
    }

    /// Each node's part.
    pub fn owners(&self) -> &[u32] {
        &self.owners
    }

    /// Fails unless it has the nodes and edges of `graph`.
    pub(crate) fn check_graph(&self, graph: &Graph) -> Result<()> {
        let flat = FlatGraph::of(graph)?;
        ensure!(
            (flat.nodes(), &flat.edges) == (self.flat.nodes(), &self.flat.edges),
            "the partition is of another graph"
        );
        Ok(())
    }

    /// Each edge's part, in the order in which they were given.
    pub fn edge_parts(&self) -> impl Iterator<Item = u32> {
        (0..self.flat.edges.len()).map(|edge| self.part_of_edge(edge))
    }

    fn part_of_edge(&self, edge: usize) -> u32 {
        self.placed.as_ref().map_or_else(|| self.owners[self.flat.edges[edge].1 as usize], |placed| placed[edge])
    }
}
