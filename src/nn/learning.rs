//! What layers write when their weights are being learned: states in place of constants, dropout, and statistics.

use std::collections::{BTreeMap, BTreeSet};

use ndarray::{ArrayView2, ShapeBuilder};

use super::{Scope, Tensor};
use crate::error::{Result, error};
use crate::ir::{Binary, Expr, Leaf, Op, Readback, Rows, Slot, Value};
use crate::matrix::Matrix;

/// How a tensor is laid out in its state. The layout is the one that its first reader wants, if that one is simple.
#[derive(Clone, Debug)]
pub struct Stored {
    pub shape: Vec<usize>,
    pub rows: usize,
    pub width: usize,
    pub is_transposed: bool,
}

impl Stored {
    /// Returns the position in the state of the tensor's `element`. Both are row-major indexes.
    fn place(&self, element: usize) -> usize {
        if self.is_transposed { element % self.rows * self.width + element / self.rows } else { element }
    }

    pub fn matrix(&self, values: &[f32]) -> Result<Matrix> {
        let view = ArrayView2::from_shape((self.rows, self.width).set_f(self.is_transposed), values);
        Matrix::from_view(view.map_err(|_| error!(Internal, "a state has {} values", values.len()))?)
    }

    pub fn tensor(&self, matrix: &Matrix) -> Tensor {
        let mut values = vec![0.0; self.rows * self.width];
        for row in 0..self.rows {
            match self.is_transposed {
                true => {
                    values[row..].iter_mut().step_by(self.rows).zip(matrix.row(row)).for_each(|(to, own)| *to = *own)
                }
                false => values[row * self.width..][..self.width].copy_from_slice(matrix.row(row)),
            }
        }
        Tensor { shape: self.shape.clone(), values }
    }
}

/// How neighbour searches are written. The backward pass needs edges that the host has sorted, so searches first run in
/// a program of their own.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Searches {
    /// Searches are operations, whose edges become outputs.
    #[default]
    Run,
    /// Searches have already run, and their edges are edge lists of the graph.
    Listed,
}

/// How to write the layers for training, and the states and running statistics that the layers register meanwhile.
#[derive(Clone, Default)]
pub struct Learning {
    /// Whether dropout acts, and batch norms take their statistics from the batch.
    pub is_training: bool,
    /// Whether the weights stay constants.
    pub is_frozen: bool,
    pub searches: Searches,
    /// The fields whose gradients are wanted.
    pub inputs: BTreeSet<String>,
    /// The weights that are never learned.
    pub fixed: BTreeSet<String>,
    /// Each state's layout and initial value.
    pub states: BTreeMap<Slot, (Stored, Vec<f32>)>,
    /// The statistics' next values.
    pub updates: BTreeMap<Slot, Value>,
    /// For each search, the name of its list, the two ends of each edge, and the number into each point.
    pub found: Vec<(String, [Value; 2])>,
    /// The host steps, which must have run before a program that uses them is bound.
    pub steps: Vec<Readback>,
    /// Names that PyG stores a second copy under, with the name of the first.
    pub aliases: BTreeMap<String, String>,
    /// Older names, of tensors that are learned under today's.
    pub outdated: BTreeSet<String>,
    /// The number of dropouts written so far.
    pub dropouts: usize,
}

impl Scope<'_> {
    pub fn is_training(&self) -> bool {
        self.context.learning.as_ref().is_some_and(|learning| learning.is_training)
    }

    /// Whether this weight is a state.
    pub fn learns(&self, name: &str) -> bool {
        let learning = self.context.learning.as_ref();
        learning.is_some_and(|learning| !learning.is_frozen && !learning.fixed.contains(&self.full_name(name)))
    }

    /// Whether a session has replaced this weight, and so may again.
    pub fn is_replaced(&self, name: &str) -> bool {
        self.context.replaced.contains(&self.full_name(name))
    }

    /// A matrix of a state's elements, as [`Scope::arranged`] describes it.
    pub(super) fn state(
        &mut self,
        slot: Slot,
        tensor: &Tensor,
        [rows, width]: [usize; 2],
        pick: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Value> {
        let (count, learning) = (tensor.values.len(), self.context.learning.get_or_insert_default());
        let has_wanted_layout = |stored: &Stored| {
            let is_in_place =
                |at: usize| pick(at / width, at % width).is_some_and(|element| stored.place(element) == at);
            rows * width == count && (0..count).all(is_in_place)
        };
        let (stored, _) = learning.states.entry(slot.clone()).or_insert_with(|| {
            let form = |width: usize, is_transposed| Stored {
                shape: tensor.shape.clone(),
                rows: count / width,
                width,
                is_transposed,
            };
            let wanted =
                [false, true].into_iter().map(|is_transposed| form(width, is_transposed)).find(has_wanted_layout);
            (wanted.unwrap_or_else(|| form(tensor.shape.last().copied().unwrap_or(1), false)), tensor.values.clone())
        });
        // A layer that runs twice reads the statistics that its first run updated.
        let (op, updated) = (Op::Leaf(Leaf::State(slot.clone())), learning.updates.get(&slot).copied());
        let leaf = || self.program.push(op, Rows::Fixed(stored.rows), stored.width);
        let state = updated.unwrap_or(*self.context.states.entry(slot).or_insert_with(leaf));
        self.program.arrange(state, [rows, width], |row, column| pick(row, column).map(|element| stored.place(element)))
    }

    /// Sets a running statistic's value for the next step.
    pub fn update(&mut self, name: &str, next: Value) {
        let slot = Slot::Statistic(self.full_name(name).into());
        self.context.learning.get_or_insert_default().updates.insert(slot, next);
    }

    /// In training, drops each element of `x` with the probability that the layer's `argument` holds.
    pub fn dropout(&mut self, x: Value, argument: &str, default: f64) -> Result<Value> {
        let chance = self.args.probability(argument, default)?;
        let keys = if chance > 0.0 { self.column_keys(x) } else { None };
        Ok(keys.map_or(x, |keys| self.program.dropout(x, chance, keys)))
    }

    /// In training, multiplies each element of `x` by a uniform random number between 0 and 1.
    pub fn uniform_dropout(&mut self, x: Value) -> Value {
        let Some(keys) = self.column_keys(x) else { return x };
        let (keys, [own, a, b]) = (self.program.keys(x, keys), [0, 1, 2].map(Expr::Operand));
        self.program.map(x, &keys, own * a.join(Binary::Noise, b))
    }

    /// In training, returns a row of keys that each step draws anew.
    fn column_keys(&mut self, x: Value) -> Option<Value> {
        let learning = self.context.learning.as_mut().filter(|own| own.is_training)?;
        learning.dropouts += 1;
        let keys = Op::Leaf(Leaf::State(Slot::Noise(learning.dropouts)));
        Some(self.program.push(keys, Rows::Fixed(1), self.program[x].width))
    }
}
