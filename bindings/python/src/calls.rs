//! What every call shares: releasing the GIL, handling Ctrl-C, and forwarding errors and warnings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::{self, ThreadId};
use std::time::Duration;

use pyo3::ffi;
use pyo3::prelude::*;
use wgnn::{ErrorKind, check_interrupt, interruptible};

/// How long a thread sleeps between attempts to lock an object. A thread that blocked could not handle Ctrl-C.
const LOCK_RETRY: Duration = Duration::from_micros(100);

pyo3::import_exception!(wgnn._errors, Error);
pyo3::import_exception!(wgnn._errors, InputError);
pyo3::import_exception!(wgnn._errors, NoAdapterError);

thread_local! {
    /// Warnings to raise once the GIL is held again. The library logs them on the calling thread, without the GIL.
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

pub fn to_py_error(error: wgnn::Error) -> PyErr {
    match error.kind() {
        ErrorKind::Input => InputError::new_err(error.to_string()),
        ErrorKind::NoAdapter => NoAdapterError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

/// Runs `work` with the GIL released. Python's signal handlers run meanwhile, and an exception from one, such as
/// Ctrl-C's, interrupts `work` and is raised.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> wgnn::Result<T> + Send) -> PyResult<T> {
    let (outcome, exception) = py.detach(|| {
        let exception = Rc::new(Cell::new(None));
        let caught = exception.clone();
        let should_stop = move || {
            let to_py_error = Python::try_attach(|py| py.check_signals().err()).flatten();
            to_py_error.map(|error| caught.set(Some(error))).is_some()
        };
        (interruptible(should_stop, work), exception.take())
    });
    forward_warnings(py)?;
    exception.map_or_else(|| outcome.map_err(to_py_error), Err)
}

fn forward_warnings(py: Python) -> PyResult<()> {
    for warning in WARNINGS.take() {
        py.import("warnings")?.call_method1("warn", (warning, py.None(), 2))?;
    }
    Ok(())
}

/// A session, trainer or differentiator, which Python's threads may share.
pub struct Shared<S> {
    state: Mutex<S>,
    /// The thread that holds the lock. It is stored outside the lock, so that waiting threads can read it.
    holder: Mutex<Option<Holder>>,
}

#[derive(Clone, Copy)]
struct Holder {
    process: u32,
    thread: ThreadId,
}

impl<S> From<S> for Shared<S> {
    fn from(state: S) -> Self {
        Self { state: state.into(), holder: Mutex::default() }
    }
}

impl<S> Shared<S> {
    fn holder(&self) -> MutexGuard<'_, Option<Holder>> {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the lock, unless its holder can never release it.
    fn lock(&self) -> wgnn::Result<MutexGuard<'_, S>> {
        loop {
            match self.state.try_lock() {
                Ok(state) => return Ok(state),
                Err(TryLockError::Poisoned(poisoned)) => return Ok(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) => {}
            }
            let holder = *self.holder();
            let obstacle = match holder {
                Some(holder) if holder.process != std::process::id() => {
                    "another thread was using this object when the process forked; make a new one, or use `spawn`"
                }
                Some(holder) if holder.thread == thread::current().id() => {
                    "a signal handler cannot use the object whose call it interrupts"
                }
                _ => {
                    check_interrupt()?;
                    thread::sleep(LOCK_RETRY);
                    continue;
                }
            };
            return Err(wgnn::Error::new(ErrorKind::Input, obstacle));
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut S) -> wgnn::Result<T>) -> wgnn::Result<T> {
        let mut state = self.lock()?;
        *self.holder() = Some(Holder { process: std::process::id(), thread: thread::current().id() });
        let outcome = work(&mut state);
        *self.holder() = None;
        outcome
    }
}

/// Runs `work` on the locked object. The lock is taken with the GIL released, so that threads cannot deadlock.
pub fn locked<S: Send, T: Send>(
    py: Python,
    shared: &Shared<S>,
    work: impl FnOnce(&mut S) -> wgnn::Result<T> + Send,
) -> PyResult<T> {
    detached(py, || shared.with(work))
}

/// Like [`locked`], for work that can be resumed. Signal handlers run only while the lock is free, so that a handler
/// may save a trainer: Ctrl-C pauses the work for its handler, and other signals wait until the work ends.
pub fn locked_resumable<S: Send, T: Send>(
    py: Python,
    shared: &Shared<S>,
    work: impl Fn(&mut S) -> wgnn::Result<T> + Sync,
) -> PyResult<T> {
    fn has_pending_interrupt(_: Python) -> bool {
        // SAFETY: the thread is attached. The check clears the signal, so it is set again for its handler.
        unsafe { (ffi::PyOS_InterruptOccurred() != 0).then(|| ffi::PyErr_SetInterrupt()).is_some() }
    }
    loop {
        let should_stop = || Python::try_attach(has_pending_interrupt).unwrap_or(false);
        let outcome = py.detach(|| interruptible(should_stop, || shared.with(&work)));
        forward_warnings(py)?;
        match outcome {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => py.check_signals()?,
            outcome => return outcome.map_err(to_py_error),
        }
    }
}
