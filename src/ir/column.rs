//! Columns of numbers that the host computes, from which row sets, indexes and graphs are made.
//!
//! A column is evaluated in `f64`, so whole numbers are exact up to 2^53. Its rows are in the user's order, whatever
//! order kernels store them in.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use super::{Expr, Index, Reduce, Rows};
use crate::error::{Result, error};
use crate::graph::SizeExpr;

/// Evaluation recurses, so the chain of columns that one depends on is limited.
pub const DEEPEST_COLUMN: usize = 400;

/// Columns with equal rules are equal, whichever program they were written for.
#[derive(Clone)]
pub struct Column(Arc<Definition>);

struct Definition {
    /// A hash of the rule and the rows. Columns share their operands, so comparing the rules could take exponential time.
    key: u128,
    rows: Rows,
    rule: Rule,
    depth: usize,
    holds_given_numbers: bool,
}

#[derive(Debug)]
pub enum Rule {
    /// A column of one of the graph's fields.
    Field(Arc<str>, usize),
    /// A column of the value that a host step has read back.
    Found(Arc<str>, usize),
    Constant(Vec<f32>),
    Size(Arc<SizeExpr>),
    /// The row that an index gives for each row.
    Of(Index),
    /// An operand with a single row stands for all. Unless it `is_exact`, the result is rounded as in `f32`.
    Map {
        expr: Expr,
        operands: Vec<Column>,
        is_exact: bool,
    },
    Gather(Index, Column),
    /// Combines the rows that the index takes to the same row.
    Group(Index, Reduce, Column),
    /// One below the other.
    Stack(Vec<Column>),
    /// The sum of each row and of those before it.
    RunningSum(Column),
    /// The rows' numbers, from that of the least value to that of the largest. Equal values keep their order.
    Order(Column),
    Neighbours(Neighbours),
    Farthest(Farthest),
}

/// Points in clouds, which are numbered from 0.
#[derive(Clone, Debug)]
pub struct Clouds {
    pub coordinates: Vec<Column>,
    pub cloud: Column,
}

/// For each centre, `most` rows: the points of its cloud from the nearest on, and then -1. Ties go to the lower number.
#[derive(Debug)]
pub struct Neighbours {
    pub points: Clouds,
    pub centres: Clouds,
    pub most: usize,
    /// Neighbours are nearer than this.
    pub radius: Option<f64>,
}

/// For each cloud, `counts` of its points: the first, and then always the one that is farthest from those before.
#[derive(Debug)]
pub struct Farthest {
    pub points: Clouds,
    pub counts: Column,
}

/// What must be true of the inputs for a program to mean what its model does.
#[derive(Clone, Debug)]
pub struct Requirement {
    /// No row may be zero.
    pub test: Column,
    /// What to say if one is.
    pub message: Arc<str>,
}

impl Rule {
    /// The columns that it reads, apart from those within its indexes.
    pub fn operands(&self) -> Vec<&Column> {
        fn of(clouds: &Clouds) -> impl Iterator<Item = &Column> {
            clouds.coordinates.iter().chain([&clouds.cloud])
        }
        match self {
            Self::Field(..) | Self::Found(..) | Self::Constant(_) | Self::Size(_) | Self::Of(_) => Vec::new(),
            Self::Map { operands, .. } | Self::Stack(operands) => operands.iter().collect(),
            Self::Gather(_, x) | Self::Group(_, _, x) | Self::RunningSum(x) | Self::Order(x) => vec![x],
            Self::Neighbours(own) => of(&own.points).chain(of(&own.centres)).collect(),
            Self::Farthest(own) => of(&own.points).chain([&own.counts]).collect(),
        }
    }

    pub fn index(&self) -> Option<&Index> {
        if let Self::Of(index) | Self::Gather(index, _) | Self::Group(index, ..) = self { Some(index) } else { None }
    }
}

impl Column {
    pub fn new(rows: Rows, rule: Rule) -> Self {
        let text = format!("{rows:?} {rule:?}");
        let half = |salt: u8| {
            let mut hasher = DefaultHasher::new();
            hasher.write_u8(salt);
            hasher.write(text.as_bytes());
            u128::from(hasher.finish())
        };
        let operands = rule.operands();
        let within = rule.index().map_or(0, Index::depth).max(rows.depth());
        let depth = 1 + operands.iter().map(|own| own.depth()).fold(within, usize::max);
        let holds_given_numbers = match &rule {
            Rule::Field(..) => true,
            Rule::Map { is_exact: true, .. } | Rule::Gather(..) | Rule::Stack(_) => {
                operands.iter().any(|own| own.holds_given_numbers())
            }
            _ => false,
        };
        Self(Arc::new(Definition { key: half(0) << 64 | half(1), rows, rule, depth, holds_given_numbers }))
    }

    /// Each row's own number.
    pub fn position(rows: Rows) -> Self {
        Self::of(Index::Same(rows))
    }

    pub fn of(index: Index) -> Self {
        Self::new(index.domain(), Rule::Of(index))
    }

    pub fn gathered(&self, index: &Index) -> Self {
        match self.rule() {
            Rule::Of(Index::Same(_)) => Self::of(index.clone()),
            _ => Self::new(index.domain(), Rule::Gather(index.clone(), self.clone())),
        }
    }

    /// Returns the index that takes each row to the row of `range` whose number it holds.
    pub fn as_index(&self, range: &Rows) -> Index {
        match self.rule() {
            Rule::Of(index) if index.range() == *range => index.clone(),
            _ => Index::Column(self.clone(), range.clone()),
        }
    }

    pub fn rows(&self) -> &Rows {
        &self.0.rows
    }

    pub fn rule(&self) -> &Rule {
        &self.0.rule
    }

    pub fn depth(&self) -> usize {
        self.0.depth
    }

    /// Fails if a device cannot hold one of its `numbers`, which would otherwise be rounded without a word.
    pub fn check_single_precision(&self, numbers: &[f64]) -> Result<()> {
        let is_lost = |own: &&f64| own.fract() == 0.0 && f64::from(**own as f32) != **own;
        match numbers.iter().find(is_lost) {
            Some(number) => Err(error!(Input, "it computes with {number} or returns it, and f32 is exact to 2^24")),
            None => Ok(()),
        }
    }

    /// Whether its values may be row numbers that the user wrote in a field, which hold only for the user's own graph.
    pub fn holds_given_numbers(&self) -> bool {
        self.0.holds_given_numbers
    }
}

impl fmt::Debug for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:x}", self.0.key)
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for Column {}

impl PartialOrd for Column {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Column {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.cmp(&other.0.key)
    }
}
