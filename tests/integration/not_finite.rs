//! An adapter treats NaN and the infinities as the CPU does, or its run fails.

use serde_json::{Value, json};
use wgnn::ndarray::{Array1, Array2, array};
use wgnn::sprs::CsMat;
use wgnn::{Device, ErrorKind, Graph, Model, Options, Precision, Result, Session, Weights, sparse};

use crate::support::{assert_close, devices, gpu, gpu_binding, layer};

const SPECIAL: [f32; 8] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, 1.5, -1.5, 1e30, -1e30];

/// A graph's fields must be finite, so the model makes these values by dividing. Each node sends to the first of its
/// group of `group` nodes.
fn graph_of(values: &Array2<f32>, group: u32) -> Graph {
    let numerator = |value: f32| if value.is_nan() { 0.0 } else { value.clamp(-1e30, 1e30) };
    let edges = (0..values.nrows() as u32).map(|node| (node, node / group * group));
    let graph = Graph::from_edges(values.nrows(), edges).unwrap().with_features(&values.mapv(numerator)).unwrap();
    graph.with_field("divisor", &values.mapv(|value| value.is_finite().into())).unwrap()
}

fn expression(inputs: &[&str], tree: Value) -> Value {
    json!({"type": "Expression", "inputs": inputs, "expression": tree})
}

/// Runs the layers on the graph's values. An output must be finite, so it is told apart from the model's result.
fn run(session: (&Device, Precision), layers: &[Value], weights: &Weights, graph: &Graph) -> Result<Array2<f32>> {
    let mut given = expression(&["x", "divisor"], json!(["div", "$0", "$1"]));
    given["name"] = json!("given");
    let view =
        |name: &str, tree: Value| json!({"type": "Expression", "name": name, "inputs": ["result"], "expression": tree});
    let views = [
        json!({"type": "Identity", "name": "result"}),
        view("nan", json!(["is_nan", "$0"])),
        view("infinite", json!(["is_inf", "$0"])),
        view("value", json!(["where", ["is_nan", "$0"], 0, ["max", -4, ["min", 4, "$0"]]])),
        json!({"type": "Concat", "inputs": ["nan", "infinite", "value"]}),
    ];
    let model = Model::new([given].iter().chain(layers).chain(&views).cloned().map(layer), weights.clone())?;
    Session::with_options(session.0, &model, Options::new().precision(session.1))?.run(graph)
}

/// Describes each element that differs between the adapter and the CPU.
fn differences(adapter: (&Device, Precision), layers: &[Value], weights: &Weights, graph: &Graph) -> Vec<String> {
    let on_cpu = run((&Device::cpu(), Precision::F32), layers, weights, graph).unwrap();
    let on_adapter = run(adapter, layers, weights, graph).unwrap_or_else(|cause| panic!("{layers:?}: {cause}"));
    let width = on_cpu.ncols() / 3;
    let tolerance = if adapter.1 == Precision::F16 { 1e-2 } else { 1e-4 };
    let wrong = on_cpu.indexed_iter().filter(|&(at, expected)| (on_adapter[at] - expected).abs() > tolerance);
    let describe = |((row, column), expected)| {
        let (view, found) = (["is_nan", "is_inf", "value"][column / width], on_adapter[(row, column)]);
        format!("row {row}, column {}: {view} is {found}, not {expected}, in {}", column % width, json!(layers))
    };
    wrong.map(describe).collect()
}

/// The layers, each on the same input, with their results side by side.
fn side_by_side(layers: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut all = Vec::new();
    for mut layer in layers {
        layer.as_object_mut().unwrap().entry("inputs").or_insert(json!(["given"]));
        layer["name"] = json!(format!("f{}", all.len()));
        all.push(layer);
    }
    let names = Vec::from_iter(all.iter().map(|layer| layer["name"].clone()));
    all.into_iter().chain([json!({"type": "Concat", "inputs": names})]).collect()
}

#[test]
fn every_pointwise_function_and_comparison_agrees_with_the_cpu() {
    let pairs = Array2::from_shape_fn((64, 2), |(row, column)| SPECIAL[[row / 8, row % 8][column]]);
    let (graph, adapter) = (graph_of(&pairs, 1), gpu());
    let unary = "abs sqrt square floor exp log erf tanh sigmoid relu is_inf is_nan".split(' ');
    let unary = unary.map(|name| json!({"type": "Expression", "expression": [name, "$0"]}));
    // The sine of 1e30 is not this test's subject.
    let waves = ["sin", "cos"].map(
        |name| json!({"type": "Expression", "expression": [name, ["where", ["equal", ["abs", "$0"], 1e30], 0, "$0"]]}),
    );
    let activations = "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Softplus Sigmoid Tanh Hardtanh".split(' ');
    let activations =
        activations.map(|kind| json!({"type": kind})).chain([json!({"type": "GELU", "approximate": "tanh"})]);
    let functions = Vec::from_iter(unary.chain(waves).chain(activations));
    let mut wrong = Vec::new();
    for functions in functions.chunks(7) {
        let layers = side_by_side(functions.to_vec());
        wrong.extend(differences((&adapter, Precision::F32), &layers, &Weights::new(), &graph));
    }

    let swapped = json!({"type": "Columns", "name": "swapped", "columns": [1, 0]});
    let operands = [json!(["$0", "$1"]), json!(["$0", "$0"]), json!(["$0", 0]), json!([0, "$0"])];
    for name in ["add", "sub", "mul", "div", "max", "min", "less", "equal", "pow", "where"] {
        let call = |operands: &Value| {
            let mut tree = vec![json!(name), operands[0].clone(), operands[1].clone()];
            tree.extend((name == "where").then_some(json!(2)));
            expression(&["given", "swapped"][..if operands[1] == "$1" { 2 } else { 1 }], tree.into())
        };
        // A constant base must be above zero.
        let operands = &operands[..if name == "pow" { 3 } else { 4 }];
        let layers = [vec![swapped.clone()], side_by_side(operands.iter().map(call))].concat();
        wrong.extend(differences((&adapter, Precision::F32), &layers, &Weights::new(), &graph));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Groups of three rows of five columns. A group has one special value in one place, in a column, or in a row.
fn groups_with(specials: &[f32]) -> Array2<f32> {
    Array2::from_shape_fn((9 * specials.len(), 5), |(row, column)| {
        let is_special = [row % 3 == 1 && column == 2, column == 4, row % 3 == 0][row / 3 % 3];
        if is_special { specials[row / 9] } else { ((row * 7 + column * 3) % 11) as f32 / 4.0 - 1.1 }
    })
}

#[test]
fn every_reduction_and_normalisation_agrees_with_the_cpu_or_fails() {
    let (adapter, ones) = (gpu(), Array1::ones(5));
    let with_nan = graph_of(&groups_with(&SPECIAL[..3]), 3);
    let with_infinities = graph_of(&groups_with(&SPECIAL[1..3]), 3);
    let (source, identity) = (json!({"type": "Gather", "side": "source"}), Array2::<f32>::eye(5));
    let affine = || Weights::new().with("n.weight", &ones).with("n.bias", &ones);
    let mut cases = vec![
        (vec![source.clone(), json!({"type": "EdgeSoftmax"})], Weights::new()),
        (vec![json!({"type": "LayerNorm", "name": "n", "normalized_shape": 5})], affine()),
        (vec![json!({"type": "GraphLayerNorm", "name": "n", "in_channels": 5})], affine()),
        (vec![json!({"type": "GraphNorm", "name": "n", "in_channels": 5})], affine().with("n.mean_scale", &ones)),
        (
            vec![json!({"type": "SAGEConv", "name": "n", "in_channels": 5, "out_channels": 5, "normalize": true,
                "root_weight": false, "bias": false})],
            Weights::new().with("n.lin_l.weight", &identity),
        ),
        (
            vec![json!({"type": "GATConv", "name": "n", "in_channels": 5, "out_channels": 5, "bias": false})],
            ["n.att_src", "n.att_dst"].iter().fold(Weights::new().with("n.lin.weight", &identity), |weights, name| {
                weights.with(name, &wgnn::ndarray::Array3::ones((1, 1, 5)))
            }),
        ),
    ];
    let plain = ["Softmax", "LogSoftmax", "global_add_pool", "global_mean_pool"].map(|kind| json!({"type": kind}));
    let plain = plain.into_iter().chain([json!({"type": "MaxK", "k": 2})]);
    cases.extend(plain.map(|layer| (vec![layer], Weights::new())));
    let reductions = |how: &str| {
        let (columns, edges) =
            (json!({"type": "ReduceColumns", "reduce": how}), json!({"type": "Scatter", "reduce": how}));
        [vec![columns], vec![source.clone(), edges]]
    };
    cases.extend(["sum", "mean"].into_iter().flat_map(reductions).map(|layers| (layers, Weights::new())));

    let batch = Vec::from_iter((0..27).map(|node| node / 3));
    let (with_nan, mut wrong) = (with_nan.with_batch(&batch).unwrap(), Vec::new());
    for (layers, weights) in &cases {
        wrong.extend(differences((&adapter, Precision::F32), layers, weights, &with_nan));
    }
    let extremes = ["max", "min"].into_iter().flat_map(reductions).chain([vec![json!({"type": "global_max_pool"})]]);
    for layers in extremes {
        wrong.extend(differences((&adapter, Precision::F32), &layers, &Weights::new(), &with_infinities));
        let outcome = run((&adapter, Precision::F32), &layers, &Weights::new(), &with_nan);
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Numeric, "{layers:?}");
    }
    // Half precision refuses infinities, and must keep a NaN.
    let only_nan = graph_of(&groups_with(&SPECIAL[..1]), 3);
    wrong.extend(differences((&adapter, Precision::F16), &reductions("sum")[1], &Weights::new(), &only_nan));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_row_with_a_nan_has_no_length_to_divide_by() {
    let normalized = json!({"type": "SAGEConv", "name": "n", "in_channels": 1, "out_channels": 2, "normalize": true,
        "bias": false});
    // Only the second column overflows, to infinity less infinity.
    let weights = Weights::new().with("n.lin_l.weight", &array![[1e-30], [1e30]]);
    let weights = weights.with("n.lin_r.weight", &array![[1e-30], [-1e30]]);
    let graph = Graph::from_edges(2, [(0, 1)]).unwrap().with_features(&array![[1e30], [1e30]]).unwrap();
    let is_nan = json!({"type": "Expression", "expression": ["is_nan", "$0"]});
    let model = Model::new([normalized, is_nan].map(layer), weights).unwrap();
    for device in [Device::cpu(), gpu()] {
        let output = Session::new(&device, &model).unwrap().run(&graph).unwrap();
        assert_eq!(output.row(1), array![1.0, 1.0], "{device:?}");
    }
}

#[test]
fn a_search_refuses_a_point_that_is_not_finite() {
    let search = [json!({"type": "knn_graph", "name": "near", "k": 1}), json!({"type": "Degree", "edges": "near"})];
    for special in &SPECIAL[..2] {
        let graph = graph_of(&array![[0.0], [*special], [1.0], [3.0]], 1);
        for device in devices() {
            let error = run((&device, Precision::F32), &search, &Weights::new(), &graph).unwrap_err();
            assert!(error.to_string().contains("NaN or infinite"), "{device:?}: {error}");
        }
    }
}

#[test]
fn minus_infinity_masks_an_entry_of_the_edge_softmax() {
    const MASK: f32 = f32::NEG_INFINITY;
    // The last row is long enough to be cut, and some of its pieces are masked whole.
    let long = (0..3000).map(|entry| if entry < 2996 { MASK } else { -7.0 });
    let scores = Vec::from_iter([MASK, 2.0, 2.0, f32::MIN, MASK].into_iter().chain(long));
    let columns = Vec::from_iter((0..3).chain(0..2).chain(0..3000));
    let scores = CsMat::new((4, 3000), vec![0, 3, 3, 5, 3005], columns, scores);
    let expected = Array1::from_iter([0.0, 0.5, 0.5, 1.0].into_iter().chain([0.0; 2997]).chain([0.25; 4]));
    for device in devices().into_iter().chain([gpu_binding(4096)]) {
        let shares = Array1::from(sparse::edge_softmax(&device, scores.view()).unwrap().data().to_vec());
        assert_eq!(shares.mapv(|share| share == 0.0), expected.mapv(|share| share == 0.0), "{device:?}");
        let as_row = |values: &Array1<f32>| values.clone().insert_axis(wgnn::ndarray::Axis(0));
        assert_close(&as_row(&shares), &as_row(&expected), 1e-6, &device.name());

        let all_masked = CsMat::new((2, 2), vec![0, 1, 3], vec![0, 0, 1], vec![1.0, MASK, MASK]);
        let error = sparse::edge_softmax(&device, all_masked.view()).unwrap_err();
        assert!(error.to_string().contains("row 1: every score is -inf"), "{error}");
        let product = sparse::spmm(&device, all_masked.view(), &Array2::ones((2, 1)), wgnn::Reduce::Max);
        assert_eq!(product.unwrap_err().kind(), ErrorKind::Input);
    }
}
