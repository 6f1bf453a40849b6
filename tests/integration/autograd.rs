//! Forward and backward passes as separate calls, and the `Gradient` layer.

use std::collections::BTreeMap;

use serde_json::json;
use wgnn::ndarray::{Array2, ArrayD, array};
use wgnn::{Autograd, Device, Differentiator, Graph, Layer, Model, Options, Session, Tape, Variable, Weights};

use crate::support::{Fixture, assert_close, assert_refused, devices, fixtures, generated, gpu, graph, layer, model};

fn weights_of(model: &Model) -> Vec<Variable> {
    model.state_dict().map(|(name, _)| Variable::weight(name)).collect()
}

/// The gradients of the sum of the sines of `output`.
fn backward(
    autograd: &mut Autograd,
    tape: &Tape,
    output: &Array2<f32>,
) -> wgnn::Result<BTreeMap<Variable, ArrayD<f32>>> {
    autograd.backward(tape, &[(Variable::Upstream(0), output.mapv(f32::cos).view().into_dyn())].into())
}

#[track_caller]
fn assert_gradients(found: &BTreeMap<Variable, ArrayD<f32>>, model: &Model, graph: &Graph, output: &Array2<f32>) {
    let expected = Differentiator::new(&Device::reference(), model).run_weighted(graph, output.mapv(f32::cos).view());
    let expected = expected.unwrap().weights;
    let largest = expected.values().flatten().fold(1e-6f32, |most, own| most.max(own.abs()));
    for (name, own) in expected {
        let difference = found.get(&Variable::weight(&name)).map_or_else(|| own.clone(), |found| found - &own);
        assert!(difference.iter().all(|own| own.abs() <= 1e-3 * largest), "{name}");
    }
}

#[test]
fn every_layer_has_the_references_gradients() {
    for Fixture { name, model, graph, expected } in fixtures().filter(|own| own.model.state_dict().count() > 0) {
        let mut autograd = Autograd::new(&Device::cpu(), &model, Options::new()).unwrap();
        let forward = autograd.forward(&graph, None, weights_of(&model)).unwrap();
        assert_close(&forward.outputs[0].1, &expected, 1e-4, &name);
        assert_gradients(&backward(&mut autograd, &forward.tape, &expected).unwrap(), &model, &graph, &expected);
    }
}

#[test]
fn an_aggregate_of_the_features_follows_each_change_of_them_or_of_the_edges() {
    let (model, first) = (model("sage"), generated("rmat:nodes=256,edges=900", 1));
    let mut features = first.field("x").unwrap();
    let copied = first.clone().with_features(&features).unwrap();
    features.column_mut(5).map_inplace(|own| *own += 1.0);
    let changed = first.clone().with_features(&features).unwrap();
    let rewired = changed.clone().with_added_edges("edge_index", (0..256).map(|node| (7, node)), &[]).unwrap();
    let mut autograd = Autograd::new(&Device::cpu(), &model, Options::new()).unwrap();
    for graph in [&first, &first, &copied, &changed, &changed, &rewired, &first] {
        let forward = autograd.forward(graph, None, weights_of(&model)).unwrap();
        let expected = Session::new(&Device::reference(), &model).unwrap().run(graph).unwrap();
        assert_close(&forward.outputs[0].1, &expected, 1e-4, "sage");
        assert_gradients(&backward(&mut autograd, &forward.tape, &expected).unwrap(), &model, graph, &expected);
    }
}

#[test]
fn tapes_wait_side_by_side_with_any_memory() {
    let (model, graphs) = (model("sage"), [generated("rmat:nodes=2048,edges=9000", 1), graph()]);
    for options in [Options::new(), Options::new().memory_limit(128 << 10)] {
        let mut autograd = Autograd::new(&gpu(), &model, options).unwrap();
        let passes = graphs.each_ref().map(|graph| autograd.forward(graph, None, weights_of(&model)).unwrap());
        for (forward, graph) in passes.iter().zip(&graphs).chain([(&passes[0], &graphs[0])]) {
            let output = &forward.outputs[0].1;
            assert_gradients(&backward(&mut autograd, &forward.tape, output).unwrap(), &model, graph, output);
        }
    }
}

#[test]
fn a_tape_of_other_weights_and_a_gradient_of_another_shape_are_refused() {
    let (model, mut autograd) = (model("gcn"), Autograd::new(&Device::cpu(), &model("gcn"), Options::new()).unwrap());
    let (forward, (name, values)) =
        (autograd.forward(&graph(), None, weights_of(&model)).unwrap(), model.state_dict().next().unwrap());
    assert_refused(backward(&mut autograd, &forward.tape, &array![[1.0]]), &["output 0", "expected the shape"]);
    autograd.set_weight(name, values.view()).unwrap();
    backward(&mut autograd, &forward.tape, &forward.outputs[0].1).unwrap();
    autograd.set_weight(name, (&values + 1.0).view()).unwrap();
    assert_refused(backward(&mut autograd, &forward.tape, &forward.outputs[0].1), &["weights were changed"]);
    assert_refused(autograd.forward(&graph(), None, [Variable::weight("other")]), &["other"]);
}

#[test]
fn gradient_layers_give_the_first_and_the_second_derivative() {
    let slope = |of: &str, name: &str| layer(json!({"type": "Gradient", "inputs": [of, "x"], "name": name}));
    let layers = [
        layer(json!({"type": "Detach", "inputs": ["x"], "name": "held"})),
        layer(json!({"type": "Expression", "inputs": ["x", "held"], "name": "y",
            "expression": ["mul", ["pow", "$0", 3], "$1"]})),
        slope("y", "first"),
        slope("first", "second"),
    ];
    let graph = Graph::from_edges(2, []).unwrap().with_features(&array![[1.0, 2.0], [3.0, 0.5]]).unwrap();
    for device in devices() {
        let mut session = Session::new(&device, &Model::new(layers.clone(), Weights::new()).unwrap()).unwrap();
        assert_close(&session.run(&graph).unwrap(), &array![[6.0, 24.0], [54.0, 1.5]], 1e-5, &device.name());
    }
}

#[test]
fn a_gradient_that_would_miss_a_part_is_refused() {
    let weighted = Layer::gcn(6, 2).named("y").option("inputs", json!(["x", "edge_weight"]));
    let by_weights = layer(json!({"type": "Gradient", "inputs": ["y", "edge_weight"]}));
    assert_refused(Model::untrained([weighted, by_weights], &graph(), 1), &["read on the host"]);
}
