//! The values that PyG and torch give a new layer's weights.

use super::{Scope, Tensor};
use crate::allocation::zeroed;
use crate::error::Result;
use crate::random::Random;

/// Layers whose own weights all use Glorot initialisation. Nested layers use their own.
const GLOROT: [&str; 8] =
    ["GCNConv", "GATConv", "GATv2Conv", "ChebConv", "GCN2Conv", "RGCNConv", "FastRGCNConv", "RGATConv"];

enum Initializer {
    Constant(f64),
    /// Uniform between minus and plus this bound.
    Uniform(f64),
    Normal,
}

impl Scope<'_> {
    fn initializer(&self, name: &str, shape: &[usize]) -> Result<Initializer> {
        let (kind, last) = (self.args.text("type", None)?, |back: usize| {
            shape.iter().rev().nth(back).map_or(1.0, |&size| size as f64)
        });
        let by_fan_in = |weight: &str| {
            let inputs = self.stored_shape(weight).and_then(|shape| shape.last().copied()).unwrap_or(1);
            Initializer::Uniform((inputs as f64).sqrt().recip())
        };
        Ok(match (kind, name.trim_start_matches("module.")) {
            (_, "running_mean" | "num_batches_tracked") | ("RGATConv", "b1" | "b2") | ("Parameter", _) => {
                Initializer::Constant(0.0)
            }
            (_, "running_var" | "mean_scale") | ("RGATConv", "w" | "l1") => Initializer::Constant(1.0),
            // PyG leaves this weight uninitialised, although its code intends this value.
            ("RGATConv", "l2") => Initializer::Constant(last(0).recip()),
            (_, "weight") if kind.contains("Norm") => Initializer::Constant(1.0),
            ("PReLU", _) => Initializer::Constant(self.args.number("init", 0.25)?),
            ("GINConv" | "GINEConv", "eps") => Initializer::Constant(self.args.number("eps", 0.0)?),
            ("HGTConv", _) if name.starts_with("skip.") || name.starts_with("p_rel.") => Initializer::Constant(1.0),
            ("Embedding" | "Lookup", _) => Initializer::Normal,
            ("Linear", "bias") => by_fan_in("weight"),
            (_, "bias") => Initializer::Constant(0.0),
            _ if name.ends_with(".bias") => by_fan_in(&format!("{}weight", name.trim_end_matches("bias"))),
            _ if GLOROT.contains(&kind) => Initializer::Uniform((6.0 / (last(0) + last(1))).sqrt()),
            _ => Initializer::Uniform(last(0).sqrt().recip()),
        })
    }

    /// Creates a weight's initial value, which depends on `seed` and `name`, and not on the other layers.
    pub(super) fn new_tensor(&self, name: &str, shape: &[usize], seed: u64) -> Result<Tensor> {
        let name_key =
            self.full_name(name).bytes().fold(0, |key, byte| Random::keyed([key, byte.into()]).below(1 << 30) as u64);
        let (initializer, mut random) = (self.initializer(name, shape)?, Random::keyed([seed, name_key]));
        let mut values = zeroed(shape.iter().fold(1, |count: usize, size| count.saturating_mul(*size)))?;
        values.fill_with(|| match initializer {
            Initializer::Constant(value) => value as f32,
            Initializer::Uniform(bound) => random.between(-bound as f32, bound as f32),
            Initializer::Normal => random.normal(),
        });
        if let (Some(row), [_, width]) = (self.padding_row(shape.first().copied().unwrap_or(0))?, shape) {
            values[row * width..][..*width].fill(0.0);
        }
        Ok(Tensor { shape: shape.to_vec(), values })
    }
}
