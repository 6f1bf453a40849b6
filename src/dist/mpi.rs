//! The one thread that calls MPI. It moves messages while the others compute, and notices ranks that are gone.
//!
//! No call here blocks on another rank, except starting and finishing, so no rank can make this one hang.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mpi::Threading;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};

use super::mailbox::{HEADER_WORDS, Mailbox, Packet};
use super::world::{Command, World};
use crate::communicator::{to_bytes, to_words};
use crate::error::{Error, ErrorKind, Result, error};

/// The channel of the thread's own messages. The next word is their kind.
const CONTROL: u32 = u32::MAX;
const HEARTBEAT: u32 = 0;
const FINISHED: u32 = 1;
const FAILED: u32 = 2;

const BEAT: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(30);
/// How long a rank that has failed waits for the others to stop.
const GRACE: Duration = Duration::from_secs(3);
/// MPI cannot wake a thread. It looks again after a share of the time for which nothing has happened.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// While nothing waits for it, waking only disturbs the computation.
const IDLE_NAP: Duration = Duration::from_millis(4);
/// After this long a transfer that is under way is not worth a busy core.
const SPIN: Duration = Duration::from_millis(50);

/// A transfer that is under way. If it is dropped unfinished its memory is leaked, since MPI may still use that.
struct Transfer {
    request: Option<ManuallyDrop<Request<'static, [u32]>>>,
    message: ManuallyDrop<Packet>,
}

impl Transfer {
    fn start(message: Packet, begin: impl FnOnce(&'static mut [u32]) -> Request<'static, [u32]>) -> Self {
        let mut message = ManuallyDrop::new(message);
        // SAFETY: the words are on the heap, and are neither touched nor freed until `completed` has seen the request end.
        let words = unsafe { std::slice::from_raw_parts_mut(message.as_mut_ptr(), message.len()) };
        Self { request: Some(ManuallyDrop::new(begin(words))), message }
    }

    fn completed(&mut self) -> Option<Packet> {
        self.request = ManuallyDrop::into_inner(self.request.take()?).test().err().map(ManuallyDrop::new);
        self.request.is_none().then(|| std::mem::take(&mut *self.message))
    }
}

/// Whether a rank is waiting, and the messages that it has sent and received.
type Status = [u32; 3];

struct Peer {
    /// In the order in which they were sent.
    inbound: VecDeque<Transfer>,
    heard: Instant,
    has_left: bool,
    status: Status,
}

struct ProgressLoop {
    world: SimpleCommunicator,
    rank: usize,
    mailbox: Arc<Mailbox>,
    peers: Vec<Peer>,
    outbound: Vec<Transfer>,
    counts: [u32; 2],
    silence: Duration,
    /// Every rank's status while all wait, and since when that has not changed.
    stall: Option<(Vec<Status>, Instant)>,
}

pub fn start() -> Result<World> {
    let seconds = std::env::var("WGNN_RANK_TIMEOUT").ok().map(|text| {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let seconds = seconds.filter(|&seconds| seconds >= 4 * BEAT);
        seconds.ok_or_else(|| error!(Input, "WGNN_RANK_TIMEOUT: expected 2 or more seconds, found `{text}`"))
    });
    let (silence, mailbox) = (seconds.transpose()?.unwrap_or(SILENCE), Arc::<Mailbox>::default());
    let ((commands, queued), (started, has_started), shared) = (channel(), channel(), mailbox.clone());
    let work = move || {
        let Some((universe, _)) = mpi::initialize_with_threading(Threading::Funneled) else { return };
        let (world, universe) = (universe.world(), ManuallyDrop::new(universe));
        let (rank, ranks) = (world.rank() as usize, world.size() as usize);
        let _ = started.send((rank, ranks));
        let peer =
            |own| Peer { inbound: VecDeque::new(), heard: Instant::now(), has_left: own == rank, status: [0; 3] };
        let (peers, outbound) = ((0..ranks).map(peer).collect(), Vec::new());
        let mut progress =
            ProgressLoop { world, rank, mailbox: shared, peers, outbound, counts: [0; 2], silence, stall: None };
        // Finishing waits for every rank. Without it the launcher ends those that are left.
        if progress.run(&queued) {
            drop(ManuallyDrop::into_inner(universe));
        }
    };
    let progress = std::thread::Builder::new().name("mpi".to_owned()).spawn(work);
    let progress = progress.map_err(|cause| error!(Device, "cannot start a thread for MPI: {cause}"))?;
    let (rank, ranks) = has_started.recv().map_err(|_| error!(Device, "MPI did not start, or has already"))?;
    let world = World {
        rank,
        ranks,
        mailbox,
        commands,
        progress: Mutex::new(Some(progress)),
        channels: 0.into(),
        rounds: 0.into(),
    };
    if ranks == 1 {
        world.leave(None);
        return Err(error!(Input, "MPI finds one rank where several were started; use the launcher of wgnn's own MPI"));
    }
    Ok(world)
}

impl ProgressLoop {
    /// Whether every rank left in order.
    fn run(&mut self, commands: &Receiver<Command>) -> bool {
        let (mut beat, mut busy, mut next) = (Instant::now(), Instant::now(), None);
        let (mut has_left, mut deadline) = (false, None);
        loop {
            for command in next.take().into_iter().chain(commands.try_iter()) {
                busy = Instant::now();
                match command {
                    Command::Post(rank, message) => {
                        self.counts[0] = self.counts[0].wrapping_add(1);
                        self.send(rank, message);
                    }
                    Command::Leave(failure) => {
                        (has_left, deadline) = (true, failure.as_ref().map(|_| busy + GRACE));
                        self.announce_exit(failure);
                    }
                }
            }
            if self.poll() {
                busy = Instant::now();
            }
            if beat.elapsed() >= BEAT {
                // If this rank was stopped itself, the others' silence says nothing.
                if beat.elapsed() > 3 * BEAT {
                    self.peers.iter_mut().for_each(|peer| peer.heard = Instant::now());
                }
                beat = Instant::now();
                if let Err(cause) = self.watch(has_left) {
                    self.mailbox.fail(cause);
                    deadline = has_left.then_some(beat);
                }
            }
            if has_left && self.outbound.is_empty() && self.peers.iter().all(|peer| peer.has_left) {
                // One that has failed may not have waited for this one.
                return deadline.is_none() && self.mailbox.failure().is_none();
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return false;
            }
            let is_moving = !self.outbound.is_empty() || self.peers.iter().any(|peer| !peer.inbound.is_empty());
            if is_moving && busy.elapsed() < SPIN {
                std::thread::yield_now();
                continue;
            }
            let longest = if is_moving || self.mailbox.is_starved() { LONGEST_NAP } else { IDLE_NAP };
            next = match commands.recv_timeout((busy.elapsed() / 8).clamp(SHORTEST_NAP, longest)) {
                Err(std::sync::mpsc::RecvTimeoutError::Disconnected) if !has_left => Some(Command::Leave(None)),
                command => command.ok(),
            };
        }
    }

    fn send(&mut self, rank: usize, message: Packet) {
        let peer = self.world.process_at_rank(rank as i32);
        self.outbound.push(Transfer::start(message, |words| peer.immediate_send(StaticScope, &*words)));
    }

    fn tell_all(&mut self, kind: u32, detail: u32, words: &[u32]) {
        let (own, ranks) = (self.rank, self.peers.len());
        for rank in (0..ranks).filter(|&rank| rank != own) {
            self.send(rank, [&[CONTROL, kind, detail, 0], words].concat());
        }
    }

    fn announce_exit(&mut self, failure: Option<Error>) {
        let Some(cause) = failure else { return self.tell_all(FINISHED, 0, &[]) };
        // What came from elsewhere names its rank already.
        let text = self.mailbox.failure().map_or_else(|| format!("rank {}: {cause}", self.rank), |own| own.to_string());
        self.tell_all(FAILED, (cause.kind() == ErrorKind::Input).into(), &to_words(text.as_bytes()));
    }

    /// Whether a transfer started or ended.
    fn poll(&mut self) -> bool {
        let mut has_moved = false;
        while let Some((matched, status)) = self.world.any_process().immediate_matched_probe() {
            let words = status.count(u32::equivalent_datatype()) as usize;
            let mut message = self.mailbox.spare(words);
            message.resize(words, 0);
            let peer = &mut self.peers[status.source_rank() as usize];
            let transfer = Transfer::start(message, |words| matched.immediate_matched_receive_into(StaticScope, words));
            peer.inbound.push_back(transfer);
            (peer.heard, has_moved) = (Instant::now(), true);
        }
        self.outbound
            .retain_mut(|transfer| transfer.completed().map(|message| self.mailbox.recycle(message)).is_none());
        for rank in 0..self.peers.len() {
            while let Some(message) = self.peers[rank].inbound.front_mut().and_then(Transfer::completed) {
                self.peers[rank].inbound.pop_front();
                self.open(rank, message);
                has_moved = true;
            }
        }
        has_moved
    }

    fn open(&mut self, rank: usize, message: Packet) {
        let peer = &mut self.peers[rank];
        match message[..] {
            [CONTROL, HEARTBEAT, _, _, waits, sent, received] => peer.status = [waits, sent, received],
            [CONTROL, kind, is_of_input, _, ..] => {
                if kind == FAILED {
                    let kind = if is_of_input == 1 { ErrorKind::Input } else { ErrorKind::Device };
                    self.mailbox.fail(Error::new(kind, String::from_utf8_lossy(to_bytes(&message[HEADER_WORDS..]))));
                }
                peer.has_left = true;
                self.mailbox.note_departure(rank);
            }
            _ => {
                self.counts[1] = self.counts[1].wrapping_add(1);
                self.mailbox.deliver(message);
            }
        }
    }

    /// Shows that this rank lives, and fails if another does not, or if all wait for each other.
    fn watch(&mut self, has_left: bool) -> Result<()> {
        let status = [self.mailbox.is_starved().into(), self.counts[0], self.counts[1]];
        self.peers[self.rank].status = status;
        if !has_left {
            self.tell_all(HEARTBEAT, 0, &status);
        }
        if let Some(rank) = self.peers.iter().position(|peer| !peer.has_left && peer.heard.elapsed() > self.silence) {
            return Err(error!(
                Timeout,
                "rank {rank} has been silent for {:?}: it has died, or is cut off", self.silence
            ));
        }
        let statuses: Vec<_> = self.peers.iter().map(|peer| peer.status).collect();
        let under_way = statuses.iter().fold(0, |sum: u32, [_, sent, got]| sum.wrapping_add(*sent).wrapping_sub(*got));
        self.stall.take_if(|(earlier, _)| *earlier != statuses);
        let all_wait = under_way == 0 && statuses.iter().all(|[waits, ..]| *waits == 1);
        match all_wait && self.stall.get_or_insert((statuses, Instant::now())).1.elapsed() > 8 * BEAT {
            true => Err(error!(Device, "every rank waits for another; they are not doing the same work")),
            false => Ok(()),
        }
    }
}
