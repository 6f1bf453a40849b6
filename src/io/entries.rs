//! A sparse matrix from a file, as a graph or as features.

use super::ReadOptions;
use crate::error::{Result, ensure, setting};
use crate::graph::{Graph, MAIN_EDGES, MAX_COLUMNS, check_size, with_type};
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
    pub fn to_graph(&self, options: &ReadOptions) -> Result<Graph> {
        let (rows, columns) = self.shape;
        match &options.node_types[..] {
            [sources, targets] if sources != targets => return self.to_bipartite_graph(sources, targets),
            [] if rows != columns && options.keeps_shape => return self.to_bipartite_graph("row", "column"),
            [] if rows != columns => log::warn!(
                "the {rows} rows and {columns} columns are read as the same nodes; {} makes them two types",
                setting("node_types")
            ),
            _ => {}
        }
        Graph::from_pairs(rows.max(columns), &self.places)?.with_edge_weights(&self.values)
    }

    /// The rows as nodes of one type and the columns as nodes of another, joined by the relation `to`.
    fn to_bipartite_graph(&self, row_type: &str, column_type: &str) -> Result<Graph> {
        let edge_type = format!("{row_type}.to.{column_type}");
        Graph::from_node_types([(row_type, self.shape.0), (column_type, self.shape.1)])?
            .with_new_edges(&with_type(MAIN_EDGES, &edge_type), self.places.iter().copied())?
            .with_matrix(&with_type("edge_weight", &edge_type), Matrix::column(&self.values)?)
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
