//! Strings the blocks together as one program, whose values all stay on the device in shards.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Block, Phase};
use crate::error::Result;
use crate::graph::Picks;
use crate::ir::{Leaf, Op, Residence, Transfer, Value};
use crate::matrix::Matrix;
use crate::passes::assemble::{Assembly, Derived};
use crate::passes::bind::{Attached, Bound, Move};

struct Flattener<'a> {
    bound: &'a Bound,
    assembly: Assembly<'a>,
    /// For each value, the most rows that one binding holds.
    heights: Vec<usize>,
    shards: Vec<Vec<(Range<usize>, Value)>>,
    /// By value, and by the start and the end of a range of its rows.
    loaded: BTreeMap<(Value, usize, usize), Value>,
    /// The states and the received values, whose rows are reloaded by ranges.
    unbound: BTreeMap<Value, Value>,
}

/// Returns the program, and for each output of the whole the number of its outputs that lie one below the other in it.
pub fn flatten(bound: &Bound, phases: &[Phase], row_bytes: &[u64], binding: u64) -> Result<(Derived, Vec<usize>)> {
    let mut flat = Flattener {
        bound,
        assembly: Assembly::new(bound),
        heights: row_bytes.iter().map(|bytes| (binding / bytes).max(1) as usize).collect(),
        shards: vec![Vec::new(); row_bytes.len()],
        loaded: BTreeMap::new(),
        unbound: BTreeMap::new(),
    };
    for phase in phases {
        phase.transfer().into_iter().for_each(|value| flat.transfer(value));
        (0..phase.block_count()).try_for_each(|number| phase.block(bound, number).map(|block| flat.append(block)))?;
    }
    let parts: Vec<Vec<_>> = bound.program.outputs().into_iter().map(|output| flat.parts(output)).collect();
    Ok((flat.assembly.finish(parts.concat())?, parts.iter().map(Vec::len).collect()))
}

impl Flattener<'_> {
    fn append(&mut self, Block { derived: Derived { bound, origins }, reads, writes, .. }: Block) {
        let mut renamed = Vec::new();
        for (value, node) in bound.program.values() {
            let operands: Vec<_> = node.operands().iter().map(|operand| renamed[operand.0]).collect();
            renamed.push(match node.op {
                Op::Leaf(Leaf::Argument(position)) => self.fetch(origins[value.0], &reads[position].rows),
                _ => self.assembly.operation(origins[value.0], &operands, bound.attached(value).clone()),
            });
        }
        for ((value, rows), output) in writes.into_iter().zip(bound.program.outputs()) {
            self.shards[value.0].push((rows, renamed[output.0]));
        }
    }

    fn transfer(&mut self, value: Value) {
        if let Op::Transfer(Transfer::Send(exchange, sent)) = &self.bound.program[value].op {
            let op = Op::Transfer(Transfer::Send(*exchange, sent.iter().flat_map(|&x| self.parts(x)).collect()));
            self.shards[value.0].push((0..0, self.assembly.stand_in(value, op, Attached::of(0))));
        } else {
            self.unbound.insert(value, self.assembly.whole_leaf(value));
        }
    }

    /// Returns values that hold all rows of `value`, one below the other.
    fn parts(&mut self, value: Value) -> Vec<Value> {
        match self.bound.rows(value) {
            rows if rows <= self.heights[value.0] => vec![self.fetch(value, &Picks::Run(0..rows))],
            _ => self.shards_of(value).iter().map(|shard| shard.1).collect(),
        }
    }

    /// Whether any range of its rows can be put on the device, from the host or from a state.
    fn is_loadable(&self, value: Value) -> bool {
        match self.bound.program[value].op {
            // A feature cache and an application's buffer are bound as they are.
            Op::Leaf(Leaf::Argument(_) | Leaf::Supplied(Residence::Device | Residence::Host)) => false,
            ref op => matches!(op, Op::Leaf(_) | Op::Transfer(Transfer::Receive(_))),
        }
    }

    fn shards_of(&mut self, value: Value) -> &[(Range<usize>, Value)] {
        if self.shards[value.0].is_empty() {
            let count = self.bound.rows(value);
            let height = if self.is_loadable(value) { self.heights[value.0] } else { count.max(1) };
            let runs = (0..count.max(1)).step_by(height).map(|first| first..count.min(first + height));
            self.shards[value.0] = runs.map(|run| (run.clone(), self.load(value, run))).collect();
        }
        &self.shards[value.0]
    }

    fn fetch(&mut self, value: Value, rows: &Picks) -> Value {
        if let (true, Picks::Run(run)) = (self.is_loadable(value), rows) {
            return self.load(value, run.clone());
        }
        let (shards, mut parts, mut filled) = (self.shards_of(value), Vec::new(), 0);
        if let Some((_, shard)) = shards.iter().find(|(held, _)| *rows == Picks::Run(held.clone())) {
            return *shard;
        }
        while filled < rows.len() {
            let (held, shard) = &shards[shards.partition_point(|(held, _)| held.end <= rows.get(filled))];
            let from = rows.within(held);
            let to = filled..filled + from.len();
            filled = to.end;
            parts.push((*shard, Move { from, to: Picks::Run(to) }));
        }
        self.assembly.take(value, parts)
    }

    fn load(&mut self, value: Value, rows: Range<usize>) -> Value {
        let (assembly, bound) = (&mut self.assembly, self.bound);
        let is_whole = rows.len() == bound.rows(value) && bound.program[value].op.is_leaf();
        *self.loaded.entry((value, rows.start, rows.end)).or_insert_with(|| match bound.leaf(value) {
            _ if is_whole => assembly.whole_leaf(value),
            Some(leaf) => assembly.supplied(value, Matrix::view(leaf, rows).into(), Residence::Uploaded),
            None => {
                let held = *self.unbound.entry(value).or_insert_with(|| assembly.whole_leaf(value));
                assembly.reload(value, held, rows)
            }
        })
    }
}
