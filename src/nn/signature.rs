//! The names that `forward` gave an exported model's inputs and outputs.
//!
//! `wgnn.export` stores them in the file's metadata, among much that only Python needs to rebuild `forward`'s values.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Attachments;
use crate::error::{Result, ensure, error};

const KEY: &str = "wgnn.python";
const FORMAT: u64 = 1;

/// It is empty for a model that was not exported.
#[derive(Debug, Default)]
pub struct Signature {
    /// In the order of `forward`.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

#[derive(Debug)]
pub struct Port {
    pub name: String,
    /// An input's field, or an output's layer.
    pub stored: String,
    /// PyTorch's, if the file says.
    pub dtype: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    arguments: Vec<String>,
    fields: BTreeMap<String, String>,
    #[serde(default)]
    dtypes: BTreeMap<String, String>,
    result: Json,
}

fn damaged(cause: impl std::fmt::Display) -> crate::Error {
    error!(Input, "{KEY}: the model's metadata is damaged: {cause}")
}

/// Appends the tensors of a part of `forward`'s result, whose own name is `path`.
fn add_outputs(part: &Json, path: Option<String>, outputs: &mut Vec<Port>) -> Option<()> {
    let below = |key: String| path.as_ref().map_or_else(|| key.clone(), |path| format!("{path}.{key}"));
    match (part[0].as_str()?, &part[1]) {
        ("array", entry) => outputs.push(Port {
            name: entry["name"].as_str().map(str::to_owned).or(path).unwrap_or_else(|| "output".to_owned()),
            stored: entry["output"].as_str()?.to_owned(),
            dtype: entry["dtype"].as_str().map(str::to_owned),
        }),
        ("tuple", Json::Array(items)) => {
            for (position, item) in items.iter().enumerate() {
                let key = if path.is_some() { position.to_string() } else { format!("output_{position}") };
                add_outputs(item, Some(below(key)), outputs)?;
            }
        }
        ("dict", Json::Array(entries)) => {
            let text = |key: &Json| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            for entry in entries {
                // An edge type is a tuple.
                let words = entry[0].as_array().map(|words| Vec::from_iter(words.iter().map(text)).join("."));
                add_outputs(&entry[1], Some(below(words.unwrap_or_else(|| text(&entry[0])))), outputs)?;
            }
        }
        _ => {}
    }
    Some(())
}

impl Signature {
    pub fn of(attachments: &Attachments) -> Result<Self> {
        let Some(text) = attachments.metadata.get(KEY) else { return Ok(Self::default()) };
        let whole: Json = serde_json::from_str(text).map_err(damaged)?;
        let found = whole.get("format").ok_or_else(|| damaged("it has no format"))?;
        ensure!(*found == FORMAT, "{KEY}: expected format {FORMAT}, which this release reads, found {found}");
        let Stored { arguments, fields, mut dtypes, result } = serde_json::from_value(whole).map_err(damaged)?;

        let root = |name: &str| name.split(['.', '[']).next().unwrap_or_default().trim_end_matches("_dict").to_owned();
        let position = |name: &str| arguments.iter().position(|own| own == name || root(own) == root(name));
        let port = |(name, stored): (String, String)| Port { dtype: dtypes.remove(&name), name, stored };
        let mut inputs = Vec::from_iter(fields.into_iter().map(port));
        inputs.sort_by_key(|own| (position(&own.name).unwrap_or(0), super::interface::usual_place(&own.stored)));

        let mut outputs = Vec::new();
        add_outputs(&result, None, &mut outputs).ok_or_else(|| damaged("expected the result of `forward`"))?;
        // Keys such as 1 and "1" have one spelling.
        for at in 0..outputs.len() {
            while outputs[..at].iter().any(|own| own.name == outputs[at].name) {
                outputs[at].name.push('_');
            }
        }
        Ok(Self { inputs, outputs })
    }

    /// Returns the metadata's entry for the same inputs, and a dictionary of `outputs` as the result.
    pub fn entry_with(attachments: &Attachments, outputs: &[(&str, &str)]) -> Option<(String, String)> {
        let mut whole: Json = serde_json::from_str(attachments.metadata.get(KEY)?).ok()?;
        let entry = |(name, layer): &(&str, &str)| json!([name, ["array", {"output": layer, "shape": null, "axis": 0, "dtype": "float32"}]]);
        whole["result"] = json!(["dict", Json::from_iter(outputs.iter().map(entry))]);
        Some((KEY.to_owned(), whole.to_string()))
    }

    /// Gives each layer's output the names under which `forward` returned it, in that order.
    pub fn named<T: Copy>(&self, by_layer: Vec<(String, T)>) -> Vec<(String, T)> {
        let returned = self.outputs.iter().filter_map(|own| {
            by_layer.iter().find(|(layer, _)| *layer == own.stored).map(|(_, value)| (own.name.clone(), *value))
        });
        let others = by_layer.iter().filter(|(layer, _)| self.outputs.iter().all(|own| own.stored != *layer));
        returned.chain(others.cloned()).collect()
    }
}
