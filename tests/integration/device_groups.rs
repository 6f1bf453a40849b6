//! One model on several devices: each strategy, what is sent, lost devices, and `explain`.

use serde_json::{Value, json};
use wgnn::ndarray::Array2;
use wgnn::unstable::{Fault, Packing, gpu_of, infer, with_packing};
use wgnn::{Device, ErrorKind, Graph, HaloPrecision, Layer, Model, Options, Precision, Session, Sharing, Strategy};

use crate::gradients::faults;
use crate::support::{
    Fixture, SPLITS, Sandbox, assert_close, fixtures, generated, gpu, graph, model, on_cpu, several, split_by,
};

const PLANTED: &str = "planted:nodes=3000,edges=24000,classes=4";

fn session(device: &Device, model: &Model, sharing: Sharing) -> Session {
    Session::with_options(device, model, Options::new().sharing(sharing)).unwrap()
}

fn by_graph() -> Sharing {
    Sharing::new().strategy(Strategy::Graph)
}

/// Wide enough for every strategy to have something to split.
fn wide(graph: &Graph) -> Model {
    let layers = [Layer::sage(24, 40), Layer::new("ReLU"), Layer::gcn(40, 40), Layer::new("ReLU"), Layer::gat(40, 5)];
    Model::untrained(layers, graph, 1).unwrap()
}

fn wide_graph() -> Graph {
    Graph::generate(&format!("{PLANTED},features=24")).unwrap()
}

#[test]
fn every_layer_gives_pygs_answer_with_every_strategy() {
    for device in ["cc", "ccccc"].map(several) {
        for Fixture { name, model, graph, expected } in fixtures() {
            for strategy in SPLITS {
                let output = Session::with_options(&device, &model, split_by(strategy)).unwrap().run(&graph);
                let context = format!("{name} by {strategy} on {}", device.name());
                assert_close(&output.unwrap_or_else(|cause| panic!("{context}: {cause}")), &expected, 1e-4, &context);
            }
        }
    }
}

#[test]
fn every_layer_gives_pygs_gradients_with_every_strategy() {
    for (strategy, with_inputs) in SPLITS.into_iter().flat_map(|strategy| [(strategy, false), (strategy, true)]) {
        let faults = faults(&several("cccc"), &split_by(strategy), with_inputs);
        assert!(faults.is_empty(), "by {strategy}:\n{}", faults.join("\n"));
    }
}

#[test]
fn adapters_share_work_with_each_other_and_the_cpu() {
    let (graph, device) = (wide_graph(), several("ggc"));
    let (model, paths) = (wide(&graph), [Packing::Kernel, Packing::Host]);
    let expected = on_cpu(&model, &graph);
    for strategy in SPLITS {
        let [packed, read] = paths.map(|path| {
            let mut session = session(&device, &model, with_packing(Sharing::new().strategy(strategy), path));
            let inference = infer(&mut session, &graph, 1).unwrap();
            assert_close(&inference.outputs[0].1, &expected, 1e-4, &format!("{strategy} with {path:?}"));
            inference
        });
        assert!(packed.outputs == read.outputs && packed.team == read.team && !packed.origins.is_empty());
        assert!(strategy != Strategy::Graph || packed.dispatches > read.dispatches);
    }
    let half = split_by(Strategy::Graph).precision(Precision::F16).reorder(true);
    assert_close(&Session::with_options(&device, &model, half).unwrap().run(&graph).unwrap(), &expected, 1e-2, "f16");
}

#[test]
fn graphs_with_fewer_nodes_than_devices_and_graph_after_graph() {
    let empty = Graph::from_edges(0, []).unwrap().with_features(&Array2::zeros((0, 6))).unwrap();
    let shapes =
        ["uniform:nodes=1,edges=0", "star:nodes=2", "star:nodes=700", "uniform:nodes=90,edges=0", "batch:graphs=9"];
    let graphs = Vec::from_iter(shapes.map(|shape| generated(shape, 1)).into_iter().chain([empty]));
    for (name, strategy) in ["gat", "mean-pool", "max-pool"].into_iter().flat_map(|name| SPLITS.map(|own| (name, own)))
    {
        let mut session = Session::with_options(&several("ccc"), &model(name), split_by(strategy)).unwrap();
        for graph in &graphs {
            let context = format!("{name} by {strategy} on {graph:?}");
            assert_close(&session.run(graph).unwrap(), &on_cpu(&model(name), graph), 1e-4, &context);
        }
    }
}

#[test]
fn halos_are_the_rows_that_cross_and_rounding_them_saves_bytes() {
    // Two rings of 500 nodes, with one edge from each of 100 nodes of the first to the second.
    let rings = (0..1000).map(|node| (node, node / 500 * 500 + (node + 1) % 500));
    let x = Array2::from_shape_fn((1000, 32), |(row, column)| ((row * 32 + column) as f32).sin());
    let graph = Graph::from_edges(1000, rings.chain((0..100).map(|node| (node, node + 500)))).unwrap();
    let graph = graph.with_features(&x).unwrap();
    let model = Model::untrained([Layer::linear(32, 32), Layer::new("Tanh"), Layer::sage(32, 32)], &graph, 0).unwrap();
    let (owners, expected) = (Vec::from_iter((0..1000).map(|node| node / 500)), on_cpu(&model, &graph));
    for (halo, row_bytes, tolerance) in
        [(HaloPrecision::F32, 128, 1e-5), (HaloPrecision::F16, 64, 1e-3), (HaloPrecision::Int8, 36, 2e-2)]
    {
        let mut session = session(&several("cc"), &model, by_graph().parts(&owners).halo(halo));
        let (output, team) = (session.run(&graph).unwrap(), session.teamwork().unwrap().unwrap());
        assert_close(&output, &expected, tolerance, &format!("{halo:?}"));
        assert_eq!(session.verify(&graph, output.view()).unwrap() > 1e-5, halo != HaloPrecision::F32);
        assert!((100 * row_bytes..=100 * row_bytes + 20).contains(&team.halo_bytes), "{team:?}");
        assert!(team.sent_bytes == team.predicted_bytes && team.sent_bytes == team.halo_bytes + 500 * 128 + 16);
    }
}

#[test]
fn a_lost_device_leaves_its_part_to_the_others() {
    let (graph, model, survivor) = (graph(), model("gcn"), gpu());
    let (expected, mut losses) = (on_cpu(&model, &graph), 0);
    for (chances, strategy) in (0..).map(|turn| (turn * turn, [Strategy::Graph, Strategy::Pipeline][turn as usize % 2]))
    {
        let victim = gpu();
        let device = Device::several([victim.clone(), survivor.clone(), Device::cpu()]).unwrap();
        let mut session = Session::with_options(&device, &model, split_by(strategy)).unwrap();
        gpu_of(&victim, "injecting").unwrap().inject(Fault::Loss, chances);
        (0..2).for_each(|_| assert_close(&session.run(&graph).unwrap(), &expected, 1e-4, &format!("after {chances}")));
        if gpu_of(&victim, "injecting").unwrap().withdraw() {
            break;
        }
        assert_eq!(session.teamwork().unwrap().unwrap().lost, [victim.name()]);
        losses += 1;
    }
    assert!(losses >= 3, "{losses}");
}

#[test]
fn with_every_device_lost_the_run_fails_and_the_next_opens_them_again() {
    let members = [gpu(), gpu()];
    let mut session = session(&Device::several(members.clone()).unwrap(), &model("gcn"), by_graph());
    let expected = session.run(&graph()).unwrap();
    members.iter().for_each(|device| gpu_of(device, "injecting").unwrap().inject(Fault::Loss, 0));
    assert_eq!(session.run(&graph()).unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(session.run(&graph()).unwrap(), expected);
}

#[test]
fn what_several_devices_cannot_do_is_refused_and_never_left_to_the_cpu() {
    let (device, one) = (several("gg"), gpu());
    let refusals = [
        (Device::several([]).map(drop), "expected 1 to"),
        (Device::several([one.clone(), one]).map(drop), "given twice"),
        (Device::named("cpu,reference").map(drop), "neither"),
        (wgnn::sparse::DenseMatrix::upload(&device, &Array2::ones((2, 2))).map(drop), "one device"),
        (wgnn::wgpu31::Recorder::new(&device, &model("gcn")).map(drop), "one device"),
        (session(&device, &model("gcn"), by_graph().parts(&[0, 1])).run(&graph()).map(drop), "of 2 nodes"),
        (
            session(&device, &model("gcn"), by_graph().parts(&vec![2; graph().num_nodes()])).run(&graph()).map(drop),
            "3 parts",
        ),
        (
            Session::with_options(&device, &model("gcn"), Options::new().sharing(by_graph().micro_batches(0)))
                .map(drop),
            "micro",
        ),
    ];
    for (outcome, cause) in refusals {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
    }
    let limited = Session::with_options(&device, &model("gcn"), split_by(Strategy::Graph).memory_limit(256));
    assert!(limited.unwrap().run(&graph()).unwrap_err().to_string().contains("256B is too small"));
}

fn sandbox_with_wide_model() -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    wide(&wide_graph()).save(sandbox.path("wide.safetensors")).unwrap();
    (sandbox, format!("--model wide.safetensors --graph {PLANTED},features=24"))
}

fn strategy<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["strategies"].as_array().unwrap().iter().find(|own| own["strategy"] == name).unwrap()
}

fn of_devices(strategy: &Value, key: &str) -> Vec<f64> {
    strategy["devices"].as_array().unwrap().iter().map(|device| device[key].as_f64().unwrap()).collect()
}

#[test]
fn explain_predicts_the_bytes_that_each_strategy_then_sends() {
    let (sandbox, run) = sandbox_with_wide_model();
    let report = sandbox.json(&format!("explain {run} --devices cpu,cpu,cpu,cpu"));
    // Devices that share one processor gain nothing.
    assert!(report["chosen"] == "one device" && report["counted_bytes"] == 0 && report["is_projection"] == false);
    for name in SPLITS.map(|strategy| strategy.to_string()) {
        let counted = sandbox.json(&format!("infer {run} --devices cpu,cpu,cpu,cpu --strategy {name} --verify"));
        let (counted, forecast) = (counted["team"]["sent_bytes"].as_f64().unwrap(), strategy(&report, &name));
        let predicted: f64 = of_devices(forecast, "sent_bytes").iter().sum();
        assert!(counted > 0.0 && (predicted / counted - 1.0).abs() <= 0.05, "{name}: {predicted}, {counted}");
        assert!(of_devices(forecast, "compute_ms").iter().filter(|&&ms| ms > 0.0).count() > 1, "{name}");
        assert_eq!(forecast["replicated"].as_array().unwrap().is_empty(), name != "tensor", "{name}");
    }
    let [alone, shared] = ["one device", "graph"].map(|name| of_devices(strategy(&report, name), "peak_bytes"));
    assert!(shared.iter().all(|&bytes| bytes < 0.6 * alone.iter().sum::<f64>()), "{shared:?} of {alone:?}");

    let text = sandbox.text(&format!("explain {run} --devices cpu,cpu --strategy graph --listing"));
    assert!(text.contains("replicated on each device") && text.contains("measured with graph"), "{text}");
    // Rows that read no halo are computed after it is sent, and before it is waited for.
    let kinds = ["= send", "= spmm", "= receive", "= spmm"];
    let steps = Vec::from_iter(text.lines().filter_map(|line| kinds.into_iter().find(|kind| line.contains(kind))));
    assert!(steps.windows(4).any(|window| window == kinds), "{text}");
    sandbox.fails(&format!("infer {run} --strategy graph"), 2, &["--devices"]);
}

#[test]
fn a_projection_follows_the_clusters_rates() {
    let (sandbox, run) = sandbox_with_wide_model();
    let project = |network_gbs: f64, memory_gib: f64| {
        let devices =
            [json!({"name": "slow", "count": 4, "gflops": 0.1, "memory_gbs": 0.05, "memory_gib": memory_gib})];
        let cluster = json!({"format": 1, "devices": devices, "network_gbs": network_gbs, "network_latency_ms": 0.01});
        sandbox.write("cluster.json", cluster.to_string());
        sandbox.json(&format!("explain {run} --cluster cluster.json"))
    };
    let (fast, slow) = (project(10.0, 1.0), project(1e-5, 1.0));
    assert!(fast["chosen"] == "graph" && slow["chosen"] == "one device" && fast["measured_ms"].is_null());
    let needed = of_devices(strategy(&slow, "one device"), "peak_bytes").iter().sum::<f64>() / f64::from(1 << 30);
    assert_ne!(project(1e-5, 0.8 * needed)["chosen"], "one device");
    assert!(sandbox.text(&format!("explain {run} --cluster cluster.json")).contains("a prediction"));
    for (text, cause) in [(r#"{"format": 1, "devices": []}"#, "devices"), (r#"{"format": 2}"#, "format"), ("[", "")] {
        sandbox.write("bad.json", text);
        sandbox.fails(&format!("explain {run} --cluster bad.json"), 2, &["bad.json", cause]);
    }
}

#[test]
fn micro_batches_let_a_pipelines_stages_overlap() {
    let (sandbox, source) = (Sandbox::new(), "batch:graphs=200,features=24");
    let layers = (0..4).flat_map(|_| [Layer::gcn(24, 24), Layer::new("ReLU")]);
    Model::untrained(layers, &Graph::generate(source).unwrap(), 0)
        .unwrap()
        .save(sandbox.path("deep.safetensors"))
        .unwrap();
    let devices = [json!({"name": "slow", "count": 4, "gflops": 0.1, "memory_gbs": 0.05})];
    sandbox.write("cluster.json", json!({"format": 1, "devices": devices}).to_string());
    let [one, many] = [1, 8].map(|count| {
        let line =
            format!("explain --model deep.safetensors --graph {source} --cluster cluster.json --micro-batches {count}");
        strategy(&sandbox.json(&line), "pipeline")["predicted_ms"].as_f64().unwrap()
    });
    // Four stages take 8 + 3 turns, of 4 × 8.
    assert!(many < 0.45 * one, "{many} of {one}");
}
