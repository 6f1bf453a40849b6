//! What a kernel is, and which of its configurations a device can run.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::shader::fingerprint;
use super::{KERNELS, Launch, Operands, Source, Task, Work};
use crate::error::{Result, error};

/// Mesa 22 silently ends an invocation's loops after 65,535 iterations in all.
const MAX_LOOP_STEPS: u64 = 60_000;

/// The limits and features that kernels care about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub max_group: u32,
    pub workgroup_bytes: u32,
    pub binding_bytes: u64,
    pub storage_buffers: u32,
    pub subgroups: bool,
    pub native_half: bool,
    /// The number of threads that run in lockstep. It guides estimates, and no result depends on it.
    pub wave: u32,
    pub software: bool,
    #[serde(default)]
    pub matrices: Matrices,
}

/// The cooperative matrices that a device has, by their factors' precision and their side. Sums are always `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrices {
    pub single_8: bool,
    pub half_8: bool,
    pub half_16: bool,
}

impl Matrices {
    pub const NONE: Self = Self { single_8: false, half_8: false, half_16: false };
    pub const ALL: Self = Self { single_8: true, half_8: true, half_16: true };

    fn has(self, half: bool, side: u32) -> bool {
        match (half, side) {
            (false, 8) => self.single_8,
            (true, 8) => self.half_8,
            (true, 16) => self.half_16,
            _ => false,
        }
    }
}

impl Capabilities {
    pub fn check_binding(&self, bytes: u64, what: impl fmt::Display) -> Result<()> {
        let limit = self.binding_bytes;
        if bytes > limit {
            return Err(error!(
                OutOfMemory,
                "{what} takes {bytes} bytes, and this adapter binds {limit} at most; use the CPU"
            ));
        }
        Ok(())
    }

    /// What every WebGPU device has.
    pub const PORTABLE: Self = Self {
        max_group: 256,
        workgroup_bytes: 16 << 10,
        binding_bytes: 128 << 20,
        storage_buffers: 8,
        subgroups: false,
        native_half: false,
        wave: 32,
        software: false,
        matrices: Matrices::NONE,
    };
}

/// Values of a kernel's knobs: pipeline constants, a search point and a database entry at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Config(pub BTreeMap<String, u32>);

impl Config {
    /// Returns the value of `knob`, or 1 if the kernel has no such knob.
    pub fn get(&self, knob: &str) -> u32 {
        self.0.get(knob).copied().unwrap_or(1)
    }
}

/// What a configuration asks of a device.
#[derive(Default)]
pub struct Needs {
    /// The most loop iterations in one invocation.
    pub loop_steps: u64,
    pub workgroup_bytes: u32,
    pub scratch_bytes: u64,
}

pub struct Kernel {
    pub name: &'static str,
    /// The name of the operation that the kernel computes.
    pub op: &'static str,
    /// Every value of each knob. The shader is right for these and no others. `MATRIX` is the side of cooperative matrices.
    pub knobs: &'static [(&'static str, &'static [u32])],
    /// The files of the main dispatch, apart from the helpers that all kernels share.
    pub sources: &'static [Source],
    /// The files of the dispatch that joins partial results, if the kernel has its own.
    pub combine: &'static [Source],
    pub subgroups: bool,
    /// Whether the kernel is a baseline, which only benchmarks run.
    pub baseline: bool,
    /// Returns what a configuration needs of the device, or `None` if it cannot compute the task.
    pub needs: fn(&Task, &Config) -> Option<Needs>,
    /// Prunes the search: false for a legal configuration that repeats another or wastes most of its work.
    pub fits_shape: fn(&Task, &Config) -> bool,
    pub work: fn(&Task, &Config, &Capabilities) -> Work,
    pub record: fn(&Kernel, &Task, &Config, &Operands) -> Vec<Launch>,
}

impl Kernel {
    pub fn named(name: &str) -> Option<&'static Self> {
        KERNELS.iter().copied().find(|kernel| kernel.name == name)
    }

    /// A hash of the kernel's code. Comments and epilogues do not change it.
    pub fn hash(&self) -> &'static str {
        static HASHES: LazyLock<BTreeMap<&str, String>> = LazyLock::new(|| {
            KERNELS
                .iter()
                .map(|kernel| {
                    (kernel.name, format!("{:016x}", fingerprint(&[kernel.sources, kernel.combine].concat())))
                })
                .collect()
        });
        HASHES.get(self.name).map_or("", String::as_str)
    }

    /// Returns every combination of the knobs' values.
    pub fn choices(&self) -> Vec<Choice> {
        let mut choices = vec![self.with(&[])];
        for &(knob, values) in self.knobs {
            choices = choices
                .iter()
                .flat_map(|choice| values.iter().map(|&value| choice.clone().with(knob, value)))
                .collect();
        }
        choices
    }

    pub fn with(&self, knobs: &[(&str, u32)]) -> Choice {
        let config = Config(knobs.iter().map(|&(knob, value)| (knob.to_owned(), value)).collect());
        Choice { kernel: self.name.to_owned(), config }
    }
}

/// A kernel and its configuration. It may come from a file, so nothing runs it before [`Self::is_legal`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Choice {
    pub kernel: String,
    pub config: Config,
}

impl Choice {
    /// Every choice that a plan may use for the task.
    pub fn legal<'a>(task: &'a Task, device: &'a Capabilities) -> impl Iterator<Item = Self> + 'a {
        let kernels = KERNELS.iter().filter(|kernel| kernel.op == task.op.name() && !kernel.baseline);
        kernels.flat_map(|kernel| kernel.choices()).filter(|choice| choice.is_legal(task, device))
    }

    /// The space that the tuner searches.
    pub fn space(task: &Task, device: &Capabilities) -> Vec<Self> {
        Self::legal(task, device)
            .filter(|choice| choice.fits_shape(task) && choice.simplest_for(task) == *choice)
            .collect()
    }

    pub fn fits_shape(&self, task: &Task) -> bool {
        self.definition().is_some_and(|kernel| (kernel.fits_shape)(task, &self.config))
    }

    /// Returns this choice with the smallest piece size that gives the same schedule. Once a piece holds the longest
    /// row, larger pieces change nothing.
    pub fn simplest_for(&self, task: &Task) -> Self {
        let knobs = self.definition().map_or(&[][..], |kernel| kernel.knobs);
        let mut pieces = knobs.iter().filter(|(knob, _)| *knob == "PIECE").flat_map(|(_, values)| *values);
        match pieces.find(|piece| (task.graph.max_degree..self.config.get("PIECE")).contains(piece)) {
            Some(&piece) => self.clone().with("PIECE", piece),
            None => self.clone(),
        }
    }

    /// The benchmark's baseline, if the operation has one that can compute the task.
    pub fn baseline(task: &Task, device: &Capabilities) -> Option<Self> {
        let kernels = KERNELS.iter().filter(|kernel| kernel.baseline);
        kernels.flat_map(|kernel| kernel.choices()).find(|choice| choice.can_run(task, device))
    }

    pub fn definition(&self) -> Option<&'static Kernel> {
        Kernel::named(&self.kernel)
    }

    pub fn with(mut self, knob: &str, value: u32) -> Self {
        self.config.0.insert(knob.to_owned(), value);
        self
    }

    pub fn is_legal(&self, task: &Task, device: &Capabilities) -> bool {
        self.definition().is_some_and(|kernel| !kernel.baseline) && self.can_run(task, device)
    }

    /// wgpu checks limits before it substitutes overrides, so they are checked here.
    pub fn can_run(&self, task: &Task, device: &Capabilities) -> bool {
        let Some(kernel) = self.definition() else { return false };
        let is_set =
            |(knob, values): &(&str, &[u32])| self.config.0.get(*knob).is_some_and(|value| values.contains(value));
        let fits = |needs: Needs| {
            needs.loop_steps <= MAX_LOOP_STEPS
                && needs.workgroup_bytes <= device.workgroup_bytes
                && needs.scratch_bytes.saturating_add(64) <= device.binding_bytes
        };
        // Matrices need full subgroups, and hardware may choose to make those 64 wide.
        let widest = if device.software { device.wave } else { 64 };
        let has_matrices = |&side: &u32| device.matrices.has(task.half, side) && self.config.get("GROUP") >= widest;
        kernel.op == task.op.name()
            && kernel.knobs.len() == self.config.0.len()
            && kernel.knobs.iter().all(is_set)
            && (device.subgroups || !kernel.subgroups)
            && self.config.get("GROUP") <= device.max_group
            && self.config.0.get("MATRIX").is_none_or(has_matrices)
            && (kernel.needs)(task, &self.config).is_some_and(fits)
    }

    /// The number of knobs that differ. A different kernel counts as three.
    pub fn distance(&self, other: &Self) -> usize {
        let knobs = self.config.0.iter().filter(|(knob, value)| other.config.get(knob) != **value).count();
        knobs + if self.kernel == other.kernel { 0 } else { 3 }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kernel)?;
        self.config.0.iter().try_for_each(|(knob, value)| write!(f, " {knob}={value}"))
    }
}

/// The smallest of a knob's ascending `values` that reaches `wanted`, or else the largest.
pub fn at_least(values: &[u32], wanted: u32) -> u32 {
    values.iter().copied().find(|&value| value >= wanted).or(values.last().copied()).unwrap_or(1)
}
