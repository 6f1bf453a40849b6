//! The passes that `wgnn.compile` runs.

use std::collections::BTreeMap;

use numpy::{PyArray2, PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wgnn::Variable;

use crate::calls::{Shared, locked, to_py_error};
use crate::model::{Graph, Model, Values};
use crate::openmp::OpenMp;
use crate::{Device, settings};

/// In Python a variable is its place in the list that `variables` holds. Upstreams come after those.
#[pyclass(frozen)]
pub struct Autograd {
    inner: Shared<wgnn::Autograd>,
    /// The weights that each call sets.
    weights: Vec<String>,
    variables: Vec<Variable>,
}

#[pyclass(frozen)]
pub struct Tape(wgnn::Tape);

type Array<'py> = Bound<'py, PyArrayDyn<f32>>;
/// The outputs by name, the next statistics, and the tape.
type Forward<'py> = (Vec<(String, Bound<'py, PyArray2<f32>>)>, Vec<(String, Array<'py>)>, Tape);

impl Autograd {
    fn variable(&self, place: usize) -> Variable {
        self.variables.get(place).cloned().unwrap_or_else(|| Variable::Upstream(place - self.variables.len()))
    }
}

#[pymethods]
impl Autograd {
    /// The variables are the `weights`, and then the `inputs`.
    #[new]
    fn new(
        device: &Device,
        model: &Model,
        weights: Vec<String>,
        inputs: Vec<String>,
        options: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let inner = wgnn::Autograd::new(&device.0, &model.0, settings::options(options)?).map_err(to_py_error)?;
        let variables = weights.iter().cloned().map(Variable::Weight).chain(inputs.into_iter().map(Variable::Input));
        Ok(Self { inner: inner.into(), variables: variables.collect(), weights })
    }

    /// As `Graph(fields, earlier)`.
    #[staticmethod]
    fn graph(fields: BTreeMap<String, Values>, earlier: Option<&Graph>, threads: OpenMp) -> PyResult<Graph> {
        threads.lend(|| Graph::new(fields, earlier))
    }

    fn forward<'py>(
        &self,
        py: Python<'py>,
        graph: &Graph,
        weights: Vec<PyReadonlyArrayDyn<f32>>,
        seed: Option<u64>,
        wanted: Vec<usize>,
        threads: OpenMp,
    ) -> PyResult<Forward<'py>> {
        let weights = Vec::from_iter(weights.iter().map(PyReadonlyArrayDyn::as_array));
        let found = locked(py, &self.inner, |own| {
            self.weights.iter().zip(weights).try_for_each(|(name, values)| own.set_weight(name, values))?;
            threads.lend(|| own.forward(&graph.0, seed, wanted.into_iter().map(|place| self.variable(place))))
        })?;
        Ok((
            found.outputs.into_iter().map(|(name, own)| (name, PyArray2::from_owned_array(py, own))).collect(),
            found.statistics.into_iter().map(|(name, own)| (name, PyArrayDyn::from_owned_array(py, own))).collect(),
            Tape(found.tape),
        ))
    }

    /// Returns an entry for each variable, and then for `outputs` upstreams.
    fn backward<'py>(
        &self,
        py: Python<'py>,
        tape: &Tape,
        given: BTreeMap<usize, PyReadonlyArrayDyn<f32>>,
        outputs: usize,
        threads: OpenMp,
    ) -> PyResult<Vec<Option<Array<'py>>>> {
        let given = given.iter().map(|(&place, own)| (self.variable(place), own.as_array())).collect();
        let mut found = locked(py, &self.inner, |own| threads.lend(|| own.backward(&tape.0, &given)))?;
        let found = (0..self.variables.len() + outputs).map(|place| found.remove(&self.variable(place)));
        Ok(found.map(|own| own.map(|own| PyArrayDyn::from_owned_array(py, own))).collect())
    }
}
