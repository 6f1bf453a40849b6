//! The learning rate of each epoch.

use serde::Serialize;

use super::Training;
use crate::error::{Result, ensure};

/// How the learning rate falls. Each gives the rates of PyTorch's scheduler when that steps once after each epoch.
///
/// A schedule counts its epochs from the end of the [warm-up](Training::warmup).
///
/// ```
/// use wgnn::{Schedule, Training};
///
/// let training = Training::new().epochs(100).warmup(5).schedule(Schedule::cosine(95, 1e-5));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Schedule(Option<Decay>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "name", rename_all = "snake_case")]
enum Decay {
    Cosine { epochs: usize, final_rate: f64 },
    Linear { epochs: usize, final_rate: f64 },
    Step { epochs: usize, gamma: f64 },
}

impl Schedule {
    /// The default: the rate does not fall.
    pub fn constant() -> Self {
        Self(None)
    }

    /// `CosineAnnealingLR`: half a cosine down to `final_rate` in `epochs`. The rate then stays there.
    pub fn cosine(epochs: usize, final_rate: f64) -> Self {
        Self(Some(Decay::Cosine { epochs, final_rate }))
    }

    /// `LinearLR`: a straight line down to `final_rate` in `epochs`. The rate then stays there.
    pub fn linear(epochs: usize, final_rate: f64) -> Self {
        Self(Some(Decay::Linear { epochs, final_rate }))
    }

    /// `StepLR`: the rate is multiplied by `gamma` each time that `epochs` have passed.
    pub fn step(epochs: usize, gamma: f64) -> Self {
        Self(Some(Decay::Step { epochs, gamma }))
    }

    /// `ExponentialLR`: the rate is multiplied by `gamma` after each epoch.
    pub fn exponential(gamma: f64) -> Self {
        Self::step(1, gamma)
    }

    /// `rate` is the run's learning rate.
    pub(super) fn check(self, rate: f64) -> Result<()> {
        let epochs = match self.0 {
            None => return Ok(()),
            Some(Decay::Cosine { epochs, final_rate } | Decay::Linear { epochs, final_rate }) => {
                ensure!(
                    (0.0..=rate).contains(&final_rate),
                    "the schedule: expected a final rate from 0 to the learning rate of {rate}, found {final_rate}"
                );
                epochs
            }
            Some(Decay::Step { epochs, gamma }) => {
                ensure!((0.0..=1.0).contains(&gamma), "the schedule: expected a gamma from 0 to 1, found {gamma}");
                epochs
            }
        };
        ensure!(epochs > 0, "the schedule: expected 1 or more epochs of decay after the warm-up, found 0");
        Ok(())
    }

    /// Returns what is left of `rate` after `done` epochs.
    fn decayed(self, rate: f64, done: usize) -> f64 {
        let passed = |epochs: usize| done.min(epochs) as f64 / epochs as f64;
        match self.0 {
            None => rate,
            Some(Decay::Cosine { epochs, final_rate }) => {
                final_rate + (rate - final_rate) * (1.0 + libm::cos(std::f64::consts::PI * passed(epochs))) / 2.0
            }
            Some(Decay::Linear { epochs, final_rate }) => rate + (final_rate - rate) * passed(epochs),
            Some(Decay::Step { epochs, gamma }) => rate * libm::pow(gamma, (done / epochs) as f64),
        }
    }

    /// Describes it for the model card, unless it is constant.
    pub(super) fn description(self) -> Option<String> {
        self.0.map(|decay| match decay {
            Decay::Cosine { epochs, final_rate } => format!("a cosine to {final_rate} in {epochs} epochs"),
            Decay::Linear { epochs, final_rate } => format!("linear to {final_rate} in {epochs} epochs"),
            Decay::Step { epochs: 1, gamma } => format!("times {gamma} after each epoch"),
            Decay::Step { epochs, gamma } => format!("times {gamma} every {epochs} epochs"),
        })
    }
}

impl Training {
    /// Returns the learning rate of the epoch that follows `done` others.
    pub(super) fn rate_after(&self, done: usize) -> f64 {
        match done.checked_sub(self.warmup) {
            Some(done) => self.schedule.decayed(self.learning_rate, done),
            None => self.learning_rate * (done as f64 + 1.0) / (self.warmup as f64 + 1.0),
        }
    }

    pub(super) fn has_constant_rate(&self) -> bool {
        self.warmup == 0 && self.schedule == Schedule::constant()
    }
}
