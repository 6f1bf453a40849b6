//! Whether a column of `f64` values survives rounding to `f32`, in which graphs hold their fields.
//!
//! Rounding changes every value by less than one part in ten million, which is harmless unless the values lie close
//! together far from zero, as Unix times and map coordinates do. A model then computes with their differences.

use crate::error::{Result, error};

/// The largest share of what the values differ by that rounding may take.
const TOLERANCE: f64 = 1e-3;
/// From here on `f32` skips whole numbers.
const WHOLE_LIMIT: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
/// Values that differ by less than this share of their size are one value with the rounding errors of `f64`.
const NOISE: f64 = 1e-12;
/// Values below this, such as the tails of a Gaussian, count as zero.
const NEGLIGIBLE: f64 = 1e-30;
/// A longer column is sorted only if this many of its values leave a doubt.
const SAMPLE: usize = 1024;

/// Fails if rounding a column to `f32` would lose what its values differ by. `value` returns the value in a row.
///
/// That is so if rounding moves values by over a thousandth of their range. Beyond 2²⁴ it is also so if it hides
/// the gaps between neighbouring values. Values that are not finite are skipped. The caller adds the column's name.
pub fn check_column(rows: usize, value: impl Fn(usize) -> f64) -> Result<()> {
    let step = rows.div_ceil(SAMPLE).max(1);
    let Some(mut spread) = Spread::of((0..rows).step_by(step).map(&value)) else { return Ok(()) };
    if step > 1 && spread.needs_every_row() {
        spread = Spread::of((0..rows).map(&value)).unwrap_or(spread);
    }
    let Some(difference) = spread.lost_difference() else { return Ok(()) };
    Err(error!(
        Input,
        "values near {} differ by about {difference:.1e}, and rounding them to f32 moves them by up to {:.1e}; \
         subtract an offset, such as the smallest value, or convert them to f32 yourself if the differences do not \
         matter",
        spread.magnitude,
        spread.error
    ))
}

/// A column's distinct values without the lowest and the highest tenth, since a zero that stands for a missing
/// time must not hide how close the others are.
struct Spread {
    sorted: Vec<f64>,
    range: f64,
    magnitude: f64,
    /// The most by which rounding moves one of them.
    error: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = values.filter(|&value| (value as f32).is_finite()).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.dedup();
        let trimmed = sorted.len() / 10;
        sorted.truncate(sorted.len() - trimmed);
        sorted.drain(..trimmed);
        let (low, high) = (*sorted.first()?, *sorted.last()?);
        let error = sorted.iter().map(|&value| (f64::from(value as f32) - value).abs()).fold(0.0, f64::max);
        Some(Self { sorted, range: high - low, magnitude: low.abs().max(high.abs()), error })
    }

    fn needs_every_row(&self) -> bool {
        self.magnitude > WHOLE_LIMIT || self.range * TOLERANCE < self.magnitude * f64::from(f32::EPSILON)
    }

    /// The size of the differences that rounding would lose, if it would lose any.
    fn lost_difference(&self) -> Option<f64> {
        let is_large = self.magnitude > WHOLE_LIMIT;
        let is_constant = self.range <= if is_large { 0.0 } else { self.magnitude * NOISE };
        if is_constant || self.magnitude < NEGLIGIBLE {
            return None;
        }
        if self.error > TOLERANCE * self.range {
            return Some(self.range);
        }
        if !is_large {
            return None;
        }
        let rounded = |value: f64| f64::from(value as f32);
        let gaps = self.sorted.windows(2).map(|pair| (pair[1] - pair[0], rounded(pair[1]) - rounded(pair[0])));
        // Each gap between neighbours, after the share of it that rounding changes.
        let mut losses = Vec::from_iter(gaps.map(|(gap, kept)| ((kept - gap).abs() / gap, gap)));
        let quartile = losses.len() * 3 / 4;
        let (loss, gap) = *losses.select_nth_unstable_by(quartile, |a, b| a.0.total_cmp(&b.0)).1;
        // Amounts of money reach down towards zero, and may merely not merge. Times share most of their digits.
        let has_offset = self.range < self.magnitude / 4.0;
        (loss > if has_offset { TOLERANCE } else { 0.5 }).then_some(gap)
    }
}
