//! Runs a plan among NaN, to find kernels that read what nothing wrote, or write past their buffers.

use std::sync::Arc;

use super::buffers::POISON;
use super::{Externals, Gpu, Interpreter};
use crate::error::{Result, error};
use crate::plan::{Contents, Part, Plan};

const GUARD_BYTES: u64 = 4096;

impl Interpreter {
    /// Loads a plan with poison in every buffer that kernels write, and after every matrix.
    pub fn guarded(gpu: &Arc<Gpu>, plan: Plan) -> Result<Self> {
        let interpreter = Self::with_guards(gpu, plan.into())?;
        interpreter.poison().map(|()| interpreter)
    }

    /// As [`Self::guarded`], but [`Self::poison`] must come before a run that is to be checked.
    pub fn with_guards(gpu: &Arc<Gpu>, plan: Arc<Plan>) -> Result<Self> {
        Self::empty(gpu, Externals { shares_graph: true, ..Externals::default() }, None).follow_with_guards(plan)
    }

    /// As [`Self::follow`], for an interpreter [with guards](Self::with_guards).
    pub fn follow_with_guards(self, plan: Arc<Plan>) -> Result<Self> {
        let fits = plan.buffers.iter().all(|buffer| buffer.bytes + GUARD_BYTES <= self.gpu.capabilities.binding_bytes);
        self.follow_with_guard(plan, if fits { GUARD_BYTES } else { 0 })
    }

    pub fn poison(&self) -> Result<()> {
        self.written().try_for_each(|(index, from)| self.gpu.poison(&self.buffers.get(index)?.handle, from))
    }

    /// The buffers that kernels write, and the byte at which their values begin.
    fn written(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        self.plan.buffers.iter().enumerate().filter_map(|(index, buffer)| match buffer.contents {
            Contents::Working => Some((index, 0)),
            Contents::Scratch => Some((index, Plan::SCRATCH_HEADER)),
            _ => None,
        })
    }

    /// After a guarded run, fails unless nothing was written past a buffer's end, and the output's padding is zero.
    pub fn check_guards(&self) -> Result<()> {
        let Part { buffer: output, layout } = self.plan.outputs[0].parts[0];
        for (index, _) in self.written() {
            let holds_only_output = index == output && self.plan.stages.len() == 1;
            let end = if holds_only_output { layout.filled_bytes() } else { self.plan.buffers[index].bytes };
            let buffer = self.buffers.get(index)?;
            if self.gpu.read(buffer, end, buffer.handle.size())?.iter().any(|&word| word != POISON) {
                return Err(error!(Numeric, "a kernel wrote past the end of buffer {index}"));
            }
        }
        if layout.stride > layout.width {
            let words = self.gpu.read(self.buffers.get(output)?, 0, layout.filled_bytes())?;
            let mut padding = words.chunks(layout.stride).flat_map(|row| &row[layout.width..]);
            if padding.any(|&word| f32::from_bits(word) != 0.0) {
                return Err(error!(Numeric, "a kernel left the padding of its rows unwritten"));
            }
        }
        Ok(())
    }
}
