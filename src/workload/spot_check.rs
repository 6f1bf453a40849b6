//! Checks a large result in some of its rows: every hub, the first and the last, and a random sample.
//!
//! The reference runs on excerpts, which are small workloads of those rows alone with the same inputs.

use std::sync::Arc;

use ndarray::Array2;

use super::{Origins, Workload};
use crate::error::{Result, error};
use crate::graph::Csr;
use crate::kernels::Operation;
use crate::matrix::{Matrix, are_finite};
use crate::process::loops::map_ranges;
use crate::process::threads::once;
use crate::random::Random;
use crate::reference::{self, TOLERANCE};

/// The reference does this many operations in about a twentieth of a second. A smaller workload is checked whole.
const SAMPLED_OPERATIONS: f64 = 3e7;
const LEAST_ROWS: usize = 256;
/// A hub is longer than this, and than as many times the mean row.
const HUB_EDGES: usize = 1024;
const HUB_FACTOR: f64 = 32.0;
/// An excerpt gathers about this many numbers, unless one row has more.
const EXCERPT_NUMBERS: usize = 1 << 20;

pub struct Excerpt {
    /// Of the output.
    rows: Vec<u32>,
    expected: Array2<f64>,
}

impl Workload {
    /// As [`Self::compare`]. A large result must be finite throughout, and right in the rows that are sampled.
    pub fn spot_check(&self, actual: &Matrix) -> Result<()> {
        // Each row of these depends on many of the graph's.
        let is_indivisible = matches!(
            self.task.op,
            Operation::SegmentGemm { .. } | Operation::Outer { .. } | Operation::Knn { .. } | Operation::Stack
        );
        if is_indivisible || self.task.operations() <= SAMPLED_OPERATIONS {
            return self.compare(actual, TOLERANCE).map(drop);
        }
        let holds_bits = matches!(self.task.op, Operation::TopK { .. } | Operation::MaxkGather { .. });
        if let Some(row) = (0..actual.rows()).find(|&row| !holds_bits && !are_finite(actual.row(row))) {
            return Err(error!(Numeric, "row {row} of the result is not finite"));
        }
        for Excerpt { rows, expected } in once(&self.excerpts, || self.excerpts()).as_ref().map_err(Clone::clone)? {
            self.compare_with(&actual.rows_at(rows.iter().map(|&row| row as usize))?, expected, TOLERANCE)?;
        }
        Ok(())
    }

    fn degree(&self, row: u32) -> usize {
        if self.task.op.walks_a_graph() { self.graph.csr().span(row as usize).len() } else { 0 }
    }

    fn sampled_rows(&self) -> Vec<u32> {
        let (rows, mut random) = (self.task.rows as usize, Random::new(self.recipe.seed));
        let count = (rows as f64 * SAMPLED_OPERATIONS / self.task.operations()) as usize;
        let hub = HUB_EDGES.max((HUB_FACTOR * self.task.graph.mean_degree()) as usize);
        let mut sampled = Vec::from_iter((0..rows as u32).filter(|&row| self.degree(row) > hub));
        sampled.extend([0, rows as u32 - 1].into_iter().chain((0..rows as u32).max_by_key(|&row| self.degree(row))));
        sampled.extend((0..count.max(LEAST_ROWS)).map(|_| random.below(rows) as u32));
        sampled.sort_unstable();
        sampled.dedup();
        sampled
    }

    fn excerpts(&self) -> Result<Vec<Excerpt>> {
        let (mut runs, mut numbers) = (Vec::<Vec<u32>>::new(), usize::MAX);
        for row in self.sampled_rows() {
            if numbers >= EXCERPT_NUMBERS {
                runs.push(Vec::new());
                numbers = 0;
            }
            runs.last_mut().into_iter().for_each(|run| run.push(row));
            numbers += (self.degree(row) + 1) * self.task.width.max(self.task.op.depth()) as usize;
        }
        map_ranges(runs.len(), 1, |run| self.excerpt(&runs[run.start])).into_iter().collect()
    }

    fn excerpt(&self, targets: &[u32]) -> Result<Excerpt> {
        let (whole, mut offsets, mut edges) = (self.graph.csr(), vec![0], Vec::new());
        for &row in targets {
            edges.extend(whole.span(row as usize).take(self.degree(row)).map(|edge| edge as u32));
            offsets.push(edges.len() as u32);
        }
        let csr = Csr::new(edges.len(), offsets, (0..edges.len() as u32).collect())?;
        let sources = edges.iter().map(|&edge| whole.indices()[edge as usize]).collect();
        let origins = Origins { targets: targets.to_vec(), edges, sources };
        let (program, graph) = self.recipe.write(&Arc::new(csr), Some(&origins))?;
        let is_by_edge = matches!(self.task.op, Operation::Sddmm { .. } | Operation::EdgeAdd | Operation::Softmax);
        let expected = reference::run(&program, &graph)?.swap_remove(0);
        Ok(Excerpt { rows: if is_by_edge { origins.edges } else { origins.targets }, expected })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::{Executor, Level};
    use crate::graph::Graph;
    use crate::kernels::Sizes;
    use crate::workload::Recipe;

    #[test]
    fn excerpts_agree_with_the_whole_and_notice_a_wrong_hub() {
        let csr = Graph::generate("rmat:nodes=4096,edges=60000").unwrap().csr().clone();
        assert!(csr.span(0).len() > HUB_EDGES);
        let names = ["spmm", "attention", "attention_sums", "sddmm", "softmax", "edge_add", "gemm", "row_norm", "map"];
        for name in names.into_iter().chain(["formula", "fold", "traverse", "top_k", "maxk_spmm", "maxk_gather"]) {
            let op = Operation::named(name, 32, Sizes::default()).unwrap();
            let mut workload = Workload::new(&Recipe::new(op, 32), &csr).unwrap();
            let mut executor = Executor::new(workload.bound.clone(), Level::new()).unwrap();
            executor.run().unwrap();
            // As if it were large. MaxK's work does not grow with the width.
            workload.task.width = 1 << 16;
            if workload.task.operations() <= SAMPLED_OPERATIONS {
                workload.task.graph.edges <<= 8;
            } else {
                let sampled = workload.sampled_rows();
                assert!((0..4096).all(|row| workload.degree(row) <= HUB_EDGES || sampled.contains(&row)), "{name}");
            }
            let output = executor.output(0);
            assert!(workload.task.operations() > SAMPLED_OPERATIONS && workload.sampled_rows().len() < 1000, "{name}");
            workload.spot_check(output).unwrap_or_else(|cause| panic!("{name}: {cause}"));
            let mut wrong = output.rows_at(0..output.rows()).unwrap();
            wrong.row_mut(0)[0] += 50.0;
            assert!(workload.spot_check(&wrong).is_err(), "{name}");
        }
    }
}
