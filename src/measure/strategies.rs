//! What each way of splitting a model is predicted to take.

use serde::Serialize;

use super::infer;
use crate::dist::{Cluster, Forecast};
use crate::error::{Result, ensure, error};
use crate::graph::Graph;
use crate::passes::Topology;
use crate::session::{Lowering, Session, stored};

const RUNS: usize = 7;

#[derive(Serialize)]
pub struct Strategies {
    pub device: String,
    /// Whether they are for a cluster that was only described.
    pub is_projection: bool,
    pub strategies: Vec<Forecast>,
    /// The one that a run takes.
    pub chosen: String,
    /// Of such a run, unless it is a projection.
    pub measured_ms: Option<f64>,
    pub counted_bytes: Option<u64>,
    /// Each device's program.
    pub listing: String,
}

/// For the cluster, or else for the session's devices.
pub fn explain_strategies(session: &mut Session, graph: &Graph, cluster: Option<&Cluster>) -> Result<Strategies> {
    ensure!(graph.saved_part.is_none(), "strategies are compared on the whole graph, and not on saved parts");
    let (device, options) = (session.device().clone(), &session.options().clone());
    device.group().map_or(Ok(()), |group| group.agree_on(session.model(), graph, &options.summary()))?;
    let graph = &*session.model().matched(graph)?;
    let graph = &session.with_read_backs(graph)?;
    let program = session.model().program(graph)?.0;
    let stored = stored(graph, &program, options)?;
    let (topology, is_for_adapter) =
        (&Topology::new(&stored), cluster.map_or(device.has_adapter(), Cluster::has_adapter));
    let lowering = Lowering {
        has_gradients: false,
        options,
        is_for_adapter,
        is_pruned: false,
        shared: options.sharing.strategy.shared(),
    };
    let strategies = lowering.with_job(&program, &lowering.lower(&program, topology)?, topology, |job| {
        match (cluster, device.group()) {
            (Some(cluster), _) => cluster.forecasts(job),
            (None, Some(group)) => group.forecasts(job),
            (None, None) => Err(error!(Input, "strategies are for several devices")),
        }
    })?;
    let mut all = Strategies {
        device: format!("a cluster of {} devices", strategies[0].devices.len()),
        is_projection: true,
        chosen: Forecast::best(&strategies).to_string(),
        strategies,
        measured_ms: None,
        counted_bytes: None,
        listing: String::new(),
    };
    if cluster.is_none() {
        let inference = infer(session, graph, RUNS)?;
        (all.device, all.is_projection, all.measured_ms) = (device.name(), false, Some(inference.median_ms));
        inference
            .team
            .into_iter()
            .for_each(|team| (all.chosen, all.counted_bytes) = (team.strategy, Some(team.sent_bytes)));
        all.listing = session.prepare(graph)?.execution.to_string();
    }
    Ok(all)
}
