//! A model made ready for one graph on one back end.

use std::time::Instant;

use ndarray::{Array2, ArrayViewMut2, aview1};

use super::Options;
use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device};
use crate::error::{Result, ensure, error};
use crate::gpu::{Runner, Setup};
use crate::graph::Graph;
use crate::ir::{Program, Rows};
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::{Bound, optimize};
use crate::plan::{Chooser, Plan, Settings};
use crate::reference;
use crate::timing::elapsed_ms;
use crate::tune::{Replay, RoughCosts};

pub enum Engine {
    Gpu(Box<Runner>),
    Cpu(Box<Executor>),
    Reference { program: Program, output: Array2<f64> },
}

pub struct Prepared {
    /// As the caller gave it.
    pub given: Graph,
    /// As it is computed on, perhaps renumbered.
    stored: Graph,
    output_rows: Rows,
    pub engine: Engine,
    pub setup: Setup,
}

/// The graph that the kernels will see, and the program for it after every pass.
pub fn bind(model: &Model, graph: &Graph, options: &Options) -> Result<(Graph, Bound)> {
    let stored = if options.reorder { graph.reordered()? } else { graph.clone() };
    let bound = optimize(&model.program(graph)?, &stored, &RoughCosts)?;
    Ok((stored, bound))
}

impl Prepared {
    pub fn new(device: &Device, model: &Model, graph: &Graph, options: &Options) -> Result<Self> {
        let (start, given) = (Instant::now(), graph.clone());
        if let Backend::Reference = device.backend() {
            let program = model.program(graph)?;
            let output_rows = program[program.output()].rows.clone();
            let engine = Engine::Reference { program, output: Array2::default((0, 0)) };
            return Ok(Self { stored: given.clone(), given, output_rows, engine, setup: Setup::default() });
        }
        let (stored, bound) = bind(model, graph, options)?;
        let output_rows = bound.program[bound.program.output()].rows.clone();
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
        Ok(Self { given, stored, output_rows, engine, setup })
    }

    /// One forward pass, waited for. The output stays where it is.
    pub fn forward(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Gpu(runner) => runner.run(),
            Engine::Cpu(executor) => executor.run(),
            Engine::Reference { program, output } => {
                reference::run(program, &self.given).map(|result| *output = result)
            }
        }
    }

    pub fn output_shape(&self) -> (usize, usize) {
        match &self.engine {
            Engine::Gpu(runner) => (runner.plan.output_layout.rows, runner.plan.output_layout.width),
            Engine::Cpu(executor) => (executor.output().rows(), executor.output().width()),
            Engine::Reference { output, .. } => output.dim(),
        }
    }

    /// Copies the latest output, with its rows in the caller's order.
    pub fn read(&self, mut out: ArrayViewMut2<f32>) -> Result<()> {
        let (rows, width) = self.output_shape();
        ensure!(
            out.dim() == (rows, width),
            "expected room for {rows} × {width} values, found {} × {}",
            out.nrows(),
            out.ncols()
        );
        let order = match self.output_rows {
            Rows::Nodes => self.stored.node_order(),
            Rows::Edges(_) => self.stored.edge_order(),
            Rows::Graphs | Rows::Fixed(_) => None,
        };
        match &self.engine {
            Engine::Gpu(runner) => copy_finite(&runner.read()?, order, out),
            Engine::Cpu(executor) => copy_finite(executor.output(), order, out),
            Engine::Reference { output, .. } => copy_finite(
                &Matrix::from_fn(rows, width, |row, column| output[[row, column]] as f32)?,
                None,
                out.view_mut(),
            ),
        }
    }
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
