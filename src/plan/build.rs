//! Turns a bound program into a plan: a task for each operation, a kernel for each task, and buffers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::formula::{self, source_name, table_name};
use super::memory::Memory;
use super::prelude::{FormulaText, Operand, Prelude, operand_name};
use super::tasks::task_of;
use super::{Chooser, Contents, Dispatch, Handover, Laid, Layout, Plan, Stage, Transfer};
use crate::error::{Place, Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Arrangement, Op, Residence, Value};
use crate::kernels::{Capabilities, Launch, Operands, Probe, Shader, arrange, take};
use crate::passes::Move;

/// An operation's operands, under the names that its shaders bind them by.
fn named_operands(op: &Op) -> Vec<(&'static str, Value)> {
    match *op {
        // Without weights the shader never reads that binding, but it must be given something.
        Op::Spmm { x, weights, .. } | Op::KeptSpmm { x, weights, .. } => {
            vec![("x", x), ("weights", weights.unwrap_or(x))]
        }
        Op::KeptGather { kept, x, weights, .. } => vec![("kept", kept), ("x", x), ("weights", weights.unwrap_or(x))],
        Op::SegmentOuter { x, edges, .. } => vec![("x", x), ("y", edges)],
        Op::Attention { x, source, target, .. } => vec![("x", x), ("source_scores", source), ("target_scores", target)],
        Op::Sddmm { source, target, .. } => vec![("x", source), ("y", target)],
        Op::MatMul(a, b) | Op::SegmentMatMul { x: a, weights: b, .. } => vec![("x", a), ("weights", b)],
        Op::EdgeSoftmax { scores: x, .. } | Op::Normalize(_, x) | Op::Map(x, _) => vec![("x", x)],
        Op::TopK(_, x) | Op::Search(_, x) => vec![("x", x)],
        _ => Vec::new(),
    }
}

struct Builder<'a> {
    device: &'a Capabilities,
    memory: Memory,
    dispatches: Vec<Dispatch>,
    transfers: Vec<Transfer>,
    handovers: Vec<Handover>,
    idle_shaders: Vec<Arc<Shader>>,
    /// The blocks of a tiled program repeat a few.
    shaders: BTreeSet<Arc<Shader>>,
}

impl Plan {
    pub fn of(laid @ Laid { bound, layouts }: &Laid, device: &Capabilities, chooser: &dyn Chooser) -> Result<Self> {
        let (mut builder, last_uses) = (Builder::new(device), bound.last_uses());
        let (mut homes, mut stages, no_graph) = (Vec::new(), Vec::<Stage>::new(), Csr::new(0, vec![0], Vec::new())?);
        builder.memory.is_snug =
            bound.program.nodes.iter().any(|node| matches!(node.op, Op::State(_) | Op::Receive(_)));
        for (value, node) in bound.program.values() {
            let (layout, place) = (layouts[value.0], format!("layer `{}`", node.layer));
            builder
                .device
                .check_binding(layout.bytes(), format_args!("a {} × {} value", layout.rows, layout.width))
                .at(&place)?;
            let given = match (&node.op, bound.leaf(value).cloned()) {
                (Op::Constant(_) | Op::Supplied(Residence::Kept), Some(matrix)) => {
                    Some(Contents::Weights(matrix, layout))
                }
                (Op::Supplied(Residence::Host), Some(matrix)) => Some(Contents::Mapped(matrix, layout)),
                (Op::State(slot), _) => Some(Contents::State(slot.clone())),
                (Op::Argument(index), _) => Some(Contents::Argument(*index, layout)),
                (_, leaf) => leaf.map(|matrix| Contents::Host(matrix, layout)),
            };
            homes.push(match given {
                None if matches!(node.op, Op::Park(_) | Op::Send(..)) => Plan::SCRATCH,
                Some(contents) => builder.memory.add(contents, layout.bytes()),
                None => builder.memory.working(layout.bytes(), value.0, last_uses[value.0]),
            });
            builder.push_moves(laid, value, &homes).at(&place)?;
            let Some(task) = task_of(bound, layouts, value) else { continue };
            let advice = chooser.choose(&node.layer, &task).at(&place)?;
            let kernel = advice.choice.definition().filter(|_| advice.choice.can_run(&task, device));
            let kernel =
                kernel.ok_or_else(|| error!(Input, "{place}: `{}` cannot run {task} on this device", advice.choice))?;

            let inputs = named_operands(&node.op);
            let parts = if let Op::Stack(parts) = &node.op { &parts[..] } else { &[] };
            let formula = if let Op::Formula(formula) = &node.op { Some(formula) } else { None };
            let operands = Operands {
                csr: bound.workload(value).map_or(&no_graph, |csr| csr),
                search: node.op.graph().and_then(|graph| Some((graph.search()?, &**bound.csr(value).ok()?))),
                parts: &parts.iter().map(|&part| bound.rows(part)).collect::<Vec<_>>(),
                scalar_stride: inputs.last().map_or(0, |(_, last)| layouts[last.0].stride as u32),
                out_stride: layout.stride as u32,
                slope: if let Op::Attention { slope, .. } = node.op { slope as f32 } else { 0.0 },
            };
            let fused = node.pointwise().map_or(&[][..], |pointwise| &pointwise.operands);
            let is_half = |name| inputs.iter().any(|&(held, input)| held == name && layouts[input.0].half);
            let operand = |&input: &Value| Operand {
                half: layouts[input.0].half,
                is_row: bound.program[input].rows != node.rows,
            };
            let prelude = Prelude {
                half_x: is_half("x"),
                half_y: is_half("y"),
                half_out: layout.half,
                is_extreme: !task.op.reduce().is_linear(),
                expr: node.pointwise().map(|pointwise| pointwise.expr.clone()),
                operands: fused.iter().map(operand).collect(),
                formula: formula.map(|formula| FormulaText {
                    text: formula::wgsl(formula, layouts),
                    expr: formula.expr.clone(),
                    half: formula.terms.iter().any(|term| layouts[term.value.0].half),
                }),
            };
            let own = inputs.iter().copied().chain([("out", value)]).map(|(name, input)| (name.to_owned(), input));
            let all = own.chain(fused.iter().enumerate().map(|(index, &input)| (operand_name(index), input)));
            let mut buffers: BTreeMap<_, _> = all.map(|(name, input)| (name, homes[input.0])).collect();
            if let Some(formula) = formula {
                let sources = formula.sources().into_iter().enumerate();
                buffers.extend(sources.map(|(position, (input, _))| (source_name(position), homes[input.0])));
                for (position, index) in formula.tables().into_iter().enumerate() {
                    let term = formula.terms.iter().position(|term| term.index.as_ref() == Some(index));
                    let table = term.and_then(|term| bound.table(value, term));
                    let table = table.ok_or_else(|| error!(Internal, "{place}: an index has no table"))?;
                    buffers.insert(table_name(position), builder.table("indices", table).at(&place)?);
                }
            }

            // The copies that gather its operands count as its own.
            let first = stages.last().map_or(0, |stage| stage.dispatches.end);
            for launch in (kernel.record)(kernel, &task, &advice.choice.config, &operands) {
                buffers.extend(launch.part.map(|part| ("x".to_owned(), homes[parts[part].0])));
                builder.push(launch, &prelude, &buffers).at(&place)?;
            }
            stages.push(Stage { layer: node.layer.clone(), task, advice, dispatches: first..builder.dispatches.len() });
        }
        stages.last_mut().into_iter().for_each(|stage| stage.dispatches.end = builder.dispatches.len());
        let outputs = bound.program.outputs().into_iter().map(|output| (homes[output.0], layouts[output.0]));
        Ok(builder.finish(stages, outputs.collect()))
    }

    /// A dispatch of each shader that only moves values, for other compilers to check.
    pub fn takes(device: &Capabilities) -> Result<Self> {
        let (mut builder, rows) = (Builder::new(device), &Picks::Run(0..1));
        for bytes in [4, 16] {
            builder.push(take([rows, rows], bytes, bytes, device), &Prelude::default(), &BTreeMap::new())?;
        }
        let order = Arrangement(Csr::new(1, vec![0, 1], vec![0])?.into());
        builder.push(arrange(&order, 1, [1, 1, 4])?, &Prelude::default(), &BTreeMap::new())?;
        Ok(builder.finish(Vec::new(), Vec::new()))
    }

    /// One dispatch that measures the device.
    pub fn probe(probe: Probe, device: &Capabilities) -> Result<Self> {
        let mut builder = Builder::new(device);
        let [x, out] =
            [probe.input_bytes(), probe.output_bytes()].map(|bytes| builder.memory.add(Contents::Working, bytes));
        builder.device.check_binding(probe.input_bytes().max(probe.output_bytes()), "a probe")?;
        builder.push(probe.launch(), &Prelude::default(), &[("x".to_owned(), x), ("out".to_owned(), out)].into())?;
        Ok(builder.finish(Vec::new(), vec![(out, Layout::padded(1, 4))]))
    }
}

impl<'a> Builder<'a> {
    fn new(device: &'a Capabilities) -> Self {
        let (dispatches, transfers, handovers, idle_shaders, shaders) = Default::default();
        Self { device, memory: Memory::new(false), dispatches, transfers, handovers, idle_shaders, shaders }
    }

    /// For the operations that have no task. `homes` has each value's buffer.
    fn push_moves(&mut self, Laid { bound, layouts }: &Laid, value: Value, homes: &[usize]) -> Result<()> {
        // A table that the shader never reads must still be given something.
        let buffers = |x: Value| {
            let names = [("x", x), ("read_rows", x), ("written_rows", x), ("out", value)];
            names.map(|(name, own)| (name.to_owned(), homes[own.0])).into()
        };
        let (layout, before) = (layouts[value.0], self.dispatches.len());
        match &bound.program[value].op {
            Op::Take(parts) => {
                for (&part, Move { from, to }) in parts.iter().zip(bound.moves(value)) {
                    let launch = take([from, to], layout.row_bytes(), layouts[part.0].row_bytes(), self.device);
                    self.push(launch, &Prelude::default(), &buffers(part))?;
                }
            }
            Op::Arrange(order, x) => {
                let launch =
                    arrange(order, layout.bytes() / 16, [layout.width, layouts[x.0].width, layouts[x.0].stride])?;
                self.push(launch, &Prelude::default(), &buffers(*x))?;
            }
            &Op::Send(exchange, x) => {
                self.handovers.push(Handover {
                    before,
                    buffer: homes[x.0],
                    layout: layouts[x.0],
                    exchange,
                    is_outward: true,
                });
            }
            &Op::Receive(exchange) => {
                self.handovers.push(Handover { before, buffer: homes[value.0], layout, exchange, is_outward: false });
            }
            Op::Park(x) => {
                self.transfers.push(Transfer {
                    before,
                    buffer: homes[x.0],
                    bytes: layouts[x.0].bytes(),
                    parcel: value.0,
                    is_outward: true,
                });
            }
            Op::Restore(parked) => {
                self.transfers.push(Transfer {
                    before,
                    buffer: homes[value.0],
                    bytes: layout.bytes(),
                    parcel: parked.0,
                    is_outward: false,
                });
            }
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, launch: Launch, prelude: &Prelude, buffers: &BTreeMap<String, usize>) -> Result<()> {
        let shader = prelude.shader(&launch, self.device);
        if launch.groups == 0 {
            let shader = self.shared(shader);
            self.idle_shaders.push(shader);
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
        let (shader, groups, mut params) = (self.shared(shader), launch.groups as u32, launch.params);
        params.insert("groups", groups);
        self.dispatches.push(Dispatch { shader, params, buffers, groups });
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

    fn finish(self, stages: Vec<Stage>, outputs: Vec<(usize, Layout)>) -> Plan {
        Plan {
            buffers: self.memory.buffers,
            dispatches: self.dispatches,
            idle_shaders: self.idle_shaders,
            stages,
            output_parts: vec![1; outputs.len()],
            outputs,
            crossings: Vec::new(),
            transfers: self.transfers,
            handovers: self.handovers,
            carries: Vec::new(),
        }
    }
}
