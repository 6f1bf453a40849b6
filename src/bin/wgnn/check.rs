//! `wgnn check`.

use serde_json::json;
use wgnn::unstable::{Depth, Outcome, check, error};
use wgnn::{ErrorKind, Result};

use crate::args::Shared;
use crate::output::{print, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Also run every configuration that the tuner may pick, on a few of the cases
    #[arg(long)]
    exhaustive: bool,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    let device = shared.open_device()?;
    let (bar, mut outcomes) = (progress("checking"), Vec::new());
    check(&device, if args.exhaustive { Depth::Exhaustive } else { Depth::Rotating }, &mut |outcome| {
        bar.set_message(format!("{} checked; {}", outcomes.len() + 1, outcome.case));
        outcomes.push(outcome);
    })?;
    bar.finish_and_clear();

    let failures: Vec<_> = outcomes.iter().filter(|outcome| outcome.failure.is_some()).collect();
    let (passed, failed) = (outcomes.len() - failures.len(), failures.len());
    print(
        shared.json,
        &json!({"device": device.name(), "passed": passed, "failed": failed, "failures": failures}),
        || {
            let line = |Outcome { case, kernel, failure, .. }: &&Outcome| {
                format!("{case}\n  {kernel}\n  {}\n", failure.as_deref().unwrap_or_default())
            };
            format!(
                "{}{}: {passed} passed, {failed} failed",
                failures.iter().map(line).collect::<String>(),
                device.name()
            )
        },
    )?;
    if failed == 0 {
        Ok(())
    } else {
        Err(error(ErrorKind::Numeric, format!("{failed} checks failed on {}", device.name())))
    }
}
