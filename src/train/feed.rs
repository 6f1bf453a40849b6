//! Gives sampled batches their features through the store that keeps the hottest rows on an adapter.

use super::examples::{Examples, Task};
use super::readout::Readout;
use super::workspace::Workspace;
use crate::error::{Result, error};
use crate::graph::{Graph, Picks};
use crate::ir::Op;
use crate::nn::Model;
use crate::passes::with_arguments;
use crate::plan::Laid;
use crate::session::{Batcher, Batches, NodeOutput, Reads, Store};

pub struct Feed {
    /// The graph, with the fields that the store supplies lent.
    pub lent: Graph,
    pub store: Store,
}

impl Feed {
    /// If the run has a cache. Its rows are ranked for `all` of the examples.
    pub fn new(
        space: &Workspace,
        model: &Model,
        (examples, all): (&Examples, &[u32]),
        batches: &Batches,
    ) -> Result<Option<Self>> {
        let (Ok(adapter), Some(_)) = (space.device.adapter(""), batches.cache) else { return Ok(None) };
        let graph = &examples.graph;
        let (position, nodes) = match (&examples.readout, &examples.task) {
            (Readout::Output(position), Task::Rows) => (*position, all.to_vec()),
            (Readout::Dot(_, ends), Task::Links(links)) => {
                (ends[1], all.iter().map(|&id| links.pairs[id as usize].1).collect())
            }
            _ => return Err(error!(Input, "a cache is for a model that gives a row to each node")),
        };
        let batches = batches.clone().output(&model.program(graph)?.1[position]);
        let settings = (&space.options, &batches);
        let lent = graph.lending(NodeOutput::of(model, graph, &batches)?.features(model, graph))?;
        let batcher = Batcher::new(&space.device, model, lent.clone(), settings)?;
        Ok(Some(Self { lent, store: Store::new(adapter, (graph, &batcher), &nodes, settings)? }))
    }

    pub fn supply(&self, whole: &Laid, sample: &Graph) -> Result<(Laid, Reads)> {
        let mut reads = Reads::default();
        let derived = with_arguments(&whole.bound, |value| {
            let node = &whole.bound.program[value];
            let Op::Argument(argument) = node.op else { return Ok(None) };
            let origins = sample.sampled_nodes(node.rows.node_type().unwrap_or_default());
            let nodes = origins.cloned().map_or_else(|| Picks::Run(0..whole.bound.rows(value)), Picks::List);
            let (sources, own) = self.store.tiers[argument].supply(&nodes.to_vec(), true)?;
            reads += own;
            Ok(Some(sources))
        })?;
        Ok((whole.part(&derived), reads))
    }
}
