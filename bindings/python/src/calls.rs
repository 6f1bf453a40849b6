//! What every call shares: releasing the interpreter, and passing on errors and warnings.

use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use wgnn::ErrorKind;

pyo3::import_exception!(wgnn._errors, Error);
pyo3::import_exception!(wgnn._errors, InputError);

thread_local! {
    /// The library warns on the calling thread, which does not hold the interpreter then.
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

struct Collector;

impl log::Log for Collector {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() <= log::Level::Warn && metadata.target().starts_with("wgnn")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

pub fn collect_warnings() {
    if log::set_logger(&Collector).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

pub fn raised(error: wgnn::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Input => InputError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

/// Does the work while other Python threads run.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> wgnn::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(work);
    for warning in WARNINGS.take() {
        py.import("warnings")?.call_method1("warn", (warning, py.None(), 2))?;
    }
    outcome.map_err(raised)
}

/// The lock is taken without the interpreter, so that threads which share it cannot block each other for good.
pub fn locked<S: Send, T: Send>(
    py: Python,
    shared: &Mutex<S>,
    work: impl FnOnce(&mut S) -> wgnn::Result<T> + Send,
) -> PyResult<T> {
    detached(py, || work(&mut shared.lock().unwrap_or_else(PoisonError::into_inner)))
}
