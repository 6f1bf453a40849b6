//! What a session keeps from one graph to the next.

use std::cell::RefCell;

use crate::error::Result;
use crate::kernels::{Capabilities, Task};
use crate::plan::{Advice, Chooser, Stage};

/// Gives each operation the configuration that it had, so that nothing is compiled.
pub struct Kept<'a> {
    stages: RefCell<std::slice::Iter<'a, Stage>>,
    device: &'a Capabilities,
    /// For the operations that theirs would get wrong, as on a graph with a far larger hub.
    otherwise: &'a dyn Chooser,
}

impl<'a> Kept<'a> {
    pub fn new(stages: &'a [Stage], device: &'a Capabilities, otherwise: &'a dyn Chooser) -> Self {
        Self { stages: RefCell::new(stages.iter()), device, otherwise }
    }
}

impl Chooser for Kept<'_> {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice> {
        let kept = self.stages.borrow_mut().next().filter(|stage| stage.advice.choice.is_legal(task, self.device));
        kept.map_or_else(|| self.otherwise.choose(layer, task), |stage| Ok(stage.advice.clone()))
    }
}
