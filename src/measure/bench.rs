//! Times single kernels, after checking their results.

use std::path::Path;
use std::sync::Arc;
use web_time::Instant;

use serde::{Deserialize, Serialize};

use crate::checksum::Checksum;
use crate::cpu::{self, Executor, Level};
use crate::device::Device;
use crate::error::{Result, ensure};
use crate::gpu::Setup;
use crate::io::write_graph;
use crate::kernels::{Choice, Config, Operation};
use crate::matrix::Matrix;
use crate::plan::Chooser;
use crate::reference::TOLERANCE;
use crate::runtime::{Backend, LocalDevice, TunedGpu};
use crate::timing::{elapsed_ms, median, spread, unix_seconds};
use crate::tune::{Calibration, Contestant, DriftProbe, Job, Meter, Prediction};
use crate::workload::Workload;

pub const BENCH_FORMAT: u64 = 1;

const LEAST_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 201;
const SAMPLING_MS: f64 = 500.0;
/// On a software adapter one run of the baseline can take longer than this, and is then its only sample.
const NAIVE_SAMPLING_MS: f64 = 1500.0;

/// What `wgnn bench --json` prints, and `wgnn report` reads.
#[derive(Serialize, Deserialize)]
pub struct BenchRun {
    pub format: u64,
    pub device: String,
    pub conditions: RunConditions,
    pub calibration: Calibration,
    pub results: Vec<Measurement>,
    /// Workloads that the device has no room for, and why.
    pub skipped: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RunConditions {
    /// `hardware adapter`, `software adapter` or `cpu`.
    pub kind: String,
    pub driver: Option<String>,
    pub checked_shaders: bool,
    pub host: String,
    pub wgnn: String,
    /// The counter's name, or `not available`.
    pub energy: String,
    /// Seconds since 1970.
    pub time: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub op: String,
    pub graph: String,
    pub width: u32,
    pub heads: u32,
    pub depth: u32,
    /// The values that MaxK keeps or the neighbours that a search finds, or 0. Older runs lack it, and the next two.
    #[serde(default)]
    pub k: Option<u32>,
    /// The rows of the operand that edges read, which differ from `rows` in a bipartite graph.
    #[serde(default)]
    pub columns: Option<u64>,
    /// Of the edges, since files with one name, and one file read in two ways, may differ.
    #[serde(default)]
    pub graph_checksum: Option<u32>,
    pub half: bool,
    pub rows: u64,
    pub edges: u64,
    pub kernel: Option<String>,
    pub config: Option<Config>,
    pub origin: Option<String>,
    /// None on the CPU, and where the baseline cannot give the right answer.
    pub naive_ms: Option<f64>,
    pub tuned_ms: f64,
    /// The interquartile range over the median.
    pub spread: f64,
    /// Otherwise the wall clock.
    pub timestamps: bool,
    pub predicted_ms: f64,
    pub limiting_term: String,
    pub extrapolating: Option<String>,
    pub floor_ms: f64,
    pub effective_gbs: f64,
    pub bandwidth_share: f64,
    pub operations: f64,
    pub least_bytes: f64,
    #[serde(flatten)]
    pub setup: Setup,
    pub joules: Option<f64>,
    pub edges_per_joule: Option<f64>,
}

pub struct Bench<'a> {
    device: &'a LocalDevice,
    meter: Option<Meter>,
    pub run: BenchRun,
}

/// What one back end found.
struct Timed {
    samples: Vec<f64>,
    naive_ms: Option<f64>,
    timestamps: bool,
    advice: Option<(Choice, String)>,
    prediction: Prediction,
    setup: Setup,
    joules: Option<f64>,
    output: Arc<Matrix>,
}

impl<'a> Bench<'a> {
    pub fn new(device: &'a Device) -> Result<Self> {
        let device = device.local("a benchmark")?;
        ensure!(!device.is_reference(), "the reference is for checking, and has no benchmark");
        let gpu = device.gpu().map(|adapter| &adapter.gpu);
        let meter = Meter::find(gpu.map(|gpu| &gpu.adapter));
        let conditions = RunConditions {
            kind: gpu
                .map_or("cpu", |gpu| if gpu.adapter.is_software() { "software adapter" } else { "hardware adapter" })
                .to_owned(),
            driver: gpu.map(|gpu| gpu.adapter.driver.clone()),
            checked_shaders: gpu.is_some_and(|gpu| gpu.switches.checked),
            host: format!("{} {}, {}", std::env::consts::OS, std::env::consts::ARCH, cpu::description()),
            wgnn: env!("CARGO_PKG_VERSION").to_owned(),
            energy: meter.as_ref().map_or("not available", Meter::source).to_owned(),
            time: unix_seconds(),
        };
        let (calibration, results, skipped) = (device.calibration(false)?, Vec::new(), Vec::new());
        Ok(Self {
            device,
            meter,
            run: BenchRun { format: BENCH_FORMAT, device: device.name(), conditions, calibration, results, skipped },
        })
    }

    /// `save` names a `.npz` for an SpMM's inputs and result, so that a peer can be given the same.
    pub fn measure(&self, job: &Job, save: Option<&Path>) -> Result<Measurement> {
        let mut workload = job.workload(1)?;
        let timed = match &self.device.backend {
            Backend::Gpu(adapter) => self.on_adapter(adapter, &workload),
            _ => self.on_cpu(&workload),
        }?;
        if let Some(path) = save {
            ensure!(matches!(job.task.op, Operation::Spmm { .. }), "only an SpMM can be saved");
            workload.graph.set_field("out", timed.output);
            write_graph(path, &workload.graph)?;
        }
        let (task, tuned_ms) = (&workload.task, median(&timed.samples));
        let (choice, origin) = timed.advice.unzip();
        let (kernel, config) = choice.map(|choice| (choice.kernel, choice.config)).unzip();
        let effective_gbs = task.effective_bytes() / tuned_ms / 1e6;
        Ok(Measurement {
            op: task.op.name().to_owned(),
            graph: job.graph.clone(),
            width: task.width,
            heads: task.op.heads(),
            depth: task.op.depth(),
            k: Some(task.op.k()),
            columns: task.op.walks_a_graph().then_some(task.graph.columns),
            graph_checksum: job.csr.as_ref().filter(|_| task.op.walks_a_graph()).map(|csr| {
                let mut sum = Checksum::default();
                sum.words(csr.offsets());
                sum.words(csr.indices());
                sum.sum()
            }),
            half: task.half && self.device.is_adapter(),
            rows: task.rows,
            edges: task.graph.edges,
            kernel,
            config,
            origin,
            naive_ms: timed.naive_ms,
            tuned_ms,
            spread: spread(&timed.samples),
            timestamps: timed.timestamps,
            predicted_ms: timed.prediction.ms,
            limiting_term: timed.prediction.limiting_term.to_owned(),
            extrapolating: timed.prediction.extrapolating.map(str::to_owned),
            floor_ms: self.run.calibration.floor_ms(task),
            effective_gbs,
            bandwidth_share: effective_gbs / self.run.calibration.stream_gbs,
            operations: task.operations(),
            least_bytes: task.least_bytes(),
            setup: timed.setup,
            joules: timed.joules,
            edges_per_joule: timed.joules.filter(|_| task.op.walks_a_graph()).map(|joules| task.edges() / joules),
        })
    }

    fn on_adapter(&self, adapter: &TunedGpu, workload: &Workload) -> Result<Timed> {
        let (gpu, advisor, task) = (&adapter.gpu, adapter.advisor(), &workload.task);
        let advice = advisor.choose("", task)?;
        let mut tuned = Contestant::admit(gpu, workload, &advice.choice)?;
        let mut naive =
            Choice::baseline(task, &gpu.capabilities).and_then(|choice| Contestant::admit(gpu, workload, &choice).ok());
        // In turns, so that their ratio is from one state of the machine.
        let (mut naive_samples, mut paces, mut metronome) =
            (Vec::new(), Vec::new(), DriftProbe::new(gpu, &self.run.calibration)?);
        naive_samples.extend(naive.as_ref().map(|naive| naive.first_ms).filter(|&ms| ms > NAIVE_SAMPLING_MS));
        let samples = sample(|| {
            let due = naive.as_mut().filter(|_| naive_samples.iter().sum::<f64>() < NAIVE_SAMPLING_MS);
            naive_samples.extend(due.map(Contestant::milliseconds).transpose()?);
            paces.push(metronome.pace()?);
            tuned.milliseconds()
        })?;
        Ok(Timed {
            samples,
            naive_ms: naive.map(|_| median(&naive_samples)),
            timestamps: tuned.interpreter.used_timestamps,
            prediction: advisor.model().predict(task, &advice.choice).at_pace(median(&paces)),
            advice: Some((advice.choice, advice.origin.to_string())),
            setup: tuned.interpreter.setup,
            joules: self.joules(|meter| Ok(tuned.millijoules(meter)? / 1e3)),
            output: Arc::new(tuned.interpreter.read(0)?),
        })
    }

    fn on_cpu(&self, workload: &Workload) -> Result<Timed> {
        let start = Instant::now();
        let mut executor = Executor::new(workload.bound.clone(), Level::new())?;
        let setup = Setup { prepare_ms: elapsed_ms(start), ..Setup::default() };
        executor.run()?;
        workload.compare(executor.output(0), TOLERANCE)?;
        let samples = sample(|| {
            let start = Instant::now();
            executor.run().map(|()| elapsed_ms(start))
        })?;
        let (prediction, joules) = (
            Prediction::for_cpu(&workload.task, &self.run.calibration),
            self.joules(|meter| meter.joules_per_call(|| executor.run())),
        );
        Ok(Timed {
            samples,
            naive_ms: None,
            timestamps: false,
            advice: None,
            prediction,
            setup,
            joules,
            output: executor.into_output(),
        })
    }

    fn joules(&self, measure: impl FnOnce(&Meter) -> Result<f64>) -> Option<f64> {
        measure(self.meter.as_ref()?).inspect_err(|cause| log::warn!("energy is not available: {cause}")).ok()
    }
}

fn sample(mut once: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < LEAST_SAMPLES || samples.len() < MOST_SAMPLES && elapsed_ms(start) < SAMPLING_MS {
        samples.push(once()?.max(1e-6));
    }
    Ok(samples)
}
