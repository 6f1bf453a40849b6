//! A plan's configurations in a file, so that every worker computes the same bits.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::json::write_json;
use crate::error::{Place, Result, error};
use crate::io;
use crate::json::read_versioned;
use crate::kernels::{Choice, Operation, Task};
use crate::plan::{Advice, Chooser, Origin, Stage};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Step {
    layer: String,
    op: Operation,
    width: u32,
    half: bool,
    kernel_hash: String,
    #[serde(flatten)]
    choice: Choice,
}

/// The kernel configurations of a session, fixed.
///
/// Sessions that share them give identical results on the same kind of adapter and driver, whatever
/// their tuning databases hold. See [`Session::freeze`](crate::Session::freeze).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrozenChoices {
    format: u64,
    steps: Vec<Step>,
}

impl FrozenChoices {
    pub(crate) fn of<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Self {
        let steps = stages.into_iter().map(|stage| Step {
            layer: stage.layer.to_string(),
            op: stage.task.op,
            width: stage.task.width,
            half: stage.task.half,
            kernel_hash: stage.advice.choice.definition().map_or("", |kernel| kernel.hash()).to_owned(),
            choice: stage.advice.choice.clone(),
        });
        Self { format: FORMAT, steps: steps.collect() }
    }

    /// Reads what [`Self::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        read_versioned(&io::read(path.as_ref())?, FORMAT).in_file(path.as_ref())
    }

    /// Writes them as JSON.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        write_json(path.as_ref(), self, 2)
    }
}

/// Hands out the steps in order, so that two alike in one layer each get their own.
pub struct Replay<'a>(std::cell::RefCell<Vec<&'a Step>>);

impl<'a> Replay<'a> {
    pub fn new(frozen: &'a FrozenChoices) -> Self {
        Self(frozen.steps.iter().collect::<Vec<_>>().into())
    }
}

impl Chooser for Replay<'_> {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice> {
        let mut left = self.0.borrow_mut();
        let is_it = |step: &&Step| {
            (step.layer.as_str(), step.op, step.width, step.half) == (layer, task.op, task.width, task.half)
        };
        let position = left.iter().position(is_it);
        let step = left.remove(
            position.ok_or_else(|| error!(Input, "the frozen choices have none for {task}; freeze them again"))?,
        );
        let kernel = step.choice.definition().filter(|kernel| !kernel.baseline);
        let kernel = kernel
            .ok_or_else(|| error!(Input, "the frozen choices name an unknown kernel, `{}`", step.choice.kernel))?;
        if kernel.hash() != step.kernel_hash {
            log::warn!(
                "{} has changed since it was frozen; results match only among workers of one release",
                kernel.name
            );
        }
        Ok(Advice::new(step.choice.clone(), Origin::Frozen))
    }
}
