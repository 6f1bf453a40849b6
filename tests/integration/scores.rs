//! Training reports honest scores: it reads labels and splits as they are meant, and never tests on what it has learned.

use serde_json::json;
use wgnn::ndarray::{Array2, Axis};
use wgnn::unstable::Random;
use wgnn::{Batches, Device, Graph, Layer, Loss, Model, Report, Split, Strategy, Trainer, Training};

use crate::support::{Sandbox, devices, npy, npz, on_cpu, read_tensors, several, split_by};
use crate::training_support::{fitted, trainer};

const NODES: usize = 200;

type Arrays<'a> = Vec<(&'a str, Vec<u8>)>;

fn vector<T: npyz::AutoSerialize + Copy>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    let values = Vec::from_iter(values);
    npy(&[values.len() as u64], &values)
}

fn sign(node: usize) -> f32 {
    if node.is_multiple_of(2) { -1.0 } else { 1.0 }
}

/// A ring whose first feature is the node's [`sign`], with further arrays.
fn ring_file(mut arrays: Arrays) -> Vec<u8> {
    let x = Vec::from_iter((0..NODES).flat_map(|node| [sign(node), (node % 7) as f32 / 7.0]));
    let edges = Vec::from_iter((0..NODES as i64).chain((1..NODES as i64).chain([0])));
    arrays.extend([("x", npy(&[NODES as u64, 2], &x)), ("edge_index", npy(&[2, NODES as u64], &edges))]);
    npz(&arrays)
}

fn ring(arrays: Arrays) -> Graph {
    Graph::from_bytes(&ring_file(arrays)).unwrap()
}

fn two_classes() -> (&'static str, Vec<u8>) {
    ("y", vector((0..NODES as i64).map(|node| node % 2)))
}

fn attempt(graph: &Graph, width: usize, training: Training) -> wgnn::Result<Report> {
    let model = Model::untrained([Layer::linear(2, width)], graph, 0)?;
    let mut trainer = Trainer::new(&Device::cpu(), &model, graph, training.epochs(30).learning_rate(0.2))?;
    trainer.fit().and_then(|()| trainer.report())
}

fn sizes(report: &Report) -> [usize; 3] {
    [&report.train, &report.validation, &report.test].map(|scores| scores.as_ref().map_or(0, |scores| scores.examples))
}

#[track_caller]
fn assert_refused(outcome: wgnn::Result<Report>, part: &str) {
    let cause = outcome.unwrap_err().to_string();
    assert!(cause.contains(part), "{part}: {cause}");
}

#[test]
fn labels_of_minus_one_and_one_are_two_classes() {
    let signs = || (0..NODES).map(sign);
    let with_gaps = vector(signs().enumerate().map(|(node, y)| if node < 20 { f32::NAN } else { y }));
    let forms = [(vector(signs().map(|y| y as i64)), NODES), (vector(signs()), NODES), (with_gaps, NODES - 20)];
    for ((y, labelled), width) in forms.iter().flat_map(|form| [(form, 1), (form, 2)]) {
        let report = attempt(&ring(vec![("y", y.clone())]), width, Training::new()).unwrap();
        assert_eq!(sizes(&report).iter().sum::<usize>(), *labelled);
        assert_eq!((report.by_class.len(), report.test.unwrap().accuracy), (2, Some(1.0)));
    }

    // A model that always says +1 is right half the time.
    let sandbox = Sandbox::new();
    sandbox.write("signs.npz", ring_file(vec![("y", forms[0].0.clone())]));
    let weights = wgnn::Weights::new().with("a.weight", &Array2::zeros((2, 2))).with("a.bias", &[0.0, 1.0]);
    Model::new([Layer::linear(2, 2).named("a")], weights).unwrap().save(sandbox.path("ones.safetensors")).unwrap();
    let inferred = sandbox.json("infer --model ones.safetensors --graph signs.npz --device cpu");
    assert_eq!(inferred["accuracy"]["all"], 0.5);
}

#[test]
fn labels_that_leave_one_class_or_two_readings_are_refused() {
    let cycle = |values: &[f32]| vector((0..NODES).map(|node| values[node % values.len()]));
    let refusals = [
        (cycle(&[-1.0, 0.0]), 1, "only one class"),
        (cycle(&[-1.0, 2.0]), 3, "only one class"),
        (cycle(&[f32::NAN, 1.0]), 2, "only one class"),
        (cycle(&[-1.0, 0.0, 1.0]), 3, "may be a class or mean unknown"),
        (cycle(&[-2.0, -1.0, 0.0, 1.0, 2.0]), 5, "both -2 and -1"),
        (cycle(&[f32::INFINITY, 0.5]), 1, "finite"),
    ];
    for (y, width, part) in refusals {
        assert_refused(attempt(&ring(vec![("y", y)]), width, Training::new()), part);
    }

    // A missing label stays distinct from -1 in a file that wgnn writes.
    let (sandbox, gaps) = (Sandbox::new(), ring(vec![("y", cycle(&[f32::NAN, 1.0]))]));
    gaps.save(sandbox.path("copy.npz")).unwrap();
    assert_refused(attempt(&Graph::load(sandbox.path("copy.npz")).unwrap(), 2, Training::new()), "only one class");
}

#[test]
fn unknown_entries_count_in_no_loss_and_no_score() {
    let is_unknown = |node: usize, column: usize| (node + column).is_multiple_of(3) || node < 10;
    let task = |node: usize, column: usize| f32::from((node >> column).is_multiple_of(2));
    let base = ring(Vec::new()).with_mask(Split::Train, &[true; NODES]);
    let model = Model::untrained([Layer::gcn(2, 3)], &base, 0).unwrap();
    let output = on_cpu(&model, &base);
    let cases = [
        (-1.0, 1.0, Loss::BinaryCrossEntropy),
        (f32::NAN, 1.0, Loss::BinaryCrossEntropy),
        (f32::NAN, 2.5, Loss::MeanSquaredError),
    ];
    for (mark, scale, loss) in cases {
        let y = Array2::from_shape_fn(
            (NODES, 3),
            |(node, at)| if is_unknown(node, at) { mark } else { scale * task(node, at) },
        );
        let known = Vec::from_iter(
            output.indexed_iter().filter(|((node, at), _)| !is_unknown(*node, *at)).map(|(place, &x)| (x, y[place])),
        );
        let mean = |term: &dyn Fn(f32, f32) -> f32| {
            known.iter().map(|&(x, y)| f64::from(term(x, y))).sum::<f64>() / known.len() as f64
        };
        let is_binary = loss == Loss::BinaryCrossEntropy;
        let expected = mean(&|x, y| if is_binary { x.exp().ln_1p() - x * y } else { (x - y) * (x - y) });
        let (graph, still) = (base.clone().with_targets(&y).unwrap(), Training::new().epochs(1).learning_rate(0.0));
        let sampled = still.clone().batches(Batches::new().size(64).fan_out([4, 4]));
        let mut runs = Vec::from_iter(devices().map(|device| (device, still.clone())));
        runs.extend([
            (several("cc"), still.options(split_by(Strategy::Graph))),
            (Device::cpu(), sampled.clone()),
            (several("cc"), sampled),
        ]);
        for (device, training) in runs {
            let mut trainer = Trainer::new(&device, &model, &graph, training).unwrap();
            approx::assert_relative_eq!(trainer.epoch().unwrap().unwrap().loss, expected, max_relative = 1e-5);
            let report = trainer.report().unwrap();
            let scores = report.train.unwrap();
            assert_eq!((report.loss, scores.examples), (loss, NODES - 10));
            approx::assert_relative_eq!(scores.loss, expected, max_relative = 1e-5);
            assert_eq!(scores.accuracy, is_binary.then(|| mean(&|x, y| f32::from((x > 0.0) == (y > 0.5)))));
        }
    }
}

#[test]
fn a_split_is_found_under_each_usual_name() {
    let ranges = [0..50, 50..80, 80..NODES as i64];
    let rows = |part: usize| vector(ranges[part].clone());
    let mask = |part: usize| vector((0..NODES as i64).map(|node| ranges[part].contains(&node)));
    type Encode<'a> = &'a dyn Fn(usize) -> Vec<u8>;
    let spellings: [([&str; 3], Encode); 8] = [
        (["train_idx", "val_idx", "test_idx"], &rows),
        (["idx_train", "idx_val", "idx_test"], &rows),
        (["train_index", "valid_indices", "test_nodes"], &rows),
        (["train", "valid", "test"], &rows),
        (["train_mask", "val_mask", "test_mask"], &rows),
        (["train_mask", "valid_mask", "test_mask"], &mask),
        (["train_idx", "validation_mask", "is_test"], &mask),
        (["train", "val", "test"], &mask),
    ];
    let sandbox = Sandbox::new();
    for (names, form) in spellings {
        let graph = ring((0..3).map(|part| (names[part], form(part))).chain([two_classes()]).collect());
        graph.save(sandbox.path("copy.npz")).unwrap();
        for graph in [graph, Graph::load(sandbox.path("copy.npz")).unwrap()] {
            assert_eq!(sizes(&attempt(&graph, 2, Training::new()).unwrap()), [50, 30, 120], "{names:?}");
        }
    }
    let only_test = ring(vec![two_classes(), ("test_idx", rows(2))]);
    assert_eq!(sizes(&attempt(&only_test, 2, Training::new()).unwrap()), [80, 0, 120]);

    let y = vector((0..NODES).map(|node| if node < 4 { f32::NAN } else { sign(node) }));
    let x = npy(&[NODES as u64, 2], &Vec::from_iter((0..NODES).flat_map(|node| [sign(node), 0.0])));
    let typed = [
        ("x.paper", x),
        ("y.paper", y),
        ("train_idx.paper", rows(0)),
        ("valid_mask.paper", mask(1)),
        ("test_idx.paper", rows(2)),
    ];
    let layers = [Layer::linear(2, 2).inputs(["x.paper"])];
    let report =
        fitted(trainer(&Device::cpu(), layers, &Graph::from_bytes(&npz(&typed)).unwrap(), Training::new().epochs(1)));
    assert_eq!(sizes(&report), [46, 30, 120]);
}

#[test]
fn a_split_that_cannot_be_used_is_never_replaced() {
    let refusals = [
        (vec![("train_idx", vector([0i64, 1, 200]))], "train_idx: expected true or false, or row numbers below 200"),
        (vec![("test_idx", vector([5i64, 6, 5]))], "5 twice"),
        (vec![("valid_mask", vector([0.5f32; NODES]))], "valid_mask"),
        (vec![("valid_mask", vector([true; 7]))], "expected 200 entries, found 7"),
        (vec![("split", vector((0..NODES as i64).map(|node| node % 3)))], "split: it does not say"),
        (vec![("train_idx", vector(0..50i64)), ("test_idx", vector(40..90i64))], "overlap in 10"),
        (vec![("val_idx", vector(0..50i64)), ("valid_idx", vector(0..51i64))], "select different rows"),
    ];
    for (arrays, part) in refusals {
        assert_refused(attempt(&ring([arrays, vec![two_classes()]].concat()), 2, Training::new()), part);
    }

    let is_in = |node: usize, column: usize| node < 50 * (column + 1);
    let by_column = Vec::from_iter((0..NODES).flat_map(|node| [0, 1].map(|column| is_in(node, column))));
    let by_row = Vec::from_iter((0..2).flat_map(|column| (0..NODES).map(move |node| is_in(node, column))));
    for masks in
        [("train_mask", npy(&[NODES as u64, 2], &by_column)), ("train_masks", npy(&[2, NODES as u64], &by_row))]
    {
        let graph = ring(vec![two_classes(), masks, ("test_idx", vector(150..200i64))]);
        assert_refused(attempt(&graph, 2, Training::new()), "2 columns, one for each split");
        assert_eq!(sizes(&attempt(&graph, 2, Training::new().split_column(1)).unwrap()), [100, 0, 50]);
    }
}

#[test]
fn a_batch_keeps_the_labels_and_masks_of_its_graphs() {
    let graph = ring(vec![two_classes(), ("test_idx", vector(0..30i64))]);
    assert_eq!(sizes(&attempt(&Graph::batch_of([&graph, &graph]).unwrap(), 2, Training::new()).unwrap()), [340, 0, 60]);
    let unsplit = ring(vec![two_classes()]);
    assert_refused(attempt(&Graph::batch_of([&graph, &unsplit]).unwrap(), 2, Training::new()), "in every graph");
}

const NOISY: usize = 500;

/// Random labels, and a feature column for each node, so that a linear model memorises them and can do nothing else.
/// Row `i` is the node `order[i]`.
fn noise(order: &[usize]) -> Graph {
    let mut random = Random::new(4);
    let labels = Vec::from_iter((0..NOISY).map(|_| random.below(2) as i64));
    let graph = Graph::from_edges(order.len(), []).unwrap().with_features(&Array2::eye(NOISY).select(Axis(0), order));
    graph.unwrap().with_labels(&Vec::from_iter(order.iter().map(|&node| labels[node])))
}

fn memorising() -> Training {
    Training::new().epochs(10).learning_rate(0.3)
}

/// Trains further, and asserts that the labels have been memorised and that no held-out score shows it.
#[track_caller]
fn trained_at_chance(model: &Model, graph: &Graph, training: Training) -> Model {
    let mut trainer = Trainer::new(&Device::cpu(), model, graph, training).unwrap();
    trainer.fit().unwrap();
    let report = trainer.report().unwrap();
    let [train, validation, test] =
        [report.train, report.validation, report.test].map(|own| own.unwrap().accuracy.unwrap());
    assert!(train > 0.95 && validation < 0.7 && test < 0.7, "{train} {validation} {test}");
    trainer.model().unwrap()
}

#[test]
fn further_training_scores_noise_at_chance() {
    let (order, reversed) = (Vec::from_iter(0..NOISY), Vec::from_iter((0..NOISY).rev()));
    let graph = noise(&order);
    let fresh = Model::untrained([Layer::linear(NOISY, 2).named("a")], &graph, 0).unwrap();
    let first = trained_at_chance(&fresh, &graph, memorising().seed(3));
    let second = trained_at_chance(&first, &graph, memorising().seed(4).split_seed(9));
    trained_at_chance(&second, &noise(&reversed), memorising().seed(5));
    trained_at_chance(&first, &noise(&order[..490]), memorising().seed(6));

    // Weights that have lost their record, as through torch's `load_state_dict`.
    let bare = first.state_dict().fold(wgnn::Weights::new(), |weights, (name, tensor)| weights.with(name, tensor));
    trained_at_chance(&Model::new([Layer::linear(NOISY, 2).named("a")], bare).unwrap(), &graph, memorising().seed(7));

    // From masks to a random split, and to masks that hold out what was learned.
    let half = |is_first: bool| Vec::from_iter((0..NOISY).map(|node| (node < NOISY / 2) == is_first));
    let mut masked =
        Trainer::new(&Device::cpu(), &fresh, &graph.clone().with_mask(Split::Train, &half(true)), memorising())
            .unwrap();
    masked.fit().unwrap();
    let masked = masked.model().unwrap();
    trained_at_chance(&masked, &graph, memorising());
    let refusal =
        Trainer::new(&Device::cpu(), &masked, &graph.clone().with_mask(Split::Test, &half(true)), memorising());
    assert!(refusal.unwrap_err().to_string().contains("trained on 250 of these test examples"));
    let mut corrected = graph.labels().unwrap().to_vec();
    corrected[0] ^= 1;
    let report = fitted(Trainer::new(&Device::cpu(), &masked, &graph.with_labels(&corrected), memorising()).unwrap());
    assert!(report.test.is_none() && report.scores_withheld.is_some());
}

#[test]
fn a_shuffled_batch_of_graphs_keeps_its_split() {
    let batch = |order: &[usize]| noise(order).with_batch(&Vec::from_iter(0..NOISY as u32)).unwrap();
    let layers = || [Layer::new("global_add_pool"), Layer::linear(NOISY, 2).named("a")];
    let graph = batch(&Vec::from_iter(0..NOISY));
    let first = trained_at_chance(&Model::untrained(layers(), &graph, 0).unwrap(), &graph, memorising());
    let bare = first.state_dict().fold(wgnn::Weights::new(), |weights, (name, tensor)| weights.with(name, tensor));
    trained_at_chance(
        &Model::new(layers(), bare).unwrap(),
        &batch(&Vec::from_iter((0..NOISY).rev())),
        memorising().seed(1),
    );
}

#[test]
fn the_command_keeps_the_record_and_gives_no_score_without_one() {
    let sandbox = Sandbox::new();
    noise(&Vec::from_iter(0..NOISY)).save(sandbox.path("noise.npz")).unwrap();
    let layer = serde_json::Value::from(Layer::linear(NOISY, 2).named("a"));
    let description = format!(r#"{{"format":1,"layers":[{layer}]}}"#);
    sandbox.write("model.json", &description);
    let line = |start: &str, output: &str| {
        format!(
            "train --graph noise.npz --device cpu --epochs 10 --lr 0.3 --model {start} --output {output}.safetensors"
        )
    };
    sandbox.text(&line("model.json --split-seed 5", "first"));
    for start in ["first.safetensors --seed 1", "model.json --weights first.safetensors --seed 2 --split-seed 2"] {
        let accuracy = sandbox.json(&line(start, "second"))["test_accuracy"].as_f64().unwrap();
        assert!(accuracy < 0.7, "{start}: {accuracy}");
    }

    // The same weights as wgnn wrote them before it kept records.
    let tensors = read_tensors(&sandbox.path("first.safetensors"));
    let views = tensors.iter().map(|(name, tensor)| {
        let bytes = bytemuck::cast_slice(tensor.as_slice().unwrap());
        (name, safetensors::tensor::TensorView::new(safetensors::Dtype::F32, tensor.shape().to_vec(), bytes).unwrap())
    });
    sandbox.write(
        "old.safetensors",
        safetensors::serialize(views, Some([("wgnn.model".to_owned(), description)].into())).unwrap(),
    );
    let output = sandbox.command(&line("old.safetensors --seed 1 --json", "third")).output().unwrap();
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&summary["test_accuracy"], &summary["validation"]), (&json!(null), &json!(null)));
    assert!(String::from_utf8_lossy(&output.stderr).contains("does not record which examples"));
    assert!(sandbox.json(&line("old.safetensors --split-seed 0", "third"))["test_accuracy"].is_number());
}
