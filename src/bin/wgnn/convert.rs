//! `wgnn convert`.

use std::path::PathBuf;

use serde_json::json;
use wgnn::Result;

use crate::args::{Shared, expect_extension};
use crate::output::print;
use crate::reading::Reading;

#[derive(clap::Args)]
pub struct Args {
    /// A graph file or a generator
    input: PathBuf,
    /// The .npz to write
    output: PathBuf,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    expect_extension(&args.output, "npz")?;
    let (graph, _) = args.reading.load(&args.input)?;
    graph.save(&args.output)?;
    let (nodes, edges) = (graph.num_nodes(), graph.num_edges());
    print(shared.json, &json!({"nodes": nodes, "edges": edges}), || format!("{nodes} nodes, {edges} edges"))
}
