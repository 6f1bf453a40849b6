//! The program of a step, and how each batch is bound to it.

use std::sync::Arc;

use super::Training;
use super::clipping::clip;
use super::examples::Examples;
use super::loader::Features;
use super::objective::{Head, chosen_rows, mean_loss};
use super::state::TrainState;
use super::update::update;
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::graph::Graph;
use crate::ir::{Expr, Leaf, Op, Program, Rows, Slot, Transfer, Value};
use crate::nn::Learning;
use crate::passes::{Bound, Shared, Topology, TopologyCache, differentiate};
use crate::plan::{Lowered, Precision};
use crate::runtime::Code;
use crate::session::{Lowering, Reads};

/// Turns a model's program into a step's.
pub trait Objective {
    const HAS_GRADIENTS: bool;

    /// Replaces the model's outputs by those that are wanted. It runs before the passes.
    fn outputs(&self, program: Program, learning: &Learning) -> Program;

    /// Adds the backward pass. It runs once the forward pass is in its cheapest order. `is_plain` asks for the gradient
    /// rules that the reference has.
    fn backward(&self, program: Program, _learning: &Learning, _is_plain: bool) -> Result<Extended> {
        Ok(Extended { program, carried: Vec::new() })
    }
}

pub struct Extended {
    pub program: Program,
    /// The states that its last outputs replace.
    pub carried: Vec<Slot>,
}

/// Returns the scores of a batch's examples, before the activation that the loss would undo.
fn scores(program: &mut Program, examples: &Examples) -> Value {
    let output = examples.readout.value(program);
    let (_, scores) = Head::of(program, output, examples.criterion.reported_loss());
    program.layer = "loss".into();
    chosen_rows(program, scores)
}

/// Its first output is the loss, and it updates the weights and the running statistics.
pub struct Train<'a> {
    pub examples: &'a Examples,
    pub training: &'a Training,
    /// Whether it sends each gradient, and updates the weights with what it receives in its place.
    pub all_reduces: bool,
}

impl Objective for Train<'_> {
    const HAS_GRADIENTS: bool = true;

    fn outputs(&self, mut program: Program, learning: &Learning) -> Program {
        let scores = scores(&mut program, self.examples);
        let loss = mean_loss(&mut program, scores, &self.examples.criterion, self.examples.weighs_entries());
        program.keeping(&Vec::from_iter([loss].into_iter().chain(learning.updates.values().copied())))
    }

    fn backward(&self, mut program: Program, learning: &Learning, is_plain: bool) -> Result<Extended> {
        let (mut outputs, mut carried) = (program.outputs(), Vec::from_iter(learning.updates.keys().cloned()));
        let is_parameter = |op: &Op| matches!(op, Op::Leaf(Leaf::State(Slot::Parameter(_))));
        let mut gradients = differentiate(&mut program, outputs[0], is_parameter, is_plain)?;
        ensure!(!gradients.is_empty(), "the output depends on no weight that can be learned");
        if self.all_reduces {
            program.layer = "all-reduce".into();
            for (exchange, &(_, gradient)) in gradients.iter().enumerate() {
                let send = Op::Transfer(Transfer::Send(exchange, vec![gradient]));
                // As an output it is kept, though nothing reads it.
                outputs.insert(1, program.push(send, Rows::Fixed(0), program[gradient].width));
            }
            for (exchange, (_, gradient)) in gradients.iter_mut().enumerate() {
                *gradient = program.push_like(*gradient, Op::Transfer(Transfer::Receive(exchange)));
            }
        }
        if let Some(max_norm) = self.training.clip_norm {
            clip(&mut program, &mut Vec::from_iter(gradients.iter_mut().map(|(_, gradient)| gradient)), max_norm);
        }
        for (weights, gradient) in gradients {
            let Op::Leaf(Leaf::State(Slot::Parameter(name))) = program[weights].op.clone() else { continue };
            for (slot, next) in update(&mut program, self.training, &name, weights, gradient) {
                carried.push(slot);
                outputs.push(next);
            }
        }
        Ok(Extended { program: program.keeping(&outputs), carried })
    }
}

/// Its output is the scores of a batch's examples.
pub struct Evaluate<'a>(pub &'a Examples);

impl Objective for Evaluate<'_> {
    const HAS_GRADIENTS: bool = false;

    fn outputs(&self, mut program: Program, _: &Learning) -> Program {
        let scores = scores(&mut program, self.0);
        let copy = program.map(scores, &[], Expr::Operand(0));
        program.keeping(&[copy])
    }
}

/// Its outputs are, for each neighbour search, the two ends of each edge and the number of edges into each point.
pub struct FindEdges;

impl Objective for FindEdges {
    const HAS_GRADIENTS: bool = false;

    fn outputs(&self, program: Program, learning: &Learning) -> Program {
        program.keeping(&Vec::from_iter(learning.found.iter().flat_map(|(_, outputs)| *outputs)))
    }
}

/// Its output is the value that one host step reads back.
pub struct ReadBack(pub Value);

impl Objective for ReadBack {
    const HAS_GRADIENTS: bool = false;

    fn outputs(&self, mut program: Program, _: &Learning) -> Program {
        let copy = program.map(self.0, &[], Expr::Operand(0));
        // They may depend on later steps.
        program.requirements.clear();
        program.keeping(&[copy])
    }
}

/// It is the host's part of a step, so the next batch can be bound to it while this one runs.
pub struct StepProgram {
    device: Device,
    pub program: Arc<Program>,
    pub carried: Vec<Slot>,
    /// On the first batch, unless it is the reference's.
    first: Option<Bound>,
    /// The rows that its examples are chosen from.
    pub chosen: Option<Rows>,
    pub has_gradients: bool,
}

pub struct BoundBatch {
    pub graph: Graph,
    pub code: Code,
    /// Of the feature cache.
    pub reads: Reads,
}

impl StepProgram {
    /// The order of the operations is chosen for `graph`, and holds for every batch.
    pub fn new<O: Objective>(
        objective: &O,
        program: Program,
        learning: &Learning,
        graph: &Graph,
        state: &TrainState,
    ) -> Result<Self> {
        let (device, program) = (state.device.clone(), objective.outputs(program, learning));
        let (chosen, has_gradients) = (crate::dist::chosen_rows(&program), O::HAS_GRADIENTS);
        if device.is_reference() {
            let Extended { program, carried } = objective.backward(program, learning, true)?;
            return Ok(Self { device, program: program.into(), carried, first: None, chosen, has_gradients });
        }
        let (mut lowering, mut carried) =
            (Lowering { has_gradients, ..Lowering::new(&device, &state.options) }, Vec::new());
        // Summing the features before their product would spare a halo, and keep that sum until the backward pass.
        if lowering.shared == Shared::ByRows {
            lowering.shared = Shared::Not;
        }
        let first = lowering.lower_extended(&program, &Topology::new(graph).among(device.peers()), |program| {
            let extended = objective.backward(program, learning, false)?;
            carried = extended.carried;
            Ok(extended.program)
        })?;
        Ok(Self { device, program: first.program.clone(), carried, first: Some(first), chosen, has_gradients })
    }

    pub fn is_reference(&self) -> bool {
        self.device.is_reference()
    }

    /// Binds the graph that it was made for.
    pub fn bind_first(&self, graph: &Graph, features: Option<&Features>) -> Result<BoundBatch> {
        self.supplied(self.first.clone(), graph.clone(), features)
    }

    pub fn bind(&self, graph: Graph, features: Option<&Features>) -> Result<BoundBatch> {
        let bound = self.first.as_ref().map(|first| first.on(&Topology::new(&graph).among(self.device.peers())));
        self.supplied(bound.transpose()?, graph, features)
    }

    /// As [`Self::bind`], with what still holds of the `latest` batch's tables, which it then replaces.
    pub fn bind_after(&self, graph: Graph, latest: &mut Option<(Bound, TopologyCache)>) -> Result<BoundBatch> {
        let (earlier, cache) = latest.take().unzip();
        let Some(earlier) = earlier.as_ref().or(self.first.as_ref()) else { return self.bind(graph, None) };
        let topology = Topology::new(&graph).reusing(cache.as_ref());
        let bound = earlier.on(&topology)?;
        *latest = Some((bound.clone(), topology.into_cache()));
        self.supplied(Some(bound), graph, None)
    }

    fn supplied(&self, bound: Option<Bound>, graph: Graph, features: Option<&Features>) -> Result<BoundBatch> {
        let (code, reads) = match (bound.map(|bound| Lowered::new(bound, Precision::F32)), features) {
            (Some(whole), Some(features)) => {
                features.supply(&whole, &graph).map(|(own, reads)| (Code::Lowered(own), reads))?
            }
            (Some(whole), None) => (Code::Lowered(whole), Reads::default()),
            (None, _) => (Code::Written(self.program.clone(), graph.clone().into()), Reads::default()),
        };
        Ok(BoundBatch { graph, code, reads })
    }
}
