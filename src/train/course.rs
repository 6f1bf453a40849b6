//! The circuits of a run, on one device or split over several, with the examples that they pass over.

use std::sync::Arc;

use super::Training;
use super::circuit::{Circuit, Data, Observer};
use super::examples::Examples;
use super::feed::Feed;
use super::routine::Choices;
use super::scoring::Marked;
use super::stepper::Stepper;
use super::update::rates;
use super::workspace::Workspace;
use crate::error::{Result, error};
use crate::graph::Split;
use crate::matrix::Matrix;
use crate::nn::{Learning, Model};

pub struct Course {
    pub data: Data,
    pub steps: Circuit,
    pub validation: Option<Circuit>,
}

/// Counts the steps, and sums their losses.
pub struct Stepping<'a> {
    training: &'a Training,
    pub steps: u64,
    pub losses: f64,
    pub examples: usize,
    /// The batches of the epoch whose steps have ended.
    pub batches: usize,
}

/// How far an epoch had come when it was interrupted. The next call goes on from there.
#[derive(Clone, Copy, Default)]
pub struct PartialEpoch {
    pub batches: usize,
    pub losses: f64,
    pub examples: usize,
    pub ms: f64,
    /// Whether only the validation is left.
    pub is_trained: bool,
}

impl<'a> Stepping<'a> {
    pub fn after(steps: u64, training: &'a Training) -> Self {
        Self::resuming(steps, training, PartialEpoch::default())
    }

    /// `steps` includes those of the partial epoch.
    pub fn resuming(steps: u64, training: &'a Training, partial: PartialEpoch) -> Self {
        Self { training, steps, losses: partial.losses, examples: partial.examples, batches: partial.batches }
    }
}

impl Observer for Stepping<'_> {
    fn before(&mut self, space: &mut Workspace) -> Result<()> {
        self.steps += 1;
        space.begin_step(self.training.seed, self.steps, rates(self.training, self.steps))
    }

    fn after(&mut self, _: &mut Workspace, stepper: &Stepper, truth: &Matrix) -> Result<()> {
        // With saved parts the loss is that of all ranks, though this one may have none of the examples.
        let (loss, examples) = (finite("loss", stepper.output(0)?.row(0)[0].into())?, truth.rows().max(1));
        (self.losses, self.examples) = (self.losses + loss * examples as f64, self.examples + examples);
        self.batches += 1;
        Ok(())
    }
}

pub fn finite(name: &str, value: f64) -> Result<f64> {
    if value.is_finite() { Ok(value) } else { Err(error!(Numeric, "the {name} is {value}")) }
}

impl Course {
    /// Also gives what the layers left.
    pub fn new(
        space: &mut Workspace,
        (model, examples): (&Model, &Arc<Examples>),
        (training, updates): (&Training, bool),
        choices: &[Choices; 2],
    ) -> Result<(Self, Learning)> {
        let feed = Feed::new(space, model, (examples, &examples.parts[0]), &training.batches)?;
        let data = Data { feed, examples: examples.clone() };
        let (steps, learning) = Circuit::training(space, model, &data, (training, updates), &choices[0])?;
        let validation = (examples.counts[1] > 0).then(|| Circuit::validation(space, model, &data, &choices[1]));
        Ok((Self { validation: validation.transpose()?, data, steps }, learning))
    }

    pub fn train(&mut self, space: &mut Workspace, epoch: usize, stepping: &mut Stepping) -> Result<()> {
        let done = stepping.batches;
        let chunks = || self.data.examples.chunks(Split::Train, epoch).into_iter().enumerate().skip(done).collect();
        self.steps.pass(space, (&self.data, epoch), chunks, stepping)
    }

    /// Takes every so-manyth batch, from this one on.
    pub fn validate(&mut self, space: &mut Workspace, [first, stride]: [usize; 2]) -> Result<Marked> {
        let (examples, is_limited) = (&self.data.examples, space.options.memory_limit.is_some());
        let mut marked = Marked::new(examples.loss);
        let has_none = first > 0 && examples.is_constant(Split::Validation);
        let Some(circuit) = self.validation.as_mut().filter(|_| !has_none) else { return Ok(marked) };
        if is_limited {
            self.steps.routine.steppers.release();
        }
        let chunks =
            || examples.chunks(Split::Validation, 0).into_iter().enumerate().skip(first).step_by(stride).collect();
        circuit.pass(space, (&self.data, 0), chunks, &mut marked)?;
        if is_limited {
            circuit.routine.steppers.release();
        }
        Ok(marked)
    }

    pub fn choices(&self) -> [Choices; 2] {
        [Some(&self.steps), self.validation.as_ref()]
            .map(|own| own.map(|own| own.routine.choices()).unwrap_or_default())
    }

    /// Frees the steps' memory. Gives what stays on the device, and the most that has been there.
    pub fn release(&mut self, space: &Workspace) -> [u64; 2] {
        // Each of several devices counts its copies of the states itself.
        let states = if space.device.team().is_some() { 0 } else { space.states.bytes() };
        let resident = states + self.data.feed.as_ref().map_or(0, |feed| feed.store.bytes);
        let peaks = [Some(&mut self.steps), self.validation.as_mut()].into_iter().flatten().map(|circuit| {
            circuit.routine.steppers.release();
            circuit.routine.steppers.peak_bytes
        });
        let is_limited = space.options.memory_limit.is_some();
        [resident, resident + if is_limited { peaks.max().unwrap_or(0) } else { peaks.sum() }]
    }
}
