//! Threads that join in the caller's parallel loops with a delay of under a microsecond.
//!
//! A model on a small batch is a sequence of loops of 10 to 50 µs, and waking a thread for each would take as long. So
//! workers poll for the next loop before they sleep. The caller works too, and never waits for a worker to arrive. They
//! are not jobs in rayon's pool, since spawning one allocates.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread::{self, Thread};
use std::time::Duration;

use web_time::Instant;

use super::fork::Generation;

/// How long a thread polls before it gives its core up. It spans the host's work between two stages or two batches.
const POLLING: Duration = Duration::from_millis(1);
/// The sleep between two looks at workers that are still inside a loop after that.
const NAP: Duration = Duration::from_micros(100);

pub type Body<'a> = &'a (dyn Fn() + Sync);

/// What a process's workers watch.
struct Shared {
    generation: Generation,
    /// The caller that holds the lock has the workers.
    threads: Mutex<Vec<Thread>>,
    /// The body of the loop that is running, on the caller's stack, or null.
    body: AtomicPtr<Body<'static>>,
    /// Counts the loops.
    epoch: AtomicUsize,
    /// The number of workers that the latest loop is for.
    wanted: AtomicUsize,
    /// The workers that may have read `body` and not yet left it.
    inside: AtomicUsize,
}

/// The sole use of the process's workers.
pub struct Workers {
    shared: &'static Shared,
    threads: MutexGuard<'static, Vec<Thread>>,
}

/// Polls for up to [`POLLING`], and returns whether `is_ready` came true.
fn poll(is_ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < POLLING {
        for _ in 0..32 {
            if is_ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        // The awaited thread may be on the same core.
        thread::yield_now();
    }
    false
}

impl Shared {
    /// A forked child has none of its parent's threads, and starts afresh.
    fn of_this_process() -> &'static Self {
        /// Null, or from `Box::leak`.
        static LATEST: AtomicPtr<Shared> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let known = LATEST.load(SeqCst);
            // SAFETY: what it points to is never freed.
            if let Some(own) = unsafe { known.as_ref() }.filter(|own| !own.generation.is_inherited()) {
                return own;
            }
            let (generation, (threads, body, epoch, wanted, inside)) = (Generation::current(), Default::default());
            let fresh = Box::leak(Box::new(Self { generation, threads, body, epoch, wanted, inside }));
            let _ = LATEST.compare_exchange(known, fresh, SeqCst, SeqCst);
        }
    }

    fn serve(&self, number: usize) {
        loop {
            let served = self.epoch.load(SeqCst);
            self.inside.fetch_add(1, SeqCst);
            // SAFETY: `Workers` clears the pointer and then waits until no worker is inside, so one that finds it set
            // after entering leaves before the body's borrows end.
            if let Some(body) = unsafe { self.body.load(SeqCst).as_ref() } {
                body();
            }
            self.inside.fetch_sub(1, SeqCst);
            let is_called = || self.epoch.load(SeqCst) != served && number < self.wanted.load(Relaxed);
            if !poll(is_called) {
                while !is_called() {
                    thread::park();
                }
            }
        }
    }
}

impl Workers {
    /// Returns `None` while another loop has them.
    pub fn take() -> Option<Self> {
        let shared = Shared::of_this_process();
        let threads = match shared.threads.try_lock() {
            Ok(threads) => threads,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Self { shared, threads })
    }

    /// Runs `body`, which must not unwind, on this thread and on each of `count` workers that arrives meanwhile.
    pub fn run(mut self, count: usize, body: Body) {
        let shared = self.shared;
        for number in self.threads.len()..count {
            // With fewer threads a loop is only slower.
            let Ok(started) = thread::Builder::new().name("wgnn".into()).spawn(move || shared.serve(number)) else {
                break;
            };
            self.threads.push(started.thread().clone());
        }
        shared.body.store(std::ptr::from_ref(&body).cast_mut().cast(), SeqCst);
        shared.wanted.store(count, Relaxed);
        shared.epoch.fetch_add(1, SeqCst);
        self.threads.iter().take(count).for_each(Thread::unpark);
        body();
        drop(self);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.body.store(std::ptr::null_mut(), SeqCst);
        let have_left = || self.shared.inside.load(SeqCst) == 0;
        if !have_left() && !poll(have_left) {
            while !have_left() {
                thread::sleep(NAP);
            }
        }
    }
}
