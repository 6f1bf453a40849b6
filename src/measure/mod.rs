//! Measurements of kernels and of whole models, as data for the command to print.

mod accuracy;
mod adapters;
mod bench;
mod explain;
mod inference;
mod inspect;
mod strategies;
mod streamed;
mod suite;

pub use accuracy::{accuracy, accuracy_of_nodes};
pub use adapters::{Listed, list_adapters};
pub use bench::{BENCH_FORMAT, Bench, BenchRun, Measurement, RunConditions};
pub use explain::{Explanation, explain};
pub use inference::{Inference, infer, infer_nodes};
pub use inspect::{Degrees, Inspection, inspect};
pub use strategies::{Strategies, explain_strategies};
pub use streamed::{StreamedPhase, Traffic};
pub use suite::{Selection, default_shaders};
