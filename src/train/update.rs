//! Optimisers, as operations of the program.

use std::sync::Arc;

use super::settings::{Rule, Training};
use crate::ir::{Expr, Leaf, Op, Program, Rows, Slot, Unary, Value};

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
const Z: Expr = Expr::Operand(2);

fn times(factor: f64, x: Expr) -> Expr {
    x * Expr::Constant(factor)
}

/// What changes from step to step, the first being 1. They are states, so that one plan serves every step.
/// `epochs_done` counts the epochs before the step's.
pub fn rates(training: &Training, epochs_done: usize, step: u64) -> [f32; 3] {
    let rate = training.rate_after(epochs_done);
    let correction = |beta: f64| 1.0 - libm::pow(beta, step as f64);
    let [step_size, second] = match training.optimizer.0 {
        // The first gradient starts the momentum, undamped.
        Rule::Sgd { dampening, .. } => [rate, if step == 1 { 1.0 } else { 1.0 - dampening }],
        Rule::Adam { betas, .. } => [rate / correction(betas[0]), correction(betas[1]).sqrt().recip()],
    };
    [step_size, second, 1.0 - rate * training.weight_decay].map(|rate| rate as f32)
}

/// The next values of a parameter and of its moments.
pub fn update(
    program: &mut Program,
    training: &Training,
    name: &Arc<str>,
    weights: Value,
    gradient: Value,
) -> Vec<(Slot, Value)> {
    program.layer = "optimizer".into();
    let (decay, width, own) = (training.weight_decay, program[weights].width, Slot::Parameter(name.clone()));
    let rate = |program: &mut Program, which| {
        program.push(Op::Leaf(Leaf::State(Slot::Rate(which, width))), Rows::Fixed(1), width)
    };
    let moment = |program: &mut Program, which| {
        program.push_like(weights, Op::Leaf(Leaf::State(Slot::Moment(which, name.clone()))))
    };
    let is_decoupled = matches!(training.optimizer.0, Rule::Adam { decoupled: true, .. });
    let gradient =
        if decay == 0.0 || is_decoupled { gradient } else { program.map(gradient, &[weights], X + times(decay, Y)) };
    let step_size = rate(program, 0);
    match training.optimizer.0 {
        Rule::Sgd { momentum: 0.0, .. } => vec![(own, program.map(weights, &[gradient, step_size], X - Y * Z))],
        Rule::Sgd { momentum, nesterov, .. } => {
            let (before, share) = (moment(program, 0), rate(program, 1));
            let velocity = program.map(before, &[gradient, share], times(momentum, X) + Y * Z);
            let direction =
                if nesterov { program.map(gradient, &[velocity], X + times(momentum, Y)) } else { velocity };
            vec![
                (Slot::Moment(0, name.clone()), velocity),
                (own, program.map(weights, &[direction, step_size], X - Y * Z)),
            ]
        }
        Rule::Adam { betas, epsilon, .. } => {
            let [mean, square] = [0, 1].map(|which| moment(program, which));
            let mean = program.map(mean, &[gradient], X + times(1.0 - betas[0], Y - X));
            let square = program.map(square, &[gradient], times(betas[1], X) + times(1.0 - betas[1], Y) * Y);
            let (weights, kept) = match (is_decoupled, training.has_constant_rate() || decay == 0.0) {
                (false, _) => (weights, X),
                (true, true) => (weights, times(1.0 - training.learning_rate * decay, X)),
                (true, false) => {
                    let share = rate(program, 2);
                    (program.map(weights, &[share], X * Y), X)
                }
            };
            let direction = Y / (Z.apply(Unary::Sqrt) * Expr::Operand(4) + Expr::Constant(epsilon));
            let correction = rate(program, 1);
            let next =
                program.map(weights, &[mean, square, step_size, correction], kept - direction * Expr::Operand(3));
            vec![(Slot::Moment(0, name.clone()), mean), (Slot::Moment(1, name.clone()), square), (own, next)]
        }
    }
}
