//! What the `wgnn` command and this repository's tests and benchmarks need beyond the public API.
//!
//! It is not part of that API, and changes without notice.

use std::path::Path;

pub use crate::adapter::TuningState;
pub use crate::check::{Depth, Outcome, check, shader_variants};
pub use crate::cpu::description as cpu_description;
pub use crate::dist::{Cluster, Forecast, Launch, Load, Packing, World};
#[cfg(feature = "fault-injection")]
pub use crate::gpu::Fault;
pub use crate::gpu::{Activity, Adapter, Class, Gpu, Identity, Setup, Switches, Trace};
pub use crate::graph::{MOST_PARTS, Method, Partition, Partitioning, Quality, Slack, is_generator, listed};
use crate::io::NodeLookup;
pub use crate::io::as_text as csv_text;
pub use crate::io::{
    Found, NamedPath, OutputFormat, check_overwrites, check_writable, has_saved_parts, holds_model, is_description,
    load_part, load_skeleton, read, read_as_anything, read_owners, remove_temporaries_and, write_atomically,
    write_edge_parts, write_owners,
};
use crate::ir::Rows;
pub use crate::json::read_versioned;
pub use crate::kernels::{Capabilities, Choice, Operation, Reflection, Shader, Sizes, Task};
pub use crate::measure::*;
use crate::plan::Layout;
pub use crate::plan::{Chooser, Origin};
pub use crate::random::Random;
pub use crate::runtime::TuneSettings;
use crate::session::NodeOutput;
pub use crate::session::recorded_jobs;
pub use crate::size::Size;
pub use crate::timing::{Estimate, median, quantile, rounded, spread, unix_seconds};
pub use crate::train::Companions;
pub use crate::tune::*;
use crate::{
    AdapterInfo, Batches, Device, Error, ErrorKind, Graph, Model, ReadOptions, Result, Session, Sharing, Trainer,
};

pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

pub fn load_or_generate(source: &Path, options: &ReadOptions) -> Result<(Graph, Found)> {
    crate::io::load(source, &options.clone().recipes(true))
}

/// For timing kernels, which must see a matrix in its own shape.
pub fn keeping_shape(options: ReadOptions) -> ReadOptions {
    ReadOptions { keeps_shape: true, ..options }
}

/// `whole` is `graph`, or if that is a saved part, what names its nodes.
pub fn write_outputs(
    path: &Path,
    outputs: &[(String, ndarray::Array2<f32>)],
    session: &Session,
    graph: &Graph,
    whole: &Graph,
    chosen: Option<&[u32]>,
) -> Result<()> {
    let (program, names) = session.model().program(graph)?;
    let position = names.iter().position(|name| outputs.first().is_some_and(|first| first.0 == *name));
    let output = &program[program.output(position.unwrap_or(0))];
    let classes = session.model().output_classes(&output.rows, output.width);
    crate::io::write_outputs(path, outputs, whole, &output.rows, chosen, classes)
}

/// The graph with its labels numbered as the model's outputs are.
pub fn with_labels_of_model(model: &Model, graph: &Graph) -> Result<Graph> {
    model.matched_labels(graph).map(std::borrow::Cow::into_owned)
}

pub fn list_adapters(database: &Database) -> Vec<AdapterInfo> {
    AdapterInfo::of_each(Adapter::all(), database)
}

pub fn adapter_details(info: &AdapterInfo) -> (&Adapter, TuningState) {
    info.details()
}

/// The nodes that a file lists, or that `source` itself does with commas, among those of the output.
pub fn chosen_nodes(source: &Path, session: &Session, graph: &Graph, batches: &Batches) -> Result<Vec<u32>> {
    NodeLookup::new(graph, &NodeOutput::of(session.model(), graph, batches)?.node_type)?.chosen(source)
}

/// What a cache of all the node features that the output depends on would take.
pub fn feature_bytes(model: &Model, graph: &Graph, batches: &Batches) -> Result<u64> {
    let graph = &*model.matched(graph)?;
    let output = NodeOutput::of(model, graph, batches)?;
    let bytes = |(name, width)| Ok(Layout::padded(graph.stored_field(name)?.values.rows(), width).filled_bytes());
    output.features(model, graph).into_iter().map(bytes).sum()
}

/// Of the latest step. Only steps after the first call are traced.
pub fn step_trace(trainer: &mut Trainer) -> Option<&Trace> {
    trainer.trace()
}

pub fn verify_nodes(
    session: &Session,
    graph: &Graph,
    nodes: &[u32],
    batches: &Batches,
    output: &ndarray::Array2<f32>,
) -> Result<f64> {
    session.verify_nodes(graph, nodes, batches, output.view())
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

pub fn calibration(device: &Device, afresh: bool) -> Result<Calibration> {
    device.local("calibration")?.calibration(afresh)
}

/// Calibrates the adapter if it has not been, and tunes the jobs, all within the budget.
pub fn tune(device: &Device, jobs: &[Job], settings: &TuneSettings, observe: &mut dyn FnMut(Event)) -> Result<Tuned> {
    device.local("tuning")?.tune(jobs, settings, observe)
}

/// The best adapter, as if its bindings ended at `bytes`.
pub fn gpu_binding(bytes: u64) -> Result<Device> {
    Device::open(Adapter::best()?, Switches { binding_bytes: Some(bytes), ..Switches::from_environment() })
}

/// The best adapter, as if it were a card with memory of its own.
pub fn discrete_gpu() -> Result<Device> {
    Device::open(Adapter::best()?, Switches { discrete: true, ..Switches::from_environment() })
}

/// The device, as if `auto` had chosen it.
pub fn automatic(device: Device) -> Device {
    device.automatic()
}

pub fn gpu_of<'a>(device: &'a Device, purpose: &str) -> Result<&'a std::sync::Arc<Gpu>> {
    Ok(&device.adapter(purpose)?.gpu)
}

/// This rank's device, with those of all others.
pub fn in_world(device: Device, world: &std::sync::Arc<World>) -> Result<Device> {
    Device::group_of(vec![device], Some(world.clone()))
}

pub fn is_several(device: &Device) -> bool {
    device.group().is_some()
}

pub fn with_packing(sharing: Sharing, packing: Packing) -> Sharing {
    Sharing { packing: Some(packing), ..sharing }
}

/// On the first rank, the rows that each computed for its saved part, in the whole graph's order.
pub fn assemble_outputs(
    session: &mut Session,
    part: &Graph,
    outputs: &mut [(String, ndarray::Array2<f32>)],
) -> Result<()> {
    if part.saved_part.is_some() {
        session.release();
    }
    let Some(((local, ranks), numbers)) = part.part_among(session.device().peers())?.zip(part.sampled_nodes("")) else {
        return Ok(());
    };
    let program = session.model().program(part)?.0;
    for (_, (_, rows)) in
        program.outputs().into_iter().zip(outputs).filter(|(value, _)| program[*value].rows == Rows::Nodes)
    {
        *rows = local.assemble(ranks, numbers, std::mem::take(rows))?;
    }
    Ok(())
}
