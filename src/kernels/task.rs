//! One operation at one size: all that choosing a configuration may depend on.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure, error};
use crate::graph::Stats;
use crate::ir::{Reduce, RowNorm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Operation {
    /// `heads` weights per edge, which may be none.
    Spmm {
        reduce: Reduce,
        heads: u32,
    },
    Attention {
        heads: u32,
    },
    Sddmm {
        heads: u32,
    },
    EdgeAdd,
    Softmax,
    Gemm {
        depth: u32,
    },
    RowNorm {
        kind: RowNorm,
    },
    Map,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Spmm { .. } => "spmm",
            Self::Attention { .. } => "attention",
            Self::Sddmm { .. } => "sddmm",
            Self::EdgeAdd => "edge_add",
            Self::Softmax => "softmax",
            Self::Gemm { .. } => "gemm",
            Self::RowNorm { .. } => "row_norm",
            Self::Map => "map",
        }
    }

    pub fn heads(self) -> u32 {
        match self {
            Self::Spmm { heads, .. } | Self::Attention { heads } | Self::Sddmm { heads } => heads,
            _ => 0,
        }
    }

    pub fn depth(self) -> u32 {
        if let Self::Gemm { depth } = self { depth } else { 0 }
    }

    /// The usual form of an operation that a user names. A GEMM is square unless `depth` says otherwise.
    pub fn named(name: &str, width: u32, heads: Option<u32>, depth: Option<u32>) -> Result<Self> {
        let all = [
            Self::Spmm { reduce: Reduce::Sum, heads: heads.unwrap_or(1) },
            Self::Sddmm { heads: heads.unwrap_or(1) },
            Self::Softmax,
            Self::Attention { heads: heads.unwrap_or(if width.is_multiple_of(16) { 4 } else { 1 }) },
            Self::Gemm { depth: depth.unwrap_or(width) },
            Self::RowNorm { kind: RowNorm::LogSoftmax },
            Self::EdgeAdd,
            Self::Map,
        ];
        let op = all.into_iter().find(|op| op.name() == name);
        let op = op.ok_or_else(|| {
            error!(Input, "unknown operation `{name}`; expected one of {}", all.map(Self::name).join(", "))
        })?;
        ensure!(heads.is_none_or(|heads| heads == op.heads()), "{name} has no heads");
        ensure!(depth.is_none_or(|depth| depth == op.depth()), "{name} has no depth");
        op.check(width).map(|()| op)
    }

    /// For sizes that come from a command line or a file.
    pub fn check(self, width: u32) -> Result<()> {
        let depth = if let Self::Gemm { depth } = self { depth } else { 1 };
        for size in [width, depth] {
            ensure!((1..=1 << 24).contains(&size), "expected a width or depth from 1 to {}, found {size}", 1 << 24);
        }
        let heads = if matches!(self, Self::Attention { .. } | Self::Sddmm { .. }) {
            self.heads()
        } else {
            self.heads().max(1)
        };
        ensure!(width.is_multiple_of(heads), "{heads} heads cannot share {width} columns equally");
        Ok(())
    }

    pub fn walks_a_graph(self) -> bool {
        !matches!(self, Self::Gemm { .. } | Self::RowNorm { .. } | Self::Map)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub op: Operation,
    /// The rows of a dense operation, or of the graph.
    pub rows: u64,
    /// The columns of the rows that are read, or for a GEMM written.
    pub width: u32,
    /// Whether the rows that are read are stored in half precision.
    pub half: bool,
    /// Empty for a dense operation.
    #[serde(default, skip_serializing_if = "is_empty")]
    pub graph: Stats,
}

fn is_empty(stats: &Stats) -> bool {
    *stats == Stats::default()
}

impl Task {
    /// For a task that comes from a file.
    pub fn check(&self) -> Result<()> {
        self.op.check(self.width)?;
        let Stats { columns, edges, max_degree, fuller_half, ref degrees } = self.graph;
        ensure!((0.0..=1.0).contains(&fuller_half), "`fuller_half` must be a share");
        ensure!(self.rows.max(columns).max(edges) <= u32::MAX.into(), "a workload's sizes must fit in 32 bits");
        let add = |(a, b): (u64, u64), &(rows, edges): &(u64, u64)| (a.saturating_add(rows), b.saturating_add(edges));
        let rows = if self.op.walks_a_graph() { self.rows } else { 0 };
        let adds_up = degrees.iter().fold((0, 0), add) == (rows, edges) && u64::from(max_degree) <= edges;
        ensure!(adds_up && degrees.iter().all(|class| class.0 > 0), "a workload's degrees do not add up to its size");
        Ok(())
    }

    /// The 4-float vectors in a row.
    pub fn vectors(&self) -> u32 {
        self.width.div_ceil(4)
    }

    /// The bytes of one stored vector of the rows that are read.
    pub fn vector_bytes(&self) -> f64 {
        if self.half { 8.0 } else { 16.0 }
    }

    pub fn edges(&self) -> f64 {
        self.graph.edges as f64
    }

    /// The bytes of the rows that edges gather from.
    pub fn working_set(&self) -> f64 {
        self.graph.columns as f64 * f64::from(self.vectors()) * self.vector_bytes()
    }

    /// The bytes that any kernel must move: each input and output once.
    pub fn least_bytes(&self) -> f64 {
        let (rows, edges, heads) = (self.rows as f64, self.edges(), f64::from(self.op.heads()));
        let (read, written) = (self.row_bytes(), 4.0 * f64::from(self.width));
        let sources = (self.graph.columns as f64).min(edges);
        let structure = 4.0 * (edges + rows);
        match self.op {
            Operation::Spmm { .. } => structure + 4.0 * heads * edges + sources * read + rows * written,
            Operation::Attention { .. } => structure + sources * (read + 4.0 * heads) + rows * (written + 4.0 * heads),
            Operation::Sddmm { .. } => structure + (sources + rows.min(edges)) * read + 4.0 * heads * edges,
            Operation::EdgeAdd => structure + (sources + rows.min(edges)) * read + edges * written,
            Operation::Softmax => 4.0 * rows + 2.0 * edges * written,
            Operation::Gemm { depth } => {
                f64::from(depth) * (rows * self.vector_bytes() / 4.0 + written) + rows * written
            }
            Operation::RowNorm { .. } | Operation::Map => rows * (read + written),
        }
    }

    /// The bytes of the rows that edges read, counting every read.
    pub fn gathered_bytes(&self) -> f64 {
        if self.op == Operation::Softmax { 0.0 } else { self.edges() * self.row_bytes() }
    }

    /// The bytes moved if no cache ever held a gathered row. Effective bandwidth is this over the time.
    pub fn effective_bytes(&self) -> f64 {
        let once = (self.graph.columns as f64 * self.row_bytes()).min(self.gathered_bytes());
        self.least_bytes() - once + self.gathered_bytes()
    }

    fn row_bytes(&self) -> f64 {
        f64::from(self.width) * self.vector_bytes() / 4.0
    }

    /// The floating-point operations that the result needs.
    pub fn operations(&self) -> f64 {
        let (rows, edges, width) = (self.rows as f64, self.edges(), f64::from(self.width));
        match self.op {
            Operation::Spmm { heads: 0, .. } | Operation::EdgeAdd => edges * width,
            Operation::Spmm { .. } | Operation::Sddmm { .. } => 2.0 * edges * width,
            Operation::Attention { heads } => edges * (2.0 * width + 6.0 * f64::from(heads)),
            Operation::Softmax => 5.0 * edges * width,
            Operation::Gemm { depth } => 2.0 * rows * width * f64::from(depth),
            Operation::RowNorm { .. } => 5.0 * rows * width,
            Operation::Map => rows * width,
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} × ", self.op.name(), self.rows)?;
        if let Operation::Gemm { depth } = self.op {
            write!(f, "{depth} × ")?;
        }
        write!(f, "{}", self.width)?;
        if self.op.walks_a_graph() {
            write!(f, ", {} edges", self.graph.edges)?;
        }
        f.write_str(if self.half { ", f16" } else { "" })
    }
}
