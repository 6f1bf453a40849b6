//! The names that a graph's files gave to what the graph holds as numbers: columns, classes and relations.
//!
//! Readers set them and a `.npz` keeps them. A trained model stores them, so that it can match another graph to the one
//! that it was trained on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Graph;

/// Distinct names. Entry `i` is the name of column, class or relation `i`.
pub type Names = Arc<[String]>;

/// A graph's names. Whatever has no entry here is known by its number alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vocabulary {
    /// Column names by field, such as `x`, `edge_attr` or `x.user`.
    pub columns: BTreeMap<String, Names>,
    /// Class names by field: `y`, or `y.TYPE` with node types.
    pub classes: BTreeMap<String, Names>,
    /// The names of the values of `edge_type`.
    pub relations: Option<Names>,
}

impl Graph {
    /// Returns the names of a field's columns, if its file had a header.
    pub fn column_names(&self, field: &str) -> Option<&[String]> {
        self.vocabulary.columns.get(field).map(|names| &**names)
    }

    /// Returns the names of the classes that [`Self::labels`] numbers, if the file named them.
    pub fn class_names(&self) -> Option<&[String]> {
        self.vocabulary.classes.get("y").map(|names| &**names)
    }

    /// Returns the names of the relations that `edge_type` numbers, if the file named them.
    pub fn relation_names(&self) -> Option<&[String]> {
        self.vocabulary.relations.as_deref()
    }
}

impl Vocabulary {
    /// Drops the names that described `field`, whose values are being replaced.
    pub fn forget(&mut self, field: &str) {
        self.columns.remove(field);
        self.classes.remove(field);
        if field == "edge_type" {
            self.relations = None;
        }
    }
}
