//! Training: the model's program, extended by its loss, its gradients and the optimiser's update, as one plan.

mod answers;
mod card;
mod checkpoint;
mod circuit;
mod compiled;
mod course;
#[cfg(feature = "plots")]
mod curves;
mod differentiator;
mod examples;
mod feed;
mod keys;
mod links;
mod masks;
mod objective;
mod planner;
mod readout;
mod record;
mod replica;
mod replicas;
mod report;
mod routine;
mod saving;
mod scoring;
mod settings;
mod shared;
mod split;
mod states;
mod stepper;
mod supervision;
mod trainer;
mod troupe;
mod update;
mod workspace;

pub(crate) use answers::classes_for;
pub use differentiator::{Differentiator, Gradients};
pub use report::{Epoch, Group, Report};
pub use scoring::Scores;
pub use settings::{Loss, Optimizer, Training};
pub use trainer::{Companions, Trainer};
