//! Copies a caller's array into a matrix, in one pass that also checks its values.

use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use ndarray::{ArrayView2, aview_mut1};

use super::{Matrix, Spares, are_finite, not_finite, task_rows};
use crate::error::Result;
use crate::process::loops::all_chunks;

/// The floats that are copied before they are checked, which stay in the first-level cache.
const RUN: usize = 2048;

impl Matrix {
    /// Returns the matrix whose row `i` is row `order[i]` of `values`. Fails unless every value is finite.
    pub fn finite_copy(values: ArrayView2<f32>, order: Option<&[u32]>, spares: &Arc<Spares>) -> Result<Self> {
        if let Some(matrix) = order.is_none().then(|| Self::compressed_copy(values)).transpose()?.flatten() {
            return Ok(matrix);
        }
        let mut matrix = spares.matrix(values.nrows(), values.ncols())?;
        matrix.copy_finite(values, order).map(|()| matrix)
    }

    /// As [`Self::finite_copy`], into a matrix that has the shape of `values`.
    pub fn copy_finite(&mut self, values: ArrayView2<f32>, order: Option<&[u32]>) -> Result<()> {
        let (width, stride, level) = (self.width, self.stride, Level::new());
        let source = |row: usize| order.map_or(row, |order| order[row] as usize);
        let fill = |first: usize, out: &mut [f32]| match values.as_slice() {
            Some(all) if order.is_none() && stride == width => out.copy_from_slice(&all[first * width..][..out.len()]),
            Some(all) if width == 1 => out.iter_mut().zip(first..).for_each(|(slot, row)| *slot = all[source(row)]),
            Some(all) => (out.chunks_exact_mut(stride).zip(first..))
                .for_each(|(out, row)| out[..width].copy_from_slice(&all[source(row) * width..][..width])),
            None => (out.chunks_exact_mut(stride).zip(first..))
                .for_each(|(out, row)| aview_mut1(&mut out[..width]).assign(&values.row(source(row)))),
        };
        let all_finite = all_chunks(self.padded_mut(), task_rows(stride) * stride, |start, out| {
            let height = RUN.div_ceil(stride);
            out.chunks_mut(height * stride).zip((start / stride..).step_by(height)).all(|(out, first)| {
                // The padding is checked along with the rows.
                if stride != width {
                    out.fill(0.0);
                }
                fill(first, out);
                dispatch!(level, _simd => are_finite(out))
            })
        });
        if all_finite {
            return Ok(());
        }
        // Nothing is found only if another thread is changing the array.
        let found = values.indexed_iter().find(|(_, value)| !value.is_finite());
        let ((row, column), &value) = found.unwrap_or(((0, 0), &f32::NAN));
        Err(not_finite(value, row, column))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array2, Axis, ShapeBuilder};

    use super::*;

    fn numbers(rows: usize, width: usize, one_in: usize) -> Array2<f32> {
        let is_kept = |row: usize, column: usize| (row * 31 + column * 7).is_multiple_of(one_in);
        Array2::from_shape_fn((rows, width), |(row, at)| if is_kept(row, at) { (row + at) as f32 - 9.5 } else { 0.0 })
    }

    #[test]
    fn a_copy_has_the_values_whatever_their_layout_order_and_density() {
        let spares = Arc::default();
        for (rows, width, one_in) in [(0, 3, 1), (150_000, 1, 1), (9000, 16, 1), (9000, 21, 2), (1100, 333, 50)] {
            let (given, mut by_column) = (numbers(rows, width, one_in), Array2::zeros((rows, width).f()));
            by_column.assign(&given);
            let order = Vec::from_iter((0..rows as u32).rev());
            let mut reversed = given.clone();
            reversed.invert_axis(Axis(0));
            for view in [given.view(), by_column.view()] {
                assert_eq!(Matrix::finite_copy(view, None, &spares).unwrap().to_array(), given);
                assert_eq!(Matrix::finite_copy(view, Some(&order), &spares).unwrap().to_array(), reversed);
            }
        }
    }

    #[test]
    fn the_first_value_that_is_not_finite_is_named_in_the_callers_order() {
        for (width, one_in) in [(16, 1), (21, 1), (333, 50)] {
            let mut given = numbers(9000, width, one_in);
            (given[[7000, 5]], given[[8999, width - 1]]) = (f32::NEG_INFINITY, f32::NAN);
            for order in [None, Some(&Vec::from_iter((0..9000).rev())[..])] {
                let message = Matrix::finite_copy(given.view(), order, &Arc::default()).unwrap_err().to_string();
                assert_eq!(message, "row 7000, column 5: expected a finite number, found -inf");
            }
        }
    }

    #[test]
    fn the_next_copy_takes_the_memory_of_one_that_was_dropped() {
        let (spares, given) = (Arc::default(), numbers(100, 5, 1));
        let copy = || Matrix::finite_copy(given.view(), None, &spares).unwrap();
        let (first, second) = (copy(), copy());
        let address = first.padded().as_ptr();
        drop(first);
        let unrelated = Matrix::zeros(100, 5).unwrap();
        assert!(
            copy().padded().as_ptr() == address
                && [second, unrelated].iter().all(|own| own.padded().as_ptr() != address)
        );
    }
}
