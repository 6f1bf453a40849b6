//! The user's ids for the nodes, where those differ from the nodes' positions.

use std::sync::Arc;

use super::Graph;

#[derive(Debug, PartialEq)]
pub enum NodeIds {
    Numbers(Vec<u64>),
    Names(Vec<String>),
}

impl NodeIds {
    /// Whether a row's id can be told from its position.
    pub fn are_consecutive(&self) -> bool {
        matches!(self, Self::Numbers(numbers) if numbers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])))
    }
}

impl Graph {
    /// Returns the id that the graph's file gave to the node in row `node` of features and outputs. By default that is
    /// `node` itself.
    pub fn node_id(&self, node: usize) -> String {
        self.typed_node_id("", node)
    }

    /// Like [`Self::node_id`], among the nodes of one type.
    pub fn typed_node_id(&self, node_type: &str, node: usize) -> String {
        let own = match self.typed_node_ids(node_type) {
            Some(NodeIds::Numbers(numbers)) => numbers.get(node).map(u64::to_string),
            Some(NodeIds::Names(names)) => names.get(node).cloned(),
            None => None,
        };
        own.unwrap_or_else(|| node.to_string())
    }

    pub(crate) fn node_ids(&self) -> Option<&NodeIds> {
        self.typed_node_ids("")
    }

    /// Returns the ids of one node type, or `None` if they are the positions.
    pub(crate) fn typed_node_ids(&self, node_type: &str) -> Option<&NodeIds> {
        self.node_ids.get(node_type).map(|ids| &**ids)
    }

    /// Whether a file gave the nodes of this type ids, even if those are their positions.
    pub(crate) fn states_ids(&self, node_type: &str) -> bool {
        self.node_ids.contains_key(node_type) || self.ids_are_positions.contains(node_type)
    }

    pub(crate) fn without_node_ids(mut self) -> Self {
        self.node_ids.clear();
        self.ids_are_positions.clear();
        self
    }

    pub(crate) fn with_node_ids(self, ids: NodeIds) -> Self {
        self.with_typed_node_ids("", ids)
    }

    pub(crate) fn with_typed_node_ids(mut self, node_type: &str, ids: NodeIds) -> Self {
        if matches!(&ids, NodeIds::Numbers(numbers) if numbers.iter().copied().eq(0..numbers.len() as u64)) {
            self.node_ids.remove(node_type);
            self.ids_are_positions.insert(node_type.to_owned());
        } else {
            self.node_ids.insert(node_type.to_owned(), Arc::new(ids));
        }
        self
    }
}
