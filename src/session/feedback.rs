//! What a long-running session has seen of its kernels' real times.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Place, Result};
use crate::gpu::Interpreter;
use crate::io;
use crate::json::read_versioned;
use crate::kernels::{Choice, Task};
use crate::plan::Origin;
use crate::timing::median;
use crate::tune::{Advisor, DRIFT, Job, Key, write_json};

const FORMAT: u64 = 1;
const KEPT_SAMPLES: usize = 31;
/// Fewer could all be a cold start.
const ENOUGH_SAMPLES: usize = 5;

/// The recent times of one kind of work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Observation {
    /// The operation and its size, for people.
    pub workload: String,
    /// How often it has run.
    pub runs: u64,
    /// The median of its latest runs.
    pub median_ms: f64,
    /// Its tuning entry's time, scaled to this size. None if it has no entry of its own.
    pub expected_ms: Option<f64>,
    /// Whether it now takes over 1.5 times as long as expected, so that tuning again may pay.
    pub drifted: bool,
}

struct Record {
    task: Task,
    choice: Choice,
    expected_ms: Option<f64>,
    runs: u64,
    samples: VecDeque<f64>,
}

/// A record for each bucket, so that it stays small however many graphs pass.
#[derive(Default)]
pub struct Feedback(BTreeMap<Key, Record>);

#[derive(Serialize, Deserialize)]
struct Workloads {
    format: u64,
    tasks: Vec<Task>,
}

impl Feedback {
    pub fn run(&mut self, interpreter: &mut Interpreter, advisor: &Advisor) -> Result<()> {
        let passes: Vec<_> = interpreter.plan.stages.iter().map(|stage| stage.dispatches.clone()).collect();
        let spans = interpreter.time_each(&passes)?;
        for (stage, (_, ms)) in
            interpreter.plan.stages.iter().zip(spans).filter(|(stage, _)| !stage.dispatches.is_empty())
        {
            let (task, choice) = (&stage.task, &stage.advice.choice);
            let fresh = || {
                let is_own = matches!(stage.advice.origin, Origin::ExactEntry | Origin::PartialEntry);
                let entry = advisor.exact_entry(task).filter(|_| is_own);
                let expected_ms =
                    entry.map(|entry| entry.best_ms * task.effective_bytes() / entry.task.effective_bytes());
                Record { task: task.clone(), choice: choice.clone(), expected_ms, runs: 0, samples: VecDeque::new() }
            };
            let record = self.0.entry(Key::of(task)).or_insert_with(fresh);
            if record.choice != *choice {
                *record = fresh();
            }
            record.runs += 1;
            // As if on the record's own task, since a bucket spans a factor of four in size.
            record.samples.push_front(ms * record.task.effective_bytes() / task.effective_bytes());
            record.samples.truncate(KEPT_SAMPLES);
        }
        Ok(())
    }

    pub fn observations(&self) -> Vec<Observation> {
        let observe = |record: &Record| {
            let median_ms = median(&Vec::from(record.samples.clone()));
            let drifted = record.samples.len() >= ENOUGH_SAMPLES
                && record.expected_ms.is_some_and(|expected| median_ms > DRIFT * expected);
            Observation {
                workload: record.task.to_string(),
                runs: record.runs,
                median_ms,
                expected_ms: record.expected_ms,
                drifted,
            }
        };
        self.0.values().map(observe).collect()
    }

    fn tasks(&self) -> Vec<Task> {
        self.0.values().map(|record| record.task.clone()).collect()
    }

    pub fn jobs(&self) -> Vec<Job> {
        jobs_for(self.tasks())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_json(path, &Workloads { format: FORMAT, tasks: self.tasks() }, 2)
    }
}

fn jobs_for(tasks: Vec<Task>) -> Vec<Job> {
    tasks.into_iter().map(|task| Job { task, csr: None, graph: "recorded statistics".to_owned() }).collect()
}

/// The jobs in a file that `Session::save_workloads` wrote.
pub fn recorded_jobs(path: &Path) -> Result<Vec<Job>> {
    let Workloads { tasks, .. } = read_versioned(&io::read(path)?, FORMAT).in_file(path)?;
    tasks.iter().try_for_each(Task::check).in_file(path)?;
    Ok(jobs_for(tasks))
}
