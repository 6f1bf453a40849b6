//! What a streamed run moves, and where its time goes.

use serde::Serialize;

use crate::gpu::{Interval, Streamer};
use crate::plan::Phase;

#[derive(Serialize)]
pub struct Traffic {
    pub blocks: usize,
    pub sent_bytes: u64,
    pub returned_bytes: u64,
}

impl Traffic {
    pub fn of(phases: &[Phase]) -> Self {
        let blocks = || phases.iter().flat_map(|phase| &phase.blocks);
        Self {
            blocks: blocks().count(),
            sent_bytes: blocks().map(|block| block.sent_bytes).sum(),
            returned_bytes: blocks().map(|block| block.returned_bytes()).sum(),
        }
    }
}

/// One phase of the latest run.
#[derive(Serialize)]
pub struct Passed {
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

impl Passed {
    pub fn of(streamer: &Streamer) -> Vec<Self> {
        let passed = |(phase, timeline): (&Phase, &Vec<Interval>)| {
            let total =
                |counts: fn(&&Interval) -> bool| timeline.iter().filter(counts).map(|interval| interval.ms).sum();
            let stages = phase.stages.iter();
            Self {
                operations: stages.map(|own| format!("{}: {} by {}", own.layer, own.task, own.advice.choice)).collect(),
                traffic: Traffic::of(std::slice::from_ref(phase)),
                peak_bytes: phase.bytes(),
                measured_ms: total(|_| true),
                host_ms: total(|interval| interval.name != "wait"),
                overlapped_ms: total(|interval| interval.overlaps),
                timeline: timeline.clone(),
            }
        };
        streamer.stream.phases.iter().zip(&streamer.timelines).map(passed).collect()
    }
}
