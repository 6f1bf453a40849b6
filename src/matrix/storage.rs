//! The memory behind a matrix.

use std::sync::{Arc, Mutex};

use super::nonzeros::Compressed;
use super::{LINE, Matrix};
use crate::allocation::zeroed;
use crate::error::Result;
use crate::process::mapping::MappedFile;

pub enum Storage {
    Heap {
        values: Vec<f32>,
        first: usize,
    },
    #[cfg(target_os = "linux")]
    HugePages(memmap2::MmapMut, usize),
    /// Another matrix's values, starting at this index. They are read-only, as are those below.
    Shared(Arc<Matrix>, usize),
    /// A mapped file, starting at this byte. Its rows have no padding, and nothing follows them.
    File(Box<MappedFile>, usize),
    Compressed(Box<Compressed>),
}

impl Default for Storage {
    fn default() -> Self {
        Self::Heap { values: Vec::new(), first: 0 }
    }
}

impl Storage {
    pub fn zeroed(len: usize) -> Result<Self> {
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

    pub fn shift(&mut self, floats: isize) {
        match self {
            Self::Heap { first, .. } => *first = first.wrapping_add_signed(floats),
            #[cfg(target_os = "linux")]
            Self::HugePages(_, first) => *first = first.wrapping_add_signed(floats),
            Self::Shared(..) | Self::File(..) | Self::Compressed(_) => {}
        }
    }

    #[inline]
    pub fn values(&self) -> &[f32] {
        match self {
            Self::Heap { values, first } => &values[*first..],
            #[cfg(target_os = "linux")]
            Self::HugePages(map, first) => &bytemuck::cast_slice(map)[*first..],
            Self::Shared(other, first) => Self::values_of(other, *first),
            Self::File(map, start) => bytemuck::cast_slice(&map[*start..]),
            Self::Compressed(compressed) => compressed.dense(),
        }
    }

    /// It is apart, since [`Self::values`] would not be inlined if it called itself.
    #[inline(never)]
    fn values_of(other: &Matrix, first: usize) -> &[f32] {
        &other.storage.values()[first..]
    }

    #[inline]
    pub fn values_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Heap { values, first } => &mut values[*first..],
            #[cfg(target_os = "linux")]
            Self::HugePages(map, first) => &mut bytemuck::cast_slice_mut(map)[*first..],
            Self::Shared(..) | Self::File(..) | Self::Compressed(_) => &mut [],
        }
    }
}

/// The memory of dropped matrices, for the next of about the same shape. New memory costs more in page faults than the copy
/// that fills it.
///
/// Nobody waits for its lock, which in a forked child may never be released.
#[derive(Default)]
pub struct Spares(Mutex<Vec<Spare>>);

struct Spare {
    shape: (usize, usize),
    storage: Storage,
}

impl Spares {
    /// Enough for the fields that a call replaces.
    const MOST: usize = 4;

    /// Returns a matrix of unspecified values, whose memory comes back here.
    pub fn matrix(self: &Arc<Self>, rows: usize, width: usize) -> Result<Matrix> {
        let spare = self.0.try_lock().ok().and_then(|mut all| {
            let is_near =
                |own: &Spare| own.shape.1 == width && (rows / 2..=rows.saturating_mul(2)).contains(&own.shape.0);
            let fitting = all.iter().position(|own| is_near(own) && own.shape.0 >= rows);
            let position = fitting.or_else(|| all.iter().position(is_near))?;
            Some(all.remove(position))
        });
        let mut matrix = match spare {
            Some(Spare { shape: (capacity, _), storage }) if capacity >= rows => {
                let mut matrix = Matrix::with_storage(rows, width, super::stride_for(width), storage);
                matrix.capacity = capacity;
                matrix
            }
            // The rows vary from call to call, so the new matrix gets spare capacity.
            Some(_) => Matrix::zeros(rows + rows / 8, width)?,
            None => Matrix::zeros(rows, width)?,
        };
        (matrix.rows, matrix.spares) = (rows, Arc::downgrade(self));
        Ok(matrix)
    }

    pub(super) fn keep(&self, rows: usize, width: usize, storage: Storage) {
        if let Ok(mut all) = self.0.try_lock() {
            all.insert(0, Spare { shape: (rows, width), storage });
            all.truncate(Self::MOST);
        }
    }
}
