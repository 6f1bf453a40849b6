//! The kernels as calls on sprs and ndarray values.

use wgnn::ndarray::{Array2, array};
use wgnn::sparse::{self, DenseMatrix, SparseMatrix};
use wgnn::sprs::{CsMat, CsMatI};
use wgnn::{Device, ErrorKind, Reduce};

use crate::support::{assert_close, devices, gpu};

/// Rows 1 and 2 are empty and negative.
fn matrix() -> CsMat<f32> {
    CsMat::new((3, 4), vec![0, 2, 2, 4], vec![0, 3, 1, 2], vec![1.0, 2.0, -1.0, -3.0])
}

fn features() -> Array2<f32> {
    array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 1.0], [0.5, -1.0, 4.0]]
}

#[test]
fn spmm_is_the_matrix_product_under_each_reduction() {
    for device in devices() {
        let product = |reduce| sparse::spmm(&device, matrix().view(), &features(), reduce).unwrap();
        assert_eq!(product(Reduce::Sum), &matrix() * &features());
        assert_eq!(product(Reduce::Mean), &matrix() * &features() / 2.0);
        assert_eq!(product(Reduce::Max), array![[1.0, 2.0, 8.0], [0.0, 0.0, 0.0], [-4.0, -5.0, -3.0]]);
        assert_eq!(product(Reduce::Min), array![[1.0, -2.0, 3.0], [0.0, 0.0, 0.0], [-21.0, -24.0, -6.0]]);
    }
}

#[test]
fn any_storage_order_index_type_and_slice_gives_the_same_product() {
    let (device, expected) = (Device::cpu(), &matrix() * &features());
    let narrow: CsMatI<f32, u16, u32> = matrix().to_csc().to_other_types();
    let by_column = features().t().as_standard_layout().into_owned().reversed_axes();
    assert_eq!(sparse::spmm(&device, narrow.view(), &by_column, Reduce::Sum).unwrap(), expected);
    assert_eq!(
        sparse::spmm(&device, matrix().slice_outer(2..3), &features(), Reduce::Sum).unwrap().row(0),
        expected.row(2)
    );
}

#[test]
fn attention_can_be_chained_without_leaving_the_device() {
    let (queries, keys) = (array![[1.0, 0.0, 0.5], [9.0, 9.0, 9.0], [0.0, -1.0, 0.25]], features());
    let dense = queries.dot(&keys.t());
    let mut expected = Array2::<f32>::zeros((3, 4));
    for (row, (a, b)) in [(0, (0, 3)), (2, (1, 2))] {
        expected[[row, a]] = 1.0 / (1.0 + f32::exp(dense[[row, b]] - dense[[row, a]]));
        expected[[row, b]] = 1.0 - expected[[row, a]];
    }
    for device in devices() {
        let scores = sparse::sddmm(&device, matrix().view(), &queries, &keys).unwrap();
        assert!(scores.nnz() == 4 && scores.iter().all(|(&value, at)| value == dense[at]));
        assert_close(&sparse::edge_softmax(&device, scores.view()).unwrap().to_dense(), &expected, 1e-6, "softmax");

        let [queries, keys] = [&queries, &keys].map(|values| DenseMatrix::upload(&device, values).unwrap());
        let weights = SparseMatrix::upload(&device, matrix().view())
            .unwrap()
            .sddmm(&queries, &keys)
            .unwrap()
            .edge_softmax()
            .unwrap();
        assert_close(
            &weights.spmm(&keys, Reduce::Sum).unwrap().download().unwrap(),
            &expected.dot(&features()),
            1e-6,
            "attention",
        );
    }
}

#[test]
fn empty_matrices_work() {
    for device in devices() {
        let none = CsMat::<f32>::zero((2, 0));
        assert_eq!(
            sparse::spmm(&device, none.view(), &Array2::zeros((0, 3)), Reduce::Max).unwrap(),
            Array2::<f32>::zeros((2, 3))
        );
        assert_eq!(sparse::edge_softmax(&device, none.view()).unwrap(), none);
    }
}

#[test]
fn mismatches_are_errors() {
    let a = SparseMatrix::upload(&Device::cpu(), matrix().view()).unwrap();
    let message = |result: wgnn::Result<DenseMatrix>| {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        error.to_string()
    };
    let short = DenseMatrix::upload(&Device::cpu(), &array![[1.0]]).unwrap();
    assert!(message(a.spmm(&short, Reduce::Sum)).contains("expected 4 rows"));
    assert!(message(a.spmm(&DenseMatrix::upload(&gpu(), &features()).unwrap(), Reduce::Sum)).contains("one device"));
    assert!(message(DenseMatrix::upload(&Device::cpu(), &array![[1.0, f32::NAN]])).contains("row 0, column 1"));
}
