//! wgnn for JavaScript. wasm-bindgen copies the doc comments of its items into `wgnn.d.ts`.

mod graph;
mod session;

use js_sys::Reflect;
use wasm_bindgen::prelude::*;
use wgnn::ErrorKind;

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r#"
/** What calls throw, and promises are rejected with. Later releases may add kinds. */
export interface WgnnError extends Error {
    kind: "Input" | "NoAdapter" | "OutOfMemory" | "Device" | "DeviceLost" | "Numeric" | "Internal";
}
/** A matrix that lies row by row. */
export interface Output { name: string; rows: number; columns: number; values: Float32Array; }
export interface Options {
    /** "auto" is the default: WebGPU on hardware, or else the CPU. "gpu" takes a software adapter too. */
    device?: "auto" | "gpu" | "cpu" | "reference";
    precision?: "f32" | "f16";
    /** Moves the session to the CPU for good if its adapter fails, is lost or runs out of memory. */
    fallBackToCpu?: boolean;
}
"#;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = console)]
    fn warn(message: &str);
}

struct Console;

impl log::Log for Console {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("wgnn")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            warn(&format!("wgnn: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

#[wasm_bindgen(start, private)]
fn start() {
    if log::set_logger(&Console).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

fn to_js_error(error: wgnn::Error) -> JsValue {
    let to_js_error = js_sys::Error::new(&error.to_string());
    let _ = Reflect::set(&to_js_error, &"kind".into(), &format!("{:?}", error.kind()).into());
    to_js_error.into()
}

fn bad_input(message: String) -> JsValue {
    to_js_error(wgnn::unstable::error(ErrorKind::Input, message))
}

/// Reads a typed array or an `ArrayBuffer`. wasm-bindgen's own conversion would read an `ArrayBuffer` as empty.
fn bytes(value: &JsValue, name: &str) -> Result<Vec<u8>, JsValue> {
    match value.is_instance_of::<js_sys::Uint8Array>() || value.is_instance_of::<js_sys::ArrayBuffer>() {
        true => Ok(js_sys::Uint8Array::new(value).to_vec()),
        false => Err(bad_input(format!("{name}: expected a Uint8Array or an ArrayBuffer"))),
    }
}
