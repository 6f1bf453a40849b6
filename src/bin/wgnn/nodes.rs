//! Flags that choose nodes, sample their neighbours, and cache their features.

use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;
use wgnn::unstable::{Size, chosen_nodes, error, feature_bytes};
use wgnn::{Batches, ColdPath, ErrorKind, FeatureTraffic, Graph, Ranking, Result, Session};

use crate::output::mebibytes;

const HEADING: &str = "Chosen nodes";

#[derive(Clone, Copy, ValueEnum)]
enum RankingFlag {
    /// The edges that leave each node
    Degree,
    /// PageRank against the edges, weighted towards the chosen nodes
    #[value(alias = "pagerank")]
    PageRank,
    /// How often trial batches read each node
    SampledCounts,
}

#[derive(Clone, Copy, ValueEnum)]
enum PathFlag {
    /// The host gathers them, and they are copied over
    Staged,
    /// A kernel gathers them from host memory
    ZeroCopy,
}

#[derive(Clone, Copy)]
enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl FromStr for Amount {
    type Err = wgnn::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(number) = text.strip_suffix('%') else { return text.parse().map(|Size(bytes)| Self::Bytes(bytes)) };
        let percent = number.trim().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
        percent.map(Self::Percent).ok_or_else(|| error(ErrorKind::Input, "expected from 0% to 100%"))
    }
}

/// PyG writes -1 for all.
fn edges(text: &str) -> Result<usize, &'static str> {
    if matches!(text, "all" | "-1") { Ok(usize::MAX) } else { text.parse().or(Err("expected a count, or `all`")) }
}

#[derive(clap::Args)]
pub struct Choosing {
    /// Compute only these nodes' rows: ids with commas, a file of ids, or a .npy of ids or booleans
    #[arg(help_heading = HEADING, long, value_name = "IDS|FILE", conflicts_with = "reorder")]
    nodes: Option<PathBuf>,
    /// If the model has several outputs, the one that the nodes are of, such as a node type
    #[arg(help_heading = HEADING, long, value_name = "OUTPUT", requires = "nodes")]
    nodes_of: Option<String>,
    /// Sample at most so many edges into each node at each hop, such as 10,10 or 25,all [default: the exact answer]
    #[arg(help_heading = HEADING, long, value_name = "COUNTS", requires = "nodes")]
    #[arg(value_delimiter = ',', value_parser = edges, allow_hyphen_values = true)]
    fan_out: Vec<usize>,
    /// The chosen nodes in a batch [default: all, or 1024 with --fan-out]
    #[arg(help_heading = HEADING, long, value_name = "N", requires = "nodes")]
    batch_size: Option<usize>,
    /// Of the sampling [default: 0]
    #[arg(help_heading = HEADING, long, requires = "fan_out")]
    seed: Option<u64>,
    /// Keep the most read node features on the adapter: a size such as 256MiB, or a share such as 25%
    #[arg(help_heading = HEADING, long, value_name = "AMOUNT", requires = "nodes")]
    cache: Option<Amount>,
    /// Which rows the cache keeps [default: sampled-counts]
    #[arg(help_heading = HEADING, long, requires = "cache")]
    ranking: Option<RankingFlag>,
    /// How the other rows come [default: the faster, as measured]
    #[arg(help_heading = HEADING, long, value_name = "PATH", requires = "cache")]
    cold_path: Option<PathFlag>,
}

impl Choosing {
    pub fn chosen(&self, session: &Session, graph: &Graph) -> Result<Option<(Vec<u32>, Batches)>> {
        let Some(source) = &self.nodes else { return Ok(None) };
        let rankings = [Ranking::Degree, Ranking::PageRank, Ranking::SampledCounts];
        let paths = [ColdPath::Staged, ColdPath::ZeroCopy];
        let mut batches = Batches::new().seed(self.seed.unwrap_or(0));
        batches = self.nodes_of.as_deref().into_iter().fold(batches, Batches::output);
        batches = self.batch_size.into_iter().fold(batches, Batches::size);
        batches = self.ranking.into_iter().map(|flag| rankings[flag as usize]).fold(batches, Batches::ranking);
        batches = self.cold_path.into_iter().map(|flag| paths[flag as usize]).fold(batches, Batches::cold_path);
        if !self.fan_out.is_empty() {
            batches = batches.fan_out(self.fan_out.iter().copied());
        }
        let bytes = |amount| match amount {
            Amount::Bytes(bytes) => Ok(bytes),
            Amount::Percent(percent) => {
                feature_bytes(session, graph, &batches).map(|all| (all as f64 * percent / 100.0) as u64)
            }
        };
        batches = self.cache.map(bytes).transpose()?.into_iter().fold(batches, Batches::cache);
        Ok(Some((chosen_nodes(source, session, graph, &batches)?, batches)))
    }
}

pub fn describe(traffic: &FeatureTraffic) -> String {
    let FeatureTraffic { reads, hits, cached_rows, .. } = *traffic;
    let path = if traffic.cold_path == ColdPath::Staged { "staged" } else { "zero-copy" };
    format!(
        "{hits} of {reads} rows ({:.1}%) from a cache of {cached_rows} ({}); {} moved, {path}",
        100.0 * hits as f64 / reads.max(1) as f64,
        mebibytes(traffic.cached_bytes),
        mebibytes(traffic.moved_bytes)
    )
}
