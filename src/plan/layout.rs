//! How each value lies in its buffer.

use std::collections::BTreeSet;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Precision;
use crate::error::{Result, error};
use crate::ir::{EdgeFunction, Expr, Formula, Node, Op, Program, Residence, Rows, Sink, Unary, Value};
use crate::matrix::Matrix;
use crate::passes::{Bound, Derived};

/// Rows of `stride` elements, of which those past `width` are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    pub rows: usize,
    pub width: usize,
    pub stride: usize,
    pub half: bool,
    /// Whether it is a GEMM's weights, which are read four rows at a time.
    pub is_factor: bool,
}

/// A bound program with the layout of each value.
#[derive(Clone)]
pub struct Laid {
    pub bound: Bound,
    pub layouts: Vec<Layout>,
}

impl Laid {
    pub fn new(bound: Bound, precision: Precision) -> Self {
        Self { layouts: layouts(&bound, precision), bound }
    }

    /// A program that was cut from this one. Its rows lie as they do here, so that they can be copied as bits.
    pub fn part(&self, Derived { bound, origins }: &Derived) -> Self {
        let layout = |((value, node), origin): ((Value, &Node), &Value)| {
            let layout = Layout { rows: bound.rows(value), ..self.layouts[origin.0] };
            if let Op::Supplied(residence) = node.op { layout.in_residence(residence) } else { layout }
        };
        Self { layouts: bound.program.values().zip(origins).map(layout).collect(), bound: bound.clone() }
    }
}

impl Layout {
    /// Rows padded for 16-byte loads.
    pub fn padded(rows: usize, width: usize) -> Self {
        Self { rows, width, stride: width.next_multiple_of(4), half: false, is_factor: false }
    }

    /// For values that are only read by element, such as a weight per edge.
    pub fn tight(rows: usize, width: usize) -> Self {
        Self { stride: width, ..Self::padded(rows, width) }
    }

    /// In host memory, no row straddles more of a bus's 128-byte reads than it must.
    pub fn in_residence(self, residence: Residence) -> Self {
        let aligned =
            self.stride.next_power_of_two().min(self.stride.next_multiple_of(if self.half { 64 } else { 32 }));
        Self { stride: if residence == Residence::Host { aligned } else { self.stride }, ..self }
    }

    pub fn row_bytes(&self) -> usize {
        self.stride * if self.half { 2 } else { 4 }
    }

    pub fn filled_bytes(&self) -> u64 {
        self.rows as u64 * self.row_bytes() as u64
    }

    /// wgpu refuses an empty binding.
    pub fn bytes(&self) -> u64 {
        (self.rows.max(1).next_multiple_of(if self.is_factor { 4 } else { 1 }) as u64 * self.row_bytes() as u64)
            .next_multiple_of(16)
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

    /// A row's bytes. `room` has a row's length, and zeros past its width.
    #[inline]
    pub fn stored<'a>(&self, row: &'a [f32], room: &'a mut [u8]) -> &'a [u8] {
        match self.half {
            false if self.stride == self.width => return bytemuck::cast_slice(row),
            false => room[..4 * self.width].copy_from_slice(bytemuck::cast_slice(row)),
            true => {
                row.iter().zip(room.as_chunks_mut().0).for_each(|(&value, to)| *to = f16::from_f32(value).to_ne_bytes())
            }
        }
        room
    }

    pub fn encode(&self, matrix: &Matrix, rows: std::ops::Range<usize>) -> Vec<u8> {
        let (mut bytes, mut room) = (Vec::with_capacity(rows.len() * self.row_bytes()), vec![0; self.row_bytes()]);
        rows.for_each(|row| bytes.extend_from_slice(self.stored(matrix.row(row), &mut room)));
        bytes
    }

    pub fn decode(&self, stored: &[f32]) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(self.rows, self.width)?;
        self.decode_into(stored, &mut matrix, 0);
        Ok(matrix)
    }

    pub fn decode_into(&self, stored: &[f32], matrix: &mut Matrix, first_row: usize) {
        for (row, values) in (first_row..).zip(stored.chunks_exact(self.row_bytes() / 4).take(self.rows)) {
            match self.half {
                true => bytemuck::cast_slice::<_, f16>(values)[..self.width].convert_to_f32_slice(matrix.row_mut(row)),
                false => matrix.row_mut(row).copy_from_slice(&values[..self.width]),
            }
        }
    }
}

/// The operands that a node's kernels read one `f32` at a time.
fn read_by_element(node: &Node) -> Vec<Value> {
    match node.op {
        Op::Spmm { weights, .. } | Op::KeptSpmm { weights, .. } | Op::KeptGather { weights, .. } => {
            weights.into_iter().collect()
        }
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

fn layouts(bound: &Bound, precision: Precision) -> Vec<Layout> {
    let program = &bound.program;
    let (mut by_element, mut reads) = (vec![0; program.nodes.len()], program.use_counts());
    program.nodes.iter().flat_map(read_by_element).for_each(|value| by_element[value.0] += 1);
    program.outputs().iter().for_each(|output| reads[output.0] -= 1);
    let full: BTreeSet<_> = program.values().flat_map(never_half).chain(program.outputs()).collect();
    let factor = |node: &Node| if let Op::MatMul(_, weights) = node.op { Some(weights) } else { None };
    let factors: BTreeSet<_> = program.nodes.iter().filter_map(factor).collect();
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
        Layout { half, is_factor: factors.contains(&value), ..Layout::padded(bound.rows(value), node.width) }
    };
    program.values().map(layout).collect()
}
