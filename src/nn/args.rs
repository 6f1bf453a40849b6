//! Reads a layer's arguments, with errors that name them.

use serde_json::{Map, Value};

use crate::error::{Result, ensure, error};
use crate::ir::Reduce;

/// The widest value. It keeps every product of a width and a head count far from overflow.
const MAX_WIDTH: u64 = 1 << 24;

#[derive(Clone, Copy)]
pub struct Args<'a>(pub &'a Map<String, Value>);

impl<'a> Args<'a> {
    /// `default` of `None` makes the argument required.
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
        self.read(name, Some(default), "a number", |value| value.as_f64().filter(|x| (*x as f32).is_finite()))
    }

    /// Checks a rate that acts only in training.
    pub fn probability(self, name: &str) -> Result<f64> {
        self.read(name, Some(0.0), "a number from 0 to 1", |value| value.as_f64().filter(|p| (0.0..=1.0).contains(p)))
    }

    pub fn count(self, name: &str, default: Option<usize>) -> Result<usize> {
        self.read(name, default, &format!("a whole number from 1 to {MAX_WIDTH}"), as_count)
    }

    /// An input width, or `None` for PyG's -1, which leaves it to the weights.
    ///
    /// A pair gives the widths of sources and of targets, which are the same nodes here.
    pub fn in_channels(self) -> Result<Option<usize>> {
        let single = |value: &Value| if *value == -1 { Some(None) } else { as_count(value).map(Some) };
        self.read("in_channels", None, "a width, -1, or a pair of equal widths", |value| match value.as_array() {
            Some(pair) => single(pair.first().filter(|first| pair.len() == 2 && **first == pair[1])?),
            None => single(value),
        })
    }

    pub fn text(self, name: &str, default: Option<&'a str>) -> Result<&'a str> {
        self.read(name, default, "text", Value::as_str)
    }

    pub fn list(self, name: &str) -> Result<&'a [Value]> {
        self.read(name, None, "a list", |value| value.as_array().map(Vec::as_slice))
    }

    /// The arguments that every PyG convolution shares; gives its aggregation.
    pub fn message_passing(self, default: Reduce) -> Result<Reduce> {
        self.only("flow", &["source_to_target".into()])?;
        self.read("aggr", Some(default), "sum, add, mean, max or min", |value| match value.as_str()? {
            "sum" | "add" => Some(Reduce::Sum),
            "mean" => Some(Reduce::Mean),
            "max" => Some(Reduce::Max),
            "min" => Some(Reduce::Min),
            _ => None,
        })
    }

    /// Refuses every value of the argument but those that are implemented.
    pub fn only(self, name: &str, implemented: &[Value]) -> Result<()> {
        if let Some(value) = self.0.get(name) {
            let listed: Vec<_> = implemented.iter().map(Value::to_string).collect();
            ensure!(implemented.contains(value), "`{name}`: {value} is not implemented, only {}", listed.join(" or "));
        }
        Ok(())
    }
}

fn as_count(value: &Value) -> Option<usize> {
    value.as_u64().filter(|count| (1..=MAX_WIDTH).contains(count)).map(|count| count as usize)
}
