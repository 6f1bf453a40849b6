//! When a thread may call the driver, which dropping a wgpu object does too.
//!
//! - A forked child never may, if its parent had loaded the driver: the driver's threads and locks did not come along.
//! - OpenGL adapters share one context, and wgpu panics in a thread that has waited some seconds for it. So threads
//!   take turns here, where they wait as long as it takes.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::locked;
use crate::error::{Result, error};
use crate::process::fork::Generation;

static DRIVERS_LOADED_IN: OnceLock<Generation> = OnceLock::new();

/// Notes that this process loads drivers. Returns false if it inherited some from its parent.
pub fn claim_drivers() -> bool {
    !DRIVERS_LOADED_IN.get_or_init(Generation::current).is_inherited()
}

/// Mesa registers exit handlers that join its threads, which crashes or hangs a forked child. Handlers run in reverse
/// order, so this registers one after the driver's, which in a child flushes the C streams and ends the process.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub fn skip_driver_exit_in_children() {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;

    unsafe extern "C" {
        /// Unlike `atexit`, it passes the exit status on.
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }

    extern "C" fn end_child(status: c_int, _: *mut c_void) {
        if DRIVERS_LOADED_IN.get().is_some_and(|process| process.is_inherited()) {
            // SAFETY: a null stream means all streams, and the process is ending anyway.
            unsafe {
                libc::fflush(null_mut());
                libc::_exit(status);
            }
        }
    }

    // SAFETY: the handler ignores its argument.
    unsafe { on_exit(end_child, null_mut()) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn skip_driver_exit_in_children() {}

/// The conditions under which an adapter's driver may be called.
#[derive(Clone, Copy)]
pub struct DriverAccess {
    /// The process that loaded the driver.
    generation: Generation,
    is_opengl: bool,
}

/// The right to use the OpenGL context. Its holder must not wait for another thread, which may be waiting for it.
pub struct Turn(Option<MutexGuard<'static, ()>>);

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.0.is_some() {
            HAS_TURN.set(false);
        }
    }
}

impl DriverAccess {
    pub fn new(backend: wgpu::Backend) -> Self {
        Self { generation: Generation::current(), is_opengl: backend == wgpu::Backend::Gl }
    }

    pub fn check(self) -> Result<()> {
        if self.generation.is_inherited() {
            return Err(error!(
                Device,
                "an adapter cannot be used in a process that was forked after its driver was loaded; start the process \
                 with `spawn` (in Python, `multiprocessing.get_context(\"spawn\")`), or use the device `cpu`"
            ));
        }
        Ok(())
    }

    /// Waits until this thread may call the driver. A thread that has the turn may ask again.
    pub fn turn(self) -> Result<Turn> {
        static CONTEXT: Mutex<()> = Mutex::new(());
        self.check()?;
        Ok(Turn((self.is_opengl && !HAS_TURN.replace(true)).then(|| locked(&CONTEXT))))
    }

    pub fn handle<T>(self, object: T) -> Handle<T> {
        Handle { object: ManuallyDrop::new(object), access: self }
    }
}

/// A wgpu object that is dropped in turn, and that a forked child leaves to its parent.
#[derive(Clone)]
pub struct Handle<T> {
    object: ManuallyDrop<T>,
    access: DriverAccess,
}

pub type Buffer = Handle<wgpu::Buffer>;

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if let Ok(_turn) = self.access.turn() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.object) }
        }
    }
}
