//! Where models run.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::cpu;
use crate::error::{Result, ensure, error};
use crate::gpu::{Adapter, Class, Gpu, Identity, Switches, off_thread};
use crate::tune::{Advisor, Calibration, Database};

/// A GPU adapter, the CPU, or the reference. Clones share it.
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

    /// `auto`, `gpu`, `cpu`, `reference`, or an adapter's number or part of its name, as `wgnn adapters` lists them.
    pub fn named(name: &str) -> Result<Self> {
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

    /// The same device, opened again if it was lost.
    pub(crate) fn revived(&self) -> Result<Self> {
        let mut device = self.clone();
        if let Backend::Gpu(adapter) = &mut device.backend {
            adapter.gpu = adapter.gpu.revived()?;
        }
        Ok(device)
    }

    /// Keeps compiled pipelines in this folder, or nowhere, in place of `WGNN_CACHE` or the user's cache folder.
    ///
    /// It holds for the device's clones too. Only Vulkan has such a cache.
    pub fn with_pipeline_cache(self, folder: Option<&Path>) -> Self {
        if let Backend::Gpu(adapter) = &self.backend {
            adapter.gpu.keep_pipelines_in(folder.map(Path::to_owned));
        }
        self
    }

    /// Keeps tuning entries in this folder, in place of `WGNN_DB` or the user's data folder.
    pub fn with_database(mut self, folder: impl Into<PathBuf>) -> Self {
        self.database = Database(Some(folder.into()));
        if let Backend::Gpu(adapter) = &mut self.backend {
            (adapter.database, adapter.advisor) = (self.database.clone(), Arc::default());
        }
        self
    }

    /// A description for people, which says so if the adapter is software.
    pub fn name(&self) -> String {
        match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.to_string(),
            Backend::Cpu => "cpu".to_owned(),
            Backend::Reference => "reference".to_owned(),
        }
    }

    /// Whether it runs WGSL kernels, in hardware or in software.
    pub fn is_adapter(&self) -> bool {
        matches!(self.backend, Backend::Gpu(_))
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(crate) fn database(&self) -> &Database {
        &self.database
    }

    pub(crate) fn adapter(&self, purpose: &str) -> Result<&TunedGpu> {
        match &self.backend {
            Backend::Gpu(adapter) => Ok(adapter),
            _ => Err(error!(Input, "{purpose} needs an adapter, and the device is `{}`; choose `gpu`", self.name())),
        }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (&self.backend, &other.backend) {
            (Backend::Gpu(a), Backend::Gpu(b)) => Arc::ptr_eq(&a.gpu, &b.gpu),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        }
    }

    /// This machine's rates: those stored, or else measured now and stored. Shipped ones are another machine's.
    pub(crate) fn calibration(&self, afresh: bool) -> Result<Calibration> {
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
