//! The order of the crate's modules, as docs/architecture.md lists it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each module may use only those before it.
const ORDER: &str = "error timing size json rounding allocation process matrix random communicator \
                     graph ir passes nn checksum io reference cpu kernels plan gpu workload tune runtime dist device \
                     adapter session train sparse wgpu31 check measure unstable";

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(Some(path.with_extension("rs")).filter(|file| file.exists() && !file.ends_with("tests.rs")))
        }
    }
}

/// The first name of each path that starts with `root`, outside comments and tests.
fn used_by(file: &Path, root: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let code =
        text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().map(|line| line.split("//").next().unwrap());
    let name = |text: &str| {
        text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap().to_owned()
    };
    let names = |path: &str| match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(name).collect(),
        None => vec![name(path)],
    };
    Vec::from_iter(code).join(" ").split(root).skip(1).flat_map(names).filter(|name| !name.is_empty()).collect()
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

#[test]
fn each_module_uses_only_those_before_it() {
    let order = Vec::from_iter(ORDER.split(' '));
    let found =
        source().read_dir().unwrap().map(|entry| entry.unwrap().path().file_stem().unwrap().display().to_string());
    let unlisted = BTreeSet::from_iter(found.filter(|name| !order.contains(&name.as_str())));
    assert_eq!(unlisted, ["bin", "lib", "testing"].map(String::from).into());
    for (position, module) in order.iter().enumerate() {
        // A name from the crate's root would hide which module it is from. These two stand above all that it exports.
        let may_use_root = matches!(*module, "wgpu31" | "unstable");
        for file in files_under(&source().join(module)) {
            for name in used_by(&file, "crate::") {
                let is_exported =
                    ["Error", "ErrorKind"].contains(&name.as_str()) || may_use_root && !order.contains(&name.as_str());
                assert!(is_exported || order[..=position].contains(&name.as_str()), "{} uses `{name}`", file.display());
            }
        }
    }
}

#[test]
fn the_files_of_the_cpu_back_end_form_no_cycle() {
    let stem = |file: &Path| file.file_stem().unwrap().display().to_string();
    let mut left = BTreeMap::from_iter(
        files_under(&source().join("cpu")).iter().map(|file| (stem(file), used_by(file, "super::"))),
    );
    assert!(left["step"].contains("gemm"));
    while let Some(free) =
        left.iter().find(|(_, used)| used.iter().all(|name| !left.contains_key(name))).map(|own| own.0.clone())
    {
        left.remove(&free);
    }
    assert!(left.is_empty(), "{:?} use each other", left.keys());
}

#[test]
fn the_bindings_use_only_the_public_api() {
    let bindings = Path::new(env!("CARGO_MANIFEST_DIR")).join("bindings");
    let files = ["c", "python", "web"].map(|binding| files_under(&bindings.join(binding).join("src"))).concat();
    assert!(files.iter().any(|file| used_by(file, "wgnn::").contains("Model")));
    for file in files {
        assert!(!used_by(&file, "wgnn::").contains("unstable"), "{} uses `unstable`", file.display());
    }
}
