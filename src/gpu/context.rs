//! An open device. Every call on it goes through [`Gpu::guard`], so that failures come back as errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use wgpu::{ErrorFilter, Features};

use super::adapters::{Adapter, capabilities, creation_lock};
use super::{buffers, pipelines};
use crate::error::{Result, error};
use crate::kernels::Capabilities;

/// Far beyond any sound submission, even on a software adapter.
const TIMEOUT: Duration = Duration::from_secs(600);

/// Ways to run an adapter other than as shipped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Switches {
    /// Keeps wgpu's bounds checks, loop bounding and zeroing of workgroup memory.
    pub checked: bool,
    /// Asks for WebGPU's default limits, and no optional feature.
    pub portable: bool,
}

impl Switches {
    pub fn from_environment() -> Self {
        let is_on = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        Self { checked: is_on("WGNN_CHECKED"), portable: is_on("WGNN_PORTABLE") }
    }
}

/// What has been asked of a device since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Activity {
    pub compilations: u64,
    pub allocations: u64,
    pub submissions: u64,
}

pub struct Gpu {
    pub adapter: Adapter,
    /// Those of the open device, which may be less than the adapter's.
    pub capabilities: Capabilities,
    pub switches: Switches,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(super) pipelines: Mutex<pipelines::Cache>,
    pub(super) uploads: Mutex<buffers::Cache>,
    activity: Mutex<Activity>,
    /// Why the device is of no more use.
    failure: Arc<OnceLock<String>>,
}

impl Gpu {
    pub fn open(adapter: Adapter, switches: Switches) -> Result<Arc<Self>> {
        let handle = &adapter.handle;
        let (required_features, required_limits) = if switches.portable {
            (Features::empty(), wgpu::Limits::default().or_worse_values_from(&handle.limits()))
        } else {
            (
                handle.features() & (Features::SUBGROUP | Features::SHADER_F16 | Features::TIMESTAMP_QUERY),
                handle.limits(),
            )
        };
        let capabilities = capabilities(&handle.get_info(), &required_limits, required_features);
        let descriptor =
            wgpu::DeviceDescriptor { label: Some("wgnn"), required_features, required_limits, ..Default::default() };
        let opened = {
            let _lock = creation_lock();
            pollster::block_on(handle.request_device(&descriptor))
        };
        let (device, queue) = opened.map_err(|cause| error!(Device, "cannot open {adapter}: {cause}"))?;

        let failure = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (failure.clone(), failure.clone());
        device.set_device_lost_callback(move |reason, message| {
            drop(on_loss.set(format!("it was lost ({reason:?}) {message}")))
        });
        // The default handler panics.
        device.on_uncaptured_error(Arc::new(move |cause| drop(on_error.set(cause.to_string()))));
        let (pipelines, uploads, activity) = Default::default();
        Ok(Arc::new(Self { adapter, capabilities, switches, device, queue, pipelines, uploads, activity, failure }))
    }

    pub fn has_timestamps(&self) -> bool {
        self.device.features().contains(Features::TIMESTAMP_QUERY)
    }

    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_lost(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let [validation, internal, memory] = scopes.map(|filter| self.device.push_error_scope(filter));
        // wgpu can panic on a lost device, which bypasses the scopes.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let [memory, internal, validation] =
            [memory, internal, validation].map(|scope| pollster::block_on(scope.pop()));
        if memory.is_some() {
            return Err(error!(OutOfMemory, "{} is out of memory", self.adapter));
        }
        if internal.is_some() || validation.is_some() {
            // A loss shows first as invalid objects, and is announced only by a poll.
            let _ = catch_unwind(AssertUnwindSafe(|| self.device.poll(wgpu::PollType::Poll)));
        }
        match self.failure.get().cloned().or(internal.or(validation).map(|cause| cause.to_string())) {
            Some(cause) => Err(error!(Device, "{} failed: {}", self.adapter, cause.trim())),
            None => outcome.unwrap_or_else(|_| Err(error!(Device, "{} failed inside its driver", self.adapter))),
        }
    }

    /// Submits the commands and waits, with `mapped` readable afterwards.
    pub(super) fn finish(&self, encoder: wgpu::CommandEncoder, mapped: &[&wgpu::Buffer]) -> Result<()> {
        self.activity().submissions += 1;
        let submission_index = self.queue.submit([encoder.finish()]);
        let (sender, receiver) = std::sync::mpsc::channel();
        for buffer in mapped {
            let sender = sender.clone();
            buffer.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        }
        drop(sender);
        let waited = self.device.poll(wgpu::PollType::Wait { submission_index, timeout: Some(TIMEOUT) });
        waited.map_err(|cause| error!(Device, "{} did not finish: {cause}", self.adapter))?;
        // Another thread's poll may be the one that delivers the answer.
        for _ in mapped {
            let answer = receiver.recv_timeout(TIMEOUT).map_err(|cause| cause.to_string());
            let answer = answer.and_then(|outcome| outcome.map_err(|cause| cause.to_string()));
            answer.map_err(|cause| error!(Device, "cannot read from {}: {cause}", self.adapter))?;
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn destroy(&self) {
        self.device.destroy();
    }
}
