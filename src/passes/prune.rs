//! Keeps, of each value, just the rows that some rows of the output depend on.

use std::sync::Arc;

use super::assemble::{Assembly, Derived};
use super::bind::{Bound, Move};
use super::excerpt::{Excerpt, Excerpter, Read};
use crate::error::{Result, error};
use crate::graph::Picks;
use crate::ir::{IterationDomain, Leaf, Op, Residence, Value};
use crate::matrix::Matrix;

/// Some of the rows of an argument.
pub struct Source {
    pub matrix: Arc<Matrix>,
    pub residence: Residence,
    /// From its rows to places among those that are read.
    pub rows: Move,
}

pub struct Pruning<'a> {
    bound: &'a Bound,
    wanted: Picks,
    /// For each value. A leaf's has only its rows.
    excerpts: Vec<Excerpt>,
}

impl<'a> Pruning<'a> {
    /// The program has one output. One that searches is kept whole, since what it reads is not known until it runs.
    pub fn new(bound: &'a Bound, wanted: &Picks) -> Result<Self> {
        let (program, mut excerpter, mut excerpts) = (&bound.program, Excerpter::new(bound), Vec::new());
        let (all, searches) = (|value| Picks::Run(0..bound.rows(value)), program.searches());
        let mut needs = vec![Picks::Run(0..0); program.nodes.len()];
        needs[program.output(0).0] = wanted.clone();
        for value in (0..program.nodes.len()).rev().map(Value) {
            // A single row may stand for all.
            let is_indivisible =
                matches!(program[value].op.domain(), IterationDomain::Whole | IterationDomain::Matrices);
            let rows =
                if searches || is_indivisible || bound.rows(value) == 1 { all(value) } else { needs[value.0].clone() };
            let excerpt = if searches || program[value].op.is_leaf() {
                let whole = |(operand, _)| Read { value: operand, rows: all(operand), search: None };
                let reads = program.accesses(&program[value]).into_iter().map(whole).collect();
                Excerpt { rows, attached: bound.attached(value).clone(), reads }
            } else {
                excerpter.excerpt(value, &rows)?
            };
            for read in &excerpt.reads {
                needs[read.value.0] = needs[read.value.0].union(&read.rows, bound.rows(read.value));
            }
            excerpts.push(excerpt);
        }
        excerpts.reverse();
        Ok(Self { bound, wanted: wanted.clone(), excerpts })
    }

    /// Each argument's position, and the rows that are read of it.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, &Picks)> {
        self.bound.program.nodes.iter().zip(&self.excerpts).filter_map(|(node, excerpt)| match node.op {
            Op::Leaf(Leaf::Argument(position)) => Some((position, &excerpt.rows)),
            _ => None,
        })
    }

    /// `supplies` follow the order of [`Self::arguments`]. Other leaves are gathered on the host.
    pub fn assemble(self, supplies: Vec<Vec<Source>>) -> Result<Derived> {
        let (bound, mut supplies) = (self.bound, supplies.into_iter());
        let mut kept = PrunedProgram { assembly: Assembly::new(bound), values: Vec::new() };
        for ((value, node), Excerpt { rows, attached, reads }) in bound.program.values().zip(self.excerpts) {
            let operands: Vec<_> = reads.iter().map(|read| kept.rows_of(read.value, &read.rows)).collect();
            let own = match (&node.op, bound.leaf(value)) {
                (Op::Leaf(Leaf::Argument(_)), _) => {
                    kept.argument(value, supplies.next().ok_or_else(|| error!(Internal, "{value} is not supplied"))?)
                }
                (_, Some(leaf)) if rows.len() < leaf.rows() => {
                    kept.assembly.supplied(value, leaf.rows_at(rows.iter())?.into(), Residence::Uploaded)
                }
                _ => kept.assembly.operation(value, &operands, attached),
            };
            kept.values.push(vec![(rows, own)]);
        }
        let output = kept.rows_of(bound.program.output(0), &self.wanted);
        kept.assembly.finish(vec![output])
    }
}

/// The whole program, with the values that `supply` gives sources for taken from those.
pub fn with_arguments(bound: &Bound, mut supply: impl FnMut(Value) -> Result<Option<Vec<Source>>>) -> Result<Derived> {
    let (mut kept, mut renamed) =
        (PrunedProgram { assembly: Assembly::new(bound), values: Vec::new() }, Vec::<Value>::new());
    for (value, node) in bound.program.values() {
        let operands: Vec<_> = node.operands().iter().map(|operand| renamed[operand.0]).collect();
        renamed.push(match supply(value)? {
            Some(sources) => kept.argument(value, sources),
            None => kept.assembly.operation(value, &operands, bound.attached(value).clone()),
        });
    }
    kept.assembly.finish(bound.program.outputs().iter().map(|output| renamed[output.0]).collect())
}

struct PrunedProgram<'a> {
    assembly: Assembly<'a>,
    /// For each value of the whole, all the rows that are kept of it, and then each choice among those.
    values: Vec<Vec<(Picks, Value)>>,
}

impl PrunedProgram<'_> {
    fn rows_of(&mut self, value: Value, rows: &Picks) -> Value {
        let known = &mut self.values[value.0];
        let (all, whole) = &known[0];
        if all.len() == rows.len() {
            return *whole;
        }
        if let Some((_, chosen)) = known.iter().find(|(held, _)| held == rows) {
            return *chosen;
        }
        // Always a list, since the tiler then knows how many distinct rows a block reads.
        let from = Picks::List(Arc::new(rows.iter().map(|row| all.place_of(row) as u32).collect()));
        let chosen = self.assembly.take(value, vec![(*whole, Move { from, to: Picks::Run(0..rows.len()) })]);
        known.push((rows.clone(), chosen));
        chosen
    }

    fn argument(&mut self, value: Value, sources: Vec<Source>) -> Value {
        let is_uploaded = matches!(sources[..], [Source { residence: Residence::Uploaded, .. }]);
        let supplied = |own: Source| (self.assembly.supplied(value, own.matrix, own.residence), own.rows);
        let parts: Vec<_> = sources.into_iter().map(supplied).collect();
        if is_uploaded { parts[0].0 } else { self.assembly.take(value, parts) }
    }
}
