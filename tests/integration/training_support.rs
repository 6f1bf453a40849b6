//! The graph, the layers and the helpers that the tests of training share.

use std::collections::BTreeMap;

use wgnn::ndarray::{Array2, ArrayD};
use wgnn::unstable::Random;
use wgnn::{Device, Graph, Layer, Model, Report, Trainer, Training};

pub const NODES: usize = 600;

pub fn class_of(node: usize) -> usize {
    node % 3
}

/// Three communities, whose features are too noisy to tell a node's without its neighbours.
pub fn communities() -> Graph {
    let mut random = Random::new(1);
    let pairs = (0..6 * NODES).map(|edge| (edge % NODES, (edge + 3 * (1 + random.below(8))) % NODES));
    let edges: Vec<_> = pairs.flat_map(|(a, b)| [(a as u32, b as u32), (b as u32, a as u32)]).collect();
    let x = Array2::from_shape_fn((NODES, 6), |(node, column)| f32::from(column == class_of(node)) + random.normal());
    let labels = Vec::from_iter((0..NODES).map(|node| class_of(node) as i64));
    Graph::from_edges(NODES, edges).unwrap().with_features(&x).unwrap().with_labels(&labels)
}

pub fn dropout(chance: f64) -> Layer {
    Layer::new("Dropout").option("p", chance)
}

/// It has everything that training must carry from step to step.
pub fn layers(width: usize) -> [Layer; 5] {
    let norm = Layer::new("BatchNorm1d").named("norm").option("num_features", 8);
    [
        Layer::gat(6, 4).option("heads", 2).option("dropout", 0.2),
        norm,
        Layer::new("ReLU"),
        dropout(0.2),
        Layer::sage(8, width),
    ]
}

pub fn trainer(device: &Device, layers: impl IntoIterator<Item = Layer>, graph: &Graph, training: Training) -> Trainer {
    Trainer::new(device, &Model::untrained(layers, graph, 0).unwrap(), graph, training).unwrap()
}

pub fn fitted(mut trainer: Trainer) -> Report {
    trainer.fit().unwrap();
    trainer.report().unwrap()
}

pub fn weights(trainer: &Trainer) -> BTreeMap<String, ArrayD<f32>> {
    trainer.model().unwrap().state_dict().map(|(name, tensor)| (name.to_owned(), tensor.to_owned())).collect()
}
