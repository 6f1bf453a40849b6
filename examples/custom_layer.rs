//! A layer of one's own, with no shader: it takes the noise out of readings on a grid of sensors, and keeps a sharp step.
//!
//!     cargo run --release --example custom_layer [DEVICE]

use wgnn::custom::Value;
use wgnn::ndarray::{Array2, array};
use wgnn::{Device, Graph, Layer, Model, Session, Weights};

const SIDE: usize = 100;

/// Moves each reading towards its neighbours', and the less so the more they differ.
fn edge_preserving_filter() -> Layer {
    let x = Value::input(0);
    let difference = x.source() - x.target();
    let trust = (0.0 - difference.call("square") * Value::parameter("sharpness", 1)).call("exp");
    // The passes make one kernel of this, which stores nothing per edge.
    Layer::custom(&(&x + (trust * difference).reduce(wgnn::Reduce::Sum) / (Value::degree() + 1.0)))
}

fn main() -> wgnn::Result<()> {
    let truth = Array2::from_shape_fn((SIDE * SIDE, 1), |(node, _)| f32::from(node % SIDE < SIDE / 2));
    let noise = Array2::from_shape_fn(truth.dim(), |(node, _)| 0.15 * ((node * node) as f64).sin() as f32);
    let graph = Graph::generate(&format!("grid:nodes={}", SIDE * SIDE))?.with_features(&(&truth + &noise))?;

    // The rounds share their one weight.
    let rounds = vec![edge_preserving_filter().option("weights", "filter"); 10];
    let model = Model::new(rounds, Weights::new().with("filter.sharpness", &array![10.0]))?;

    let device = Device::named(&std::env::args().nth(1).unwrap_or("auto".into()))?;
    let mut session = Session::new(&device, &model)?;
    let filtered = session.run(&graph)?;
    session.verify(&graph, filtered.view())?;

    let spread = |errors: Array2<f32>| errors.pow2().mean().unwrap_or(0.0).sqrt();
    println!("on {}, the error falls from {:.3} to {:.3}", device.name(), spread(noise), spread(filtered - truth));
    Ok(())
}
