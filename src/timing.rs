//! Summaries of repeated measurements.

use serde::{Deserialize, Serialize};
use web_time::{Instant, SystemTime};

pub fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub fn elapsed_ms(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// The value that `share` of the samples lie below, interpolated. NaN if there are none.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = share * sorted.len().saturating_sub(1) as f64;
    match (sorted.get(position.floor() as usize), sorted.get(position.ceil() as usize)) {
        (Some(low), Some(high)) => low + (high - low) * position.fract(),
        _ => f64::NAN,
    }
}

pub fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

/// The interquartile range, as a share of the median.
pub fn spread(samples: &[f64]) -> f64 {
    (quantile(samples, 0.75) - quantile(samples, 0.25)) / median(samples).max(f64::MIN_POSITIVE)
}

/// A positive quantity, with the interval that its repeated measurements mostly lay in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// The median, and the central 80% of the samples.
    pub fn of(samples: &[f64]) -> Self {
        Self { value: median(samples), low: quantile(samples, 0.1), high: quantile(samples, 0.9) }
    }

    /// The same relative interval around another value.
    pub fn around(self, value: f64) -> Self {
        Self { value, low: value * self.low / self.value, high: value * self.high / self.value }
    }

    pub fn recip(self) -> Self {
        Self { value: self.value.recip(), low: self.high.recip(), high: self.low.recip() }
    }

    /// Its ratio to another run's estimate. The errors add in full, since a machine drifts between runs too.
    pub fn over(self, other: Self) -> Self {
        Self { value: self.value / other.value, low: self.low / other.high, high: self.high / other.low }
    }

    /// The parts are taken to err together, as they do when a machine's speed drifts. `None` if there are none.
    pub fn geometric_mean(parts: &[Self]) -> Option<Self> {
        let mean =
            |end: fn(&Self) -> f64| (parts.iter().map(|own| end(own).ln()).sum::<f64>() / parts.len() as f64).exp();
        (!parts.is_empty()).then(|| Self {
            value: mean(|own| own.value),
            low: mean(|own| own.low),
            high: mean(|own| own.high),
        })
    }

    pub fn is_sound(&self) -> bool {
        0.0 < self.low && self.low <= self.high && self.high.is_finite() && self.value > 0.0
    }
}

/// Rounds to four significant digits, which is more than any timer here resolves.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(median(&[4.0, 1.0, 2.0, 100.0]), 3.0);
        assert_eq!(spread(&[1.0, 2.0, 4.0, 5.0, 100.0]), 0.75);
        assert_eq!(rounded(0.012_345_67), 0.01235);
        assert!(median(&[]).is_nan());
    }

    #[test]
    fn a_ratio_is_lowest_where_the_divisor_is_highest() {
        let (exact, skewed) = (Estimate::of(&[6.0]), Estimate { value: 2.0, low: 2.0, high: 3.0 });
        let Estimate { value, low, high } = exact.over(skewed);
        approx::assert_relative_eq!([value, low, high][..], [3.0, 2.0, 3.0][..], max_relative = 1e-12);
        approx::assert_relative_eq!(skewed.over(skewed).high, 1.5, max_relative = 1e-12);
    }
}
