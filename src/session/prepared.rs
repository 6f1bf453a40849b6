//! A model compiled for a graph, and then for each graph that follows.

use std::sync::Arc;

use ndarray::{Array2, ArrayViewMut2};
use web_time::Instant;

use super::Options;
use super::lower::{Lowering, stored};
use super::outputs::{NamedArrays, Outputs, expect_one};
use crate::allocation::zeroed;
use crate::device::Device;
use crate::dist::{DeviceGroup, Execution, Job, Parallelism, Strategy};
use crate::error::{ErrorKind, Place, Result, ensure, error};
use crate::gpu::{Interpreter, Setup, block};
use crate::graph::Graph;
use crate::ir::{Leaf, Op, Value};
use crate::matrix::Destination;
use crate::nn::{Model, unknown_output};
use crate::passes::{Bound, Topology, TopologyCache, suits_sparse_features};
use crate::plan::{Fit, Lowered, RowOrders};
use crate::runtime::{Code, Executable, LocalDevice, States, Work, compile};
use crate::timing::elapsed_ms;

pub struct Prepared {
    /// Of several, the one that runs it alone, if one does.
    pub device: Device,
    pub binding: Binding,
    pub output_names: Vec<String>,
    pub execution: Execution,
    pub setup: Setup,
    /// Whether its inputs and outputs are an application's buffers.
    is_recorded: bool,
}

/// A model's program with one graph attached.
pub struct Binding {
    /// As the caller gave it.
    pub given: Graph,
    /// With its columns, relations and node ids joined to the model's.
    matched: Graph,
    model: Model,
    orders: RowOrders,
    /// It is kept only while the program runs whole on one device, since only then can another graph follow.
    whole: Option<Whole>,
}

struct Whole {
    lowered: Lowered,
    /// What follows from the edges, for later graphs that have the same.
    topology: TopologyCache,
}

fn row_orders(bound: &Bound, topology: &Topology) -> Result<RowOrders> {
    let (program, mut orders) = (&bound.program, RowOrders::default());
    let order = |position, value: Value| Ok(topology.given_order(&program[value].rows)?.map(|order| (position, order)));
    for (value, node) in program.values() {
        if let Op::Leaf(Leaf::Argument(position)) = node.op {
            orders.arguments.extend(order(position, value)?);
        }
    }
    for (position, value) in program.outputs().into_iter().enumerate() {
        orders.outputs.extend(order(position, value)?);
    }
    Ok(orders)
}

impl Binding {
    fn new(model: &Model, given: &Graph, matched: &Graph) -> Self {
        Self {
            given: given.clone(),
            matched: matched.clone(),
            model: model.clone(),
            orders: RowOrders::default(),
            whole: None,
        }
    }

    fn with(self, bound: Bound, topology: Topology, options: &Options) -> Result<Self> {
        let orders = row_orders(&bound, &topology)?;
        let lowered = Lowered::new(bound, options.runtime.precision);
        let topology = if self.model.is_early_stage() { topology.into_stage_cache() } else { topology.into_cache() };
        Ok(Self { orders, whole: Some(Whole { lowered, topology }), ..self })
    }

    fn whole(&self) -> Result<&Whole> {
        self.whole.as_ref().ok_or_else(|| error!(Internal, "only a whole program can follow a graph"))
    }

    fn work(&self, fit: Fit, is_recorded: bool) -> Result<Work<'_>> {
        let code = Code::Lowered(self.whole()?.lowered.clone());
        Ok(Work { fit, is_called: !is_recorded, application: is_recorded.then_some(&self.orders), ..Work::new(code) })
    }
}

/// The inner error is a device of the group that is to run the job alone.
fn split(group: &Arc<DeviceGroup>, job: &Job) -> Result<Result<Execution, LocalDevice>> {
    let parallelism = group.choose(job)?;
    if let Some(device) = group.alone(parallelism) {
        return Ok(Err(device));
    }
    let is_free = job.sharing.strategy == Strategy::Auto && !job.sharing.implies_halos();
    match Execution::split(group, job, parallelism).and_then(loaded) {
        Err(cause) if is_free && cause.kind() == ErrorKind::OutOfMemory => {
            group.alone(Parallelism::Alone(group.cluster()?.fastest())).map(Err).ok_or(cause)
        }
        execution => execution.map(Ok),
    }
}

fn loaded(mut execution: Execution) -> Result<Execution> {
    execution
        .executables_mut()
        .iter_mut()
        .try_for_each(|executable| executable.load(&States::default()))
        .map(|()| execution)
}

impl Prepared {
    pub fn new(device: &Device, model: &Model, given: &Graph, options: &Options, is_recorded: bool) -> Result<Self> {
        let (start, fit) = (Instant::now(), if is_recorded { Fit::Resident } else { Fit::Any });
        device.group().map_or(Ok(()), |group| group.agree_on(model, given, &options.summary()))?;
        let graph = &*model.matched(given)?;
        let (program, output_names) = model.program(graph)?;
        let mut binding = Binding::new(model, given, graph);
        let execution = if device.is_reference() {
            let work = Work::new(Code::Written(program.into(), graph.clone().into()));
            compile(work, &device.locals()[0], &options.runtime)?.into()
        } else {
            let (stored, lowering) = (stored(graph, &program, options)?, Lowering::new(device, options));
            let topology = Topology::new(&stored).among(device.peers());
            let bound = lowering.lower(&program, &topology)?;
            let split =
                device.group().map(|group| lowering.with_job(&program, &bound, &topology, |job| split(group, job)));
            binding = binding.with(bound, topology, options)?;
            match split.transpose()? {
                None => {
                    loaded(compile(binding.work(fit, is_recorded)?, &device.locals()[0], &options.runtime)?.into())?
                }
                Some(Ok(execution)) => execution,
                Some(Err(alone)) => return Self::new(&Device::one(alone), model, given, options, is_recorded),
            }
        };
        binding.whole.take_if(|_| execution.single().is_none_or(|own| own.plan().is_some_and(|plan| plan.is_tiled)));
        let setup = execution.setup();
        let setup = Setup { prepare_ms: elapsed_ms(start) - setup.compile_ms - setup.upload_ms, ..setup };
        Ok(Self { device: device.clone(), binding, output_names, execution, setup, is_recorded })
    }

    /// Whether it is whole on one device, and the layers would write the same program for this graph.
    ///
    /// Also true if the graph does not match the model's names, so that [`Self::rebind`] fails and this plan is kept.
    pub fn can_follow(&self, graph: &Graph) -> bool {
        let Binding { matched, model, whole, .. } = &self.binding;
        let Some(Whole { lowered, .. }) = whole else { return false };
        let is_alike = |graph: &Graph| {
            graph.has_parts_of(matched)
                && graph.batches().is_empty() == matched.batches().is_empty()
                && suits_sparse_features(&lowered.bound.program, graph)
        };
        model.matched(graph).ok().is_none_or(|graph| is_alike(&graph))
    }

    /// Returns its program on a graph that it can follow. With `reweighted`, the program is that model's instead.
    /// `before` is from the stage before it.
    pub fn rebind(
        &self,
        given: &Graph,
        reweighted: Option<&Model>,
        before: Option<TopologyCache>,
        options: &Options,
    ) -> Result<Binding> {
        let Whole { lowered: earlier, topology: cache } = self.binding.whole()?;
        let model = reweighted.unwrap_or(&self.binding.model);
        let graph = &*model.matched(given)?;
        let stored = stored(graph, &earlier.bound.program, options)?;
        let topology = Topology::new(&stored).reusing(Some(cache)).continuing(before);
        let bound = match reweighted {
            Some(model) => Lowering::new(&self.device, options).lower(&model.program(graph)?.0, &topology),
            None => earlier.bound.on(&topology),
        };
        Binding::new(model, given, graph).with(bound?, topology, options)
    }

    /// What binding computed on the latest graph, for the next stage.
    pub fn topology_for_next_stage(&mut self) -> Option<TopologyCache> {
        self.binding.whole.as_mut().map(|whole| whole.topology.for_next_stage())
    }

    /// Moves to what [`Self::rebind`] returned, with the configurations and the memory that it has.
    pub fn follow(mut self, binding: Binding) -> Result<Self> {
        let executable =
            self.execution.single_mut().ok_or_else(|| error!(Internal, "a split program follows no graph"))?;
        executable.follow(binding.work(Fit::Whole, self.is_recorded)?)?;
        Ok(Self { binding, execution: loaded(self.execution)?, ..self })
    }

    /// As [`Self::follow`] on an adapter, in new memory of the same size.
    pub fn beside(&self, binding: Binding) -> Result<Self> {
        let own = self.execution.single().ok_or_else(|| error!(Internal, "a split program follows no graph"))?;
        let execution = own.beside(binding.work(Fit::Whole, self.is_recorded)?)?.into();
        Ok(Self { device: self.device.clone(), binding, output_names: self.output_names.clone(), execution, ..*self })
    }

    /// Its interpreter, if it runs on one adapter.
    pub fn interpreter(&self) -> Option<&Interpreter> {
        self.execution.single()?.interpreter()
    }

    /// Waits for the uploads, so that the first run's time is its own.
    pub fn settle(&mut self) -> Result<()> {
        self.execution
            .executables_mut()
            .iter_mut()
            .filter_map(Executable::interpreter_mut)
            .try_for_each(Interpreter::settle)?;
        self.setup.upload_ms = self.execution.setup().upload_ms;
        Ok(())
    }

    /// One forward pass, waited for. With `fetch`, reading the outputs then asks nothing more of the device.
    pub async fn forward(&mut self, fetch: bool) -> Result<()> {
        self.execution.run(&mut States::default(), fetch, None).await
    }

    pub fn shapes(&self) -> Vec<(String, (usize, usize))> {
        self.output_names
            .iter()
            .enumerate()
            .map(|(position, name)| (name.clone(), self.execution.output_shape(position)))
            .collect()
    }

    /// Runs, unless it `has_run`, and fills `outputs`. Where it can, the run itself writes them.
    pub async fn call(&mut self, outputs: &mut Outputs<'_>, mut has_run: bool) -> Result<()> {
        if !has_run && (self.execution.single().is_none() || self.device.is_reference()) {
            self.forward(true).await?;
            has_run = true;
        }
        let Self { execution, binding, output_names, .. } = self;
        let order = |position| binding.orders.outputs.get(&position).map(|order| &order[..]);
        let (mut only, mut all);
        let destinations: &mut [Destination] = match outputs {
            Outputs::Only(array) => {
                expect_one(output_names).and_then(|()| expect_room(execution.output_shape(0), array))?;
                only = [Destination { array: array.view_mut(), order: order(0) }];
                &mut only
            }
            Outputs::Named(arrays) => {
                let mut placed = Vec::new();
                for (name, array) in arrays {
                    let position = output_names.iter().position(|own| own == binding.model.output_name(name));
                    let position = position.ok_or_else(|| unknown_output(name, &*output_names))?;
                    expect_room(execution.output_shape(position), array).at(format_args!("the output `{name}`"))?;
                    placed.push((position, Destination { array: array.view_mut(), order: order(position) }));
                }
                ensure!(placed.len() == output_names.len(), "expected room for each of {}", output_names.join(", "));
                placed.sort_by_key(|own| own.0);
                all = Vec::from_iter(placed.into_iter().map(|own| own.1));
                &mut all
            }
            Outputs::Fields(fields, spares) => {
                let spare = |(position, name): (usize, &String)| {
                    let (rows, width) = execution.output_shape(position);
                    Ok((name.clone(), spares.matrix(rows, width)?))
                };
                *fields = output_names.iter().enumerate().map(spare).collect::<Result<_>>()?;
                let executor = execution.single_mut().and_then(Executable::executor_mut);
                if let Some(executor) = executor.filter(|_| !has_run && binding.orders.outputs.is_empty()) {
                    executor.run()?;
                    let take = |(at, (name, spare))| {
                        let mut values = executor.replace_output(at, spare)?;
                        Destination { array: values.view_mut()?, order: None }.check().map(|()| (name, values))
                    };
                    *fields = std::mem::take(fields).into_iter().enumerate().map(take).collect::<Result<_>>()?;
                    return Ok(());
                }
                let fields = fields.iter_mut().enumerate();
                let placed = fields.map(|(at, (_, own))| Ok(Destination { array: own.view_mut()?, order: order(at) }));
                all = placed.collect::<Result<_>>()?;
                &mut all
            }
            Outputs::New(arrays) => {
                let blank =
                    |(position, name): (usize, &String)| Ok((name.clone(), blank(execution.output_shape(position))?));
                *arrays = output_names.iter().enumerate().map(blank).collect::<Result<_>>()?;
                let arrays = arrays.iter_mut().enumerate();
                all = Vec::from_iter(
                    arrays.map(|(at, (_, array))| Destination { array: array.view_mut(), order: order(at) }),
                );
                &mut all
            }
        };
        match execution.single_mut() {
            Some(executable) if !has_run => executable.run_into(destinations).await,
            _ => (destinations.iter_mut().enumerate())
                .try_for_each(|(position, output)| execution.with_output(position, |rows| output.copy_from(rows))),
        }
    }

    /// Copies the outputs of the latest [`Self::forward`], which must have been fetched.
    pub fn read_all(&mut self) -> Result<NamedArrays> {
        let mut outputs = Outputs::New(Vec::new());
        block(self.call(&mut outputs, true)).map(|()| outputs.into_arrays())
    }
}

fn blank((rows, width): (usize, usize)) -> Result<Array2<f32>> {
    Array2::from_shape_vec((rows, width), zeroed(rows.saturating_mul(width))?)
        .map_err(|cause| error!(Internal, "{cause}"))
}

fn expect_room(shape: (usize, usize), array: &ArrayViewMut2<f32>) -> Result<()> {
    let ((rows, width), (room, columns)) = (shape, array.dim());
    ensure!(shape == (room, columns), "expected room for {rows} × {width} values, found {room} × {columns}");
    Ok(())
}
