//! Builds a GCN in Rust, and uses it to find two groups of friends from one known member of each.
//!
//!     cargo run --release --example classify_nodes [DEVICE]

use wgnn::ndarray::Array2;
use wgnn::{Device, Graph, Layer, Model, Session, Weights};

fn main() -> wgnn::Result<()> {
    // Two triangles, joined by one friendship. Messages flow one way, so each edge is given both ways.
    let friendships = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3)];
    let mut known = Array2::zeros((6, 2));
    known[[0, 0]] = 1.0;
    known[[5, 1]] = 1.0;
    let graph =
        Graph::from_edges(6, friendships.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]))?.with_features(&known)?;

    // With identity weights each layer only spreads the labels. A trained model comes from `Model::load`.
    let spread = |name| Layer::gcn(2, 2).named(name).option("bias", false);
    let weights = Weights::new().with("first.lin.weight", &Array2::eye(2)).with("second.lin.weight", &Array2::eye(2));
    let model = Model::new([spread("first"), spread("second")], weights)?;

    let device = Device::named(&std::env::args().nth(1).unwrap_or("auto".into()))?;
    let scores = Session::new(&device, &model)?.run(&graph)?;
    println!("on {}", device.name());
    for (node, row) in scores.rows().into_iter().enumerate() {
        println!("node {node} is in group {}", usize::from(row[1] > row[0]));
    }
    Ok(())
}
