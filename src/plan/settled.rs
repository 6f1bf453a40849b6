//! Gives an operation's blocks one configuration as far as it goes, so that little is looked up or compiled.

use std::cell::{Cell, RefCell};

use super::{Advice, Chooser, Origin};
use crate::error::Result;
use crate::kernels::{Capabilities, Operation, Task, built_in_choice};

struct Known {
    layer: String,
    work: (Operation, u32, bool),
    advice: Advice,
}

pub struct Settled<'a> {
    first: Box<dyn Chooser + 'a>,
    device: &'a Capabilities,
    /// The most bytes that a configuration may ask for partial results.
    pub scratch: Cell<u64>,
    known: RefCell<Vec<Known>>,
}

impl<'a> Settled<'a> {
    pub fn new(first: Box<dyn Chooser + 'a>, device: &'a Capabilities) -> Self {
        Self { first, device, scratch: Cell::new(u64::MAX), known: RefCell::default() }
    }
}

impl Chooser for Settled<'_> {
    fn choose(&self, layer: &str, task: &Task) -> Result<Advice> {
        let device = &Capabilities { binding_bytes: self.scratch.get().min(self.device.binding_bytes), ..*self.device };
        let (work, mut known) = ((task.op, task.width, task.half), self.known.borrow_mut());
        let is_own = |known: &&Known| known.work == work && known.layer == layer;
        if !known.iter().any(|known| is_own(&known)) {
            known.push(Known { layer: layer.to_owned(), work, advice: self.first.choose(layer, task)? });
        }
        if let Some(known) = known.iter().filter(is_own).find(|known| known.advice.choice.is_legal(task, device)) {
            return Ok(known.advice.clone());
        }
        let advice = Advice::new(built_in_choice(task, device)?, Origin::BuiltIn);
        known.push(Known { layer: layer.to_owned(), work, advice: advice.clone() });
        Ok(advice)
    }
}
