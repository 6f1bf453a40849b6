//! Link training: the user's own pairs and split, bipartite graphs, and held-out edges that must not leak.

use serde_json::json;
use wgnn::ndarray::Array2;
use wgnn::unstable::Random;
use wgnn::{Batches, Device, Graph, Layer, Loss, Model, Report, Trainer, Training, Weights};

use crate::support::{Sandbox, npy, npz};
use crate::training_support::{fitted, trainer};

const NODES: usize = 300;

type Pair = (u32, u32);

fn index(pairs: &[Pair]) -> Vec<u8> {
    let ends = pairs.iter().map(|pair| pair.0).chain(pairs.iter().map(|pair| pair.1));
    npy(&[2, pairs.len() as u64], &Vec::from_iter(ends.map(i64::from)))
}

fn column(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let values = Vec::from_iter(values);
    npy(&[values.len() as u64], &values)
}

/// Distinct pairs, with the lesser node first.
fn random_pairs(count: usize) -> Vec<Pair> {
    let mut all = Vec::from_iter((0..NODES as u32).flat_map(|a| (a + 1..NODES as u32).map(move |b| (a, b))));
    Random::new(5).shuffle(&mut all);
    all.truncate(count);
    all
}

fn reversed(pairs: &[Pair]) -> Vec<Pair> {
    pairs.iter().map(|&(a, b)| (b, a)).collect()
}

fn embedding() -> Layer {
    Layer::new("Embedding").option("num_embeddings", NODES).option("embedding_dim", 16)
}

fn sizes(report: &Report) -> [usize; 3] {
    [&report.train, &report.validation, &report.test].map(|scores| scores.as_ref().map_or(0, |scores| scores.examples))
}

#[test]
fn labelled_pairs_are_learned_as_given_and_are_not_split_again() {
    let pairs = random_pairs(700);
    let halves = |count: usize| column((0..count).map(|pair| f32::from(2 * pair < count)));
    let run = |mut arrays: Vec<(&str, Vec<u8>)>, batches: Batches| {
        let edges = [&pairs[..200], &reversed(&pairs[..200])].concat();
        arrays.extend([("num_nodes", npy(&[], &[NODES as i64])), ("edge_index", index(&edges))]);
        // A copy that wgnn writes keeps all of it.
        let (sandbox, graph) = (Sandbox::new(), Graph::from_bytes(&npz(&arrays)).unwrap());
        graph.save(sandbox.path("copy.npz")).unwrap();
        let training = Training::new().links("edge_index").epochs(40).learning_rate(0.1).batches(batches);
        fitted(trainer(&Device::cpu(), [embedding()], &Graph::load(sandbox.path("copy.npz")).unwrap(), training))
    };
    let training = || vec![("edge_label_index", index(&pairs[..400])), ("edge_label", halves(400))];
    let report = run(training(), Batches::new());
    assert_eq!((sizes(&report), report.train.unwrap().accuracy), ([400, 0, 0], Some(1.0)));

    let held_out = vec![
        ("val_edge_label_index", index(&pairs[400..460])),
        ("val_edge_label", halves(60)),
        ("test_pos_edge_index", index(&pairs[460..500])),
        ("test_neg_edge_index", index(&pairs[500..700])),
    ];
    for batches in [Batches::new(), Batches::new().size(200).fan_out([2])] {
        assert_eq!(sizes(&run([training(), held_out.clone()].concat(), batches)), [400, 60, 240]);
    }
    let mask = ("test_mask", column((0..400).map(|pair| f32::from(pair % 4 == 0))));
    assert_eq!(sizes(&run([training(), vec![mask]].concat(), Batches::new())), [300, 0, 100]);

    // Positives alone get negatives, and an edge that is held out is not trained on.
    assert_eq!(sizes(&run(vec![("test_edge_index", index(&reversed(&pairs[..30])))], Batches::new())), [340, 0, 60]);

    let ratings = column((0..350).map(|pair| (1 + pair % 5) as f32));
    let report = run(vec![("edge_label_index", index(&pairs[..350])), ("edge_label", ratings)], Batches::new());
    assert_eq!((report.loss, sizes(&report)), (Loss::MeanSquaredError, [350, 0, 0]));

    let short = npz(&[
        ("num_nodes", npy(&[], &[NODES as i64])),
        ("edge_index", index(&pairs)),
        ("edge_label_index", index(&pairs[..9])),
        ("edge_label", halves(8)),
    ]);
    let graph = Graph::from_bytes(&short).unwrap();
    let model = Model::untrained([embedding()], &graph, 0).unwrap();
    let cause = Trainer::new(&Device::cpu(), &model, &graph, Training::new().links("edge_index")).unwrap_err();
    assert!(cause.to_string().contains("expected 9 rows, one per pair"), "{cause}");
}

#[test]
fn no_copy_of_a_held_out_edge_stays_in_the_graph() {
    // Each node's output is its own column plus those of its sources, so a pair scores above zero if an edge joins it.
    let pairs = random_pairs(150);
    let eye = Array2::<f32>::eye(NODES);
    let weights = || Weights::new().with("a.lin_l.weight", &eye).with("a.lin_r.weight", &eye);
    let sage = Layer::sage(NODES, NODES).named("a").option("bias", false);
    let partly = [&pairs[..], &reversed(&pairs[5..])].concat();
    let with_edges = |edges: &[Pair]| Graph::from_edges(NODES, edges.to_vec()).unwrap().with_features(&eye).unwrap();
    let other_list =
        with_edges(&pairs).with_edges("edge_back_index", [reversed(&pairs), vec![(0, 0)]].concat()).unwrap();
    for (graph, layer) in [(with_edges(&partly), sage.clone()), (other_list, sage.option("edges", "edge_back_index"))] {
        let model = Model::new([layer], weights()).unwrap();
        let report = fitted(
            Trainer::new(&Device::cpu(), &model, &graph, Training::new().links("edge_index").epochs(0)).unwrap(),
        );
        assert!(
            report.train.unwrap().roc_auc > Some(0.95) && report.test.as_ref().unwrap().roc_auc < Some(0.6),
            "{:?}",
            report.test
        );
    }
}

#[test]
fn further_training_on_edges_in_another_order_keeps_the_split() {
    let mut pairs = random_pairs(1200);
    let training = || Training::new().links("edge_index").epochs(60).learning_rate(0.1);
    let graph = Graph::from_edges(NODES, pairs.clone()).unwrap();
    let mut first = trainer(&Device::cpu(), [embedding()], &graph, training());
    first.fit().unwrap();
    pairs.reverse();
    let (graph, further) = (Graph::from_edges(NODES, pairs).unwrap(), training().epochs(1).seed(1).split_seed(1));
    let report = fitted(Trainer::new(&Device::cpu(), &first.model().unwrap(), &graph, further).unwrap());
    assert!(
        report.train.unwrap().roc_auc > Some(0.85) && report.test.as_ref().unwrap().roc_auc < Some(0.62),
        "{:?}",
        report.test
    );
}

#[test]
fn negatives_in_a_batch_come_from_the_same_graph() {
    // The features say only which graph a node is in, so they cannot tell an edge from another pair of that graph.
    let ring = |number: usize| {
        let x = Array2::from_shape_fn((12, 20), |(_, column)| f32::from(column == number));
        Graph::from_edges(12, (0..12).map(|node| (node, (node + 1) % 12))).unwrap().with_features(&x).unwrap()
    };
    let graph = Graph::batch_of(&Vec::from_iter((0..20).map(ring))).unwrap();
    let model = Model::new(
        [Layer::linear(20, 20).named("a").option("bias", false)],
        Weights::new().with("a.weight", &Array2::eye(20)),
    );
    let trainer = Trainer::new(&Device::cpu(), &model.unwrap(), &graph, Training::new().links("edge_index").epochs(0));
    assert_eq!(fitted(trainer.unwrap()).test.unwrap().roc_auc, Some(0.5));
}

#[test]
fn a_bipartite_graph_without_features_trains_with_no_further_flag() {
    let (users, items, mut random) = (120, 80, Random::new(6));
    let ratings = Vec::from_iter((0..20 * users).map(|at| (at % users, (4 * random.below(20)) as u32 + at % 4)));
    let arrays =
        [("edge_index.user.to.item", index(&ratings)), ("edge_index.item.rev_to.user", index(&reversed(&ratings)))];
    let conv = json!({"type": "SAGEConv", "in_channels": 16, "out_channels": 16});
    let layers = json!([
        {"name": "users", "type": "Embedding", "node_type": "user", "num_embeddings": users, "embedding_dim": 16},
        {"name": "items", "type": "Embedding", "node_type": "item", "num_embeddings": items, "embedding_dim": 16},
        {"name": "conv", "type": "HeteroConv", "inputs": [{"user": "users", "item": "items"}], "convs": [
            {"edge_type": ["user", "to", "item"], "conv": conv},
            {"edge_type": ["item", "rev_to", "user"], "conv": conv}]}]);
    let sandbox = Sandbox::new();
    sandbox.write("ratings.npz", npz(&arrays));
    sandbox.write("model.json", json!({"format": 1, "layers": layers}).to_string());
    let line = "train --model model.json --graph ratings.npz --output out.safetensors --links --epochs 40";
    for flags in ["--device cpu", "--device cpu --fan-out 10", "--devices cpu,cpu --strategy graph"] {
        let area = sandbox.json(&format!("{line} {flags}"))["test"]["roc_auc"].as_f64().unwrap();
        assert!(area > 0.85, "{flags}: {area}");
    }
}
