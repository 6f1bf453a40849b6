//! `Sequential`: `x' = fₙ(… f₁(f₀(x)))`, with weights numbered by position.

use super::{Kind, Scope};
use crate::error::{Place, Result, ensure, error};
use crate::ir::Value;

pub const KIND: Kind =
    Kind { name: "Sequential", arguments: &["layers"], inputs: 1, build: |scope, x| chain(scope, "layers", "", x) };

/// Applies the layers that `argument` lists. Their weights are under `prefix` and their position.
pub fn chain(scope: &mut Scope, argument: &str, prefix: &str, mut x: Value) -> Result<Value> {
    for (position, entry) in scope.args.list(argument)?.iter().enumerate() {
        let place = format!("{argument}[{position}]");
        let layer = entry.as_object().ok_or_else(|| error!(Input, "{place}: expected a layer, found {entry}"))?;
        ensure!(
            !layer.contains_key("inputs"),
            "{place}: a nested layer reads the one before it, and takes no `inputs`"
        );
        x = scope.nested(&format!("{prefix}{position}"), layer, x).at(place)?;
    }
    Ok(x)
}
