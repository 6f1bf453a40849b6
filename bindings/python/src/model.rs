//! Graphs, models and sessions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use numpy::{PyArray2, PyArrayDyn, PyReadonlyArray1, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgnn::Weights;
use wgnn::ndarray::ArrayView2;
use wgnn::unstable::{self, Array};

use crate::calls::{Shared, detached, locked, to_py_error};
use crate::{Device, settings};

#[derive(FromPyObject)]
enum Values<'py> {
    Floats(PyReadonlyArrayDyn<'py, f32>),
    Doubles(PyReadonlyArrayDyn<'py, f64>),
    Integers(PyReadonlyArrayDyn<'py, i64>),
}

/// The arrays are row-major.
fn arrays<'a>(fields: &'a BTreeMap<String, Values>) -> PyResult<BTreeMap<String, wgnn::Result<Array<'a>>>> {
    let array = |values: &'a Values| {
        PyResult::Ok(match values {
            Values::Floats(values) => Array::of_floats(values.shape(), values.as_slice()?),
            Values::Doubles(values) => Array::of_doubles(values.shape(), values.as_slice()?),
            Values::Integers(values) => Array::of_integers(values.shape(), values.as_slice()?),
        })
    };
    fields.iter().map(|(name, values)| Ok((name.clone(), array(values)?))).collect()
}

#[pyclass(frozen)]
pub struct Graph(pub wgnn::Graph);

#[pymethods]
impl Graph {
    /// The GIL is held while the arrays are read, so that no thread changes them. Edges that `earlier` has too are not
    /// sorted again.
    #[new]
    #[pyo3(signature = (fields, earlier=None))]
    fn new(fields: BTreeMap<String, Values>, earlier: Option<&Self>) -> PyResult<Self> {
        let graph = unstable::graph_after(arrays(&fields)?, earlier.map(|own| &own.0)).map_err(to_py_error)?;
        // Floats are targets even if all are whole, since a negative class would mean unknown.
        let Some(Values::Floats(y)) = fields.get("y") else { return Ok(Self(graph)) };
        let rows = y.shape().first().copied().unwrap_or(1);
        let targets = ArrayView2::from_shape((rows, y.len() / rows.max(1)), y.as_slice()?).ok();
        Ok(Self(targets.and_then(|targets| graph.clone().with_targets(targets).ok()).unwrap_or(graph)))
    }

    fn with_fields(&self, fields: BTreeMap<String, Values>) -> PyResult<Self> {
        unstable::with_arrays(&self.0, arrays(&fields)?).map(Self).map_err(to_py_error)
    }

    #[staticmethod]
    fn load(py: Python, source: PathBuf, reading: &Bound<PyDict>) -> PyResult<Self> {
        let options = settings::reading(reading)?;
        detached(py, || unstable::load_or_generate(&source, &options)).map(|(graph, _)| Self(graph))
    }

    fn node_ids(&self, node_type: &str) -> PyResult<Vec<String>> {
        unstable::node_ids(&self.0, node_type).map_err(to_py_error)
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
        unstable::names_of(&self.0).to_string()
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        unstable::metadata(&self.0, key)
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

    fn run<'py>(&self, py: Python<'py>, graph: &Graph) -> PyResult<Vec<(String, Bound<'py, PyArray2<f32>>)>> {
        let outputs = locked(py, &self.0, |session| session.run_all(&graph.0))?;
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
        locked(py, &self.0, |session| unstable::output_nodes(session, &graph.0, &batches))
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
