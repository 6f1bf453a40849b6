//! Training: the model's program, extended by its loss, its gradients and the optimiser's update.
//!
//! A [`Trainer`] drives a *replica*, which is a loader, a training step, an evaluation step and a state. The loader
//! makes the batches, each step is one compiled program, and the state holds the weights and the optimiser's moments.
//! On several devices either the steps are split, as any program can be, or each device has a replica of its own and
//! the training step all-reduces its gradients.

mod autograd;
mod card;
mod checkpoint;
#[cfg(feature = "plots")]
mod curves;
mod data_parallel;
mod differentiator;
mod examples;
mod keys;
mod links;
mod loader;
mod masks;
mod objective;
mod program;
mod readout;
mod record;
mod replica;
mod report;
mod saving;
mod scoring;
mod settings;
mod split;
mod state;
mod step;
mod supervision;
mod targets;
mod trainer;
mod update;
mod workers;

pub use autograd::{Autograd, Forward, Tape, Variable};
pub use differentiator::{Differentiator, Gradients};
pub use report::{Epoch, Group, Report};
pub use scoring::Scores;
pub use settings::{Loss, Optimizer, Training};
pub(crate) use targets::classes_for;
pub use trainer::{Companions, Trainer};
