//! Operations with a row per edge: SDDMM and the edge softmax.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::gather::prefetch;
use super::math;
use crate::graph::Csr;
use crate::ir::EdgeFunction;
use crate::matrix::{LINE, Matrix};

const EDGES_AHEAD: usize = 8;

pub struct Sddmm<'a> {
    pub csr: &'a Csr,
    pub function: EdgeFunction,
    pub source: &'a Matrix,
    pub target: &'a Matrix,
}

impl Sddmm<'_> {
    pub fn block(&self, level: Level, edges: Range<usize>, out: &mut [f32], stride: usize) {
        let (sources, targets) = (self.csr.indices().as_slice(), self.csr.targets().as_slice());
        let (from, to, width, row_stride) =
            (self.source.padded(), self.target.padded(), self.source.width(), self.source.stride());
        let head_width = match self.function {
            EdgeFunction::Add => 1,
            EdgeFunction::Dot { heads } => width / heads,
        };
        dispatch!(level, simd => {
            for (edge, out) in edges.zip(out.chunks_exact_mut(stride)) {
                if let Some(&coming) = sources.get(edge + EDGES_AHEAD) {
                    for column in (0..width.min(4 * LINE)).step_by(LINE) {
                        prefetch(from, coming as usize * row_stride + column);
                    }
                }
                let a = &from[sources[edge] as usize * row_stride..][..width];
                let b = &to[targets[edge] as usize * row_stride..][..width];
                let mut start = 0;
                for slot in out {
                    if start < width {
                        let (a, b) = (&a[start..start + head_width], &b[start..start + head_width]);
                        *slot = if self.function == EdgeFunction::Add { a[0] + b[0] } else { dot(simd, a, b) };
                    }
                    start += head_width;
                }
            }
        });
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let (mut a, mut b) = (a.chunks_exact(S::f32s::LEN), b.chunks_exact(S::f32s::LEN));
    let mut totals = S::f32s::splat(simd, 0.0);
    for (a, b) in (&mut a).zip(&mut b) {
        totals = S::f32s::from_slice(simd, a).mul_add(S::f32s::from_slice(simd, b), totals);
    }
    let mut total = totals.reduce_sum();
    for (a, b) in a.remainder().iter().zip(b.remainder()) {
        total += a * b;
    }
    total
}

/// `out` begins at the first edge of `rows`.
pub fn softmax(level: Level, csr: &Csr, scores: &Matrix, rows: Range<usize>, out: &mut [f32]) {
    let (stride, first) = (scores.stride(), csr.offsets()[rows.start] as usize);
    dispatch!(level, _simd => {
        for edges in rows.map(|row| csr.span(row)).filter(|edges| !edges.is_empty()) {
            let given = &scores.padded()[edges.start * stride..edges.end * stride];
            let out = &mut out[(edges.start - first) * stride..][..given.len()];
            for head in 0..scores.width() {
                let largest = given[head..].iter().step_by(stride).copied().fold(f32::NEG_INFINITY, f32::max);
                for (slot, score) in out[head..].iter_mut().zip(&given[head..]).step_by(stride) {
                    *slot = score - largest;
                }
            }
            for slot in out.iter_mut() {
                *slot = math::exp(*slot);
            }
            for head in 0..scores.width() {
                let sum: f64 = out[head..].iter().step_by(stride).copied().map(f64::from).sum();
                let inverse = sum.recip() as f32;
                out[head..].iter_mut().step_by(stride).for_each(|slot| *slot *= inverse);
            }
        }
    });
}
