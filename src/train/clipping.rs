//! Gradient clipping by the norm of all gradients together, as PyTorch's `clip_grad_norm_` does it.

use std::collections::BTreeMap;

use crate::ir::{Binary, Expr, Program, Reduce, Unary, Value};

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);

/// What PyTorch adds to the norm before it divides by it.
const EPSILON: f64 = 1e-6;

/// Replaces each gradient by its multiple that brings the norm of all down to `max_norm`, if it is larger.
pub fn clip(program: &mut Program, gradients: &mut [&mut Value], max_norm: f64) {
    program.layer = "clipping".into();
    let mut total = None;
    for gradient in gradients.iter() {
        let squares = program.map(**gradient, &[], X.apply(Unary::Square));
        let by_row = program.fold(Reduce::Sum, squares, 1);
        let own = program.total(Reduce::Sum, by_row);
        total = Some(total.map_or(own, |earlier| program.add(own, earlier)));
    }
    let Some(total) = total else { return };
    let factor = (Expr::from(max_norm) / (X.apply(Unary::Sqrt) + EPSILON)).join(Binary::Min, 1.0);
    let (factor, mut rows_by_width) = (program.map(total, &[], factor), BTreeMap::new());
    for gradient in gradients {
        let width = program[**gradient].width;
        let row = *rows_by_width.entry(width).or_insert_with(|| program.spread(factor, width));
        **gradient = program.map(**gradient, &[row], X * Y);
    }
}
