//! Prints each distinct shader source as JSON, with one set of constants, for a browser to compile.
//!
//! Whether a barrier is in uniform control flow does not depend on the constants.

use wgnn::unstable::{Capabilities, shader_variants};

fn main() -> wgnn::Result<()> {
    let mut shaders = Vec::new();
    for native_half in [false, true] {
        shaders.extend(shader_variants(&Capabilities { subgroups: true, native_half, ..Capabilities::PORTABLE })?);
    }
    shaders.sort();
    shaders.dedup_by(|a, b| a.text == b.text);
    let entry = |shader: wgnn::unstable::Shader| serde_json::json!({"name": shader.name, "text": shader.text, "constants": shader.overrides});
    println!("{}", shaders.into_iter().map(entry).collect::<serde_json::Value>());
    Ok(())
}
