//! Every call on a device goes through [`Gpu::guard`], so that its failures come back as errors of their kind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;

use wgpu::ErrorFilter;

use super::{Fault, Gpu};
use crate::error::{Error, Result, error};

impl Gpu {
    pub(super) fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.adapter.access.turn()?;
        if self.strikes(Fault::Loss) {
            self.device.destroy();
        }
        if self.strikes(Fault::OutOfMemory) {
            return Err(self.out_of_memory());
        }
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let [validation, internal, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = self.contain(work);
        let caught = self.deferred.first_of([memory, internal, validation].map(|scope| scope.pop()));
        self.check(caught).and(outcome)
    }

    /// wgpu can panic on a lost device, which bypasses the scopes.
    pub(super) fn contain<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err(error!(Device, "{} failed inside its driver", self.adapter)))
    }

    /// A loss comes first, since whatever else failed then is only its symptom.
    pub(crate) fn check(&self, caught: Option<wgpu::Error>) -> Result<()> {
        match caught {
            _ if self.is_lost() => Err(self.loss()),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(self.out_of_memory()),
            Some(cause) => Err(error!(Device, "{} failed: {}", self.adapter, cause.to_string().trim())),
            None => Ok(()),
        }
    }

    pub(super) fn loss(&self) -> Error {
        let why = self.failure.get().map(|why| format!(": {}", why.trim()));
        error!(DeviceLost, "{} was lost{}", self.adapter, why.unwrap_or_default())
    }

    pub(super) fn dropped(&self, evidence: impl std::fmt::Display) -> Error {
        self.drops.fetch_add(1, Ordering::Relaxed);
        error!(Device, "{} dropped work: {evidence}", self.adapter)
    }

    pub(crate) fn drops(&self) -> u32 {
        self.drops.load(Ordering::Relaxed)
    }

    /// For work on what was uploaded when [`Self::drops`] gave this.
    pub(crate) fn expect_drops(&self, known: u32) -> Result<()> {
        let doubt = || error!(Device, "{} dropped work, and perhaps this run's uploads with it", self.adapter);
        (self.drops() == known).then_some(()).ok_or_else(doubt)
    }

    fn out_of_memory(&self) -> Error {
        error!(OutOfMemory, "{} is out of memory", self.adapter)
    }

    pub fn is_lost(&self) -> bool {
        // This needs no handler, which on an application's device is not ours to set.
        #[cfg(not(target_family = "wasm"))]
        if self.device.as_core().is_some_and(|core| !core.is_valid()) {
            return true;
        }
        self.failure.get().is_some()
    }
}
