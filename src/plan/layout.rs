//! How each value lies in its buffer.

use std::collections::BTreeSet;

use half::f16;

use super::Precision;
use crate::error::{Result, error};
use crate::ir::{EdgeFunction, Expr, Formula, Node, Op, Program, Rows, Sink, Unary, Value};
use crate::matrix::Matrix;
use crate::passes::Bound;

/// Rows of `stride` elements, of which those past `width` are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    pub rows: usize,
    pub width: usize,
    pub stride: usize,
    pub half: bool,
}

impl Layout {
    /// Rows padded for 16-byte loads.
    pub fn padded(rows: usize, width: usize) -> Self {
        Self { rows, width, stride: width.next_multiple_of(4), half: false }
    }

    /// For values that are only read by element, such as a weight per edge.
    pub fn tight(rows: usize, width: usize) -> Self {
        Self { rows, width, stride: width, half: false }
    }

    pub fn row_bytes(&self) -> usize {
        self.stride * if self.half { 2 } else { 4 }
    }

    pub fn filled_bytes(&self) -> u64 {
        self.rows as u64 * self.row_bytes() as u64
    }

    /// A GEMM reads its weights four rows at a time, and wgpu refuses an empty binding.
    pub fn bytes(&self) -> u64 {
        (self.rows.max(1).next_multiple_of(4) as u64 * self.row_bytes() as u64).next_multiple_of(16)
    }

    pub fn check_range(&self, matrix: &Matrix) -> Result<()> {
        if !self.half {
            return Ok(());
        }
        let all_vanish =
            || matrix.first_beyond(0.0).filter(|_| matrix.first_beyond(f16::MIN_POSITIVE.to_f32()).is_none());
        match matrix.first_beyond(f16::MAX.to_f32()).or_else(all_vanish) {
            Some((.., value)) => {
                Err(error!(Numeric, "features such as {value:e} are outside the range of half precision; use f32"))
            }
            None => Ok(()),
        }
    }

    pub fn encode(&self, matrix: &Matrix, rows: std::ops::Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; rows.len() * self.row_bytes()];
        for (row, stored) in rows.zip(bytes.chunks_exact_mut(self.row_bytes())) {
            if !self.half {
                stored[..4 * self.width].copy_from_slice(bytemuck::cast_slice(matrix.row(row)));
                continue;
            }
            for (&value, stored) in matrix.row(row).iter().zip(stored.as_chunks_mut().0) {
                *stored = f16::from_f32(value).to_ne_bytes();
            }
        }
        bytes
    }

    /// Outputs are never half.
    pub fn decode(&self, stored: &[f32]) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(self.rows, self.width)?;
        for (row, values) in stored.chunks_exact(self.stride).take(self.rows).enumerate() {
            matrix.row_mut(row).copy_from_slice(&values[..self.width]);
        }
        Ok(matrix)
    }
}

/// The operands that a node's kernels read one `f32` at a time.
fn read_by_element(node: &Node) -> Vec<Value> {
    match node.op {
        Op::Spmm { weights, .. } | Op::KeptSpmm { weights, .. } => weights.into_iter().collect(),
        Op::Attention { source, target, .. } | Op::Sddmm { function: EdgeFunction::Add, source, target, .. } => {
            vec![source, target]
        }
        Op::EdgeSoftmax { scores, .. } => vec![scores],
        Op::Formula(ref formula) => {
            formula.terms.iter().filter(|term| !term.window.is_aligned()).map(|term| term.value).collect()
        }
        _ => Vec::new(),
    }
}

fn is_written_by_element(program: &Program, value: Value) -> bool {
    let op = &program[value].op;
    op.is_leaf()
        || matches!(op, Op::Sddmm { .. } | Op::EdgeSoftmax { .. } | Op::Formula(Formula { sink: Sink::Fold(_), .. }))
}

/// The values that a node's kernels can take only in full precision, its own among them.
fn never_half((value, node): (Value, &Node)) -> Vec<Value> {
    let has_squares = |expr: &Expr| expr.count(&|part| matches!(part, Expr::Unary(Unary::Square, _))) > 0;
    match &node.op {
        Op::TopK(..) | Op::Search(..) | Op::Stack(_) => [node.operands(), vec![value]].concat(),
        Op::KeptSpmm { x, .. } => vec![*x],
        // Squares and their sums soon pass the range of half precision, and folded values are narrow anyway.
        Op::Formula(Formula { sink: Sink::Fold(_), .. }) | Op::Count(_) => vec![value],
        Op::Formula(formula) if has_squares(&formula.expr) => vec![value],
        _ if node.pointwise().is_some_and(|pointwise| has_squares(&pointwise.expr)) => vec![value],
        _ => Vec::new(),
    }
}

pub fn layouts(bound: &Bound, precision: Precision) -> Vec<Layout> {
    let program = &bound.program;
    let (mut by_element, mut reads) = (vec![0; program.nodes.len()], program.use_counts());
    program.nodes.iter().flat_map(read_by_element).for_each(|value| by_element[value.0] += 1);
    program.outputs().iter().for_each(|output| reads[output.0] -= 1);
    let full: BTreeSet<_> = program.values().flat_map(never_half).chain(program.outputs()).collect();
    let layout = |(value, node): (Value, &Node)| {
        let per_edge = matches!(node.rows, Rows::Edges(_));
        if per_edge && is_written_by_element(program, value) && by_element[value.0] == reads[value.0] {
            return Layout::tight(bound.rows(value), node.width);
        }
        let is_feature = match node.op {
            Op::Input(_) => !per_edge,
            Op::Argument(_) => false,
            _ => node.rows.node_type().is_some(),
        };
        let half = precision == Precision::F16 && is_feature && by_element[value.0] == 0 && !full.contains(&value);
        Layout { half, ..Layout::padded(bound.rows(value), node.width) }
    };
    program.values().map(layout).collect()
}
