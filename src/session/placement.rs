//! Under `auto`, a graph runs on the CPU if that is predicted to take less time than an adapter's submission alone.

use super::{Options, Prepared};
use crate::device::Device;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Node, Op, Rows};
use crate::nn::Model;
use crate::plan::Precision;
use crate::tune::BreakEven;

pub struct Placement {
    pub cpu: Device,
    rates: Option<BreakEven>,
    /// The model's time on the CPU for a graph with these fields, which the second keeps without their values.
    estimate: Option<(Estimate, Vec<(String, usize)>)>,
    /// For the latest graph, if it ran on the CPU.
    predicted_ms: Option<f64>,
    /// The plan of the side that did not run the latest graph.
    idle: Option<Prepared>,
}

/// Milliseconds, from the program as the layers wrote it. Passes only make that cheaper, so it errs towards the adapter.
#[derive(Default)]
struct Estimate {
    fixed: f64,
    per_node: f64,
    per_edge: f64,
}

impl Estimate {
    fn of(model: &Model, graph: &Graph, rates: &BreakEven) -> Result<Self> {
        let (program, mut estimate) = (model.program(&*model.matched(graph)?)?.0, Self::default());
        for Node { op, rows, width, .. } in program.nodes.iter().filter(|node| !node.op.is_leaf()) {
            let depth = if let Op::MatMul(x, _) | Op::SegmentMatMul { x, .. } = op { program[*x].width } else { 0 };
            let row_ms = rates.cpu_ms(8.0 * *width as f64, 2.0 * (depth * width) as f64);
            let walked = op.graph().map(|graph| graph.edges());
            match walked.as_ref().unwrap_or(rows) {
                rows if rows.search().is_some() => {
                    estimate.per_node += rows.search().map_or(0, |own| own.most) as f64 * row_ms
                }
                // Layers may add a loop for each node.
                Rows::Edges(_) => {
                    (estimate.per_edge, estimate.per_node) = (estimate.per_edge + row_ms, estimate.per_node + row_ms)
                }
                Rows::Fixed(count) => estimate.fixed += *count as f64 * row_ms,
                Rows::Nodes | Rows::Typed(_) | Rows::Stacked(_) | Rows::Graphs | Rows::Chosen => {
                    estimate.per_node += row_ms
                }
                Rows::Listed(_) | Rows::Repeated(_) => {
                    (estimate.per_edge, estimate.per_node) = (estimate.per_edge + row_ms, estimate.per_node + row_ms)
                }
            }
        }
        Ok(estimate)
    }

    fn ms(&self, graph: &Graph) -> f64 {
        let edges: usize = graph.edge_lists().map(|(_, list)| list.csr.edges()).sum();
        self.fixed + self.per_node * graph.num_nodes() as f64 + self.per_edge * edges as f64
    }
}

impl Placement {
    /// Returns `None` unless `auto` chose an adapter, and no option asks for what only an adapter does.
    pub fn new(device: &Device, options: &Options) -> Option<Self> {
        let (local, settings) = (device.local("").ok().filter(|local| local.is_automatic)?, &options.runtime);
        let is_free =
            settings.precision == Precision::F32 && settings.frozen.is_none() && settings.memory_limit.is_none();
        let (rates, estimate, predicted_ms, idle) = Default::default();
        let cpu = Device::one(local.cpu_beside());
        (is_free && !options.feedback).then_some(Self { cpu, rates, estimate, predicted_ms, idle })
    }

    /// Returns one with the same rates, which has placed nothing yet.
    pub fn blank(&self) -> Self {
        Self { cpu: self.cpu.clone(), rates: self.rates, estimate: None, predicted_ms: None, idle: None }
    }

    /// Returns whether `graph` is to run on the CPU, and leaves that side's plan, if it has one, in `prepared`. With
    /// `is_outdated`, the plan that was there is not kept for later.
    pub fn place(
        &mut self,
        adapter: &Device,
        model: &Model,
        graph: &Graph,
        prepared: &mut Option<Prepared>,
        is_outdated: bool,
    ) -> Result<bool> {
        let measure = || BreakEven::measure(&adapter.adapter("a submission")?.gpu);
        let rates = *self.rates.insert(self.rates.map_or_else(measure, Ok)?);
        let fields = || graph.widths().map(|(name, width)| (name.to_owned(), width));
        let known = self.estimate.take().filter(|(_, own)| own.iter().cloned().eq(fields()));
        let made = || Estimate::of(model, graph, &rates).map(|estimate| (estimate, fields().collect()));
        let ms = self.estimate.insert(known.map_or_else(made, Ok)?).0.ms(graph);
        let was_small = self.predicted_ms.is_some();
        self.predicted_ms = Some(ms).filter(|&ms| ms < rates.submission_ms);
        let is_small = self.predicted_ms.is_some();
        if is_small != was_small {
            self.reason(adapter).inspect(|reason| log::info!("{reason}"));
            let other = self.idle.take().filter(|own| own.execution.is_sound());
            self.idle = std::mem::replace(prepared, other).filter(|_| !is_outdated);
        }
        Ok(is_small)
    }

    pub fn reason(&self, adapter: &Device) -> Option<String> {
        let [cpu, submission] = [self.predicted_ms?, self.rates?.submission_ms].map(|ms| (1e3 * ms).ceil());
        Some(format!(
            "the CPU is predicted to take {cpu} µs, and a submission to {} takes {submission} µs",
            adapter.name()
        ))
    }

    pub fn release(&mut self) {
        self.idle = None;
    }
}
