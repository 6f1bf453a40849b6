//! Runs the operations of [`sparse`](super), and keeps what it compiled for the next call of the same kind.
//!
//! No operation writes to a matrix that the caller has. It writes to a spare, which then takes the place of the caller's
//! values, and those become the next spare. So a loop allocates nothing, and a call that fails changes nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::stored::{Stored, Values};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::gpu::{DeviceBuffer, Rows as BufferRows, Tickets, block, locked};
use crate::graph::Graph;
use crate::ir::{Expr, Leaf, Op, Program, Reduce, Rows, Value};
use crate::matrix::Matrix;
use crate::passes::{Bound, Topology, TopologyCache};
use crate::plan::{Fit, Layout, Lowered, Precision, RowOrders};
use crate::runtime::{Code, Executable, LocalDevice, Settings, States, Work, compile};

const MOST_KEPT: usize = 16;

/// With the width and the device's graph, it decides a program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Spmm(Reduce),
    Sddmm,
    EdgeSoftmax,
    Scale,
    ScaleAndAdd,
    Dot,
    /// Of the magnitudes of the values.
    Total(Reduce),
    ScaledSquares,
    Copy,
}

pub struct Call<'a> {
    pub kind: Kind,
    /// The first is as wide as any.
    pub arguments: &'a [(&'a Stored, Rows)],
    /// Each follows the arguments, as one row of their width. They are no part of the shader, which thus serves all.
    pub factors: &'a [f32],
    /// Adds the operations.
    pub write: &'a dyn Fn(&mut Program) -> Value,
}

/// The compiled programs of the matrices that share a graph. Clones share them.
#[derive(Clone)]
pub struct Kernels {
    graph: Arc<dyn Fn() -> Result<Graph> + Send + Sync>,
    /// The latest used is last. One that is running is not here, so threads may compile a kind twice.
    kept: Arc<Mutex<Vec<Compiled>>>,
}

struct Compiled {
    key: (Kind, usize),
    executable: Executable,
    /// On the CPU, what binds the program to other arguments.
    rebinding: Option<(Bound, Graph, TopologyCache)>,
    factors: Vec<Stored>,
    spare: Option<Values>,
    tickets: Tickets,
}

/// Returns `graph` with the arguments as its fields, but for those that stay in their buffers.
fn with_fields(mut graph: Graph, arguments: &[&Stored], is_resident: bool) -> Result<Graph> {
    for (index, argument) in arguments.iter().enumerate().filter(|_| !is_resident) {
        graph.set_field(&index.to_string(), argument.on_host()?);
    }
    Ok(graph)
}

fn buffers(arguments: &[&Stored]) -> BTreeMap<usize, Arc<DeviceBuffer>> {
    arguments.iter().enumerate().filter_map(|(index, own)| Some((index, own.buffer()?.clone()))).collect()
}

impl Call<'_> {
    fn device(&self) -> &LocalDevice {
        &self.arguments[0].0.device
    }

    fn key(&self) -> (Kind, usize) {
        (self.kind, self.arguments[0].0.layout.width)
    }

    fn with_factors<'a>(&'a self, factors: &'a [Stored]) -> Vec<&'a Stored> {
        self.arguments.iter().map(|own| own.0).chain(factors).collect()
    }

    /// Returns the factors as rows, in the buffers of `earlier` if it has some.
    fn factor_rows(&self, earlier: Vec<Stored>) -> Result<Vec<Stored>> {
        let row = |(index, &factor): (usize, &f32)| {
            let values = Matrix::from_fn(1, self.key().1, |_, _| factor)?;
            match earlier.get(index).and_then(|own| Some((own, own.buffer()?, self.device().gpu()?))) {
                Some((own, buffer, adapter)) => adapter.gpu.overwrite(buffer, &values).map(|()| own.clone()),
                None => Stored::padded(self.device(), values),
            }
        };
        self.factors.iter().enumerate().map(row).collect()
    }

    /// With `is_resident` the arguments stay in their buffers on the adapter, and otherwise they come from the host.
    fn compile(&self, graph: Graph, is_resident: bool) -> Result<Compiled> {
        let (mut program, factors) = (Program::default(), self.factor_rows(Vec::new())?);
        let arguments = self.with_factors(&factors);
        program.layer = "sparse".into();
        for (index, argument) in arguments.iter().enumerate() {
            let leaf = if is_resident { Leaf::Argument(index) } else { Leaf::Input(index.to_string()) };
            let rows = self.arguments.get(index).map_or(Rows::Fixed(1), |own| own.1.clone());
            program.push(Op::Leaf(leaf), rows, argument.layout.width);
        }
        (self.write)(&mut program);
        let (filled, mut rebinding) = (with_fields(graph.clone(), &arguments, is_resident)?, None);
        let code = if self.device().is_reference() {
            Code::Written(program.into(), filled.into())
        } else {
            let topology = Topology::new(&filled);
            let bound = Bound::within(program, &topology)?;
            rebinding = (!self.device().is_adapter()).then(|| (bound.clone(), graph, topology.into_cache()));
            Code::Lowered(Lowered::new(bound, Precision::F32))
        };
        let (fit, buffers) = if is_resident { (Fit::Whole, buffers(&arguments)) } else { (Fit::Any, BTreeMap::new()) };
        let executable =
            compile(Work { fit, arguments: buffers, ..Work::new(code) }, self.device(), &Settings::default())?;
        Ok(Compiled { key: self.key(), executable, rebinding, factors, spare: None, tickets: Tickets::default() })
    }
}

impl Kernels {
    /// `graph` is called for each program that is compiled.
    pub fn new(graph: impl Fn() -> Result<Graph> + Send + Sync + 'static) -> Self {
        Self { graph: Arc::new(graph), kept: Arc::default() }
    }

    fn take(&self, key: (Kind, usize)) -> Option<Compiled> {
        let mut kept = locked(&self.kept);
        let position = kept.iter().position(|own| own.key == key)?;
        Some(kept.remove(position)).filter(|own| own.executable.is_sound())
    }

    fn keep(&self, compiled: Compiled) {
        let mut kept = locked(&self.kept);
        kept.push(compiled);
        if kept.len() > MOST_KEPT {
            kept.remove(0);
        }
    }

    /// Returns the call's program with its arguments in place, and whether they are in buffers.
    fn ready(&self, call: &Call) -> Result<(Compiled, bool)> {
        let is_on_one_device = call.arguments.iter().all(|(own, _)| own.device.is_same(call.device()));
        ensure!(is_on_one_device, "the matrices of one call must be on one device");
        ensure!(call.factors.iter().all(|own| own.is_finite()), "expected finite factors, found {:?}", call.factors);
        let is_resident = call.arguments.iter().all(|(own, _)| own.buffer().is_some());
        let Some(mut compiled) = self.take(call.key()).filter(|own| is_resident || own.rebinding.is_some()) else {
            // Tiles are cut from rows that the host has.
            return match call.compile((self.graph)()?, is_resident) {
                Err(cause) if is_resident && cause.kind() == ErrorKind::OutOfMemory => {
                    Ok((call.compile((self.graph)()?, false)?, false))
                }
                compiled => Ok((compiled?, is_resident)),
            };
        };
        compiled.factors = call.factor_rows(compiled.factors)?;
        if let Some((bound, graph, cache)) = &mut compiled.rebinding {
            let filled = with_fields(graph.clone(), &call.with_factors(&compiled.factors), false)?;
            let topology = Topology::new(&filled).reusing(Some(cache));
            *bound = bound.on(&topology)?;
            *cache = topology.into_cache();
            compiled.executable.follow(Work::new(Code::Lowered(Lowered::new(bound.clone(), Precision::F32))))?;
        }
        Ok((compiled, is_resident))
    }

    /// Runs a call whose result is one row, and returns that.
    pub fn reduce(&self, call: &Call) -> Result<Vec<f32>> {
        let (mut compiled, is_resident) = self.ready(call)?;
        match is_resident {
            true => compiled.executable.run_on_buffers(buffers(&call.with_factors(&compiled.factors)), None).map(drop),
            false => block(compiled.executable.run(&mut States::default(), true, None)),
        }?;
        let row = compiled.executable.with_output(0, |output| Ok(output.row(0).to_vec()))?;
        if is_resident || compiled.rebinding.is_some() {
            self.keep(compiled);
        }
        Ok(row)
    }

    /// Runs a call, and returns its result. `layout` makes its layout if it passes through the host.
    pub fn run(&self, call: &Call, layout: fn(usize, usize) -> Layout) -> Result<Stored> {
        let ((mut compiled, is_resident), device) = (self.ready(call)?, call.device().clone());
        let (spare, (rows, width)) = (compiled.spare.take(), compiled.executable.output_shape(0));
        let values = if is_resident {
            let spare = match spare {
                Some(Values::Adapter(buffer)) if Arc::strong_count(&buffer) == 1 => Some(buffer),
                _ => None,
            };
            let arguments = buffers(&call.with_factors(&compiled.factors));
            Values::Adapter(compiled.executable.run_on_buffers(arguments, Some(spare))?)
        } else {
            block(compiled.executable.run(&mut States::default(), false, None))?;
            let Some(executor) = compiled.executable.executor_mut() else {
                let output = compiled.executable.into_output()?;
                return Stored::place(&device, layout(output.rows(), output.width()), output);
            };
            let spare = if let Some(Values::Host(matrix)) = spare { Arc::into_inner(matrix) } else { None };
            Values::Host(executor.replace_output(0, spare.map_or_else(|| Matrix::zeros(rows, width), Ok)?)?.into())
        };
        let layout = compiled.executable.plan().map_or(layout(rows, width), |plan| plan.output_layout(0));
        self.keep(compiled);
        Ok(Stored { device, layout, values })
    }

    /// Keeps `old`, which has the shape of the call's result, for the next such call to write to.
    pub fn recycle(&self, kind: Kind, old: Stored) {
        let mut kept = locked(&self.kept);
        if let Some(compiled) = kept.iter_mut().find(|own| own.key == (kind, old.layout.width)) {
            compiled.spare = Some(old.values);
        }
    }

    /// Copies rows of this width between two buffers of `device`, and waits.
    pub fn copy(&self, device: &LocalDevice, width: usize, from: BufferRows, to: BufferRows) -> Result<()> {
        let key = (Kind::Copy, width);
        let new = || {
            let (mut program, orders) = (Program::default(), RowOrders::default());
            let rows = program.push(Op::Leaf(Leaf::Argument(0)), Rows::Nodes, width);
            program.map(rows, &[], Expr::Operand(0));
            let code = Code::Lowered(Lowered::new(Bound::new(program, &(self.graph)()?)?, Precision::F32));
            let work = Work { fit: Fit::Resident, application: Some(&orders), ..Work::new(code) };
            let (executable, tickets) = (compile(work, device, &Settings::default())?, Tickets::default());
            Ok(Compiled { key, executable, rebinding: None, factors: Vec::new(), spare: None, tickets })
        };
        let mut compiled = self.take(key).map_or_else(new, Ok)?;
        compiled.executable.load(&States::default())?;
        let interpreter = compiled.executable.interpreter().ok_or_else(|| error!(Internal, "a copy has no plan"))?;
        interpreter.run_recorded(&[("rows", from)], &[("rows", to)], &compiled.tickets)?;
        self.keep(compiled);
        Ok(())
    }
}
