//! Lets the caller end a long call early, as Python does on Ctrl-C.
//!
//! The calling thread is the only one that asks the caller whether to stop. It passes the answer to the threads that
//! work for it through a [`Flag`]. Long work calls [`check`] wherever it can stop and leave its state whole.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use web_time::Instant;

use crate::error::{Result, error};

/// The time between two questions to the caller, for whom each may mean waiting for a lock.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Raised once a call is to stop. The default is that of a call that cannot be interrupted.
#[derive(Clone, Default)]
pub struct Flag(Option<Arc<AtomicBool>>);

struct Poller {
    should_stop: Box<dyn FnMut() -> bool>,
    last_asked: Instant,
}

#[derive(Default)]
struct State {
    flag: Flag,
    /// Only on the calling thread.
    poller: Option<Poller>,
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

fn with_state<T>(state: State, work: impl FnOnce() -> T) -> T {
    struct Restore(State);

    impl Drop for Restore {
        fn drop(&mut self) {
            STATE.set(std::mem::take(&mut self.0));
        }
    }

    let _restore = Restore(STATE.replace(state));
    work()
}

impl Flag {
    /// The flag of the call that this thread is working for.
    pub fn current() -> Self {
        STATE.with_borrow(|state| state.flag.clone())
    }

    pub fn is_raised(&self) -> bool {
        self.0.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Runs `work` on this thread as a part of the call that the flag belongs to.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        with_state(State { flag: self.clone(), poller: None }, work)
    }
}

/// Ends calls early, from any thread. Clones share it.
///
/// A call that is cancelled fails with [`Interrupted`](crate::ErrorKind::Interrupted) at its next step, and its session
/// or trainer can be used again. Work that an adapter has been given is not taken back.
///
/// ```
/// # use wgnn::{Cancellation, Device, ErrorKind, Graph, Layer, Model, Session, Weights};
/// # let mut session = Session::new(&Device::cpu(), &Model::new([Layer::new("ReLU")], Weights::new())?)?;
/// # let graph = Graph::generate("grid:nodes=100,features=4")?;
/// let cancellation = Cancellation::new();
/// cancellation.clone().cancel(); // as another thread would
/// assert_eq!(cancellation.run(|| session.run(&graph)).unwrap_err().kind(), ErrorKind::Interrupted);
/// # Ok::<(), wgnn::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels the calls that [`Self::run`] is making, and all that it will make.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Runs `work` on this thread. The library's calls within it can be cancelled.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        Flag(Some(self.0.clone())).enter(work)
    }
}

/// Runs `work`, and calls `should_stop` on this thread about every 50 ms. Once that returns true, the library's calls
/// within `work` fail with [`Interrupted`](crate::ErrorKind::Interrupted).
pub fn interruptible<T>(should_stop: impl FnMut() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    let poller = Poller { should_stop: Box::new(should_stop), last_asked: Instant::now() };
    with_state(State { flag: Flag(Some(Arc::default())), poller: Some(poller) }, work)
}

/// Runs `work`, which cannot stop halfway, to its end.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    Flag::default().enter(work)
}

/// Whether the current call can be interrupted at all.
pub fn is_possible() -> bool {
    STATE.with_borrow(|state| state.flag.0.is_some())
}

/// Whether this thread is the one that asks the caller, and so must not block for long.
pub fn is_polling_thread() -> bool {
    STATE.with_borrow(|state| state.poller.is_some())
}

/// On the calling thread, asks the caller whether to stop, if that is due.
pub fn poll() {
    // The poller is taken out, since the caller's function may call the library again.
    let due = STATE.with_borrow_mut(|state| {
        let is_raised = state.flag.is_raised();
        state.poller.take_if(|poller| !is_raised && poller.last_asked.elapsed() >= POLL_INTERVAL)
    });
    let Some(mut poller) = due else { return };
    let stops = (poller.should_stop)();
    poller.last_asked = Instant::now();
    STATE.with_borrow_mut(|state| {
        state.poller = Some(poller);
        if let Some(flag) = &state.flag.0 {
            flag.store(stops, Ordering::Relaxed);
        }
    });
}

/// Fails if the work that this thread is doing within [`interruptible`] or [`Cancellation::run`] is to stop.
pub fn check() -> Result<()> {
    poll();
    match STATE.with_borrow(|state| state.flag.is_raised()) {
        true => Err(error!(Interrupted, "the call was interrupted")),
        false => Ok(()),
    }
}

/// Waits for a message from the threads that do the work, or until all of them have dropped their senders.
pub fn wait_for<T>(messages: &Receiver<T>) -> Option<T> {
    loop {
        // First, since a call may consist of many waits that are each shorter than the interval.
        poll();
        match messages.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => return outcome.ok(),
        }
    }
}
