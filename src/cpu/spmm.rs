//! SpMM with each output row held in registers while its edges are walked.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, Spans, has_many_registers, prefetch, store};
use crate::graph::Csr;
use crate::ir::Reduce;
use crate::matrix::{LINE, Matrix};

/// Cache lines requested ahead of their use: about what a core can keep in flight.
const LINES_AHEAD: usize = 32;
/// This many floats fit in any second-level cache, where prefetching them only costs time.
const CACHED_FLOATS: usize = 1 << 16;

const SUM: u8 = 0;
const WEIGHTED_SUM: u8 = 1;
/// A maximum; a minimum is the negated maximum of the negated messages.
const EXTREME: u8 = 2;

pub struct Spmm<'a> {
    pub csr: &'a Csr,
    pub reduce: Reduce,
    pub x: &'a Matrix,
    pub weights: Option<&'a Matrix>,
}

/// The rows that one call reduces, and where it puts them.
struct Block<'a> {
    spans: Spans<'a>,
    rows: Range<usize>,
    out: &'a mut [f32],
}

impl Spmm<'_> {
    pub fn block(&self, level: Level, spans: Spans, rows: Range<usize>, out: &mut [f32]) {
        let mut block = Block { spans, rows, out };
        match (self.reduce.is_linear(), self.weights) {
            (true, None) => dispatch!(level, simd => self.each_head::<_, SUM>(simd, &mut block)),
            (true, Some(_)) => dispatch!(level, simd => self.each_head::<_, WEIGHTED_SUM>(simd, &mut block)),
            (false, _) => dispatch!(level, simd => self.each_head::<_, EXTREME>(simd, &mut block)),
        }
    }

    /// Covers each head's columns with the fewest runs of vectors that fit the registers.
    #[inline(always)]
    fn each_head<S: Simd, const MODE: u8>(&self, simd: S, block: &mut Block) {
        let heads = self.weights.map_or(1, Matrix::width);
        let head_width = self.x.width() / heads;
        for head in 0..heads {
            let (mut column, end) = (head * head_width, (head + 1) * head_width);
            while column < end {
                let left = end - column;
                column += match left.div_ceil(S::f32s::LEN) {
                    _ if left <= 4 => self.columns::<S, f32x4<S>, 1, MODE>(simd, block, head, column),
                    _ if left <= 8 => self.columns::<S, f32x8<S>, 1, MODE>(simd, block, head, column),
                    16.. if has_many_registers::<S>() => {
                        self.columns::<S, S::f32s, 16, MODE>(simd, block, head, column)
                    }
                    8.. => self.columns::<S, S::f32s, 8, MODE>(simd, block, head, column),
                    4.. => self.columns::<S, S::f32s, 4, MODE>(simd, block, head, column),
                    2.. => self.columns::<S, S::f32s, 2, MODE>(simd, block, head, column),
                    _ => self.columns::<S, S::f32s, 1, MODE>(simd, block, head, column),
                };
            }
        }
    }

    /// Reduces `N` vectors of columns, starting at `column`. Returns the number of columns covered.
    #[inline(always)]
    fn columns<S: Simd, V: Floats<S>, const N: usize, const MODE: u8>(
        &self,
        simd: S,
        block: &mut Block,
        head: usize,
        column: usize,
    ) -> usize {
        let walk = Walk::<S, V, N, MODE>::new(self, head, column);
        let averages = self.reduce == Reduce::Mean && matches!(block.spans, Spans::Rows(_));
        for (index, out) in block.rows.clone().zip(block.out.chunks_exact_mut(walk.stride)) {
            let (_, edges) = block.spans.get(index);
            let scale = match edges.len() {
                0 => 1.0,
                degree if averages => 1.0 / degree as f32,
                _ => walk.sign,
            };
            store(&walk.reduce(simd, edges), scale, out, column);
        }
        N * V::LEN
    }
}

/// A NaN on either side wins, which the instruction for a maximum does not promise.
#[inline(always)]
fn larger<S: Simd, V: Floats<S>>(total: V, values: V) -> V {
    (values.simd_gt(total) | !values.simd_eq(values)).select(values, total)
}

/// Reads `N` vectors of each edge's row. `new` asserts the conditions that make the unchecked loads sound.
struct Walk<'a, S, V, const N: usize, const MODE: u8> {
    indices: &'a [u32],
    /// For each edge, the row to prefetch while that edge is added.
    prefetched: &'a [u32],
    x: &'a [f32],
    stride: usize,
    weights: &'a [f32],
    weight_stride: usize,
    sign: f32,
    vector: PhantomData<(S, V)>,
}

impl<'a, S: Simd, V: Floats<S>, const N: usize, const MODE: u8> Walk<'a, S, V, N, MODE> {
    #[inline(always)]
    fn new(spmm: &Spmm<'a>, head: usize, column: usize) -> Self {
        let Spmm { csr, x, .. } = *spmm;
        // A matrix with no rows ends before its columns do.
        let from = |matrix: &'a Matrix, column: usize| matrix.padded().get(column..).unwrap_or_default();
        let (weights, weight_stride) = spmm.weights.map_or((&[1.0][..], 0), |w| (from(w, head), w.stride()));
        let (x, stride, sign) = (from(x, column), x.stride(), if spmm.reduce == Reduce::Min { -1.0 } else { 1.0 });
        let reaches =
            |count: usize, stride: usize, read: usize| count.checked_sub(1).map_or(0, |last| last * stride + read);
        assert!(
            reaches(csr.columns(), stride, N * V::LEN) <= x.len()
                && reaches(csr.edges(), weight_stride, 1) <= weights.len()
        );
        let ahead = (LINES_AHEAD / (N * V::LEN).div_ceil(LINE)).clamp(4, 16);
        let prefetched = csr.indices().get(ahead..).filter(|_| x.len() > CACHED_FLOATS).unwrap_or_default();
        Self { indices: csr.indices(), prefetched, x, stride, weights, weight_stride, sign, vector: PhantomData }
    }

    #[inline(always)]
    fn reduce(&self, simd: S, edges: Range<usize>) -> [V; N] {
        assert!(edges.end <= self.indices.len());
        let start = if MODE == EXTREME && !edges.is_empty() { f32::NEG_INFINITY } else { 0.0 };
        let (mut totals, mut edge) = ([V::splat(simd, start); N], edges.start);
        // On narrow rows the latency of a single chain of additions would limit speed, so two chains alternate.
        if N <= 2 {
            let mut others = totals;
            while edge + 1 < edges.end {
                // SAFETY: both edges are below `edges.end`, which was checked above.
                unsafe {
                    self.add(simd, edge, &mut totals);
                    self.add(simd, edge + 1, &mut others);
                }
                edge += 2;
            }
            for vector in 0..N {
                totals[vector] = if MODE == EXTREME {
                    larger(totals[vector], others[vector])
                } else {
                    totals[vector] + others[vector]
                };
            }
        }
        for edge in edge..edges.end {
            // SAFETY: the edge is below `edges.end`, which was checked above.
            unsafe { self.add(simd, edge, &mut totals) };
        }
        totals
    }

    /// # Safety
    ///
    /// `edge` must be one of the graph's.
    #[inline(always)]
    unsafe fn add(&self, simd: S, edge: usize, totals: &mut [V; N]) {
        let lines = (N * V::LEN).div_ceil(LINE);
        if let Some(&coming) = self.prefetched.get(edge) {
            for line in 0..lines {
                prefetch(self.x, coming as usize * self.stride + line * LINE);
            }
        }
        // SAFETY: a `Csr`'s indices are below its columns, and `new` checked that `x` and `weights` reach
        // the last column and the last edge.
        let (row, weight) = unsafe {
            let start = *self.indices.get_unchecked(edge) as usize * self.stride;
            let weight = if MODE == SUM { 1.0 } else { *self.weights.get_unchecked(edge * self.weight_stride) };
            (self.x.get_unchecked(start..start + N * V::LEN), weight)
        };
        for (vector, total) in totals.iter_mut().enumerate() {
            let values = V::from_slice(simd, &row[vector * V::LEN..][..V::LEN]);
            *total = match MODE {
                SUM => *total + values,
                WEIGHTED_SUM => values.mul_add(V::splat(simd, weight), *total),
                _ => larger(*total, values * (weight * self.sign)),
            };
        }
    }
}
