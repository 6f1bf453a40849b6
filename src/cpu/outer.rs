//! The gradient of a product's weights: sums of outer products, with a tile of each held in registers.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, has_many_registers, prefetch};
use super::parts::Parts;
use super::sparse_rows;
use crate::error::Result;
use crate::graph::Csr;
use crate::matrix::{LINE, Matrix, RowsMut};

/// Rows that stay in the cache while every tile passes over them.
const RUN: usize = 128;
/// This many floats are in the threads' second-level caches, and prefetching would take rows from another's.
const CACHED_FLOATS: usize = 1 << 18;
/// The number of pieces is fixed, so that the thread count does not change the order of a sum.
const PIECES: usize = 48;

/// Runs of edges, each within one matrix, with room for their sums.
pub struct Pieces {
    spans: Vec<(usize, Range<usize>)>,
    pub parts: Parts,
    partials: Matrix,
}

pub struct Outer<'a> {
    pub csr: &'a Csr,
    pub x: &'a Matrix,
    pub edges: &'a Matrix,
    pub blocks: usize,
    /// Whether `x` suits [`sparse_rows`].
    pub is_sparse: bool,
}

/// Some columns of one block of a matrix, and the edges whose products are added to them.
struct Region {
    block: usize,
    columns: Range<usize>,
    edges: Range<usize>,
}

impl Pieces {
    /// Each matrix has `height` rows.
    pub fn new(csr: &Csr, height: usize, width: usize) -> Result<Self> {
        // An even number of equal pieces, so that no thread is left with the last.
        let longest = csr.edges().div_ceil((csr.edges() / (6 * RUN) * 2 + 2).min(PIECES)).max(RUN);
        let cut = |matrix| {
            csr.span(matrix)
                .step_by(longest)
                .map(move |first| (matrix, first..csr.span(matrix).end.min(first + longest)))
        };
        let spans: Vec<_> = (0..csr.rows()).flat_map(cut).collect();
        let parts = Parts::new(spans.len(), |piece| (spans[piece].1.len() + 4) * height * width.div_ceil(LINE));
        Ok(Self { partials: Matrix::zeros(spans.len() * height, width)?, spans, parts })
    }
}

impl Outer<'_> {
    pub fn run(&self, level: Level, Pieces { spans, parts, partials }: &mut Pieces, out: &mut RowsMut) {
        let size = (self.x.width() / self.blocks).next_multiple_of(4) * out.stride;
        parts.run(partials.padded_mut(), &|piece| piece * size, &|pieces, out| {
            out.fill(0.0);
            for ((_, edges), out) in spans[pieces].iter().zip(out.chunks_exact_mut(size)) {
                if self.is_sparse {
                    sparse_rows::add_outer(
                        level,
                        self.x,
                        &self.csr.indices()[edges.clone()],
                        self.edges,
                        edges.start,
                        out,
                    );
                    continue;
                }
                for first in edges.clone().step_by(RUN) {
                    dispatch!(level, simd => self.add(simd, first..edges.end.min(first + RUN), out));
                }
            }
        });
        let out = &mut *out.values;
        out.fill(0.0);
        for ((matrix, _), partial) in spans.iter().zip(partials.padded().chunks_exact(size)) {
            out[matrix * size..].iter_mut().zip(partial).for_each(|(total, value)| *total += value);
        }
    }

    #[inline(always)]
    fn add<S: Simd>(&self, simd: S, edges: Range<usize>, out: &mut [f32]) {
        let width = self.edges.width() / self.blocks;
        for block in 0..self.blocks {
            let mut columns = block * width..(block + 1) * width;
            while !columns.is_empty() {
                let region = Region { block, columns: columns.clone(), edges: edges.clone() };
                columns.start += match columns.len().div_ceil(S::f32s::LEN) {
                    _ if columns.len() <= 4 => self.tiles::<S, f32x4<S>, 8, 1>(simd, region, out),
                    _ if columns.len() <= 8 && S::f32s::LEN >= 8 => self.tiles::<S, f32x8<S>, 8, 1>(simd, region, out),
                    4.. if has_many_registers::<S>() => self.tiles::<S, S::f32s, 4, 4>(simd, region, out),
                    2.. => self.tiles::<S, S::f32s, 4, 2>(simd, region, out),
                    _ => self.tiles::<S, S::f32s, 8, 1>(simd, region, out),
                };
            }
        }
    }

    /// Computes tiles of `R` rows by `N` vectors, at the start of `columns`. Returns the number of columns covered.
    #[inline(always)]
    fn tiles<S: Simd, V: Floats<S>, const R: usize, const N: usize>(
        &self,
        simd: S,
        Region { block, columns, edges }: Region,
        out: &mut [f32],
    ) -> usize {
        let (depth, stride, count) = (self.x.width() / self.blocks, self.edges.stride(), columns.len().min(N * V::LEN));
        let (x, x_stride, own) = (self.x.padded(), self.x.stride(), &self.edges.padded()[columns.start..]);
        let ahead = if own.len() > CACHED_FLOATS { RUN } else { 0 };
        for top in (0..depth).step_by(R) {
            let (mut totals, coming) = ([[V::splat(simd, 0.0); N]; R], top * count / depth);
            for (edge, &source) in edges.clone().zip(&self.csr.indices()[edges.clone()]) {
                // Each tile prefetches some columns of the next run, whose sources usually follow on.
                prefetch(x, (source as usize + ahead) * x_stride + block * depth + top);
                prefetch(own, (edge + ahead) * stride + coming);
                // What lies past a row's end is multiplied too, and never stored.
                let (factors, row) =
                    (&x[source as usize * x_stride + block * depth + top..][..R], &own[edge * stride..][..N * V::LEN]);
                let mut values = [V::splat(simd, 0.0); N];
                for vector in 0..N {
                    values[vector] = V::from_slice(simd, &row[vector * V::LEN..][..V::LEN]);
                }
                for offset in 0..R {
                    let factor = V::splat(simd, factors[offset]);
                    for vector in 0..N {
                        totals[offset][vector] = values[vector].mul_add(factor, totals[offset][vector]);
                    }
                }
            }
            let mut spilled = [[[0.0; LINE]; N]; R];
            for offset in 0..R {
                for (vector, total) in totals[offset].iter().enumerate() {
                    total.store_slice(&mut spilled[offset].as_flattened_mut()[vector * V::LEN..][..V::LEN]);
                }
            }
            for (row, sums) in (top..depth).zip(&spilled) {
                let out = &mut out[row * stride + columns.start..][..count];
                out.iter_mut().zip(sums.as_flattened()).for_each(|(total, sum)| *total += sum);
            }
        }
        N * V::LEN
    }
}
