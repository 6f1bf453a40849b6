//! `wgnn tune`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde_json::json;
use wgnn::unstable::{
    Entry, Event, Job, Meter, TuneSettings, Tuned, calibration, error, gpu_of, model_jobs, recorded_jobs, tune,
};
use wgnn::{Device, ErrorKind, Result, Session};

use crate::args::{Shared, Workloads, label, load_model};
use crate::output::{figure, optional, print, progress, rates, table};

const DEFAULT_BUDGET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Objective {
    Time,
    Energy,
}

#[derive(clap::Args)]
pub struct Args {
    /// Tune every kernel of this model on the graph
    #[arg(long, requires = "graph", conflicts_with_all = ["op", "width"])]
    model: Option<PathBuf>,
    /// The safetensors weights of a model.json
    #[arg(long, requires = "model")]
    weights: Option<PathBuf>,
    /// Tune what an application recorded with `Session::save_workloads`
    #[arg(long = "workloads", value_name = "FILE", conflicts_with_all = ["model", "op", "width", "graph", "precision"])]
    recorded: Option<PathBuf>,
    #[command(flatten)]
    workloads: Workloads,
    /// The time for everything, such as 90s or 5m [default: 60s, or none with --exhaustive]
    #[arg(long, value_parser = duration)]
    budget: Option<Duration>,
    /// Try every configuration
    #[arg(long)]
    exhaustive: bool,
    /// What to minimise
    #[arg(long, default_value = "time")]
    objective: Objective,
    /// Measure the device's rates again first
    #[arg(long)]
    recalibrate: bool,
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|cause| cause.to_string()),
    }
}

impl Args {
    fn jobs(&self, device: &Device) -> Result<Vec<Job>> {
        let Some(model) = &self.model else {
            return self.recorded.as_deref().map_or_else(|| self.workloads.selection()?.jobs_to_tune(), recorded_jobs);
        };
        let session = Session::with_options(
            device,
            &load_model(model, self.weights.as_deref())?,
            self.workloads.precision.options(),
        )?;
        let of_graph = |source: &PathBuf| {
            model_jobs(
                &session,
                &self.workloads.reading.load_for(Some(session.model()), source, false)?.0,
                &label(source),
            )
        };
        Ok(self.workloads.graph.iter().map(of_graph).collect::<Result<Vec<_>>>()?.concat())
    }

    fn meter(&self, device: &Device) -> Result<Option<Meter>> {
        let missing = || {
            error(
                ErrorKind::Input,
                "energy is not available for this adapter: it needs NVML, or RAPL counters that you may read",
            )
        };
        let find = || Meter::find(Some(&gpu_of(device, "tuning")?.adapter)).ok_or_else(missing);
        (self.objective == Objective::Energy).then(find).transpose()
    }
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let start = std::time::Instant::now();
    let device = shared.open_device()?;
    let (jobs, meter) = (args.jobs(&device)?, args.meter(&device)?);
    let bar = progress("calibrating");
    let calibration = calibration(&device, args.recalibrate)?;
    let budget = args
        .budget
        .or((!args.exhaustive).then_some(DEFAULT_BUDGET))
        .map(|budget| budget.saturating_sub(start.elapsed()));
    let mut show = |Event { job, jobs, task, trial, limit }: Event| {
        bar.set_message(format!("{}/{jobs} {task}: trial {}/{limit}", job + 1, trial + 1))
    };
    let tuned = match device.is_adapter() {
        true => tune(&device, &jobs, &TuneSettings { budget, exhaustive: args.exhaustive, meter }, &mut show)?,
        false => Tuned::default(),
    };
    bar.finish_and_clear();

    let Tuned { skipped, unfinished, checking_ms, .. } = &tuned;
    let results: Vec<_> = tuned.entries.iter().map(Entry::summary).collect();
    print(
        shared.json,
        &json!({"device": device.name(), "results": results, "skipped": skipped, "unfinished": unfinished, "checking_ms": checking_ms}),
        || {
            let outcome = match (device.is_adapter(), shared.database().0) {
                (true, Some(folder)) => format!("{}\nStored in {}", entry_table(&tuned.entries), folder.display()),
                _ => "Only adapters have configurations to tune. To tune a software adapter, use --device gpu."
                    .to_owned(),
            };
            let mut left: String = skipped.iter().map(|reason| format!("\nSkipped {reason}")).collect();
            if *unfinished > 0 {
                left +=
                    &format!("\nThe budget cut {unfinished} searches short. Run the same command to go on with them.");
            }
            format!("{}\n{}\n\n{outcome}{left}", device.name(), rates(&calibration))
        },
    )
}

fn entry_table(entries: &[Entry]) -> String {
    let rows = entries.iter().map(|entry| {
        let trials = format!("{}/{}", entry.trials.len(), entry.space);
        let search = if entry.is_cut_short() { "cut short" } else { "" }.to_owned();
        [
            entry.task.to_string(),
            optional(entry.default_ms),
            figure(entry.best_ms),
            trials,
            search,
            entry.winner.to_string(),
        ]
    });
    table(["workload", "before ms>", "best ms>", "trials>", "search", "configuration"], rows)
}
