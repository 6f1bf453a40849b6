//! Plans a tiled program as blocks that pass through the device, with its values on the host between phases.
//!
//! Each value of the program is the host value with the same number.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::choosers::BlockConfigs;
use super::{
    Buffer, Contents, Download, HostValue, Layout, Lowered, Output, Part, Payload, Phase, Plan, Region, Staging, Step,
    Upload,
};
use crate::error::{Result, error};
use crate::ir::{Leaf, Op, Slot, Transfer, Value};
use crate::kernels::Capabilities;
use crate::passes::{self, Block};
use crate::process::{interrupt, threads};

/// What any configuration is allowed for partial results, beyond what its block has set aside.
pub const LEAST_SCRATCH: u64 = 64;

pub struct Streaming<'a> {
    pub lowered: &'a Lowered,
    pub chooser: &'a BlockConfigs<'a>,
    pub device: &'a Capabilities,
    /// The bytes that a configuration may take for partial results that its block set none aside for.
    pub spare: u64,
    /// The alignment of a binding within a buffer.
    pub alignment: u64,
    /// The size of the pieces that states are moved in.
    pub piece_bytes: u64,
}

struct Builder<'a> {
    settings: &'a Streaming<'a>,
    plan: Plan,
    /// For each search, the host value with the source of each edge that it finds.
    found: BTreeMap<Value, usize>,
    /// For each host value, the bytes that the blocks so far download.
    filled: BTreeMap<usize, u64>,
}

impl Streaming<'_> {
    pub fn plan(&self, phases: &[passes::Phase], carried: &[Slot]) -> Result<Plan> {
        let Lowered { bound, layouts } = self.lowered;
        let mut builder =
            Builder { settings: self, plan: Plan::default(), found: BTreeMap::new(), filled: BTreeMap::new() };
        let on_host = |(value, _): (Value, _)| HostValue {
            layout: layouts[value.0],
            leaf: bound.leaf(value).cloned(),
            is_spilled: true,
        };
        builder.plan.host_values = bound.program.values().map(on_host).collect();
        builder.plan.add_buffer(Contents::Scratch, Plan::SCRATCH_HEADER);
        let mut states = BTreeMap::new();
        let mut state = |plan: &mut Plan, slot, value: Value| Part {
            buffer: plan.state_buffer(&mut states, slot, layouts[value.0]),
            layout: layouts[value.0],
        };

        builder.phase(|Builder { plan, .. }, _| {
            for (value, node) in bound.program.values() {
                if let Op::Leaf(Leaf::State(slot)) = &node.op {
                    let part = state(plan, slot, value);
                    plan.download(&[part], value.0, Some(self.piece_bytes));
                }
            }
            Ok(())
        })?;
        let mut discarded = vec![Vec::new(); phases.len()];
        for (value, last_use) in
            bound.last_uses().into_iter().enumerate().filter(|&(value, _)| bound.leaf(Value(value)).is_none())
        {
            discarded
                .get_mut(phases.partition_point(|phase| *phase.span().end() < last_use))
                .into_iter()
                .for_each(|own| own.push(value));
        }
        for (phase, discarded) in phases.iter().zip(discarded) {
            match phase.transfer() {
                Some(value) => builder.transfer(value)?,
                None => builder.phase(|builder, planned| builder.blocks(phase, planned))?,
            }
            builder.plan.steps.extend((!discarded.is_empty()).then_some(Step::Discard(discarded)));
        }
        let mut outputs = bound.program.outputs();
        let next = outputs.split_off(outputs.len() - carried.len());
        builder.plan.commit = builder.plan.steps.len();
        builder.phase(|Builder { plan, .. }, _| {
            for (slot, value) in carried.iter().zip(next) {
                let part = state(plan, slot, value);
                plan.upload(value.0, 0, part, Some(self.piece_bytes));
            }
            Ok(())
        })?;
        let outputs = outputs.into_iter().map(|output| Output { value: output.0, parts: Vec::new() }).collect();
        Ok(Plan { outputs, readback: builder.plan.steps.len(), is_tiled: true, ..builder.plan })
    }

    fn plan_of(&self, block: &Block) -> Result<Plan> {
        let is_search =
            block.writes.iter().any(|write| matches!(self.lowered.bound.program[write.0].op, Op::Search(..)));
        self.chooser.scratch.set(if is_search { u64::MAX } else { LEAST_SCRATCH + self.spare + block.scratch });
        Plan::of(&self.lowered.part(&block.derived), self.device, self.chooser)
    }
}

impl Builder<'_> {
    /// Puts the steps that `fill` adds between an `Allocate` and a `Free`, unless there are none.
    fn phase(&mut self, fill: impl FnOnce(&mut Self, &mut Phase) -> Result<()>) -> Result<()> {
        let (number, first) = (self.plan.phases.len(), self.plan.steps.len());
        let mut phase = Phase { scratch_bytes: Plan::SCRATCH_HEADER, ..Phase::default() };
        self.plan.steps.push(Step::Allocate(number));
        fill(self, &mut phase)?;
        if self.plan.steps.len() == first + 1 {
            self.plan.steps.pop();
            return Ok(());
        }
        self.plan.steps.push(Step::Free(number));
        let steps = first..self.plan.steps.len();
        self.plan.phases.push(Phase { staging: Staging::of(&self.plan.steps[steps.clone()]), steps, ..phase });
        Ok(())
    }

    fn transfer(&mut self, value: Value) -> Result<()> {
        self.plan.steps.push(match &self.settings.lowered.bound.program[value].op {
            Op::Transfer(Transfer::Send(exchange, parts)) if parts.len() == 1 => {
                Step::Send { exchange: *exchange, value: parts[0].0 }
            }
            Op::Transfer(Transfer::Receive(exchange)) => Step::Receive { exchange: *exchange, value: value.0 },
            _ => return Err(error!(Internal, "{value} is a transfer of a program that was already made to fit")),
        });
        Ok(())
    }

    fn blocks(&mut self, phase: &passes::Phase, planned: &mut Phase) -> Result<()> {
        let (settings, first_stage) = (self.settings, self.plan.stages.len());
        let bound = &settings.lowered.bound;
        self.plan.stages.extend(settings.plan_of(&phase.typical(bound)?)?.stages);
        (planned.stages, planned.blocks) = (first_stage..self.plan.stages.len(), phase.block_count());
        planned.buffers.push(self.plan.add_buffer(Contents::Transient, 16));
        let mut previous = 0;
        for numbers in Vec::from_iter(0..phase.block_count()).chunks(64) {
            interrupt::check()?;
            let blocks = numbers.par_iter().map(|&number| phase.block(bound, number));
            for block in threads::parallel(|| blocks.collect::<Result<Vec<_>>>())? {
                let mut own = settings.plan_of(&block)?;
                // Thousands of blocks then share the text of a few shaders.
                for (dispatch, earlier) in own.dispatches.iter_mut().zip(&self.plan.dispatches[previous..]) {
                    if dispatch.shader == earlier.shader {
                        dispatch.shader = earlier.shader.clone();
                    }
                }
                previous = self.plan.dispatches.len();
                self.append(own, &block, planned)?;
            }
        }
        Ok(())
    }

    /// The downloads of a block's results, from the buffers of the block's own plan.
    fn results(&mut self, own: &Plan, block: &Block) -> Result<Vec<Download>> {
        let download = |from: Region, value| Download { from, value, offset: 0, first_point: 0 };
        let written = own.outputs.iter().zip(&block.writes);
        let mut results: Vec<_> =
            written.map(|(output, write)| download(output.parts[0].region(), write.0.0)).collect();
        let (bound, last) = (&block.derived.bound, block.derived.bound.program.last());
        if let (Op::Search(..), Ok(csr)) = (&bound.program[last].op, bound.csr(last)) {
            let search = block.derived.origins[last.0];
            let layout = Layout::tight(self.settings.lowered.bound.csr(search)?.edges(), 1);
            let value = *self.found.entry(search).or_insert_with(|| self.plan.add_host_value(layout, true));
            let is_found = |buffer: &Buffer| matches!(&buffer.contents, Contents::Table(words) if Arc::ptr_eq(words, csr.indices()));
            let region = |buffer| Region { buffer, offset: 0, bytes: 4 * csr.edges() as u64 };
            let found = own.buffers.iter().position(is_found).map(|buffer| download(region(buffer), value));
            results.extend(found.map(|found| Download { first_point: block.first_row as u32, ..found }));
        }
        for result in &mut results {
            let filled = self.filled.entry(result.value).or_default();
            result.offset = std::mem::replace(filled, *filled + result.from.bytes);
        }
        results.retain(|result| result.from.bytes > 0);
        Ok(results)
    }

    /// Appends a block's plan. What it reads becomes views of the phase's first buffer, and what it writes the others.
    fn append(&mut self, own: Plan, block: &Block, phase: &mut Phase) -> Result<()> {
        let (mut results, plan, alignment) = (self.results(&own, block)?, &mut self.plan, self.settings.alignment);
        let mut renamed = vec![Plan::SCRATCH; own.buffers.len()];
        phase.scratch_bytes = phase.scratch_bytes.max(own.buffers[Plan::SCRATCH].bytes);
        let is_written = |&index: &usize| {
            matches!(own.buffers[index].contents, Contents::Working)
                || results.iter().any(|result| result.from.buffer == index)
        };
        let (mut written, read): (Vec<_>, Vec<_>) = (1..own.buffers.len()).partition(is_written);
        // The largest takes the largest buffer, and so on.
        written.sort_by_key(|&index| std::cmp::Reverse(own.buffers[index].bytes));
        for (index, place) in written.into_iter().zip(1..) {
            if place == phase.buffers.len() {
                phase.buffers.push(plan.add_buffer(Contents::Transient, 0));
            }
            let buffer = &mut plan.buffers[phase.buffers[place]];
            (buffer.bytes, renamed[index]) = (buffer.bytes.max(own.buffers[index].bytes), phase.buffers[place]);
        }

        let (inbound, mut end, mut uploads) = (phase.buffers[0], 0_u64, Vec::new());
        let mut upload = |plan: &mut Plan, bytes: u64, payload| {
            let offset = end.next_multiple_of(alignment);
            end = offset + bytes;
            plan.buffers[inbound].bytes = plan.buffers[inbound].bytes.max(end);
            let buffer = plan.add_buffer(Contents::View { buffer: inbound, offset }, bytes);
            uploads.push(Upload { to: Region { buffer, offset: 0, bytes }, payload });
            buffer
        };
        for index in read {
            let payload = match &own.buffers[index].contents {
                Contents::Table(words) => Payload::Table(words.clone()),
                Contents::Argument(position, _) => {
                    let read = &block.reads[*position];
                    let through = read.search.and_then(|search| self.found.get(&search).copied());
                    Payload::Rows { value: read.value.0, rows: read.rows.clone(), through }
                }
                _ => return Err(error!(Internal, "a block has a leaf that is no argument")),
            };
            renamed[index] = upload(plan, own.buffers[index].bytes, payload);
        }
        let first = plan.dispatches.len();
        for mut dispatch in own.dispatches {
            dispatch.buffers.values_mut().for_each(|index| *index = renamed[*index]);
            dispatch.params_buffer = Some(upload(plan, Plan::PARAMS_BYTES, Payload::Params(plan.dispatches.len())));
            plan.dispatches.push(dispatch);
        }
        results.iter_mut().for_each(|result| result.from.buffer = renamed[result.from.buffer]);
        plan.steps.extend([
            Step::Upload(uploads),
            Step::Dispatch(first..plan.dispatches.len()),
            Step::Download(results),
        ]);
        Ok(())
    }
}
