//! Runs a model, and times it with its data in place.

use std::collections::BTreeMap;
use web_time::Instant;

use ndarray::Array2;
use serde::Serialize;

use super::Traffic;
use crate::error::Result;
use crate::gpu::{Setup, block};
use crate::graph::Graph;
use crate::plan::Origin;
use crate::session::{Engine, Session};
use crate::timing::{elapsed_ms, median, spread};

#[derive(Serialize)]
pub struct Inference {
    pub device: String,
    #[serde(skip)]
    pub outputs: Vec<(String, Array2<f32>)>,
    /// A forward pass, waited for.
    pub median_ms: f64,
    pub spread: f64,
    /// Off an adapter, the operations that run.
    pub dispatches: usize,
    pub peak_bytes: u64,
    pub streamed: Option<Traffic>,
    #[serde(flatten)]
    pub setup: Setup,
    /// How many operations took their configuration from each place.
    pub origins: BTreeMap<Origin, usize>,
}

/// With `repeats` of 0 the one run is what is timed. Otherwise it warms up, and `repeats` more are.
pub fn infer(session: &mut Session, graph: &Graph, repeats: usize) -> Result<Inference> {
    let (device, options) = (session.device().name(), session.options().clone());
    let prepared = session.prepare(graph)?;
    prepared.settle()?;
    let mut samples = Vec::new();
    for _ in 0..=repeats {
        let start = Instant::now();
        block(prepared.engine.forward(&options, false))?;
        samples.push(elapsed_ms(start));
    }
    let outputs = prepared.read_all()?;

    let mut origins = BTreeMap::new();
    prepared.engine.stages().iter().for_each(|stage| *origins.entry(stage.advice.origin).or_default() += 1);
    let samples = &samples[repeats.min(1)..];
    Ok(Inference {
        device,
        outputs,
        median_ms: median(samples),
        spread: spread(samples),
        dispatches: prepared.engine.dispatches(),
        peak_bytes: prepared.engine.peak_bytes(),
        streamed: if let Engine::Streamed(streamer) = &prepared.engine {
            Some(Traffic::of(&streamer.stream.phases))
        } else {
            None
        },
        setup: prepared.setup,
        origins,
    })
}
