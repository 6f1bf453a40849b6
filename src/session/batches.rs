//! How a session runs on chosen nodes, and what it reports of that.

use serde::Serialize;

use crate::error::Result;
use crate::runtime::LocalDevice;

/// Settings of [`Session::run_nodes`](crate::Session::run_nodes).
///
/// ```
/// let batches = wgnn::Batches::new().size(64).fan_out([10, 10]).seed(7).cache(256 << 20);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batches {
    pub(crate) size: Option<usize>,
    pub(crate) fan_out: Option<Vec<usize>>,
    pub(crate) seed: u64,
    pub(crate) output: Option<String>,
    pub(crate) cache: Option<u64>,
    pub(crate) ranking: Ranking,
    pub(crate) cold_path: Option<ColdPath>,
}

/// How the rows that stay on an adapter are chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ranking {
    /// By the edges that leave each node.
    Degree,
    /// By PageRank against the edges, with half the weight starting on the chosen nodes.
    PageRank,
    /// By how often trial batches of the chosen nodes read each node. They are drawn apart from the real ones.
    #[default]
    SampledCounts,
}

/// How the rows that are not on an adapter reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColdPath {
    /// The host gathers them, and they are copied over.
    Staged,
    /// A kernel gathers them from a second copy of the features, in host memory that the adapter can read.
    ZeroCopy,
}

/// What one call read of the node features.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FeatureTraffic {
    /// Rows. One that a batch needs several times counts once.
    pub reads: u64,
    /// Those that the adapter already held.
    pub hits: u64,
    /// Of the others.
    pub moved_bytes: u64,
    /// The rows that stay on the adapter.
    pub cached_rows: u64,
    /// The memory that they take.
    pub cached_bytes: u64,
    /// The one that was asked for, or else the one that was measured to be faster.
    pub cold_path: ColdPath,
}

impl Batches {
    /// The exact answer, in one batch, with no cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// The chosen nodes in a batch. The default is all of them, or 1024 if neighbours are sampled.
    pub fn size(self, nodes: usize) -> Self {
        Self { size: Some(nodes), ..self }
    }

    /// Runs each batch on a sample of its neighbourhood, as PyG's `NeighborLoader` with these `num_neighbors`.
    ///
    /// Give a number for each layer that passes messages. `usize::MAX` takes every edge.
    pub fn fan_out(self, edges_per_hop: impl IntoIterator<Item = usize>) -> Self {
        Self { fan_out: Some(edges_per_hop.into_iter().collect()), ..self }
    }

    /// The same seed, nodes and size give the same samples, on any device and with any number of threads.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// For a model with several outputs, the one that is wanted, such as a node type.
    pub fn output(self, name: &str) -> Self {
        Self { output: Some(name.to_owned()), ..self }
    }

    /// Keeps the most read node features on an adapter, in up to `bytes`. The CPU ignores it.
    ///
    /// They are ranked for the first call's nodes, and stay while only the nodes, the size and the seed change.
    pub fn cache(self, bytes: u64) -> Self {
        Self { cache: Some(bytes), ..self }
    }

    /// Which rows the cache keeps.
    pub fn ranking(self, ranking: Ranking) -> Self {
        Self { ranking, ..self }
    }

    /// Returns the device, opened so that it can read host memory if the cache may want that.
    pub(crate) fn suited(&self, device: &LocalDevice) -> Result<LocalDevice> {
        let may_read_host = self.cache.is_some() && self.cold_path != Some(ColdPath::Staged);
        if may_read_host { device.reading_host_memory() } else { Ok(device.clone()) }
    }

    /// How the rows outside the cache come. By default both ways are timed on the adapter.
    pub fn cold_path(self, path: ColdPath) -> Self {
        Self { cold_path: Some(path), ..self }
    }

    /// Whether what was prepared for these serves the others.
    pub(super) fn serves(&self, other: &Self) -> bool {
        *self == Self { size: self.size, seed: self.seed, ..other.clone() }
    }
}
