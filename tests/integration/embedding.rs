//! What an application needs: its own device, threads, futures, and failures that it can handle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use wgnn::ndarray::{Array2, array, s};
use wgnn::sparse::DenseMatrix;
use wgnn::unstable::{Fault, gpu_of};
use wgnn::wgpu31::{self, Recorder, Rows, wgpu};
use wgnn::{Device, ErrorKind, Graph, Layer, Model, Options, Session, Weights};
use wgpu::util::DeviceExt;

use crate::support::{
    Sandbox, activity, assert_close, assert_refused, fixture, generated, gpu, graph, model, springs, springs_answer,
};

/// An application, whose handlers note what they hear.
struct App {
    device: wgpu::Device,
    queue: wgpu::Queue,
    heard: Arc<Mutex<Vec<String>>>,
}

impl App {
    fn new() -> Self {
        Self::within(wgpu::Limits::default())
    }

    fn within(required_limits: wgpu::Limits) -> Self {
        static ADAPTER: Mutex<Option<wgpu::Adapter>> = Mutex::new(None);
        let mut adapter = ADAPTER.lock().unwrap();
        let adapter = adapter.get_or_insert_with(|| {
            // wgnn's own instances come first, since some drivers cannot make two at once.
            drop(gpu());
            // Switching DX12's debug layer on would remove the devices that exist.
            let (flags, rest) =
                (wgpu::InstanceFlags::empty(), wgpu::InstanceDescriptor::new_without_display_handle_from_env());
            let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { flags, ..rest });
            pollster::block_on(instance.request_adapter(&Default::default())).unwrap()
        });
        let required_limits = required_limits.or_worse_values_from(&adapter.limits());
        let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let (errors, losses) = (heard.clone(), heard.clone());
        device.on_uncaptured_error(Arc::new(move |cause| errors.lock().unwrap().push(cause.to_string())));
        device.set_device_lost_callback(move |reason, _| losses.lock().unwrap().push(format!("{reason:?}")));
        Self { device, queue, heard }
    }

    fn shared(&self) -> Device {
        wgpu31::device(&self.device, &self.queue).unwrap().with_database(Sandbox::new().path("none"))
    }

    fn buffer(&self, values: &Array2<f32>) -> wgpu::Buffer {
        let (values, usage) =
            (Vec::from_iter(values.iter().copied()), wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC);
        let contents = bytemuck::cast_slice(&values);
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    }

    fn submit<T>(&self, record: impl FnOnce(&mut wgpu::CommandEncoder) -> T) -> T {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let recorded = record(&mut encoder);
        self.queue.submit([encoder.finish()]);
        recorded
    }

    fn read(&self, buffer: &wgpu::Buffer, width: usize) -> Array2<f32> {
        let (size, usage) = (buffer.size(), wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST);
        let copy =
            self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false });
        self.submit(|encoder| encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, size));
        copy.map_async(wgpu::MapMode::Read, .., Result::unwrap);
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..).unwrap());
        Array2::from_shape_vec((values.len() / width, width), values).unwrap()
    }

    fn heard(&self) -> Vec<String> {
        self.heard.lock().unwrap().clone()
    }
}

fn expected(model: &Model, graph: &Graph) -> Array2<f32> {
    Session::new(&Device::reference(), model).unwrap().run(graph).unwrap()
}

#[test]
fn a_session_keeps_within_an_applications_limits_and_leaves_its_handlers_alone() {
    let app = App::within(wgpu::Limits {
        max_compute_invocations_per_workgroup: 64,
        max_compute_workgroup_size_x: 64,
        max_compute_workgroup_storage_size: 4096,
        max_storage_buffer_binding_size: 1 << 18,
        max_buffer_size: 1 << 18,
        ..Default::default()
    });
    let device = app.shared();
    for name in ["gcn", "gat", "rgcn", "pna", "ranked-maxk", "ranked-knn"] {
        let output = Session::new(&device, &model(name)).unwrap().run(&graph()).unwrap();
        assert_close(&output, &expected(&model(name), &graph()), 1e-4, name);
    }
    let large = generated("grid:nodes=40000", 1);
    let output = Session::new(&device, &model("gcn")).unwrap().run(&large).unwrap();
    assert_close(&output, &expected(&model("gcn"), &large), 1e-4, "beyond a buffer");
    assert!(app.heard().is_empty(), "{:?}", app.heard());
    drop(app.device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 1 << 19,
        usage: wgpu::BufferUsages::STORAGE,
        mapped_at_creation: false,
    }));
    assert_eq!(app.heard().len(), 1);

    let small = App::within(wgpu::Limits::downlevel_defaults());
    let error = wgpu31::device(&small.device, &small.queue).unwrap_err().to_string();
    assert!(error.contains("`max_storage_buffers_per_shader_stage` is 4"), "{error}");
    assert!(wgpu31::device(&app.device, &small.queue).unwrap_err().to_string().contains("own queue"));
}

#[test]
fn recorded_models_read_and_write_the_applications_buffers_in_its_order() {
    let (app, typed) = (App::new(), Graph::load(fixture("typed.npz")).unwrap());
    let device = app.shared();
    for (name, graph, fields) in [
        ("gcn-options", graph(), &["x", "edge_weight"][..]),
        ("sparse-features", graph(), &["words"]),
        ("interaction", graph(), &["edge_attr", "x"]),
        ("edge-rows", graph(), &["edge_attr"]),
        ("link-scores", graph(), &["x"]),
        ("mean-pool", graph(), &[]),
        ("typed-hgt", typed, &["x.author"]),
    ] {
        for reorder in [false, true] {
            let (model, expected) = (model(name), expected(&model(name), &graph));
            let values: Vec<_> = fields.iter().map(|field| graph.field(field).unwrap()).collect();
            let buffers: Vec<_> = values.iter().map(|values| app.buffer(values)).collect();
            let inputs: Vec<_> =
                (0..fields.len()).map(|at| (fields[at], Rows::new(&buffers[at], values[at].ncols()))).collect();
            // What the graph holds under those names must not be read.
            let blanked = (0..fields.len())
                .fold(graph.clone(), |graph, at| graph.with_field(fields[at], &(&values[at] * 0.0)).unwrap());
            let output = app.buffer(&Array2::zeros(expected.dim()));
            let mut recorder = Recorder::with_options(&device, &model, Options::new().reorder(reorder)).unwrap();
            let rows = [Rows::new(&output, expected.ncols())];
            app.submit(|encoder| recorder.record(encoder, &blanked, &inputs, &rows)).unwrap().wait().unwrap();
            assert_close(&app.read(&output, expected.ncols()), &expected, 1e-4, name);
        }
    }
    assert!(app.heard().is_empty(), "{:?}", app.heard());
}

#[test]
fn a_recorder_takes_forwards_names_and_computes_only_the_outputs_that_have_buffers() {
    let (app, (model, graph)) = (App::new(), springs());
    let (device, w) = (app.shared(), app.buffer(&graph.field("w").unwrap()));
    let (mut recorder, inputs) = (Recorder::new(&device, &model).unwrap(), [("w", Rows::new(&w, 1))]);
    let shapes = [("energy", 2), ("stress", 1), ("classes", 3)];
    let buffers = shapes.map(|(name, _)| app.buffer(&Array2::zeros(springs_answer(name).dim())));
    let outputs = [0, 1, 2].map(|at| (shapes[at].0, Rows::new(&buffers[at], shapes[at].1)));
    let mut compiled = |outputs: &[(&str, Rows)]| {
        let work = || {
            pollster::block_on(
                app.submit(|encoder| recorder.record(encoder, &graph, &inputs, outputs)).unwrap().wait_async(),
            )
            .unwrap()
        };
        activity(&device, work).compilations
    };
    compiled(&outputs[2..]);
    assert_close(&app.read(&buffers[2], 3), &springs_answer("classes"), 1e-4, "classes alone");
    assert!(compiled(&outputs) > 0, "the first recording had the kernels of the other outputs");
    for ((name, width), buffer) in shapes.iter().zip(&buffers) {
        assert_close(&app.read(buffer, *width), &springs_answer(name), 1e-4, name);
    }
    let mut refused =
        |inputs: &[_], outputs: &[(&str, Rows)]| app.submit(|own| recorder.record(own, &graph, inputs, outputs));
    assert_refused(refused(&inputs, &[("class", outputs[2].1)]), &["no output `class`", "`classes`"]);
    assert_refused(refused(&[("v", inputs[0].1)], &outputs), &["the input `v`", "`w`"]);
}

#[test]
fn dense_matrices_are_copied_from_and_to_the_applications_buffers() {
    let (app, values) = (App::new(), array![[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]]);
    let (device, buffer) = (app.shared(), app.buffer(&values));
    let mut matrix = DenseMatrix::zeros(&device, 2, 3).unwrap();
    let (clone, rows) = (matrix.clone(), Rows::new(&buffer, 3).offset(4).stride(16));
    let mut frame = || {
        matrix.copy_from_buffer(rows).unwrap();
        matrix.scale(2.0).unwrap();
        matrix.copy_to_buffer(rows).unwrap();
    };
    (0..3).for_each(|_| frame());
    assert_eq!(activity(&device, frame).allocations, 0);
    assert_eq!(app.read(&buffer, 4), array![[1.0, 32.0, 48.0, 64.0], [5.0, 96.0, 112.0, 128.0]]);
    assert_eq!(clone.download().unwrap(), Array2::<f32>::zeros((2, 3)));
    assert_refused(matrix.copy_to_buffer(Rows::new(&buffer, 4)), &["expected 3 columns"]);
    assert_refused(DenseMatrix::zeros(&gpu(), 2, 3).unwrap().copy_to_buffer(rows), &["application's own device"]);
    assert!(matrix.copy_from_buffer(Rows::new(&app.buffer(&(values / 0.0)), 3)).is_err() && app.heard().is_empty());
}

#[test]
fn steps_in_one_encoder_overwrite_their_input_and_nothing_between_its_rows() {
    let (app, model) =
        (App::new(), Model::new([Layer::new("LGConv").option("normalize", false)], Weights::new()).unwrap());
    let ring = Graph::from_edges(3, [(0, 1), (1, 2), (2, 0)]).unwrap();
    let mut before = Array2::from_shape_fn((103, 5), |(row, column)| (10 * row + column) as f32);
    let (buffer, mut recorder) = (app.buffer(&before), Recorder::new(&app.shared(), &model).unwrap());
    assert_eq!(recorder.specialize(&ring, &[("x", 3)]).unwrap(), [("_0".to_owned(), (3, 3))]);
    let rows = Rows::new(&buffer, 3).offset(100 * 20 + 4).stride(20);
    let receipts = app.submit(|encoder| {
        let receipts = [(); 2].map(|()| recorder.record(encoder, &ring, &[("x", rows)], &[rows]).unwrap());
        assert!(receipts[0].outcome().is_none());
        receipts
    });
    receipts.into_iter().for_each(|receipt| receipt.wait().unwrap());
    before.slice_mut(s![100.., 1..4]).assign(&array![
        [1011., 1012., 1013.],
        [1021., 1022., 1023.],
        [1001., 1002., 1003.]
    ]);
    assert_eq!(app.read(&buffer, 5), before);
}

#[test]
fn graphs_in_flight_keep_their_own_memory_and_later_frames_ask_for_none() {
    let (app, model) = (App::new(), model("gat"));
    let (device, width) = (app.shared(), expected(&model, &graph()).ncols());
    let mut recorder = Recorder::new(&device, &model).unwrap();
    recorder.specialize(&generated("rmat:nodes=400,edges=9000", 1), &[]).unwrap();
    for frame in 0..4 {
        let graphs = [0, 1, 2].map(|at| generated(&format!("uniform:nodes={},edges=300", 20 + 30 * at + frame), frame));
        let outputs = graphs.each_ref().map(|graph| app.buffer(&Array2::zeros((graph.num_nodes(), width))));
        let asked = activity(&device, || {
            let receipts = app.submit(|encoder| {
                [0, 1, 2].map(|at| recorder.record(encoder, &graphs[at], &[], &[Rows::new(&outputs[at], width)]))
            });
            receipts.into_iter().for_each(|receipt| receipt.unwrap().wait().unwrap());
        });
        assert_eq!((asked.compilations, asked.submissions, asked.allocations > 0), (0, 0, frame == 0));
        for (graph, output) in graphs.iter().zip(&outputs) {
            assert_close(&app.read(output, width), &expected(&model, graph), 1e-4, "a graph in flight");
        }
    }
}

#[test]
fn a_recording_names_what_is_wrong_with_its_buffers_and_their_values() {
    let (app, other) = (App::new(), App::new());
    let square = Layer::new("Expression").option("expression", serde_json::json!(["square", "$0"]));
    let mut recorder = Recorder::new(&app.shared(), &Model::new([square], Weights::new()).unwrap()).unwrap();
    let (pair, good) = (Graph::from_edges(2, []).unwrap(), app.buffer(&array![[1.0], [2.0]]));
    let (foreign, rows) = (other.buffer(&array![[1.0], [2.0]]), Rows::new(&good, 1));
    for (inputs, outputs, part) in [
        (&[("x", rows.offset(4))][..], &[rows][..], "the input `x`: expected a buffer of 12 bytes"),
        (&[("x", rows.offset(2))], &[rows], "multiple of 4"),
        (&[("x", rows.stride(u64::MAX - 3))], &[rows], "expected a buffer of"),
        (&[("x", rows)], &[Rows::new(&good, 2)], "the output `_0`: expected 1 columns, found 2"),
        (&[("x", rows)], &[], "a buffer for each output"),
        (&[("x", rows), ("x", rows)], &[rows], "twice"),
        (&[("x", rows), ("pos", rows)], &[rows], "does not read the input `pos`"),
        (&[("x", Rows::new(&foreign, 1))], &[rows], "Device"),
        (&[], &[rows], "lacks the input `x`"),
    ] {
        let error = app.submit(|encoder| recorder.record(encoder, &pair, inputs, outputs)).unwrap_err();
        assert!(error.to_string().contains(part), "{error}");
    }
    let mut dropped = app.device.create_command_encoder(&Default::default());
    let receipt = recorder.record(&mut dropped, &pair, &[("x", rows)], &[rows]).unwrap();
    drop(dropped);
    assert!(receipt.wait().unwrap_err().to_string().contains("dropped without being submitted"));

    for (value, outcome) in [(f32::NAN, Err(ErrorKind::Input)), (1e30, Err(ErrorKind::Numeric)), (3.0, Ok(()))] {
        let buffer = app.buffer(&array![[1.0], [value]]);
        let rows = Rows::new(&buffer, 1);
        let receipt = app.submit(|encoder| recorder.record(encoder, &pair, &[("x", rows)], &[rows])).unwrap();
        assert_eq!(receipt.wait().map_err(|cause| cause.kind()), outcome);
        assert_eq!(app.read(&buffer, 1)[[1, 0]].is_finite(), outcome.is_ok());
    }
    assert!(app.heard().is_empty(), "{:?}", app.heard());
}

#[test]
fn the_loss_of_an_applications_device_is_an_error_that_it_also_hears_of() {
    let (app, model, graph) = (App::new(), model("gcn"), graph());
    let (device, expected) = (app.shared(), expected(&model, &graph));
    let (mut session, mut recorder) = (Session::new(&device, &model).unwrap(), Recorder::new(&device, &model).unwrap());
    session.run(&graph).unwrap();
    let output = app.buffer(&expected);
    let (rows, mut encoder) =
        ([Rows::new(&output, expected.ncols())], app.device.create_command_encoder(&Default::default()));
    let receipt = recorder.record(&mut encoder, &graph, &[], &rows).unwrap();
    app.device.destroy();
    let outcomes = [
        recorder.record(&mut encoder, &graph, &[], &rows).map(drop),
        receipt.wait(),
        session.run(&graph).map(drop),
        session.run(&graph).map(drop),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.unwrap_err().kind()), [ErrorKind::DeviceLost; 4]);
    let _ = app.device.poll(wgpu::PollType::Poll);
    assert_eq!(app.heard(), ["Destroyed"]);
    assert_close(&Session::new(&App::new().shared(), &model).unwrap().run(&graph).unwrap(), &expected, 1e-4, "anew");
}

#[test]
fn a_fault_at_any_point_is_an_error_of_its_kind_and_the_next_run_is_right() {
    let model = Model::new([Layer::new("LGConv")], Weights::new()).unwrap();
    // They have as many dispatches, so a header that an earlier run left looks the most like a new one.
    let graphs = ["grid:nodes=16,features=6", "grid:nodes=25,features=6", "grid:nodes=140000,features=6"];
    let graphs = graphs.map(|text| Graph::generate(text).unwrap());
    let answers = graphs.each_ref().map(|graph| Session::new(&Device::cpu(), &model).unwrap().run(graph).unwrap());
    for (fault, kind, count) in [
        (Fault::OutOfMemory, ErrorKind::OutOfMemory, 2),
        (Fault::Loss, ErrorKind::DeviceLost, 2),
        (Fault::DroppedWork, ErrorKind::Device, 3),
    ] {
        let (mut session, mut errors) = (Session::new(&gpu(), &model).unwrap(), 0);
        for chances in 0.. {
            session = Session::new(session.device(), &model).unwrap();
            let gpu = gpu_of(session.device(), "injecting").unwrap().clone();
            gpu.inject(fault, chances);
            for (graph, answer) in graphs.iter().zip(&answers).take(count) {
                let output = session.run(graph).unwrap_or_else(|cause| {
                    assert_eq!(cause.kind(), kind, "{cause}");
                    errors += 1;
                    session.run(graph).unwrap()
                });
                assert_close(&output, answer, 1e-5, &format!("{fault:?} after {chances}"));
            }
            if gpu.withdraw() {
                break;
            }
        }
        // The three runs take a submission each, and each that is dropped must be noticed.
        let is_enough = if fault == Fault::DroppedWork { errors == 3 } else { errors >= 5 };
        assert!(is_enough, "{fault:?} was an error {errors} times");
    }
}

#[test]
fn a_dropped_recording_fails_and_all_on_its_device_upload_again() {
    let (app, model, graph) = (App::new(), model("gcn"), graph());
    let (device, expected) = (app.shared(), expected(&model, &graph));
    let (mut recorder, output) = (Recorder::new(&device, &model).unwrap(), app.buffer(&(&expected * 0.0)));
    let mut record = || {
        app.submit(|encoder| recorder.record(encoder, &graph, &[], &[Rows::new(&output, expected.ncols())]).unwrap())
    };
    record().wait().unwrap();
    let mut session = Session::new(&device, &model).unwrap();
    session.run(&graph).unwrap();

    gpu_of(&device, "injecting").unwrap().inject(Fault::DroppedWork, 0);
    let error = record().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Device && error.to_string().contains("dropped work"), "{error}");
    assert!(activity(&device, || record().wait().unwrap()).allocations > 0);
    assert!(
        activity(&device, || assert_close(&session.run(&graph).unwrap(), &expected, 1e-4, "beside it")).allocations > 0
    );
    assert_close(&app.read(&output, expected.ncols()), &expected, 1e-4, "after a drop");
}

#[test]
fn a_dropped_upload_is_an_error_and_one_loss_costs_other_sessions_nothing() {
    let (device, model) = (gpu(), Model::new([Layer::new("global_add_pool")], Weights::new()).unwrap());
    let large = Graph::from_edges(9000, []).unwrap().with_features(&Array2::ones((9000, 1000))).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| Session::new(&device, &model).unwrap());
    let gpu = gpu_of(&device, "injecting").unwrap();
    gpu.inject(Fault::DroppedWork, 0);
    assert!(first.run(&large).unwrap_err().to_string().contains("a transfer did not run"));
    second.run(&graph()).unwrap();
    gpu.inject(Fault::Loss, 0);
    assert_eq!(first.run(&graph()).unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(second.run(&graph()).unwrap(), first.run(&graph()).unwrap());
    let [first, second] = [&first, &second].map(|session| gpu_of(session.device(), "comparing").unwrap());
    assert!(Arc::ptr_eq(first, second));
}

#[test]
fn a_timeout_is_an_error_and_falling_back_is_a_choice_that_is_reported() {
    let (device, model, graph) = (gpu(), model("gat"), generated("uniform:nodes=20000,edges=400000", 1));
    let (hurried, answer) =
        (Options::new().timeout(Duration::ZERO), Session::new(&Device::cpu(), &model).unwrap().run(&graph).unwrap());
    let mut session = Session::with_options(&device, &model, hurried.clone()).unwrap();
    assert_eq!(session.run(&graph).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(session.device().is_adapter() && session.fallback().is_none());
    assert_close(&Session::new(&device, &model).unwrap().run(&graph).unwrap(), &answer, 1e-4, "after a timeout");

    let mut session = Session::with_options(&device, &model, hurried.fall_back_to_cpu(true)).unwrap();
    assert_eq!(session.run(&Graph::from_edges(1, []).unwrap()).unwrap_err().kind(), ErrorKind::Input);
    assert!(session.fallback().is_none());
    assert_eq!(session.run(&graph).unwrap(), answer);
    assert_eq!((session.device().name().as_str(), session.fallback().unwrap().kind()), ("cpu", ErrorKind::Timeout));
}

#[test]
fn threads_share_a_device_with_blocking_calls_and_futures() {
    fn sendable<T: Send>(future: T) -> T {
        future
    }
    let device = pollster::block_on(sendable(Device::named_async("gpu"))).unwrap().with_pipeline_cache(None);
    let model = model("sage");
    std::thread::scope(|threads| {
        for thread in 0..4 {
            let mut session = Session::new(&device, &model).unwrap();
            threads.spawn(move || {
                for call in 0..25 {
                    let graph = generated(&format!("uniform:nodes={},edges=200", 10 + call), thread);
                    let output = match call % 2 {
                        0 => session.run(&graph),
                        _ => pollster::block_on(sendable(session.run_async(&graph))),
                    };
                    session.verify(&graph, output.unwrap().view()).unwrap();
                }
            });
        }
    });
}

#[test]
fn a_future_does_not_block_and_may_be_dropped() {
    let (mut session, large) =
        (Session::new(&gpu(), &model("gat")).unwrap(), generated("uniform:nodes=20000,edges=400000", 1));
    let mut future = Box::pin(session.run_async(&large));
    assert!(future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
    drop(future);
    let outputs = pollster::block_on(session.run_all_async(&graph())).unwrap();
    session.verify(&graph(), outputs[0].1.view()).unwrap();
}

#[test]
fn pipelines_are_kept_on_disk_where_the_back_end_can_and_a_damaged_file_is_replaced() {
    let sandbox = Sandbox::new();
    let run = || {
        let device = gpu().with_pipeline_cache(Some(&sandbox.path("cache")));
        assert_close(
            &Session::new(&device, &model("gcn")).unwrap().run(&graph()).unwrap(),
            &expected(&model("gcn"), &graph()),
            1e-4,
            "gcn",
        );
        device.name().contains(", vulkan")
    };
    let is_vulkan = run();
    let files: Vec<_> =
        sandbox.path("cache").read_dir().into_iter().flatten().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), usize::from(is_vulkan));
    for file in files {
        let mut damaged = std::fs::read(&file).unwrap();
        run();
        *damaged.last_mut().unwrap() ^= 1;
        std::fs::write(&file, &damaged).unwrap();
        run();
        assert_ne!(std::fs::read(&file).unwrap(), damaged);
    }
}
