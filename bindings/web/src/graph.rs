//! Graphs. Numbers arrive as doubles and are checked, since JavaScript would wrap -1 or truncate 1.5 silently.

use js_sys::{Array, Object};
use wasm_bindgen::prelude::*;
use wgnn::ndarray::ArrayView2;

use crate::{bad_input, bytes, to_js_error};

fn whole(number: f64, name: &str) -> Result<u32, JsValue> {
    let is_whole = f64::from(number as u32) == number;
    is_whole
        .then_some(number as u32)
        .ok_or_else(|| bad_input(format!("{name}: expected a whole number from 0 up, found {number}")))
}

fn numbers(list: &JsValue, name: &str) -> Result<Vec<u32>, JsValue> {
    floats(list, name)?.to_vec().into_iter().map(|number| whole(number, name)).collect()
}

fn floats(list: &JsValue, name: &str) -> Result<js_sys::Float64Array, JsValue> {
    let is_big = list.is_instance_of::<js_sys::BigInt64Array>() || list.is_instance_of::<js_sys::BigUint64Array>();
    let is_typed = js_sys::ArrayBuffer::is_view(list) && !is_big && !list.is_instance_of::<js_sys::DataView>();
    match is_typed || list.dyn_ref::<Array>().is_some_and(|list| list.iter().all(|entry| entry.as_f64().is_some())) {
        true => Ok(js_sys::Float64Array::new(list)),
        false => Err(bad_input(format!("{name}: expected a flat array of numbers"))),
    }
}

fn pairs(sources: &JsValue, targets: &JsValue) -> Result<Vec<(u32, u32)>, JsValue> {
    let (sources, targets) = (numbers(sources, "sources")?, numbers(targets, "targets")?);
    if sources.len() != targets.len() {
        return Err(bad_input(format!(
            "targets: expected {}, one for each source, found {}",
            sources.len(),
            targets.len()
        )));
    }
    Ok(sources.into_iter().zip(targets).collect())
}

/// A directed graph with its fields. Messages flow from source to target.
#[wasm_bindgen]
pub struct Graph(pub(crate) wgnn::Graph);

impl Graph {
    fn change(&mut self, work: impl FnOnce(wgnn::Graph) -> wgnn::Result<wgnn::Graph>) -> Result<(), JsValue> {
        work(self.0.clone()).map(|changed| self.0 = changed).map_err(to_js_error)
    }
}

#[wasm_bindgen]
impl Graph {
    /// Creates a graph whose edge `i` goes from `sources[i]` to `targets[i]`. Nodes are numbered from 0.
    #[wasm_bindgen(constructor)]
    pub fn new(
        #[wasm_bindgen(js_name = numNodes)] num_nodes: f64,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
    ) -> Result<Self, JsValue> {
        wgnn::Graph::from_edges(whole(num_nodes, "numNodes")? as usize, pairs(sources, targets)?)
            .map(Self)
            .map_err(to_js_error)
    }

    /// Creates a heterogeneous graph with the given number of nodes of each type, and no edges yet.
    pub fn typed(
        #[wasm_bindgen(unchecked_param_type = "Record<string, number>")] counts: &Object,
    ) -> Result<Self, JsValue> {
        if !counts.is_object() {
            return Err(bad_input("counts: expected an object".to_owned()));
        }
        let names: Vec<_> = Object::keys(counts).iter().filter_map(|name| name.as_string()).collect();
        let counts = numbers(&Object::values(counts), "counts")?.into_iter().map(|count| count as usize);
        wgnn::Graph::from_node_types(names.iter().map(String::as_str).zip(counts)).map(Self).map_err(to_js_error)
    }

    /// Loads a graph from a .npz with PyG's field names, an edge list, or any other format that the `wgnn` command
    /// reads.
    #[wasm_bindgen(js_name = fromBytes)]
    pub fn from_bytes(
        #[wasm_bindgen(unchecked_param_type = "Uint8Array | ArrayBuffer")] file: &JsValue,
    ) -> Result<Self, JsValue> {
        wgnn::Graph::from_bytes(&bytes(file, "file")?).map(Self).map_err(to_js_error)
    }

    /// Generates a graph from a `recipe` such as `rmat:nodes=1000,edges=9000,features=16`.
    pub fn generate(recipe: &str) -> Result<Self, JsValue> {
        wgnn::Graph::generate(recipe).map(Self).map_err(to_js_error)
    }

    /// Sets a field such as `x`, `edge_attr` or `x.author`. The values are in row-major order.
    ///
    /// Setting a field again is the call for new features: the next run keeps all that it derived from the edges.
    #[wasm_bindgen(js_name = setField)]
    pub fn set_field(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] values: &JsValue,
        columns: f64,
    ) -> Result<(), JsValue> {
        let values = match values.dyn_ref::<js_sys::Float32Array>() {
            Some(values) => values.to_vec(),
            None => floats(values, name)?.to_vec().into_iter().map(|value| value as f32).collect(),
        };
        let (count, columns) = (values.len(), whole(columns, "columns")? as usize);
        let rows = count.checked_div(columns).filter(|rows| rows * columns == count);
        let values = rows.and_then(|rows| ArrayView2::from_shape((rows, columns), &values).ok());
        let values =
            values.ok_or_else(|| bad_input(format!("{name}: {count} values do not make rows of {columns}")))?;
        self.change(|graph| graph.with_field(name, values))
    }

    /// Adds a list of edges, such as `edge_index.author.writes.paper` or `edge_label_index`.
    #[wasm_bindgen(js_name = addEdges)]
    pub fn add_edges(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
    ) -> Result<(), JsValue> {
        let pairs = pairs(sources, targets)?;
        self.change(|graph| graph.with_edges(name, pairs))
    }

    /// Marks the graph as a batch, in which node `i` belongs to graph `batch[i]`.
    #[wasm_bindgen(js_name = setBatch)]
    pub fn set_batch(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] batch: &JsValue,
        #[wasm_bindgen(js_name = nodeType)] node_type: Option<String>,
    ) -> Result<(), JsValue> {
        let batch = numbers(batch, "batch")?;
        self.change(|graph| graph.with_typed_batch(&node_type.unwrap_or_default(), &batch))
    }

    #[wasm_bindgen(getter, js_name = numNodes)]
    pub fn num_nodes(&self) -> usize {
        self.0.num_nodes()
    }

    /// Returns the untyped edges in the order given, as `[source0, target0, source1, target1, ...]`.
    pub fn edges(&self) -> Vec<u32> {
        self.0.edges().into_iter().flat_map(<[u32; 2]>::from).collect()
    }
}
