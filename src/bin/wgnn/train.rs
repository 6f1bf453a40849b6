//! `wgnn train`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use wgnn::unstable::{Companions, error, is_description, step_trace, write_atomically};
use wgnn::{Epoch, Graph, Model, Options, Report, Result, Scores, Trainer, Training};

use crate::args::{Shared, blame, expect_extension, label, load_model};
use crate::nodes::{Caching, batches, describe, edges};
use crate::output::{figure, mebibytes, print, progress};
use crate::reading::Reading;
use crate::recipe::Recipe;
use crate::sharing::{Splitting, Syncing, load_graph, teamwork_lines};
use crate::trace::{DEVICE, HOST, document, slice};

const BATCHES: &str = "Batches";

#[derive(clap::Args)]
pub struct Args {
    /// A model.json, which gets new weights, or a safetensors file that holds its own description
    #[arg(long)]
    model: PathBuf,
    /// The safetensors weights that a model.json starts from
    #[arg(long)]
    weights: Option<PathBuf>,
    /// A graph file, a TU dataset's folder or saved parts, with its labels; several files are a dataset of graphs
    #[arg(long, required = true, num_args = 1..)]
    graph: Vec<PathBuf>,
    /// Where to write the trained model, NAME.safetensors; NAME.card.md and NAME.curves.svg go beside it
    #[arg(long)]
    output: PathBuf,
    /// Learn to tell this list's edges from other pairs of nodes, or the graph's edge_label, in place of y
    #[arg(long, value_name = "EDGES", num_args = 0..=1, default_missing_value = "edge_index")]
    links: Option<String>,
    /// If the model has several outputs, the one that the labels are of, such as a node type
    #[arg(long, value_name = "OUTPUT")]
    labels_of: Option<String>,
    /// Save the run in this file as it goes, and go on from it if it exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The epochs between checkpoints [default: as often as a twentieth of the time allows]
    #[arg(long, value_name = "N", requires = "checkpoint")]
    checkpoint_every: Option<usize>,
    /// Keep offloaded activations in a file in this folder, and not in host memory
    #[arg(long, value_name = "DIR", requires = "memory_limit")]
    offload_dir: Option<PathBuf>,
    /// Write the last step's offloading as a trace for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE", requires = "memory_limit")]
    trace: Option<PathBuf>,
    /// First tune the kernels of a step for so long, such as 90s or 5m; later runs use what it finds
    #[arg(long, value_name = "BUDGET", value_parser = crate::tune::duration)]
    tune: Option<Duration>,
    #[command(flatten)]
    recipe: Recipe,
    /// Take a step for each batch of this many nodes, links or graphs [default: all, or 1024 with --fan-out]
    #[arg(help_heading = BATCHES, long, value_name = "N")]
    batch_size: Option<usize>,
    /// Sample at most this many edges into each node at each hop, such as 10,10 or 25,all
    #[arg(help_heading = BATCHES, long, value_name = "COUNTS")]
    #[arg(value_delimiter = ',', value_parser = edges, allow_hyphen_values = true)]
    fan_out: Vec<usize>,
    #[command(flatten)]
    caching: Caching,
    #[command(flatten)]
    splitting: Splitting,
    #[command(flatten)]
    syncing: Syncing,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    report: &'a Report,
    test_accuracy: Option<f64>,
    /// The epochs that a checkpoint brought.
    resumed_epochs: usize,
    history: &'a [Epoch],
}

impl Args {
    /// Returns the graph, or the batch of all of them.
    fn dataset(&self, shared: &Shared, model: Option<&Model>) -> Result<Graph> {
        if let [only] = &self.graph[..] {
            let maps_features = shared.memory_limit.is_some() && !self.fan_out.is_empty();
            return load_graph(shared, &self.reading, model, only, maps_features);
        }
        let load = |path: &PathBuf| self.reading.load_for(model, path, false).map(|(graph, _)| graph);
        let graphs = self.graph.iter().map(load).collect::<Result<Vec<_>>>()?;
        Graph::batch_of(&graphs).map_err(|cause| error(cause.kind(), format!("`--graph`, counted from 0: {cause}")))
    }

    fn trainer(&self, shared: &Shared) -> Result<Trainer> {
        let others = if self.graph.len() > 1 { format!(" and {} more", self.graph.len() - 1) } else { String::new() };
        let mut training = self.recipe.training()?.data_name(&(label(&self.graph[0]) + &others));
        // New weights take their sizes from the graph.
        let is_new = self.weights.is_none() && is_description(&self.model);
        let model = (!is_new).then(|| load_model(&self.model, self.weights.as_deref())).transpose()?;
        let graph = self.dataset(shared, model.as_ref())?;
        let model = model.map_or_else(|| Model::load_untrained(&self.model, &graph, self.recipe.seed), Ok)?;
        let device = self.splitting.open(shared)?;
        let sharing = self.syncing.applied(self.splitting.sharing(&graph, Some(&device))?, &device)?;
        let options = shared.limited(Options::new().sharing(sharing));
        training = training.options(self.offload_dir.iter().fold(options, Options::offload_dir));
        training = self.links.as_deref().into_iter().fold(training, Training::links);
        training = self.checkpoint.iter().fold(training, Training::checkpoint);
        training = self.checkpoint_every.into_iter().fold(training, Training::checkpoint_every);
        training = self.tune.into_iter().fold(training, Training::tune);
        let batches =
            self.caching.applied(batches(self.labels_of.as_deref(), self.batch_size, &self.fan_out), &model, &graph);
        blame(
            &self.model,
            Path::new(&format!("{}{others}", self.graph[0].display())),
            batches.and_then(|batches| Trainer::new(&device, &model, &graph, training.batches(batches))),
        )
    }
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    expect_extension(&args.output, "safetensors")?;
    let bar = progress("preparing");
    let mut trainer = args.trainer(shared)?;
    let resumed_epochs = trainer.history().len();
    if args.trace.is_some() {
        step_trace(&mut trainer);
    }
    while let Some(Epoch { number, loss, validation, .. }) = trainer.epoch()? {
        let validation =
            validation.map_or_else(String::new, |scores| format!("; validation {}", scores_text(&scores, None)));
        bar.set_message(format!("epoch {number} of {}: loss {}{validation}", args.recipe.epochs, figure(loss)));
    }
    bar.set_message("scoring");
    let report = trainer.save(&args.output)?;
    bar.finish_and_clear();
    if let Some(path) = args.trace.as_ref().filter(|_| shared.is_lead()) {
        let untraced = Default::default();
        let trace = step_trace(&mut trainer).unwrap_or(&untraced);
        let host =
            trace.host.iter().map(|own| slice(HOST, own.name, own.start_ms, own.ms, json!({"overlaps": own.overlaps})));
        let device = trace.device.iter().map(|&(start_ms, ms)| slice(DEVICE, "compute", start_ms, ms, json!({})));
        write_atomically(path, |out| writeln!(out, "{}", document(&report.device, host.chain(device))))?;
    }
    let test_accuracy = report.test.as_ref().and_then(|scores| scores.accuracy);
    let summary = Summary { report: &report, test_accuracy, resumed_epochs, history: trainer.history() };
    print(shared.json, &summary, || summary.text(&args.output))
}

/// `hits_at` is the k of hits@k, if that is to be shown.
fn scores_text(scores: &Scores, hits_at: Option<usize>) -> String {
    let measures = [
        Some(format!("loss {}", figure(scores.loss))),
        scores.accuracy.map(|share| format!("accuracy {:.1}%", 100.0 * share)),
        scores.roc_auc.map(|area| format!("ROC AUC {area:.3}")),
        scores.rmse.map(|root| format!("RMSE {}", figure(root))),
        scores.mae.map(|error| format!("MAE {}", figure(error))),
        scores.hits.zip(hits_at).map(|(share, k)| format!("hits@{k} {:.1}%", 100.0 * share)),
        scores.mrr.map(|mean| format!("MRR {mean:.3}")),
    ];
    Vec::from_iter(measures.into_iter().flatten()).join(", ")
}

impl Summary<'_> {
    fn text(&self, output: &Path) -> String {
        let report @ &Report { epochs, kept_epoch, offloaded_bytes, recomputed, .. } = self.report;
        let resumed =
            (self.resumed_epochs > 0).then(|| format!(", {} of them from the checkpoint", self.resumed_epochs));
        let kept = (kept_epoch < epochs).then(|| format!("; the weights are from epoch {kept_epoch}"));
        let mut lines = vec![
            ("device", report.device.clone()),
            ("epochs", format!("{epochs}{}{}", resumed.unwrap_or_default(), kept.unwrap_or_default())),
            ("time", format!("{} ms an epoch (median)", figure(report.epoch_ms))),
            ("memory", mebibytes(report.peak_bytes)),
        ];
        lines.extend(report.team.iter().flat_map(teamwork_lines));
        if offloaded_bytes > 0 || recomputed > 0 {
            lines.push((
                "offloaded",
                format!("{} in a step, and {recomputed} operations recomputed", mebibytes(offloaded_bytes)),
            ));
        }
        lines.extend(report.features.as_ref().map(|own| ("features", describe(own))));
        lines.extend(report.joules.map(|joules| ("energy", format!("{} J", figure(joules)))));
        let parts = [("training", &report.train), ("validation", &report.validation), ("test", &report.test)];
        lines.extend(
            parts.into_iter().filter_map(|(name, scores)| Some((name, scores_text(scores.as_ref()?, report.hits_at)))),
        );
        lines.extend(report.scores_withheld.as_ref().map(|cause| ("not scored", cause.clone())));
        let Companions { card, plot } = Companions::of(output);
        let files = [output, &card, &plot];
        lines.push(("wrote", files.map(|path| path.display().to_string()).join(", ")));
        lines.iter().map(|(name, value)| format!("{name:16}{value}\n")).collect()
    }
}
