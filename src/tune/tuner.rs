//! Tunes a list of tasks within a budget, and stores an entry for each.

use std::sync::Arc;
use web_time::{Duration, Instant};

use super::contest::{Contest, Rules, is_suspect};
use super::journal::Journal;
use super::{Advisor, Calibration, Conditions, Database, Entry, Key, Meter, Objective, Search, Trial, trial_limit};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{Gpu, WGPU_VERSION};
use crate::graph::Csr;
use crate::kernels::{Choice, Task};
use crate::plan::Chooser;
use crate::plan::Lowered;
use crate::timing::{median, rounded, unix_seconds};
use crate::workload::{Recipe, Workload, synthetic_graph};

const SEED: u64 = 1;

/// A task, and the graph to measure it on.
#[derive(Clone)]
pub struct Job {
    pub task: Task,
    /// The graph. If `None`, one is generated from the task's statistics.
    pub csr: Option<Arc<Csr>>,
    /// A generator or a file's name.
    pub graph: String,
}

impl Job {
    /// Returns a job for each of a program's kernels.
    pub(crate) fn all_of(lowered: &Lowered, label: &str) -> Vec<Self> {
        let job = |(value, task)| Self { task, csr: lowered.bound.workload(value).cloned(), graph: label.to_owned() };
        lowered.tasks().into_iter().map(job).collect()
    }

    pub fn workload(&self, seed: u64) -> Result<Workload> {
        let csr = self.csr.clone().map_or_else(|| synthetic_graph(&self.task, seed), Ok)?;
        Workload::new(&Recipe::for_task(&self.task, seed), &csr)
    }
}

#[derive(Default)]
pub struct Tuned {
    pub entries: Vec<Entry>,
    /// Each task that has no entry, and why.
    pub skipped: Vec<String>,
    /// How many searches the budget cut short or did not reach.
    pub unfinished: usize,
    /// The time that went into comparing results with the reference.
    pub checking_ms: f64,
}

/// Reports that a trial is about to begin.
pub struct Event<'a> {
    pub job: usize,
    pub jobs: usize,
    pub task: &'a Task,
    pub trial: usize,
    pub limit: usize,
}

pub struct Tuner<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub database: &'a Database,
    pub calibration: &'a Calibration,
    pub deadline: Option<Instant>,
    pub exhaustive: bool,
    /// With a meter the objective is energy.
    pub meter: Option<&'a Meter>,
}

impl Tuner<'_> {
    /// Jobs that share a bucket are tuned once.
    pub fn run(&self, jobs: &[Job], observe: &mut dyn FnMut(Event)) -> Result<Tuned> {
        let is_first = |&(index, job): &(usize, &Job)| {
            jobs[..index].iter().all(|earlier| Key::of(&earlier.task) != Key::of(&job.task))
        };
        let has_work = |job: &&Job| job.task.operations() > 0.0;
        let jobs: Vec<_> = jobs.iter().enumerate().filter(is_first).map(|(_, job)| job).filter(has_work).collect();
        // Fail early if nothing can be stored.
        self.database.update(&self.gpu.adapter.identity, |_| ())?;

        let (mut tuned, mut journals, mut measured, mut gpu) = (Tuned::default(), Vec::new(), false, self.gpu.clone());
        for (index, job) in jobs.iter().enumerate() {
            let share =
                self.deadline.map(|end| end.saturating_duration_since(Instant::now()) / (jobs.len() - index) as u32);
            // However short the budget, each run measures one task more.
            if measured && share == Some(Duration::ZERO) {
                tuned.skipped.push(format!("{}: the budget ran out", job.task));
                tuned.unfinished += 1;
                continue;
            }
            let mut tell = |trial, limit| {
                measured = true;
                observe(Event { job: index, jobs: jobs.len(), task: &job.task, trial, limit });
            };
            match self.tune(&mut gpu, job, share, &mut tell, &mut tuned.checking_ms) {
                Ok((entry, journal)) => {
                    tuned.unfinished += usize::from(!journal.finished);
                    tuned.entries.push(entry);
                    journals.push(journal);
                }
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory && jobs.len() > 1 => {
                    tuned.skipped.push(format!("{}: {cause}", job.task))
                }
                Err(cause) => return Err(cause),
            }
        }
        // Journals are kept while any search is unfinished, so that the next run resumes it.
        if tuned.unfinished == 0 {
            journals.into_iter().try_for_each(Journal::remove)?;
        }
        Ok(tuned)
    }

    fn objective(&self) -> Objective {
        if self.meter.is_some() { Objective::Energy } else { Objective::Time }
    }

    /// `gpu` is replaced if a candidate loses the device.
    fn tune(
        &self,
        gpu: &mut Arc<Gpu>,
        job: &Job,
        budget: Option<Duration>,
        tell: &mut dyn FnMut(usize, usize),
        checking_ms: &mut f64,
    ) -> Result<(Entry, Journal)> {
        let (start, task, Gpu { adapter, capabilities, .. }) = (Instant::now(), &job.task, &**self.gpu);
        // The advisor is loaded again, so that the model learns from the tasks before this one.
        let advisor = Advisor::load(&adapter.identity, &adapter.driver, capabilities, self.database);
        let choices = Choice::space(task, capabilities);
        let limit = if self.exhaustive { choices.len() + 1 } else { trial_limit(choices.len()) };
        let journal = Journal::open(self.database, gpu, task, self.objective(), limit)?;
        let can_add_nothing = journal.finished || journal.stored && budget == Some(Duration::ZERO);
        if let Some(entry) = advisor.exact_entry(task).filter(|_| can_add_nothing) {
            return Ok((entry.clone(), journal));
        }

        let (default, workload) = (advisor.choose("", task)?.choice, job.workload(SEED)?);
        // A workload that is too large fails alike in every configuration.
        workload.plan(&default, capabilities)?;
        let space: Vec<_> =
            choices.iter().map(|choice| (choice.clone(), advisor.model().predict(task, choice).ms)).collect();
        let (earlier, mut tell) = (journal.trials.clone(), |trial| tell(trial, limit.min(space.len())));
        let suspects = journal.begun.clone();
        let rules = Rules { workload: &workload, calibration: self.calibration, meter: self.meter, start, budget };
        let mut stopwatch = Contest::new(rules, gpu, journal, &mut tell)?;
        let trials = Search { space: &space, default: &default, limit, seed: SEED }.run(&mut stopwatch, earlier);
        *checking_ms += stopwatch.checking_ms;
        if let Some(cause) = stopwatch.fatal.take() {
            if cause.kind() == ErrorKind::Interrupted {
                // The candidate that was running did not cause this failure, so it must not be recorded as a suspect.
                stopwatch.journal.begun = suspects;
                stopwatch.journal.save()?;
            }
            return Err(cause);
        }

        let entry = self.entry(job, &mut stopwatch, &default, space.len(), trials)?;
        self.database.update(&adapter.identity, |file| file.insert(entry.clone()))?;
        let mut journal = stopwatch.journal;
        let tried = entry.trials.iter().filter(|trial| !trial.is_postponed()).count();
        (journal.stored, journal.finished, journal.trials) =
            (true, tried >= limit.min(space.len()), entry.trials.clone());
        journal.begun.retain(|choice| is_suspect(choice, &entry.trials));
        journal.save()?;
        Ok((entry, journal))
    }

    fn entry(
        &self,
        job: &Job,
        stopwatch: &mut Contest,
        default: &Choice,
        space: usize,
        trials: Vec<Trial>,
    ) -> Result<Entry> {
        let winner = trials.iter().find(|trial| trial.rejected.is_none()).ok_or_else(|| {
            let reason = trials.first().and_then(|trial| trial.rejected.as_deref()).unwrap_or_default();
            let kind = if trials.iter().all(Trial::is_postponed) { ErrorKind::OutOfMemory } else { ErrorKind::Device };
            Error::new(kind, format!("no configuration of {} worked; the first: {reason}", job.task))
        })?;
        let mut time_of = |trial: &Trial| match self.objective() {
            Objective::Time => Ok(rounded(median(&trial.samples))),
            Objective::Energy => {
                let samples = (0..5).map(|_| stopwatch.measure(&trial.choice, false, None));
                samples.collect::<Result<Vec<_>>>().map(|samples| rounded(median(&samples)))
            }
        };
        let best_ms = time_of(winner)?;
        let default_ms = trials
            .iter()
            .find(|trial| trial.choice == *default && !trial.samples.is_empty())
            .map(time_of)
            .transpose()?;
        let kernels = trials.iter().filter_map(|trial| trial.choice.definition());
        Ok(Entry {
            key: Key::of(&job.task).to_string(),
            task: job.task.clone(),
            graph: job.graph.clone(),
            seed: SEED,
            objective: self.objective(),
            conditions: Conditions {
                driver: self.gpu.adapter.driver.clone(),
                wgnn: env!("CARGO_PKG_VERSION").to_owned(),
                wgpu: WGPU_VERSION.to_owned(),
                timestamps: stopwatch.uses_timestamps.unwrap_or(self.gpu.has_timestamps()),
                checked_shaders: self.gpu.switches.checked,
                capabilities: self.gpu.capabilities.clone(),
                time: unix_seconds(),
            },
            kernel_hashes: kernels.map(|kernel| (kernel.name.to_owned(), kernel.hash().to_owned())).collect(),
            winner: winner.choice.clone(),
            best_ms,
            default_ms,
            space,
            trials,
        })
    }
}
