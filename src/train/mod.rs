//! Training: the model's program, extended by its loss, its gradients and the optimiser's update.
//!
//! A [`Trainer`] drives a *replica*, which is a loader, a training step, an evaluation step and a state. The loader
//! makes the batches, each step is one compiled program, and the state holds the weights and the optimiser's moments.
//! On several devices either the steps are split, as any program can be, or each device has a replica of its own and
//! the training step all-reduces its gradients.

mod autograd;
mod card;
mod checkpoint;
mod clipping;
mod criterion;
#[cfg(feature = "plots")]
mod curves;
mod custom_loss;
mod data_parallel;
mod differentiator;
mod edge_labels;
mod examples;
mod keys;
mod links;
mod loader;
mod masks;
mod objective;
mod program;
mod ranking;
mod readout;
mod record;
mod replica;
mod report;
mod saving;
mod schedule;
mod scoring;
mod settings;
mod split;
mod state;
mod step;
mod stopping;
mod supervision;
mod targets;
mod trainer;
mod update;
mod workers;

pub use autograd::{Autograd, Forward, Tape, Variable};
pub use differentiator::{Differentiator, Gradients};
pub use report::{Epoch, Group, Report};
pub use schedule::Schedule;
pub use scoring::Scores;
pub use settings::{Loss, Optimizer, Training};
pub use stopping::Score;
pub(crate) use targets::classes_for;
pub use trainer::{Companions, Trainer};
