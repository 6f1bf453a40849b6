//! Fields as exact numbers, for the host's columns.
//!
//! A field is `f32`, which is exact to 2^24. An array of larger whole numbers cannot be computed with, but it can still
//! number rows, so the graph keeps it in two halves under a name of its own.

use super::{Field, Graph, is_edge_list, split_type, with_type};
use crate::error::{Result, ensure};
use crate::matrix::Matrix;

/// Each half of a large number is below this.
const HALF: i64 = 1 << 24;

fn halves_of(name: &str) -> String {
    let (root, kind) = split_type(name);
    let (start, end) = root.split_at(root.rfind("_values").unwrap_or(root.len()));
    with_type(&format!("{start}#halves{end}"), kind)
}

impl Graph {
    /// Keeps whole numbers up to 2^48 that the field `name` could not hold. `width` of them are a row.
    pub(crate) fn with_large_numbers(self, name: &str, numbers: &[i64], width: usize) -> Result<Self> {
        let largest = numbers.iter().map(|own| own.saturating_abs()).max().unwrap_or(0);
        ensure!(
            (HALF + 1..HALF * HALF).contains(&largest) && !is_edge_list(name),
            "expected numbers from 2^24 to 2^48"
        );
        let half = |row: usize, at: usize| {
            let number = numbers[row * width + at / 2];
            (if at.is_multiple_of(2) { number / HALF } else { number % HALF }) as f32
        };
        self.with_matrix(&halves_of(name), Matrix::from_fn(numbers.len() / width.max(1), 2 * width, half)?)
    }

    /// Whether it holds values that a host step read back. Their names begin with `#`.
    pub(crate) fn has_read_backs(&self) -> bool {
        self.fields().any(|(name, _)| name.starts_with('#'))
    }

    /// Returns the field, or the halves of its numbers if they are large.
    pub(crate) fn source_field(&self, name: &str) -> Result<&Field> {
        self.field_of_checked_size(name).or_else(|cause| self.field_of_checked_size(&halves_of(name)).or(Err(cause)))
    }

    /// Returns the width of a field that a column can read.
    pub(crate) fn source_width(&self, name: &str) -> Result<usize> {
        let width = |name: &str| self.stored_field(name).map(|field| field.values.width());
        width(name).or_else(|cause| width(&halves_of(name)).map(|width| width / 2).or(Err(cause)))
    }

    /// Returns a column of a field, in the user's order.
    pub(crate) fn exact_column(&self, name: &str, at: usize) -> Result<Vec<f64>> {
        let (values, is_halved) = (&self.source_field(name)?.values, self.stored_field(name).is_err());
        let number = |row: usize| match (values.row(row), is_halved) {
            (row, true) => f64::from(row[2 * at]) * HALF as f64 + f64::from(row[2 * at + 1]),
            (row, false) => row[at].into(),
        };
        let mut column = Vec::from_iter((0..values.rows()).map(number));
        if let Some(order) = self.edges_of(name)?.and_then(|edges| edges.order.as_ref()) {
            order.iter().enumerate().for_each(|(stored, &given)| column[given as usize] = number(stored));
        }
        Ok(column)
    }
}
