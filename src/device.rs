//! Where models run.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::cpu;
use crate::dist::{Team, World};
use crate::error::{Result, ensure, error};
use crate::gpu::{Adapter, Class, Gpu, Identity, Switches, off_thread};
use crate::tune::{Advisor, Calibration, Database};

/// A GPU adapter, the CPU, several of those, or the reference. Clones share it.
#[derive(Clone)]
pub struct Device {
    backend: Backend,
    database: Database,
}

#[derive(Clone)]
pub enum Backend {
    Gpu(TunedGpu),
    Cpu,
    Reference,
    Team(Arc<Team>),
}

/// An open adapter with its tuning entries.
#[derive(Clone)]
pub struct TunedGpu {
    pub gpu: Arc<Gpu>,
    database: Database,
    advisor: Arc<Mutex<Option<Arc<Advisor>>>>,
}

impl TunedGpu {
    pub fn advisor(&self) -> Arc<Advisor> {
        let Gpu { adapter, capabilities, .. } = &*self.gpu;
        let load = || Arc::new(Advisor::load(&adapter.identity, &adapter.driver, capabilities, &self.database));
        self.advisor.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(load).clone()
    }

    /// The next look-up reads the database again.
    pub fn forget_entries(&self) {
        self.advisor.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Device {
    fn new(backend: Backend) -> Self {
        Self { backend, database: Database::from_environment() }
    }

    /// The best hardware GPU, or else the CPU. A software adapter is slower than the CPU, and never chosen.
    pub fn auto() -> Result<Self> {
        ensure!(!cfg!(target_family = "wasm"), "in a browser, open a device with `named_async`");
        match Adapter::best() {
            Ok(adapter) if !adapter.is_software() => Self::open(adapter, Switches::from_environment()),
            _ => Ok(Self::cpu()),
        }
    }

    /// The best adapter, even a software one.
    pub fn gpu() -> Result<Self> {
        Self::open(Adapter::best()?, Switches::from_environment())
    }

    /// Threads and SIMD, on rayon's current pool.
    pub fn cpu() -> Self {
        Self::new(Backend::Cpu)
    }

    /// Slow, plain `f64` loops, against which the others are checked.
    pub fn reference() -> Self {
        Self::new(Backend::Reference)
    }

    /// Adapters and the CPU, over which a session or a trainer splits its work, as [`Sharing`](crate::Sharing) says.
    ///
    /// If an adapter is lost, the others take its work over. One that is opened twice is two devices.
    pub fn several(devices: impl IntoIterator<Item = Self>) -> Result<Self> {
        Self::team_of(devices.into_iter().collect(), None)
    }

    pub(crate) fn team_of(devices: Vec<Self>, world: Option<Arc<World>>) -> Result<Self> {
        Team::new(devices, world).map(|team| Self::new(Backend::Team(team.into())))
    }

    /// `auto`, `gpu`, `cpu`, `reference`, or an adapter's number or part of its name, as `wgnn adapters` lists them.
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
        if name == "auto" || name == "gpu" {
            return match Adapter::of_browser().await {
                found if name == "auto" && found.as_ref().ok().is_none_or(Adapter::is_software) => Ok(Self::cpu()),
                found => Gpu::request(found?, Switches::default()).await.map(Self::on),
            };
        }
        off_thread(async move { Self::named(&name) }).await
    }

    pub(crate) fn open(adapter: Adapter, switches: Switches) -> Result<Self> {
        Gpu::open(adapter, switches).map(Self::on)
    }

    pub(crate) fn on(gpu: Arc<Gpu>) -> Self {
        Self::new(Backend::Gpu(TunedGpu { gpu, database: Database::from_environment(), advisor: Arc::default() }))
    }

    /// The same device, opened again if it was lost. Of several, those that are lost stay out while one is left.
    pub(crate) fn revived(&self) -> Result<Self> {
        self.check_process()?;
        let mut device = self.clone();
        match &mut device.backend {
            Backend::Gpu(adapter) => adapter.gpu = adapter.gpu.revived()?,
            Backend::Team(team) if team.is_wiped_out() => {
                *team = Team::new(team.devices.iter().map(Self::revived).collect::<Result<_>>()?, None)?.into();
            }
            _ => {}
        }
        Ok(device)
    }

    /// Keeps compiled pipelines in this folder, or nowhere, in place of `WGNN_CACHE` or the user's cache folder.
    ///
    /// It holds for the device's clones too. Only Vulkan has such a cache.
    pub fn with_pipeline_cache(self, folder: Option<&Path>) -> Self {
        let members = self.team().map_or(std::slice::from_ref(&self), |team| &team.devices);
        for adapter in members.iter().filter_map(|device| device.adapter("").ok()) {
            adapter.gpu.keep_pipelines_in(folder.map(Path::to_owned));
        }
        self
    }

    /// Keeps tuning entries in this folder, in place of `WGNN_DB` or the user's data folder.
    pub fn with_database(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder: PathBuf = folder.into();
        self.database = Database(Some(folder.clone()));
        match &mut self.backend {
            Backend::Gpu(adapter) => (adapter.database, adapter.advisor) = (self.database.clone(), Arc::default()),
            Backend::Team(team) => *team = team.with_each(&|device| device.with_database(folder.clone())).into(),
            _ => {}
        }
        self
    }

    /// A description for people, which says so if the adapter is software.
    pub fn name(&self) -> String {
        match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.to_string(),
            Backend::Cpu => "cpu".to_owned(),
            Backend::Reference => "reference".to_owned(),
            Backend::Team(team) => team.name(),
        }
    }

    /// Whether it is one device that runs WGSL kernels, in hardware or in software.
    pub fn is_adapter(&self) -> bool {
        matches!(self.backend, Backend::Gpu(_))
    }

    /// Whether it is an adapter, or has one among several.
    pub(crate) fn has_adapter(&self) -> bool {
        self.is_adapter() || self.team().is_some_and(|team| team.badges.iter().any(|badge| badge.is_adapter))
    }

    /// Fails if it has an adapter that this process inherited through a fork.
    pub(crate) fn check_process(&self) -> Result<()> {
        match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.check_process(),
            Backend::Team(team) => team.devices.iter().try_for_each(Self::check_process),
            Backend::Cpu | Backend::Reference => Ok(()),
        }
    }

    pub(crate) fn team(&self) -> Option<&Arc<Team>> {
        if let Backend::Team(team) = &self.backend { Some(team) } else { None }
    }

    pub(crate) fn world(&self) -> Option<&World> {
        self.team()?.world.as_deref()
    }

    /// Whether this process writes the files.
    pub(crate) fn is_lead(&self) -> bool {
        self.world().is_none_or(|world| world.rank == 0)
    }

    /// How many devices can work.
    pub(crate) fn members(&self) -> usize {
        self.team().map_or(1, |team| team.present().len())
    }

    /// Whether work that failed on so many members can go on without some of them.
    pub(crate) fn outlives(&self, cause: &crate::Error, members: usize) -> bool {
        let outlives = cause.is_of_device() && self.members() < members;
        if outlives {
            log::warn!("{cause}; the other devices take over");
        }
        outlives
    }

    pub(crate) fn expect_single(&self, purpose: &str) -> Result<()> {
        ensure!(self.team().is_none(), "{purpose} is for one device, and this is `{}`", self.name());
        Ok(())
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(crate) fn database(&self) -> &Database {
        &self.database
    }

    pub(crate) fn adapter(&self, purpose: &str) -> Result<&TunedGpu> {
        self.expect_single(purpose)?;
        match &self.backend {
            Backend::Gpu(adapter) => Ok(adapter),
            _ => Err(error!(Input, "{purpose} needs an adapter, and the device is `{}`; choose `gpu`", self.name())),
        }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (&self.backend, &other.backend) {
            (Backend::Gpu(a), Backend::Gpu(b)) => Arc::ptr_eq(&a.gpu, &b.gpu),
            (Backend::Team(a), Backend::Team(b)) => Arc::ptr_eq(a, b),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        }
    }

    /// This machine's rates: those stored, or else measured now and stored. Shipped ones are another machine's.
    pub(crate) fn calibration(&self, afresh: bool) -> Result<Calibration> {
        self.expect_single("calibration")?;
        let identity = match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.identity.clone(),
            _ => Identity {
                name: cpu::description(),
                backend: "cpu".to_owned(),
                vendor: String::new(),
                class: Class::Software,
            },
        };
        let stored = || {
            self.database
                .stored(|key| key == identity.key())
                .into_iter()
                .find_map(|file| file.calibration.filter(|_| !file.is_borrowed))
        };
        if let Some(calibration) = (!afresh).then(stored).flatten() {
            return Ok(calibration);
        }
        let calibration = match &self.backend {
            Backend::Gpu(adapter) => Calibration::of_adapter(&adapter.gpu),
            _ => Calibration::of_cpu(),
        }?;
        if let Err(cause) = self.database.update(&identity, |file| file.recalibrate(calibration.clone())) {
            log::warn!("the calibration was not stored: {cause}");
        }
        if let Backend::Gpu(adapter) = &self.backend {
            let mut advisor =
                Advisor::load(&identity, &adapter.gpu.adapter.driver, &adapter.gpu.capabilities, &self.database);
            advisor.use_calibration(calibration.clone());
            *adapter.advisor.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(advisor));
        }
        Ok(calibration)
    }
}

impl std::fmt::Debug for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
