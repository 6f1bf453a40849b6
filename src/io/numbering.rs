//! Gives the nodes of an edge list their positions.

use std::collections::HashMap;

use super::Ids;
use super::node_table::NodeTable;
use super::register::{Entry, warn_of_lookalikes};
use super::text::Id;
use crate::error::{Result, ensure, error, setting};
use crate::graph::{MAX_NODES, NodeIds};

/// Numbers are names if they leave this many positions unused for each end of an edge.
const SPARSE: u64 = 8;
const FEW_NODES: u64 = 1000;

/// The ids that a file gives one set of nodes.
pub struct Mentioned<'a> {
    /// What `ends` are positions in. If there are none, `ends` are the file's own numbers.
    pub entries: &'a [Entry],
    /// The least and the largest of the ids that are numbers, if there are any.
    pub range: Option<(u64, u64)>,
    pub edges: usize,
}

/// The positions of one set of nodes.
pub struct Numbering {
    pub count: usize,
    pub ids: NodeIds,
    positions: Positions,
}

enum Positions {
    /// The file's own numbers, less this.
    Shifted(u32),
    /// By entry.
    Listed(Vec<u32>),
    /// By the file's own number.
    Sparse(HashMap<u32, u32>),
}

impl<'a> Mentioned<'a> {
    pub fn new(entries: &'a [Entry], ends: impl Iterator<Item = u32>, edges: usize) -> Self {
        let range = if entries.is_empty() {
            let (least, largest) = ends.fold((u32::MAX, 0), |(least, largest), end| (least.min(end), largest.max(end)));
            (edges > 0).then_some((least.into(), largest.into()))
        } else {
            let numbers = || entries.iter().filter_map(|entry| entry.id.number());
            numbers().min().zip(numbers().max())
        };
        Self { entries, range, edges }
    }

    /// The least number of rows that a table without ids must have.
    pub fn reach(&self, ids: Option<Ids>) -> usize {
        let first = |least: u64| u64::from(ids == Some(Ids::FromOne) || ids.is_none() && least > 0);
        self.range.map_or(0, |(least, largest)| {
            usize::try_from(largest.saturating_add(1) - first(least)).unwrap_or(usize::MAX)
        })
    }

    /// The id of position 0, or `None` if the ids are names.
    fn first_id(&self, table: Option<&NodeTable>, ids: Option<Ids>, has_types: bool) -> Result<Option<u64>> {
        let first_name = self.entries.iter().find(|entry| entry.id.number().is_none());
        let (least, largest) = self.range.unwrap_or_default();
        let [from_0, from_1, names] = ["from_0", "from_1", "names"].map(|choice| setting("ids").set_to(choice));
        Ok(match (ids, first_name, table.and_then(|table| table.ids.as_deref())) {
            (Some(Ids::Names), ..) | (None, Some(_), Some(_)) => None,
            (Some(_), Some(Entry { id, place }), _) => {
                return Err(error!(Input, "{place}: expected a node's number, found `{id}`"));
            }
            (Some(ids), None, _) => Some(u64::from(ids == Ids::FromOne)),
            (None, None, Some(rows)) => {
                // Such as the row of totals that a spreadsheet may end in.
                if let Some(Entry { id, place }) = rows.iter().find(|entry| entry.id.number().is_none()) {
                    let fix = match rows.iter().any(|entry| entry.id.number().is_some()) {
                        true => format!("remove that row, or say {names} if it is a node"),
                        false => "give those a column with the same ids".to_owned(),
                    };
                    return Err(error!(
                        Input,
                        "its ids are numbers, and {place} of the features or labels has `{id}`; {fix}"
                    ));
                }
                None
            }
            (None, Some(Entry { id, place }), None) => {
                let is_mixed =
                    self.entries.iter().any(|entry| !matches!(&entry.id, Id::Name(name) if !is_odd_number(name)));
                ensure!(!is_mixed, "{place}: expected a node's number, found `{id}`; with {names} any id is a name");
                None
            }
            (None, None, None) if table.is_none() && largest > SPARSE * 2 * self.edges as u64 + FEW_NODES => None,
            (None, None, None) if least == 0 => Some(0),
            // A type's nodes have no positions to agree with, unless a table goes by them.
            (None, None, None) if has_types && table.is_none() => None,
            (None, None, None) => {
                // With a table that goes by position, names would only lead to another error.
                let fix = if table.is_some() {
                    format!("{from_0} or {from_1}")
                } else {
                    format!("{from_0}, {from_1} or {names}")
                };
                return Err(error!(
                    Input,
                    "the ids run from {least} to {largest}, so they may not count from 0; say how with {fix}"
                ));
            }
        })
    }

    /// Has a node for each row of `table` too. `ends` are the same as [`Self::new`] was given.
    pub fn number(
        &self,
        ends: impl Iterator<Item = u32>,
        table: Option<&NodeTable>,
        ids: Option<Ids>,
        has_types: bool,
    ) -> Result<Numbering> {
        let (named, rows) = (table.and_then(|table| table.ids.as_deref()), table.map(|table| table.values.rows()));
        let Some(first) = self.first_id(table, ids, has_types)? else {
            ensure!(
                rows.is_none() || named.is_some(),
                "the ids are names, so the features and labels need an id column"
            );
            return self.by_name(ends, named.unwrap_or_default());
        };
        let (least, largest) = self.range.unwrap_or((first, 0));
        ensure!(least >= first, "{}: expected ids from 1 up, found 0", setting("ids").set_to("from_1"));
        // A table with ids need not have a row for each position.
        let in_table = named.into_iter().flatten().filter_map(|entry| entry.id.number()).max();
        let largest = largest.max(in_table.unwrap_or(0));
        let reach = if self.range.is_none() && in_table.is_none() {
            0
        } else {
            largest.saturating_sub(first).saturating_add(1)
        };
        ensure!(
            reach <= MAX_NODES as u64,
            "the id {largest} is beyond the limit of 2^30 nodes; use {}",
            setting("ids").set_to("names")
        );
        let count = rows.filter(|_| named.is_none()).unwrap_or(reach as usize);
        ensure!(
            reach <= count as u64,
            "the id {largest} is beyond the {count} rows of the features or labels; give those an id column to join them by"
        );
        let positions = match self.entries {
            [] => Positions::Shifted(first as u32),
            entries => Positions::Listed(
                entries.iter().map(|entry| (entry.id.number().unwrap_or(first) - first) as u32).collect(),
            ),
        };
        Ok(Numbering { count, ids: NodeIds::Numbers((first..first + count as u64).collect()), positions })
    }

    fn by_name(&self, ends: impl Iterator<Item = u32>, more: &[Entry]) -> Result<Numbering> {
        let mut own: Vec<_> = if self.entries.is_empty() { ends.collect() } else { Vec::new() };
        own.sort_unstable();
        own.dedup();
        let listed = self.entries.iter().map(|entry| entry.id.clone());
        let mut all: Vec<_> = listed.chain(own.iter().map(|&end| Id::Number(end.into()))).collect();
        let known: std::collections::HashSet<_> = all.iter().collect();
        let new: Vec<_> =
            more.iter().filter(|entry| !known.contains(&entry.id)).map(|entry| entry.id.clone()).collect();
        if let (Some(entry), Some(id)) = (more.first().filter(|_| new.len() == more.len()), all.first()) {
            return Err(error!(
                Input,
                "none of its ids, such as `{id}`, is among those of the features or labels, such as `{}`", entry.id
            ));
        }
        let mentioned = all.len();
        all.extend(new);
        let (ids, positions) = in_order(&all);
        let positions = match self.entries {
            [] => Positions::Sparse(own.into_iter().zip(positions).collect()),
            _ => Positions::Listed(positions[..mentioned].to_vec()),
        };
        Ok(Numbering { count: all.len(), ids, positions })
    }
}

/// Numbers are put in ascending order, and names stay in theirs. Also returns the position of each of `all`.
pub fn in_order(all: &[Id]) -> (NodeIds, Vec<u32>) {
    match all.iter().map(Id::number).collect::<Option<Vec<_>>>() {
        Some(numbers) => {
            let mut sorted = numbers.clone();
            sorted.sort_unstable();
            let positions =
                numbers.iter().map(|number| sorted.partition_point(|other| other < number) as u32).collect();
            (NodeIds::Numbers(sorted), positions)
        }
        None => {
            let names: Vec<_> = all.iter().map(Id::to_string).collect();
            warn_of_lookalikes(&names, "nodes", |letter| letter.is_alphanumeric());
            (NodeIds::Names(names), (0..all.len() as u32).collect())
        }
    }
}

impl Numbering {
    /// Whether [`Self::position`] changes nothing.
    pub fn is_identity(&self) -> bool {
        matches!(self.positions, Positions::Shifted(0))
    }

    pub fn position(&self, end: u32) -> u32 {
        match &self.positions {
            Positions::Shifted(first) => end - first,
            Positions::Listed(positions) => positions[end as usize],
            Positions::Sparse(positions) => positions[&end],
        }
    }
}

/// Such as -1 or 0.5, which is more likely a fault than a name. Zeros in front are a way to write names.
fn is_odd_number(name: &str) -> bool {
    name.parse::<f64>().is_ok() && name.contains(['-', '.'])
}
