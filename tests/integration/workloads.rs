//! What `bench` times and records, and which of its results `report` and `compare` put side by side.

use serde_json::{Value, json};

use crate::support::Sandbox;

const SMALL: &str = "bench --device cpu --op spmm --width 8 --graph grid:nodes=400";

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_rectangular_matrix_keeps_its_shape() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.mtx", "%%MatrixMarket matrix coordinate real general\n3 40 3\n1 40 .5\n2 1 -2\n3 7 1\n");
    let run = sandbox.json("bench --device cpu --op spmm --width 8 --graph wide.mtx");
    let result = &run["results"][0];
    assert!(result["rows"] == 40 && result["columns"] == 3 && result["edges"] == 3, "{result}");
    let turned = sandbox.json("bench --device cpu --op spmm --width 8 --graph wide.mtx --transpose");
    assert!(turned["results"][0]["rows"] == 3 && turned["results"][0]["columns"] == 40, "{turned}");
    let types = &sandbox.json("inspect wide.mtx --node-types user,item")["node_types"];
    assert_eq!(*types, serde_json::json!({"item": 40, "user": 3}));

    // The same run with one setting changed is another row of a report.
    let rows_beside = |key: &str, value: u32| {
        let mut other = run.clone();
        other["results"][0][key] = value.into();
        sandbox.write("a.json", run.to_string());
        sandbox.write("b.json", other.to_string());
        sandbox.text("report a.json b.json --output report.html");
        sandbox.read("report.html").matches("<div class=\"chart\">").count()
    };
    assert_eq!(result["k"], 0);
    assert_eq!(
        [("tuned_ms", 9), ("k", 4), ("columns", 4), ("graph_checksum", 1)].map(|(key, value)| rows_beside(key, value)),
        [1, 2, 2, 2]
    );
}

/// A run whose rounds took these times.
fn with_rounds(run: &Value, rounds: &[f64]) -> String {
    let mut run = run.clone();
    run["results"][0]["samples"] = rounds.iter().map(|ms| json!([ms])).collect();
    run["results"][0]["tuned_ms"] = wgnn::unstable::median(rounds).into();
    run.to_string()
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn compare_fails_only_beyond_the_threshold_and_the_noise() {
    let sandbox = Sandbox::new();
    let run = sandbox.json(SMALL);
    sandbox.write("old.json", with_rounds(&run, &[9.9, 10.0, 10.1]));
    for (rounds, outcome) in [
        ([10.7, 10.8, 10.9], "same"),
        ([8.0, 13.0, 18.0], "unclear"),
        ([4.9, 5.0, 5.1], "faster"),
        ([12.9, 13.0, 13.1], "slower"),
    ] {
        sandbox.write("new.json", with_rounds(&run, &rounds));
        let output = sandbox.command("compare old.json new.json --json").output().unwrap();
        let row = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["comparisons"][0]["rows"][0];
        assert_eq!((&row["outcome"], output.status.code()), (&json!(outcome), Some((outcome == "slower").into())));
        approx::assert_relative_eq!(row["ratio"]["value"].as_f64().unwrap(), rounds[1] / 10.0);
    }
    assert!(sandbox.text("compare old.json new.json --threshold 40%").contains("1.30×"));
    assert_eq!(sandbox.command("compare old.json new.json --threshold 10").output().unwrap().status.code(), Some(2));
    sandbox.write("other.json", sandbox.json(&SMALL.replace("400", "900")).to_string());
    sandbox.fails("compare old.json other.json", 2, &["no workload in common"]);
}

#[test]
fn a_run_of_the_first_format_is_compared_by_its_spread() {
    let sandbox = Sandbox::new();
    let (run, mut first) = (sandbox.json(SMALL), json!({"format": 1}));
    let keep = |from: &Value, keys: &str| Value::from_iter(keys.split(' ').map(|key| (key, from[key].clone())));
    first["conditions"] = keep(&run["conditions"], "kind driver checked_shaders host wgnn energy time");
    first["calibration"] = keep(&run["calibration"], "stream_gbs gather_gbs gflops dispatch_ms tick_ms");
    let keys = "op graph width heads depth half rows edges kernel config origin naive_ms tuned_ms spread timestamps \
                predicted_ms limiting_term extrapolating floor_ms effective_gbs bandwidth_share operations least_bytes \
                prepare_ms upload_ms compile_ms joules edges_per_joule";
    (first["device"], first["skipped"], first["results"]) =
        (json!("cpu"), json!([]), json!([keep(&run["results"][0], keys)]));
    sandbox.write("new.json", with_rounds(&run, &[2.0; 3]));
    for (spread, status) in [(0.05, 1), (1.5, 0)] {
        (first["results"][0]["tuned_ms"], first["results"][0]["spread"]) = (json!(1.0), json!(spread));
        sandbox.write("old.json", first.to_string());
        assert_eq!(sandbox.command("compare old.json new.json").output().unwrap().status.code(), Some(status));
    }
    sandbox.text("report old.json new.json --output report.html");
    assert_eq!(sandbox.read("report.html").matches("<div class=\"chart\">").count(), 1);
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn a_model_is_timed_both_ways_on_every_device_and_the_run_records_its_conditions() {
    let sandbox = Sandbox::new();
    let line = "bench --device all --model gcn.safetensors --graph graph.npz --label =a|b --json \
                --output run.json --output run.csv --output run.md";
    let output = sandbox.command(line).env("WGNN_PORTABLE", "1").output().unwrap();
    let all: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(all, serde_json::from_str::<Value>(&sandbox.read("run.json")).unwrap());
    let runs = all["runs"].as_array().unwrap();
    assert!(runs.len() >= 2 && runs.last().unwrap()["device"] == "cpu");
    for run in runs {
        let (conditions, results) = (&run["conditions"], run["results"].as_array().unwrap());
        assert!(
            conditions["switches"]["WGNN_PORTABLE"] == "1" && conditions["cpu"].is_string() && run["label"] == "=a|b"
        );
        assert_eq!(conditions["tuned"].is_number(), run["device"] != "cpu");
        assert_eq!(Vec::from_iter(results.iter().map(|result| &result["mode"])), ["resident", "call"]);
        assert!(
            results
                .iter()
                .all(|own| own["samples"].as_array().unwrap().len() >= 3 && own["model_checksum"].is_number())
        );
    }
    let csv = sandbox.read("run.csv");
    assert!(csv.lines().count() == 1 + 2 * runs.len() && csv.contains("cpu,\"'=a|b\","), "{csv}");
    assert!(sandbox.read("run.md").contains("## =a\\|b: cpu"));
    assert_eq!(sandbox.json("compare run.json run.json")["comparisons"].as_array().unwrap().len(), runs.len());
}

#[test]
fn two_graphs_never_share_a_name_and_empty_columns_are_dropped() {
    let sandbox = Sandbox::new();
    sandbox.write("a/edges.txt", "1 2\n2 0\n0 1\n");
    sandbox.write("b/edges.txt", "1 0\n0 2\n2 1\n1 2\n");
    let graphs = "--graph a/edges.txt --graph b/edges.txt --graph grid:nodes=400 --graph grid:nodes=400,shuffle=1";
    let text = sandbox.text(&format!("bench --device cpu --op spmm --width 8 {graphs}"));
    let name = |line: &str| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).nth(1).unwrap().to_owned();
    let names = std::collections::BTreeSet::from_iter(text.lines().filter(|line| line.starts_with("spmm")).map(name));
    assert!(names.len() == 4 && !text.contains("naive") && !text.contains("edges/J"), "{text}");
}

#[cfg(unix)]
#[test]
#[ignore = "slow; .ci/run runs it"]
fn an_interrupted_suite_prints_what_it_finished_and_no_score() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("bench --device cpu --quick --json --output so-far.json");
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    while !sandbox.path("so-far.json").exists() {
        assert!(child.try_wait().unwrap().is_none(), "it ended before it could be interrupted");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    std::process::Command::new("kill").arg(child.id().to_string()).status().unwrap();
    let output = child.wait_with_output().unwrap();
    let run: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success() && run["interrupted"] == true && run["score"].is_null());
    assert_eq!(run["results"][0]["category"], "sparse");
    sandbox.text("report so-far.json --output report.html");
    assert!(sandbox.read("report.html").contains("was interrupted"));
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn the_quick_suite_opens_and_ends_with_its_scores() {
    let sandbox = Sandbox::new();
    let text = sandbox.text("bench --device cpu --quick --output run.json");
    let (mut run, lines): (Value, Vec<_>) =
        (serde_json::from_str(&sandbox.read("run.json")).unwrap(), text.lines().collect());
    assert!(lines[1].starts_with("Score ") && lines.iter().rposition(|line| *line == lines[1]) > Some(30), "{text}");
    let (scores, score) = (run["scores"].as_array().unwrap(), run["score"].as_f64().unwrap());
    let product: f64 = scores[1..].iter().map(|own| own["value"].as_f64().unwrap()).product();
    approx::assert_relative_eq!(product.powf(0.2), score, max_relative = 2e-3);
    run["score"] = json!(score / 100.0);
    sandbox.write("slow.json", run.to_string());
    assert_eq!(sandbox.command("compare run.json slow.json").output().unwrap().status.code(), Some(1));
    run["suite"]["version"] = json!(0);
    sandbox.write("slow.json", run.to_string());
    assert!(sandbox.text("compare run.json slow.json").contains("do not compare"));
}

#[test]
fn help_lists_only_the_flags_that_a_command_reads_and_the_others_are_still_accepted() {
    let sandbox = Sandbox::new();
    let has = |command: &str, flag: &str| sandbox.text(&format!("{command} --help")).contains(flag);
    assert!(has("infer", "--memory-limit") && has("db verify", "--device") && has("db list", "--db"));
    assert!(
        !has("bench", "--memory-limit")
            && !has("bench", "--labels")
            && !has("report", "--device")
            && !has("db list", "--device")
    );
    for line in ["--device cpu inspect graph.npz", "inspect graph.npz --device cpu"] {
        assert!(sandbox.json(line)["nodes"].is_number());
    }
    assert_eq!(
        sandbox.json("--device reference infer --model gcn.safetensors --graph graph.npz")["device"],
        "reference"
    );
}
