//! What a streamed run moves, and where its time goes.

use serde::Serialize;

use crate::gpu::{Interval, Trace};
use crate::plan::{Phase, Plan, Step};

#[derive(Serialize)]
pub struct Traffic {
    pub blocks: usize,
    pub sent_bytes: u64,
    pub returned_bytes: u64,
}

impl Traffic {
    pub fn of(plan: &Plan, phases: &[Phase]) -> Self {
        let steps = || phases.iter().flat_map(|phase| &plan.steps[phase.steps.clone()]);
        Self {
            blocks: phases.iter().map(|phase| phase.blocks).sum(),
            sent_bytes: steps().map(Step::uploaded_bytes).sum(),
            returned_bytes: steps().map(Step::downloaded_bytes).sum(),
        }
    }
}

/// One phase of the latest run.
#[derive(Serialize)]
pub struct StreamedPhase {
    /// Those of a typical block, with their configurations.
    pub operations: Vec<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub peak_bytes: u64,
    pub measured_ms: f64,
    /// The host's packing and unpacking, and the part of that during which the device had a block to work on.
    pub host_ms: f64,
    pub overlapped_ms: f64,
    #[serde(skip)]
    pub timeline: Vec<Interval>,
}

impl StreamedPhase {
    pub fn all_of(plan: &Plan, trace: &Trace) -> Vec<Self> {
        let measured = |phase: &Phase| {
            let timeline =
                Vec::from_iter(trace.host.iter().copied().filter(|interval| phase.steps.contains(&interval.step)));
            let total =
                |counts: fn(&&Interval) -> bool| timeline.iter().filter(counts).map(|interval| interval.ms).sum();
            let stages = plan.stages[phase.stages.clone()].iter();
            Self {
                operations: stages.map(|own| format!("{}: {} by {}", own.layer, own.task, own.advice.choice)).collect(),
                traffic: Traffic::of(plan, std::slice::from_ref(phase)),
                peak_bytes: plan.phase_bytes(phase),
                measured_ms: total(|_| true),
                host_ms: total(|interval| interval.name != "wait"),
                overlapped_ms: total(|interval| interval.overlaps),
                timeline,
            }
        };
        plan.phases.iter().map(measured).collect()
    }
}
