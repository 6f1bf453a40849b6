//! Running on an application's own wgpu 31 device, with its buffers and in its encoders.
//!
//! wgpu's types appear only here, so that a later wgpu can get a module beside this one.
//!
//! ```
//! use wgnn::wgpu31::{self, Recorder, Rows, wgpu};
//! use wgnn::{Graph, Layer, Model, Weights};
//! use wgpu::util::DeviceExt;
//!
//! # let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
//! # let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
//! # let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
//! let contents = [1.0f32, 2.0, 3.0].map(f32::to_ne_bytes).concat();
//! let usage = wgpu::BufferUsages::STORAGE;
//! let values = device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents: &contents, usage });
//!
//! let (model, graph) = (Model::new([Layer::new("LGConv")], Weights::new())?, Graph::from_edges(3, [(0, 1), (1, 2)])?);
//! let mut recorder = Recorder::new(&wgpu31::device(&device, &queue)?, &model)?;
//! let mut encoder = device.create_command_encoder(&Default::default());
//! let rows = Rows::new(&values, 1);
//! let receipt = recorder.record(&mut encoder, &graph, &[("x", rows)], &[rows])?;
//! // Passes that are recorded from here on see the output.
//! queue.submit([encoder.finish()]);
//! receipt.wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;
use std::time::Duration;

pub use wgpu;

use crate::error::{Result, ensure, error};
pub use crate::gpu::Rows;
use crate::gpu::{Gpu, Tickets, Verdict};
use crate::session::PlanCache;
use crate::{Device, Graph, Model, Options};

/// The optional features that wgnn uses if the device has them. Ask for `adapter.features() & USEFUL_FEATURES`.
pub const USEFUL_FEATURES: wgpu::Features = crate::gpu::USEFUL_FEATURES;

/// The application's device, for sessions and recorders. Its error and loss handlers stay as they are.
///
/// wgnn keeps within the device's limits and features. It needs WebGPU's default of 8 storage buffers in a stage,
/// which is more than `Limits::downlevel_defaults` has. Calls that wait poll the device, and so may run the
/// application's callbacks.
pub fn device(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    Gpu::adopt(device, queue).map(Device::on)
}

/// A model that is recorded into the application's encoders. It reads no result back, and does not wait for its work.
///
/// Like a [`Session`](crate::Session), it keeps its configurations and its memory from graph to graph. A graph
/// keeps that memory until its work has finished, so each different graph in flight takes a set of its own.
pub struct Recorder {
    gpu: Arc<Gpu>,
    plans: PlanCache,
    tickets: Tickets,
    timeout: Duration,
}

impl Recorder {
    /// A recorder with the default [`Options`], on what [`device`] gave.
    pub fn new(device: &Device, model: &Model) -> Result<Self> {
        Self::with_options(device, model, Options::new())
    }

    /// A recorder with these options, which cannot include feedback, falling back or a memory limit.
    pub fn with_options(device: &Device, model: &Model, options: Options) -> Result<Self> {
        let gpu = device.adapter("recording")?.gpu.clone();
        ensure!(
            gpu.adapter.is_an_applications(),
            "recording needs the application's own device, from `wgpu31::device`"
        );
        ensure!(!options.feedback && !options.falls_back, "a recorder can neither time its kernels nor fall back");
        ensure!(options.runtime.memory_limit.is_none(), "a recorder cannot stream, so it takes no memory limit");
        let timeout = options.runtime.timeout;
        Ok(Self { gpu, plans: PlanCache::new(device, model, options), tickets: Tickets::default(), timeout })
    }

    /// Plans afresh for graphs like this one, as [`Session::specialize`](crate::Session::specialize) does.
    ///
    /// `inputs` has the name and the width of each field that will come from a buffer. It gives each output's
    /// name, and its rows and columns.
    pub fn specialize(&mut self, graph: &Graph, inputs: &[(&str, usize)]) -> Result<Vec<(String, (usize, usize))>> {
        self.plans.clear();
        Ok(self.plans.ready_for(&graph.lending(inputs.iter().copied())?)?.shapes())
    }

    /// Adds a run of the model to the encoder, which must be of the same device. If it fails, it adds nothing.
    ///
    /// The fields that `inputs` names come from those buffers, and the rest from the graph. Numbers that pick rows,
    /// such as `edge_type`, must be in the graph, since the host checks them. `outputs` has a place for each of the
    /// model's outputs, which may be where an input was. Rows are in the order that the graph was given in.
    pub fn record(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        graph: &Graph,
        inputs: &[(&str, Rows)],
        outputs: &[Rows],
    ) -> Result<Receipt> {
        let graph = graph.lending(inputs.iter().map(|(name, rows)| (*name, rows.width)))?;
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(|(name, _)| *name);
        let prepared = self.plans.ready_for(&graph)?;
        let (names, given) = (&prepared.output_names, outputs.len());
        ensure!(names.len() == given, "expected a buffer for each output ({}), found {given}", names.join(", "));
        let outputs: Vec<_> = names.iter().map(String::as_str).zip(outputs.iter().copied()).collect();
        let verdict = prepared.interpreter().ok_or_else(|| error!(Internal, "a recorder has no plan"))?.record(
            encoder,
            &inputs,
            &outputs,
            &self.tickets,
        )?;
        Ok(Receipt { gpu: self.gpu.clone(), verdict, timeout: self.timeout })
    }
}

/// Tells whether a recorded run's output can be trusted. A failure that nobody reads is logged as a warning.
///
/// A driver may drop work and report it as finished. Only a receipt shows that. If an input is not finite, or half
/// precision overflows, the output is also filled with NaN.
#[must_use = "only the receipt tells whether the work ran"]
pub struct Receipt {
    gpu: Arc<Gpu>,
    verdict: Arc<Verdict>,
    timeout: Duration,
}

impl Receipt {
    /// None until the encoder has been submitted, the work has finished, and a poll or a submission has noticed.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.verdict.hear().or_else(|| self.gpu.check(None).err().map(Err))
    }

    /// Waits for the work, which must have been submitted. A browser cannot wait: ask for the outcome in a later frame.
    pub fn wait(self) -> Result<()> {
        if let Some(outcome) = self.outcome() {
            return outcome;
        }
        self.gpu.drain(self.timeout)?;
        // Another thread's poll may be the one that is delivering it.
        for _ in 0..if cfg!(target_family = "wasm") { 0 } else { 1000 } {
            match self.outcome() {
                Some(outcome) => return outcome,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(error!(Input, "the work has no outcome yet; submit its encoder before waiting for it"))
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Recorder({})", self.gpu.adapter)
    }
}

impl std::fmt::Debug for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
