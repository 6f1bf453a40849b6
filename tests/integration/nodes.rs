//! Inference for chosen nodes: exact, sampled, and through a cache of features.

use wgnn::ndarray::{Array2, Axis};
use wgnn::unstable::{Fault, gpu_of};
use wgnn::{Batches, ColdPath, Device, ErrorKind, Graph, Model, Options, Ranking, Session};

use crate::support::{
    Sandbox, activity, assert_close, devices, fixtures, generated, gpu, gpu_binding, model, on_cpu, watched_bytes,
};

fn rows(all: &Array2<f32>, nodes: &[u32]) -> Array2<f32> {
    all.select(Axis(0), &Vec::from_iter(nodes.iter().map(|&node| node as usize)))
}

fn run(device: &Device, model: &Model, graph: &Graph, nodes: &[u32], batches: &Batches) -> Array2<f32> {
    Session::new(device, model).unwrap().run_nodes(graph, nodes, batches).unwrap()
}

fn cold_paths(device: &Device) -> Vec<ColdPath> {
    let can_expose = gpu_of(device, "asking").unwrap().reads_host_memory();
    [Some(ColdPath::Staged), can_expose.then_some(ColdPath::ZeroCopy)].into_iter().flatten().collect()
}

#[test]
fn every_layer_gives_pygs_rows_for_chosen_nodes() {
    let (nodes, mut count) = ([5, 0, 9, 5, 2], 0);
    for (device, batches) in [(Device::cpu(), Batches::new()), (gpu(), Batches::new().cache(256))] {
        for own in fixtures() {
            match Session::new(&device, &own.model).unwrap().run_nodes(&own.graph, &nodes, &batches.clone().size(3)) {
                Ok(output) => assert_close(&output, &rows(&own.expected, &nodes), 1e-4, &own.name),
                Err(cause) if cause.to_string().contains("an output with a row per node") => continue,
                Err(cause) => panic!("{}: {cause}", own.name),
            }
            count += 1;
        }
    }
    assert!(count >= 70, "{count}");
}

#[test]
fn every_layer_runs_on_a_sample_as_the_reference_does() {
    let (nodes, batches) = ([5, 0, 9, 5, 2], Batches::new().size(3).fan_out([2, 2]).seed(3));
    for own in fixtures().filter(|own| !own.name.starts_with("ranked")) {
        let [actual, expected] = [Device::cpu(), Device::reference()].map(|device| {
            let output = Session::new(&device, &own.model).unwrap().run_nodes(&own.graph, &nodes, &batches);
            output.map_err(|cause| assert!(cause.to_string().contains("a row per node"), "{}: {cause}", own.name))
        });
        assert_close(&actual.unwrap_or_default(), &expected.unwrap_or_default(), 1e-4, &own.name);
    }
}

#[test]
fn samples_follow_the_seed_and_a_full_fan_out_is_exact() {
    let (model, graph) = (model("sage"), generated("rmat:nodes=2048,edges=40000", 1));
    let (nodes, sampled) = (Vec::from_iter((0..2048).rev().step_by(9)), Batches::new().size(50).fan_out([3, 3]));
    let [reference, cpu, gpu] = devices().map(|device| run(&device, &model, &graph, &nodes, &sampled));
    [&cpu, &gpu].iter().for_each(|output| assert_close(output, &reference, 1e-4, "the same seed"));
    assert_ne!(run(&Device::cpu(), &model, &graph, &nodes, &sampled.clone().seed(1)), cpu);
    let exact = rows(&on_cpu(&model, &graph), &nodes);
    assert!((&cpu - &exact).iter().any(|difference| difference.abs() > 0.01));
    assert_close(&run(&Device::cpu(), &model, &graph, &nodes, &sampled.fan_out([usize::MAX; 3])), &exact, 1e-4, "all");
}

#[test]
fn a_cache_changes_no_answer_and_counts_what_it_serves() {
    let (model, graph) = (model("sage"), generated("rmat:nodes=4096,edges=60000", 1));
    let (nodes, sampled) = (Vec::from_iter((0..4096).step_by(13)), Batches::new().size(40).fan_out([4, 4]));
    // Small bindings, so that the cache has several shards.
    let (device, expected) = (gpu_binding(24 << 10), run(&Device::cpu(), &model, &graph, &nodes, &sampled));
    let traffic = |batches: Batches| {
        let mut session = Session::new(&device, &model).unwrap();
        assert_close(&session.run_nodes(&graph, &nodes, &batches).unwrap(), &expected, 1e-4, &format!("{batches:?}"));
        session.feature_traffic().unwrap()
    };
    let (none, all) = (traffic(sampled.clone().cache(0)), traffic(sampled.clone().cache(u64::MAX)));
    assert_eq!((none.hits, none.moved_bytes), (0, 32 * none.reads));
    assert_eq!((all.hits, all.moved_bytes, all.cached_rows), (none.reads, 0, 4096));
    for ranking in [Ranking::Degree, Ranking::PageRank, Ranking::SampledCounts] {
        for path in cold_paths(&device) {
            let own = traffic(sampled.clone().cache(32 << 10).ranking(ranking).cold_path(path));
            assert_eq!((own.reads, own.cached_rows, own.cold_path), (none.reads, 1024, path));
            assert!(2 * own.hits > own.reads && own.moved_bytes == 32 * (own.reads - own.hits), "{own:?}");
        }
    }
}

#[test]
fn later_calls_compile_nothing_and_new_features_are_noticed() {
    let (device, model, batches) = (gpu(), model("gat"), Batches::new().cache(4 << 10));
    let mut session = Session::new(&device, &model).unwrap();
    for seed in [1, 2] {
        let graph = generated("grid:nodes=900", seed);
        let all = on_cpu(&model, &graph);
        let mut check = |nodes: &[u32]| {
            assert_close(&session.run_nodes(&graph, nodes, &batches).unwrap(), &rows(&all, nodes), 1e-4, "in turn")
        };
        check(&[]);
        check(&[100, 200, 300]);
        assert_eq!(activity(&device, || check(&[400, 500])).compilations, 0);
    }
}

#[test]
fn a_limit_holds_with_a_cache_and_with_batches_that_must_be_streamed() {
    let (model, graph, limit) = (model("gcn"), generated("uniform:nodes=40000,edges=300000", 1), 1 << 20);
    let (nodes, all) = (Vec::from_iter((0..40_000).step_by(20)), on_cpu(&model, &graph));
    for size in [20, 2000] {
        let (device, batches) = (gpu(), Batches::new().size(size).cache(limit / 2).ranking(Ranking::Degree));
        let mut session = Session::with_options(&device, &model, Options::new().memory_limit(limit)).unwrap();
        let mut run = |batches: Batches| session.run_nodes(&graph, &nodes, &batches.cold_path(ColdPath::Staged));
        let peak = watched_bytes(&device, || {
            assert_close(&run(batches.clone()).unwrap(), &rows(&all, &nodes), 1e-4, "under a limit")
        });
        assert!(peak.is_none_or(|peak| peak <= limit), "{peak:?}");
        assert!(run(batches.cache(limit)).unwrap_err().to_string().contains("2MiB would do"));
    }
}

#[test]
fn a_fault_at_any_point_of_a_cached_run_is_an_error_or_harmless() {
    let (model, graph, nodes) = (model("gcn"), generated("grid:nodes=100", 1), [11, 55, 88]);
    let (device, expected) = (gpu(), rows(&on_cpu(&model, &graph), &nodes));
    for (fault, path) in
        [Fault::OutOfMemory, Fault::DroppedWork].into_iter().zip(cold_paths(&device).into_iter().cycle())
    {
        let (batches, gpu) = (Batches::new().size(2).cache(512).cold_path(path), gpu_of(&device, "injecting").unwrap());
        for chances in 0.. {
            let mut session = Session::new(&device, &model).unwrap();
            gpu.inject(fault, chances);
            let output = session.run_nodes(&graph, &nodes, &batches).or_else(|cause| {
                assert!(matches!(cause.kind(), ErrorKind::OutOfMemory | ErrorKind::Device), "{cause}");
                session.run_nodes(&graph, &nodes, &batches)
            });
            assert_close(&output.unwrap(), &expected, 1e-4, &format!("{fault:?} after {chances}"));
            if gpu.withdraw() {
                assert!(chances > 2);
                break;
            }
        }
    }
}

#[test]
fn the_command_takes_and_gives_the_users_ids() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", "source,target\nann,bo\nbo,=cy\n=cy,ann\nbo,ann\n");
    sandbox.write("x.csv", "id,a,b,c,d,e,f\nbo,1,2,3,4,5,6\nann,0,1,0,1,0,1\n=cy,3,2,1,0,-1,-2\n");
    sandbox.write("chosen.txt", "\u{feff}=cy\r\nann\r\n");
    let run = "infer --device cpu --model gcn.safetensors --graph edges.csv --features x.csv";
    sandbox.text(&format!("{run} --output all.csv"));
    sandbox.text(&format!("{run} --nodes chosen.txt --verify --output some.csv"));
    let (all, some) = (sandbox.read("all.csv"), sandbox.read("some.csv"));
    assert!(some.lines().all(|line| all.lines().any(|other| other == line)), "{all}{some}");
    assert!(some.lines().skip(1).map(|line| line.contains("ann")).eq([false, true]));
    sandbox.fails(&format!("{run} --nodes ann,dee"), 2, &["no node \"dee\""]);
    sandbox.fails(&format!("{run} --nodes ann --batch-size 0"), 2, &["batch size"]);

    let run = "infer --device gpu --model gat.safetensors --graph grid:nodes=400,features=6 --nodes 7,30,99";
    let summary = sandbox.json(&format!("{run} --fan-out 2,all --batch-size 2 --cache 25% --verify"));
    assert_eq!((&summary["batches"], &summary["features"]["cached_rows"]), (&2.into(), &100.into()));
}
