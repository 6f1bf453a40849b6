//! `wgnn report`: one page, with no scripts and nothing to fetch.

mod bars;
mod page;
mod plots;

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;
use wgnn::Result;
use wgnn::unstable::{BENCH_FORMAT, BenchRuns, write_atomically};

use crate::args::Shared;
use crate::bench::{Format, load_runs};
use crate::output::print;

#[derive(clap::Args)]
pub struct Args {
    /// What `wgnn bench --json` printed
    #[arg(required = true, value_name = "RUN.json")]
    runs: Vec<PathBuf>,
    /// The page to write, or a .csv or .md file
    #[arg(long, default_value = "report.html")]
    output: PathBuf,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let runs = args.runs.iter().map(|path| load_runs(path)).collect::<Result<Vec<_>>>()?.concat();
    let all = BenchRuns { format: BENCH_FORMAT, runs, failed: Vec::new() };
    let page = Format::of(&args.output).map_or_else(|_| page::page(&all.runs), |format| format.render(&all))?;
    write_atomically(&args.output, |out| out.write_all(page.as_bytes()))?;
    let output = args.output.display().to_string();
    print(shared.json, &json!({"runs": all.runs.len(), "output": output}), || format!("Wrote {output}"))
}
