//! Strings the blocks together as one program, whose values all stay on the device in shards.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Phase;
use crate::error::Result;
use crate::graph::Picks;
use crate::ir::{Op, Residence, Value};
use crate::matrix::Matrix;
use crate::passes::assemble::{Assembly, Derived};
use crate::passes::bind::{Bound, Move};

struct Flattener<'a> {
    bound: &'a Bound,
    assembly: Assembly<'a>,
    /// For each value, the most rows that one binding holds.
    heights: Vec<usize>,
    shards: Vec<Vec<(Range<usize>, Value)>>,
    uploads: BTreeMap<(Value, usize, usize), Value>,
}

/// Also gives how many of the program's outputs, one below the other, make each of the whole's.
pub fn flatten(bound: &Bound, phases: &[Phase], row_bytes: &[u64], binding: u64) -> Result<(Derived, Vec<usize>)> {
    let mut flat = Flattener {
        bound,
        assembly: Assembly::new(bound),
        heights: row_bytes.iter().map(|bytes| (binding / bytes).max(1) as usize).collect(),
        shards: vec![Vec::new(); row_bytes.len()],
        uploads: BTreeMap::new(),
    };
    for (phase, number) in phases.iter().flat_map(|phase| (0..phase.block_count()).map(move |number| (phase, number))) {
        let block = phase.block(bound, number)?;
        let (Derived { bound: own, origins }, mut renamed) = (&block.derived, Vec::new());
        for (value, node) in own.program.values() {
            let operands: Vec<_> = node.operands().iter().map(|operand| renamed[operand.0]).collect();
            renamed.push(match node.op {
                Op::Argument(position) => flat.fetch(origins[value.0], &block.reads[position].rows),
                _ => flat.assembly.operation(origins[value.0], &operands, own.attached(value).clone()),
            });
        }
        for ((value, rows), output) in block.writes.into_iter().zip(own.program.outputs()) {
            flat.shards[value.0].push((rows, renamed[output.0]));
        }
    }
    let parts = |output: Value| match bound.rows(output) {
        rows if rows <= flat.heights[output.0] => vec![flat.fetch(output, &Picks::Run(0..rows))],
        _ => flat.shards[output.0].iter().map(|shard| shard.1).collect(),
    };
    let parts: Vec<Vec<_>> = bound.program.outputs().into_iter().map(parts).collect();
    Ok((flat.assembly.finish(parts.concat())?, parts.iter().map(Vec::len).collect()))
}

impl Flattener<'_> {
    fn fetch(&mut self, value: Value, rows: &Picks) -> Value {
        let count = self.bound.rows(value);
        match (self.bound.leaf(value), rows) {
            (Some(_), Picks::Run(run)) => return self.upload(value, run.clone()),
            (leaf, _) if self.shards[value.0].is_empty() => {
                // An application's own buffer is one shard.
                let height = leaf.map_or(count.max(1), |_| self.heights[value.0]);
                let runs = (0..count.max(1)).step_by(height).map(|first| first..count.min(first + height));
                self.shards[value.0] = runs.map(|run| (run.clone(), self.upload(value, run))).collect();
            }
            _ => {}
        }
        let (shards, mut parts, mut filled) = (&self.shards[value.0], Vec::new(), 0);
        while filled < rows.len() {
            let (held, shard) = &shards[shards.partition_point(|(held, _)| held.end <= rows.get(filled))];
            if *rows == Picks::Run(held.clone()) {
                return *shard;
            }
            let from = rows.within(held);
            let to = filled..filled + from.len();
            filled = to.end;
            parts.push((*shard, Move { from, to: Picks::Run(to) }));
        }
        self.assembly.take(value, parts)
    }

    fn upload(&mut self, value: Value, rows: Range<usize>) -> Value {
        let leaf = self.bound.leaf(value).filter(|leaf| rows.len() < leaf.rows());
        *self.uploads.entry((value, rows.start, rows.end)).or_insert_with(|| match leaf {
            Some(leaf) => self.assembly.supplied(value, Matrix::view(leaf, rows).into(), Residence::Uploaded),
            None => self.assembly.whole_leaf(value),
        })
    }
}
