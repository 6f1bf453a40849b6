//! The search's view of an adapter. All candidates run in one set of buffers, so a workload is on the device once.

use std::collections::BTreeMap;
use std::sync::Arc;

use web_time::{Duration, Instant};

use super::journal::Journal;
use super::{Calibration, Contestant, DriftProbe, Meter, Stopwatch, Trial};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::Gpu;
use crate::kernels::Choice;
use crate::plan::Plan;
use crate::process::interrupt;
use crate::timing::elapsed_ms;
use crate::workload::Workload;

const STOPPED_TWICE: &str = "the tuner stopped twice while trying it";
/// A run this long needs no warm-up: the first of a candidate, which may compile it, and a later one.
const WARM_FIRST_MS: f64 = 1000.0;
const WARM_AGAIN_MS: f64 = 50.0;
/// About the time of a reading of energy.
const READING_MS: f64 = 1200.0;

/// What a contest is for.
pub struct Rules<'a> {
    pub workload: &'a Workload,
    pub calibration: &'a Calibration,
    /// With a meter the objective is energy.
    pub meter: Option<&'a Meter>,
    pub start: Instant,
    pub budget: Option<Duration>,
}

pub struct Contest<'a> {
    rules: Rules<'a>,
    /// It is replaced if a candidate loses the device.
    gpu: &'a mut Arc<Gpu>,
    tell: &'a mut dyn FnMut(usize),
    /// Of the candidates that may be sampled again.
    plans: BTreeMap<Choice, Arc<Plan>>,
    loaded: Option<(Choice, Contestant)>,
    drift_probe: DriftProbe,
    pace: f64,
    pub uses_timestamps: Option<bool>,
    pub journal: Journal,
    /// The time that went into checking results, beside the runs themselves.
    pub checking_ms: f64,
    /// A failure that is not the candidate's fault, and ends the search.
    pub fatal: Option<Error>,
}

/// Whether `choice` was begun and has not yet been seen to finish.
pub fn is_suspect(choice: &Choice, trials: &[Trial]) -> bool {
    trials.iter().all(|trial| trial.choice != *choice || trial.rejected.as_deref() == Some(STOPPED_TWICE))
}

impl<'a> Contest<'a> {
    pub fn new(
        rules: Rules<'a>,
        gpu: &'a mut Arc<Gpu>,
        journal: Journal,
        tell: &'a mut dyn FnMut(usize),
    ) -> Result<Self> {
        let drift_probe = DriftProbe::new(gpu, rules.calibration)?;
        let (plans, loaded, uses_timestamps, checking_ms, fatal) = Default::default();
        Ok(Self {
            rules,
            gpu,
            tell,
            plans,
            loaded,
            drift_probe,
            pace: 1.0,
            uses_timestamps,
            journal,
            checking_ms,
            fatal,
        })
    }

    /// Opens the device again. A driver may reset the device when a candidate takes too long.
    fn reopen(&mut self) -> Result<()> {
        *self.gpu = Gpu::open(self.gpu.adapter.clone(), self.gpu.switches)?;
        self.drift_probe = DriftProbe::new(self.gpu, self.rules.calibration)?;
        Ok(())
    }

    /// Returns the candidate's cost by `meter`, or else its time. After a failure nothing is loaded.
    pub fn measure(&mut self, choice: &Choice, check: bool, meter: Option<&Meter>) -> Result<f64> {
        let (workload, known) = (self.rules.workload, self.plans.get(choice).cloned());
        let warm_ms = if known.is_some() { WARM_AGAIN_MS } else { WARM_FIRST_MS };
        let plan = known.map_or_else(|| workload.plan(choice, &self.gpu.capabilities).map(Arc::new), Ok)?;
        let (mut contestant, is_warm) = match self.loaded.take() {
            Some((loaded, contestant)) if loaded == *choice => (contestant, true),
            earlier => (Contestant::load(self.gpu, plan.clone(), earlier.map(|own| own.1))?, false),
        };
        let mut checking = |work: &mut dyn FnMut() -> Result<()>| {
            let start = Instant::now();
            let outcome = if check { work() } else { Ok(()) };
            self.checking_ms += elapsed_ms(start);
            outcome
        };
        checking(&mut || contestant.poison())?;
        let first_ms = contestant.milliseconds_by(&mut self.uses_timestamps)?;
        checking(&mut || contestant.check(workload, choice))?;
        let cost = match meter {
            Some(meter) => contestant.millijoules(meter)?,
            None if is_warm && !check || first_ms >= warm_ms => first_ms,
            None => contestant.milliseconds_by(&mut self.uses_timestamps)?,
        };
        self.plans.insert(choice.clone(), plan);
        self.loaded = Some((choice.clone(), contestant));
        Ok(cost)
    }

    fn paced(&mut self, choice: &Choice, check: bool) -> Result<f64> {
        let cost = interrupt::check().and_then(|()| self.measure(choice, check, self.rules.meter))?;
        // Energy does not scale with the pace as time does.
        self.pace = if self.rules.meter.is_some() { 1.0 } else { self.drift_probe.pace()? };
        Ok(cost)
    }

    fn share_of_ms(&self, ms: f64) -> f64 {
        self.rules.budget.map_or(0.0, |budget| ms / (1e3 * budget.as_secs_f64()).max(1e-6))
    }
}

impl Stopwatch for Contest<'_> {
    fn sample(&mut self, choice: &Choice, check: bool) -> Result<f64, String> {
        let cost = self.paced(choice, check).or_else(|cause| match cause.kind() {
            // The buffers that earlier candidates outgrew are free now.
            ErrorKind::OutOfMemory => self.paced(choice, check),
            _ => Err(cause),
        });
        cost.map_err(|cause| {
            if matches!(cause.kind(), ErrorKind::Io | ErrorKind::Interrupted) {
                self.fatal = Some(cause.clone());
            } else if self.gpu.is_lost() {
                self.loaded = None;
                self.fatal = self.reopen().err();
            }
            let reason = match cause.kind() {
                ErrorKind::OutOfMemory => format!("{}: {cause}", Trial::POSTPONED),
                _ => cause.to_string(),
            };
            // A driver's message can run to pages.
            reason.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(240).collect()
        })
    }

    fn share(&self, cost: f64) -> f64 {
        match self.rules.meter {
            _ if !cost.is_finite() => 0.0,
            Some(_) => self.share_of_ms(READING_MS),
            None => self.share_of_ms(cost * self.pace),
        }
    }

    fn pace(&self) -> f64 {
        self.pace
    }

    fn release(&mut self, choice: &Choice) {
        self.plans.remove(choice);
    }

    fn begin(&mut self, trials: &[Trial], next: &Choice) -> Result<(), String> {
        (self.tell)(trials.len());
        let journal = &mut self.journal;
        journal.begun.retain(|choice| is_suspect(choice, trials));
        // One unfinished start may be the user's interruption. Two mean that the candidate hangs or crashes the driver.
        if journal.begun.iter().filter(|&choice| choice == next).count() >= 2 {
            return Err(STOPPED_TWICE.to_owned());
        }
        journal.trials = trials.to_vec();
        journal.begun.push(next.clone());
        journal.save().map_err(|cause| self.fatal.insert(cause).to_string())
    }

    fn spent(&self) -> f64 {
        if self.fatal.is_some() { f64::INFINITY } else { self.share_of_ms(elapsed_ms(self.rules.start)) }
    }
}
