//! Times kernels and whole models, after checking their results.
//!
//! Workloads take turns in *rounds*, so that a slow spell of the machine falls on all of them and shows in each one's
//! interval. That needs them loaded together. Those that do not fit beside the others form another *group*.

mod machine;
mod models;
mod run;
mod subject;
mod suite;
mod whole;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use run::{BENCH_FORMAT, BenchRun, BenchRuns, Measurement, Mode, RunConditions, side_by_side};
use run::{LEAST_ROUNDS, MachineState};
use subject::Subject;
use suite::Member;
pub use suite::{Category, Suite, Tier};
use web_time::{Duration, Instant};
pub use whole::Whole;

use super::selection::job;
use crate::device::Device;
use crate::error::{ErrorKind, Place, Result, ensure};
use crate::graph::Graph;
use crate::kernels::{Operation, Sizes};
use crate::plan::Origin;
use crate::runtime::LocalDevice;
use crate::timing::{elapsed_ms, rounded};
use crate::tune::{Advisor, DriftProbe, Job, Meter};
use crate::workload::usual_graph;

/// A group takes no further workload once it holds this much memory.
const GROUP_BYTES: u64 = 3 << 29;
/// With a shorter budget, a suite uses the stored calibration.
const CALIBRATING_BUDGET: Duration = Duration::from_secs(30);

pub enum BenchWork {
    Suite(Tier),
    /// With a `.npz` for the only one's inputs and result.
    Kernels(Vec<Job>, Option<PathBuf>),
    Models(Vec<Whole>),
}

pub struct BenchSettings {
    pub half: bool,
    pub label: Option<String>,
    pub budget: Option<Duration>,
}

/// It is told what is being done, and after each step what the run has so far.
pub trait Observer {
    fn doing(&mut self, what: String);
    fn so_far(&mut self, run: &BenchRun) -> Result<()>;
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Member(Member),
    Kernel(&'a Job, Option<&'a PathBuf>),
    Model(&'a Whole, Mode),
}

impl std::fmt::Display for Item<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Member(Member { name, width, graph, .. }) => write!(f, "{name} at width {width} on {graph}"),
            Self::Kernel(job, _) => write!(f, "{} on {}", job.task, job.graph),
            Self::Model(whole, _) => write!(f, "{} on {}", whole.name, whole.graph_name),
        }
    }
}

/// How long a group is timed.
struct Rounds {
    most: usize,
    /// Without a budget, no round begins after this time for all groups, once there are a few.
    usual_ms: f64,
}

struct Bench<'a> {
    device: LocalDevice,
    half: bool,
    start: Instant,
    budget_ms: f64,
    rounds: Rounds,
    meter: Option<Meter>,
    advisor: Option<Advisor>,
    drift_probe: DriftProbe,
    graphs: BTreeMap<&'static str, Graph>,
    /// With the results of the groups that are done.
    run: BenchRun,
    /// For each configuration so far, whether it was tuned.
    tuned: Vec<bool>,
    observer: &'a mut dyn Observer,
}

pub fn bench(
    device: &Device,
    workloads: &BenchWork,
    settings: &BenchSettings,
    observer: &mut dyn Observer,
) -> Result<BenchRun> {
    let (start, mut device) = (Instant::now(), device.local("a benchmark")?.clone());
    ensure!(!device.is_reference(), "the reference is for checking, and has no benchmark");
    // Small work stays on the adapter, since that is what is being measured.
    device.is_automatic = false;
    let half = settings.half && device.is_adapter();
    let suite = if let &BenchWork::Suite(tier) = workloads {
        Some(Suite { version: Suite::VERSION, tier, half })
    } else {
        None
    };
    let items: Vec<Item> = match workloads {
        BenchWork::Suite(_) => suite.into_iter().flat_map(Suite::members).map(Item::Member).collect(),
        BenchWork::Kernels(jobs, save) => jobs.iter().map(|job| Item::Kernel(job, save.as_ref())).collect(),
        BenchWork::Models(all) => {
            all.iter().flat_map(|own| [Mode::Resident, Mode::Call].map(|mode| Item::Model(own, mode))).collect()
        }
    };
    let rounds = match workloads {
        BenchWork::Suite(Tier::Quick) => Rounds { most: 30, usual_ms: 35e3 },
        BenchWork::Suite(_) => Rounds { most: 30, usual_ms: 120e3 },
        BenchWork::Kernels(..) | BenchWork::Models(_) => Rounds { most: 9, usual_ms: 3e3 * items.len() as f64 },
    };
    observer.doing("calibrating".to_owned());
    let calibrates = suite.is_some() && settings.budget.is_none_or(|budget| budget >= CALIBRATING_BUDGET);
    let calibration = if calibrates { device.calibrate() } else { device.calibration(false) }?;
    let meter = Meter::find(device.gpu().map(|adapter| &adapter.gpu.adapter));
    let (score, scores, interrupted, warnings, results, skipped) = Default::default();
    let mut bench = Bench {
        half,
        start,
        budget_ms: settings.budget.map_or(f64::INFINITY, |budget| 1e3 * budget.as_secs_f64()),
        rounds,
        advisor: device.advisor_at(&calibration),
        drift_probe: device.drift_probe(&calibration)?,
        graphs: BTreeMap::new(),
        run: BenchRun {
            format: BENCH_FORMAT,
            device: device.name(),
            label: settings.label.clone(),
            conditions: RunConditions::of(&device, meter.as_ref()),
            suite,
            score,
            scores,
            interrupted,
            warnings,
            calibration,
            results,
            skipped,
        },
        tuned: Vec::new(),
        meter,
        device,
        observer,
    };
    let mut left = &items[..];
    while !left.is_empty() {
        let before = left.len();
        let group = bench.load_group(&mut left, items.len())?;
        bench.time(
            group,
            (before - left.len()) as f64 / items.len() as f64,
            (before - left.len()) as f64 / before as f64,
        )?;
    }
    Ok(bench.snapshot(&[]))
}

impl Bench<'_> {
    fn left_ms(&self) -> f64 {
        self.budget_ms - elapsed_ms(self.start)
    }

    fn load(&mut self, item: Item) -> Result<Subject> {
        let (device, half) = (Device::one(self.device.clone()), self.half);
        let member = match item {
            Item::Kernel(job, save) => return Subject::of_kernel(&self.device, job, save.map(PathBuf::as_path)),
            Item::Model(whole, mode) => return whole.subject(&device, mode, half, None),
            Item::Member(member) => member,
        };
        let graph = self.graphs.remove(member.graph).map_or_else(|| Graph::generate(member.graph), Ok)?;
        let graph = self.graphs.entry(member.graph).or_insert(graph).clone();
        let mut subject = match member.category.mode() {
            Mode::Kernel => {
                let op = Operation::named(member.name, member.width, Sizes::default())?;
                Subject::of_kernel(
                    &self.device,
                    &job(op, member.width, half, member.graph, &usual_graph(op, graph.csr())?),
                    None,
                )
            }
            mode => {
                let whole = Whole::of_member(&member, graph)?;
                whole
                    .check_member(&device, &member, half)
                    .and_then(|()| whole.subject(&device, mode, half, Some(&member)))
            }
        }?;
        (subject.row.category, subject.row.reference_ms) = (Some(member.category), Some(member.reference_ms));
        Ok(subject)
    }

    /// Loads as many of the items that are `left` as fit together. Each takes a first turn at once, so that a run that
    /// ends early has that.
    fn load_group(&mut self, left: &mut &[Item], all: usize) -> Result<Vec<Subject>> {
        let mut group = Vec::<Subject>::new();
        self.probe()?;
        while let Some(&item) = left.first().filter(|_| group.iter().map(|own| own.bytes).sum::<u64>() < GROUP_BYTES) {
            // However short the budget, one workload is timed.
            if self.left_ms() <= 0.0 && left.len() < all {
                self.run.skipped.extend(std::mem::take(left).iter().map(|item| format!("{item}: the budget ran out")));
                break;
            }
            self.observer.doing(format!("loading {}/{all}: {item}", all - left.len() + 1));
            match self.load(item) {
                Ok(mut subject) => {
                    subject.take_turn(self.drift_probe.settled_pace()?).at(item)?;
                    let origins = subject.tasks.iter().filter_map(|(_, advice)| Some(advice.as_ref()?.origin));
                    self.tuned.extend(origins.map(|origin| origin == Origin::ExactEntry));
                    group.push(subject);
                    self.publish(&group)?;
                }
                // It may fit once the others are gone.
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory && !group.is_empty() => break,
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory && all > 1 => {
                    self.run.skipped.push(format!("{item}: {cause}"))
                }
                Err(cause) => return Err(cause).at(item),
            }
            *left = &left[1..];
        }
        Ok(group)
    }

    /// Returns the device's pace.
    fn probe(&mut self) -> Result<f64> {
        let (waiting, pace) = (rounded(machine::waiting_share()), rounded(self.drift_probe.settled_pace()?));
        self.run.conditions.rounds.push(MachineState { waiting, pace });
        Ok(pace)
    }

    /// The group is these shares of all workloads, and of those that were left.
    fn time(&mut self, mut group: Vec<Subject>, share_of_all: f64, share_of_rest: f64) -> Result<()> {
        let (start, allowed_ms) = (Instant::now(), share_of_rest * self.left_ms());
        // A fit takes up to a second, and a budget is better spent on samples.
        for (task, _) in group.iter().filter(|own| own.row.mode == Mode::Kernel).flat_map(|own| &own.tasks) {
            if elapsed_ms(start) + 1e3 < allowed_ms / 4.0 {
                self.device.fit_cpu(&mut self.run.calibration, task)?;
            }
        }
        for round in 1..self.rounds.most {
            let is_enough =
                group.is_empty() || round >= LEAST_ROUNDS && elapsed_ms(start) > share_of_all * self.rounds.usual_ms;
            if is_enough || elapsed_ms(start) + group.iter().map(Subject::turn_ms).sum::<f64>() > allowed_ms {
                break;
            }
            self.observer.doing(format!("round {} of {} workloads", round + 1, group.len()));
            self.probe()?;
            for subject in &mut group {
                subject.take_turn(self.drift_probe.pace()?)?;
            }
            self.publish(&group)?;
        }
        let is_quick = self.run.suite.is_some_and(|suite| suite.tier == Tier::Quick);
        for subject in group.iter_mut().filter(|_| !is_quick) {
            // A reading takes up to a second, and a call more at each end.
            let has_time = elapsed_ms(start) + 1.2e3 + subject.turn_ms() < allowed_ms;
            self.meter.iter().filter(|_| has_time).for_each(|meter| subject.measure_energy(meter));
        }
        self.run = self.snapshot(&group);
        self.publish(&[])
    }

    fn publish(&mut self, group: &[Subject]) -> Result<()> {
        let run = BenchRun { interrupted: true, ..self.snapshot(group) };
        self.observer.so_far(&run)
    }

    /// The run, with what `group` has so far.
    fn snapshot(&self, group: &[Subject]) -> BenchRun {
        let mut run = self.run.clone();
        let results = group.iter().filter_map(|own| own.measurement(&self.run.calibration, self.advisor.as_ref()));
        run.results.extend(results);
        let has_timestamps = run.results.iter().any(|result| result.timestamps);
        for result in run.results.iter_mut().filter(|result| result.mode == Mode::Kernel) {
            result.other_clock |= has_timestamps && !result.timestamps;
        }
        run.scores = run.suite.map(|suite| suite.scores(&run.results)).unwrap_or_default();
        run.score = run.scores.iter().find(|score| score.name == Suite::OVERALL).map(|score| score.estimate.value);
        let tuned = self.tuned.iter().filter(|&&is_tuned| is_tuned).count();
        run.conditions.tuned = (!self.tuned.is_empty()).then(|| rounded(tuned as f64 / self.tuned.len() as f64));
        run.warnings = run.conditions.judge();
        run
    }
}
