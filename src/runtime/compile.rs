//! Decides how work runs on a device: with which kernels, and in how much memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::executable::Target;
use super::{Backend, Executable, LocalDevice, TunedGpu};
use crate::error::{Result, error};
use crate::gpu::{DeviceBuffer, TIMEOUT, offload_rates};
use crate::graph::Graph;
use crate::ir::{Program, Slot};
use crate::plan::{
    BuiltIn, CallTransfers, Chooser, Fit, Interface, Lowered, MemoryPlanner, PinnedConfigs, Precision, Rates,
    RematCosts, RowOrders, Stage,
};
use crate::tune::{Advisor, FrozenChoices, Replay};

#[derive(Clone, Debug)]
pub struct Settings {
    pub precision: Precision,
    pub frozen: Option<FrozenChoices>,
    /// Whether all work that follows must get its configurations from the first, and none from the tuning database,
    /// which might change before a run is resumed.
    pub is_reproducible: bool,
    pub timeout: Duration,
    pub memory_limit: Option<u64>,
    /// The part of the memory limit that something else holds, such as the states or a feature cache.
    pub reserved_bytes: u64,
    pub offload_dir: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let (precision, frozen, is_reproducible, memory_limit, reserved_bytes, offload_dir) = Default::default();
        Self { precision, frozen, is_reproducible, timeout: TIMEOUT, memory_limit, reserved_bytes, offload_dir }
    }
}

#[derive(Clone)]
pub enum Code {
    Lowered(Lowered),
    /// For the reference, which runs the program as the layers wrote it, and so checks the passes too.
    Written(Arc<Program>, Arc<Graph>),
}

#[derive(Clone)]
pub struct Work<'a> {
    pub code: Code,
    /// The states that the last outputs replace.
    pub carried: &'a [Slot],
    pub has_gradients: bool,
    /// Whether it will be called again and again with other inputs, so that memory for their transfers pays.
    pub is_called: bool,
    pub fit: Fit,
    /// Set if the arguments and outputs are an application's buffers, so that the work is recorded and not run.
    pub application: Option<&'a RowOrders>,
    /// The arguments that are on the adapter already. With some, the graph's tables are shared with other such work.
    pub arguments: BTreeMap<usize, Arc<DeviceBuffer>>,
}

impl Work<'_> {
    /// Work that reads no state, and returns its outputs.
    pub fn new(code: Code) -> Self {
        let (carried, has_gradients, is_called, fit, application, arguments) = Default::default();
        Self { code, carried, has_gradients, is_called, fit, application, arguments }
    }
}

pub fn compile(work: Work, device: &LocalDevice, settings: &Settings) -> Result<Executable> {
    let mut compiler =
        Compiler { device: device.clone(), settings: settings.clone(), configs: None, rates: OnceLock::new() };
    compiler.target(work).map(|target| Executable::new(compiler, target))
}

/// Returns what the program gives the kernels to do. If it is too large to bind, that is a typical block of each phase.
pub fn workloads(lowered: &Lowered, device: &LocalDevice, settings: &Settings) -> Result<Vec<Lowered>> {
    let compiler =
        Compiler { device: device.clone(), settings: settings.clone(), configs: None, rates: OnceLock::new() };
    let Some(adapter) = device.gpu() else { return Ok(vec![lowered.clone()]) };
    compiler.with_planner(adapter, &Work::new(Code::Lowered(lowered.clone())), |planner| planner.workloads(lowered))
}

/// What an executable keeps for the work that follows.
#[derive(Clone)]
pub(super) struct Compiler {
    pub device: LocalDevice,
    pub settings: Settings,
    /// Set once there has been a plan.
    pub configs: Option<Arc<[Stage]>>,
    /// Measured when a plan is first rematerialised.
    rates: OnceLock<Rates>,
}

impl Compiler {
    pub fn target(&mut self, work: Work) -> Result<Target> {
        let carried = work.carried.to_vec();
        match (&self.device.backend, &work.code) {
            (Backend::Gpu(adapter), Code::Lowered(lowered)) => {
                let plan = self.with_planner(adapter, &work, |planner| planner.plan(lowered))?;
                if self.configs.is_none() || !self.settings.is_reproducible {
                    self.configs = Some(plan.configs().into());
                }
                let bound = (!plan.inputs.is_empty()).then(|| lowered.bound.clone());
                Ok(Target::Gpu { plan: plan.into(), arguments: work.arguments, bound })
            }
            (Backend::Cpu, Code::Lowered(lowered)) => Ok(Target::Cpu { bound: lowered.bound.clone(), carried }),
            (Backend::Reference, Code::Written(program, graph)) => {
                Ok(Target::Reference { program: program.clone(), graph: graph.clone(), carried })
            }
            _ => Err(error!(Internal, "the program was made for another kind of device than `{}`", self.device.name())),
        }
    }

    fn with_planner<T>(&self, adapter: &TunedGpu, work: &Work, take: impl FnOnce(&MemoryPlanner) -> T) -> T {
        let (settings, advisor, device) = (&self.settings, &*adapter.advisor(), &adapter.gpu.capabilities);
        let built_in = BuiltIn(device);
        let chooser = || -> Box<dyn Chooser> {
            match (&self.configs, &settings.frozen) {
                (Some(first), _) if settings.is_reproducible => Box::new(PinnedConfigs::new(first, device, &built_in)),
                (_, Some(frozen)) => Box::new(Replay::new(frozen)),
                (latest, None) => Box::new(PinnedConfigs::new(latest.as_deref().unwrap_or_default(), device, advisor)),
            }
        };
        let (costs, (buffer_bytes, alignment)) =
            (Costs { compiler: self, adapter, advisor }, adapter.gpu.buffer_limits());
        let transfers = match work.is_called && settings.memory_limit.is_none() {
            true if adapter.gpu.has_unified_memory() => CallTransfers::Mapped,
            true => CallTransfers::Staged,
            false => CallTransfers::Bounded,
        };
        take(&MemoryPlanner {
            chooser: &chooser,
            remat: work.has_gradients.then_some(&costs as &dyn RematCosts),
            interface: Interface { carried: work.carried, application: work.application, transfers },
            fit: work.fit,
            device,
            buffer_bytes,
            alignment,
            limit: settings.memory_limit,
            reserved: settings.reserved_bytes,
        })
    }
}

struct Costs<'a> {
    compiler: &'a Compiler,
    adapter: &'a TunedGpu,
    advisor: &'a Advisor,
}

impl RematCosts for Costs<'_> {
    fn predicted_ms(&self, stage: &Stage) -> f64 {
        self.advisor.model().predict(&stage.task, &stage.advice.choice).ms
    }

    fn rates(&self) -> Result<Rates> {
        let Compiler { settings, rates, .. } = self.compiler;
        let room = settings.memory_limit.unwrap_or(u64::MAX).saturating_sub(settings.reserved_bytes);
        let measure = || offload_rates(&self.adapter.gpu, settings.offload_dir.clone(), room);
        rates.get().map_or_else(|| measure().map(|measured| *rates.get_or_init(|| measured)), |known| Ok(*known))
    }
}
