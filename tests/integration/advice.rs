//! Errors and warnings name a setting as its caller writes it: the library by its own name, the command by its flag.

use std::path::{Path, PathBuf};

use wgnn::Graph;

use crate::support::Sandbox;

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Returns each line of the library that is not a comment, after its file and number.
fn library_lines() -> Vec<String> {
    let (source, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for path in rust_files(&source).into_iter().filter(|path| !path.starts_with(source.join("bin"))) {
        let (text, file) = (std::fs::read_to_string(&path).unwrap(), path.strip_prefix(&source).unwrap().display());
        let code = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with("//"));
        found.extend(code.map(|(line, number)| format!("{file}:{number}: {line}")));
    }
    found
}

#[test]
fn the_library_names_no_flag() {
    // A string that begins with the dashes is an argument for another program.
    let names_a_flag = |line: &String| {
        line.as_bytes().windows(4).any(|text| matches!(text, [b'`' | b' ' | b'(', b'-', b'-', b'a'..=b'z']))
    };
    let found = Vec::from_iter(library_lines().into_iter().filter(names_a_flag));
    assert!(found.is_empty(), "name these with `error::setting`: {found:#?}");
}

#[test]
fn each_setting_that_the_library_names_has_a_flag() {
    let (sandbox, lines) = (Sandbox::new(), library_lines());
    let help = sandbox.text("train --help") + &sandbox.text("partition --help");
    let calls = lines.iter().flat_map(|line| line.split("setting(\"").skip(1));
    let keys = Vec::from_iter(calls.filter_map(|rest| rest.split('"').next()));
    assert!(keys.contains(&"node_types"));
    // The command has a table for the keys with a prefix.
    for key in keys.into_iter().filter(|key| !key.contains('.')) {
        let flag = format!("--{}", key.replace('_', "-"));
        assert!(help.split_whitespace().any(|word| word == flag), "{flag}");
    }
}

#[test]
fn the_library_advises_a_setting_and_the_command_its_flag() {
    let sandbox = Sandbox::new();
    for (text, setting, flag) in [
        ("0,1\n0,2\n2,1\n", "`header=true` or `header=false`", "`--header yes` or `--header no`"),
        ("1 2\n2 3", r#"`ids="from_1"`"#, "`--ids from-1`"),
        ("10,0,1\n11,1,2\n12,0,2\n", r#"`columns=["skip","source","target"]`"#, "`--columns skip,source,target`"),
        ("userId,itemId\n0,1\n1,0\n", r#"`node_types=["user","item"]`"#, "`--node-types user,item`"),
        ("0,1,2\n1,0,", "`empty=0`", "`--empty 0`"),
        ("0\t1\t1,234", "`decimal_comma=true`", "`--decimal-comma`"),
        ("0,1,5,9", "with `columns`, as in", "with `--columns`, as in"),
    ] {
        let error = Graph::from_bytes(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(setting) && !error.contains("--"), "{error}");
        sandbox.write("edges.txt", text);
        sandbox.fails("inspect edges.txt", 2, &[flag]);
    }
}

#[test]
fn warnings_and_renamed_settings_have_their_flags_too() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.csv", "source,target,note\na,b,x\n");
    let warning = String::from_utf8(sandbox.command("inspect edges.csv").output().unwrap().stderr).unwrap();
    assert!(warning.contains("`--columns source,target,skip`"), "{warning}");

    sandbox
        .write("model.json", r#"{"format": 1, "layers": [{"type": "Linear", "in_features": 6, "out_features": 2}]}"#);
    let train = "train --device cpu --model model.json --graph grid:nodes=16,features=6 --output m.safetensors";
    sandbox.fails(&format!("{train} --labels-of absent"), 2, &["with `--labels-of`"]);
    sandbox.fails(train, 2, &["give `--labels`", "with `--links`"]);
}

#[test]
fn a_users_own_text_is_never_taken_for_a_setting() {
    let sandbox = Sandbox::new();
    sandbox.write("edges.txt", "0 1\n1 header=true\n2 1");
    sandbox.fails("inspect edges.txt", 2, &["found `header=true`; with `--ids names`"]);
}
