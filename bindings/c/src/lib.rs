//! wgnn's C interface. cbindgen copies the doc comments of its items into the header.

// The header states the pointer requirements once, for all functions.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod arrays;
mod device;
mod graph;
mod model;
mod options;
mod runs;
mod session;
mod sparse;
mod status;
mod warnings;

use std::ffi::c_char;

/// The version that this header is of. `wgnn_version` returns that of the library.
pub const WGNN_VERSION_MAJOR: u32 = 0;
pub const WGNN_VERSION_MINOR: u32 = 1;
pub const WGNN_VERSION_PATCH: u32 = 0;

/// cbindgen reads only literals, so the compiler checks those.
const _: () = assert!(
    matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_MAJOR"), 10), Ok(WGNN_VERSION_MAJOR))
        && matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_MINOR"), 10), Ok(WGNN_VERSION_MINOR))
        && matches!(u32::from_str_radix(env!("CARGO_PKG_VERSION_PATCH"), 10), Ok(WGNN_VERSION_PATCH))
);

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
