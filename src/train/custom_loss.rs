//! A loss of the user's own: a layer without weights, whose inputs are the examples' outputs and their targets.

use ndarray::Array2;

use super::targets::Targets;
use crate::error::{Place, Result, ensure, error};
use crate::graph::Graph;
use crate::ir::{Leaf, Node, Op, Program, Rows, Value};
use crate::matrix::Matrix;
use crate::nn::Layer;
use crate::reference;

const FIELDS: [&str; 2] = ["x", "targets"];

pub struct CustomLoss {
    /// Computes the terms from [`FIELDS`], on a graph that has a node for each example.
    scoring: Program,
}

impl CustomLoss {
    pub fn new(layer: &Layer, targets: &Targets) -> Result<Self> {
        Self::checked(layer, targets).at("the custom loss")
    }

    fn checked(layer: &Layer, targets: &Targets) -> Result<Self> {
        let (mut scoring, width) = (Program::default(), targets.width());
        let inputs = FIELDS.map(|name| scoring.input(name, Rows::Nodes, width));
        let terms = layer.write_without_weights(&mut scoring, &inputs)?;
        let scoring = scoring.keeping(&[terms]);
        let fields = Vec::from_iter(scoring.nodes.iter().filter_map(|node| match &node.op {
            Op::Leaf(Leaf::Input(field)) => Some(field.as_str()),
            _ => None,
        }));
        if let Some(other) = fields.iter().find(|field| !FIELDS.contains(field)) {
            return Err(error!(
                Input,
                "its inputs are the output, `$0`, and the targets, `$1`, and it reads `{other}`"
            ));
        }
        ensure!(fields.contains(&FIELDS[0]), "it does not read input 0, which is the model's output");
        // Otherwise its value would depend on how the examples are dealt into batches and among devices.
        let is_by_row = scoring.nodes.iter().all(|node| match &node.op {
            Op::Leaf(leaf) => matches!(leaf, Leaf::Input(_) | Leaf::Constant(_)),
            op => node.rows == Rows::Nodes && op.graph().is_none() && !matches!(op, Op::Gather(..)),
        });
        ensure!(is_by_row, "it must compute each example's row from that example's output and targets alone");
        let found = scoring[scoring.output(0)].width;
        ensure!(found == width || found == 1, "expected one column or the output's {width}, found {found}");
        ensure!(
            found == width || !targets.has_partly_known_rows(),
            "some targets are unknown, so it must keep the output's {width} columns, of which only the known ones count"
        );
        Ok(Self { scoring })
    }

    /// Appends its operations, and returns the terms whose mean is the loss.
    pub fn write(&self, program: &mut Program, scores: Value, truth: Value) -> Value {
        let mut renamed: Vec<Value> = Vec::new();
        for node in &self.scoring.nodes {
            renamed.push(match &node.op {
                Op::Leaf(Leaf::Input(field)) if field == FIELDS[0] => scores,
                Op::Leaf(Leaf::Input(_)) => truth,
                _ => {
                    let rows = if node.rows == Rows::Nodes { Rows::Chosen } else { node.rows.clone() };
                    let mut node = Node { rows, layer: program.layer.clone(), ..node.clone() };
                    node.operands_mut().into_iter().for_each(|value| *value = renamed[value.0]);
                    program.nodes.push(node);
                    program.last()
                }
            });
        }
        renamed[self.scoring.output(0).0]
    }

    /// Returns those terms for rows on the host. An unknown target is given as 0, as in training.
    pub fn terms(&self, scores: &[f32], truth: &[f32], width: usize) -> Result<Array2<f64>> {
        let rows = scores.len() / width;
        let mut graph = Graph::from_edges(rows, [])?;
        let known_or_zero = |at: usize| if truth[at].is_nan() { 0.0 } else { truth[at] };
        graph.set_field(FIELDS[0], Matrix::from_fn(rows, width, |row, column| scores[row * width + column])?.into());
        graph.set_field(
            FIELDS[1],
            Matrix::from_fn(rows, width, |row, column| known_or_zero(row * width + column))?.into(),
        );
        Ok(reference::run(&self.scoring, &graph)?.swap_remove(0))
    }
}
