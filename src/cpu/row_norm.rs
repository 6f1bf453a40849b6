//! Functions of a whole row, in place.

use fearless_simd::{Level, dispatch};

use super::math;
use crate::ir::RowNorm;

pub fn normalize(level: Level, kind: RowNorm, block: &mut [f32], width: usize, stride: usize) {
    dispatch!(level, _simd => {
        for row in block.chunks_exact_mut(stride) {
            normalize_row(kind, &mut row[..width]);
        }
    });
}

#[inline(always)]
fn normalize_row(kind: RowNorm, row: &mut [f32]) {
    if kind == RowNorm::UnitLength {
        let length = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        // Unlike `max`, this keeps a NaN.
        let length = if length < 1e-12 { 1e-12 } else { length };
        let inverse = length.recip();
        return row.iter_mut().for_each(|value| *value = (f64::from(*value) * inverse) as f32);
    }
    let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if kind == RowNorm::Softmax {
        row.iter_mut().for_each(|value| *value = math::exp(*value - largest));
        let inverse = row.iter().copied().map(f64::from).sum::<f64>().recip() as f32;
        row.iter_mut().for_each(|value| *value *= inverse);
    } else {
        let log_sum = row.iter().map(|value| f64::from(math::exp(value - largest))).sum::<f64>().ln() as f32;
        row.iter_mut().for_each(|value| *value = *value - largest - log_sum);
    }
}
