//! The settings of sessions.

use std::time::Duration;

use wgnn::Precision;

use crate::arguments::{create_handle, free, non_null};
use crate::status::{Status, call};

/// Settings for new sessions.
pub struct Options(pub(crate) wgnn::Options);

fn set(options: Option<&mut Options>, change: impl FnOnce(wgnn::Options) -> wgnn::Options) -> Status {
    call(|| non_null(options, "options").map(|options| options.0 = change(options.0.clone())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_options_new(out: *mut *mut Options) -> Status {
    unsafe { create_handle(out, || Ok(Options(wgnn::Options::new()))) }
}

/// Sets whether a GPU stores node features in half precision.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_half_precision(options: Option<&mut Options>, is_on: bool) -> Status {
    set(options, |options| options.precision(if is_on { Precision::F16 } else { Precision::F32 }))
}

/// Sets how long a run waits for the GPU. The default is ten minutes.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_timeout(options: Option<&mut Options>, milliseconds: u64) -> Status {
    set(options, |options| options.timeout(Duration::from_millis(milliseconds)))
}

/// Limits the GPU memory that a session holds to `bytes`. A model that needs more is streamed from the host.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_memory_limit(options: Option<&mut Options>, bytes: u64) -> Status {
    set(options, |options| options.memory_limit(bytes))
}

/// Sets whether a session moves to the CPU, permanently, if its GPU fails, is lost, runs out of memory or times out.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_fall_back_to_cpu(options: Option<&mut Options>, is_on: bool) -> Status {
    set(options, |options| options.fall_back_to_cpu(is_on))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_options_free(options: *mut Options) {
    unsafe { free(options) }
}
