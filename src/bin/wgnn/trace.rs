//! Chrome's trace events, which Perfetto shows: the host on one track, and the device on another.

use serde_json::{Value, json};

pub const HOST: u32 = 1;
pub const DEVICE: u32 = 2;

pub fn slice(track: u32, name: &str, start_ms: f64, ms: f64, args: Value) -> Value {
    json!({"ph": "X", "name": name, "pid": 1, "tid": track, "ts": 1e3 * start_ms, "dur": 1e3 * ms, "args": args})
}

pub fn document(device: &str, slices: impl IntoIterator<Item = Value>) -> Value {
    let track =
        |id: u32, name: &str| json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": {"name": name}});
    let events = Vec::from_iter([track(HOST, "host"), track(DEVICE, device)].into_iter().chain(slices));
    json!({"displayTimeUnit": "ms", "traceEvents": events})
}
