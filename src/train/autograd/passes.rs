//! The programs of a forward and a backward pass that the caller's own loss lies between.
//!
//! The model's outputs and its next statistics are sent, in that order. Then the program receives the gradient of each
//! output that the loss uses, under that output's number, and its own outputs are the gradients that follow.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::error::Result;
use crate::ir::{Expr, Leaf, Op, Program, Rows, Slot, Transfer, Value};
use crate::nn::Learning;
use crate::passes::pull_back;
use crate::train::program::{Extended, Objective};

/// Something that an [`Autograd`](crate::Autograd) takes or gives a gradient for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Variable {
    /// A parameter, by its name. Its gradient has its shape.
    Weight(String),
    /// A field of the graph, by the name that it is stored under.
    Input(String),
    /// The gradient that was given for the output with this number.
    Upstream(usize),
}

/// All that a pass's program depends on, beside the graph's fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Form {
    pub is_training: bool,
    pub wanted: BTreeSet<Variable>,
    /// The outputs that have no gradient from the loss.
    pub unused: BTreeSet<usize>,
    /// If there are any, the pass goes on to the gradients of these variables' gradients.
    pub twice: BTreeSet<Variable>,
}

/// What a program exchanges and gives.
#[derive(Default)]
pub struct Layout {
    /// The rows of the model's outputs.
    pub outputs: Vec<Rows>,
    /// What each exchange that follows those of the outputs receives a gradient for, in a second pass.
    pub second: Vec<(Variable, Rows)>,
    /// What each of the program's first outputs is the gradient by.
    pub gradients: Vec<(Variable, Rows)>,
}

pub struct Passes<'a, const HAS_GRADIENTS: bool> {
    pub form: &'a Form,
    pub layout: RefCell<Layout>,
}

fn receive(program: &mut Program, exchange: usize, like: Value) -> Value {
    program.push_like(like, Op::Transfer(Transfer::Receive(exchange)))
}

impl Form {
    /// The variable that `op` is, if its gradient is wanted. `outputs` is their number.
    fn variable(&self, op: &Op, outputs: usize) -> Option<Variable> {
        match op {
            Op::Leaf(Leaf::State(Slot::Parameter(name))) => Some(Variable::Weight(name.to_string())),
            Op::Leaf(Leaf::Input(name)) => Some(Variable::Input(name.clone())),
            &Op::Transfer(Transfer::Receive(output)) => {
                return (output < outputs).then_some(Variable::Upstream(output));
            }
            _ => None,
        }
        .filter(|own| self.wanted.contains(own))
    }
}

impl<const HAS_GRADIENTS: bool> Objective for Passes<'_, HAS_GRADIENTS> {
    const HAS_GRADIENTS: bool = HAS_GRADIENTS;

    fn outputs(&self, program: Program, learning: &Learning) -> Program {
        let outputs = Vec::from_iter(program.outputs().into_iter().chain(learning.updates.values().copied()));
        program.keeping(&outputs)
    }

    fn backward(&self, mut program: Program, learning: &Learning, _: bool) -> Result<Extended> {
        let (sent, form, mut layout) = (program.outputs(), self.form, self.layout.borrow_mut());
        let outputs = &sent[..sent.len() - learning.updates.len()];
        let variable = |op: &Op| form.variable(op, outputs.len());
        layout.outputs = outputs.iter().map(|&own| program[own].rows.clone()).collect();
        program.layer = "outputs".into();
        let mut send = |(exchange, &value): (usize, &Value)| {
            program.push(Op::Transfer(Transfer::Send(exchange, vec![value])), Rows::Fixed(0), program[value].width)
        };
        // As outputs they are kept, though nothing reads them.
        let sends = Vec::from_iter(sent.iter().enumerate().map(&mut send));

        let used = outputs.iter().enumerate().filter(|(at, _)| HAS_GRADIENTS && !form.unused.contains(at));
        let seeds = Vec::from_iter(used.map(|(at, &output)| (output, receive(&mut program, at, output))));
        let is_first = |_, op: &Op| {
            variable(op).is_some_and(|own| op.is_leaf() && (form.twice.is_empty() || form.twice.contains(&own)))
        };
        let mut found = pull_back(&mut program, &seeds, is_first, !form.twice.is_empty())?;
        if !form.twice.is_empty() {
            let mut seeds = Vec::new();
            for (leaf, gradient) in found {
                layout.second.extend(variable(&program[leaf].op).map(|own| (own, program[leaf].rows.clone())));
                seeds.push((gradient, receive(&mut program, outputs.len() + seeds.len(), gradient)));
            }
            found = pull_back(&mut program, &seeds, |_, op| variable(op).is_some(), true)?;
        }
        let mut kept = Vec::new();
        for (leaf, gradient) in found {
            layout.gradients.extend(variable(&program[leaf].op).map(|own| (own, program[leaf].rows.clone())));
            kept.push(program.map(gradient, &[], Expr::Operand(0)));
        }
        Ok(Extended { program: program.keeping(&[kept, sends].concat()), carried: Vec::new() })
    }
}
