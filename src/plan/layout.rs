//! How each value lies in its buffer.

use std::collections::BTreeSet;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::tasks::kernel_call;
use crate::error::{Result, error};
use crate::ir::{Expr, Leaf, Node, Op, Residence, Rows, Unary, Value};
use crate::matrix::Matrix;
use crate::passes::{Bound, Derived, Shrunk};

/// How values between layers are stored. Sums are always accumulated in `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision.
    #[default]
    F32,
    /// Half precision for node features on an adapter, which halves their memory and traffic.
    F16,
}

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
pub struct Lowered {
    pub bound: Bound,
    pub layouts: Vec<Layout>,
}

impl Lowered {
    pub fn new(bound: Bound, precision: Precision) -> Self {
        Self { layouts: layouts(&bound, precision), bound }
    }

    /// A program that was cut from this one. Its rows lie as they do here, so that they can be copied as bits.
    pub fn part(&self, Derived { bound, origins }: &Derived) -> Self {
        let layout = |((value, node), origin): ((Value, &Node), &Value)| {
            let layout = Layout { rows: bound.rows(value), ..self.layouts[origin.0] };
            if let Op::Leaf(Leaf::Supplied(residence)) = node.op { layout.in_residence(residence) } else { layout }
        };
        Self { layouts: bound.program.values().zip(origins).map(layout).collect(), bound: bound.clone() }
    }

    /// This program after `shrink`. Its new operations may read any value by vectors, so no layout stays tight.
    pub(super) fn shrunk(&self, Shrunk { derived, is_copy }: &Shrunk) -> Self {
        let (mut lowered, factors) = (self.part(derived), factors(&derived.bound));
        for ((value, node), layout) in derived.bound.program.values().zip(&mut lowered.layouts) {
            let (half, is_factor) = (layout.half && is_copy[value.0], factors.contains(&value));
            let residence = if let Op::Leaf(Leaf::Supplied(own)) = node.op { own } else { Residence::Uploaded };
            *layout = Layout { half, is_factor, ..Layout::padded(layout.rows, node.width) }.in_residence(residence);
        }
        lowered
    }

    pub(super) fn row_bytes(&self) -> Vec<u64> {
        self.layouts.iter().map(|layout| layout.row_bytes() as u64).collect()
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

    /// Returns a row's bytes. `padded` has a row's length, and zeros past its width.
    #[inline]
    pub fn stored<'a>(&self, row: &'a [f32], padded: &'a mut [u8]) -> &'a [u8] {
        match self.half {
            false if self.stride == self.width => return bytemuck::cast_slice(row),
            false => padded[..4 * self.width].copy_from_slice(bytemuck::cast_slice(row)),
            true => row
                .iter()
                .zip(padded.as_chunks_mut().0)
                .for_each(|(&value, to)| *to = f16::from_f32(value).to_ne_bytes()),
        }
        padded
    }

    pub fn encode(&self, matrix: &Matrix, rows: std::ops::Range<usize>) -> Vec<u8> {
        let (mut bytes, mut padded) = (Vec::with_capacity(rows.len() * self.row_bytes()), vec![0; self.row_bytes()]);
        rows.for_each(|row| bytes.extend_from_slice(self.stored(matrix.row(row), &mut padded)));
        bytes
    }

    pub fn decode(&self, stored: &[u32]) -> Result<Matrix> {
        let mut matrix = Matrix::zeros(self.rows, self.width)?;
        for (row, words) in stored.chunks_exact(self.row_bytes() / 4).take(self.rows).enumerate() {
            match self.half {
                true => bytemuck::cast_slice::<_, f16>(words)[..self.width].convert_to_f32_slice(matrix.row_mut(row)),
                false => matrix.row_mut(row).copy_from_slice(bytemuck::cast_slice(&words[..self.width])),
            }
        }
        Ok(matrix)
    }
}

/// The values that are the weights of a GEMM.
fn factors(bound: &Bound) -> BTreeSet<Value> {
    let factor = |node: &Node| if let Op::MatMul(_, weights) = node.op { Some(weights) } else { None };
    bound.program.nodes.iter().filter_map(factor).collect()
}

/// Squares and their sums soon pass the range of half precision.
fn has_squares(node: &Node) -> bool {
    let formula = if let Op::Formula(formula) = &node.op { Some(&formula.expr) } else { None };
    let mut expressions = formula.into_iter().chain(node.pointwise().map(|pointwise| &pointwise.expr));
    expressions.any(|expr| expr.count(&|part| matches!(part, Expr::Unary(Unary::Square, _))) > 0)
}

fn layouts(bound: &Bound, precision: Precision) -> Vec<Layout> {
    let (program, factors) = (&bound.program, factors(bound));
    let calls: Vec<_> = program.values().map(|(value, _)| kernel_call(program, value)).collect();
    let (mut by_element, mut reads) = (vec![0; program.nodes.len()], program.use_counts());
    calls.iter().flatten().flat_map(|call| &call.read_by_element).for_each(|value| by_element[value.0] += 1);
    program.outputs().iter().for_each(|output| reads[output.0] -= 1);
    let never_half = calls.iter().flatten().flat_map(|call| call.never_half.iter().copied());
    let full: BTreeSet<_> = never_half.chain(program.outputs()).collect();
    let layout = |(value, node): (Value, &Node)| {
        let per_edge = matches!(node.rows, Rows::Edges(_));
        let writes_by_element = node.op.is_leaf() || calls[value.0].as_ref().is_some_and(|call| call.writes_by_element);
        if per_edge && writes_by_element && by_element[value.0] == reads[value.0] {
            return Layout::tight(bound.rows(value), node.width);
        }
        let is_feature = match node.op {
            Op::Leaf(Leaf::Input(_)) => !per_edge,
            Op::Leaf(Leaf::Argument(_) | Leaf::Count(_)) => false,
            _ => node.rows.node_type().is_some(),
        };
        let can_be_half = is_feature && by_element[value.0] == 0 && !full.contains(&value);
        let half = precision == Precision::F16 && can_be_half && !has_squares(node);
        Layout { half, is_factor: factors.contains(&value), ..Layout::padded(bound.rows(value), node.width) }
    };
    program.values().map(layout).collect()
}
