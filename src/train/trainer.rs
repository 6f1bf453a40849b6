//! A run of training, epoch by epoch.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use web_time::Instant;

use super::checkpoint::{Checkpoint, Identity, Progress};
use super::examples::Examples;
use super::record::Record;
use super::replica::{EpochProgress, Footprint, finite};
use super::report::{Assessment, assess};
use super::saving::{RecoverySnapshot, Saving};
use super::split::Splitter;
use super::stopping::Stopping;
use super::supervision::edges_to_learn;
use super::workers::Workers;
use super::{Epoch, Report, Scores, Training, card};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Place, Result, ensure};
use crate::gpu::Trace;
use crate::graph::Graph;
use crate::io::write_atomically;
use crate::nn::{Attachments, Model, TRAINING_KEY, Tensor};
use crate::runtime::Executable;
use crate::session::Session;
use crate::timing::{elapsed_ms, median};
use crate::tune::Meter;

/// Trains a model on a graph. The weights stay on the device until they are asked for.
///
/// ```no_run
/// use wgnn::{Device, Graph, Model, Trainer, Training};
///
/// let graph = Graph::load("cora.npz")?;
/// let model = Model::load_untrained("model.json", &graph, 0)?;
/// let mut trainer = Trainer::new(&Device::auto()?, &model, &graph, Training::new().weight_decay(5e-4))?;
/// while let Some(epoch) = trainer.epoch()? {
///     println!("{}: {}", epoch.number, epoch.loss);
/// }
/// let report = trainer.save("trained.safetensors")?;
/// # Ok::<(), wgnn::Error>(())
/// ```
pub struct Trainer {
    start: Model,
    training: Training,
    examples: Arc<Examples>,
    /// As it was asked for. Of several, the workers may use just one.
    device: Device,
    workers: Workers,
    progress: Progress,
    /// The weights of the best epoch, if the run has patience.
    best: BTreeMap<String, Tensor>,
    saving: Option<Saving>,
    recovery: Option<RecoverySnapshot>,
    meter: Option<Meter>,
    /// The epoch that an interrupt left unfinished.
    partial: EpochProgress,
    /// The user's graph, whose mapped files the examples may have been read from.
    given: Graph,
    /// What stopped the run within an epoch, after which the weights are those of no epoch.
    failure: Option<Error>,
}

/// The files that [`Trainer::save`] writes beside a model.
pub struct Companions {
    /// The model card.
    pub card: PathBuf,
    /// The training curves, which only the feature `plots` writes.
    pub plot: PathBuf,
}

impl Companions {
    /// Those of the model at `path`.
    pub fn of(path: &Path) -> Self {
        Self { card: path.with_extension("card.md"), plot: path.with_extension("curves.svg") }
    }
}

impl Trainer {
    /// Starts from the model's weights, or goes on from the [checkpoint](Training::checkpoint) if that exists.
    pub fn new(device: &Device, model: &Model, graph: &Graph, mut training: Training) -> Result<Self> {
        training.check()?;
        training.links = training.links.map(|asked| edges_to_learn(graph, &asked)).transpose()?;
        device.group().map_or(Ok(()), |group| group.agree_on(model, graph, &training.summary()))?;
        let (model, given) = (&model.with_input_names_of(graph, device.peers())?, graph.clone());
        let graph = &model.matched_labels(&*model.matched(graph)?)?.into_owned();
        let stored = training.checkpoint.as_deref().map(|path| Checkpoint::load(path, device.peers()));
        let stored = stored.transpose()?.flatten();
        let resumed = stored.as_ref().and_then(Checkpoint::random_split);
        let splitter = Splitter { training: &training, record: Record::of(model)?, resumed };
        let examples = Arc::new(Examples::new(model, graph, device.peers(), splitter)?);
        let remedy = examples.withheld.unwrap_or("give a `val_mask`");
        ensure!(
            examples.counts[1] > 0 || training.patience.is_none(),
            "patience needs examples to validate on; {remedy}"
        );
        let identity =
            training.checkpoint.as_ref().map(|_| Identity::of(model, graph, &examples, &training)).transpose()?;
        if let (Some(stored), Some(identity), Some(path)) = (&stored, &identity, &training.checkpoint) {
            stored.expect(identity).in_file(path)?;
        }
        let header = stored.as_ref().map(|stored| &stored.header);
        let choices = header.filter(|header| header.device == device.name()).map(|header| header.choices.clone());
        let mut workers = Workers::new(device, model, &examples, &training, &choices.unwrap_or_default())?;
        if let Some(alone) = workers.faster_alone() {
            drop(workers);
            let (working, mut recovery) = (device.working(), None);
            if alone.is_adapter() && working > 1 {
                let identity = identity.map_or_else(|| Identity::of(model, graph, &examples, &training), Ok)?;
                recovery = Some(RecoverySnapshot {
                    graph: graph.clone(),
                    working,
                    saving: Saving::new(identity, 0),
                    latest: None,
                });
            }
            return Ok(Self { device: device.clone(), recovery, ..Self::new(&alone, model, graph, training)? });
        }
        if let Some(header) = header.filter(|header| header.device != device.name()) {
            log::warn!("the checkpoint is from `{}`, which rounds differently", header.device);
        }
        let (mut progress, best): (Progress, _) = match stored.zip(training.checkpoint.as_deref()) {
            Some((stored, path)) => workers.restore(&training, |state| stored.restore(state).in_file(path))?,
            None => Default::default(),
        };
        progress
            .history
            .iter_mut()
            .enumerate()
            .for_each(|(done, epoch)| epoch.learning_rate = training.rate_after(done));
        let epochs = progress.history.len();
        if epochs > training.epochs {
            log::warn!("the checkpoint already has {epochs} epochs, and {} were asked for", training.epochs);
        }
        if let Some(cause) = examples.withheld {
            log::warn!("there will be no validation or test score, since {cause}");
        }
        let saving = identity.map(|identity| Saving::new(identity, epochs));
        let meter = Meter::find(device.adapter("").ok().map(|adapter| &adapter.gpu.adapter));
        let start = match examples.may_have_class_names() {
            false => model.clone(),
            true => model.with_class_names_of(graph, &examples.rows, examples.width()),
        };
        Ok(Self {
            start,
            training,
            examples,
            device: device.clone(),
            workers,
            progress,
            best,
            saving,
            recovery: None,
            meter,
            partial: EpochProgress::default(),
            given,
            failure: None,
        })
    }

    /// Trains for one more epoch, and validates. It returns `None` once the epochs or the patience have run out.
    ///
    /// A loss that is not finite is an error of the kind [`Numeric`](ErrorKind::Numeric). After that, or a failure of
    /// its only device, only a new trainer can go on, from the checkpoint.
    pub fn epoch(&mut self) -> Result<Option<Epoch>> {
        let done = self.history().len();
        // The device may be lost with the epoch already saved.
        self.outliving_losses(|own| own.history().get(done).cloned().map_or_else(|| own.advance(), |it| Ok(Some(it))))
    }

    /// Runs all the epochs that are left.
    pub fn fit(&mut self) -> Result<()> {
        while self.epoch()?.is_some() {}
        Ok(())
    }

    /// Every epoch so far, with a checkpoint's.
    pub fn history(&self) -> &[Epoch] {
        &self.progress.history
    }

    /// The model with the latest weights, or with [patience](Training::patience) the best.
    pub fn model(&self) -> Result<Model> {
        self.expect_sound()?;
        let learned = if self.best.is_empty() {
            self.workers.state().weights().at(format_args!("step {}", self.progress.steps))?
        } else {
            self.best.clone()
        };
        let mut weights = (*self.start.weights).clone();
        weights.0.retain(|name, _| !self.workers.replica().learning.outdated.contains(name));
        weights.0.extend(learned);
        for (copy, first) in &self.workers.replica().learning.aliases {
            weights.0.get(first).cloned().map(|tensor| weights.0.insert(copy.clone(), tensor));
        }
        let mut model = self.start.with_weights(weights)?;
        if self.progress.steps > 0 {
            let mut metadata = model.attachments.metadata.clone();
            metadata.insert(TRAINING_KEY.to_owned(), self.examples.record.to_json()?);
            model.attachments = Attachments { sample: None, metadata }.into();
        }
        Ok(model)
    }

    /// Scores [`Self::model`] on each part of the examples.
    pub fn report(&mut self) -> Result<Report> {
        self.outliving_losses(|own| own.report_on(&own.model()?))
    }

    /// Writes [`Self::model`] as `NAME.safetensors` and its card as `NAME.card.md`. With the feature `plots`, it also
    /// draws the training curves as `NAME.curves.svg`.
    ///
    /// PyG's `load_state_dict` takes the weights, and [`Model::load`] the whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<Report> {
        if !self.device.is_lead() {
            return self.report();
        }
        let (path, Companions { card: card_path, plot }) = (path.as_ref(), Companions::of(path.as_ref()));
        let (report, model) = self.outliving_losses(|own| {
            let model = own.model()?;
            // The weights first, since they are what took the time.
            model.save(path)?;
            Ok((own.report_on(&model)?, model))
        })?;
        #[cfg(feature = "plots")]
        super::curves::save(&plot, self.history(), report.kept_epoch)?;
        let card = card::write(&model, &self.training, &self.examples, &report, self.history(), &plot);
        write_atomically(&card_path, |out| out.write_all(card.as_bytes())).map(|()| report)
    }

    /// Returns the latest step's trace, and has later steps traced. A step that is split has none.
    pub(crate) fn trace(&mut self) -> Option<&Trace> {
        Some(self.step_executable()?.trace.get_or_insert_default())
    }

    /// That of the training step, unless it is split.
    pub(crate) fn step_executable(&mut self) -> Option<&mut Executable> {
        self.workers.replica_mut().train.executable()
    }

    fn expect_sound(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |cause| Err(self.explained(cause, self.history().len() + 1)))
    }

    fn explained(&self, cause: Error, epoch: usize) -> Error {
        let hint = if cause.kind() == ErrorKind::Numeric { "; a lower learning rate may help" } else { "" };
        let kept = match (&self.saving, &self.training.checkpoint) {
            (Some(Saving { epochs: epochs @ 1.., .. }), Some(path)) => {
                format!("; {} still has epoch {epochs}", path.display())
            }
            _ => String::new(),
        };
        Error::new(cause.kind(), format!("step {} (epoch {epoch}): {cause}{hint}{kept}", self.progress.steps))
    }

    fn kept_epoch(&self) -> usize {
        Stopping::after(self.history(), &self.training).kept_epoch
    }

    fn is_done(&self) -> bool {
        self.history().len() >= self.training.epochs
            || Stopping::after(self.history(), &self.training).is_out_of_patience
    }

    /// If the adapter that trains for several devices is lost, the others catch up with it and do the work.
    fn outliving_losses<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        let done = self.history().len();
        let attempt = |own: &mut Self| {
            while own.history().len() < done && own.advance()?.is_some() {}
            work(own)
        };
        loop {
            let outcome = attempt(self);
            let (Err(cause), device) = (&outcome, &self.device) else { return outcome };
            let Some(recovery) = self.recovery.take_if(|recovery| device.outlives(cause, recovery.working)) else {
                return outcome;
            };
            let mut next = Self::new(device, &self.start, &recovery.graph, self.training.clone())?;
            if let Some(latest) = recovery.latest {
                (next.progress, next.best) = next.workers.restore(&next.training, |state| latest.restore(state))?;
            }
            *self = next;
        }
    }

    fn advance(&mut self) -> Result<Option<Epoch>> {
        self.device.check_process()?;
        self.expect_sound()?;
        if self.is_done() {
            return self.keep_checkpoint().map(|()| None);
        }
        let number = self.progress.history.len() + 1;
        let outcome = match self.run_epoch(number) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => return Err(cause),
            outcome => outcome.map_err(|cause| self.failure.insert(cause).clone()),
        };
        let outcome = outcome.and_then(|epoch| self.keep_checkpoint().map(|()| Some(epoch)));
        outcome.map_err(|cause| self.explained(cause, number))
    }

    /// Takes the steps that are left of the epoch.
    fn run_steps(&mut self, number: usize) -> Result<()> {
        let start = Instant::now();
        let outcome = self.workers.train(&self.training, number - 1, &mut self.progress.steps, &mut self.partial);
        (self.partial.ms, self.partial.is_trained) = (self.partial.ms + elapsed_ms(start), outcome.is_ok());
        self.given.check_files_unchanged().and(outcome)
    }

    fn run_epoch(&mut self, number: usize) -> Result<Epoch> {
        let reading = self.meter.as_ref().and_then(|meter| meter.read().ok());
        if !self.partial.is_trained {
            self.run_steps(number)?;
        }
        let joules = self.meter.as_ref().zip(reading).and_then(|(meter, before)| meter.joules_since(&before).ok());
        let validation = self.validate()?;
        let EpochProgress { losses, examples, ms, .. } = std::mem::take(&mut self.partial);
        let learning_rate = self.training.rate_after(number - 1);
        let mut epoch = Epoch { number, loss: losses / examples as f64, learning_rate, validation, ms, joules };
        // Patience must run out on all ranks at once.
        if let Some(peers) = self.device.peers() {
            epoch = Epoch { learning_rate, ..peers.gather(&epoch)?.swap_remove(0) };
        }
        self.progress.history.push(epoch.clone());
        if self.training.patience.is_some() && self.kept_epoch() == number {
            self.best = self.workers.state().weights().inspect_err(|_| self.progress.history.truncate(number - 1))?;
        }
        Ok(epoch)
    }

    fn validate(&mut self) -> Result<Option<Scores>> {
        let predictions = self.workers.validate(&self.training)?;
        let Some(scores) = predictions.scorer()?.overall() else { return Ok(None) };
        finite("validation loss", scores.loss)?;
        for score in &self.training.monitored {
            let name = score.name();
            ensure!(
                score.of(&scores).is_some(),
                "`{name}` cannot be monitored: the validation examples are of one class"
            );
        }
        Ok(Some(scores))
    }

    fn keep_checkpoint(&mut self) -> Result<()> {
        let (done, is_done) = (self.history().len(), self.is_done());
        let take = |identity: &_| {
            Checkpoint::of(self.workers.state(), identity, &self.progress, &self.best, self.workers.choices())
        };
        if let Some(RecoverySnapshot { saving, latest, .. }) = &mut self.recovery
            && done > saving.epochs
            && saving.is_due()
        {
            let start = Instant::now();
            *latest = Some(take(&saving.identity)?);
            saving.record(done, start);
        }
        let (Some(saving), Some(path)) = (&mut self.saving, &self.training.checkpoint) else { return Ok(()) };
        let is_due = self.training.checkpoint_every.map_or(saving.is_due(), |every| done.is_multiple_of(every));
        if done > saving.epochs && (is_due || is_done) && self.device.is_lead() {
            let start = Instant::now();
            take(&saving.identity)?.save(path)?;
            saving.record(done, start);
        }
        Ok(())
    }

    fn report_on(&mut self, model: &Model) -> Result<Report> {
        let (Footprint { resident, peak: peak_bytes }, mut options) =
            (self.workers.release(), self.workers.state().options.clone());
        (options.runtime.reserved_bytes, options.sharing) = (resident, options.sharing.exact());
        let mut session = Session::with_options(&self.workers.state().device, model, options)?;
        let Assessment { scores: [train, validation, test], by_class, by_degree } =
            assess(&mut session, &self.examples)?;
        let (team, kept_epoch, history) =
            (self.workers.teamwork(&self.device)?, self.kept_epoch(), &self.progress.history);
        let (device, replica) = (self.workers.state().device.name(), self.workers.replica());
        let savings = replica.train.savings();
        Ok(Report {
            device,
            loss: self.examples.criterion.reported_loss(),
            hits_at: self.examples.criterion.hits_at,
            epochs: history.len(),
            kept_epoch,
            epoch_ms: if history.is_empty() {
                0.0
            } else {
                median(&Vec::from_iter(history.iter().map(|epoch| epoch.ms)))
            },
            joules: history.iter().map(|epoch| epoch.joules).sum::<Option<f64>>().filter(|&joules| joules > 0.0),
            peak_bytes,
            offloaded_bytes: savings.offloaded_bytes,
            recomputed: savings.recomputed,
            features: replica.loader.features.as_ref().map(|features| features.cache.traffic(replica.train.reads)),
            team,
            train,
            validation,
            test,
            scores_withheld: self.examples.withheld.map(str::to_owned),
            by_class,
            by_degree,
        })
    }
}

impl std::fmt::Debug for Trainer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trainer")
            .field("device", &self.workers.state().device)
            .field("training", &self.training)
            .finish_non_exhaustive()
    }
}
