//! Rows that a run writes: a matrix's own, or those of the caller's array.

use fearless_simd::{Level, dispatch};
use ndarray::{ArrayViewMut2, aview1};

use super::{Matrix, are_all_finite, are_finite, stride_for, task_rows};
use crate::error::{Result, overflow};
use crate::process::loops::all_chunks;

/// Rows as the CPU's kernels write them. Unlike a [`Matrix`], nothing follows the last row, so no kernel may read them.
pub struct RowsMut<'a> {
    pub values: &'a mut [f32],
    pub width: usize,
    pub stride: usize,
}

impl RowsMut<'_> {
    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.width]
    }
}

/// The caller's array for one output, which must end up finite.
pub struct Destination<'a> {
    pub array: ArrayViewMut2<'a, f32>,
    /// The array's row for each stored row, unless they are the same.
    pub order: Option<&'a [u32]>,
}

impl Destination<'_> {
    /// Returns the array, if it is laid out as kernels write. [`Self::check`] must follow.
    pub fn rows_mut(&mut self) -> Option<RowsMut<'_>> {
        let width = self.array.ncols();
        let values = self.array.as_slice_mut().filter(|_| self.order.is_none() && stride_for(width) == width)?;
        Some(RowsMut { values, width, stride: width })
    }

    pub fn check(&self) -> Result<()> {
        let by_rows = || self.array.rows().into_iter().all(|row| row.as_slice().is_some_and(are_finite));
        if self.array.as_slice().map_or_else(by_rows, are_all_finite) {
            return Ok(());
        }
        let found = self.array.indexed_iter().find(|(_, value)| !value.is_finite());
        found.map_or(Ok(()), |((row, column), &value)| Err(overflow(value, row, column)))
    }

    pub fn copy_from(&mut self, matrix: &Matrix) -> Result<()> {
        self.write(0, &matrix.storage.values()[..matrix.rows * matrix.stride], matrix.stride)
    }

    /// Copies and checks the stored rows from `first` on, which lie `stride` apart in `rows`.
    pub fn write(&mut self, first: usize, rows: &[f32], stride: usize) -> Result<()> {
        let (level, width, order) = (Level::new(), self.array.ncols(), self.order);
        let given = |row: usize| order.map_or(row, |order| order[row] as usize);
        let mut stored = rows.chunks_exact(stride).map(|row| &row[..width]).zip(first..);
        let all_finite = match self.array.as_slice_mut() {
            Some(all) if order.is_none() => {
                let all = &mut all[first * width..][..stored.size_hint().0 * width];
                all_chunks(all, task_rows(width) * width, |start, out| {
                    let rows = &rows[start / width * stride..];
                    match stride == width {
                        true => out.copy_from_slice(&rows[..out.len()]),
                        false => (out.chunks_exact_mut(width).zip(rows.chunks(stride)))
                            .for_each(|(out, row)| out.copy_from_slice(&row[..width])),
                    }
                    dispatch!(level, _simd => are_finite(out))
                })
            }
            Some(all) => stored.clone().all(|(values, row)| {
                all[given(row) * width..][..width].copy_from_slice(values);
                are_finite(values)
            }),
            None => stored.clone().all(|(values, row)| {
                self.array.row_mut(given(row)).assign(&aview1(values));
                are_finite(values)
            }),
        };
        if all_finite {
            return Ok(());
        }
        stored.try_for_each(|(values, row)| {
            let column = values.iter().position(|value| !value.is_finite());
            column.map_or(Ok(()), |column| Err(overflow(values[column], given(row), column)))
        })
    }
}
