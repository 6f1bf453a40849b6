//! Gradients by weights and by inputs, against PyG's, and under a memory limit.

use wgnn::ndarray::{Array2, array};
use wgnn::{Device, Differentiator, ErrorKind, Graph, Layer, Model, Options, Pass, Precision};

use crate::support::{
    Fixture, devices, fixture, fixtures, generated, gpu, graph, hosts, model, on_cpu, read_tensors, watched_bytes,
    wavy_gradients, wrong_gradients,
};

/// With inputs the program is another: nothing is worked out from the fields ahead of time.
pub fn faults(device: &Device, options: &Options, with_inputs: bool) -> Vec<String> {
    let of_fixture = |Fixture { name, model, graph, expected: output }| {
        let mut expected = read_tensors(&fixture(&format!("gradients/{name}.safetensors")));
        expected.retain(|name, _| with_inputs || !name.starts_with("input."));
        let fields = expected.keys().filter_map(|name| name.strip_prefix("input."));
        let by = fields.fold(Differentiator::new(device, &model).options(options.clone()), Differentiator::by_input);
        let wrong = wavy_gradients(by, &graph, output.dim()).map(|actual| wrong_gradients(&actual, &expected, 1.0));
        wrong
            .unwrap_or_else(|cause| vec![cause.to_string()])
            .into_iter()
            .map(move |fault| format!("{name} on {}: {fault}", device.name()))
    };
    fixtures().flat_map(of_fixture).collect()
}

#[test]
fn every_layer_gives_pygs_gradients_by_weights_and_inputs() {
    let faults: Vec<_> = hosts().iter().flat_map(|device| faults(device, &Options::new(), true)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn every_layer_gives_them_on_an_adapter() {
    let faults = faults(&gpu(), &Options::new(), true);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn neither_the_passes_nor_what_is_asked_for_change_them() {
    let plain = [Pass::Compaction, Pass::LinearReordering, Pass::CompactMaxK]
        .into_iter()
        .fold(Options::new(), Options::without);
    let faults: Vec<_> =
        [Options::new(), plain].iter().flat_map(|options| faults(&Device::cpu(), options, false)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn one_differentiator_serves_graph_after_graph() {
    for (device, name) in devices().iter().zip(["gcn", "sage", "gat"]) {
        let mut by = Differentiator::new(device, &model(name)).by_weights(false).by_input("x");
        for (seed, shape) in
            ["rmat:nodes=64,edges=300", "rmat:nodes=512,edges=4000", "rmat:nodes=16,edges=20"].iter().enumerate()
        {
            let graph = generated(shape, seed);
            let (actual, fresh) = (
                by.run(&graph).unwrap(),
                Differentiator::new(&Device::reference(), &model(name)).by_input("x").run(&graph).unwrap(),
            );
            assert!(actual.weights.is_empty() && !fresh.weights.is_empty());
            approx::assert_abs_diff_eq!(actual.output, on_cpu(&model(name), &graph), epsilon = 1e-3);
            approx::assert_relative_eq!(actual.inputs["x"], fresh.inputs["x"], epsilon = 1e-3, max_relative = 1e-3);
        }
    }
}

#[test]
fn products_that_skip_maxks_zeros_give_the_references_gradients() {
    let (graph, max_k) = (generated("uniform:nodes=60,edges=3000", 1), Layer::new("MaxK").option("k", 12));
    let layers = [Layer::linear(6, 128), max_k.clone(), Layer::sage(128, 128), max_k, Layer::sage(128, 64)];
    let model = Model::untrained(layers, &graph, 0).unwrap();
    let [actual, expected] = [Device::cpu(), Device::reference()]
        .map(|device| wavy_gradients(Differentiator::new(&device, &model), &graph, (60, 64)).unwrap());
    assert_eq!(expected.len(), 8);
    for (name, expected) in &expected {
        approx::assert_relative_eq!(actual[name], expected, epsilon = 1e-3, max_relative = 1e-3);
    }
}

#[test]
fn a_detached_value_passes_no_gradient() {
    let graph = Graph::from_edges(2, []).unwrap().with_features(&array![[2.0], [3.0]]).unwrap();
    let layers = [Layer::new("Detach").named("held"), Layer::new("Mul").inputs(["x", "held"])];
    let model = Model::untrained(layers, &graph, 0).unwrap();
    for device in devices() {
        let gradients = Differentiator::new(&device, &model).by_input("x").run(&graph).unwrap();
        assert_eq!((&gradients.output, &gradients.inputs["x"]), (&array![[4.0], [9.0]], &array![[2.0], [3.0]]));
    }
}

#[test]
fn what_cannot_be_taken_is_refused() {
    let by = || Differentiator::new(&Device::cpu(), &model("gcn"));
    let message = |outcome: wgnn::Result<wgnn::Gradients>| outcome.unwrap_err().to_string();
    assert!(message(by().by_input("velocity").run(&graph())).contains("no field `velocity`"));
    assert!(message(by().run_weighted(&graph(), Array2::ones((2, 2)).view())).contains("found 2 × 2"));
    assert!(message(by().options(Options::new().precision(Precision::F16)).run(&graph())).contains("half precision"));
    assert!(message(by().output("logits").run(&graph())).contains("which output"));
}

#[test]
fn offloading_keeps_the_limit_and_every_bit() {
    let graph = Graph::generate("rmat:nodes=8192,edges=60000,features=32").unwrap();
    let layers = (0..8).flat_map(|_| [Layer::sage(32, 32), Layer::new("ReLU")]);
    let (model, device, folder) = (Model::untrained(layers, &graph, 1).unwrap(), gpu(), tempfile::tempdir().unwrap());
    let under = |options| Differentiator::new(&device, &model).options(options).run(&graph);
    let whole = under(Options::new()).unwrap();
    let limit = whole.peak_bytes * 2 / 3;
    for options in [Options::new(), Options::new().offload_dir(folder.path())] {
        let held = watched_bytes(&device, || {
            let limited = under(options.memory_limit(limit)).unwrap();
            assert!(limited.peak_bytes <= limit && limited.weights == whole.weights && limited.output == whole.output);
        });
        assert!(held.is_none_or(|bytes| bytes <= limit), "{held:?} of {limit}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }

    let refusal = under(Options::new().memory_limit(64 << 10)).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
    let text = refusal.to_string();
    let enough: wgnn::unstable::Size =
        text.split("a limit of ").nth(1).unwrap().split(" would").next().unwrap().parse().unwrap();
    assert_eq!(under(Options::new().memory_limit(enough.0)).unwrap().weights, whole.weights);

    let nowhere = under(Options::new().memory_limit(limit).offload_dir(folder.path().join("absent"))).unwrap_err();
    assert!(nowhere.kind() == ErrorKind::Io && nowhere.to_string().contains("absent"), "{nowhere}");
}
