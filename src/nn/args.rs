//! Reads a layer's arguments, with errors that name them.

use serde_json::{Map, Value};

use crate::error::{Result, ensure, error};
use crate::ir::{Reduce, Side};

/// The largest width of a value. It keeps every product of a width and a head count far from overflow.
const MAX_WIDTH: u64 = 1 << 24;
/// The most repetitions of a step, since each one adds operations to the program.
const MAX_STEPS: u64 = 1024;

#[derive(Clone, Copy)]
pub struct Args<'a>(pub &'a Map<String, Value>);

impl<'a> Args<'a> {
    /// Reads an argument. A `default` of `None` makes it required.
    fn read<T>(
        self,
        name: &str,
        default: Option<T>,
        expected: &str,
        parse: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        match self.0.get(name) {
            Some(value) => parse(value).ok_or_else(|| error!(Input, "`{name}`: expected {expected}, found {value}")),
            None => default.ok_or_else(|| error!(Input, "`{name}` is missing; expected {expected}")),
        }
    }

    pub fn is_none(self, name: &str) -> bool {
        self.0.get(name).is_none_or(Value::is_null)
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        self.read(name, Some(default), "true or false", Value::as_bool)
    }

    pub fn number(self, name: &str, default: f64) -> Result<f64> {
        self.read(name, Some(default), "a number", as_number)
    }

    pub fn required_number(self, name: &str) -> Result<f64> {
        self.read(name, None, "a number", as_number)
    }

    pub fn probability(self, name: &str, default: f64) -> Result<f64> {
        self.read(name, Some(default), "a number from 0 to 1", |value| {
            value.as_f64().filter(|p| (0.0..=1.0).contains(p))
        })
    }

    pub fn count(self, name: &str, default: Option<usize>) -> Result<usize> {
        self.read(name, default, &format!("a whole number from 1 to {MAX_WIDTH}"), as_count)
    }

    pub fn optional_count(self, name: &str) -> Result<Option<usize>> {
        (!self.is_none(name)).then(|| self.count(name, None)).transpose()
    }

    /// Reads a number of repetitions, which may be 0.
    pub fn steps(self, name: &str, default: Option<usize>) -> Result<usize> {
        let parse = |value: &Value| value.as_u64().filter(|&steps| steps <= MAX_STEPS).map(|steps| steps as usize);
        self.read(name, default, &format!("a whole number from 0 to {MAX_STEPS}"), parse)
    }

    /// Reads a shape that has one dimension.
    pub fn one_size(self, name: &str) -> Result<usize> {
        self.read(name, None, "a width, or a list of one", |value| match value.as_array().map(Vec::as_slice) {
            Some([size]) => as_count(size),
            _ => as_count(value),
        })
    }

    /// Reads the input's width at `side` of the edges. Returns `None` for PyG's -1, which means that the weights decide
    /// it.
    pub fn in_channels(self, side: Side) -> Result<Option<usize>> {
        let single = |value: &Value| if *value == -1 { Some(None) } else { as_count(value).map(Some) };
        self.read("in_channels", None, "a width, -1, or a pair of them", |value| {
            match value.as_array().map(Vec::as_slice) {
                Some([source, target]) => {
                    single(source).zip(single(target)).map(|pair| if side == Side::Source { pair.0 } else { pair.1 })
                }
                _ => single(value),
            }
        })
    }

    pub fn text_or_none(self, name: &str, default: &'a str) -> Result<Option<&'a str>> {
        self.read(name, Some(Some(default)), "text or null", |value| {
            if value.is_null() { Some(None) } else { value.as_str().map(Some) }
        })
    }

    /// Reads one of `words`, of which the first is the default.
    pub fn choice(self, name: &str, words: &[&'a str]) -> Result<&'a str> {
        self.read(name, words.first().copied(), &words.join(" or "), |value| {
            value.as_str().filter(|word| words.contains(word))
        })
    }

    fn filled_list<T>(self, name: &str, of: &str, parse: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
        let each = |value: &'a Value| value.as_array().filter(|list| !list.is_empty())?.iter().map(&parse).collect();
        self.read(name, None, &format!("a list of {of}"), each)
    }

    pub fn names(self, name: &str) -> Result<Vec<&'a str>> {
        self.filled_list(name, "names", Value::as_str)
    }

    pub fn numbers(self, name: &str) -> Result<Vec<f64>> {
        self.filled_list(name, "numbers", Value::as_f64)
    }

    pub fn positions(self, name: &str) -> Result<Vec<usize>> {
        self.filled_list(name, "whole numbers", |value| {
            value.as_u64().filter(|&at| at < MAX_WIDTH).map(|at| at as usize)
        })
    }

    pub fn reduce(self, name: &str, default: Option<Reduce>) -> Result<Reduce> {
        self.read(name, default, "sum, add, mean, max or min", |value| reduce_named(value.as_str()?))
    }

    pub fn text(self, name: &str, default: Option<&'a str>) -> Result<&'a str> {
        self.read(name, default, "text", Value::as_str)
    }

    pub fn list(self, name: &str) -> Result<&'a [Value]> {
        self.read(name, None, "a list", |value| value.as_array().map(Vec::as_slice))
    }

    /// Checks the arguments that every PyG convolution shares, and returns the aggregation.
    pub fn message_passing(self, default: Reduce) -> Result<Reduce> {
        self.only("flow", &["source_to_target".into()])?;
        self.reduce("aggr", Some(default))
    }

    /// Refuses any value of the argument that is not among `implemented`.
    pub fn only(self, name: &str, implemented: &[Value]) -> Result<()> {
        if let Some(value) = self.0.get(name) {
            let listed: Vec<_> = implemented.iter().map(Value::to_string).collect();
            ensure!(implemented.contains(value), "`{name}`: {value} is not implemented, only {}", listed.join(" or "));
        }
        Ok(())
    }
}

pub fn reduce_named(name: &str) -> Option<Reduce> {
    match name {
        "sum" | "add" => Some(Reduce::Sum),
        "mean" => Some(Reduce::Mean),
        "max" => Some(Reduce::Max),
        "min" => Some(Reduce::Min),
        _ => None,
    }
}

fn as_number(value: &Value) -> Option<f64> {
    value.as_f64().filter(|number| (*number as f32).is_finite())
}

fn as_count(value: &Value) -> Option<usize> {
    value.as_u64().filter(|count| (1..=MAX_WIDTH).contains(count)).map(|count| count as usize)
}
