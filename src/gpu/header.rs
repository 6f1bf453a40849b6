//! The first words of the scratch buffer, from which the host knows that work ran, and how it went.

use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};

use super::Gpu;
use crate::error::{Result, error, point_not_finite};

// As in `launch.wgsl`, `io_copy.wgsl`, `extremes.wgsl` and `knn.wgsl`.
const OVERFLOWED_HALF: u32 = 1;
const INPUT_NOT_FINITE: u32 = 3;
const OUTPUT_NOT_FINITE: u32 = 4;
const NAN_IN_EXTREME: u32 = 5;
const POINT_NOT_FINITE: u32 = 6;

/// A number that no buffer holds by chance from earlier work.
pub fn next_serial() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0x5EA1_0000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The dispatches that have finished since the plan was loaded.
    finished: u32,
    fault: u32,
    /// Tells this plan's header from an earlier one's, which is what a dropped submission leaves to be read.
    serial: u32,
    /// The host changes it before a submission that finishes no dispatch, which would otherwise leave no trace.
    stamp: u32,
}

impl Header {
    pub const FAULT_OFFSET: u64 = 4;
    pub const STAMP_OFFSET: u64 = 12;

    pub fn fresh() -> Self {
        Self { serial: next_serial(), ..Self::default() }
    }

    /// Returns the header after `dispatches` more have finished.
    pub fn after(self, dispatches: u32) -> Self {
        Self { finished: self.finished.wrapping_add(dispatches), ..self }
    }

    /// Writes a new stamp into the header, and returns it.
    pub fn restamp(&mut self) -> u32 {
        self.stamp = next_serial();
        self.stamp
    }

    pub fn is_of_same_plan(self, other: Self) -> bool {
        self.serial == other.serial
    }

    /// Fails unless all the dispatches that were submitted since `before` have run without a fault.
    pub fn confirm(self, before: Self, submitted: u32, gpu: &Gpu) -> Result<()> {
        let is_current = self.is_of_same_plan(before) && self.stamp == before.stamp;
        let ran = is_current.then(|| self.finished.wrapping_sub(before.finished));
        match self.fault {
            _ if ran != Some(submitted) => {
                Err(gpu.dropped(format_args!("{} of {submitted} dispatches finished", ran.unwrap_or(0))))
            }
            0 => Ok(()),
            OVERFLOWED_HALF => Err(error!(Numeric, "a value exceeds 65,504, the range of half precision; use f32")),
            INPUT_NOT_FINITE => {
                Err(error!(Input, "expected finite numbers in the input buffers, found NaN or infinity"))
            }
            OUTPUT_NOT_FINITE => Err(error!(Numeric, "an output is not finite: the model overflows f32 on this graph")),
            NAN_IN_EXTREME => Err(error!(Numeric, "the model takes the maximum or minimum of a NaN on this graph")),
            POINT_NOT_FINITE => Err(point_not_finite()),
            _ => Err(error!(
                Device,
                "{} does not fill its subgroups; set WGNN_PORTABLE=1 to do without them", gpu.adapter
            )),
        }
    }
}
