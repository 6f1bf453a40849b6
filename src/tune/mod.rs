//! Calibration, the cost model, the search, and the database that keeps what they found.

mod advisor;
mod break_even;
mod calibration;
mod contest;
mod cpu_model;
mod database;
mod drift_probe;
mod energy;
mod entry;
mod fit;
mod frozen;
mod journal;
mod json;
mod key;
mod model;
mod placement;
mod search;
mod stopwatch;
mod tuner;
mod verify;

pub use advisor::Advisor;
pub(crate) use break_even::BreakEven;
pub use calibration::Calibration;
pub use database::{AdapterFile, Database};
pub use drift_probe::DriftProbe;
pub use energy::Meter;
pub use entry::{Conditions, Entry, Objective, Trial};
pub use frozen::{FrozenChoices, Replay};
pub use json::write_json;
pub use key::Key;
pub use model::{CostModel, Prediction, Sample};
pub use placement::RoughCosts;
pub use search::{Search, Stopwatch, trial_limit};
pub use stopwatch::Contestant;
pub use tuner::{Event, Job, Tuned, Tuner};
pub use verify::{DRIFT, Verdict, verify};

#[cfg(test)]
mod tests;
