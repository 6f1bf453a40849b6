//! One operation at one size: all that choosing a configuration may depend on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Operation;
use crate::error::{Result, ensure};
use crate::graph::Stats;
use crate::ir::SparseTopK;

/// The far rows that estimates take each row of all pairs to meet. A task does not know its spans.
const USUAL_SPAN: f64 = 64.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub op: Operation,
    /// The rows of a dense operation, or of the graph.
    pub rows: u64,
    /// The columns of the rows that are read, or for a GEMM written.
    pub width: u32,
    /// Whether the rows that are read are stored in half precision.
    pub half: bool,
    /// The graph's statistics, which are empty for a dense operation.
    #[serde(default, skip_serializing_if = "is_empty")]
    pub graph: Stats,
}

fn is_empty(stats: &Stats) -> bool {
    *stats == Stats::default()
}

impl Task {
    /// Validates a task that comes from a file.
    pub fn check(&self) -> Result<()> {
        self.op.check(self.width)?;
        let Stats { columns, edges, max_degree, fuller_half, ref degrees, ref locality } = self.graph;
        let are_shares = locality.is_sorted() && locality.iter().all(|share| (0.0..=1.0).contains(share));
        ensure!(are_shares && locality.len() <= Stats::RECENT.len(), "`locality` must be a few ascending shares");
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
        match self.op {
            Operation::SegmentGemm { .. } | Operation::Outer { .. } | Operation::MaxkSpmm { .. } => {
                self.graph.columns as f64 * self.row_bytes()
            }
            _ => self.graph.columns as f64 * f64::from(self.vectors()) * self.vector_bytes(),
        }
    }

    /// The bytes that any kernel must move: each input and output once.
    pub fn least_bytes(&self) -> f64 {
        let (rows, edges, heads) = (self.rows as f64, self.edges(), f64::from(self.op.heads()));
        let (read, written) = (self.row_bytes(), 4.0 * f64::from(self.width));
        let sources = (self.graph.columns as f64).min(edges);
        let structure = 4.0 * (edges + rows);
        match self.op {
            Operation::Spmm { .. } | Operation::MaxkSpmm { .. } | Operation::Traverse { .. } => {
                structure + 4.0 * heads * edges + sources * read + rows * written
            }
            Operation::Attention { .. } => structure + sources * (read + 4.0 * heads) + rows * (written + 4.0 * heads),
            Operation::AttentionSums { .. } => {
                structure + sources * (read + 8.0 * heads) + 2.0 * rows * (written + 8.0 * heads)
            }
            Operation::Sddmm { .. } => structure + (sources + rows.min(edges)) * read + 4.0 * heads * edges,
            Operation::EdgeAdd => structure + (sources + rows.min(edges)) * read + edges * written,
            Operation::Softmax => 4.0 * rows + 2.0 * edges * written,
            Operation::Gemm { depth } => {
                f64::from(depth) * (rows * self.vector_bytes() / 4.0 + written) + rows * written
            }
            Operation::RowNorm { .. } | Operation::Map | Operation::Formula | Operation::Stack => {
                rows * (read + written)
            }
            // Its factors are at least as wide as they are deep.
            Operation::Contract { depth } => structure + (sources + edges) * 4.0 * f64::from(depth) + rows * written,
            Operation::AllPairs { .. } => rows * (3.0 * read + written),
            Operation::Fold { .. } => rows * (read + 4.0 * heads),
            Operation::SegmentGemm { depth, blocks } => {
                structure + sources * read + (rows.min(edges) * f64::from(depth / blocks) + edges) * written
            }
            Operation::Outer { depth, blocks } => {
                structure + sources * read + (rows * f64::from(depth / blocks) + edges) * written
            }
            Operation::MaxkGather { k, .. } => {
                structure
                    + 4.0 * heads * edges
                    + (sources * written).min(edges * 4.0 * f64::from(k))
                    + 2.0 * rows * self.kept_bytes()
            }
            Operation::TopK { .. } => rows * (read + self.kept_bytes()),
            Operation::Knn { k } => edges * (read + 4.0 * f64::from(k.min(self.graph.max_degree))),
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

    /// The effective bytes, with a byte for every ten operations, which is about a GPU's balance.
    pub fn traffic(&self) -> f64 {
        self.effective_bytes() + self.operations() / 10.0
    }

    fn row_bytes(&self) -> f64 {
        match self.op {
            Operation::SegmentGemm { depth, .. } | Operation::Outer { depth, .. } => {
                f64::from(depth) * self.vector_bytes() / 4.0
            }
            Operation::MaxkSpmm { .. } => self.kept_bytes(),
            Operation::MaxkGather { k, .. } => 4.0 * f64::from(k),
            _ => f64::from(self.width) * self.vector_bytes() / 4.0,
        }
    }

    fn kept_bytes(&self) -> f64 {
        let kept = SparseTopK { k: self.op.k() as usize, width: self.width as usize };
        kept.k as f64 * (4 + kept.column_bits() / 8) as f64
    }

    /// The floating-point operations that the result needs.
    pub fn operations(&self) -> f64 {
        let (rows, edges, width) = (self.rows as f64, self.edges(), f64::from(self.width));
        match self.op {
            Operation::Spmm { heads: 0, .. } | Operation::EdgeAdd => edges * width,
            Operation::Spmm { .. } | Operation::Sddmm { .. } => 2.0 * edges * width,
            Operation::Attention { heads } => edges * (2.0 * width + 6.0 * f64::from(heads)),
            Operation::AttentionSums { heads } => edges * (4.0 * width + 8.0 * f64::from(heads)),
            Operation::Contract { depth } => 2.0 * edges * width * f64::from(depth),
            Operation::AllPairs { .. } => 4.0 * rows * width * USUAL_SPAN,
            Operation::Softmax => 5.0 * edges * width,
            Operation::Gemm { depth } => 2.0 * rows * width * f64::from(depth),
            Operation::RowNorm { .. } => 5.0 * rows * width,
            Operation::Map | Operation::Formula | Operation::Fold { .. } => rows * width,
            Operation::Stack | Operation::TopK { .. } => rows * width,
            Operation::Traverse { .. } => 2.0 * edges * width,
            Operation::SegmentGemm { depth, blocks } | Operation::Outer { depth, blocks } => {
                2.0 * edges * width * f64::from(depth / blocks)
            }
            Operation::MaxkSpmm { k, heads, .. } | Operation::MaxkGather { k, heads } => {
                edges * f64::from(k * (1 + heads))
            }
            Operation::Knn { k } => {
                // A tree leaves a few leaves of candidates for each point.
                let most = if self.vectors() == 1 { 128.0 + 16.0 * f64::from(k) } else { f64::INFINITY };
                3.0 * width * edges * most.min(self.graph.mean_degree() * self.graph.skew())
            }
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} × ", self.op.name(), self.rows)?;
        if let depth @ 1.. = self.op.depth() {
            write!(f, "{depth} × ")?;
        }
        write!(f, "{}", self.width)?;
        if self.op.k() > 0 {
            write!(f, ", k = {}", self.op.k())?;
        }
        if self.op.walks_a_graph() {
            let unit = match self.op {
                Operation::Knn { .. } => "points",
                Operation::SegmentGemm { .. } | Operation::Outer { .. } => "rows",
                _ => "edges",
            };
            write!(f, ", {} {unit}", self.graph.edges)?;
        }
        f.write_str(if self.half { ", f16" } else { "" })
    }
}
