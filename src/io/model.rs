//! `model.json`, and the single file that holds it together with the weights.

use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{json_from, read, safetensors, write_atomically};
use crate::error::{Place, Result, ensure, error};
use crate::nn::{Layer, Model, Weights};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    format: u64,
    layers: Vec<Map<String, Value>>,
}

fn parse_layers(bytes: &[u8]) -> Result<Vec<Layer>> {
    // The version comes first, since a newer format may differ in anything else.
    let format = json_from::<Value>(bytes)?.get("format").cloned().unwrap_or(Value::Null);
    ensure!(format == FORMAT, "`format`: expected {FORMAT}, which this release reads, found {format}");
    Ok(json_from::<Description>(bytes)?.layers.into_iter().map(Layer).collect())
}

impl Model {
    /// Reads a single-file model: safetensors, with the description under the metadata key `wgnn.model`.
    ///
    /// The path of a `model.json` is enough for a model that has no weights.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = read(path)?;
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            let layers = parse_layers(&bytes).in_file(path)?;
            return Self::new(layers, Weights::new()).at(format_args!("{}, with no weights file", path.display()));
        }
        Self::from_bytes(&bytes).in_file(path)
    }

    /// Reads a single-file model from memory, as from `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (weights, description) = safetensors::parse(bytes)?;
        let description = description
            .ok_or_else(|| error!(Input, "it holds weights but no `wgnn.model` description; give a model.json too"))?;
        Self::new(parse_layers(description.as_bytes()).at("wgnn.model")?, weights)
    }

    /// Reads a `model.json` and its safetensors weights.
    pub fn load_with_weights(description: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        let (description, weights_path) = (description.as_ref(), weights.as_ref());
        let layers = parse_layers(&read(description)?).in_file(description)?;
        let (weights, _) = safetensors::parse(&read(weights_path)?).in_file(weights_path)?;
        Self::new(layers, weights).in_file(description)
    }

    /// Writes a single-file model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let description =
            Description { format: FORMAT, layers: self.layers.iter().map(|layer| layer.0.clone()).collect() };
        let text = serde_json::to_string(&description).map_err(|cause| error!(Internal, "{cause}"))?;
        let bytes = safetensors::encode(&self.weights, text)?;
        write_atomically(path.as_ref(), |out| out.write_all(&bytes))
    }
}
