//! The host's dense matrix, laid out for the CPU kernels.

mod copy;
mod destination;
mod nonzeros;
mod storage;

use std::ops::Range;
use std::sync::{Arc, Weak};

pub use destination::{Destination, RowsMut};
use fearless_simd::{Level, dispatch};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, ShapeBuilder};
pub use nonzeros::Nonzeros;
pub use storage::Spares;
use storage::Storage;

use crate::error::{Error, Result, error};
use crate::process::loops::{all_chunks, all_ranges};
use crate::process::mapping::MappedFile;

/// The floats in a cache line. As many floats of padding follow the last row, so a vector load may start in any column.
pub const LINE: usize = 16;

/// Row-major `f32` values. No row straddles more cache lines than it must.
///
/// What lies between `width` and `stride` is unspecified.
pub struct Matrix {
    rows: usize,
    /// The rows that there is room for.
    capacity: usize,
    width: usize,
    stride: usize,
    storage: Storage,
    /// Where its memory goes when it is dropped, if anywhere.
    spares: Weak<Spares>,
}

pub fn stride_for(width: usize) -> usize {
    if width < LINE { width.next_power_of_two() } else { width.next_multiple_of(LINE) }
}

impl Matrix {
    fn with_storage(rows: usize, width: usize, stride: usize, storage: Storage) -> Self {
        Self { rows, capacity: 0, width, stride, storage, spares: Weak::new() }
    }

    pub fn zeros(rows: usize, width: usize) -> Result<Self> {
        let stride = stride_for(width);
        let len = rows
            .checked_mul(stride)
            .filter(|&len| len < isize::MAX as usize / 8)
            .ok_or_else(|| error!(OutOfMemory, "a {rows} × {width} matrix does not fit in memory"))?;
        Ok(Self { rows, capacity: rows, width, stride, storage: Storage::zeroed(len + LINE)?, spares: Weak::new() })
    }

    /// Returns a view of `rows` that shares the memory of `of`.
    pub fn view(of: &Arc<Self>, rows: Range<usize>) -> Self {
        Self::with_storage(rows.len(), of.width, of.stride, Storage::Shared(of.clone(), rows.start * of.stride))
    }

    /// Returns a view of the rows at the end of `file`, or `None` if they are not aligned.
    pub fn in_file(file: MappedFile, rows: usize, width: usize) -> Option<Self> {
        let start = file.len().checked_sub(rows.checked_mul(width)?.checked_mul(4)?)?;
        bytemuck::try_cast_slice::<u8, f32>(&file[start..]).ok()?;
        Some(Self::with_storage(rows, width, width, Storage::File(file.into(), start)))
    }

    pub fn is_in_file(&self) -> bool {
        matches!(self.storage, Storage::File(..))
    }

    /// Fails if the matrix is mapped from a file that has changed, since what was read from it cannot be trusted.
    pub fn check_file_unchanged(&self) -> Result<()> {
        match &self.storage {
            Storage::File(file, _) => file.check_unchanged(),
            _ => Ok(()),
        }
    }

    /// Returns the matrix itself, or a copy if its rows are not laid out as the CPU's kernels need.
    pub fn for_kernels(self: &Arc<Self>) -> Result<Arc<Self>> {
        if self.lacks_padding() { self.rows_at(0..self.rows).map(Arc::new) } else { Ok(self.clone()) }
    }

    fn lacks_padding(&self) -> bool {
        if let Storage::Shared(other, _) = &self.storage { other.lacks_padding() } else { self.is_in_file() }
    }

    /// Calls `work` with a matrix that is a window onto `rows`, which must exist.
    pub fn with_window<T>(&mut self, rows: Range<usize>, work: impl FnOnce(&mut Self) -> T) -> T {
        let (all, skipped) = (std::mem::replace(&mut self.rows, rows.len()), (rows.start * self.stride) as isize);
        self.storage.shift(skipped);
        let outcome = work(self);
        self.storage.shift(-skipped);
        self.rows = all;
        outcome
    }

    /// Changes the number of rows, reusing the memory if it is large enough. The values are then unspecified.
    pub fn set_rows(&mut self, rows: usize) -> Result<()> {
        if rows > self.capacity {
            *self = Self::zeros(rows.max(self.capacity + self.capacity / 2), self.width)?;
        }
        self.rows = rows;
        Ok(())
    }

    pub fn from_fn(rows: usize, width: usize, mut value: impl FnMut(usize, usize) -> f32) -> Result<Self> {
        let mut matrix = Self::zeros(rows, width)?;
        for row in 0..rows {
            for (column, slot) in matrix.row_mut(row).iter_mut().enumerate() {
                *slot = value(row, column);
            }
        }
        Ok(matrix)
    }

    pub fn from_view(view: ArrayView2<f32>) -> Result<Self> {
        let mut matrix = Self::zeros(view.nrows(), view.ncols())?;
        if let Some(all) = view.as_slice().filter(|_| matrix.stride == matrix.width) {
            matrix.padded_mut().copy_from_slice(all);
            return Ok(matrix);
        }
        for (row, values) in view.rows().into_iter().enumerate() {
            ndarray::aview_mut1(matrix.row_mut(row)).assign(&values);
        }
        Ok(matrix)
    }

    pub fn column(values: &[f32]) -> Result<Self> {
        Self::from_fn(values.len(), 1, |row, _| values[row])
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Every row with its padding, and then [`LINE`] more floats. See [`Self::for_kernels`].
    #[inline]
    pub fn padded(&self) -> &[f32] {
        &self.storage.values()[..self.rows * self.stride + LINE]
    }

    /// Every row with its padding.
    #[inline]
    pub fn padded_mut(&mut self) -> &mut [f32] {
        &mut self.storage.values_mut()[..self.rows * self.stride]
    }

    /// All rows, if nothing lies between them.
    pub fn unpadded(&self) -> Option<&[f32]> {
        (self.stride == self.width).then(|| &self.storage.values()[..self.rows * self.width])
    }

    pub fn rows_mut(&mut self) -> RowsMut<'_> {
        RowsMut { width: self.width, stride: self.stride, values: self.padded_mut() }
    }

    pub fn view_mut(&mut self) -> Result<ArrayViewMut2<'_, f32>> {
        let shape = (self.rows, self.width).strides((self.stride, 1));
        ArrayViewMut2::from_shape(shape, self.storage.values_mut()).map_err(|cause| error!(Internal, "{cause}"))
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.storage.values()[row * self.stride..][..self.width]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let (start, width) = (row * self.stride, self.width);
        &mut self.padded_mut()[start..][..width]
    }

    /// Returns the matrix whose row `i` is this matrix's row `order[i]`.
    pub fn gather(&self, order: &[u32]) -> Result<Self> {
        let (mut gathered, values, width) = (Self::zeros(order.len(), self.width)?, self.storage.values(), self.width);
        let stride = gathered.stride;
        all_chunks(gathered.padded_mut(), task_rows(stride) * stride, |start, out| {
            let rows = out.chunks_exact_mut(stride).zip(&order[start / stride..]);
            match width {
                1 => rows.for_each(|(out, &row)| out[0] = values[row as usize]),
                _ => rows.for_each(|(out, &row)| {
                    out[..width].copy_from_slice(&values[row as usize * self.stride..][..width])
                }),
            }
            true
        });
        self.check_file_unchanged().map(|()| gathered)
    }

    pub fn rows_at(&self, order: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let mut gathered = Self::zeros(order.len(), self.width)?;
        for (row, from) in order.enumerate() {
            gathered.row_mut(row).copy_from_slice(self.row(from));
        }
        self.check_file_unchanged().map(|()| gathered)
    }

    pub fn to_array(&self) -> Array2<f32> {
        let mut values = Vec::with_capacity(self.rows * self.width);
        match self.unpadded() {
            Some(all) => values.extend_from_slice(all),
            None => (0..self.rows).for_each(|row| values.extend_from_slice(self.row(row))),
        }
        Array2::from_shape_vec((self.rows, self.width), values).unwrap_or_default()
    }

    /// The row, column and value of the first element that is NaN or larger in size than `limit`.
    pub fn first_beyond(&self, limit: f32) -> Option<(usize, usize, f32)> {
        if limit == f32::MAX && self.unpadded().is_some_and(are_all_finite) {
            return None;
        }
        let within = |value: &f32| value.abs() <= limit;
        // A fold has no early exit, so it vectorises.
        let row = (0..self.rows).find(|&row| !self.row(row).iter().fold(true, |all, v| all & within(v)))?;
        let column = self.row(row).iter().position(|value| !within(value))?;
        Some((row, column, self.row(row)[column]))
    }

    pub fn check_finite(&self) -> Result<()> {
        let first = self.first_beyond(f32::MAX);
        self.check_file_unchanged()?;
        first.map_or(Ok(()), |(row, column, value)| Err(not_finite(value, row, column)))
    }

    /// Whether both have the same shape and the same bits in every element, and are compressed or not alike.
    pub fn has_values_of(&self, other: &Self) -> bool {
        match (&self.storage, &other.storage) {
            _ if std::ptr::eq(self, other) => return true,
            (Storage::Compressed(a), Storage::Compressed(b)) => return self.width == other.width && a.equals(b),
            // A file that is mapped shows its present bytes, which need not be those that were used.
            (Storage::Compressed(_) | Storage::File(..), _) | (_, Storage::Compressed(_)) => return false,
            _ => {}
        }
        let same_bits = |a: &[f32], b: &[f32]| bytemuck::cast_slice::<_, u32>(a) == bytemuck::cast_slice::<_, u32>(b);
        let are_equal = |mut rows: Range<usize>| match self.unpadded().zip(other.unpadded()) {
            Some((a, b)) => {
                let run = rows.start * self.width..rows.end * self.width;
                same_bits(&a[run.clone()], &b[run])
            }
            None => rows.all(|row| same_bits(self.row(row), other.row(row))),
        };
        (self.rows, self.width) == (other.rows, other.width) && all_ranges(self.rows, task_rows(self.width), are_equal)
    }
}

/// The rows that a thread copies or compares at a time, which take about 256 KiB.
pub fn task_rows(width: usize) -> usize {
    (1usize << 16).div_ceil(width.max(1))
}

/// A fold has no early exit, so it vectorises.
#[inline(always)]
pub fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)) < f32::INFINITY.to_bits()
}

/// As [`are_finite`], on all threads.
fn are_all_finite(values: &[f32]) -> bool {
    let level = Level::new();
    all_ranges(values.len(), task_rows(1), |run| dispatch!(level, _simd => are_finite(&values[run])))
}

fn not_finite(value: f32, row: usize, column: usize) -> Error {
    error!(Input, "row {row}, column {column}: expected a finite number, found {value}")
}

impl Drop for Matrix {
    fn drop(&mut self) {
        if let Some(spares) = self.spares.upgrade() {
            spares.keep(self.capacity, self.width, std::mem::take(&mut self.storage));
        }
    }
}

/// A matrix equals only itself, so that operations can be compared without reading their weights.
impl PartialEq for Matrix {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl std::fmt::Debug for Matrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Matrix({} × {})", self.rows, self.width)
    }
}
