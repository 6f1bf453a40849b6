//! An expression whose operands are read in place: from other rows, and from other columns.

use super::{Adjacency, Expr, Index, Reduce, Side, Value};

/// The result's columns from `at`, `count` of them, take the operand's from `first`, each `repeat` times.
/// Its other columns are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub first: usize,
    pub at: usize,
    pub count: usize,
    pub repeat: usize,
}

impl Window {
    pub fn whole(width: usize) -> Self {
        Self { first: 0, at: 0, count: width, repeat: 1 }
    }

    /// Whether it moves whole vectors of four.
    pub fn is_aligned(&self) -> bool {
        self.repeat == 1 && self.first.is_multiple_of(4) && self.at.is_multiple_of(4)
    }

    /// The operand's column after the last that is read.
    pub fn end(&self) -> usize {
        self.first + self.count.div_ceil(self.repeat)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub value: Value,
    /// Without one, a row reads the operand's row of the same number.
    pub index: Option<Index>,
    pub window: Window,
}

/// What becomes of a formula's values.
#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    Store,
    /// Each equal run of columns becomes one.
    Fold(Reduce),
    /// The rows are a graph's edges, and go to their targets.
    Scatter(Adjacency, Reduce),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    /// Operand `i` is term `i`.
    pub expr: Expr,
    pub terms: Vec<Term>,
    pub width: usize,
    pub sink: Sink,
}

impl Formula {
    pub fn of(term: Term, width: usize) -> Self {
        Self { expr: Expr::Operand(0), terms: vec![term], width, sink: Sink::Store }
    }

    /// The operands, each with whether it is read by whole vectors. Each is a buffer to bind.
    pub fn sources(&self) -> Vec<(Value, bool)> {
        distinct(self.terms.iter().map(|term| (term.value, term.window.is_aligned())))
    }

    /// The most buffers that it binds. In a block of a tiled program, each way of reading an operand has its own.
    pub fn bindings(&self) -> usize {
        let reads = self.terms.iter().map(|term| (term.value, term.window.is_aligned(), &term.index));
        distinct(reads).len() + self.tables().len()
    }

    /// The indexes that need a table. A traversal knows its own target.
    pub fn tables(&self) -> Vec<&Index> {
        let indexes = self.terms.iter().filter_map(|term| term.index.as_ref());
        distinct(indexes.filter(|index| !matches!(index, Index::All(_)) && !self.is_own_target(index)))
    }

    pub fn is_own_target(&self, index: &Index) -> bool {
        matches!(&self.sink, Sink::Scatter(graph, _) if graph.end(Side::Target) == *index)
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
