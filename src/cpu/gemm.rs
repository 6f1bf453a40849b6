//! The product of a tall matrix with small weights, a register tile at a time.
//!
//! The weights fit in the cache in their stored layout, so nothing is packed. The epilogue runs while the output is
//! still in the cache.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, has_many_registers, prefetch, store};
use crate::graph::Csr;
use crate::matrix::{LINE, Matrix};

pub struct Gemm<'a> {
    a: &'a Matrix,
    /// The row of `a` that each row of the product reads, if they are gathered.
    gathered: Option<&'a [u32]>,
    /// The columns of `a` that are read.
    depth: Range<usize>,
    b: &'a Matrix,
    first_weights: usize,
    /// The columns of the product that are written.
    columns: Range<usize>,
}

/// For each of `edges`, multiplies its source's row of `a` by its target's matrix in `b`.
pub fn segments(
    level: Level,
    csr: &Csr,
    a: &Matrix,
    b: &Matrix,
    blocks: usize,
    edges: Range<usize>,
    mut out: &mut [f32],
) {
    let (depth, width, mut first) = (a.width() / blocks, b.width() / blocks, edges.start);
    while first < edges.end {
        let matrix = csr.targets()[first] as usize;
        let rows = first..edges.end.min(csr.span(matrix).end);
        let own;
        (own, out) = out.split_at_mut(rows.len() * b.stride());
        // A block may write past its own columns, so blocks are computed from left to right.
        for block in 0..blocks {
            let (depth, first_weights) = (block * depth..(block + 1) * depth, matrix * depth.next_multiple_of(4));
            let columns = block * width..(block + 1) * width;
            Gemm { a, gathered: Some(csr.indices()), depth, b, first_weights, columns }.block(level, rows.clone(), own);
        }
        first = rows.end;
    }
}

impl<'a> Gemm<'a> {
    pub fn new(a: &'a Matrix, b: &'a Matrix) -> Self {
        Self { a, gathered: None, depth: 0..a.width(), b, first_weights: 0, columns: 0..b.width() }
    }

    pub fn block(&self, level: Level, rows: Range<usize>, out: &mut [f32]) {
        dispatch!(level, simd => self.each_run(simd, rows, out));
    }

    /// The offset in `a` at which the product's `row` begins to read.
    #[inline(always)]
    fn start(&self, row: usize) -> usize {
        let gathered = |rows: &[u32]| rows.get(row).map_or(0, |&row| row as usize);
        self.gathered.map_or(row, gathered) * self.a.stride() + self.depth.start
    }

    #[inline(always)]
    fn each_run<S: Simd>(&self, simd: S, rows: Range<usize>, out: &mut [f32]) {
        let mut column = self.columns.start;
        while column < self.columns.end {
            let (left, rows) = (self.columns.end - column, rows.clone());
            column += match left.div_ceil(S::f32s::LEN) {
                _ if left <= 4 => self.tiles::<S, f32x4<S>, 8, 1>(simd, rows, column, out),
                _ if left <= 8 && S::f32s::LEN >= 8 => self.tiles::<S, f32x8<S>, 8, 1>(simd, rows, column, out),
                4.. if has_many_registers::<S>() => self.tiles::<S, S::f32s, 6, 4>(simd, rows, column, out),
                2.. => self.tiles::<S, S::f32s, 6, 2>(simd, rows, column, out),
                _ => self.tiles::<S, S::f32s, 8, 1>(simd, rows, column, out),
            };
        }
    }

    /// Computes tiles of `R` rows by `N` vectors, starting at `column`. Returns the number of columns covered.
    #[inline(always)]
    fn tiles<S: Simd, V: Floats<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        column: usize,
        out: &mut [f32],
    ) -> usize {
        let (depth, stride) = (self.depth.len(), self.b.stride());
        let (a, b) = (self.a.padded(), &self.b.padded()[self.first_weights * stride + column..]);
        for (first, out) in rows.clone().step_by(R).zip(out.chunks_mut(R * stride)) {
            let mut factors = [&a[..0]; R];
            for (offset, factors) in factors.iter_mut().enumerate() {
                // A short tile repeats its last row, and stores only the real ones.
                *factors = &a[self.start((first + offset).min(rows.end - 1))..][..depth];
            }
            if self.gathered.is_some() {
                for start in (first + R..first + 2 * R).map(|row| self.start(row)) {
                    (0..depth.min(4 * LINE)).step_by(LINE).for_each(|inner| prefetch(a, start + inner));
                }
            }
            let (mut totals, next) = ([[V::splat(simd, 0.0); N]; R], self.start(first + R));
            for inner in 0..depth {
                // Each step prefetches a cache line of the next tile's input, and one of this tile's output.
                prefetch(a, next + inner * LINE / 2);
                prefetch(out, inner * LINE / 2);
                let row = &b[inner * stride..][..N * V::LEN];
                let mut weights = [V::splat(simd, 0.0); N];
                for vector in 0..N {
                    weights[vector] = V::from_slice(simd, &row[vector * V::LEN..][..V::LEN]);
                }
                for offset in 0..R {
                    let factor = V::splat(simd, factors[offset][inner]);
                    for vector in 0..N {
                        totals[offset][vector] = weights[vector].mul_add(factor, totals[offset][vector]);
                    }
                }
            }
            for (totals, out) in totals.iter().zip(out.chunks_exact_mut(stride)) {
                store(totals, 1.0, out, column);
            }
        }
        N * V::LEN
    }
}
