//! What each operation of a program asks of a kernel.

use super::Lowered;
use crate::graph::Stats;
use crate::ir::{EdgeFunction, Op, Program, Sink, Value};
use crate::kernels::{Operation, Task};

/// How a kernel computes an operation, and what that demands of the values' layouts.
pub struct KernelCall {
    op: Operation,
    /// The operand whose precision is the task's.
    main: Value,
    width: usize,
    /// The operands, under the names that the shaders bind them by.
    pub bindings: Vec<(&'static str, Value)>,
    /// The operands that it reads one `f32` at a time.
    pub read_by_element: Vec<Value>,
    pub writes_by_element: bool,
    /// The values that it takes only in full precision. Its own result may be one.
    pub never_half: Vec<Value>,
}

impl KernelCall {
    fn binding(mut self, name: &'static str, value: Value) -> Self {
        self.bindings.push((name, value));
        self
    }

    /// Without weights the shader never reads that binding, but it must be given something.
    fn weighted(self, weights: Option<Value>) -> Self {
        let bound = weights.unwrap_or(self.main);
        self.binding("weights", bound).by_element(weights)
    }

    fn by_element(self, operands: impl IntoIterator<Item = Value>) -> Self {
        Self { read_by_element: operands.into_iter().collect(), ..self }
    }

    fn writing_by_element(self) -> Self {
        Self { writes_by_element: true, ..self }
    }

    fn in_f32(self, values: impl IntoIterator<Item = Value>) -> Self {
        Self { never_half: values.into_iter().collect(), ..self }
    }

    fn wide(self, width: usize) -> Self {
        Self { width, ..self }
    }
}

/// Returns `None` for an operation that has no tuned kernel. The match has no wildcard, so a new one must be listed.
pub fn kernel_call(program: &Program, value: Value) -> Option<KernelCall> {
    let (width, width_of) = (program[value].width, |value: Value| program[value].width as u32);
    let unbound = |op, main: Value| {
        let (bindings, read_by_element, never_half) = Default::default();
        KernelCall {
            op,
            main,
            width: program[main].width,
            bindings,
            read_by_element,
            writes_by_element: false,
            never_half,
        }
    };
    let of = |op, x: Value| unbound(op, x).binding("x", x);
    Some(match program[value].op {
        Op::Spmm { reduce, x, weights, .. } => {
            of(Operation::Spmm { reduce, heads: weights.map_or(0, width_of) }, x).weighted(weights)
        }
        Op::Attention { x, source, target, .. } => of(Operation::Attention { heads: width_of(source) }, x)
            .binding("source_scores", source)
            .binding("target_scores", target)
            .by_element([source, target]),
        Op::AttentionSums { x, far, own, form, .. } => {
            let call = of(Operation::AttentionSums { heads: form.heads as u32 }, x);
            call.binding("far", far).binding("own", own).in_f32([x, far, own, value])
        }
        Op::Sddmm { function: EdgeFunction::Add, source, target, .. } => {
            of(Operation::EdgeAdd, source).binding("y", target).by_element([source, target]).writing_by_element()
        }
        Op::Sddmm { function: EdgeFunction::Dot { .. }, source, target, .. } => {
            of(Operation::Sddmm { heads: width as u32 }, source).binding("y", target).writing_by_element()
        }
        Op::EdgeSoftmax { scores, .. } => of(Operation::Softmax, scores).by_element([scores]).writing_by_element(),
        Op::MatMul(x, weights) => of(Operation::Gemm { depth: width_of(x) }, x).binding("weights", weights).wide(width),
        Op::SegmentMatMul { x, weights, blocks, .. } => {
            let op = Operation::SegmentGemm { depth: width_of(x), blocks: blocks as u32 };
            of(op, x).binding("weights", weights).wide(width)
        }
        Op::SegmentOuter { x, edges, blocks, .. } => {
            of(Operation::Outer { depth: width_of(x), blocks: blocks as u32 }, x).binding("y", edges).wide(width)
        }
        Op::AllPairs { shape, own, far, spans, .. } => {
            let op = Operation::AllPairs { form: shape.form, heads: shape.heads as u32, k: shape.k as u32 };
            of(op, own).binding("far", far).binding("spans", spans).in_f32([own, far, spans, value]).wide(shape.width)
        }
        Op::Contract { shape, near, far, .. } => {
            let [left, right] = shape.in_order(near, far);
            let call = of(Operation::Contract { depth: shape.depth as u32 }, left).binding("y", right);
            call.in_f32([left, right, value]).wide(width)
        }
        Op::Normalize(kind, x) => of(Operation::RowNorm { kind }, x),
        Op::Map(x, _) => of(Operation::Map, x),
        Op::Formula(ref formula) => {
            let first = formula.terms.first()?.value;
            let call = match formula.sink {
                Sink::Store => unbound(Operation::Formula, first),
                Sink::Scatter(_, reduce) => unbound(Operation::Traverse { reduce }, first),
                // Sums soon pass the range of half precision, and folded values are narrow anyway.
                Sink::Fold(reduce) => {
                    unbound(Operation::Fold { reduce, heads: width as u32 }, first).writing_by_element().in_f32([value])
                }
            };
            let unaligned = formula.terms.iter().filter(|term| !term.window.is_aligned());
            call.by_element(unaligned.map(|term| term.value)).wide(formula.width)
        }
        Op::TopK(k, x) => of(Operation::TopK { k: k as u32 }, x).in_f32([x, value]),
        Op::MaxkSpmm { reduce, k, x, weights, .. } => {
            let op = Operation::MaxkSpmm { reduce, heads: weights.is_some().into(), k: k as u32 };
            of(op, x).weighted(weights).in_f32([x]).wide(width)
        }
        Op::MaxkGather { k, kept, x, weights, .. } => {
            let op = Operation::MaxkGather { heads: weights.is_some().into(), k: k as u32 };
            of(op, x).binding("kept", kept).weighted(weights)
        }
        Op::Search(ref graph, points) => {
            of(Operation::Knn { k: graph.search()?.most as u32 }, points).in_f32([points, value])
        }
        Op::Stack(ref parts) => unbound(Operation::Stack, *parts.first()?).in_f32(parts.iter().copied().chain([value])),
        // These move values, with steps or with shaders that have nothing to tune.
        Op::Leaf(_) | Op::Transfer(_) | Op::Take(_) | Op::Arrange(..) => return None,
        // Passes have replaced these by formulas and by MaxK's kernels.
        Op::Gather(..) | Op::Scatter { .. } | Op::Slice(..) | Op::Spread(_) | Op::Fold(..) | Op::Concat(_) => {
            return None;
        }
        Op::MaxK(..) | Op::Masked { .. } => return None,
    })
}

impl Lowered {
    /// The task of each operation that computes something, in order.
    pub fn tasks(&self) -> Vec<(Value, Task)> {
        let task = |(value, _)| Some((value, self.task(value, &kernel_call(&self.bound.program, value)?)));
        self.bound.program.values().filter_map(task).collect()
    }

    pub(super) fn task(&self, value: Value, call: &KernelCall) -> Task {
        let (rows, graph) = match self.bound.workload(value) {
            Some(csr) => (csr.rows(), csr.stats().clone()),
            None => (self.bound.rows(value), Stats::default()),
        };
        Task { op: call.op, rows: rows as u64, width: call.width as u32, half: self.layouts[call.main.0].half, graph }
    }
}
