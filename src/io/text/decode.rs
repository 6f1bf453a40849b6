//! Bytes as text: UTF-8, or what a byte-order mark says.

use std::borrow::Cow;

/// Bad bytes become U+FFFD, since they do no harm in a comment or an unused column. Ids and numbers refuse it.
pub fn text_from(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
