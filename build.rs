//! Lists the files of `tuning-db/`, so that adding an adapter's file is all it takes to ship it.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=tuning-db");
    let mut names = Vec::new();
    for entry in fs::read_dir("tuning-db")? {
        let path: PathBuf = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            names.extend(path.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
        }
    }
    names.sort();
    let line = |name| {
        format!(
            "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/tuning-db/\", {name:?}, \".json\"))),\n"
        )
    };
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    fs::write(Path::new(&out).join("shipped.rs"), format!("&[\n{}]", names.iter().map(line).collect::<String>()))
}
