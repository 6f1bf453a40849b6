//! Tuning single kernels through the public API.

use std::time::Duration;

use super::Selection;
use crate::device::Device;
use crate::error::Result;
use crate::graph::Graph;
use crate::runtime::TuneSettings;

/// What tuning found for one kernel. It serialises as an entry of `wgnn tune --json`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TunedKernel {
    /// The operation, such as `spmm`.
    pub op: String,
    /// The columns of its features.
    pub width: usize,
    /// The time of its fastest configuration.
    pub best_ms: f64,
    summary: serde_json::Value,
}

impl serde::Serialize for TunedKernel {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.summary.serialize(serializer)
    }
}

impl Device {
    /// Finds and stores the adapter's fastest configurations for the operations `ops`, such as `spmm`, at each of
    /// `widths`, in about `budget`. What is empty or `None` takes the defaults of `wgnn tune`.
    ///
    /// To tune a model, use [`Session::tune`](crate::Session::tune).
    pub fn tune(
        &self,
        ops: &[&str],
        widths: &[u32],
        graph: Option<&Graph>,
        budget: Duration,
    ) -> Result<Vec<TunedKernel>> {
        let graphs = graph.map(|graph| ("a graph in memory".to_owned(), graph.clone())).into_iter().collect();
        let ops = ops.iter().map(|&op| op.to_owned()).collect();
        let jobs = Selection { ops, widths: widths.to_vec(), graphs, ..Selection::default() }.jobs()?;
        let tuned = self.local("tuning")?.tune(&jobs, &TuneSettings::within(budget), &mut |_| ())?;
        let kernels = tuned.entries.iter().map(|entry| TunedKernel {
            op: entry.task.op.name().to_owned(),
            width: entry.task.width as usize,
            best_ms: entry.best_ms,
            summary: entry.summary(),
        });
        Ok(kernels.collect())
    }
}
