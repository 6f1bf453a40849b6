//! `wgnn train`: what it writes, and how it fails.

use std::process::Stdio;

use serde_json::json;
use wgnn::{Graph, Layer};

use crate::support::{Sandbox, read_tensors};
use crate::training_support::{communities, layers};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    communities().save(sandbox.path("<b>_net.npz")).unwrap();
    sandbox.write("model.json", json!({"format": 1, "layers": serde_json::Value::from_iter(layers(3))}).to_string());
    sandbox
}

const TRAIN: &str = "train --model model.json --graph <b>_net.npz --device cpu";

#[test]
fn the_command_writes_a_model_its_card_and_its_curves() {
    let sandbox = sandbox();
    let summary =
        sandbox.json(&format!("{TRAIN} --output out.safetensors --epochs 40 --lr 0.03 --weight-decay 5e-4 --seed 7"));
    let accuracy = summary["test_accuracy"].as_f64().unwrap();
    assert!(
        (0.9..=1.0).contains(&accuracy)
            && summary["epoch_ms"].as_f64() > Some(0.0)
            && summary["peak_bytes"].as_u64() > Some(0)
    );
    let inferred = sandbox.json("infer --model model.json --weights out.safetensors --graph <b>_net.npz --device cpu");
    assert!(inferred["accuracy"]["all"].as_f64() > Some(0.9));
    let card = sandbox.read("out.card.md");
    let facts = [
        r"\<b\>\_net.npz: 600 nodes",
        "**Seed:** 7",
        "learning rate 0.03",
        "**Energy:** unknown",
        "(out.curves.svg)",
        "by class",
        "| 8-15 |",
    ];
    assert!(
        facts.iter().all(|fact| card.contains(fact)) && card.contains(&format!("{:.1}%", 100.0 * accuracy)),
        "{card}"
    );
    assert!(sandbox.read("out.curves.svg").contains("validation"));
    assert!(
        sandbox
            .text("train --model out.safetensors --graph <b>_net.npz --output same.safetensors --epochs 0 --device cpu")
            .contains("accuracy")
    );

    sandbox.fails(&format!("{TRAIN} --output out.npy"), 2, &["out.npy", ".safetensors"]);
    sandbox.fails(&format!("{TRAIN} --output absent/out.safetensors"), 1, &["absent/out.safetensors"]);
    sandbox.fails(&format!("{TRAIN} --output a.safetensors --checkpoint a.safetensors"), 2, &["named twice"]);
    sandbox.fails(&format!("{TRAIN} --output a.safetensors --momentum 0.9"), 2, &["--optimizer sgd"]);
    sandbox.fails(&format!("{TRAIN} --output a.safetensors --optimizer sgd --lr 1e30"), 1, &["step ", "learning rate"]);
    assert!(!sandbox.path("a.safetensors").exists());
}

#[test]
fn a_recipe_and_a_list_of_graphs_are_given_by_flags() {
    let sandbox = sandbox();
    communities().save(sandbox.path("second.npz")).unwrap();
    let line =
        "train --model model.json --graph <b>_net.npz second.npz --device cpu --output out.safetensors --epochs 5";
    let recipe = "--lr 0.06 --warmup 2 --schedule linear --clip-norm 1 --class-weights 1,2,3 --patience 9";
    let summary = sandbox.json(&format!("{line} {recipe} --monitor accuracy --batch-size 1"));
    for (epoch, rate) in [0.02, 0.04, 0.06, 0.04, 0.02].into_iter().enumerate() {
        approx::assert_relative_eq!(
            summary["history"][epoch]["learning_rate"].as_f64().unwrap(),
            rate,
            epsilon = 1e-12
        );
    }
    let card = sandbox.read("out.card.md");
    let facts =
        ["and 1 more: 1200 nodes", "in 2 graphs", "class weights", "norm of 1", "linear to 0 in 3", "'s accuracy"];
    assert!(facts.iter().all(|fact| card.contains(fact)), "{card}");

    sandbox.fails(&format!("{line} --schedule step"), 2, &["--decay-epochs"]);
    sandbox.fails(&format!("{line} --schedule cosine --gamma 0.5"), 2, &["--gamma"]);
    sandbox.fails(&format!("{line} --positive-weights 2"), 2, &["give `--class-weights`"]);
    sandbox.fails(&format!("{line} --monitor mrr --patience 2"), 2, &["`--monitor`", "no score `mrr`"]);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn the_kernels_of_a_step_are_tuned() {
    let sandbox = sandbox();
    sandbox.write(
        "linear.json",
        json!({"format": 1, "layers": [serde_json::Value::from(Layer::linear(6, 3))]}).to_string(),
    );
    sandbox.text(
        "train --model linear.json --graph <b>_net.npz --device gpu --output out.safetensors --epochs 1 --tune 10m",
    );
    let listed = sandbox.text("db list outer");
    assert!(listed.contains("VECTORS"), "{listed}");
}

/// A limit on the size of files fails a write as a full disk does.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_that_leaves_nothing() {
    let sandbox = sandbox();
    let graph = Graph::generate("rmat:nodes=4096,edges=30000,features=32")
        .unwrap()
        .with_labels(&Vec::from_iter((0..4096).map(|node| node % 2)));
    graph.save(sandbox.path("deep.npz")).unwrap();
    let deep = (0..6).flat_map(|_| [Layer::sage(32, 32), Layer::new("ReLU")]);
    sandbox.write("deep.json", json!({"format": 1, "layers": serde_json::Value::from_iter(deep)}).to_string());
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    let line = "train --model deep.json --graph deep.npz --device gpu --epochs 1 --output";
    let limit = sandbox.json(&format!("{line} whole.safetensors"))["peak_bytes"].as_u64().unwrap() * 2 / 3;
    let own = sandbox.command(&format!("{line} out.safetensors --memory-limit {limit} --offload-dir disk"));
    let output = std::process::Command::new("bash")
        .args(["-c", r#"trap '' XFSZ; ulimit -f 1500; exec "$@""#, "bash"])
        .args([own.get_program()].into_iter().chain(own.get_args()))
        .envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(sandbox.path("."))
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("disk: cannot keep values"), "{message}");
    assert!(sandbox.path("disk").read_dir().unwrap().count() == 0 && !sandbox.path("out.safetensors").exists());
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_the_same_bits() {
    let (sandbox, recipe) = (sandbox(), format!("{TRAIN} --epochs 150 --batch-size 200 --fan-out 4,4"));
    sandbox.text(&format!("{recipe} --output unbroken.safetensors"));
    let line = format!("{recipe} --output resumed.safetensors --checkpoint run --checkpoint-every 1");
    let stored = || std::fs::read(sandbox.path("run")).ok();
    for delay in 0..8 {
        let (before, mut child) = (stored(), sandbox.command(&line).stdout(Stdio::null()).spawn().unwrap());
        while stored() == before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        std::thread::sleep(std::time::Duration::from_micros(700 * delay));
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert!(sandbox.json(&line)["resumed_epochs"].as_u64() >= Some(8));
    let [resumed, unbroken] =
        ["resumed", "unbroken"].map(|name| read_tensors(&sandbox.path(&format!("{name}.safetensors"))));
    assert_eq!(resumed, unbroken);
}
