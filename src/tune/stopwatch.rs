//! Builds, checks and measures one configuration on an adapter.

use std::sync::Arc;

use super::Meter;
use crate::error::Result;
use crate::gpu::{Gpu, Interpreter};
use crate::kernels::Choice;
use crate::reference::TOLERANCE;
use crate::workload::Workload;

/// Short kernels are repeated within a submission until it is this long, which hides the clock's resolution.
const SHORTEST_SAMPLE_MS: f64 = 1.0;
const MOST_REPEATS: f64 = 64.0;
const CLOCK_TRIES: usize = 3;

/// A configuration that has given the reference's result.
pub struct Contestant {
    pub interpreter: Interpreter,
    /// The time of the run that was checked, which may include compiling.
    pub first_ms: f64,
    repeats: u32,
}

impl Contestant {
    pub fn admit(gpu: &Arc<Gpu>, workload: &Workload, choice: &Choice) -> Result<Self> {
        let start = web_time::Instant::now();
        let plan = workload.plan(choice, &gpu.capabilities)?;
        let prepare_ms = crate::timing::elapsed_ms(start);
        let mut interpreter = Interpreter::guarded(gpu, plan)?;
        interpreter.settle()?;
        interpreter.setup.prepare_ms = prepare_ms;
        // Some drivers compile at the first dispatch.
        let first_ms = interpreter.time(1)?;
        workload.compare(&interpreter.read(0)?, TOLERANCE)?;
        if !choice.definition().is_some_and(|kernel| kernel.baseline) {
            interpreter.check_guards()?;
        }
        Ok(Self { interpreter, first_ms, repeats: Self::repeats_for(first_ms) })
    }

    fn repeats_for(ms: f64) -> u32 {
        (SHORTEST_SAMPLE_MS / ms).clamp(1.0, MOST_REPEATS) as u32
    }

    pub fn milliseconds(&mut self) -> Result<f64> {
        self.milliseconds_by(&mut None)
    }

    /// Keeps to one clock, since a wall time includes the submission and a timestamp does not. The first sample sets
    /// `uses_timestamps`. If the device's clock then keeps failing, the wall time stands in, which is never too low.
    pub fn milliseconds_by(&mut self, uses_timestamps: &mut Option<bool>) -> Result<f64> {
        let mut ms = 0.0;
        for _ in 0..CLOCK_TRIES {
            ms = self.interpreter.time_by(self.repeats, uses_timestamps.unwrap_or(true))?.max(1e-6);
            if *uses_timestamps.get_or_insert(self.interpreter.used_timestamps) == self.interpreter.used_timestamps {
                break;
            }
        }
        self.repeats = Self::repeats_for(ms);
        Ok(ms)
    }

    pub fn millijoules(&mut self, meter: &Meter) -> Result<f64> {
        let repeats = self.repeats;
        Ok(1e3 * meter.joules_per_call(|| self.interpreter.time(repeats).map(drop))? / f64::from(repeats))
    }
}
