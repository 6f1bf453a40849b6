//! Turns errors and panics into a status and a message, so that no panic reaches C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use wgnn::{Error, ErrorKind, Result};

/// The result of a call. Later releases may add error codes.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Status {
    WgnnOk = 0,
    /// A pointer, size, file, model or graph is missing, malformed or inconsistent.
    WgnnErrorInput = 1,
    /// A file could not be written.
    WgnnErrorIo = 2,
    /// No adapter matches the name, as when one whose id was saved has gone.
    WgnnErrorNoAdapter = 3,
    /// The work needs more memory, or a larger buffer, than is available.
    WgnnErrorOutOfMemory = 4,
    /// The adapter or its driver failed, or dropped work.
    WgnnErrorDevice = 5,
    /// The device was lost. A session's next run opens the device again.
    WgnnErrorDeviceLost = 6,
    WgnnErrorTimeout = 7,
    /// A result overflowed its precision, or does not match the stored sample's output.
    WgnnErrorNumeric = 8,
    /// A bug in wgnn itself. Free the handles that the call could have modified.
    WgnnErrorInternal = 9,
    /// `wgnn_session_cancel` ended the run.
    WgnnErrorCancelled = 10,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Returns a panic as an error.
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(ErrorKind::Internal, format!("wgnn failed inside: {}", text.unwrap_or("no reason was given"))))
    })
}

pub fn call(work: impl FnOnce() -> Result<()>) -> Status {
    let Err(error) = contained(work) else { return Status::WgnnOk };
    let (kind, message) = (error.kind(), error.to_string());
    // A thread that is exiting has no thread-local storage for the message.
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
        ErrorKind::Interrupted => Status::WgnnErrorCancelled,
        _ => Status::WgnnErrorInternal,
    }
}

/// Returns the message of this thread's latest failure, which says where and why it failed. The string is never NULL,
/// and is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
