//! No command overwrites an input or one output with another, and none leaves a temporary file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::{Sandbox, npy};

const GRAPH: &str = "planted:nodes=60,edges=400,classes=2,features=6";
const INFER: &str = "infer --device cpu --model m.json --weights w.safetensors --graph g.npz";
const TRAIN: &str = "train --device cpu --epochs 1 --model m.json --graph g.npz";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let layer = r#"{"type": "GCNConv", "in_channels": -1, "out_channels": 2}"#;
    sandbox.write("m.json", format!(r#"{{"format": 1, "layers": [{layer}]}}"#));
    sandbox.text(&format!("convert {GRAPH} g.npz"));
    sandbox.text(&format!("{TRAIN} --output w.safetensors"));
    sandbox.write("x.npy", npy(&[60, 6], &[0.5f32; 360]));
    sandbox.write("nodes.csv", "1\n2\n");
    sandbox
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => [(path.clone(), std::fs::read(path).unwrap_or_default())].into(),
    };
    paths.flat_map(read).collect()
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, line: &str, flags: [&str; 2]) {
    let before = contents(&sandbox.path(""));
    sandbox.fails(line, 2, &["would overwrite", flags[0], flags[1]]);
    assert!(contents(&sandbox.path("")) == before, "{line}");
}

#[test]
fn no_output_overwrites_an_input_or_another_output() {
    let sandbox = sandbox();
    let explain = INFER.replace("infer", "explain");
    sandbox.text("partition --graph g.npz --parts 2 --method hash --output p.csv");
    for (line, flags) in [
        (format!("{INFER} --output g.npz"), ["--output", "--graph"]),
        (format!("{INFER} --output absent/../w.safetensors"), ["--output", "--weights"]),
        (format!("{INFER} --features x.npy --output ./x.npy"), ["--output", "--features"]),
        (format!("{INFER} --nodes nodes.csv --output nodes.csv"), ["--output", "--nodes"]),
        (format!("{explain} --trace m.json"), ["--trace", "--model"]),
        (format!("{explain} --trace t.json --freeze t.json"), ["--trace", "--freeze"]),
        (format!("{TRAIN} --weights w.safetensors --output w.safetensors"), ["--output", "--weights"]),
        (format!("{TRAIN} --output n.safetensors --checkpoint n.card.md"), ["--checkpoint", "card"]),
        (format!("{TRAIN} --output w.safetensors --labels w.curves.svg"), ["--labels", "curves"]),
        ("convert g.npz g.npz".to_owned(), ["INPUT", "OUTPUT"]),
        ("partition --graph g.npz --parts 2 --from p.csv --output p.csv".to_owned(), ["--output", "--from"]),
        ("partition --graph g.npz --parts 2 --features x.npy --edge-output x.npy".to_owned(), ["--edge", "--features"]),
        ("partition --graph g.npz --parts 2 --save both --output both".to_owned(), ["--output", "--save"]),
        ("bench --op spmm --graph g.npz --save g.npz".to_owned(), ["--save", "--graph"]),
        ("report m.json --output m.json".to_owned(), ["--output", "RUNS"]),
    ] {
        assert_refused(&sandbox, &line, flags);
    }

    // An output that cannot be written is found before any other is.
    sandbox.fails("partition --graph g.npz --parts 2 --save parts --output absent/p.npy", 1, &["cannot write"]);
    assert!(!sandbox.path("parts").exists());
}

#[test]
fn a_datasets_files_are_kept_and_results_beside_them_are_replaced() {
    let sandbox = sandbox();
    for (name, text) in [("A", "1, 2\n2, 1\n"), ("graph_indicator", "1\n1\n"), ("node_labels", "0\n5\n")] {
        sandbox.write(&format!("T/T_{name}.txt"), text);
    }
    assert_refused(&sandbox, "explain --model m.json --graph T --trace T/T_node_labels.txt", ["--trace", "--graph"]);
    for _ in 0..2 {
        sandbox.text("convert T T/copy.npz");
    }
    sandbox.text("partition --graph g.npz --parts 2 --method hash --save parts --output parts/owners.csv");
    assert_refused(&sandbox, "infer --model m.json --graph parts --output parts/part-1.npz", ["--output", "--graph"]);
}

#[cfg(unix)]
#[test]
fn links_do_not_hide_that_two_paths_are_one_file() {
    use std::os::unix::fs::symlink;

    let sandbox = sandbox();
    std::fs::hard_link(sandbox.path("g.npz"), sandbox.path("hard.npz")).unwrap();
    for (link, target) in [("soft.npz", "g.npz"), ("here", "."), ("n.card.md", "m.json"), ("ahead.json", "t.json")] {
        symlink(target, sandbox.path(link)).unwrap_or_else(|cause| panic!("{link}: {cause}"));
    }
    let fails = |line: String| sandbox.fails(&line, 2, &["would overwrite"]);
    for output in ["hard.npz", "soft.npz", "here/here/g.npz"] {
        fails(format!("{INFER} --output {output}"));
    }
    fails(format!("{TRAIN} --output n.safetensors"));
    fails(INFER.replace("infer", "explain") + " --trace ahead.json --freeze t.json");
}

#[cfg(target_os = "linux")]
#[test]
fn a_signal_in_the_middle_of_a_write_leaves_nothing() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let graph = "uniform:nodes=20000,edges=100000,features=256";
    let convert = format!("convert {graph} out/g.npz");
    let partition = format!("partition --graph {graph} --parts 4 --method hash --save out/parts");
    for (line, signal) in [(&convert, libc::SIGINT), (&convert, libc::SIGKILL), (&partition, libc::SIGKILL)] {
        let sandbox = Sandbox::new();
        sandbox.write("out/g.npz", "old");
        let out = sandbox.path("out").canonicalize().unwrap();
        let mut command = sandbox.command(line);
        // A shell starts a background job with this signal ignored, and the command would leave it so.
        // SAFETY: `signal` may be called between a fork and an exec.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        let descriptors = format!("/proc/{}/fd", child.id());
        let is_being_written = |descriptor: std::fs::DirEntry| {
            descriptor.path().read_link().is_ok_and(|file| file.starts_with(&out))
                && descriptor.path().metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        };
        while !std::fs::read_dir(&descriptors).into_iter().flatten().flatten().any(is_being_written) {
            assert!(child.try_wait().unwrap().is_none(), "{line} ended before it was seen writing");
        }
        // SAFETY: the process is this test's child, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().signal(), Some(signal), "{line}");
        assert_eq!(out.read_dir().unwrap().count(), 1, "{line}");
        assert_eq!(sandbox.read("out/g.npz"), "old");
    }
}

#[test]
fn a_folder_of_more_parts_than_can_be_kept_open_is_saved_whole() {
    let sandbox = Sandbox::new();
    sandbox.text("partition --graph uniform:nodes=300,edges=300 --parts 130 --method hash --save parts");
    assert_eq!(sandbox.path("parts").read_dir().unwrap().count(), 132);
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 4);
}
