//! Writes the settings that the library's errors and warnings name as the command's flags.

use serde_json::Value;

/// The settings whose flag has another name. Every other flag is the setting's name with dashes.
const RENAMED: [(&str, &str); 2] = [("training.output", "labels-of"), ("batches.output", "nodes-of")];

/// The settings whose flag takes no value.
const SWITCHES: [&str; 2] = ["adjacency_list", "decimal_comma"];

/// Returns what to type for the setting `key`, such as `--header yes`.
pub fn spell(key: &str, value: Option<&Value>) -> String {
    let renamed = RENAMED.iter().find(|(setting, _)| *setting == key);
    let flag = renamed.map_or_else(|| key.replace('_', "-"), |(_, flag)| (*flag).to_owned());
    match value {
        Some(value) if !SWITCHES.contains(&key) => format!("--{flag} {}", argument(value)),
        _ => format!("--{flag}"),
    }
}

fn argument(value: &Value) -> String {
    match value {
        Value::Bool(true) => "yes".to_owned(),
        Value::Bool(false) => "no".to_owned(),
        Value::String(choice) => choice.replace('_', "-"),
        Value::Array(items) => items.iter().map(argument).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
