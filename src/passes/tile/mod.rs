//! Cuts a bound program into pieces that fit a device.
//!
//! # Terms
//!
//! A *phase* is a run of consecutive operations that can be cut at the same places: those on one set of rows, and on the
//! edges into those rows. Its *frame* lists them, and says what the *units* are between which a cut may fall: rows,
//! point clouds, or matrices. A *block* is a range of units. It is a small program of its own, whose arguments are just
//! the rows that it reads, with its graph and tables renumbered to match. A phase's *demand* is the memory that each unit
//! takes, from which the blocks are chosen.
//!
//! The blocks are then used in one of two ways. [`flatten`] strings them together into one program, whose values stay on
//! the device in shards that each fit a binding. Or the planner streams them, and values lie on the host between phases.
//!
//! # Invariants
//!
//! - Within a phase no block reads another block's results, so a value that only its own phase reads is never whole.
//! - A block computes each of its rows from the same terms, in the same order, as the whole program would.
//! - A transfer is a phase of its own, with no blocks.
//! - An operation whose smallest block is too large is a [`Misfit`]. The pass `shrink` splits it, and tiling starts again.

mod demand;
mod flat;
mod frame;

use std::ops::{Range, RangeInclusive};

use demand::Demand;
pub use demand::{Misfit, TileBudget};
pub use flat::flatten;
use frame::Frame;

use super::assemble::{Assembly, Derived};
use super::bind::{Attached, Bound};
use super::excerpt::{Excerpter, Read};
use crate::error::{Result, error};
use crate::graph::Picks;
use crate::ir::{Leaf, Op, Value};

pub struct Block {
    pub derived: Derived,
    /// For each argument.
    pub reads: Vec<Read>,
    /// The rows of each output.
    pub writes: Vec<(Value, Range<usize>)>,
    pub first_row: usize,
    /// The bytes that were left for partial results.
    pub scratch: u64,
}

pub struct Phase {
    frame: Frame,
    /// Its values that are read after it.
    stored: Vec<Value>,
    blocks: Vec<Range<usize>>,
    scratch_per_edge: u64,
}

/// `row_bytes` has an entry for each value. The error lists every operation that is too large.
pub fn tile(bound: &Bound, row_bytes: &[u64], budget: TileBudget) -> Result<Vec<Phase>, Vec<Misfit>> {
    let computed: Vec<_> =
        bound.program.values().filter(|(_, node)| !node.op.is_leaf()).map(|(value, _)| value).collect();
    let (mut rest, mut phases, mut misfits, last_uses) = (&computed[..], Vec::new(), Vec::new(), bound.last_uses());
    let mut most = rest.len();
    while !rest.is_empty() {
        let frame = Frame::longest(bound, &rest[..most]);
        let (count, last) = (frame.members.len(), rest[frame.members.len() - 1]);
        // A search may be wanted only for its edges, and a block must have an output.
        let is_stored = |value: &Value| last_uses[value.0] > last.0 || *value == last;
        let stored: Vec<_> = rest[..count].iter().copied().filter(is_stored).collect();
        let is_transfer = bound.program[last].op.is_transfer();
        let demand = if is_transfer { Demand::default() } else { Demand::of(bound, row_bytes, &frame, &stored) };
        match if is_transfer { Ok(Vec::new()) } else { demand.cut(frame.units, budget, count > 1) } {
            Ok(blocks) => phases.push(Phase { frame, stored, blocks, scratch_per_edge: demand.scratch_per_edge }),
            Err(_) if count > 1 => {
                most = count / 2;
                continue;
            }
            Err(misfit) => misfits.push(Misfit { value: last, ..misfit }),
        }
        rest = &rest[count..];
        most = rest.len();
    }
    if misfits.is_empty() { Ok(phases) } else { Err(misfits) }
}

impl Phase {
    /// The first and the last value that it computes.
    pub fn span(&self) -> RangeInclusive<usize> {
        self.frame.members[0].0.0..=self.frame.members[self.frame.members.len() - 1].0.0
    }

    /// The transfer that it consists of, if it is one.
    pub fn transfer(&self) -> Option<Value> {
        self.blocks.is_empty().then(|| self.frame.members[0].0)
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The block whose work stands for the phase's.
    pub fn typical(&self, bound: &Bound) -> Result<Block> {
        self.block(bound, self.blocks.len() / 2)
    }

    pub fn block(&self, bound: &Bound, number: usize) -> Result<Block> {
        let (mut assembly, mut excerpter) = (Assembly::new(bound), Excerpter::new(bound));
        let (mut known, mut reads, mut writes, mut outputs) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut most_edges = 0;
        for &(value, level) in &self.frame.members {
            let rows = self.frame.rows(level, &self.blocks[number]);
            let excerpt = excerpter.excerpt(value, &Picks::Run(rows.clone()))?;
            let mut operands = Vec::new();
            for read in excerpt.reads {
                let is_it = |(held, _): &&(Read, _)| {
                    *held == read || held.value == read.value && held.rows.len() + read.rows.len() == 0
                };
                if let Some(&(_, operand)) = known.iter().find(is_it) {
                    operands.push(operand);
                    continue;
                }
                if self.frame.level_of(read.value).is_some() {
                    return Err(error!(Internal, "{value} reads {} from another block of its phase", read.value));
                }
                let argument =
                    assembly.stand_in(read.value, Op::Leaf(Leaf::Argument(reads.len())), Attached::of(read.rows.len()));
                operands.push(argument);
                known.push((read.clone(), argument));
                reads.push(read);
            }
            most_edges = most_edges.max(excerpt.attached.csr.as_ref().map_or(0, |csr| csr.edges() as u64));
            let own = assembly.operation(value, &operands, excerpt.attached);
            known.push((Read { value, rows: excerpt.rows, search: None }, own));
            if self.stored.contains(&value) {
                writes.push((value, rows));
                outputs.push(own);
            }
        }
        let first_row = self.frame.rows(self.frame.members[0].1, &self.blocks[number]).start;
        Ok(Block {
            derived: assembly.finish(outputs)?,
            reads,
            writes,
            first_row,
            scratch: most_edges * self.scratch_per_edge,
        })
    }
}
