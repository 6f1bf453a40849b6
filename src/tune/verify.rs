//! Checks and times a stored entry again.

use std::sync::Arc;

use serde::Serialize;

use super::{Contestant, Entry, Job};
use crate::error::Result;
use crate::gpu::Gpu;
use crate::graph::{EdgeList, Graph, MAIN_EDGES, is_generator};
use crate::timing::Estimate;

/// A new time that differs from the entry's by more than this ratio, either way, counts as drifted.
pub const DRIFT: f64 = 1.5;

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub key: String,
    /// `confirmed`, `drifted`, `stale`, `illegal` or `wrong`.
    pub status: &'static str,
    pub recorded_ms: f64,
    pub measured_ms: Option<f64>,
    /// The time now over the recorded one.
    pub ratio: Option<Estimate>,
    /// False if the graph had to be rebuilt from its statistics, since an entry does not hold a file's edges.
    pub same_graph: bool,
    pub failure: Option<String>,
}

pub fn verify(gpu: &Arc<Gpu>, entry: &Entry) -> Result<Verdict> {
    let generated = is_generator(&entry.graph).then(|| Graph::generate(&entry.graph).ok()).flatten();
    let graphs = generated
        .into_iter()
        .flat_map(|graph| [Some(graph.csr().clone()), graph.edge_list(MAIN_EDGES).and_then(EdgeList::looped).ok()])
        .flatten();
    let csr = graphs.into_iter().find(|csr| csr.stats().agrees_with(&entry.task.graph));
    let same_graph = csr.is_some() || !entry.task.op.walks_a_graph();
    let verdict = |status, measured: Option<Estimate>, failure| Verdict {
        key: entry.bucket().to_string(),
        status,
        recorded_ms: entry.best_ms,
        measured_ms: measured.map(|own| own.value),
        ratio: measured.map(|own| own.over(entry.estimate())),
        same_graph,
        failure,
    };
    if !entry.winner.is_legal(&entry.task, &gpu.capabilities) {
        return Ok(verdict("illegal", None, None));
    }
    let workload = Job { task: entry.task.clone(), csr, graph: String::new() }.workload(entry.seed)?;
    let samples = Contestant::admit(gpu, &workload, &entry.winner)
        .and_then(|mut contestant| (0..7).map(|_| contestant.milliseconds()).collect::<Result<Vec<_>>>());
    Ok(match samples.map(|samples| Estimate::of(&samples)) {
        Err(cause) => verdict("wrong", None, Some(cause.to_string())),
        Ok(ms) if entry.is_stale() => verdict("stale", Some(ms), None),
        Ok(ms) if (ms.value / entry.best_ms).max(entry.best_ms / ms.value) > DRIFT => {
            verdict("drifted", Some(ms), None)
        }
        Ok(ms) => verdict("confirmed", Some(ms), None),
    })
}
