//! The forms of [`PairForm`], pair by pair.

use ndarray::{ArrayView1, s};

use super::Values;
use crate::error::Result;
use crate::ir::{PairForm, PairShape};
use crate::process::interrupt;

pub fn all_pairs(shape: PairShape, own: &Values, far: &Values, spans: &Values) -> Result<Values> {
    let (PairShape { form, heads, width, k }, each) = (shape, shape.width / shape.heads);
    let mut result = Values::zeros((own.nrows(), shape.widths()[2]));
    for (row, head) in (0..own.nrows()).flat_map(|row| (0..heads).map(move |head| (row, head))) {
        interrupt::check()?;
        fn part(values: &Values, row: usize, first: usize, count: usize) -> ArrayView1<'_, f64> {
            values.slice(s![row, first..first + count])
        }
        let (first, second) = (head * each, width + head * each);
        let others = (spans[[row, 0]] as usize..far.nrows()).take(spans[[row, 1]] as usize);
        let scores = others.map(|other| (other, part(own, row, first, each).dot(&part(far, other, first, each))));
        let mut scores = Vec::from_iter(scores);
        match form {
            PairForm::LogSum if scores.is_empty() => {}
            PairForm::LogSum => {
                let peak = scores.iter().map(|own| own.1).fold(f64::MIN, f64::max);
                result[[row, head]] = peak + scores.iter().map(|own| (own.1 - peak).exp()).sum::<f64>().ln();
            }
            PairForm::Best => {
                let rank = |score: f64| if score.is_nan() { f64::INFINITY } else { score + 0.0 };
                scores.sort_by(|a, b| rank(b.1).total_cmp(&rank(a.1)));
                for place in 0..k {
                    let (other, score) = scores.get(place).map_or((-1.0, -1.0), |own| (own.0 as f64, own.1));
                    (result[[row, place]], result[[row, k + place]]) = (other, score);
                }
            }
            _ => {
                for (other, score) in scores {
                    let statistics = if shape.is_by_far() { far.row(other) } else { own.row(row) };
                    let mut weight = (score - statistics[shape.statistics_at() + head]).exp();
                    if shape.has_slope() {
                        let product = part(own, row, second, each).dot(&part(far, other, second, each));
                        weight *= product - statistics[shape.statistics_at() + heads + head];
                    }
                    let summed = part(far, other, if shape.has_slope() { first } else { second }, each);
                    result.slice_mut(s![row, first..first + each]).scaled_add(weight, &summed);
                }
            }
        }
    }
    Ok(result)
}
