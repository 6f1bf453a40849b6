//! What the `wgnn` command, the bindings and this repository's benchmarks need beyond the public API.
//!
//! It is not part of that API, and changes without notice.

use std::collections::BTreeMap;
use std::path::Path;

pub use crate::check::{Depth, Outcome, check, shader_variants};
pub use crate::cpu::description as cpu_description;
pub use crate::gpu::{Activity, Adapter, Class, Fault, Gpu, Identity, Setup, Switches};
pub use crate::graph::is_generator;
pub use crate::io::{
    Array, Found, OutputFormat, graph_from_arrays, read, read_as_anything, write_atomically, write_graph,
};
pub use crate::kernels::{Capabilities, Choice, Operation, Reflection, Shader, Sizes, Task};
pub use crate::measure::*;
pub use crate::plan::{Chooser, Origin};
pub use crate::random::Random;
pub use crate::session::{TuneSettings, recorded_jobs, tune};
pub use crate::size::Size;
pub use crate::timing::{median, quantile, rounded, spread};
pub use crate::tune::*;
use crate::{Device, Error, ErrorKind, Graph, Model, ReadOptions, Result, Session, Weights};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

pub fn load_or_generate(source: &Path, options: &ReadOptions) -> Result<(Graph, Found)> {
    crate::io::load(source, options, true)
}

pub fn write_outputs(
    path: &Path,
    outputs: &[(String, ndarray::Array2<f32>)],
    session: &Session,
    graph: &Graph,
) -> Result<()> {
    let (program, _) = session.model().program(graph)?;
    crate::io::write_outputs(path, outputs, graph, &program[program.output(0)].rows)
}

pub fn batch_of_nodes(graph: &Graph) -> Result<Vec<u32>> {
    Ok(graph.batch("")?.to_vec())
}

pub fn model_jobs(session: &Session, graph: &Graph, label: &str) -> Result<Vec<Job>> {
    session.jobs(graph, label)
}

pub fn verify_all(session: &Session, graph: &Graph, outputs: &[(String, ndarray::Array2<f32>)]) -> Result<f64> {
    session.verify_all(graph, outputs)
}

/// A model from the text of its description, with what its file is to hold beside it.
pub fn described_model(
    description: &str,
    weights: Weights,
    sample: Option<Vec<u8>>,
    metadata: BTreeMap<String, String>,
) -> Result<Model> {
    Model::described(description, weights, crate::nn::Attachments { sample, metadata })
}

/// An entry of the metadata in the model's file.
pub fn metadata<'a>(model: &'a Model, key: &str) -> Option<&'a str> {
    model.attachments.metadata.get(key).map(String::as_str)
}

pub fn calibration(device: &Device, afresh: bool) -> Result<Calibration> {
    device.calibration(afresh)
}

pub fn gpu_of<'a>(device: &'a Device, purpose: &str) -> Result<&'a std::sync::Arc<Gpu>> {
    Ok(&device.adapter(purpose)?.gpu)
}
