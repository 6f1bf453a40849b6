//! Rows as the words of a message.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::mailbox::HEADER_WORDS;
use super::{HaloPrecision, Sharing};
use crate::graph::Picks;
use crate::ir::Reduce;
use crate::matrix::Matrix;
use crate::passes::split::{MessageKind, MessageSet};
use crate::random::Random;

/// Where the largest magnitude of a message lands in half precision.
const HALF_TOP: f32 = 16384.0;
const BYTE_TOP: f32 = 127.0;

pub fn precision(kind: MessageKind, sharing: &Sharing) -> HaloPrecision {
    if kind == (MessageKind::Halo { is_tolerant: true }) { sharing.halo } else { HaloPrecision::F32 }
}

/// The words of a packet with `rows` rows, with its header.
pub fn words(set: &MessageSet, rows: usize, sharing: &Sharing) -> usize {
    let elements = rows * set.width;
    HEADER_WORDS
        + match (set.kind, precision(set.kind, sharing)) {
            (MessageKind::Gradient { .. }, _) => gradient_words(elements, sharing.gradient_share),
            (kind, HaloPrecision::F32) => elements + if kind.has_counts() { rows } else { 0 },
            (_, HaloPrecision::F16) => 1 + elements.div_ceil(2),
            (_, HaloPrecision::Int8) => rows + elements.div_ceil(4),
        }
}

/// NaN and infinity are larger than all else, so that they arrive.
fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |most, value| value.abs().to_bits().max(most)))
}

fn grown(message: &mut Vec<u32>, words: usize) -> &mut [u32] {
    let before = message.len();
    message.resize(before + words, 0);
    &mut message[before..]
}

/// With `dither`, 8-bit values are rounded at random, so that their errors cancel over the steps.
pub fn encode(precision: HaloPrecision, from: &Matrix, rows: &Picks, mut dither: Option<Random>, out: &mut Vec<u32>) {
    let (width, each) = (from.width(), || rows.iter().map(|row| from.row(row)));
    match precision {
        HaloPrecision::F32 => each().for_each(|row| out.extend_from_slice(bytemuck::cast_slice(row))),
        HaloPrecision::F16 => {
            let top = f32::from_bits(each().map(|row| largest(row).to_bits()).max().unwrap_or(0));
            let scale = if top < HALF_TOP * f32::MIN_POSITIVE { f32::MIN_POSITIVE } else { top / HALF_TOP };
            out.push(scale.to_bits());
            let halves: &mut [f16] = bytemuck::cast_slice_mut(grown(out, (rows.len() * width).div_ceil(2)));
            let mut scaled = vec![0.0; width];
            for (row, halves) in each().zip(halves.chunks_mut(width)) {
                scaled.iter_mut().zip(row).for_each(|(scaled, value)| *scaled = value / scale);
                halves.convert_from_f32_slice(&scaled);
            }
        }
        HaloPrecision::Int8 => {
            let (scales, bytes) = grown(out, rows.len() + (rows.len() * width).div_ceil(4)).split_at_mut(rows.len());
            let bytes = bytemuck::cast_slice_mut::<_, i8>(bytes).chunks_mut(width);
            for ((row, bytes), stored) in each().zip(bytes).zip(scales) {
                let scale = largest(row) / BYTE_TOP;
                *stored = scale.to_bits();
                for (byte, value) in bytes.iter_mut().zip(row) {
                    *byte = (value / scale + dither.as_mut().map_or(0.5, Random::unit)).floor() as i8;
                }
            }
        }
    }
}

/// `payload` must be as long as [`words`] says.
pub fn decode(precision: HaloPrecision, payload: &[u32], rows: &Picks, into: &mut Matrix) {
    let width = into.width();
    match precision {
        HaloPrecision::F32 => {
            let stored = bytemuck::cast_slice(payload).chunks(width);
            rows.iter().zip(stored).for_each(|(row, values)| into.row_mut(row).copy_from_slice(values));
        }
        HaloPrecision::F16 => {
            for (row, halves) in rows.iter().zip(bytemuck::cast_slice::<_, f16>(&payload[1..]).chunks(width)) {
                halves.convert_to_f32_slice(into.row_mut(row));
                into.row_mut(row).iter_mut().for_each(|value| *value *= f32::from_bits(payload[0]));
            }
        }
        HaloPrecision::Int8 => {
            let (scales, bytes) = payload.split_at(rows.len());
            for ((row, bytes), &scale) in
                rows.iter().zip(bytemuck::cast_slice::<_, i8>(bytes).chunks(width)).zip(scales)
            {
                let values = into.row_mut(row).iter_mut().zip(bytes);
                values.for_each(|(value, &byte)| *value = f32::from(byte) * f32::from_bits(scale));
            }
        }
    }
}

/// Takes in one more partial, which ends with each row's edges unless it is a sum. `counts` has those so far.
pub fn combine(reduce: Reduce, payload: &[u32], counts: &mut [u64], into: &mut Matrix) {
    let (values, own) = payload.split_at(into.rows() * into.width());
    for (row, values) in bytemuck::cast_slice::<_, f32>(values).chunks(into.width()).enumerate() {
        let own = own.get(row).map_or(1, |&count| u64::from(count));
        counts[row] += own;
        let (is_first, share) = (counts[row] == own, (own as f64 / counts[row] as f64) as f32);
        for (held, &value) in into.row_mut(row).iter_mut().zip(values) {
            *held = match reduce {
                _ if is_first => value,
                _ if own == 0 => *held,
                Reduce::Sum => *held + value,
                Reduce::Mean => *held * (1.0 - share) + value * share,
                Reduce::Max if value > *held || value.is_nan() => value,
                Reduce::Min if value < *held || value.is_nan() => value,
                Reduce::Max | Reduce::Min => *held,
            };
        }
    }
}

pub fn gradient_words(elements: usize, share: f64) -> usize {
    elements.min(2 * (elements as f64 * share).ceil() as usize)
}

/// The elements of a matrix's first `rows` rows, without padding.
pub fn elements(matrix: &Matrix, rows: usize) -> impl Iterator<Item = f32> {
    (0..rows).flat_map(|row| matrix.row(row)).copied()
}

pub fn set_elements(matrix: &mut Matrix, elements: &[f32]) {
    elements.chunks(matrix.width()).enumerate().for_each(|(row, values)| matrix.row_mut(row).copy_from_slice(values));
}

/// What a gradient's earlier packets left out.
#[derive(Clone, Default)]
pub struct Residual(Vec<f32>);

impl Residual {
    /// Appends all elements if `share` allows that, and otherwise the largest, each after its place.
    pub fn encode(&mut self, gradient: &[f32], share: f64, out: &mut Vec<u32>) {
        let kept = gradient_words(gradient.len(), share);
        if kept == gradient.len() {
            return out.extend(bytemuck::cast_slice(gradient));
        }
        self.0.resize(gradient.len(), 0.0);
        self.0.iter_mut().zip(gradient).for_each(|(owed, value)| *owed += value);
        let mut places: Vec<_> = (0..gradient.len() as u32).collect();
        places.select_nth_unstable_by_key(kept / 2, |&at| (!self.0[at as usize].abs().to_bits(), at));
        out.extend(places[..kept / 2].iter().flat_map(|&at| [at, std::mem::take(&mut self.0[at as usize]).to_bits()]));
    }
}

/// Adds what [`Residual::encode`] wrote.
pub fn add_gradient(payload: &[u32], sums: &mut [f32]) {
    if payload.len() == sums.len() {
        return sums.iter_mut().zip(payload).for_each(|(sum, &value)| *sum += f32::from_bits(value));
    }
    payload.as_chunks().0.iter().for_each(|&[at, value]| sums[at as usize] += f32::from_bits(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(precision: HaloPrecision, from: &Matrix, dither: Option<Random>) -> Matrix {
        let (rows, mut payload) = (Picks::Run(0..from.rows()), Vec::new());
        let mut into = Matrix::zeros(from.rows(), from.width()).unwrap();
        encode(precision, from, &rows, dither, &mut payload);
        decode(precision, &payload, &rows, &mut into);
        into
    }

    #[test]
    fn rounded_rows_keep_any_scale_and_what_is_not_finite() {
        for (precision, step) in [(HaloPrecision::F16, 1e-3), (HaloPrecision::Int8, 4e-3)] {
            for size in [1e-20, 1.0, 1e30] {
                let from = Random::new(1).matrix(5, 7, -size, size).unwrap();
                let error = sent(precision, &from, None).to_array() - from.to_array();
                assert!(error.iter().all(|error| error.abs() <= step * size), "{precision:?} at {size}");
            }
            assert_eq!(sent(precision, &Matrix::column(&[0.0]).unwrap(), None).row(0), [0.0]);
            for value in [f32::NAN, f32::INFINITY] {
                assert!(!sent(precision, &Matrix::column(&[1.0, value]).unwrap(), None).row(1)[0].is_finite());
            }
        }
    }

    #[test]
    fn dithered_rounding_is_right_on_average() {
        let from = Matrix::from_fn(4000, 2, |_, column| [127.0, 0.25][column]).unwrap();
        let mean = sent(HaloPrecision::Int8, &from, Some(Random::new(2))).to_array().column(1).mean().unwrap();
        assert!((mean - 0.25).abs() < 0.03, "{mean}");
    }

    #[test]
    fn what_a_sparse_gradient_leaves_out_arrives_later() {
        let (mut residual, mut sum) = (Residual::default(), [0.0; 4]);
        for (step, gradient) in [[1.0, -4.0, 2.0, 3.0], [0.0; 4], [0.0; 4], [0.0; 4]].iter().enumerate() {
            let mut payload = Vec::new();
            residual.encode(gradient, 0.25, &mut payload);
            assert_eq!(payload[..1], [[1, 3, 2, 0][step]]);
            add_gradient(&payload, &mut sum);
        }
        assert_eq!(sum, [1.0, -4.0, 2.0, 3.0]);
    }
}
