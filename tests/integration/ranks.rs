//! Real MPI jobs on this machine: whole graphs and saved parts, ranks that disagree, and ranks that die.

use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use wgnn::ndarray::{Array2, Axis};
use wgnn::{Graph, Layer, Model, Split};

use crate::support::{SPLITS, Sandbox, assert_close, data, fixture, fixtures, layer, read_npy, read_tensors};
use crate::training_support::{communities, layers};

/// A job that takes longer has hung.
const PATIENCE: Duration = Duration::from_secs(240);
const WGNN: &str = env!("CARGO_BIN_EXE_wgnn");
const TRAIN: &str = "train --model start.safetensors --optimizer sgd --momentum 0.9 --lr 0.1 --device cpu";

/// Each part of the job has its number of ranks, a variable for them or none, and their arguments.
fn launch(sandbox: &Sandbox, parts: &[(usize, &str, &str)]) -> Child {
    let mut command = Command::new("mpirun");
    for (at, (ranks, variable, line)) in parts.iter().enumerate() {
        command.args((at > 0).then_some(":")).args(["-n", &ranks.to_string(), "env", "RAYON_NUM_THREADS=1"]);
        command.args(variable.split_terminator(' ')).arg(WGNN).args(line.split(' '));
    }
    let allowed = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    command.envs(allowed.map(|name| (name, "1"))).env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe");
    command.current_dir(sandbox.path("")).envs([("WGNN_DB", "db"), ("WGNN_CACHE", ""), ("WGNN_POWERCAP", "powercap")]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn launcher_is_mpichs() -> bool {
    Command::new("mpirun").arg("--version").output().unwrap().stdout.starts_with(b"HYDRA")
}

fn signal(name: &str, process: &str) {
    assert!(Command::new("kill").args([name, process]).status().unwrap().success());
}

fn finish(job: Child) -> Output {
    let (id, (done, is_done)) = (job.id(), std::sync::mpsc::channel());
    std::thread::spawn(move || done.send(job.wait_with_output().unwrap()));
    is_done.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        signal("-TERM", &id.to_string());
        panic!("the job hangs")
    })
}

#[track_caller]
fn json(sandbox: &Sandbox, ranks: usize, line: &str) -> Value {
    let Output { status, stdout, stderr } = finish(launch(sandbox, &[(ranks, "", &format!("{line} --json"))]));
    assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
    serde_json::from_slice(&stdout).unwrap()
}

#[track_caller]
fn assert_fails(job: Child, cause: &str) {
    let Output { status, stdout, stderr } = finish(job);
    let message = String::from_utf8_lossy(&stderr);
    assert!(!status.success() && message.contains(cause), "{message}");
    assert!(!String::from_utf8_lossy(&stdout).contains("device"));
}

/// The fixtures' graph without its batch and its other lists of edges, which saved parts do not have.
fn plain_graph() -> Graph {
    let full = Graph::load(fixture("graph.npz")).unwrap();
    let with = |graph: Graph, name| graph.with_field(name, &full.field(name).unwrap()).unwrap();
    let bare = Graph::from_edges(full.num_nodes(), full.edges()).unwrap();
    ["x", "pos", "edge_weight", "edge_attr", "edge_type"].into_iter().fold(bare, with)
}

/// The examples to train on are all in few parts.
fn training_sandbox() -> Sandbox {
    let (sandbox, mut graph) = (Sandbox::new(), communities());
    for (split, rest) in [(Split::Train, 0..60), (Split::Validation, 60..300), (Split::Test, 300..600)] {
        graph = graph.with_mask(split, &Vec::from_iter((0..600).map(|node| rest.contains(&node))));
    }
    graph.save(sandbox.path("whole.npz")).unwrap();
    let layers = [Layer::gcn(6, 6), Layer::new("Tanh")].into_iter().chain(layers(3));
    Model::untrained(layers, &graph, 0).unwrap().save(sandbox.path("start.safetensors")).unwrap();
    sandbox
}

#[track_caller]
fn assert_same_weights(sandbox: &Sandbox, names: [&str; 2]) {
    let [actual, expected] = names.map(|name| read_tensors(&sandbox.path(&format!("{name}.safetensors"))));
    assert!(actual.keys().eq(expected.keys()));
    actual
        .values()
        .zip(expected.values())
        .for_each(|(own, other)| approx::assert_abs_diff_eq!(own, other, epsilon = 1e-4));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn ranks_give_pygs_answers_with_every_strategy() {
    let (sandbox, expected) = (Sandbox::new(), read_npy(&fixture("models/gat.npy")));
    let splits = SPLITS.map(|strategy| (4, format!("--device cpu --strategy {strategy}")));
    let others = ["--devices gpu,cpu --strategy graph", "--device cpu"].map(|flags| (2, flags.to_owned()));
    for (ranks, flags) in splits.into_iter().chain(others) {
        let report =
            json(&sandbox, ranks, &format!("infer --model gat.safetensors --graph graph.npz --output out.npy {flags}"));
        assert_close(&read_npy(&sandbox.path("out.npy")), &expected, 1e-4, &flags);
        assert!(report["device"].as_str().unwrap().ends_with("through MPI"));
        assert_eq!(report["team"]["sent_bytes"], report["team"]["predicted_bytes"]);
        std::fs::remove_file(sandbox.path("out.npy")).unwrap();
    }
    // Over loopback, as between machines.
    let line = "infer --model gat.safetensors --graph graph.npz --output out.npy --device cpu --strategy graph";
    assert!(
        finish(launch(&sandbox, &[(2, "OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo", line)])).status.success()
    );
    assert_close(&read_npy(&sandbox.path("out.npy")), &expected, 1e-4, "over TCP");
    let chosen = "infer --model gat.safetensors --graph graph.npz --output out.npy --device cpu --nodes 7,0,21,7,3";
    for flags in ["", " --batch-size 1"] {
        assert_eq!(json(&sandbox, 3, &format!("{chosen}{flags}"))["team"]["strategy"], "data-parallel");
        assert_close(&read_npy(&sandbox.path("out.npy")), &expected.select(Axis(0), &[7, 0, 21, 7, 3]), 1e-4, chosen);
    }
    let report = json(&sandbox, 2, "explain --model gat.safetensors --graph graph.npz --device cpu --strategy graph");
    let predicted = [0, 1].map(|rank| report["strategies"][1]["devices"][rank]["sent_bytes"].as_u64().unwrap());
    assert_eq!(report["counted_bytes"], predicted[0] + predicted[1]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn saved_parts_give_the_whole_graphs_answer_or_are_refused() {
    let (sandbox, graph, mut passed) = (Sandbox::new(), plain_graph(), 0);
    graph.save(sandbox.path("plain.npz")).unwrap();
    sandbox.text("partition --graph plain.npz --parts 3 --method hash --save parts");
    for case in fixtures() {
        let Ok(expected) = wgnn::Session::new(&wgnn::Device::cpu(), &case.model).unwrap().run(&graph) else { continue };
        case.model.save(sandbox.path("case.safetensors")).unwrap();
        let line = "infer --model case.safetensors --graph parts --device cpu --output out.npy";
        let Output { status, stderr, .. } = finish(launch(&sandbox, &[(3, "", line)]));
        if status.success() {
            assert_close(&read_npy(&sandbox.path("out.npy")), &expected, 1e-4, &case.name);
            passed += 1;
        } else {
            let message = String::from_utf8_lossy(&stderr);
            assert!(message.contains("saved parts"), "{}: {message}", case.name);
        }
    }
    assert!(passed >= 25, "{passed}");
    let line = "infer --model gcn.safetensors --graph parts --device cpu";
    assert_fails(launch(&sandbox, &[(2, "", line)]), "3 parts for 2 ranks");
    sandbox.fails(line, 2, &["saved parts", "MPI"]);
    sandbox.text("partition --graph plain.npz --parts 3 --method hash --seed 1 --save others");
    std::fs::copy(sandbox.path("others/part-1.npz"), sandbox.path("parts/part-1.npz")).unwrap();
    assert_fails(launch(&sandbox, &[(3, "", line)]), "part-1.npz: it is not the file");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn ranks_train_as_one_process_does() {
    let sandbox = training_sandbox();
    let line = format!("{TRAIN} --epochs 5 --class-weights 1,3,0.5 --clip-norm 0.5");
    let alone = sandbox.json(&format!("{line} --graph whole.npz --output alone.safetensors"));
    sandbox.text("partition --graph whole.npz --parts 4 --save parts");
    for (ranks, flags) in [(2, "whole.npz --strategy graph"), (4, "whole.npz --strategy hybrid"), (4, "parts")] {
        let report = json(&sandbox, ranks, &format!("{line} --output shared.safetensors --graph {flags}"));
        assert_same_weights(&sandbox, ["shared", "alone"]);
        for pointer in
            ["/test/loss", "/train/examples", "/history/4/loss", "/history/4/validation/loss", "/by_degree/0/loss"]
        {
            let [own, other] = [&report, &alone].map(|report| report.pointer(pointer).unwrap().as_f64().unwrap());
            approx::assert_relative_eq!(own, other, max_relative = 1e-3);
        }
        assert!(sandbox.read("shared.card.md").contains("600 nodes"));
    }
    let model = Model::untrained([Layer::sage(6, 8), Layer::new("ReLU"), Layer::sage(8, 3)], &communities(), 0);
    model.unwrap().save(sandbox.path("start.safetensors")).unwrap();
    let sampled = format!("{TRAIN} --epochs 3 --graph whole.npz --fan-out all,all --batch-size 25");
    let alone = sandbox.json(&format!("{sampled} --output alone.safetensors"));
    let report = json(&sandbox, 2, &format!("{sampled} --output shared.safetensors"));
    assert_same_weights(&sandbox, ["shared", "alone"]);
    assert_eq!(report["history"][2]["validation"]["examples"], alone["history"][2]["validation"]["examples"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn ranks_that_disagree_refuse_to_start() {
    let sandbox = Sandbox::new();
    let line = "infer --model gcn.safetensors --graph graph.npz --device cpu --strategy graph --repeat 1";
    for (variable, other, cause) in [
        ("", line.replace("gcn", "gat"), "disagree on the model"),
        ("", line.replace("graph.npz", "graph.npz --transpose"), "disagree on the graph"),
        ("WGNN_VARIANT=patched", line.to_owned(), "disagree on the version"),
        ("", line.replace("--strategy graph", "--strategy tensor"), "disagree on the settings"),
        ("", line.replace("infer", "explain").replace(" --repeat 1", ""), "disagree on the command"),
        ("", line.replace("graph.npz", "absent.npz"), "absent.npz"),
        ("", line.replace("--repeat 1", "--repeat 2"), "rank"),
    ] {
        assert_fails(launch(&sandbox, &[(1, "", line), (1, variable, &other)]), cause);
    }
    assert_fails(launch(&sandbox, &[(2, "", "adapters")]), "WGNN_MPI=0");
    assert!(finish(launch(&sandbox, &[(2, "WGNN_MPI=0", "inspect --graph graph.npz")])).status.success());
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn saved_parts_of_a_directed_graph_train_as_the_whole_does() {
    let (sandbox, graph) = (Sandbox::new(), plain_graph());
    // Only one part can tell that these are no classes.
    let y = Array2::from_shape_fn((graph.num_nodes(), 1), |(node, _)| if node == 0 { 0.5 } else { (node % 2) as f32 });
    let graph = graph.clone().with_targets(&y).unwrap().with_mask(Split::Train, &vec![true; graph.num_nodes()]);
    graph.save(sandbox.path("whole.npz")).unwrap();
    sandbox.text("partition --graph whole.npz --parts 4 --method hash --save parts");
    let [edge_width, relations] = [graph.field("edge_attr").unwrap().ncols(), 8];
    let layers = [
        Layer::linear(edge_width, 4).named("widened").inputs(["edge_attr"]),
        Layer::new("BatchNorm1d").option("num_features", 4).named("edges"),
        Layer::gat(6, 6).option("edge_dim", 4).named("attended").inputs(["x", "edges"]),
        layer(serde_json::json!({"type": "RGCNConv", "in_channels": 6, "out_channels": 6, "num_relations": relations}))
            .inputs(["attended", "edge_type"]),
        Layer::sage(6, 6).named("averaged"),
        Layer::gcn(6, 1).inputs(["averaged", "edge_weight"]),
    ];
    Model::untrained(layers, &graph, 0).unwrap().save(sandbox.path("start.safetensors")).unwrap();
    let line = TRAIN.replace("0.1", "0.02") + " --epochs 4";
    let alone = sandbox.json(&format!("{line} --graph whole.npz --output alone.safetensors"));
    let report = json(&sandbox, 4, &format!("{line} --graph parts --output shared.safetensors"));
    assert!(report["loss"] == "mean_squared_error" && alone["loss"] == report["loss"]);
    assert_same_weights(&sandbox, ["shared", "alone"]);

    graph.with_field("n_id", &y).unwrap().save(sandbox.path("named.npz")).unwrap();
    sandbox.fails("partition --graph named.npz --parts 2 --save others", 2, &["`n_id`", "rename"]);
}

/// Once the job has saved a checkpoint, the process of its last rank.
fn last_rank(sandbox: &Sandbox, job: &mut Child) -> String {
    let start = Instant::now();
    while !sandbox.path("run.ckpt").exists() {
        assert!(start.elapsed() < PATIENCE && job.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
    let is_it = |process: &String| {
        let (read, folder) =
            (|name: &str| std::fs::read(format!("/proc/{process}/{name}")).unwrap_or_default(), sandbox.path(""));
        let is_here = std::fs::read_link(format!("/proc/{process}/cwd")).ok() == folder.canonicalize().ok();
        is_here && read("environ").split(|&byte| byte == 0).any(|entry| entry == b"IS_LAST=1")
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .find(is_it)
        .unwrap()
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_dead_rank_ends_the_job_which_goes_on_with_fewer() {
    let sandbox = training_sandbox();
    sandbox.text("partition --graph whole.npz --parts 4 --save parts");
    let line =
        TRAIN.replace("0.1", "0.002") + " --output shared.safetensors --checkpoint run.ckpt --checkpoint-every 2";
    let endless = format!("{line} --graph parts --epochs 1000000");
    // A rank that has only stopped is one that no launcher notices.
    for (name, cause) in [("-STOP", "rank 3 has been silent"), ("-KILL", "as it is when a rank dies")] {
        std::fs::remove_file(sandbox.path("run.ckpt")).ok();
        let mut job = launch(&sandbox, &[(3, "WGNN_RANK_TIMEOUT=5", &endless), (1, "IS_LAST=1", &endless)]);
        signal(name, &last_rank(&sandbox, &mut job));
        if name == "-KILL" && launcher_is_mpichs() {
            // It kills the others outright, and says why itself.
            let Output { status, stdout, .. } = finish(job);
            assert!(!status.success() && String::from_utf8_lossy(&stdout).contains("BAD TERMINATION"));
        } else {
            assert_fails(job, cause);
        }
        assert!(!sandbox.path("shared.safetensors").exists());
    }
    let done = json(&sandbox, 2, &format!("{line} --graph whole.npz --strategy graph --epochs 1"))["resumed_epochs"]
        .as_u64()
        .unwrap();
    let report = json(&sandbox, 2, &format!("{line} --graph whole.npz --strategy graph --epochs {}", done + 5));
    assert!(done >= 2 && report["epochs"] == done + 5 && report["resumed_epochs"] == done);
    sandbox.text(&format!(
        "{} --graph whole.npz --output alone.safetensors --epochs {}",
        TRAIN.replace("0.1", "0.002"),
        done + 5
    ));
    assert_same_weights(&sandbox, ["shared", "alone"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn cora_on_four_ranks_keeps_its_accuracy_with_stale_8_bit_halos() {
    let Some(data) = data("Cora on four ranks") else { return };
    let (sandbox, data) = (Sandbox::new(), data.canonicalize().unwrap().display().to_string());
    let line = format!(
        "train --model {data}/cases/trained/cora-gcn/model.json --graph {data}/graphs/cora.npz --weight-decay 5e-4 \
         --output out.safetensors --device cpu"
    );
    let means = |run: &dyn Fn(String) -> Value| {
        let reports = [0, 1, 2, 3, 4].map(|seed| run(format!("{line} --seed {seed}")));
        let mean = |pointer| reports.iter().filter_map(|own| own.pointer(pointer)?.as_f64()).sum::<f64>() / 5.0;
        (100.0 * mean("/test_accuracy"), mean("/team/halo_bytes"))
    };
    let (alone, _) = means(&|line| sandbox.json(&line));
    let (exact, all_bytes) = means(&|line| json(&sandbox, 4, &format!("{line} --strategy graph")));
    let (rough, bytes) = means(&|line| json(&sandbox, 4, &format!("{line} --halo int8 --staleness 1")));
    assert!(alone >= 79.0 && (exact - alone).abs() <= 1.0 && (rough - alone).abs() <= 1.5, "{alone}, {exact}, {rough}");
    assert!(bytes > 0.0 && bytes <= 0.45 * all_bytes, "{bytes} of {all_bytes}");
}
