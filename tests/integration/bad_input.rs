//! Bad input gets an error that names the place and the cause, exit status 2, and no output.

use serde_json::json;
use wgnn::ndarray::{Array2, array};
use wgnn::{Device, ErrorKind, Graph, Layer, Model, Options, Session, Weights};

use crate::support::{Sandbox, devices, fixture, model, npy, npz};

#[test]
fn bad_graphs_are_named_and_the_old_output_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("out.npy", "kept");
    let features = |value: f32| ("x", npy(&[2, 6], &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, value, 0.0, 0.0, 0.0, 0.0]));
    let edges = |target: i64| ("edge_index", npy(&[2, 2], &[0, 1, 1, target]));
    let whole = std::fs::read(fixture("graph.npz")).unwrap();
    let cases: [(Vec<u8>, &[&str]); 10] = [
        (npz(&[("x", npy(&[2, 1], &[0, (1i64 << 24) + 1])), edges(0)]), &["x: row 1, column 0", "16777217"]),
        (npz(&[features(1.0), edges(2)]), &["edge 1", "target node 2", "2 nodes"]),
        (npz(&[features(1.0), edges(-1)]), &["node -1"]),
        (npz(&[features(1.0), edges(1 << 32)]), &["node 4294967296"]),
        (npz(&[features(f32::NAN), edges(0)]), &["x: row 1, column 1", "NaN"]),
        (npz(&[features(f32::INFINITY), edges(0)]), &["finite"]),
        (npz(&[features(1.0)]), &["`edge_index`"]),
        (npz(&[edges(0)]), &["lacks the input `x`"]),
        (npz(&[("x", npy(&[2, 1], &[1.0f32, 2.0])), edges(0)]), &["layer 0", "6 wide", "1 wide"]),
        (whole[..whole.len() / 2].to_vec(), &["truncated"]),
    ];
    for (bytes, parts) in cases {
        sandbox.write("bad.npz", bytes);
        sandbox.fails(
            "infer --device cpu --model gcn.safetensors --graph bad.npz --output out.npy",
            2,
            &[parts, &["bad.npz"]].concat(),
        );
    }
    assert_eq!(sandbox.read("out.npy"), "kept");
}

#[test]
fn bad_models_are_named() {
    let sandbox = Sandbox::new();
    let gcn = |extra: serde_json::Value| {
        let mut layer = json!({"type": "GCNConv", "in_channels": 6, "out_channels": 40});
        layer.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!({"format": 1, "layers": [layer]}).to_string()
    };
    let cases: [(String, &[&str]); 11] = [
        (gcn(json!({"name": "conv9"})), &["`conv9.lin.weight`", "[40, 6]", "missing"]),
        (gcn(json!({"out_channels": 41})), &["`_0.lin.weight`", "[41, 6]", "[40, 6]"]),
        (gcn(json!({"type": "GCNconv"})), &["layer 0", "unknown layer type `GCNconv`"]),
        (gcn(json!({"normalise": false})), &["GCNConv", "argument `normalise`"]),
        (gcn(json!({"bias": "yes"})), &["`bias`", "true or false", "\"yes\""]),
        (gcn(json!({"flow": "target_to_source"})), &["`flow`", "not implemented"]),
        (gcn(json!({"inputs": ["x", null, "x"]})), &["`inputs`", "at most 2"]),
        (gcn(json!({"inputs": ["x", "x"]})), &["a row per edge"]),
        (r#"{"format": 2, "steps": []}"#.to_owned(), &["`format`", "found 2"]),
        (r#"{"format": 1, "layers": []}"#.to_owned(), &["at least one layer"]),
        ("{\"format\": 1,\n \"layers\": [".to_owned(), &["JSON", "line 2"]),
    ];
    for (text, parts) in cases {
        sandbox.write("bad.json", text);
        sandbox.fails(
            "infer --model bad.json --weights gcn.safetensors --graph graph.npz",
            2,
            &[parts, &["bad.json"]].concat(),
        );
    }
    sandbox.write("cut.safetensors", &std::fs::read(sandbox.path("gcn.safetensors")).unwrap()[..900]);
    sandbox.fails("infer --model cut.safetensors --graph graph.npz", 2, &["cut.safetensors", "truncated"]);
    sandbox.fails("infer --model absent.safetensors --graph graph.npz", 2, &["absent.safetensors", "cannot read"]);
}

#[test]
fn bad_flags_are_named() {
    let sandbox = Sandbox::new();
    let infer = "infer --model gcn.safetensors --graph graph.npz";
    sandbox.fails(&format!("{infer} --device nonesuch"), 2, &["`nonesuch`", "auto, gpu, cpu"]);
    sandbox.fails(&format!("{infer} --output out.txt"), 2, &["out.txt", ".npy"]);
    sandbox.fails(&format!("{infer} --output absent/out.npy"), 1, &["absent/out.npy", "cannot write"]);
    sandbox.fails("bench --op spam", 2, &["`spam`", "spmm"]);
    sandbox.fails("bench --op spmm --width 0 --graph star:nodes=5", 2, &["width", "found 0"]);
    sandbox.fails("bench --op attention --width 6 --heads 4 --graph star:nodes=5", 2, &["4 heads", "6 columns"]);
    sandbox.fails("bench --graph rmat:nodes=5,edges=9,colour=1", 2, &["`colour`"]);
    sandbox.fails("report graph.npz", 2, &["graph.npz", "bench --json"]);
}

#[test]
fn a_negative_gcn_degree_names_the_users_node() {
    let graph =
        Graph::from_edges(4, [(0, 1), (1, 3), (2, 3), (0, 3)]).unwrap().with_features(&Array2::ones((4, 6))).unwrap();
    let graph = graph.with_edge_weights(&[-2.0, 1.0, 1.0, 1.0]).unwrap();
    for (device, reorder) in devices().iter().flat_map(|device| [(device, false), (device, true)]) {
        let error = Session::with_options(device, &model("gcn-options"), Options::new().reorder(reorder))
            .unwrap()
            .run(&graph)
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert!(error.to_string().contains("node 1: its incoming weights sum to -2"), "{error}");
    }
}

#[test]
fn weights_that_are_not_finite_are_refused() {
    let error = Model::new([Layer::linear(1, 1)], Weights::new().with("_0.weight", &array![[f32::NAN]])).unwrap_err();
    assert!(error.to_string().contains("`_0.weight`: element 0 is NaN"), "{error}");
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let sandbox = Sandbox::new();
    sandbox.text("convert planted:nodes=4,edges=6,features=6 plain.npz");
    let (model_bytes, graph_bytes) = (
        std::fs::read(fixture("models/gat-options.safetensors")).unwrap(),
        std::fs::read(sandbox.path("plain.npz")).unwrap(),
    );
    let damaged = |bytes: Vec<u8>| {
        (0..bytes.len().min(2500))
            .flat_map(move |at| [bytes[..at].to_vec(), [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat()])
    };
    let (graph, mut refused) = (Graph::load(sandbox.path("plain.npz")).unwrap(), 0);
    for bytes in damaged(model_bytes) {
        refused += usize::from(
            Model::from_bytes(&bytes).and_then(|model| Session::new(&Device::cpu(), &model)?.run(&graph)).is_err(),
        );
    }
    for bytes in damaged(graph_bytes) {
        sandbox.write("damaged.npz", bytes);
        refused += usize::from(Graph::load(sandbox.path("damaged.npz")).is_err());
    }
    assert!(refused > 5000, "{refused}");
}

#[test]
fn a_description_can_refuse_other_widths_and_batches() {
    let sandbox = Sandbox::new();
    let description = json!({"format": 1, "layers": [{"type": "ReLU"}], "fields": {"x": 2}, "one_graph": true});
    sandbox.write("model.json", description.to_string());
    Model::load(sandbox.path("model.json")).unwrap().save(sandbox.path("saved")).unwrap();
    let wide = |columns| Graph::from_edges(2, []).unwrap().with_features(&Array2::ones((2, columns))).unwrap();
    for device in devices() {
        let mut session = Session::new(&device, &Model::load(sandbox.path("saved")).unwrap()).unwrap();
        session.run(&wide(2).with_batch(&[0, 0]).unwrap()).unwrap();
        assert!(session.run(&wide(2).with_batch(&[0, 1]).unwrap()).unwrap_err().to_string().contains("would mix"));
        assert!(session.run(&wide(3)).unwrap_err().to_string().contains("x: expected 2 columns, found 3"));
    }
}
