//! Builds a bound program from parts of another. Its values keep their kinds of rows, and have fewer of them.

use std::ops::Range;
use std::sync::Arc;

use super::bind::{Attached, Bound, Move};
use crate::error::{Result, error};
use crate::graph::Picks;
use crate::ir::{Access, Arrangement, IterationDomain, Leaf, Node, Op, Program, Residence, Transfer, Value};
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

    /// Adds `op`, which yields rows of `origin`.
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
            Op::Leaf(Leaf::Supplied(residence)),
            Attached { leaf: Some(rows.clone()), ..Attached::of(rows.rows()) },
        )
    }

    /// The moves must fill its rows.
    pub fn take(&mut self, origin: Value, parts: Vec<(Value, Move)>) -> Value {
        let rows = parts.iter().map(|(_, part)| part.to.len()).sum();
        let (parts, moves) = parts.into_iter().unzip();
        self.stand_in(origin, Op::Take(parts), Attached { moves, ..Attached::of(rows) })
    }

    /// The rows `rows` of `held`, which is offloaded, received or a state.
    pub fn reload(&mut self, origin: Value, held: Value, rows: Range<usize>) -> Value {
        let count = rows.len();
        let moves = vec![Move { from: Picks::Run(rows), to: Picks::Run(0..count) }];
        self.stand_in(origin, Op::Transfer(Transfer::Reload(held)), Attached { moves, ..Attached::of(count) })
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.program[value]
    }

    pub fn rows(&self, value: Value) -> usize {
        self.values[value.0].rows
    }

    pub fn finish(mut self, outputs: Vec<Value>) -> Result<Derived> {
        self.program.listed_outputs = outputs;
        let bound = Bound::of_parts(self.program, self.values);
        match (0..self.origins.len()).map(Value).find(|&value| !stays_in_range(&bound, value)) {
            Some(value) => Err(error!(Internal, "a part of {} would read out of range", self.origins[value.0])),
            None => Ok(Derived { bound, origins: self.origins }),
        }
    }
}

/// Back ends index without bounds checks. Widths are those of a verified program, so only rows are left to check.
fn stays_in_range(bound: &Bound, value: Value) -> bool {
    let (program, node, own) = (&bound.program, &bound.program[value], bound.attached(value));
    let (domain, elements) = (node.op.domain(), |value: Value| bound.rows(value) * program[value].width);
    let (targets, sources, edges) = match &own.csr {
        Some(csr) if domain != IterationDomain::Rows => (csr.rows(), csr.columns(), csr.edges()),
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
                (Access::Matrices, _) => rows == targets * program.matrix_height(node),
                (Access::Whole, Op::MatMul(x, weights)) if operand == *weights => rows == program[*x].width,
                (Access::Whole, Op::Arrange(Arrangement(order), _)) => {
                    (order.rows(), order.columns()) == (elements(value), elements(operand))
                }
                // Its kernels cut each span to the rows that there are.
                (Access::Whole, Op::AllPairs { .. }) => true,
                (Access::Whole, _) => rows == 1,
                (Access::Table(term), _) => bound
                    .table(value, term)
                    .is_some_and(|table| table.len() == edges && table.iter().all(|&row| (row as usize) < rows)),
                (Access::Part(_), Op::Stack(parts)) => {
                    parts.iter().map(|&part| bound.rows(part)).sum::<usize>() == own.rows
                }
                // These move whole values.
                (Access::Part(_), Op::Transfer(Transfer::Offload(_) | Transfer::Send(..))) => true,
                (Access::Part(part), _) => own.moves.get(part).is_some_and(|Move { from, to }| {
                    from.len() == to.len() && from.are_below(rows) && to.are_below(own.rows)
                }),
            }
    };
    let rows_fit = match domain {
        IterationDomain::Targets => own.rows == targets,
        IterationDomain::Matrices => own.rows == targets * program.matrix_height(node),
        IterationDomain::Clouds => {
            own.clouds.as_ref().is_some_and(|clouds| [targets, sources, clouds.columns()] == [own.rows; 3])
        }
        IterationDomain::Rows | IterationDomain::Edges | IterationDomain::EdgesByTarget => own.rows == edges,
        IterationDomain::Whole => true,
    };
    rows_fit && program.accesses(node).into_iter().all(operand_fits)
}
