//! A named matrix of a graph, such as its features.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Csr;
use crate::error::Result;
use crate::matrix::{Matrix, Nonzeros};
use crate::process::threads::once;

/// A field's values, and cached data that is derived from them.
#[derive(Debug)]
pub struct Field {
    /// An edge field's rows are in the order of the compressed rows.
    pub values: Arc<Matrix>,
    nonzeros: OnceLock<usize>,
    is_all_ones: OnceLock<bool>,
    compressed: OnceLock<Result<(Arc<Csr>, Arc<Matrix>)>>,
    matched: Mutex<Option<Matched>>,
}

/// The field, rearranged for the latest model that needed another order.
#[derive(Debug)]
struct Matched {
    /// The source of each column, or the new number of each relation or class.
    mapping: Vec<Option<usize>>,
    field: Arc<Field>,
}

impl Field {
    pub fn new(values: Arc<Matrix>) -> Self {
        let (nonzeros, is_all_ones, compressed, matched) = Default::default();
        Self { values, nonzeros, is_all_ones, compressed, matched }
    }

    /// Returns the values that `make` builds for `mapping`. They are cached, so that sessions see the same memory
    /// again.
    pub fn matched(&self, mapping: &[Option<usize>], make: impl FnOnce() -> Result<Matrix>) -> Result<Arc<Self>> {
        let mut kept = self.matched.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(kept) = kept.as_ref().filter(|kept| kept.mapping == mapping) {
            return Ok(kept.field.clone());
        }
        let field = Arc::new(Self::new(make()?.into()));
        Ok(kept.insert(Matched { mapping: mapping.to_vec(), field }).field.clone())
    }

    pub fn is_all_ones(&self) -> bool {
        let in_row = |row| self.values.row(row).iter().all(|&value| value == 1.0);
        *self.is_all_ones.get_or_init(|| (0..self.values.rows()).all(in_row))
    }

    /// As [`Matrix::rough_nonzeros`].
    pub fn nonzeros(&self) -> usize {
        once(&self.nonzeros, || self.values.rough_nonzeros()).to_owned()
    }

    /// The pattern of the nonzero values, and those values as a column.
    pub fn compressed(&self) -> Result<(Arc<Csr>, Arc<Matrix>)> {
        let compress = || {
            let Nonzeros { offsets, columns, values } = self.values.nonzeros()?;
            Ok((Arc::new(Csr::sharing(self.values.width(), offsets.to_vec(), columns)?), values))
        };
        once(&self.compressed, compress).clone()
    }
}
