//! A model made ready for one graph on one back end.

use std::time::Instant;

use ndarray::{Array2, ArrayViewMut2, aview1};

use super::Options;
use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device};
use crate::error::{Result, ensure, error};
use crate::gpu::{Runner, Setup};
use crate::graph::Graph;
use crate::ir::{Op, Program};
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::{Bound, Planning, Topology, optimize};
use crate::plan::{Chooser, Plan, Settings};
use crate::reference;
use crate::timing::elapsed_ms;
use crate::tune::{Replay, RoughCosts};

pub enum Engine {
    Gpu(Box<Runner>),
    Cpu(Box<Executor>),
    Reference { program: Program, outputs: Vec<Array2<f64>> },
}

pub struct Prepared {
    /// As the caller gave it.
    pub given: Graph,
    pub output_names: Vec<String>,
    /// For each output, the caller's place for each stored row, unless they are the same.
    orders: Vec<Option<Vec<u32>>>,
    pub engine: Engine,
    pub setup: Setup,
}

/// The program after every pass, bound to the graph, and the order of each output's rows.
pub fn bind(
    program: &Program,
    device: &Device,
    graph: &Graph,
    options: &Options,
) -> Result<(Bound, Vec<Option<Vec<u32>>>)> {
    // A search breaks ties by the nodes' numbers.
    let searches = program.nodes.iter().any(|node| matches!(node.op, Op::Search(..)));
    if options.reorder && searches {
        log::warn!("the graph of a model that searches for neighbours is not reordered");
    }
    let stored = if options.reorder && !searches { graph.reordered()? } else { graph.clone() };
    let (topology, costs) =
        (&Topology::new(&stored), if device.is_adapter() { &RoughCosts::ADAPTER } else { &RoughCosts::CPU });
    let bound = optimize(program, &Planning { topology, costs, without: &options.without })?;
    let orders = program.outputs().into_iter().map(|output| topology.given_order(&program[output].rows));
    Ok((bound, orders.collect::<Result<_>>()?))
}

impl Prepared {
    pub fn new(device: &Device, model: &Model, graph: &Graph, options: &Options) -> Result<Self> {
        let (start, given) = (Instant::now(), graph.clone());
        let (program, output_names) = model.program(graph)?;
        if let Backend::Reference = device.backend() {
            let (orders, engine) = (vec![None; output_names.len()], Engine::Reference { program, outputs: Vec::new() });
            return Ok(Self { given, output_names, orders, engine, setup: Setup::default() });
        }
        let (bound, orders) = bind(&program, device, graph, options)?;
        let (engine, setup) = match device.backend() {
            Backend::Gpu(adapter) => {
                let (advisor, replay) = (adapter.advisor(), options.frozen.as_ref().map(Replay::new));
                let chooser = replay.as_ref().map_or(&*advisor as &dyn Chooser, |replay| replay);
                let plan = Plan::new(
                    &bound,
                    &Settings { device: &adapter.gpu.capabilities, precision: options.precision, chooser },
                )?;
                let prepare_ms = elapsed_ms(start);
                let runner = Runner::new(&adapter.gpu, plan, &[])?;
                let setup = Setup { prepare_ms, ..runner.setup };
                (Engine::Gpu(Box::new(runner)), setup)
            }
            _ => (
                Engine::Cpu(Box::new(Executor::new(bound, Level::new())?)),
                Setup { prepare_ms: elapsed_ms(start), ..Setup::default() },
            ),
        };
        Ok(Self { given, output_names, orders, engine, setup })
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
        let ((rows, width), order) = (self.shape(position), self.orders[position].as_deref());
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
