//! `Gradient`: `∂ Σ y / ∂ by`, such as the negative of the forces if `y` holds energies and `by` positions.
//!
//! The gradient pass writes it among the other layers' operations, so no later pass has to know of it.

use super::{Build, Kind, Named, Scope, X};
use crate::error::{Result, ensure};
use crate::ir::{ANY_WIDTH, Index, Leaf, Op, Program, Value};
use crate::passes::pull_back;

pub const KIND: Kind = Kind { name: "Gradient", inputs: &["y", "by"], arguments: &[], build: Build::Any(build) };

/// Whether the host computes values from the field `by`, which the gradient would then miss.
fn is_precomputed(program: &Program, by: &Op) -> bool {
    program.nodes.iter().any(|node| match (&node.op, by) {
        (Op::Leaf(Leaf::GcnWeights { field: Some(field), .. }), Op::Leaf(Leaf::Input(name))) => field == name,
        (Op::Leaf(Leaf::Picked(_, source)), _) => source.op == *by,
        _ => false,
    })
}

fn filled(scope: &mut Scope, like: Value, number: f32) -> Result<Value> {
    let row = scope.constant(1, scope.program[like].width, |_, _| number)?;
    let rows = scope.program[like].rows.clone();
    Ok(if scope.program.is_row(like) { row } else { scope.program.gather(Index::All(rows), row) })
}

fn build(scope: &mut Scope) -> Result<Named> {
    let (y, by) = (scope.required(0)?, scope.required(1)?);
    let op = scope.program[by].op.clone();
    // Later layers read such a value's source in its place.
    let is_moved = matches!(op, Op::Gather(..) | Op::Slice(..) | Op::Spread(_) | Op::Concat(_) | Op::Stack(_));
    ensure!(!is_moved, "`by` only moves another layer's values; take the gradient by that layer");
    ensure!(!is_precomputed(scope.program, &op), "`by` is read on the host, as by GCN's normalisation");
    ensure!(
        !scope.program.clone().keeping(&[y]).searches(),
        "`y` depends on the edges that a search finds; `Neighbours` lists them"
    );
    if scope.program.nodes.iter().any(|node| node.width == ANY_WIDTH) {
        return Ok(Named::Rows(scope.program.map(by, &[], X)));
    }
    let (ones, layer) = (filled(scope, y, 1.0)?, scope.program.layer.clone());
    let found = pull_back(scope.program, &[(y, ones)], |value, own| value == by || op.is_leaf() && *own == op, true)?;
    scope.program.layer = layer;
    let sum = found.into_iter().map(|(_, gradient)| gradient).reduce(|a, b| scope.program.add(a, b));
    let sum = sum.map_or_else(|| filled(scope, by, 0.0), Ok)?;
    Ok(Named::Rows(scope.program.map(sum, &[], X)))
}
