//! A model made ready for a graph on one back end, and then for each graph that follows.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2, aview1};
use web_time::Instant;

use super::Options;
use super::engine::{Engine, plan_after, with_fitter};
use crate::device::{Backend, Device};
use crate::dist::{Job, Staff};
use crate::error::{Result, ensure, error};
use crate::gpu::{Runner, Setup};
use crate::graph::{Graph, Words};
use crate::ir::{Op, Program, Value};
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::{Bound, Cuts, Planning, Shared, Topology, optimize};
use crate::plan::{Laid, Plan};
use crate::timing::elapsed_ms;
use crate::tune::RoughCosts;

/// The caller's place for each stored row, of the arguments and outputs where they are not the same.
#[derive(Default)]
pub struct Orders {
    arguments: BTreeMap<usize, Words>,
    outputs: BTreeMap<usize, Words>,
}

pub struct Prepared {
    /// Of several, the one that runs it alone, if one does.
    pub device: Device,
    /// As the caller gave it.
    pub given: Graph,
    /// With its columns, relations and node ids joined to the model's.
    matched: Graph,
    model: Model,
    pub output_names: Vec<String>,
    orders: Orders,
    /// Unless it is the reference's, or had to be cut or split.
    bound: Option<Bound>,
    pub engine: Engine,
    pub setup: Setup,
}

/// The graph as the kernels will see it.
pub fn stored(graph: &Graph, program: &Program, options: &Options) -> Result<Graph> {
    // A search breaks ties by the nodes' numbers.
    match options.reorder {
        true if graph.piece.is_some() => log::warn!("saved parts are not reordered"),
        true if program.searches() => log::warn!("the graph of a model that searches for neighbours is not reordered"),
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

/// The program after every pass, bound to the graph.
pub fn bind(program: &Program, device: &Device, topology: &Topology, options: &Options, cuts: Cuts) -> Result<Laid> {
    let shared = device.team().map_or(Shared::Not, |_| options.sharing.strategy.shared());
    let bound = lowered(program, topology, options, cuts, (device.has_adapter(), shared))?;
    Ok(Laid::new(bound, options.precision))
}

pub fn lowered(
    program: &Program,
    topology: &Topology,
    options: &Options,
    cuts: Cuts,
    (is_for_adapter, shared): (bool, Shared),
) -> Result<Bound> {
    let costs = if is_for_adapter { &RoughCosts::ADAPTER } else { &RoughCosts::CPU };
    let (without, is_pruned) = (&options.without, options.is_pruned);
    optimize(program, &Planning { topology, costs, without, cuts, is_pruned, shared })
}

/// What a run gives the kernels to do. If it is too large to bind, that is a typical block of each phase.
pub fn workloads(device: &Device, model: &Model, graph: &Graph, options: &Options) -> Result<Vec<Laid>> {
    device.expect_single("tuning")?;
    let graph = &*model.matched(graph)?;
    let program = model.program(graph)?.0;
    let stored = stored(graph, &program, options)?;
    let topology = &Topology::new(&stored);
    let bind = |cuts| bind(&program, device, topology, options, cuts);
    match (device.backend(), bind(Cuts::default())?) {
        (Backend::Gpu(adapter), whole) => with_fitter(adapter, options, &bind, |fitter| fitter.typical(&whole)),
        (_, whole) => Ok(vec![whole]),
    }
}

impl Orders {
    /// Gives a recorder's plan its copies from and to the application's buffers.
    fn cross(&self, plan: &mut Plan, device: &Device, options: &Options) -> Result<()> {
        if options.is_recorded {
            if plan.outputs.len() > plan.output_parts.len() {
                return Err(error!(OutOfMemory, "an output is larger than the device binds; use a session"));
            }
            let side = |is_inward| if is_inward { &self.arguments } else { &self.outputs };
            let order = |is_inward, position| side(is_inward).get(&position).cloned();
            plan.add_crossings(&device.adapter("recording")?.gpu.capabilities, order);
        }
        Ok(())
    }
}

impl Prepared {
    pub fn new(device: &Device, model: &Model, graph: &Graph, options: &Options) -> Result<Self> {
        let (start, given) = (Instant::now(), graph.clone());
        device.team().map_or(Ok(()), |team| team.agree_on(model, graph, &options.summary()))?;
        let graph = &*model.matched(graph)?;
        let (program, output_names) = model.program(graph)?;
        if let Backend::Reference = device.backend() {
            let engine = Engine::Reference { program, graph: graph.clone().into(), outputs: Vec::new() };
            return Ok(Self {
                device: device.clone(),
                given,
                matched: graph.clone(),
                model: model.clone(),
                output_names,
                orders: Orders::default(),
                bound: None,
                engine,
                setup: Setup::default(),
            });
        }
        let stored = stored(graph, &program, options)?;
        let topology = &Topology::new(&stored);
        let bind = |cuts| bind(&program, device, topology, options, cuts);
        let whole = bind(Cuts::default())?;
        let orders = orders(&whole.bound, topology)?;
        let (engine, is_whole) = match device.team() {
            None => Engine::new(device, options, (&whole, &bind), |plan| orders.cross(plan, device, options))?,
            Some(team) => {
                let lower =
                    |shared| lowered(&program, topology, options, Cuts::default(), (device.has_adapter(), shared));
                let job = Job {
                    bound: &whole.bound,
                    lower: Some(&lower),
                    topology,
                    options,
                    chosen: None,
                    is_training: false,
                };
                match team.staff(&job)? {
                    Staff::Alone(device) => return Self::new(&device, model, &given, options),
                    Staff::Crew(crew) => (Engine::Team(crew), false),
                }
            }
        };
        let setup = engine.setup();
        let setup = Setup { prepare_ms: elapsed_ms(start) - setup.compile_ms - setup.upload_ms, ..setup };
        Ok(Self {
            device: device.clone(),
            given,
            matched: graph.clone(),
            model: model.clone(),
            output_names,
            orders,
            bound: is_whole.then_some(whole.bound),
            engine,
            setup,
        })
    }

    fn next_plan(&self, (bound, orders): &(Bound, Orders), options: &Options) -> Result<Plan> {
        let (laid, device) = (Laid::new(bound.clone(), options.precision), &self.device);
        let mut plan = plan_after(&self.runner()?.plan.stages, &laid, device.adapter("planning")?, options)?;
        orders.cross(&mut plan, device, options).map(|()| plan)
    }

    /// Whether the layers would write the same program for this graph.
    ///
    /// Also true if the graph does not match the model's names, so that [`Self::rebound`] fails and this plan is kept.
    pub fn can_follow(&self, graph: &Graph) -> bool {
        let is_alike = |graph: &Graph| {
            graph.has_parts_of(&self.matched) && graph.batches().is_empty() == self.matched.batches().is_empty()
        };
        self.bound.is_some() && self.model.matched(graph).ok().is_none_or(|graph| is_alike(&graph))
    }

    /// The same program on a graph that it can follow. Nothing changes yet.
    pub fn rebound(&self, graph: &Graph, options: &Options) -> Result<(Bound, Orders)> {
        let earlier = self.bound.as_ref().ok_or_else(|| error!(Internal, "the reference cannot follow a graph"))?;
        let stored = stored(&*self.model.matched(graph)?, &earlier.program, options)?;
        let topology = &Topology::new(&stored);
        let bound = earlier.on(topology)?;
        orders(&bound, topology).map(|orders| (bound, orders))
    }

    /// Moves to what [`Self::rebound`] gave, with the configurations and the memory that it has.
    pub fn follow(mut self, graph: &Graph, next: (Bound, Orders), options: &Options) -> Result<Self> {
        match &mut self.engine {
            Engine::Cpu(executor) => executor.follow(next.0.clone())?,
            _ => {
                let plan = self.next_plan(&next, options)?;
                self.engine.follow(plan, options.memory_limit)?;
            }
        }
        let matched = self.model.matched(graph)?.into_owned();
        Ok(Self { given: graph.clone(), matched, orders: next.1, bound: Some(next.0), ..self })
    }

    /// As [`Self::follow`] on an adapter, in new memory of the same size.
    pub fn beside(&self, graph: &Graph, next: (Bound, Orders), options: &Options) -> Result<Self> {
        let runner = self.runner()?.beside(self.next_plan(&next, options)?)?;
        let (engine, output_names) = (Engine::Gpu(Box::new(runner)), self.output_names.clone());
        let (device, given, setup) = (self.device.clone(), graph.clone(), self.setup);
        let (matched, model) = (self.model.matched(graph)?.into_owned(), self.model.clone());
        Ok(Self { device, given, matched, model, output_names, orders: next.1, bound: Some(next.0), engine, setup })
    }

    pub fn is_sound(&self) -> bool {
        self.engine.is_sound()
    }

    pub fn runner(&self) -> Result<&Runner> {
        match &self.engine {
            Engine::Gpu(runner) => Ok(runner),
            Engine::Streamed(_) => {
                Err(error!(OutOfMemory, "the model fits the device only if it is streamed; use a session"))
            }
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
        self.output_names
            .iter()
            .enumerate()
            .map(|(position, name)| (name.clone(), self.engine.shape(position)))
            .collect()
    }

    /// Copies one of the latest outputs, with its rows in the caller's order.
    pub fn read_into(&self, position: usize, out: ArrayViewMut2<f32>) -> Result<()> {
        let ((rows, width), order) =
            (self.engine.shape(position), self.orders.outputs.get(&position).map(|order| &order[..]));
        ensure!(
            out.dim() == (rows, width),
            "expected room for {rows} × {width} values, found {} × {}",
            out.nrows(),
            out.ncols()
        );
        self.engine.with_output(position, |matrix| copy_finite(matrix, order, out))
    }

    pub fn read(&self, position: usize) -> Result<Array2<f32>> {
        let mut output = Array2::zeros(self.engine.shape(position));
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

pub fn overflow(value: f32, row: usize, column: usize) -> crate::Error {
    error!(Numeric, "the output is {value} at row {row}, column {column}: the model overflows f32 on this graph")
}

fn copy_finite(matrix: &Matrix, order: Option<&[u32]>, mut out: ArrayViewMut2<f32>) -> Result<()> {
    let given = |row: usize| order.map_or(row, |order| order[row] as usize);
    if let Some((row, column, value)) = matrix.first_beyond(f32::MAX) {
        return Err(overflow(value, given(row), column));
    }
    for row in 0..matrix.rows() {
        out.row_mut(given(row)).assign(&aview1(matrix.row(row)));
    }
    Ok(())
}
