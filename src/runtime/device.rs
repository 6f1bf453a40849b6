//! One device of this process, with what has been measured on it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use web_time::Instant;

use crate::cpu;
use crate::error::{Result, error};
use crate::gpu::{Class, Gpu, Identity, locked};
use crate::kernels::Task;
use crate::tune::{AdapterFile, Advisor, Calibration, Database, DriftProbe, Event, Job, Meter, Tuned, Tuner};

/// Clones share it.
#[derive(Clone)]
pub struct LocalDevice {
    pub backend: Backend,
    /// Whether `auto` chose it, so that work which is too small for an adapter may run on the CPU.
    pub is_automatic: bool,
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
        locked(&self.advisor).get_or_insert_with(load).clone()
    }
}

pub struct TuneSettings {
    pub budget: Option<Duration>,
    pub exhaustive: bool,
    /// With a meter the objective is energy.
    pub meter: Option<Meter>,
}

impl TuneSettings {
    pub(crate) fn within(budget: Duration) -> Self {
        Self { budget: Some(budget), exhaustive: false, meter: None }
    }
}

impl LocalDevice {
    pub fn new(backend: Backend) -> Self {
        Self { backend, is_automatic: false, database: Database::from_environment() }
    }

    pub fn on(gpu: Arc<Gpu>) -> Self {
        Self::new(Backend::Gpu(TunedGpu { gpu, database: Database::from_environment(), advisor: Arc::default() }))
    }

    pub fn with_database(mut self, database: Database) -> Self {
        if let Backend::Gpu(adapter) = &mut self.backend {
            (adapter.database, adapter.advisor) = (database.clone(), Arc::default());
        }
        Self { database, ..self }
    }

    /// The same device, opened again if it was lost.
    pub fn revived(&self) -> Result<Self> {
        let mut device = self.clone();
        if let Backend::Gpu(adapter) = &mut device.backend {
            adapter.gpu = adapter.gpu.revived()?;
        }
        Ok(device)
    }

    /// The same adapter, opened so that its shaders can read host memory if it allows that.
    pub fn reading_host_memory(&self) -> Result<Self> {
        let mut device = self.clone();
        if let Backend::Gpu(adapter) = &mut device.backend {
            adapter.gpu = adapter.gpu.reading_host_memory()?;
        }
        Ok(device)
    }

    /// The CPU, with the same database.
    pub fn cpu_beside(&self) -> Self {
        Self { backend: Backend::Cpu, is_automatic: false, database: self.database.clone() }
    }

    pub fn name(&self) -> String {
        match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.to_string(),
            Backend::Cpu => "cpu".to_owned(),
            Backend::Reference => "reference".to_owned(),
        }
    }

    pub fn gpu(&self) -> Option<&TunedGpu> {
        if let Backend::Gpu(adapter) = &self.backend { Some(adapter) } else { None }
    }

    pub fn is_adapter(&self) -> bool {
        self.gpu().is_some()
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.backend, Backend::Reference)
    }

    pub fn is_lost(&self) -> bool {
        self.gpu().is_some_and(|adapter| adapter.gpu.is_lost())
    }

    /// `purpose` is the subject of the error.
    pub fn adapter(&self, purpose: &str) -> Result<&TunedGpu> {
        self.gpu().ok_or_else(|| {
            error!(Input, "{purpose} needs an adapter, and the device is `{}`; choose `gpu`", self.name())
        })
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.backend, &other.backend) {
            (Backend::Gpu(a), Backend::Gpu(b)) => Arc::ptr_eq(&a.gpu, &b.gpu),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        }
    }

    /// Calibrates the adapter if it has not been, and tunes the jobs, all within the budget.
    pub fn tune(&self, jobs: &[Job], settings: &TuneSettings, observe: &mut dyn FnMut(Event)) -> Result<Tuned> {
        let (adapter, deadline) =
            (self.adapter("tuning")?, settings.budget.and_then(|budget| Instant::now().checked_add(budget)));
        let (calibration, exhaustive, meter) =
            (&self.calibration(false)?, settings.exhaustive, settings.meter.as_ref());
        let tuned = Tuner { gpu: &adapter.gpu, database: &self.database, calibration, deadline, exhaustive, meter }
            .run(jobs, observe);
        // The next look-up reads the database again.
        locked(&adapter.advisor).take();
        tuned
    }

    fn identity(&self) -> Identity {
        match &self.backend {
            Backend::Gpu(adapter) => adapter.gpu.adapter.identity.clone(),
            _ => Identity {
                name: cpu::description(),
                backend: "cpu".to_owned(),
                vendor: String::new(),
                class: Class::Software,
            },
        }
    }

    /// Measures the rates, and stores nothing.
    pub fn calibrate(&self) -> Result<Calibration> {
        self.gpu().map_or_else(Calibration::of_cpu, |adapter| Calibration::of_adapter(&adapter.gpu))
    }

    pub fn drift_probe(&self, calibration: &Calibration) -> Result<DriftProbe> {
        self.gpu().map_or_else(|| DriftProbe::on_cpu(calibration), |adapter| DriftProbe::new(&adapter.gpu, calibration))
    }

    /// Returns an adapter's entries, with a cost model at these rates.
    pub fn advisor_at(&self, calibration: &Calibration) -> Option<Advisor> {
        let Gpu { adapter, capabilities, .. } = &*self.gpu()?.gpu;
        let mut advisor = Advisor::load(&adapter.identity, &adapter.driver, capabilities, &self.database);
        advisor.use_calibration(calibration.clone());
        Some(advisor)
    }

    /// Fits the CPU's cost model to this task's operation if need be. That is stored if `calibration` is the stored one.
    pub fn fit_cpu(&self, calibration: &mut Calibration, task: &Task) -> Result<()> {
        if !self.is_adapter() && calibration.fit_cpu(task)? {
            let is_same = |own: &&mut Calibration| (own.time, own.tick_ms) == (calibration.time, calibration.tick_ms);
            let store = |file: &mut AdapterFile| {
                file.calibration
                    .iter_mut()
                    .filter(is_same)
                    .for_each(|own| own.factors.extend(calibration.factors.clone()))
            };
            // Storing the calibration has warned already, if the folder cannot be written.
            let _ = self.database.update(&self.identity(), store);
        }
        Ok(())
    }

    /// This machine's rates: those stored, or else measured now and stored. Shipped ones are another machine's.
    pub fn calibration(&self, afresh: bool) -> Result<Calibration> {
        let identity = self.identity();
        let stored = || {
            self.database
                .stored(|key| key == identity.key())
                .into_iter()
                .find_map(|file| file.calibration.filter(|_| !file.is_borrowed))
                // The CPU's rates that have no date are from another probe than its kernels' own.
                .filter(|calibration| self.is_adapter() || calibration.time.is_some())
        };
        if let Some(calibration) = (!afresh).then(stored).flatten() {
            return Ok(calibration);
        }
        let calibration = self.calibrate()?;
        if let Err(cause) = self.database.update(&identity, |file| file.recalibrate(calibration.clone())) {
            log::warn!("the calibration was not stored: {cause}");
        }
        if let Some(adapter) = self.gpu() {
            *locked(&adapter.advisor) = self.advisor_at(&calibration).map(Arc::new);
        }
        Ok(calibration)
    }
}
