//! When a run's state is saved: in its checkpoint, or in memory for the devices that stand idle.

use web_time::Instant;

use super::checkpoint::{Checkpoint, Identity};
use crate::graph::Graph;
use crate::timing::elapsed_ms;

/// By default, training lasts this many times as long as the checkpoints between it.
const WORK_PER_CHECKPOINT: f64 = 20.0;

pub struct Saving {
    pub identity: Identity,
    /// The epochs that the last checkpoint has.
    pub epochs: usize,
    ended: Instant,
    took_ms: f64,
}

impl Saving {
    pub fn new(identity: Identity, epochs: usize) -> Self {
        Self { identity, epochs, ended: Instant::now(), took_ms: 0.0 }
    }

    pub fn is_due(&self) -> bool {
        elapsed_ms(self.ended) >= WORK_PER_CHECKPOINT * self.took_ms
    }

    pub fn record(&mut self, epochs: usize, start: Instant) {
        (self.epochs, self.took_ms, self.ended) = (epochs, elapsed_ms(start), Instant::now());
    }
}

/// What the other devices go on from, if the adapter that trains for them all is lost with the weights.
pub struct RecoverySnapshot {
    pub graph: Graph,
    /// How many devices could work when that one was chosen.
    pub working: usize,
    pub saving: Saving,
    pub latest: Option<Checkpoint>,
}
