//! A model made ready for a graph on one back end, and then for each graph that follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2, aview1};
use web_time::Instant;

use super::Options;
use super::kept::Kept;
use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device, TunedGpu};
use crate::error::{Result, ensure, error};
use crate::gpu::{Runner, Setup};
use crate::graph::{Graph, Words};
use crate::ir::{Op, Program, Value};
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::{Bound, Planning, Topology, optimize};
use crate::plan::{Chooser, Plan, Settings, Stage};
use crate::reference;
use crate::timing::elapsed_ms;
use crate::tune::{Replay, RoughCosts};

pub enum Engine {
    Gpu(Box<Runner>),
    Cpu(Box<Executor>),
    Reference { program: Program, outputs: Vec<Array2<f64>> },
}

/// The caller's place for each stored row, of the arguments and outputs where they are not the same.
#[derive(Default)]
pub struct Orders {
    arguments: BTreeMap<usize, Words>,
    outputs: BTreeMap<usize, Words>,
}

pub struct Prepared {
    /// As the caller gave it.
    pub given: Graph,
    pub output_names: Vec<String>,
    orders: Orders,
    /// The reference has none.
    bound: Option<Bound>,
    pub engine: Engine,
    pub setup: Setup,
}

/// The graph as the kernels will see it.
fn stored(graph: &Graph, program: &Program, options: &Options) -> Result<Graph> {
    // A search breaks ties by the nodes' numbers.
    let searches = || program.nodes.iter().any(|node| matches!(node.op, Op::Search(..)));
    match options.reorder {
        true if searches() => log::warn!("the graph of a model that searches for neighbours is not reordered"),
        true => return graph.reordered(),
        false => {}
    }
    Ok(graph.clone())
}

fn orders(bound: &Bound, topology: &Topology) -> Result<Orders> {
    let (program, mut orders) = (&bound.program, Orders::default());
    let order = |position, value: Value| {
        Ok(topology.given_order(&program[value].rows)?.map(|order| (position, Arc::new(order))))
    };
    for (value, node) in program.values() {
        if let Op::Argument(position) = node.op {
            orders.arguments.extend(order(position, value)?);
        }
    }
    for (position, value) in program.outputs().into_iter().enumerate() {
        orders.outputs.extend(order(position, value)?);
    }
    Ok(orders)
}

/// The program after every pass, bound to the graph, and the order of each output's rows.
pub fn bind(program: &Program, device: &Device, graph: &Graph, options: &Options) -> Result<(Bound, Orders)> {
    let (stored, costs) =
        (stored(graph, program, options)?, if device.is_adapter() { &RoughCosts::ADAPTER } else { &RoughCosts::CPU });
    let topology = &Topology::new(&stored);
    let bound = optimize(program, &Planning { topology, costs, without: &options.without })?;
    orders(&bound, topology).map(|orders| (bound, orders))
}

/// With the frozen configurations, or else with those of `earlier` stages as far as they go.
fn plan(bound: &Bound, orders: &Orders, adapter: &TunedGpu, options: &Options, earlier: &[Stage]) -> Result<Plan> {
    let (advisor, device) = (adapter.advisor(), &adapter.gpu.capabilities);
    let (kept, replay) = (Kept::new(earlier, device, &*advisor), options.frozen.as_ref().map(Replay::new));
    let chooser = replay.as_ref().map_or(&kept as &dyn Chooser, |replay| replay);
    let mut plan = Plan::new(bound, &Settings { device, precision: options.precision, chooser })?;
    if options.is_recorded {
        let side = |is_inward| if is_inward { &orders.arguments } else { &orders.outputs };
        plan.add_crossings(device, |is_inward, position| side(is_inward).get(&position).cloned());
    }
    Ok(plan)
}

impl Prepared {
    pub fn new(device: &Device, model: &Model, graph: &Graph, options: &Options) -> Result<Self> {
        let (start, given) = (Instant::now(), graph.clone());
        let (program, output_names) = model.program(graph)?;
        if let Backend::Reference = device.backend() {
            let (orders, engine) = (Orders::default(), Engine::Reference { program, outputs: Vec::new() });
            return Ok(Self { given, output_names, orders, bound: None, engine, setup: Setup::default() });
        }
        let (bound, orders) = bind(&program, device, graph, options)?;
        let (engine, setup) = match device.backend() {
            Backend::Gpu(adapter) => {
                let plan = plan(&bound, &orders, adapter, options, &[])?;
                let (prepare_ms, runner) = (elapsed_ms(start), Runner::reusable(&adapter.gpu, plan)?);
                let setup = Setup { prepare_ms, ..runner.setup };
                (Engine::Gpu(Box::new(runner)), setup)
            }
            _ => (
                Engine::Cpu(Box::new(Executor::new(bound.clone(), Level::new())?)),
                Setup { prepare_ms: elapsed_ms(start), ..Setup::default() },
            ),
        };
        Ok(Self { given, output_names, orders, bound: Some(bound), engine, setup })
    }

    /// Whether the layers would write the same program for this graph.
    pub fn can_follow(&self, graph: &Graph) -> bool {
        let is_alike = graph.has_parts_of(&self.given) && graph.batches().is_empty() == self.given.batches().is_empty();
        is_alike && self.bound.is_some()
    }

    /// The same program on a graph that it can follow. Nothing changes yet.
    pub fn rebound(&self, graph: &Graph, options: &Options) -> Result<(Bound, Orders)> {
        let earlier = self.bound.as_ref().ok_or_else(|| error!(Internal, "the reference cannot follow a graph"))?;
        let stored = stored(graph, &earlier.program, options)?;
        let topology = &Topology::new(&stored);
        let bound = earlier.on(topology)?;
        orders(&bound, topology).map(|orders| (bound, orders))
    }

    /// Moves to what [`Self::rebound`] gave, with the configurations and the memory that it has.
    pub fn follow(
        mut self,
        device: &Device,
        graph: &Graph,
        (bound, orders): (Bound, Orders),
        options: &Options,
    ) -> Result<Self> {
        match (&mut self.engine, device.backend()) {
            (Engine::Gpu(runner), Backend::Gpu(adapter)) => {
                runner.follow(plan(&bound, &orders, adapter, options, &runner.plan.stages)?)
            }
            (Engine::Cpu(executor), _) => executor.follow(bound.clone()),
            _ => Err(error!(Internal, "only an adapter or the CPU can follow a graph")),
        }?;
        Ok(Self { given: graph.clone(), orders, bound: Some(bound), ..self })
    }

    /// As [`Self::follow`] on an adapter, in new memory of the same size.
    pub fn beside(
        &self,
        device: &Device,
        graph: &Graph,
        (bound, orders): (Bound, Orders),
        options: &Options,
    ) -> Result<Self> {
        let plan = plan(&bound, &orders, device.adapter("recording")?, options, &self.runner()?.plan.stages)?;
        let (engine, output_names) = (Engine::Gpu(Box::new(self.runner()?.beside(plan)?)), self.output_names.clone());
        Ok(Self { given: graph.clone(), output_names, orders, bound: Some(bound), engine, setup: self.setup })
    }

    pub fn is_sound(&self) -> bool {
        !matches!(&self.engine, Engine::Gpu(runner) if !runner.is_sound())
    }

    pub fn runner(&self) -> Result<&Runner> {
        match &self.engine {
            Engine::Gpu(runner) => Ok(runner),
            _ => Err(error!(Internal, "only an adapter has a plan")),
        }
    }

    /// Waits for the uploads, so that the first run's time is its own.
    pub fn settle(&mut self) -> Result<()> {
        if let Engine::Gpu(runner) = &mut self.engine {
            runner.settle()?;
            self.setup.upload_ms = runner.setup.upload_ms;
        }
        Ok(())
    }

    pub fn shapes(&self) -> Vec<(String, (usize, usize))> {
        self.output_names.iter().enumerate().map(|(position, name)| (name.clone(), self.shape(position))).collect()
    }

    /// One forward pass, waited for. The output stays where it is.
    pub fn forward(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Gpu(runner) => runner.run(),
            Engine::Cpu(executor) => executor.run(),
            Engine::Reference { program, outputs } => reference::run(program, &self.given).map(|new| *outputs = new),
        }
    }

    fn shape(&self, position: usize) -> (usize, usize) {
        match &self.engine {
            Engine::Gpu(runner) => (runner.plan.outputs[position].1.rows, runner.plan.outputs[position].1.width),
            Engine::Cpu(executor) => (executor.output(position).rows(), executor.output(position).width()),
            Engine::Reference { outputs, .. } => outputs[position].dim(),
        }
    }

    /// Copies one of the latest outputs, with its rows in the caller's order.
    pub fn read_into(&self, position: usize, out: ArrayViewMut2<f32>) -> Result<()> {
        let ((rows, width), order) = (self.shape(position), self.orders.outputs.get(&position).map(|order| &order[..]));
        ensure!(
            out.dim() == (rows, width),
            "expected room for {rows} × {width} values, found {} × {}",
            out.nrows(),
            out.ncols()
        );
        match &self.engine {
            Engine::Gpu(runner) => copy_finite(&runner.read(position)?, order, out),
            Engine::Cpu(executor) => copy_finite(executor.output(position), order, out),
            Engine::Reference { outputs, .. } => copy_finite(
                &Matrix::from_fn(rows, width, |row, column| outputs[position][[row, column]] as f32)?,
                order,
                out,
            ),
        }
    }

    pub fn read(&self, position: usize) -> Result<Array2<f32>> {
        let mut output = Array2::zeros(self.shape(position));
        self.read_into(position, output.view_mut()).map(|()| output)
    }

    pub fn read_only_output(&self) -> Result<Array2<f32>> {
        expect_one(&self.output_names)?;
        self.read(0)
    }

    pub fn read_all(&self) -> Result<Vec<(String, Array2<f32>)>> {
        self.output_names.iter().enumerate().map(|(position, name)| Ok((name.clone(), self.read(position)?))).collect()
    }
}

/// For calls that take or give one matrix.
pub fn expect_one(output_names: &[String]) -> Result<()> {
    ensure!(output_names.len() == 1, "the model has several outputs ({}); use `run_all`", output_names.join(", "));
    Ok(())
}

fn copy_finite(matrix: &Matrix, order: Option<&[u32]>, mut out: ArrayViewMut2<f32>) -> Result<()> {
    let given = |row: usize| order.map_or(row, |order| order[row] as usize);
    if let Some((row, column, value)) = matrix.first_beyond(f32::MAX) {
        return Err(error!(
            Numeric,
            "the output is {value} at row {}, column {column}: the model overflows f32 on this graph",
            given(row)
        ));
    }
    for row in 0..matrix.rows() {
        out.row_mut(given(row)).assign(&aview1(matrix.row(row)));
    }
    Ok(())
}
