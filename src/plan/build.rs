//! Turns a bound program into a resident plan: a buffer for each value, and a kernel or a transfer for each operation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::formula::{self, source_name, table_name};
use super::memory::Memory;
use super::prelude::{FormulaText, Operand, Prelude, operand_name};
use super::tasks::{KernelCall, kernel_call};
use super::updates::{self, Updates};
use super::{
    CallTransfers, Chooser, Contents, Dispatch, Interface, Layout, Lowered, Output, Part, Plan, Region, Stage, Step,
};
use crate::error::{Place, Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Arrangement, Leaf, Lifetime, Node, Op, Residence, Transfer, Value};
use crate::kernels::{Capabilities, Launch, Operands, Probe, Shader, arrange, io_copy, take};
use crate::passes::Move;

struct Builder<'a> {
    device: &'a Capabilities,
    /// Its buffers are in `memory` until it is finished.
    plan: Plan,
    memory: Memory,
    /// For each value so far. One that no step finds on the device has the scratch buffer.
    parts: Vec<Part>,
    /// The host value of each value that is offloaded or received.
    on_host: BTreeMap<Value, usize>,
    /// The blocks of a tiled program repeat a few shaders, which they then share.
    shaders: BTreeSet<Arc<Shader>>,
    updates: Updates,
}

impl Plan {
    /// Plans a program whose outputs go to the host.
    pub fn of(lowered: &Lowered, device: &Capabilities, chooser: &dyn Chooser) -> Result<Self> {
        Self::resident(lowered, None, Interface::default(), device, chooser)
    }

    /// For a tiled program, `output_parts` has the number of its outputs that make up each output of the whole.
    pub(super) fn resident(
        lowered: &Lowered,
        output_parts: Option<&[usize]>,
        interface: Interface,
        device: &Capabilities,
        chooser: &dyn Chooser,
    ) -> Result<Self> {
        let (program, mut last_uses) = (&lowered.bound.program, lowered.bound.last_uses());
        let is_long_lived =
            |node: &Node| matches!(node.op, Op::Leaf(Leaf::State(_)) | Op::Transfer(Transfer::Receive(_)));
        let mut builder = Builder::new(device, program.nodes.iter().any(is_long_lived));
        if output_parts.is_none() {
            builder.updates = Updates::of(lowered, interface.carried, device);
            let read = builder.updates.maps.iter().flat_map(|&map| program[map].operands());
            read.for_each(|value| last_uses[value.0] = usize::MAX);
        }
        let is_bindable = |node: &&Node| !matches!(node.op, Op::Transfer(Transfer::Reload(_)));
        let mut bound = BTreeSet::from_iter(program.outputs());
        bound.extend(program.nodes.iter().filter(is_bindable).flat_map(Node::operands));
        for (value, node) in program.values() {
            let placed = builder.place(lowered, value, bound.contains(&value), last_uses[value.0]);
            placed
                .and_then(|()| builder.operation(lowered, value, chooser))
                .at(format_args!("layer `{}`", node.layer))?;
        }
        if interface.transfers != CallTransfers::Bounded && output_parts.is_none() {
            let is_input = |node: &Node| matches!(&node.op, Op::Leaf(leaf) if leaf.lifetime() == Lifetime::Call);
            let inputs =
                program.values().filter(|(value, node)| is_input(node) && lowered.bound.leaf(*value).is_some());
            builder.plan.inputs = inputs.map(|(value, _)| builder.parts[value.0].buffer).collect();
        }
        let mut parts = program.outputs().into_iter().map(|output| builder.parts[output.0]);
        let outputs = match output_parts {
            Some(counts) => counts.iter().map(|&count| parts.by_ref().take(count).collect()).collect(),
            None => parts.map(|part| vec![part]).collect(),
        };
        Ok(Self { is_tiled: output_parts.is_some(), ..builder.finish(outputs, interface)? })
    }

    /// A dispatch of each shader that only moves values, for other compilers to check.
    pub fn movers(device: &Capabilities) -> Result<Self> {
        let (rows, order) = (&Picks::Run(0..1), Arrangement(Csr::new(1, vec![0, 1], vec![0])?.into()));
        let takes = [4, 16].map(|bytes| take([rows, rows], bytes, bytes, device));
        let copies = [true, false].map(|is_input| io_copy(is_input, 1, 1, 4));
        let mut builder = Builder::new(device, false);
        for launch in takes.into_iter().chain(copies).chain([arrange(&order, 1, 1, 1, 4)?]) {
            builder.push(launch, &Prelude::default(), &BTreeMap::new())?;
        }
        builder.finish(Vec::new(), Interface::default())
    }

    /// One dispatch that measures the device.
    pub fn probe(probe: Probe, device: &Capabilities) -> Result<Self> {
        let mut builder = Builder::new(device, false);
        let [x, out] =
            [probe.input_bytes(), probe.output_bytes()].map(|bytes| builder.memory.add(Contents::Working, bytes));
        device.check_binding(probe.input_bytes().max(probe.output_bytes()), "a probe")?;
        builder.push(probe.launch(), &Prelude::default(), &[("x".to_owned(), x), ("out".to_owned(), out)].into())?;
        builder.finish(vec![vec![Part { buffer: out, layout: Layout::padded(1, 4) }]], Interface::default())
    }

    /// The size of the pieces that large values pass through the staging ring in.
    pub fn transfer_bytes(device: &Capabilities) -> u64 {
        Self::TRANSFER_BYTES.min(Self::call_bytes(device))
    }

    /// [`Self::CALL_BYTES`], or less on a device with small buffers.
    pub fn call_bytes(device: &Capabilities) -> u64 {
        Self::CALL_BYTES.min(device.binding_bytes.saturating_sub(Self::SCRATCH_HEADER) / 16 * 16)
    }
}

impl<'a> Builder<'a> {
    fn new(device: &'a Capabilities, is_snug: bool) -> Self {
        let (plan, parts, on_host, shaders, updates) = Default::default();
        Self { device, plan, memory: Memory::new(is_snug), parts, on_host, shaders, updates }
    }

    /// Gives the value its buffer. One that is only reloaded from is not bound, and so may be larger than a binding.
    fn place(&mut self, lowered: &Lowered, value: Value, is_bound: bool, last_use: usize) -> Result<()> {
        let (op, layout) = (&lowered.bound.program[value].op, lowered.layouts[value.0]);
        let (bytes, memory) = (layout.bytes(), &mut self.memory);
        let buffer = match (op, lowered.bound.leaf(value).cloned()) {
            (Op::Transfer(Transfer::Offload(_) | Transfer::Send(..)), _) => Plan::SCRATCH,
            (Op::Transfer(Transfer::Receive(_)), _) if !is_bound => Plan::SCRATCH,
            _ if self.updates.maps.contains(&value) => Plan::SCRATCH,
            (Op::Leaf(Leaf::State(slot)), _) => memory.add(Contents::State(slot.clone()), bytes),
            (Op::Leaf(Leaf::Argument(index)), _) => memory.add(Contents::Argument(*index, layout), bytes),
            (Op::Leaf(Leaf::Constant(_)), Some(matrix)) => memory.add(Contents::Weights(matrix, layout), bytes),
            (Op::Leaf(Leaf::Supplied(Residence::Device)), Some(rows)) => {
                memory.add(Contents::Cached(rows, layout), bytes)
            }
            (Op::Leaf(Leaf::Supplied(Residence::Host)), Some(rows)) => {
                memory.add(Contents::Mapped(rows, layout), bytes)
            }
            (_, Some(matrix)) => memory.add(Contents::Host(matrix, layout), bytes),
            (_, None) => memory.working(bytes, value.0, last_use),
        };
        self.parts.push(Part { buffer, layout });
        if buffer == Plan::SCRATCH || matches!(op, Op::Leaf(Leaf::State(_))) && !is_bound {
            return Ok(());
        }
        self.device.check_binding(bytes, format_args!("a {} × {} value", layout.rows, layout.width))
    }

    fn operation(&mut self, lowered: &Lowered, value: Value, chooser: &dyn Chooser) -> Result<()> {
        let (bound, own) = (&lowered.bound, self.parts[value.0]);
        match (&bound.program[value].op, kernel_call(&bound.program, value)) {
            // It has a stage like any map, so that a program's configurations do not depend on how it is planned.
            (_, Some(call)) if self.updates.maps.contains(&value) => {
                let (layer, task) = (bound.program[value].layer.clone(), lowered.task(value, &call));
                let (advice, end) =
                    (chooser.choose(&layer, &task)?, self.plan.stages.last().map_or(0, |own| own.dispatches.end));
                self.plan.stages.push(Stage { layer, task, advice, reads_nonzeros: false, dispatches: end..end });
                return Ok(());
            }
            (_, Some(call)) => self.kernel(lowered, value, &call, chooser)?,
            (Op::Leaf(_), _) => return Ok(()),
            (Op::Transfer(transfer), _) => return self.transfer(transfer, value, bound.moves(value)),
            (Op::Arrange(order, x), _) => {
                let Part { buffer, layout } = self.parts[x.0];
                let launch = arrange(order, own.layout.bytes() / 16, own.layout.width, layout.width, layout.stride)?;
                return self.push_move(launch, buffer, own.buffer);
            }
            (Op::Take(parts), _) => {
                for (part, Move { from, to }) in parts.iter().zip(bound.moves(value)) {
                    let Part { buffer, layout } = self.parts[part.0];
                    let launch = take([from, to], own.layout.row_bytes(), layout.row_bytes(), self.device);
                    self.push_move(launch, buffer, own.buffer)?;
                }
            }
            (op, None) => return Err(error!(Internal, "no kernel computes `{}`", op.describe().name)),
        }
        self.clear_tail(own)
    }

    fn transfer(&mut self, transfer: &Transfer, value: Value, moves: &[Move]) -> Result<()> {
        let (own, plan, limit) = (self.parts[value.0], &mut self.plan, Some(Plan::transfer_bytes(self.device)));
        match transfer {
            // In one piece, so that the host stores or fetches all of it while the device computes.
            Transfer::Offload(x) => {
                let on_host = *self.on_host.entry(value).or_insert(plan.add_host_value(own.layout, true));
                plan.download(&[self.parts[x.0]], on_host, None);
            }
            Transfer::Reload(held) => {
                let [Move { from: Picks::Run(rows), .. }] = moves else {
                    return Err(error!(Internal, "{value} reloads no range of rows"));
                };
                if let Some(&on_host) = self.on_host.get(held) {
                    plan.upload(on_host, rows.start, own, limit.filter(|_| !plan.host_values[on_host].is_spilled));
                    return Ok(());
                }
                let (buffer, offset) = (self.parts[held.0].buffer, (rows.start * own.layout.row_bytes()) as u64);
                plan.steps.push(Step::Copy { from: Region { buffer, offset, ..own.region() }, to: own.region() });
                self.clear_tail(own)?;
            }
            Transfer::Send(exchange, sent) => {
                let parts = Vec::from_iter(sent.iter().map(|x| self.parts[x.0]));
                let value = plan.add_host_value(stacked(&parts), false);
                plan.download(&parts, value, limit);
                plan.steps.push(Step::Send { exchange: *exchange, value });
            }
            Transfer::Receive(exchange) => {
                let on_host = *self.on_host.entry(value).or_insert(plan.add_host_value(own.layout, false));
                plan.receive(*exchange, on_host);
                if own.buffer != Plan::SCRATCH {
                    plan.upload(on_host, 0, own, limit);
                }
            }
        }
        Ok(())
    }

    /// Zeroes the rows that round a GEMM's weights up to four. The buffer may have held anything there, even a NaN.
    fn clear_tail(&mut self, Part { buffer, layout }: Part) -> Result<()> {
        let tail = layout.rows..layout.rows.next_multiple_of(4);
        if !layout.is_factor || tail.is_empty() {
            return Ok(());
        }
        let zeros = self.table("zeros", &Arc::new(vec![0; layout.row_bytes() / 4]))?;
        let launch = take([&Picks::Run(0..tail.len()), &Picks::Run(tail)], layout.row_bytes(), 0, self.device);
        self.push_move(launch, zeros, buffer)
    }

    fn push_move(&mut self, launch: Launch, from: usize, to: usize) -> Result<()> {
        // A table that the shader never reads must still be given something.
        let buffers = [("x", from), ("read_rows", from), ("written_rows", from), ("out", to)];
        self.push(launch, &Prelude::default(), &buffers.map(|(name, buffer)| (name.to_owned(), buffer)).into())
    }

    fn kernel(&mut self, lowered: &Lowered, value: Value, call: &KernelCall, chooser: &dyn Chooser) -> Result<()> {
        let (Lowered { bound, layouts }, task) = (lowered, lowered.task(value, call));
        let (node, no_graph) = (&bound.program[value], Csr::new(0, vec![0], Vec::new())?);
        let advice = chooser.choose(&node.layer, &task)?;
        let kernel = advice.choice.definition().filter(|_| advice.choice.can_run(&task, self.device));
        let kernel = kernel.ok_or_else(|| error!(Input, "`{}` cannot run {task} on this device", advice.choice))?;
        let parts = match &node.op {
            Op::Stack(parts) => &parts[..],
            Op::AllPairs { far, .. } => std::slice::from_ref(far),
            _ => &[],
        };
        let operands = Operands {
            csr: bound.workload(value).map_or(&no_graph, |csr| csr),
            search: node.op.graph().and_then(|graph| Some((graph.search()?, &**bound.csr(value).ok()?))),
            parts: &parts.iter().map(|&part| bound.rows(part)).collect::<Vec<_>>(),
            scalar_stride: call.bindings.last().map_or(0, |(_, last)| layouts[last.0].stride as u32),
            out_stride: layouts[value.0].stride as u32,
            slope: if let Op::Attention { slope, .. } = node.op { slope as f32 } else { 0.0 },
            contraction: if let Op::Contract { shape, .. } = node.op { Some(shape) } else { None },
            sums: if let Op::AttentionSums { form, .. } = node.op { Some(form) } else { None },
        };
        let prelude = prelude(lowered, value, call, !task.op.reduce().is_linear());
        let mut buffers = self.bindings(lowered, value, call)?;
        // The copies that gather its operands count as its own.
        let first = self.plan.stages.last().map_or(0, |stage| stage.dispatches.end);
        let own = self.plan.dispatches.len();
        for launch in (kernel.record)(kernel, &task, &advice.choice.config, &operands) {
            buffers.extend(launch.part.map(|part| ("x".to_owned(), self.parts[parts[part].0].buffer)));
            self.push(launch, &prelude, &buffers)?;
        }
        let own = &mut self.plan.dispatches[own..];
        let share = task.traffic() / own.iter().map(|dispatch| dispatch.traffic).sum::<f64>();
        own.iter_mut().for_each(|dispatch| dispatch.traffic *= share);
        let dispatches = first..self.plan.dispatches.len();
        self.plan.stages.push(Stage {
            layer: node.layer.clone(),
            task,
            advice,
            reads_nonzeros: node.op.reads_nonzeros(),
            dispatches,
        });
        Ok(())
    }

    /// The buffer for each name that the operation's shaders bind, beside the tables of its kernel.
    fn bindings(
        &mut self,
        Lowered { bound, .. }: &Lowered,
        value: Value,
        call: &KernelCall,
    ) -> Result<BTreeMap<String, usize>> {
        let node = &bound.program[value];
        let fused = node.pointwise().map_or(&[][..], |pointwise| &pointwise.operands);
        let own = call.bindings.iter().copied().chain([("out", value)]).map(|(name, input)| (name.to_owned(), input));
        let all = own.chain(fused.iter().enumerate().map(|(index, &input)| (operand_name(index), input)));
        let mut buffers: BTreeMap<_, _> = all.map(|(name, input)| (name, self.parts[input.0].buffer)).collect();
        if let Op::Formula(formula) = &node.op {
            let sources = formula.sources().into_iter().enumerate();
            buffers.extend(sources.map(|(position, (input, _))| (source_name(position), self.parts[input.0].buffer)));
            for (position, index) in formula.tables().into_iter().enumerate() {
                let term = formula.terms.iter().position(|term| term.index.as_ref() == Some(index));
                let table = term.and_then(|term| bound.table(value, term));
                let table = table.ok_or_else(|| error!(Internal, "an index has no table"))?;
                buffers.insert(table_name(position), self.table("indices", table)?);
            }
        }
        Ok(buffers)
    }

    fn push(&mut self, launch: Launch, prelude: &Prelude, buffers: &BTreeMap<String, usize>) -> Result<()> {
        let shader = self.shared(prelude.shader(&launch, self.device));
        if launch.groups == 0 {
            self.plan.idle_shaders.push(shader);
            return Ok(());
        }
        // Shaders number their teams in 32 bits, the spare workgroups' too.
        let teams = u64::from(launch.overrides["GROUP"] / launch.overrides.get("LANES").unwrap_or(&1));
        let most = u64::from(Dispatch::GROUPS_PER_LINE * Dispatch::MOST_PER_DIMENSION).min((1 << 31) / teams);
        if launch.groups > most {
            return Err(error!(OutOfMemory, "{} workgroups are more than one dispatch can number", launch.groups));
        }
        let mut buffers = buffers.clone();
        buffers.insert("scratch".to_owned(), Plan::SCRATCH);
        for (name, words) in &launch.tables {
            buffers.insert((*name).to_owned(), self.table(name, words)?);
        }
        self.memory.reserve_partials(launch.partials);
        self.device.check_binding(self.memory.buffers[Plan::SCRATCH].bytes, "the scratch buffer")?;
        let (groups, mut params) = (launch.groups as u32, launch.params);
        params.insert("groups", groups);
        // A vector in and out for each thread. A kernel's task gives a better figure.
        let traffic = 32.0 * f64::from(groups) * f64::from(launch.overrides["GROUP"]);
        self.plan.dispatch(self.plan.dispatches.len());
        self.plan.dispatches.push(Dispatch { shader, params, params_buffer: None, buffers, groups, traffic });
        Ok(())
    }

    fn shared(&mut self, shader: Shader) -> Arc<Shader> {
        let shared = self.shaders.get(&shader).cloned().unwrap_or_else(|| Arc::new(shader));
        self.shaders.insert(shared.clone());
        shared
    }

    fn table(&mut self, name: &str, words: &Words) -> Result<usize> {
        self.device.check_binding(4 * words.len() as u64, format_args!("the graph's table of {name}"))?;
        Ok(self.memory.table(words))
    }

    /// Adds the steps that take the outputs where the interface wants them.
    fn finish(self, mut outputs: Vec<Vec<Part>>, interface: Interface) -> Result<Plan> {
        let mut plan = Plan { buffers: self.memory.buffers, commit: self.plan.steps.len(), ..self.plan };
        let replacing = interface.carried.iter().zip(outputs.split_off(outputs.len() - interface.carried.len()));
        let (in_place, copied): (Vec<_>, Vec<_>) = replacing.partition(|(_, parts)| parts[0].buffer == Plan::SCRATCH);
        let (first, mut states) = (plan.dispatches.len(), plan.state_buffers());
        in_place.iter().for_each(|(slot, parts)| _ = plan.state_buffer(&mut states, slot, stacked(parts)));
        plan.dispatches.extend(self.updates.dispatches.into_iter().map(|update| {
            update.dispatch(|operand| match operand {
                updates::Operand::State(slot) => states[slot],
                updates::Operand::Computed(value) => self.parts[value.0].buffer,
            })
        }));
        plan.steps.extend((first < plan.dispatches.len()).then_some(Step::Dispatch(first..plan.dispatches.len())));
        plan.stages.last_mut().into_iter().for_each(|stage| stage.dispatches.end = plan.dispatches.len());
        for (slot, parts) in copied {
            let buffer = plan.state_buffer(&mut states, slot, stacked(&parts));
            parts.iter().map(Part::region).fold(0, |offset, from| {
                plan.steps.push(Step::Copy { from, to: Region { buffer, offset, ..from } });
                offset + from.bytes
            });
        }
        let output = |parts: Vec<Part>| Output { value: plan.add_host_value(stacked(&parts), false), parts };
        plan.outputs = outputs.into_iter().map(output).collect();
        interface.application.map_or(Ok(()), |orders| plan.add_io_copies(orders, self.device))?;
        (plan.readback, plan.transfers) = (plan.steps.len(), interface.transfers);
        let limit = match interface.transfers {
            CallTransfers::Staged => Plan::call_bytes(self.device),
            CallTransfers::Bounded | CallTransfers::Mapped => Plan::transfer_bytes(self.device),
        };
        for Output { value, parts } in plan.outputs.clone().into_iter().filter(|_| interface.application.is_none()) {
            plan.download(&parts, value, Some(limit));
        }
        Ok(plan)
    }
}

/// The layout of parts that lie one below the other.
fn stacked(parts: &[Part]) -> Layout {
    Layout { rows: parts.iter().map(|part| part.layout.rows).sum(), ..parts[0].layout }
}

fn prelude(Lowered { bound, layouts }: &Lowered, value: Value, call: &KernelCall, is_extreme: bool) -> Prelude {
    let node = &bound.program[value];
    let is_half = |name| call.bindings.iter().any(|&(held, input)| held == name && layouts[input.0].half);
    let operand =
        |&input: &Value| Operand { half: layouts[input.0].half, is_row: bound.program[input].rows != node.rows };
    let formula = if let Op::Formula(formula) = &node.op { Some(formula) } else { None };
    Prelude {
        half_x: is_half("x"),
        half_y: is_half("y"),
        half_out: layouts[value.0].half,
        is_extreme,
        expr: node.pointwise().map(|pointwise| pointwise.expr.clone()),
        operands: node.pointwise().iter().flat_map(|pointwise| &pointwise.operands).map(operand).collect(),
        formula: formula.map(|formula| FormulaText {
            text: formula::wgsl(formula, layouts),
            expr: formula.expr.clone(),
            half: formula.terms.iter().any(|term| layouts[term.value.0].half),
        }),
    }
}
