//! Tells what this process made from what it inherited through `fork`.
//!
//! A forked child has its parent's memory and only one of its threads. A thread pool or a driver that it inherits
//! would wait for ever for the others, when it is used and often when it is dropped.

use std::sync::atomic::{AtomicU32, Ordering};

/// The forks between this process and the ancestor that first used wgnn.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Identifies a process among its ancestors. Unlike a process id, it costs no system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u32);

impl Generation {
    pub fn current() -> Self {
        count_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether it is an ancestor's, and not this process's own.
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// Whether this process was forked from one that had used wgnn.
pub fn is_forked() -> bool {
    Generation::current().0 > 0
}

#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::AtomicBool;

    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }

    // Not a `Once`, which a child would wait on for ever if the fork came while another thread ran it.
    static IS_COUNTING: AtomicBool = AtomicBool::new(false);
    if !IS_COUNTING.load(Ordering::Relaxed) && !IS_COUNTING.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler only changes an atomic, which is allowed between a fork and its return.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

#[cfg(not(unix))]
fn count_forks() {}
