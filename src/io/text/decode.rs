//! Bytes as text: UTF-8, or what a byte-order mark says.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

use crate::error::{Result, error};

/// Bad bytes become U+FFFD, since they do no harm in a comment or an unused column. Ids and numbers refuse it.
pub fn text_from(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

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
