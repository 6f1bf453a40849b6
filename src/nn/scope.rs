//! What a layer is given to write its operations with.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Map;

use super::args::Args;
use super::{Kind, Tensor, Weights};
use crate::error::{Place, Result, ensure, error};
use crate::ir::{Program, Rows, Value};
use crate::matrix::Matrix;

/// The width of a graph's field while a model is checked without a graph. It fits any layer.
pub const ANY_WIDTH: usize = 0;

pub struct Scope<'a> {
    pub program: &'a mut Program,
    pub args: Args<'a>,
    /// The second entry of `inputs`.
    pub second: Option<Value>,
    pub(super) weights: &'a Weights,
    /// The names of the weights that some layer has read.
    pub(super) used: &'a mut BTreeSet<String>,
    /// The values that later layers can name.
    pub(super) named: &'a mut BTreeMap<String, Value>,
    pub(super) prefix: String,
}

impl<'a> Scope<'a> {
    /// Checks this scope's arguments against its type, and writes the layer.
    pub(super) fn build(&mut self, inputs: &[Option<Value>]) -> Result<Value> {
        let kind = Kind::named(self.args.text("type", None)?)?;
        self.build_kind(kind, inputs).at(kind.name)
    }

    fn build_kind(&mut self, kind: &Kind, inputs: &[Option<Value>]) -> Result<Value> {
        for name in self.args.0.keys().map(String::as_str) {
            ensure!(
                ["type", "name", "inputs"].contains(&name) || kind.arguments.contains(&name),
                "unknown or unimplemented argument `{name}`; it takes {}",
                if kind.arguments.is_empty() { "none".to_owned() } else { kind.arguments.join(", ") }
            );
        }
        let given = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(given <= kind.inputs, "`inputs`: expected at most {}, found {given}", kind.inputs);
        let x = inputs.first().copied().flatten().ok_or_else(|| error!(Input, "`inputs`: the first is missing"))?;
        self.second = inputs.get(1).copied().flatten();
        let output = (kind.build)(self, x)?;
        if self.args.flag("inplace", false)? {
            // torch overwrites the tensor, under every name that it has.
            self.named.values_mut().filter(|value| **value == x).for_each(|value| *value = output);
        }
        Ok(output)
    }

    /// Writes a layer that is nested in this one, with its weights under `name`.
    pub fn nested(&mut self, name: &str, layer: &Map<String, serde_json::Value>, x: Value) -> Result<Value> {
        let prefix = format!("{}{name}.", self.prefix);
        Scope {
            program: self.program,
            args: Args(layer),
            second: None,
            weights: self.weights,
            used: self.used,
            named: self.named,
            prefix,
        }
        .build(&[Some(x)])
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<&'a Tensor> {
        let name = format!("{}{name}", self.prefix);
        let tensor = self.weights.0.get(&name).ok_or_else(|| {
            let held = self.weights.0.keys().filter(|key| key.starts_with(&self.prefix));
            let held: Vec<_> = held.take(8).map(String::as_str).collect();
            let held = if held.is_empty() { "nothing".to_owned() } else { held.join(", ") };
            error!(Input, "the weight `{name}` of shape {shape:?} is missing; under `{}` is {held}", self.prefix)
        })?;
        ensure!(tensor.shape == shape, "weight `{name}`: expected the shape {shape:?}, found {:?}", tensor.shape);
        if let Some(at) = tensor.values.iter().position(|value| !value.is_finite()) {
            return Err(error!(Input, "weight `{name}`: element {at} is {}, not a finite number", tensor.values[at]));
        }
        self.used.insert(name);
        Ok(tensor)
    }

    /// A vector parameter, as one row that stands for all.
    pub fn row(&mut self, name: &str, width: usize) -> Result<Value> {
        let values = &self.tensor(name, &[width])?.values;
        Ok(self.program.constant(Matrix::from_fn(1, width, |_, column| values[column])?))
    }

    /// `x Wᵀ`, with `W` stored as torch does: a row per output.
    pub fn project(&mut self, name: &str, x: Value, from: usize, to: usize) -> Result<Value> {
        self.expect_width(x, from)?;
        let values = &self.tensor(name, &[to, from])?.values;
        let transposed = self.program.constant(Matrix::from_fn(from, to, |row, column| values[column * from + row])?);
        Ok(self.program.matmul(x, transposed))
    }

    /// Adds the named parameter, unless the argument `bias` is false.
    pub fn bias(&mut self, name: &str, x: Value) -> Result<Value> {
        if !self.args.flag("bias", true)? {
            return Ok(x);
        }
        let bias = self.row(name, self.program[x].width)?;
        Ok(self.program.add(x, bias))
    }

    /// The argument `in_channels`, or where that is -1 the input width of the named weight.
    pub fn in_channels(&self, weight: &str) -> Result<usize> {
        let name = format!("{}{weight}", self.prefix);
        let stored = || self.weights.0.get(&name)?.shape.last().copied().filter(|&width| width > 0);
        (self.args.in_channels()?.or_else(stored))
            .ok_or_else(|| error!(Input, "`in_channels` is -1, and the weight `{name}` that would give it is missing"))
    }

    pub fn expect_width(&self, x: Value, width: usize) -> Result<()> {
        let found = self.program[x].width;
        ensure!(found == width || found == ANY_WIDTH, "expected an input {width} wide, found one {found} wide");
        Ok(())
    }

    pub fn expect_nodes(&self, x: Value) -> Result<()> {
        let rows = &self.program[x].rows;
        ensure!(*rows == Rows::Nodes, "expected an input with a row per node, found rows of {rows}");
        Ok(())
    }
}
