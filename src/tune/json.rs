//! Versioned JSON files, laid out so that a difference between two of them reads well.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Result, ensure, error};
use crate::io::{json_from, write_atomically};

/// The version that a file declares.
pub fn format_of(bytes: &[u8]) -> Result<u64> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u64,
    }
    json_from(bytes).map(|Versioned { format }| format)
}

pub fn read_versioned<T: DeserializeOwned>(bytes: &[u8], format: u64) -> Result<T> {
    let found = format_of(bytes)?;
    ensure!(found == format, "`format`: expected {format}, which this release reads, found {found}");
    json_from(bytes)
}

/// With sorted keys, and everything deeper than `open_levels` on one line.
pub fn write_json(path: &Path, value: &impl Serialize, open_levels: usize) -> Result<()> {
    let mut value = serde_json::to_value(value).map_err(|cause| error!(Internal, "{cause}"))?;
    value.sort_all_objects();
    write_atomically(path, |out| writeln!(out, "{}", laid_out(&value, 0, open_levels)))
}

fn laid_out(value: &Value, level: usize, open_levels: usize) -> String {
    let inner = |value| laid_out(value, level + 1, open_levels);
    let (lines, open, close): (Vec<_>, _, _) = match value {
        Value::Object(members) if level < open_levels && !members.is_empty() => (
            members.iter().map(|(key, member)| format!("{}: {}", Value::from(key.as_str()), inner(member))).collect(),
            '{',
            '}',
        ),
        Value::Array(items) if level < open_levels && items.iter().any(Value::is_object) => {
            (items.iter().map(inner).collect(), '[', ']')
        }
        _ => return value.to_string(),
    };
    let indent = " ".repeat(level);
    format!("{open}\n{indent} {}\n{indent}{close}", lines.join(&format!(",\n{indent} ")))
}
