//! MaxK: choosing each row's largest values, and aggregating them in their compact form.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::gather::{PIECE, Spans, prefetch};
use crate::graph::Csr;
use crate::ir::{Reduce, SparseTopK};
use crate::matrix::{Matrix, stride_for};

const EDGES_AHEAD: usize = 8;

/// Maps a float to an integer with the same order. A NaN, which comes from an overflow, sorts above all numbers.
#[inline(always)]
fn key(value: f32) -> u32 {
    let size = value.abs().to_bits();
    if value < 0.0 { (1 << 31) - size } else { (1 << 31) + size }
}

/// Finds the k-th largest key a bit at a time, by counting, which vectorises and needs no scratch space.
pub fn top_k(level: Level, kept: SparseTopK, x: &Matrix, rows: Range<usize>, out: &mut [f32]) {
    dispatch!(level, _simd => {
        for (row, out) in rows.zip(out.chunks_exact_mut(stride_for(kept.words()))) {
            let (values, mut bar, mut above) = (x.row(row), 0, 0);
            for bit in (0..32).rev() {
                let reaching = values.iter().map(|&value| u32::from(key(value) >= bar | 1 << bit)).sum::<u32>() as usize;
                if reaching < kept.k {
                    above = reaching;
                    continue;
                }
                bar |= 1 << bit;
                if reaching == kept.k {
                    break;
                }
            }
            let mut ties = kept.k - above;
            let is_kept = |&(_, value): &(usize, f32)| {
                let is_tie = key(value) == bar && ties > 0;
                ties -= usize::from(is_tie);
                is_tie || key(value) > bar
            };
            // A mask for each run of columns skips most of them without a branch.
            let candidates = values.chunks(32).zip((0..).step_by(32)).flat_map(|(run, first)| {
                let mut mask = run.iter().zip(0..).fold(0u32, |mask, (&value, at)| mask | u32::from(key(value) >= bar) << at);
                std::iter::from_fn(move || {
                    let at = mask.trailing_zeros() as usize;
                    mask &= mask.wrapping_sub(1);
                    run.get(at).map(|&value| (first + at, value))
                })
            });
            kept.pack(candidates.filter(is_kept), out);
        }
    });
}

pub struct MaxkSpmm<'a> {
    pub csr: &'a Csr,
    pub reduce: Reduce,
    pub kept: SparseTopK,
    pub x: &'a Matrix,
    pub weights: Option<&'a Matrix>,
}

impl MaxkSpmm<'_> {
    pub fn block(&self, spans: Spans, rows: Range<usize>, out: &mut [f32]) {
        for (row, out) in rows.zip(out.chunks_exact_mut(stride_for(self.kept.width))) {
            let edges = spans.get(row).1;
            if self.kept.column_bits() == 8 {
                // A byte cannot index beyond this array, so the compiler needs no bounds checks.
                let mut totals = [0.0; 256];
                self.walk(edges.clone(), |row, weight| {
                    // Padding adds zero to the first column.
                    let (values, columns) = row.split_at(self.kept.columns_at());
                    for (values, columns) in values.as_chunks::<4>().0.iter().zip(columns) {
                        for (value, column) in values.iter().zip(columns.to_bits().to_le_bytes()) {
                            totals[usize::from(column)] += value * weight;
                        }
                    }
                });
                out.copy_from_slice(&totals[..out.len()]);
            } else {
                out.fill(0.0);
                self.walk(edges.clone(), |row, weight| {
                    self.kept.entries(row).for_each(|(column, value)| out[column] += value * weight)
                });
            }
            if self.reduce == Reduce::Mean && matches!(spans, Spans::Rows(_)) {
                let share = (edges.len().max(1) as f32).recip();
                out.iter_mut().for_each(|total| *total *= share);
            }
        }
    }

    /// Calls `add` with each edge's compact row and weight.
    #[inline(always)]
    fn walk(&self, edges: Range<usize>, mut add: impl FnMut(&[f32], f32)) {
        let (indices, stride, x) = (self.csr.indices().as_slice(), self.x.stride(), self.x.padded());
        let weights = self.weights.map(Matrix::padded);
        for edge in edges {
            if let Some(&coming) = indices.get(edge + EDGES_AHEAD) {
                prefetch(x, coming as usize * stride);
                prefetch(x, coming as usize * stride + self.kept.columns_at());
            }
            add(&x[indices[edge] as usize * stride..][..stride], weights.map_or(1.0, |weights| weights[edge]));
        }
    }
}

/// The backward pass of MaxK's SpMM, which reads only the columns that each target kept.
pub struct MaxkGather<'a> {
    pub csr: &'a Csr,
    pub layout: SparseTopK,
    pub kept: &'a Matrix,
    pub x: &'a Matrix,
    pub weights: Option<&'a Matrix>,
}

impl MaxkGather<'_> {
    pub fn block(&self, rows: Range<usize>, out: &mut [f32]) {
        const SLOTS: usize = 32;
        let (indices, weights) = (self.csr.indices().as_slice(), self.weights.map(Matrix::padded));
        for (row, out) in rows.zip(out.chunks_exact_mut(self.kept.stride())) {
            let (kept, edges) = (self.kept.row(row), self.csr.span(row));
            out[..kept.len()].copy_from_slice(kept);
            let mut entries = self.layout.entries(kept);
            for out in out[..self.layout.k].chunks_mut(SLOTS) {
                let (mut columns, mut totals) = ([0; SLOTS], [0.0; SLOTS]);
                columns.iter_mut().zip(&mut entries).for_each(|(slot, (column, _))| *slot = column);
                for first in edges.clone().step_by(PIECE) {
                    let mut sums = [0.0f32; SLOTS];
                    for edge in first..edges.end.min(first + PIECE) {
                        let (x, weight) =
                            (self.x.row(indices[edge] as usize), weights.map_or(1.0, |weights| weights[edge]));
                        sums.iter_mut()
                            .zip(&columns[..out.len()])
                            .for_each(|(sum, &column)| *sum += x[column] * weight);
                    }
                    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
                }
                out.iter_mut().zip(totals).for_each(|(slot, total)| *slot = total as f32);
            }
        }
    }
}
