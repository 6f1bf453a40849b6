//! Runs the stages of a model that come before its host steps, each in a session of its own.

use std::sync::Arc;

use super::{Options, Outputs, Session};
use crate::device::Device;
use crate::error::Result;
use crate::gpu::block;
use crate::graph::Graph;
use crate::matrix::Spares;
use crate::nn::Model;
use crate::passes::TopologyCache;

#[derive(Default)]
pub struct Steps {
    /// A graph with the fields that the sessions were counted for.
    suited: Option<Graph>,
    sessions: Vec<Session>,
    /// For what its own session reads back, if that is a stage.
    spares: Arc<Spares>,
    /// The graph that its own session is about to run, with what the stage before computed on it.
    pub handed_on: Option<(Graph, TopologyCache)>,
}

impl Steps {
    /// Returns `graph` with all that the stages read back, which the last stage needs.
    pub async fn run(&mut self, device: &Device, model: &Model, options: &Options, graph: &Graph) -> Result<Graph> {
        if !self.suited.as_ref().is_some_and(|own| own.has_parts_of(graph)) {
            let mut options = options.clone().fall_back_to_cpu(false);
            // Frozen choices are the last stage's, and rows that were read back are in the user's order.
            (options.runtime.frozen, options.reorder, options.tells_every_rank) = (None, false, true);
            let session = |stage| Session::with_options(device, &model.at_stage(stage), options.clone());
            self.sessions = (0..model.count_steps(graph)?).map(session).collect::<Result<_>>()?;
        }
        self.suited = Some(graph.clone());
        let (mut graph, mut handed_on) = (graph.clone(), None);
        for session in &mut self.sessions {
            session.steps.handed_on = handed_on;
            let spares = session.steps.spares.clone();
            let mut outputs = Outputs::Fields(Vec::new(), &spares);
            session.attempt(&graph, &mut outputs).await?;
            if let Outputs::Fields(fields, _) = outputs {
                fields.into_iter().for_each(|(name, values)| graph.set_field(&name, values.into()));
            }
            handed_on = session.prepared.as_mut().and_then(|own| Some((graph.clone(), own.topology_for_next_stage()?)));
            if options.runtime.memory_limit.is_some() {
                session.release();
            }
        }
        self.handed_on = handed_on;
        Ok(graph)
    }
}

impl Session {
    /// Returns `None` if the model has no host steps, or if they have run for this graph.
    pub(super) async fn run_steps(&mut self, graph: &Graph) -> Result<Option<Graph>> {
        if !self.model.may_have_steps() || graph.has_read_backs() {
            return Ok(None);
        }
        let model = self.model.selecting(&self.selected);
        model.check_graph(graph)?;
        self.steps.run(&self.device, &model, &self.options, graph).await.map(Some)
    }

    /// Runs the stages before the last, for a caller that times them.
    pub(crate) fn repeat_steps(&mut self, graph: &Graph) -> Result<bool> {
        Ok(block(self.run_steps(graph))?.is_some_and(|own| own.has_read_backs()))
    }

    /// Returns the graph as the model's whole program needs it, with the rows that this device chooses.
    pub(crate) fn with_read_backs(&self, graph: &Graph) -> Result<Graph> {
        if !self.model.may_have_steps() {
            return Ok(graph.clone());
        }
        block(Steps::default().run(&self.device, &self.model, &self.options, graph))
    }
}
