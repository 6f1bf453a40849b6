//! The standard workloads, and those that a command line selects.

use std::sync::Arc;

use crate::error::{Place, Result, error};
use crate::graph::{Csr, Graph, MAIN_EDGES, Stats, split_type};
use crate::kernels::{Capabilities, Choice, Operation, Shader, Sizes, Task, built_in_choice};
use crate::tune::Job;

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
        let names: Vec<&str> =
            if self.ops.is_empty() { OPERATIONS.into() } else { self.ops.iter().map(String::as_str).collect() };
        let mut jobs = Vec::new();
        for name in names {
            for &width in if self.widths.is_empty() { standard_widths(name) } else { &self.widths } {
                let op = Operation::named(name, width, self.sizes)?;
                // A dense operation takes only its row count from a graph.
                let is_outer = matches!(op, Operation::Outer { .. });
                let count = if is_standard && (is_outer || !op.walks_a_graph()) { 1 } else { matrices.len() };
                for (label, csr) in &matrices[..count] {
                    let as_one_row = || Csr::grouping(1, &vec![0; csr.rows()]).map(Arc::new);
                    let csr = if is_outer { as_one_row()? } else { csr.clone() };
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

fn job(op: Operation, width: u32, half: bool, label: &str, csr: &Arc<Csr>) -> Job {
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
