//! A benchmark run, as it is stored.
//!
//! Format 2 adds whole models, samples, scores and conditions. A run of format 1 reads as one that has none of them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::suite::{Category, Suite};
use crate::error::{Place, Result, ensure};
use crate::gpu::Setup;
use crate::io::read;
use crate::json::{format_of, json_from};
use crate::kernels::Config;
use crate::timing::{Estimate, median};
use crate::tune::Calibration;

pub const BENCH_FORMAT: u64 = 2;

/// What `wgnn bench --json` prints for one device.
#[derive(Clone, Serialize, Deserialize)]
pub struct BenchRun {
    pub format: u64,
    pub device: String,
    #[serde(default)]
    pub label: Option<String>,
    #[serde(default)]
    pub suite: Option<Suite>,
    /// Higher is faster. A run has one only if it timed the whole suite.
    #[serde(default)]
    pub score: Option<f64>,
    /// The overall score and then each category's, as far as the run has them.
    #[serde(default)]
    pub scores: Vec<Score>,
    /// Whether a signal ended it early.
    #[serde(default)]
    pub interrupted: bool,
    pub conditions: RunConditions,
    /// Why its times may not be the device's usual ones.
    #[serde(default)]
    pub warnings: Vec<String>,
    pub calibration: Calibration,
    pub results: Vec<Measurement>,
    /// Workloads that were not timed, and why.
    pub skipped: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Score {
    pub name: String,
    #[serde(flatten)]
    pub estimate: Estimate,
}

#[derive(Clone, Serialize, Deserialize)]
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
    /// The processor's model.
    #[serde(default)]
    pub cpu: Option<String>,
    /// The environment variables and build settings that change the times.
    #[serde(default)]
    pub switches: BTreeMap<String, String>,
    /// The share of the configurations that come from a finished search for just that workload. `None` on the CPU.
    #[serde(default)]
    pub tuned: Option<f64>,
    #[serde(default)]
    pub busy: bool,
    #[serde(default)]
    pub throttled: bool,
    #[serde(default)]
    pub rounds: Vec<MachineState>,
}

/// What probes found at the start of a round.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MachineState {
    /// The share of the time that threads on all cores waited for a core.
    pub waiting: f64,
    /// How many times longer a fixed probe took on the device than at its calibration.
    pub pace: f64,
}

/// What one sample times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Kernel,
    /// A model whose inputs are in place.
    Resident,
    /// A model from new inputs on the host to its output there.
    Call,
    Epoch,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// A kernel's operation, or a model's name.
    pub op: String,
    #[serde(default)]
    pub mode: Mode,
    pub graph: String,
    pub width: u32,
    pub heads: u32,
    pub depth: u32,
    /// The values that MaxK keeps or the neighbours that a search finds, or 0. Older runs lack it, and the next three.
    #[serde(default)]
    pub k: Option<u32>,
    /// The rows of the operand that edges read, which differ from `rows` in a bipartite graph.
    #[serde(default)]
    pub columns: Option<u64>,
    /// Files with one name, and one file read in two ways, may differ.
    #[serde(default)]
    pub graph_checksum: Option<u32>,
    #[serde(default)]
    pub model_checksum: Option<u32>,
    pub half: bool,
    pub rows: u64,
    pub edges: u64,
    /// The sub-score that it counts towards.
    #[serde(default)]
    pub category: Option<Category>,
    #[serde(default)]
    pub reference_ms: Option<f64>,
    pub kernel: Option<String>,
    pub config: Option<Config>,
    pub origin: Option<String>,
    /// None on the CPU, for a model, and where the baseline cannot give the right answer.
    pub naive_ms: Option<f64>,
    /// The median of the rounds' medians.
    pub tuned_ms: f64,
    /// The interquartile range of all samples, over their median.
    pub spread: f64,
    /// The ends of [`Self::estimate`], for those who read the file.
    #[serde(default)]
    pub interval_ms: Option<[f64; 2]>,
    /// Milliseconds, for each round.
    #[serde(default)]
    pub samples: Vec<Vec<f64>>,
    #[serde(default)]
    pub noisy: bool,
    /// Otherwise the wall clock.
    pub timestamps: bool,
    /// Whether it was timed by the wall clock, where the run's other kernels have the device's own.
    #[serde(default)]
    pub other_clock: bool,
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

/// Fewer rounds than this show nothing of a drift.
pub(super) const LEAST_ROUNDS: usize = 3;

impl Measurement {
    /// Its time, with the interval of the rounds' medians. That covers the machine's drift, which the samples of one
    /// round do not. A run of format 1 has only its spread.
    pub fn estimate(&self) -> Estimate {
        let estimate = match self.samples.len() {
            0 => Estimate { value: 1.0, low: (1.0 + self.spread).recip(), high: 1.0 + self.spread },
            1..LEAST_ROUNDS => Estimate::of(&self.samples.concat()),
            _ => Estimate::of(&Vec::from_iter(self.samples.iter().map(|round| median(round)))),
        };
        estimate.around(self.tuned_ms)
    }

    /// Whether both time the same work. Where an older run did not store a setting, the work that it counted decides.
    pub fn is_same_workload(&self, other: &Self) -> bool {
        let sizes = |own: &Self| [own.width.into(), own.heads.into(), own.depth.into(), own.rows, own.edges];
        let is_same_k = match (self.k, other.k) {
            (Some(a), Some(b)) => a == b,
            _ => self.operations == other.operations && self.least_bytes == other.least_bytes,
        };
        let is_same_model = match (self.model_checksum, other.model_checksum) {
            (Some(a), Some(b)) => a == b && self.mode == other.mode,
            _ => (&self.op, self.mode) == (&other.op, other.mode),
        };
        is_same_model && self.half == other.half && sizes(self) == sizes(other) && is_same_k && self.has_graph_of(other)
    }

    pub fn has_graph_of(&self, other: &Self) -> bool {
        let is_same = self.graph_checksum.zip(other.graph_checksum).map_or(self.graph == other.graph, |(a, b)| a == b);
        (self.rows, self.edges) == (other.rows, other.edges)
            && (self.edges == 0 && self.mode == Mode::Kernel
                || is_same && self.columns.zip(other.columns).is_none_or(|(a, b)| a == b))
    }

    fn check(&self) -> Result<()> {
        let are_positive = self.samples.iter().all(|round| !round.is_empty() && round.iter().all(|&ms| ms > 0.0));
        ensure!(self.tuned_ms > 0.0, "`tuned_ms` is not positive");
        ensure!(are_positive && self.estimate().is_sound(), "a sample or the spread is not positive");
        Ok(())
    }
}

/// What `--device all` prints.
#[derive(Serialize, Deserialize)]
pub struct BenchRuns {
    pub format: u64,
    pub runs: Vec<BenchRun>,
    /// The devices that gave no run, and why.
    pub failed: Vec<String>,
}

impl BenchRun {
    /// Reads the runs of a file, which has one unless it is from several devices.
    pub fn load(path: &Path) -> Result<Vec<Self>> {
        Self::parse(&read(path)?).at("expected a benchmark run").in_file(path)
    }

    fn parse(bytes: &[u8]) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Outline {
            runs: Option<serde::de::IgnoredAny>,
        }
        let format = format_of(bytes)?;
        ensure!((1..=BENCH_FORMAT).contains(&format), "`format`: expected 1 to {BENCH_FORMAT}, found {format}");
        let runs: Vec<Self> = match json_from::<Outline>(bytes)?.runs {
            Some(_) => json_from::<BenchRuns>(bytes)?.runs,
            None => vec![json_from(bytes)?],
        };
        for run in &runs {
            run.calibration.check()?;
            let are_sound = run.scores.iter().all(|score| score.estimate.is_sound());
            ensure!(are_sound && run.score.is_none_or(|score| score > 0.0), "a score is not positive");
            run.results
                .iter()
                .enumerate()
                .try_for_each(|(index, own)| own.check().at(format_args!("result {index}")))?;
        }
        Ok(runs)
    }

    /// Returns a score by its name.
    pub fn score_of(&self, name: &str) -> Option<Estimate> {
        let estimate = self.scores.iter().find(|score| score.name == name)?.estimate;
        Some(self.score.filter(|_| name == Suite::OVERALL).map_or(estimate, |score| estimate.around(score)))
    }
}

/// Returns a row for each workload, with its result in each run that has one.
pub fn side_by_side<'a>(runs: &[&'a BenchRun]) -> Vec<Vec<Option<&'a Measurement>>> {
    let mut rows: Vec<Vec<Option<&Measurement>>> = Vec::new();
    for (index, result) in
        runs.iter().enumerate().flat_map(|(index, run)| run.results.iter().map(move |own| (index, own)))
    {
        let fits = |row: &Vec<Option<&Measurement>>| {
            row[index].is_none() && row.iter().flatten().all(|other| other.is_same_workload(result))
        };
        let position = rows.iter().position(fits).unwrap_or(rows.len());
        rows.resize(rows.len().max(position + 1), vec![None; runs.len()]);
        rows[position][index] = Some(result);
    }
    rows
}
