//! Losses, as operations of the program.

use super::Loss;
use super::criterion::{Criterion, Term};
use crate::ir::{Binary, Expr, Index, Leaf, Op, Program, Reduce, RowNorm, Rows, Unary, Value};

/// The field that has a row of targets for each chosen row. No layer can name it.
pub const TRUTH: &str = " truth";
/// The field that weighs each entry of [`TRUTH`], with 0 for those that are unknown.
pub const TRUTH_WEIGHTS: &str = " truth weights";

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);
const Z: Expr = Expr::Operand(2);

/// What a model does to its scores at the very end. A loss that does the same takes them from before that.
#[derive(Clone, Copy, PartialEq)]
pub enum Head {
    Plain,
    Softmax,
    Sigmoid,
}

impl Head {
    /// With the value that the loss reads.
    pub fn of(program: &Program, output: Value, loss: Loss) -> (Self, Value) {
        match (&program[output].op, loss) {
            (Op::Normalize(RowNorm::Softmax, x), Loss::CrossEntropy) => (Self::Softmax, *x),
            (Op::Normalize(RowNorm::LogSoftmax, x), Loss::CrossEntropy) => (Self::Plain, *x),
            (Op::Map(x, map), Loss::BinaryCrossEntropy) if map.expr == X.apply(Unary::Sigmoid) => (Self::Sigmoid, *x),
            _ => (Self::Plain, output),
        }
    }

    /// A score that would give this output.
    pub fn score(self, output: f32) -> f32 {
        let ln = |chance: f32| chance.max(f32::MIN_POSITIVE).ln();
        match self {
            Self::Plain => output,
            Self::Softmax => ln(output),
            Self::Sigmoid => ln(output) - ln(1.0 - output),
        }
    }
}

pub fn chosen_rows(program: &mut Program, x: Value) -> Value {
    program.gather(Index::Chosen(program[x].rows.clone()), x)
}

fn truth(program: &mut Program, scores: Value) -> Value {
    program.layer = "loss".into();
    program.input(TRUTH, Rows::Chosen, program[scores].width)
}

fn softplus(x: Expr) -> Expr {
    x.apply(Unary::Softplus(20.0))
}

/// Returns the terms of the loss: one for each element of `scores`, or for a custom loss maybe one for each row.
fn terms(program: &mut Program, scores: Value, truth: Value, criterion: &Criterion) -> Value {
    let (mut operands, has_weights) = (vec![truth], criterion.weights.is_some());
    if let Some(weights) = &criterion.weights {
        operands.push(program.push(Op::Leaf(Leaf::Constant(weights.clone())), Rows::Fixed(1), weights.width()));
    }
    let error = (X - Y).apply(Unary::Abs);
    let (x, term) = match criterion.term {
        Term::CrossEntropy => {
            let product = if has_weights { X * Y * Z } else { X * Y };
            (program.normalize(RowNorm::LogSoftmax, scores), product * -1.0)
        }
        Term::BinaryCrossEntropy if has_weights => {
            (scores, softplus(X) * (Expr::from(1.0) - Y) + softplus(X * -1.0) * Y * Z)
        }
        Term::BinaryCrossEntropy => (scores, softplus(X) - X * Y),
        Term::SquaredError => (scores, (X - Y).apply(Unary::Square)),
        Term::AbsoluteError => (scores, error),
        Term::Huber { delta } => {
            let errors = program.map(scores, &[truth], error);
            let capped = || X.join(Binary::Min, delta);
            return program.map(errors, &[], capped() * (X - capped() * 0.5));
        }
        // A link's row and its negative's have the same term, so the mean over rows is the mean over links.
        Term::Bpr => {
            operands.push(program.gather(Index::Opposite, scores));
            (scores, softplus((Z - X) * (Y * 2.0 - 1.0)))
        }
        Term::Custom(ref custom) => return custom.write(program, scores, truth),
    };
    program.map(x, &operands, term)
}

/// The mean loss of chosen rows. If it `is_weighted`, each term is multiplied by its entry of [`TRUTH_WEIGHTS`].
pub fn mean_loss(program: &mut Program, scores: Value, criterion: &Criterion, is_weighted: bool) -> Value {
    let truth = truth(program, scores);
    let mut terms = terms(program, scores, truth, criterion);
    if is_weighted {
        let weights = program.input(TRUTH_WEIGHTS, Rows::Chosen, program[scores].width);
        terms = program.map(terms, &[weights], X * Y);
    }
    let over_columns = if matches!(criterion.term, Term::CrossEntropy) { Reduce::Sum } else { Reduce::Mean };
    let by_row = program.fold(over_columns, terms, 1);
    program.total(Reduce::Mean, by_row)
}

/// The sum of chosen rows, each element times the one that is given for it.
pub fn weighted_sum(program: &mut Program, rows: Value) -> Value {
    let weights = truth(program, rows);
    let terms = program.map(rows, &[weights], X * Y);
    let by_row = program.fold(Reduce::Sum, terms, 1);
    program.total(Reduce::Sum, by_row)
}
