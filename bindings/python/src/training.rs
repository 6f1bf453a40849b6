//! Training, and gradients without it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use numpy::{PyArray2, PyArrayDyn, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use crate::calls::{Shared, detached, locked, locked_resumable};
use crate::model::{Graph, Model};
use crate::{Device, settings};

/// A trainer, whose methods return epochs and reports as JSON.
#[pyclass(frozen)]
pub struct Trainer(Shared<wgnn::Trainer>);

#[pymethods]
impl Trainer {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "each group of keywords has a parser of its own")]
    fn new(
        device: &Device,
        model: &Model,
        graph: &Graph,
        recipe: &Bound<PyDict>,
        optimizer: &Bound<PyDict>,
        schedule: &Bound<PyDict>,
        batches: &Bound<PyDict>,
        options: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let training = settings::training(recipe)?.optimizer(settings::optimizer(optimizer)?);
        let training = training.schedule(settings::schedule(schedule)?);
        let training = training.batches(settings::batches(batches)?).options(settings::options(options)?);
        detached(recipe.py(), || wgnn::Trainer::new(&device.0, &model.0, &graph.0, training))
            .map(|trainer| Self(trainer.into()))
    }

    /// Whether training reads a field of this name, whether or not the model does.
    #[staticmethod]
    fn reads(name: &str, learns_links: bool) -> bool {
        wgnn::Training::reads(name, learns_links)
    }

    fn epoch(&self, py: Python) -> PyResult<String> {
        locked_resumable(py, &self.0, |trainer| Ok(json!(trainer.epoch()?).to_string()))
    }

    fn history(&self, py: Python) -> PyResult<String> {
        locked(py, &self.0, |trainer| Ok(json!(trainer.history()).to_string()))
    }

    fn model(&self, py: Python) -> PyResult<Model> {
        locked(py, &self.0, |trainer| trainer.model()).map(Model)
    }

    fn report(&self, py: Python) -> PyResult<String> {
        locked(py, &self.0, |trainer| Ok(json!(trainer.report()?).to_string()))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<String> {
        locked(py, &self.0, |trainer| Ok(json!(trainer.save(path)?).to_string()))
    }
}

#[pyclass(frozen)]
pub struct Differentiator(Shared<wgnn::Differentiator>);

type Matrix<'py> = Bound<'py, PyArray2<f32>>;
/// The output, and the gradients with respect to the weights and to the inputs.
type Gradients<'py> = (Matrix<'py>, BTreeMap<String, Bound<'py, PyArrayDyn<f32>>>, BTreeMap<String, Matrix<'py>>);

#[pymethods]
impl Differentiator {
    #[new]
    fn new(
        device: &Device,
        model: &Model,
        by_weights: bool,
        inputs: Vec<String>,
        output: Option<&str>,
        options: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let own = wgnn::Differentiator::new(&device.0, &model.0).by_weights(by_weights);
        let own = inputs.iter().map(String::as_str).fold(own, wgnn::Differentiator::by_input);
        Ok(Self(output.into_iter().fold(own, wgnn::Differentiator::output).options(settings::options(options)?).into()))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        graph: &Graph,
        upstream: Option<PyReadonlyArray2<f32>>,
    ) -> PyResult<Gradients<'py>> {
        let upstream = upstream.map(|upstream| upstream.as_array().to_owned());
        let found = locked(py, &self.0, |own| match &upstream {
            Some(upstream) => own.run_weighted(&graph.0, upstream.view()),
            None => own.run(&graph.0),
        })?;
        Ok((
            PyArray2::from_owned_array(py, found.output),
            found.weights.into_iter().map(|(name, own)| (name, PyArrayDyn::from_owned_array(py, own))).collect(),
            found.inputs.into_iter().map(|(name, own)| (name, PyArray2::from_owned_array(py, own))).collect(),
        ))
    }
}
