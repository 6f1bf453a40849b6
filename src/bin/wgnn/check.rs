//! `wgnn check`.

use std::path::{Path, PathBuf};

use serde_json::json;
use wgnn::unstable::{Depth, Outcome, check, error};
use wgnn::{ErrorKind, Model, Result, Session};

use crate::args::{Shared, Storage};
use crate::output::{print, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Also run every configuration that the tuner may pick, on a few of the cases
    #[arg(long)]
    exhaustive: bool,
    /// In place of the kernels, replay the sample that `wgnn.export` stored in this model, against PyTorch's answer
    #[arg(long, conflicts_with = "exhaustive")]
    model: Option<PathBuf>,
    /// How an adapter stores the model's features
    #[arg(long, default_value = "f32", requires = "model")]
    precision: Storage,
}

pub fn run(shared: &Shared, args: &Args) -> Result<()> {
    if let Some(path) = &args.model {
        return replay(shared, path, args.precision);
    }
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

fn replay(shared: &Shared, path: &Path, precision: Storage) -> Result<()> {
    let (model, device) = (Model::load(path)?, shared.open_device()?);
    let difference = Session::with_options(&device, &model, precision.options())?
        .check_sample()
        .map_err(|cause| error(cause.kind(), format!("{} on {}: {cause}", path.display(), device.name())))?;
    print(shared.json, &json!({"device": device.name(), "passed": 1, "failed": 0, "difference": difference}), || {
        format!("{}: the sample is within {difference:.1e} of PyTorch's answer", device.name())
    })
}
