//! The warning about a graph's `edge_weight` that no layer reads.
//!
//! The model says which fields it reads, so the result matches PyG's. But a user who has weights often expects them to
//! count.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::graph::{Graph, split_type};

const EDGE_WEIGHT: &str = "edge_weight";

#[derive(Debug, Default)]
pub struct EdgeWeightUse {
    /// The fields that some layer names.
    read: BTreeSet<String>,
    has_warned: AtomicBool,
}

impl EdgeWeightUse {
    pub fn new(read: impl IntoIterator<Item = String>) -> Self {
        Self { read: read.into_iter().collect(), has_warned: false.into() }
    }

    /// Warns once for a model. Weights that are all 1, as those of a Matrix Market pattern are, are ignored.
    pub fn check(&self, graph: &Graph) {
        // A layer that names `edge_weight` without a type reads the weights of every edge type.
        if self.read.contains(EDGE_WEIGHT) || self.has_warned.load(Ordering::Relaxed) {
            return;
        }
        let unread = graph.fields().filter(|(name, _)| split_type(name).0 == EDGE_WEIGHT && !self.read.contains(*name));
        for (name, _) in unread.filter(|(_, field)| !field.is_all_ones()).take(1) {
            self.has_warned.store(true, Ordering::Relaxed);
            log::warn!(
                "the graph's `{name}` is not used; for that, name it in a layer's `inputs`, or export the model with it"
            );
        }
    }
}
