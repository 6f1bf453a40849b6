//! One dispatch as a kernel records it. The planner adds buffers and the epilogue.

use std::collections::BTreeMap;

use super::{Config, Source, Task};
use crate::graph::{Csr, Words};
use crate::ir::{AttentionSums, Contraction, Search};

/// What recording needs to know beyond the task.
pub struct Operands<'a> {
    /// The task's graph. For a dense operation it has no rows.
    pub csr: &'a Csr,
    /// Floats in a row of the operand that is read by element: weights or scores.
    pub scalar_stride: u32,
    /// Floats in a row of the output.
    pub out_stride: u32,
    pub slope: f32,
    pub sums: Option<AttentionSums>,
    pub contraction: Option<Contraction>,
    /// A search, and the graph whose indices it writes.
    pub search: Option<(&'a Search, &'a Csr)>,
    /// The rows of each value that is stacked, or of the far side of all pairs.
    pub parts: &'a [usize],
}

pub struct Launch {
    pub sources: Vec<Source>,
    /// Whether the shader writes through `store`, and so takes an epilogue.
    pub stores: bool,
    pub overrides: BTreeMap<String, u32>,
    pub params: BTreeMap<&'static str, u32>,
    pub tables: Vec<(&'static str, Words)>,
    pub groups: u64,
    /// Vectors of scratch that the dispatch uses.
    pub partials: u64,
    /// Which of the stacked values the dispatch binds as `x`.
    pub part: Option<usize>,
}

impl Launch {
    /// A dispatch over `count` items, such as rows or pieces, each of which takes `threads_each` threads.
    pub fn new(sources: &[Source], task: &Task, config: &Config, count: usize, threads_each: u32) -> Self {
        let groups = (count as u64 * u64::from(threads_each)).div_ceil(config.get("GROUP").into());
        let (overrides, params) = (config.0.clone(), [("count", count as u32)].into());
        Self {
            sources: sources.to_vec(),
            stores: false,
            overrides,
            params,
            tables: Vec::new(),
            groups,
            partials: 0,
            part: None,
        }
        .with("WIDTH", task.width)
        .with("HEADS", task.op.heads())
        .with("DEPTH", task.op.depth())
        .with("REDUCE", task.op.reduce() as u32)
    }

    pub fn with(mut self, name: &str, value: u32) -> Self {
        self.overrides.insert(name.to_owned(), value);
        self
    }

    pub fn param(mut self, name: &'static str, value: u32) -> Self {
        self.params.insert(name, value);
        self
    }

    pub fn table(mut self, name: &'static str, words: &Words) -> Self {
        self.tables.push((name, words.clone()));
        self
    }

    pub fn groups(self, groups: u64) -> Self {
        Self { groups, ..self }
    }

    pub fn partials(self, partials: u64) -> Self {
        Self { partials, ..self }
    }

    pub fn storing(self) -> Self {
        Self { stores: true, ..self }
    }
}
