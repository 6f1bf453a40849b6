//! An open device: wgnn's own, or an application's.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use wgpu::Features;

use super::adapters::{Adapter, Class, capabilities, creation_lock, matrices};
use super::disk_cache::DiskCache;
use super::handle::{Buffer, Handle, skip_driver_exit_in_children};
use super::waiting::Deferred;
use super::{buffers, pipelines};
use crate::error::{Result, ensure, error};
use crate::kernels::{Capabilities, Matrices};
use crate::size::Size;

/// wgnn needs none of these, and uses those that a device has.
pub const USEFUL_FEATURES: Features =
    Features::SUBGROUP.union(Features::SHADER_F16).union(Features::TIMESTAMP_QUERY).union(Features::PIPELINE_CACHE);

/// Ways to run an adapter other than as shipped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Switches {
    /// Keeps wgpu's bounds checks, loop bounding and zeroing of workgroup memory.
    pub checked: bool,
    /// Asks for WebGPU's default limits, and no optional feature.
    pub portable: bool,
    /// Asks for bindings of at most this size, so that small graphs are tiled.
    pub binding_bytes: Option<u64>,
    /// Treats the adapter as a card with memory of its own, whatever it is.
    pub discrete: bool,
    /// Lets shaders on such a card read host memory. wgpu warns of that, so it is asked for only where it is used.
    pub host_memory: bool,
}

impl Switches {
    pub fn from_environment() -> Self {
        let is_on = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        let size = |text: String| text.parse().inspect_err(|cause| log::warn!("WGNN_BINDING_LIMIT: {cause}")).ok();
        let binding_bytes = std::env::var("WGNN_BINDING_LIMIT").ok().and_then(size).map(|Size(bytes)| bytes);
        Self { checked: is_on("WGNN_CHECKED"), portable: is_on("WGNN_PORTABLE"), binding_bytes, ..Self::default() }
    }
}

/// What has been asked of a device since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub compilations: u64,
    pub allocations: u64,
    pub submissions: u64,
    /// The times that the host has blocked until the device was done.
    pub waits: u64,
    /// Those of loading plans, and of the inputs of calls.
    pub written_bytes: u64,
    /// Once it is set to a number: the most that wgpu's allocator has had in use at a submission.
    pub watched_bytes: Option<u64>,
}

pub struct Gpu {
    pub adapter: Adapter,
    /// Those of the open device, which may be less than the adapter's.
    pub capabilities: Capabilities,
    pub switches: Switches,
    pub(super) device: Handle<wgpu::Device>,
    pub(super) queue: Handle<wgpu::Queue>,
    pub(super) pipelines: Mutex<pipelines::Cache>,
    pub(super) disk_cache: Mutex<DiskCache>,
    pub(super) uploads: Mutex<buffers::Cache>,
    pub(super) unsent_bytes: Mutex<usize>,
    /// What [`Self::flush`] reads its proof back through.
    pub(super) flush_stamp: Mutex<Option<Buffer>>,
    /// How often work was found to be dropped. A submission carries everyone's writes, so all may have lost some.
    pub(super) drops: AtomicU32,
    #[cfg(feature = "fault-injection")]
    pub(super) injection: Mutex<Option<super::faults::Injection>>,
    pub(super) deferred: Deferred,
    /// Why the device is of no more use, as its handlers heard. An application's has none of ours.
    pub(super) failure: Arc<OnceLock<String>>,
    activity: Mutex<Activity>,
    /// The latest device that was opened in place of a lost one. All of one line share it.
    successor: Arc<Mutex<Weak<Self>>>,
    host_reader: Mutex<Option<Arc<Self>>>,
}

/// Nothing behind these locks is left half changed by a panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn shares_memory(adapter: &Adapter, switches: Switches) -> bool {
    matches!(adapter.identity.class, Class::Integrated | Class::Software) && !switches.discrete
}

impl Gpu {
    pub fn open(adapter: Adapter, switches: Switches) -> Result<Arc<Self>> {
        adapter.check_process()?;
        let _lock = creation_lock();
        let _turn = adapter.access.turn()?;
        super::block(Self::request(adapter, switches)).inspect(|_| skip_driver_exit_in_children())
    }

    pub async fn request(adapter: Adapter, switches: Switches) -> Result<Arc<Self>> {
        let handle = adapter.handle.as_ref().ok_or_else(|| {
            error!(
                DeviceLost,
                "{adapter} was lost; it is the application's device, so give wgnn the one that replaces it"
            )
        })?;
        let mut useful = USEFUL_FEATURES;
        useful.set(Features::MAPPABLE_PRIMARY_BUFFERS, switches.host_memory || shares_memory(&adapter, switches));
        useful.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, matrices(handle, handle.features()) != Matrices::NONE);
        let (required_features, mut required_limits) = match switches.portable {
            true => (Features::empty(), wgpu::Limits::default().or_worse_values_from(&handle.limits())),
            false => (handle.features() & useful, handle.limits()),
        };
        let most = &mut required_limits.max_storage_buffer_binding_size;
        *most = switches.binding_bytes.map_or(*most, |bytes| (bytes / 16 * 16).max(256).min(*most));
        // By default the allocator reserves 128 MiB at a time, which would defeat a memory limit.
        let memory_hints = wgpu::MemoryHints::Manual { suballocated_device_memory_block_size: 4 << 20..8 << 20 };
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("wgnn"),
            required_features,
            required_limits,
            memory_hints,
            // SAFETY: the only one is cooperative matrices, in the shapes that the adapter lists and in full subgroups.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let opened = handle.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|cause| error!(Device, "cannot open {adapter}: {cause}"))?;

        let gpu = Self::around(adapter, device, queue, switches);
        let (on_loss, on_error) = (gpu.failure.clone(), gpu.failure.clone());
        gpu.device.set_device_lost_callback(move |reason, message| drop(on_loss.set(format!("{reason:?} {message}"))));
        // The default handler panics.
        gpu.device.on_uncaptured_error(Arc::new(move |cause| drop(on_error.set(cause.to_string()))));
        Ok(gpu)
    }

    /// An application's device, whose handlers stay its own.
    pub fn adopt(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Arc<Self>> {
        ensure!(device.queue() == *queue, "expected the device's own queue, found another device's");
        let (limits, defaults) = (device.limits(), wgpu::Limits::default());
        macro_rules! at_least {
            ($($limit:ident: $least:expr),*) => {$(
                ensure!(
                    limits.$limit >= $least,
                    "the device's `{}` is {}, and the kernels need {}; ask for that in its `required_limits`",
                    stringify!($limit), limits.$limit, $least
                );
            )*};
        }
        at_least!(
            max_storage_buffers_per_shader_stage: Capabilities::PORTABLE.storage_buffers,
            max_compute_workgroups_per_dimension: defaults.max_compute_workgroups_per_dimension,
            max_compute_invocations_per_workgroup: 64,
            max_compute_workgroup_size_x: 64
        );
        let switches = Switches { portable: false, binding_bytes: None, ..Switches::from_environment() };
        Ok(Self::around(Adapter::of_device(device), device.clone(), queue.clone(), switches))
    }

    fn around(adapter: Adapter, device: wgpu::Device, queue: wgpu::Queue, switches: Switches) -> Arc<Self> {
        let matrices = adapter.handle.as_ref().map_or(Matrices::NONE, |handle| matrices(handle, device.features()));
        let plain = capabilities(&device.adapter_info(), &device.limits(), device.features());
        Arc::new(Self {
            capabilities: Capabilities { matrices, ..plain },
            device: adapter.access.handle(device),
            queue: adapter.access.handle(queue),
            adapter,
            switches,
            pipelines: Mutex::default(),
            disk_cache: Mutex::new(DiskCache::from_environment()),
            uploads: Mutex::default(),
            unsent_bytes: Mutex::default(),
            flush_stamp: Mutex::default(),
            drops: AtomicU32::default(),
            #[cfg(feature = "fault-injection")]
            injection: Mutex::default(),
            deferred: Deferred::default(),
            failure: Arc::default(),
            activity: Mutex::default(),
            successor: Arc::default(),
            host_reader: Mutex::default(),
        })
    }

    /// Returns a device for probes: this one, or another on its adapter if a switch has made its bindings small.
    pub fn for_probes(self: &Arc<Self>) -> Result<Arc<Self>> {
        match self.switches.binding_bytes.is_some_and(|bytes| bytes <= self.capabilities.binding_bytes + 16) {
            true => Self::open(self.adapter.clone(), Switches { binding_bytes: None, ..self.switches }),
            false => Ok(self.clone()),
        }
    }

    /// This device, or if it was lost the one that is opened in its place, which all its users share.
    pub fn revived(self: &Arc<Self>) -> Result<Arc<Self>> {
        if !self.is_lost() {
            return Ok(self.clone());
        }
        if cfg!(target_family = "wasm") {
            return Err(error!(DeviceLost, "{} was lost; open another", self.adapter));
        }
        let mut successor = locked(&self.successor);
        if let Some(working) = successor.upgrade().filter(|next| !next.is_lost()) {
            return Ok(working);
        }
        let mut fresh = Self::open(self.adapter.after_loss()?, self.switches)?;
        Arc::get_mut(&mut fresh).into_iter().for_each(|fresh| fresh.successor = self.successor.clone());
        fresh.keep_pipelines_in(locked(&self.disk_cache).folder.clone());
        *successor = Arc::downgrade(&fresh);
        Ok(fresh)
    }

    /// Every wgpu object that outlives the [guard](Self::guard) that made it is kept in one of these.
    pub(super) fn handle<T>(&self, object: T) -> Handle<T> {
        self.adapter.access.handle(object)
    }

    pub fn has_timestamps(&self) -> bool {
        self.device.features().contains(Features::TIMESTAMP_QUERY)
    }

    /// Whether shaders can read buffers that lie in host memory.
    pub fn reads_host_memory(&self) -> bool {
        self.device.features().contains(Features::MAPPABLE_PRIMARY_BUFFERS)
    }

    /// Whether the host can map the very buffers that shaders use, at no cost to those.
    pub fn has_unified_memory(&self) -> bool {
        self.reads_host_memory() && shares_memory(&self.adapter, self.switches)
    }

    /// Returns this device, or another on its adapter if only that one [reads host memory](Self::reads_host_memory).
    pub fn reading_host_memory(self: &Arc<Self>) -> Result<Arc<Self>> {
        let offered = self.adapter.handle.as_ref().map_or(Features::empty(), wgpu::Adapter::features);
        if self.reads_host_memory() || self.switches.portable || !offered.contains(Features::MAPPABLE_PRIMARY_BUFFERS) {
            return Ok(self.clone());
        }
        let mut twin = locked(&self.host_reader);
        let open = || Self::open(self.adapter.clone(), Switches { host_memory: true, ..self.switches });
        let working = twin.take().filter(|twin| !twin.is_lost()).map_or_else(open, Ok)?;
        Ok(twin.insert(working).clone())
    }

    /// The largest buffer, and the alignment of a binding within one.
    pub fn buffer_limits(&self) -> (u64, u64) {
        let limits = self.device.limits();
        let alignment = limits.min_storage_buffer_offset_alignment.max(limits.min_uniform_buffer_offset_alignment);
        (limits.max_buffer_size.min(u32::MAX.into()), alignment.max(16).into())
    }

    /// By wgpu's own count, where it keeps one.
    pub fn allocated_bytes(&self) -> Option<u64> {
        self.device.generate_allocator_report().map(|report| report.total_allocated_bytes)
    }

    pub(super) fn watch_memory(&self) {
        if let Some(most) = &mut self.activity().watched_bytes {
            *most = self.allocated_bytes().unwrap_or(0).max(*most);
        }
    }

    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        locked(&self.activity)
    }
}

/// A browser would otherwise keep the memory until it collects its garbage.
#[cfg(target_family = "wasm")]
impl Drop for Gpu {
    fn drop(&mut self) {
        if !self.adapter.is_an_applications() {
            self.device.destroy();
        }
    }
}
