//! The plans of a recorder: one for each graph whose work may still run.
//!
//! A graph is uploaded through the queue, ahead of whatever is submitted next. In the buffers of a recording that
//! has not run yet, it would take the place of that recording's graph.

use super::{Options, Prepared};
use crate::device::Device;
use crate::error::{ErrorKind, Result};
use crate::graph::Graph;
use crate::nn::Model;

pub struct Fleet {
    device: Device,
    model: Model,
    options: Options,
    /// The latest used is last.
    members: Vec<Prepared>,
}

impl Fleet {
    pub fn new(device: &Device, model: &Model, options: Options) -> Self {
        let options = Options { is_recorded: true, ..options };
        Self { device: device.clone(), model: model.clone(), options, members: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.members.clear();
    }

    pub fn ready_for(&mut self, graph: &Graph) -> Result<&Prepared> {
        self.members.retain(Prepared::is_sound);
        let member = match self.members.iter().position(|member| member.given.shares_inputs_with(graph)) {
            Some(position) => self.members.remove(position),
            None => self.prepare(graph)?,
        };
        self.members.push(member);
        Ok(&self.members[self.members.len() - 1])
    }

    fn prepare(&mut self, graph: &Graph) -> Result<Prepared> {
        self.model.check_graph(graph)?;
        let is_busy = |member: &Prepared| member.runner().is_ok_and(|runner| runner.is_in_flight());
        let alike = self.members.iter().enumerate().filter(|(_, member)| member.can_follow(graph));
        if let Some((position, earlier)) = alike.min_by_key(|(_, member)| is_busy(member)) {
            let rebound = earlier.rebound(graph, &self.options)?;
            let followed = match is_busy(earlier) {
                true => earlier.beside(graph, rebound, &self.options),
                false => self.members.remove(position).follow(graph, rebound, &self.options),
            };
            match followed {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => {}
                followed => return followed,
            }
        }
        let fresh = Prepared::new(&self.device, &self.model, graph, &self.options)?;
        fresh.runner()?.compile_idle()?;
        self.members.retain(is_busy);
        Ok(fresh)
    }
}
