//! What one tuning run found, with everything that an auditor needs. It names no host, user or path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Key, trial_limit};
use crate::error::{Result, ensure};
use crate::kernels::{Capabilities, Choice, Task};
use crate::timing::{Estimate, median};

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
    /// The measurements, which are empty if the trial failed.
    pub samples: Vec<f64>,
    /// For each sample, how many times slower than at calibration the adapter was running.
    pub paces: Vec<f64>,
    /// Why this trial lost, or `None` for the winner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<String>,
    /// Whether it was only timed. Such a configuration is never used on this evidence.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unchecked: bool,
}

impl Trial {
    /// Begins the reason of a trial that the device had no memory for, which says nothing about its configuration.
    pub const POSTPONED: &str = "postponed";

    pub fn new(choice: Choice, rejected: Option<String>) -> Self {
        Self { choice, samples: Vec::new(), paces: Vec::new(), rejected, unchecked: true }
    }

    pub fn is_postponed(&self) -> bool {
        self.rejected.as_ref().is_some_and(|reason| reason.starts_with(Self::POSTPONED))
    }

    /// The median at the calibrated pace, which can be compared with trials of another moment.
    pub fn cost(&self) -> f64 {
        let steadied: Vec<_> = self.samples.iter().zip(&self.paces).map(|(sample, pace)| sample / pace).collect();
        if steadied.is_empty() { f64::INFINITY } else { median(&steadied) }
    }

    pub fn is_sound(&self) -> bool {
        self.samples.len() == self.paces.len() && self.samples.iter().chain(&self.paces).all(|&number| number > 0.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub driver: String,
    pub wgnn: String,
    pub wgpu: String,
    /// Whether times come from GPU timestamps. Otherwise they are from the wall clock, and include a submission.
    pub timestamps: bool,
    pub checked_shaders: bool,
    pub capabilities: Capabilities,
    /// Seconds since 1970.
    pub time: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The task's bucket, for people who read the file. Look-ups derive it from the task, so a release may change the
    /// buckets.
    pub key: String,
    pub task: Task,
    /// A generator, or a file's name.
    pub graph: String,
    pub seed: u64,
    pub objective: Objective,
    pub conditions: Conditions,
    /// The hash of each kernel among the trials.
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
        ensure!(
            self.best_ms > 0.0 && self.trials.iter().all(Trial::is_sound),
            "a measurement is missing or not positive"
        );
        ensure!(self.conditions.capabilities.wave > 0, "`wave` is zero");
        Ok(())
    }

    /// The summary that `wgnn tune --json` prints.
    pub fn summary(&self) -> serde_json::Value {
        serde_json::json!({
            "op": self.task.op.name(),
            "graph": self.graph,
            "width": self.task.width,
            "key": self.key,
            "kernel": self.winner.kernel,
            "config": self.winner.config,
            "best_ms": self.best_ms,
            "default_ms": self.default_ms,
            "objective": self.objective,
            "trials": self.trials.len(),
            "space": self.space,
            "cut_short": self.is_cut_short(),
        })
    }

    /// Whether its search ended before it had tried as many configurations as a search does.
    pub fn is_cut_short(&self) -> bool {
        self.trials.iter().filter(|trial| !trial.is_postponed()).count() < trial_limit(self.space).min(self.space)
    }

    /// The winner's time, with the interval of its samples.
    pub fn estimate(&self) -> Estimate {
        let winner = self.trials.iter().find(|trial| trial.choice == self.winner && !trial.samples.is_empty());
        winner.map_or(Estimate::of(&[1.0]), |winner| Estimate::of(&winner.samples)).around(self.best_ms)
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

    /// Keeps the trials of an `earlier` run on the same workload, so that a short run loses no measurements.
    pub fn inherit_trials(&mut self, earlier: &Self) {
        let setting =
            |entry: &Self| (entry.objective, entry.conditions.checked_shaders, entry.conditions.capabilities.clone());
        let is_same_task = self.task.graph.agrees_with(&earlier.task.graph)
            && self.task == Task { graph: self.task.graph.clone(), ..earlier.task.clone() };
        if !is_same_task || setting(self) != setting(earlier) {
            return;
        }
        for trial in earlier.trials.iter().filter(|trial| earlier.is_current(&trial.choice)) {
            let (kernel, hash) = (&trial.choice.kernel, &earlier.kernel_hashes[&trial.choice.kernel]);
            let is_same_kernel = self.kernel_hashes.entry(kernel.clone()).or_insert_with(|| hash.clone()) == hash;
            if is_same_kernel && !trial.is_postponed() && self.trials.iter().all(|own| own.choice != trial.choice) {
                let rejected = trial.rejected.clone().or_else(|| Some("an earlier run's winner".to_owned()));
                self.trials.push(Trial { rejected, ..trial.clone() });
            }
        }
    }

    /// The winner, and then the others that gave the right result, best first.
    pub fn ranked(&self) -> impl Iterator<Item = &Choice> {
        let mut others: Vec<_> =
            self.trials.iter().filter(|trial| !trial.samples.is_empty() && !trial.unchecked).collect();
        others.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        std::iter::once(&self.winner).chain(others.into_iter().map(|trial| &trial.choice))
    }

    /// A choice's cost over the winner's, if it was tried.
    pub fn slowdown(&self, choice: &Choice) -> Option<f64> {
        let cost = |choice: &Choice| self.trials.iter().find(|trial| trial.choice == *choice).map(Trial::cost);
        if *choice == self.winner { Some(1.0) } else { Some((cost(choice)? / cost(&self.winner)?).max(1.0)) }
    }
}
