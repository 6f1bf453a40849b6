//! Graphs, models and sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use numpy::{
    PyArray1, PyArray2, PyArrayDyn, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArrayDyn,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgnn::ndarray::ArrayView2;
use wgnn::{InputArray, PartitionOptions, Weights};

use crate::calls::{Shared, detached, locked, to_py_error};
use crate::{Device, settings};

pub enum Values<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Doubles(PyReadonlyArrayDyn<'py, f64>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
}

/// The derived form would format an error for each variant that it tries, which takes longer than copying a small array.
impl<'py> FromPyObject<'_, 'py> for Values<'py> {
    type Error = PyErr;

    fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(match (array.cast::<PyArrayDyn<f32>>(), array.cast::<PyArrayDyn<f64>>()) {
            (Ok(floats), _) => Self::Floats(floats.try_readonly()?),
            (_, Ok(doubles)) => Self::Doubles(doubles.try_readonly()?),
            _ => Self::Integers(array.extract()?),
        })
    }
}

fn arrays<'a>(fields: &'a BTreeMap<String, Values>) -> Vec<(&'a str, InputArray<'a>)> {
    let array = |values: &'a Values| match values {
        Values::Floats(values) => values.as_array().into(),
        Values::Doubles(values) => values.as_array().into(),
        Values::Integers(values) => values.as_array().into(),
    };
    fields.iter().map(|(name, values)| (name.as_str(), array(values))).collect()
}

fn weights_of(tensors: &BTreeMap<String, PyReadonlyArrayDyn<f32>>) -> Weights {
    tensors.iter().fold(Weights::new(), |weights, (name, tensor)| weights.with(name, tensor.as_array()))
}

/// `edges` is E × 2.
fn pairs(edges: &PyReadonlyArray2<u32>) -> Vec<(u32, u32)> {
    edges.as_array().rows().into_iter().map(|pair| (pair[0], pair[1])).collect()
}

#[pyclass(frozen)]
pub struct Graph(pub wgnn::Graph);

#[pymethods]
impl Graph {
    /// The GIL is held while the arrays are read, so that no thread changes them. Edges that `earlier` has too are not
    /// sorted again.
    #[new]
    #[pyo3(signature = (fields, earlier=None))]
    pub fn new(fields: BTreeMap<String, Values>, earlier: Option<&Self>) -> PyResult<Self> {
        let graph = match earlier {
            Some(earlier) => wgnn::Graph::from_arrays_after(&earlier.0, &arrays(&fields)),
            None => wgnn::Graph::from_arrays(&arrays(&fields)),
        };
        let graph = graph.map_err(to_py_error)?;
        // Floats are targets even if all are whole, since a negative class would mean unknown.
        let Some(Values::Floats(y)) = fields.get("y") else { return Ok(Self(graph)) };
        let rows = y.shape().first().copied().unwrap_or(1);
        let targets = ArrayView2::from_shape((rows, y.len() / rows.max(1)), y.as_slice()?).ok();
        Ok(Self(targets.and_then(|targets| graph.clone().with_targets(targets).ok()).unwrap_or(graph)))
    }

    fn with_fields(&self, fields: BTreeMap<String, Values>) -> PyResult<Self> {
        self.0.clone().with_arrays(&arrays(&fields)).map(Self).map_err(to_py_error)
    }

    fn with_added_edges(
        &self,
        name: &str,
        edges: PyReadonlyArray2<u32>,
        fields: BTreeMap<String, PyReadonlyArray2<f32>>,
    ) -> PyResult<Self> {
        let fields = Vec::from_iter(fields.iter().map(|(name, values)| (name.as_str(), values.as_array())));
        self.0.clone().with_added_edges(name, pairs(&edges), &fields).map(Self).map_err(to_py_error)
    }

    fn without_edges(&self, name: &str, edges: PyReadonlyArray2<u32>) -> PyResult<Self> {
        self.0.clone().without_edges(name, pairs(&edges)).map(Self).map_err(to_py_error)
    }

    /// The nodes, the edges and the graphs.
    #[staticmethod]
    fn batch_of(py: Python, graphs: Vec<PyRef<Self>>) -> PyResult<Self> {
        let graphs = Vec::from_iter(graphs.iter().map(|graph| &graph.0));
        detached(py, || wgnn::Graph::batch_of(graphs)).map(Self)
    }

    fn sizes(&self) -> (usize, usize, usize) {
        (self.0.num_nodes(), self.0.num_edges(), self.0.num_graphs())
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        detached(py, || self.0.to_bytes())
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || wgnn::Graph::from_bytes(bytes)).map(Self)
    }

    fn partition<'py>(&self, py: Python<'py>, parts: usize, seed: u64) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let partition = detached(py, || self.0.partition(&PartitionOptions::new(parts).seed(seed)))?;
        Ok(PyArray1::from_slice(py, partition.owners()))
    }

    #[staticmethod]
    fn load(py: Python, source: PathBuf, reading: &Bound<PyDict>, model: Option<&Model>) -> PyResult<Self> {
        let options = model.iter().map(|own| &own.0).fold(settings::reading(reading)?, wgnn::ReadOptions::for_model);
        detached(py, || wgnn::Graph::load_with(source, &options)).map(Self)
    }

    fn node_ids(&self, node_type: &str) -> PyResult<Vec<String>> {
        let count = self.0.node_count(node_type).map_err(to_py_error)?;
        Ok((0..count).map(|node| self.0.typed_node_id(node_type, node)).collect())
    }
}

#[pyclass(frozen)]
pub struct Model(pub wgnn::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        description: &str,
        tensors: BTreeMap<String, PyReadonlyArrayDyn<f32>>,
        sample: Option<Vec<u8>>,
        metadata: BTreeMap<String, String>,
    ) -> PyResult<Self> {
        let weights = weights_of(&tensors);
        let build = || {
            let model =
                sample.into_iter().fold(wgnn::Model::from_description(description, weights)?, wgnn::Model::with_sample);
            metadata.iter().try_fold(model, |model, (key, value)| model.with_metadata(key, value))
        };
        detached(py, build).map(Self)
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf, weights: Option<PathBuf>) -> PyResult<Self> {
        let load = || {
            weights.map_or_else(|| wgnn::Model::load(&path), |weights| wgnn::Model::load_with_weights(&path, weights))
        };
        detached(py, load).map(Self)
    }

    #[staticmethod]
    fn load_untrained(py: Python, path: PathBuf, graph: &Graph, seed: u64) -> PyResult<Self> {
        detached(py, || wgnn::Model::load_untrained(path, &graph.0, seed)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || wgnn::Model::from_bytes(bytes)).map(Self)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn weights<'py>(&self, py: Python<'py>) -> BTreeMap<&str, Bound<'py, PyArrayDyn<f32>>> {
        self.0.state_dict().map(|(name, tensor)| (name, PyArrayDyn::from_array(py, &tensor))).collect()
    }

    /// Returns the model's names as JSON.
    fn names(&self) -> String {
        serde_json::json!(self.0.stored_names()).to_string()
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.0.metadata(key)
    }

    fn metadata_keys(&self) -> Vec<&str> {
        self.0.metadata_keys().collect()
    }

    /// Returns its inputs and its outputs as JSON.
    fn interface(&self) -> String {
        serde_json::json!([self.0.inputs(), self.0.outputs()]).to_string()
    }

    fn to_bytes(&self, py: Python) -> PyResult<Vec<u8>> {
        detached(py, || self.0.to_bytes())
    }

    fn replacing_weights(&self, py: Python, tensors: BTreeMap<String, PyReadonlyArrayDyn<f32>>) -> PyResult<Self> {
        let weights = weights_of(&tensors);
        detached(py, || self.0.replacing_weights(weights)).map(Self)
    }

    /// Reads the tensors of a safetensors file.
    #[staticmethod]
    fn read_weights(py: Python<'_>, path: PathBuf) -> PyResult<BTreeMap<String, Bound<'_, PyArrayDyn<f32>>>> {
        let weights = detached(py, || Weights::load(path))?;
        Ok(weights.iter().map(|(name, tensor)| (name.to_owned(), PyArrayDyn::from_array(py, &tensor))).collect())
    }
}

#[pyclass(frozen)]
pub struct Session(Shared<wgnn::Session>);

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, device: &Device, model: &Model, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = settings::options(options)?;
        detached(py, || wgnn::Session::with_options(&device.0, &model.0, options)).map(|session| Self(session.into()))
    }

    /// Returns the outputs under the names of their layers, which is how the signature knows them.
    fn run<'py>(&self, py: Python<'py>, graph: &Graph) -> PyResult<Vec<(String, Bound<'py, PyArray2<f32>>)>> {
        let outputs = locked(py, &self.0, |session| {
            let mut outputs = session.run_all(&graph.0)?;
            for (name, _) in &mut outputs {
                let own = session.model().outputs().iter().find(|own| own.name == *name);
                own.into_iter().for_each(|own| name.clone_from(&own.stored_name));
            }
            Ok(outputs)
        })?;
        Ok(outputs.into_iter().map(|(name, output)| (name, PyArray2::from_owned_array(py, output))).collect())
    }

    fn placement(&self, py: Python) -> PyResult<Option<String>> {
        locked(py, &self.0, |session| Ok(session.placement()))
    }

    fn run_nodes<'py>(
        &self,
        graph: &Graph,
        nodes: PyReadonlyArray1<u32>,
        batches: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (py, nodes, batches) = (batches.py(), nodes.as_array().to_vec(), settings::batches(batches)?);
        locked(py, &self.0, |session| session.run_nodes(&graph.0, &nodes, &batches))
            .map(|rows| PyArray2::from_owned_array(py, rows))
    }

    /// The number of nodes that `run_nodes` chooses from.
    fn output_nodes(&self, graph: &Graph, batches: &Bound<PyDict>) -> PyResult<usize> {
        let (py, batches) = (batches.py(), settings::batches(batches)?);
        locked(py, &self.0, |session| session.output_nodes(&graph.0, &batches))
    }

    /// Returns the feature traffic as JSON.
    fn feature_traffic(&self, py: Python) -> PyResult<String> {
        locked(py, &self.0, |session| Ok(serde_json::json!(session.feature_traffic()).to_string()))
    }

    fn check_sample(&self, py: Python) -> PyResult<f64> {
        locked(py, &self.0, |session| session.check_sample())
    }

    fn specialize(&self, py: Python, graph: &Graph) -> PyResult<()> {
        locked(py, &self.0, |session| session.specialize(&graph.0))
    }

    fn tune(&self, py: Python, graph: &Graph, budget: Duration) -> PyResult<()> {
        locked(py, &self.0, |session| session.tune(&graph.0, budget))
    }
}
