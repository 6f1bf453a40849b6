//! A program as dispatches on numbered buffers. It is plain data, and printable.

mod build;
mod crossing;
mod fit;
mod formula;
mod layout;
mod memory;
mod prelude;
mod relief;
mod settled;
mod stream;
mod tasks;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use crossing::Crossing;
pub use fit::{Fitted, Fitter};
pub use layout::{Laid, Layout};
pub use relief::{Rates, Relief, Savings, Times, relieve};
pub use stream::{Block, Cargo, Home, Phase, Place, Stream};

use crate::error::Result;
use crate::graph::Words;
use crate::ir::Slot;
use crate::kernels::{Choice, Shader, Task};
use crate::matrix::Matrix;

/// How values between layers are stored. Sums are always accumulated in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision.
    #[default]
    F32,
    /// Half precision for node features on an adapter, which halves their memory and traffic.
    F16,
}

/// Where a configuration came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Frozen,
    ExactEntry,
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

#[derive(Clone, Debug)]
pub enum Contents {
    Table(Words),
    /// The model's own, which stay as the graph changes.
    Weights(Arc<Matrix>, Layout),
    Host(Arc<Matrix>, Layout),
    /// As `Weights`, in host memory that the device reads in place.
    Mapped(Arc<Matrix>, Layout),
    /// The caller's own buffer.
    Argument(usize, Layout),
    /// It outlives the plan.
    State(Slot),
    Working,
    /// Partial results, after a header that counts finished dispatches.
    Scratch,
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
    /// The buffer for each name that the shader may bind.
    pub buffers: BTreeMap<String, usize>,
    pub groups: u32,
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
    pub dispatches: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub dispatches: Vec<Dispatch>,
    /// Those that another graph would need, and this one gives no work.
    pub idle_shaders: Vec<Arc<Shader>>,
    pub stages: Vec<Stage>,
    /// The buffer and layout of each part of each output.
    pub outputs: Vec<(usize, Layout)>,
    /// How many parts each output has. It is one, unless the output is too large to bind.
    pub output_parts: Vec<usize>,
    /// For a plan that is recorded, the copies from and to the application's buffers.
    pub crossings: Vec<Crossing>,
    pub transfers: Vec<Transfer>,
    pub handovers: Vec<Handover>,
    /// After the last dispatch each of these states takes so many bytes of that buffer.
    pub carries: Vec<(Slot, usize, u64)>,
}

/// A value leaves the device, or comes back.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// The dispatch that follows it.
    pub before: usize,
    pub buffer: usize,
    pub bytes: u64,
    /// The same on the way out and back.
    pub parcel: usize,
    pub is_outward: bool,
}

/// A value is read for other devices, or written with what they sent.
#[derive(Clone, Copy, Debug)]
pub struct Handover {
    /// The dispatch that follows it.
    pub before: usize,
    pub buffer: usize,
    pub layout: Layout,
    pub exchange: usize,
    pub is_outward: bool,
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

    /// Its buffers on the device, and the most that transfers to and from them pass through.
    pub fn most_bytes(&self) -> u64 {
        self.most_bytes_beside(0)
    }

    /// The same, without so many bytes of its weights, which are on the device already.
    pub fn most_bytes_beside(&self, present: u64) -> u64 {
        let bytes_where = |counts: fn(&Contents) -> bool| -> u64 {
            self.buffers.iter().filter(|buffer| counts(&buffer.contents)).map(|buffer| buffer.bytes).sum()
        };
        // A few words more prove that transfers ran.
        let small = Self::PARAMS_BYTES * (self.dispatches.len() + self.idle_shaders.len() + 4) as u64;
        let received = self.handovers.iter().filter(|own| !own.is_outward).map(|own| own.layout.bytes());
        let written = small
            + received.sum::<u64>()
            + bytes_where(|contents| !matches!(contents, Contents::Working | Contents::Scratch | Contents::Mapped(..)))
            - present;
        let staged =
            written.min(Self::MOST_UNSENT_BYTES + Self::TRANSFER_BYTES) + self.read_bytes().min(Self::TRANSFER_BYTES);
        small + staged + 2 * self.lane_bytes() + bytes_where(|contents| !matches!(contents, Contents::Mapped(..)))
            - present
    }

    /// Makes the last outputs the next values of these states.
    pub fn carry(&mut self, slots: &[Slot]) {
        let kept = self.outputs.len() - slots.len();
        let carry = |((buffer, layout), slot): ((usize, Layout), &Slot)| (slot.clone(), buffer, layout.filled_bytes());
        self.carries = self.outputs.drain(kept..).zip(slots).map(carry).collect();
        self.output_parts.truncate(kept);
    }

    /// Each direction has a buffer that transfers pass through, with room for the proof that they ran.
    pub fn lane_bytes(&self) -> u64 {
        self.transfers.iter().map(|transfer| transfer.bytes + Self::SCRATCH_HEADER).max().unwrap_or(0)
    }

    /// An output's places among [`Self::outputs`].
    pub fn parts_of(&self, position: usize) -> Range<usize> {
        let first = self.output_parts[..position].iter().sum();
        first..first + self.output_parts[position]
    }

    pub fn output_shape(&self, position: usize) -> (usize, usize) {
        let parts = &self.outputs[self.parts_of(position)];
        (parts.iter().map(|(_, layout)| layout.rows).sum(), parts[0].1.width)
    }

    /// The most that is read back at once.
    pub fn read_bytes(&self) -> u64 {
        let sent = self.handovers.iter().filter(|own| own.is_outward).map(|own| own.layout.filled_bytes());
        sent.fold(self.output_bytes(), u64::max)
    }

    pub fn output_bytes(&self) -> u64 {
        self.outputs.iter().map(|(_, layout)| layout.filled_bytes()).sum()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, buffer) in self.buffers.iter().enumerate() {
            let role = match buffer.contents {
                Contents::Table(_) => "indices",
                Contents::Weights(..) => "weights",
                Contents::Host(..) => "uploaded",
                Contents::Mapped(..) => "mapped",
                Contents::Argument(..) => "argument",
                Contents::State(_) => "state",
                Contents::Working => "working",
                Contents::Scratch => "scratch",
            };
            writeln!(f, "b{index}: {} bytes, {role}", buffer.bytes)?;
        }
        for dispatch in &self.dispatches {
            write!(f, "{} × {}:", dispatch.shader.name, dispatch.groups)?;
            dispatch.buffers.iter().try_for_each(|(name, buffer)| write!(f, " {name}=b{buffer}"))?;
            writeln!(f)?;
        }
        self.outputs.iter().try_for_each(|(buffer, _)| writeln!(f, "output b{buffer}"))
    }
}
