//! One device's copy of the model, in sampled training on several.

use std::sync::Arc;

use super::Training;
use super::circuit::Observer;
use super::compiled::{Compiled, Work};
use super::course::{Course, Stepping, finite};
use super::examples::Examples;
use super::stepper::Stepper;
use super::update::update;
use super::workspace::{Workspace, every};
use crate::device::Device;
use crate::dist::{Conference, Sparse, Tally, gradient_words};
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Op, Program, Rows, Slot};
use crate::matrix::Matrix;
use crate::nn::{Learning, Model};

pub struct Replica {
    pub member: usize,
    pub space: Workspace,
    pub course: Course,
    optimizer: Optimizer,
}

/// The update on its own, from gradients that the host writes.
struct Optimizer {
    parameters: Vec<Arc<str>>,
    residuals: Vec<Sparse>,
    compiled: Compiled,
    work: Arc<Work>,
    stepper: Stepper,
}

/// What one member does in an epoch.
pub struct Shift<'a> {
    pub training: &'a Training,
    pub conference: &'a Conference,
    /// Of every member.
    pub shares: &'a [f64],
    pub epoch: usize,
    pub steps_before: u64,
    /// For each step its own examples, and their share of the batch.
    pub batches: Vec<(Vec<u32>, f64)>,
}

#[derive(Default)]
pub struct Outcome {
    /// Each times its batch's size.
    pub losses: f64,
    pub tally: Tally,
    /// Its states at the end, which are every member's but for rounding.
    pub words: Vec<u32>,
}

struct Reducing<'a> {
    shift: &'a Shift<'a>,
    member: usize,
    stepping: Stepping<'a>,
    optimizer: &'a mut Optimizer,
    outcome: Outcome,
}

impl Optimizer {
    fn new(space: &mut Workspace, training: &Training, parameters: &[Arc<str>]) -> Result<Self> {
        let (mut program, mut carried) = (Program::default(), Vec::new());
        for name in parameters {
            let form = &space.forms[&Slot::Parameter(name.clone())];
            let slots = [Slot::Parameter(name.clone()), Slot::Gradient(name.clone())];
            let states = slots.map(|slot| program.push(Op::State(slot), Rows::Fixed(form.rows), form.width));
            for (slot, next) in update(&mut program, training, name, states) {
                carried.push(slot);
                program.listed_outputs.push(next);
            }
        }
        let (graph, mut stepper) = (Graph::from_edges(0, [])?, Stepper::new(&space.device, &space.options));
        let compiled =
            Compiled::new(&space.device, &space.options, program, &graph, &|all, _| Ok((all, carried.clone())))?;
        space.provide(&Learning::default(), &compiled)?;
        let work = Arc::new(compiled.first_work(&graph, None)?);
        stepper.configure(&work, None)?;
        let residuals = vec![Sparse::default(); parameters.len()];
        Ok(Self { parameters: parameters.to_vec(), residuals, compiled, work, stepper })
    }

    fn apply(&mut self, space: &mut Workspace, gradients: Vec<Matrix>) -> Result<()> {
        for (name, gradient) in self.parameters.iter().zip(gradients) {
            space.states.set(&Slot::Gradient(name.clone()), gradient)?;
        }
        self.stepper.run(&self.compiled, &self.work, &mut space.states, 0)
    }
}

impl Reducing<'_> {
    fn count(&mut self, predicted_words: usize, words: usize) {
        let (conference, tally) = (self.shift.conference, &mut self.outcome.tally);
        tally.sent += conference.bytes(words);
        tally.gradient += conference.bytes(words);
        tally.predicted += conference.bytes(predicted_words) as f64;
    }

    /// Replaces each gradient by the sum of all members', each times its share of the batch.
    fn all_reduce(&mut self, gradients: &mut [Matrix], share: f64, kept: f64) -> Result<()> {
        let (mut words, mut ends) = (Vec::new(), vec![0]);
        for (gradient, residual) in gradients.iter_mut().zip(&mut self.optimizer.residuals) {
            residual.encode(gradient, gradient.rows(), (share as f32, kept), &mut words);
            gradient.padded_mut().fill(0.0);
            ends.push(words.len());
        }
        self.count(gradients.iter().map(|own| gradient_words(own.rows() * own.width(), kept)).sum(), words.len());
        self.shift.conference.share(self.member, &words, |_, words| {
            gradients.iter_mut().zip(ends.windows(2)).for_each(|(sum, at)| Sparse::add(&words[at[0]..at[1]], sum));
        })
    }

    fn average(&mut self, space: &mut Workspace, differs: fn(&Slot) -> bool) -> Result<()> {
        let (own, shares) = (space.words(differs)?, self.shift.shares);
        if own.is_empty() {
            return Ok(());
        }
        let (mut sums, total) = (vec![0.0; own.len()], shares.iter().sum::<f64>());
        let forms = space.forms.iter().filter(|(slot, _)| differs(slot));
        self.count(forms.map(|(_, form)| form.rows * form.width).sum(), own.len());
        self.shift.conference.share(self.member, &own, |member, words| {
            let values = words.iter().map(|&word| f64::from(f32::from_bits(word)));
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += shares[member] * value);
        })?;
        space.set_words(differs, &Vec::from_iter(sums.iter().map(|sum| ((sum / total) as f32).to_bits())))
    }
}

impl Observer for Reducing<'_> {
    fn before(&mut self, space: &mut Workspace) -> Result<()> {
        self.stepping.before(space)
    }

    fn after(&mut self, space: &mut Workspace, stepper: &Stepper, _: &Matrix) -> Result<()> {
        let (done, sharing) = ((self.stepping.steps - self.shift.steps_before) as usize, space.options.sharing.clone());
        let (examples, share) = &self.shift.batches[done - 1];
        let loss = finite("loss", stepper.output(0)?.row(0)[0].into())?;
        self.outcome.losses += if *share > 0.0 { loss * examples.len() as f64 } else { 0.0 };
        let gradients = (1..=self.optimizer.parameters.len()).map(|position| stepper.output(position));
        let mut gradients = gradients.collect::<Result<Vec<_>>>()?;
        if sharing.local_steps == 1 {
            self.all_reduce(&mut gradients, *share, sharing.gradient_share)?;
        }
        if sharing.local_steps == 1 || *share > 0.0 {
            self.optimizer.apply(space, gradients)?;
        }
        match (sharing.local_steps, done == self.shift.batches.len()) {
            (1, true) => self.average(space, |slot| matches!(slot, Slot::Statistic(_))),
            (1, false) => Ok(()),
            (steps, is_last) if is_last || done.is_multiple_of(steps) => self.average(space, every),
            _ => Ok(()),
        }
    }
}

/// Takes steps that change no weight.
struct Rehearsing;

impl Observer for Rehearsing {
    fn before(&mut self, _: &mut Workspace) -> Result<()> {
        Ok(())
    }

    fn after(&mut self, _: &mut Workspace, _: &Stepper, _: &Matrix) -> Result<()> {
        Ok(())
    }
}

fn numbered(batches: &[(Vec<u32>, f64)]) -> Vec<(usize, Vec<u32>)> {
    batches.iter().map(|(examples, _)| examples.clone()).enumerate().collect()
}

impl Replica {
    pub fn new(
        (member, device): (usize, &Device),
        (model, examples): (&Model, &Arc<Examples>),
        training: &Training,
    ) -> Result<(Self, Learning)> {
        let mut space = Workspace::new(device, &training.options)?;
        let (course, learning) = Course::new(&mut space, (model, examples), (training, false), &Default::default())?;
        let optimizer = Optimizer::new(&mut space, training, &course.steps.parameters)?;
        Ok((Self { member, space, course, optimizer }, learning))
    }

    pub fn work(&mut self, shift: &Shift) -> Result<Outcome> {
        let (stepping, outcome) = (Stepping::after(shift.steps_before, shift.training), Outcome::default());
        let mut reducing = Reducing { shift, member: self.member, stepping, optimizer: &mut self.optimizer, outcome };
        let Course { steps, data, .. } = &mut self.course;
        steps.pass(&mut self.space, (data, shift.epoch), || numbered(&shift.batches), &mut reducing)?;
        Ok(Outcome { words: self.space.words(every)?, ..reducing.outcome })
    }

    pub fn rehearse(&mut self, batches: &[(Vec<u32>, f64)]) -> Result<()> {
        let Course { steps, data, .. } = &mut self.course;
        steps.pass(&mut self.space, (data, 0), || numbered(batches), &mut Rehearsing)?;
        steps.routine.steppers.reads = Default::default();
        Ok(())
    }
}
