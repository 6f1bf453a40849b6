//! Tells models, graphs and weights apart.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::graph::{Graph, Split};
use crate::matrix::Matrix;
use crate::nn::{Model, Tensor};

#[derive(Default)]
pub struct Checksum(flate2::Crc);

impl Checksum {
    pub fn words<T: bytemuck::Pod>(&mut self, words: &[T]) {
        self.0.update(&(words.len() as u64).to_le_bytes());
        self.0.update(bytemuck::cast_slice(words));
    }

    pub fn matrix(&mut self, matrix: &Matrix) {
        (0..matrix.rows()).for_each(|row| self.words(matrix.row(row)));
    }

    pub fn sum(&self) -> u32 {
        self.0.sum()
    }

    pub fn of_tensors(tensors: &BTreeMap<String, Tensor>) -> Self {
        let mut sum = Self::default();
        for (name, tensor) in tensors {
            sum.words(name.as_bytes());
            sum.words(&tensor.values);
        }
        sum
    }

    pub fn of_model(model: &Model) -> Result<u32> {
        let mut sum = Self::of_tensors(&model.weights.0);
        sum.words(model.description()?.as_bytes());
        Ok(sum.sum())
    }

    /// With its labels and masks. A saved part has that of the graph that it is a part of.
    pub fn of_graph(graph: &Graph) -> u32 {
        if let Some(local) = &graph.saved_part {
            return local.whole.checksum;
        }
        let mut sum = Self::default();
        for (name, list) in graph.edge_lists() {
            sum.words(name.as_bytes());
            sum.words(list.csr.offsets());
            sum.words(list.csr.indices());
            sum.words(list.order.as_deref().unwrap_or_default());
        }
        for (name, field) in graph.fields() {
            sum.words(name.as_bytes());
            sum.matrix(&field.values);
        }
        for rows in graph.parameter_rows.values().filter(|rows| !rows.iter().copied().eq(0..rows.len() as u32)) {
            sum.words(rows);
        }
        graph.batches().values().for_each(|batch| sum.words(batch));
        sum.words(graph.labels().unwrap_or_default());
        graph.targets().inspect(|targets| sum.matrix(targets));
        for split in Split::ALL {
            sum.words::<u8>(bytemuck::cast_slice(graph.mask(split).unwrap_or_default()));
        }
        sum.sum()
    }
}
