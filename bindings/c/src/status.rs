//! How a call ends: with a status and a message, and never with a panic.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use wgnn::{ErrorKind, Result};

/// How a call ended. Later releases may add failures.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Status {
    WgnnOk = 0,
    /// A pointer, size, file, model or graph is missing, malformed or inconsistent.
    WgnnErrorInput = 1,
    /// A file could not be written.
    WgnnErrorIo = 2,
    WgnnErrorNoAdapter = 3,
    /// The work needs more memory, or a larger buffer, than there is.
    WgnnErrorOutOfMemory = 4,
    /// The adapter or its driver failed, or dropped work.
    WgnnErrorDevice = 5,
    /// The device is gone. A session's next run opens it again.
    WgnnErrorDeviceLost = 6,
    WgnnErrorTimeout = 7,
    /// A result overflowed its precision, or is not the stored sample's.
    WgnnErrorNumeric = 8,
    /// A fault in wgnn itself. Free the handles that the call could change.
    WgnnErrorInternal = 9,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub fn call(work: impl FnOnce() -> Result<()>) -> Status {
    let (kind, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::WgnnOk,
        Ok(Err(error)) => (error.kind(), error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (ErrorKind::Internal, format!("wgnn failed inside: {}", text.unwrap_or("no reason was given")))
        }
    };
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    match kind {
        ErrorKind::Input => Status::WgnnErrorInput,
        ErrorKind::Io => Status::WgnnErrorIo,
        ErrorKind::NoAdapter => Status::WgnnErrorNoAdapter,
        ErrorKind::OutOfMemory => Status::WgnnErrorOutOfMemory,
        ErrorKind::Device => Status::WgnnErrorDevice,
        ErrorKind::DeviceLost => Status::WgnnErrorDeviceLost,
        ErrorKind::Timeout => Status::WgnnErrorTimeout,
        ErrorKind::Numeric => Status::WgnnErrorNumeric,
        _ => Status::WgnnErrorInternal,
    }
}

/// The place and the cause of this thread's latest failure. It is never NULL, and lasts until the next failure.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
