//! Tracks an adapter's speed, which drifts from second to second with clocks, heat and other programs.

use std::sync::Arc;

use super::Calibration;
use crate::error::Result;
use crate::gpu::{Gpu, Interpreter};
use crate::kernels::{Capabilities, Probe};
use crate::plan::Plan;
use crate::timing::median;

/// Times one short, fixed probe between other measurements.
pub struct DriftProbe {
    interpreter: Interpreter,
    calibrated_ms: f64,
    latest_ms: [f64; 3],
}

impl DriftProbe {
    /// The bytes that one run of the probe gathers, from a working set that fits any cache.
    pub(super) fn bytes(device: &Capabilities) -> u64 {
        if device.software { 1 << 23 } else { 1 << 28 }
    }

    pub(super) fn probe(device: &Capabilities) -> Probe {
        Probe::Gather { working_set: 1 << 18, bytes: Self::bytes(device) }
    }

    pub fn new(gpu: &Arc<Gpu>, calibration: &Calibration) -> Result<Self> {
        let gpu = &gpu.for_probes()?;
        let mut interpreter = Interpreter::new(gpu, Plan::probe(Self::probe(&gpu.capabilities), &gpu.capabilities)?)?;
        let latest_ms = [interpreter.time(1)?, interpreter.time(1)?, interpreter.time(1)?];
        Ok(Self { interpreter, calibrated_ms: calibration.tick_ms, latest_ms })
    }

    /// Runs the probe, and returns the pace: how many times longer work takes now than it did at calibration.
    pub fn pace(&mut self) -> Result<f64> {
        self.latest_ms.rotate_left(1);
        self.latest_ms[2] = self.interpreter.time(1)?;
        Ok(median(&self.latest_ms).max(1e-9) / self.calibrated_ms)
    }
}
