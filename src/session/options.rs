//! How a session runs.

use crate::passes::Pass;
use crate::plan::Precision;
use crate::tune::FrozenChoices;

/// Settings of a [`Session`](crate::Session).
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) precision: Precision,
    pub(crate) reorder: bool,
    pub(crate) feedback: bool,
    pub(crate) frozen: Option<FrozenChoices>,
    pub(crate) without: Vec<Pass>,
}

impl Options {
    /// Single precision, the graph's own order, and configurations from the tuning database.
    pub fn new() -> Self {
        Self::default()
    }

    /// How an adapter stores features. The CPU always uses `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Renumbers nodes so that neighbours lie close in memory. The output keeps the caller's order.
    ///
    /// It takes about as long as a few runs, and pays on large graphs that have locality but are numbered without it.
    pub fn reorder(self, reorder: bool) -> Self {
        Self { reorder, ..self }
    }

    /// Times each kernel in every run on an adapter, for [`Session::observations`](crate::Session::observations).
    pub fn feedback(self, feedback: bool) -> Self {
        Self { feedback, ..self }
    }

    /// Switches a rewrite off.
    pub fn without(mut self, pass: Pass) -> Self {
        self.without.push(pass);
        self
    }

    /// Uses these configurations on an adapter, and no others.
    pub fn frozen(self, choices: FrozenChoices) -> Self {
        Self { frozen: Some(choices), ..self }
    }
}
