//! What the unit tests share.

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::gpu::{Adapter, Gpu, Switches};
use crate::graph::Graph;
use crate::kernels::Task;
use crate::measure::Selection;
use crate::tune::Job;

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// With no adapter a test fails, with the error's advice. It is never skipped.
pub fn gpu(switches: Switches) -> Arc<Gpu> {
    Adapter::best()
        .and_then(|adapter| Gpu::open(adapter, switches))
        .unwrap_or_else(|cause| panic!("{cause}; scripts/test does that"))
}

pub fn job(op: &str, width: u32, graph: &str) -> Job {
    let graphs = vec![(graph.to_owned(), Graph::generate(graph).unwrap())];
    Selection { ops: vec![op.to_owned()], widths: vec![width], graphs, ..Selection::default() }
        .jobs()
        .unwrap()
        .remove(0)
}

pub fn task(op: &str, width: u32, graph: &str) -> Task {
    job(op, width, graph).task
}
