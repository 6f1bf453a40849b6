//! Training, tiling, streaming, chosen nodes and several devices are passes over one program, so any two work together.

use wgnn::ndarray::{Array2, Axis};
use wgnn::unstable::{Fault, gpu_of, infer};
use wgnn::{
    Batches, Device, Differentiator, Graph, Layer, Model, Options, Report, Session, Sharing, Strategy, Training,
};

use crate::support::{
    SPLITS, assert_close, data, fixtures, generated, gpu, gpu_binding, model, on_cpu, several, split_by, watched_bytes,
    wavy_gradients, wrong_gradients,
};
use crate::training_support::{communities, layers, trainer, weights};

fn sgd(epochs: usize) -> Training {
    Training::new().epochs(epochs).learning_rate(0.1).optimizer(wgnn::Optimizer::sgd(0.9, 0.0, false))
}

/// Trains on `device` with `options`, and plainly on the CPU, and compares the losses and the weights.
#[track_caller]
fn assert_trains_as_plainly(
    device: &Device,
    layers: &[Layer],
    graph: &Graph,
    training: Training,
    options: Options,
) -> Report {
    let mut plain = trainer(&Device::cpu(), layers.to_vec(), graph, training.clone());
    let mut own = trainer(device, layers.to_vec(), graph, training.options(options));
    plain.fit().and_then(|()| own.fit()).unwrap();
    for (own, plain) in own.history().iter().zip(plain.history()) {
        approx::assert_relative_eq!(own.loss, plain.loss, max_relative = 1e-3);
    }
    for (own, plain) in weights(&own).values().zip(weights(&plain).values()) {
        approx::assert_abs_diff_eq!(own, plain, epsilon = 1e-3);
    }
    own.report().unwrap()
}

fn group(devices: usize, binding: u64) -> Device {
    Device::several((0..devices).map(|_| gpu_binding(binding))).unwrap()
}

#[test]
fn training_is_tiled_when_a_value_is_larger_than_a_binding() {
    assert_trains_as_plainly(&gpu_binding(8 << 10), &layers(3), &communities(), sgd(2), Options::new());
}

#[test]
fn training_is_tiled_when_the_weights_are_larger_than_a_binding() {
    let wide = [Layer::sage(6, 70), Layer::new("ReLU"), Layer::linear(70, 70), Layer::new("ReLU"), Layer::gcn(70, 3)];
    let graph = generated("rmat:nodes=64,edges=400", 1).with_labels(&Vec::from_iter((0..64).map(|node| node % 3)));
    assert_trains_as_plainly(&gpu_binding(8 << 10), &wide, &graph, sgd(2), Options::new());
}

#[test]
fn coras_sage_trains_with_bindings_of_128_kib() {
    let Some(folder) = data("training on Cora in tiles") else { return };
    let cora = Graph::load(folder.join("graphs/cora.npz")).unwrap();
    // The wider one's weights are larger than a binding too.
    for hidden in [16, 64] {
        let sage = [Layer::sage(1433, hidden), Layer::new("ReLU"), Layer::sage(hidden, 7)];
        assert_trains_as_plainly(&gpu_binding(128 << 10), &sage, &cora, sgd(2), Options::new());
    }
}

#[test]
fn training_is_streamed_when_offloading_is_not_enough() {
    let (device, limit, graph) = (gpu(), 160 << 10, communities());
    let train = || {
        let report = assert_trains_as_plainly(&device, &layers(3), &graph, sgd(2), Options::new().memory_limit(limit));
        assert!(report.peak_bytes <= limit && report.offloaded_bytes == 0, "{report:?}");
    };
    assert!(watched_bytes(&device, train).is_none_or(|held| held <= limit));
}

#[test]
#[ignore = "slow: it compiles every layer's backward pass in tiles"]
fn every_layers_gradients_are_the_same_in_tiles() {
    let device = gpu_binding(4 << 10);
    for own in fixtures() {
        let on =
            |device: &Device| wavy_gradients(Differentiator::new(device, &own.model), &own.graph, own.expected.dim());
        let Ok(expected) = on(&Device::cpu()) else { continue };
        let wrong =
            wrong_gradients(&on(&device).unwrap_or_else(|cause| panic!("{}: {cause}", own.name)), &expected, 1.0);
        assert!(wrong.is_empty(), "{}: {wrong:?}", own.name);
    }
}

#[test]
fn shares_are_streamed_under_a_memory_limit() {
    let (limit, device, graph) = (64 << 10, several("gg"), generated("rmat:nodes=2048,edges=16000", 1));
    for (name, strategy) in
        SPLITS.map(|strategy| ("gcn", strategy)).into_iter().chain([("gat", Strategy::Graph), ("gin", Strategy::Auto)])
    {
        let mut session = Session::with_options(&device, &model(name), split_by(strategy).memory_limit(limit)).unwrap();
        let run = infer(&mut session, &graph, 1).unwrap();
        assert_close(&run.outputs[0].1, &on_cpu(&model(name), &graph), 1e-4, &format!("{name} by {strategy}"));
        assert!(run.peak_bytes <= limit && run.team.unwrap().sent_bytes > 0, "{name} by {strategy}");
    }
}

#[test]
fn shares_are_tiled_when_a_value_is_larger_than_a_binding() {
    let (device, graph) = (group(2, 8 << 10), generated("rmat:nodes=1024,edges=9000", 1));
    for (name, strategy) in SPLITS.map(|strategy| ("gcn", strategy)).into_iter().chain([("gat", Strategy::Graph)]) {
        let output = Session::with_options(&device, &model(name), split_by(strategy)).unwrap().run(&graph).unwrap();
        assert_close(&output, &on_cpu(&model(name), &graph), 1e-4, &format!("{name} by {strategy}"));
    }
}

#[test]
#[ignore = "slow: it compiles every layer in tiles on two devices"]
fn every_layers_shares_are_tiled_and_streamed() {
    let device = group(2, 4 << 10);
    for own in fixtures() {
        for options in [split_by(Strategy::Graph), split_by(Strategy::Graph).memory_limit(24 << 10)] {
            let output = Session::with_options(&device, &own.model, options).unwrap().run(&own.graph);
            assert_close(
                &output.unwrap_or_else(|cause| panic!("{}: {cause}", own.name)),
                &own.expected,
                1e-4,
                &own.name,
            );
        }
    }
}

#[test]
fn split_training_keeps_a_memory_limit_on_each_device() {
    let (graph, by_graph) = (communities(), split_by(Strategy::Graph));
    let free = assert_trains_as_plainly(&several("gg"), &layers(3), &graph, sgd(1), by_graph.clone()).peak_bytes;
    for limit in [free + free / 16, free / 4] {
        let report =
            assert_trains_as_plainly(&several("gg"), &layers(3), &graph, sgd(2), by_graph.clone().memory_limit(limit));
        assert!(report.peak_bytes <= limit && report.team.unwrap().sent_bytes > 0);
    }
}

#[test]
fn data_parallel_steps_are_tiled_and_streamed() {
    let (sage, graph) = ([Layer::sage(6, 16), Layer::new("ReLU"), Layer::sage(16, 3)], communities());
    let training = sgd(1).batches(Batches::new().size(250).fan_out([usize::MAX; 2]));
    for (device, options) in
        [(group(2, 16 << 10), Options::new()), (several("gg"), Options::new().memory_limit(96 << 10))]
    {
        let report = assert_trains_as_plainly(&device, &sage, &graph, training.clone(), options);
        assert_eq!(report.team.unwrap().strategy, "data-parallel");
    }
}

#[test]
fn a_ranks_traffic_does_not_grow_with_the_number_of_ranks() {
    let (wide, graph) = ([Layer::sage(6, 512), Layer::new("ReLU"), Layer::sage(512, 3)], communities());
    let floats: usize = Model::untrained(wide.clone(), &graph, 0).unwrap().state_dict().map(|(_, own)| own.len()).sum();
    for ranks in [2, 4, 8] {
        let one_step = sgd(1).batches(Batches::new().size(1000).fan_out([usize::MAX; 2]));
        let report = assert_trains_as_plainly(&several(&"c".repeat(ranks)), &wide, &graph, one_step, Options::new());
        let each = report.team.unwrap().gradient_bytes as usize / ranks;
        assert!((4 * floats..8 * floats).contains(&each), "{each} bytes from each of {ranks}, for {floats} weights");
    }
}

#[test]
fn several_devices_share_chosen_nodes() {
    let (model, graph) = (model("gat"), generated("rmat:nodes=1024,edges=9000", 1));
    let nodes = Vec::from_iter((0..300).map(|at| at * 37 % 1024).chain([5, 5]));
    let rows = Vec::from_iter(nodes.iter().map(|&node| node as usize));
    let exact: Array2<f32> = on_cpu(&model, &graph).select(Axis(0), &rows);
    let sampling = Batches::new().size(40).fan_out([3, 3]).seed(4);
    let sampled = Session::new(&Device::cpu(), &model).unwrap().run_nodes(&graph, &nodes, &sampling).unwrap();
    for (letters, options) in
        [("ccc", Options::new()), ("gc", Options::new()), ("gg", Options::new().memory_limit(96 << 10))]
    {
        let mut session = Session::with_options(&several(letters), &model, options.sharing(Sharing::new())).unwrap();
        for (batches, expected) in
            [(Batches::new(), &exact), (Batches::new().size(64).cache(4096), &exact), (sampling.clone(), &sampled)]
        {
            assert_close(&session.run_nodes(&graph, &nodes, &batches).unwrap(), expected, 1e-4, letters);
            assert_eq!(session.teamwork().unwrap().unwrap().strategy, "data-parallel");
        }
        assert_eq!(session.run_nodes(&graph, &[], &Batches::new()).unwrap().dim(), (0, exact.ncols()));
    }
}

#[test]
fn every_device_works_on_chosen_nodes_and_a_lost_one_is_replaced() {
    let (model, graph, adapters) = (model("gcn"), generated("grid:nodes=400", 1), [gpu(), gpu()]);
    let mut session = Session::new(&Device::several(adapters.clone()).unwrap(), &model).unwrap();
    let mut run = || {
        assert_close(
            &session.run_nodes(&graph, &Vec::from_iter(0..400), &Batches::new()).unwrap(),
            &on_cpu(&model, &graph),
            1e-4,
            "all",
        )
    };
    run();
    assert!(adapters.iter().all(|adapter| gpu_of(adapter, "counting").unwrap().activity().submissions > 0));
    gpu_of(&adapters[0], "injecting").unwrap().inject(Fault::Loss, 3);
    run();
    assert_eq!(session.teamwork().unwrap().unwrap().lost.len(), 1);
}
