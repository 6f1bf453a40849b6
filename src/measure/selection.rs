//! The single kernels that a command line selects, and the standard set for tuning.

use std::sync::Arc;

use crate::checksum::Checksum;
use crate::error::{Place, Result, error};
use crate::graph::{Csr, Graph, MAIN_EDGES, Stats, split_type};
use crate::kernels::{Capabilities, Choice, KERNELS, Operation, Shader, Sizes, Task, built_in_choice};
use crate::tune::Job;
use crate::workload::usual_graph;

/// At width 256 each fits WebGPU's default binding of 128 MiB.
const GRAPHS: [&str; 5] = [
    "uniform:nodes=65536,edges=1000000,seed=1",
    "rmat:nodes=65536,edges=1000000,seed=1",
    "grid:nodes=102400",
    "star:nodes=100001",
    "batch:graphs=5000,size=20,seed=1",
];
const OPERATIONS: [&str; 5] = ["spmm", "attention", "sddmm", "softmax", "gemm"];

fn standard_widths(op: &str) -> &'static [u32] {
    match op {
        "spmm" | "gemm" => &[16, 64, 256],
        "softmax" | "edge_add" => &[4],
        "knn" => &[3],
        "top_k" | "maxk_spmm" | "maxk_gather" => &[256],
        _ => &[64],
    }
}

/// What is left empty takes its standard values.
#[derive(Default)]
pub struct Selection {
    pub ops: Vec<String>,
    pub widths: Vec<u32>,
    pub sizes: Sizes,
    pub half: bool,
    /// Each with its name.
    pub graphs: Vec<(String, Graph)>,
}

impl Selection {
    /// As [`Self::jobs`]. If nothing is selected, every operation that has a kernel to tune is.
    pub fn jobs_to_tune(mut self) -> Result<Vec<Job>> {
        if self.ops.is_empty() && self.widths.is_empty() && self.graphs.is_empty() {
            for op in OPERATIONS.into_iter().chain(KERNELS.iter().map(|kernel| kernel.op)) {
                self.ops.extend((!self.ops.iter().any(|own| own == op)).then(|| op.to_owned()));
            }
        }
        self.jobs()
    }

    pub fn jobs(&self) -> Result<Vec<Job>> {
        let is_standard = self.graphs.is_empty();
        let graphs = match is_standard {
            true => GRAPHS.iter().map(|&name| Ok((name.to_owned(), Graph::generate(name)?))).collect::<Result<_>>()?,
            false => self.graphs.clone(),
        };
        let mut matrices = Vec::new();
        for (label, graph) in &graphs {
            matrices.extend(adjacency_matrices(label, graph).at(label)?);
        }
        name_apart(&mut matrices);
        let names: Vec<&str> =
            if self.ops.is_empty() { OPERATIONS.into() } else { self.ops.iter().map(String::as_str).collect() };
        let mut jobs = Vec::new();
        for name in names {
            for &width in if self.widths.is_empty() { standard_widths(name) } else { &self.widths } {
                let op = Operation::named(name, width, self.sizes)?;
                // The others take only their row count from a standard graph.
                let is_grouped =
                    matches!(op, Operation::Outer { .. } | Operation::SegmentGemm { .. } | Operation::Knn { .. });
                let count = match is_standard {
                    true if is_grouped || !op.walks_a_graph() => 1,
                    true if !OPERATIONS.contains(&name) => 2,
                    _ => matrices.len(),
                };
                for (label, csr) in &matrices[..count] {
                    let is_regrouped = is_standard || matches!(op, Operation::Outer { .. });
                    let csr = if is_regrouped { usual_graph(op, csr)? } else { csr.clone() };
                    jobs.push(job(op, width, self.half, label, &csr));
                }
            }
        }
        Ok(jobs)
    }
}

/// The graph's matrix with its name, or with node types one for each edge type, which need not be square.
fn adjacency_matrices(label: &str, graph: &Graph) -> Result<Vec<(String, Arc<Csr>)>> {
    if graph.node_types().next().is_none() {
        return Ok(vec![(label.to_owned(), graph.csr().clone())]);
    }
    let lists = Vec::from_iter(graph.edge_lists().filter(|(name, _)| split_type(name).0 == MAIN_EDGES));
    match lists[..] {
        [] => Err(error!(Input, "expected a graph with edges, found node types and no edge type")),
        [(_, only)] => Ok(vec![(label.to_owned(), only.csr.clone())]),
        _ => {
            Ok(lists.iter().map(|(name, list)| (format!("{label} {}", split_type(name).1), list.csr.clone())).collect())
        }
    }
}

/// Adds its checksum to the name of a graph that shares that name with another.
fn name_apart(matrices: &mut [(String, Arc<Csr>)]) {
    let named = Vec::from_iter(matrices.iter().map(|(name, csr)| (name.clone(), checksum(csr))));
    for ((name, _), (_, own)) in matrices.iter_mut().zip(&named) {
        if named.iter().any(|(other, sum)| other == name && sum != own) {
            *name += &format!(" #{own:08x}");
        }
    }
}

pub(super) fn checksum(csr: &Csr) -> u32 {
    let mut sum = Checksum::default();
    sum.words(csr.offsets());
    sum.words(csr.indices());
    sum.sum()
}

pub(super) fn job(op: Operation, width: u32, half: bool, label: &str, csr: &Arc<Csr>) -> Job {
    let graph = if op.walks_a_graph() { csr.stats().clone() } else { Stats::default() };
    let half = half && op.reads_halves();
    Job {
        task: Task { op, rows: csr.rows() as u64, width, half, graph },
        csr: Some(csr.clone()),
        graph: label.to_owned(),
    }
}

/// Every shader that a device would run untuned on these jobs, with the choice that it belongs to.
pub fn default_shaders(jobs: &[Job], device: &Capabilities) -> Result<Vec<(Task, Choice, Shader)>> {
    let mut shaders = Vec::new();
    for job in jobs {
        let (workload, choice) = (job.workload(1)?, built_in_choice(&job.task, device)?);
        let plan = workload.plan(&choice, device)?;
        shaders.extend(
            plan.dispatches.into_iter().map(|dispatch| (job.task.clone(), choice.clone(), (*dispatch.shader).clone())),
        );
    }
    Ok(shaders)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_tuning_set_gives_every_kernel_work() {
        let (jobs, device) = (Selection::default().jobs_to_tune().unwrap(), Capabilities::PORTABLE);
        for kernel in KERNELS.iter().filter(|kernel| !kernel.baseline && !kernel.subgroups) {
            let has_it = |job: &Job| Choice::space(&job.task, &device).iter().any(|own| own.kernel == kernel.name);
            assert!(jobs.iter().filter(|job| job.task.op.name() == kernel.op).any(has_it), "{}", kernel.name);
        }
    }
}
