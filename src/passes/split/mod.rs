//! Splits a bound program over the members of a team. Each gets a program of its own, with sends and receives.
//!
//! A *seat* holds some nodes, with the edges into them. A *seating* puts seats on members, and each operation runs
//! on the seats of one seating. What cannot is repeated on each member that needs it.

mod columns;
mod draft;
mod exchange;
mod holding;
mod movement;
mod operate;
mod stages;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use columns::{Seed, by_columns};
pub use draft::Share;
use draft::{Drafts, Local};
pub use exchange::{Cargo, Courier, Exchange, Label, Parcel, Shipment};
pub use holding::Grouping;
use holding::{Holding, Holdings};
pub use stages::stages;

use super::access::Gait;
use super::{Bound, Topology};
use crate::error::{Result, ensure};
use crate::graph::Picks;
use crate::ir::{Formula, Node, Op, Reduce, Rows, Sink, Value};

pub struct Seating {
    pub grouping: usize,
    /// For each seat.
    pub members: Vec<usize>,
}

/// Who does what.
pub struct Roster {
    pub groupings: Vec<Grouping>,
    pub seatings: Vec<Seating>,
    /// Each operation's seating, unless it is to be repeated.
    pub posts: Vec<Option<usize>>,
    /// Whether a member's seats are micro-batches, to be taken one after the other.
    pub is_pipeline: bool,
}

pub struct Splitting<'a> {
    pub roster: &'a Roster,
    /// For each member, whether its program is wanted.
    pub built: &'a [bool],
    /// The members whose hosts get the outputs.
    pub hosts: &'a [usize],
    /// Whether the graph is a saved part. Its own nodes come first, and each host gets only their rows.
    pub keeps_rows: bool,
    /// What the examples of a step are chosen from.
    pub chosen: Option<&'a Rows>,
    pub is_training: bool,
    /// Whether the programs will only be priced, so that they need no data.
    pub is_sketch: bool,
    /// Whether a member should gather so many of so many rows of this width with a kernel before it sends them.
    pub packs: &'a dyn Fn(usize, [usize; 3]) -> bool,
}

/// An output as one host receives it.
pub struct Output {
    pub rows: usize,
    pub shipment: Shipment,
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
    /// Each seat of this seating computes its own rows.
    Rows(usize),
    /// Each seat reduces its own edges into all the rows.
    Partial(usize, Reduce),
}

struct Splitter<'a> {
    whole: &'a Bound,
    settings: &'a Splitting<'a>,
    holdings: Holdings<'a>,
    drafts: Drafts<'a>,
    roles: Vec<Role>,
    /// By value and seating.
    parts: BTreeMap<(Value, usize), Vec<Local>>,
    /// By value and member.
    wholes: BTreeMap<(Value, usize), Local>,
    walks: operate::Known,
    /// It counts the same on every rank, whatever rows that holds.
    exchanges: u32,
}

pub fn split(whole: &Bound, topology: &Topology, settings: &Splitting) -> Result<Split> {
    let mut splitter = Splitter {
        whole,
        settings,
        holdings: Holdings::new(topology, &settings.roster.groupings, settings.chosen),
        drafts: Drafts::new(whole, settings.built),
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
            Role::Rows(seating) => {
                let parts = splitter.operate(value, node.clone(), seating)?;
                splitter.parts.insert((value, seating), parts);
            }
            Role::Partial(seating, reduce) => {
                splitter.combine(value, (seating, reduce), readers, !reaches_rows[value.0])?;
            }
        }
    }
    let mut outputs: Vec<_> = settings.hosts.iter().map(|_| Vec::new()).collect();
    for value in whole.program.outputs() {
        outputs.iter_mut().zip(splitter.deliver(value)?).for_each(|(all, output)| all.push(output));
    }
    Ok(Split { shares: splitter.drafts.finish()?, outputs, repeated })
}

/// How results over parts of the edges combine, if they do.
fn reduction(op: &Op) -> Option<Reduce> {
    match op {
        Op::Spmm { reduce, .. } | Op::KeptSpmm { reduce, .. } => Some(*reduce),
        Op::Formula(Formula { sink: Sink::Scatter(_, reduce), .. }) => Some(*reduce),
        Op::SegmentOuter { .. } => Some(Reduce::Sum),
        _ => None,
    }
}

impl<'a> Splitter<'a> {
    fn members(&self, seating: usize) -> &'a [usize] {
        &self.settings.roster.seatings[seating].members
    }

    fn holding(&mut self, seating: usize, rows: &Rows) -> Result<Option<Rc<Holding>>> {
        self.holdings.of(self.settings.roster.seatings[seating].grouping, rows)
    }

    fn role(&mut self, value: Value, node: &Node) -> Result<Role> {
        if node.op.is_leaf() || self.given_columns(value).is_some() {
            return Ok(Role::Given);
        }
        let Some(seating) = self.settings.roster.posts[value.0] else { return Ok(Role::Whole) };
        let edges = node.op.graph().map_or_else(|| node.rows.clone(), |graph| graph.edges());
        if self.holding(seating, &edges)?.is_none() {
            return Ok(Role::Whole);
        }
        let has_targets = node.op.graph().map_or(Ok(None), |graph| self.holding(seating, &graph.targets()))?.is_some();
        Ok(match (Gait::of(&node.op), reduction(&node.op)) {
            (Gait::Dense | Gait::Edges, _) => Role::Rows(seating),
            _ if has_targets => Role::Rows(seating),
            (_, Some(reduce)) => Role::Partial(seating, reduce),
            _ => Role::Whole,
        })
    }

    /// For each value, the members that read some of it.
    fn readers(&self) -> Vec<BTreeSet<usize>> {
        let program = &self.whole.program;
        let mut readers = vec![BTreeSet::new(); program.nodes.len()];
        program.outputs().iter().for_each(|output| readers[output.0].extend(self.settings.hosts));
        for (index, node) in program.nodes.iter().enumerate().rev() {
            let own = match self.roles[index] {
                _ if readers[index].is_empty() => continue,
                Role::Given | Role::Whole => readers[index].clone(),
                Role::Rows(seating) | Role::Partial(seating, _) => self.members(seating).iter().copied().collect(),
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

    fn repeat(&mut self, value: Value, members: &[usize]) -> Result<()> {
        let node = &self.whole.program[value];
        let is_everyones = |value: Value| matches!(self.whole.program[value].rows, Rows::Fixed(_) | Rows::Graphs);
        ensure!(
            !self.settings.keeps_rows || node.operands().into_iter().chain([value]).all(is_everyones),
            "layer `{}` needs all of the graph in one place, so it cannot run on saved parts",
            node.layer
        );
        let operands = node.operands().into_iter().map(|operand| self.wholes(operand, members));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        for (at, &member) in members.iter().enumerate() {
            let operands: Vec<_> = operands.iter().map(|locals| locals[at]).collect();
            let attached = self.whole.attached(value).clone();
            let local = self.drafts.operation((member, 0), (value, node.clone()), &operands, attached);
            self.wholes.insert((value, member), local);
        }
        Ok(())
    }

    fn all_rows(&self, value: Value) -> Picks {
        Picks::Run(0..self.whole.rows(value))
    }
}
