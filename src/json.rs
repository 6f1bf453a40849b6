//! Reads JSON, with or without a version.

use serde::de::DeserializeOwned;

use crate::error::{Result, ensure, error};

pub fn json_from<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (text, encoding, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if has_bad_bytes {
        let line = text.lines().take_while(|line| !line.contains('\u{fffd}')).count() + 1;
        return Err(error!(Input, "line {line}: not valid {}; save the JSON as UTF-8", encoding.name()));
    }
    serde_json::from_str(&text).map_err(|cause| match cause.classify() {
        serde_json::error::Category::Data => error!(Input, "{cause}"),
        _ => error!(Input, "not valid JSON: {cause}"),
    })
}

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
