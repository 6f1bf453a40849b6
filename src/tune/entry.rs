//! What one tuning run found, with everything that an auditor needs. It names no host, user or path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Key;
use crate::error::{Result, ensure};
use crate::kernels::{Capabilities, Choice, Task};
use crate::timing::median;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    /// Samples are milliseconds.
    #[default]
    Time,
    /// Samples are millijoules.
    Energy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    #[serde(flatten)]
    pub choice: Choice,
    /// None if it failed.
    pub samples: Vec<f64>,
    /// Why it is not the winner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<String>,
}

impl Trial {
    pub fn cost(&self) -> f64 {
        if self.samples.is_empty() { f64::INFINITY } else { median(&self.samples) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub driver: String,
    pub wgnn: String,
    pub wgpu: String,
    /// Otherwise times are from the wall clock, and include a submission.
    pub timestamps: bool,
    pub checked_shaders: bool,
    pub capabilities: Capabilities,
    /// Seconds since 1970.
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// For readers. Look-ups derive it from the task, so a release may redraw the buckets.
    pub key: String,
    pub task: Task,
    /// A generator, or a file's name.
    pub graph: String,
    pub seed: u64,
    pub objective: Objective,
    pub conditions: Conditions,
    /// Of each kernel among the trials.
    pub kernel_hashes: BTreeMap<String, String>,
    pub winner: Choice,
    pub best_ms: f64,
    /// The time of what would have run without this entry, if that worked.
    pub default_ms: Option<f64>,
    /// The number of configurations that the search could choose from.
    pub space: usize,
    pub trials: Vec<Trial>,
}

impl Entry {
    pub fn check(&self) -> Result<()> {
        self.task.check()?;
        let mut numbers = self.trials.iter().flat_map(|trial| &trial.samples).chain([&self.best_ms]);
        ensure!(numbers.all(|&number| number > 0.0), "a measurement is not positive");
        ensure!(self.conditions.capabilities.wave > 0, "`wave` is zero");
        Ok(())
    }

    pub fn bucket(&self) -> Key {
        Key::of(&self.task)
    }

    /// Whether this choice's kernel is still the one that was measured.
    pub fn is_current(&self, choice: &Choice) -> bool {
        choice
            .definition()
            .is_some_and(|kernel| self.kernel_hashes.get(kernel.name).is_some_and(|hash| hash == kernel.hash()))
    }

    pub fn is_stale(&self) -> bool {
        !self.is_current(&self.winner)
    }

    /// The winner, and then the others that gave the right result, best first.
    pub fn ranked(&self) -> impl Iterator<Item = &Choice> {
        let mut others: Vec<_> = self.trials.iter().filter(|trial| !trial.samples.is_empty()).collect();
        others.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        std::iter::once(&self.winner).chain(others.into_iter().map(|trial| &trial.choice))
    }

    /// A choice's cost over the winner's, if it was tried.
    pub fn slowdown(&self, choice: &Choice) -> Option<f64> {
        let cost = |choice: &Choice| self.trials.iter().find(|trial| trial.choice == *choice).map(Trial::cost);
        if *choice == self.winner { Some(1.0) } else { Some((cost(choice)? / cost(&self.winner)?).max(1.0)) }
    }
}
