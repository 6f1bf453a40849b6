//! The closed set of operations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Adjacency, Arrangement, Expr, Formula, Index, Node, Rows, Sink};
use crate::graph::SizeExpr;
use crate::matrix::Matrix;

/// The result of one operation: its position in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

/// How the messages that reach a node are combined. A node that gets none is zero under each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// Their sum over their number.
    Mean,
    /// The largest in each column.
    Max,
    /// The smallest in each column.
    Min,
}

impl Reduce {
    pub(crate) fn is_linear(self) -> bool {
        matches!(self, Self::Sum | Self::Mean)
    }
}

/// What an edge computes from the rows at its two ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeFunction {
    Add,
    /// A dot product for each head, a head being an equal run of columns.
    Dot {
        heads: usize,
    },
}

/// A function of a whole row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowNorm {
    Softmax,
    LogSoftmax,
    /// Division by the Euclidean length, or by 1e-12 if that is more.
    UnitLength,
}

/// An expression of a matrix, which is operand 0, and of `operands`, which are 1 and up.
///
/// Each of `operands` has the matrix's shape, or is one row that stands for all.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointwise {
    pub expr: Expr,
    pub operands: Vec<Value>,
}

/// A column of numbers that follow from a graph's structure, so that the host supplies them.
#[derive(Clone, Debug, PartialEq)]
pub enum Count {
    /// The edges into each target.
    Degree(Adjacency),
    /// Each edge's place among those into its target.
    Place(Adjacency),
    /// For each row, one over the number of rows that the index takes to the same row.
    Share(Index),
    /// Each row's own number.
    Position(Rows),
    /// For [`noise`](super::noise). A node's follows from its number in the user's whole graph.
    Key(Rows),
    /// One number that follows from the graph's sizes.
    Size(Arc<SizeExpr>),
}

/// A matrix that stays with a back end from run to run, and that each may replace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Parameter(Arc<str>),
    /// A weight that gets no gradient, such as a running mean.
    Statistic(Arc<str>),
    /// The optimiser's first or second average for a parameter.
    Moment(usize, Arc<str>),
    /// A parameter's gradient, when the host has summed it over devices.
    Gradient(Arc<str>),
    /// A key for each column of the dropout with this number. The host writes it before each step.
    Noise(usize),
    /// One of the optimiser's rates, repeated in so many columns. The host writes these too.
    Rate(usize, usize),
}

/// Where an adapter finds rows that the host supplies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Residence {
    /// They are uploaded with each plan.
    Uploaded,
    /// They stay on the device from plan to plan.
    Kept,
    /// They stay in host memory that the device can read.
    Host,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A field of the graph.
    Input(String),
    /// A matrix that the caller already has on the device.
    Argument(usize),
    Constant(Arc<Matrix>),
    /// GCN's `D^-1/2 A D^-1/2` on the edges of `graph`. It depends on the graph alone, so the host
    /// works it out once. A loop that an edit adds weighs `loop_weight`.
    GcnWeights {
        graph: Adjacency,
        field: Option<String>,
        loop_weight: f64,
    },
    /// The values of [`Adjacency::Nonzeros`].
    NonzeroValues(String),
    Count(Count),
    /// The rows of another of the graph's leaves that an index gives, gathered once by the host.
    Picked(Index, Box<Node>),
    State(Slot),
    /// Elements of weights, in another order or shape.
    Arrange(Arrangement, Value),
    /// Moves a value off the device. It has no rows.
    Park(Value),
    /// Brings back what this `Park` moved.
    Restore(Value),
    /// Some rows of another leaf. Like `Take`, it is only in programs that are cut from a bound one.
    Supplied(Residence),
    /// Gives rows to other devices, as the exchange with this number says. It has no rows.
    Send(usize, Value),
    /// What the exchange with this number brings.
    Receive(usize),
    /// Chosen rows of these values.
    Take(Vec<Value>),
    Map(Value, Pointwise),
    MatMul(Value, Value),
    /// For each edge, its source's row times its target's matrix.
    ///
    /// Each matrix is zero outside `blocks` blocks on its diagonal. `weights` has them side by side, in
    /// rows that are padded to a multiple of four, and one matrix below the other.
    SegmentMatMul {
        graph: Adjacency,
        x: Value,
        weights: Value,
        blocks: usize,
    },
    /// The gradient of those weights: for each target, the sum of its sources' rows times its edges' rows.
    SegmentOuter {
        graph: Adjacency,
        x: Value,
        /// If the graph takes all rows to one, these may be those rows.
        edges: Value,
        blocks: usize,
    },
    Gather(Index, Value),
    /// Edge rows to their targets.
    Scatter {
        graph: Adjacency,
        reduce: Reduce,
        messages: Value,
    },
    /// The columns from this one on.
    Slice(Value, usize),
    /// Repeats each column.
    Spread(Value),
    /// Makes one column of each equal run of them.
    Fold(Reduce, Value),
    /// Side by side.
    Concat(Vec<Value>),
    /// One below the other.
    Stack(Vec<Value>),
    /// Zeroes all but the so many largest values of each row. Ties go to the lower column.
    MaxK(usize, Value),
    /// `x` where `MaxK` keeps `ranked`, and zero elsewhere.
    Masked {
        k: usize,
        ranked: Value,
        x: Value,
    },
    /// Finds the edges of an [`Adjacency::Found`], and gives the number into each point.
    Search(Adjacency, Value),
    /// Edges to nodes. `weights` has a column per head.
    Spmm {
        graph: Adjacency,
        reduce: Reduce,
        x: Value,
        weights: Option<Value>,
    },
    /// Nodes to edges.
    Sddmm {
        graph: Adjacency,
        function: EdgeFunction,
        source: Value,
        target: Value,
    },
    /// A softmax over each node's incoming edges, column by column.
    EdgeSoftmax {
        graph: Adjacency,
        scores: Value,
    },
    Normalize(RowNorm, Value),
    /// Fused: `Spmm(Sum, x, EdgeSoftmax(LeakyRelu(Sddmm(Add, source, target))))`.
    Attention {
        graph: Adjacency,
        x: Value,
        source: Value,
        target: Value,
        slope: f64,
    },
    /// Fused: maps of gathers, slices, spreads and concatenations, and perhaps a `Fold` or a `Scatter` of that.
    Formula(Formula),
    /// `MaxK` in the form of [`Kept`](super::Kept).
    TopK(usize, Value),
    /// A sum or mean `Spmm` of rows in that form, with at most one weight per edge.
    KeptSpmm {
        graph: Adjacency,
        reduce: Reduce,
        k: usize,
        x: Value,
        weights: Option<Value>,
    },
    /// A sum `Spmm` of just the columns that each target's row in that form has, in place of its values.
    KeptGather {
        graph: Adjacency,
        k: usize,
        kept: Value,
        x: Value,
        weights: Option<Value>,
    },
}

impl Op {
    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Input(_) | Self::Argument(_) | Self::Constant(_) | Self::Supplied(_) => Vec::new(),
            Self::GcnWeights { .. } | Self::NonzeroValues(_) | Self::Count(_) => Vec::new(),
            Self::Picked(..) | Self::State(_) | Self::Receive(_) => Vec::new(),
            Self::Arrange(_, x) | Self::Park(x) | Self::Restore(x) | Self::Send(_, x) => vec![x],
            Self::SegmentOuter { x: a, edges: b, .. } | Self::Masked { ranked: a, x: b, .. } => vec![a, b],
            Self::KeptGather { kept, x, weights, .. } => [kept, x].into_iter().chain(weights).collect(),
            Self::Map(x, map) => std::iter::once(x).chain(&mut map.operands).collect(),
            Self::MatMul(a, b) | Self::Sddmm { source: a, target: b, .. } => vec![a, b],
            Self::SegmentMatMul { x, weights, .. } => vec![x, weights],
            Self::Spmm { x, weights, .. } | Self::KeptSpmm { x, weights, .. } => {
                std::iter::once(x).chain(weights).collect()
            }
            Self::EdgeSoftmax { scores: x, .. } | Self::Scatter { messages: x, .. } => vec![x],
            Self::Normalize(_, x) | Self::Gather(_, x) | Self::Slice(x, _) | Self::Spread(x) => vec![x],
            Self::Fold(_, x) | Self::MaxK(_, x) | Self::TopK(_, x) | Self::Search(_, x) => vec![x],
            Self::Concat(parts) | Self::Stack(parts) | Self::Take(parts) => parts.iter_mut().collect(),
            Self::Attention { x, source, target, .. } => vec![x, source, target],
            Self::Formula(formula) => formula.terms.iter_mut().map(|term| &mut term.value).collect(),
        }
    }

    /// Whether the value is supplied, and not computed.
    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Argument(_) | Self::Constant(_) | Self::Supplied(_))
            || matches!(self, Self::GcnWeights { .. } | Self::NonzeroValues(_) | Self::Count(_))
            || matches!(self, Self::Picked(..) | Self::State(_))
    }

    pub fn graph(&self) -> Option<&Adjacency> {
        match self {
            Self::GcnWeights { graph, .. }
            | Self::Spmm { graph, .. }
            | Self::Sddmm { graph, .. }
            | Self::EdgeSoftmax { graph, .. }
            | Self::Attention { graph, .. }
            | Self::SegmentMatMul { graph, .. }
            | Self::Scatter { graph, .. }
            | Self::KeptSpmm { graph, .. }
            | Self::KeptGather { graph, .. }
            | Self::SegmentOuter { graph, .. }
            | Self::Search(graph, _)
            | Self::Count(Count::Degree(graph) | Count::Place(graph))
            | Self::Formula(Formula { sink: Sink::Scatter(graph, _), .. }) => Some(graph),
            _ => None,
        }
    }
}
