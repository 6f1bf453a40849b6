use super::*;
use crate::cpu::{Executor, Level};
use crate::graph::Graph;
use crate::ir::{Formula, Leaf, Reduce, Rows, Sink};
use crate::nn::custom::Value;
use crate::nn::{Layer, Model, Weights, layer_types};
use crate::reference;
use crate::tune::RoughCosts;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn fixture(name: &str) -> Model {
    Model::load(format!("{FIXTURES}/models/{name}.safetensors")).unwrap()
}

fn steps(name: &str) -> Vec<String> {
    steps_of(&fixture(name), &[])
}

/// Runs the optimised program, and checks that the passes kept the meaning.
fn checked(model: &Model, graph: &Graph, without: &[Pass]) -> Executor {
    let (program, _) = model.program(graph).unwrap();
    let planning = Planning {
        shared: super::Shared::Not,
        topology: &Topology::new(graph),
        costs: &RoughCosts::ADAPTER,
        without,
        is_pruned: false,
        has_gradients: false,
    };
    let mut executor = Executor::new(optimize(&program, &planning, Ok).unwrap(), Level::new()).unwrap();
    executor.run().unwrap();
    let expected = reference::run(&program, graph).unwrap();
    assert!(reference::difference(executor.output(0).to_array().view(), expected[0].view()) < reference::TOLERANCE);
    executor
}

/// Each operation that is left to run, with its width.
fn steps_of(model: &Model, without: &[Pass]) -> Vec<String> {
    let executor = checked(model, &Graph::load(format!("{FIXTURES}/graph.npz")).unwrap(), without);
    let describe = |(value, node): (crate::ir::Value, &Node)| {
        let per_edge = matches!(node.rows, Rows::Edges(Adjacency::Given(_)));
        let name = match &node.op {
            Op::SegmentMatMul { .. } => &format!("{} by relation,", executor.bound().rows(value)),
            Op::MatMul(..) if per_edge => "per-edge matmul",
            Op::Formula(Formula { sink: Sink::Scatter(..), .. }) => "traverse",
            Op::Formula(_) if per_edge => "per-edge formula",
            Op::Formula(_) => "formula",
            Op::TopK(..) => "top-k",
            Op::MaxkSpmm { graph: Adjacency::Members(_), .. } => "expand",
            Op::MaxkSpmm { .. } => "compact-spmm",
            Op::Spmm { graph: Adjacency::Nonzeros { .. }, .. } => "sparse-matmul",
            Op::Spmm { .. } => "spmm",
            Op::MatMul(..) => "matmul",
            Op::Attention { .. } => "attention",
            Op::Normalize(..) => "normalize",
            Op::Map(..) => "map",
            Op::Leaf(Leaf::GcnWeights { .. }) => return Some("normalisation".to_owned()),
            Op::Sddmm { .. } | Op::EdgeSoftmax { .. } => "per-edge",
            _ => return None,
        };
        let epilogue = node.pointwise().map_or_else(String::new, |epilogue| format!(" {}", epilogue.expr));
        Some(format!("{name} {}{epilogue}", node.width))
    };
    executor.bound().program.values().filter_map(describe).collect()
}

#[test]
fn a_gcn_aggregates_on_the_narrow_side_and_normalises_once() {
    assert_eq!(
        steps("gcn"),
        ["normalisation", "spmm 6", "matmul 40 relu((v0 + v1))", "matmul 3", "spmm 3 (v0 + v1)", "normalize 3"]
    );
}

#[test]
fn sage_moves_its_narrowing_map_ahead_and_adds_its_root_in_an_epilogue() {
    let first = ["spmm 6", "matmul 40", "matmul 40 relu(((v0 + v1) + v2))"];
    assert_eq!(
        steps("sage"),
        [first, ["matmul 3", "matmul 3", "spmm 3 ((v0 + v1) + v2)"]]
            .concat()
            .into_iter()
            .chain(["normalize 3"])
            .collect::<Vec<_>>()
    );
}

#[test]
fn batch_norm_is_folded_into_the_weights_through_an_aggregation() {
    let steps = steps("gcn-batch-norm");
    // What is left is the shift, and a second norm that no weights can carry, since it follows an activation.
    assert_eq!(steps, ["normalisation", "matmul 6", "spmm 6", "map 6 ((relu((v0 + v1)) * v2) + v3)"]);
}

#[test]
fn gin_maps_before_it_aggregates_where_that_narrows() {
    let steps = steps("gin");
    assert_eq!(steps[1..3], ["matmul 40 relu((v0 + v1))", "matmul 4"]);
    assert!(steps[3].starts_with("spmm 4 clamped_tanh("), "{steps:?}");
}

#[test]
fn attention_stores_nothing_per_edge_unless_its_aggregation_is_not_a_sum() {
    let fused = steps("gat");
    assert_eq!(fused.iter().filter(|step| step.starts_with("attention")).count(), 2);
    assert!(!fused.iter().any(|step| step.starts_with("per-edge")));
    assert_eq!(steps("gat-options").iter().filter(|step| step.starts_with("per-edge")).count(), 4);
}

#[test]
fn mostly_zero_features_are_multiplied_as_a_sparse_matrix() {
    assert_eq!(steps("sparse-features")[..2], ["sparse-matmul 16", "sparse-matmul 16"]);
}

fn custom(output: &Value, linears: &[(&str, usize, usize)]) -> Model {
    let mut random = crate::random::Random::new(1);
    let weights = linears.iter().fold(Weights::new(), |weights, &(name, from, to)| {
        let mut values = |rows, width| random.matrix(rows, width, -1.0, 1.0).unwrap().to_array();
        weights
            .with(&format!("_0.{name}.weight"), &values(to, from))
            .with(&format!("_0.{name}.bias"), values(1, to).row(0))
    });
    Model::new([Layer::custom(output).inputs(["x", "edge_attr"])], weights).unwrap()
}

#[test]
fn a_pointwise_message_is_never_stored_and_its_linear_map_moves_ahead_of_the_gather() {
    let x = Value::input(0);
    let gate = Value::concat([x.target(), x.source() - x.target()]).linear("gate", 12, 6).call("sigmoid");
    let model = custom(&(gate * x.source()).reduce(Reduce::Max), &[("gate", 12, 6)]);
    assert_eq!(steps_of(&model, &[]), ["matmul 6", "matmul 6", "traverse 6"]);
}

#[test]
fn only_edge_features_are_multiplied_per_edge_and_a_last_map_waits_for_the_sum() {
    let x = Value::input(0);
    let hidden = Value::concat([x.source(), Value::input(1), x.target()]).linear("first", 15, 8).call("relu");
    let model = custom(&hidden.linear("last", 8, 5).reduce(Reduce::Sum), &[("first", 15, 8), ("last", 8, 5)]);
    assert_eq!(
        steps_of(&model, &[]),
        ["matmul 8", "matmul 8", "per-edge matmul 8", "traverse 8", "matmul 5", "formula 5"]
    );
}

#[test]
fn a_difference_of_positions_is_taken_before_it_is_multiplied() {
    let x = Value::input(0);
    let offsets = Value::concat([x.source() - x.target(), Value::input(1)]).linear("lin", 9, 4).call("relu");
    let steps = steps_of(&custom(&offsets.reduce(Reduce::Sum), &[("lin", 9, 4)]), &[]);
    assert!(!steps.iter().any(|step| step.starts_with("matmul")), "{steps:?}");
}

#[test]
fn attention_that_is_written_by_hand_gets_the_fused_kernel() {
    assert_eq!(steps("own-attention").last().unwrap(), "attention 8");
}

#[test]
fn relational_passes_can_each_be_switched_off() {
    let model = fixture("rgat");
    let first = |without| {
        steps_of(&model, without).into_iter().filter(|step| step.contains("by relation")).take(2).collect::<Vec<_>>()
    };
    assert_eq!(first(&[Pass::Compaction, Pass::LinearReordering]), ["294 by relation, 8", "294 by relation, 8"]);
    assert_eq!(first(&[Pass::LinearReordering]), ["123 by relation, 8", "88 by relation, 8"]);
    // Targets give only scores, so their matrices narrow to the two heads.
    assert_eq!(first(&[]), ["123 by relation, 8", "88 by relation, 2"]);
}

#[test]
fn max_k_is_aggregated_in_its_compact_form_where_that_is_cheaper() {
    let count =
        |without, name| steps_of(&fixture("ranked-maxk"), without).iter().filter(|step| step.starts_with(name)).count();
    // The maximum cannot read that form, and each of the three choices is still made once.
    assert_eq!((count(&[], "compact-spmm"), count(&[], "top-k")), (2, 3));
    assert_eq!(count(&[Pass::CompactMaxK], "compact-spmm"), 0);
}

#[test]
fn the_fixtures_cover_every_type_of_layer() {
    let described = |model: Model| Vec::from_iter(model.layers.iter().cloned().map(serde_json::Value::from));
    let exported = Model::load(format!("{FIXTURES}/row-numbers.safetensors")).unwrap();
    let mut descriptions = serde_json::Value::from(described(exported)).to_string();
    for file in std::fs::read_dir(format!("{FIXTURES}/models")).unwrap() {
        if let Some(name) = file.unwrap().file_name().to_str().unwrap().strip_suffix(".safetensors") {
            descriptions += &serde_json::Value::from(described(fixture(name))).to_string();
        }
    }
    for name in layer_types() {
        assert!(descriptions.contains(&format!("\"type\":\"{name}\"")), "no fixture has {name}");
    }
}

#[test]
fn attention_computes_no_row_of_the_padding() {
    let model = Model::load(format!("{FIXTURES}/row-numbers.safetensors")).unwrap().at_stage(0);
    let (x, batch) = (ndarray::Array2::from_shape_fn((12, 4), |(row, at)| (row * at) as f32 / 30.0), [0; 9]);
    let graph = Graph::from_edges(12, []).unwrap().with_features(&x).unwrap();
    let graph = graph.with_field("pos", x.slice(ndarray::s![.., ..3])).unwrap();
    let graph = graph.with_batch(&[&batch[..], &[1, 2, 3]].concat()).unwrap();
    let bound = checked(&model, &graph, &[]).bound().clone();
    let is_long = |(_, node): &(_, &Node)| matches!(node.op, Op::MatMul(..) | Op::AllPairs { .. });
    let rows = Vec::from_iter(bound.program.values().filter(is_long).map(|(value, _)| bound.rows(value)));
    assert!(rows.len() >= 6 && rows.iter().all(|&own| own == 12), "{rows:?}");
}
