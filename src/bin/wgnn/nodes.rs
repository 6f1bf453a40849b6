//! Flags that choose nodes, sample their neighbours, and cache their features.

use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgGroup, ValueEnum};
use wgnn::unstable::{Size, chosen_nodes, error, feature_bytes};
use wgnn::{Batches, ColdPath, ErrorKind, FeatureTraffic, Graph, Model, Ranking, Result, Session};

use crate::output::mebibytes;

const HEADING: &str = "Chosen nodes";
const CACHE_HEADING: &str = "Caching features";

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
pub fn edges(text: &str) -> Result<usize, &'static str> {
    if matches!(text, "all" | "-1") { Ok(usize::MAX) } else { text.parse().or(Err("expected a count, or `all`")) }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("cached").arg("cache").requires("nodes")))]
pub struct Choosing {
    /// Compute only these nodes' rows: ids with commas, a file of ids, or a .npy of ids or booleans
    #[arg(help_heading = HEADING, long, value_name = "IDS|FILE", conflicts_with = "reorder")]
    nodes: Option<PathBuf>,
    /// If the model has several outputs, the one that the nodes are of, such as a node type
    #[arg(help_heading = HEADING, long, value_name = "OUTPUT", requires = "nodes")]
    nodes_of: Option<String>,
    /// Sample at most this many edges into each node at each hop, such as 10,10 or 25,all [default: the exact answer]
    #[arg(help_heading = HEADING, long, value_name = "COUNTS", requires = "nodes")]
    #[arg(value_delimiter = ',', value_parser = edges, allow_hyphen_values = true)]
    fan_out: Vec<usize>,
    /// The chosen nodes in a batch [default: all, or 1024 with --fan-out]
    #[arg(help_heading = HEADING, long, value_name = "N", requires = "nodes")]
    batch_size: Option<usize>,
    /// Of the sampling [default: 0]
    #[arg(help_heading = HEADING, long, requires = "fan_out")]
    seed: Option<u64>,
    #[command(flatten)]
    caching: Caching,
}

#[derive(clap::Args)]
pub struct Caching {
    /// Keep the most read node features on the adapter: a size such as 256MiB, or a share such as 25%
    #[arg(help_heading = CACHE_HEADING, long, value_name = "AMOUNT")]
    cache: Option<Amount>,
    /// Which rows the cache keeps [default: sampled-counts]
    #[arg(help_heading = CACHE_HEADING, long, requires = "cache")]
    ranking: Option<RankingFlag>,
    /// How the other rows come [default: the faster, as measured]
    #[arg(help_heading = CACHE_HEADING, long, value_name = "PATH", requires = "cache")]
    cold_path: Option<PathFlag>,
}

impl Caching {
    pub fn applied(&self, mut batches: Batches, model: &Model, graph: &Graph) -> Result<Batches> {
        let rankings = [Ranking::Degree, Ranking::PageRank, Ranking::SampledCounts];
        let paths = [ColdPath::Staged, ColdPath::ZeroCopy];
        batches = self.ranking.into_iter().map(|flag| rankings[flag as usize]).fold(batches, Batches::ranking);
        batches = self.cold_path.into_iter().map(|flag| paths[flag as usize]).fold(batches, Batches::cold_path);
        let bytes = |amount| match amount {
            Amount::Bytes(bytes) => Ok(bytes),
            Amount::Percent(percent) => {
                feature_bytes(model, graph, &batches).map(|all| (all as f64 * percent / 100.0) as u64)
            }
        };
        Ok(self.cache.map(bytes).transpose()?.into_iter().fold(batches, Batches::cache))
    }
}

/// An empty fan-out samples nothing.
pub fn batches(output: Option<&str>, size: Option<usize>, fan_out: &[usize]) -> Batches {
    let batches = size.into_iter().fold(output.into_iter().fold(Batches::new(), Batches::output), Batches::size);
    if fan_out.is_empty() { batches } else { batches.fan_out(fan_out.iter().copied()) }
}

impl Choosing {
    pub fn chosen(&self, session: &Session, graph: &Graph) -> Result<Option<(Vec<u32>, Batches)>> {
        let Some(source) = &self.nodes else { return Ok(None) };
        let batches = batches(self.nodes_of.as_deref(), self.batch_size, &self.fan_out).seed(self.seed.unwrap_or(0));
        let batches = self.caching.applied(batches, session.model(), graph)?;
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
