//! wgnn's C interface. cbindgen copies the doc comments of its items into the header.

// The header states the pointer requirements once, for all functions.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod graph;
mod model;
mod session;
mod status;
mod warnings;

use std::ffi::c_char;

/// Returns the library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(feature = "test-panic")]
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_test_panic() -> status::Status {
    status::call(|| std::panic::resume_unwind(Box::new("on purpose")))
}
