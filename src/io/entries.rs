//! A sparse matrix from a file, as a graph or as features.

use crate::error::{Result, ensure};
use crate::graph::{Graph, MAX_COLUMNS, check_size};
use crate::matrix::Matrix;

/// What a sparse file may fill once it is dense.
const MAX_DENSE_VALUES: u64 = if cfg!(fuzzing) { 1 << 20 } else { 1 << 36 };

pub struct Entries {
    pub shape: (usize, usize),
    /// Each within the shape.
    pub places: Vec<(u32, u32)>,
    pub values: Vec<f32>,
}

impl Entries {
    pub fn new(rows: usize, columns: usize) -> Result<Self> {
        check_size(rows.max(columns), 0)?;
        Ok(Self { shape: (rows, columns), places: Vec::new(), values: Vec::new() })
    }

    pub fn push(&mut self, row: usize, column: usize, value: f32) {
        self.places.push((row as u32, column as u32));
        self.values.push(value);
    }

    /// An entry is an edge from its row to its column, as in NetworkX and PyG.
    pub fn to_graph(&self) -> Result<Graph> {
        Graph::from_pairs(self.shape.0.max(self.shape.1), &self.places)?.with_edge_weights(&self.values)
    }

    /// Entries in one place add up, as in SciPy.
    pub fn to_matrix(&self) -> Result<Matrix> {
        let (rows, columns) = self.shape;
        let fits = (1..=MAX_COLUMNS).contains(&columns) && rows as u64 * columns as u64 <= MAX_DENSE_VALUES;
        ensure!(fits, "expected from 1 to 2^24 columns and at most 2^36 values, found {rows} × {columns}");
        let mut matrix = Matrix::zeros(rows, columns)?;
        for (&(row, column), value) in self.places.iter().zip(&self.values) {
            matrix.row_mut(row as usize)[column as usize] += value;
        }
        Ok(matrix)
    }
}
