//! Takes a model's program through the passes, for a graph and a kind of device.

use super::Options;
use crate::device::Device;
use crate::dist::Job;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::Program;
use crate::passes::{Bound, Planning, Shared, Topology, optimize};
use crate::tune::RoughCosts;

#[derive(Clone, Copy)]
pub struct Lowering<'a> {
    pub options: &'a Options,
    pub is_for_adapter: bool,
    /// Whether only a few rows of the output will be wanted.
    pub is_pruned: bool,
    pub shared: Shared,
    pub has_gradients: bool,
}

impl<'a> Lowering<'a> {
    pub fn new(device: &Device, options: &'a Options) -> Self {
        let shared = device.group().map_or(Shared::Not, |_| options.sharing.strategy.shared());
        Self { options, is_for_adapter: device.has_adapter(), is_pruned: false, shared, has_gradients: false }
    }

    pub fn lower(self, program: &Program, topology: &Topology) -> Result<Bound> {
        self.lower_extended(program, topology, Ok)
    }

    /// `extend` is as for [`optimize`].
    pub fn lower_extended(
        self,
        program: &Program,
        topology: &Topology,
        extend: impl FnOnce(Program) -> Result<Program>,
    ) -> Result<Bound> {
        let Self { options, is_for_adapter, is_pruned, shared, has_gradients } = self;
        let costs = if is_for_adapter { &RoughCosts::ADAPTER } else { &RoughCosts::CPU };
        optimize(
            program,
            &Planning { topology, costs, without: &options.without, is_pruned, shared, has_gradients },
            extend,
        )
    }

    /// Lends the job of running `program` for inference. `bound` is what [`Self::lower`] made of it.
    pub fn with_job<T>(self, program: &Program, bound: &Bound, topology: &Topology, take: impl FnOnce(&Job) -> T) -> T {
        let lower = |shared| Self { shared, ..self }.lower(program, topology);
        take(&Job { lower: Some(&lower), ..self.options.job(bound, topology) })
    }
}

impl Options {
    pub(crate) fn job<'a>(&'a self, bound: &'a Bound, topology: &'a Topology<'a>) -> Job<'a> {
        let Self { runtime: settings, sharing, tells_every_rank, .. } = self;
        Job {
            bound,
            lower: None,
            topology,
            settings,
            sharing,
            chosen: None,
            carried: &[],
            is_training: false,
            tells_every_rank: *tells_every_rank,
        }
    }
}

/// Returns the graph with its nodes in the order that the kernels will see.
pub fn stored(graph: &Graph, program: &Program, options: &Options) -> Result<Graph> {
    // A search breaks ties by the nodes' numbers.
    match options.reorder {
        true if graph.saved_part.is_some() => log::warn!("saved parts are not reordered"),
        true if program.searches() => log::warn!("the graph of a model that searches for neighbours is not reordered"),
        true if program.numbers_rows() => {
            log::warn!("the graph of a model that computes with row numbers is not reordered")
        }
        true => return graph.reordered(),
        false => {}
    }
    Ok(graph.clone())
}
