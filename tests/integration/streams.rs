//! One session on graph after graph.

use wgnn::ndarray::{Array2, Axis, array, concatenate, s};
use wgnn::unstable::infer;
use wgnn::{Device, Graph, Layer, Model, Session, Weights};

use crate::support::{activity, assert_close, devices, fixture, generated, gpu, graph, model};

#[test]
fn a_graph_within_capacity_compiles_nothing_allocates_nothing_and_is_one_submission() {
    for name in ["gcn", "gat", "sage", "edge-conv", "mean-pool"] {
        let (device, model) = (gpu(), model(name));
        let mut session = Session::new(&device, &model).unwrap();
        session.specialize(&generated("rmat:nodes=2000,edges=30000", 1)).unwrap();
        let shapes = ["uniform:nodes=50,edges=200", "star:nodes=900", "grid:nodes=1", "rmat:nodes=1500,edges=20000"];
        for graph in shapes.iter().zip(2..).map(|(shape, seed)| generated(shape, seed)) {
            let mut output = Array2::default((0, 0));
            let asked = activity(&device, || output = session.run(&graph).unwrap());
            assert_eq!((asked.compilations, asked.allocations, asked.submissions), (0, 0, 1), "{name} on {graph:?}");
            session.verify(&graph, output.view()).unwrap();
        }
    }
}

#[test]
fn a_first_hub_compiles_nothing_and_growing_graphs_soon_stop_allocating() {
    let device = gpu();
    let mut session = Session::new(&device, &model("gat")).unwrap();
    session.run(&generated("grid:nodes=9", 1)).unwrap();
    assert_eq!(activity(&device, || drop(session.run(&generated("star:nodes=5000", 1)).unwrap())).compilations, 0);

    session.specialize(&generated("grid:nodes=9", 1)).unwrap();
    let sizes = (0..400)
        .map(|call| generated(&format!("uniform:nodes={},edges={}", 10 + call * 7 % 50, call * 13 % 300), call));
    let mut bytes = Vec::new();
    for (call, graph) in sizes.enumerate() {
        let allocations = activity(&device, || drop(session.run(&graph).unwrap())).allocations;
        assert!(allocations == 0 || call < 200, "call {call} allocates");
        bytes.push(infer(&mut session, &graph, 0).unwrap().peak_bytes);
    }
    assert_eq!(bytes[200], bytes[399]);
}

fn run_fixtures_on_changing_graphs(device: &Device) {
    let (full, names) = (graph(), ["x", "words", "pos", "atoms", "edge_weight", "edge_attr", "edge_type", "graph_u"]);
    let first_edges = |count: usize| {
        let graph = Graph::from_edges(48, full.edges().into_iter().take(count)).unwrap();
        let graph = graph.with_edges("edge_label_index", full.edges().into_iter().take(count / 2)).unwrap();
        let batch: Vec<_> = (0..48).map(|node| if node == 0 { 3 } else { (node * count % 4) as u32 }).collect();
        names.iter().fold(graph.with_batch(&batch).unwrap(), |graph, name| {
            let values = full.field(name).unwrap();
            graph
                .with_field(name, values.slice(s![..if name.starts_with("edge") { count } else { values.nrows() }, ..]))
                .unwrap()
        })
    };
    let files = fixture("models").read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    for name in
        files.filter_map(|file| file.strip_suffix(".npy").map(str::to_owned)).filter(|name| !name.starts_with("typed"))
    {
        let mut session = Session::new(device, &model(&name)).unwrap();
        for graph in [first_edges(4), full.clone(), first_edges(101)] {
            let verified = session.run(&graph).and_then(|output| session.verify(&graph, output.view()));
            verified.unwrap_or_else(|cause| panic!("{name} on {}: {cause}", device.name()));
        }
    }
}

#[test]
fn every_fixture_follows_a_graph_that_it_was_not_planned_for() {
    run_fixtures_on_changing_graphs(&Device::cpu());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn every_fixture_follows_a_graph_that_it_was_not_planned_for_on_an_adapter() {
    run_fixtures_on_changing_graphs(&gpu());
}

#[test]
fn a_refused_graph_leaves_the_session_as_it_was() {
    let lookup = Layer::new("Lookup").option("num_embeddings", 2).option("embedding_dim", 1);
    let model = Model::new([lookup], Weights::new().with("_0.weight", &array![[5.0], [7.0]])).unwrap();
    let with = |number: f32| Graph::from_edges(1, []).unwrap().with_features(&array![[number]]).unwrap();
    let device = gpu();
    let mut session = Session::new(&device, &model).unwrap();
    session.run(&with(0.0)).unwrap();
    assert!(session.run(&with(2.0)).unwrap_err().to_string().contains("from 0 to 1"));
    assert_eq!(activity(&device, || assert_eq!(session.run(&with(1.0)).unwrap(), array![[7.0]])).allocations, 0);
}

#[test]
fn a_batch_gives_each_graphs_own_output() {
    let typed = Graph::load(fixture("typed.npz")).unwrap();
    let empty = Graph::from_edges(0, []).unwrap().with_features(&Array2::zeros((0, 6))).unwrap();
    let plain = [generated("uniform:nodes=9,edges=30", 1), generated("batch:graphs=2", 2), empty];
    for (name, graphs) in [
        ("gin", &plain[..]),
        ("gat", &plain),
        ("interaction", &[graph(), graph()]),
        ("typed-hgt", &[typed.clone(), typed]),
    ] {
        let mut session = Session::new(&Device::cpu(), &model(name)).unwrap();
        let each: Vec<_> = graphs.iter().map(|graph| session.run(graph).unwrap()).collect();
        let expected = concatenate(Axis(0), &each.iter().map(|part| part.view()).collect::<Vec<_>>()).unwrap();
        assert_close(&session.run(&Graph::batch_of(graphs).unwrap()).unwrap(), &expected, 1e-5, name);
    }
    assert!(Graph::batch_of([&plain[0], &graph()]).unwrap_err().to_string().contains("graph 1: expected the fields"));
}

#[test]
fn a_count_of_all_nodes_follows_the_graph() {
    let share =
        Layer::new("Expression").inputs(["x", "n"]).option("expression", serde_json::json!(["div", "$0", "$1"]));
    let model = Model::new([Layer::new("Degree").named("n").option("side", "all"), share], Weights::new()).unwrap();
    for device in devices() {
        let mut session = Session::new(&device, &model).unwrap();
        for nodes in [2, 8] {
            let graph = Graph::from_edges(nodes, []).unwrap().with_features(&Array2::ones((nodes, 1))).unwrap();
            assert_eq!(session.run(&graph).unwrap()[[0, 0]], 1.0 / nodes as f32, "on {}", device.name());
        }
    }
}
