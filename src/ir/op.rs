//! The closed set of operations, and the types of their rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Expr;
use crate::matrix::Matrix;

/// The result of one operation: its position in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

/// What a value has one row for. Counts are bound when a graph is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rows {
    Nodes,
    /// The graphs of a batch.
    Graphs,
    Edges(Adjacency),
    Fixed(usize),
}

/// A bipartite graph that an operation walks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adjacency {
    /// The user's edges.
    Edges,
    /// The user's edges with exactly one self loop per node.
    Looped,
    /// From each node to its graph.
    Pool,
    /// From each column of a node field to the nodes where it is not zero.
    Nonzeros { field: String, columns: usize },
    /// A sparse matrix, which need not be square.
    Matrix { columns: usize },
}

impl Adjacency {
    pub fn sources(&self) -> Rows {
        match self {
            Self::Edges | Self::Looped | Self::Pool => Rows::Nodes,
            Self::Nonzeros { columns, .. } | Self::Matrix { columns } => Rows::Fixed(*columns),
        }
    }

    pub fn targets(&self) -> Rows {
        if *self == Self::Pool { Rows::Graphs } else { Rows::Nodes }
    }
}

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

#[derive(Clone, Debug)]
pub enum Op {
    /// A field of the graph.
    Input(String),
    /// A matrix that the caller already has on the device.
    Argument(usize),
    Constant(Arc<Matrix>),
    /// GCN's `D^-1/2 A D^-1/2` on the edges of `graph`. It depends on the graph alone, so the host
    /// works it out once. A loop that [`Adjacency::Looped`] adds weighs `loop_weight`.
    GcnWeights {
        graph: Adjacency,
        field: Option<String>,
        loop_weight: f64,
    },
    /// The values of [`Adjacency::Nonzeros`].
    NonzeroValues(String),
    Map(Value, Pointwise),
    MatMul(Value, Value),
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
}

impl Op {
    pub fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Input(_)
            | Self::Argument(_)
            | Self::Constant(_)
            | Self::GcnWeights { .. }
            | Self::NonzeroValues(_) => Vec::new(),
            Self::Map(x, map) => std::iter::once(x).chain(&mut map.operands).collect(),
            Self::MatMul(a, b) | Self::Sddmm { source: a, target: b, .. } => vec![a, b],
            Self::Spmm { x, weights, .. } => std::iter::once(x).chain(weights).collect(),
            Self::EdgeSoftmax { scores: x, .. } | Self::Normalize(_, x) => vec![x],
            Self::Attention { x, source, target, .. } => vec![x, source, target],
        }
    }

    /// Whether the value is supplied, and not computed.
    pub fn is_leaf(&self) -> bool {
        matches!(
            self,
            Self::Input(_) | Self::Argument(_) | Self::Constant(_) | Self::GcnWeights { .. } | Self::NonzeroValues(_)
        )
    }

    pub fn graph(&self) -> Option<&Adjacency> {
        match self {
            Self::GcnWeights { graph, .. }
            | Self::Spmm { graph, .. }
            | Self::Sddmm { graph, .. }
            | Self::EdgeSoftmax { graph, .. }
            | Self::Attention { graph, .. } => Some(graph),
            _ => None,
        }
    }
}
