//! Layers written in Rust, and random ones that hold the passes to the reference.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use wgnn::custom::Value;
use wgnn::ndarray::{Array, Array2, array};
use wgnn::{Device, Graph, Layer, Model, Reduce, Session, Weights};

use crate::support::{Sandbox, assert_close, devices, gpu, graph};

#[test]
fn a_custom_layer_runs_everywhere_and_survives_saving() {
    let (x, scale) = (Value::input(0), Value::parameter("scale", 2));
    let scores = (x.source() * x.target()).reduce_columns(Reduce::Sum, 1).call("log").edge_softmax();
    let layer = Layer::custom(&(1.0 - (scores * x.source()).reduce(Reduce::Sum) * scale / (Value::degree() + 2.0)));
    let built = Model::new([layer.named("own")], Weights::new().with("own.scale", &array![4.0, 8.0])).unwrap();
    let sandbox = Sandbox::new();
    built.save(sandbox.path("own.safetensors")).unwrap();
    // Node 2 weighs its neighbours 1 to 3, by their products with its own row.
    let graph = Graph::from_edges(3, [(1, 2), (0, 2)])
        .unwrap()
        .with_features(&array![[1.0, 0.0], [1.0, 2.0], [1.0, 1.0]])
        .unwrap();
    for device in devices() {
        let output =
            Session::new(&device, &Model::load(sandbox.path("own.safetensors")).unwrap()).unwrap().run(&graph).unwrap();
        assert_close(&output, &array![[1.0, 1.0], [1.0, 1.0], [0.0, -2.0]], 1e-5, &device.name());
    }
}

#[test]
fn a_custom_layers_mistakes_are_named() {
    let x = Value::input(0);
    for (output, cause) in [
        (&x + x.source(), "expected a row per node, found a row per edge"),
        (x.reduce(Reduce::Sum), "expected a row per edge"),
        (x.call("gamma"), "unknown function `gamma`"),
        (x.linear("lin", 2, 2), "`_0.lin.weight` of shape [2, 2] is missing"),
        (&x * f64::NAN, "expected a number"),
    ] {
        let message = Model::new([Layer::custom(&output)], Weights::new()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// A value, whether its rows are edges, and its width.
type Typed = (Value, bool, usize);

/// Applies operations that numbers choose, each to earlier values that numbers choose too.
struct Composer {
    values: Vec<Typed>,
    weights: Weights,
}

impl Composer {
    fn pick(&self, number: usize, fits: impl Fn(&Typed) -> bool) -> Option<Typed> {
        let fitting: Vec<_> = self.values.iter().rev().filter(|value| fits(value)).collect();
        // Mostly the latest, so that chains grow long.
        fitting
            .get(if number.is_multiple_of(2) { 0 } else { number / 2 % fitting.len().max(1) })
            .map(|&value| value.clone())
    }

    fn weight(&mut self, name: &str, shape: &[usize]) {
        let (salt, scale) = (self.values.len(), (shape[shape.len() - 1] as f32).sqrt());
        let values = (0..shape.iter().product()).map(|at: usize| ((7 * at + salt) as f32).sin() / scale);
        let tensor = Array::from_iter(values).into_shape_with_order(shape).unwrap();
        self.weights = self.weights.clone().with(&format!("_0.{name}"), &tensor);
    }

    fn step(&mut self, [kind, first, second, size]: [usize; 4]) -> Option<Typed> {
        let ((x, on_edges, width), name) = (self.pick(first, |_| true)?, format!("w{}", self.values.len()));
        let (reduce, to) =
            ([Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Sum][size % 4], [1, 2, 3, 4, 8, 12][size % 6]);
        Some(match kind {
            0..4 if on_edges => (x.reduce(reduce) * if reduce == Reduce::Sum { 0.05 } else { 1.0 }, false, width),
            0..2 => (x.source(), true, width),
            2..4 => (x.target(), true, width),
            4..7 => {
                let (y, _, own) =
                    self.pick(second | 1, |other| other.1 == on_edges && width.is_multiple_of(other.2))?;
                ([&x + &y, &x - &y, &x * &y][kind - 4].clone(), on_edges, width.max(own))
            }
            7..9 => {
                self.weight(&format!("{name}.weight"), &[to, width]);
                self.weight(&format!("{name}.bias"), &[to]);
                (x.linear(&name, width, to), on_edges, to)
            }
            9 => {
                let others: Vec<_> =
                    (0..=size % 7).filter_map(|at| self.pick(second + at, |other| other.1 == on_edges)).collect();
                let total = width + others.iter().map(|other| other.2).sum::<usize>();
                (Value::concat([x].into_iter().chain(others.into_iter().map(|other| other.0))), on_edges, total)
            }
            10 => (x.call(["tanh", "sigmoid", "relu"][size % 3]), on_edges, width),
            11 => {
                let columns: Vec<_> = (0..to).map(|at| (second + at / (1 + size % 2)) % width).collect();
                (x.apply(Layer::new("Columns").option("columns", columns)), on_edges, to)
            }
            12 => (
                x.reduce_columns(reduce, if width.is_multiple_of(to) { to } else { 1 }),
                on_edges,
                if width.is_multiple_of(to) { to } else { 1 },
            ),
            13 if on_edges => (x.edge_softmax(), true, width),
            _ => {
                self.weight(&name, &[width]);
                (x * Value::parameter(&name, width) + 0.5, on_edges, width)
            }
        })
        .filter(|value| value.2 <= 100)
    }
}

fn random_model(steps: &[[usize; 4]], edges: Option<Layer>) -> Model {
    let mut composer = Composer { values: vec![(Value::input(0), false, 6)], weights: Weights::new() };
    if edges.is_none() {
        composer.values.insert(0, (Value::input(1), true, 3));
    }
    for &step in steps {
        let value = composer.step(step);
        composer.values.extend(value);
    }
    let (last, on_edges, _) = composer.values.pop().unwrap();
    let layer = Layer::custom(&if on_edges && edges.is_some() { last.reduce(Reduce::Mean) } else { last });
    let layer = layer.named("_0").inputs(["x", "edge_attr"]).option("edges", edges.is_some().then_some("found"));
    Model::new(edges.map(|edges| edges.named("found").inputs(["pos"])).into_iter().chain([layer]), composer.weights)
        .unwrap()
}

fn assert_random_layers_match(device: &Device, cases: u32) {
    let graph = graph();
    let steps = prop::collection::vec([0..15usize, 0..40usize, 0..40usize, 0..84usize], 1..24);
    let searches =
        [None, None, Some(Layer::new("knn_graph").option("k", 3)), Some(Layer::new("radius_graph").option("r", 1.1))];
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(steps in steps, edges in prop::sample::select(searches.to_vec()))| {
        let mut session = Session::new(device, &random_model(&steps, edges)).unwrap();
        let output: Array2<f32> = session.run(&graph).unwrap();
        session.verify(&graph, output.view()).unwrap();
    });
}

#[test]
fn random_layers_match_the_reference_on_the_cpu() {
    assert_random_layers_match(&Device::cpu(), 3000);
}

#[test]
fn random_layers_match_the_reference_on_an_adapter() {
    assert_random_layers_match(&gpu(), 20);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn many_random_layers_match_the_reference_on_an_adapter() {
    assert_random_layers_match(&gpu(), 200);
}
