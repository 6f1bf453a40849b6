//! The built-in models, with seeded weights and inputs.

use ndarray::Array2;

use crate::error::{Result, error};
use crate::graph::{Graph, Split};
use crate::nn::{Layer, Model};
use crate::random::Random;

const RELATIONS: usize = 16;

fn perceptron(inputs: usize, width: usize) -> [Layer; 3] {
    [Layer::linear(inputs, width), Layer::new("ReLU"), Layer::linear(width, width)]
}

/// Two interaction blocks with LayerNorm, after Pfaff et al. 2021.
fn mesh(width: usize) -> Vec<Layer> {
    let (mut layers, mut nodes, mut edges) = (Vec::new(), "x".to_owned(), None::<String>);
    for block in 0..2 {
        let name = |part: &str| format!("{part}{block}");
        let update = |layers: &mut Vec<Layer>, inputs: &[&str], earlier: Option<&str>, result: &str| {
            let (change, norm) =
                (format!("{result}_change"), Layer::new("LayerNorm").option("normalized_shape", width));
            layers.push(Layer::new("Concat").inputs(inputs.iter().copied()));
            layers.extend(perceptron(inputs.len() * width, width));
            layers.push(norm.named(earlier.map_or(result, |_| &change)));
            layers.extend(earlier.map(|earlier| Layer::new("Add").inputs([earlier, &change]).named(result)));
        };
        let ends = ["source", "target"].map(name);
        for (side, end) in ["source", "target"].into_iter().zip(&ends) {
            layers.push(Layer::new("Gather").option("side", side).inputs([&*nodes]).named(end));
        }
        let inputs = Vec::from_iter(ends.iter().chain(&edges).map(String::as_str));
        update(&mut layers, &inputs, edges.as_deref(), &name("edges"));
        layers.push(Layer::new("Scatter").option("reduce", "sum").named(&name("sums")));
        update(&mut layers, &[&nodes, &name("sums")], Some(&nodes), &name("nodes"));
        (nodes, edges) = (name("nodes"), Some(name("edges")));
    }
    layers.push(Layer::linear(width, 3));
    layers
}

fn layers(name: &str, width: usize) -> Result<Vec<Layer>> {
    let relu = Layer::new("ReLU");
    let twice = |conv: Layer| vec![conv.clone(), relu.clone(), conv];
    Ok(match name {
        "gcn" => twice(Layer::gcn(width, width)),
        "sage" => twice(Layer::sage(width, width)),
        "gat" => twice(Layer::gat(width, width / 4).option("heads", 4)),
        "rgcn" => {
            let conv = Layer::new("RGCNConv").option("in_channels", width).option("out_channels", width);
            let conv = conv.option("num_relations", RELATIONS);
            vec![conv.clone().inputs(["x", "edge_type"]), relu.named("hidden"), conv.inputs(["hidden", "edge_type"])]
        }
        "mesh" => mesh(width),
        "molecules" => {
            let blocks = (0..3).flat_map(|_| [Layer::gin(perceptron(width, width)), relu.clone()]);
            blocks.chain([Layer::new("global_mean_pool"), Layer::linear(width, 1)]).collect()
        }
        _ => return Err(error!(Internal, "there is no built-in model `{name}`")),
    })
}

/// Returns the model, and `graph` with all that it needs to run and to train.
pub fn built_in(name: &str, width: usize, mut graph: Graph) -> Result<(Model, Graph)> {
    let (nodes, mut random) = (graph.num_nodes(), Random::new(1));
    graph = graph.with_matrix("x", random.matrix(nodes, width, -1.0, 1.0)?)?;
    if name == "rgcn" {
        let relations = Array2::from_shape_simple_fn((graph.num_edges(), 1), || random.below(RELATIONS) as f32);
        graph = graph.with_field("edge_type", &relations)?;
    }
    let labels = Vec::from_iter((0..nodes).map(|node| (node % width) as i64));
    let graph = graph.with_labels(&labels).with_mask(Split::Train, &vec![true; nodes]);
    Ok((Model::untrained(layers(name, width)?, &graph, 1)?, graph))
}
