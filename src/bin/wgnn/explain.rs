//! `wgnn explain`.

use std::path::PathBuf;

use serde_json::{Value, json};
use wgnn::unstable::{
    Cluster, Explanation, StreamedPhase, Traffic, error, explain, explain_strategies, is_several, write_json,
};
use wgnn::{ErrorKind, Result};

use crate::args::{ModelRun, Shared};
use crate::output::{figure, mebibytes, percent, print, progress, rates};
use crate::strategies;
use crate::trace::{DEVICE, HOST, document, slice};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: ModelRun,
    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the chosen configurations, for --frozen
    #[arg(long, value_name = "FILE")]
    freeze: Option<PathBuf>,
    /// Also list the plan's buffers and steps
    #[arg(long)]
    listing: bool,
    /// Predict each strategy on the devices that this JSON file describes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["trace", "freeze", "listing", "devices"])]
    cluster: Option<PathBuf>,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let cluster = args.cluster.as_deref().map(Cluster::load).transpose()?;
    let (mut session, graph) = args.run.open(shared, cluster.is_some())?;
    let bar = progress("measuring");
    if cluster.is_some() || is_several(session.device()) {
        if args.trace.is_some() || args.freeze.is_some() {
            return Err(error(ErrorKind::Input, "`--trace` and `--freeze` are for one device"));
        }
        let all = args.run.blame(explain_strategies(&mut session, &graph, cluster.as_ref()))?;
        bar.finish_and_clear();
        return print(shared.json, &all, || strategies::text(&all) + if args.listing { &all.listing } else { "" });
    }
    let explanation = args.run.blame(explain(&mut session, &graph))?;
    bar.finish_and_clear();
    if let Some(path) = &args.freeze {
        session.freeze(&graph)?.save(path)?;
    }
    if let Some(path) = &args.trace {
        write_json(path, &trace(&explanation), 2)?;
    }
    print(shared.json, &explanation, || text(&explanation) + if args.listing { &explanation.listing } else { "" })
}

pub fn traffic(Traffic { blocks, sent_bytes, returned_bytes }: &Traffic) -> String {
    format!("{blocks} blocks, {} sent, {} returned", mebibytes(*sent_bytes), mebibytes(*returned_bytes))
}

fn phase_text(phase: &StreamedPhase) -> String {
    let [measured, host, overlapped] = [phase.measured_ms, phase.host_ms, phase.overlapped_ms].map(figure);
    let operations: String = phase.operations.iter().map(|operation| format!("  {operation}\n")).collect();
    let times = format!(
        "measured {measured} ms; the host packs and unpacks for {host} ms, {overlapped} of them beside the device"
    );
    format!("{}, in {}\n{operations}  {times}\n", traffic(&phase.traffic), mebibytes(phase.peak_bytes))
}

fn text(explanation: &Explanation) -> String {
    let Explanation { device, calibration, steps, peak_bytes, .. } = explanation;
    let legend = "Each step: layer, operation, and rows × columns (for a product, rows × depth × columns).";
    let mut text = format!("{device}\n{}\n{legend}\n\n", rates(calibration));
    if let phases @ [_, ..] = &explanation.phases[..] {
        text.extend(phases.iter().map(phase_text));
        let measured = figure(phases.iter().map(|phase| phase.measured_ms).sum());
        return text + &format!("\ntotal: streamed, measured {measured} ms, {}\n", mebibytes(*peak_bytes));
    }
    for step in steps {
        text += &format!("{}: {}\n", step.layer, step.workload);
        if step.sparse_features {
            text += "  on sparse features: this is their product with the weights, and an edge is a nonzero feature\n";
        }
        if let Some((choice, origin)) = step.choice.as_ref().zip(step.origin) {
            let doubt = if step.other_driver { ", measured with another driver: less certain" } else { "" };
            text += &format!("  {choice} ({origin}{doubt})\n");
        }
        for (span, workgroups) in step.dispatches.iter().filter_map(|span| Some((span, span.workgroups?))) {
            text += &format!("  dispatch {}, {workgroups} workgroups: {} ms\n", span.name, figure(span.measured_ms));
        }
        let prediction = &step.prediction;
        let [measured, predicted, floor] = [step.measured_ms, prediction.ms, step.floor_ms].map(figure);
        text += &format!(
            "  measured {measured} ms, predicted {predicted} ms, floor {floor} ms; limited by {}\n",
            prediction.limiting_term
        );
        let mut terms: Vec<_> = prediction
            .terms
            .iter()
            .map(|(name, ms)| (name, ms / prediction.ms))
            .filter(|term| term.1 >= 0.05)
            .collect();
        terms.sort_by(|a, b| b.1.total_cmp(&a.1));
        text += &format!(
            "  {}\n",
            terms.iter().map(|(name, share)| format!("{name} {}", percent(*share))).collect::<Vec<_>>().join(", ")
        );
        text += &prediction.extrapolating.map_or_else(String::new, |reason| format!("  extrapolating: {reason}\n"));
    }
    let [measured, predicted] =
        [steps.iter().map(|step| step.measured_ms).sum(), steps.iter().map(|step| step.prediction.ms).sum()]
            .map(figure);
    let dispatches: usize = steps.iter().map(|step| step.dispatches.len()).sum();
    text + &format!(
        "\ntotal: {dispatches} dispatches, measured {measured} ms, predicted {predicted} ms, {}\n",
        mebibytes(*peak_bytes)
    )
}

/// The host's set-up, and then a typical run.
fn trace(explanation: &Explanation) -> Value {
    let (mut events, mut ready) = (Vec::new(), 0.0);
    let setup = explanation.setup;
    for (name, ms) in [("prepare", setup.prepare_ms), ("compile", setup.compile_ms), ("upload", setup.upload_ms)] {
        events.push(slice(HOST, name, ready, ms, json!({})));
        ready += ms;
    }
    for phase in &explanation.phases {
        for own in &phase.timeline {
            events.push(slice(HOST, own.name, ready + own.start_ms, own.ms, json!({})));
        }
        // The device takes up a block as one wait ends, and has finished it when the next does.
        let waits = phase.timeline.iter().filter(|own| own.name == "wait");
        let ends: Vec<_> = waits.map(|own| ready + own.start_ms + own.ms).collect();
        let args = json!({"operations": phase.operations});
        events.extend(ends.windows(2).map(|pair| slice(DEVICE, "block", pair[0], pair[1] - pair[0], args.clone())));
    }
    for step in &explanation.steps {
        let args = json!({
            "layer": step.layer,
            "workload": step.workload,
            "configuration": step.choice.as_ref().map(ToString::to_string),
            "origin": step.origin,
            "predicted_ms": step.prediction.ms,
            "floor_ms": step.floor_ms,
            "limiting_term": step.prediction.limiting_term,
        });
        events.extend(
            step.dispatches
                .iter()
                .map(|span| slice(DEVICE, span.name, ready + span.start_ms, span.measured_ms, args.clone())),
        );
    }
    document(&explanation.device, events)
}
