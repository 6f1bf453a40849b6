//! Passes of a routine over one part of the examples.

use std::cell::RefCell;
use std::sync::Arc;

use super::Training;
use super::examples::Examples;
use super::feed::Feed;
use super::objective::{Head, chosen_rows, mean_loss};
use super::routine::{Choices, Ready, Recipe, Routine};
use super::scoring::Marked;
use super::stepper::Stepper;
use super::update::update;
use super::workspace::Workspace;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Split};
use crate::ir::{Expr, Op, Program, Slot, Value};
use crate::matrix::Matrix;
use crate::nn::{Learning, Model};
use crate::passes::differentiate;
use crate::process::{interrupt, threads};

/// The examples, and where their features come from.
pub struct Data {
    pub examples: Arc<Examples>,
    pub feed: Option<Feed>,
}

impl Data {
    fn graph(&self) -> &Graph {
        self.feed.as_ref().map_or(&self.examples.graph, |feed| &feed.lent)
    }

    fn scores(&self, program: &mut Program) -> Value {
        let output = self.examples.readout.value(program);
        let (_, scores) = Head::of(program, output, self.examples.loss);
        program.layer = "loss".into();
        chosen_rows(program, scores)
    }
}

pub struct Circuit {
    pub routine: Routine,
    split: Split,
    /// With its right answers, if every pass is this one batch.
    only: Option<(Ready, Arc<Matrix>)>,
    /// If it leaves the update to others, the parameters whose gradients follow the loss.
    pub parameters: Vec<Arc<str>>,
}

/// What happens around each step of a pass.
pub trait Observer: Send {
    fn before(&mut self, space: &mut Workspace) -> Result<()>;
    fn after(&mut self, space: &mut Workspace, stepper: &Stepper, truth: &Matrix) -> Result<()>;
}

impl Circuit {
    /// Its output is the loss, and unless it `updates` the weights, their gradients. Also gives what the layers left.
    pub fn training(
        space: &mut Workspace,
        model: &Model,
        data: &Data,
        (training, updates): (&Training, bool),
        choices: &Choices,
    ) -> Result<(Self, Learning)> {
        let (statistics, parameters) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let finish = |mut program: Program, learning: &Learning| {
            let scores = data.scores(&mut program);
            let loss = mean_loss(&mut program, scores, data.examples.loss, data.examples.weight_of_known.is_some());
            statistics.replace(learning.updates.keys().cloned().collect());
            program.keeping(&Vec::from_iter([loss].into_iter().chain(learning.updates.values().copied())))
        };
        let extend = |mut program: Program, is_plain| {
            let (mut outputs, mut carried) = (program.outputs(), statistics.borrow().clone());
            let leaves =
                differentiate(&mut program, outputs[0], |op| matches!(op, Op::State(Slot::Parameter(_))), is_plain)?;
            ensure!(!leaves.is_empty(), "the output depends on no weight that can be learned");
            for (leaf, gradient) in leaves {
                let Op::State(Slot::Parameter(name)) = program[leaf].op.clone() else { continue };
                if !updates {
                    parameters.borrow_mut().push(name);
                    outputs.insert(parameters.borrow().len(), program.map(gradient, &[], Expr::Operand(0)));
                    continue;
                }
                for (slot, next) in update(&mut program, training, &name, [leaf, gradient]) {
                    carried.push(slot);
                    outputs.push(next);
                }
            }
            Ok((program.keeping(&outputs), carried))
        };
        let learning = Learning { is_training: true, ..Learning::default() };
        let recipe =
            Recipe { model, learning, finish: &finish, extend: Some(&extend), choices, tuning: training.tuning };
        let (circuit, learning) = Self::new(space, &recipe, data, Split::Train)?;
        Ok((Self { parameters: parameters.take(), ..circuit }, learning))
    }

    /// Its output is the scores of a batch's examples.
    pub fn validation(space: &mut Workspace, model: &Model, data: &Data, choices: &Choices) -> Result<Self> {
        let finish = |mut program: Program, _: &Learning| {
            let scores = data.scores(&mut program);
            let copy = program.map(scores, &[], Expr::Operand(0));
            program.keeping(&[copy])
        };
        let recipe =
            Recipe { model, learning: Learning::default(), finish: &finish, extend: None, choices, tuning: None };
        Self::new(space, &recipe, data, Split::Validation).map(|(circuit, _)| circuit)
    }

    /// It is always made for the first batch of the first epoch, so that a resumed run has the same programs.
    fn new(space: &mut Workspace, recipe: &Recipe, data: &Data, split: Split) -> Result<(Self, Learning)> {
        let examples = &data.examples;
        let first =
            examples.batch(data.graph(), &examples.chunks(split, 0)[0], (split == Split::Train).then_some(0), 0)?;
        let (routine, learning, ready) = Routine::new(space, recipe, &first.posed()?, data.feed.as_ref())?;
        let only = examples.is_constant(split).then_some((ready, first.truth));
        Ok((Self { routine, split, only, parameters: Vec::new() }, learning))
    }

    /// Over the batches that `chunks` gives, with their numbers. The next is sampled and gathered while one runs.
    pub fn pass(
        &mut self,
        space: &mut Workspace,
        (data, epoch): (&Data, usize),
        chunks: impl FnOnce() -> Vec<(usize, Vec<u32>)>,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let (Routine { programs, steppers }, feed) = (&mut self.routine, data.feed.as_ref());
        let programs = &*programs;
        let mut step = |(ready, truth): &(Ready, Arc<Matrix>)| {
            interrupt::check()?;
            observer.before(space)?;
            steppers.run(programs, ready, space, feed)?;
            observer.after(space, &steppers.main, truth)
        };
        if let Some(only) = &self.only {
            return step(only);
        }
        let (chunks, epoch) = (chunks(), (self.split == Split::Train).then_some(epoch));
        let prepare = |(number, examples): &(usize, Vec<u32>)| {
            let batch = data.examples.batch(data.graph(), examples, epoch, *number)?;
            Ok((programs.prepare(batch.posed()?, feed)?, batch.truth))
        };
        let Some((first, rest)) = chunks.split_first() else { return Ok(()) };
        let mut current: Result<_> = prepare(first);
        for chunk in rest {
            let batch = current?;
            let (outcome, next) = threads::join(|| step(&batch), || prepare(chunk));
            current = outcome.and(next);
        }
        step(&current?)
    }
}

impl Observer for Marked {
    fn before(&mut self, _: &mut Workspace) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _: &mut Workspace, stepper: &Stepper, truth: &Matrix) -> Result<()> {
        stepper.output(0).map(|scores| self.extend(&scores, truth, |score| score))
    }
}
