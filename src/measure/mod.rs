//! Measurements of kernels and of whole models, as data for the command to print.

mod accuracy;
mod bench;
mod explain;
mod inference;
mod inspect;
mod selection;
mod strategies;
mod streamed;
mod tuning;

pub use accuracy::{accuracy, accuracy_of_nodes};
pub use bench::*;
pub use explain::{Explanation, explain};
pub use inference::{Inference, infer, infer_nodes};
pub use inspect::{Degrees, Inspection, inspect};
pub use selection::{Selection, default_shaders};
pub use strategies::{Strategies, explain_strategies};
pub use streamed::{StreamedPhase, Traffic};
pub use tuning::TunedKernel;
