//! The plans of a recorder: one for each graph whose work may still run.
//!
//! A graph is uploaded through the queue, ahead of whatever is submitted next. In the buffers of a recording that
//! has not run yet, it would take the place of that recording's graph.

use std::collections::BTreeMap;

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
    /// By the outputs that they compute, as [`Model::selecting`] takes those. The latest used is last.
    plans: BTreeMap<Vec<String>, Vec<Prepared>>,
}

impl PlanCache {
    pub fn new(device: &Device, model: &Model, options: Options) -> Self {
        Self { device: device.clone(), model: model.clone(), options, plans: BTreeMap::new() }
    }

    pub fn clear(&mut self) {
        self.plans.clear();
    }

    pub fn ready_for(&mut self, graph: &Graph, selected: &[String]) -> Result<&Prepared> {
        self.plans.retain(|_, plans| !plans.is_empty());
        let plans = self.plans.entry(selected.to_vec()).or_default();
        plans.retain(|prepared| prepared.execution.is_sound());
        let prepared = match plans.iter().position(|prepared| prepared.binding.given.shares_inputs_with(graph)) {
            Some(position) => plans.remove(position),
            None => prepare(plans, &self.device, &self.model.selecting(&selected.into()), graph, &self.options)?,
        };
        plans.push(prepared);
        Ok(&plans[plans.len() - 1])
    }
}

/// Returns a plan for `graph`, which takes the place or the configurations of one of `plans` if it can.
fn prepare(
    plans: &mut Vec<Prepared>,
    device: &Device,
    model: &Model,
    graph: &Graph,
    options: &Options,
) -> Result<Prepared> {
    model.check_graph(graph)?;
    let is_busy = |prepared: &Prepared| prepared.interpreter().is_some_and(Interpreter::is_in_flight);
    let alike = plans.iter().enumerate().filter(|(_, prepared)| prepared.can_follow(graph));
    if let Some((position, earlier)) = alike.min_by_key(|(_, prepared)| is_busy(prepared)) {
        let binding = earlier.rebind(graph, None, None, options)?;
        let followed = match is_busy(earlier) {
            true => earlier.beside(binding),
            false => plans.remove(position).follow(binding),
        };
        match followed {
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {}
            followed => return followed,
        }
    }
    let fresh = Prepared::new(device, model, graph, options, true)?;
    fresh.interpreter().map_or(Ok(()), Interpreter::compile_idle)?;
    plans.retain(is_busy);
    Ok(fresh)
}
