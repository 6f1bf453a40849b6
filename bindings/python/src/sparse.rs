//! The sparse kernels.

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;
use wgnn::Reduce;
use wgnn::sparse::{DenseMatrix, SparseMatrix};
use wgnn::sprs::CsMatI;

use crate::Device;
use crate::calls::{InputError, detached};

/// A sparse matrix on a device. A sparse result has this matrix's pattern, so only its values are returned.
#[pyclass(frozen)]
pub struct Sparse {
    device: wgnn::Device,
    matrix: SparseMatrix,
}

type Vector<'py, T> = numpy::PyReadonlyArray1<'py, T>;

#[pymethods]
impl Sparse {
    #[new]
    fn new(
        py: Python,
        device: &Device,
        shape: (usize, usize),
        offsets: Vector<u32>,
        columns: Vector<u32>,
        values: Vector<f32>,
    ) -> PyResult<Self> {
        let rows = CsMatI::try_new(shape, offsets.to_vec()?, columns.to_vec()?, values.to_vec()?)
            .map_err(|(.., cause)| InputError::new_err(format!("the sparse matrix is malformed: {cause}")))?;
        Ok(Self { matrix: detached(py, || SparseMatrix::upload(&device.0, rows.view()))?, device: device.0.clone() })
    }

    fn spmm<'py>(
        &self,
        py: Python<'py>,
        x: PyReadonlyArray2<f32>,
        reduce: &str,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let reduce: Reduce = serde_json::from_value(reduce.into())
            .map_err(|_| InputError::new_err(format!("reduce: expected sum, mean, max or min, found `{reduce}`")))?;
        let x = x.as_array().to_owned();
        let product = detached(py, || self.matrix.spmm(&DenseMatrix::upload(&self.device, &x)?, reduce)?.download())?;
        Ok(PyArray2::from_owned_array(py, product))
    }

    fn sddmm<'py>(
        &self,
        py: Python<'py>,
        left: PyReadonlyArray2<f32>,
        right: PyReadonlyArray2<f32>,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let (left, right) = (left.as_array().to_owned(), right.as_array().to_owned());
        let upload = |factor| DenseMatrix::upload(&self.device, factor);
        let sampled = detached(py, || self.matrix.sddmm(&upload(&left)?, &upload(&right)?)?.download())?;
        Ok(PyArray1::from_slice(py, sampled.data()))
    }

    fn edge_softmax<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(PyArray1::from_slice(py, detached(py, || self.matrix.edge_softmax()?.download())?.data()))
    }
}
