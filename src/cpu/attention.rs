//! Fused attention. A row's scores live on the stack, four heads at a time, between softmax and sum.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, PIECE, Spans, Traversal, prefetch, store};
use super::math;
use super::parts::blocks;
use super::values::Finish;
use crate::graph::Csr;
use crate::matrix::{LINE, Matrix, RowsMut};

const HEADS: usize = 4;
const EDGES_AHEAD: usize = 8;

pub struct Attention<'a> {
    pub csr: &'a Csr,
    pub x: &'a Matrix,
    pub source: &'a Matrix,
    pub target: &'a Matrix,
    pub slope: f32,
}

/// The width of a piece's partial result: its weighted mean, then each head's largest score and sum of exponentials.
pub fn partial_width(width: usize, heads: usize) -> usize {
    width + 2 * heads
}

/// Each edge's score for four heads, with room to round up to whole vectors.
#[repr(align(64))]
struct Scores([[f32; HEADS]; PIECE + 4]);

/// One run of edges and four heads, after the softmax.
struct Run<'a> {
    edges: Range<usize>,
    powers: &'a [[f32; HEADS]],
    inverse_sums: [f32; HEADS],
    heads: Range<usize>,
}

impl Attention<'_> {
    pub fn run(&self, level: Level, traversal: &Traversal, partials: &mut Matrix, out: &mut RowsMut, finish: &Finish) {
        let (stride, partial_stride) = (self.x.stride(), partials.stride());
        traversal.piece_parts.run(partials.padded_mut(), &|piece| piece * partial_stride, &|pieces, out| {
            let (spans, scores) = (Spans::Pieces(&traversal.pieces), &mut Scores([[0.0; HEADS]; PIECE + 4]));
            self.block(level, spans, pieces, out, partial_stride, scores);
        });
        traversal.rows.run(out.values, &|row| row * stride, &|rows, out| {
            let scores = &mut Scores([[0.0; HEADS]; PIECE + 4]);
            for (rows, out) in blocks(rows, out, stride) {
                self.block(level, Spans::Rows(self.csr.offsets()), rows.clone(), out, stride, scores);
                for (row, pieces) in traversal.long_rows(rows.clone()) {
                    self.join(partials, pieces, &mut out[(row - rows.start) * stride..][..self.x.width()]);
                }
                finish(rows.start * stride, out);
            }
        });
    }

    fn join(&self, partials: &Matrix, pieces: Range<usize>, out: &mut [f32]) {
        let (width, heads) = (self.x.width(), self.source.width());
        for (head, out) in out.chunks_mut(width / heads).enumerate() {
            let peak = |piece: usize| partials.row(piece)[width + 2 * head];
            let largest = pieces.clone().map(peak).fold(f32::NEG_INFINITY, f32::max);
            let share = |piece| f64::from(partials.row(piece)[width + 2 * head + 1] * math::exp(peak(piece) - largest));
            let total: f64 = pieces.clone().map(share).sum();
            for (chunk, out) in out.chunks_mut(LINE).enumerate() {
                let mut sums = [0.0; LINE];
                for piece in pieces.clone() {
                    let (share, values) = (share(piece), &partials.row(piece)[head * (width / heads) + chunk * LINE..]);
                    sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += share * f64::from(value));
                }
                out.iter_mut().zip(sums).for_each(|(slot, sum)| *slot = (sum / total) as f32);
            }
        }
    }

    fn block(
        &self,
        level: Level,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        stride: usize,
        scores: &mut Scores,
    ) {
        dispatch!(level, simd => match self.x.width() / self.source.width() {
            0..=4 => self.rows::<_, f32x4<_>>(simd, spans, rows, out, stride, scores),
            5..=8 => self.rows::<_, f32x8<_>>(simd, spans, rows, out, stride, scores),
            _ => self.native_rows(simd, spans, rows, out, stride, scores),
        });
    }

    #[inline(always)]
    fn native_rows<S: Simd>(
        &self,
        simd: S,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        stride: usize,
        scores: &mut Scores,
    ) {
        self.rows::<S, S::f32s>(simd, spans, rows, out, stride, scores);
    }

    #[inline(always)]
    fn rows<S: Simd, V: Floats<S>>(
        &self,
        simd: S,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        stride: usize,
        scores: &mut Scores,
    ) {
        let (width, heads) = (self.x.width(), self.source.width());
        let head_width = width / heads;
        for (index, out) in rows.zip(out.chunks_exact_mut(stride)) {
            let (row, edges) = spans.get(index);
            let (out, summaries) = out.split_at_mut(width);
            if edges.is_empty() {
                out.fill(0.0);
                continue;
            }
            for first in (0..heads).step_by(HEADS) {
                let (largest, sums) = self.softmax(simd, row, edges.clone(), first, scores);
                let run = Run {
                    edges: edges.clone(),
                    powers: &scores.0[..edges.len()],
                    inverse_sums: sums.recip().to_array(),
                    heads: first..heads.min(first + HEADS),
                };
                if run.heads.len() == HEADS && head_width <= V::LEN {
                    self.four_heads::<S, V>(simd, &run, head_width, out);
                } else {
                    self.each_head::<S, V>(simd, &run, head_width, out);
                }
                if matches!(spans, Spans::Pieces(_)) {
                    for head in run.heads {
                        summaries[2 * head..][..2].copy_from_slice(&[largest[head - first], sums[head - first]]);
                    }
                }
            }
        }
    }

    /// Leaves `exp(score - largest)` in `scores`, and returns each head's largest score and sum.
    #[inline(always)]
    fn softmax<S: Simd>(
        &self,
        simd: S,
        row: usize,
        edges: Range<usize>,
        head: usize,
        scores: &mut Scores,
    ) -> (f32x4<S>, f32x4<S>) {
        let (sources, stride) = (&self.source.padded()[head..], self.source.stride());
        let own = f32x4::from_slice(simd, &self.target.padded()[row * stride + head..][..HEADS]);
        let (count, zero) = (edges.len(), f32x4::splat(simd, 0.0));
        let mut largest = f32x4::splat(simd, f32::NEG_INFINITY);
        for (score, &source) in scores.0.iter_mut().zip(&self.csr.indices()[edges]) {
            let sum = f32x4::from_slice(simd, &sources[source as usize * stride..][..HEADS]) + own;
            let activated = sum.simd_lt(zero).select(sum * self.slope, sum);
            largest = largest.max(activated);
            activated.store_array(score);
        }
        scores.0[count..count + 4].fill([f32::NEG_INFINITY; HEADS]);
        let peaks: [f32; LINE] = std::array::from_fn(|lane| largest[lane % HEADS]);
        let mut sums = [0.0; LINE];
        for vector in scores.0[..count.next_multiple_of(4)].as_flattened_mut().as_chunks_mut::<LINE>().0 {
            for lane in 0..LINE {
                vector[lane] = math::exp(vector[lane] - peaks[lane]);
                sums[lane] += vector[lane];
            }
        }
        let mut total = zero;
        for quarter in sums.chunks_exact(HEADS) {
            total += f32x4::from_slice(simd, quarter);
        }
        (largest, total)
    }

    /// Sums one vector for each of four heads, in one pass over the edges.
    #[inline(always)]
    fn four_heads<S: Simd, V: Floats<S>>(&self, simd: S, run: &Run, head_width: usize, out: &mut [f32]) {
        let column = run.heads.start * head_width;
        let totals = self.gather::<S, V, HEADS>(simd, run, column, head_width, [0, 1, 2, 3]);
        for (head, total) in totals.iter().enumerate() {
            store(std::array::from_ref(total), run.inverse_sums[head], out, column + head * head_width);
        }
    }

    #[inline(always)]
    fn each_head<S: Simd, V: Floats<S>>(&self, simd: S, run: &Run, head_width: usize, out: &mut [f32]) {
        for (slot, head) in run.heads.clone().enumerate() {
            let (mut column, end) = (head * head_width, (head + 1) * head_width);
            while column < end {
                column += match (end - column).div_ceil(V::LEN) {
                    4.. => self.one_head::<S, V, 4>(simd, run, slot, column, out),
                    2.. => self.one_head::<S, V, 2>(simd, run, slot, column, out),
                    _ => self.one_head::<S, V, 1>(simd, run, slot, column, out),
                };
            }
        }
    }

    #[inline(always)]
    fn one_head<S: Simd, V: Floats<S>, const N: usize>(
        &self,
        simd: S,
        run: &Run,
        slot: usize,
        column: usize,
        out: &mut [f32],
    ) -> usize {
        store(&self.gather::<S, V, N>(simd, run, column, V::LEN, [slot; N]), run.inverse_sums[slot], out, column);
        N * V::LEN
    }

    /// Sums `N` vectors that lie `step` columns apart, each weighted by the head in its slot.
    #[inline(always)]
    fn gather<S: Simd, V: Floats<S>, const N: usize>(
        &self,
        simd: S,
        run: &Run,
        column: usize,
        step: usize,
        slots: [usize; N],
    ) -> [V; N] {
        let (x, stride, indices) = (&self.x.padded()[column..], self.x.stride(), self.csr.indices().as_slice());
        let mut totals = [V::splat(simd, 0.0); N];
        for ((edge, &source), powers) in run.edges.clone().zip(&indices[run.edges.clone()]).zip(run.powers) {
            if let Some(&coming) = indices.get(edge + EDGES_AHEAD) {
                for line in 0..(N * V::LEN).div_ceil(LINE) {
                    prefetch(x, coming as usize * stride + line * LINE);
                }
            }
            let row = &x[source as usize * stride..][..(N - 1) * step + V::LEN];
            for vector in 0..N {
                let values = V::from_slice(simd, &row[vector * step..][..V::LEN]);
                totals[vector] = values.mul_add(V::splat(simd, powers[slots[vector] % HEADS]), totals[vector]);
            }
        }
        totals
    }
}
