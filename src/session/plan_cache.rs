//! The plans of a recorder: one for each graph whose work may still run.
//!
//! A graph is uploaded through the queue, ahead of whatever is submitted next. In the buffers of a recording that
//! has not run yet, it would take the place of that recording's graph.

use super::{Options, Prepared};
use crate::device::Device;
use crate::error::{ErrorKind, Result};
use crate::gpu::Interpreter;
use crate::graph::Graph;
use crate::nn::Model;

pub struct PlanCache {
    device: Device,
    model: Model,
    options: Options,
    /// The latest used is last.
    plans: Vec<Prepared>,
}

impl PlanCache {
    pub fn new(device: &Device, model: &Model, options: Options) -> Self {
        Self { device: device.clone(), model: model.clone(), options, plans: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.plans.clear();
    }

    pub fn ready_for(&mut self, graph: &Graph) -> Result<&Prepared> {
        self.plans.retain(|prepared| prepared.execution.is_sound());
        let prepared = match self.plans.iter().position(|prepared| prepared.binding.given.shares_inputs_with(graph)) {
            Some(position) => self.plans.remove(position),
            None => self.prepare(graph)?,
        };
        self.plans.push(prepared);
        Ok(&self.plans[self.plans.len() - 1])
    }

    fn prepare(&mut self, graph: &Graph) -> Result<Prepared> {
        self.model.check_graph(graph)?;
        let is_busy = |prepared: &Prepared| prepared.interpreter().is_some_and(Interpreter::is_in_flight);
        let alike = self.plans.iter().enumerate().filter(|(_, prepared)| prepared.can_follow(graph));
        if let Some((position, earlier)) = alike.min_by_key(|(_, prepared)| is_busy(prepared)) {
            let binding = earlier.rebind(graph, None, &self.options)?;
            let followed = match is_busy(earlier) {
                true => earlier.beside(binding),
                false => self.plans.remove(position).follow(binding),
            };
            match followed {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {}
                followed => return followed,
            }
        }
        let fresh = Prepared::new(&self.device, &self.model, graph, &self.options, true)?;
        fresh.interpreter().map_or(Ok(()), Interpreter::compile_idle)?;
        self.plans.retain(is_busy);
        Ok(fresh)
    }
}
