//! Where each task's configuration comes from.

use std::cell::{Cell, RefCell};
use std::fmt;

use super::Stage;
use crate::error::Result;
use crate::kernels::{Capabilities, Choice, Operation, Task, built_in_choice};

/// Where a configuration came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Frozen,
    ExactEntry,
    /// An entry whose search was cut short.
    PartialEntry,
    NearestEntry,
    /// An entry that was measured on an older version of its kernel.
    StaleEntry,
    VendorDefault,
    ClassDefault,
    Model,
    BuiltIn,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Frozen => "frozen",
            Self::ExactEntry => "exact entry",
            Self::PartialEntry => "partial entry",
            Self::NearestEntry => "nearest entry",
            Self::StaleEntry => "stale entry",
            Self::VendorDefault => "vendor default",
            Self::ClassDefault => "class default",
            Self::Model => "model",
            Self::BuiltIn => "built-in default",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Advice {
    pub choice: Choice,
    pub origin: Origin,
    /// Whether the measurements behind it were made with another version of the driver.
    pub other_driver: bool,
}

impl Advice {
    pub fn new(choice: Choice, origin: Origin) -> Self {
        Self { choice, origin, other_driver: false }
    }
}

/// Picks each task's configuration. The planner checks that it is legal.
pub trait Chooser {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice>;
}

/// Chooses each kernel's default, which no tuning database changes.
pub struct BuiltIn<'a>(pub &'a Capabilities);

impl Chooser for BuiltIn<'_> {
    fn choose(&self, _: &str, task: &Task) -> Result<Advice> {
        built_in_choice(task, self.0).map(|choice| Advice::new(choice, Origin::BuiltIn))
    }
}

/// The part of a task that stays the same from graph to graph, and from block to block.
fn kind_of(task: &Task) -> (Operation, u32, bool) {
    (task.op, task.width, task.half)
}

/// Gives each operation the configuration that it had in an earlier plan, so that nothing is compiled.
pub struct PinnedConfigs<'a> {
    /// The last is the next that is expected. Two alike in one layer each get their own, in order.
    unused: RefCell<Vec<&'a Stage>>,
    device: &'a Capabilities,
    /// For a task that its configuration would get wrong, as on a graph with a far larger hub.
    otherwise: &'a dyn Chooser,
}

impl<'a> PinnedConfigs<'a> {
    pub fn new(stages: &'a [Stage], device: &'a Capabilities, otherwise: &'a dyn Chooser) -> Self {
        Self { unused: RefCell::new(stages.iter().rev().collect()), device, otherwise }
    }
}

impl Chooser for PinnedConfigs<'_> {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice> {
        let mut unused = self.unused.borrow_mut();
        let position = unused.iter().rposition(|stage| *stage.layer == *layer && kind_of(&stage.task) == kind_of(task));
        let pinned =
            position.map(|at| unused.remove(at)).filter(|stage| stage.advice.choice.is_legal(task, self.device));
        pinned.map_or_else(|| self.otherwise.choose(layer, task), |stage| Ok(stage.advice.clone()))
    }
}

/// Gives all blocks of an operation one configuration where it is legal, so that little is looked up or compiled.
pub struct BlockConfigs<'a> {
    first: Box<dyn Chooser + 'a>,
    device: &'a Capabilities,
    /// The most bytes that a configuration may ask for partial results.
    pub scratch: Cell<u64>,
    chosen: RefCell<Vec<Stage>>,
}

impl<'a> BlockConfigs<'a> {
    pub fn new(first: Box<dyn Chooser + 'a>, device: &'a Capabilities) -> Self {
        Self { first, device, scratch: Cell::new(u64::MAX), chosen: RefCell::default() }
    }
}

impl Chooser for BlockConfigs<'_> {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice> {
        let device = &Capabilities { binding_bytes: self.scratch.get().min(self.device.binding_bytes), ..*self.device };
        let mut chosen = self.chosen.borrow_mut();
        let is_own = |stage: &&Stage| kind_of(&stage.task) == kind_of(task) && *stage.layer == *layer;
        let stage =
            |advice| Stage { layer: layer.into(), task: task.clone(), advice, reads_nonzeros: false, dispatches: 0..0 };
        if !chosen.iter().any(|stage| is_own(&stage)) {
            chosen.push(stage(self.first.choose(layer, task)?));
        }
        if let Some(legal) = chosen.iter().filter(is_own).find(|stage| stage.advice.choice.is_legal(task, device)) {
            return Ok(legal.advice.clone());
        }
        BuiltIn(device).choose(layer, task).inspect(|advice| chosen.push(stage(advice.clone())))
    }
}
