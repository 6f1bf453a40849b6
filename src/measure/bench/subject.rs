//! A workload that is checked, loaded and ready to be timed, and its samples.

use std::path::Path;

use web_time::Instant;

use super::run::{LEAST_ROUNDS, Measurement, Mode};
use crate::cpu::{Executor, Level};
use crate::error::{Result, ensure};
use crate::gpu::Setup;
use crate::kernels::{Choice, Operation, Task};
use crate::measure::selection::checksum;
use crate::plan::{Advice, Chooser};
use crate::runtime::LocalDevice;
use crate::timing::{elapsed_ms, median, rounded, spread};
use crate::tune::{Advisor, Calibration, Contestant, Job, Meter, Prediction};

/// A workload's turn in a round lasts this long, or for one sample.
const TURN_MS: f64 = 50.0;
const MOST_SAMPLES: usize = 9;
/// A short call is repeated until a sample is this long.
const SHORTEST_SAMPLE_MS: f64 = 3.0;
/// A shorter workload is run once before each turn, since the others have displaced its data from the caches.
const COLD_MS: f64 = 200.0;
/// On a software adapter one run of the baseline can take longer than this, and is then its only sample.
const NAIVE_SAMPLING_MS: f64 = 1500.0;
/// A row is noisy if its interval's ends are further apart than this ratio.
const NOISY: f64 = 1.25;

pub enum Runner {
    Kernel {
        tuned: Box<Contestant>,
        naive: Option<Box<Contestant>>,
        naive_samples: Vec<f64>,
    },
    /// It is timed by the wall clock, and must wait for its own work.
    Call(Box<dyn FnMut() -> Result<()>>),
}

pub struct Subject {
    /// Its identity and its samples. The figures that follow from those are left out.
    pub row: Measurement,
    /// Its kernels, each with its configuration on an adapter.
    pub tasks: Vec<(Task, Option<Advice>)>,
    /// About the memory that it holds.
    pub bytes: u64,
    runner: Runner,
    latest_ms: f64,
    /// The device's pace in each of its rounds.
    paces: Vec<f64>,
    uses_timestamps: Option<bool>,
}

impl Subject {
    pub fn new(row: Measurement, tasks: Vec<(Task, Option<Advice>)>, bytes: u64, runner: Runner) -> Self {
        Self { row, tasks, bytes, runner, latest_ms: 0.0, paces: Vec::new(), uses_timestamps: None }
    }

    /// `save` names a `.npz` for an SpMM's inputs and result, so that a peer can be given the same.
    pub fn of_kernel(device: &LocalDevice, job: &Job, save: Option<&Path>) -> Result<Self> {
        let mut workload = job.workload(1)?;
        let task = workload.task.clone();
        ensure!(save.is_none() || matches!(task.op, Operation::Spmm { .. }), "only an SpMM can be saved");
        let (advice, setup, output, runner) = match device.gpu() {
            Some(adapter) => {
                let (gpu, advice) = (&adapter.gpu, adapter.advisor().choose("", &task)?);
                let mut tuned = Box::new(Contestant::admit(gpu, &workload, &advice.choice)?);
                let baseline = Choice::baseline(&task, &gpu.capabilities);
                let naive = baseline.and_then(|choice| Contestant::admit(gpu, &workload, &choice).ok()).map(Box::new);
                let first = naive.as_ref().map(|naive| naive.first_ms);
                let naive_samples = Vec::from_iter(first.filter(|&ms| ms > NAIVE_SAMPLING_MS));
                let output = save.map(|_| tuned.interpreter.read(0)).transpose()?;
                (Some(advice), tuned.interpreter.setup, output, Runner::Kernel { tuned, naive, naive_samples })
            }
            None => {
                let start = Instant::now();
                let mut executor = Executor::new(workload.bound.clone(), Level::new())?;
                let setup = Setup { prepare_ms: elapsed_ms(start), ..Setup::default() };
                executor.run()?;
                let result = executor.output(0);
                workload.spot_check(result)?;
                let output = save.map(|_| result.rows_at(0..result.rows())).transpose()?;
                (None, setup, output, Runner::Call(Box::new(move || executor.run())))
            }
        };
        if let Some((path, output)) = save.zip(output) {
            workload.graph.set_field("out", output.into());
            workload.graph.save(path)?;
        }
        let row = Measurement {
            op: task.op.name().to_owned(),
            mode: Mode::Kernel,
            graph: job.graph.clone(),
            width: task.width,
            heads: task.op.heads(),
            depth: task.op.depth(),
            k: Some(task.op.k()),
            columns: task.op.walks_a_graph().then_some(task.graph.columns),
            graph_checksum: job.csr.as_deref().filter(|_| task.op.walks_a_graph()).map(checksum),
            half: task.half && device.is_adapter(),
            rows: task.rows,
            edges: task.graph.edges,
            kernel: advice.as_ref().map(|advice| advice.choice.kernel.clone()),
            config: advice.as_ref().map(|advice| advice.choice.config.clone()),
            origin: advice.as_ref().map(|advice| advice.origin.to_string()),
            setup,
            ..Measurement::default()
        };
        let bytes = task.least_bytes() as u64 * if device.is_adapter() { 3 } else { 2 } / 2;
        Ok(Self::new(row, vec![(task, advice)], bytes, runner))
    }

    fn sample(&mut self) -> Result<f64> {
        self.latest_ms = match &mut self.runner {
            Runner::Kernel { tuned, .. } => {
                let ms = tuned.milliseconds_by(&mut self.uses_timestamps)?;
                self.row.timestamps = tuned.interpreter.used_timestamps && self.uses_timestamps == Some(true);
                self.row.other_clock |= self.uses_timestamps != Some(self.row.timestamps);
                ms
            }
            Runner::Call(call) => {
                let is_short = (f64::MIN_POSITIVE..SHORTEST_SAMPLE_MS).contains(&self.latest_ms);
                let (repeats, start) =
                    (if is_short { (SHORTEST_SAMPLE_MS / self.latest_ms).ceil() } else { 1.0 }, Instant::now());
                (0..repeats as usize).try_for_each(|_| call())?;
                (elapsed_ms(start) / repeats).max(1e-6)
            }
        };
        Ok(self.latest_ms)
    }

    /// About the time of its next turn.
    pub fn turn_ms(&self) -> f64 {
        self.latest_ms * if self.latest_ms < COLD_MS { 2.0 } else { 1.0 } + TURN_MS
    }

    /// Takes the samples of one round, in which the device has this pace.
    pub fn take_turn(&mut self, pace: f64) -> Result<()> {
        // Just before the tuned kernel, so that their ratio is from one state of the machine.
        if let Runner::Kernel { naive: Some(naive), naive_samples, .. } = &mut self.runner
            && naive_samples.iter().sum::<f64>() < NAIVE_SAMPLING_MS
        {
            naive_samples.push(naive.milliseconds()?);
        }
        if self.latest_ms < COLD_MS {
            self.sample()?;
        }
        let (start, mut samples) = (Instant::now(), Vec::new());
        while samples.is_empty() || samples.len() < MOST_SAMPLES && elapsed_ms(start) < TURN_MS {
            samples.push(rounded(self.sample()?));
        }
        self.row.samples.push(samples);
        self.paces.push(pace);
        Ok(())
    }

    pub fn measure_energy(&mut self, meter: &Meter) {
        let joules = match &mut self.runner {
            Runner::Kernel { tuned, .. } => tuned.millijoules(meter).map(|millijoules| millijoules / 1e3),
            Runner::Call(call) => meter.joules_per_call(call),
        };
        self.row.joules = joules.inspect_err(|cause| log::warn!("energy is not available: {cause}")).ok();
    }

    /// Returns `None` before its first turn. An adapter has an `advisor`.
    pub fn measurement(&self, calibration: &Calibration, advisor: Option<&Advisor>) -> Option<Measurement> {
        let mut row = Some(self.row.clone()).filter(|row| !row.samples.is_empty())?;
        let predict = |(task, advice): &(Task, Option<Advice>)| match advisor.zip(advice.as_ref()) {
            Some((advisor, advice)) => advisor.model().predict(task, &advice.choice),
            None => Prediction::for_cpu(task, calibration),
        };
        let predictions = Vec::from_iter(self.tasks.iter().map(predict));
        let total = |part: &dyn Fn(&Task) -> f64| self.tasks.iter().map(|(task, _)| part(task)).sum::<f64>();
        row.tuned_ms = rounded(median(&Vec::from_iter(row.samples.iter().map(|round| median(round)))));
        row.spread = spread(&row.samples.concat());
        let estimate = row.estimate();
        row.interval_ms = Some([estimate.low, estimate.high].map(rounded));
        row.noisy = row.samples.len() < LEAST_ROUNDS || estimate.high > NOISY * estimate.low;
        row.predicted_ms = median(&self.paces) * predictions.iter().map(|own| own.ms).sum::<f64>();
        if let Some(longest) = predictions.iter().max_by(|a, b| a.ms.total_cmp(&b.ms)) {
            (row.limiting_term, row.extrapolating) =
                (longest.limiting_term.into(), longest.extrapolating.map(Into::into));
        }
        row.floor_ms = total(&|task| calibration.floor_ms(task));
        (row.operations, row.least_bytes) = (total(&Task::operations), total(&Task::least_bytes));
        row.effective_gbs = total(&Task::effective_bytes) / row.tuned_ms / 1e6;
        row.bandwidth_share = row.effective_gbs / calibration.stream_gbs;
        row.edges_per_joule = row.joules.filter(|_| row.edges > 0).map(|joules| row.edges as f64 / joules);
        if let Runner::Kernel { naive_samples, .. } = &self.runner {
            row.naive_ms = (!naive_samples.is_empty()).then(|| median(naive_samples));
        }
        Some(row)
    }
}
