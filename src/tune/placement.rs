//! Fixed costs for the passes. They are not calibrated, so a model is rewritten the same way on every machine.

use crate::cpu::sparse_depth;
use crate::passes::{Costs, Sparsity};

/// Costs in units of one multiply-add of a dense product.
pub struct RoughCosts {
    /// Adding one of MaxK's entries to its own column costs as much as this many floats of a dense row.
    kept_entry: f64,
    /// Whether products skip the zeros of MaxK's output.
    skips_zeros: bool,
}

impl RoughCosts {
    /// The CPU adds a dense row in wide vectors, and MaxK's entries one by one.
    pub const CPU: Self = Self { kept_entry: 12.0, skips_zeros: true };
    pub const ADAPTER: Self = Self { kept_entry: 6.0, skips_zeros: false };
}

const GATHERED_FLOAT: f64 = 6.0;
const STREAMED_FLOAT: f64 = 8.0;
/// An edge costs this many more floats, for its index, its weight and the rest of its cache line.
const EDGE_OVERHEAD: f64 = 12.0;

impl Costs for RoughCosts {
    fn spmm(&self, matrix: Sparsity, width: usize) -> f64 {
        let (rows, edges, width) = (matrix.rows as f64, matrix.edges as f64, width as f64);
        GATHERED_FLOAT * edges * (width + EDGE_OVERHEAD) + STREAMED_FLOAT * rows * width
    }

    fn maxk_spmm(&self, matrix: Sparsity, k: usize, width: usize) -> f64 {
        let (rows, edges, width) = (matrix.rows as f64, matrix.edges as f64, width as f64);
        GATHERED_FLOAT * edges * (self.kept_entry * k as f64 + EDGE_OVERHEAD) + STREAMED_FLOAT * rows * width
    }

    fn matmul(&self, rows: usize, depth: usize, width: usize) -> f64 {
        let (rows, depth, width) = (rows as f64, depth as f64, width as f64);
        rows * (depth * width + STREAMED_FLOAT * (depth + width))
    }

    fn maxk_matmul(&self, rows: usize, k: usize, depth: usize, width: usize) -> f64 {
        self.matmul(rows, sparse_depth(k, depth, width).filter(|_| self.skips_zeros).unwrap_or(depth), width)
    }
}
