//! Values beyond a binding, and models beyond a memory limit.

use wgnn::ndarray::Array2;
use wgnn::unstable::{Fault, Size, gpu_of, infer};
use wgnn::{Device, ErrorKind, Graph, Layer, Model, Options, Precision, Reduce, Session, Weights, sparse};

use crate::support::{
    Sandbox, assert_close, fixtures, generated, gpu, gpu_binding, model, npy, on_cpu, read_npy, watched_bytes,
};

fn limited(bytes: u64) -> Options {
    Options::new().memory_limit(bytes)
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn every_layer_is_tiled_and_streamed() {
    let [small, for_clouds] = [(2, 8), (4, 24)].map(|(binding, limit)| (gpu_binding(binding << 10), limit << 10));
    for own in fixtures() {
        let (device, limit) = if own.name.starts_with("ranked") { &for_clouds } else { &small };
        for options in [Options::new(), limited(*limit).reorder(true)] {
            let output = Session::with_options(device, &own.model, options).unwrap().run(&own.graph);
            assert_close(
                &output.unwrap_or_else(|cause| panic!("{}: {cause}", own.name)),
                &own.expected,
                1e-4,
                &own.name,
            );
        }
    }
}

#[test]
fn half_precision_is_tiled_and_streamed() {
    let (device, graph) = (gpu_binding(8 << 10), generated("rmat:nodes=1024,edges=9000", 1));
    for (name, options) in [("gcn", Options::new()), ("gat", Options::new()), ("gat", limited(32 << 10))] {
        let mut session = Session::with_options(&device, &model(name), options.precision(Precision::F16)).unwrap();
        assert_close(&session.run(&graph).unwrap(), &on_cpu(&model(name), &graph), 1e-2, name);
    }
}

#[test]
fn a_row_that_fills_many_blocks_is_joined() {
    let (device, graph) = (gpu_binding(16 << 10), generated("star:nodes=6000", 1));
    for name in ["gcn", "gat", "gin", "sage-options", "max-pool"] {
        for options in [Options::new(), limited(64 << 10)] {
            let output = Session::with_options(&device, &model(name), options).unwrap().run(&graph).unwrap();
            assert_close(&output, &on_cpu(&model(name), &graph), 1e-4, name);
        }
    }
}

#[test]
fn a_limit_is_kept_by_the_allocators_own_count() {
    let (limit, graph) = (1 << 20, generated("uniform:nodes=40000,edges=300000", 1));
    for name in ["gcn", "gat"] {
        let peak = |options: Options| {
            let device = gpu();
            let mut session = Session::with_options(&device, &model(name), options).unwrap();
            let mut run = |graph| assert_close(&session.run(graph).unwrap(), &on_cpu(&model(name), graph), 1e-4, name);
            let small = generated("grid:nodes=900", 1);
            watched_bytes(&device, || [&small, &graph, &small, &graph].into_iter().for_each(&mut run))
        };
        if let (Some(free), Some(held)) = (peak(Options::new()), peak(limited(limit))) {
            assert!(free > 4 * limit && (limit / 2..=limit).contains(&held), "{name}: {free} and {held}");
        }
    }
}

#[test]
fn a_limit_that_is_too_small_names_one_that_does() {
    let (device, graph) = (gpu(), generated("rmat:nodes=64,edges=400", 1));
    let run = |bytes| Session::with_options(&device, &model("gat"), limited(bytes)).unwrap().run(&graph);
    let error = run(100).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    let Size(enough) = error.to_string().rsplit(' ').nth(2).unwrap().parse().unwrap();
    assert_close(&run(enough).unwrap(), &on_cpu(&model("gat"), &graph), 1e-4, "at the limit that was named");
    assert!(run(enough / 2).is_err());
}

#[test]
fn a_fault_at_any_point_of_a_stream_is_an_error_and_the_next_run_is_right() {
    let (model, graph) = (Model::new([Layer::new("LGConv")], Weights::new()).unwrap(), generated("grid:nodes=100", 1));
    let (mut device, answer) = (gpu(), on_cpu(&model, &graph));
    for fault in [Fault::OutOfMemory, Fault::DroppedWork] {
        let mut errors = 0;
        for chances in 0.. {
            let mut session = Session::with_options(&device, &model, limited(12 << 10)).unwrap();
            let gpu = gpu_of(&device, "injecting").unwrap().clone();
            gpu.inject(fault, chances);
            let output = session.run(&graph).inspect_err(|_| errors += 1).or_else(|_| session.run(&graph)).unwrap();
            assert_close(&output, &answer, 1e-5, &format!("{fault:?} after {chances}"));
            if gpu.withdraw() {
                assert!(infer(&mut session, &graph, 0).unwrap().streamed.unwrap().blocks > 1);
                break;
            }
            device = session.device().clone();
        }
        assert!(errors >= 5, "{fault:?} was an error only {errors} times");
    }
}

#[test]
fn the_sparse_calls_are_tiled() {
    let (graph, wave) = (Graph::generate("rmat:nodes=512,edges=6000").unwrap(), |at: usize| (at as f32).sin());
    let mut entries = wgnn::sprs::TriMat::new((512, 512));
    for (at, (source, target)) in graph.edges().into_iter().enumerate() {
        entries.add_triplet(target as usize, source as usize, wave(at));
    }
    let (a, x) = (entries.to_csr::<usize>(), Array2::from_shape_fn((512, 9), |(row, column)| wave(row * 9 + column)));
    let column =
        |matrix: wgnn::sprs::CsMat<f32>| Array2::from_shape_vec((matrix.nnz(), 1), matrix.data().to_vec()).unwrap();
    let [tiled, plain] = [gpu_binding(4 << 10), Device::reference()].map(|device| {
        [
            sparse::spmm(&device, a.view(), &x, Reduce::Mean).unwrap(),
            column(sparse::sddmm(&device, a.view(), &x, &x).unwrap()),
            column(sparse::edge_softmax(&device, a.view()).unwrap()),
        ]
    });
    tiled.iter().zip(&plain).for_each(|(tiled, plain)| assert_close(tiled, plain, 1e-4, "tiled"));
}

#[test]
fn the_command_streams_from_mapped_files_and_shows_the_overlap() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy(&[2500, 6], &Vec::from_iter((0..15_000).map(|at| (at as f32).sin()))));
    sandbox.write("scratch/mine", "");
    let run = "--device gpu --model gat.safetensors --graph grid:nodes=2500 --features x.npy";
    sandbox.text(&format!("infer {run} --output whole.npy"));
    let limited = format!("{run} --memory-limit 96KiB");
    let summary = sandbox.json(&format!("infer {limited} --offload-dir scratch --output streamed.npy"));
    assert!(summary["peak_bytes"].as_u64().unwrap() <= 96 << 10 && summary["streamed"]["blocks"].as_u64().unwrap() > 8);
    let [streamed, whole] = ["streamed.npy", "whole.npy"].map(|name| read_npy(&sandbox.path(name)));
    assert_close(&streamed, &whole, 1e-5, "streamed");
    assert_eq!(sandbox.path("scratch").read_dir().unwrap().count(), 1);
    sandbox.fails(&format!("infer {limited} --offload-dir missing"), 1, &["missing", "cannot keep values"]);
    sandbox.fails(&format!("infer {run} --memory-limit 1KiB"), 2, &["1KiB is too small", "would do"]);

    let shown = sandbox.json(&format!("explain {limited} --freeze frozen.json --trace trace.json"));
    assert!(shown["phases"].as_array().unwrap().iter().all(|phase| phase["overlapped_ms"].as_f64().unwrap() > 0.0));
    assert!(sandbox.read("trace.json").contains("unpack"));
    sandbox.text(&format!("infer {limited} --frozen frozen.json --output frozen.npy"));
    assert_eq!(read_npy(&sandbox.path("frozen.npy")), streamed);
}
