//! A bound program on one back end.

use ndarray::Array2;

use super::Options;
use super::kept::Kept;
use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device, TunedGpu};
use crate::dist::Crew;
use crate::error::{Result, error};
use crate::gpu::{Runner, Setup, Streamer};
use crate::graph::Graph;
use crate::ir::Program;
use crate::matrix::Matrix;
use crate::passes::Cuts;
use crate::plan::{Chooser, Fitted, Fitter, Laid, Plan, Stage};
use crate::reference;
use crate::tune::Replay;

pub enum Engine {
    Gpu(Box<Runner>),
    Streamed(Box<Streamer>),
    Cpu(Box<Executor>),
    Team(Box<Crew>),
    Reference { program: Program, graph: Box<Graph>, outputs: Vec<Array2<f64>> },
}

/// Gives a program with what is too large for any block split up.
pub type Binder<'a> = dyn Fn(Cuts) -> Result<Laid> + 'a;

pub fn with_fitter<T>(adapter: &TunedGpu, options: &Options, bind: &Binder, work: impl FnOnce(&Fitter) -> T) -> T {
    let (advisor, device, (buffer_bytes, alignment)) =
        (adapter.advisor(), &adapter.gpu.capabilities, adapter.gpu.buffer_limits());
    let chooser = || match &options.frozen {
        Some(frozen) => Box::new(Replay::new(frozen)) as Box<dyn Chooser>,
        None => Box::new(Kept::new(&[], device, &*advisor)),
    };
    work(&Fitter { bind, chooser: &chooser, device, buffer_bytes, alignment, reserved: options.reserved_bytes })
}

/// Without tiling. It has the frozen configurations, or else those of `earlier` stages as far as they go.
pub fn plan_after(earlier: &[Stage], laid: &Laid, adapter: &TunedGpu, options: &Options) -> Result<Plan> {
    let (advisor, device) = (adapter.advisor(), &adapter.gpu.capabilities);
    let (kept, replay) = (Kept::new(earlier, device, &*advisor), options.frozen.as_ref().map(Replay::new));
    Plan::of(laid, device, replay.as_ref().map_or(&kept as &dyn Chooser, |replay| replay))
}

impl Engine {
    /// On an adapter or the CPU. `finish` may add to a resident plan. Also says whether the program is run uncut.
    pub fn new(
        device: &Device,
        options: &Options,
        (whole, bind): (&Laid, &Binder),
        finish: impl FnOnce(&mut Plan) -> Result<()>,
    ) -> Result<(Self, bool)> {
        device.expect_single("an engine")?;
        let Backend::Gpu(adapter) = device.backend() else {
            return Ok((Self::Cpu(Box::new(Executor::new(whole.bound.clone(), Level::new())?)), true));
        };
        let fitted = with_fitter(adapter, options, bind, |fitter| fitter.fit(whole, options.memory_limit))?;
        let is_whole = matches!(fitted, Fitted::Whole(_));
        let engine = match fitted {
            Fitted::Whole(mut plan) | Fitted::Tiled(mut plan) => {
                finish(&mut plan)?;
                Self::Gpu(Box::new(Runner::reusable(&adapter.gpu, plan)?))
            }
            Fitted::Streamed(stream) => {
                Self::Streamed(Box::new(Streamer::new(&adapter.gpu, stream, options.offload_dir.clone())?))
            }
        };
        Ok((engine, is_whole))
    }

    /// The time that the adapter took to get ready.
    pub fn setup(&self) -> Setup {
        match self {
            Self::Gpu(runner) => runner.setup,
            Self::Streamed(streamer) => streamer.setup,
            Self::Team(crew) => crew.setup(),
            _ => Setup::default(),
        }
    }

    pub fn is_sound(&self) -> bool {
        match self {
            Self::Gpu(runner) => runner.is_sound(),
            Self::Streamed(streamer) => streamer.is_sound(),
            Self::Team(crew) => crew.is_sound(),
            _ => true,
        }
    }

    /// Moves a runner to another plan, unless the buffers that it outgrows could take it past the limit.
    pub fn follow(&mut self, plan: Plan, limit: Option<u64>) -> Result<()> {
        match self {
            Self::Gpu(runner) if runner.has_room(plan.most_bytes(), limit) => runner.follow(plan),
            _ => Err(error!(OutOfMemory, "the next plan needs memory of its own")),
        }
    }

    /// One forward pass, waited for. With `fetch`, reading the outputs then asks nothing more of the device.
    pub async fn forward(&mut self, options: &Options, fetch: bool) -> Result<()> {
        match self {
            Self::Gpu(runner) => {
                runner.timeout = options.timeout;
                if fetch { runner.run_and_fetch().await } else { runner.run() }
            }
            Self::Streamed(streamer) => streamer.run(options.timeout).await,
            Self::Cpu(executor) => executor.run(),
            Self::Team(crew) => crew.run(&Default::default()),
            Self::Reference { program, graph, outputs } => reference::run(program, graph).map(|new| *outputs = new),
        }
    }

    /// A stream's are those of a typical block of each phase.
    pub fn stages(&self) -> Vec<&Stage> {
        match self {
            Self::Gpu(runner) => runner.plan.stages.iter().collect(),
            Self::Streamed(streamer) => streamer.stream.stages().collect(),
            Self::Team(crew) => crew.stages().collect(),
            _ => Vec::new(),
        }
    }

    /// Off an adapter, the operations that run.
    pub fn dispatches(&self) -> usize {
        match self {
            Self::Gpu(runner) => runner.plan.dispatches.len(),
            Self::Streamed(streamer) => streamer.stream.dispatches().count(),
            Self::Cpu(executor) => executor.steps(),
            Self::Team(crew) => crew.dispatches(),
            Self::Reference { program, .. } => program.nodes.iter().filter(|node| !node.op.is_leaf()).count(),
        }
    }

    pub fn peak_bytes(&self) -> u64 {
        match self {
            Self::Gpu(runner) => runner.peak_bytes(),
            Self::Streamed(streamer) => streamer.stream.peak_bytes(),
            Self::Cpu(executor) => executor.bytes(),
            Self::Team(crew) => crew.peak_bytes(),
            Self::Reference { .. } => 0,
        }
    }

    pub fn shape(&self, position: usize) -> (usize, usize) {
        match self {
            Self::Gpu(runner) => runner.plan.output_shape(position),
            Self::Streamed(streamer) => (streamer.output(position).rows, streamer.output(position).width),
            Self::Cpu(executor) => (executor.output(position).rows(), executor.output(position).width()),
            Self::Team(crew) => (crew.results[position].rows(), crew.results[position].width()),
            Self::Reference { outputs, .. } => outputs[position].dim(),
        }
    }

    /// Lends one of the latest outputs, with its rows as they are stored.
    pub fn with_output<T>(&self, position: usize, take: impl FnOnce(&Matrix) -> Result<T>) -> Result<T> {
        match self {
            Self::Gpu(runner) => take(&runner.read(position)?),
            Self::Streamed(streamer) => take(&streamer.read(position)?),
            Self::Cpu(executor) => take(executor.output(position)),
            Self::Team(crew) => take(&crew.results[position]),
            Self::Reference { outputs, .. } => {
                let (rows, width) = self.shape(position);
                take(&Matrix::from_fn(rows, width, |row, column| outputs[position][[row, column]] as f32)?)
            }
        }
    }
}
