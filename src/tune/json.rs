//! Writes JSON files, laid out so that a difference between two of them reads well.

use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::error::{Result, error};
use crate::io::write_atomically;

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
