//! wgnn for JavaScript. wasm-bindgen copies the doc comments of its items into `wgnn.d.ts`.

mod buffers;
mod graph;
mod model;
mod page_device;
mod session;

use js_sys::{Object, Reflect};
use serde_json::json;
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
/** A GPUDevice and a GPUBuffer, for programs that do not have WebGPU's types. */
export interface PageDevice { readonly queue: object; }
export interface PageBuffer { readonly size: number; readonly usage: number; }
/** Rows of floats in a buffer with the usage STORAGE. The offset and the stride are in bytes. */
export type BufferRows = PageBuffer | { buffer: PageBuffer; columns?: number; offset?: number; stride?: number; };
export interface BufferOutput { name: string; rows?: number; columns: number; buffer: PageBuffer; }
export interface Adapter {
    /** What a page saves, and later gives as the option `device`. */
    id: string; name: string; backend: string; class: "discrete" | "integrated" | "other" | "software";
    /** Whether wgnn's kernels can use subgroups on it. */
    subgroups: boolean;
}
/** One of a model's inputs or outputs. A key that does not apply is null. */
export interface TensorInfo {
    /** PyTorch's name: an argument of `forward`, or a key of its result. */
    name: string; stored_name: string;
    role: "values" | "edges" | "batch";
    rows: "nodes" | "edges" | "graphs" | "fixed" | "any" | "computed";
    width: number | null;
    type: "float32" | "int64" | "bool";
    /** If its values pick rows of a table, any whole number from 0 that is below this is valid. */
    limit: number | null;
    optional: boolean;
    node_type: string | null; edge_list: string | null; source_type: string | null; target_type: string | null;
    row_count: number | null;
}
export interface Options {
    /** "auto" is the default: WebGPU on hardware, or else the CPU. "gpu" takes a software adapter too. It may
     *  also be an adapter's id, or the page's own GPUDevice. */
    device?: "auto" | "gpu" | "cpu" | "reference" | (string & {}) | PageDevice;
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

/// Lists the adapters that the browser offers, best first.
#[wasm_bindgen(unchecked_return_type = "Adapter[]")]
pub async fn adapters() -> Result<JsValue, JsValue> {
    let describe = |own: &wgnn::AdapterInfo| {
        let subgroups = &json!(own)["capabilities"]["subgroups"];
        json!({"id": own.id, "name": own.name, "backend": own.backend, "class": own.class, "subgroups": subgroups})
    };
    to_js(&wgnn::Device::adapters_async().await.map_err(to_js_error)?.iter().map(describe).collect())
}

fn to_js(value: &serde_json::Value) -> Result<JsValue, JsValue> {
    js_sys::JSON::parse(&value.to_string())
}

fn object(entries: &[(&str, JsValue)]) -> Result<JsValue, JsValue> {
    let object = Object::new();
    entries.iter().try_for_each(|(key, value)| Reflect::set(&object, &(*key).into(), value).map(drop))?;
    Ok(object.into())
}

/// Returns the keys and values of an object, or none of `undefined`.
fn entries(given: &JsValue, name: &str) -> Result<Vec<(String, JsValue)>, JsValue> {
    if !given.is_undefined() && !given.is_object() {
        return Err(bad_input(format!("{name}: expected an object")));
    }
    let keys = given.dyn_ref::<Object>().map(Object::keys).unwrap_or_default();
    keys.iter().map(|key| Ok((key.as_string().unwrap_or_default(), Reflect::get(given, &key)?))).collect()
}

fn to_js_error(error: wgnn::Error) -> JsValue {
    let to_js_error = js_sys::Error::new(&error.to_string());
    let _ = Reflect::set(&to_js_error, &"kind".into(), &format!("{:?}", error.kind()).into());
    to_js_error.into()
}

fn bad_input(message: String) -> JsValue {
    to_js_error(wgnn::Error::new(ErrorKind::Input, message))
}

/// Reads a typed array or an `ArrayBuffer`. wasm-bindgen's own conversion would read an `ArrayBuffer` as empty.
fn bytes(value: &JsValue, name: &str) -> Result<Vec<u8>, JsValue> {
    match value.is_instance_of::<js_sys::Uint8Array>() || value.is_instance_of::<js_sys::ArrayBuffer>() {
        true => Ok(js_sys::Uint8Array::new(value).to_vec()),
        false => Err(bad_input(format!("{name}: expected a Uint8Array or an ArrayBuffer"))),
    }
}
