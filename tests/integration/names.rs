//! A trained model joins a graph's columns, classes, relations and node ids to its own by name.

use serde_json::{Value, json};
use wgnn::ndarray::{Array2, Axis};
use wgnn::{
    Batches, Device, Differentiator, Graph, Layer, Model, Options, ReadOptions, Session, Strategy, Trainer, Training,
};

use crate::support::{Sandbox, activity, assert_close, devices, gpu, npy, npz, on_cpu, several, split_by};

const NODES: usize = 30;
const CLASSES: [&str; 3] = ["=cat|<b>", "dog", "eel"];
const RELATIONS: [&str; 3] = ["cites", "likes", "owns"];

/// The files of one graph, whose node `i` is called `n{i}` and has the class `i % 3`.
#[derive(Clone)]
struct Files {
    /// A heading, and the column that it heads. Columns 0 to 2 flag a class.
    columns: Vec<(&'static str, usize)>,
    is_reversed: bool,
    /// Those from this one on have edges.
    first_relation: usize,
    /// Nodes of the classes before this one have no label.
    first_class: usize,
}

impl Default for Files {
    fn default() -> Self {
        Self { columns: vec![("a", 0), ("b", 1), ("café", 2)], is_reversed: false, first_relation: 0, first_class: 0 }
    }
}

impl Files {
    /// Every name is somewhere else than in the default files.
    fn shuffled() -> Self {
        Self { columns: vec![("café", 2), ("a", 0), ("b", 1)], is_reversed: true, first_class: 1, ..Self::default() }
    }

    fn table(&self, header: String, lines: impl Iterator<Item = String>) -> String {
        let mut lines = Vec::from_iter(lines);
        if self.is_reversed {
            lines.reverse();
        }
        format!("{header}\n{}\n", lines.join("\n"))
    }

    /// Returns the command's flags for them.
    fn write(&self, sandbox: &Sandbox) -> &'static str {
        let edge =
            |node, relation: usize| format!("n{node},n{},{}", (node + 3 * relation + 3) % NODES, RELATIONS[relation]);
        let edges = (0..NODES).flat_map(|node| (self.first_relation..3).map(move |relation| edge(node, relation)));
        sandbox.write("edges.csv", self.table("source,target,relation".into(), edges));
        let value = |node: usize, column| f32::from(node % 3 == column) + ((node * 7 + column) % 5) as f32 / 50.0;
        let row =
            |node| self.columns.iter().fold(format!("n{node}"), |row, own| format!("{row},{}", value(node, own.1)));
        let header = self.columns.iter().fold("id".to_owned(), |header, own| format!("{header},{}", own.0));
        sandbox.write("x.csv", self.table(header, (0..NODES).map(row)));
        let labelled = (0..NODES).filter(|node| node % 3 >= self.first_class);
        sandbox.write(
            "y.csv",
            self.table("id,label".into(), labelled.map(|node| format!("n{node},{}", CLASSES[node % 3]))),
        );
        "--graph edges.csv --features x.csv --labels y.csv --device cpu"
    }

    fn graph(&self) -> Graph {
        let sandbox = Sandbox::new();
        self.write(&sandbox);
        let options = ReadOptions::new().features(sandbox.path("x.csv")).labels(sandbox.path("y.csv"));
        Graph::load_with(sandbox.path("edges.csv"), &options).unwrap()
    }
}

fn rgcn(from: usize, input: Value) -> Layer {
    let layer = Layer::new("RGCNConv").option("in_channels", from).option("out_channels", 3);
    layer.option("num_relations", 3).option("inputs", json!([input, "edge_type"]))
}

fn embedding(nodes: usize) -> Layer {
    Layer::new("Embedding").option("num_embeddings", nodes).option("embedding_dim", 3)
}

/// It reads columns, relations and both kinds of per-node parameters.
fn layers() -> Vec<Layer> {
    let parts = [rgcn(3, json!("x")).named("a"), rgcn(NODES, Value::Null).named("b"), embedding(NODES).named("c")];
    parts.into_iter().chain([Layer::new("Add").inputs(["a", "b", "c"])]).collect()
}

fn trainer(model: &Model, graph: &Graph, training: Training) -> Trainer {
    let mut trainer = Trainer::new(&Device::cpu(), model, graph, training).unwrap();
    trainer.fit().unwrap();
    trainer
}

fn trained(layers: Vec<Layer>, graph: &Graph) -> Model {
    trainer(&Model::untrained(layers, graph, 0).unwrap(), graph, Training::new().epochs(2)).model().unwrap()
}

/// The rows of `output`, which is for `from`, in the order of the nodes of `to`.
fn reordered(output: &Array2<f32>, from: &Graph, to: &Graph) -> Array2<f32> {
    let row = |node| (0..from.num_nodes()).find(|&row| from.node_id(row) == to.node_id(node)).unwrap();
    output.select(Axis(0), &Vec::from_iter((0..to.num_nodes()).map(row)))
}

#[track_caller]
fn assert_refused(model: &Model, graph: &Graph, parts: &[&str]) {
    let message = Session::new(&Device::cpu(), model).unwrap().run(graph).unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

fn edge_list(text: &str, options: ReadOptions) -> Graph {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", text);
    Graph::load_with(sandbox.path("edges.csv"), &options).unwrap()
}

#[test]
fn every_way_to_run_joins_by_name() {
    let (first, second) = (Files::default().graph(), Files::shuffled().graph());
    let model = trained(layers(), &first);
    assert_eq!(model.column_names("x").unwrap(), ["a", "b", "café"]);
    assert_eq!(model.class_names().unwrap(), CLASSES);
    assert_eq!(model.relation_names().unwrap(), RELATIONS);
    assert_eq!(model.node_ids().unwrap()[..2], ["n0", "n3"]);
    assert_ne!(first.node_id(0), second.node_id(0));
    let expected = reordered(&on_cpu(&model, &first), &first, &second);
    let chosen = expected.select(Axis(0), &[7, 2]);

    for device in devices() {
        let mut session = Session::new(&device, &model).unwrap();
        session.run(&first).unwrap();
        let output = session.run(&second).unwrap();
        assert_close(&output, &expected, 1e-5, "after another graph");
        session.verify(&second, output.view()).unwrap();
        for batches in [Batches::new(), Batches::new().fan_out([9]), Batches::new().fan_out([9]).cache(64)] {
            assert_close(&session.run_nodes(&second, &[7, 2], &batches).unwrap(), &chosen, 1e-5, "chosen nodes");
        }
    }
    for (device, options) in [(Device::cpu(), Options::new().reorder(true)), (several("cc"), split_by(Strategy::Graph))]
    {
        let output = Session::with_options(&device, &model, options).unwrap().run(&second).unwrap();
        assert_close(&output, &expected, 1e-5, "reordered or split");
    }

    let mut differentiator = Differentiator::new(&Device::cpu(), &model).by_input("x");
    let [before, after] = [&first, &second].map(|graph| differentiator.run(graph).unwrap());
    assert_close(&after.output, &expected, 1e-5, "the differentiator");
    let by_x = reordered(&before.inputs["x"], &first, &second).select(Axis(1), &[2, 0, 1]);
    assert_close(&after.inputs["x"], &by_x, 1e-5, "the gradient is in the graph's order");
}

#[test]
fn a_graph_may_lack_a_relation() {
    let model = trained(layers(), &Files::default().graph());
    let lacking = Files { first_relation: 1, ..Files::default() }.graph();
    let shifted = Vec::from_iter(lacking.field("edge_type").unwrap().iter().map(|&relation| relation as u32 + 1));
    let by_number = lacking.clone().with_edge_types(&shifted).unwrap();
    assert_eq!(on_cpu(&model, &lacking), on_cpu(&model, &by_number));
}

#[test]
fn matching_keeps_a_sessions_plan_and_memory() {
    let (first, second, device) = (Files::default().graph(), Files::shuffled().graph(), gpu());
    let mut session = Session::new(&device, &trained(layers(), &first)).unwrap();
    session.run(&first).unwrap();
    let unknown = Files { columns: vec![("a", 0), ("b", 1)], ..Files::default() }.graph();
    let cost = activity(&device, || {
        session.run(&unknown).unwrap_err();
        [&second, &second, &first].into_iter().for_each(|graph| drop(session.run(graph).unwrap()));
    });
    assert_eq!((cost.compilations, cost.allocations), (0, 0));
}

#[test]
fn headings_match_loosely_where_that_is_unambiguous() {
    let graph = |columns: &[(&'static str, usize)]| Files { columns: columns.to_vec(), ..Files::default() }.graph();
    let first = Files::default().graph();
    let model = trained(vec![Layer::linear(3, 3)], &first);
    let expected = on_cpu(&model, &first);
    assert_eq!(on_cpu(&model, &graph(&[("CA FE\u{301}", 2), ("B", 1), ("a", 0)])), expected);
    assert_eq!(on_cpu(&model, &graph(&[("A", 4), ("café", 2), ("b", 1), ("a", 0), ("age", 3)])), expected);
    assert_refused(&model, &graph(&[("a", 0), ("b", 1), ("CAFÉ", 2), ("Café", 3)]), &["`CAFÉ`, `Café`", "`café`"]);
    assert_refused(&model, &graph(&[("a", 0), ("d", 1), ("café", 2)]), &["x: expected the column `b`", "`d`"]);
    let unnamed = Graph::from_edges(NODES, []).unwrap().with_features(&first.field("x").unwrap()).unwrap();
    assert_eq!(on_cpu(&model, &unnamed), expected);
    assert!(model.relation_names().is_none() && model.node_ids().is_none(), "the model reads neither");
}

#[test]
fn unknown_relations_and_nodes_are_refused() {
    let model = trained(vec![rgcn(NODES, Value::Null)], &Files::default().graph());
    let graph = |line: &str| edge_list(&format!("source,target,relation\nn1,n2,owns\n{line}\n"), ReadOptions::new());
    assert_eq!(on_cpu(&model, &graph("n2,n3,likes")).nrows(), 3);
    assert_refused(&model, &graph("n2,n3,hates"), &["relation `hates`", "`cites`"]);
    assert_refused(&model, &graph("n2,zed,likes"), &["node `zed`"]);
}

#[test]
fn relations_that_are_spelled_as_numbers_are_not_taken_for_positions() {
    let graph = |lines: &str| edge_list(&format!("source,target,relation\n{lines}\n"), ReadOptions::new());
    let model = trained(vec![rgcn(2, Value::Null)], &graph("u,v,1\nu,v,7\nv,u,other").with_labels(&[0, 1]));
    let named = edge_list("source,target,relation\nu,v,7\n", ReadOptions::new().relations(["1", "7", "other"]));
    assert_eq!(on_cpu(&model, &graph("u,v,7")), on_cpu(&model, &named));
    assert_refused(&model, &graph("u,v,1"), &["edge_type", "names", "positions"]);
}

#[test]
fn ids_and_positions_are_joined() {
    let with_ids = |ids: &[i64]| {
        let arrays = [("num_nodes", npy(&[], &[ids.len() as i64])), ("node_ids", npy(&[ids.len() as u64], ids))];
        Graph::from_bytes(&npz(&arrays)).unwrap()
    };
    let (positions, fit) = (Graph::from_edges(3, []).unwrap(), |graph: Graph| {
        let model = trained(
            vec![embedding(3)],
            &graph.clone().with_labels(&[0, 1, 2]).with_mask(wgnn::Split::Train, &[true; 3]),
        );
        let table = on_cpu(&model, &graph);
        (model, table)
    });

    let (model, table) = fit(positions.clone());
    assert_eq!(on_cpu(&model, &with_ids(&[2, 0])), table.select(Axis(0), &[2, 0]));
    assert_refused(&model, &with_ids(&[1, 2, 3]), &["node `3`"]);
    assert_refused(&model, &Graph::from_edges(2, []).unwrap(), &["each of 3 nodes"]);

    let (model, table) = fit(with_ids(&[2, 0, 1]));
    assert_eq!(on_cpu(&model, &positions), table.select(Axis(0), &[1, 2, 0]));

    let (model, table) = fit(with_ids(&[0, 1, 50]));
    assert_eq!(on_cpu(&model, &positions), table);
    assert_refused(&model, &with_ids(&[0, 1, 2]), &["node `2`"]);
    assert_refused(&model, &edge_list("0 1\n1 2\n", ReadOptions::new()), &["node `2`"]);
}

#[test]
fn typed_ids_are_joined_and_written() {
    let sandbox = Sandbox::new();
    let write = |users: [i64; 2], items: [i64; 3]| {
        let arrays = [
            ("edge_index.user.to.item", npy(&[2, 3], &[0i64, 1, 1, 0, 1, 2])),
            ("node_ids.user", npy(&[2], &users)),
            ("node_ids.item", npy(&[3], &items)),
            ("train_mask.item", npy(&[3], &[true; 3])),
            ("y.item", npy(&[3], &[0i64, 1, 2])),
        ];
        sandbox.write("typed.npz", npz(&arrays));
    };
    let layers = Value::from_iter([embedding(3).option("node_type", "item")]);
    sandbox.write("model.json", json!({"format": 1, "layers": layers}).to_string());
    write([5, 6], [70, 80, 90]);
    sandbox.text("train --model model.json --graph typed.npz --output m.safetensors --epochs 1 --device cpu");
    let lines = |more: &str| {
        sandbox.text(&format!("infer --model m.safetensors --graph typed.npz --output out.csv --device cpu{more}"));
        Vec::from_iter(sandbox.read("out.csv").lines().skip(1).map(str::to_owned))
    };
    let before = lines("");
    assert!(before[2].starts_with("90,"), "{before:?}");
    write([6, 5], [90, 70, 80]);
    assert_eq!(lines(""), [2, 0, 1].map(|row| before[row].clone()));
    assert_eq!(lines(" --nodes 80,90"), before[1..]);
}

#[test]
fn a_batch_joins_its_graphs_by_name() {
    let first = Files::default().graph();
    let second = Files { first_relation: 1, ..Files::shuffled() }.graph();
    let model = trained(vec![rgcn(3, json!("x"))], &first);
    let apart = [on_cpu(&model, &second), on_cpu(&model, &first)];
    let together = on_cpu(&model, &Graph::batch_of([&second, &first]).unwrap());
    assert_close(&together, &wgnn::ndarray::concatenate![Axis(0), apart[0], apart[1]], 1e-6, "a batch");
}

#[test]
fn further_training_joins_by_name() {
    let (first, second) = (Files::default().graph(), Files::shuffled().graph());
    let model = trained(layers(), &first);
    let on_all = |graph: Graph| graph.with_mask(wgnn::Split::Train, &[true; NODES]);
    let plain = Files { first_class: 1, ..Files::default() }.graph();
    let numbered =
        Vec::from_iter(plain.labels().unwrap().iter().map(|&class| if class < 0 { class } else { class + 1 }));
    let training = || Training::new().epochs(3).optimizer(wgnn::Optimizer::sgd(0.0, 0.0, false)).learning_rate(0.5);
    let expected = on_cpu(&trainer(&model, &on_all(plain.with_labels(&numbered)), training()).model().unwrap(), &first);
    assert_ne!(expected, on_cpu(&model, &first));
    for batches in [Batches::new(), Batches::new().fan_out([9])] {
        let mut further = trainer(&model, &on_all(second.clone()), training().batches(batches));
        assert_close(&on_cpu(&further.model().unwrap(), &first), &expected, 1e-5, "trained further");
        assert!(further.report().unwrap().by_class.iter().map(|group| &group.name).eq(&CLASSES[1..]));
    }
}

#[test]
fn the_command_keeps_and_shows_names() {
    let sandbox = Sandbox::new();
    sandbox.write("model.json", json!({"format": 1, "layers": Value::from_iter(layers())}).to_string());
    let flags = Files::default().write(&sandbox);
    sandbox.text(&format!("train --model model.json {flags} --output m.safetensors --epochs 30 --lr 0.1"));
    let card = sandbox.read("m.card.md");
    assert!(card.contains(r"=cat\|\<b\>, dog, eel") && card.contains("a, b, café") && !card.contains("<b>"), "{card}");

    let flags = Files::shuffled().write(&sandbox);
    sandbox.text("convert edges.csv converted.npz --features x.csv --labels y.csv");
    for run in [
        format!("--model m.safetensors {flags}"),
        format!("--model model.json --weights m.safetensors {flags} --verify"),
        "--model m.safetensors --graph converted.npz --device cpu".to_owned(),
    ] {
        assert_eq!(sandbox.json(&format!("infer {run} --output out.csv"))["accuracy"]["all"], 1.0, "{run}");
        assert!(sandbox.read("out.csv").starts_with("id,\"'=cat|<b>\",dog,eel\nn29,"), "{run}");
    }
    assert_eq!(sandbox.json(&format!("infer --model m.safetensors {flags} --nodes n1,n2"))["accuracy"]["chosen"], 1.0);

    sandbox.write("y.csv", "id,label\nn1,dog\nn2,fox\n");
    sandbox.fails(&format!("infer --model m.safetensors {flags}"), 2, &["class `fox`"]);
    sandbox.fails(&format!("train --model m.safetensors {flags} --output n.safetensors"), 2, &["class `fox`"]);
}

#[test]
fn a_checkpoint_resumes_on_columns_in_another_order() {
    let sandbox = Sandbox::new();
    let first = Files::default().graph();
    let model = Model::untrained(layers(), &first, 0).unwrap();
    let run = |epochs| Training::new().epochs(epochs).checkpoint(sandbox.path("run.ckpt"));
    trainer(&model, &first, run(2));
    let swapped = Files { columns: Files::shuffled().columns, ..Files::default() }.graph();
    let resumed = Trainer::new(&Device::cpu(), &model, &swapped, run(4)).unwrap();
    assert_eq!(resumed.history().len(), 2);
    let unbroken = trainer(&model, &first, Training::new().epochs(4)).model().unwrap();
    assert_eq!(on_cpu(&trainer(&model, &swapped, run(4)).model().unwrap(), &first), on_cpu(&unbroken, &first));

    let renamed = Files { columns: vec![("b", 0), ("a", 1), ("café", 2)], ..Files::default() }.graph();
    let refusal = Trainer::new(&Device::cpu(), &model, &renamed, run(6)).unwrap_err().to_string();
    assert!(refusal.contains("another graph"), "{refusal}");
}

#[test]
fn saved_parts_keep_their_names() {
    let sandbox = Sandbox::new();
    Files::default().graph().save(sandbox.path("whole.npz")).unwrap();
    sandbox.text("partition --graph whole.npz --parts 2 --save parts");
    let part = Graph::load(sandbox.path("parts/part-1.npz")).unwrap();
    assert_eq!(part.column_names("x").unwrap(), ["a", "b", "café"]);
    assert_eq!(part.class_names().unwrap(), CLASSES);
    assert_eq!(part.relation_names().unwrap(), RELATIONS);
}

#[test]
fn tu_folders_are_joined_by_their_labels() {
    let sandbox = Sandbox::new();
    // Each graph is two nodes with one label, which is also the graph's.
    let write = |labels: &[usize]| {
        let lines = |line: &dyn Fn(usize) -> String| String::from_iter((0..labels.len()).map(line));
        sandbox.write("T/T_A.txt", lines(&|graph| format!("{}, {}\n", 2 * graph + 1, 2 * graph + 2)));
        sandbox.write("T/T_graph_indicator.txt", lines(&|graph| format!("{}\n", graph + 1).repeat(2)));
        sandbox.write("T/T_node_labels.txt", lines(&|graph| format!("{}\n", labels[graph]).repeat(2)));
        sandbox.write("T/T_graph_labels.txt", lines(&|graph| format!("{}\n", labels[graph].min(3))));
    };
    let layers = Value::from_iter([Layer::linear(3, 3), Layer::new("global_mean_pool")]);
    sandbox.write("model.json", json!({"format": 1, "layers": layers}).to_string());
    write(&[1, 2, 3].repeat(8));
    sandbox.text("train --model model.json --graph T --output m.safetensors --epochs 40 --lr 0.1 --device cpu");
    write(&[3, 2, 3]);
    let infer = "infer --model m.safetensors --graph T --device cpu";
    assert_eq!(sandbox.json(infer)["accuracy"]["all"], 1.0);
    write(&[2, 3, 4]);
    sandbox.fails(infer, 2, &["node_labels=4"]);
}
