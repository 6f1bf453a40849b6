//! The closed set of operations.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Adjacency, Arrangement, AttentionSums, Column, Contraction, Expr, Formula, Index, Node, PairShape, Rows, Spans,
};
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
    Column(Column),
}

/// Names a state: a matrix that stays on a device from run to run, and that a run may replace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Slot {
    Parameter(Arc<str>),
    /// A weight that gets no gradient, such as a running mean.
    Statistic(Arc<str>),
    /// The optimiser's first or second moving average for a parameter.
    Moment(usize, Arc<str>),
    /// A random key for each column of the dropout with this number. The host writes it before each step.
    Noise(usize),
    /// One of the optimiser's rates, and the number of columns that repeat it. The host writes these too.
    Rate(usize, usize),
}

/// Where an adapter finds rows that the host supplies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Residence {
    /// They are uploaded with each plan.
    Uploaded,
    /// They stay on the device from plan to plan, in a feature cache.
    Device,
    /// They stay in host memory that the device can read.
    Host,
}

/// A value that is supplied, and not computed.
#[derive(Clone, Debug, PartialEq)]
pub enum Leaf {
    /// A field of the graph.
    Input(String),
    /// A matrix that the caller already has on the device.
    Argument(usize),
    /// A value that an earlier stage computed. The graph holds it under this name, with these rows in the user's order.
    Found(Arc<str>, Rows),
    Constant(Arc<Matrix>),
    /// GCN's `D^-1/2 A D^-1/2` on the edges of `graph`. It depends on the graph alone, so the host
    /// computes it once. A loop that an edit adds weighs `loop_weight`.
    GcnWeights {
        graph: Adjacency,
        field: Option<String>,
        loop_weight: f64,
    },
    /// The values of [`Adjacency::Nonzeros`].
    NonzeroValues(String),
    Count(Count),
    /// The rows of another leaf that an index selects, gathered once by the host.
    Picked(Index, Box<Node>),
    State(Slot),
    /// A matrix that a pass attached to a bound program, such as some rows of another leaf.
    Supplied(Residence),
}

/// Moves rows, and computes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Transfer {
    /// Copies a value to the host, so that its buffer can be reused. Only `Reload` reads the result.
    Offload(Value),
    /// A range of rows of a value that no kernel binds: one that was offloaded or received, or a state.
    Reload(Value),
    /// Hands these values, one below the other, to the exchange with this number. The result has no rows.
    Send(usize, Vec<Value>),
    /// The rows that the exchange with this number delivers.
    Receive(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Leaf(Leaf),
    Transfer(Transfer),
    /// Elements of weights, in another order or shape.
    Arrange(Arrangement, Value),
    /// Chosen rows of these values. The bound program holds the lists of rows.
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
    /// For each target, the sum over its edges of a product of matrices: one that the edge holds, and one of its source.
    Contract {
        graph: Adjacency,
        shape: Contraction,
        near: Value,
        far: Value,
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
    /// Zeroes all but the `k` largest values of each row. Ties go to the lower column.
    MaxK(usize, Value),
    /// `x` where `MaxK` keeps `ranked`, and zero elsewhere.
    Masked {
        k: usize,
        ranked: Value,
        x: Value,
    },
    /// Finds the edges of an [`Adjacency::Found`], and yields the number of edges into each point.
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
    /// Each row of `own` with a span of the rows of `far`. A row of `spans` has the first of those and their number.
    AllPairs {
        shape: PairShape,
        own: Value,
        far: Value,
        spans: Value,
        /// For the gradient, each far row's span of own rows.
        reverse: Option<Spans>,
    },
    /// Fused: `Spmm(Sum, x, EdgeSoftmax(LeakyRelu(Sddmm(Add, source, target))))`.
    Attention {
        graph: Adjacency,
        x: Value,
        source: Value,
        target: Value,
        slope: f64,
    },
    /// The sums from which attention's output and its gradients follow, in one walk.
    AttentionSums {
        graph: Adjacency,
        x: Value,
        far: Value,
        own: Value,
        form: AttentionSums,
    },
    /// Fused: maps of gathers, slices, spreads and concatenations, and perhaps a `Fold` or a `Scatter` of that.
    Formula(Formula),
    /// `MaxK` in the form of [`SparseTopK`](super::SparseTopK).
    TopK(usize, Value),
    /// A sum or mean `Spmm` of rows in that form, with at most one weight per edge.
    MaxkSpmm {
        graph: Adjacency,
        reduce: Reduce,
        k: usize,
        x: Value,
        weights: Option<Value>,
    },
    /// A sum `Spmm` of just the columns that each target's row in that form has, in place of its values.
    MaxkGather {
        graph: Adjacency,
        k: usize,
        kept: Value,
        x: Value,
        weights: Option<Value>,
    },
}

impl Op {
    /// Whether it walks the nonzeros of a field, as its graph.
    pub fn reads_nonzeros(&self) -> bool {
        matches!(self.graph(), Some(Adjacency::Nonzeros { .. }))
    }

    /// In the order of [`Self::describe`].
    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Leaf(_) | Self::Transfer(Transfer::Receive(_)) => Vec::new(),
            Self::Arrange(_, x) | Self::Transfer(Transfer::Offload(x) | Transfer::Reload(x)) => vec![x],
            Self::Transfer(Transfer::Send(_, parts)) => parts.iter_mut().collect(),
            Self::SegmentOuter { x: a, edges: b, .. } | Self::Masked { ranked: a, x: b, .. } => vec![a, b],
            Self::MaxkGather { kept, x, weights, .. } => [kept, x].into_iter().chain(weights).collect(),
            Self::Map(x, map) => std::iter::once(x).chain(&mut map.operands).collect(),
            Self::MatMul(a, b) | Self::Sddmm { source: a, target: b, .. } => vec![a, b],
            Self::SegmentMatMul { x, weights, .. } => vec![x, weights],
            Self::Spmm { x, weights, .. } | Self::MaxkSpmm { x, weights, .. } => {
                std::iter::once(x).chain(weights).collect()
            }
            Self::EdgeSoftmax { scores: x, .. } | Self::Scatter { messages: x, .. } => vec![x],
            Self::Normalize(_, x) | Self::Gather(_, x) | Self::Slice(x, _) | Self::Spread(x) => vec![x],
            Self::Fold(_, x) | Self::MaxK(_, x) | Self::TopK(_, x) | Self::Search(_, x) => vec![x],
            Self::Concat(parts) | Self::Stack(parts) | Self::Take(parts) => parts.iter_mut().collect(),
            Self::Attention { x, source, target, .. } => vec![x, source, target],
            Self::Contract { near, far, .. } => vec![far, near],
            Self::AllPairs { own, far, spans, .. } => vec![own, spans, far],
            Self::AttentionSums { x, far, own, .. } => vec![x, far, own],
            Self::Formula(formula) => formula.terms.iter_mut().map(|term| &mut term.value).collect(),
        }
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Leaf(_))
    }

    pub fn is_transfer(&self) -> bool {
        matches!(self, Self::Transfer(_))
    }
}
