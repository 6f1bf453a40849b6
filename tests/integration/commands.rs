//! Each command's main path, and the JSON keys that scripts rely on.

use serde_json::Value;
use wgnn::Graph;

use crate::support::{Sandbox, assert_close, fixture, graph, read_npy};

#[track_caller]
fn assert_positive(object: &Value, keys: &[&str]) {
    keys.iter().for_each(|key| assert!(object[key].as_f64().is_some_and(|value| value > 0.0), "{key} in {object}"));
}

#[test]
fn the_demo_verifies_on_an_adapter() {
    let sandbox = Sandbox::new();
    let text = sandbox.text("demo --device gpu");
    assert!(["device", "configurations", " ms", "verified"].iter().all(|part| text.contains(part)), "{text}");
    assert!(sandbox.json("demo --device gpu")["accuracy"]["test"].as_f64().unwrap() > 0.9);
    assert!(!sandbox.path("db").exists(), "inference never tunes or calibrates");
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_driver_auto_uses_the_cpu_and_gpu_gives_advice() {
    let sandbox = Sandbox::new();
    let run = |line| {
        sandbox
            .command(line)
            .envs([("WGPU_BACKEND", "vulkan"), ("VK_ICD_FILENAMES", "none"), ("VK_DRIVER_FILES", "none")])
            .output()
            .unwrap()
    };
    assert_eq!(serde_json::from_slice::<Value>(&run("demo --json").stdout).unwrap()["device"], "cpu");
    let refused = run("demo --device gpu");
    assert_eq!(refused.status.code(), Some(1));
    assert!(refused.stdout.is_empty() && String::from_utf8_lossy(&refused.stderr).contains("mesa-vulkan-drivers"));
}

#[test]
fn adapters_are_chosen_by_number_and_auto_never_picks_software() {
    let sandbox = Sandbox::new();
    let first = sandbox.json("adapters")["adapters"][0].clone();
    let device = |name: &str| {
        sandbox.json(&format!("infer --model gcn.safetensors --graph graph.npz --device {name}"))["device"].clone()
    };
    assert!(device("0").as_str().unwrap().starts_with(first["full_name"].as_str().unwrap()));
    assert_eq!(device("0"), device("gpu"));
    assert_eq!(device("auto") == "cpu", first["identity"]["class"] == "software");
}

#[test]
fn infer_writes_the_output_and_takes_separate_features() {
    let sandbox = Sandbox::new();
    let edges: String = graph().edges().iter().map(|(source, target)| format!("{source}\t{target}\n")).collect();
    // GCN gives every node a loop anyway, and this one tells the reader of the isolated last nodes.
    sandbox.write("edges.txt", edges + "47 47\n");
    sandbox.write("x.npy", crate::support::npy(&[48, 6], graph().field("x").unwrap().as_slice().unwrap()));
    let run = sandbox.json("infer --device gpu --model gcn.safetensors --graph edges.txt --features x.npy --output out.npy --verify --repeat 3");
    assert_positive(&run, &["median_ms", "dispatches", "peak_bytes", "difference"]);
    assert_close(&read_npy(&sandbox.path("out.npy")), &read_npy(&fixture("models/gcn.npy")), 1e-4, "infer");
}

#[test]
fn convert_keeps_every_field_and_the_edge_order() {
    let sandbox = Sandbox::new();
    std::fs::copy(fixture("graph.npz"), sandbox.path("weighted.npz")).unwrap();
    sandbox.text("convert weighted.npz copy.npz");
    let (original, copy) = (graph(), Graph::load(sandbox.path("copy.npz")).unwrap());
    assert_eq!(copy.edges(), original.edges());
    ["x", "edge_weight", "edge_attr"]
        .iter()
        .for_each(|name| assert_eq!(copy.field(name).unwrap(), original.field(name).unwrap()));
    std::fs::copy(fixture("models/mean-pool.safetensors"), sandbox.path("pool.safetensors")).unwrap();
    assert_eq!(sandbox.json("infer --model pool.safetensors --graph graph.npz")["shape"], serde_json::json!([4, 30]));
}

#[test]
fn explain_accounts_for_every_dispatch_and_traces_them() {
    let sandbox = Sandbox::new();
    for device in ["gpu", "cpu"] {
        let files = format!("--device {device} --model gat.safetensors --graph rmat:nodes=512,edges=20000,features=6");
        let explanation = sandbox.json(&format!("explain {files} --trace trace.json"));
        let steps = explanation["steps"].as_array().unwrap();
        for step in steps {
            assert_positive(step, &["predicted_ms", "measured_ms", "floor_ms"]);
            assert!(step["terms"][step["limiting_term"].as_str().unwrap()].is_number());
            assert_eq!(step["origin"].is_string() && step["config"].is_object(), device == "gpu");
        }
        let dispatches: usize = steps.iter().map(|step| step["dispatches"].as_array().unwrap().len()).sum();
        assert_eq!(sandbox.json(&format!("infer {files}"))["dispatches"], dispatches);

        let trace: Value = serde_json::from_str(&sandbox.read("trace.json")).unwrap();
        let slices =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X" && event["tid"] == 2);
        let spans: Vec<_> =
            slices.map(|event| (event["ts"].as_f64().unwrap(), event["dur"].as_f64().unwrap())).collect();
        assert_eq!(spans.len(), dispatches);
        assert!(spans.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0 + 1e-3));
        assert!(sandbox.text(&format!("explain {files}")).contains("limited by"));
    }
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn bench_runs_make_a_report_in_which_names_stay_text() {
    let sandbox = Sandbox::new();
    for device in ["gpu", "cpu"] {
        let mut run = sandbox.json(&format!(
            "bench --device {device} --op spmm,gemm --width 7 --graph graph.npz --graph star:nodes=70000"
        ));
        assert_eq!(run["conditions"]["energy"], "not available");
        let results = run["results"].as_array().unwrap();
        results.iter().for_each(|result| {
            assert_positive(
                result,
                &["width", "tuned_ms", "predicted_ms", "floor_ms", "effective_gbs", "bandwidth_share"],
            )
        });
        // The naive kernel would lose part of the star's hub.
        let has_naive: Vec<_> = results.iter().map(|result| result["naive_ms"].is_number()).collect();
        assert_eq!(has_naive, [true, false, true, true].map(|has| has && device == "gpu"));

        let hostile = Value::from("\"'><script>alert(1)</script>");
        for key in ["op", "graph", "kernel", "origin", "limiting_term"] {
            run["results"][0][key] = hostile.clone();
        }
        ["kind", "driver", "host", "wgnn", "energy"].iter().for_each(|key| run["conditions"][key] = hostile.clone());
        run["results"][0]["config"] = serde_json::json!({hostile.as_str().unwrap(): 1});
        (run["skipped"], run["device"]) = (Value::Array(vec![hostile.clone()]), hostile);
        sandbox.write(&format!("{device}.json"), run.to_string());
    }
    sandbox.text("report gpu.json cpu.json --output report.html");
    let page = sandbox.read("report.html");
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("\"'>"));
}
