//! The adapters that an app can offer its user, and the ids by which it finds one again.

use std::fmt;

use crate::device::Device;
use crate::error::Result;
pub use crate::gpu::Class as AdapterClass;
use crate::gpu::{Adapter, off_thread};
use crate::tune::{AdapterFile, Database};

/// An adapter that can be opened. It serialises as `wgnn adapters --json` lists it, with its limits and tuning state.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// What an app saves, and later gives to [`Device::named`]. It outlasts a driver's update and a change in the order
    /// of the adapters. Cards of one kind are told apart by their slot where the driver names it, or else by their order.
    pub id: String,
    /// The driver's name for it.
    pub name: String,
    /// `vulkan`, `metal`, `dx12`, `gl` or `webgpu`.
    pub backend: String,
    /// What kind of hardware it is.
    pub class: AdapterClass,
    #[serde(flatten)]
    details: Details,
}

#[derive(Clone, serde::Serialize)]
struct Details {
    number: usize,
    #[serde(flatten)]
    adapter: Adapter,
    #[serde(flatten)]
    tuning: TuningState,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct TuningState {
    pub own_entries: usize,
    pub shipped_entries: usize,
    pub stale_entries: usize,
    pub calibrated: bool,
}

impl fmt::Debug for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.adapter.driver)
    }
}

impl TuningState {
    fn of(adapter: &Adapter, database: &Database) -> Self {
        let is_its = |key: &str| key == adapter.identity.key();
        let (own, shipped) = (database.stored(is_its), Database::shipped(is_its));
        let count = |files: &[AdapterFile]| files.iter().map(|file| file.entries.len()).sum();
        let entries = own.iter().chain(&shipped).flat_map(|file| &file.entries);
        Self {
            own_entries: count(&own),
            shipped_entries: count(&shipped),
            stale_entries: entries.filter(|entry| entry.is_stale()).count(),
            calibrated: own.iter().any(|file| file.calibration.is_some() && !file.is_borrowed),
        }
    }
}

impl AdapterInfo {
    pub(crate) fn of_each(adapters: Vec<Adapter>, database: &Database) -> Vec<Self> {
        let ids = Adapter::ids(&adapters);
        let describe = |(number, (adapter, id)): (usize, (Adapter, String))| Self {
            id,
            name: adapter.full_name.clone(),
            backend: adapter.identity.backend.clone(),
            class: adapter.identity.class,
            details: Details { number, tuning: TuningState::of(&adapter, database), adapter },
        };
        adapters.into_iter().zip(ids).enumerate().map(describe).collect()
    }

    pub(crate) fn details(&self) -> (&Adapter, TuningState) {
        (&self.details.adapter, self.details.tuning)
    }
}

/// Its name and back end, and whether it is software.
impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.details.adapter.fmt(f)
    }
}

impl Device {
    /// Lists the adapters, best first. The CPU is not among them: it is always there, under the name `cpu`.
    ///
    /// ```
    /// use wgnn::{Device, ErrorKind};
    ///
    /// let saved = Device::adapters().first().map_or("cpu".to_owned(), |adapter| adapter.id.clone());
    /// let device = match Device::named(&saved) {
    ///     Err(cause) if cause.kind() == ErrorKind::NoAdapter => Device::auto()?,
    ///     opened => opened?,
    /// };
    /// # Ok::<(), wgnn::Error>(())
    /// ```
    pub fn adapters() -> Vec<AdapterInfo> {
        AdapterInfo::of_each(Adapter::all(), &Database::from_environment())
    }

    /// As [`Self::adapters`], without blocking the thread. In a browser it is the only way to list them.
    pub async fn adapters_async() -> Result<Vec<AdapterInfo>> {
        #[cfg(target_family = "wasm")]
        let list = async { Ok(AdapterInfo::of_each(Adapter::all_of_browser().await, &Database::from_environment())) };
        #[cfg(not(target_family = "wasm"))]
        let list = async { Ok(Self::adapters()) };
        off_thread(list).await
    }
}
