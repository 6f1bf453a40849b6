//! A whole call redoes only what changed, and writes to the caller's arrays.

use wgnn::ndarray::{Array2, ShapeBuilder, s};
use wgnn::unstable::{Fault, automatic, discrete_gpu, gpu_of, infer};
use wgnn::{Batches, ColdPath, Device, ErrorKind, Graph, Layer, Model, Options, Session, Weights};

use crate::support::{activity, assert_close, fixtures, generated, gpu, model, on_cpu};

fn wave(rows: usize, width: usize, phase: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, width), |(row, column)| ((row * 3 + column + phase) as f32).sin())
}

/// One whose memory the host maps, if the best adapter allows that, and one whose transfers are staged.
fn adapters() -> [Device; 2] {
    [gpu(), discrete_gpu().unwrap()]
}

fn linear(depth: usize, width: usize) -> Model {
    let weights = Weights::new().with("lin.weight", &(wave(width, depth, 0) / depth as f32));
    Model::new([Layer::linear(depth, width).option("bias", false).named("lin")], weights).unwrap()
}

#[test]
fn a_second_call_uploads_only_the_features_allocates_nothing_and_waits_once() {
    let graph = generated("uniform:nodes=3000,edges=40000", 1);
    let cases = [("gcn", false), ("gat", false), ("gcn", true)];
    for (device, (name, reorders)) in adapters().iter().flat_map(|device| cases.map(|case| (device, case))) {
        let mut session = Session::with_options(device, &model(name), Options::new().reorder(reorders)).unwrap();
        session.run(&graph).unwrap();
        // The same edges, kept and then built anew.
        let rebuilt = Graph::from_edges(3000, graph.edges()).unwrap();
        for (phase, edges) in [&graph, &rebuilt, &rebuilt].into_iter().enumerate() {
            let next = edges.clone().with_features(&wave(3000, 6, phase)).unwrap();
            let expected = on_cpu(&model(name), &next);
            let again = activity(device, || assert_close(&session.run(&next).unwrap(), &expected, 1e-4, name));
            // Rows are padded to eight floats.
            assert_eq!(again.written_bytes, 3000 * 32, "{name}, call {phase}");
            assert_eq!((again.compilations, again.allocations, again.submissions, again.waits), (0, 0, 1, 1), "{name}");
        }
    }
}

#[test]
fn large_inputs_and_outputs_take_one_wait_and_a_dropped_copy_is_noticed() {
    let (model, rows) = (linear(128, 32), 40_000);
    let with = |phase| Graph::from_edges(rows, []).unwrap().with_features(&wave(rows, 128, phase)).unwrap();
    for device in adapters() {
        let (mut session, gpu) = (Session::new(&device, &model).unwrap(), gpu_of(&device, "a test").unwrap());
        session.run(&with(0)).unwrap();
        let expected = on_cpu(&model, &with(1));
        let again = activity(&device, || assert_close(&session.run(&with(1)).unwrap(), &expected, 1e-4, "large"));
        assert_eq!((again.written_bytes, again.allocations, again.waits), (rows as u64 * 512, 0, 1));
        // Staged rows are copied while the next are packed.
        assert_eq!(again.submissions > 1, !gpu.has_unified_memory());
        for earlier in 0..again.submissions as u32 {
            session.run(&with(0)).unwrap();
            gpu.inject(Fault::DroppedWork, earlier);
            assert_eq!(session.run(&with(1)).unwrap_err().kind(), ErrorKind::Device, "submission {earlier}");
            assert_close(&session.run(&with(1)).unwrap(), &expected, 1e-4, "after the drop");
        }
    }
}

#[test]
fn a_failure_at_any_point_of_a_call_with_new_features_leaves_none_of_the_old() {
    let (model, graph) = (model("gcn"), generated("uniform:nodes=300,edges=2000", 1));
    let next = graph.clone().with_features(&wave(300, 6, 0)).unwrap();
    for device in adapters() {
        let (mut session, gpu) = (Session::new(&device, &model).unwrap(), gpu_of(&device, "a test").unwrap());
        for chances in 0.. {
            session.run(&graph).unwrap();
            gpu.inject(Fault::OutOfMemory, chances);
            let outcome = session.run(&next);
            let has_struck = !gpu.withdraw();
            let output = outcome.or_else(|_| session.run(&next)).unwrap();
            assert_close(&output, &on_cpu(&model, &next), 1e-4, "after a failure");
            if !has_struck {
                break;
            }
        }
    }
}

#[test]
fn features_that_were_prepared_and_never_run_do_not_linger() {
    let (model, graph) = (model("gcn"), generated("uniform:nodes=300,edges=2000", 1));
    let x = wave(300, 6, 0);
    let (next, other) = (graph.clone().with_features(&x).unwrap(), generated("uniform:nodes=300,edges=2500", 2));
    for device in adapters() {
        let mut session = Session::new(&device, &model).unwrap();
        for last in [&next, &graph, &other.clone().with_features(&x).unwrap()] {
            session.run(&graph).and_then(|_| session.freeze(&next)).unwrap();
            assert_close(&session.run(last).unwrap(), &on_cpu(&model, last), 1e-4, "prepared");
        }
    }
}

#[test]
fn other_edges_or_edge_fields_of_the_same_size_are_never_taken_for_the_old() {
    for own in fixtures().filter(|own| own.graph.node_types().next().is_none()) {
        let (mut session, mut graph) = (Session::new(&Device::cpu(), &own.model).unwrap(), own.graph.clone());
        session.run(&graph).unwrap();
        for name in ["x", "pos", "edge_weight", "edge_attr", "edge_type", "words"] {
            let Some(mut values) = graph.field(name) else { continue };
            values.invert_axis(wgnn::ndarray::Axis(0));
            graph = graph.with_field(name, &values).unwrap();
            assert_close(
                &session.run(&graph).unwrap(),
                &on_cpu(&own.model, &graph),
                1e-4,
                &format!("{}, {name}", own.name),
            );
        }
    }
    let (model, x) = (model("gcn"), wave(3, 6, 0));
    let mut session = Session::new(&Device::cpu(), &model).unwrap();
    for edges in [[(0, 1), (1, 2)], [(2, 1), (1, 2)], [(2, 1), (1, 0)], [(1, 0), (2, 1)]] {
        let graph = Graph::from_edges(3, edges).unwrap().with_features(&x).unwrap();
        assert_eq!(session.run(&graph).unwrap(), on_cpu(&model, &graph));
    }
}

#[test]
fn an_output_reaches_an_array_of_any_layout_and_nothing_beside_it() {
    let graph = Graph::from_edges(5000, []).unwrap().with_features(&wave(5000, 8, 0)).unwrap();
    for (device, width) in
        adapters().into_iter().chain([Device::cpu()]).flat_map(|own| [4, 7, 32].map(|at| (own.clone(), at)))
    {
        let model = linear(8, width);
        let (mut session, expected) = (
            Session::new(&device, &model).unwrap(),
            Session::new(&Device::reference(), &model).unwrap().run(&graph).unwrap(),
        );
        let (mut by_column, mut wider) = (Array2::zeros((5000, width).f()), Array2::from_elem((5002, width + 1), 9.0));
        let mut taller = Array2::from_elem((5002, width), 9.0);
        for mut view in [by_column.view_mut(), wider.slice_mut(s![1..5001, 1..]), taller.slice_mut(s![1..5001, ..])] {
            session.run_into(&graph, view.view_mut()).unwrap();
            assert_close(&view.to_owned(), &expected, 1e-5, "a view");
            view.fill(9.0);
        }
        assert!(wider.iter().chain(&taller).all(|&value| value == 9.0));
    }
}

#[test]
fn an_output_that_overflows_is_refused_wherever_it_is_written() {
    let mut x = Array2::zeros((9000, 1));
    x[[8123, 0]] = 1e30;
    let graph = Graph::from_edges(9000, []).unwrap().with_features(&x).unwrap();
    for (device, width) in
        adapters().into_iter().chain([Device::cpu()]).flat_map(|own| [3, 16].map(|at| (own.clone(), at)))
    {
        let weights = Weights::new()
            .with("lin.weight", &Array2::from_shape_fn((width, 1), |(at, _)| if at == 2 { 1e30 } else { 1.0 }));
        let model = Model::new([Layer::linear(1, width).option("bias", false).named("lin")], weights).unwrap();
        let error = Session::new(&device, &model).unwrap().run(&graph).unwrap_err();
        assert!(error.to_string().contains("inf at row 8123, column 2"), "{error}");
    }
}

#[test]
fn sparse_and_dense_features_may_follow_each_other() {
    let (model, dense) = (linear(400, 16), wave(1000, 400, 0));
    let sparse = |phase| wave(1000, 400, phase).mapv(|value| if value > 0.998 { value } else { 0.0 });
    let edges = Graph::from_edges(1000, []).unwrap();
    for device in [Device::cpu(), gpu()] {
        let mut session = Session::new(&device, &model).unwrap();
        let bytes = [sparse(0), sparse(1), dense.clone(), sparse(2)].map(|x| {
            let graph = edges.clone().with_features(&x).unwrap();
            session.run(&graph).and_then(|output| session.verify(&graph, output.view())).unwrap();
            infer(&mut session, &graph, 0).unwrap().peak_bytes
        });
        // As compressed rows, the dense features would take twice their size.
        let size = 4 * dense.len() as u64;
        assert!(bytes[1] < size / 2 && bytes[2] < size * if device.is_adapter() { 5 } else { 3 } / 2, "{bytes:?}");
    }
}

#[test]
fn auto_runs_a_small_graph_on_the_cpu_and_says_so_and_gpu_never_does() {
    let (model, small, large) =
        (model("gcn"), generated("grid:nodes=4", 1), generated("uniform:nodes=200000,edges=2000000", 1));
    let device = automatic(gpu());
    let mut session = Session::new(&device, &model).unwrap();
    for turn in 0..2 {
        assert_eq!(session.run(&small).unwrap(), on_cpu(&model, &small));
        assert!(session.device().name() == "cpu" && session.placement().unwrap().contains("a submission to"));
        assert_eq!(activity(&device, || drop(session.run(&small).unwrap())).submissions, 0);
        let asked =
            activity(&device, || assert_close(&session.run(&large).unwrap(), &on_cpu(&model, &large), 1e-4, "large"));
        assert!(asked.submissions > 0 && session.device().is_adapter() && session.placement().is_none());
        // Each side keeps its plan while the other runs.
        assert!(turn == 0 || asked.written_bytes == 0, "{asked:?}");
    }
    let weights = model.state_dict().fold(Weights::new(), |all, (name, tensor)| all.with(name, &(&tensor * 0.5)));
    let mut plain = Session::new(&Device::cpu(), &model).unwrap();
    [&mut session, &mut plain].into_iter().for_each(|own| own.set_weights(weights.clone()).unwrap());
    for graph in [&small, &large] {
        assert_close(&session.run(graph).unwrap(), &plain.run(graph).unwrap(), 1e-4, "new weights");
    }
    let device = gpu();
    let mut session = Session::new(&device, &model).unwrap();
    assert!(activity(&device, || drop(session.run(&small).unwrap())).submissions > 0 && session.placement().is_none());
}

#[test]
fn long_work_is_submitted_in_pieces_and_waited_for_once() {
    let (device, graph) = (gpu(), Graph::from_edges(9000, []).unwrap().with_features(&wave(9000, 256, 0)).unwrap());
    let names = ["a", "b", "c"];
    let weights =
        names.iter().fold(Weights::new(), |all, name| all.with(&format!("{name}.weight"), &(wave(256, 256, 0) / 16.0)));
    let layers =
        names.iter().flat_map(|name| [Layer::linear(256, 256).option("bias", false).named(name), Layer::new("Tanh")]);
    let model = Model::new(layers, weights).unwrap();
    let mut session = Session::new(&device, &model).unwrap();
    session.specialize(&graph).unwrap();
    let asked =
        activity(&device, || assert_close(&session.run(&graph).unwrap(), &on_cpu(&model, &graph), 1e-3, "pieces"));
    // The work is long only at the rate that is assumed of a software adapter.
    let is_software = gpu_of(&device, "a test").unwrap().adapter.is_software();
    assert!(asked.submissions > u64::from(is_software) && asked.waits <= 2, "{asked:?}");
}

#[test]
fn a_card_reads_host_memory_only_for_a_cache_that_wants_it() {
    let (device, model, graph) = (discrete_gpu().unwrap(), model("gcn"), generated("uniform:nodes=300,edges=2000", 1));
    assert!(!gpu_of(&device, "a test").unwrap().reads_host_memory());
    let mut session = Session::new(&device, &model).unwrap();
    let rows = session.run_nodes(&graph, &[0, 1, 2], &Batches::new().cache(1024).cold_path(ColdPath::ZeroCopy));
    match gpu_of(&device, "a test").unwrap().reading_host_memory().unwrap().reads_host_memory() {
        true => assert_close(&rows.unwrap(), &on_cpu(&model, &graph).slice(s![..3, ..]).to_owned(), 1e-4, "cached"),
        false => assert!(rows.unwrap_err().to_string().contains("cannot read host memory")),
    }
}

#[test]
fn a_radius_search_takes_memory_for_the_edges_that_it_finds() {
    let search =
        Layer::new("radius_graph").named("near").inputs(["pos"]).option("r", 0.02).option("max_num_neighbors", 3000);
    let gather = Layer::new("Gather").inputs(["x"]).option("edges", "near").option("side", "source");
    let sum = Layer::new("Scatter").option("edges", "near").option("reduce", "sum");
    let model = Model::new([search, gather, sum], Weights::new()).unwrap();
    let mut random = wgnn::unstable::Random::new(1);
    let mut cloud = |side: f32| {
        let points = Array2::from_shape_simple_fn((3000, 3), || (random.between(0.0, side) * 1024.0).round() / 1024.0);
        Graph::from_edges(3000, [])
            .unwrap()
            .with_features(&wave(3000, 8, 0))
            .unwrap()
            .with_field("pos", &points)
            .unwrap()
    };
    for device in [Device::cpu(), gpu()] {
        let mut session = Session::new(&device, &model).unwrap();
        // The second cloud is denser, and needs more room than the first had.
        for graph in [cloud(0.5), cloud(0.2)] {
            session.run(&graph).and_then(|output| session.verify(&graph, output.view())).unwrap();
            assert!(infer(&mut session, &graph, 0).unwrap().peak_bytes < 4 << 20);
        }
    }
}
