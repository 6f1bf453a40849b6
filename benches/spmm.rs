//! `A X` through wgnn's public calls, beside sprs.
//!
//!     cargo bench --bench spmm

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use wgnn::ndarray::Array2;
use wgnn::sparse::{DenseMatrix, SparseMatrix};
use wgnn::sprs::{CsMat, TriMat};
use wgnn::{Device, Graph, Reduce};

fn matrix() -> CsMat<f32> {
    let graph = Graph::generate("rmat:nodes=65536,edges=1000000,seed=1").unwrap();
    let mut entries = TriMat::new((graph.num_nodes(), graph.num_nodes()));
    graph.edges().into_iter().for_each(|(source, target)| entries.add_triplet(target as usize, source as usize, 0.5));
    entries.to_csr()
}

fn spmm(criterion: &mut Criterion) {
    let a = matrix();
    let devices = [Ok(Device::cpu()), Device::gpu()];
    let mut group = criterion.benchmark_group("spmm");
    group.sample_size(10).throughput(Throughput::Elements(a.nnz() as u64));
    for width in [16, 64] {
        let x = Array2::from_shape_fn((a.cols(), width), |(row, column)| ((row + 3 * column) % 8) as f32);
        group.bench_function(BenchmarkId::new("sprs", width), |bencher| bencher.iter(|| &a * &x));
        for device in devices.iter().flatten() {
            let (resident_a, resident_x) =
                (SparseMatrix::upload(device, a.view()).unwrap(), DenseMatrix::upload(device, &x).unwrap());
            let product = || resident_a.spmm(&resident_x, Reduce::Sum).unwrap();
            // Halves times small whole numbers add exactly, in any order.
            assert_eq!(product().download().unwrap(), &a * &x);
            group.bench_function(BenchmarkId::new(device.name(), width), |bencher| bencher.iter(product));
        }
    }
}

criterion_group!(benches, spmm);
criterion_main!(benches);
