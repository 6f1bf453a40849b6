use super::*;
use crate::cpu::{Executor, Level};
use crate::ir::{Adjacency, Op};
use crate::nn::{Model, layer_types};
use crate::reference;
use crate::tune::RoughCosts;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn fixture(name: &str) -> Model {
    Model::load(format!("{FIXTURES}/models/{name}.safetensors")).unwrap()
}

/// Each operation that is left to run, with its width. Also checks that the passes kept the meaning.
fn steps(name: &str) -> Vec<String> {
    let graph = Graph::load(format!("{FIXTURES}/graph.npz")).unwrap();
    let program = fixture(name).program(&graph).unwrap();
    let mut executor = Executor::new(optimize(&program, &graph, &RoughCosts).unwrap(), Level::new()).unwrap();
    executor.run().unwrap();
    let expected = reference::run(&program, &graph).unwrap();
    assert!(reference::difference(executor.output().to_array().view(), expected.view()) < reference::TOLERANCE);

    let describe = |node: &crate::ir::Node| {
        let name = match &node.op {
            Op::Spmm { graph: Adjacency::Nonzeros { .. }, .. } => "sparse-matmul",
            Op::Spmm { .. } => "spmm",
            Op::MatMul(..) => "matmul",
            Op::Attention { .. } => "attention",
            Op::Normalize(..) => "normalize",
            Op::Map(..) => "map",
            Op::GcnWeights { .. } => return Some("normalisation".to_owned()),
            Op::Sddmm { .. } | Op::EdgeSoftmax { .. } => "per-edge",
            _ => return None,
        };
        let epilogue = node.epilogue.as_ref().map_or_else(String::new, |epilogue| format!(" {}", epilogue.expr));
        Some(format!("{name} {}{epilogue}", node.width))
    };
    executor.bound().program.nodes.iter().filter_map(describe).collect()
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
    assert_eq!(steps[..3], ["normalisation", "matmul 6", "spmm 6 relu((v0 + v1))"]);
    // The second follows an activation, so no weights can carry it.
    assert_eq!(steps[3..], ["map 6"]);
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

#[test]
fn the_fixtures_cover_every_type_of_layer() {
    let mut descriptions = String::new();
    for file in std::fs::read_dir(format!("{FIXTURES}/models")).unwrap() {
        if let Some(name) = file.unwrap().file_name().to_str().unwrap().strip_suffix(".safetensors") {
            descriptions
                .extend(fixture(name).layers.iter().map(|layer| serde_json::Value::from(layer.clone()).to_string()));
        }
    }
    for name in layer_types() {
        assert!(descriptions.contains(&format!("\"type\":\"{name}\"")), "no fixture has {name}");
    }
}
