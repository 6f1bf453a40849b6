//! Where a model's file keeps the record of what it was trained on, and how a file without one is read.

use crate::nn::{Attachments, TRAINING_KEY};

/// The record of weights that wgnn has not trained.
const EMPTY: &str = "{}";
/// The record of weights that wgnn may have trained before it kept records.
const INCOMPLETE: &str = r#"{"is_incomplete":true}"#;

/// The entry that a file needs beside its metadata, so that it is not taken for one from before records were kept.
pub fn missing_entry(attachments: &Attachments) -> Option<(String, String)> {
    let is_needed = attachments.sample.is_none() && !attachments.metadata.contains_key(TRAINING_KEY);
    is_needed.then(|| (TRAINING_KEY.to_owned(), EMPTY.to_owned()))
}

/// Gives a record to a file that `train` may have written without one.
///
/// Such a file has no sample, which an export has, and its `description` has the spacing that only wgnn writes.
pub fn complete(attachments: &mut Attachments, description: Option<&str>) {
    if attachments.sample.is_none() && description.is_some_and(|text| text.starts_with(r#"{"format":1,"layers":["#)) {
        attachments.metadata.entry(TRAINING_KEY.to_owned()).or_insert_with(|| INCOMPLETE.to_owned());
    }
}
