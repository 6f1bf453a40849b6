//! Tracks a device's speed, which drifts from second to second with clocks, heat and other programs.

use std::sync::Arc;

use web_time::Instant;

use super::Calibration;
use crate::cpu;
use crate::error::Result;
use crate::gpu::{Gpu, Interpreter};
use crate::kernels::{Capabilities, Probe};
use crate::plan::Plan;
use crate::timing::{elapsed_ms, median};

const WORKING_SET: u64 = 1 << 18;
const WAKING_MS: f64 = 20.0;

/// Times one short, fixed probe between other measurements.
pub struct DriftProbe {
    /// Returns milliseconds.
    run: Box<dyn FnMut() -> Result<f64>>,
    calibrated_ms: f64,
    latest_ms: [f64; 3],
}

impl DriftProbe {
    /// The bytes that one run of the probe gathers, from a working set that fits any cache.
    pub(super) fn bytes(device: &Capabilities) -> u64 {
        if device.software { 1 << 23 } else { 1 << 28 }
    }

    pub(super) fn probe(device: &Capabilities) -> Probe {
        Probe::Gather { working_set: WORKING_SET, bytes: Self::bytes(device) }
    }

    pub fn new(gpu: &Arc<Gpu>, calibration: &Calibration) -> Result<Self> {
        let gpu = &gpu.for_probes()?;
        let mut interpreter = Interpreter::new(gpu, Plan::probe(Self::probe(&gpu.capabilities), &gpu.capabilities)?)?;
        Self::timing(Box::new(move || interpreter.time(1)), calibration)
    }

    pub fn on_cpu(calibration: &Calibration) -> Result<Self> {
        let mut probe = cpu::probe::gather(WORKING_SET, Self::bytes(&Capabilities::PORTABLE))?;
        let run = move || {
            let start = Instant::now();
            probe();
            Ok(elapsed_ms(start))
        };
        Self::timing(Box::new(run), calibration)
    }

    fn timing(mut run: Box<dyn FnMut() -> Result<f64>>, calibration: &Calibration) -> Result<Self> {
        Ok(Self { latest_ms: [run()?, run()?, run()?], run, calibrated_ms: calibration.tick_ms })
    }

    /// As [`Self::pace`], from new runs alone, once the device is awake. Threads that slept may wake on one core, and
    /// share it until the scheduler moves one.
    pub fn settled_pace(&mut self) -> Result<f64> {
        let start = Instant::now();
        while elapsed_ms(start) < WAKING_MS {
            (self.run)()?;
        }
        (0..self.latest_ms.len()).try_fold(1.0, |_, _| self.pace())
    }

    /// Runs the probe, and returns the pace: how many times longer work takes now than it did at calibration.
    pub fn pace(&mut self) -> Result<f64> {
        self.latest_ms.rotate_left(1);
        self.latest_ms[2] = (self.run)()?;
        Ok(median(&self.latest_ms).max(1e-9) / self.calibrated_ms)
    }
}
