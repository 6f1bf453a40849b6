//! What each strategy gives each rank to do.

use serde::{Deserialize, Serialize};

use super::{Sharing, Strategy};
use crate::error::Result;
use crate::graph::{Graph, Words};
use crate::ir::{Index, Op, Program, Rows, Slot};
use crate::passes::split::{Grouping, Placement, Seed, ShardingPlan, by_columns, stages};
use crate::passes::{Bound, Shared, Topology};
use crate::runtime::Settings;

/// A program that a group is to run.
pub struct Job<'a> {
    /// Lowered for the strategy of `sharing`.
    pub bound: &'a Bound,
    /// Lowers the program again for a different sharding strategy. Without it, every strategy takes `bound`.
    pub lower: Option<&'a dyn Fn(Shared) -> Result<Bound>>,
    pub topology: &'a Topology<'a>,
    pub settings: &'a Settings,
    pub sharing: &'a Sharing,
    /// The rows that a step's examples are chosen from.
    pub chosen: Option<&'a Rows>,
    /// The states that the last outputs replace.
    pub carried: &'a [Slot],
    pub is_training: bool,
    /// Whether every process gets the outputs, and not the first alone.
    pub tells_every_rank: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Parallelism {
    /// On this one of the present ranks.
    Alone(usize),
    Split(Strategy),
}

impl Parallelism {
    /// What reports call it when each rank runs the whole program, on batches of its own.
    pub const DATA_PARALLEL: &str = "data-parallel";
}

impl std::fmt::Display for Parallelism {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Alone(_) => f.write_str("one device"),
            Self::Split(strategy) => strategy.fmt(f),
        }
    }
}

/// Returns the rows that the examples are chosen from. Passes may fold the choice into other indexes, so it takes the
/// program before them.
pub fn chosen_rows(program: &Program) -> Option<Rows> {
    program.nodes.iter().find_map(|node| match &node.op {
        Op::Gather(Index::Chosen(rows), _) => Some(rows.clone()),
        _ => None,
    })
}

/// Divides a graph among ranks, which may be real or only described.
pub trait Partitioner {
    fn shares(&self) -> Result<Vec<f64>>;
    /// Each node's rank.
    fn owners(&self, graph: &Graph, sharing: &Sharing) -> Result<Words>;
    /// Each node's micro-batch.
    fn batches(&self, graph: &Graph, count: usize) -> Result<Words>;
}

impl Job<'_> {
    /// The settings that apply, which outside training are fewer.
    pub(super) fn sharing(&self) -> Sharing {
        if self.is_training { self.sharing.clone() } else { self.sharing.clone().for_one_pass() }
    }

    pub(super) fn bound_for(&self, parallelism: Parallelism) -> Result<Bound> {
        let shared = if let Parallelism::Split(strategy) = parallelism { strategy.shared() } else { Shared::Not };
        let lower = self.lower.filter(|_| shared != self.sharing.strategy.shared());
        lower.map_or_else(|| Ok(self.bound.clone()), |lower| lower(shared))
    }

    /// Returns the program that is to be split, and the ranks that run each of its operations.
    pub(super) fn plan(&self, parallelism: Parallelism, ranks: &dyn Partitioner) -> Result<(Bound, ShardingPlan)> {
        let (graph, sharing, shares) = (self.topology.graph, self.sharing, ranks.shares()?);
        let (count, bound) = (shares.len(), self.bound_for(parallelism)?);
        let on_first_placement = vec![Some(0); bound.program.nodes.len()];
        let mut plan = ShardingPlan {
            groupings: Vec::new(),
            placements: Vec::new(),
            placement_of: Vec::new(),
            is_pipeline: false,
        };
        let strategy = match parallelism {
            Parallelism::Split(strategy) => strategy,
            Parallelism::Alone(rank) => {
                plan.place(Grouping::one_shard(graph), [vec![rank]]);
                return Ok((bound, ShardingPlan { placement_of: on_first_placement, ..plan }));
            }
        };
        let by_graph = |plan: &mut ShardingPlan| {
            let owners = ranks.owners(graph, sharing)?;
            plan.place(Grouping::new(graph, &owners, count), [(0..count).collect()]);
            Ok::<_, crate::Error>(owners)
        };
        let (columns, seed) = match strategy {
            Strategy::Auto | Strategy::Graph => {
                by_graph(&mut plan)?;
                return Ok((bound, ShardingPlan { placement_of: on_first_placement, ..plan }));
            }
            Strategy::Pipeline => {
                // What walks a search's edges must follow it, which only the program's own order ensures.
                let is_pipeline = !bound.program.searches();
                let batches = if is_pipeline { sharing.micro_batches } else { 1 };
                let grouping = Grouping::new(graph, &ranks.batches(graph, batches)?, batches);
                plan.place(grouping, (0..count).map(|rank| vec![rank; batches]));
                let placement_of = stages(&bound, &shares).into_iter().map(Some).collect();
                return Ok((bound, ShardingPlan { placement_of, is_pipeline, ..plan }));
            }
            Strategy::Tensor => {
                plan.place(Grouping::one_shard(graph), (0..count).map(|rank| vec![rank]));
                (shares, Seed::Weights)
            }
            Strategy::Feature | Strategy::Hybrid => {
                let runs = if strategy == Strategy::Feature { count } else { count.isqrt().max(2).min(count) };
                let (groups, owners) = (count / runs, by_graph(&mut plan)?);
                let group = |&rank: &u32| (rank / runs as u32).min(groups as u32 - 1);
                let shards = |run| Vec::from_iter((0..groups).map(|group| group * runs + run));
                let grouping = match groups {
                    1 => Grouping::one_shard(graph),
                    _ => Grouping::new(graph, &Vec::from_iter(owners.iter().map(group)), groups),
                };
                plan.place(grouping, (0..runs).map(shards));
                ((0..runs).map(|run| shards(run).iter().map(|&rank| shares[rank]).sum()).collect(), Seed::Features)
            }
        };
        let (program, runs) = by_columns(&bound.program, &columns, seed)?;
        let placement =
            |run: Option<usize>| if seed == Seed::Weights { run } else { Some(run.map_or(0, |run| run + 1)) };
        Ok((
            Bound::within(program, self.topology)?,
            ShardingPlan { placement_of: runs.into_iter().map(placement).collect(), ..plan },
        ))
    }
}

impl ShardingPlan {
    /// Adds a placement of this grouping for each list of ranks.
    fn place(&mut self, grouping: Grouping, lists: impl IntoIterator<Item = Vec<usize>>) {
        let placement = |ranks| Placement { grouping: self.groupings.len(), ranks };
        self.placements.extend(lists.into_iter().map(placement));
        self.groupings.push(grouping);
    }
}

impl Partitioner for super::DeviceGroup {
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
