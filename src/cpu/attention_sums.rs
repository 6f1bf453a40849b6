//! The sums of attention in training. A run's weights live on the stack, four heads at a time, and each gathered row is
//! added to two totals.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x4, f32x8, prelude::*};

use super::gather::{Floats, PIECE, Spans, prefetch, store};
use super::math;
use crate::graph::Csr;
use crate::ir::{AttentionSums, noise};
use crate::matrix::{LINE, Matrix, stride_for};

const HEADS: usize = 4;
const EDGES_AHEAD: usize = 8;

pub struct Sums<'a> {
    pub csr: &'a Csr,
    pub form: AttentionSums,
    pub x: &'a Matrix,
    pub far: &'a Matrix,
    pub own: &'a Matrix,
}

type ByEdge = [[f32; HEADS]; PIECE];

/// The far ends' numbers for four heads. The first two then become the edges' weights.
#[repr(align(64))]
pub struct Scratch {
    plain: ByEdge,
    sloped: ByEdge,
    keys: ByEdge,
    means: ByEdge,
}

impl Scratch {
    pub fn new() -> Self {
        let [plain, sloped, keys, means] = [[[0.0; HEADS]; PIECE]; 4];
        Self { plain, sloped, keys, means }
    }
}

/// Columns that one pass over a run of edges sums: vectors that lie `step` apart, each with its head's slot.
struct Columns<const N: usize> {
    first: usize,
    step: usize,
    slots: [usize; N],
}

impl Sums<'_> {
    pub fn block(&self, level: Level, spans: Spans, rows: Range<usize>, out: &mut [f32], scratch: &mut Scratch) {
        dispatch!(level, simd => match self.x.width() / self.form.heads {
            0..=4 => self.rows::<_, f32x4<_>>(simd, spans, rows, out, scratch),
            5..=8 => self.rows::<_, f32x8<_>>(simd, spans, rows, out, scratch),
            _ => self.native_rows(simd, spans, rows, out, scratch),
        });
    }

    #[inline(always)]
    fn native_rows<S: Simd>(&self, simd: S, spans: Spans, rows: Range<usize>, out: &mut [f32], scratch: &mut Scratch) {
        self.rows::<S, S::f32s>(simd, spans, rows, out, scratch);
    }

    #[inline(always)]
    fn rows<S: Simd, V: Floats<S>>(
        &self,
        simd: S,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let (width, heads) = (self.x.width(), self.form.heads);
        let (head_width, starts) = (width / heads, AttentionSums::columns(heads, width));
        out.fill(0.0);
        for (index, out) in rows.zip(out.chunks_exact_mut(stride_for(starts[4]))) {
            let (row, edges) = spans.get(index);
            let (wide, narrow) = out.split_at_mut(starts[2]);
            let (plain, sloped) = wide.split_at_mut(starts[1]);
            let mut wide = [&mut plain[..width], &mut sloped[..width]];
            for first in (0..heads).step_by(HEADS).filter(|_| !edges.is_empty()) {
                let (totals, count) = (self.weigh(row, edges.clone(), first, scratch), HEADS.min(heads - first));
                narrow[first..][..count].copy_from_slice(&totals[0][..count]);
                narrow[starts[3] - starts[2] + first..][..count].copy_from_slice(&totals[1][..count]);
                if count == HEADS && head_width <= V::LEN {
                    let columns = Columns { first: first * head_width, step: head_width, slots: [0, 1, 2, 3] };
                    self.gather::<S, V, HEADS>(simd, &edges, scratch, columns, &mut wide);
                    continue;
                }
                for slot in 0..count {
                    let (mut first, end, step) = ((first + slot) * head_width, (first + slot + 1) * head_width, V::LEN);
                    while first < end {
                        first += step
                            * match (end - first).div_ceil(step) {
                                4.. => self.gather::<S, V, 4>(
                                    simd,
                                    &edges,
                                    scratch,
                                    Columns { first, step, slots: [slot; 4] },
                                    &mut wide,
                                ),
                                2.. => self.gather::<S, V, 2>(
                                    simd,
                                    &edges,
                                    scratch,
                                    Columns { first, step, slots: [slot; 2] },
                                    &mut wide,
                                ),
                                _ => self.gather::<S, V, 1>(
                                    simd,
                                    &edges,
                                    scratch,
                                    Columns { first, step, slots: [slot] },
                                    &mut wide,
                                ),
                            };
                    }
                }
            }
        }
    }

    /// Leaves the edges' weights for the heads from `head` on in `scratch`, and returns both narrow sums.
    #[inline(always)]
    fn weigh(&self, row: usize, edges: Range<usize>, head: usize, scratch: &mut Scratch) -> [[f32; HEADS]; 2] {
        let (form, sources, count) = (self.form, &self.csr.indices()[edges.clone()], edges.len());
        let (far, stride, own) =
            (&self.far.padded()[head..], self.far.stride(), &self.own.padded()[row * self.own.stride() + head..]);
        let fetch = |column: usize, out: &mut ByEdge| {
            for (slot, &source) in out.iter_mut().zip(sources) {
                slot.copy_from_slice(&far[source as usize * stride + column..][..HEADS]);
            }
            out[count..count.next_multiple_of(4)].fill([0.0; HEADS]);
        };
        let repeated = |column: usize| -> [f32; LINE] { std::array::from_fn(|lane| own[column + lane % HEADS]) };
        fetch(0, &mut scratch.plain);
        if form.dropout.is_some() {
            fetch(form.heads, &mut scratch.keys);
        }
        if form.is_transposed {
            fetch(form.largest_at(), &mut scratch.sloped);
            fetch(form.largest_at() + form.heads, &mut scratch.means);
        }
        let (scores, keys, largest) = (repeated(0), repeated(form.heads), repeated(form.largest_at()));
        let (slope, kept, mut totals) = (form.slope as f32, form.kept_scale() as f32, [[0.0; LINE]; 2]);
        let [plain, sloped, far_keys, means] =
            [&mut scratch.plain, &mut scratch.sloped, &mut scratch.keys, &mut scratch.means]
                .map(|all| all.as_flattened_mut().as_chunks_mut::<LINE>().0);
        for vector in 0..count.div_ceil(4) {
            let (largest, factors) =
                if form.is_transposed { (sloped[vector], means[vector]) } else { (largest, [1.0; LINE]) };
            let (mut weights, mut slopes, real_lanes) =
                (plain[vector], [0.0; LINE], (HEADS * count - LINE * vector) as u32);
            for lane in 0..LINE {
                let score = weights[lane] + scores[lane];
                let own_slope = if score > 0.0 { 1.0 } else { slope };
                let weight = math::exp(score * own_slope - largest[lane]);
                weights[lane] = if (lane as u32) < real_lanes { weight } else { 0.0 };
                slopes[lane] = weights[lane] * own_slope;
                totals[0][lane] += weights[lane];
                totals[1][lane] += slopes[lane] * factors[lane];
            }
            if let Some(chance) = form.dropout {
                let (sources, targets) =
                    if form.is_transposed { (keys, far_keys[vector]) } else { (far_keys[vector], keys) };
                for lane in 0..LINE {
                    let scale = if (chance as f32) < noise(sources[lane], targets[lane]) { kept } else { 0.0 };
                    (weights[lane], slopes[lane]) = (weights[lane] * scale, slopes[lane] * scale);
                }
            }
            (plain[vector], sloped[vector]) = (weights, slopes);
        }
        totals.map(|lanes| {
            std::array::from_fn(|head| (lanes[head] + lanes[4 + head]) + (lanes[8 + head] + lanes[12 + head]))
        })
    }

    /// Sums the columns under both weights. Returns `N`.
    #[inline(always)]
    fn gather<S: Simd, V: Floats<S>, const N: usize>(
        &self,
        simd: S,
        edges: &Range<usize>,
        scratch: &Scratch,
        Columns { first, step, slots }: Columns<N>,
        out: &mut [&mut [f32]; 2],
    ) -> usize {
        let (x, stride, indices) = (&self.x.padded()[first..], self.x.stride(), self.csr.indices().as_slice());
        let (mut totals, weights) = ([[V::splat(simd, 0.0); N]; 2], scratch.plain.iter().zip(&scratch.sloped));
        for ((edge, &source), (plain, sloped)) in edges.clone().zip(&indices[edges.clone()]).zip(weights) {
            if let Some(&coming) = indices.get(edge + EDGES_AHEAD) {
                for line in 0..(N * V::LEN).div_ceil(LINE) {
                    prefetch(x, coming as usize * stride + line * LINE);
                }
            }
            let row = &x[source as usize * stride..][..(N - 1) * step + V::LEN];
            for vector in 0..N {
                let (values, slot) = (V::from_slice(simd, &row[vector * step..][..V::LEN]), slots[vector] % HEADS);
                totals[0][vector] = values.mul_add(V::splat(simd, plain[slot]), totals[0][vector]);
                totals[1][vector] = values.mul_add(V::splat(simd, sloped[slot]), totals[1][vector]);
            }
        }
        for (part, totals) in totals.iter().enumerate() {
            for (vector, total) in totals.iter().enumerate() {
                store(std::array::from_ref(total), 1.0, out[part], first + vector * step);
            }
        }
        N
    }
}
