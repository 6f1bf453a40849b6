//! Splits a bound program over the ranks of a device group. Each rank gets a program of its own, its *share*.
//!
//! # Terms
//!
//! A *shard* is a set of nodes, with the edges into them. A *grouping* divides a graph's nodes into shards, and a
//! *placement* puts each shard of a grouping on a rank; in a pipeline a rank has several. A [`ShardingPlan`] names the
//! placement that runs each operation. That is all that a strategy decides. Every other kind of row follows its nodes,
//! which gives its *distribution*. An operation that no placement can run is repeated on each rank that needs it.
//!
//! A *halo* is the rows of other shards that a shard's edges come from. Which rows those are follows from the
//! operation's tables, so no operation has rules of its own here. The pass runs after the gradient pass, and so backward
//! steps need none either.
//!
//! An *exchange* is one `Send` or `Receive` of a share, and consists of messages, each to or from one peer.
//!
//! # Invariants
//!
//! - Sends never wait, and all ranks work in one order in which nothing precedes what it needs. So no rank waits for ever.
//! - Partial results are combined in the order of their shards, so a run gives the same bits whenever its messages arrive.
//! - Every rank numbers the exchanges alike, even one that holds only a saved part of the graph.
//! - A share has no states and no outputs: the host delivers the former and collects the latter through exchanges.

mod columns;
mod distribution;
mod exchange;
mod movement;
mod operate;
mod programs;
mod stages;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use columns::{Seed, by_columns};
pub use distribution::Grouping;
use distribution::{Distribution, Distributions};
pub use exchange::{Exchange, Half, Label, Message, MessageKind, MessageSet, Transport};
pub use programs::Share;
use programs::{Local, RankPrograms};
pub use stages::stages;

use super::{Bound, Topology};
use crate::error::{Result, ensure};
use crate::graph::Picks;
use crate::ir::{Description, IterationDomain, Node, Reduce, Rows, Value};

pub struct Placement {
    pub grouping: usize,
    /// For each shard.
    pub ranks: Vec<usize>,
}

/// Which shards run each operation, and on which ranks they lie.
pub struct ShardingPlan {
    pub groupings: Vec<Grouping>,
    pub placements: Vec<Placement>,
    /// Each operation's placement, unless it is to be repeated.
    pub placement_of: Vec<Option<usize>>,
    /// Whether a rank's shards are micro-batches, to be taken one after the other.
    pub is_pipeline: bool,
}

pub struct Splitting<'a> {
    pub plan: &'a ShardingPlan,
    /// For each rank, whether its program is wanted.
    pub built: &'a [bool],
    /// The ranks whose hosts get the outputs.
    pub hosts: &'a [usize],
    /// Whether the graph is a saved part. Its own nodes come first, and each host gets only their rows.
    pub keeps_rows: bool,
    /// What the examples of a step are chosen from.
    pub chosen: Option<&'a Rows>,
    pub is_training: bool,
    /// Whether the programs will only be priced, so that they need no data.
    pub is_sketch: bool,
    /// Whether a rank should gather the rows that it sends with a kernel, and not on the host.
    pub packs: &'a dyn Fn(Outgoing) -> bool,
}

/// The rows of one value that a rank is about to send.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub rank: usize,
    pub sent_rows: usize,
    pub all_rows: usize,
}

/// An output as one host receives it.
pub struct Output {
    pub rows: usize,
    pub set: MessageSet,
}

pub struct Split {
    pub shares: Vec<Option<Share>>,
    /// For each host.
    pub outputs: Vec<Vec<Output>>,
    /// The operations on the graph's rows that are not split.
    pub repeated: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// The host has it.
    Given,
    Whole,
    /// Each shard of this placement computes its own rows.
    Rows(usize),
    /// Each shard reduces its own edges into all the rows.
    Partial(usize, Reduce),
}

struct Splitter<'a> {
    whole: &'a Bound,
    settings: &'a Splitting<'a>,
    distributions: Distributions<'a>,
    programs: RankPrograms<'a>,
    roles: Vec<Role>,
    /// By value and placement.
    parts: BTreeMap<(Value, usize), Vec<Local>>,
    /// By value and rank.
    wholes: BTreeMap<(Value, usize), Local>,
    walks: operate::Known,
    /// The exchanges so far. The count is the same on every rank, whatever rows that rank holds.
    exchanges: u32,
}

pub fn split(whole: &Bound, topology: &Topology, settings: &Splitting) -> Result<Split> {
    let mut splitter = Splitter {
        whole,
        settings,
        distributions: Distributions::new(topology, &settings.plan.groupings, settings.chosen),
        programs: RankPrograms::new(whole, settings.built),
        roles: Vec::new(),
        parts: BTreeMap::new(),
        wholes: BTreeMap::new(),
        walks: operate::Known::default(),
        exchanges: 0,
    };
    splitter.roles = whole.program.values().map(|(value, node)| splitter.role(value, node)).collect::<Result<_>>()?;
    let (readers, reaches_rows, mut repeated) = (splitter.readers(), splitter.reaches_rows(), Vec::new());
    for (value, node) in whole.program.values().filter(|(value, _)| !readers[value.0].is_empty()) {
        let readers = &Vec::from_iter(readers[value.0].iter().copied());
        match splitter.roles[value.0] {
            Role::Given => {}
            Role::Whole => {
                repeated.extend(Some(value).filter(|_| !matches!(node.rows, Rows::Fixed(_))));
                splitter.repeat(value, readers)?;
            }
            Role::Rows(placement) => {
                let parts = splitter.operate(value, node.clone(), placement)?;
                splitter.parts.insert((value, placement), parts);
            }
            Role::Partial(placement, reduce) => {
                splitter.combine(value, placement, reduce, readers, !reaches_rows[value.0])?;
            }
        }
    }
    let mut outputs: Vec<_> = settings.hosts.iter().map(|_| Vec::new()).collect();
    for value in whole.program.outputs() {
        outputs.iter_mut().zip(splitter.deliver(value)?).for_each(|(all, output)| all.push(output));
    }
    Ok(Split { shares: splitter.programs.finish()?, outputs, repeated })
}

impl<'a> Splitter<'a> {
    fn ranks(&self, placement: usize) -> &'a [usize] {
        &self.settings.plan.placements[placement].ranks
    }

    fn distribution(&mut self, placement: usize, rows: &Rows) -> Result<Option<Rc<Distribution>>> {
        self.distributions.of(self.settings.plan.placements[placement].grouping, rows)
    }

    fn role(&mut self, value: Value, node: &Node) -> Result<Role> {
        if node.op.is_leaf() || self.given_columns(value).is_some() {
            return Ok(Role::Given);
        }
        let Some(placement) = self.settings.plan.placement_of[value.0] else { return Ok(Role::Whole) };
        let edges = node.op.graph().map_or_else(|| node.rows.clone(), |graph| graph.edges());
        if self.distribution(placement, &edges)?.is_none() {
            return Ok(Role::Whole);
        }
        let has_targets =
            node.op.graph().map_or(Ok(None), |graph| self.distribution(placement, &graph.targets()))?.is_some();
        let Description { domain, reduce, .. } = node.op.describe();
        Ok(match domain {
            IterationDomain::Whole => Role::Whole,
            IterationDomain::Rows | IterationDomain::Edges => Role::Rows(placement),
            IterationDomain::Targets
            | IterationDomain::EdgesByTarget
            | IterationDomain::Matrices
            | IterationDomain::Clouds => match reduce {
                _ if has_targets => Role::Rows(placement),
                Some(reduce) => Role::Partial(placement, reduce),
                None => Role::Whole,
            },
        })
    }

    /// For each value, the ranks that read some of it.
    fn readers(&self) -> Vec<BTreeSet<usize>> {
        let program = &self.whole.program;
        let mut readers = vec![BTreeSet::new(); program.nodes.len()];
        program.outputs().iter().for_each(|output| readers[output.0].extend(self.settings.hosts));
        for (index, node) in program.nodes.iter().enumerate().rev() {
            let own = match self.roles[index] {
                _ if readers[index].is_empty() => continue,
                Role::Given | Role::Whole => readers[index].clone(),
                Role::Rows(placement) | Role::Partial(placement, _) => self.ranks(placement).iter().copied().collect(),
            };
            let own_edges = if let Rows::Edges(graph) = &node.rows { Some(graph) } else { None };
            let searches = node.op.graph().into_iter().chain(own_edges).filter_map(|graph| program.search_of(graph));
            node.op
                .clone()
                .operands_mut()
                .into_iter()
                .map(|operand| *operand)
                .chain(searches)
                .for_each(|operand| readers[operand.0].extend(&own));
            let finishers = if matches!(self.roles[index], Role::Partial(..)) { readers[index].clone() } else { own };
            let fused = node.epilogue.iter().flat_map(|epilogue| &epilogue.operands);
            fused.for_each(|operand| readers[operand.0].extend(&finishers));
        }
        readers
    }

    /// For each value, whether it or anything that follows from it has the graph's rows.
    fn reaches_rows(&self) -> Vec<bool> {
        let nodes = &self.whole.program.nodes;
        let mut reaches: Vec<_> = nodes.iter().map(|node| !matches!(node.rows, Rows::Fixed(_))).collect();
        for (index, node) in nodes.iter().enumerate().rev() {
            let own = reaches[index] || matches!(self.roles[index], Role::Partial(..));
            node.operands().iter().for_each(|operand| reaches[operand.0] |= own);
        }
        reaches
    }

    fn repeat(&mut self, value: Value, ranks: &[usize]) -> Result<()> {
        let node = &self.whole.program[value];
        let is_everyones = |value: Value| matches!(self.whole.program[value].rows, Rows::Fixed(_) | Rows::Graphs);
        ensure!(
            !self.settings.keeps_rows || node.operands().into_iter().chain([value]).all(is_everyones),
            "layer `{}` needs all of the graph in one place, so it cannot run on saved parts",
            node.layer
        );
        let operands = node.operands().into_iter().map(|operand| self.wholes(operand, ranks));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        for (at, &rank) in ranks.iter().enumerate() {
            let operands: Vec<_> = operands.iter().map(|locals| locals[at]).collect();
            let attached = self.whole.attached(value).clone();
            let local = self.programs.operation(rank, 0, value, node.clone(), &operands, attached);
            self.wholes.insert((value, rank), local);
        }
        Ok(())
    }

    fn all_rows(&self, value: Value) -> Picks {
        Picks::Run(0..self.whole.rows(value))
    }
}
