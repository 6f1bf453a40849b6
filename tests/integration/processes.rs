//! Interrupts, threads that share an adapter, and mapped files that change. Python's tests cover forks.

use std::time::Duration;

use wgnn::{Batches, Device, ErrorKind, Graph, Layer, Model, Options, Session, Strategy, Trainer, Training};
use wgnn::{check_interrupt, interruptible};

use crate::support::{assert_close, devices, generated, gpu, model, on_cpu, several, split_by};

/// Runs `work` as a call that has already been interrupted.
fn interrupted<T>(work: impl FnOnce() -> T) -> T {
    interruptible(
        || true,
        || {
            while check_interrupt().is_ok() {
                std::thread::sleep(Duration::from_millis(5));
            }
            work()
        },
    )
}

#[test]
fn a_session_gives_the_same_answer_after_an_interrupt() {
    let (graph, model) = (generated("uniform:nodes=3000,edges=9000", 1), model("gcn"));
    let expected = on_cpu(&model, &graph);
    let plain = devices().map(|device| (device, Options::new()));
    let others = [(gpu(), Options::new().memory_limit(200 << 10)), (several("cg"), split_by(Strategy::Graph))];
    for (device, options) in plain.into_iter().chain(others) {
        let mut session = Session::with_options(&device, &model, options).unwrap();
        assert_eq!(interrupted(|| session.run(&graph)).unwrap_err().kind(), ErrorKind::Interrupted, "{device:?}");
        assert_close(&session.run(&graph).unwrap(), &expected, 1e-4, &device.name());
    }
}

#[test]
fn training_that_is_interrupted_again_and_again_learns_the_same_weights() {
    let graph = Graph::generate("planted:nodes=150,edges=1000,classes=3,features=8").unwrap();
    let layers = [Layer::sage(8, 8), Layer::new("Dropout"), Layer::sage(8, 3)];
    let model = Model::untrained(layers, &graph, 0).unwrap();
    for device in [Device::cpu(), gpu(), several("cc")] {
        let training = Training::new().epochs(2).batches(Batches::new().size(8).fan_out([3, 3]));
        let [mut whole, mut paused] =
            [(); 2].map(|()| Trainer::new(&device, &model, &graph, training.clone()).unwrap());
        whole.fit().unwrap();
        assert_eq!(interrupted(|| paused.epoch()).unwrap_err().kind(), ErrorKind::Interrupted);
        // Each of these ends after 50 ms, which on an adapter is within an epoch.
        for _ in 0..4 {
            let outcome = interruptible(|| true, || paused.fit());
            assert!(outcome.is_ok() || outcome.unwrap_err().kind() == ErrorKind::Interrupted);
        }
        paused.fit().unwrap();
        let losses = |trainer: &Trainer| Vec::from_iter(trainer.history().iter().map(|epoch| epoch.loss));
        assert_eq!(losses(&paused), losses(&whole), "{device:?}");
        assert!(paused.model().unwrap().state_dict().eq(whole.model().unwrap().state_dict()), "{device:?}");
    }
}

#[test]
fn threads_plan_run_stream_and_drop_on_one_adapter_at_once() {
    let (device, model) = (gpu(), model("gcn"));
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (device, model) = (&device, &model);
            scope.spawn(move || {
                let graph = generated("uniform:nodes=2000,edges=6000", seed);
                let options = if seed % 2 == 0 { Options::new() } else { Options::new().memory_limit(150 << 10) };
                for _ in 0..3 {
                    let output = Session::with_options(device, model, options.clone()).unwrap().run(&graph).unwrap();
                    assert_close(&output, &on_cpu(model, &graph), 1e-4, "a thread");
                }
            });
        }
    });
}

#[cfg(unix)]
#[test]
fn a_mapped_file_that_changes_is_an_error() {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use crate::support::{Sandbox, npy};

    let sandbox = Sandbox::new();
    sandbox.text("convert planted:nodes=2000,edges=8000,classes=2,features=6 g.npz");
    let (path, nodes) = (sandbox.path("x.npy"), Vec::from_iter(1900..2000));
    let load = || {
        sandbox.write("x.npy", npy(&[2000, 6], &[0.5f32; 12_000]));
        // File times are coarse, and a change within the tick of this write would not show in them.
        std::thread::sleep(Duration::from_millis(20));
        // SAFETY: this test breaks the promise on purpose.
        let options = unsafe { wgnn::ReadOptions::new().features(&path).map_features(true) };
        Graph::load_with(sandbox.path("g.npz"), &options).unwrap()
    };
    let changes: [fn(&File); 3] = [
        |file| file.set_len(100).unwrap(),
        |file| file.write_all_at(&[0; 64], 4096).unwrap(),
        |file| {
            let modified = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(&[0; 64], 4096).and_then(|()| file.set_modified(modified)).unwrap()
        },
    ];
    let (adapter, limited) = (gpu(), Options::new().memory_limit(150 << 10));
    for change in changes {
        let graph = load();
        let model = Model::untrained([Layer::sage(6, 2)], &graph, 0).unwrap();
        let training = Training::new().batches(Batches::new().fan_out([3]));
        let mut trainer = Trainer::new(&Device::cpu(), &model, &graph, training).unwrap();
        let mut streamed = Session::with_options(&adapter, &model, limited.clone()).unwrap();
        streamed.run(&graph).unwrap();
        change(&File::options().write(true).open(&path).unwrap());
        let mut fresh = Session::new(&Device::cpu(), &model).unwrap();
        for outcome in [
            streamed.run(&graph).map(drop),
            fresh.run(&graph).map(drop),
            fresh.run_nodes(&graph, &nodes, &Batches::new()).map(drop),
            trainer.epoch().map(drop),
        ] {
            let message = outcome.unwrap_err().to_string();
            assert!(message.contains("x.npy") && message.contains("shortened or rewritten"), "{message}");
        }
    }

    // Another file under the same name leaves the mapped one as it was.
    let graph = load();
    sandbox.write("new.npy", "other bytes");
    std::fs::rename(sandbox.path("new.npy"), &path).unwrap();
    on_cpu(&model("gcn"), &graph);
}

/// A forked child would wait for ever for rayon's global pool, which `process::threads` replaces.
#[test]
fn every_parallel_call_can_run_in_a_forked_child() {
    let mut paths = vec![std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(path) = paths.pop() {
        if let Ok(entries) = path.read_dir() {
            paths.extend(entries.map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("bin")));
        } else if let Ok(text) = std::fs::read_to_string(&path) {
            let is_wrapped = ["threads::parallel(", "threads::join("].iter().any(|call| text.contains(call));
            assert!(!text.contains("rayon::") || is_wrapped || path.ends_with("threads.rs"), "{}", path.display());
        }
    }
}
