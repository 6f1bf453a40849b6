//! The node that each row of a per-node parameter, such as an `Embedding`, was trained for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use serde::{Deserialize, Serialize};

use super::{Graph, NodeIds, Words};
use crate::communicator::Peers;
use crate::error::{Result, ensure, error};

/// The id of each row, as a model's file stores them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ids {
    Range { first: u64, count: u32 },
    Numbers(Vec<u64>),
    Names(Vec<String>),
}

/// The ids of one node type.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct IdTable {
    ids: Ids,
    #[serde(skip)]
    rows_by_id: OnceLock<HashMap<String, u32>>,
    #[serde(skip)]
    latest: Mutex<Option<Joined>>,
}

/// The result of the latest join. It also serves a graph that differs from that one only in its fields.
#[derive(Debug)]
struct Joined {
    /// `None` if the graph's ids were its positions.
    ids: Option<Weak<NodeIds>>,
    rows: Words,
}

impl IdTable {
    /// The ids of the graph's nodes of this type. For a saved part, every rank must call it.
    pub fn of(graph: &Graph, node_type: &str, peers: Peers) -> Result<Self> {
        let count = graph.whole_count(node_type)?;
        let ids = match (graph.typed_node_ids(node_type), graph.part_among(peers)?) {
            (_, Some((local, ranks))) if graph.states_ids(node_type) => {
                let own = (0..local.own).map(|node| (graph.whole_node(node_type, node), graph.node_id(node)));
                let mut all = ranks.gather(&Vec::from_iter(own))?.concat();
                all.sort_unstable_by_key(|&(number, _)| number);
                Ids::Names(all.into_iter().map(|(_, id)| id).collect())
            }
            (None, _) => Ids::Range { first: 0, count: count as u32 },
            (Some(ids @ NodeIds::Numbers(numbers)), _) if ids.are_consecutive() => {
                Ids::Range { first: numbers.first().copied().unwrap_or(0), count: count as u32 }
            }
            (Some(NodeIds::Numbers(numbers)), _) => Ids::Numbers(numbers.clone()),
            (Some(NodeIds::Names(names)), _) => Ids::Names(names.clone()),
        };
        Ok(Self { ids, rows_by_id: OnceLock::new(), latest: Mutex::default() })
    }

    pub fn count(&self) -> usize {
        match &self.ids {
            Ids::Range { count, .. } => *count as usize,
            Ids::Numbers(numbers) => numbers.len(),
            Ids::Names(names) => names.len(),
        }
    }

    /// The id of each row.
    pub fn ids(&self) -> impl Iterator<Item = String> {
        (0..self.count()).map(|row| match &self.ids {
            Ids::Range { first, .. } => first.wrapping_add(row as u64).to_string(),
            Ids::Numbers(numbers) => numbers[row].to_string(),
            Ids::Names(names) => names[row].clone(),
        })
    }

    fn row_of(&self, id: &str) -> Option<u32> {
        let Ids::Range { first, count } = self.ids else {
            return self.rows_by_id.get_or_init(|| self.ids().zip(0..).collect()).get(id).copied();
        };
        let number = id.parse().ok().filter(|number: &u64| number.to_string() == id)?;
        u32::try_from(number.checked_sub(first)?).ok().filter(|&row| row < count)
    }

    /// Whether these are the table's own ids in its own order, for which nothing need be looked up.
    fn equals(&self, ids: Option<&NodeIds>, nodes: usize) -> bool {
        nodes == self.count()
            && match (&self.ids, ids) {
                (Ids::Range { first, .. }, None) => *first == 0,
                (Ids::Range { first, .. }, Some(ids @ NodeIds::Numbers(numbers))) => {
                    numbers.first() == Some(first) && ids.are_consecutive()
                }
                (Ids::Numbers(own), Some(NodeIds::Numbers(numbers))) => own == numbers,
                (Ids::Names(own), Some(NodeIds::Names(names))) => own == names,
                _ => false,
            }
    }

    /// Returns the row of each of the graph's nodes of this type, or `None` if they go by position.
    ///
    /// A graph whose file states ids may have any of the table's nodes. One without ids must have as many as the
    /// table, and goes by position, unless the table's ids are those very positions in another order.
    pub fn rows_for(&self, graph: &Graph, node_type: &str) -> Result<Option<Words>> {
        let (nodes, ids) = (graph.node_count(node_type)?, graph.node_ids.get(node_type));
        if !graph.states_ids(node_type) {
            if matches!(self.ids, Ids::Range { .. }) || graph.whole_count(node_type)? != self.count() {
                return Ok(None);
            }
            let are_positions = self.ids().all(|id| id.parse().is_ok_and(|node: usize| node < self.count()));
            let row = |node| self.row_of(&graph.whole_node(node_type, node).to_string());
            return Ok(are_positions.then(|| (0..nodes).map(row).collect::<Option<_>>()).flatten().map(Arc::new));
        }
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let is_same = |joined: &&Joined| {
            joined.rows.len() == nodes && joined.ids.as_ref().map(Weak::as_ptr) == ids.map(Arc::as_ptr)
        };
        if let Some(joined) = latest.as_ref().filter(is_same) {
            return Ok(Some(joined.rows.clone()));
        }
        let rows = match self.equals(graph.typed_node_ids(node_type), nodes) {
            true => (0..nodes as u32).collect(),
            false => self.looked_up(graph, node_type, nodes)?,
        };
        Ok(Some(latest.insert(Joined { ids: ids.map(Arc::downgrade), rows: Arc::new(rows) }).rows.clone()))
    }

    fn looked_up(&self, graph: &Graph, node_type: &str, nodes: usize) -> Result<Vec<u32>> {
        let row = |node| self.row_of(&graph.typed_node_id(node_type, node));
        (0..nodes).map(|node| row(node).ok_or(node)).collect::<Result<_, _>>().map_err(|node| {
            let unknown = (0..nodes).filter(|&node| row(node).is_none()).count();
            error!(
                Input,
                "the model has weights for each node that it was trained on, and none for the {} `{}` ({unknown} of \
                 the graph's {nodes} are new to it)",
                format!("{node_type} node").trim_start(),
                graph.typed_node_id(node_type, node)
            )
        })
    }
}

impl Graph {
    /// The nodes of this type in the user's graph, of which this may be a sample or a saved part.
    fn whole_count(&self, node_type: &str) -> Result<usize> {
        self.origins.get(node_type).map_or_else(|| self.node_count(node_type), |origin| Ok(origin.count))
    }

    /// Whether its nodes of this type have yet to be joined with a model's ids. A sample has its rows from its graph.
    pub(crate) fn needs_parameter_rows(&self, node_type: &str) -> bool {
        let is_sample = self.origins.contains_key(node_type) && self.saved_part.is_none();
        self.node_count(node_type).is_ok() && !is_sample && !self.parameter_rows.contains_key(node_type)
    }

    /// Returns the row that each stored node has in a per-node parameter of `count` rows.
    pub(crate) fn numbering(&self, node_type: &str, count: usize) -> Result<Vec<u32>> {
        if let Some(rows) = self.parameter_rows.get(node_type) {
            ensure!(
                rows.iter().all(|&row| (row as usize) < count),
                "it has weights for each of {count} nodes, and the model's file has the ids of more"
            );
            return Ok(rows.to_vec());
        }
        let found = self.whole_count(node_type)?;
        ensure!(found == count, "it has weights for each of {count} nodes, and the graph has {found}");
        Ok((0..self.node_count(node_type)?).map(|node| self.whole_node(node_type, node) as u32).collect())
    }

    /// Gives a graph that was made of some of the nodes of `whole` their rows in per-node parameters.
    pub(super) fn take_parameter_rows<'a>(&mut self, whole: &Self, nodes: impl Fn(&str) -> &'a [u32]) {
        for (node_type, rows) in &whole.parameter_rows {
            let own = nodes(node_type).iter().map(|&node| rows[node as usize]).collect();
            self.parameter_rows.insert(node_type.clone(), Arc::new(own));
        }
    }
}
