//! What the tuner and the cost model know about a graph.

use serde::{Deserialize, Serialize};

use super::Csr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub columns: u64,
    pub edges: u64,
    pub max_degree: u32,
    /// The share of the edges in the fuller half of the rows, as they are numbered: 0.5 when they lie evenly.
    pub fuller_half: f64,
    /// `(rows, edges)` of each degree class that has rows, ascending. Classes are half an octave wide.
    pub degrees: Vec<(u64, u64)>,
}

impl Stats {
    pub fn of(csr: &Csr) -> Self {
        let mut classes = [(0, 0); 66];
        let mut max_degree = 0;
        for row in 0..csr.rows() {
            let degree = csr.span(row).len() as u64;
            let class = &mut classes[(degree * degree).checked_ilog2().map_or(0, |log| log as usize + 1)];
            *class = (class.0 + 1, class.1 + degree);
            max_degree = max_degree.max(degree as u32);
        }
        let first_half = f64::from(csr.offsets()[csr.rows() / 2]) / csr.edges().max(1) as f64;
        Self {
            fuller_half: (100.0 * first_half.max(1.0 - first_half)).round() / 100.0,
            columns: csr.columns() as u64,
            edges: csr.edges() as u64,
            max_degree,
            degrees: classes.into_iter().filter(|&(rows, _)| rows > 0).collect(),
        }
    }

    /// `(rows, their mean degree)` of each class.
    pub fn classes(&self) -> impl Iterator<Item = (f64, f64)> + '_ {
        self.degrees.iter().map(|&(rows, edges)| (rows as f64, edges as f64 / rows.max(1) as f64))
    }

    pub fn rows(&self) -> f64 {
        self.classes().map(|(rows, _)| rows).sum()
    }

    pub fn mean_degree(&self) -> f64 {
        self.edges as f64 / self.rows().max(1.0)
    }

    /// The mean degree of the rows that have edges, and at least 1.
    pub fn typical_degree(&self) -> f64 {
        let filled: f64 = self.classes().filter(|&(_, degree)| degree > 0.0).map(|(rows, _)| rows).sum();
        (self.edges as f64 / filled.max(1.0)).max(1.0)
    }

    /// The length of the row that a random edge lies in, over the mean: 1 for a regular graph.
    pub fn skew(&self) -> f64 {
        let squares: f64 = self.classes().map(|(rows, degree)| rows * degree * degree).sum();
        if self.edges == 0 { 1.0 } else { squares / self.edges as f64 / self.mean_degree() }
    }
}
