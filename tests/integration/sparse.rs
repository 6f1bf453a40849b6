//! The kernels as calls on sprs and ndarray values.

use wgnn::ndarray::{Array2, array};
use wgnn::sparse::{self, DenseMatrix, Norm, SparseMatrix};
use wgnn::sprs::{CsMat, CsMatI};
use wgnn::{Device, ErrorKind, Reduce};

use crate::support::{activity, assert_close, assert_refused, devices, gpu, gpu_binding};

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

#[test]
fn vector_operations_match_the_hosts_and_leave_clones_alone() {
    let wave = |phase: usize| Array2::from_shape_fn((700, 3), |(row, at)| ((row * 3 + at + phase) as f32).sin());
    let (a, b) = (wave(0), wave(9));
    let near = |actual: f64, expected: f32| {
        assert!((actual / f64::from(expected) - 1.0).abs() < 1e-4, "{actual} is not {expected}")
    };
    for device in devices().into_iter().chain([gpu_binding(4096)]) {
        let [mut x, y] = [&a, &b].map(|values| DenseMatrix::upload(&device, values).unwrap());
        let first = x.clone();
        for _ in 0..3 {
            x.scale(0.5).unwrap();
            x.add_scaled(-1.0, &y).unwrap();
            x.scale_and_add(2.0, 3.0, &y).unwrap();
        }
        assert_close(&x.download().unwrap(), &(&a + &b * 3.0), 1e-5, &device.name());
        assert_eq!(first.download().unwrap(), a);
        near(first.dot(&y).unwrap(), (&a * &b).sum());
        near(first.norm(Norm::L1).unwrap(), a.abs().sum());
        near(first.norm(Norm::Max).unwrap(), a.abs().fold(0.0, |most, &own| own.max(most)));
        // The squares of the last two are beyond f32.
        for scale in [1.0, 1e-30, 1e30] {
            near(
                DenseMatrix::upload(&device, &(&a * scale)).unwrap().norm(Norm::L2).unwrap(),
                (&a * &a).sum().sqrt() * scale,
            );
        }
        assert_eq!(DenseMatrix::zeros(&device, 0, 2).unwrap().norm(Norm::L2).unwrap(), 0.0);
        assert_refused(x.add_scaled(1.0, &DenseMatrix::zeros(&device, 700, 2).unwrap()), &["700 × 3", "700 × 2"]);
        assert_refused(x.scale(f32::NAN), &["finite"]);
        (0..2).for_each(|_| x.scale(1e30).unwrap());
        assert!(x.norm(Norm::L1).is_err() && x.norm(Norm::Max).is_err() && x.download().is_err());
    }
}

#[test]
fn a_loop_of_products_with_the_transpose_soon_compiles_and_allocates_nothing() {
    let (dense, start) = (matrix().to_dense(), features());
    let expected = (0..6).fold(start.clone(), |x, _| dense.t().dot(&dense.dot(&x)) * 0.125 + x);
    for device in devices() {
        let a = SparseMatrix::upload(&device, matrix().view()).unwrap();
        let transposed = a.transpose().unwrap();
        assert_eq!(transposed.download().unwrap().to_dense(), dense.t());
        let mut x = DenseMatrix::upload(&device, &start).unwrap();
        let [mut y, mut z] = [3, 4].map(|rows| DenseMatrix::zeros(&device, rows, 3).unwrap());
        let mut steps = || {
            for _ in 0..3 {
                a.spmm_into(&x, Reduce::Sum, &mut y).unwrap();
                transposed.spmm_into(&y, Reduce::Sum, &mut z).unwrap();
                x.add_scaled(0.125, &z).unwrap();
                x.norm(Norm::L2).unwrap();
            }
        };
        steps();
        if device.is_adapter() {
            let warm = activity(&device, steps);
            assert_eq!((warm.compilations, warm.allocations), (0, 0));
        } else {
            steps();
        }
        assert_close(&x.download().unwrap(), &expected, 1e-5, &device.name());
        assert_refused(a.spmm_into(&x, Reduce::Sum, &mut z), &["out: expected a 3 × 3 matrix, found 4 × 3"]);
    }
}
