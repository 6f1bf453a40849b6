//! Eliminates common subexpressions, and folds per-column scales such as BatchNorm's into weights.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::rewrite::{Rewriter, rewrite};
use crate::error::Result;
use crate::ir::{Binary, Expr, Leaf, Node, Op, Pointwise, Program, Transfer, Value};
use crate::matrix::Matrix;

/// Cancelling a shift of this size in `f32` costs about 4e-6.
const LARGEST_SHIFT: f64 = 32.0;

/// The most elements of a constant that its hash reads. Weights of different layers differ in nearly all.
const HASHED_ELEMENTS: usize = 16;

pub fn share(program: &Program) -> Result<Program> {
    let mut by_hash = BTreeMap::<u64, Vec<Value>>::new();
    rewrite(program, |rewriter, node| {
        let is_same = |&earlier: &Value| {
            let earlier = &rewriter.program[earlier];
            (earlier.width, &earlier.op, &earlier.rows) == (node.width, &node.op, &node.rows)
        };
        let alike = by_hash.entry(hash_of(node)).or_default();
        let same = alike.iter().copied().find(is_same);
        Ok(Some(same.unwrap_or_else(|| {
            let value = rewriter.push(node.clone());
            alike.push(value);
            value
        })))
    })
}

/// Returns a hash that equal operations share, from the parts in which a deep model's operations differ.
fn hash_of(node: &Node) -> u64 {
    let mut hasher = DefaultHasher::new();
    (std::mem::discriminant(&node.op), node.width, node.operands()).hash(&mut hasher);
    match &node.op {
        Op::Leaf(Leaf::State(slot)) => slot.hash(&mut hasher),
        Op::Leaf(Leaf::Constant(matrix)) => {
            let (elements, width) = (matrix.rows() * matrix.width(), matrix.width());
            for at in (0..elements).step_by(elements / HASHED_ELEMENTS + 1) {
                // Adding zero makes the two zeros, which are equal, the same bits.
                (matrix.row(at / width)[at % width] + 0.0).to_bits().hash(&mut hasher);
            }
        }
        Op::Transfer(Transfer::Receive(exchange)) => exchange.hash(&mut hasher),
        _ => {}
    }
    hasher.finish()
}

pub fn fold_scales(program: &Program) -> Result<Program> {
    rewrite(program, |rewriter, node| match &node.op {
        Op::Map(x, map) => {
            let joined =
                Affine::of(&rewriter.program, map, node.width).map(|affine| affine.after_producer(rewriter, *x));
            joined.filter(|(affine, _)| affine.is_accurate()).map(|(affine, x)| affine.fold(rewriter, x)).transpose()
        }
        _ => Ok(None),
    })
}

/// `x · scale + shift`, column by column.
struct Affine {
    scale: Vec<f64>,
    shift: Vec<f64>,
}

impl Affine {
    fn of(program: &Program, map: &Pointwise, width: usize) -> Option<Self> {
        let rows = map.operands.iter().map(|&value| program.constant_at(value).filter(|matrix| matrix.rows() == 1));
        let rows: Vec<_> = rows.collect::<Option<_>>()?;
        let at = |x: f64, column: usize| {
            map.expr.evaluate(&|operand| if operand == 0 { x } else { rows[operand - 1].row(0)[column].into() })
        };
        (!rows.is_empty() && is_affine(&map.expr)).then(|| Self {
            scale: (0..width).map(|column| at(1.0, column) - at(0.0, column)).collect(),
            shift: (0..width).map(|column| at(0.0, column)).collect(),
        })
    }

    /// Composes this map with an affine map that produces `x`, if there is one. Returns the result and its input.
    fn after_producer(mut self, rewriter: &Rewriter, mut x: Value) -> (Self, Value) {
        if let Some(Op::Map(inner_x, map)) = rewriter.sole_op(x)
            && let Some(inner) = Self::of(&rewriter.program, &map, self.scale.len())
        {
            for column in 0..self.scale.len() {
                self.shift[column] += self.scale[column] * inner.shift[column];
                self.scale[column] *= inner.scale[column];
            }
            x = inner_x;
        }
        (self, x)
    }

    fn only_shifts(&self) -> bool {
        self.scale.iter().all(|&scale| scale as f32 == 1.0)
    }

    /// Where a mean dwarfs its deviation, scaling before subtracting would cancel away the result's digits.
    fn is_accurate(&self) -> bool {
        self.only_shifts() || self.shift.iter().all(|shift| shift.abs() <= LARGEST_SHIFT)
    }

    fn fold(self, rewriter: &mut Rewriter, x: Value) -> Result<Value> {
        let scaled = if self.only_shifts() { Some(x) } else { self.scale_weights(rewriter, x)? };
        let program = &mut rewriter.program;
        let mut row = |values: &[f64]| {
            Matrix::from_fn(1, values.len(), |_, at| values[at] as f32).map(|row| program.constant(row))
        };
        let shift = row(&self.shift)?;
        Ok(match scaled {
            Some(scaled) => program.add(scaled, shift),
            None => {
                let scale = row(&self.scale)?;
                program.map(x, &[scale, shift], Expr::Operand(0) * Expr::Operand(1) + Expr::Operand(2))
            }
        })
    }

    /// `x · scale`, if the weights that `x` comes from can carry the scale.
    fn scale_weights(&self, rewriter: &mut Rewriter, x: Value) -> Result<Option<Value>> {
        Ok(match rewriter.sole_op(x) {
            Some(Op::MatMul(a, b)) => {
                let Some(weights) = rewriter.program.constant_at(b) else { return Ok(None) };
                let entry = |row, column: usize| (f64::from(weights.row(row)[column]) * self.scale[column]) as f32;
                let scaled = Matrix::from_fn(weights.rows(), weights.width(), entry)?;
                let scaled = rewriter.program.constant(scaled);
                Some(rewriter.program.matmul(a, scaled))
            }
            Some(Op::Spmm { graph, reduce, x, weights }) if reduce.is_linear() => {
                self.scale_weights(rewriter, x)?.map(|scaled| rewriter.program.spmm(&graph, reduce, scaled, weights))
            }
            _ => None,
        })
    }
}

/// Whether the expression is of the first degree in operand 0.
fn is_affine(expr: &Expr) -> bool {
    let is_fixed = |expr: &Expr| expr.uses(0) == 0;
    match expr {
        Expr::Operand(_) | Expr::Constant(_) => true,
        Expr::Binary(Binary::Add | Binary::Sub, a, b) => is_affine(a) && is_affine(b),
        Expr::Binary(Binary::Mul | Binary::Div, a, b) if is_fixed(b) => is_affine(a),
        Expr::Binary(Binary::Mul, a, b) if is_fixed(a) => is_affine(b),
        _ => is_fixed(expr),
    }
}
