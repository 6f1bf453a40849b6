//! How a layer reads its weights.

use std::borrow::Cow;

use super::{Scope, Tensor, legacy};
use crate::error::{Result, ensure, error};
use crate::ir::{ANY_WIDTH, Expr, Side, Slot, Value};
use crate::matrix::Matrix;

impl<'a> Scope<'a> {
    pub(super) fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix).trim_end_matches('.').to_owned()
    }

    /// Finds the tensor under `name` or an older name. Also returns the names of the stored tensors that it was built
    /// from.
    fn find(&self, name: &str) -> Option<(Cow<'a, Tensor>, Vec<String>)> {
        let stored = |name: &str| self.weights.0.get(&self.full_name(name));
        let made = || self.context.made.0.get(&self.full_name(name)).cloned().map(Cow::Owned);
        match stored(name).map(Cow::Borrowed).or_else(made) {
            Some(tensor) => Some((tensor, vec![name.to_owned()])),
            None => legacy::find(self.args, name, &stored),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub(super) fn stored_shape(&self, name: &str) -> Option<Vec<usize>> {
        self.find(name).map(|(tensor, _)| tensor.shape.clone())
    }

    /// Declares a weight that PyG stores whether or not this configuration of the layer reads it. A new model gets it
    /// too.
    pub fn declare(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let made = self.context.seed.filter(|_| !self.has(name)).map(|seed| self.new_tensor(name, shape, seed));
        made.transpose().map(|made| self.declare_as(name, made))
    }

    /// Like [`Self::declare`], with the value that a new model gets.
    pub fn declare_as(&mut self, name: &str, tensor: Option<Tensor>) {
        let (full, is_new) = (self.full_name(name), self.context.seed.is_some() && !self.has(name));
        self.context.made.0.extend(tensor.filter(|_| is_new).map(|tensor| (full.clone(), tensor)));
        self.context.used.insert(full);
    }

    pub fn declare_linear(&mut self, name: &str, from: usize, to: usize, has_bias: bool) -> Result<()> {
        self.declare(&format!("{name}.weight"), &[to, from])?;
        self.declare_as(&format!("{name}.bias"), None);
        if has_bias { self.declare(&format!("{name}.bias"), &[to]) } else { Ok(()) }
    }

    /// Declares `name` as a second name under which PyG stores the weight `of`.
    pub fn alias(&mut self, name: &str, of: &str) {
        let (names, tensor) =
            ((self.full_name(name), self.full_name(of)), self.find(of).map(|found| found.0.into_owned()));
        self.context
            .learning
            .iter_mut()
            .filter(|_| tensor.is_some())
            .for_each(|learning| learning.aliases.extend([names.clone()]));
        self.declare_as(name, tensor);
    }

    /// Returns the weight `name`, or an error unless `fits` accepts its shape.
    fn checked(&mut self, name: &str, shape: &[usize], fits: impl Fn(&Tensor) -> bool) -> Result<Cow<'a, Tensor>> {
        self.declare(name, shape)?;
        let full = self.full_name(name);
        let (tensor, sources) = self.find(name).ok_or_else(|| {
            let held = self.weights.0.keys().filter(|key| key.starts_with(&self.prefix));
            let held: Vec<_> = held.take(8).map(String::as_str).collect();
            let held = if held.is_empty() { "nothing".to_owned() } else { held.join(", ") };
            error!(Input, "the weight `{full}` of shape {shape:?} is missing; under `{}` is {held}", self.prefix)
        })?;
        ensure!(fits(&tensor), "weight `{full}`: expected the shape {shape:?}, found {:?}", tensor.shape);
        if let Some(at) = tensor.values.iter().position(|value| !value.is_finite()) {
            return Err(error!(Input, "weight `{full}`: element {at} is {}, not a finite number", tensor.values[at]));
        }
        let older: Vec<_> =
            sources.iter().filter(|source| *source != name).map(|source| self.full_name(source)).collect();
        self.context.learning.iter_mut().for_each(|learning| learning.outdated.extend(older.clone()));
        self.context.used.extend(older);
        Ok(tensor)
    }

    /// Returns the weight's current values, as a constant that is never learned.
    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Cow<'a, Tensor>> {
        self.checked(name, shape, |tensor| tensor.shape == shape)
    }

    pub fn number(&mut self, name: &str) -> Result<f64> {
        Ok(self.tensor(name, &[1])?.values[0].into())
    }

    pub fn constant(&mut self, rows: usize, width: usize, entry: impl FnMut(usize, usize) -> f32) -> Result<Value> {
        Ok(self.program.constant(Matrix::from_fn(rows, width, entry)?))
    }

    fn parameter(
        &mut self,
        name: &str,
        tensor: &Tensor,
        size: [usize; 2],
        pick: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Value> {
        match self.learns(name) {
            true => self.state(Slot::Parameter(self.full_name(name).into()), tensor, size, pick),
            false => {
                self.constant(size[0], size[1], |row, column| pick(row, column).map_or(0.0, |at| tensor.values[at]))
            }
        }
    }

    /// Returns a matrix of the elements of the weight `name`. `pick` maps a row and a column to the row-major index of
    /// an element, or to `None` for zero.
    pub fn arranged(
        &mut self,
        name: &str,
        shape: &[usize],
        size: [usize; 2],
        pick: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Value> {
        let tensor = self.tensor(name, shape)?;
        self.parameter(name, &tensor, size, pick)
    }

    /// Returns a weight of `width` values, as one row that is broadcast to all rows.
    pub fn row(&mut self, name: &str, width: usize) -> Result<Value> {
        let tensor = self.checked(name, &[width], |tensor| tensor.values.len() == width)?;
        self.parameter(name, &tensor, [1, width], |_, column| Some(column))
    }

    /// Like [`Self::row`], for a weight that training [updates](Self::update) without a gradient.
    pub fn statistic(&mut self, name: &str, width: usize) -> Result<Value> {
        let tensor = self.checked(name, &[width], |tensor| tensor.values.len() == width)?;
        match self.learns(name) {
            true => {
                self.state(Slot::Statistic(self.full_name(name).into()), &tensor, [1, width], |_, column| Some(column))
            }
            false => self.constant(1, width, |_, column| tensor.values[column]),
        }
    }

    /// Applies `expr` to `operands` and a scalar weight. The weight is a constant, unless it `is_parameter` and is
    /// being learned, or has been replaced.
    pub fn map_with(
        &mut self,
        operands: &[Value],
        name: &str,
        is_parameter: bool,
        expr: impl Fn(Expr) -> Expr,
    ) -> Result<Value> {
        let (number, x) = (self.number(name)?, operands[0]);
        if !(is_parameter && self.learns(name) || self.is_replaced(name)) {
            return Ok(self.program.map(x, &operands[1..], expr(number.into()).folded()));
        }
        let number = self.row(name, 1)?;
        let row = self.program.spread(number, self.program[x].width);
        Ok(self.program.map(x, &[&operands[1..], &[row]].concat(), expr(Expr::Operand(operands.len()))))
    }

    /// Returns a weight in its stored layout.
    pub fn matrix(&mut self, name: &str, rows: usize, width: usize) -> Result<Value> {
        self.arranged(name, &[rows, width], [rows, width], |row, column| Some(row * width + column))
    }

    /// `x W`.
    pub fn times(&mut self, x: Value, name: &str, from: usize, to: usize) -> Result<Value> {
        self.expect_width(x, from)?;
        let weights = self.matrix(name, from, to)?;
        Ok(self.program.matmul(x, weights))
    }

    /// `x Wᵀ`, with `W` stored as torch does: a row per output.
    pub fn project(&mut self, name: &str, x: Value, from: usize, to: usize) -> Result<Value> {
        self.expect_width(x, from)?;
        let transposed = self.arranged(name, &[to, from], [from, to], |row, column| Some(column * from + row))?;
        Ok(self.program.matmul(x, transposed))
    }

    /// Applies the `Linear` module called `name`.
    pub fn linear(&mut self, name: &str, x: Value, from: usize, to: usize, has_bias: bool) -> Result<Value> {
        let projected = self.project(&format!("{name}.weight"), x, from, to)?;
        if has_bias { self.shift(&format!("{name}.bias"), projected, to) } else { Ok(projected) }
    }

    pub fn shift(&mut self, name: &str, x: Value, width: usize) -> Result<Value> {
        let bias = self.row(name, width)?;
        Ok(self.program.add(x, bias))
    }

    /// Adds the parameter `bias`, unless the argument of that name is false.
    pub fn bias(&mut self, x: Value) -> Result<Value> {
        if self.args.flag("bias", true)? { self.shift("bias", x, self.program[x].width) } else { Ok(x) }
    }

    /// Returns `in_channels` for `side`. Where that is -1, returns the input width of `weight`.
    pub fn in_channels(&self, side: Side, weight: &str) -> Result<usize> {
        let given =
            self.ends().map(|ends| self.program[if side == Side::Source { ends.sources } else { ends.targets }].width);
        self.args.in_channels(side)?.map_or_else(|| self.input_width(weight, given.unwrap_or(ANY_WIDTH)), Ok)
    }

    /// Returns the input width of `weight`, which in a new model is `given`.
    pub fn input_width(&self, weight: &str, given: usize) -> Result<usize> {
        let stored = self.stored_shape(weight).and_then(|shape| shape.last().copied());
        let stored = stored.or(self.context.seed.map(|_| given)).filter(|&width| width > 0);
        stored.ok_or_else(|| {
            error!(Input, "`in_channels` is -1, and the weight `{}{weight}` that would give it is missing", self.prefix)
        })
    }
}
