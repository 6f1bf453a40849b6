//! What an exported model stores so as not to depend on its example: sizes, conditions and optional edge types.

use serde_json::{Value, json};
use wgnn::ndarray::{Array2, array};
use wgnn::{Batches, Device, Graph, Model, Session};

use crate::support::{Sandbox, assert_close, devices, npy, npz, on_cpu};

fn described(description: &Value) -> wgnn::Result<Model> {
    let folder = Sandbox::new();
    folder.write("model.json", description.to_string());
    Model::load(folder.path("model.json"))
}

/// A ring whose first node also has a self loop, and whose features are ones.
fn ring(nodes: u32) -> Graph {
    let edges = (0..nodes).map(|node| (node, (node + 1) % nodes)).chain([(0, 0)]);
    Graph::from_edges(nodes as usize, edges).unwrap().with_features(&Array2::ones((nodes as usize, 1))).unwrap()
}

fn scaled_by(expression: Value, conditions: Value) -> Value {
    json!({"format": 1, "conditions": conditions, "layers": [
        {"name": "size", "type": "Size", "expression": expression},
        {"type": "Mul", "inputs": ["x", "size"]}]})
}

#[test]
fn a_size_follows_each_graph_of_a_session() {
    let plain_edges = json!(["sub", ["edges", "edge_index"], ["self_loops", "edge_index"]]);
    let expression = json!(["add", ["floordiv", ["mul", ["nodes", ""], -1], 4], ["max", plain_edges, 5]]);
    let model = described(&scaled_by(expression, json!([]))).unwrap();
    for device in devices() {
        let mut session = Session::new(&device, &model).unwrap();
        for (nodes, expected) in [(3, -1.0 + 5.0), (9, -3.0 + 9.0), (8, -2.0 + 8.0), (2, -1.0 + 5.0)] {
            let output = session.run(&ring(nodes)).unwrap();
            assert_close(&output, &Array2::from_elem((nodes as usize, 1), expected), 0.0, &device.name());
        }
        let sampled = session.run_nodes(&ring(9), &[4], &Batches::new().fan_out([1])).unwrap();
        assert_eq!(sampled, array![[6.0]]);
    }
}

#[test]
fn a_size_without_a_value_and_a_wrong_tree_are_errors() {
    let model = described(&scaled_by(json!(["div", 1, ["sub", ["nodes", ""], 3]]), json!([]))).unwrap();
    let message = Session::new(&Device::cpu(), &model).unwrap().run(&ring(3)).unwrap_err().to_string();
    assert!(message.contains("1 / (nodes - 3), which has no value where nodes = 3"), "{message}");
    for (tree, cause) in [(json!(["max", 1]), "cannot take 1"), (json!(["node", ""]), "unknown size or function")] {
        let message = described(&scaled_by(tree, json!([]))).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_condition_is_checked_on_every_graph_and_survives_saving() {
    let conditions = json!([{"test": ["greater", ["nodes", ""], 3], "source": "net.py:7: if len(x) > 3:"}]);
    let (description, folder) = (scaled_by(json!(2), conditions), Sandbox::new());
    described(&description).unwrap().save(folder.path("model.safetensors")).unwrap();
    let parts = ["where nodes > 3, and this graph has nodes = 3", "net.py:7: if len(x) > 3:"];
    let mut session = Session::new(&Device::cpu(), &Model::load(folder.path("model.safetensors")).unwrap()).unwrap();
    assert_eq!(session.run(&ring(4)).unwrap()[[0, 0]], 2.0);
    for refused in [session.run(&ring(3)), session.run_nodes(&ring(3), &[0], &Batches::new())] {
        let message = refused.unwrap_err().to_string();
        assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    }
    folder.fails("infer --model model.safetensors --graph star:nodes=3,features=1 --device cpu", 2, &parts);
}

#[test]
fn an_absent_edge_type_is_left_out_of_a_mean() {
    let lists = ["edge_index.a.first.a", "edge_index.a.second.a"];
    let model = described(&json!({"format": 1, "outputs": ["mean"], "optional_edges": lists, "layers": [
        {"name": "first", "type": "Degree", "inputs": [], "edges": lists[0]},
        {"name": "second", "type": "Degree", "inputs": [], "edges": lists[1]},
        {"name": "mean", "type": "CombineEdgeTypes", "inputs": ["first", "second"], "edge_lists": lists, "aggr": "mean"}
    ]}))
    .unwrap();
    let nodes = Graph::from_node_types([("a", 1)]).unwrap();
    let one_type = nodes.clone().with_edges(lists[1], [(0, 0); 4]).unwrap();
    assert_eq!(on_cpu(&model, &one_type), array![[4.0]]);
    assert_eq!(on_cpu(&model, &one_type.with_edges(lists[0], []).unwrap()), array![[2.0]]);
    let message = Session::new(&Device::cpu(), &model).unwrap().run(&nodes).unwrap_err().to_string();
    assert!(message.contains("which the model's output needs"), "{message}");
}

#[test]
fn doubles_are_refused_only_where_rounding_loses_their_differences() {
    let folder = Sandbox::new();
    let load = |rows: u64, value: &dyn Fn(f64, f64) -> f64| {
        // Each row's value is made of a share from 0 to 1 that is evenly spread, and of the row's number.
        let values = Vec::from_iter((0..rows).map(|row| value((row as f64 * 0.618_033_988_75).fract(), row as f64)));
        folder.write("graph.npz", npz(&[("x", npy(&[rows, 1], &values))]));
        Graph::load(folder.path("graph.npz"))
    };
    type Column<'a> = (&'a str, &'a dyn Fn(f64, f64) -> f64);
    let lossy: [Column; 5] = [
        ("times within a minute", &|share, _| 1.7e9 + 60.0 * share),
        ("times within a day", &|share, _| 1.7e9 + 86_400.0 * share),
        ("times with zeros for none", &|share, row| if row % 3.0 == 0.0 { 0.0 } else { 1.7e9 + 60.0 * share }),
        ("bursts of times", &|share, row| 1e9 + 1e8 * (row % 8.0) + share),
        ("map coordinates", &|share, _| 5.4e6 + 10.0 * share),
    ];
    let ordinary: [Column; 6] = [
        ("shares", &|share, _| share),
        ("temperatures", &|share, _| 290.0 + 10.0 * share),
        ("amounts", &|share, _| (25.0 * share).exp()),
        ("one time", &|_, _| 1.7e9 + 0.5),
        ("a constant with noise", &|share, _| 0.1 + 1e-16 * share),
        ("tails", &|share, _| (-200.0 - 100.0 * share).exp()),
    ];
    for rows in [40, 5000] {
        for (name, value) in lossy {
            let message = load(rows, value).expect_err(name).to_string();
            assert!(
                message.contains("x: column 0: values near") && message.contains("subtract an offset"),
                "{message}"
            );
        }
        ordinary.iter().for_each(|(name, value)| drop(load(rows, value).expect(name)));
    }
}
