//! `model.json`, and the single file that holds it together with the weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::kind::Kind;
use super::safetensors::NAMES;
use super::{read, safetensors, training_record, write_atomically};
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Condition, Graph};
use crate::json::json_from;
use crate::nn::{Attachments, Expects, Layer, Model, TRAINING_KEY, Weights};

const FORMAT: u64 = 1;
const DESCRIPTION_KEY: &str = "wgnn.model";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    format: u64,
    layers: Vec<Map<String, Value>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<String, usize>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    one_graph: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    optional_edges: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    fixed: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    untrainable: Option<String>,
}

fn parse(bytes: &[u8]) -> Result<Description> {
    // The version comes first, since a newer format may differ in anything else.
    let format = json_from::<Value>(bytes)?.get("format").cloned().unwrap_or(Value::Null);
    ensure!(format == FORMAT, "`format`: expected {FORMAT}, which this release reads, found {format}");
    json_from(bytes)
}

impl Description {
    fn parts(self) -> (Vec<Layer>, Vec<String>, Expects) {
        let Self { layers, outputs, fields: widths, one_graph, conditions, optional_edges, fixed, untrainable, .. } =
            self;
        (
            layers.into_iter().map(Layer).collect(),
            outputs,
            Expects { widths, one_graph, conditions, optional_edges, fixed, untrainable },
        )
    }

    fn with(self, weights: Weights, mut attachments: Attachments) -> Result<Model> {
        let (layers, outputs, expects) = self.parts();
        let names = attachments.metadata.remove(NAMES);
        Model::assemble(layers, outputs, expects, weights, attachments)?.with_stored_names(names.as_deref()).at(NAMES)
    }
}

pub fn is_description(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Whether the file is a model and not a graph. Safetensors and JSON can be either.
pub fn holds_model(path: &Path) -> bool {
    let header = || {
        let (mut file, mut length, mut header) =
            (File::open(path).ok().filter(|_| path.is_file())?, [0; 8], Vec::new());
        file.read_exact(&mut length).ok()?;
        let length = Some(u64::from_le_bytes(length)).filter(|&length| length <= u32::MAX.into())?;
        file.take(length).read_to_end(&mut header).ok().and_then(|_| json_from::<Value>(&header).ok())
    };
    match is_description(path) {
        true => read(path).and_then(|bytes| json_from::<Value>(&bytes)).is_ok_and(|own| own.get("layers").is_some()),
        false => header().is_some_and(|header| header["__metadata__"].get(DESCRIPTION_KEY).is_some()),
    }
}

impl Model {
    fn described(description: &str, weights: Weights, attachments: Attachments) -> Result<Self> {
        parse(description.as_bytes()).at(DESCRIPTION_KEY)?.with(weights, attachments)
    }

    /// Creates a model from the text of a `model.json`, and its weights.
    pub fn from_description(description: &str, weights: Weights) -> Result<Self> {
        Self::described(description, weights, Attachments::default())
    }

    /// Reads a single-file model: safetensors, with the description under the metadata key `wgnn.model`.
    ///
    /// The path of a `model.json` is enough for a model that has no weights.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = read(path)?;
        if is_description(path) {
            let model = parse(&bytes).in_file(path)?.with(Weights::new(), Attachments::default());
            return model.at(format_args!("{}, with no weights file", path.display()));
        }
        Self::from_bytes(&bytes).in_file(path)
    }

    /// Reads a single-file model from memory, as from `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (weights, mut attachments) = safetensors::parse(bytes)?;
        let description = (attachments.metadata.remove(DESCRIPTION_KEY))
            .ok_or_else(|| error!(Input, "it holds weights but no `wgnn.model` description; give a model.json too"))?;
        training_record::complete(&mut attachments, Some(&description));
        Self::described(&description, weights, attachments)
    }

    /// Reads a `model.json` and its safetensors weights.
    pub fn load_with_weights(description: impl AsRef<Path>, weights: impl AsRef<Path>) -> Result<Self> {
        let (description, weights_path) = (description.as_ref(), weights.as_ref());
        let bytes = read(description)?;
        if matches!(Kind::of(&bytes), Ok(Kind::Safetensors)) {
            let advice = "load it alone, and give a session other weights under the names of `state_dict`";
            return Err(error!(Input, "expected a model.json, found a model that holds its weights; {advice}"))
                .in_file(description);
        }
        let parsed = parse(&bytes).in_file(description)?;
        let (weights, mut attachments) = safetensors::parse(&read(weights_path)?).in_file(weights_path)?;
        let own_description = attachments.metadata.remove(DESCRIPTION_KEY);
        training_record::complete(&mut attachments, own_description.as_deref());
        // A sample belongs to the description that it was stored with. Names and the record belong to the weights.
        let mut metadata = attachments.metadata;
        metadata.retain(|key, _| [NAMES, TRAINING_KEY].contains(&key.as_str()));
        parsed.with(weights, Attachments { sample: None, metadata }).in_file(description)
    }

    /// Reads the layers of a `model.json`, and gives them new weights as [`Self::untrained`] does.
    pub fn load_untrained(description: impl AsRef<Path>, graph: &Graph, seed: u64) -> Result<Self> {
        let path = description.as_ref();
        let (layers, outputs, expects) = parse(&read(path)?).in_file(path)?.parts();
        Self::with_new_weights(layers, outputs, expects, graph, seed).in_file(path)
    }

    pub(crate) fn description(&self) -> Result<String> {
        let (layers, outputs) = (self.layers.iter().map(|layer| layer.0.clone()).collect(), self.outputs.to_vec());
        let Expects { widths: fields, one_graph, conditions, optional_edges, fixed, untrainable } =
            (*self.expects).clone();
        let description = Description {
            format: FORMAT,
            layers,
            outputs,
            fields,
            one_graph,
            conditions,
            optional_edges,
            fixed,
            untrainable,
        };
        serde_json::to_string(&description).map_err(|cause| error!(Internal, "{cause}"))
    }

    /// Writes a single-file model.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_atomically(path.as_ref(), |out| out.write_all(&bytes))
    }

    /// Returns what [`Self::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let text = self.description()?;
        let metadata = self.attachments.metadata.clone().into_iter().chain([(DESCRIPTION_KEY.to_owned(), text)]);
        let metadata = metadata.chain(self.names.to_json()?.map(|names| (NAMES.to_owned(), names)));
        let metadata = metadata.chain(training_record::missing_entry(&self.attachments));
        safetensors::encode(&self.weights, self.attachments.sample.as_deref(), metadata.collect())
    }
}

impl Weights {
    /// Reads a `state_dict` that was saved as safetensors.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        safetensors::parse(&read(path.as_ref())?).map(|(weights, _)| weights).in_file(path.as_ref())
    }
}
