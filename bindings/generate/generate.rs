//! Writes the C header, or a wasm module's JavaScript. As libraries, both generators have their versions in
//! `Cargo.lock`, and wasm-bindgen's must be the very one that the module was built with.

use std::error::Error;

const C_CRATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../c");

fn c_header(path: &str) -> Result<(), Box<dyn Error>> {
    let config = cbindgen::Config::from_file(format!("{C_CRATE}/cbindgen.toml"))?;
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{C_CRATE}/src/lib.rs"))
        .generate()?
        .write_to_file(path);
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo starts a test in its package's folder, and the paths are from the repository's root.
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["c-header"] => c_header(&format!("{C_CRATE}/include/wgnn.h")),
        ["c-header", path] => c_header(path),
        ["web", module, folder] => {
            let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
            bindgen.input_path(module).out_name("wgnn").web(true)?.omit_default_module_path(false).typescript(true);
            Ok(bindgen.remove_name_section(true).generate(folder)?)
        }
        _ => Err("usage: scripts/generate c-header [FILE] | web MODULE FOLDER".into()),
    }
}
