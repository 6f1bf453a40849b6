//! The nonzeros of a matrix. Mostly zero features, such as bags of words, are kept in this form alone until something
//! reads them densely.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fearless_simd::{Level, dispatch, prelude::*};
use ndarray::ArrayView2;

use super::storage::Storage;
use super::{Matrix, are_finite, task_rows};
use crate::error::{Result, ensure};
use crate::process::loops::map_ranges;

/// Smaller arrays are copied densely, which takes under 50 µs.
const LEAST_ELEMENTS: usize = 1 << 18;
/// An array is compressed as it is read if at most one element in this many is not zero.
const SPARSE: usize = 16;
/// The rows from which a matrix's density is estimated.
const SAMPLED_ROWS: usize = 16;

/// Compressed rows. A negative zero counts as a nonzero, so that nothing is lost.
#[derive(Clone)]
pub struct Nonzeros {
    pub offsets: Arc<Vec<u32>>,
    pub columns: Arc<Vec<u32>>,
    /// One column.
    pub values: Arc<Matrix>,
}

pub struct Compressed {
    nonzeros: Nonzeros,
    /// Zeros that were allocated ahead, since filling them in cannot fail. Their pages cost nothing until then.
    blank: Mutex<Option<Matrix>>,
    dense: OnceLock<Option<Matrix>>,
}

impl Compressed {
    pub fn equals(&self, other: &Self) -> bool {
        let (a, b) = (&self.nonzeros, &other.nonzeros);
        a.offsets == b.offsets && a.columns == b.columns && a.values.has_values_of(&b.values)
    }

    #[cold]
    pub fn dense(&self) -> &[f32] {
        let expand = || {
            let mut matrix = self.blank.lock().unwrap_or_else(PoisonError::into_inner).take()?;
            let Nonzeros { offsets, columns, values } = &self.nonzeros;
            for (row, ends) in offsets.windows(2).enumerate() {
                let (out, entries) = (matrix.row_mut(row), ends[0] as usize..ends[1] as usize);
                entries.for_each(|entry| out[columns[entry] as usize] = values.padded()[entry]);
            }
            Some(matrix)
        };
        self.dense.get_or_init(expand).as_ref().map_or(&[], Matrix::padded)
    }
}

/// The nonzeros of some consecutive rows.
#[derive(Default)]
struct Part {
    ends: Vec<usize>,
    columns: Vec<u32>,
    values: Vec<f32>,
}

impl Part {
    #[inline(always)]
    fn push_row<S: Simd>(&mut self, simd: S, row: &[f32]) {
        let (runs, rest) = bytemuck::cast_slice::<f32, u32>(row).as_chunks::<64>();
        for (run, first) in runs.iter().zip((0..).step_by(64)) {
            let mut zeros = 0;
            for at in (0..64).step_by(S::u32s::LEN) {
                let bits = S::u32s::from_slice(simd, &run[at..][..S::u32s::LEN]);
                zeros |= bits.simd_eq(S::u32s::splat(simd, 0)).to_bitmask() << at;
            }
            self.push_marked(row, first, !zeros);
        }
        let marks = rest.iter().zip(0..).fold(0, |marks, (&bits, at)| marks | u64::from(bits != 0) << at);
        self.push_marked(row, row.len() - rest.len(), marks);
        self.ends.push(self.values.len());
    }

    #[inline(always)]
    fn push_marked(&mut self, row: &[f32], first: usize, mut marks: u64) {
        while marks != 0 {
            let column = first + marks.trailing_zeros() as usize;
            self.columns.push(column as u32);
            self.values.push(row[column]);
            marks &= marks - 1;
        }
    }
}

/// Returns `None` once a thread's rows have more than `most_each` nonzeros on average.
fn compress<'a>(
    (rows, width): (usize, usize),
    row: impl Fn(usize) -> &'a [f32] + Sync,
    most_each: usize,
) -> Result<Option<Nonzeros>> {
    let level = Level::new();
    let parts = map_ranges(rows, 4 * task_rows(width), |rows| {
        let (mut part, most) = (Part::default(), rows.len() * most_each);
        dispatch!(level, simd => for number in rows {
            part.push_row(simd, row(number));
            if part.values.len() > most {
                break;
            }
        });
        (part.values.len() <= most).then_some(part)
    });
    let Some(parts) = parts.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
    let total: usize = parts.iter().map(|part| part.values.len()).sum();
    ensure!(total <= u32::MAX as usize, "a sparse matrix may have 2^32 nonzeros at most, found {total}");
    let (mut offsets, mut columns, mut values) = (vec![0], Vec::with_capacity(total), Matrix::zeros(total, 1)?);
    for part in parts {
        offsets.extend(part.ends.iter().map(|end| (columns.len() + end) as u32));
        values.padded_mut()[columns.len()..][..part.values.len()].copy_from_slice(&part.values);
        columns.extend(part.columns);
    }
    Ok(Some(Nonzeros { offsets: offsets.into(), columns: columns.into(), values: values.into() }))
}

/// The mean number of nonzeros in a few evenly spaced rows.
fn sampled_nonzeros<'a>(rows: usize, row: impl Fn(usize) -> &'a [f32]) -> f64 {
    let sample = (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS).max(1));
    let count = |number| row(number).iter().filter(|&&value| value != 0.0).count();
    sample.clone().map(count).sum::<usize>() as f64 / sample.len().max(1) as f64
}

impl Matrix {
    /// Returns `None` unless `values` is large, contiguous, mostly zero and finite.
    pub(super) fn compressed_copy(values: ArrayView2<f32>) -> Result<Option<Self>> {
        let ((rows, width), Some(all)) = (values.dim(), values.as_slice()) else { return Ok(None) };
        let row = |number: usize| &all[number * width..][..width];
        let suits = (LEAST_ELEMENTS..u32::MAX as usize).contains(&all.len()) && width >= 2 * SPARSE;
        if !suits || sampled_nonzeros(rows, row) * SPARSE as f64 > width as f64 {
            return Ok(None);
        }
        let nonzeros = compress((rows, width), row, 2 * width / SPARSE)?;
        let Some(nonzeros) = nonzeros.filter(|own| are_finite(own.values.padded())) else { return Ok(None) };
        let blank = Self::zeros(rows, width)?;
        let (stride, blank) = (blank.stride, Mutex::new(Some(blank)));
        let storage = Storage::Compressed(Compressed { nonzeros, blank, dense: OnceLock::new() }.into());
        Ok(Some(Self::with_storage(rows, width, stride, storage)))
    }

    pub fn nonzeros(&self) -> Result<Nonzeros> {
        if let Storage::Compressed(compressed) = &self.storage {
            return Ok(compressed.nonzeros.clone());
        }
        compress((self.rows, self.width), |row| self.row(row), self.width)?
            .ok_or_else(|| crate::error::error!(Internal, "a row has more nonzeros than columns"))
    }

    /// The number of nonzeros. If a sample shows that over half of the elements are, it is estimated from that.
    pub fn rough_nonzeros(&self) -> usize {
        if let Storage::Compressed(compressed) = &self.storage {
            return compressed.nonzeros.columns.len();
        }
        let sampled = sampled_nonzeros(self.rows, |row| self.row(row));
        if self.rows > SAMPLED_ROWS && 2.0 * sampled > self.width as f64 {
            return (sampled * self.rows as f64) as usize;
        }
        let in_row = |row| self.row(row).iter().filter(|&&value| value != 0.0).count();
        map_ranges(self.rows, task_rows(self.width), |rows| rows.map(in_row).sum::<usize>()).into_iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use ndarray::Array2;

    use super::*;

    #[test]
    fn mostly_zero_arrays_are_expanded_only_on_demand_and_keep_every_bit() {
        let mut given = Array2::<f32>::zeros((2000, 150));
        (given[[0, 149]], given[[3, 64]], given[[1999, 0]]) = (2.0, -0.0, f32::from_bits(1));
        let matrix = Matrix::compressed_copy(given.view()).unwrap().unwrap();
        let Storage::Compressed(compressed) = &matrix.storage else { panic!("it is dense") };
        assert_eq!((matrix.rough_nonzeros(), &matrix.nonzeros().unwrap().columns[..]), (3, &[149, 64, 0][..]));
        assert!(compressed.dense.get().is_none());
        assert_eq!(matrix.to_array().mapv(f32::to_bits), given.mapv(f32::to_bits));
    }

    #[test]
    fn an_array_that_only_its_sample_shows_as_sparse_stays_dense() {
        let given = Array2::from_shape_fn((1600, 200), |(row, _)| f32::from(row % 100 != 0));
        assert!(Matrix::compressed_copy(given.view()).unwrap().is_none());
    }
}
