//! Attention's forward pass for rows that share a span. A vector holds one score for each of several queries, so no sum
//! or maximum crosses its lanes.

use std::ops::Range;

use super::math;
use crate::ir::{PairForm, PairShape};
use crate::matrix::Matrix;

/// The queries in a vector.
pub const QUERIES: usize = 16;
/// The keys whose scores are held at a time. It is a multiple of [`ABREAST`].
const KEYS: usize = 32;
/// The independent sums that hide the latency of an addition. A head's width is a multiple of it.
const ABREAST: usize = 4;

pub type Queries = [f32; QUERIES];

/// Replaces each lane. An iterator's closure might not be inlined, and would then lack the chosen instruction set.
#[inline(always)]
#[expect(clippy::needless_range_loop)]
fn update(all: &mut Queries, value: impl Fn(usize, f32) -> f32) {
    for lane in 0..QUERIES {
        all[lane] = value(lane, all[lane]);
    }
}

#[inline(always)]
fn add_scaled(sums: &mut Queries, factors: &Queries, scale: f32) {
    update(
        sums,
        #[inline(always)]
        |lane, sum| sum + factors[lane] * scale,
    );
}

pub struct Forward<'a> {
    pub shape: PairShape,
    pub own: &'a Matrix,
    pub far: &'a Matrix,
}

impl Forward<'_> {
    /// Computes up to [`QUERIES`] `rows`, whose results begin `out`. `tile` has room for an own row and a result.
    #[inline(always)]
    pub fn compute(
        &self,
        rows: Range<usize>,
        span: Range<usize>,
        tile: &mut [Queries],
        out: &mut [f32],
        stride: usize,
    ) {
        let (PairShape { form, heads, width, .. }, (own, results)) = (self.shape, tile.split_at_mut(self.own.width()));
        for (lane, row) in rows.clone().enumerate() {
            for (lanes, &value) in own.iter_mut().zip(self.own.row(row)) {
                lanes[lane % QUERIES] = value;
            }
        }
        let (each, mut scores) = (width / heads, [[0.0; QUERIES]; KEYS]);
        let results = &mut results[..if form == PairForm::LogSum { heads } else { width }];
        results.fill([0.0; QUERIES]);
        for head in 0..heads {
            let (mut peaks, mut sums) = ([f32::MIN; QUERIES], [0.0; QUERIES]);
            for first in span.clone().step_by(KEYS) {
                let keys = first..span.end.min(first + KEYS);
                self.score(&own[head * each..][..each], head * each, keys.clone(), &mut scores);
                let scores = &mut scores[..keys.len()];
                if form == PairForm::LogSum {
                    add_exponentials(scores, &mut peaks, &mut sums);
                    continue;
                }
                let log_sums = own[self.shape.statistics_at() + head];
                for weights in scores.iter_mut() {
                    update(
                        weights,
                        #[inline(always)]
                        |lane, score| math::exp(score - log_sums[lane]),
                    );
                }
                self.add_values(scores, width + head * each, keys, &mut results[head * each..][..each]);
            }
            if form == PairForm::LogSum {
                update(
                    &mut results[head],
                    #[inline(always)]
                    |lane, _| peaks[lane] + sums[lane].ln(),
                );
            }
        }
        for (lane, out) in out.chunks_exact_mut(stride).take(rows.len()).enumerate() {
            for (out, lanes) in out.iter_mut().zip(&*results) {
                *out = lanes[lane % QUERIES];
            }
        }
    }

    /// Writes the dot products of `queries` with the far rows `keys`, from `column` on.
    #[inline(always)]
    fn score(&self, queries: &[Queries], column: usize, keys: Range<usize>, scores: &mut [Queries; KEYS]) {
        let (all, stride) = (self.far.padded(), self.far.stride());
        for (first, scores) in keys.clone().step_by(ABREAST).zip(scores.chunks_exact_mut(ABREAST)) {
            let key = |at: usize| &all[(first + at).min(keys.end - 1) * stride + column..][..queries.len()];
            let (rows, mut sums) = ([key(0), key(1), key(2), key(3)], [[0.0; QUERIES]; ABREAST]);
            for (at, factors) in queries.iter().enumerate() {
                for (sums, row) in sums.iter_mut().zip(rows) {
                    add_scaled(sums, factors, row[at]);
                }
            }
            scores.copy_from_slice(&sums);
        }
    }

    /// Adds the weighted far rows `keys`, from `column` on.
    #[inline(always)]
    fn add_values(&self, weights: &[Queries], column: usize, keys: Range<usize>, results: &mut [Queries]) {
        let stride = self.far.stride();
        let rows = &self.far.padded()[keys.start * stride..keys.end * stride];
        for (results, column) in results.chunks_exact_mut(ABREAST).zip((column..).step_by(ABREAST)) {
            let mut sums = [[0.0; QUERIES]; ABREAST];
            for (row, weights) in rows.chunks_exact(stride).zip(weights) {
                for (sums, &value) in sums.iter_mut().zip(&row[column..][..ABREAST]) {
                    add_scaled(sums, weights, value);
                }
            }
            for (results, sums) in results.iter_mut().zip(&sums) {
                add_scaled(results, sums, 1.0);
            }
        }
    }
}

/// `sums` are of exponentials relative to `peaks`, which rise to cover `scores`.
#[inline(always)]
fn add_exponentials(scores: &[Queries], peaks: &mut Queries, sums: &mut Queries) {
    let (earlier, mut added) = (*peaks, [0.0; QUERIES]);
    for own in scores {
        update(
            peaks,
            #[inline(always)]
            |lane, peak| if own[lane] > peak { own[lane] } else { peak },
        );
    }
    for own in scores {
        update(
            &mut added,
            #[inline(always)]
            |lane, sum| sum + math::exp(own[lane] - peaks[lane]),
        );
    }
    update(
        sums,
        #[inline(always)]
        |lane, sum| sum * math::exp(earlier[lane] - peaks[lane]) + added[lane],
    );
}
