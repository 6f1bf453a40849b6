//! Builds, checks and measures one configuration on an adapter.

use std::sync::Arc;

use super::Meter;
use crate::error::Result;
use crate::gpu::{Gpu, Interpreter};
use crate::kernels::Choice;
use crate::plan::Plan;
use crate::workload::Workload;

/// Short kernels are repeated within a submission until it is this long, which hides the clock's resolution.
const SHORTEST_SAMPLE_MS: f64 = 1.0;
const MOST_REPEATS: f64 = 64.0;
const CLOCK_TRIES: usize = 3;

/// A configuration with its buffers.
pub struct Contestant {
    pub interpreter: Interpreter,
    /// The time of the run that [`Self::admit`] checked, which may include compiling.
    pub first_ms: f64,
    repeats: u32,
}

impl Contestant {
    /// Loads a configuration, and fails unless it gives the reference's result.
    pub fn admit(gpu: &Arc<Gpu>, workload: &Workload, choice: &Choice) -> Result<Self> {
        let start = web_time::Instant::now();
        let plan = workload.plan(choice, &gpu.capabilities)?;
        let prepare_ms = crate::timing::elapsed_ms(start);
        let mut own = Self::load(gpu, plan.into(), None)?;
        own.interpreter.setup.prepare_ms = prepare_ms;
        own.poison()?;
        // Some drivers compile at the first dispatch.
        own.first_ms = own.milliseconds()?;
        own.check(workload, choice).map(|()| own)
    }

    /// Loads a plan, in the buffers of an `earlier` one on the same workload if there is one.
    pub fn load(gpu: &Arc<Gpu>, plan: Arc<Plan>, earlier: Option<Self>) -> Result<Self> {
        let mut interpreter = match earlier {
            Some(earlier) => earlier.interpreter.follow_with_guards(plan),
            None => Interpreter::with_guards(gpu, plan),
        }?;
        interpreter.settle().map(|()| Self { interpreter, first_ms: 0.0, repeats: 1 })
    }

    /// Overwrites what earlier runs left, so that only the next run can pass [`Self::check`].
    pub fn poison(&mut self) -> Result<()> {
        self.interpreter.poison().and_then(|()| self.interpreter.settle())
    }

    pub fn check(&mut self, workload: &Workload, choice: &Choice) -> Result<()> {
        workload.spot_check(&self.interpreter.read(0)?)?;
        let is_baseline = choice.definition().is_some_and(|kernel| kernel.baseline);
        if is_baseline { Ok(()) } else { self.interpreter.check_guards() }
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
