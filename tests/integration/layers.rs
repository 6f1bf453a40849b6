//! What layers need around them: types, several outputs, older weights, samples, and errors.

use serde_json::{Value, json};
use wgnn::ndarray::{Array, Array2, ArrayD, Axis, array, s};
use wgnn::{Device, ErrorKind, Graph, Layer, Model, Session, Weights};

use crate::support::{Sandbox, assert_close, devices, fixture, gpu, graph, layer, model, read_npy, unweighted};

fn run(layers: &[Layer], weights: Weights, graph: &Graph) -> wgnn::Result<Array2<f32>> {
    Session::new(&Device::cpu(), &Model::new(layers.to_vec(), weights)?)?.run(graph)
}

#[test]
fn a_typed_graph_built_in_rust_gives_an_output_for_each_type() {
    let graph = Graph::from_node_types([("a", 2), ("b", 3)])
        .and_then(|graph| graph.with_edges("edge_index.a.to.b", [(1, 2), (0, 2), (0, 0)]))
        .and_then(|graph| graph.with_edges("edge_index.b.to.a", [(1, 1)]))
        .and_then(|graph| graph.with_field("edge_weight.a.to.b", &array![[10.0], [100.0], [1000.0]]))
        .and_then(|graph| graph.with_field("x.a", &array![[1.0], [2.0]]))
        .and_then(|graph| graph.with_field("x.b", &array![[3.0], [4.0], [5.0]]))
        .and_then(|graph| graph.with_typed_batch("b", &[1, 0, 1]))
        .unwrap();
    let conv = json!({"type": "GraphConv", "in_channels": 1, "out_channels": 1, "bias": false});
    let convs = json!([{"edge_type": ["a", "to", "b"], "conv": conv}, {"edge_type": ["b", "to", "a"], "conv": conv}]);
    // The second edge type's weights are under the name that PyG used before 2.4.
    let weights = ["<a___to___b>", "b__to__a"].into_iter().fold(Weights::new(), |weights, name| {
        let weights = weights.with(&format!("conv.convs.{name}.lin_rel.weight"), &array![[1.0]]);
        weights.with(&format!("conv.convs.{name}.lin_root.weight"), &array![[-1.0]])
    });
    let hetero = Layer::new("HeteroConv").named("conv").option("convs", convs).inputs(["x", "edge_weight"]);
    let pooled = [Layer::new("Select").option("node_type", "b"), Layer::new("global_add_pool").named("pooled")];
    let model =
        Model::new([hetero].into_iter().chain(pooled), weights).unwrap().with_outputs(["pooled", "conv"]).unwrap();
    let expected = [
        ("pooled", array![[-4.0], [1112.0]]),
        ("conv.a", array![[-1.0], [2.0]]),
        ("conv.b", array![[997.0], [-4.0], [115.0]]),
    ];
    for device in devices() {
        let mut session = Session::new(&device, &model).unwrap();
        assert_eq!(session.run_all(&graph).unwrap(), expected.clone().map(|(name, values)| (name.to_owned(), values)));
        assert!(session.run(&graph).unwrap_err().to_string().contains("several outputs (pooled, conv.a, conv.b)"));
    }
}

#[test]
fn the_command_converts_a_typed_graph_and_writes_every_output() {
    let sandbox = Sandbox::new();
    unweighted("typed.npz").save(sandbox.path("typed.npz")).unwrap();
    model("typed-hgt").with_outputs(["_2"]).unwrap().save(sandbox.path("hgt.safetensors")).unwrap();
    sandbox.text("convert typed.npz again.npz");
    let line =
        "infer --device gpu --model hgt.safetensors --graph again.npz --verify --without compaction --output out";
    assert_eq!(
        sandbox.json(&format!("{line}.npz"))["shapes"],
        json!({"author": [11, 8], "paper": [23, 8], "venue": [2, 8]})
    );
    let mut archive = zip::ZipArchive::new(std::fs::File::open(sandbox.path("out.npz")).unwrap()).unwrap();
    std::io::copy(
        &mut archive.by_name("paper.npy").unwrap(),
        &mut std::fs::File::create(sandbox.path("paper.npy")).unwrap(),
    )
    .unwrap();
    assert_close(&read_npy(&sandbox.path("paper.npy")), &read_npy(&fixture("models/typed-hgt.npy")), 1e-4, "papers");
    sandbox.fails(&format!("{line}.npy"), 2, &["3 outputs", ".npz"]);
    sandbox.fails("infer --model gcn.safetensors --graph typed.npz", 2, &["`Select` picks one"]);
    sandbox.fails("infer --model hgt.safetensors --graph graph.npz", 2, &["for each node type"]);
}

#[test]
fn a_stored_sample_is_replayed_kept_and_can_fail() {
    let sandbox = Sandbox::new();
    Model::load(fixture("sampled.safetensors")).unwrap().save(sandbox.path("saved.safetensors")).unwrap();
    assert!(sandbox.json("check --device gpu --model saved.safetensors")["difference"].as_f64().unwrap() < 1e-5);
    let mut bytes = std::fs::read(sandbox.path("saved.safetensors")).unwrap();
    let find = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|window| window == text).unwrap();
    find(&bytes, b"author's note");
    let at = find(&bytes, b"ReLU");
    bytes[at..at + 4].copy_from_slice(b"Tanh");
    sandbox.write("changed.safetensors", bytes);
    sandbox.fails("check --model changed.safetensors", 1, &["changed.safetensors", "differs from PyTorch's"]);
    sandbox.fails("check --model gcn.safetensors", 2, &["holds no sample"]);
}

#[test]
fn parameters_are_read_under_their_older_names() {
    let wave = |shape: &[usize]| -> ArrayD<f32> {
        let values = (0..shape.iter().product()).map(|at: usize| ((at * shape.len() + shape[0]) as f32).sin());
        Array::from_iter(values).into_shape_with_order(shape).unwrap()
    };
    let (matrix, other, stack, bias, att) =
        (wave(&[2, 6]), wave(&[2, 6]) * 0.5, wave(&[2, 6, 2]), wave(&[2]), wave(&[1, 1, 2]));
    let hop = |at: usize| stack.slice(s![at, .., ..]).t().into_owned().into_dyn();
    let joined = wgnn::ndarray::concatenate(Axis(1), &[matrix.view(), other.view()]).unwrap();
    let gat = [("lin.weight", matrix.clone()), ("att_src", att.clone()), ("att_dst", -&att), ("bias", bias.clone())];
    let tag = [("lins.0.weight", matrix.clone()), ("lins.1.weight", other.clone()), ("bias", bias.clone())];
    type Tensors<'a> = &'a [(&'a str, ArrayD<f32>)];
    let cases: [(Value, Tensors, Tensors); 7] = [
        (
            json!({"type": "GCNConv", "bias": false}),
            &[("lin.weight", matrix.clone())],
            &[("weight", matrix.t().to_owned())],
        ),
        (
            json!({"type": "GATConv"}),
            &gat,
            &[
                ("lin_src.weight", matrix.clone()),
                ("lin_dst.weight", matrix.clone()),
                gat[1].clone(),
                gat[2].clone(),
                gat[3].clone(),
            ],
        ),
        (
            json!({"type": "GATConv"}),
            &gat,
            &[
                ("lin_l.weight", matrix.clone()),
                ("lin_r.weight", matrix.clone()),
                ("att_l", att.clone()),
                ("att_r", -&att),
                gat[3].clone(),
            ],
        ),
        (
            json!({"type": "GraphConv"}),
            &[("lin_rel.weight", matrix.clone()), ("lin_rel.bias", bias.clone()), ("lin_root.weight", other.clone())],
            &[("lin_l.weight", matrix.clone()), ("lin_l.bias", bias.clone()), ("lin_r.weight", other.clone())],
        ),
        (
            json!({"type": "ChebConv", "K": 2, "bias": false}),
            &[("lins.0.weight", hop(0)), ("lins.1.weight", hop(1))],
            &[("weight", stack.clone())],
        ),
        (json!({"type": "TAGConv", "K": 1}), &tag, &[("lin.weight", joined), ("lin.bias", bias.clone())]),
        (
            json!({"type": "TAGConv", "K": 1}),
            &tag,
            &[tag[0].clone(), tag[1].clone(), ("lins.0.bias", &bias * 2.0), ("lins.1.bias", -&bias)],
        ),
    ];
    for (description, new, old) in cases {
        let conv = layer(description).option("in_channels", -1).option("out_channels", 2);
        let output = |tensors: Tensors| {
            let weights =
                tensors.iter().fold(Weights::new(), |all, (name, tensor)| all.with(&format!("_0.{name}"), tensor));
            let model = Model::new([conv.clone()], weights.with("spare", &bias)).unwrap();
            assert_eq!(model.unused_weights(), ["spare"]);
            Session::new(&Device::cpu(), &model).unwrap().run(&graph()).unwrap()
        };
        assert_eq!(output(old), output(new), "{conv:?}");
    }
}

#[test]
fn neighbours_are_the_nearest_within_their_graph_and_ties_go_to_the_lower_index() {
    let (points, batch) = (array![[0.0], [1.0], [0.1], [-1.0], [1.0], [3.0]], [0, 0, 1, 0, 0, 0]);
    let graph = Graph::from_edges(6, []).unwrap().with_features(&points).unwrap().with_batch(&batch).unwrap();
    let graph = graph.with_field("digit", &array![[1.0], [10.0], [100.0], [1e3], [1e4], [1e5]]).unwrap();
    for (search, expected) in [
        (json!({"type": "knn_graph", "k": 2}), [1_010.0, 10_001.0, 0.0, 11.0, 11.0, 10_010.0]),
        (json!({"type": "knn_graph", "k": 1, "loop": true}), [1.0, 10.0, 100.0, 1e3, 10.0, 1e5]),
        (json!({"type": "radius_graph", "r": 2.0}), [11_010.0, 10_001.0, 0.0, 1.0, 11.0, 0.0]),
        (json!({"type": "radius_graph", "r": 2.0, "max_num_neighbors": 1}), [10.0, 10_000.0, 0.0, 1.0, 10.0, 0.0]),
    ] {
        let sum = layer(json!({"type": "LGConv", "normalize": false, "edges": "near", "inputs": ["digit"]}));
        let model = Model::new([layer(search.clone()).named("near"), sum], Weights::new()).unwrap();
        for device in devices() {
            let output = Session::new(&device, &model).unwrap().run(&graph).unwrap();
            assert_eq!(output.as_slice().unwrap(), expected, "{search} on {}", device.name());
        }
    }
}

#[test]
fn max_k_keeps_the_lower_columns_among_equals() {
    let graph = Graph::from_edges(2, [])
        .unwrap()
        .with_features(&array![[1.0, 5.0, 1.0, 1.0], [-3.0, -2.0, -1.0, -2.0]])
        .unwrap();
    let model = Model::new([Layer::new("MaxK").option("k", 2)], Weights::new()).unwrap();
    for device in devices() {
        assert_eq!(
            Session::new(&device, &model).unwrap().run(&graph).unwrap(),
            array![[1.0, 5.0, 0.0, 0.0], [0.0, -2.0, -1.0, 0.0]]
        );
    }
}

#[test]
fn a_layer_norm_without_a_batch_adds_epsilon_to_the_deviation_and_none_hides_an_overflow() {
    let norm = [layer(json!({"type": "GraphLayerNorm", "in_channels": 1, "eps": 5.0, "affine": false}))];
    let with = |x: f32| Graph::from_edges(2, []).unwrap().with_features(&array![[-x], [x]]).unwrap();
    assert_close(&run(&norm, Weights::new(), &with(2.0)).unwrap(), &array![[-2.0 / 7.0], [2.0 / 7.0]], 1e-6, "alone");
    let batched = with(2.0).with_batch(&[0, 0]).unwrap();
    assert_close(
        &run(&norm, Weights::new(), &batched).unwrap(),
        &array![[-2.0 / 3.0], [2.0 / 3.0]],
        1e-6,
        "in a batch",
    );
    assert_eq!(run(&norm, Weights::new(), &with(1e30)).unwrap_err().kind(), ErrorKind::Numeric);
}

fn run_fixtures_without_edges(device: &Device) {
    let full = graph();
    let mut bare = Graph::from_edges(full.num_nodes(), []).unwrap().with_edges("edge_label_index", []).unwrap();
    for name in ["x", "words", "pos", "atoms"] {
        bare = bare.with_field(name, &full.field(name).unwrap()).unwrap();
    }
    for (name, rows, width) in [("edge_weight", 0, 1), ("edge_type", 0, 1), ("edge_attr", 0, 3), ("graph_u", 1, 2)] {
        bare = bare.with_field(name, &Array2::ones((rows, width))).unwrap();
    }
    let files = fixture("models").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    // Without edges the unnormalised Laplacian is zero, and PyG divides by its largest entry too.
    for name in files
        .filter_map(|file| file.strip_suffix(".npy").map(str::to_owned))
        .filter(|name| !name.starts_with("typed") && name != "cheb")
    {
        let mut session = Session::new(device, &model(&name)).unwrap();
        session
            .run(&bare)
            .and_then(|output| session.verify(&bare, output.view()))
            .unwrap_or_else(|cause| panic!("{name}: {cause}"));
    }
}

#[test]
fn every_fixture_runs_on_a_graph_without_edges() {
    run_fixtures_without_edges(&Device::cpu());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn every_fixture_runs_on_a_graph_without_edges_on_an_adapter() {
    run_fixtures_without_edges(&gpu());
}

#[test]
fn mistakes_in_a_description_or_its_graph_are_named() {
    let weights = || Weights::new().with("_0.weight", &Array2::<f32>::zeros((2, 1)));
    let table =
        |kind: &str, inputs: Value| json!({"type": kind, "num_embeddings": 2, "embedding_dim": 1, "inputs": inputs});
    let near = json!({"type": "radius_graph", "name": "near", "r": 1.0});
    for (layers, cause) in [
        (vec![table("Embedding", json!([]))], "weights for each of 2 nodes, and the graph has 48"),
        (vec![table("Lookup", json!(["edge_type"]))], "expected a whole number from 0 to 1, found 2"),
        (vec![table("Lookup", json!(["edge_weight"]))], "expected a whole number"),
        (vec![json!({"type": "MaxK", "k": 7})], "at most the input's 6 columns"),
        (vec![json!({"type": "Columns", "columns": [6]})], "expected numbers below 6"),
        (vec![json!({"type": "Add", "inputs": ["x", "words", "graph_u"]})], "found a row per graph"),
        (vec![json!({"type": "Mul", "inputs": ["pos", "atoms"]})], "widths that divide"),
        (vec![json!({"type": "Expression", "expression": ["add", "$0", "$1"]})], "expected $0 to $0"),
        (vec![json!({"type": "Expression", "expression": ["add", "$0", ["div", 1, 0]]})], "expected a finite number"),
        (vec![json!({"type": "Expression", "expression": ["exp"]})], "cannot take 0 arguments"),
        (vec![json!({"type": "APPNP", "K": 5000, "alpha": 0.1})], "from 0 to 1024"),
        (vec![json!({"type": "LGConv", "edges": "edge_other_index"})], "the graph has no `edge_other_index`"),
        (vec![json!({"type": "LGConv", "edges": "x"})], "expected a list of edges"),
        (
            vec![near.clone(), json!({"type": "Gather", "side": "source", "edges": "near"})],
            "a row for each edge of a radius graph",
        ),
        (
            vec![near, json!({"type": "Degree", "side": "source", "edges": "near"})],
            "only send messages to their targets",
        ),
    ] {
        let error = run(&layers.into_iter().map(layer).collect::<Vec<_>>(), weights(), &graph()).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
    }
}
