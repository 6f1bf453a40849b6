//! How a layer reads its weights.

use std::borrow::Cow;

use super::{Scope, Tensor, legacy};
use crate::error::{Result, ensure, error};
use crate::ir::{Side, Value};
use crate::matrix::Matrix;

impl<'a> Scope<'a> {
    /// The tensor under this name or an older one, and the names of what it was made from.
    fn find(&self, name: &str) -> Option<(Cow<'a, Tensor>, Vec<String>)> {
        let stored = |name: &str| self.weights.0.get(format!("{}{name}", self.prefix).trim_end_matches('.'));
        match stored(name) {
            Some(tensor) => Some((Cow::Borrowed(tensor), vec![name.to_owned()])),
            None => legacy::find(self.args, name, &stored),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// For weights that PyG stores and this configuration of the layer never reads.
    pub fn ignore(&mut self, names: &[&str]) {
        self.context
            .used
            .extend(names.iter().map(|name| format!("{}{name}", self.prefix).trim_end_matches('.').to_owned()));
    }

    /// A tensor's values. `fits` tells whether its shape is the expected one.
    fn values(&mut self, name: &str, shape: &[usize], fits: impl Fn(&Tensor) -> bool) -> Result<Cow<'a, [f32]>> {
        let full = format!("{}{name}", self.prefix);
        let full = full.trim_end_matches('.');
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
        self.ignore(&sources.iter().map(String::as_str).collect::<Vec<_>>());
        Ok(match tensor {
            Cow::Borrowed(tensor) => Cow::Borrowed(&tensor.values),
            Cow::Owned(tensor) => Cow::Owned(tensor.values),
        })
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Cow<'a, [f32]>> {
        self.values(name, shape, |tensor| tensor.shape == shape)
    }

    pub fn number(&mut self, name: &str) -> Result<f64> {
        Ok(self.tensor(name, &[1])?[0].into())
    }

    pub fn constant(&mut self, rows: usize, width: usize, entry: impl FnMut(usize, usize) -> f32) -> Result<Value> {
        Ok(self.program.constant(Matrix::from_fn(rows, width, entry)?))
    }

    /// A parameter of so many values, as one row that stands for all.
    pub fn row(&mut self, name: &str, width: usize) -> Result<Value> {
        let values = self.values(name, &[width], |tensor| tensor.values.len() == width)?;
        self.constant(1, width, |_, column| values[column])
    }

    /// A parameter as it is stored.
    pub fn matrix(&mut self, name: &str, rows: usize, width: usize) -> Result<Value> {
        let values = self.tensor(name, &[rows, width])?;
        self.constant(rows, width, |row, column| values[row * width + column])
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
        let values = self.tensor(name, &[to, from])?;
        let transposed = self.constant(from, to, |row, column| values[column * from + row])?;
        Ok(self.program.matmul(x, transposed))
    }

    /// The `Linear` module of this name.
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

    /// That side's `in_channels`, or where that is -1 the input width of the named weight.
    pub fn in_channels(&self, side: Side, weight: &str) -> Result<usize> {
        self.args.in_channels(side)?.map_or_else(|| self.input_width(weight), Ok)
    }

    pub fn input_width(&self, weight: &str) -> Result<usize> {
        let stored = self.find(weight).and_then(|(tensor, _)| tensor.shape.last().copied()).filter(|&width| width > 0);
        stored.ok_or_else(|| {
            error!(Input, "`in_channels` is -1, and the weight `{}{weight}` that would give it is missing", self.prefix)
        })
    }
}
