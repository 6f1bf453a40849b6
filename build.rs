//! Lists the files of `tuning-db/`, so that adding an adapter's file is all it takes to ship it, and tells the code what
//! kind of build it is in.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn is_inference_only() -> bool {
    let has = |feature| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    has("INFERENCE_ONLY") && !has("FULL")
}

fn describe_build() {
    println!("cargo::rustc-check-cfg=cfg(inference_only, unoptimised)");
    if is_inference_only() {
        println!("cargo::rustc-cfg=inference_only");
    }
    // A library cannot choose its own level. The project's tests of the bindings choose 0 knowingly.
    println!("cargo::rerun-if-env-changed=WGNN_UNOPTIMISED");
    if env::var("OPT_LEVEL").as_deref() == Ok("0") && env::var_os("WGNN_UNOPTIMISED").is_none() {
        println!("cargo::rustc-cfg=unoptimised");
        println!(
            "cargo::warning=without optimisation, wgnn's CPU kernels are over a hundred times slower. Add to Cargo.toml:"
        );
        println!("cargo::warning=[profile.dev.package.wgnn]");
        println!("cargo::warning=opt-level = 3");
    }
}

fn main() -> io::Result<()> {
    describe_build();
    println!("cargo::rerun-if-changed=tuning-db");
    let mut names = Vec::new();
    for entry in fs::read_dir("tuning-db")? {
        let path: PathBuf = entry?.path();
        // `auto` never chooses a software adapter, so a small build saves the room of their entries.
        let is_left_out = is_inference_only() && fs::read_to_string(&path)?.contains(r#""class": "software""#);
        if path.extension().is_some_and(|extension| extension == "json") && !is_left_out {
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
