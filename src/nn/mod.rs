//! Layers. Each writes its operations into a program, and knows nothing of devices.

mod activation;
mod args;
mod batch_norm;
mod gat;
mod gcn;
mod gin;
mod layer;
mod linear;
mod model;
mod pool;
mod sage;
mod scope;
mod sequential;
mod weights;

pub use layer::Layer;
pub use model::Model;
pub use weights::{Tensor, Weights};

use crate::error::{Result, error};
use crate::ir::Value;
use scope::Scope;

/// A type of layer, under PyG's or torch's name for it.
struct Kind {
    name: &'static str,
    /// Every argument that a description may give.
    arguments: &'static [&'static str],
    /// The most entries in `inputs`.
    inputs: usize,
    /// Writes the layer's operations on its first input.
    build: fn(&mut Scope, Value) -> Result<Value>,
}

impl Kind {
    fn all() -> impl Iterator<Item = &'static Self> {
        const SINGLE: &[Kind] = &[gcn::KIND, sage::KIND, gat::KIND, gin::KIND, linear::KIND, sequential::KIND];
        [SINGLE, batch_norm::KINDS, pool::KINDS, activation::KINDS].into_iter().flatten()
    }

    fn named(name: &str) -> Result<&'static Self> {
        Self::all().find(|kind| kind.name == name).ok_or_else(|| {
            let known: Vec<_> = Self::all().map(|kind| kind.name).collect();
            error!(Input, "unknown layer type `{name}`; expected one of {}", known.join(", "))
        })
    }
}

/// The name of every type of layer.
#[cfg(test)]
pub fn layer_types() -> impl Iterator<Item = &'static str> {
    Kind::all().map(|kind| kind.name)
}
