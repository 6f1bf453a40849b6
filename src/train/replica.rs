//! One copy of the model in training: a loader, two compiled steps and a state.

use std::sync::Arc;

use super::Training;
use super::examples::Examples;
use super::loader::{Chunk, Features, Loaded, Loader};
use super::program::{Evaluate, Objective, Train};
use super::scoring::Predictions;
use super::state::TrainState;
use super::step::{Blueprint, Choices, Step};
use super::update::rates;
use crate::device::Device;
use crate::error::{ErrorKind, Result, error};
use crate::gpu::RunQueue;
use crate::graph::Split;
use crate::nn::{Learning, Model};
use crate::passes::split::Transport;

pub struct Replica {
    pub loader: Loader,
    pub train: Step,
    /// Set if there are examples to validate on.
    eval: Option<Step>,
    pub state: TrainState,
    /// The states and running statistics that the layers registered.
    pub learning: Learning,
    /// It is empty between calls, and is kept for its buffer.
    queue: RunQueue,
}

/// How far an epoch has come. After an interrupt the next call goes on from there.
#[derive(Clone, Copy, Default)]
pub struct EpochProgress {
    /// The batches whose steps have ended.
    pub batches: usize,
    pub examples: usize,
    /// The sum of those examples' losses.
    pub losses: f64,
    pub ms: f64,
    /// Whether only the validation is left.
    pub is_trained: bool,
}

/// Bytes of a device's memory.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    /// What stays there between steps.
    pub resident: u64,
    pub peak: u64,
}

/// A replica with a batch that is ready for its training step.
pub struct Turn<'a> {
    pub state: &'a mut TrainState,
    pub loaded: &'a Loaded,
    /// The epochs before this batch's.
    epochs_done: usize,
    step: &'a mut Step,
    features: Option<&'a Features>,
}

impl Turn<'_> {
    /// Takes the run's step with this number, the first being 1. Returns the loss.
    pub fn step(&mut self, training: &Training, number: u64, transport: Option<&mut dyn Transport>) -> Result<f64> {
        self.state.begin_step(training.seed, number, rates(training, self.epochs_done, number))?;
        self.finish_step(transport)
    }

    /// As [`Self::step`]. Returns `None` if the step was only submitted, and `queue` will give its loss.
    fn step_or_enqueue(&mut self, training: &Training, number: u64, queue: &mut RunQueue) -> Result<Option<f64>> {
        self.state.begin_step(training.seed, number, rates(training, self.epochs_done, number))?;
        match self.step.enqueue(&self.loaded.batch, self.state, self.features, queue)? {
            true => Ok(None),
            false => self.finish_step(None).map(Some),
        }
    }

    fn finish_step(&mut self, transport: Option<&mut dyn Transport>) -> Result<f64> {
        self.step.run(&self.loaded.batch, self.state, self.features, transport)?;
        self.step.with_output(0, |loss| finite("loss", loss.row(0)[0].into()))
    }
}

/// Counts steps as their losses arrive.
struct Tally<'a> {
    steps: &'a mut u64,
    progress: &'a mut EpochProgress,
    queue: RunQueue,
    /// The examples of each step in the queue.
    queued: Vec<usize>,
}

impl Tally<'_> {
    fn count(&mut self, loss: Result<f64>, examples: usize) -> Result<()> {
        // An interrupted step has changed nothing. One that failed is counted, so that the error names it.
        *self.steps += u64::from(!loss.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Interrupted));
        self.progress.losses += loss? * examples as f64;
        self.progress.examples += examples;
        self.progress.batches += 1;
        Ok(())
    }

    fn count_queued(&mut self) -> Result<()> {
        let mut queued = self.queue.collect().into_iter().zip(std::mem::take(&mut self.queued));
        queued.try_for_each(|(loss, examples)| self.count(loss.and_then(|loss| finite("loss", loss.into())), examples))
    }
}

pub fn finite(name: &str, value: f64) -> Result<f64> {
    if value.is_finite() { Ok(value) } else { Err(error!(Numeric, "the {name} is {value}")) }
}

/// A step is always made for the first batch of the first epoch, so that a resumed run has the same programs.
fn step_for(
    split: Split,
    objective: &impl Objective,
    loader: &mut Loader,
    state: &mut TrainState,
    training: &Training,
    choices: &[Choices; 2],
) -> Result<(Step, Learning)> {
    let first = loader.chunks(split, 0).next().ok_or_else(|| error!(Internal, "there is no batch"))?;
    let ((graph, truth), is_training) = (loader.batch(split, 0, &first)?, split == Split::Train);
    let blueprint = Blueprint {
        model: &loader.model,
        learning: Learning { is_training, ..Learning::default() },
        graph: &graph,
        features: loader.features.as_ref(),
        choices: &choices[split as usize],
        tuning: training.tuning.filter(|_| is_training),
    };
    let (step, learning, batch) = Step::new(state, objective, blueprint)?;
    loader.constant[split as usize] = loader.examples.is_constant(split).then_some(Loaded { number: 0, batch, truth });
    Ok((step, learning))
}

impl Replica {
    /// `choices` are for training and for validation.
    pub fn new(
        device: &Device,
        model: &Model,
        examples: &Arc<Examples>,
        training: &Training,
        choices: &[Choices; 2],
        all_reduces: bool,
    ) -> Result<Self> {
        let suited = device.local("").ok().map(|own| training.batches.suited(own).map(Device::one)).transpose()?;
        let mut state = TrainState::new(suited.as_ref().unwrap_or(device), &training.options)?;
        let features = Features::new(&state, model, examples, &examples.parts[0], &training.batches)?;
        let mut loader = Loader { model: model.clone(), examples: examples.clone(), features, constant: [None, None] };
        let objective = Train { examples, training, all_reduces };
        let (train, learning) = step_for(Split::Train, &objective, &mut loader, &mut state, training, choices)?;
        let eval = (examples.counts[1] > 0)
            .then(|| step_for(Split::Validation, &Evaluate(examples), &mut loader, &mut state, training, choices));
        Ok(Self {
            eval: eval.transpose()?.map(|(step, _)| step),
            loader,
            train,
            state,
            learning,
            queue: RunQueue::default(),
        })
    }

    /// Calls `each` with every batch that `chunks` returns.
    pub fn for_each(
        &mut self,
        epoch: usize,
        chunks: impl FnOnce(&Loader) -> Vec<Chunk>,
        mut each: impl FnMut(Turn) -> Result<()> + Send,
    ) -> Result<()> {
        let Self { loader, train: step, state, .. } = self;
        let (loader, features) = (&*loader, loader.features.as_ref());
        loader.for_each(
            Split::Train,
            epoch,
            &step.first_program(),
            || chunks(loader),
            |loaded| each(Turn { state, loaded, epochs_done: epoch, step, features }),
        )
    }

    /// Takes the steps that are left of an epoch. `steps` counts those of the run.
    pub fn train(
        &mut self,
        training: &Training,
        epoch: usize,
        steps: &mut u64,
        progress: &mut EpochProgress,
    ) -> Result<()> {
        let (done, queue) = (progress.batches, std::mem::take(&mut self.queue));
        let mut tally = Tally { steps, progress, queue, queued: Vec::new() };
        let outcome = self.for_each(
            epoch,
            |loader| loader.chunks(Split::Train, epoch).skip(done).collect(),
            |mut turn| {
                // With saved parts the loss is that of all ranks, though this one may have none of the examples.
                let (examples, number) =
                    (turn.loaded.truth.rows().max(1), *tally.steps + tally.queued.len() as u64 + 1);
                match turn.step_or_enqueue(training, number, &mut tally.queue).transpose() {
                    Some(loss) => tally.count_queued().and_then(|()| tally.count(loss, examples))?,
                    None => tally.queued.push(examples),
                }
                Ok(())
            },
        );
        let outcome = tally.count_queued().and(outcome);
        self.queue = tally.queue;
        outcome
    }

    /// Evaluates every `stride`-th batch, starting at `first`.
    pub fn validate(&mut self, first: usize, stride: usize) -> Result<Predictions> {
        let Self { loader, train, eval, state, .. } = self;
        let (mut predictions, is_limited) =
            (Predictions::new(&loader.examples.criterion), state.options.runtime.memory_limit.is_some());
        let has_none = first > 0 && loader.examples.is_constant(Split::Validation);
        let Some(eval) = eval.as_mut().filter(|_| !has_none) else { return Ok(predictions) };
        if is_limited {
            train.release();
        }
        let chunks = || loader.chunks(Split::Validation, 0).skip(first).step_by(stride).collect();
        let outcome =
            loader.for_each(Split::Validation, 0, &eval.first_program(), chunks, |Loaded { batch, truth, .. }| {
                eval.run(batch, state, loader.features.as_ref(), None)?;
                eval.with_output(0, |scores| {
                    predictions.extend(scores, truth, |score| score);
                    Ok(())
                })
            });
        if is_limited {
            eval.release();
        }
        outcome.map(|()| predictions)
    }

    pub fn choices(&self) -> [Choices; 2] {
        [self.train.choices(), self.eval.as_ref().map(Step::choices).unwrap_or_default()]
    }

    /// Frees the steps' memory.
    pub fn release(&mut self) -> Footprint {
        let resident =
            self.state.resident_bytes() + self.loader.features.as_ref().map_or(0, |features| features.cache.bytes);
        let peaks = [Some(&mut self.train), self.eval.as_mut()].into_iter().flatten().map(|step| {
            step.release();
            step.peak_bytes
        });
        let is_limited = self.state.options.runtime.memory_limit.is_some();
        Footprint { resident, peak: resident + if is_limited { peaks.max().unwrap_or(0) } else { peaks.sum() } }
    }
}
