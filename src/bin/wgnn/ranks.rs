//! This process as one rank of an MPI job.

use std::sync::Arc;

use wgnn::unstable::{Launch, World, error};
use wgnn::{ErrorKind, Result};

use crate::output;

pub struct Rank {
    pub world: Arc<World>,
    /// Among the ranks on this machine.
    pub local: usize,
    command: &'static str,
}

impl Rank {
    /// None unless a launcher started several. `command` is none for one that cannot share its work.
    pub fn join(command: Option<&'static str>) -> Result<Option<Self>> {
        let Some(Launch { local_rank, local_ranks }) = Launch::from_environment() else { return Ok(None) };
        let Some(command) = command else {
            let message =
                "only `infer`, `train` and `explain` share their work among ranks; WGNN_MPI=0 runs each on its own";
            return Err(error(ErrorKind::Input, message));
        };
        share_cores(local_ranks);
        let world = World::join()?;
        if world.rank > 0 {
            output::hush();
        }
        explain_termination(world.rank == 0);
        Ok(Some(Self { world, local: local_rank, command }))
    }

    pub fn agree(&self) -> Result<()> {
        self.world.agree_on_version().and_then(|()| self.world.agree("the command", self.command))
    }

    /// An error that another rank has passed on is left to that one, and to the first.
    pub fn tells_errors(&self) -> bool {
        self.world.rank == 0 || self.world.failure().is_none_or(|cause| cause.kind() == ErrorKind::Timeout)
    }
}

/// Ranks that are not bound to cores of their own would each start a thread for every core.
fn share_cores(local_ranks: usize) {
    let visible = std::thread::available_parallelism().map_or(1, usize::from);
    #[cfg(target_os = "linux")]
    // SAFETY: it only reads a number.
    let all = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(visible);
    #[cfg(not(target_os = "linux"))]
    let all = visible;
    if std::env::var_os("RAYON_NUM_THREADS").is_none() {
        // It fails only if the threads have started already, and they then serve as they are.
        let _ = rayon::ThreadPoolBuilder::new().num_threads((all / local_ranks).clamp(1, visible)).build_global();
    }
}

/// When a rank dies, a launcher ends the others with `SIGTERM`.
fn explain_termination(is_first: bool) {
    if is_first {
        crate::signals::print_on_sigterm(
            "error: the job was ended, as it is when a rank dies; training goes on from its checkpoint\n",
        );
    }
}
