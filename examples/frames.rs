//! Runs frames of any model, on random inputs that it builds from the model's own description.
//!
//! Usage: `frames MODEL [ADAPTER] [FRAMES]`. `ADAPTER` is a saved id, `cpu` or `gpu`. Without it, the user picks one.

use std::error::Error;
use std::process::ExitCode;

use wgnn::ndarray::{Array2, ArrayViewMut2};
use wgnn::{DataType, Device, Graph, Model, Role, RowKind, Session, TensorInfo};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NODES: usize = 100;
const EDGES: usize = 400;
/// For an input that takes any width. Heads must share the columns equally, so it has many divisors.
const WIDTH: usize = 12;

fn main() -> ExitCode {
    run().inspect_err(|cause| eprintln!("{cause}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let model = Model::load(arguments.next().ok_or("usage: frames MODEL [ADAPTER] [FRAMES]")?)?;
    let adapter = arguments.next().map_or_else(pick_adapter, Ok)?;
    let frames = arguments.next().map_or(Ok(100), |text| text.parse()).ok().filter(|&frames: &usize| frames > 0);
    let frames = frames.ok_or("FRAMES must be a whole number above 0")?;
    let mut session = Session::new(&Device::named(&adapter)?, &model)?;
    model.inputs().iter().for_each(|input| describe("input", input));
    model.outputs().iter().for_each(|output| describe("output", output));

    // Optional inputs are given too, so that every output has what it needs.
    let inputs = |role| model.inputs().iter().filter(move |input| input.role == role);
    let mut random = Random(1);
    // A type of node has a `count` only if the model has weights for each node.
    let counts = model.node_types().iter().map(|kind| (kind.name.as_str(), kind.count.unwrap_or(NODES)));
    let mut graph = model.new_graph(counts)?;
    // The edges and the batch come first, because they decide how many rows the fields have.
    for list in inputs(Role::Edges) {
        let pairs = random.edges(&graph, list, EDGES)?;
        graph = graph.with_edges(&list.name, pairs)?;
    }
    for batch in inputs(Role::Batch) {
        let RowKind::Nodes { node_type } = &batch.rows else { return Err("expected nodes".into()) };
        let one_graph = vec![0; graph.node_count(node_type)?];
        graph = graph.with_typed_batch(node_type, &one_graph)?;
    }
    for field in inputs(Role::Values) {
        let values = random.values(field, row_count(&graph, field)?);
        graph = graph.with_field(&field.name, &values)?;
    }

    let mut buffers = vec![Vec::new(); model.outputs().len()];
    for frame in 0..frames {
        // The oldest edges go. Two frames add as many as they remove, so the size varies but does not grow.
        for list in inputs(Role::Edges) {
            let pairs = random.edges(&graph, list, if frame % 2 == 0 { 6 } else { 2 })?;
            let fields = inputs(Role::Values).filter(|field| edge_list(field) == Some(&list.name));
            let rows = Vec::from_iter(fields.map(|field| (field.name.as_str(), random.values(field, pairs.len()))));
            let views = Vec::from_iter(rows.iter().map(|(name, values)| (*name, values.view())));
            graph = graph.without_edges_at(&list.name, 0..4)?.with_added_edges(&list.name, pairs, &views)?;
        }
        // An edge keeps the values that it was added with. All other fields change.
        for field in inputs(Role::Values).filter(|field| edge_list(field).is_none()) {
            let values = random.values(field, row_count(&graph, field)?);
            graph = graph.with_field(&field.name, &values)?;
        }

        // An output's rows may follow the edges. A `Vec` keeps its memory as it shrinks, which an `Array2` cannot.
        let shapes = session.output_shapes(&graph)?;
        let mut outputs = Vec::new();
        for ((name, (rows, columns)), buffer) in shapes.iter().zip(&mut buffers) {
            buffer.resize(rows * columns, 0.0);
            outputs.push((name.as_str(), ArrayViewMut2::from_shape((*rows, *columns), buffer)?));
        }
        session.run_into(&graph, outputs)?;
    }

    println!("after {frames} frames on {}:", session.device().name());
    for ((name, (rows, columns)), values) in session.output_shapes(&graph)?.iter().zip(&buffers) {
        println!("{name}: {rows} x {columns}, mean {:.4}", values.iter().sum::<f32>() / values.len().max(1) as f32);
    }
    Ok(())
}

/// Returns the id of the adapter that the user picks. An app saves the id, since the order of the list may change.
fn pick_adapter() -> Result<String> {
    // The CPU is always there, and is not among the adapters.
    println!("0: the CPU, id cpu");
    let mut ids = vec!["cpu".to_string()];
    for adapter in Device::adapters() {
        println!("{}: {} ({}, {}), id {}", ids.len(), adapter.name, adapter.backend, adapter.class, adapter.id);
        ids.push(adapter.id);
    }
    println!("Which number?");
    let line = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    let id = line.trim().parse().ok().and_then(|number: usize| ids.get(number));
    Ok(id.ok_or("expected a number from the list")?.clone())
}

fn describe(heading: &str, tensor: &TensorInfo) {
    let width = tensor.width.map_or("any".to_string(), |width| width.to_string());
    let limit = tensor.limit.map_or(String::new(), |limit| format!(", below {limit}"));
    let optional = if tensor.is_optional { ", optional" } else { "" };
    println!("{heading} {}: {}, width {width}, {}{limit}{optional}", tensor.name, tensor.rows, tensor.data_type);
}

fn row_count(graph: &Graph, input: &TensorInfo) -> Result<usize> {
    let any = (input.rows == RowKind::Any).then_some(NODES);
    Ok(any.or(input.row_count(graph)).ok_or_else(|| format!("cannot count the rows of {}", input.name))?)
}

/// Returns the name of the list, if `field` has a row for each of its edges.
fn edge_list(field: &TensorInfo) -> Option<&String> {
    if let RowKind::Edges { list, .. } = &field.rows { Some(list) } else { None }
}

/// A linear congruential generator, which stands in for an app's own data.
struct Random(u32);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 8) as usize % limit
    }

    fn edges(&mut self, graph: &Graph, list: &TensorInfo, count: usize) -> Result<Vec<(u32, u32)>> {
        let RowKind::Edges { source_type, target_type, .. } = &list.rows else { return Err("expected edges".into()) };
        let mut nodes = |limit| Vec::from_iter((0..count).map(|_| self.below(limit) as u32));
        Ok(std::iter::zip(nodes(graph.node_count(source_type)?), nodes(graph.node_count(target_type)?)).collect())
    }

    /// Every type is passed as `f32`. Floats are positive, because a model may read them as the weights of edges.
    fn values(&mut self, field: &TensorInfo, rows: usize) -> Array2<f32> {
        Array2::from_shape_simple_fn((rows, field.width.unwrap_or(WIDTH)), || match (field.limit, field.data_type) {
            (Some(limit), _) => self.below(limit) as f32,
            (None, DataType::Float32) => (1 + self.below(1000)) as f32 / 1000.0,
            (None, _) => self.below(2) as f32,
        })
    }
}
