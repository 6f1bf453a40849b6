//! Gradients of a model's output, with no optimiser.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ndarray::{Array2, ArrayD, ArrayView2, aview1};

use super::examples::Batch;
use super::objective::{chosen_rows, weighted_sum};
use super::program::{BoundBatch, Extended, Objective};
use super::readout::output_named;
use super::state::TrainState;
use super::step::{Blueprint, Choices, Step};
use crate::device::Device;
use crate::error::{Place, Result, ensure, error, overflow};
use crate::graph::Graph;
use crate::ir::{Expr, Leaf, Op, Program, Rows, Slot};
use crate::matrix::Matrix;
use crate::nn::{Learning, Model};
use crate::passes::{Topology, differentiate};
use crate::session::{Options, Session};

/// Takes gradients of a model as a [`Session`](crate::Session) runs it: with no dropout, and with running statistics.
///
/// A later graph with the same fields keeps the plan.
///
/// ```no_run
/// # use wgnn::{Device, Differentiator, Graph, Model};
/// # let (model, molecule) = (Model::load("energy.safetensors")?, Graph::load("molecule.npz")?);
/// let mut field = Differentiator::new(&Device::auto()?, &model).by_weights(false).by_input("pos");
/// let gradients = field.run(&molecule)?;
/// let (energy, forces) = (gradients.output.sum(), -&gradients.inputs["pos"]);
/// # Ok::<(), wgnn::Error>(())
/// ```
pub struct Differentiator {
    device: Device,
    model: Model,
    options: Options,
    by_weights: bool,
    /// By their stored names.
    inputs: BTreeSet<String>,
    /// The name under which each of those was asked for.
    given_names: BTreeMap<String, String>,
    output: Option<String>,
    compiled: Option<Box<Compiled>>,
}

/// What a [`Differentiator`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gradients {
    /// The model's output.
    pub output: Array2<f32>,
    /// By each parameter, under PyG's name and in its shape. One that the output does not depend on has zeros.
    pub weights: BTreeMap<String, ArrayD<f32>>,
    /// By each field that was asked for, in its shape.
    pub inputs: BTreeMap<String, Array2<f32>>,
    /// The most that was held on the device at once.
    pub peak_bytes: u64,
}

struct Compiled {
    state: TrainState,
    step: Step,
    /// A graph that it serves.
    graph: Graph,
    /// The rows and the width of the model's output.
    shape: (Rows, usize),
    /// What each output after the first is the gradient by.
    leaves: Vec<(Op, Rows)>,
}

impl Differentiator {
    /// By the weights, and by no input.
    pub fn new(device: &Device, model: &Model) -> Self {
        let (device, model) = (device.clone(), model.clone());
        Self {
            device,
            model,
            options: Options::new(),
            by_weights: true,
            inputs: BTreeSet::new(),
            given_names: BTreeMap::new(),
            output: None,
            compiled: None,
        }
    }

    /// Whether gradients by the weights are wanted. Without them it is faster.
    pub fn by_weights(self, by_weights: bool) -> Self {
        Self { by_weights, compiled: None, ..self }
    }

    /// Also by this field of the graph, such as `x`, `pos` or `edge_weight`.
    pub fn by_input(mut self, field: &str) -> Self {
        let stored = self.model.field_name(field).to_owned();
        self.inputs.insert(stored.clone());
        self.given_names.insert(stored, field.to_owned());
        Self { compiled: None, ..self }
    }

    /// For a model with several outputs, the one that is meant.
    pub fn output(self, name: &str) -> Self {
        Self { output: Some(self.model.output_name(name).to_owned()), compiled: None, ..self }
    }

    /// As [`Training::options`](crate::Training::options).
    pub fn options(self, options: Options) -> Self {
        let sharing = options.sharing.clone().for_one_pass();
        Self { options: options.sharing(sharing), compiled: None, ..self }
    }

    /// The gradients of the sum of the output.
    pub fn run(&mut self, graph: &Graph) -> Result<Gradients> {
        self.run_on(graph, None)
    }

    /// The gradients of the sum of the output times `upstream`, which has its shape. It is torch's `grad_outputs`.
    pub fn run_weighted(&mut self, graph: &Graph, upstream: ArrayView2<f32>) -> Result<Gradients> {
        self.run_on(graph, Some(upstream))
    }

    fn run_on(&mut self, graph: &Graph, upstream: Option<ArrayView2<f32>>) -> Result<Gradients> {
        let mut gradients = self.run_matched(&*self.model.matched(graph)?, upstream)?;
        graph.check_files_unchanged()?;
        for (field, gradient) in std::mem::take(&mut gradients.inputs) {
            let gradient = self.model.in_given_columns(graph, &field, gradient)?;
            gradients.inputs.insert(self.given_names.get(&field).cloned().unwrap_or(field), gradient);
        }
        Ok(gradients)
    }

    fn run_matched(&mut self, graph: &Graph, upstream: Option<ArrayView2<f32>>) -> Result<Gradients> {
        self.device.check_process()?;
        self.model.check_graph(graph)?;
        let (mut compiled, batch) = match self.compiled.take().filter(|compiled| compiled.graph.has_parts_of(graph)) {
            Some(compiled) => {
                let batch = compiled.step.first_program().bind(self.posed(graph, &compiled.shape, upstream)?, None)?;
                (compiled, batch.into())
            }
            None => self.compile(graph, upstream)?,
        };
        compiled.step.run(&batch, &mut compiled.state, None, None)?;
        let gradients = compiled.read(graph, &self.inputs);
        self.compiled = Some(compiled);
        gradients
    }

    fn posed(&self, graph: &Graph, (rows, width): &(Rows, usize), upstream: Option<ArrayView2<f32>>) -> Result<Graph> {
        // How many rows a selection has shows only once the model has run up to it.
        let count = Topology::new(graph).rows(rows).or_else(|cause| match self.model.may_have_steps() {
            true => Topology::new(&Session::new(&self.device, &self.model)?.with_read_backs(graph)?).rows(rows),
            false => Err(cause),
        });
        posed(graph, (count?, *width), upstream)
    }

    fn compile(&self, graph: &Graph, upstream: Option<ArrayView2<f32>>) -> Result<(Box<Compiled>, Arc<BoundBatch>)> {
        self.inputs.iter().try_for_each(|name| graph.stored_field(name).map(drop))?;
        let (program, names) = self.model.program(graph)?;
        let position = output_named(&names, self.output.as_deref())?;
        let shape = (program[program.output(position)].rows.clone(), program[program.output(position)].width);
        let blueprint = Blueprint {
            model: &self.model,
            learning: Learning { is_frozen: !self.by_weights, inputs: self.inputs.clone(), ..Learning::default() },
            graph: &self.posed(graph, &shape, upstream)?,
            features: None,
            choices: &Choices::default(),
            tuning: None,
        };
        let (mut state, objective) =
            (TrainState::new(&self.device, &self.options)?, Differentiate { position, leaves: RefCell::default() });
        let (step, _, batch) = Step::new(&mut state, &objective, blueprint)?;
        Ok((Compiled { state, step, graph: graph.clone(), shape, leaves: objective.leaves.take() }.into(), batch))
    }
}

/// Its outputs are the model's output at `position`, and then the gradients of that output's weighted sum.
struct Differentiate {
    position: usize,
    /// As in [`Compiled`], once the backward pass has been written.
    leaves: RefCell<Vec<(Op, Rows)>>,
}

impl Objective for Differentiate {
    const HAS_GRADIENTS: bool = true;

    fn outputs(&self, mut program: Program, _: &Learning) -> Program {
        let output = program.output(self.position);
        let rows = chosen_rows(&mut program, output);
        let sum = weighted_sum(&mut program, rows);
        program.keeping(&[rows, sum])
    }

    fn backward(&self, mut program: Program, learning: &Learning, is_plain: bool) -> Result<Extended> {
        let is_wanted = |op: &Op| {
            matches!(op, Op::Leaf(Leaf::State(Slot::Parameter(_))))
                || matches!(op, Op::Leaf(Leaf::Input(name)) if learning.inputs.contains(name))
        };
        let (mut outputs, sum) = (vec![program.output(0)], program.output(1));
        for (leaf, gradient) in differentiate(&mut program, sum, is_wanted, is_plain)? {
            self.leaves.borrow_mut().push((program[leaf].op.clone(), program[leaf].rows.clone()));
            outputs.push(program.map(gradient, &[], Expr::Operand(0)));
        }
        Ok(Extended { program: program.keeping(&outputs), carried: Vec::new() })
    }
}

fn posed(graph: &Graph, shape: (usize, usize), upstream: Option<ArrayView2<f32>>) -> Result<Graph> {
    let (found, width) = (upstream.map_or(shape, |upstream| upstream.dim()), shape.1);
    ensure!(found == shape, "upstream: expected the output's {} × {width}, found {} × {}", shape.0, found.0, found.1);
    let truth = upstream.map_or_else(|| Matrix::from_fn(shape.0, shape.1, |_, _| 1.0), Matrix::from_view)?;
    truth.check_finite().at("upstream")?;
    Batch { graph: graph.clone(), chosen: (0..shape.0 as u32).collect(), truth: truth.into(), weight_of_known: None }
        .posed()
}

impl Compiled {
    fn read(&self, graph: &Graph, wanted: &BTreeSet<String>) -> Result<Gradients> {
        let output_at = |position| self.step.with_output(position, |output| output.rows_at(0..output.rows()));
        let (output, forms) = (output_at(0)?, &self.state.forms);
        output.first_beyond(f32::MAX).map_or(Ok(()), |(row, column, value)| Err(overflow(value, row, column)))?;
        let (mut weights, mut inputs) = (BTreeMap::new(), BTreeMap::new());
        for (slot, form) in forms {
            if let Slot::Parameter(name) = slot {
                weights.insert(name.to_string(), ArrayD::zeros(&form.shape[..]));
            }
        }
        for name in wanted {
            let values = &graph.stored_field(name)?.values;
            inputs.insert(name.clone(), Array2::zeros((values.rows(), values.width())));
        }
        for (position, (leaf, rows)) in self.leaves.iter().enumerate() {
            let gradient = output_at(1 + position)?;
            let finite = |name: &str| match gradient.first_beyond(f32::MAX) {
                Some((.., value)) => Err(error!(Numeric, "the gradient by `{name}` is {value} on this graph")),
                None => Ok(()),
            };
            match leaf {
                Op::Leaf(Leaf::State(slot @ Slot::Parameter(name))) => {
                    let (values, sum) =
                        (finite(name).map(|()| forms[slot].tensor(&gradient).values)?, weights.get_mut(&**name));
                    sum.into_iter().flatten().zip(values).for_each(|(sum, value)| *sum += value);
                }
                Op::Leaf(Leaf::Input(name)) => {
                    let order = finite(name).and_then(|()| Topology::new(graph).given_order(rows))?;
                    // The reference never sorts its edges.
                    let order = order.filter(|_| !self.state.device.is_reference());
                    let Some(sum) = inputs.get_mut(name) else { continue };
                    for row in 0..gradient.rows() {
                        let given = order.as_ref().map_or(row, |order| order[row] as usize);
                        sum.row_mut(given).scaled_add(1.0, &aview1(gradient.row(row)));
                    }
                }
                _ => (),
            }
        }
        Ok(Gradients {
            output: output.to_array(),
            weights,
            inputs,
            peak_bytes: self.step.peak_bytes + self.state.states.bytes(),
        })
    }
}

impl std::fmt::Debug for Differentiator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Differentiator")
            .field("device", &self.device)
            .field("inputs", &self.inputs)
            .finish_non_exhaustive()
    }
}
