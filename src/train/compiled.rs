//! The host's side of a step: a program with states, and the work that it makes of each batch.

use std::sync::Arc;

use super::feed::Feed;
use crate::device::{Backend, Device};
use crate::dist::chosen_rows;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Op, Program, Rows, Slot};
use crate::passes::{Bound, Cuts, Planning, Shared, Topology, optimize_extended};
use crate::plan::{Laid, Precision};
use crate::session::{Options, Reads};
use crate::tune::RoughCosts;

/// Adds to a program, and names the states that its last outputs replace. The flag asks for the plainest rules.
pub type Extension<'a> = dyn Fn(Program, bool) -> Result<(Program, Vec<Slot>)> + 'a;

pub struct Compiled {
    pub program: Arc<Program>,
    pub carried: Vec<Slot>,
    /// Unless it is the reference's.
    first: Option<Bound>,
    /// Whether several devices share it, and what its examples are chosen from.
    is_shared: bool,
    pub chosen: Option<Rows>,
    pub has_gradients: bool,
}

pub enum Work {
    Laid(Laid, Reads),
    /// It is yet to be split.
    Shared(Bound, Graph),
    Reference(Graph),
}

impl Compiled {
    /// The order of the operations is chosen for `graph`, and holds for every batch.
    pub fn new(
        device: &Device,
        options: &Options,
        program: Program,
        graph: &Graph,
        extend: &Extension,
    ) -> Result<Self> {
        let (mut carried, topology) = (Vec::new(), &Topology::new(graph));
        let (is_shared, chosen) = (device.team().is_some(), chosen_rows(&program));
        let of = |program, carried, first| Self { program, carried, first, is_shared, chosen, has_gradients: false };
        if let Backend::Reference = device.backend() {
            let (program, carried) = extend(program, true)?;
            return Ok(of(program.into(), carried, None));
        }
        let costs = if device.has_adapter() { &RoughCosts::ADAPTER } else { &RoughCosts::CPU };
        // Summing the features before their product would spare a halo, and keep that sum until the backward pass.
        let by_columns = is_shared && options.sharing.strategy.shared() == Shared::ByColumns;
        let (without, shared) = (&options.without, if by_columns { Shared::ByColumns } else { Shared::Not });
        let planning = Planning { topology, costs, without, cuts: Cuts::default(), is_pruned: false, shared };
        let bound = optimize_extended(&program, &planning, |program| {
            extend(program, false).map(|(program, slots)| {
                carried = slots;
                program
            })
        })?;
        Ok(of(bound.program.clone(), carried, Some(bound)))
    }

    /// The work of the graph that it was made for.
    pub fn first_work(&self, graph: &Graph, feed: Option<&Feed>) -> Result<Work> {
        self.work_of(self.first.clone(), graph, feed)
    }

    pub fn work(&self, graph: &Graph, feed: Option<&Feed>) -> Result<Work> {
        self.work_of(self.first.as_ref().map(|first| first.on(&Topology::new(graph))).transpose()?, graph, feed)
    }

    fn work_of(&self, bound: Option<Bound>, graph: &Graph, feed: Option<&Feed>) -> Result<Work> {
        match (bound.map(|bound| Laid::new(bound, Precision::F32)), feed) {
            (Some(laid), _) if self.is_shared => Ok(Work::Shared(laid.bound, graph.clone())),
            (Some(laid), Some(feed)) => feed.supply(&laid, graph).map(|(laid, reads)| Work::Laid(laid, reads)),
            (Some(laid), None) => Ok(Work::Laid(laid, Reads::default())),
            (None, _) => Ok(Work::Reference(graph.clone())),
        }
    }

    /// Each state that it reads, with its width.
    pub fn slots(&self) -> impl Iterator<Item = (&Slot, usize)> {
        self.program
            .nodes
            .iter()
            .filter_map(|node| if let Op::State(slot) = &node.op { Some((slot, node.width)) } else { None })
    }
}
