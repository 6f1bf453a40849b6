//! The host's dense matrix, laid out for the CPU kernels.

use std::ops::Range;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2};

use crate::allocation::zeroed;
use crate::error::{Result, error};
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
}

pub fn stride_for(width: usize) -> usize {
    if width < LINE { width.next_power_of_two() } else { width.next_multiple_of(LINE) }
}

enum Storage {
    Heap {
        values: Vec<f32>,
        first: usize,
    },
    #[cfg(target_os = "linux")]
    HugePages(memmap2::MmapMut, usize),
    /// Another matrix's values, starting at this index. They are read-only, as a file's are.
    Shared(Arc<Matrix>, usize),
    /// A mapped file, starting at this byte. Its rows have no padding, and nothing follows them.
    File(Box<MappedFile>, usize),
}

impl Storage {
    fn shift(&mut self, floats: isize) {
        match self {
            Self::Heap { first, .. } => *first = first.wrapping_add_signed(floats),
            #[cfg(target_os = "linux")]
            Self::HugePages(_, first) => *first = first.wrapping_add_signed(floats),
            Self::Shared(..) | Self::File(..) => {}
        }
    }

    fn zeroed(len: usize) -> Result<Self> {
        // Random row gathers miss the TLB on nearly every edge with 4 KiB pages.
        #[cfg(target_os = "linux")]
        {
            const HUGE_PAGE: usize = 2 << 20;
            if len >= HUGE_PAGE / 4
                && let Ok(map) = memmap2::MmapMut::map_anon((len * 4).next_multiple_of(HUGE_PAGE))
            {
                // Only advice: a kernel without huge pages refuses it, and the memory still works.
                let _ = map.advise(memmap2::Advice::HugePage);
                return Ok(Self::HugePages(map, 0));
            }
        }
        let values = zeroed::<f32>(len + LINE)?;
        let first = values.as_ptr().align_offset(LINE * 4).min(LINE);
        Ok(Self::Heap { values, first })
    }
}

impl Matrix {
    pub fn zeros(rows: usize, width: usize) -> Result<Self> {
        let stride = stride_for(width);
        let len = rows
            .checked_mul(stride)
            .filter(|&len| len < isize::MAX as usize / 8)
            .ok_or_else(|| error!(OutOfMemory, "a {rows} × {width} matrix does not fit in memory"))?;
        Ok(Self { rows, capacity: rows, width, stride, storage: Storage::zeroed(len + LINE)? })
    }

    /// Returns a view of `rows` that shares the memory of `of`.
    pub fn view(of: &Arc<Self>, rows: Range<usize>) -> Self {
        let storage = Storage::Shared(of.clone(), rows.start * of.stride);
        Self { rows: rows.len(), capacity: 0, width: of.width, stride: of.stride, storage }
    }

    /// Returns a view of the rows at the end of `file`, or `None` if they are not aligned.
    pub fn in_file(file: MappedFile, rows: usize, width: usize) -> Option<Self> {
        let start = file.len().checked_sub(rows.checked_mul(width)?.checked_mul(4)?)?;
        bytemuck::try_cast_slice::<u8, f32>(&file[start..]).ok()?;
        Some(Self { rows, capacity: 0, width, stride: width, storage: Storage::File(file.into(), start) })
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

    #[inline]
    fn values(&self) -> &[f32] {
        match &self.storage {
            Storage::Heap { values, first } => &values[*first..],
            #[cfg(target_os = "linux")]
            Storage::HugePages(map, first) => &bytemuck::cast_slice(map)[*first..],
            Storage::Shared(other, first) => &other.values()[*first..],
            Storage::File(map, start) => bytemuck::cast_slice(&map[*start..]),
        }
    }

    /// Every row with its padding, and then [`LINE`] more floats. See [`Self::for_kernels`].
    pub fn padded(&self) -> &[f32] {
        &self.values()[..self.rows * self.stride + LINE]
    }

    /// Every row with its padding.
    pub fn padded_mut(&mut self) -> &mut [f32] {
        let all = match &mut self.storage {
            Storage::Heap { values, first } => &mut values[*first..],
            #[cfg(target_os = "linux")]
            Storage::HugePages(map, first) => &mut bytemuck::cast_slice_mut(map)[*first..],
            Storage::Shared(..) | Storage::File(..) => &mut [],
        };
        &mut all[..self.rows * self.stride]
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.stride..][..self.width]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let (start, width) = (row * self.stride, self.width);
        &mut self.padded_mut()[start..][..width]
    }

    /// Returns the matrix whose row `i` is this matrix's row `order[i]`.
    pub fn gather(&self, order: &[u32]) -> Result<Self> {
        self.rows_at(order.iter().map(|&row| row as usize))
    }

    pub fn rows_at(&self, order: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let mut gathered = Self::zeros(order.len(), self.width)?;
        for (row, from) in order.enumerate() {
            gathered.row_mut(row).copy_from_slice(self.row(from));
        }
        self.check_file_unchanged().map(|()| gathered)
    }

    pub fn to_array(&self) -> Array2<f32> {
        let mut array = Array2::zeros((self.rows, self.width));
        for (row, mut values) in array.rows_mut().into_iter().enumerate() {
            values.assign(&ndarray::aview1(self.row(row)));
        }
        array
    }

    /// The row, column and value of the first element that is NaN or larger in size than `limit`.
    pub fn first_beyond(&self, limit: f32) -> Option<(usize, usize, f32)> {
        let within = |value: &f32| value.abs() <= limit;
        // A fold has no early exit, so it vectorises.
        let row = (0..self.rows).find(|&row| !self.row(row).iter().fold(true, |all, v| all & within(v)))?;
        let column = self.row(row).iter().position(|value| !within(value))?;
        Some((row, column, self.row(row)[column]))
    }

    pub fn check_finite(&self) -> Result<()> {
        let first = self.first_beyond(f32::MAX);
        self.check_file_unchanged()?;
        match first {
            Some((row, column, value)) => {
                Err(error!(Input, "row {row}, column {column}: expected a finite number, found {value}"))
            }
            None => Ok(()),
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
