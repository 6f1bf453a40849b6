//! Graphs, models and sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use numpy::{PyArray2, PyReadonlyArray1, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgnn::Weights;
use wgnn::unstable::{self, Array};

use crate::calls::{detached, raised};
use crate::{Device, settings};

#[derive(FromPyObject)]
enum Values<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
}

#[pyclass(frozen)]
pub struct Graph(pub wgnn::Graph);

#[pymethods]
impl Graph {
    /// The arrays lie row by row. The interpreter is held while they are copied, so that no thread changes them.
    #[new]
    fn new(fields: BTreeMap<String, Values>) -> PyResult<Self> {
        let mut arrays = BTreeMap::new();
        for (name, values) in &fields {
            let array = match values {
                Values::Floats(values) => Array::of_floats(values.shape(), values.as_slice()?),
                Values::Integers(values) => Array::of_integers(values.shape(), values.as_slice()?),
            };
            arrays.insert(name.clone(), array);
        }
        unstable::graph_from_arrays(arrays).map(Self).map_err(raised)
    }

    #[staticmethod]
    fn load(py: Python, source: PathBuf, reading: &Bound<PyDict>) -> PyResult<Self> {
        let options = settings::reading(reading)?;
        detached(py, || unstable::load_or_generate(&source, &options)).map(|(graph, _)| Self(graph))
    }

    fn node_ids(&self) -> Vec<String> {
        (0..self.0.num_nodes()).map(|node| self.0.node_id(node)).collect()
    }
}

#[pyclass(frozen)]
pub struct Model(wgnn::Model);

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
        let weights =
            tensors.iter().fold(Weights::new(), |weights, (name, tensor)| weights.with(name, tensor.as_array()));
        detached(py, || unstable::described_model(description, weights, sample, metadata)).map(Self)
    }

    #[staticmethod]
    fn load(py: Python, path: PathBuf, weights: Option<PathBuf>) -> PyResult<Self> {
        let load = || {
            weights.map_or_else(|| wgnn::Model::load(&path), |weights| wgnn::Model::load_with_weights(&path, weights))
        };
        detached(py, load).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        detached(py, || wgnn::Model::from_bytes(bytes)).map(Self)
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        unstable::metadata(&self.0, key)
    }
}

#[pyclass(frozen)]
pub struct Session(Mutex<wgnn::Session>);

impl Session {
    /// The lock is taken without the interpreter, so that threads which share a session cannot block each other for good.
    fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut wgnn::Session) -> wgnn::Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, device: &Device, model: &Model, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = settings::options(options)?;
        detached(py, || wgnn::Session::with_options(&device.0, &model.0, options)).map(|session| Self(session.into()))
    }

    fn run<'py>(&self, py: Python<'py>, graph: &Graph) -> PyResult<Vec<(String, Bound<'py, PyArray2<f32>>)>> {
        let outputs = self.with(py, |session| session.run_all(&graph.0))?;
        Ok(outputs.into_iter().map(|(name, output)| (name, PyArray2::from_owned_array(py, output))).collect())
    }

    fn run_nodes<'py>(
        &self,
        graph: &Graph,
        nodes: PyReadonlyArray1<u32>,
        batches: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (py, nodes, batches) = (batches.py(), nodes.as_array().to_vec(), settings::batches(batches)?);
        self.with(py, |session| session.run_nodes(&graph.0, &nodes, &batches))
            .map(|rows| PyArray2::from_owned_array(py, rows))
    }

    /// As JSON.
    fn feature_traffic(&self, py: Python) -> PyResult<String> {
        self.with(py, |session| Ok(serde_json::json!(session.feature_traffic()).to_string()))
    }

    fn check_sample(&self, py: Python) -> PyResult<f64> {
        self.with(py, |session| session.check_sample())
    }

    fn specialize(&self, py: Python, graph: &Graph) -> PyResult<()> {
        self.with(py, |session| session.specialize(&graph.0))
    }

    fn tune(&self, py: Python, graph: &Graph, budget: Duration) -> PyResult<()> {
        self.with(py, |session| session.tune(&graph.0, budget))
    }
}
