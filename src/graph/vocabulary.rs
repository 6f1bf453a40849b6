//! The names that a graph's files gave to what the graph holds as numbers: columns, classes and relations.
//!
//! Readers set them and a `.npz` keeps them. A trained model stores them, so that it can match another graph to the one
//! that it was trained on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Graph;

/// Distinct names. Entry `i` is the name of column, class or relation `i`.
pub type Names = Arc<[String]>;

/// What has no entry here is known by its number alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vocabulary {
    /// By field, such as `x`, `edge_attr` or `x.user`.
    pub columns: BTreeMap<String, Names>,
    /// By field: `y`, or `y.TYPE` with node types.
    pub classes: BTreeMap<String, Names>,
    /// Of the values of `edge_type`.
    pub relations: Option<Names>,
}

impl Graph {
    /// The names of a field's columns, if its file had a header.
    pub fn column_names(&self, field: &str) -> Option<&[String]> {
        self.vocabulary.columns.get(field).map(|names| &**names)
    }

    /// The names of the classes that [`Self::labels`] numbers, if the file named them.
    pub fn class_names(&self) -> Option<&[String]> {
        self.vocabulary.classes.get("y").map(|names| &**names)
    }

    /// The names of the relations that `edge_type` numbers, if the file named them.
    pub fn relation_names(&self) -> Option<&[String]> {
        self.vocabulary.relations.as_deref()
    }
}

impl Vocabulary {
    /// Drops the names that described a field, which is being given other values.
    pub fn forget(&mut self, field: &str) {
        self.columns.remove(field);
        self.classes.remove(field);
        if field == "edge_type" {
            self.relations = None;
        }
    }
}
