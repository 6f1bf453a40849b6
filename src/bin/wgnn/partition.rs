//! `wgnn partition`.

use std::path::PathBuf;
use std::time::Instant;

use clap::ValueEnum;
use serde::Serialize;
use wgnn::unstable::{MOST_PARTS, error, infer, read_owners, write_edge_parts, write_owners};
use wgnn::{
    ErrorKind, Graph, Layer, Model, PartitionMethod as Method, PartitionOptions, PartitionQuality as Quality, Result,
    Session,
};

use crate::args::{Shared, expect_extension};
use crate::output::{figure, mebibytes, print, progress, table};
use crate::reading::Reading;

/// A device's speed is that of a SAGE layer on this graph.
const TIMED_GRAPH: &str = "rmat:nodes=16384,edges=200000,features=64";
const TIMED_RUNS: usize = 7;

#[derive(Clone, Copy, ValueEnum)]
enum MethodFlag {
    /// The fewest cut edges
    Metis,
    /// Each node joins its neighbours in turn; it needs less memory
    Stream,
    /// Edges are shared out and hubs copied
    VertexCut,
    /// By hashes of neighbourhoods
    Lsh,
    /// By hashes of the nodes' numbers, as a baseline
    Hash,
}

#[derive(clap::Args)]
pub struct Args {
    /// A graph file, a TU dataset's folder, or a generator
    #[arg(long)]
    graph: PathBuf,
    /// How many parts of equal size
    #[arg(long, value_name = "K", required_unless_present_any = ["shares", "devices"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_PARTS as i64))]
    parts: Option<u32>,
    /// The parts' sizes, such as 2,1,1
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true, conflicts_with = "devices")]
    shares: Vec<f64>,
    /// A part for each of these devices, as large as its measured speed
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    devices: Vec<String>,
    /// [default: metis, or stream for tiny parts and in a build without it]
    #[arg(long)]
    method: Option<MethodFlag>,
    /// Rebalance this earlier --output after the graph has grown, moving few nodes
    #[arg(long, value_name = "FILE", conflicts_with = "method")]
    from: Option<PathBuf>,
    /// How far over its share of the nodes a part may be
    #[arg(long, value_name = "SHARE", default_value_t = 0.03, allow_negative_numbers = true)]
    node_slack: f64,
    /// The same for the edges into its nodes [default: 0.1, or 0.5 if that cuts a fifth fewer edges]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    edge_slack: Option<f64>,
    /// Of every method but stream
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The columns that each layer aggregates, for the halo's bytes
    #[arg(long, value_name = "F", value_delimiter = ',', default_value = "64")]
    width: Vec<u32>,
    /// Where to write each node's part: a .npy, or a .csv with its id
    #[arg(long)]
    output: Option<PathBuf>,
    /// Where to write each edge's part, as a .npy
    #[arg(long, value_name = "FILE")]
    edge_output: Option<PathBuf>,
    /// A new folder for a graph file of each part, with its halo
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
struct Summary {
    method: Method,
    #[serde(flatten)]
    quality: Quality,
    /// For each layer.
    halo_bytes: Vec<u64>,
    /// The nodes that rebalancing gave another part.
    moved: Option<usize>,
    ms: f64,
}

fn speed(shared: &Shared, device: &str) -> Result<f64> {
    let graph = Graph::generate(TIMED_GRAPH)?;
    let mut session = Session::new(&shared.open(device)?, &Model::untrained([Layer::sage(64, 64)], &graph, 0)?)?;
    infer(&mut session, &graph, TIMED_RUNS).map(|inference| inference.median_ms.recip())
}

impl Args {
    fn shares(&self, shared: &Shared) -> Result<Vec<f64>> {
        let (listed, parts) = (self.shares.len().max(self.devices.len()), self.parts.map(|parts| parts as usize));
        match parts {
            Some(parts) if listed == 0 => Ok(vec![1.0; parts]),
            Some(parts) if parts != listed => {
                Err(error(ErrorKind::Input, format!("`--parts` is {parts}, and {listed} are listed")))
            }
            _ if self.devices.is_empty() => Ok(self.shares.clone()),
            _ => {
                let mut speeds = Vec::new();
                for name in &self.devices {
                    let earlier = self.devices[..speeds.len()].iter().position(|own| own == name);
                    speeds.push(earlier.map_or_else(|| speed(shared, name), |at| Ok(speeds[at]))?);
                }
                Ok(speeds)
            }
        }
    }

    fn check_outputs(&self) -> Result<()> {
        let refuse = |message: &str| Err(error(ErrorKind::Input, message));
        if self.output.iter().any(|path| ["npy", "csv"].iter().all(|own| expect_extension(path, own).is_err())) {
            return refuse("`--output`: expected a name that ends in .npy or .csv");
        }
        let [graph, nodes, edges] = [Some(&self.graph), self.output.as_ref(), self.edge_output.as_ref()]
            .map(|path| path.and_then(|path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok()));
        if nodes.is_some() && (nodes == graph || nodes == edges) {
            return refuse("`--output` is named twice, and one would overwrite the other");
        }
        self.edge_output.iter().try_for_each(|path| expect_extension(path, "npy"))
    }
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    args.check_outputs()?;
    let bar = progress("partitioning");
    let (graph, _) = args.reading.load(&args.graph)?;
    let earlier = args.from.as_deref().map(|path| read_owners(path, &graph)).transpose()?;
    let mut options = PartitionOptions::with_shares(&args.shares(shared)?).node_slack(args.node_slack).seed(args.seed);
    let (methods, start) =
        ([Method::Metis, Method::Stream, Method::VertexCut, Method::Lsh, Method::Hash], Instant::now());
    options = args.method.iter().fold(options, |options, &flag| options.method(methods[flag as usize]));
    options = args.edge_slack.into_iter().fold(options, PartitionOptions::edge_slack);
    let partition = graph.partition(&earlier.iter().cloned().fold(options, PartitionOptions::rebalancing))?;
    let (ms, quality) = (start.elapsed().as_secs_f64() * 1e3, partition.quality()?);
    args.save.iter().try_for_each(|folder| partition.save_parts(folder, &graph))?;
    args.edge_output.iter().try_for_each(|path| write_edge_parts(path, &partition))?;
    args.output.iter().try_for_each(|path| write_owners(path, &graph, &partition))?;
    bar.finish_and_clear();
    let has_moved = |&(before, &now): &(Option<u32>, &u32)| before.is_some_and(|before| before != now);
    let summary = Summary {
        method: partition.method(),
        halo_bytes: args.width.iter().map(|&width| quality.halo_rows.saturating_mul(4 * u64::from(width))).collect(),
        moved: earlier.map(|earlier| earlier.into_iter().zip(partition.owners()).filter(has_moved).count()),
        quality,
        ms,
    };
    print(shared.json, &summary, || summary.text(&args.width))
}

impl Summary {
    fn text(&self, widths: &[u32]) -> String {
        let Quality { cut, replication, node_balance, edge_balance, halo_rows, parts, .. } = &self.quality;
        let layers =
            self.halo_bytes.iter().zip(widths).map(|(&bytes, width)| format!("{} at width {width}", mebibytes(bytes)));
        let method = serde_json::json!(self.method);
        let mut lines = vec![
            ("method", format!("{}, in {} ms", method.as_str().unwrap_or_default(), figure(self.ms))),
            ("cut", format!("{:.1}% of the edges", 100.0 * cut)),
            ("replication", format!("{replication:.2}")),
            ("fullest part", format!("{node_balance:.2}× its share of the nodes, {edge_balance:.2}× of the edges")),
            ("halo", format!("{halo_rows} rows a layer: {}", Vec::from_iter(layers).join(", "))),
        ];
        lines.extend(self.moved.map(|moved| ("moved", format!("{moved} nodes"))));
        let rows = parts.iter().enumerate().map(|(part, own)| {
            let [nodes, edges, halo] = [own.nodes, own.edges, own.halo_rows].map(|count| count.to_string());
            [part.to_string(), format!("{:.1}%", 100.0 * own.share), nodes, edges, halo]
        });
        let head: String = lines.iter().map(|(name, value)| format!("{name:16}{value}\n")).collect();
        format!("{head}\n{}", table(["part>", "share>", "nodes>", "edges>", "halo rows>"], rows))
    }
}
