//! Models and adapters that describe themselves, and the names that they give.

use serde_json::json;
use wgnn::ndarray::{Array2, Axis, array};
use wgnn::{
    Batches, Cancellation, DataType, Device, Differentiator, ErrorKind, Graph, InputArray, Model, PartitionOptions,
    Role, RowKind, Session, TensorInfo,
};

use crate::support::{
    Sandbox, activity, assert_close, assert_refused, devices, fixture, fixtures, gpu, model, read_npz, several,
    springs, springs_answer,
};

fn floats(name: &str) -> Array2<f32> {
    read_npz(&fixture("springs.npz"), name)
}

fn integers(name: &str) -> Array2<i64> {
    read_npz(&fixture("springs.npz"), name)
}

fn links() -> Vec<(u32, u32)> {
    integers("links").columns().into_iter().map(|edge| (edge[0] as u32, edge[1] as u32)).collect()
}

/// Sets every input but the edges under its name in `forward`.
fn with_fields(graph: Graph) -> Graph {
    let whole = ["batch", "kind"].map(|name| (name, integers(name).mapv(|value| value as f32)));
    let fields = whole.into_iter().chain(["x", "w", "u"].map(|name| (name, floats(name))));
    fields.fold(graph, |graph, (name, values)| graph.with_field(name, &values).unwrap())
}

#[track_caller]
fn assert_gives_pytorchs_answers(model: &Model, graph: &Graph) {
    let outputs = Session::new(&Device::cpu(), model).unwrap().run_all(graph).unwrap();
    assert_eq!(Vec::from_iter(outputs.iter().map(|own| &own.0)), ["classes", "stress", "energy"]);
    outputs.iter().for_each(|(name, values)| assert_close(values, &springs_answer(name), 1e-4, name));
}

fn summary(tensors: &[TensorInfo]) -> Vec<String> {
    tensors.iter().map(|own| format!("{} {} {} {}", own.name, own.rows, own.width.unwrap(), own.data_type)).collect()
}

#[test]
fn an_exported_model_lists_its_inputs_and_outputs_as_forward_has_them() {
    let model = springs().0;
    let inputs = ["x nodes 4 float32", "links edges 2 int64", "w edges 1 float32", "kind nodes 1 int64"];
    assert_eq!(summary(model.inputs()), [&inputs[..], &["batch nodes 1 int64", "u graphs 2 float32"]].concat());
    assert_eq!(
        summary(model.outputs()),
        ["classes nodes 3 float32", "stress edges 1 float32", "energy graphs 2 float32"]
    );
    assert_eq!(
        (model.inputs()[3].limit, model.inputs()[1].role, model.inputs()[4].role),
        (Some(5), Role::Edges, Role::Batch)
    );
    assert!(matches!(&model.outputs()[1].rows, RowKind::Edges { list, .. } if list == "links"));

    let sandbox = Sandbox::new();
    for name in ["springs.safetensors", "springs.npz"] {
        std::fs::copy(fixture(name), sandbox.path(name)).unwrap();
    }
    let listed = sandbox.json("inspect springs.safetensors");
    let w = &listed["inputs"][2];
    assert_eq!(json!([w["name"], w["rows"], w["width"], w["type"]]), json!(["w", "edges", 1, "float32"]));
    assert!(
        listed["outputs"][1]["name"] == "stress" && sandbox.text("inspect springs.safetensors").contains("from 0 to 4")
    );
    sandbox.text("infer --model springs.safetensors --graph springs.npz --output out.npz --verify");
    assert_close(&read_npz(&sandbox.path("out.npz"), "stress"), &springs_answer("stress"), 1e-4, "the command");
}

/// As an app would build one for a model that it has never seen.
fn graph_from_description(model: &Model) -> Graph {
    let count = |kind: &str| model.node_types().iter().find(|own| own.name == kind).unwrap().count.unwrap_or(7) as u32;
    let mut graph =
        model.new_graph(model.node_types().iter().map(|own| (&*own.name, count(&own.name) as usize))).unwrap();
    for input in model.inputs().iter().filter(|own| own.role == Role::Edges) {
        let RowKind::Edges { source_type, target_type, .. } = &input.rows else { panic!("{input:?}") };
        graph = graph
            .with_edges(&input.name, (0..9).map(|at| (at % count(source_type), at * 3 % count(target_type))))
            .unwrap();
    }
    for input in model.inputs().iter().filter(|own| own.role == Role::Values) {
        let value = |(row, column)| match input.data_type {
            DataType::Float32 => 0.1 + ((row + 3 * column) % 5) as f32 / 5.0,
            _ => (row % input.limit.unwrap_or(2)) as f32,
        };
        let values = Array2::from_shape_fn((input.row_count(&graph).unwrap(), input.width.unwrap_or(6)), value);
        graph = graph.with_field(&input.name, &values).unwrap();
    }
    graph
}

#[test]
fn every_model_runs_on_a_graph_that_was_built_from_its_description_and_gives_the_outputs_that_it_lists() {
    let (models, mut failures) = (fixtures().map(|own| (own.name, own.model)), Vec::new());
    for (name, model) in models.chain([("springs".to_owned(), springs().0)]) {
        let graph = graph_from_description(&model);
        match Session::new(&Device::cpu(), &model).unwrap().run_all(&graph) {
            Ok(outputs) => {
                assert_eq!(outputs.len(), model.outputs().len(), "{name}");
                for ((own, values), listed) in outputs.iter().zip(model.outputs()) {
                    let shape =
                        (listed.row_count(&graph).unwrap_or(values.nrows()), listed.width.unwrap_or(values.ncols()));
                    assert_eq!((own, values.dim()), (&listed.name, shape), "{name}");
                }
            }
            Err(cause) => failures.push(format!("{name}: {cause}")),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(summary(model("gcn").inputs())[..2], ["x nodes 6 float32", "edge_index edges 2 int64"]);
}

#[test]
fn inputs_go_by_their_names_however_the_graph_is_made() {
    let (model, loaded) = springs();
    assert_gives_pytorchs_answers(&model, &loaded);
    assert_gives_pytorchs_answers(&model, &with_fields(Graph::from_edges(12, links()).unwrap()));
    assert_gives_pytorchs_answers(
        &model,
        &with_fields(model.new_graph([("", 12)]).unwrap().with_edges("links", links()).unwrap()),
    );
    assert_gives_pytorchs_answers(&model, &Graph::from_bytes(&loaded.to_bytes().unwrap()).unwrap());
    assert_gives_pytorchs_answers(&Model::from_bytes(&model.to_bytes().unwrap()).unwrap(), &loaded);

    let (whole, real) =
        (["links", "kind", "batch"].map(|own| (own, integers(own))), ["x", "w", "u"].map(|own| (own, floats(own))));
    let whole = whole.iter().map(|(name, values)| (*name, InputArray::from(values)));
    let mut arrays = Vec::from_iter(whole.chain(real.iter().map(|(name, values)| (*name, values.into()))));
    assert_gives_pytorchs_answers(&model, &model.graph(&arrays).unwrap());
    arrays[0].0 = "edge_index";
    assert_gives_pytorchs_answers(&model, &Graph::from_arrays(&arrays).unwrap());
    assert_eq!(Graph::from_arrays(&arrays).unwrap().field("w"), Some(floats("w")));
}

#[test]
fn an_input_with_as_many_rows_as_nodes_and_as_edges_is_what_the_model_says() {
    let (model, edges) = (springs().0, Vec::from_iter(links().into_iter().take(12)));
    let w = floats("w").select(Axis(0), &Vec::from_iter(0..12));
    let fields = |graph: Graph| {
        let graph = graph.with_field("x", &floats("x")).unwrap().with_field("w", &w).unwrap();
        graph.with_field("kind", &Array2::ones((12, 1))).unwrap().with_field("u", &array![[1.0, 2.0]]).unwrap()
    };
    let exact = fields(model.new_graph([("", 12)]).unwrap().with_edges("links", edges.clone()).unwrap());
    let (plain, mut session) =
        (fields(Graph::from_edges(12, edges).unwrap()), Session::new(&Device::cpu(), &model).unwrap());
    assert_eq!(session.run_all(&plain).unwrap(), session.run_all(&exact).unwrap());

    let [plain_more, exact_more] = [&plain, &exact]
        .map(|graph| graph.clone().with_added_edges("edge_index", [(0, 1)], &[("w", array![[3.0]].view())]).unwrap());
    let batches = [[&plain, &plain_more], [&exact, &exact_more]].map(|graphs| Graph::batch_of(graphs).unwrap());
    assert_eq!(session.run_all(&batches[0]).unwrap(), session.run_all(&batches[1]).unwrap());
    // As many edges as before, but other ones.
    let swapped =
        plain.without_edges_at("edge_index", [0]).unwrap().with_added_edges("edge_index", [(0, 1)], &[]).unwrap();
    assert_refused(session.run_all(&swapped), &["`w`", "set it again"]);
}

#[test]
fn one_error_lists_every_missing_input_and_an_unknown_name_lists_the_known_ones() {
    let (model, graph) = springs();
    let (mut session, x) = (Session::new(&Device::cpu(), &model).unwrap(), floats("x"));
    let blank = model.new_graph([("", 12)]).unwrap();
    let all = ["`x` (a row per node, 4 wide)", "`links` (a list of edges)", "`w` (a row per edge", "`kind`", "`u`"];
    assert_refused(session.run_all(&blank), &all);
    assert_refused(model.graph(&[("x", (&x).into())]), &all[1..]);
    assert_refused(blank.clone().with_field("weights", &x), &["no input `weights`", "`links`", "`w`"]);
    assert_refused(blank.with_edges("edges", [(0, 1)]), &["no input `edges`", "`links`"]);
    assert_refused(model.graph(&[("X", (&x).into())]), &["no input `X`", "`x`"]);
    assert_refused(
        session.run_into(&graph, [("class", x.clone().view_mut())]),
        &["no output `class`", "`classes`, `stress`"],
    );
    assert_refused(model.with_outputs(["class"]), &["`class`", "`stress`"]);
    // An array of the wrong length must not leave the earlier one in use.
    let wrong = graph.clone().with_field("w", &Array2::ones((12, 1))).unwrap();
    assert_refused(session.run_all(&wrong), &["`w` (a row per edge, 1 wide; the graph has it with a row per node)"]);
    assert_refused(graph.with_field("w", &Array2::ones((13, 1))), &["w: expected 12 rows", "30 for the edges"]);
}

#[test]
fn outputs_go_by_their_names_in_every_call() {
    let (model, graph) = springs();
    for device in devices().into_iter().chain([several("cc")]) {
        let mut session = Session::new(&device, &model).unwrap();
        let shapes = session.output_shapes(&graph).unwrap();
        let [mut classes, mut stress, mut energy] = [0, 1, 2].map(|at| Array2::zeros(shapes[at].1));
        let all = [("energy", energy.view_mut()), ("classes", classes.view_mut()), ("stress", stress.view_mut())];
        session.run_into(&graph, all).unwrap();
        for (name, values) in [("classes", &classes), ("stress", &stress), ("energy", &energy)] {
            assert_close(values, &springs_answer(name), 1e-4, name);
        }
        stress.fill(0.0);
        session.run_into(&graph, [("stress", stress.view_mut())]).unwrap();
        assert_close(&stress, &springs_answer("stress"), 1e-4, "alone");
        assert_refused(session.run_into(&graph, [("stress", classes.view_mut())]), &["`stress`", "30 × 1"]);
        let rows = session.run_nodes(&graph, &[5], &Batches::new().output("classes")).unwrap();
        assert_close(&rows, &springs_answer("classes").select(Axis(0), &[5]), 1e-4, "a chosen node");
        session.check_sample().unwrap();
    }
    let gradients = Differentiator::new(&Device::cpu(), &model).output("stress").by_input("w").run(&graph).unwrap();
    assert_eq!(gradients.inputs["w"].dim(), (30, 1));
    let one = Model::from_bytes(&model.with_outputs(["stress"]).unwrap().to_bytes().unwrap()).unwrap();
    assert_eq!((summary(one.outputs()), &*one.inputs()[2].name), (vec!["stress edges 1 float32".to_owned()], "w"));
}

#[test]
fn calls_that_alternate_between_outputs_keep_their_plans_and_see_new_weights() {
    let ((model, graph), device) = (springs(), gpu());
    let (mut session, mut classes) = (Session::new(&device, &model).unwrap(), Array2::zeros((12, 3)));
    let mut frame = |session: &mut Session| {
        session.run_into(&graph, [("classes", classes.view_mut())]).unwrap();
        assert_eq!(session.run_all(&graph).unwrap()[0].1, classes);
        classes[[0, 0]]
    };
    let before = frame(&mut session);
    let warm = activity(&device, || _ = frame(&mut session));
    assert_eq!((warm.compilations, warm.allocations), (0, 0));
    session.set_weights(wgnn::Weights::new().with("cls.bias", &array![9.0, 9.0, 9.0])).unwrap();
    assert!(frame(&mut session) > before + 5.0);
}

#[test]
fn an_adapter_is_opened_by_its_id_and_one_that_has_gone_is_no_adapter() {
    let (adapters, sandbox) = (Device::adapters(), Sandbox::new());
    let listed = sandbox.json("adapters");
    for (number, adapter) in adapters.iter().enumerate() {
        assert_eq!(Device::named(&adapter.id).unwrap().name(), adapter.to_string());
        assert_eq!(listed["adapters"][number]["id"], adapter.id);
    }
    for gone in [format!("{}9", adapters[0].id), "vulkan-old-card@0".to_owned(), "old card".to_owned()] {
        let cause = Device::named(&gone).unwrap_err();
        assert_eq!(cause.kind(), ErrorKind::NoAdapter, "{gone}");
        assert!(adapters.iter().all(|adapter| cause.to_string().contains(&adapter.id)), "{cause}");
    }
}

#[test]
fn metadata_and_partitions_need_only_the_public_api() {
    let noted = springs().0.with_metadata("licence", "CC0").unwrap();
    assert_eq!(Model::from_bytes(&noted.to_bytes().unwrap()).unwrap().metadata("licence"), Some("CC0"));
    assert_refused(noted.with_metadata("wgnn.python", "{"), &["damaged"]);

    let (grid, sandbox) = (Graph::generate("grid:nodes=400").unwrap(), Sandbox::new());
    let partition = grid.partition(&PartitionOptions::new(2)).unwrap();
    assert_refused(partition.save_parts(sandbox.path("parts"), &springs().1), &["another graph"]);
    partition.save_parts(sandbox.path("parts"), &grid).unwrap();
    assert!(Graph::load(sandbox.path("parts/part-1.npz")).unwrap().num_nodes() >= 190);
    assert_refused(grid.partition(&PartitionOptions::new(usize::MAX)), &["parts"]);
}

#[test]
fn a_cancelled_run_leaves_its_session_usable() {
    let (model, graph) = springs();
    let (mut session, cancellation) = (Session::new(&Device::cpu(), &model).unwrap(), Cancellation::new());
    let expected = cancellation.run(|| session.run_all(&graph)).unwrap();
    cancellation.cancel();
    assert_eq!(cancellation.run(|| session.run_all(&graph)).unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(session.run_all(&graph).unwrap(), expected);
}
