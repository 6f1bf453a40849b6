//! `wgnn inspect`.

use std::path::PathBuf;
use std::time::Instant;

use serde::Serialize;
use wgnn::Result;
use wgnn::unstable::{Degrees, Inspection, holds_model, inspect, listed};

use crate::args::{Shared, load_model};
use crate::inspect_model;
use crate::output::{figure, print};
use crate::reading::Reading;

#[derive(clap::Args)]
pub struct Args {
    /// A graph file, a generator, or a model
    #[arg(required_unless_present_any = ["graph", "model"])]
    input: Option<PathBuf>,
    /// A graph, as the other commands take it
    #[arg(long, conflicts_with = "input")]
    graph: Option<PathBuf>,
    /// A model, as the other commands take it
    #[arg(long, conflicts_with_all = ["input", "graph"])]
    model: Option<PathBuf>,
    /// The safetensors weights of a model.json
    #[arg(long, conflicts_with = "graph")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
struct Summary {
    read_as: String,
    load_ms: f64,
    /// The part of that in which an edge list is read and parsed.
    parse_ms: Option<f64>,
    #[serde(flatten)]
    found: Inspection,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let is_model = |path: &&PathBuf| args.weights.is_some() || holds_model(path);
    if let Some(path) = args.model.as_ref().or(args.input.as_ref().filter(is_model)) {
        return inspect_model::run(shared, &load_model(path, args.weights.as_deref())?);
    }
    let start = Instant::now();
    let (graph, read) = args.reading.load(&args.input.clone().or(args.graph.clone()).unwrap_or_default())?;
    let ms_until = |end: Instant| (end - start).as_secs_f64() * 1e3;
    let (load_ms, parse_ms) = (ms_until(Instant::now()), read.parsed.map(ms_until));
    let summary = Summary { read_as: read.form, load_ms, parse_ms, found: inspect(&graph)? };
    print(shared.json, &summary, || summary.text())
}

impl Summary {
    fn text(&self) -> String {
        let (found, mut lines) = (&self.found, Vec::new());
        let mut line = |name: &str, value: String| lines.push(format!("{name:15} {value}\n"));
        line("read as", self.read_as.clone());
        line("nodes", format!("{}, of which {} are isolated", found.nodes, found.isolated_nodes));
        found.node_types.iter().for_each(|(name, count)| line(&format!("  {name}"), count.to_string()));
        if found.node_types.is_empty() {
            line("first ids", found.first_ids.join(", "));
        }
        if found.graphs != 1 {
            line("graphs", found.graphs.to_string());
        }
        let degrees =
            |own: &Degrees| format!("{} to {}, median {}, mean {}", own.min, own.max, own.median, figure(own.mean));
        for (name, own) in &found.edge_lists {
            let direction = if own.symmetric { "each has its reverse" } else { "directed" };
            line(
                name,
                format!("{} edges, {} repeats, {} self loops; {direction}", own.edges, own.repeats, own.self_loops),
            );
            line("  in-degree", degrees(&own.in_degree));
            line("  out-degree", degrees(&own.out_degree));
        }
        let named = |names: &[String]| if names.is_empty() { String::new() } else { format!(": {}", listed(names)) };
        for (name, (rows, columns)) in &found.fields {
            let names = if name == "edge_type" { Some(&found.relation_names) } else { found.column_names.get(name) };
            line(name, format!("{rows} × {columns}{}", named(names.map_or(&[], |names| names))));
        }
        if found.labelled > 0 {
            line("labels", format!("{} in {} classes{}", found.labelled, found.classes, named(&found.class_names)));
        }
        found.unusable.values().for_each(|why| line("not usable", why.clone()));
        lines.concat()
    }
}
