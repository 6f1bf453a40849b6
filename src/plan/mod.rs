//! A bound program as a list of steps on numbered buffers. A plan is plain data, and never sees a device.
//!
//! # Terms
//!
//! A *task* is what an operation asks of a kernel: its kind and sizes. A [`Chooser`] picks a kernel and a
//! *configuration* for each task. A [`Stage`] records that choice, with the *dispatches* that came of it.
//!
//! A [`Step`] dispatches, copies between buffers, or moves rows between the device and a [`HostValue`]. Sending and
//! receiving act on host values alone, since wgpu has no path between devices.
//!
//! A plan is *resident* if its buffers exist from the time that it is loaded. Its program may be whole, tiled so that
//! each value fits a binding, or rematerialised: values that wait long are offloaded or computed again. Otherwise it is
//! *streamed*: values lie on the host, each [`Phase`] allocates its buffers and frees them, and a block's operands are
//! uploaded just before it runs. The [`MemoryPlanner`] takes the first of these forms that fits.
//!
//! # Invariants
//!
//! - Every buffer is large enough for each value that it holds, and every binding is within the device's limit.
//! - Padding is zero: the columns past a value's width, and the rows that round a GEMM's weights up to four.
//! - A host value is downloaded from its first row to its last, in order.
//! - States are replaced only from step [`Plan::commit`] on, so a run that ends earlier has changed nothing.

mod build;
mod choosers;
mod fit;
mod formula;
mod io_copy;
mod layout;
mod memory;
mod prelude;
mod print;
mod remat;
mod steps;
mod stream;
mod tasks;
#[cfg(test)]
mod tests;
mod updates;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use choosers::{Advice, BuiltIn, Chooser, Origin, PinnedConfigs};
pub use fit::{Fit, MemoryPlanner};
pub use io_copy::{IoCopy, RowOrders};
pub use layout::{Layout, Lowered, Precision};
pub use remat::{Rates, RematCosts, Savings};
pub use steps::{Download, Payload, Region, Segment, Staging, Step, Upload};

use crate::graph::Words;
use crate::ir::Slot;
use crate::kernels::{Shader, Task};
use crate::matrix::Matrix;

#[derive(Clone, Debug)]
pub enum Contents {
    Table(Words),
    /// The model's weights, which stay as the graph changes.
    Weights(Arc<Matrix>, Layout),
    /// A field of the graph, or a column that follows from its edges.
    Host(Arc<Matrix>, Layout),
    /// Rows that a feature cache keeps on the device.
    Cached(Arc<Matrix>, Layout),
    /// Rows that a feature cache keeps in host memory, where the device reads them.
    Mapped(Arc<Matrix>, Layout),
    /// The caller's own buffer.
    Argument(usize, Layout),
    State(Slot),
    Working,
    /// Partial results, after a header that counts finished dispatches.
    Scratch,
    /// It exists only while its phase runs.
    Transient,
    /// A part of a transient buffer.
    View {
        buffer: usize,
        offset: u64,
    },
}

impl Contents {
    /// Whether the caller owns the buffer, and so counts its memory.
    pub fn is_external(&self) -> bool {
        matches!(self, Self::Cached(..) | Self::Mapped(..) | Self::Argument(..) | Self::State(_))
    }
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub contents: Contents,
    pub bytes: u64,
}

impl Buffer {
    fn table(words: &Words) -> Self {
        Self { contents: Contents::Table(words.clone()), bytes: (4 * words.len().max(1) as u64).next_multiple_of(16) }
    }
}

#[derive(Clone, Debug)]
pub struct Dispatch {
    pub shader: Arc<Shader>,
    pub params: BTreeMap<&'static str, u32>,
    /// In a streamed plan, the buffer that the parameters are uploaded to.
    pub params_buffer: Option<usize>,
    /// The buffer for each name that the shader may bind.
    pub buffers: BTreeMap<String, usize>,
    pub groups: u32,
    /// The bytes that it moves, with its arithmetic counted as bytes too. Submissions are cut by it.
    pub traffic: f64,
}

impl Dispatch {
    /// WebGPU's limit on each dimension.
    const MOST_PER_DIMENSION: u32 = 65_535;
    /// As in `shaders/launch.wgsl`.
    const GROUPS_PER_LINE: u32 = 2048;

    /// Workgroups in a line, and lines.
    pub fn grid(&self) -> (u32, u32) {
        match self.groups {
            ..=Self::MOST_PER_DIMENSION => (self.groups, 1),
            _ => (Self::GROUPS_PER_LINE, self.groups.div_ceil(Self::GROUPS_PER_LINE)),
        }
    }
}

/// One operation of the program.
#[derive(Clone, Debug)]
pub struct Stage {
    pub layer: Arc<str>,
    pub task: Task,
    pub advice: Advice,
    /// Whether its edges are the nonzeros of a field.
    pub reads_nonzeros: bool,
    pub dispatches: Range<usize>,
}

/// Rows that the host holds during a run.
#[derive(Clone, Debug)]
pub struct HostValue {
    pub layout: Layout,
    /// The rows, if they are known before the run.
    pub leaf: Option<Arc<Matrix>>,
    /// Whether it goes to the offload folder, if there is one.
    pub is_spilled: bool,
}

/// Some consecutive rows of a value, at the start of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub buffer: usize,
    pub layout: Layout,
}

#[derive(Clone, Debug)]
pub struct Output {
    /// The host value that it is downloaded to.
    pub value: usize,
    /// Where a resident plan computes it. It has several parts if it is too large to bind.
    pub parts: Vec<Part>,
}

/// A run of a streamed plan's steps that share their buffers.
#[derive(Clone, Debug, Default)]
pub struct Phase {
    pub steps: Range<usize>,
    pub buffers: Vec<usize>,
    pub scratch_bytes: u64,
    pub staging: Staging,
    /// None, if it only moves states.
    pub blocks: usize,
    /// Those of a typical block.
    pub stages: Range<usize>,
}

/// What becomes of a program's arguments and outputs.
#[derive(Clone, Copy, Default)]
pub struct Interface<'a> {
    /// The states that the last outputs replace.
    pub carried: &'a [Slot],
    /// Set if the arguments and outputs are an application's buffers.
    pub application: Option<&'a RowOrders>,
    pub transfers: CallTransfers,
}

/// How the inputs and outputs of a call travel.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CallTransfers {
    /// In small pieces, so that they take little memory.
    #[default]
    Bounded,
    /// Through staging memory of their own size, so that a call waits once.
    Staged,
    /// The host maps their buffers, since it shares its memory with the adapter.
    Mapped,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub host_values: Vec<HostValue>,
    pub dispatches: Vec<Dispatch>,
    pub steps: Vec<Step>,
    /// The step at which states begin to be replaced.
    pub commit: usize,
    /// The steps from this one on only download the outputs.
    pub readback: usize,
    pub outputs: Vec<Output>,
    pub transfers: CallTransfers,
    /// The buffers that a call may fill anew, without another plan.
    pub inputs: Vec<usize>,
    /// In a streamed plan, those of a typical block of each phase.
    pub stages: Vec<Stage>,
    /// Shaders that another graph would need, and this one gives no work.
    pub idle_shaders: Vec<Arc<Shader>>,
    /// Empty unless it is streamed.
    pub phases: Vec<Phase>,
    pub is_tiled: bool,
    pub remat: Option<Remat>,
}

/// What rematerialising did to a program.
#[derive(Clone, Debug)]
pub struct Remat {
    pub savings: Savings,
    /// The stages of the program as it was before.
    pub stages: Vec<Stage>,
}

impl Plan {
    /// The buffer that every dispatch has as `scratch`.
    pub const SCRATCH: usize = 0;
    pub const SCRATCH_HEADER: u64 = 16;
    pub const PARAMS_BYTES: u64 = 32;
    /// Running out of memory in a write loses the device, so transfers stay small.
    pub const TRANSFER_BYTES: u64 = 4 << 20;
    /// Writes wait in staging memory for the next submission. Beyond this they get one of their own.
    pub const MOST_UNSENT_BYTES: u64 = 32 << 20;
    /// The most staging memory for a call's inputs, and for its outputs.
    pub const CALL_BYTES: u64 = 256 << 20;

    /// Returns the plan with the second matrix of each pair in place of the first, if only inputs change by that.
    pub fn with_inputs(&self, leaves: &[(Arc<Matrix>, Arc<Matrix>)]) -> Option<Self> {
        let mut plan = (!self.inputs.is_empty()).then(|| self.clone())?;
        for (index, buffer) in plan.buffers.iter_mut().enumerate() {
            let (Contents::Host(held, _) | Contents::Weights(held, _)) = &mut buffer.contents else { continue };
            let mut successors = leaves.iter().filter(|(earlier, _)| Arc::ptr_eq(earlier, held)).map(|pair| &pair.1);
            let next = successors.next()?;
            let is_allowed = Arc::ptr_eq(next, held) || self.inputs.contains(&index);
            *held = (is_allowed && successors.all(|other| Arc::ptr_eq(other, next))).then(|| next.clone())?;
        }
        Some(plan)
    }

    /// The number of the first dispatch that replaces a state, or of all dispatches.
    pub fn first_update(&self) -> usize {
        let start = |step: &Step| if let Step::Dispatch(range) = step { Some(range.start) } else { None };
        self.steps.get(self.commit).and_then(start).unwrap_or(self.dispatches.len())
    }

    pub fn is_streamed(&self) -> bool {
        !self.phases.is_empty()
    }

    /// The stages whose configurations make the same program compute the same bits again.
    pub fn configs(&self) -> &[Stage] {
        self.remat.as_ref().map_or(&self.stages, |remat| &remat.stages)
    }

    /// The size of the staging ring while no phase is running.
    pub fn staging(&self) -> Staging {
        if self.is_streamed() { Staging::default() } else { Staging::of(&self.steps) }
    }

    /// The most device memory that loading and running it take, with staging and without external buffers.
    pub fn most_bytes(&self) -> u64 {
        let is_written = |contents: &Contents| {
            matches!(contents, Contents::Table(_) | Contents::Weights(..) | Contents::Host(..) | Contents::State(_))
        };
        let unsent = |bytes: u64| bytes.min(Self::MOST_UNSENT_BYTES + Self::TRANSFER_BYTES);
        if let Some(first) = self.phases.first() {
            let loading = self.phase_bytes(first) + unsent(self.bytes_of(is_written));
            return self.phases.iter().map(|phase| self.phase_bytes(phase)).fold(loading, u64::max);
        }
        // A few words more prove that transfers ran.
        let params = Self::PARAMS_BYTES * (self.dispatches.len() + self.idle_shaders.len() + 4) as u64;
        let held = params + self.staging().bytes() + self.bytes_of(|contents| !contents.is_external());
        held + unsent(params + self.bytes_of(is_written))
    }

    pub fn phase_bytes(&self, phase: &Phase) -> u64 {
        let buffers: u64 = phase.buffers.iter().map(|&index| self.buffers[index].bytes).sum();
        buffers + phase.scratch_bytes + phase.staging.bytes()
    }

    fn bytes_of(&self, counts: impl Fn(&Contents) -> bool) -> u64 {
        self.buffers.iter().filter(|buffer| counts(&buffer.contents)).map(|buffer| buffer.bytes).sum()
    }

    /// The layout of all of an output's rows.
    pub fn output_layout(&self, position: usize) -> Layout {
        self.host_values[self.outputs[position].value].layout
    }

    fn add_buffer(&mut self, contents: Contents, bytes: u64) -> usize {
        self.buffers.push(Buffer { contents, bytes });
        self.buffers.len() - 1
    }

    /// Returns the buffer of a state, which is added unless `known`, the plan's buffers of states, has it.
    fn state_buffer(&mut self, known: &mut BTreeMap<Slot, usize>, slot: &Slot, layout: Layout) -> usize {
        *known.entry(slot.clone()).or_insert_with(|| self.add_buffer(Contents::State(slot.clone()), layout.bytes()))
    }

    fn state_buffers(&self) -> BTreeMap<Slot, usize> {
        let state = |(index, buffer): (usize, &Buffer)| match &buffer.contents {
            Contents::State(slot) => Some((slot.clone(), index)),
            _ => None,
        };
        self.buffers.iter().enumerate().filter_map(state).collect()
    }

    fn add_host_value(&mut self, layout: Layout, is_spilled: bool) -> usize {
        self.host_values.push(HostValue { layout, leaf: None, is_spilled });
        self.host_values.len() - 1
    }
}
