//! The sparse kernels on their own, for `sprs` and `ndarray` values.
//!
//! The functions take host values and give host values. [`SparseMatrix`] and [`DenseMatrix`] stay on their device from
//! call to call, so that a loop moves only single numbers. This one finds an eigenvalue by power iteration:
//!
//! ```
//! use wgnn::sparse::{DenseMatrix, Norm, SparseMatrix};
//! use wgnn::{Device, Reduce, ndarray::array, sprs::CsMat};
//!
//! let device = Device::auto()?;
//! let a = SparseMatrix::upload(&device, CsMat::new((2, 2), vec![0, 2, 3], vec![0, 1, 1], vec![1.0, 2.0, 3.0]).view())?;
//! let (mut x, mut y) = (DenseMatrix::upload(&device, &array![[1.0], [10.0]])?, DenseMatrix::zeros(&device, 2, 1)?);
//! for _ in 0..20 {
//!     a.spmm_into(&x, Reduce::Sum, &mut y)?;
//!     x.scale_and_add(0.0, 1.0 / y.norm(Norm::L2)? as f32, &y)?;
//! }
//! assert!((x.dot(&y)? - 3.0).abs() < 1e-4);
//! # Ok::<(), wgnn::Error>(())
//! ```

mod dense;
mod kernels;
mod matrix;
mod stored;

pub use dense::{DenseMatrix, Norm};
pub use matrix::SparseMatrix;
use ndarray::{Array2, AsArray, Ix2};
use sprs::{CsMat, CsMatViewI, SpIndex};

use crate::device::Device;
use crate::error::Result;
use crate::ir::Reduce;

const ON_ITS_OWN: &str = "a kernel on its own";

/// The matrix product `A X`, with each row's terms combined by `reduce`. An empty row gives zeros.
pub fn spmm<'a, I: SpIndex, P: SpIndex>(
    device: &Device,
    a: CsMatViewI<f32, I, P>,
    x: impl AsArray<'a, f32, Ix2>,
    reduce: Reduce,
) -> Result<Array2<f32>> {
    SparseMatrix::upload(device, a)?.spmm(&DenseMatrix::upload(device, x)?, reduce)?.download()
}

/// `left rightᵀ` at the stored entries of `pattern`, whose own values are not used.
pub fn sddmm<'a, I: SpIndex, P: SpIndex>(
    device: &Device,
    pattern: CsMatViewI<f32, I, P>,
    left: impl AsArray<'a, f32, Ix2>,
    right: impl AsArray<'a, f32, Ix2>,
) -> Result<CsMat<f32>> {
    SparseMatrix::upload(device, pattern)?
        .sddmm(&DenseMatrix::upload(device, left)?, &DenseMatrix::upload(device, right)?)?
        .download()
}

/// The softmax of each row's stored entries.
///
/// A score of minus infinity masks its entry, which gets exactly zero. A row whose entries are all masked has no
/// softmax, and is an error.
pub fn edge_softmax<I: SpIndex, P: SpIndex>(device: &Device, scores: CsMatViewI<f32, I, P>) -> Result<CsMat<f32>> {
    SparseMatrix::upload(device, scores)?.edge_softmax()?.download()
}
