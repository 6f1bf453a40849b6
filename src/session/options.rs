//! How a session runs.

use std::path::PathBuf;
use std::time::Duration;

use crate::device::Device;
use crate::dist::Sharing;
use crate::passes::Pass;
use crate::plan::Precision;
use crate::runtime::Settings;
use crate::tune::FrozenChoices;

/// Settings of a [`Session`](crate::Session).
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) runtime: Settings,
    pub(crate) reorder: bool,
    pub(crate) feedback: bool,
    pub(crate) without: Vec<Pass>,
    pub(crate) falls_back: bool,
    pub(crate) sharing: Sharing,
    /// Whether every MPI rank gets the outputs, and not the first alone.
    pub(crate) tells_every_rank: bool,
}

impl Options {
    /// Single precision, the graph's own order, and configurations from the tuning database.
    pub fn new() -> Self {
        Self::default()
    }

    /// How an adapter stores features. The CPU always uses `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { runtime: Settings { precision, ..self.runtime }, ..self }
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
        Self { runtime: Settings { timeout, ..self.runtime }, ..self }
    }

    /// Moves the session to the CPU for good if its adapter fails, is lost, runs out of memory or times out.
    ///
    /// The run then succeeds, a warning is logged, and [`Session::fallback`](crate::Session::fallback) has the cause.
    pub fn fall_back_to_cpu(self, falls_back: bool) -> Self {
        Self { falls_back, ..self }
    }

    /// Keeps what the session holds on an adapter within `bytes`, the memory that transfers pass through included.
    ///
    /// A model that needs more is streamed from the host, layer by layer and block by block. If even that does not
    /// fit, the error names a limit that would. On several devices it holds for each. The CPU ignores it.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { runtime: Settings { memory_limit: Some(bytes), ..self.runtime }, ..self }
    }

    /// Keeps a streamed model's values in a mapped file in this folder, and not in host memory. The file has no name,
    /// and is gone when the session is.
    pub fn offload_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { runtime: Settings { offload_dir: Some(folder.into()), ..self.runtime }, ..self }
    }

    /// How [several devices](crate::Device::several) share the work. One device ignores it.
    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// What ranks must agree on.
    pub(crate) fn summary(&self) -> String {
        let Self { runtime: Settings { precision, .. }, reorder, without, sharing, .. } = self;
        format!("{precision:?}, reorder {reorder}, without {without:?}, {}", serde_json::json!(sharing))
    }

    /// Drops, with a warning, a memory limit that this device has no use for.
    pub(crate) fn without_unused_limit(mut self, device: &Device) -> Self {
        if !device.has_adapter() && self.runtime.memory_limit.take().is_some() {
            log::warn!("a memory limit is for adapters; `{}` takes the memory that it needs", device.name());
        }
        self
    }

    /// Switches a rewrite off.
    pub fn without(mut self, pass: Pass) -> Self {
        self.without.push(pass);
        self
    }

    /// Uses these configurations on an adapter, and no others.
    pub fn frozen(self, choices: FrozenChoices) -> Self {
        Self { runtime: Settings { frozen: Some(choices), ..self.runtime }, ..self }
    }
}
