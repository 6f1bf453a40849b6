//! Layers of layers. `Sequential`: `x' = fₙ(… f₁(f₀(x)))`, with weights numbered by position. `Block`: a
//! list like the model's own, whose inputs are named `$0`, `$1` and so on.

use serde_json::{Map, Value as Json};

use super::{Build, Kind, Named, Scope};
use crate::error::{Place, Result, ensure, error};
use crate::ir::Value;

pub const KINDS: &[Kind] = &[
    Kind {
        name: "Sequential",
        inputs: &["x"],
        arguments: &["layers"],
        build: Build::Rows(|scope, x| chain(scope, "layers", "", x)),
    },
    Kind { name: "Block", inputs: &["x", "…"], arguments: &["layers", "edges"], build: Build::Any(block) },
];

pub fn as_layer(entry: &Json) -> Result<&Map<String, Json>> {
    entry.as_object().ok_or_else(|| error!(Input, "expected a layer, found {entry}"))
}

/// Writes a nested layer. Its inputs and the prefix of its weights are passed in, so its description may name neither.
pub fn inner(scope: &mut Scope, name: &str, entry: &Json, inputs: Vec<Option<Named>>) -> Result<Value> {
    let layer = as_layer(entry)?;
    for key in ["inputs", "weights"] {
        ensure!(!layer.contains_key(key), "a nested layer reads the one before it, and takes no `{key}`");
    }
    scope.nested(name, layer, inputs, scope.graph.clone())?.rows()
}

/// Applies the layers that `argument` lists. Their weights are under `prefix` and their position.
pub fn chain(scope: &mut Scope, argument: &str, prefix: &str, mut x: Value) -> Result<Value> {
    for (position, entry) in scope.args.list(argument)?.iter().enumerate() {
        let written = inner(scope, &format!("{prefix}{position}"), entry, vec![Some(Named::Rows(x))]);
        x = written.at(format_args!("{argument}[{position}]"))?;
    }
    Ok(x)
}

fn block(scope: &mut Scope) -> Result<Named> {
    let layers = scope.args.list("layers")?.iter().map(as_layer).collect::<Result<Vec<_>>>()?;
    let given = scope.inputs.iter().enumerate().filter_map(|(at, input)| Some((format!("${at}"), input.clone()?)));
    let (last, mut named) = scope.list(&layers, given.collect())?;
    named.remove(&last).ok_or_else(|| error!(Internal, "a block lost its last layer"))
}
