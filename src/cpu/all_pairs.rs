//! All pairs within spans. For gradients and best scores, rows that share a span meet its far rows one transposed tile
//! at a time, so that a vector holds the scores of several pairs.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::all_pairs_forward::{Forward, QUERIES};
use super::math;
use crate::ir::{PairForm, PairShape};
use crate::matrix::Matrix;

/// The far rows in a tile.
const TILE: usize = 32;
/// The columns of a result that are summed in registers at a time.
const CHUNK: usize = 16;

type Lanes = [f32; TILE];

pub struct AllPairs<'a> {
    pub shape: PairShape,
    pub own: &'a Matrix,
    pub far: &'a Matrix,
    pub spans: &'a Matrix,
}

/// The far rows of the own row `row`, as far as they exist.
fn span_of(spans: &Matrix, row: usize, far_rows: usize) -> Range<usize> {
    let (first, count) = (spans.row(row)[0] as usize, spans.row(row)[1] as usize);
    first.min(far_rows)..first.saturating_add(count).min(far_rows)
}

/// As `std::array::from_fn`, which may not be inlined, and would then lack the chosen instruction set.
#[inline(always)]
#[expect(clippy::needless_range_loop)]
fn lanes(value: impl Fn(usize) -> f32) -> Lanes {
    let mut all = [0.0; TILE];
    for lane in 0..TILE {
        all[lane] = value(lane);
    }
    all
}

#[inline(always)]
fn dots(a: &[f32], tile: &[Lanes]) -> Lanes {
    // Two sums, so that an addition need not wait for the one before.
    let (mut even, mut odd) = ([0.0; TILE], [0.0; TILE]);
    for (a, tile) in a.chunks_exact(2).zip(tile.chunks_exact(2)) {
        for lane in 0..TILE {
            even[lane] += a[0] * tile[0][lane];
            odd[lane] += a[1] * tile[1][lane];
        }
    }
    lanes(
        #[inline(always)]
        |lane| even[lane] + odd[lane],
    )
}

/// A NaN ranks above every number.
#[inline(always)]
fn beats(score: f32, other: f32) -> bool {
    score > other || score.is_nan() && !other.is_nan()
}

impl AllPairs<'_> {
    pub fn block(&self, level: Level, rows: Range<usize>, out: &mut [f32], stride: usize) {
        let (PairShape { form, k, .. }, far_rows) = (self.shape, self.far.rows());
        let columns =
            if self.shape.has_slope() || self.shape.is_by_far() { self.far.width() } else { self.shape.width };
        let (mut tile, mut first) = (vec![[0.0; TILE]; columns], rows.start);
        let is_forward = matches!(form, PairForm::LogSum | PairForm::Weighted);
        let mut queries = vec![[0.0; QUERIES]; if is_forward { self.own.width() + self.shape.width } else { 0 }];
        let forward = Forward { shape: self.shape, own: self.own, far: self.far };
        out.fill(0.0);
        if form == PairForm::Best {
            out.chunks_exact_mut(stride).for_each(|row| row[..2 * k].fill(-1.0));
        }
        dispatch!(level, _simd => {
            while first < rows.end {
                let span = span_of(self.spans, first, far_rows);
                let end = (first..rows.end).find(|&row| span_of(self.spans, row, far_rows) != span).unwrap_or(rows.end);
                if is_forward && !span.is_empty() {
                    for start in (first..end).step_by(QUERIES) {
                        let out = &mut out[(start - rows.start) * stride..];
                        forward.compute(start..end.min(start + QUERIES), span.clone(), &mut queries, out, stride);
                    }
                }
                for start in span.clone().step_by(TILE).take_while(|_| !is_forward) {
                    let others = start..span.end.min(start + TILE);
                    for (lane, other) in others.clone().enumerate() {
                        for (lanes, &value) in tile.iter_mut().zip(self.far.row(other)) {
                            lanes[lane % TILE] = value;
                        }
                    }
                    for row in first..end {
                        let out = &mut out[(row - rows.start) * stride..][..stride];
                        self.meet(self.own.row(row), &tile, others.clone(), start - span.start, out);
                    }
                }
                first = end;
            }
        });
    }

    /// Adds the tile of the rows `others` to one result, which has had `before` far rows.
    #[inline(always)]
    fn meet(&self, own: &[f32], tile: &[Lanes], others: Range<usize>, before: usize, out: &mut [f32]) {
        let (shape @ PairShape { form, heads, width, k }, count) = (self.shape, others.len());
        let each = width / heads;
        for head in 0..heads {
            let (first, second) = (head * each..(head + 1) * each, width + head * each..width + (head + 1) * each);
            let scores = dots(&own[first.clone()], &tile[first.clone()]);
            let statistic = |at: usize| match shape.is_by_far() {
                true => tile[shape.statistics_at() + at],
                false => [own[shape.statistics_at() + at]; TILE],
            };
            match form {
                PairForm::Best => {
                    let (numbers, best) = out[..2 * k].split_at_mut(k);
                    let worst = best[k - 1];
                    if before >= k && scores.iter().fold(true, |all, &score| all & (score <= worst)) {
                        continue;
                    }
                    for (lane, &score) in scores[..count].iter().enumerate() {
                        let held = k.min(before + lane);
                        let place = best[..held].partition_point(|&other| !beats(score, other));
                        if place < k {
                            numbers.copy_within(place..k - 1, place + 1);
                            best.copy_within(place..k - 1, place + 1);
                            (numbers[place], best[place]) = ((others.start + lane) as f32, score);
                        }
                    }
                }
                _ => {
                    let log_sums = statistic(head);
                    let mut weights: Lanes = lanes(
                        #[inline(always)]
                        |lane| math::exp(scores[lane] - log_sums[lane]),
                    );
                    if shape.has_slope() {
                        let (products, means) =
                            (dots(&own[second.clone()], &tile[second.clone()]), statistic(heads + head));
                        weights = lanes(
                            #[inline(always)]
                            |lane| weights[lane] * (products[lane] - means[lane]),
                        );
                    }
                    let summed = if shape.has_slope() { first.start } else { second.start };
                    let (wide, narrow) = out[first].split_at_mut(each / CHUNK * CHUNK);
                    self.add::<CHUNK>(wide, summed, &weights, others.clone());
                    self.add::<4>(narrow, summed + wide.len(), &weights, others.clone());
                }
            }
        }
    }

    /// Adds the weighted columns of the rows `others`, from `column` on.
    #[inline(always)]
    fn add<const N: usize>(&self, out: &mut [f32], column: usize, weights: &Lanes, others: Range<usize>) {
        let stride = self.far.stride();
        let rows = &self.far.padded()[others.start * stride..others.end * stride];
        for (out, column) in out.chunks_exact_mut(N).zip((column..).step_by(N)) {
            let mut sums = [0.0; N];
            for (row, weight) in rows.chunks_exact(stride).zip(weights) {
                for (sum, value) in sums.iter_mut().zip(&row[column..][..N]) {
                    *sum += weight * value;
                }
            }
            for (out, sum) in out.iter_mut().zip(sums) {
                *out += sum;
            }
        }
    }
}
