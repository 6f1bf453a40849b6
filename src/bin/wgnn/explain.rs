//! `wgnn explain`.

use std::path::PathBuf;

use serde_json::{Value, json};
use wgnn::Result;
use wgnn::unstable::{Explanation, explain, write_json};

use crate::args::{ModelRun, Shared};
use crate::bench::rates;
use crate::output::{figure, mebibytes, percent, print, progress};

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
    /// Also list the plan's buffers and bindings
    #[arg(long)]
    listing: bool,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let (mut session, graph) = args.run.open(shared)?;
    let bar = progress("measuring");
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

fn text(explanation: &Explanation) -> String {
    let Explanation { device, calibration, steps, peak_bytes, .. } = explanation;
    let mut text = format!("{device}\n{}\n\n", rates(calibration));
    for step in steps {
        text += &format!("{}: {}\n", step.layer, step.workload);
        if let Some((choice, origin)) = step.choice.as_ref().zip(step.origin) {
            let doubt = if step.other_driver { ", measured with another driver: less certain" } else { "" };
            text += &format!("  {choice} ({origin}{doubt})\n");
        }
        for (span, workgroups) in step.dispatches.iter().filter_map(|span| Some((span, span.workgroups?))) {
            text += &format!("  dispatch {} × {workgroups}: {} ms\n", span.name, figure(span.measured_ms));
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

/// Chrome's trace events: the host's set-up on one track, and then a typical run on another.
fn trace(explanation: &Explanation) -> Value {
    let track =
        |id: u32, name: &str| json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": {"name": name}});
    let slice = |id: u32, name: &str, start_ms: f64, ms: f64, args: Value| json!({"ph": "X", "name": name, "pid": 1, "tid": id, "ts": 1e3 * start_ms, "dur": 1e3 * ms, "args": args});
    let (mut events, mut ready) = (vec![track(1, "host"), track(2, &explanation.device)], 0.0);
    let setup = explanation.setup;
    for (name, ms) in [("prepare", setup.prepare_ms), ("compile", setup.compile_ms), ("upload", setup.upload_ms)] {
        events.push(slice(1, name, ready, ms, json!({})));
        ready += ms;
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
                .map(|span| slice(2, span.name, ready + span.start_ms, span.measured_ms, args.clone())),
        );
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events})
}
