//! Where messages wait for the ranks of this process.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::{Error, Result, error};
use crate::gpu::locked;
use crate::passes::split::Label;

/// Its first words are its address.
pub type Packet = Vec<u32>;
pub const HEADER_WORDS: usize = 4;
/// A channel, and a label.
pub type Address = [u32; HEADER_WORDS];

/// Fresh memory of this size costs more in page faults than filling it does.
const LEAST_REUSED_WORDS: usize = 1 << 14;
const MOST_SPARES: usize = 8;

pub fn address(channel: u32, label: Label) -> Address {
    [channel, label.exchange, label.from, label.to]
}

#[derive(Default)]
struct Queues {
    waiting: BTreeMap<Address, VecDeque<Packet>>,
    /// What ended all work.
    failure: Option<Error>,
    /// The ranks that will send nothing more.
    departed: Vec<usize>,
    /// What a thread is waiting for.
    awaited: Option<Address>,
}

#[derive(Default)]
pub struct Mailbox {
    queues: Mutex<Queues>,
    changed: Condvar,
    spares: Mutex<Vec<Packet>>,
}

impl Mailbox {
    /// Returns an empty packet with room for `words`.
    pub fn room(&self, words: usize) -> Result<Packet> {
        let mut message = self.spare(words);
        message.clear();
        let lacking = |_| error!(OutOfMemory, "no memory for a message of {words} words");
        message.try_reserve_exact(words).map_err(lacking).map(|()| message)
    }

    /// Returns a used packet with room for `words`, which still has its old contents, or else an empty one.
    pub fn spare(&self, words: usize) -> Packet {
        let mut spares = locked(&self.spares);
        let fitting = (0..spares.len()).filter(|&at| (words..4 * words).contains(&spares[at].capacity()));
        let best = fitting.min_by_key(|&at| spares[at].capacity());
        best.map(|at| spares.remove(at)).unwrap_or_default()
    }

    pub fn recycle(&self, message: Packet) {
        if message.capacity() >= LEAST_REUSED_WORDS {
            let mut spares = locked(&self.spares);
            spares.push(message);
            let excess = spares.len().saturating_sub(MOST_SPARES);
            spares.drain(..excess);
        }
    }

    pub fn deliver(&self, message: Packet) {
        if let Some(&address) = message.first_chunk() {
            self.change(|queues| queues.waiting.entry(address).or_default().push_back(message));
        }
    }

    /// Ends every wait, now and later, with the first such error.
    pub fn fail(&self, cause: Error) {
        self.change(|queues| _ = queues.failure.get_or_insert(cause));
    }

    /// Keeps the others from waiting for a rank whose work has failed. A rank tells them as it leaves.
    pub fn guarding<T>(&self, is_rank: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|_| Err(error!(Internal, "a device's thread failed")));
        if let (Err(cause), false) = (&outcome, is_rank) {
            self.fail(cause.clone());
        }
        outcome
    }

    pub fn failure(&self) -> Option<Error> {
        locked(&self.queues).failure.clone()
    }

    #[cfg(feature = "mpi")]
    pub fn note_departure(&self, rank: usize) {
        self.change(|queues| queues.departed.push(rank));
    }

    /// Whether a thread waits for a message that has not come.
    #[cfg(feature = "mpi")]
    pub fn is_starved(&self) -> bool {
        let queues = locked(&self.queues);
        queues.awaited.is_some_and(|address| !queues.waiting.contains_key(&address))
    }

    fn change(&self, change: impl FnOnce(&mut Queues)) {
        change(&mut locked(&self.queues));
        self.changed.notify_all();
    }

    /// Waits for the next message at this address.
    pub fn take(&self, address: Address, sender: usize) -> Result<Packet> {
        let mut queues = locked(&self.queues);
        let outcome = loop {
            if let Some(message) = queues.waiting.get_mut(&address).and_then(VecDeque::pop_front) {
                if queues.waiting[&address].is_empty() {
                    queues.waiting.remove(&address);
                }
                break Ok(message);
            }
            if let Some(cause) = &queues.failure {
                break Err(cause.clone());
            }
            if queues.departed.contains(&sender) {
                break Err(error!(Device, "rank {sender} has finished, and this one still waits for it"));
            }
            queues.awaited = Some(address);
            queues = self.changed.wait(queues).unwrap_or_else(PoisonError::into_inner);
        };
        queues.awaited = None;
        outcome
    }
}
