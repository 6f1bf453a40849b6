//! The host's work on a batch of chosen nodes: its neighbourhood, and the program that is left for it.

use std::sync::OnceLock;

use super::{Batches, Lowering, Options};
use crate::device::Device;
use crate::error::{Result, ensure, error, setting};
use crate::graph::{Graph, Picks, SampleKey, Scores};
use crate::ir::{Adjacency, Leaf, Op, Program, Rows};
use crate::nn::Model;
use crate::passes::{Pruning, Topology};
use crate::plan::Lowered;
use crate::runtime::LocalDevice;

pub const SAMPLED_BATCH: usize = 1024;
/// Counting stops after this many passes over the chosen nodes, or this many batches.
const TRIAL_EPOCHS: usize = 16;
const TRIAL_BATCHES: usize = 256;

/// The output that chosen nodes have their rows in.
pub struct NodeOutput {
    pub name: String,
    pub node_type: String,
    pub width: usize,
    program: Program,
}

impl NodeOutput {
    pub fn of(model: &Model, graph: &Graph, batches: &Batches) -> Result<Self> {
        let (program, names) = model.program(graph)?;
        let position = match (&batches.output, &names[..]) {
            (Some(name), _) => names.iter().position(|own| own == model.output_name(name)),
            (None, names) => (names.len() == 1).then_some(0),
        };
        let position = position.ok_or_else(|| {
            error!(Input, "say which output the nodes are of, with {}: {}", setting("batches.output"), names.join(", "))
        })?;
        let (output, name) = (program.output(position), names[position].clone());
        let (rows, width) = (&program[output].rows, program[output].width);
        let node_type = rows.node_type().map(str::to_owned).ok_or_else(|| {
            error!(Input, "nodes can be chosen only from an output with a row per node, and this has {}", rows.each())
        })?;
        Ok(Self { name, node_type, width, program: program.keeping(&[output]) })
    }

    /// The node fields that it reads, and that can come from a feature cache. Those that pick rows of weights cannot.
    pub fn features<'a>(&'a self, model: &Model, graph: &Graph) -> Vec<(&'a str, usize)> {
        let fields = self.program.nodes.iter().filter_map(|node| match (&node.op, &node.rows) {
            (Op::Leaf(Leaf::Input(name)), Rows::Nodes | Rows::Typed(_)) => Some((name.as_str(), node.width)),
            _ => None,
        });
        fields.filter(|&field| graph.lending([field]).and_then(|lent| model.program(&lent)).is_ok()).collect()
    }
}

/// The graph that a batch runs on.
pub struct Neighbourhood {
    pub graph: Graph,
    /// Its nodes whose rows are wanted.
    pub wanted: Picks,
    /// For each chosen node, its place among those.
    pub places: Vec<u32>,
}

impl Neighbourhood {
    /// The numbers that these of its nodes have in the user's graph.
    pub fn in_whole(&self, node_type: &str, nodes: &Picks) -> Vec<u32> {
        self.graph.sampled_nodes(node_type).map_or_else(|| nodes.to_vec(), |origins| nodes.of(origins).into_owned())
    }
}

pub struct Batcher {
    /// With the fields that a feature cache supplies lent.
    pub graph: Graph,
    pub output: NodeOutput,
    device: Device,
    options: Options,
    fan_out: Option<Vec<usize>>,
    /// Bound to the whole graph, or to the first sample.
    first: OnceLock<Lowered>,
}

impl Batcher {
    pub fn new(
        device: &LocalDevice,
        model: &Model,
        graph: Graph,
        options: &Options,
        batches: &Batches,
    ) -> Result<Self> {
        let output = NodeOutput::of(model, &graph, batches)?;
        let reversed = output.program.nodes.iter().find(|node| node.op.graph().is_some_and(Adjacency::is_reversed));
        if let (Some(node), Some(_)) = (reversed, &batches.fan_out) {
            log::warn!("layer `{}` sends messages against the edges, and only incoming ones are sampled", node.layer);
        }
        let (device, options) = (Device::one(device.clone()), options.clone());
        Ok(Self { graph, output, device, options, fan_out: batches.fan_out.clone(), first: OnceLock::new() })
    }

    pub fn program(&self) -> &Program {
        &self.output.program
    }

    /// Checks the nodes, and returns the number in a batch.
    pub fn batch_size(&self, nodes: &[u32], batches: &Batches) -> Result<usize> {
        let count = self.graph.node_count(&self.output.node_type)?;
        if let Some((position, node)) = nodes.iter().enumerate().find(|(_, node)| **node as usize >= count) {
            return Err(error!(Input, "chosen node {position}: {node} is out of range for a graph of {count} nodes"));
        }
        ensure!(batches.size != Some(0), "expected a batch size of 1 or more, found 0");
        Ok(match self.fan_out {
            Some(_) => batches.size.unwrap_or(SAMPLED_BATCH),
            None => batches.size.filter(|_| self.can_divide()).unwrap_or(usize::MAX),
        })
    }

    /// Whether smaller batches give the same rows for less work each. A sample depends on its batch, and without
    /// pruning each batch computes every row.
    pub fn can_divide(&self) -> bool {
        self.fan_out.is_none() && self.is_pruned() && !self.program().searches()
    }

    /// The reference computes every row, so that it checks the pruning too.
    pub fn is_pruned(&self) -> bool {
        !self.device.is_reference()
    }

    pub fn neighbourhood(&self, nodes: &[u32], key: SampleKey) -> Result<Neighbourhood> {
        let node_type = self.output.node_type.as_str();
        let (wanted, places) = Picks::distinct(nodes, self.graph.node_count(node_type)?);
        let Some(fan_out) = &self.fan_out else {
            return Ok(Neighbourhood { graph: self.graph.clone(), wanted, places });
        };
        let graph = self.graph.sample(&[(node_type, &wanted.to_vec())], fan_out, key)?;
        Ok(Neighbourhood { graph, wanted: Picks::Run(0..wanted.len()), places })
    }

    /// Returns the program on all of a neighbourhood.
    pub fn bound(&self, around: &Neighbourhood) -> Result<Lowered> {
        let lowering = Lowering { is_pruned: true, ..Lowering::new(&self.device, &self.options) };
        let lower = |graph| lowering.lower(self.program(), &Topology::new(graph));
        let bound = match (self.first.get(), &self.fan_out) {
            (Some(first), None) => return Ok(first.clone()),
            (Some(first), _) => first.bound.on(&Topology::new(&around.graph)),
            (None, _) => lower(&around.graph),
        };
        // A message must name the user's rows, and not a sample's.
        let lowered = Lowered::new(
            bound.map_err(|cause| lower(&self.graph).err().unwrap_or(cause))?,
            self.options.runtime.precision,
        );
        self.first.get_or_init(|| lowered.clone());
        Ok(lowered)
    }

    /// The type of the nodes that an argument has rows for.
    pub fn type_of(&self, argument: usize) -> &str {
        let value = self.program().values().find(|(_, node)| node.op == Op::Leaf(Leaf::Argument(argument)));
        value.and_then(|(_, node)| node.rows.node_type()).unwrap_or_default()
    }

    /// How often trial batches read each node's lent fields.
    pub fn counted_reads(&self, nodes: &[u32], size: usize, seed: u64) -> Result<Scores> {
        let (mut counts, batches) = (self.graph.zero_scores()?, nodes.chunks(size));
        let epochs = if self.fan_out.is_some() { TRIAL_EPOCHS } else { 1 };
        let spread = batches.clone().step_by(batches.len().div_ceil(TRIAL_BATCHES).max(1));
        for (nodes, number) in spread.cycle().take(TRIAL_BATCHES.min(epochs * batches.len())).zip(0..) {
            // No real batch has such a number.
            let around = self.neighbourhood(nodes, SampleKey { seed, batch: u64::MAX - number })?;
            let lowered = self.bound(&around)?;
            for (argument, rows) in Pruning::new(&lowered.bound, &around.wanted)?.arguments() {
                let own = counts.entry(self.type_of(argument).to_owned()).or_default();
                around.in_whole(self.type_of(argument), rows).iter().for_each(|&node| own[node as usize] += 1.0);
            }
        }
        Ok(counts)
    }
}
