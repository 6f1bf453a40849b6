//! Training on one device: optimisers, each kind of task and of batch, and stopping.

use serde_json::json;
use wgnn::ndarray::{Array2, Axis, array};
use wgnn::unstable::{Fault, Random, gpu_of};
use wgnn::{
    Batches, Device, ErrorKind, Graph, Layer, Loss, Model, Optimizer, Options, Split, Trainer, Training, Weights,
};

use crate::support::{Fixture, activity, devices, fixtures, gpu, layer};
use crate::training_support::{NODES, class_of, communities, dropout, fitted, layers, trainer, weights};

#[test]
fn optimisers_follow_pytorchs_formulas() {
    // The loss is (2w - 1)², so its gradient is 8w - 4.
    let graph =
        Graph::from_edges(1, []).unwrap().with_features(&array![[2.0]]).unwrap().with_targets(&array![[1.0]]).unwrap();
    let model = Model::new(
        [Layer::linear(1, 1).named("a").option("bias", false)],
        Weights::new().with("a.weight", &array![[1.5]]),
    )
    .unwrap();
    let (rate, decay) = (0.05, 0.1);
    let sgd = |momentum: f64, dampening: f64, nesterov| {
        let (mut w, mut velocity) = (1.5, None);
        for _ in 0..4 {
            let g = 8.0 * w - 4.0 + decay * w;
            let own = *velocity.insert(velocity.map_or(g, |before| momentum * before + (1.0 - dampening) * g));
            w -= rate * if nesterov { g + momentum * own } else { own };
        }
        (Optimizer::sgd(momentum, dampening, nesterov), w)
    };
    let adam = |[coupled, decoupled]: [f64; 2]| {
        let (mut w, mut m, mut v) = (1.5, 0.0, 0.0);
        for step in 1..=4 {
            let g = 8.0 * w - 4.0 + coupled * w;
            (m, v) = (0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g);
            w -= rate
                * (decoupled * w + m / (1.0 - 0.8f64.powi(step)) / (f64::sqrt(v / (1.0 - 0.9f64.powi(step))) + 0.5));
        }
        w
    };
    let adams = [
        (Optimizer::adam([0.8, 0.9], 0.5), adam([decay, 0.0])),
        (Optimizer::adam_w([0.8, 0.9], 0.5), adam([0.0, decay])),
    ];
    for device in devices() {
        for (optimizer, expected) in
            [sgd(0.0, 0.0, false), sgd(0.5, 0.3, false), sgd(0.5, 0.0, true)].into_iter().chain(adams)
        {
            let training = Training::new().epochs(4).learning_rate(rate).weight_decay(decay).optimizer(optimizer);
            let mut trainer = Trainer::new(&device, &model, &graph, training.loss(Loss::MeanSquaredError)).unwrap();
            trainer.fit().unwrap();
            assert_eq!(trainer.history()[0].loss, 4.0);
            approx::assert_relative_eq!(f64::from(weights(&trainer)["a.weight"][[0, 0]]), expected, epsilon = 1e-5);
        }
    }
}

#[test]
fn every_device_takes_the_same_steps_with_dropout_and_each_loss() {
    let targets =
        |value: fn(usize, usize) -> f32| Array2::from_shape_fn((NODES, 3), |(node, column)| value(node, column));
    let several = communities().with_targets(&targets(|node, column| f32::from(class_of(node) != column))).unwrap();
    let numbers = communities().with_targets(&targets(|node, column| (class_of(node) * column) as f32)).unwrap();
    for (graph, loss) in
        [(communities(), Loss::CrossEntropy), (several, Loss::BinaryCrossEntropy), (numbers, Loss::MeanSquaredError)]
    {
        let [expected, others @ ..] = devices().map(|device| {
            let training = Training::new().epochs(5).learning_rate(0.1).optimizer(Optimizer::sgd(0.9, 0.0, false));
            let mut trainer = trainer(&device, layers(3), &graph, training);
            trainer.fit().unwrap();
            let (report, history) = (trainer.report().unwrap(), trainer.history());
            assert!(report.loss == loss && history[4].loss < history[0].loss);
            // A session on the saved model agrees with the validation on the device.
            approx::assert_relative_eq!(
                report.validation.unwrap().loss,
                history[4].validation.as_ref().unwrap().loss,
                max_relative = 1e-4
            );
            weights(&trainer)
        });
        assert_eq!(expected["norm.num_batches_tracked"].sum(), 5.0);
        for (name, tensor) in others.iter().flatten() {
            approx::assert_abs_diff_eq!(tensor, &expected[name], epsilon = 2e-4);
        }
    }
}

#[test]
fn every_layer_can_be_trained() {
    let mut faults = Vec::new();
    for Fixture { name, model, graph, expected } in fixtures().filter(|own| own.model.state_dict().count() > 0) {
        let graph = graph.with_targets(&(expected * 0.5 + 0.25)).unwrap();
        let losses = [Device::reference(), Device::cpu()].map(|device| {
            let training = Training::new().epochs(3).learning_rate(1e-4).loss(Loss::MeanSquaredError);
            let mut trainer = Trainer::new(&device, &model, &graph, training)?;
            trainer.fit().and_then(|()| trainer.report()).map(|_| trainer.history()[2].loss)
        });
        if !matches!(losses, [Ok(a), Ok(b)] if approx::relative_eq!(a, b, max_relative = 1e-3)) {
            faults.push(format!("{name}: {losses:?}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn dropout_keeps_the_mean_and_changes_with_step_and_seed() {
    let ones = Array2::ones((4000, 16));
    let graph = Graph::from_edges(4000, []).unwrap().with_features(&ones).unwrap().with_targets(&ones).unwrap();
    let weights = Weights::new().with("a.weight", &Array2::eye(16));
    let model = Model::new([dropout(0.2), Layer::linear(16, 16).named("a").option("bias", false)], weights).unwrap();
    let losses = |seed| {
        let training = Training::new().epochs(2).learning_rate(0.0).loss(Loss::MeanSquaredError).seed(seed);
        let mut trainer =
            Trainer::new(&Device::cpu(), &model, &graph.clone().with_mask(Split::Train, &[true; 4000]), training)
                .unwrap();
        [(); 2].map(|()| trainer.epoch().unwrap().unwrap().loss)
    };
    let [a, b] = [losses(1), losses(2)];
    // The variance of a kept element's factor is p / (1 - p).
    assert!(a.iter().chain(&b).all(|loss| (loss - 0.25).abs() < 0.006), "{a:?} {b:?}");
    assert!(a[0] != a[1] && a[0] != b[0] && a == losses(1));
}

#[test]
fn a_whole_graph_step_compiles_and_allocates_nothing() {
    let device = gpu();
    let mut trainer = trainer(&device, layers(3), &communities(), Training::new().epochs(40).learning_rate(0.03));
    trainer.epoch().unwrap();
    let later = activity(&device, || trainer.fit().unwrap());
    assert_eq!((later.compilations, later.allocations), (0, 0));
    let report = trainer.report().unwrap();
    let test = report.test.unwrap();
    assert!(test.examples == 60 && test.accuracy.unwrap() >= 0.9, "{test:?}");
    assert_eq!(Vec::from_iter(report.by_class.iter().map(|group| &group.name[..])), ["0", "1", "2"]);
    for groups in [report.by_class, report.by_degree] {
        let right: f64 = groups.iter().map(|group| group.scores.accuracy.unwrap() * group.scores.examples as f64).sum();
        approx::assert_relative_eq!(right / 60.0, test.accuracy.unwrap(), epsilon = 1e-12);
    }
}

#[test]
fn short_steps_are_not_waited_for_and_give_the_same_losses() {
    let (device, training) = (gpu(), Training::new().batches(Batches::new().size(16).fan_out([3, 3])));
    // Under a memory limit, each step is waited for.
    let [(queued, few), (awaited, many)] = [Options::new(), Options::new().memory_limit(1 << 30)].map(|options| {
        let mut trainer = trainer(&device, layers(3), &communities(), training.clone().options(options));
        trainer.epoch().unwrap();
        let waits = activity(&device, || _ = trainer.epoch().unwrap()).waits;
        ((Vec::from_iter(trainer.history().iter().map(|epoch| epoch.loss)), weights(&trainer)), waits)
    });
    assert_eq!(queued, awaited);
    // There are 30 steps, and both wait for each of the 4 batches of validation.
    assert!(many == 34 && few < 10, "{few} and {many} waits");
}

#[test]
fn a_dropped_step_that_was_not_waited_for_is_named() {
    let (device, training) = (gpu(), Training::new().batches(Batches::new().size(16).fan_out([3, 3])));
    let mut trainer = trainer(&device, layers(3), &communities(), training);
    trainer.epoch().unwrap();
    gpu_of(&device, "a test").unwrap().inject(Fault::DroppedWork, 4);
    let message = trainer.epoch().unwrap_err().to_string();
    assert!(message.starts_with("step 35 (epoch 2)") && message.contains("dropped work"), "{message}");
}

#[test]
fn sampled_batches_learn_the_same_through_a_cache() {
    let (device, sampled) = (gpu(), Batches::new().size(128).fan_out([5, 5]));
    let [(plain, _), (cached, report)] = [sampled.clone(), sampled.cache(32 * 150)].map(|batches| {
        let mut trainer =
            trainer(&device, layers(3), &communities(), Training::new().epochs(8).learning_rate(0.03).batches(batches));
        trainer.fit().unwrap();
        (weights(&trainer), trainer.report().unwrap())
    });
    assert_eq!(plain["norm.num_batches_tracked"].sum(), 8.0 * 4.0);
    approx::assert_abs_diff_eq!(plain["_4.lin_l.weight"], cached["_4.lin_l.weight"], epsilon = 1e-3);
    let traffic = report.features.unwrap();
    assert!(traffic.cached_rows == 150 && 0 < traffic.hits && traffic.hits < traffic.reads, "{traffic:?}");
    assert!(report.test.unwrap().accuracy.unwrap() >= 0.9);
}

#[test]
fn batches_of_small_graphs_learn_graphs_and_nodes() {
    let shape = |number: u32| {
        let (nodes, is_ring) = (4 + number % 5, number.is_multiple_of(2));
        let edges =
            (1..nodes).map(|node| (if is_ring { node - 1 } else { 0 }, node)).flat_map(|(a, b)| [(a, b), (b, a)]);
        Graph::from_edges(nodes as usize, edges).unwrap().with_features(&Array2::ones((nodes as usize, 1))).unwrap()
    };
    let all = Graph::batch_of(&Vec::from_iter((0..100).map(shape))).unwrap();
    let gin = || Layer::gin([Layer::linear(1, 16), Layer::new("Tanh")]);
    let training = || Training::new().epochs(25).learning_rate(0.05).batches(Batches::new().size(16));

    let kinds = all.clone().with_labels(&Vec::from_iter((0..100).map(|number| number % 2)));
    for device in [Device::cpu(), gpu()] {
        let layers = [gin(), Layer::new("global_max_pool"), Layer::linear(16, 1), Layer::new("Sigmoid")];
        let report = fitted(trainer(&device, layers, &kinds, training()));
        assert!(report.loss == Loss::BinaryCrossEntropy && report.train.unwrap().roc_auc == Some(1.0));
    }

    let mut is_leaf = vec![2; all.num_nodes()];
    all.edges().iter().for_each(|&(_, target)| is_leaf[target as usize] -= 1);
    let leaves = all.with_labels(&Vec::from_iter(is_leaf.iter().map(|&left| i64::from(left == 1))));
    assert_eq!(
        fitted(trainer(&Device::cpu(), [gin(), Layer::linear(16, 2)], &leaves, training())).test.unwrap().accuracy,
        Some(1.0)
    );
}

#[test]
fn links_are_learned_without_their_answers_in_the_graph() {
    let encoder = [
        Layer::new("Embedding").option("num_embeddings", NODES).option("embedding_dim", 8),
        Layer::gcn(8, 8).named("z"),
    ];
    let end = |side: &str| {
        layer(json!({"type": "Gather", "name": side, "side": side, "edges": "edge_label_index", "inputs": ["z"]}))
    };
    let decoder = [end("source"), end("target"), Layer::new("Mul").inputs(["source", "target"]), Layer::linear(8, 1)];
    let (graph, training) = (
        communities().with_edges("edge_label_index", []).unwrap(),
        Training::new().learning_rate(0.03).links("edge_index"),
    );
    let sampled = training.clone().epochs(10).batches(Batches::new().size(256).fan_out([8]));
    let runs = [
        (gpu(), encoder.to_vec(), training.clone().epochs(30)),
        (Device::cpu(), encoder.to_vec(), sampled),
        (Device::cpu(), [&encoder[..], &decoder].concat(), training.clone().epochs(120)),
    ];
    for (device, layers, training) in runs {
        let test = fitted(trainer(&device, layers, &graph, training)).test.unwrap();
        assert!(test.roc_auc.unwrap() > 0.85, "{test:?}");
    }

    // Among random edges there is nothing to learn, unless held-out ones stay in the graph one way round.
    let mut random = Random::new(2);
    let pairs = Vec::from_iter((0..1500).map(|_| (random.below(NODES) as u32, random.below(NODES) as u32)));
    let noise = Graph::from_edges(NODES, pairs.iter().flat_map(|&(a, b)| [(a, b), (b, a)])).unwrap();
    let report = fitted(trainer(&Device::cpu(), encoder, &noise, training.epochs(60)));
    assert!(
        report.train.unwrap().roc_auc.unwrap() > 0.8 && report.test.as_ref().unwrap().roc_auc.unwrap() < 0.6,
        "{:?}",
        report.test
    );
}

#[test]
fn a_node_type_brings_its_own_labels_and_masks() {
    let column = |value: fn(usize) -> f32| Array2::from_shape_fn((90, 1), |(row, _)| value(row));
    let graph = Graph::from_node_types([("author", 3), ("paper", 90)]).unwrap();
    let graph = graph.with_edges("edge_index.author.writes.paper", (0..90).map(|paper| (paper % 3, paper))).unwrap();
    let fields = [
        ("x.author", Array2::eye(3)),
        ("x.paper", Array2::ones((90, 3))),
        ("y.paper", column(|paper| (paper % 3) as f32)),
        ("test_mask.paper", column(|paper| f32::from(paper >= 60))),
    ];
    let graph = fields.iter().fold(graph, |graph, (name, values)| graph.with_field(name, values).unwrap());
    let conv = layer(
        json!({"type": "HeteroConv", "convs": [{"edge_type": ["author", "writes", "paper"], "conv": serde_json::Value::from(Layer::sage(3, 3))}]}),
    );
    for batches in [Batches::new(), Batches::new().size(30).fan_out([2])] {
        let report = fitted(trainer(
            &Device::cpu(),
            [conv.clone()],
            &graph,
            Training::new().epochs(40).learning_rate(0.1).batches(batches),
        ));
        assert_eq!(
            (report.train.unwrap().examples, report.validation, report.test.unwrap().accuracy),
            (60, None, Some(1.0))
        );
    }
}

#[test]
fn patience_keeps_the_best_weights() {
    let mut random = Random::new(3);
    let graph = communities().with_labels(&Vec::from_iter((0..NODES).map(|_| random.below(3) as i64)));
    let mut trainer =
        trainer(&Device::cpu(), layers(3), &graph, Training::new().epochs(500).learning_rate(0.05).patience(7));
    trainer.fit().unwrap();
    let report = trainer.report().unwrap();
    let lowest = trainer.history().iter().map(|epoch| epoch.validation.as_ref().unwrap().loss).fold(f64::MAX, f64::min);
    assert_eq!(report.epochs, report.kept_epoch + 7);
    approx::assert_relative_eq!(report.validation.unwrap().loss, lowest, max_relative = 1e-5);
}

#[test]
fn a_memory_limit_changes_no_bit_of_a_run() {
    let graph = Graph::generate("rmat:nodes=4096,edges=30000,features=32")
        .unwrap()
        .with_labels(&Vec::from_iter((0..4096).map(|node| node % 2)));
    let (device, deep) =
        (gpu(), Vec::from_iter((0..6).flat_map(|_| [Layer::sage(32, 32), Layer::new("ReLU"), dropout(0.1)])));
    let run = |options| {
        let mut trainer = trainer(&device, deep.clone(), &graph, Training::new().epochs(3).options(options));
        trainer.fit().unwrap();
        (weights(&trainer), trainer.report().unwrap())
    };
    let (expected, whole) = run(Options::new());
    let (actual, limited) = run(Options::new().memory_limit(whole.peak_bytes / 2));
    assert!(limited.peak_bytes <= whole.peak_bytes / 2 && limited.offloaded_bytes > 0, "{limited:?}");
    assert_eq!(actual, expected);
}

#[test]
fn labels_that_do_not_suit_are_refused() {
    let (graph, x) = (communities(), communities().field("x").unwrap());
    let bare = Graph::from_edges(NODES, graph.edges()).unwrap().with_features(&x).unwrap();
    let refusals = [
        (bare.clone(), Training::new(), "no `y`"),
        (bare.clone().with_labels(&[0; 7]), Training::new(), "expected 600 rows, found 7"),
        (bare.clone().with_labels(&[3; NODES]), Training::new(), "row 0: the output is 3 wide, which has no class 3"),
        (bare.clone().with_labels(&[-1; NODES]), Training::new(), "no example"),
        (bare.clone().with_targets(&x).unwrap(), Training::new(), "3 columns, found 6"),
        (
            bare.with_targets(&x.select(Axis(1), &[0, 1, 2])).unwrap(),
            Training::new().loss(Loss::BinaryCrossEntropy),
            "from 0 to 1",
        ),
        (graph.clone().with_mask(Split::Test, &[true]), Training::new(), "test_mask"),
        (graph.clone().with_mask(Split::Train, &[true; NODES]), Training::new().patience(2), "`val_mask`"),
        (graph.clone(), Training::new().learning_rate(f64::NAN), "the learning rate"),
        (graph.clone(), Training::new().batches(Batches::new().size(0)), "batch size"),
        (graph.clone(), Training::new().batches(Batches::new().cache(64)), "fan-out"),
        (graph.clone(), Training::new().links("edge_other_index"), "no `edge_other_index`"),
    ];
    let model = Model::untrained(layers(3), &graph, 0).unwrap();
    for (graph, training, part) in refusals {
        let cause = Trainer::new(&Device::cpu(), &model, &graph, training).unwrap_err();
        assert!(cause.kind() == ErrorKind::Input && cause.to_string().contains(part), "{part}: {cause}");
    }
}
