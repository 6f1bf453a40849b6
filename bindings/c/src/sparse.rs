//! The sparse kernels on their own, and the vector operations of iterative methods.

use std::ffi::c_int;

use wgnn::Result;
use wgnn::sparse::{DenseMatrix, SparseMatrix};
use wgnn::sprs::CsMatViewI;

use crate::arguments::{array, bad_input, create_handle, fill, free, give, non_null};
use crate::arrays::matrix;
use crate::device::Device;
use crate::status::{Status, call};

/// How the terms of a row are combined. An empty row gives zeros under each.
#[repr(C)]
#[allow(clippy::enum_variant_names, dead_code, reason = "C has one namespace, and passes these as numbers")]
pub enum Reduce {
    WgnnReduceSum = 0,
    WgnnReduceMean = 1,
    WgnnReduceMax = 2,
    WgnnReduceMin = 3,
}

/// A norm of all of a matrix's values, taken as one vector.
#[repr(C)]
#[allow(clippy::enum_variant_names, dead_code, reason = "C has one namespace, and passes these as numbers")]
pub enum Norm {
    WgnnNormL1 = 0,
    WgnnNormL2 = 1,
    WgnnNormMax = 2,
}

fn one_of<T: Copy>(choices: &[T], number: c_int, name: &str) -> Result<T> {
    let found = usize::try_from(number).ok().and_then(|at| choices.get(at).copied());
    found.ok_or_else(|| bad_input(format!("{name}: expected a wgnn_{name}, found {number}")))
}

fn expect_count(count: usize, expected: usize) -> Result<()> {
    (count == expected)
        .then_some(())
        .ok_or_else(|| bad_input(format!("count: expected {expected} values, found {count}")))
}

/// A dense matrix on a device.
pub struct Dense(DenseMatrix);

/// Copies `rows` × `columns` finite values to `device`. If `values` is NULL, the matrix is zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_new(
    device: Option<&Device>,
    values: *const f32,
    rows: usize,
    columns: usize,
    out: *mut *mut Dense,
) -> Status {
    unsafe {
        create_handle(out, || match &non_null(device, "device")?.0 {
            device if values.is_null() => DenseMatrix::zeros(device, rows, columns).map(Dense),
            device => DenseMatrix::upload(device, matrix(values, (rows, columns), 0, "values")?).map(Dense),
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_shape(dense: Option<&Dense>, rows: *mut usize, columns: *mut usize) -> Status {
    call(|| {
        let shape = non_null(dense, "dense")?.0.shape();
        unsafe { fill(rows, &[shape.0], "rows").and_then(|()| fill(columns, &[shape.1], "columns")) }
    })
}

/// Copies the matrix to `values`. `count` must equal its rows times its columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_read(dense: Option<&Dense>, values: *mut f32, count: usize) -> Status {
    call(|| {
        let all = Vec::from_iter(non_null(dense, "dense")?.0.download()?);
        expect_count(count, all.len()).and_then(|()| unsafe { fill(values, &all, "values") })
    })
}

/// Sets `y` to `own` × `y` + `factor` × `x`, on the device. If `x` is NULL, it only scales `y`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_scale_and_add(y: *mut Dense, own: f32, factor: f32, x: *const Dense) -> Status {
    // `x` is cloned first, since it may be `y`.
    call(|| match (unsafe { x.as_ref() }.map(|x| x.0.clone()), non_null(unsafe { y.as_mut() }, "y")?) {
        (Some(x), y) => y.0.scale_and_add(own, factor, &x),
        (None, y) => y.0.scale(own),
    })
}

/// Sets `*result` to the sum of the products of the values of `x` and `y`, which have one shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_dot(x: Option<&Dense>, y: Option<&Dense>, result: *mut f64) -> Status {
    unsafe { give(result, "result", || non_null(x, "x")?.0.dot(&non_null(y, "y")?.0)) }
}

/// Sets `*result` to a norm of `x`. `norm` is a `wgnn_norm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_norm(x: Option<&Dense>, norm: c_int, result: *mut f64) -> Status {
    use wgnn::sparse::Norm::{L1, L2, Max};
    unsafe { give(result, "result", || non_null(x, "x")?.0.norm(one_of(&[L1, L2, Max], norm, "norm")?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_dense_free(dense: *mut Dense) {
    unsafe { free(dense) }
}

/// A sparse matrix on a device. It never changes.
pub struct Sparse(SparseMatrix);

/// Copies a matrix in compressed rows to `device`. `offsets` has `rows` + 1 entries and ascends from 0, and the
/// `indices` of each row ascend.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_new(
    device: Option<&Device>,
    rows: usize,
    columns: usize,
    offsets: *const u32,
    indices: *const u32,
    values: *const f32,
    out: *mut *mut Sparse,
) -> Status {
    unsafe {
        create_handle(out, || {
            let offsets = array(offsets, rows.saturating_add(1), "offsets")?;
            if offsets[0] != 0 {
                return Err(bad_input(format!("offsets: expected 0 first, found {}", offsets[0])));
            }
            let count = offsets[rows] as usize;
            let (indices, values) = (array(indices, count, "indices")?, array(values, count, "values")?);
            let view = CsMatViewI::try_new((rows, columns), offsets, indices, values)
                .map_err(|(.., cause)| bad_input(format!("the sparse matrix is malformed: {cause}")))?;
            SparseMatrix::upload(&non_null(device, "device")?.0, view).map(Sparse)
        })
    }
}

/// Sets the matrix's rows and columns, and the number of its stored entries.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_shape(
    sparse: Option<&Sparse>,
    rows: *mut usize,
    columns: *mut usize,
    entries: *mut usize,
) -> Status {
    call(|| {
        let own = &non_null(sparse, "sparse")?.0;
        let sizes =
            [(rows, own.shape().0, "rows"), (columns, own.shape().1, "columns"), (entries, own.nnz(), "entries")];
        sizes.into_iter().try_for_each(|(pointer, size, name)| unsafe { fill(pointer, &[size], name) })
    })
}

/// Copies the values of the `count` stored entries to `values`, row by row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_read_values(sparse: Option<&Sparse>, values: *mut f32, count: usize) -> Status {
    call(|| {
        let rows = non_null(sparse, "sparse")?.0.download()?;
        expect_count(count, rows.nnz()).and_then(|()| unsafe { fill(values, rows.data(), "values") })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_transpose(sparse: Option<&Sparse>, out: *mut *mut Sparse) -> Status {
    unsafe { create_handle(out, || non_null(sparse, "sparse")?.0.transpose().map(Sparse)) }
}

/// Sets `y`, which has the product's shape, to the matrix product `a` `x`. `reduce` is a `wgnn_reduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_spmm(a: Option<&Sparse>, x: *const Dense, reduce: c_int, y: *mut Dense) -> Status {
    use wgnn::Reduce::{Max, Mean, Min, Sum};
    call(|| {
        // `x` is cloned first, since it may be `y`.
        let (x, reduce) =
            (non_null(unsafe { x.as_ref() }, "x")?.0.clone(), one_of(&[Sum, Mean, Max, Min], reduce, "reduce")?);
        non_null(a, "a")?.0.spmm_into(&x, reduce, &mut non_null(unsafe { y.as_mut() }, "y")?.0)
    })
}

/// Creates the matrix with the entries of `pattern`, and the values that `left` times the transpose of `right` has there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_sddmm(
    pattern: Option<&Sparse>,
    left: Option<&Dense>,
    right: Option<&Dense>,
    out: *mut *mut Sparse,
) -> Status {
    let work = || non_null(pattern, "pattern")?.0.sddmm(&non_null(left, "left")?.0, &non_null(right, "right")?.0);
    unsafe { create_handle(out, || work().map(Sparse)) }
}

/// Creates the matrix with the softmax of each row's stored entries. A score of minus infinity masks its entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_edge_softmax(scores: Option<&Sparse>, out: *mut *mut Sparse) -> Status {
    unsafe { create_handle(out, || non_null(scores, "scores")?.0.edge_softmax().map(Sparse)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_sparse_free(sparse: *mut Sparse) {
    unsafe { free(sparse) }
}
