//! Models, and what they say of their inputs and outputs.

use serde_json::json;
use wasm_bindgen::prelude::*;

use crate::graph::{Graph, whole};
use crate::{bytes, entries, to_js, to_js_error};

/// A trained network.
#[wasm_bindgen]
pub struct Model(pub(crate) wgnn::Model);

#[wasm_bindgen]
impl Model {
    /// Reads a single-file model, and opens no device.
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(unchecked_param_type = "Uint8Array | ArrayBuffer")] file: &JsValue,
    ) -> Result<Self, JsValue> {
        wgnn::Model::from_bytes(&bytes(file, "model")?).map(Self).map_err(to_js_error)
    }

    /// What the model reads, in the order of `forward`.
    #[wasm_bindgen(getter, unchecked_return_type = "TensorInfo[]")]
    pub fn inputs(&self) -> Result<JsValue, JsValue> {
        to_js(&json!(self.0.inputs()))
    }

    /// What the model gives, in the order of `runAll`.
    #[wasm_bindgen(getter, unchecked_return_type = "TensorInfo[]")]
    pub fn outputs(&self) -> Result<JsValue, JsValue> {
        to_js(&json!(self.0.outputs()))
    }

    /// The types of node. `count` is set where the model has weights for each node, and takes only that many.
    #[wasm_bindgen(getter, js_name = nodeTypes, unchecked_return_type = "{ name: string, count: number | null }[]")]
    pub fn node_types(&self) -> Result<JsValue, JsValue> {
        to_js(&self.0.node_types().iter().map(|own| json!({"name": own.name, "count": own.count})).collect())
    }

    /// Returns an entry of the metadata in the model's file.
    pub fn metadata(&self, key: &str) -> Option<String> {
        self.0.metadata(key).map(str::to_owned)
    }

    /// Creates a graph with this number of nodes, or these numbers by type, and no inputs yet. The graph takes the
    /// model's inputs under their names, and refuses any other field.
    #[wasm_bindgen(js_name = newGraph)]
    pub fn new_graph(
        &self,
        #[wasm_bindgen(unchecked_param_type = "number | Record<string, number>")] counts: &JsValue,
    ) -> Result<Graph, JsValue> {
        let counts =
            if counts.is_object() { entries(counts, "counts")? } else { vec![(String::new(), counts.clone())] };
        let count = |own: &JsValue| whole(own.as_f64().unwrap_or(f64::NAN), "counts").map(|count| count as usize);
        let counts =
            counts.iter().map(|(name, own)| Ok((name.as_str(), count(own)?))).collect::<Result<Vec<_>, JsValue>>()?;
        self.0.new_graph(counts).map(Graph).map_err(to_js_error)
    }
}
