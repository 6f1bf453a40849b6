//! A call on a plan that stays loaded: new rows for its inputs, and its outputs written to the caller's arrays.

use std::sync::Arc;

use wgpu::BufferUsages;

use super::Interpreter;
use super::binding::Buffers;
use super::input_slots::Input;
use super::pack::gather;
use super::spill::HostRows;
use crate::error::Result;
use crate::graph::Picks;
use crate::matrix::Destination;
use crate::plan::{CallTransfers, Contents, Plan};

/// In the order of the plan's.
fn inputs<'a>(plan: &'a Plan, buffers: &'a Buffers) -> Vec<Input<'a>> {
    let input = |&index: &usize| match (&plan.buffers[index].contents, &buffers.0[index]) {
        (Contents::Host(matrix, layout), Some(held)) => Some(Input { matrix, layout: *layout, buffer: &held.handle }),
        _ => None,
    };
    plan.inputs.iter().map(input).collect::<Option<_>>().unwrap_or_default()
}

impl Interpreter {
    /// Returns whether new rows for the plan's inputs can reach the device without another load.
    pub(super) fn reserve_for_inputs(&mut self) -> Result<bool> {
        let inputs = inputs(&self.plan, &self.buffers);
        match self.plan.transfers {
            _ if inputs.is_empty() => Ok(false),
            CallTransfers::Bounded => Ok(false),
            CallTransfers::Staged => self.ring.inputs.reserve(&self.gpu, &inputs),
            CallTransfers::Mapped => Ok(inputs.iter().all(|own| own.buffer.usage().contains(BufferUsages::MAP_WRITE))),
        }
    }

    /// Moves to what [`Plan::with_inputs`] made of its plan. The next run uploads the inputs whose values differ.
    /// Returns false, and changes nothing, if it must [follow](Self::follow) that plan instead.
    pub fn replace_inputs(&mut self, plan: &Arc<Plan>) -> Result<bool> {
        if !self.can_replace_inputs {
            return Ok(false);
        }
        let pairs = inputs(&self.plan, &self.buffers).into_iter().zip(inputs(plan, &self.buffers)).zip(&plan.inputs);
        let changed = Vec::from_iter(pairs.filter(|((old, new), _)| !old.matrix.has_values_of(new.matrix)));
        changed.iter().try_for_each(|((_, new), _)| new.layout.check_range(new.matrix))?;
        self.stale.extend(changed.iter().map(|(_, index)| **index));
        (self.plan, self.is_fetched) = (plan.clone(), false);
        Ok(true)
    }

    pub(super) async fn send_inputs(&mut self) -> Result<()> {
        if self.stale.is_empty() {
            return Ok(());
        }
        let (gpu, inputs) = (&*self.gpu, inputs(&self.plan, &self.buffers));
        let is_stale = |position: usize| self.stale.contains(&self.plan.inputs[position]);
        if self.plan.transfers == CallTransfers::Staged {
            return self.ring.inputs.stage(gpu, &inputs, is_stale);
        }
        for (_, Input { matrix, layout, buffer }) in inputs.iter().enumerate().filter(|(at, _)| is_stale(*at)) {
            gpu.map_idle(buffer, self.timeout).await?;
            gpu.fill_mapped(buffer, layout.filled_bytes(), |out| {
                gather(&HostRows::Matrix(matrix), &Picks::Run(0..layout.rows), *layout, out);
                Ok(())
            })?;
            gpu.activity().written_bytes += layout.filled_bytes();
        }
        Ok(())
    }

    /// Runs the plan, waits for it, and leaves each output in its destination and nowhere else on the host.
    pub async fn run_into(&mut self, outputs: &mut [Destination<'_>]) -> Result<()> {
        if self.plan.is_streamed() {
            self.run(true, None).await?;
            let mut outputs = outputs.iter_mut().enumerate();
            return outputs
                .try_for_each(|(position, output)| self.with_output(position, |rows| output.copy_from(rows)));
        }
        let plan = self.plan.clone();
        let is_mappable =
            |index| self.buffers.get(index).is_ok_and(|own| own.handle.usage().contains(BufferUsages::MAP_READ));
        let mut parts = plan.outputs.iter().flat_map(|output| &output.parts);
        if plan.transfers != CallTransfers::Mapped || !parts.all(|part| is_mappable(part.buffer)) {
            self.is_fetched = false;
            return self.run_steps(0..plan.steps.len(), None, outputs).await;
        }
        self.run(false, None).await?;
        for (planned, output) in plan.outputs.iter().zip(outputs) {
            let mut first = 0;
            for part in &planned.parts {
                let (buffer, layout) = (&self.buffers.get(part.buffer)?.handle, part.layout);
                self.gpu.map_idle(buffer, self.timeout).await?;
                self.gpu.read_mapped(buffer, |words| {
                    output.write(first, bytemuck::cast_slice(&words[..layout.rows * layout.stride]), layout.stride)
                })?;
                first += layout.rows;
            }
        }
        Ok(())
    }
}
