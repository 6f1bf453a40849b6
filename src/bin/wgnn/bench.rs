//! `wgnn bench`.

use std::path::PathBuf;

use wgnn::unstable::{Bench, BenchRun, Calibration, Measurement, error};
use wgnn::{ErrorKind, Result};

use crate::args::{Shared, Workloads, expect_extension};
use crate::output::{figure, optional, percent, print, progress, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workloads: Workloads,
    /// Write a single SpMM's inputs and result as .npz, to give a peer the same
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let (device, mut selection) = (shared.open_device()?, args.workloads.selection()?);
    if selection.half && !device.is_adapter() {
        log::warn!("half precision is for adapters; `{}` keeps its own precision", device.name());
        selection.half = false;
    }
    let jobs = selection.jobs()?;
    args.save.iter().try_for_each(|path| expect_extension(path, "npz"))?;
    if args.save.is_some() && jobs.len() != 1 {
        return Err(error(ErrorKind::Input, "--save needs one --op, one --width and one --graph"));
    }
    let bar = progress("calibrating");
    let mut bench = Bench::new(&device)?;
    for (index, job) in jobs.iter().enumerate() {
        bar.set_message(format!("{}/{} {} on {}", index + 1, jobs.len(), job.task, job.graph));
        match bench.measure(job, args.save.as_deref()) {
            Ok(measurement) => bench.run.results.push(measurement),
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory && jobs.len() > 1 => {
                bench.run.skipped.push(format!("{} on {}: {cause}", job.task, job.graph));
            }
            Err(cause) => return Err(error(cause.kind(), format!("{} on {}: {cause}", job.task, job.graph))),
        }
    }
    bar.finish_and_clear();
    print(shared.json, &bench.run, || text(&bench.run))
}

pub fn rates(calibration: &Calibration) -> String {
    let Calibration { stream_gbs, gflops, dispatch_ms, gather_gbs, .. } = calibration;
    let gathers: Vec<_> = gather_gbs.iter().map(|&(_, rate)| figure(rate)).collect();
    let [copy, gflops, dispatch] = [*stream_gbs, *gflops, 1e3 * dispatch_ms].map(figure);
    format!(
        "copy {copy} GB/s, gathers {} GB/s by growing working set, {gflops} GFLOP/s, {dispatch} µs a dispatch",
        gathers.join(" / ")
    )
}

/// A generator's kind, or a file's name.
pub fn short_name(graph: &str) -> &str {
    graph.split(':').next().unwrap_or(graph)
}

fn text(run: &BenchRun) -> String {
    let name = |result: &Measurement| match result.edges {
        0 => format!("{} rows", result.rows),
        _ => short_name(&result.graph).to_owned(),
    };
    let times = run.results.iter().map(|result| {
        [
            result.op.clone(),
            name(result),
            result.width.to_string(),
            figure(result.tuned_ms),
            percent(result.spread),
            optional(result.naive_ms),
            result.naive_ms.map_or_else(|| "-".to_owned(), |naive| format!("{:.1}×", naive / result.tuned_ms)),
            figure(result.predicted_ms) + if result.extrapolating.is_some() { "?" } else { " " },
            figure(result.floor_ms),
            figure(result.effective_gbs),
            percent(result.bandwidth_share),
            result.origin.clone().unwrap_or_default(),
        ]
    });
    let headings = [
        "op",
        "graph",
        "width>",
        "ms>",
        "spread>",
        "naive>",
        "gain>",
        "predicted>",
        "floor>",
        "GB/s>",
        "of copy>",
        "configuration",
    ];
    let apart = run.results.iter().map(|result| {
        let [prepare, upload, compile] =
            [result.setup.prepare_ms, result.setup.upload_ms, result.setup.compile_ms].map(figure);
        let [millijoules, edges] = [result.joules.map(|joules| 1e3 * joules), result.edges_per_joule].map(optional);
        [result.op.clone(), name(result), result.width.to_string(), prepare, upload, compile, millijoules, edges]
    });
    format!(
        "{}\n{}\n\n{}(? marks a prediction that extrapolates.)\n\nOutside those times, in ms; energy: {}\n{}{}",
        run.device,
        rates(&run.calibration),
        table(headings, times),
        run.conditions.energy,
        table(["op", "graph", "width>", "prepare>", "upload>", "compile>", "mJ a run>", "edges/J>"], apart),
        run.skipped.iter().map(|reason| format!("skipped {reason}\n")).collect::<String>()
    )
}
