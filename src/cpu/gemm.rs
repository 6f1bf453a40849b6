//! The product of a tall matrix with small weights, a register tile at a time.
//!
//! The weights stay in the cache as they lie, so nothing is packed, and the epilogue runs on hot output.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, has_many_registers, prefetch, store};
use crate::matrix::{LINE, Matrix};

pub struct Gemm<'a> {
    pub a: &'a Matrix,
    pub b: &'a Matrix,
}

impl Gemm<'_> {
    pub fn block(&self, level: Level, rows: Range<usize>, out: &mut [f32]) {
        dispatch!(level, simd => self.each_run(simd, rows, out));
    }

    #[inline(always)]
    fn each_run<S: Simd>(&self, simd: S, rows: Range<usize>, out: &mut [f32]) {
        let mut column = 0;
        while column < self.b.width() {
            let (left, rows) = (self.b.width() - column, rows.clone());
            column += match left.div_ceil(S::f32s::LEN) {
                _ if left <= 4 => self.tiles::<S, f32x4<S>, 8, 1>(simd, rows, column, out),
                _ if left <= 8 && S::f32s::LEN >= 8 => self.tiles::<S, f32x8<S>, 8, 1>(simd, rows, column, out),
                4.. if has_many_registers::<S>() => self.tiles::<S, S::f32s, 6, 4>(simd, rows, column, out),
                2.. => self.tiles::<S, S::f32s, 6, 2>(simd, rows, column, out),
                _ => self.tiles::<S, S::f32s, 8, 1>(simd, rows, column, out),
            };
        }
    }

    /// Tiles of `R` rows by `N` vectors from `column` on. Says how many columns that was.
    #[inline(always)]
    fn tiles<S: Simd, V: Floats<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        rows: Range<usize>,
        column: usize,
        out: &mut [f32],
    ) -> usize {
        let (depth, stride) = (self.a.width(), self.b.stride());
        let (a, a_stride, b) = (self.a.padded(), self.a.stride(), &self.b.padded()[column..]);
        for (first, out) in rows.clone().step_by(R).zip(out.chunks_mut(R * stride)) {
            let mut factors = [&a[..0]; R];
            for (offset, factors) in factors.iter_mut().enumerate() {
                // A short tile repeats its last row, and stores only the real ones.
                *factors = &a[(first + offset).min(rows.end - 1) * a_stride..][..depth];
            }
            let mut totals = [[V::splat(simd, 0.0); N]; R];
            for inner in 0..depth {
                // A line for each step brings in the next tile's input, and claims this one's output.
                prefetch(a, (first + R) * a_stride + inner * LINE / 2);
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
