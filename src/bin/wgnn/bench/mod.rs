//! `wgnn bench`.

mod export;
mod names;
mod text;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use export::Format;
use indicatif::ProgressBar;
pub use names::{Names, facts, title};
pub use text::{cautions, notes};
use wgnn::unstable::{
    Adapter, BENCH_FORMAT, BenchRun, BenchRuns, BenchSettings, BenchWork, Observer, Tier, Whole, bench, error,
    write_atomically,
};
use wgnn::{ErrorKind, Result};

use crate::args::{Shared, Storage, Workloads, expect_extension, label, load_model};
use crate::output::{print, printable, progress};
use crate::signals::print_if_ended;
use crate::tune::duration;

const SELECTING: [&str; 5] = ["op", "width", "graph", "model", "save"];

#[derive(clap::Args)]
pub struct Args {
    /// Run the suite's short form, which takes under a minute on a CPU
    #[arg(long, conflicts_with_all = SELECTING)]
    quick: bool,
    /// Run the suite's tier of graphs that outgrow any cache; it needs 6 GiB of memory on a CPU
    #[arg(long, conflicts_with = "quick", conflicts_with_all = SELECTING)]
    large: bool,
    /// Time this model on the graph, both resident and as a whole call
    #[arg(long, requires = "graph", conflicts_with_all = ["op", "width", "save"])]
    model: Option<PathBuf>,
    /// The safetensors weights of a model.json
    #[arg(long, requires = "model")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    workloads: Workloads,
    /// The most time for everything, such as 90s or 5m
    #[arg(long, value_parser = duration)]
    budget: Option<Duration>,
    /// Your own name for this run, for reports
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// Also keep the results in a .json, .csv or .md file, as they come; may be repeated
    #[arg(long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Write a single SpMM's inputs and result as .npz, to give a peer the same
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

impl Args {
    fn work(&self) -> Result<BenchWork> {
        if let Some(path) = &self.model {
            let (model, name) = (load_model(path, self.weights.as_deref())?, label(path));
            let on = |source: &PathBuf| {
                let graph = self.workloads.reading.load_for(Some(&model), source, false)?.0;
                Ok(Whole { name: name.clone(), model: model.clone(), graph_name: label(source), graph })
            };
            return self.workloads.graph.iter().map(on).collect::<Result<_>>().map(BenchWork::Models);
        }
        let selection = self.workloads.selection()?;
        let is_suite = selection.ops.is_empty() && selection.widths.is_empty() && selection.graphs.is_empty();
        let jobs = if is_suite { Vec::new() } else { selection.jobs()? };
        self.save.iter().try_for_each(|path| expect_extension(path, "npz"))?;
        match () {
            _ if self.save.is_some() && jobs.len() != 1 => {
                Err(error(ErrorKind::Input, "--save needs one --op, one --width and one --graph"))
            }
            _ if !is_suite => Ok(BenchWork::Kernels(jobs, self.save.clone())),
            _ if self.quick => Ok(BenchWork::Suite(Tier::Quick)),
            _ => Ok(BenchWork::Suite(if self.large { Tier::Large } else { Tier::Standard })),
        }
    }
}

pub fn load_runs(path: &Path) -> Result<Vec<BenchRun>> {
    BenchRun::load(path).map_err(|cause| match cause.kind() {
        ErrorKind::Input => error(ErrorKind::Input, format!("{cause} (`wgnn bench --json` prints a run)")),
        _ => cause,
    })
}

/// Keeps what has been finished in the files, and ready for a signal.
struct Keeper<'a> {
    all: BenchRuns,
    /// Whether the output is the list of runs, and not the only one.
    is_list: bool,
    shown_as: Format,
    files: Vec<(&'a Path, Format)>,
    bar: ProgressBar,
}

impl Keeper<'_> {
    fn rendered(&self, format: Format) -> Result<String> {
        match (format, &self.all.runs[..]) {
            (Format::Json, [only]) if !self.is_list => export::json(only),
            _ => format.render(&self.all),
        }
    }

    fn write_files(&self) -> Result<()> {
        self.files.iter().try_for_each(|&(path, format)| {
            let text = self.rendered(format)?;
            write_atomically(path, |out| writeln!(out, "{}", text.trim_end()))
        })
    }
}

impl Observer for Keeper<'_> {
    fn doing(&mut self, what: String) {
        self.bar.set_message(what);
    }

    fn so_far(&mut self, run: &BenchRun) -> Result<()> {
        self.all.runs.push(run.clone());
        let outcome = self.rendered(self.shown_as).map(|text| print_if_ended(printable(&text)));
        let outcome = outcome.and_then(|()| self.write_files());
        self.all.runs.pop();
        outcome
    }
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let (start, is_list) = (Instant::now(), shared.device.eq_ignore_ascii_case("all"));
    let files = args.output.iter().map(|path| Ok((&**path, Format::of(path)?))).collect::<Result<_>>()?;
    let every = || (0..Adapter::all().len()).map(|number| number.to_string()).chain(["cpu".to_owned()]).collect();
    let (names, work): (Vec<String>, _) = (if is_list { every() } else { vec![shared.device.clone()] }, args.work()?);
    let all = BenchRuns { format: BENCH_FORMAT, runs: Vec::new(), failed: Vec::new() };
    let shown_as = if shared.json { Format::Json } else { Format::Text };
    let mut keeper = Keeper { all, is_list, shown_as, files, bar: progress("starting") };
    for (index, name) in names.iter().enumerate() {
        let outcome = shared.open(name).and_then(|device| {
            let half = args.workloads.precision == Storage::F16;
            if half && !device.is_adapter() {
                log::warn!("half precision is for adapters; `{}` keeps its own precision", device.name());
            }
            let share = |budget: Duration| budget.saturating_sub(start.elapsed()) / (names.len() - index) as u32;
            let settings = BenchSettings { half, label: args.label.clone(), budget: args.budget.map(share) };
            bench(&device, &work, &settings, &mut keeper)
        });
        match outcome {
            Ok(run) => keeper.all.runs.push(run),
            Err(cause) if is_list && cause.kind() != ErrorKind::Io => {
                keeper.all.failed.push(format!("device {name}: {cause}"))
            }
            Err(cause) => return Err(cause),
        }
    }
    keeper.bar.finish_and_clear();
    keeper.write_files()?;
    print_if_ended(String::new());
    let text = keeper.rendered(shown_as)?;
    print(false, &(), || text)?;
    keeper.all.failed.first().map_or(Ok(()), |cause| Err(error(ErrorKind::Device, cause)))
}
