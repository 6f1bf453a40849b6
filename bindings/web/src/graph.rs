//! Graphs. Numbers arrive as doubles and are checked, since JavaScript would wrap -1 or truncate 1.5 silently.

use js_sys::{Array, Object};
use wasm_bindgen::prelude::*;
use wgnn::ndarray::Array2;

use crate::{bad_input, bytes, entries, to_js_error};

pub fn whole(number: f64, name: &str) -> Result<u32, JsValue> {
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

/// `columns` is given the number of values.
fn matrix(
    values: &JsValue,
    name: &str,
    columns: impl Fn(usize) -> Result<usize, JsValue>,
) -> Result<Array2<f32>, JsValue> {
    let values = match values.dyn_ref::<js_sys::Float32Array>() {
        Some(values) => values.to_vec(),
        None => floats(values, name)?.to_vec().into_iter().map(|value| value as f32).collect(),
    };
    let (count, columns) = (values.len(), columns(values.len())?);
    let values = count.checked_div(columns).and_then(|rows| Array2::from_shape_vec((rows, columns), values).ok());
    values.ok_or_else(|| bad_input(format!("{name}: {count} values do not make rows of {columns}")))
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
        let values = matrix(values, name, |_| whole(columns, "columns").map(|columns| columns as usize))?;
        self.change(|graph| graph.with_field(name, &values))
    }

    /// Adds a list of edges that the graph does not have yet, such as `edge_index.author.writes.paper` or `edge_label_index`.
    #[wasm_bindgen(js_name = addEdges)]
    pub fn add_edges(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
    ) -> Result<(), JsValue> {
        if self.0.edge_count(name).is_ok() {
            return Err(bad_input(format!("the graph already has `{name}`; use `appendEdges` or `setEdges`")));
        }
        self.set_edges(name, sources, targets)
    }

    /// Sets a list of edges, such as `edge_index`. If the graph has it, it is replaced, and its fields are dropped.
    #[wasm_bindgen(js_name = setEdges)]
    pub fn set_edges(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
    ) -> Result<(), JsValue> {
        let pairs = pairs(sources, targets)?;
        self.change(|graph| graph.with_edges(name, pairs))
    }

    /// Puts edges after those of a list. `fields` has their rows of each field of that list. All other values stay.
    #[wasm_bindgen(js_name = appendEdges)]
    pub fn append_edges(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "Record<string, ArrayLike<number>>")] fields: JsValue,
    ) -> Result<(), JsValue> {
        let pairs = pairs(sources, targets)?;
        let rows =
            |(name, values): (String, JsValue)| Ok((matrix(&values, &name, |count| Ok(count / pairs.len()))?, name));
        let given = entries(&fields, "fields")?.into_iter().filter(|_| !pairs.is_empty());
        let fields = given.map(rows).collect::<Result<Vec<_>, JsValue>>()?;
        let fields = Vec::from_iter(fields.iter().map(|(values, name)| (name.as_str(), values.view())));
        self.change(|graph| graph.with_added_edges(name, pairs, &fields))
    }

    /// Removes each edge of a list that is among these pairs. The others keep their order and their values.
    #[wasm_bindgen(js_name = removeEdges)]
    pub fn remove_edges(
        &mut self,
        name: &str,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] sources: &JsValue,
        #[wasm_bindgen(unchecked_param_type = "ArrayLike<number>")] targets: &JsValue,
    ) -> Result<(), JsValue> {
        let pairs = pairs(sources, targets)?;
        self.change(|graph| graph.without_edges(name, pairs))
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

    #[wasm_bindgen(getter, js_name = numEdges)]
    pub fn num_edges(&self) -> usize {
        self.0.num_edges()
    }

    #[wasm_bindgen(getter, js_name = numGraphs)]
    pub fn num_graphs(&self) -> usize {
        self.0.num_graphs()
    }

    /// Returns the graph as a .npz, which `fromBytes` reads.
    #[wasm_bindgen(js_name = toBytes)]
    pub fn to_bytes(&self) -> Result<Vec<u8>, JsValue> {
        self.0.to_bytes().map_err(to_js_error)
    }

    /// Returns the untyped edges in the order given, as `[source0, target0, source1, target1, ...]`.
    pub fn edges(&self) -> Vec<u32> {
        self.0.edges().into_iter().flat_map(<[u32; 2]>::from).collect()
    }
}
