//! `wgnn report`: one page, with no scripts and nothing to fetch.

mod page;
mod plots;

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use wgnn::unstable::{BENCH_FORMAT, BenchRun, error, read, read_versioned, write_atomically};
use wgnn::{ErrorKind, Result};

use crate::args::Shared;
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// What `wgnn bench --json` printed
    #[arg(required = true, value_name = "RUN.json")]
    runs: Vec<PathBuf>,
    /// The page to write
    #[arg(long, default_value = "report.html")]
    output: PathBuf,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let runs = args.runs.iter().map(|path| load(path)).collect::<Result<Vec<_>>>()?;
    let page = page::page(&runs)?;
    write_atomically(&args.output, |out| out.write_all(page.as_bytes()))?;
    let output = args.output.display().to_string();
    print(shared.json, &json!({"runs": runs.len(), "output": output}), || format!("Wrote {output}"))
}

fn load(path: &Path) -> Result<BenchRun> {
    let blame = |cause: &dyn std::fmt::Display| {
        error(ErrorKind::Input, format!("{}: expected the output of `wgnn bench --json`: {cause}", path.display()))
    };
    let run: BenchRun = read_versioned(&read(path)?, BENCH_FORMAT).map_err(|cause| blame(&cause))?;
    run.calibration.check().map_err(|cause| blame(&cause))?;
    match run.results.iter().position(|result| result.tuned_ms <= 0.0) {
        Some(index) => Err(blame(&format!("result {index}: `tuned_ms` is not positive"))),
        None => Ok(run),
    }
}
