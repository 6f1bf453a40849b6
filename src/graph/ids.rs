//! What the user calls the nodes, where that is not their position.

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
    /// What the graph's file called the node that has this row in features and outputs. By default it is that number.
    pub fn node_id(&self, node: usize) -> String {
        let own = match self.node_ids() {
            Some(NodeIds::Numbers(numbers)) => numbers.get(node).map(u64::to_string),
            Some(NodeIds::Names(names)) => names.get(node).cloned(),
            None => None,
        };
        own.unwrap_or_else(|| node.to_string())
    }

    pub(crate) fn node_ids(&self) -> Option<&NodeIds> {
        self.node_ids.as_deref()
    }

    pub(crate) fn with_node_ids(mut self, ids: NodeIds) -> Self {
        let are_positions =
            matches!(&ids, NodeIds::Numbers(numbers) if numbers.iter().copied().eq(0..numbers.len() as u64));
        self.node_ids = (!are_positions).then(|| Arc::new(ids));
        self
    }
}
