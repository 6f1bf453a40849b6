//! Plans the steps of a run on an adapter: with the same configurations for every batch, and within the memory limit.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::device::Device;
use crate::error::{Result, error};
use crate::gpu::Offloader;
use crate::ir::{Slot, Value};
use crate::kernels::{Capabilities, Task, built_in_choice};
use crate::plan::{Advice, Chooser, Contents, Laid, Origin, Plan, Relief, Savings, Stage, Times, relieve};
use crate::session::{Kept, Options, TuneSettings, plan_after, tune};
use crate::size::Size;
use crate::tune::{FrozenChoices, Job};

/// For a batch that the run's configuration cannot take. The database might change before the run is resumed.
struct BuiltIn<'a>(&'a Capabilities);

impl Chooser for BuiltIn<'_> {
    fn choose(&self, _: &str, task: &Task) -> Result<Advice> {
        built_in_choice(task, self.0).map(|choice| Advice::new(choice, Origin::BuiltIn))
    }
}

pub struct Planner {
    device: Device,
    pub options: Options,
    stages: Vec<Stage>,
    /// Of the latest plan, if it did not fit as it was.
    pub savings: Option<Savings>,
}

impl Planner {
    pub fn new(device: &Device, options: &Options) -> Self {
        Self { device: device.clone(), options: options.clone(), stages: Vec::new(), savings: None }
    }

    pub fn tune(&self, laid: &Laid, budget: Duration) -> Result<()> {
        if self.device.is_adapter() {
            let settings = TuneSettings { budget: Some(budget), exhaustive: false, meter: None };
            tune(&self.device, &Job::all_of(laid, "a training step"), &settings, &mut |_| ())?;
        }
        Ok(())
    }

    /// Chooses the run's configurations, which are `frozen` if those are for this program.
    pub fn configure(&mut self, laid: &Laid, frozen: Option<&FrozenChoices>) -> Result<()> {
        let Ok(adapter) = self.device.adapter("") else { return Ok(()) };
        let plan = |frozen: Option<&FrozenChoices>| {
            plan_after(&[], laid, adapter, &Options { frozen: frozen.cloned(), ..self.options.clone() })
        };
        let plan = match (plan(frozen), frozen) {
            (Err(cause), Some(_)) => plan(None)
                .inspect(|_| log::warn!("the run goes on with other kernels, which round differently: {cause}")),
            (plan, _) => plan,
        };
        plan.map(|plan| self.stages = plan.stages)
    }

    pub fn frozen(&self) -> Option<FrozenChoices> {
        self.device.is_adapter().then(|| FrozenChoices::of(self.stages.iter().collect()))
    }

    /// The states, and a feature store, already hold so many bytes.
    pub fn plan(
        &mut self,
        laid: &Laid,
        carried: &[Slot],
        [states, cached]: [u64; 2],
        offloader: &mut Offloader,
    ) -> Result<Plan> {
        let adapter = self.device.adapter("planning")?;
        let device = &adapter.gpu.capabilities;
        let plan_of = |laid: &Laid, stages: &[Stage]| {
            let mut plan = Plan::of(laid, device, &Kept::new(stages, device, &BuiltIn(device)))?;
            plan.carry(carried);
            Ok::<_, crate::Error>(plan)
        };
        let bytes_of = |plan: &Plan, counts: fn(&Contents) -> bool| -> u64 {
            plan.buffers.iter().filter(|buffer| counts(&buffer.contents)).map(|buffer| buffer.bytes).sum()
        };
        let most_bytes = |plan: &Plan| {
            let others = states.saturating_sub(bytes_of(plan, |contents| matches!(contents, Contents::State(_))));
            plan.most_bytes_beside(cached) + cached + others
        };
        let whole = plan_of(laid, &self.stages)?;
        self.savings = None;
        let Some(limit) = self.options.memory_limit.filter(|&limit| most_bytes(&whole) > limit) else {
            return Ok(whole);
        };
        let stages: BTreeMap<Value, &Stage> =
            laid.tasks().into_iter().map(|(value, _)| value).zip(&whole.stages).collect();
        let (advisor, rates) = (adapter.advisor(), offloader.rates(&adapter.gpu, limit)?);
        let predicted = |stage: &&Stage| advisor.model().predict(&stage.task, &stage.advice.choice).ms;
        let times = Times {
            operations: laid
                .bound
                .program
                .values()
                .map(|(value, _)| stages.get(&value).map_or(0.0, predicted))
                .collect(),
            rates,
        };
        // Recomputing at most doubles the dispatches, and each transfer has a receipt.
        let small = (2 * Plan::PARAMS_BYTES + 16) * (whole.dispatches.len() + laid.layouts.len()) as u64;
        let fixed = most_bytes(&whole) - bytes_of(&whole, |contents| matches!(contents, Contents::Working)) + small;
        match relieve(laid, &times, limit.saturating_sub(fixed))? {
            Relief::Fits(derived, savings) => {
                let laid = laid.part(&derived);
                let own = laid
                    .tasks()
                    .into_iter()
                    .filter_map(|(value, _)| stages.get(&derived.origins[value.0]).copied().cloned());
                self.savings = Some(savings);
                plan_of(&laid, &own.collect::<Vec<_>>())
            }
            Relief::Needs(bytes) => {
                let needed = (fixed + bytes).min(most_bytes(&whole));
                let rounded = needed.next_multiple_of((needed.next_power_of_two() / 64).max(1024));
                Err(error!(
                    OutOfMemory,
                    "a step does not fit {}, even with offloading; a limit of {} would do, or smaller batches",
                    Size(limit),
                    Size(rounded)
                ))
            }
        }
    }
}
