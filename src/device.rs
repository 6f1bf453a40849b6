//! Where models run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::communicator::Peers;
use crate::dist::{DeviceGroup, World};
use crate::error::{Result, ensure, error, left_out};
use crate::gpu::{Adapter, Gpu, Switches, off_thread};
use crate::runtime::{Backend, LocalDevice, TunedGpu};
use crate::tune::Database;

/// A GPU adapter, the CPU, several of those, or the reference. Clones share it.
#[derive(Clone)]
pub struct Device(pub(crate) Devices);

#[derive(Clone)]
pub enum Devices {
    One(LocalDevice),
    Group(Arc<DeviceGroup>),
}

impl Device {
    pub(crate) fn one(device: LocalDevice) -> Self {
        Self(Devices::One(device))
    }

    /// The best hardware GPU, or else the CPU. A software adapter is slower than the CPU, and never chosen.
    ///
    /// A session runs a graph on the CPU even so if it is [too small](crate::Session::placement) to repay a submission.
    pub fn auto() -> Result<Self> {
        ensure!(!cfg!(target_family = "wasm"), "in a browser, open a device with `named_async`");
        match Adapter::best() {
            Ok(adapter) if !adapter.is_software() => {
                Self::open(adapter, Switches::from_environment()).map(Self::automatic)
            }
            _ => Ok(Self::cpu()),
        }
    }

    /// The best adapter, even a software one.
    pub fn gpu() -> Result<Self> {
        Self::open(Adapter::best()?, Switches::from_environment())
    }

    /// Threads and SIMD, on rayon's current pool or on those of [`set_threads`](crate::set_threads).
    pub fn cpu() -> Self {
        Self::one(LocalDevice::new(Backend::Cpu))
    }

    /// Slow, plain `f64` loops, against which the others are checked.
    pub fn reference() -> Self {
        Self::one(LocalDevice::new(Backend::Reference))
    }

    /// Adapters and the CPU, over which a session or a trainer splits its work, as [`Sharing`](crate::Sharing) says.
    ///
    /// If an adapter is lost, the others take its work over. One that is opened twice is two devices.
    pub fn several(devices: impl IntoIterator<Item = Self>) -> Result<Self> {
        Self::group_of(devices.into_iter().collect(), None)
    }

    pub(crate) fn group_of(devices: Vec<Self>, world: Option<Arc<World>>) -> Result<Self> {
        if cfg!(inference_only) {
            return Err(left_out("groups of devices"));
        }
        let local = |device: Self| match &device.0 {
            Devices::One(local) if !local.is_reference() => Ok(local.clone()),
            _ => Err(error!(Input, "only adapters and the CPU can share work, and `{}` is neither", device.name())),
        };
        DeviceGroup::new(devices.into_iter().map(local).collect::<Result<_>>()?, world)
            .map(|group| Self(Devices::Group(group.into())))
    }

    /// `auto`, `gpu`, `cpu`, `reference`, or an adapter's [id](crate::AdapterInfo::id), its number or part of its name.
    /// If no adapter matches, the error is [`NoAdapter`](crate::ErrorKind::NoAdapter).
    ///
    /// With commas between such names, as in `0,1,cpu`, it is [several](Self::several) devices.
    pub fn named(name: &str) -> Result<Self> {
        // An adapter's own name can have commas.
        if name.contains(',') && Adapter::find(name).is_err() {
            return Self::several(name.split(',').map(|name| Self::named(name.trim())).collect::<Result<Vec<_>>>()?);
        }
        match name.to_lowercase().as_str() {
            "auto" => Self::auto(),
            "gpu" => Self::gpu(),
            "cpu" => Ok(Self::cpu()),
            "reference" => Ok(Self::reference()),
            _ => Self::open(Adapter::find(name)?, Switches::from_environment()),
        }
    }

    /// As [`Self::named`], without blocking the thread. In a browser it is the only way to an adapter.
    pub async fn named_async(name: &str) -> Result<Self> {
        let name = name.to_lowercase();
        #[cfg(target_family = "wasm")]
        if name == "auto" || name == "gpu" || name.contains('@') {
            let all = Adapter::all_of_browser().await;
            let missing = || error!(NoAdapter, "this browser offers no WebGPU adapter to this page");
            let found = if name.contains('@') {
                Adapter::with_id(all, &name)
            } else {
                all.into_iter().next().ok_or_else(missing)
            };
            return match found {
                found if name == "auto" && found.as_ref().ok().is_none_or(Adapter::is_software) => Ok(Self::cpu()),
                found => Gpu::request(found?, Switches::default()).await.map(Self::on),
            };
        }
        off_thread(async move { Self::named(&name) }).await
    }

    pub(crate) fn open(adapter: Adapter, switches: Switches) -> Result<Self> {
        Gpu::open(adapter, switches).map(Self::on)
    }

    /// Returns the device as if `auto` had chosen it.
    pub(crate) fn automatic(mut self) -> Self {
        if let Devices::One(device) = &mut self.0 {
            device.is_automatic = device.is_adapter();
        }
        self
    }

    pub(crate) fn on(gpu: Arc<Gpu>) -> Self {
        Self::one(LocalDevice::on(gpu))
    }

    /// The same device, opened again if it was lost. Of several, those that are lost stay out while one is left.
    pub(crate) fn revived(&self) -> Result<Self> {
        self.check_process()?;
        match &self.0 {
            Devices::One(device) => device.revived().map(Self::one),
            Devices::Group(group) if group.is_all_lost() => Self::several(
                group.devices.iter().map(|device| device.revived().map(Self::one)).collect::<Result<Vec<_>>>()?,
            ),
            Devices::Group(_) => Ok(self.clone()),
        }
    }

    /// Keeps compiled pipelines in this folder, or nowhere, in place of `WGNN_CACHE` or the user's cache folder.
    ///
    /// It holds for the device's clones too. Only Vulkan has such a cache.
    pub fn with_pipeline_cache(self, folder: Option<&Path>) -> Self {
        for adapter in self.locals().iter().filter_map(LocalDevice::gpu) {
            adapter.gpu.keep_pipelines_in(folder.map(Path::to_owned));
        }
        self
    }

    /// Keeps tuning entries in this folder, in place of `WGNN_DB` or the user's data folder.
    pub fn with_database(self, folder: impl Into<PathBuf>) -> Self {
        let database = Database(Some(folder.into()));
        Self(match self.0 {
            Devices::One(device) => Devices::One(device.with_database(database)),
            Devices::Group(group) => Devices::Group(group.with_database(&database).into()),
        })
    }

    /// A description for people, which says so if the adapter is software.
    pub fn name(&self) -> String {
        match &self.0 {
            Devices::One(device) => device.name(),
            Devices::Group(group) => group.name(),
        }
    }

    /// Whether it is one device that runs WGSL kernels, in hardware or in software.
    pub fn is_adapter(&self) -> bool {
        matches!(&self.0, Devices::One(device) if device.is_adapter())
    }

    pub(crate) fn is_reference(&self) -> bool {
        matches!(&self.0, Devices::One(device) if device.is_reference())
    }

    /// Whether it is an adapter, or has one among several.
    pub(crate) fn has_adapter(&self) -> bool {
        self.is_adapter() || self.group().is_some_and(|group| group.infos.iter().any(|info| info.is_adapter))
    }

    /// Its devices that are in this process.
    pub(crate) fn locals(&self) -> &[LocalDevice] {
        match &self.0 {
            Devices::One(device) => std::slice::from_ref(device),
            Devices::Group(group) => &group.devices,
        }
    }

    /// Fails if it has an adapter that this process inherited through a fork.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.locals().iter().filter_map(LocalDevice::gpu).try_for_each(|adapter| adapter.gpu.adapter.check_process())
    }

    pub(crate) fn group(&self) -> Option<&Arc<DeviceGroup>> {
        // As a constant, so that the compiler leaves out all that needs a group.
        match &self.0 {
            Devices::Group(group) if !cfg!(inference_only) => Some(group),
            _ => None,
        }
    }

    pub(crate) fn peers(&self) -> Peers<'_> {
        self.group()?.peers()
    }

    /// Whether this process writes the files.
    pub(crate) fn is_lead(&self) -> bool {
        self.peers().is_none_or(|peers| peers.rank() == 0)
    }

    /// The number of its devices that have not been lost.
    pub(crate) fn working(&self) -> usize {
        self.group().map_or(1, |group| group.present().len())
    }

    /// Whether work that began on `working` devices failed because some were lost, so that the rest can do it again.
    pub(crate) fn outlives(&self, cause: &crate::Error, working: usize) -> bool {
        let outlives = cause.is_of_device() && self.working() < working;
        if outlives {
            log::warn!("{cause}; the other devices take over");
        }
        outlives
    }

    /// `purpose` is the subject of the error, here and in [`Self::adapter`].
    pub(crate) fn local(&self, purpose: &str) -> Result<&LocalDevice> {
        match &self.0 {
            Devices::One(device) => Ok(device),
            Devices::Group(_) => Err(error!(Input, "{purpose} is for one device, and this is `{}`", self.name())),
        }
    }

    pub(crate) fn adapter(&self, purpose: &str) -> Result<&TunedGpu> {
        self.local(purpose)?.adapter(purpose)
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
