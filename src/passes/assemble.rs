//! Builds a bound program from parts of another. Its values keep their kinds of rows, and have fewer of them.

use std::sync::Arc;

use super::access::{Access, Gait, accesses};
use super::bind::{Attached, Bound, Move};
use crate::error::{Result, error};
use crate::ir::{Node, Op, Program, Residence, Value};
use crate::matrix::Matrix;

pub struct Derived {
    pub bound: Bound,
    /// For each value, the one whose rows it holds.
    pub origins: Vec<Value>,
}

pub struct Assembly<'a> {
    whole: &'a Bound,
    program: Program,
    values: Vec<Attached>,
    origins: Vec<Value>,
}

impl<'a> Assembly<'a> {
    pub fn new(whole: &'a Bound) -> Self {
        Self { whole, program: Program::default(), values: Vec::new(), origins: Vec::new() }
    }

    pub(super) fn push(&mut self, origin: Value, node: Node, attached: Attached) -> Value {
        self.program.nodes.push(node);
        self.values.push(attached);
        self.origins.push(origin);
        self.program.last()
    }

    /// Rows of `origin` that another operation gives.
    pub fn stand_in(&mut self, origin: Value, op: Op, attached: Attached) -> Value {
        let Node { rows, width, layer, .. } = &self.whole.program[origin];
        let node = Node { op, epilogue: None, rows: rows.clone(), width: *width, layer: layer.clone() };
        self.push(origin, node, attached)
    }

    /// The operation of `origin`, on other operands.
    pub fn operation(&mut self, origin: Value, operands: &[Value], attached: Attached) -> Value {
        let mut node = self.whole.program[origin].clone();
        node.operands_mut().into_iter().zip(operands).for_each(|(own, operand)| *own = *operand);
        self.push(origin, node, attached)
    }

    pub fn whole_leaf(&mut self, origin: Value) -> Value {
        self.operation(origin, &[], self.whole.attached(origin).clone())
    }

    pub fn supplied(&mut self, origin: Value, rows: Arc<Matrix>, residence: Residence) -> Value {
        self.stand_in(
            origin,
            Op::Supplied(residence),
            Attached { leaf: Some(rows.clone()), ..Attached::of(rows.rows()) },
        )
    }

    /// The moves must fill its rows.
    pub fn take(&mut self, origin: Value, parts: Vec<(Value, Move)>) -> Value {
        let rows = parts.iter().map(|(_, part)| part.to.len()).sum();
        let (parts, moves) = parts.into_iter().unzip();
        self.stand_in(origin, Op::Take(parts), Attached { moves, ..Attached::of(rows) })
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Result<Derived> {
        self.program.listed_outputs = outputs;
        let (whole, bound) = (self.whole, Bound::of_parts(self.program, self.values));
        let is_whole = |value: &Value| bound.rows(*value) == whole.rows(self.origins[value.0]);
        let fits = |value: Value| match &bound.program[value].op {
            // The host moves these rows, and checks as it goes.
            Op::Restore(_) | Op::Send(..) | Op::Receive(_) => true,
            // No pass cuts these, so they are as they were verified.
            Op::Arrange(..) | Op::Park(_) => bound.program[value].operands().iter().all(is_whole),
            Op::SegmentOuter { .. } => {
                let matrices = |bound: &Bound, value| bound.csr(value).ok().map(|csr| csr.rows());
                is_whole(&value)
                    && matrices(&bound, value) == matrices(whole, self.origins[value.0])
                    && stays_in_range(&bound, value)
            }
            _ => stays_in_range(&bound, value),
        };
        match (0..self.origins.len()).map(Value).find(|&value| !fits(value)) {
            Some(value) => Err(error!(Internal, "a part of {} would read out of range", self.origins[value.0])),
            None => Ok(Derived { bound, origins: self.origins }),
        }
    }
}

/// Back ends index without bounds checks. Widths are those of a verified program, so only rows are left to check.
fn stays_in_range(bound: &Bound, value: Value) -> bool {
    let (node, own) = (&bound.program[value], bound.attached(value));
    let gait = Gait::of(&node.op);
    let (targets, sources, edges) = match &own.csr {
        Some(csr) if gait != Gait::Dense => (csr.rows(), csr.columns(), csr.edges()),
        _ => (0, 0, own.rows),
    };
    let operand_fits = |(operand, access): (Value, Access)| {
        let rows = bound.rows(operand);
        operand < value
            && match (access, &node.op) {
                (Access::Own, _) => rows == own.rows,
                (Access::Edges, _) => rows == edges,
                (Access::Sources, _) => rows == sources,
                (Access::Targets, _) => rows == targets,
                (Access::Matrices(depth), _) => rows == targets * depth,
                (Access::Whole, Op::MatMul(a, b)) if operand == *b => rows == bound.program[*a].width,
                (Access::Whole, _) => rows == 1,
                (Access::Table(term), _) => bound
                    .table(value, term)
                    .is_some_and(|table| table.len() == edges && table.iter().all(|&row| (row as usize) < rows)),
                (Access::Part(_), Op::Stack(parts)) => {
                    parts.iter().map(|&part| bound.rows(part)).sum::<usize>() == own.rows
                }
                (Access::Part(part), _) => own.moves.get(part).is_some_and(|Move { from, to }| {
                    from.len() == to.len() && from.are_below(rows) && to.are_below(own.rows)
                }),
            }
    };
    let rows_fit = match gait {
        Gait::Targets => own.rows == targets || matches!(node.op, Op::SegmentOuter { .. }),
        Gait::Clouds => own.clouds.as_ref().is_some_and(|clouds| [targets, sources, clouds.columns()] == [own.rows; 3]),
        _ => own.rows == edges,
    };
    rows_fit && accesses(&bound.program, node).into_iter().all(operand_fits)
}
