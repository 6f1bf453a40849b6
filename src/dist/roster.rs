//! What each strategy gives each member to do.

use serde::{Deserialize, Serialize};

use super::{Sharing, Strategy};
use crate::error::Result;
use crate::graph::{Graph, Words};
use crate::ir::{Index, Op, Program, Rows};
use crate::passes::split::{Grouping, Roster, Seating, Seed, by_columns, stages};
use crate::passes::{Bound, Shared, Topology};
use crate::session::Options;

/// A program that a team is to run.
pub struct Job<'a> {
    /// As it suits the strategy of its options.
    pub bound: &'a Bound,
    /// Gives it as it suits another. Without this, every strategy takes it as it is.
    pub lower: Option<&'a dyn Fn(Shared) -> Result<Bound>>,
    pub topology: &'a Topology<'a>,
    pub options: &'a Options,
    /// What its examples are chosen from.
    pub chosen: Option<&'a Rows>,
    pub is_training: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    /// On this one of the present members.
    Alone(usize),
    Split(Strategy),
}

impl std::fmt::Display for Way {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Alone(_) => f.write_str("one device"),
            Self::Split(strategy) => strategy.fmt(f),
        }
    }
}

/// Before any pass, which may fold the choice into other indexes.
pub fn chosen_rows(program: &Program) -> Option<Rows> {
    program.nodes.iter().find_map(|node| match &node.op {
        Op::Gather(Index::Chosen(rows), _) => Some(rows.clone()),
        _ => None,
    })
}

/// Who shares the work.
pub trait Partitioner {
    fn shares(&self) -> Result<Vec<f64>>;
    /// Each node's member.
    fn owners(&self, graph: &Graph, sharing: &Sharing) -> Result<Words>;
    /// Each node's micro-batch.
    fn batches(&self, graph: &Graph, count: usize) -> Result<Words>;
}

impl Job<'_> {
    pub(super) fn bound_for(&self, way: Way) -> Result<Bound> {
        let shared = if let Way::Split(strategy) = way { strategy.shared() } else { Shared::Not };
        let lower = self.lower.filter(|_| shared != self.options.sharing.strategy.shared());
        lower.map_or_else(|| Ok(self.bound.clone()), |lower| lower(shared))
    }

    /// The program that is to be split, and who does which of its operations.
    pub(super) fn roster(&self, way: Way, members: &dyn Partitioner) -> Result<(Bound, Roster)> {
        let (graph, sharing, shares) = (self.topology.graph, &self.options.sharing, members.shares()?);
        let (count, bound) = (shares.len(), self.bound_for(way)?);
        let on_first_seating = vec![Some(0); bound.program.nodes.len()];
        let mut roster = Roster { groupings: Vec::new(), seatings: Vec::new(), posts: Vec::new(), is_pipeline: false };
        let strategy = match way {
            Way::Split(strategy) => strategy,
            Way::Alone(member) => {
                roster.seat(Grouping::one_seat(graph), [vec![member]]);
                return Ok((bound, Roster { posts: on_first_seating, ..roster }));
            }
        };
        let by_graph = |roster: &mut Roster| {
            let owners = members.owners(graph, sharing)?;
            roster.seat(Grouping::new(graph, &owners, count), [(0..count).collect()]);
            Ok::<_, crate::Error>(owners)
        };
        let (columns, seed) = match strategy {
            Strategy::Auto | Strategy::Graph => {
                by_graph(&mut roster)?;
                return Ok((bound, Roster { posts: on_first_seating, ..roster }));
            }
            Strategy::Pipeline => {
                // What walks a search's edges must follow it, which only the program's own order ensures.
                let is_pipeline = !bound.program.searches();
                let batches = if is_pipeline { sharing.micro_batches } else { 1 };
                let grouping = Grouping::new(graph, &members.batches(graph, batches)?, batches);
                roster.seat(grouping, (0..count).map(|member| vec![member; batches]));
                let posts = stages(&bound, &shares).into_iter().map(Some).collect();
                return Ok((bound, Roster { posts, is_pipeline, ..roster }));
            }
            Strategy::Tensor => {
                roster.seat(Grouping::one_seat(graph), (0..count).map(|member| vec![member]));
                (shares, Seed::Weights)
            }
            Strategy::Feature | Strategy::Hybrid => {
                let runs = if strategy == Strategy::Feature { count } else { count.isqrt().max(2).min(count) };
                let (groups, owners) = (count / runs, by_graph(&mut roster)?);
                let group = |&member: &u32| (member / runs as u32).min(groups as u32 - 1);
                let seats = |run| Vec::from_iter((0..groups).map(|group| group * runs + run));
                let grouping = match groups {
                    1 => Grouping::one_seat(graph),
                    _ => Grouping::new(graph, &Vec::from_iter(owners.iter().map(group)), groups),
                };
                roster.seat(grouping, (0..runs).map(seats));
                ((0..runs).map(|run| seats(run).iter().map(|&member| shares[member]).sum()).collect(), Seed::Features)
            }
        };
        let (program, runs) = by_columns(&bound.program, &columns, seed)?;
        let post = |run: Option<usize>| if seed == Seed::Weights { run } else { Some(run.map_or(0, |run| run + 1)) };
        Ok((Bound::within(program, self.topology)?, Roster { posts: runs.into_iter().map(post).collect(), ..roster }))
    }
}

impl Roster {
    /// Adds a seating of this grouping for each list of members.
    fn seat(&mut self, grouping: Grouping, lists: impl IntoIterator<Item = Vec<usize>>) {
        let seating = |members| Seating { grouping: self.groupings.len(), members };
        self.seatings.extend(lists.into_iter().map(seating));
        self.groupings.push(grouping);
    }
}

impl Partitioner for super::Team {
    fn shares(&self) -> Result<Vec<f64>> {
        self.shares()
    }

    fn owners(&self, graph: &Graph, sharing: &Sharing) -> Result<Words> {
        self.owners(graph, sharing)
    }

    fn batches(&self, graph: &Graph, count: usize) -> Result<Words> {
        self.batches(graph, count)
    }
}
