//! The tuner and its database, as users drive them.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wgnn::{Device, FrozenChoices, Graph, Options, Session};

use crate::support::{Sandbox, gpu, graph, model};

const FILES: &str = "--device gpu --model gcn.safetensors --graph graph.npz";
const SMALL: &str = "tune --device gpu --op map --width 8 --graph grid:nodes=400";

fn edit_entries(sandbox: &Sandbox, edit: impl Fn(&mut Value)) {
    let mut file: Value = serde_json::from_str(&sandbox.read(&sandbox.tuning_file())).unwrap();
    file["entries"].as_array_mut().unwrap().iter_mut().for_each(edit);
    sandbox.write(&sandbox.tuning_file(), file.to_string());
}

#[test]
fn a_tuned_model_uses_its_entries_and_they_can_be_audited_and_merged() {
    let sandbox = Sandbox::new();
    let absolute = sandbox.path("graph.npz");
    let tuned =
        sandbox.json(&format!("tune --device gpu --model gcn.safetensors --graph {} --budget 8s", absolute.display()));
    let results = tuned["results"].as_array().unwrap();
    for result in results {
        assert!(result["op"].is_string() && result["config"].is_object() && result["best_ms"].as_f64().unwrap() > 0.0);
        assert!((1..=result["space"].as_u64().unwrap() + 1).contains(&result["trials"].as_u64().unwrap()));
    }
    let origins = sandbox.json(&format!("infer {FILES} --verify"))["origins"].clone();
    for (origin, cut_short) in [("exact_entry", false), ("partial_entry", true)] {
        let entries = results.iter().filter(|result| result["cut_short"] == cut_short).count();
        assert!(origins[origin].as_u64().unwrap_or(0) >= entries as u64, "{origins}");
    }

    let entry = sandbox.json("db show yours spmm")["entries"][0].clone();
    assert_eq!((&entry["graph"], &entry["seed"], &entry["stale"]), (&json!("graph.npz"), &json!(1), &json!(false)));
    assert!(
        entry["conditions"]["driver"].is_string()
            && entry["kernel_hashes"][entry["winner"]["kernel"].as_str().unwrap()].is_string()
    );
    assert_eq!(entry["trials"].as_array().unwrap().iter().filter(|trial| trial["rejected"].is_null()).count(), 1);
    assert!(!sandbox.read(&sandbox.tuning_file()).contains(absolute.parent().unwrap().to_str().unwrap()));

    assert_eq!([(); 2].map(|()| sandbox.json("db merge db --db other")["taken"].clone()), [results.len(), 0]);
    assert_eq!(sandbox.json("db list yours --db other")["entries"].as_array().unwrap().len(), results.len());
    sandbox.fails("db merge db graph.npz --db third", 2, &["graph.npz"]);
    assert!(!sandbox.path("third").exists());

    let spmms = results.iter().filter(|result| result["op"] == "spmm").count();
    assert_eq!(sandbox.json("db remove spmm")["removed"], spmms);
    assert_eq!(sandbox.json("db list yours")["entries"].as_array().unwrap().len(), results.len() - spmms);
    assert_eq!(sandbox.json("db remove shipped")["removed"], 0);
}

#[test]
fn verify_tells_drifted_stale_and_illegal_entries_apart() {
    let sandbox = Sandbox::new();
    sandbox.text(SMALL);
    let status = || sandbox.json("db verify yours --device gpu")["results"][0]["status"].clone();
    edit_entries(&sandbox, |entry| entry["best_ms"] = json!(1e5));
    assert_eq!(status(), "drifted");
    sandbox.text("db verify yours --device gpu --threshold 10%");
    edit_entries(&sandbox, |entry| entry["best_ms"] = json!(1e-7));
    let gated = sandbox.command("db verify yours --device gpu --threshold 10%").output().unwrap();
    assert!(gated.status.code() == Some(1) && String::from_utf8_lossy(&gated.stdout).contains("SLOWER"));
    edit_entries(&sandbox, |entry| {
        for trial in entry["trials"].as_array_mut().unwrap().iter_mut().filter(|trial| !trial["rejected"].is_null()) {
            (trial["samples"], trial["paces"]) = (json!([1e-8]), json!([1.0]));
        }
    });
    assert_eq!(sandbox.text("db show yours").matches("its lower median").count(), 3);
    edit_entries(&sandbox, |entry| entry["kernel_hashes"]["map"] = json!("0"));
    assert_eq!(status(), "stale");
    assert_eq!(sandbox.json("db list yours stale")["entries"].as_array().unwrap().len(), 1);
    edit_entries(&sandbox, |entry| entry["winner"]["config"]["GROUP"] = json!(7));
    assert_eq!(status(), "illegal");
}

#[test]
fn a_damaged_tuning_file_is_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.text(SMALL);
    let name = sandbox.tuning_file();
    sandbox.write(&name, &sandbox.read(&name)[..300]);
    let output = sandbox.command(&format!("infer {FILES} --verify")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && message.starts_with("warning: ") && message.contains(&name[3..]), "{message}");
}

#[test]
fn a_killed_tuner_loses_no_entry_and_resumes() {
    let sandbox = Sandbox::new();
    sandbox.text(SMALL);
    let line = "tune --device gpu --op sddmm --width 16 --graph grid:nodes=400 --exhaustive";
    let mut tuner = sandbox.command(line).stdout(Stdio::null()).spawn().unwrap();
    let journal = || {
        let path = sandbox
            .path("db")
            .read_dir()
            .ok()?
            .flatten()
            .map(|entry| entry.path())
            .find(|path| path.extension().is_some_and(|end| end == "progress"))?;
        serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok()
    };
    while journal().is_none_or(|journal| journal["trials"].as_array().unwrap().len() < 3) {
        assert!(tuner.try_wait().unwrap().is_none(), "it ended before it could be interrupted");
    }
    tuner.kill().unwrap();
    tuner.wait().unwrap();
    let first_sample = journal().unwrap()["trials"][1]["samples"][0].clone();

    let result = sandbox.json(line)["results"][0].clone();
    assert!(result["trials"].as_u64() >= result["space"].as_u64());
    assert_eq!(sandbox.json("db show yours sddmm")["entries"][0]["trials"][1]["samples"][0], first_sample);
    assert_eq!(sandbox.json("db list yours")["entries"].as_array().unwrap().len(), 2);
}

#[cfg(unix)]
#[test]
fn a_disk_that_fills_loses_no_entry() {
    let sandbox = Sandbox::new();
    sandbox.text(SMALL);
    let before = sandbox.read(&sandbox.tuning_file());
    // A limit on file size makes writes fail part of the way through, as a full disk does.
    let script =
        format!("trap '' XFSZ; ulimit -f 4; exec \"$0\" db merge {}/tuning-db --db db", env!("CARGO_MANIFEST_DIR"));
    let mut shell = std::process::Command::new("sh");
    let output =
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_wgnn")]).current_dir(sandbox.path("")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write"));
    assert_eq!(sandbox.read(&sandbox.tuning_file()), before);
}

#[test]
fn frozen_choices_outlast_a_changed_database() {
    let sandbox = Sandbox::new();
    let configs = |explanation: Value| {
        explanation["steps"].as_array().unwrap().iter().map(|step| step["config"].clone()).collect::<Vec<_>>()
    };
    let before = configs(sandbox.json(&format!("explain {FILES} --freeze frozen.json")));
    sandbox.text(&format!("infer {FILES} --output before.npy"));
    sandbox.text(&format!("tune {FILES} --budget 0"));
    let other_group = |config: &Value| json!(if config["GROUP"] == 64 { 256 } else { 64 });
    edit_entries(&sandbox, |entry| entry["winner"]["config"]["GROUP"] = other_group(&before[0]));
    assert_ne!(configs(sandbox.json(&format!("explain {FILES}"))), before);
    assert_eq!(configs(sandbox.json(&format!("explain {FILES} --frozen frozen.json"))), before);
    sandbox.text(&format!("infer {FILES} --frozen frozen.json --output after.npy"));
    assert_eq!(std::fs::read(sandbox.path("after.npy")).unwrap(), std::fs::read(sandbox.path("before.npy")).unwrap());

    let options = Options::new().frozen(FrozenChoices::load(sandbox.path("frozen.json")).unwrap());
    let error = Session::with_options(&gpu(), &model("gat"), options).unwrap().run(&graph()).unwrap_err();
    assert!(error.to_string().contains("freeze them again"), "{error}");
}

#[test]
fn feedback_finds_a_drifted_entry_and_its_workloads_can_be_tuned_later() {
    let sandbox = Sandbox::new();
    let graph = Graph::generate("batch:graphs=30,features=6").unwrap();
    let open = || {
        Session::with_options(
            &Device::gpu().unwrap().with_database(sandbox.path("db")),
            &model("max-pool"),
            Options::new().feedback(true),
        )
        .unwrap()
    };
    let observe = |session: &mut Session| {
        (0..6).for_each(|_| drop(session.run(&graph).unwrap()));
        session.observations()
    };
    let mut session = open();
    assert_eq!(
        observe(&mut session).iter().map(|seen| (seen.runs, seen.expected_ms)).collect::<Vec<_>>(),
        [(6, None); 2]
    );
    session.save_workloads(sandbox.path("workloads.json")).unwrap();
    session.tune_recorded(Duration::from_secs(10)).unwrap();
    assert!(observe(&mut session).iter().any(|seen| seen.expected_ms.is_some()));

    for (best_ms, has_drifted) in [(1e-7, true), (1e5, false)] {
        edit_entries(&sandbox, |entry| entry["best_ms"] = json!(best_ms));
        assert_eq!(observe(&mut open()).iter().any(|seen| seen.drifted), has_drifted);
    }
    let tuned = sandbox.json("tune --device gpu --workloads workloads.json --budget 0");
    assert_eq!(tuned["results"][0]["graph"], "recorded statistics");
}

#[test]
#[ignore = "slow; .ci/run runs it"]
fn energy_is_reported_and_can_be_the_objective_where_there_is_a_counter() {
    let sandbox = Sandbox::new();
    if sandbox.json("adapters")["adapters"][0]["identity"]["class"] == "software" {
        sandbox.fails(&format!("{SMALL} --objective energy"), 2, &["not available"]);
    }
    sandbox.write("powercap/intel-rapl:0/name", "package-0\n");
    sandbox.write("powercap/intel-rapl:0/max_energy_range_uj", "29999999\n");
    let start = Instant::now();
    // A steady 10 W, which wraps every three seconds.
    let tick = || {
        sandbox.write("next", (start.elapsed().as_micros() * 10 % 30_000_000).to_string());
        std::fs::rename(sandbox.path("next"), sandbox.path("powercap/intel-rapl:0/energy_uj")).unwrap();
    };
    tick();
    std::thread::scope(|scope| {
        let commands = scope.spawn(|| {
            let run = sandbox.json("bench --device cpu --op spmm --width 8 --graph grid:nodes=400");
            let (joules, result) = (run["results"][0]["joules"].as_f64().unwrap(), &run["results"][0]);
            assert_eq!(run["conditions"]["energy"], "RAPL");
            approx::assert_relative_eq!(
                result["edges_per_joule"].as_f64().unwrap(),
                result["edges"].as_f64().unwrap() / joules,
                max_relative = 1e-9
            );
            // The counter of a processor does not see a separate card.
            if sandbox.json("adapters")["adapters"][0]["identity"]["class"] == "software" {
                assert_eq!(
                    sandbox.json(&format!("{SMALL} --objective energy --budget 4s"))["results"][0]["objective"],
                    "energy"
                );
            }
        });
        while !commands.is_finished() {
            tick();
            std::thread::sleep(Duration::from_millis(5));
        }
    });
}
