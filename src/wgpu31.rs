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
use crate::gpu::{Gpu, Tickets, Verdict, off_thread};
use crate::session::PlanCache;
use crate::sparse::DenseMatrix;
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

/// Where [`Recorder::record`] puts an output. It is made from [`Rows`], or from a pair of the output's name and those.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    name: Option<&'a str>,
    rows: Rows<'a>,
}

impl<'a> From<Rows<'a>> for Output<'a> {
    fn from(rows: Rows<'a>) -> Self {
        Self { name: None, rows }
    }
}

impl<'a, 'n: 'a, 'r: 'a> From<(&'n str, Rows<'r>)> for Output<'a> {
    fn from((name, rows): (&'n str, Rows<'r>)) -> Self {
        Self { name: Some(name), rows }
    }
}

/// A model that is recorded into the application's encoders. It reads no result back, and does not wait for its work.
///
/// Like a [`Session`](crate::Session), it keeps its configurations and its memory from graph to graph. A graph
/// keeps that memory until its work has finished, so each different graph in flight takes a set of its own.
pub struct Recorder {
    gpu: Arc<Gpu>,
    model: Model,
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
        let plans = PlanCache::new(device, model, options);
        Ok(Self { gpu, model: model.clone(), plans, tickets: Tickets::default(), timeout })
    }

    /// Plans afresh for graphs like this one, as [`Session::specialize`](crate::Session::specialize) does.
    ///
    /// `inputs` has the name and the width of each field that will come from a buffer. It gives each output's
    /// name, and its rows and columns.
    pub fn specialize(&mut self, graph: &Graph, inputs: &[(&str, usize)]) -> Result<Vec<(String, (usize, usize))>> {
        self.plans.clear();
        self.output_shapes(graph, inputs)
    }

    /// Returns what [`Self::specialize`] does, and keeps the plans that it has.
    pub fn output_shapes(&mut self, graph: &Graph, inputs: &[(&str, usize)]) -> Result<Vec<(String, (usize, usize))>> {
        let graph = graph.lending(inputs.iter().map(|&(name, width)| (self.model.field_name(name), width)))?;
        Ok(self.plans.ready_for(&graph, &[])?.shapes())
    }

    /// Adds a run of the model to the encoder, which must be of the same device. If it fails, it adds nothing.
    ///
    /// The fields that `inputs` names come from those buffers, and the rest from the graph. Numbers that pick rows,
    /// such as `edge_type`, must be in the graph, since the host checks them. Rows are in the order that the graph was
    /// given in.
    ///
    /// `outputs` is [`Rows`] for each of the model's outputs in turn, or pairs of a name and [`Rows`]. Only the outputs
    /// that are named are computed. An output may be where an input was.
    pub fn record<'a>(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        graph: &Graph,
        inputs: &[(&str, Rows)],
        outputs: &[impl Into<Output<'a>> + Copy],
    ) -> Result<Receipt> {
        self.record_into(encoder, graph, inputs, &Vec::from_iter(outputs.iter().map(|&output| output.into())))
    }

    fn record_into(
        &mut self,
        encoder: &mut wgpu::CommandEncoder,
        graph: &Graph,
        inputs: &[(&str, Rows)],
        given: &[Output],
    ) -> Result<Receipt> {
        let model = &self.model;
        let graph = graph.lending(inputs.iter().map(|(name, rows)| (model.field_name(name), rows.width)))?;
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(|(name, _)| model.field_name(name));
        let named = given.iter().map(|own| own.name).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty());
        let selected = named.map(|names| model.selection(names)).transpose()?;
        let prepared = self.plans.ready_for(&graph, selected.as_deref().unwrap_or_default())?;
        let (names, count) = (&prepared.output_names, given.len());
        ensure!(names.len() == count, "expected a buffer for each output ({}), found {count}", names.join(", "));
        let buffer_of = |(position, name): (usize, &String)| {
            let named = given.iter().find(|own| own.name.is_some_and(|own| model.output_name(own) == name));
            let own = if selected.is_some() { named } else { given.get(position) };
            own.map(|own| own.rows).ok_or_else(|| error!(Input, "expected a buffer for the output `{name}`"))
        };
        let buffers = names.iter().enumerate().map(buffer_of).collect::<Result<Vec<_>>>()?;
        let outputs = Vec::from_iter(names.iter().map(String::as_str).zip(buffers));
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

    /// Waits for the work, which must have been submitted. A browser cannot wait, and has [`Self::wait_async`].
    pub fn wait(self) -> Result<()> {
        self.verdict.wait(&self.gpu, self.timeout)
    }

    /// As [`Self::wait`], without blocking the thread.
    pub async fn wait_async(self) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return std::future::poll_fn(|context| self.verdict.poll(context)).await;
        }
        off_thread(async move { self.wait() }).await
    }
}

/// Copies between a matrix on an application's device and its own buffers. Both calls submit the copy, and wait for it.
impl DenseMatrix {
    /// Takes its values from `rows`, which are on the same device and have its shape. Each must be finite.
    pub fn copy_from_buffer(&mut self, rows: Rows) -> Result<()> {
        self.read_rows(rows)
    }

    /// Writes its values to `rows`, which are on the same device and have its shape.
    pub fn copy_to_buffer(&self, rows: Rows) -> Result<()> {
        self.write_rows(rows)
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
