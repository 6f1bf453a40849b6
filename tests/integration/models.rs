//! Whole models, against PyTorch Geometric's answers.

use wgnn::ndarray::{Array2, array};
use wgnn::{Device, ErrorKind, Graph, Layer, Model, Options, Pass, Precision, Session, Weights};

use crate::support::{Sandbox, assert_close, devices, fixture, fixtures, gpu, graph, hosts, model, read_npy};

fn assert_fixtures_match(device: &Device, options: &Options, tolerance: f32) {
    // Rounding may change which values or neighbours rank highest.
    for own in fixtures().filter(|own| tolerance <= 1e-4 || !own.name.starts_with("ranked")) {
        let (context, session) =
            (format!("{} on {}", own.name, device.name()), Session::with_options(device, &own.model, options.clone()));
        let output = session.unwrap().run(&own.graph).unwrap_or_else(|cause| panic!("{context}: {cause}"));
        assert_close(&output, &own.expected, tolerance, &context);
    }
}

fn without_passes() -> Options {
    [Pass::Compaction, Pass::LinearReordering, Pass::CompactMaxK].into_iter().fold(Options::new(), Options::without)
}

#[test]
fn every_layer_gives_pygs_answer_on_the_host() {
    hosts().iter().for_each(|device| assert_fixtures_match(device, &Options::new(), 1e-4));
}

#[test]
fn every_layer_gives_pygs_answer_on_an_adapter() {
    assert_fixtures_match(&gpu(), &Options::new(), 1e-4);
}

#[test]
fn row_numbers_pairs_and_a_gradient_give_pytorchs_answer() {
    let model = Model::load(fixture("row-numbers.safetensors")).unwrap();
    for device in devices() {
        let difference = Session::new(&device, &model).unwrap().check_sample().unwrap();
        assert!(difference <= 1e-4, "{difference} on {}", device.name());
    }
}

#[test]
fn reordering_is_invisible() {
    hosts().iter().for_each(|device| assert_fixtures_match(device, &Options::new().reorder(true), 1e-4));
}

#[test]
fn switching_passes_off_is_invisible() {
    assert_fixtures_match(&Device::cpu(), &without_passes(), 1e-4);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn reordering_and_the_passes_are_invisible_on_an_adapter() {
    let device = gpu();
    for options in [Options::new().reorder(true), without_passes()] {
        assert_fixtures_match(&device, &options, 1e-4);
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn half_precision_stays_within_its_documented_error() {
    assert_fixtures_match(&gpu(), &Options::new().precision(Precision::F16), 1e-2);
}

#[test]
fn half_precision_saves_memory_and_refuses_what_it_cannot_hold() {
    let sandbox = Sandbox::new();
    let line = "infer --device gpu --model gcn.safetensors --graph grid:nodes=10000,features=6 --verify";
    let bytes =
        |precision: &str| sandbox.json(&format!("{line} --precision {precision}"))["peak_bytes"].as_f64().unwrap();
    assert!(bytes("f16") < 0.75 * bytes("f32"));

    let weights = Weights::new().with("_0.weight", &array![[1000.0]]).with("_2.weight", &array![[0.001]]);
    let scale = || Layer::linear(1, 1).option("bias", false);
    let model = Model::new([scale(), Layer::new("ReLU"), scale()], weights).unwrap();
    let mut session = Session::with_options(&gpu(), &model, Options::new().precision(Precision::F16)).unwrap();
    let mut run = |x: f32| session.run(&Graph::from_edges(1, []).unwrap().with_features(&array![[x]]).unwrap());
    for beyond in [100.0, 1e6, 1e-8] {
        assert!(run(beyond).unwrap_err().to_string().contains("half precision"));
    }
    assert_close(&run(2.0).unwrap(), &array![[2.0]], 1e-3, "after an overflow");
}

#[test]
fn ten_runs_and_any_thread_count_give_identical_bits() {
    let graph = Graph::generate("rmat:nodes=4096,edges=150000,features=6").unwrap();
    let bits = |output: Array2<f32>| output.mapv(f32::to_bits);
    for name in ["gcn", "gat", "sage"] {
        let run = |device: &Device| bits(Session::new(device, &model(name)).unwrap().run(&graph).unwrap());
        for device in [Device::cpu(), gpu()] {
            let (fresh, mut session) = (run(&device), Session::new(&device, &model(name)).unwrap());
            (0..10).for_each(|_| assert_eq!(bits(session.run(&graph).unwrap()), fresh));
        }
        let with_threads =
            |count| rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap().install(|| run(&Device::cpu()));
        assert_eq!(with_threads(1), with_threads(5));
    }
}

#[test]
fn a_session_follows_each_new_graph_and_new_features() {
    let ring = Graph::from_edges(3, [(0, 1), (1, 2), (2, 0)]).unwrap();
    let with = |graph: &Graph, value: f32| {
        graph
            .clone()
            .with_features(&Array2::from_shape_fn((graph.num_nodes(), 6), |(row, _)| value + row as f32))
            .unwrap()
    };
    let graphs =
        [with(&ring, 1.0), with(&ring, -2.0), graph(), with(&Graph::from_edges(0, []).unwrap(), 0.0), with(&ring, 1.0)];
    for (device, name) in
        devices().iter().flat_map(|device| ["gcn", "gat", "gin", "max-pool"].map(|name| (device, name)))
    {
        let mut session = Session::new(device, &model(name)).unwrap();
        for graph in &graphs {
            let output = session.run(graph).unwrap();
            session.verify(graph, output.view()).unwrap();
            assert!(output.is_empty() || session.verify(graph, (output * 1.01 + 0.01).view()).is_err());
        }
    }
}

#[test]
fn a_model_built_in_rust_runs_and_survives_saving() {
    let weights = Weights::new()
        .with("conv.lin_l.weight", &array![[2.0]])
        .with("conv.lin_l.bias", &array![1.0])
        .with("conv.lin_r.weight", &array![[-1.0]]);
    let built =
        Model::new([Layer::sage(1, 1).named("conv").option("aggr", "sum"), Layer::new("ReLU")], weights).unwrap();
    let path = Sandbox::new();
    built.save(path.path("saved.safetensors")).unwrap();
    let graph = Graph::from_edge_index(3, &array![[0, 1, 1], [2, 2, 2]])
        .unwrap()
        .with_features(&array![[0.5], [10.0], [3.0]])
        .unwrap();
    for model in [built, Model::load(path.path("saved.safetensors")).unwrap()] {
        assert_eq!(Session::new(&Device::cpu(), &model).unwrap().run(&graph).unwrap(), array![[0.5], [0.0], [39.0]]);
    }
}

#[test]
fn an_output_that_overflows_is_an_error() {
    let model =
        Model::new([Layer::linear(1, 1).option("bias", false)], Weights::new().with("_0.weight", &array![[1e30]]))
            .unwrap();
    let graph = Graph::from_edges(2, []).unwrap().with_features(&array![[1.0], [1e30]]).unwrap();
    for device in devices() {
        let error = Session::new(&device, &model).unwrap().run(&graph).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Numeric);
        assert!(error.to_string().contains("row 1, column 0"), "{error}");
    }
}

#[test]
fn a_softmax_does_not_hide_an_overflow() {
    let layers = [Layer::linear(1, 2).option("bias", false), Layer::new("Softmax")];
    let model = Model::new(layers, Weights::new().with("_0.weight", &array![[2.0], [1.0]])).unwrap();
    let graph = Graph::from_edges(1, []).unwrap().with_features(&array![[3e38]]).unwrap();
    for device in [Device::cpu(), gpu()] {
        assert_eq!(Session::new(&device, &model).unwrap().run(&graph).unwrap_err().kind(), ErrorKind::Numeric);
    }
}

#[test]
fn batch_norm_keeps_its_digits_where_the_mean_dwarfs_the_deviation() {
    let parameters = [("running_mean", 100.0), ("running_var", 0.0), ("weight", 1.0), ("bias", 0.3)];
    let weights = parameters
        .iter()
        .fold(Weights::new(), |weights, (name, value)| weights.with(&format!("_0.{name}"), &array![*value]));
    let model = Model::new([Layer::new("BatchNorm1d").option("num_features", 1)], weights).unwrap();
    let graph = Graph::from_edges(1, []).unwrap().with_features(&array![[100.0]]).unwrap();
    for device in devices() {
        assert_close(
            &Session::new(&device, &model).unwrap().run(&graph).unwrap(),
            &array![[0.3]],
            1e-6,
            &device.name(),
        );
    }
}

#[test]
fn sessions_on_several_threads_share_a_device() {
    let (device, expected) = (gpu(), read_npy(&fixture("models/gcn.npy")));
    std::thread::scope(|scope| {
        for mut session in [(); 3].map(|()| Session::new(&device, &model("gcn")).unwrap()) {
            let expected = &expected;
            scope.spawn(move || {
                (0..10).for_each(|_| assert_close(&session.run(&graph()).unwrap(), expected, 1e-4, "on a thread"))
            });
        }
    });
}
