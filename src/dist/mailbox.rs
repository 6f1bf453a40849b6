//! Where messages wait for the members of this process.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::{Error, Result, error};
use crate::gpu::locked;
use crate::passes::split::Label;

/// Its first words are its address.
pub type Message = Vec<u32>;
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
struct Shelves {
    waiting: BTreeMap<Address, VecDeque<Message>>,
    /// What ended all work.
    failure: Option<Error>,
    /// The members that will send nothing more.
    departed: Vec<usize>,
    /// What a thread is waiting for.
    awaited: Option<Address>,
}

#[derive(Default)]
pub struct Mailbox {
    shelves: Mutex<Shelves>,
    changed: Condvar,
    spares: Mutex<Vec<Message>>,
}

impl Mailbox {
    /// An empty message with room for so many words.
    pub fn room(&self, words: usize) -> Result<Message> {
        let mut message = self.spare(words);
        message.clear();
        let lacking = |_| error!(OutOfMemory, "no memory for a message of {words} words");
        message.try_reserve_exact(words).map_err(lacking).map(|()| message)
    }

    /// One that has served before and has that room, with its old words, or else a new one with none.
    pub fn spare(&self, words: usize) -> Message {
        let mut spares = locked(&self.spares);
        let fitting = (0..spares.len()).filter(|&at| (words..4 * words).contains(&spares[at].capacity()));
        let best = fitting.min_by_key(|&at| spares[at].capacity());
        best.map(|at| spares.remove(at)).unwrap_or_default()
    }

    pub fn recycle(&self, message: Message) {
        if message.capacity() >= LEAST_REUSED_WORDS {
            let mut spares = locked(&self.spares);
            spares.push(message);
            let excess = spares.len().saturating_sub(MOST_SPARES);
            spares.drain(..excess);
        }
    }

    pub fn deliver(&self, message: Message) {
        if let Some(&address) = message.first_chunk() {
            self.change(|shelves| shelves.waiting.entry(address).or_default().push_back(message));
        }
    }

    /// Ends every wait, now and later, with the first such error.
    pub fn fail(&self, cause: Error) {
        self.change(|shelves| _ = shelves.failure.get_or_insert(cause));
    }

    /// Keeps the others from waiting for a member whose work has failed. A rank tells them as it leaves.
    pub fn guarding<T>(&self, is_rank: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|_| Err(error!(Internal, "a device's thread failed")));
        if let (Err(cause), false) = (&outcome, is_rank) {
            self.fail(cause.clone());
        }
        outcome
    }

    pub fn failure(&self) -> Option<Error> {
        locked(&self.shelves).failure.clone()
    }

    #[cfg(feature = "mpi")]
    pub fn note_departure(&self, member: usize) {
        self.change(|shelves| shelves.departed.push(member));
    }

    /// Whether a thread waits for a message that has not come.
    #[cfg(feature = "mpi")]
    pub fn is_starved(&self) -> bool {
        let shelves = locked(&self.shelves);
        shelves.awaited.is_some_and(|address| !shelves.waiting.contains_key(&address))
    }

    fn change(&self, change: impl FnOnce(&mut Shelves)) {
        change(&mut locked(&self.shelves));
        self.changed.notify_all();
    }

    /// Waits for the next message at this address.
    pub fn take(&self, address: Address, sender: usize) -> Result<Message> {
        let mut shelves = locked(&self.shelves);
        let outcome = loop {
            if let Some(message) = shelves.waiting.get_mut(&address).and_then(VecDeque::pop_front) {
                if shelves.waiting[&address].is_empty() {
                    shelves.waiting.remove(&address);
                }
                break Ok(message);
            }
            if let Some(cause) = &shelves.failure {
                break Err(cause.clone());
            }
            if shelves.departed.contains(&sender) {
                break Err(error!(Device, "rank {sender} has finished, and this one still waits for it"));
            }
            shelves.awaited = Some(address);
            shelves = self.changed.wait(shelves).unwrap_or_else(PoisonError::into_inner);
        };
        shelves.awaited = None;
        outcome
    }
}
