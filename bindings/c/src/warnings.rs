//! Passes the library's warnings to the application.

use std::ffi::{c_char, c_void};
use std::sync::{PoisonError, RwLock};

use crate::status::c_string;

/// Receives a warning, and the `context` that was passed to `wgnn_set_warning_handler`. `message` is valid until the
/// handler returns. The handler must not throw, or call wgnn.
pub type WarningHandler = Option<unsafe extern "C" fn(message: *const c_char, context: *mut c_void)>;

struct Forwarder(RwLock<(WarningHandler, usize)>);

static FORWARDER: Forwarder = Forwarder(RwLock::new((None, 0)));

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("wgnn")
    }

    fn log(&self, record: &log::Record) {
        // The lock is held through the call, so that a handler that has been replaced is no longer running.
        let held = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let ((Some(handler), context), true) = (*held, self.enabled(record.metadata())) {
            let message = c_string(&record.args().to_string());
            // SAFETY: the application gave this function for this context.
            unsafe { handler(message.as_ptr(), std::ptr::with_exposed_provenance_mut(context)) };
        }
    }

    fn flush(&self) {}
}

/// Sends warnings, such as those about unused weights, to `handler`, which may be called on any thread. If `handler` is
/// NULL, which is the default, warnings are discarded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_set_warning_handler(handler: WarningHandler, context: *mut c_void) {
    *FORWARDER.0.write().unwrap_or_else(PoisonError::into_inner) = (handler, context.expose_provenance());
    if log::set_logger(&FORWARDER).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
