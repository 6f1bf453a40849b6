//! Predicts a kernel's time as a sum of named terms: counted work, priced at calibrated rates, and then
//! corrected by a factor for each term that is fitted to measurements.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::fit::fit;
use super::{AdapterFile, Calibration, DriftProbe, Objective, cpu_model, key};
use crate::graph::Stats;
use crate::kernels::{Capabilities, Choice, Task, Work};

const TERMS: [&str; 16] = [
    "launches",
    "streaming",
    "gathers",
    "cache misses",
    "scattered writes",
    "scalar loads",
    "arithmetic",
    "loops",
    "loop ends",
    "threads",
    "workgroups",
    "barriers",
    "exchanges",
    "lane imbalance",
    "core imbalance",
    "occupancy",
];

type Terms = [f64; TERMS.len()];

/// How firmly a fit keeps to its prior: the calibrated rates for an adapter, and the adapter's for a kernel.
const ADAPTER_STIFFNESS: f64 = 0.02;
const KERNEL_STIFFNESS: f64 = 0.02;
/// Fewer measurements than this say little about a kernel's factors.
const FEW_SAMPLES: usize = 8;
/// The [`key::distance`] from the nearest measurement beyond which a prediction is an extrapolation.
const FAR: f64 = 6.0;

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    #[serde(rename = "predicted_ms")]
    pub ms: f64,
    /// The milliseconds of each term that is not zero.
    pub terms: BTreeMap<&'static str, f64>,
    pub limiting_term: &'static str,
    /// Why the prediction goes beyond what was measured, if it does.
    pub extrapolating: Option<&'static str>,
}

/// One measurement, with the rates and limits of the machine that made it.
pub struct Sample<'a> {
    pub task: &'a Task,
    pub choice: &'a Choice,
    pub ms: f64,
    pub calibration: &'a Calibration,
    pub device: &'a Capabilities,
}

impl<'a> Sample<'a> {
    /// Returns the timings in `file`. Those from before a kernel was edited count until the file has newer ones of that
    /// kernel.
    pub fn all_in(file: &'a AdapterFile) -> impl Iterator<Item = Self> {
        let entries = file.entries.iter().filter(|entry| entry.objective == Objective::Time);
        let trials = entries.flat_map(|entry| entry.trials.iter().map(move |trial| (entry, trial)));
        let current = trials.clone().filter(|(entry, trial)| entry.is_current(&trial.choice));
        let measured_anew = BTreeSet::from_iter(current.map(|(_, trial)| &trial.choice.kernel));
        trials.filter_map(move |(entry, trial)| {
            let (task, device, calibration) = (&entry.task, &entry.conditions.capabilities, file.calibration.as_ref()?);
            let is_outdated = !entry.is_current(&trial.choice) && measured_anew.contains(&trial.choice.kernel);
            let counts = !trial.samples.is_empty() && !is_outdated && trial.choice.is_legal(task, device);
            counts.then(|| Self { task, choice: &trial.choice, ms: trial.cost(), calibration, device })
        })
    }
}

struct KernelFit {
    factors: Terms,
    samples: usize,
    tasks: Vec<Task>,
}

pub struct CostModel {
    calibration: Option<Calibration>,
    device: Capabilities,
    /// The factors for kernels that have no measurements of their own.
    adapter_factors: Terms,
    kernels: BTreeMap<String, KernelFit>,
}

impl CostModel {
    pub fn new<'a>(
        calibration: Option<Calibration>,
        device: Capabilities,
        samples: impl IntoIterator<Item = Sample<'a>>,
    ) -> Self {
        let mut by_kernel: BTreeMap<&str, (Vec<_>, Vec<Task>)> = BTreeMap::new();
        for Sample { task, choice, ms, calibration, device } in samples {
            let (measured, tasks) = by_kernel.entry(&choice.kernel).or_default();
            measured.push((price(task, &work_of(task, choice, device), calibration, device), ms));
            if !tasks.contains(task) {
                tasks.push(task.clone());
            }
        }
        let all: Vec<_> = by_kernel.values().flat_map(|(measured, _)| measured).copied().collect();
        let adapter_factors = fit(&all, [1.0; TERMS.len()], ADAPTER_STIFFNESS);
        let kernels = by_kernel.into_iter().map(|(kernel, (measured, tasks))| {
            (
                kernel.to_owned(),
                KernelFit {
                    factors: fit(&measured, adapter_factors, KERNEL_STIFFNESS),
                    samples: measured.len(),
                    tasks,
                },
            )
        });
        Self { calibration, device, adapter_factors, kernels: kernels.collect() }
    }

    pub fn is_fitted(&self, choice: &Choice) -> bool {
        self.calibration.is_some() && self.kernels.get(&choice.kernel).is_some_and(|fit| fit.samples >= FEW_SAMPLES)
    }

    /// `choice` must be legal for the task.
    pub fn predict(&self, task: &Task, choice: &Choice) -> Prediction {
        let (fit, typical) = (self.kernels.get(&choice.kernel), Calibration::typical());
        let terms = price(
            task,
            &work_of(task, choice, &self.device),
            self.calibration.as_ref().unwrap_or(&typical),
            &self.device,
        );
        let factors = fit.map_or(self.adapter_factors, |fit| fit.factors);
        let extrapolating = match fit {
            _ if self.calibration.is_none() => Some("the device is not calibrated"),
            Some(fit) if fit.samples >= FEW_SAMPLES => fit
                .tasks
                .iter()
                .all(|known| key::distance(known, task) > FAR)
                .then_some("no measured workload is like this one"),
            _ => Some("this kernel has few measurements or none"),
        };
        Prediction::new(TERMS, std::array::from_fn(|term| terms[term] * factors[term]), extrapolating)
    }
}

impl Prediction {
    pub(super) fn new<const N: usize>(
        names: [&'static str; N],
        terms: [f64; N],
        extrapolating: Option<&'static str>,
    ) -> Self {
        let named = || names.into_iter().zip(terms);
        let limiting_term = named().max_by(|a, b| a.1.total_cmp(&b.1)).map_or("", |(name, _)| name);
        Self {
            ms: terms.iter().sum(),
            terms: named().filter(|&(_, ms)| ms > 0.0).collect(),
            limiting_term,
            extrapolating,
        }
    }

    /// Scales the prediction for a machine that is running `pace` times slower than when it was calibrated.
    pub fn at_pace(mut self, pace: f64) -> Self {
        self.terms.values_mut().chain([&mut self.ms]).for_each(|ms| *ms *= pace);
        self
    }

    /// For a device without configurations: the CPU, or one that is only described.
    pub fn for_cpu(task: &Task, calibration: &Calibration) -> Self {
        cpu_model::predict(task, calibration).unwrap_or_else(|| {
            let terms = price(task, &Work::least(task), calibration, &Capabilities::PORTABLE);
            Self::new(TERMS, terms, Some("the CPU is not fitted to this kernel"))
        })
    }
}

fn work_of(task: &Task, choice: &Choice, device: &Capabilities) -> Work {
    choice.definition().map_or_else(|| Work::least(task), |kernel| (kernel.work)(task, &choice.config, device))
}

/// Each term in milliseconds, in the order of [`TERMS`], before any fit.
fn price(task: &Task, work: &Work, rates: &Calibration, device: &Capabilities) -> Terms {
    // Uses the drift probe's rate. The same probe measures the pace, so its error cancels.
    let from_cache = |bytes: f64| bytes * rates.tick_ms / DriftProbe::bytes(device) as f64;
    let (gathers, scalar_loads) = (from_cache(work.gathered), from_cache(4.0 * work.scalar_loads));
    let misses = rates.miss_ms(work.gathered, work.working_set, &task.graph);
    let (arithmetic, loops) = (rates.arithmetic_ms(work.operations), rates.arithmetic_ms(8.0 * work.steps));
    let exchanges = rates.arithmetic_ms(8.0 * work.exchanges);
    let in_loops = gathers + scalar_loads + arithmetic + loops + exchanges;
    // The workgroups that it takes to fill the device, guessed from its arithmetic rate.
    let slots = (rates.gflops / 32.0).max(2.0);
    [
        work.launches * rates.dispatch_ms,
        rates.stream_ms(work.streamed),
        gathers,
        misses,
        rates.miss_ms(work.scattered, work.scattered, &Stats::default()),
        scalar_loads,
        arithmetic,
        loops,
        in_loops * work.loop_ends,
        rates.arithmetic_ms(64.0 * work.threads),
        rates.arithmetic_ms(1024.0 * work.groups),
        rates.arithmetic_ms(16.0 * work.barriers),
        exchanges,
        in_loops * work.idle,
        // lavapipe gives each core a fixed run of workgroups. Hardware assigns them as cores become free.
        (in_loops + misses) * work.lopsided * if device.software { 1.0 } else { 0.01 },
        // The device is part empty while the largest workgroup finishes.
        in_loops * work.largest_share * (slots - 1.0),
    ]
}
