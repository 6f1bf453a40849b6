//! `wgnn infer`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use wgnn::unstable::{
    Inference, OutputFormat, accuracy, accuracy_of_nodes, assemble_outputs, error, has_saved_parts, infer, infer_nodes,
    load_skeleton, verify_all, verify_nodes, with_labels_of_model, write_outputs,
};
use wgnn::{Batches, ErrorKind, Graph, Result, Session};

use crate::args::{ModelRun, Shared};
use crate::explain::traffic;
use crate::nodes::{Choosing, describe};
use crate::output::{figure, mebibytes, percent, print};
use crate::sharing::teamwork_lines;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: ModelRun,
    /// Where to write the output: a .npy, a .csv with your ids, or a .npz or .safetensors with every output by name
    #[arg(long)]
    output: Option<PathBuf>,
    /// Compare the output with the f64 reference, and fail if it is off
    #[arg(long)]
    verify: bool,
    /// Time this many more runs, after one that warms up
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: usize,
    #[command(flatten)]
    choosing: Choosing,
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    inference: Inference,
    /// The first output's.
    shape: (usize, usize),
    shapes: BTreeMap<String, (usize, usize)>,
    timed_runs: usize,
    accuracy: BTreeMap<&'static str, f64>,
    /// From the reference, if it was asked for.
    difference: Option<f64>,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    args.output.as_deref().map(OutputFormat::of).transpose()?;
    let is_saved = has_saved_parts(&args.run.graph);
    if is_saved && args.verify {
        return Err(error(ErrorKind::Input, "`--verify` needs the whole graph, and these are saved parts"));
    }
    let (mut session, graph) = args.run.open(shared, false)?;
    let chosen = args.run.blame(args.choosing.chosen(&session, &graph))?;
    let chosen = chosen.as_ref().map(|(nodes, batches)| (&nodes[..], batches));
    let mut inference = args.run.blame(match chosen {
        Some((nodes, batches)) => infer_nodes(&mut session, &graph, nodes, batches, args.repeat),
        None => infer(&mut session, &graph, args.repeat),
    })?;
    args.run.blame(assemble_outputs(&mut session, &graph, &mut inference.outputs))?;
    if !shared.is_lead() {
        return Ok(());
    }
    let whole = if is_saved { load_skeleton(&args.run.graph)? } else { graph.clone() };
    let summary = args.run.blame(Summary::of(inference, &session, &whole, chosen, args.repeat, args.verify))?;
    let (outputs, nodes) = (&summary.inference.outputs, chosen.map(|(nodes, _)| nodes));
    args.output.iter().try_for_each(|path| write_outputs(path, outputs, &session, &graph, &whole, nodes))?;
    print(shared.json, &summary, || summary.text())
}

impl Summary {
    pub fn of(
        inference: Inference,
        session: &Session,
        graph: &Graph,
        chosen: Option<(&[u32], &Batches)>,
        repeats: usize,
        verify: bool,
    ) -> Result<Self> {
        let output = &inference.outputs[0].1;
        let compare = || match chosen {
            Some((nodes, batches)) => verify_nodes(session, graph, nodes, batches, output),
            None => verify_all(session, graph, &inference.outputs),
        };
        let difference = verify.then(compare).transpose()?;
        let graph = &with_labels_of_model(session.model(), graph)?;
        let accuracy = match chosen {
            Some((nodes, _)) => {
                accuracy_of_nodes(graph, nodes, output.view()).map(|share| ("chosen", share)).into_iter().collect()
            }
            None => accuracy(graph, output.view()),
        };
        Ok(Self {
            shape: output.dim(),
            shapes: inference.outputs.iter().map(|(name, output)| (name.clone(), output.dim())).collect(),
            timed_runs: repeats.max(1),
            accuracy,
            difference,
            inference,
        })
    }

    pub fn text(&self) -> String {
        let Inference { device, median_ms, spread, dispatches, peak_bytes, setup, origins, .. } = &self.inference;
        let mut lines = vec![("device", device.clone())];
        lines.extend(self.inference.placement.clone().map(|reason| ("because", reason)));
        lines.extend(self.inference.team.iter().flat_map(teamwork_lines));
        for (name, (rows, width)) in &self.shapes {
            let name = if self.shapes.len() > 1 { format!(" ({name})") } else { String::new() };
            lines.push(("output", format!("{rows} × {width}{name}")));
        }
        let runs = match self.timed_runs {
            1 => "one run".to_owned(),
            runs => format!("median of {runs}, spread {}", percent(*spread)),
        };
        lines.push(("time", format!("{} ms ({runs})", figure(*median_ms))));
        lines.extend(self.inference.batches.map(|count| ("batches", count.to_string())));
        lines.extend(self.inference.features.as_ref().map(|own| ("features", describe(own))));
        if !origins.is_empty() {
            let counts: Vec<_> = origins.iter().map(|(origin, count)| format!("{count} × {origin}")).collect();
            let [prepare, upload, compile] = [setup.prepare_ms, setup.upload_ms, setup.compile_ms].map(figure);
            let later = format!(", upload {upload} ms, compile {compile} ms");
            lines.push((
                "set-up",
                format!("prepare {prepare} ms{}", if self.inference.batches.is_none() { &later } else { "" }),
            ));
            lines.push(("plan", format!("{dispatches} dispatches, {}", mebibytes(*peak_bytes))));
            lines.extend(self.inference.streamed.as_ref().map(|own| ("streamed", traffic(own))));
            lines.push(("configurations", counts.join(", ")));
        } else if device == "cpu" {
            lines.push(("configurations", "none: the CPU kernels need no tuning".to_owned()));
        }
        let scores = ["train", "val", "test", "all", "chosen"]
            .into_iter()
            .filter_map(|split| Some((split, self.accuracy.get(split)?)));
        let scores: Vec<_> = scores.map(|(split, share)| format!("{split} {:.1}%", 100.0 * share)).collect();
        lines.extend((!scores.is_empty()).then(|| ("accuracy", scores.join(", "))));
        lines.extend(
            self.difference.map(|difference| ("verified", format!("within {difference:.1e} of the f64 reference"))),
        );
        lines.iter().map(|(name, value)| format!("{name:16}{value}\n")).collect()
    }
}
