//! `wgnn._native`: a thin shell over the library, for the Python package's own use.

mod autograd;
mod calls;
mod model;
mod openmp;
mod settings;
mod sparse;
mod training;

use std::path::PathBuf;
use std::time::Duration;

use calls::detached;
use model::{Graph, Model, Session};
use pyo3::prelude::*;

#[pyclass(frozen)]
struct Device(wgnn::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python, name: &str, database: Option<PathBuf>) -> PyResult<Self> {
        let device = detached(py, || wgnn::Device::named(name))?;
        Ok(Self(if let Some(folder) = database { device.with_database(folder) } else { device }))
    }

    fn name(&self) -> String {
        self.0.name()
    }

    /// Tunes the operations, and returns the stored entries as JSON. An empty argument takes its default values.
    fn tune(
        &self,
        py: Python,
        ops: Vec<String>,
        widths: Vec<u32>,
        graph: Option<&Graph>,
        budget: Duration,
    ) -> PyResult<String> {
        let ops = Vec::from_iter(ops.iter().map(String::as_str));
        detached(py, || self.0.tune(&ops, &widths, graph.map(|graph| &graph.0), budget))
            .map(|tuned| serde_json::json!(tuned).to_string())
    }
}

/// Returns the JSON that `wgnn adapters --json` prints.
#[pyfunction]
fn adapters(py: Python) -> PyResult<String> {
    detached(py, || Ok(serde_json::json!(wgnn::Device::adapters()).to_string()))
}

#[pyfunction]
fn set_threads(py: Python, count: usize) -> PyResult<()> {
    detached(py, || wgnn::set_threads(count))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    calls::collect_warnings();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Device>()?;
    module.add_class::<Graph>()?;
    module.add_class::<Model>()?;
    module.add_class::<Session>()?;
    module.add_class::<sparse::Sparse>()?;
    module.add_class::<autograd::Autograd>()?;
    module.add_class::<autograd::Tape>()?;
    module.add_class::<training::Differentiator>()?;
    module.add_class::<training::Trainer>()?;
    module.add_function(wrap_pyfunction!(set_threads, module)?)?;
    module.add_function(wrap_pyfunction!(adapters, module)?)
}
