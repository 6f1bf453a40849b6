//! The way into rayon. Every call of rayon goes through here, because rayon's global pool has no threads in a forked
//! child and cannot be replaced, and because the pool's threads must hear of an interrupt.

use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::mpsc::channel;
use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::fork::{Generation, is_forked};
use super::interrupt::{self, Flag};
use crate::error::{Result, ensure, error};

/// A pool that starts new threads when it is used in a forked child.
pub struct Pool {
    /// Zero for rayon's default.
    threads: usize,
    /// Null, or from `Box::into_raw`. A lock would stay locked in a child that was forked while a thread held it.
    started: AtomicPtr<Started>,
}

struct Started {
    generation: Generation,
    pool: ManuallyDrop<ThreadPool>,
}

impl Drop for Started {
    fn drop(&mut self) {
        if !self.generation.is_inherited() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.pool) }
        }
    }
}

impl Pool {
    pub const fn new(threads: usize) -> Self {
        Self { threads, started: AtomicPtr::new(std::ptr::null_mut()) }
    }

    fn get(&self) -> Result<&ThreadPool> {
        loop {
            let known = self.started.load(Ordering::Acquire);
            // SAFETY: a pointer that was stored is freed only when `self` is dropped.
            if let Some(started) = unsafe { known.as_ref() }.filter(|started| !started.generation.is_inherited()) {
                return Ok(&started.pool);
            }
            let pool = ThreadPoolBuilder::new().num_threads(self.threads).build();
            let pool = ManuallyDrop::new(pool.map_err(|cause| error!(Device, "cannot start threads: {cause}"))?);
            let fresh = Box::into_raw(Box::new(Started { generation: Generation::current(), pool }));
            if self.started.compare_exchange(known, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread was first, so this pointer was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// Starts the threads, unless this process has them already.
    pub fn start(&self) -> Result<()> {
        self.get().map(drop)
    }

    /// Runs `work` on the pool's threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.get()?.install(work)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let started = *self.started.get_mut();
        if !started.is_null() {
            // SAFETY: it came from `Box::into_raw`, and nothing borrows `self`.
            drop(unsafe { Box::from_raw(started) });
        }
    }
}

/// Null, or the pool that [`set_threads`] chose, which is never freed.
static CHOSEN: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());
const MOST_THREADS: usize = 1024;

/// Gives all of wgnn's later work in this process `count` threads of its own. With 0 it goes back to rayon's global
/// pool, which has a thread for each core unless `RAYON_NUM_THREADS` says otherwise.
///
/// A call that is made from within a rayon pool still uses that pool. The threads of each count that was ever set last
/// as long as the process, and sleep while they are not used.
pub fn set_threads(count: usize) -> Result<()> {
    static STARTED: Mutex<Vec<&'static Pool>> = Mutex::new(Vec::new());
    ensure!(count <= MOST_THREADS, "expected at most {MOST_THREADS} threads, found {count}");
    if count == 0 {
        CHOSEN.store(std::ptr::null_mut(), Ordering::Release);
        return Ok(());
    }
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    let pool = started.iter().copied().find(|pool| pool.threads == count).unwrap_or_else(|| {
        started.push(Box::leak(Box::new(Pool::new(count))));
        started[started.len() - 1]
    });
    pool.start().map(|()| CHOSEN.store(std::ptr::from_ref(pool).cast_mut(), Ordering::Release))
}

/// The pool that stands in for the global one, in a forked child or after [`set_threads`], unless this thread is in a
/// pool already.
fn replacement() -> Option<&'static ThreadPool> {
    static IN_CHILD: Pool = Pool::new(0);
    // SAFETY: it is null, or from a `&'static Pool`.
    let chosen = unsafe { CHOSEN.load(Ordering::Acquire).as_ref() };
    let pool = chosen.or_else(|| is_forked().then_some(&IN_CHILD)).filter(|_| !is_in_pool())?;
    let started = pool.get().ok();
    if started.is_none() {
        // No thread can be started, so this one becomes a pool of its own.
        std::mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
    }
    started
}

/// Returns the number of threads in the pool that a call from this thread uses.
pub fn count() -> usize {
    replacement().map_or_else(rayon::current_num_threads, ThreadPool::current_num_threads)
}

/// Runs `work`, in which rayon's parallel iterators may be used.
pub fn parallel<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match replacement() {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

/// As [`rayon::in_place_scope`].
pub fn in_place_scope<'scope, T>(work: impl FnOnce(&rayon::Scope<'scope>) -> T) -> T {
    match replacement() {
        Some(pool) => pool.in_place_scope(work),
        None => rayon::in_place_scope(work),
    }
}

/// As [`rayon::join`], for long work that checks for interrupts.
pub fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    let flag = &Flag::current();
    let both = move || rayon::join(|| flag.enter(a), || flag.enter(b));
    if !interrupt::is_polling_thread() || is_in_pool() {
        return parallel(both);
    }
    let (sender, receiver) = channel();
    let outcome = in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(both())));
        interrupt::wait_for(&receiver)
    });
    outcome.unwrap_or_else(|| unreachable!("the scope passes on the panic of a job that sent nothing"))
}

pub fn is_in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// Calls `body` `count` times, side by side, from a thread that is in a pool.
pub fn on_pool(count: usize, body: &(dyn Fn() + Sync)) {
    if count <= 1 {
        return body();
    }
    rayon::join(|| on_pool(count / 2, body), || on_pool(count - count / 2, body));
}

/// As [`OnceLock::get_or_init`], for a `make` that uses the pool. A thread that waits for the pool takes other jobs
/// meanwhile, which may ask for the same value, so none may be blocked. Two threads may thus both call `make`.
pub fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
