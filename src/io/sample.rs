//! The small graph that a model may carry, with the answer that PyTorch gave on it.
//!
//! It is a `.npz`: the graph's fields, and for output `i` the arrays `wgnn_rows.i` and `wgnn_answer.i`.

use std::collections::BTreeMap;

use ndarray::{Array2, Axis};

use super::npy::Array;
use super::{graph_from_arrays, npz};
use crate::error::{Place, Result, ensure, error};
use crate::graph::Graph;

pub struct Sample {
    pub graph: Graph,
    /// For each output, some of its rows and their values.
    answers: Vec<(Vec<i64>, Array2<f64>)>,
}

impl Sample {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let entries = npz::unpack(bytes)?;
        let mut arrays: BTreeMap<_, _> =
            entries.iter().map(|(name, bytes)| (name.clone(), Array::parse(bytes))).collect();
        let mut answers = Vec::new();
        while let Some(answer) = arrays.remove(&format!("wgnn_answer.{}", answers.len())) {
            let name = format!("wgnn_rows.{}", answers.len());
            let rows = arrays.remove(&name).ok_or_else(|| error!(Input, "`{name}` is missing"))?;
            let answer = answer.and_then(|answer| answer.to_matrix()).at("wgnn_answer")?;
            answers.push((rows.and_then(|rows| rows.to_integers()).at(name)?, answer.to_array().mapv(f64::from)));
        }
        Ok(Self { graph: graph_from_arrays(arrays)?, answers })
    }

    /// For each output, the rows that the sample has an answer for, beside that answer.
    pub fn beside(&self, outputs: &[(String, Array2<f32>)]) -> Result<Vec<(Array2<f32>, &Array2<f64>)>> {
        let (held, given) = (self.answers.len(), outputs.len());
        ensure!(held == given, "the sample has answers for {held} outputs, and the model gives {given}");
        let mut pairs = Vec::new();
        for ((name, output), (rows, answer)) in outputs.iter().zip(&self.answers) {
            let is_held = |row: &i64| (0..output.nrows() as i64).contains(row);
            ensure!(rows.iter().all(is_held), "the sample has answers for rows that `{name}` lacks");
            pairs.push((output.select(Axis(0), &rows.iter().map(|&row| row as usize).collect::<Vec<_>>()), answer));
        }
        Ok(pairs)
    }
}
