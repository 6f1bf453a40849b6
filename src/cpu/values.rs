//! Where the values of a running program are stored.

use std::sync::Arc;

use super::nesting::Nest;
use crate::ir::Value;
use crate::matrix::Matrix;

/// Applies the epilogue to a block of output that begins at the given element.
pub type Finish<'a> = dyn Fn(usize, &mut [f32]) + Sync + 'a;

/// Every value's matrix.
pub struct Store {
    pub places: Vec<Place>,
    pub buffers: Vec<Matrix>,
    pub nests: Vec<Nest>,
}

pub enum Place {
    Host(Arc<Matrix>),
    Buffer(usize),
}

impl Store {
    /// Whether `part` was computed directly in the buffer of `take`, so that it needs no copy.
    pub fn is_in_place(&self, part: Value, take: Value) -> bool {
        self.nests[part.0].parent == Some(take)
    }

    /// Returns the matrix of `value`. In one rank's shard of a program, the matrix may have more rows than the value.
    #[inline]
    pub fn get(&self, value: Value) -> &Matrix {
        match &self.places[value.0] {
            Place::Host(matrix) => matrix,
            Place::Buffer(index) => &self.buffers[*index],
        }
    }
}
