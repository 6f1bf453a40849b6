//! How a session runs.

use std::path::PathBuf;
use std::time::Duration;

use crate::dist::Sharing;
use crate::gpu::TIMEOUT;
use crate::passes::Pass;
use crate::plan::Precision;
use crate::tune::FrozenChoices;

/// Settings of a [`Session`](crate::Session).
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) precision: Precision,
    pub(crate) reorder: bool,
    pub(crate) feedback: bool,
    pub(crate) frozen: Option<FrozenChoices>,
    pub(crate) without: Vec<Pass>,
    pub(crate) timeout: Duration,
    pub(crate) falls_back: bool,
    pub(crate) memory_limit: Option<u64>,
    pub(crate) offload_dir: Option<PathBuf>,
    pub(crate) sharing: Sharing,
    /// Whether every rank gets the outputs, and not the first alone.
    pub(crate) tells_every_rank: bool,
    /// Whether plans are for a recorder.
    pub(crate) is_recorded: bool,
    /// Whether plans are for chosen nodes.
    pub(crate) is_pruned: bool,
    /// The part of the memory limit that something else holds.
    pub(crate) reserved_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            precision: Precision::F32,
            reorder: false,
            feedback: false,
            frozen: None,
            without: Vec::new(),
            timeout: TIMEOUT,
            falls_back: false,
            memory_limit: None,
            offload_dir: None,
            sharing: Sharing::default(),
            tells_every_rank: false,
            is_recorded: false,
            is_pruned: false,
            reserved_bytes: 0,
        }
    }
}

impl Options {
    /// Single precision, the graph's own order, and configurations from the tuning database.
    pub fn new() -> Self {
        Self::default()
    }

    /// How an adapter stores features. The CPU always uses `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Renumbers nodes so that neighbours lie close in memory. The output keeps the caller's order.
    ///
    /// It takes about as long as a few runs, and pays on large graphs that have locality but are numbered without it.
    pub fn reorder(self, reorder: bool) -> Self {
        Self { reorder, ..self }
    }

    /// Times each kernel in every run on an adapter, for [`Session::observations`](crate::Session::observations).
    /// A streamed run is not timed.
    pub fn feedback(self, feedback: bool) -> Self {
        Self { feedback, ..self }
    }

    /// How long to wait for an adapter's work before failing with [`ErrorKind::Timeout`](crate::ErrorKind::Timeout).
    ///
    /// The default is ten minutes. The work itself cannot be stopped, and what follows it on the device waits for it.
    /// Uploads of over 32 MiB keep the default. A browser has a limit of its own instead.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Moves the session to the CPU for good if its adapter fails, is lost, runs out of memory or times out.
    ///
    /// The run then succeeds, a warning is logged, and [`Session::fallback`](crate::Session::fallback) has the cause.
    pub fn fall_back_to_cpu(self, falls_back: bool) -> Self {
        Self { falls_back, ..self }
    }

    /// Keeps what the session holds on an adapter within so many bytes, the memory that transfers pass through included.
    ///
    /// A model that needs more is streamed from the host, layer by layer and block by block. If even that does not
    /// fit, the error names a limit that would. The CPU ignores it.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Keeps a streamed model's values in mapped files in this folder, and not in host memory. The files have no
    /// names, and are gone when the session is.
    pub fn offload_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { offload_dir: Some(folder.into()), ..self }
    }

    /// How [several devices](crate::Device::several) share the work. One device ignores it.
    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// What ranks must agree on.
    pub(crate) fn summary(&self) -> String {
        let Self { precision, reorder, without, sharing, .. } = self;
        format!("{precision:?}, reorder {reorder}, without {without:?}, {}", serde_json::json!(sharing))
    }

    /// Switches a rewrite off.
    pub fn without(mut self, pass: Pass) -> Self {
        self.without.push(pass);
        self
    }

    /// Uses these configurations on an adapter, and no others.
    pub fn frozen(self, choices: FrozenChoices) -> Self {
        Self { frozen: Some(choices), ..self }
    }
}
