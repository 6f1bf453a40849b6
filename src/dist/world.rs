//! The ranks of an MPI job, and what they do together.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::mailbox::{HEADER_WORDS, Mailbox, Packet};
use crate::communicator::Communicator;
use crate::error::{Error, Result, error};
use crate::gpu::locked;

/// Of what all ranks do together. Each program that they split has a later one.
const COMMON_CHANNEL: u32 = 0;

/// For the thread that talks to MPI.
#[cfg_attr(not(feature = "mpi"), expect(dead_code))]
pub enum Command {
    Post(usize, Packet),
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
    pub(super) commands: Sender<Command>,
    pub(super) progress: Mutex<Option<JoinHandle<()>>>,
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
        let _ = self.commands.send(Command::Leave(failure.cloned()));
        locked(&self.progress).take().map(JoinHandle::join);
    }

    /// What another rank's failure or silence has caused.
    pub fn failure(&self) -> Option<Error> {
        self.mailbox.failure()
    }

    pub(super) fn channel(&self) -> u32 {
        self.channels.fetch_add(1, Ordering::Relaxed) + COMMON_CHANNEL + 1
    }

    pub(super) fn post(&self, rank: usize, message: Packet) -> Result<()> {
        if rank == self.rank {
            self.mailbox.deliver(message);
            return Ok(());
        }
        if message.len() > i32::MAX as usize {
            return Err(error!(OutOfMemory, "MPI cannot send {} words at once; use more ranks", message.len()));
        }
        let gone = |_| self.failure().unwrap_or_else(|| error!(Device, "this rank has left its job"));
        self.commands.send(Command::Post(rank, message)).map_err(gone)
    }

    /// Fails on every rank unless all pass the same text.
    pub fn agree(&self, subject: &str, own: &str) -> Result<()> {
        (self as &dyn Communicator).agree(subject, own)
    }
}

impl Communicator for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn all_to_all(&self, words: &[&[u32]]) -> Result<Vec<Vec<u32>>> {
        let round = self.rounds.fetch_add(1, Ordering::Relaxed);
        let address = |from: usize, to: usize| [COMMON_CHANNEL, round, from as u32, to as u32];
        (0..self.ranks).try_for_each(|rank| self.post(rank, [&address(self.rank, rank)[..], words[rank]].concat()))?;
        let payload = |mut message: Packet| {
            message.drain(..HEADER_WORDS);
            message
        };
        (0..self.ranks).map(|rank| self.mailbox.take(address(rank, self.rank), rank).map(payload)).collect()
    }
}
