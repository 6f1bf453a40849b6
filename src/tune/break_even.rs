//! The rates that say whether work repays a submission. They take a few milliseconds to measure, so none is stored.

use std::sync::OnceLock;

use web_time::Instant;

use crate::cpu::probe;
use crate::error::Result;
use crate::gpu::{Gpu, TIMEOUT};
use crate::process::threads;
use crate::timing::{elapsed_ms, median};

const SAMPLES: usize = 5;
const OPERATIONS: u64 = 1 << 25;
/// The gather probe keeps this much on one thread.
const GATHERED_BYTES: u64 = 2 << 20;
/// Kernels on small matrices reach about this share of the probes' rates.
const EFFICIENCY: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct BreakEven {
    /// Of one that does nothing, and is waited for.
    pub submission_ms: f64,
    /// Of one thread, since small work gets no more.
    ms_per_byte: f64,
    ms_per_operation: f64,
}

/// The first run is a warm-up.
fn median_ms(mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let once = |_| {
        let start = Instant::now();
        run().map(|()| elapsed_ms(start))
    };
    (0..=SAMPLES).map(once).collect::<Result<Vec<_>>>().map(|samples| median(&samples[1..]))
}

impl BreakEven {
    pub fn measure(gpu: &Gpu) -> Result<Self> {
        static CPU: OnceLock<Result<[f64; 2]>> = OnceLock::new();
        let of_probe = |mut run: probe::Run| {
            median_ms(|| {
                run();
                Ok(())
            })
        };
        let of_cpu = || {
            let per_byte = of_probe(probe::gather(256 << 10, GATHERED_BYTES)?)? / GATHERED_BYTES as f64;
            let operations = OPERATIONS * threads::count() as u64;
            Ok([per_byte, of_probe(probe::arithmetic(operations))? / OPERATIONS as f64].map(|ms| ms / EFFICIENCY))
        };
        let [ms_per_byte, ms_per_operation] = threads::once(&CPU, of_cpu).clone()?;
        Ok(Self { submission_ms: median_ms(|| gpu.flush(TIMEOUT))?, ms_per_byte, ms_per_operation })
    }

    pub fn cpu_ms(&self, bytes: f64, operations: f64) -> f64 {
        bytes * self.ms_per_byte + operations * self.ms_per_operation
    }
}
