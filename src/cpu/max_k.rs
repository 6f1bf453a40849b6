//! MaxK: choosing each row's largest values, and aggregating them in their compact form.

use std::hint::select_unpredictable;
use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::gather::{PIECE, Spans, prefetch};
use crate::graph::Csr;
use crate::ir::{Reduce, SparseTopK};
use crate::matrix::{Matrix, stride_for};

const EDGES_AHEAD: usize = 8;

/// The halvings of an interval of values, after which those of its bits are surer to end soon.
const HALVINGS_BY_VALUE: usize = 16;

/// Maps a float to an integer with the same order. Both zeros have the same.
#[inline(always)]
fn key(value: f32) -> i64 {
    let size = i64::from(value.abs().to_bits());
    if value < 0.0 { -size } else { size }
}

#[inline(always)]
fn of_key(key: i64) -> f32 {
    f32::from_bits(key.unsigned_abs() as u32).copysign(key as f32)
}

/// A NaN, which comes from an overflow, ranks above all numbers.
#[inline(always)]
fn count_reaching(values: &[f32], bar: f32) -> usize {
    values.len() - values.iter().map(|&value| u32::from(value < bar)).sum::<u32>() as usize
}

/// Returns a bar that `k` or more values reach, and the number of those that equal it and are to be kept. It bisects
/// by counting, which vectorises and needs no scratch space.
#[inline(always)]
fn bar_for(values: &[f32], k: usize) -> (f32, usize) {
    let size = values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0);
    let size = i64::from(size).min(key(f32::INFINITY));
    // At least `k` values reach `low`, and `above` reach `high`.
    let (mut low, mut high, mut above) = (-size, size + 1, None);
    for halving in 0.. {
        if high - low == 1 {
            break;
        }
        let by_value = key(0.5 * of_key(low) + 0.5 * of_key(high));
        let is_useful = halving < HALVINGS_BY_VALUE && low < by_value && by_value < high;
        let middle = if is_useful { by_value } else { low.midpoint(high) };
        let reaching = count_reaching(values, of_key(middle));
        if reaching == k {
            return (of_key(middle), k);
        }
        (low, high, above) = select_unpredictable(reaching > k, (middle, high, above), (low, middle, Some(reaching)));
    }
    let not_numbers = || values.iter().filter(|value| value.is_nan()).count();
    (of_key(low), k.saturating_sub(above.unwrap_or_else(not_numbers)))
}

pub fn top_k(level: Level, kept: SparseTopK, x: &Matrix, rows: Range<usize>, out: &mut [f32]) {
    dispatch!(level, simd => {
        for (row, out) in rows.zip(out.chunks_exact_mut(stride_for(kept.words()))) {
            let (values, mut slot) = (x.row(row), 0);
            let (bar, mut ties) = bar_for(values, kept.k);
            out.fill(0.0);
            for_marked(simd, values, #[inline(always)] |run| run.simd_lt(bar).to_bitmask(), #[inline(always)] |column, value| {
                let is_kept = slot < kept.k && (value != bar || ties > 0);
                ties -= usize::from(is_kept && value == bar);
                if is_kept {
                    kept.set(out, slot, column, value);
                    slot += 1;
                }
            });
        }
    });
}

/// Calls `each` with the column and the value of each element, in order, but for those whose bit `skipped` sets. A mask
/// for each run of columns passes over those without a branch.
#[inline(always)]
pub fn for_marked<S: Simd>(simd: S, row: &[f32], skipped: impl Fn(S::f32s) -> u64, mut each: impl FnMut(usize, f32)) {
    let (runs, rest) = row.as_chunks::<64>();
    let mut last = [0.0; 64];
    if !rest.is_empty() {
        last[..rest.len()].copy_from_slice(rest);
    }
    for first in (0..row.len()).step_by(64) {
        let (run, mut skips) = (runs.get(first / 64).unwrap_or(&last), 0);
        for at in (0..64).step_by(S::f32s::LEN) {
            skips |= skipped(S::f32s::from_slice(simd, &run[at..][..S::f32s::LEN])) << at;
        }
        let mut marks = !skips & u64::MAX >> (first + 64).saturating_sub(row.len());
        while marks != 0 {
            let at = marks.trailing_zeros() as usize;
            each(first + at, run[at]);
            marks &= marks - 1;
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::levels;

    #[test]
    fn the_largest_are_kept_among_ties_zeros_and_values_that_are_not_finite() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        let rows = [
            ([0.0, -0.0, 0.0, -1.0, 0.0], [0, 1]),
            ([-infinity; 5], [0, 1]),
            ([infinity, 1.0, infinity, infinity, nan], [0, 4]),
            ([1.0, nan, nan, nan, infinity], [1, 2]),
            ([f32::MAX, 1e-45, 0.0, -f32::MAX, 3e-45], [0, 4]),
            ([1.0, 1.0 + f32::EPSILON, 1.0, 1e30, 1.0], [1, 3]),
        ];
        let (x, kept) =
            (Matrix::from_fn(rows.len(), 5, |row, at| rows[row].0[at]).unwrap(), SparseTopK { k: 2, width: 5 });
        for level in levels() {
            let mut out = Matrix::zeros(rows.len(), kept.words()).unwrap();
            top_k(level, kept, &x, 0..rows.len(), out.padded_mut());
            for (row, (values, expected)) in rows.iter().enumerate() {
                assert!(kept.entries(out.row(row)).map(|(column, _)| column).eq(*expected), "{values:?}");
            }
        }
    }
}
