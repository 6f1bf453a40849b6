//! The conformance cases and public graphs of the data folder.

use std::path::{Path, PathBuf};

use wgnn::ndarray::{Array, Array2};
use wgnn::unstable::{accuracy, infer};
use wgnn::{
    Batches, Device, Differentiator, Graph, Layer, Model, Options, Precision, Ranking, Session, Strategy, Trainer,
    Training, Weights,
};

use crate::support::{
    SPLITS, assert_close, data, gpu, gpu_binding, hosts, model, read_npy, read_tensors, several, split_by,
    wavy_gradients, wrong_gradients,
};

const TRAINED: [(&str, &str); 6] = [
    ("cora-gcn", "81.8"),
    ("cora-sage", "80.9"),
    ("cora-gat", "81.9"),
    ("citeseer-gcn", "71.3"),
    ("mutag-gin", ""),
    ("aifb-rgcn", "94.4"),
];

fn load(case: &Path) -> (Model, Array2<f32>) {
    (
        Model::load_with_weights(case.join("model.json"), case.join("weights.safetensors")).unwrap(),
        read_npy(&case.join("expected.npy")),
    )
}

fn cases(data: &Path) -> Vec<PathBuf> {
    let groups = ["core", "layers", "relational"].map(|group| data.join("cases").join(group).read_dir().unwrap());
    let cases: Vec<_> = groups.into_iter().flatten().map(|case| case.unwrap().path()).collect();
    assert!(cases.len() >= 53);
    cases
}

fn trained(data: &Path, name: &str) -> (Model, Graph, Array2<f32>) {
    let (model, expected) = load(&data.join("cases/trained").join(name));
    (model, Graph::load(data.join(format!("graphs/{}.npz", name.split('-').next().unwrap()))).unwrap(), expected)
}

fn check_answers(cases: &[PathBuf], device: &Device, options: &Options) {
    for case in cases {
        let ((model, expected), graph) = (load(case), Graph::load(case.join("graph.npz")).unwrap());
        let output = Session::with_options(device, &model, options.clone()).unwrap().run(&graph).unwrap();
        assert_close(&output, &expected, 1e-4, &format!("{} on {} with {options:?}", case.display(), device.name()));
    }
}

fn check_gradients(cases: &[PathBuf], device: &Device, options: &Options) {
    let mut faults = Vec::new();
    for case in cases {
        let ((model, output), graph) = (load(case), Graph::load(case.join("graph.npz")).unwrap());
        // Its softmax is saturated, so its gradients are differences of nearly equal numbers.
        let slack = if case.ends_with("gat-large-scores") { 10.0 } else { 1.0 };
        let wrong = wavy_gradients(Differentiator::new(device, &model).options(options.clone()), &graph, output.dim())
            .map(|actual| wrong_gradients(&actual, &read_tensors(&case.join("gradients.safetensors")), slack));
        let wrong = wrong.unwrap_or_else(|cause| vec![cause.to_string()]);
        faults.extend(wrong.iter().map(|fault| format!("{} on {}: {fault}", case.display(), device.name())));
    }
    assert!(faults.is_empty(), "with {options:?}:\n{}", faults.join("\n"));
}

#[test]
fn conformance_cases_give_pygs_answers() {
    let Some(data) = data("PyG's cases") else { return };
    hosts().iter().for_each(|device| check_answers(&cases(&data), device, &Options::new()));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn conformance_cases_give_pygs_answers_on_an_adapter() {
    let Some(data) = data("PyG's cases on an adapter") else { return };
    check_answers(&cases(&data), &gpu(), &Options::new());
}

#[test]
fn conformance_cases_give_pygs_gradients() {
    let Some(data) = data("PyG's gradients") else { return };
    hosts().iter().for_each(|device| check_gradients(&cases(&data), device, &Options::new()));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn conformance_cases_give_pygs_gradients_on_an_adapter() {
    let Some(data) = data("PyG's gradients on an adapter") else { return };
    check_gradients(&cases(&data), &gpu(), &Options::new());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn split_cases_give_pygs_answers_and_gradients() {
    let Some(data) = data("PyG's cases on several devices") else { return };
    // Three devices get uneven shares, and `hybrid` needs four to split both ways.
    let further = [("cc", Strategy::Graph), ("cccc", Strategy::Hybrid)];
    for (members, strategy) in SPLITS.map(|strategy| ("ccc", strategy)).into_iter().chain(further) {
        check_answers(&cases(&data), &several(members), &split_by(strategy));
        check_gradients(&cases(&data), &several(members), &split_by(strategy));
    }
    for (name, _) in TRAINED {
        let (device, (model, graph, expected)) = (several("ccc"), trained(&data, name));
        for strategy in SPLITS {
            let output = Session::with_options(&device, &model, split_by(strategy)).unwrap().run(&graph).unwrap();
            assert_close(&output, &expected, 1e-4, &format!("{name} by {strategy}"));
        }
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn cases_split_over_adapters_give_them_too() {
    let Some(data) = data("PyG's cases on several adapters") else { return };
    // Each device compiles its shaders once.
    let (all, members) = (cases(&data), [gpu(), gpu(), gpu(), Device::cpu()]);
    let core = Vec::from_iter(all.iter().filter(|case| case.parent().unwrap().ends_with("core")).cloned());
    let by_graph = [0..2, 0..3, 2..4].map(|members| (members, Strategy::Graph, &all));
    for (range, strategy, cases) in by_graph.into_iter().chain(SPLITS[1..].iter().map(|&own| (0..4, own, &core))) {
        let device = Device::several(members[range].to_vec()).unwrap();
        check_answers(cases, &device, &split_by(strategy));
        check_gradients(cases, &device, &split_by(strategy));
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn recipes_reach_pygs_accuracy() {
    let Some(data) = data("training on public graphs") else { return };
    let accuracy = |device: &Device, name: &str, seed, (rate, epochs)| {
        let graph = trained(&data, name).1;
        let model = Model::load_untrained(data.join(format!("cases/trained/{name}/model.json")), &graph, seed).unwrap();
        let training = Training::new().epochs(epochs).learning_rate(rate).weight_decay(5e-4).seed(seed);
        let mut trainer = Trainer::new(device, &model, &graph, training).unwrap();
        trainer.fit().unwrap();
        trainer.report().unwrap().test.unwrap().accuracy.unwrap()
    };
    assert!(accuracy(&gpu(), "cora-gcn", 0, (0.01, 200)) >= 0.79);
    assert!(accuracy(&Device::cpu(), "cora-gat", 0, (0.005, 200)) >= 0.79);
    assert!(accuracy(&Device::cpu(), "aifb-rgcn", 0, (0.01, 50)) >= 0.8);
}

fn check_trained(data: &Path, device: &Device, options: &Options, tolerance: f32) {
    for (name, score) in TRAINED {
        let (model, graph, expected) = trained(data, name);
        let output = Session::with_options(device, &model, options.clone()).unwrap().run(&graph).unwrap();
        assert_close(&output, &expected, tolerance, &format!("{name} on {}", device.name()));
        let test_score = accuracy(&graph, output.view())
            .get("test")
            .map_or_else(String::new, |share| format!("{:.1}", 100.0 * share));
        assert_eq!(test_score, score, "{name}");
    }
}

#[test]
fn trained_models_give_pygs_answers_and_accuracy() {
    let Some(data) = data("the trained models") else { return };
    hosts().iter().for_each(|device| check_trained(&data, device, &Options::new(), 1e-4));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn trained_models_give_pygs_answers_and_accuracy_on_an_adapter() {
    let Some(data) = data("the trained models on an adapter") else { return };
    let device = gpu();
    check_trained(&data, &device, &Options::new(), 1e-4);
    check_trained(&data, &device, &Options::new().precision(Precision::F16), 1e-2);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn shrunk_limits_change_no_answer() {
    let Some(data) = data("PyG's cases under small limits") else { return };
    // Bindings, with the memory that goes with them.
    let [small, hub, large] =
        [(2, 8), (32, 64), (64, 256)].map(|(binding, limit)| (gpu_binding(binding << 10), limit << 10));
    let check = |name: &str, (model, graph, expected): (Model, Graph, Array2<f32>), (device, limit): &(_, u64)| {
        for options in [Options::new(), Options::new().memory_limit(*limit)] {
            let inference = infer(&mut Session::with_options(device, &model, options).unwrap(), &graph, 0);
            assert_close(
                &inference.unwrap_or_else(|cause| panic!("{name}: {cause}")).outputs[0].1,
                &expected,
                1e-4,
                name,
            );
        }
    };
    for case in cases(&data) {
        let ((model, expected), graph) = (load(&case), Graph::load(case.join("graph.npz")).unwrap());
        let name = case.file_name().unwrap().to_str().unwrap();
        check(name, (model, graph, expected), if name.contains("hub") { &hub } else { &small });
    }
    TRAINED.iter().for_each(|(name, _)| check(name, trained(&data, name), &large));
}

#[test]
fn a_quarter_of_slashdots_features_serve_most_reads() {
    let Some(data) = data("the cache on Slashdot") else { return };
    let graph = Graph::load(data.join("graphs/slashdot.txt.gz")).unwrap();
    let (count, mut random) = (graph.num_nodes(), wgnn::unstable::Random::new(1));
    let graph = graph.with_features(&Array2::ones((count, 6))).unwrap();
    let nodes = Vec::from_iter((0..count / 100).map(|_| random.below(count) as u32));
    let mut session = Session::new(&gpu(), &model("sage")).unwrap();
    let mut share = |ranking| {
        let batches = Batches::new().size(64).fan_out([10, 10]).cache(32 * (count as u64 / 4)).ranking(ranking);
        session.run_nodes(&graph, &nodes, &batches).unwrap();
        session.feature_traffic().map(|traffic| traffic.hits as f64 / traffic.reads as f64).unwrap()
    };
    let shares = [Ranking::Degree, Ranking::PageRank, Ranking::default()].map(&mut share);
    assert!(shares.is_sorted() && shares[0] >= 0.8 && shares[2] >= 0.85, "{shares:?}");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn tolokers_needs_few_dispatches_and_little_memory() {
    let Some(data) = data("the plans for Tolokers") else { return };
    let graph = Graph::load(data.join("graphs/tolokers.npz")).unwrap();
    let wave = |(row, column): (usize, usize)| ((row * 64 + column) as f32).sin() / 8.0;
    let graph = graph.clone().with_features(&Array2::from_shape_fn((graph.num_nodes(), 64), wave)).unwrap();
    let measure = |layer: Layer, vectors: &[&str]| {
        let mut weights = Weights::new();
        for prefix in ["_0", "_2"] {
            weights = weights.with(&format!("{prefix}.lin.weight"), &Array2::from_shape_fn((64, 64), wave));
            weights = weights.with(&format!("{prefix}.bias"), &Array::from_elem(64, 0.1));
            weights = vectors.iter().fold(weights, |weights, name| {
                weights.with(&format!("{prefix}.{name}"), &Array::from_elem((1, 4, 16), 0.3))
            });
        }
        let mut session =
            Session::new(&gpu(), &Model::new([layer.clone(), Layer::new("ReLU"), layer], weights).unwrap()).unwrap();
        let inference = infer(&mut session, &graph, 0).unwrap();
        session.verify(&graph, inference.outputs[0].1.view()).unwrap();
        inference
    };
    assert!(measure(Layer::gcn(64, 64), &[]).dispatches <= 6);
    assert!(measure(Layer::gat(64, 16).option("heads", 4), &["att_src", "att_dst"]).peak_bytes <= 32 << 20);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_rgcn_on_fb15k237_needs_few_dispatches_and_little_memory() {
    let Some(data) = data("the plan for FB15k-237") else { return };
    let graph = Graph::load(data.join("graphs/fb15k237.npz")).unwrap();
    let wave = |at: usize| (at as f32).sin() / 8.0;
    let values =
        |shape: &[usize]| Array::from_iter((0..shape.iter().product()).map(wave)).into_shape_with_order(shape).unwrap();
    let graph = graph.clone().with_features(&values(&[graph.num_nodes(), 64]).into_dimensionality().unwrap()).unwrap();
    let weights = ["a", "b"].into_iter().fold(Weights::new(), |weights, name| {
        let shapes = [("weight", &[474, 64, 64][..]), ("root", &[64, 64]), ("bias", &[64])];
        shapes
            .into_iter()
            .fold(weights, |weights, (part, shape)| weights.with(&format!("{name}.{part}"), &values(shape)))
    });
    let conv = |name, input| {
        let sized =
            Layer::new("RGCNConv").option("in_channels", 64).option("out_channels", 64).option("num_relations", 474);
        sized.named(name).inputs([input, "edge_type"])
    };
    let model = Model::new([conv("a", "x"), Layer::new("ReLU").named("h"), conv("b", "h")], weights).unwrap();
    let inference = infer(&mut Session::new(&gpu(), &model).unwrap(), &graph, 0).unwrap();
    assert!(
        inference.dispatches <= 12 && inference.peak_bytes <= 96 << 20,
        "{}, {}",
        inference.dispatches,
        inference.peak_bytes
    );
    let on_cpu = Session::new(&wgnn::Device::cpu(), &model).unwrap().run(&graph).unwrap();
    assert_close(&inference.outputs[0].1, &on_cpu, 1e-4, "beside the CPU");
}

#[test]
fn a_snap_edge_list_is_read_whole() {
    let Some(data) = data("the Slashdot edge list") else { return };
    let graph = Graph::load(data.join("graphs/slashdot.txt.gz")).unwrap();
    assert_eq!((graph.num_nodes(), graph.num_edges()), (82_168, 948_464));
}
