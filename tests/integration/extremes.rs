//! Values at the edges of arithmetic: NaN, infinities, huge angles, and the range of half precision.

use serde_json::{Value, json};
use wgnn::ndarray::{Array1, Array2, array};
use wgnn::{Device, ErrorKind, Graph, Model, Options, Precision, Result, Session, Weights};

use crate::support::{assert_close, devices, gpu, layer};

fn described(layers: Value, weights: Weights) -> Result<Model> {
    Model::new(layers.as_array().unwrap().iter().cloned().map(layer), weights)
}

fn run(device: &Device, layers: &Value, graph: &Graph) -> Result<Array2<f32>> {
    Session::new(device, &described(layers.clone(), Weights::new())?)?.run(graph)
}

fn expression(tree: Value) -> Value {
    json!({"type": "Expression", "expression": tree})
}

/// Every node sends to node 0.
fn star(x: Array2<f32>) -> Graph {
    Graph::from_edges(x.nrows(), (0..x.nrows() as u32).map(|node| (node, 0))).unwrap().with_features(&x).unwrap()
}

#[test]
fn no_maximum_or_minimum_hides_a_nan() {
    let graph = star(Array2::from_shape_fn((600, 3), |at| if at == (300, 1) { -1.0 } else { 2.0 }));
    let (nan, source) = (expression(json!(["log", "$0"])), json!({"type": "Gather", "side": "source"}));
    for how in ["max", "min"] {
        let scatter = json!({"type": "Scatter", "reduce": how});
        let one_weight = json!({"type": "Columns", "columns": [1], "name": "w"});
        for layers in [
            json!([nan, source, scatter]),
            json!([source, nan, scatter]),
            json!([nan, {"type": "ReduceColumns", "reduce": how}]),
            json!([nan, expression(json!([how, "$0", 0]))]),
            json!([nan, expression(json!([how, 0, "$0"]))]),
            json!([nan, expression(json!(["where", "$0", ["div", 1, "$0"], 0]))]),
            json!([source, nan, one_weight, {"type": "Gather", "side": "source", "inputs": ["x"], "name": "rows"},
                {"type": "Mul", "inputs": ["rows", "w"]}, scatter]),
        ] {
            for device in devices() {
                let kind = run(&device, &layers, &graph).map_err(|cause| cause.kind());
                assert_eq!(kind, Err(ErrorKind::Numeric), "{layers} on {}", device.name());
            }
        }
    }
}

#[test]
fn a_maximum_of_infinities_is_one() {
    let (graph, is_inf) = (star(array![[0.0, 1.0], [0.0, 0.0]]), expression(json!(["is_inf", "$0"])));
    let (log, source) = (expression(json!(["log", "$0"])), json!({"type": "Gather", "side": "source"}));
    let scatter = json!({"type": "Scatter", "reduce": "max"});
    for (layers, expected) in [
        (json!([log, source, scatter, is_inf]), array![[1.0, 0.0], [0.0, 0.0]]),
        (json!([source, log, scatter, is_inf]), array![[1.0, 0.0], [0.0, 0.0]]),
        (json!([log, {"type": "ReduceColumns", "reduce": "max"}, is_inf]), array![[0.0], [1.0]]),
        (json!([expression(json!(["is_inf", ["div", "$0", 0]]))]), array![[0.0, 1.0], [0.0, 0.0]]),
    ] {
        for device in devices() {
            assert_eq!(run(&device, &layers, &graph).unwrap(), expected, "{layers} on {}", device.name());
        }
    }
}

#[test]
fn powers_take_their_sign_from_a_whole_exponent() {
    let graph = star(array![[-2.0, -2.0, -2.0, 0.0, 0.0, 4.0, -3.0]]);
    let graph = graph.with_field("e", &array![[2.0, 3.0, -1.0, 0.0, 2.0, 0.5, 0.0]]).unwrap();
    let layers = json!([{"type": "Expression", "inputs": ["x", "e"], "expression": ["pow", "$0", "$1"]}]);
    for device in devices() {
        let expected = array![[4.0, -8.0, -0.5, 1.0, 0.0, 2.0, 1.0]];
        assert_close(&run(&device, &layers, &graph).unwrap(), &expected, 1e-5, &device.name());
        let fractional = graph.clone().with_field("e", &Array2::from_elem((1, 7), 0.5)).unwrap();
        assert_eq!(run(&device, &layers, &fractional).unwrap_err().kind(), ErrorKind::Numeric);
    }
}

#[test]
fn sines_of_timestamps_are_right() {
    let angles =
        Array2::from_shape_fn((30, 4), |(row, column)| (-1.31f32).powi(column as i32) * 2.1f32.powi(row as i32));
    for (name, function) in [("sin", f64::sin as fn(f64) -> f64), ("cos", f64::cos)] {
        for device in devices() {
            let actual = run(&device, &json!([expression(json!([name, "$0"]))]), &star(angles.clone())).unwrap();
            assert_close(&actual, &angles.mapv(|angle| function(angle.into()) as f32), 1e-5, &device.name());
        }
    }
}

#[test]
fn what_is_overwritten_in_place_is_what_torch_overwrites() {
    let (relu, again) = (json!({"type": "ReLU", "inplace": true}), json!({"type": "Identity", "inputs": ["x"]}));
    for (layers, expected) in [
        (json!([{"type": "Block", "layers": [relu]}, again]), 0.0),
        (json!([{"type": "Identity"}, relu, again]), 0.0),
        (json!([{"type": "Concat"}, relu, again]), -1.0),
        (json!([{"type": "MaxK", "k": 1}, relu, again]), -1.0),
    ] {
        assert_eq!(run(&Device::cpu(), &layers, &star(array![[-1.0]])).unwrap(), array![[expected]], "{layers}");
    }
}

#[test]
fn widths_cannot_grow_without_bound() {
    let doubled = |at: usize| {
        let last = if at == 0 { "x".to_owned() } else { format!("_{}", at - 1) };
        json!({"type": "Concat", "inputs": [last, last]})
    };
    let error = run(&Device::cpu(), &(0..70).map(doubled).collect(), &star(array![[1.0]])).unwrap_err();
    assert!(error.to_string().contains("layer 24: Concat: expected at most 2^24 columns"), "{error}");
}

#[test]
fn squares_and_the_gaps_of_a_radius_graph_do_not_overflow_half_precision() {
    let graph = star(array![[0.0, 400.0], [0.5, 400.0], [90.0, -400.0]]);
    let ones = Array1::ones(2);
    let weights = Weights::new().with("n.weight", &ones).with("n.bias", &ones).with("n.mean_scale", &ones);
    let near = |middle: Value| {
        json!([{"type": "radius_graph", "name": "near", "r": 1}, {"type": "Gather", "side": "source", "edges": "near"},
            middle, {"type": "Scatter", "reduce": "max", "edges": "near"}, {"type": "ReduceColumns", "reduce": "sum"}])
    };
    for (layers, weights) in [
        (json!([{"type": "GraphNorm", "name": "n", "in_channels": 2}]), weights),
        (near(json!({"type": "Identity"})), Weights::new()),
        (near(json!({"type": "MaxK", "k": 1})), Weights::new()),
    ] {
        let options = Options::new().precision(Precision::F16);
        let mut session = Session::with_options(&gpu(), &described(layers, weights).unwrap(), options).unwrap();
        let output = session.run(&graph).unwrap();
        session.verify(&graph, output.view()).unwrap();
    }
}

#[test]
fn rgat_adds_one_only_to_attention_that_has_not_underflowed() {
    let weights =
        Weights::new().with("_0.weight", &array![[[1.0]]]).with("_0.q", &array![[0.0]]).with("_0.k", &array![[1.0]]);
    let layers = json!([{"type": "RGATConv", "inputs": ["x", "edge_type"], "in_channels": 1, "out_channels": 1,
        "num_relations": 1, "mod": "f-additive", "bias": false}]);
    let (model, graph) = (described(layers, weights).unwrap(), star(array![[200.0], [110.0], [80.0]]));
    for device in devices() {
        let output = Session::new(&device, &model).unwrap().run(&graph.clone().with_edge_types(&[0; 3]).unwrap());
        assert_close(&output.unwrap(), &array![[510.0], [0.0], [0.0]], 1e-6, &device.name());
    }
}
