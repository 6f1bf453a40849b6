//! The device's side of a step.

use std::sync::Arc;

use ndarray::Array2;

use super::compiled::{Compiled, Work};
use super::planner::Planner;
use super::shared::SharedSteps;
use super::states::{Held, States};
use crate::cpu::{Executor, Level};
use crate::device::Device;
use crate::error::{Result, error};
use crate::gpu::{Offloader, Runner};
use crate::matrix::Matrix;
use crate::plan::{Contents, Laid};
use crate::reference;
use crate::session::Options;
use crate::tune::FrozenChoices;

enum Engine {
    Gpu(Box<Runner>),
    Cpu(Box<Executor>),
    Reference(Vec<Matrix>),
}

pub struct Stepper {
    pub planner: Planner,
    /// With the work that it is set up for.
    engine: Option<(Engine, Arc<Work>)>,
    pub offloader: Offloader,
    /// In place of the above, on several devices.
    pub shared: Option<SharedSteps>,
}

impl Stepper {
    pub fn new(device: &Device, options: &Options) -> Self {
        Self {
            planner: Planner::new(device, options),
            engine: None,
            offloader: Offloader::new(options.offload_dir.clone()),
            shared: SharedSteps::new(device, options),
        }
    }

    /// Chooses the configurations for every batch to come.
    pub fn configure(&mut self, first: &Work, frozen: Option<&FrozenChoices>) -> Result<()> {
        if let Work::Laid(laid, _) = first { self.planner.configure(laid, frozen) } else { Ok(()) }
    }

    /// `cached` bytes of the device's memory are a feature store's.
    pub fn run(&mut self, compiled: &Compiled, work: &Arc<Work>, states: &mut States, cached: u64) -> Result<()> {
        if let (Some(shared), Held::Host(matrices)) = (&mut self.shared, &mut states.held) {
            return shared.run(compiled, work, matrices);
        }
        let mut engine = match (self.engine.take(), &**work) {
            (Some((engine, own)), _) if Arc::ptr_eq(&own, work) => engine,
            (earlier, Work::Laid(laid, _)) => {
                self.set_up(earlier.map(|(engine, _)| engine), (compiled, laid), states, cached)?
            }
            (_, Work::Reference(_) | Work::Shared(..)) => Engine::Reference(Vec::new()),
        };
        match (&mut engine, &mut states.held, &**work) {
            (Engine::Gpu(runner), ..) => self.offloader.step(runner)?,
            (Engine::Cpu(executor), Held::Host(matrices), _) => executor.step(matrices, &compiled.carried)?,
            (Engine::Reference(outputs), Held::Host(matrices), Work::Reference(graph)) => {
                let wide = matrices.iter().map(|(slot, matrix)| (slot.clone(), matrix.to_array().mapv(f64::from)));
                let narrow = |values: &Array2<f64>| Matrix::from_view(values.mapv(|value| value as f32).view());
                *outputs = reference::run_with(&compiled.program, graph, &wide.collect())?
                    .iter()
                    .map(narrow)
                    .collect::<Result<_>>()?;
                let next = outputs.split_off(outputs.len() - compiled.carried.len());
                matrices.extend(compiled.carried.iter().cloned().zip(next));
            }
            _ => return Err(error!(Internal, "the states are on another device")),
        }
        self.engine = Some((engine, work.clone()));
        states.expect_sound()
    }

    fn set_up(
        &mut self,
        earlier: Option<Engine>,
        (compiled, laid): (&Compiled, &Laid),
        states: &States,
        cached: u64,
    ) -> Result<Engine> {
        let Held::Adapter(gpu, buffers, _) = &states.held else {
            return match earlier {
                Some(Engine::Cpu(mut executor)) => executor.follow(laid.bound.clone()).map(|()| Engine::Cpu(executor)),
                _ => Ok(Engine::Cpu(Executor::new(laid.bound.clone(), Level::new())?.into())),
            };
        };
        let (options, is_unlimited) = (self.planner.options.clone(), self.planner.options.memory_limit.is_none());
        // Buffers that serve again grow with room to spare, which a limit does not allow for.
        let earlier = earlier.filter(|_| is_unlimited);
        self.offloader.release();
        let plan = self.planner.plan(laid, &compiled.carried, [states.bytes(), cached], &mut self.offloader)?;
        let mut runner = match earlier {
            Some(Engine::Gpu(mut runner)) => runner.follow(plan).map(|()| runner)?,
            _ => Runner::with_states(gpu, plan, buffers)?.into(),
        };
        runner.timeout = options.timeout;
        Ok(Engine::Gpu(runner))
    }

    /// Frees the device's memory, for another stepper.
    pub fn release(&mut self) {
        self.engine = None;
        self.shared.iter_mut().for_each(SharedSteps::release);
        self.offloader.release();
    }

    /// One of the latest outputs, with its rows as they are stored.
    pub fn output(&self, position: usize) -> Result<Matrix> {
        let copy = |matrix: &Matrix| matrix.rows_at(0..matrix.rows());
        if let Some(crew) = self.shared.as_ref().and_then(SharedSteps::crew) {
            return copy(&crew.results[position]);
        }
        match &self.engine {
            Some((Engine::Gpu(runner), _)) => runner.read(position),
            Some((Engine::Cpu(executor), _)) => copy(executor.output(position)),
            Some((Engine::Reference(outputs), _)) => copy(&outputs[position]),
            None => Err(error!(Internal, "a step left no output")),
        }
    }

    /// What it holds beside the states and a feature store.
    pub fn bytes(&self, cached: u64) -> u64 {
        match &self.engine {
            Some((Engine::Gpu(runner), _)) => {
                let states = runner.plan.buffers.iter().filter(|buffer| matches!(buffer.contents, Contents::State(_)));
                (runner.peak_bytes() + self.offloader.bytes())
                    .saturating_sub(states.map(|buffer| buffer.bytes).sum::<u64>() + cached)
            }
            Some((Engine::Cpu(executor), _)) => executor.bytes(),
            _ => self.shared.as_ref().and_then(SharedSteps::crew).map_or(0, |crew| crew.peak_bytes()),
        }
    }
}
