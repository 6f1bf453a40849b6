//! A program as blocks that pass through a device, with its values kept on the host between phases.

use std::fmt;
use std::sync::Arc;

use rayon::prelude::*;

use super::settled::Settled;
use super::{Contents, Dispatch, Laid, Layout, Plan, Stage};
use crate::error::Result;
use crate::graph::Words;
use crate::ir::{Op, Value};
use crate::kernels::Capabilities;
use crate::matrix::Matrix;
use crate::passes::{self, Read};
use crate::process::{interrupt, threads};

/// What any configuration is allowed for partial results, beyond its block's own room.
pub const LEAST_SCRATCH: u64 = 64;

pub struct Stream {
    pub phases: Vec<Phase>,
    /// For each value of the program, with its matrix if it is a leaf.
    pub values: Vec<(Layout, Option<Arc<Matrix>>)>,
    pub outputs: Vec<Value>,
    /// Of the parts of what a block is sent.
    pub alignment: u64,
}

pub struct Phase {
    pub blocks: Vec<Block>,
    /// What it fills on the host, and the bytes of each.
    pub fills: Vec<(Home, u64)>,
    /// The values that no later phase reads.
    pub ends: Vec<Value>,
    /// The sizes of its buffers. The first working one is the scratch.
    pub working: Vec<u64>,
    pub inbound: u64,
    pub outbound: u64,
    /// A typical block's.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Home {
    Rows(Value),
    /// The sources of the edges that a search found.
    Found(Value),
}

/// It is sent the scratch header, each dispatch's parameters and its cargo, and gives back the header and its results.
pub struct Block {
    pub dispatches: Vec<Dispatch>,
    /// For each buffer that they name.
    pub places: Vec<Place>,
    pub results: Vec<Outcome>,
    pub sent_bytes: u64,
}

pub enum Place {
    Sent { offset: u64, bytes: u64, cargo: Cargo },
    Working(usize),
}

pub enum Cargo {
    Table(Words),
    Rows(Read),
}

pub struct Outcome {
    pub working: usize,
    pub bytes: u64,
    pub home: Home,
    /// The number of the block's first row in the whole.
    pub first_row: usize,
}

impl Stream {
    /// `spare` is what a configuration may take for partial results that its block left no room for.
    pub fn new(
        laid: &Laid,
        phases: &[passes::Phase],
        chooser: &Settled,
        device: &Capabilities,
        (spare, alignment): (u64, u64),
    ) -> Result<Self> {
        let bound = &laid.bound;
        let plan_of = |block: &passes::Block| {
            let is_search = block.writes.iter().any(|write| matches!(bound.program[write.0].op, Op::Search(..)));
            chooser.scratch.set(if is_search { u64::MAX } else { LEAST_SCRATCH + spare + block.scratch });
            Plan::of(&laid.part(&block.derived), device, chooser)
        };
        let (mut planned, last_uses) = (Vec::new(), bound.last_uses());
        for phase in phases {
            let typical = plan_of(&phase.typical(bound)?)?;
            let (fills, ends, blocks, working) = Default::default();
            let mut own = Phase { blocks, fills, ends, working, inbound: 0, outbound: 0, stages: typical.stages };
            let numbers: Vec<_> = (0..phase.block_count()).collect();
            for numbers in numbers.chunks(64) {
                interrupt::check()?;
                let blocks = numbers.par_iter().map(|&number| phase.block(bound, number));
                for block in threads::parallel(|| blocks.collect::<Result<Vec<_>>>())? {
                    own.push(plan_of(&block)?, block, alignment);
                }
            }
            let is_over = |value: &Value| phase.span().contains(&last_uses[value.0]);
            own.ends = (0..=*phase.span().end()).map(Value).filter(is_over).collect();
            planned.push(own);
        }
        let values = bound.program.values().map(|(value, _)| (laid.layouts[value.0], bound.leaf(value).cloned()));
        Ok(Self { phases: planned, values: values.collect(), outputs: bound.program.outputs(), alignment })
    }

    pub fn peak_bytes(&self) -> u64 {
        self.phases.iter().map(Phase::bytes).max().unwrap_or(0)
    }

    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.phases.iter().flat_map(|phase| &phase.blocks).flat_map(|block| &block.dispatches)
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.phases.iter().flat_map(|phase| &phase.stages)
    }
}

impl Phase {
    /// On the device, and in the memory that transfers pass through.
    pub fn bytes(&self) -> u64 {
        2 * self.inbound + self.working.iter().sum::<u64>() + self.outbound
    }

    fn push(&mut self, plan: Plan, block: passes::Block, alignment: u64) {
        let Plan { buffers, mut dispatches, outputs, .. } = plan;
        for (own, earlier) in dispatches.iter_mut().zip(self.blocks.last().map_or(&[][..], |block| &block.dispatches)) {
            if own.shader == earlier.shader {
                own.shader = earlier.shader.clone();
            }
        }
        let mut results: Vec<_> = (outputs.iter().zip(&block.writes))
            .map(|((buffer, layout), (value, rows))| (*buffer, layout.filled_bytes(), Home::Rows(*value), rows.start))
            .collect();
        let own = &block.derived.bound;
        if let (Op::Search(..), Ok(csr)) = (&own.program[own.program.last()].op, own.csr(own.program.last())) {
            let is_found = |buffer: &super::Buffer| matches!(&buffer.contents, Contents::Table(words) if Arc::ptr_eq(words, csr.indices()));
            let (home, first_row) = (Home::Found(block.derived.origins[own.program.last().0]), block.first_row);
            results.extend(
                buffers.iter().position(is_found).map(|buffer| (buffer, 4 * csr.edges() as u64, home, first_row)),
            );
        }
        // The largest takes the largest buffer, and so on.
        let is_written = |&index: &usize| {
            matches!(buffers[index].contents, Contents::Working | Contents::Scratch)
                || results.iter().any(|result| result.0 == index)
        };
        let mut written: Vec<_> = (0..buffers.len()).filter(is_written).collect();
        written[1..].sort_by_key(|&index| std::cmp::Reverse(buffers[index].bytes));
        self.working.resize(self.working.len().max(written.len()), 0);
        self.working.iter_mut().zip(&written).for_each(|(size, &index)| *size = buffers[index].bytes.max(*size));
        let slot = |index: usize| written.iter().position(|&held| held == index);

        let mut sent_bytes = Block::params_offset(dispatches.len(), alignment);
        let place = |(index, buffer): (usize, &super::Buffer)| {
            let cargo = match (&buffer.contents, slot(index)) {
                (Contents::Table(words), None) => Cargo::Table(words.clone()),
                (Contents::Argument(position, _), None) => Cargo::Rows(block.reads[*position].clone()),
                (_, slot) => return Place::Working(slot.unwrap_or_default()),
            };
            let offset = sent_bytes.next_multiple_of(alignment);
            sent_bytes = offset + buffer.bytes;
            Place::Sent { offset, bytes: buffer.bytes, cargo }
        };
        let places = buffers.iter().enumerate().map(place).collect();
        let outcome = |&(buffer, bytes, home, first_row)| Outcome {
            working: slot(buffer).unwrap_or_default(),
            bytes,
            home,
            first_row,
        };
        let block = Block { dispatches, places, results: results.iter().map(outcome).collect(), sent_bytes };
        for result in &block.results {
            match self.fills.iter_mut().find(|fill| fill.0 == result.home) {
                Some(fill) => fill.1 += result.bytes,
                None => self.fills.push((result.home, result.bytes)),
            }
        }
        (self.inbound, self.outbound) = (self.inbound.max(sent_bytes), self.outbound.max(block.returned_bytes()));
        self.blocks.push(block);
    }
}

impl Block {
    pub fn params_offset(dispatch: usize, alignment: u64) -> u64 {
        (dispatch as u64 + 1) * Plan::PARAMS_BYTES.next_multiple_of(alignment)
    }

    pub fn returned_bytes(&self) -> u64 {
        (Plan::SCRATCH_HEADER + self.results.iter().map(|result| result.bytes).sum::<u64>()).next_multiple_of(8)
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Phase { blocks, fills, working, inbound, outbound, .. } in &self.phases {
            writeln!(f, "{} blocks: inbound {inbound} bytes, working {working:?}, outbound {outbound}", blocks.len())?;
            for dispatch in &blocks[blocks.len() / 2].dispatches {
                writeln!(f, "  {} × {}", dispatch.shader.name, dispatch.groups)?;
            }
            fills.iter().try_for_each(|(home, bytes)| writeln!(f, "  to the host: {home:?}, {bytes} bytes"))?;
        }
        Ok(())
    }
}
