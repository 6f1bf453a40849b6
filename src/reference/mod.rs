//! The meaning of a program: plain `f64` loops over the user's own edge list.
//!
//! It runs programs as the layers wrote them, and shares no arithmetic with the other back ends.

mod all_pairs;
mod operations;
mod structure;

use std::collections::BTreeMap;

use ndarray::{Array2, ArrayView2};

use crate::error::{Place, Result, error};
use crate::graph::Graph;
use crate::ir::{Host, Leaf, Op, Program, Slot};
use crate::process::interrupt;

/// The most by which a result may differ from the reference, as [`difference`] measures it.
pub const TOLERANCE: f64 = 1e-4;
/// The tolerance for a whole model whose features are stored in half precision.
pub const HALF_TOLERANCE: f64 = 1e-2;
/// The tolerance for halos in 8 bits, whose quantisation steps are eight times those of half precision.
pub const BYTE_TOLERANCE: f64 = 1e-1;

type Values = Array2<f64>;

/// The largest difference, with each row scaled by its largest expected magnitude, or by 1 if that is less.
pub fn difference(actual: ArrayView2<f32>, expected: ArrayView2<f64>) -> f64 {
    if actual.dim() != expected.dim() {
        return f64::INFINITY;
    }
    let mut worst: f64 = 0.0;
    for (actual, expected) in actual.rows().into_iter().zip(expected.rows()) {
        let scale = expected.fold(1.0, |scale: f64, value| scale.max(value.abs()));
        for (&actual, expected) in actual.iter().zip(expected) {
            let gap = (f64::from(actual) - expected).abs() / scale;
            worst = worst.max(if gap.is_nan() { f64::INFINITY } else { gap });
        }
    }
    worst
}

pub fn require_within(difference: f64, tolerance: f64, of: &str) -> Result<f64> {
    if difference > tolerance {
        return Err(error!(Numeric, "the result differs from {of} by {difference:.1e}; {tolerance:.0e} is allowed"));
    }
    Ok(difference)
}

/// Returns the program's outputs, with edge rows in the order that the edges were given.
pub fn run(program: &Program, graph: &Graph) -> Result<Vec<Values>> {
    run_with(program, graph, &BTreeMap::new())
}

pub fn run_with(program: &Program, graph: &Graph, states: &BTreeMap<Slot, Values>) -> Result<Vec<Values>> {
    let (mut values, mut uses, mut structure) = (Vec::new(), program.use_counts(), structure::Structure::new(graph));
    structure.require(&program.requirements)?;
    for node in &program.nodes {
        interrupt::check()?;
        values.push(match &node.op {
            Op::Leaf(Leaf::State(slot)) => {
                states.get(slot).cloned().ok_or_else(|| error!(Internal, "{slot:?} has no value"))?
            }
            _ => operations::evaluate(node, &values, &mut structure).at(format_args!("layer `{}`", node.layer))?,
        });
        for operand in node.operands() {
            uses[operand.0] -= 1;
            if uses[operand.0] == 0 {
                values[operand.0] = Values::default((0, 0));
            }
        }
    }
    Ok(program.outputs().iter().map(|output| values[output.0].clone()).collect())
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn a_difference_is_scaled_by_its_own_row_and_never_hides_a_nan() {
        let expected = array![[1000.0, 0.0], [0.25, 0.0]];
        assert_eq!(difference(array![[1000.0, 1.0], [0.25, 0.0]].view(), expected.view()), 1e-3);
        assert_eq!(difference(array![[1000.0, 0.0], [0.75, 0.0]].view(), expected.view()), 0.5);
        assert_eq!(difference(array![[f32::NAN, 0.0], [0.25, 0.0]].view(), expected.view()), f64::INFINITY);
        assert_eq!(difference(array![[1000.0, 0.0]].view(), expected.view()), f64::INFINITY);
    }
}
