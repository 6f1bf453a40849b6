//! The ranks of an MPI job, and what they do together.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::mailbox::{HEADER_WORDS, Mailbox, Message};
use crate::error::{Error, Result, ensure, error};
use crate::gpu::locked;

/// Of what all ranks do together. Each program that they split has a later one.
const COMMON_CHANNEL: u32 = 0;

/// For the thread that talks to MPI.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub enum Errand {
    Post(usize, Message),
    /// With what failed, if something did.
    Leave(Option<Error>),
}

/// What a launcher tells a process before MPI starts.
pub struct Launch {
    /// Its place among the ranks on its machine, and their number.
    pub local_rank: usize,
    pub local_ranks: usize,
}

impl Launch {
    /// None unless `mpirun` or Slurm started several ranks.
    pub fn from_environment() -> Option<Self> {
        let number = |names: &[&str]| {
            let text = names.iter().find_map(|name| std::env::var(name).ok())?;
            // Slurm writes `4(x2)` for four on each of two machines.
            text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<usize>().ok()
        };
        let ranks = number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"])?;
        let local_rank = number(&["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"]).unwrap_or(0);
        let local_ranks = number(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"]);
        (ranks > 1 && number(&["WGNN_MPI"]) != Some(0))
            .then(|| Self { local_rank, local_ranks: local_ranks.unwrap_or(1).max(1) })
    }
}

pub struct World {
    pub rank: usize,
    pub ranks: usize,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) errands: Sender<Errand>,
    pub(super) pump: Mutex<Option<JoinHandle<()>>>,
    /// Every rank counts these alike.
    pub(super) channels: AtomicU32,
    pub(super) rounds: AtomicU32,
}

impl World {
    /// Starts MPI, which a process can do once.
    pub fn join() -> Result<Arc<Self>> {
        #[cfg(feature = "mpi")]
        return super::mpi::start().map(Arc::new);
        #[cfg(not(feature = "mpi"))]
        Err(error!(
            Input,
            "several ranks were started, and this build lacks the feature `mpi`; WGNN_MPI=0 runs each on its own"
        ))
    }

    /// It comes first, and its messages must keep their form in every release. `WGNN_VARIANT` marks a patched build.
    pub fn agree_on_version(&self) -> Result<()> {
        let variant = std::env::var("WGNN_VARIANT").map(|variant| format!("+{variant}")).unwrap_or_default();
        self.agree("the version of wgnn", &format!("{}{variant}", env!("CARGO_PKG_VERSION")))
    }

    /// Tells the others, and stops MPI. A failure ends their work too.
    pub fn leave(&self, failure: Option<&Error>) {
        // If the thread has ended, there is nobody left to tell.
        let _ = self.errands.send(Errand::Leave(failure.cloned()));
        locked(&self.pump).take().map(JoinHandle::join);
    }

    /// What another rank's failure or silence has caused.
    pub fn failure(&self) -> Option<Error> {
        self.mailbox.failure()
    }

    pub(super) fn channel(&self) -> u32 {
        self.channels.fetch_add(1, Ordering::Relaxed) + COMMON_CHANNEL + 1
    }

    pub(super) fn post(&self, rank: usize, message: Message) -> Result<()> {
        if rank == self.rank {
            self.mailbox.deliver(message);
            return Ok(());
        }
        if message.len() > i32::MAX as usize {
            return Err(error!(OutOfMemory, "MPI cannot send {} words at once; use more ranks", message.len()));
        }
        let gone = |_| self.failure().unwrap_or_else(|| error!(Device, "this rank has left its job"));
        self.errands.send(Errand::Post(rank, message)).map_err(gone)
    }

    /// Sends each rank its words, and gives what each sent this one.
    pub(crate) fn trade<'a>(&self, words_for: impl Fn(usize) -> &'a [u32]) -> Result<Vec<Vec<u32>>> {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed);
        let address = |from: usize, to: usize| [COMMON_CHANNEL, round, from as u32, to as u32];
        (0..self.ranks)
            .try_for_each(|rank| self.post(rank, [&address(self.rank, rank)[..], words_for(rank)].concat()))?;
        let payload = |mut message: Message| {
            message.drain(..HEADER_WORDS);
            message
        };
        (0..self.ranks).map(|rank| self.mailbox.take(address(rank, self.rank), rank).map(payload)).collect()
    }

    /// The first rank's.
    pub(crate) fn broadcast(&self, words: &[u32]) -> Result<Vec<u32>> {
        Ok(self.trade(|_| if self.rank == 0 { words } else { &[] })?.swap_remove(0))
    }

    pub(crate) fn broadcast_bytes(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.broadcast(&to_words(bytes)).map(|words| to_bytes(&words).to_vec())
    }

    /// Every rank's.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let unreadable = |cause| error!(Input, "the ranks are not doing the same work: {cause}");
        let words = to_words(&serde_json::to_vec(own).map_err(unreadable)?);
        self.trade(|_| &words)?
            .iter()
            .map(|words| serde_json::from_slice(to_bytes(words)).map_err(unreadable))
            .collect()
    }

    /// Fails on every rank unless all give the same.
    pub fn agree(&self, subject: &str, own: &str) -> Result<()> {
        let all = self.gather(&(subject.to_owned(), own.to_owned()))?;
        for (rank, (other_subject, other)) in all.iter().enumerate() {
            let (first_subject, first) = &all[0];
            ensure!(other_subject == first_subject, "rank {rank} is at {other_subject}, and rank 0 at {first_subject}");
            ensure!(other == first, "the ranks disagree on {subject}: rank 0 has {first}, and rank {rank} has {other}");
        }
        Ok(())
    }
}

/// The first word says how many bytes of the last are filling.
pub fn to_words(bytes: &[u8]) -> Vec<u32> {
    let mut words = vec![0; 1 + bytes.len().div_ceil(4)];
    words[0] = (bytes.len().next_multiple_of(4) - bytes.len()) as u32;
    bytemuck::cast_slice_mut(&mut words[1..])[..bytes.len()].copy_from_slice(bytes);
    words
}

pub fn to_bytes(words: &[u32]) -> &[u8] {
    let Some((&filling, words)) = words.split_first() else { return &[] };
    &bytemuck::cast_slice(words)[..(4 * words.len()).saturating_sub(filling as usize)]
}
