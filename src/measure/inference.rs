//! Runs a model, and times it with its data in place.

use std::collections::BTreeMap;
use web_time::Instant;

use ndarray::Array2;
use serde::Serialize;

use super::Traffic;
use crate::dist::Teamwork;
use crate::error::Result;
use crate::gpu::{Setup, block};
use crate::graph::Graph;
use crate::plan::{Origin, Stage};
use crate::session::{Batches, FeatureTraffic, Session};
use crate::timing::{elapsed_ms, median, spread};

#[derive(Serialize)]
pub struct Inference {
    pub device: String,
    /// Why `auto` ran it on the CPU and not on its adapter, if it did.
    pub placement: Option<String>,
    pub team: Option<Teamwork>,
    #[serde(skip)]
    pub outputs: Vec<(String, Array2<f32>)>,
    /// A forward pass, waited for.
    pub median_ms: f64,
    pub spread: f64,
    /// Off an adapter, the operations that run.
    pub dispatches: usize,
    pub peak_bytes: u64,
    pub streamed: Option<Traffic>,
    /// If nodes were chosen. The time and the dispatches are those of all batches, with their sampling and transfers.
    pub batches: Option<usize>,
    pub features: Option<FeatureTraffic>,
    #[serde(flatten)]
    pub setup: Setup,
    /// How many operations took their configuration from each place.
    pub origins: BTreeMap<Origin, usize>,
}

/// With `repeats` of 0 the one run is what is timed. Otherwise it warms up, and `repeats` more are.
fn timed(repeats: usize, mut run: impl FnMut() -> Result<()>) -> Result<(f64, f64)> {
    let mut samples = Vec::new();
    for _ in 0..=repeats {
        let start = Instant::now();
        run()?;
        samples.push(elapsed_ms(start));
    }
    let samples = &samples[repeats.min(1)..];
    Ok((median(samples), spread(samples)))
}

fn origins<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> BTreeMap<Origin, usize> {
    let mut origins = BTreeMap::new();
    stages.into_iter().for_each(|stage| *origins.entry(stage.advice.origin).or_default() += 1);
    origins
}

pub fn infer(session: &mut Session, graph: &Graph, repeats: usize) -> Result<Inference> {
    let inference = session.outliving_losses(|session| infer_once(session, graph, repeats))?;
    Ok(Inference { placement: session.placement(), team: session.teamwork()?, ..inference })
}

fn infer_once(session: &mut Session, graph: &Graph, repeats: usize) -> Result<Inference> {
    let device = session.device().clone();
    let has_steps = session.repeat_steps(graph)?;
    let steps_ms = if has_steps { timed(repeats, || session.repeat_steps(graph).map(drop))?.0 } else { 0.0 };
    let prepared = session.prepare(graph)?;
    prepared.settle()?;
    // A run of several ranks starts when the last has ended the one before, and lasts until all have ended it.
    let meet = || device.peers().map_or(Ok(()), |world| world.gather(&()).map(drop));
    meet()?;
    let (median_ms, spread) = timed(repeats, || block(prepared.forward(false)).and_then(|()| meet()))?;
    graph.check_files_unchanged()?;
    prepared.execution.single_mut().map_or(Ok(()), |executable| block(executable.fetch()))?;
    let outputs = prepared.read_all()?;
    let streamed = prepared.interpreter().map(|interpreter| &interpreter.plan).filter(|plan| plan.is_streamed());
    Ok(Inference {
        device: prepared.device.name(),
        placement: None,
        team: None,
        outputs,
        median_ms: steps_ms + median_ms,
        spread,
        dispatches: prepared.execution.dispatches(),
        peak_bytes: prepared.execution.peak_bytes(),
        streamed: streamed.map(|plan| Traffic::of(plan, &plan.phases)),
        batches: None,
        features: None,
        setup: prepared.setup,
        origins: origins(prepared.execution.configs()),
    })
}

/// Shaders are compiled in the first run.
pub fn infer_nodes(
    session: &mut Session,
    graph: &Graph,
    nodes: &[u32],
    batches: &Batches,
    repeats: usize,
) -> Result<Inference> {
    let inference = session.outliving_losses(|session| {
        let (device, start, mut output) = (session.device().name(), Instant::now(), Array2::default((0, 0)));
        let selection = session.select(graph, nodes, batches)?;
        let setup = Setup { prepare_ms: elapsed_ms(start), ..Setup::default() };
        let (median_ms, spread) = timed(repeats, || selection.run(nodes, batches).map(|rows| output = rows))?;
        graph.check_files_unchanged()?;
        let totals = selection.totals();
        Ok(Inference {
            device,
            placement: None,
            team: None,
            outputs: vec![(selection.output().name.clone(), output)],
            median_ms,
            spread,
            dispatches: totals.dispatches,
            peak_bytes: totals.peak_bytes,
            streamed: None,
            batches: Some(totals.batches),
            features: selection.traffic(),
            setup,
            origins: origins(selection.configs()),
        })
    })?;
    Ok(Inference { team: session.teamwork()?, ..inference })
}
