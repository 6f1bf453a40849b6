//! What each operation of a program asks of a kernel.

use super::{Laid, Layout};
use crate::graph::Stats;
use crate::ir::{EdgeFunction, Op, Sink, Value};
use crate::kernels::{Operation, Task};
use crate::passes::Bound;

impl Laid {
    /// The task of each operation that computes something, in order.
    pub fn tasks(&self) -> Vec<(Value, Task)> {
        let task = |(value, _)| Some((value, task_of(&self.bound, &self.layouts, value)?));
        self.bound.program.values().filter_map(task).collect()
    }
}

pub fn task_of(bound: &Bound, layouts: &[Layout], value: Value) -> Option<Task> {
    let (node, width_of) = (&bound.program[value], |value: Value| bound.program[value].width as u32);
    let (op, read) = match node.op {
        Op::Spmm { reduce, x, weights, .. } => (Operation::Spmm { reduce, heads: weights.map_or(0, width_of) }, x),
        Op::Attention { x, source, .. } => (Operation::Attention { heads: width_of(source) }, x),
        Op::Sddmm { function: EdgeFunction::Add, source, .. } => (Operation::EdgeAdd, source),
        Op::Sddmm { source, .. } => (Operation::Sddmm { heads: width_of(value) }, source),
        Op::EdgeSoftmax { scores, .. } => (Operation::Softmax, scores),
        Op::MatMul(a, _) => (Operation::Gemm { depth: width_of(a) }, a),
        Op::SegmentMatMul { x, blocks, .. } => {
            (Operation::SegmentGemm { depth: width_of(x), blocks: blocks as u32 }, x)
        }
        Op::Normalize(kind, x) => (Operation::RowNorm { kind }, x),
        Op::Map(x, _) => (Operation::Map, x),
        Op::Formula(ref formula) => {
            let op = match formula.sink {
                Sink::Store => Operation::Formula,
                Sink::Fold(reduce) => Operation::Fold { reduce, heads: width_of(value) },
                Sink::Scatter(_, reduce) => Operation::Traverse { reduce },
            };
            (op, formula.terms.first()?.value)
        }
        Op::TopK(k, x) => (Operation::TopK { k: k as u32 }, x),
        Op::KeptSpmm { reduce, k, x, weights, .. } => {
            (Operation::MaxkSpmm { reduce, heads: weights.is_some().into(), k: k as u32 }, x)
        }
        Op::KeptGather { k, x, weights, .. } => {
            (Operation::MaxkGather { heads: weights.is_some().into(), k: k as u32 }, x)
        }
        Op::SegmentOuter { x, blocks, .. } => (Operation::Outer { depth: width_of(x), blocks: blocks as u32 }, x),
        Op::Search(ref graph, points) => (Operation::Knn { k: graph.search()?.most as u32 }, points),
        Op::Stack(ref parts) => (Operation::Stack, *parts.first()?),
        _ => return None,
    };
    let (rows, graph) = match bound.workload(value) {
        Some(csr) => (csr.rows(), csr.stats().clone()),
        None => (bound.rows(value), Stats::default()),
    };
    let width = match &node.op {
        Op::Formula(formula) => formula.width as u32,
        Op::MatMul(..) | Op::SegmentMatMul { .. } | Op::SegmentOuter { .. } | Op::KeptSpmm { .. } => width_of(value),
        _ => width_of(read),
    };
    Some(Task { op, rows: rows as u64, width, half: layouts[read.0].half, graph })
}
