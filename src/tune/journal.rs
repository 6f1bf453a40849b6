//! A search's progress on disk, so that an interrupted run resumes where it stopped.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::json::write_json;
use super::{Database, Key, Objective, Trial};
use crate::error::{Result, error};
use crate::gpu::Gpu;
use crate::json::read_versioned;
use crate::kernels::{Choice, KERNELS, Task};

const FORMAT: u64 = 1;

/// What is being tuned. Stored progress is reused only if all of this is unchanged.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Subject {
    task: Task,
    objective: Objective,
    limit: usize,
    driver: String,
    kernel_hashes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    format: u64,
    subject: Subject,
    pub trials: Vec<Trial>,
    /// Each candidate that was begun and never finished, once for each time.
    pub begun: Vec<Choice>,
    /// Whether an entry from this search is in the database.
    pub stored: bool,
    /// Whether the search ended by itself, and not by the budget.
    pub finished: bool,
    #[serde(skip)]
    path: PathBuf,
}

impl Journal {
    /// Loads the progress that an earlier run left, or starts an empty journal.
    pub fn open(database: &Database, gpu: &Gpu, task: &Task, objective: Objective, limit: usize) -> Result<Self> {
        let name = format!(".{}.{}.progress", gpu.adapter.identity.key(), Key::of(task)).replace([' ', '='], "-");
        let path = database.folder()?.join(name);
        let kernels = KERNELS.iter().filter(|kernel| kernel.op == task.op.name());
        let kernel_hashes = kernels.map(|kernel| kernel.hash().to_owned()).collect();
        let subject =
            Subject { task: task.clone(), objective, limit, driver: gpu.adapter.driver.clone(), kernel_hashes };
        let earlier = std::fs::read(&path).ok().and_then(|bytes| read_versioned::<Self>(&bytes, FORMAT).ok());
        let is_sound = |trial: &Trial| trial.choice.is_legal(task, &gpu.capabilities) && trial.is_sound();
        Ok(match earlier.filter(|journal| journal.subject == subject && journal.trials.iter().all(is_sound)) {
            Some(mut journal) => {
                // A failure may have been transient, such as a lack of memory, so it is tried again.
                journal.trials.retain(|trial| !trial.samples.is_empty());
                Self { path, ..journal }
            }
            None => Self {
                format: FORMAT,
                subject,
                trials: Vec::new(),
                begun: Vec::new(),
                stored: false,
                finished: false,
                path,
            },
        })
    }

    pub fn save(&self) -> Result<()> {
        write_json(&self.path, self, 2)
    }

    pub fn remove(self) -> Result<()> {
        match std::fs::remove_file(&self.path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => {
                Err(error!(Io, "{}: {cause}", self.path.display()))
            }
            _ => Ok(()),
        }
    }
}
