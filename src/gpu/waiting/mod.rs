//! Submits work, and waits for it.
//!
//! Whatever waits is written once, as `async`. Outside a browser such a future blocks and is ready at its first
//! poll, so that [`block`] makes a plain call of it.

#[cfg_attr(target_family = "wasm", path = "web.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
mod platform;

use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use platform::{Deferred, Sent, off_thread};

use super::{Fault, Gpu, locked};
use crate::error::{Result, error};

/// Far beyond any sound submission, even on a software adapter.
pub const TIMEOUT: Duration = Duration::from_secs(600);

pub fn block<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match std::pin::pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(error!(Input, "this call waits for the GPU, which a browser forbids; use an async one")),
    }
}

fn map_mode(buffer: &wgpu::Buffer) -> wgpu::MapMode {
    if buffer.usage().contains(wgpu::BufferUsages::MAP_WRITE) { wgpu::MapMode::Write } else { wgpu::MapMode::Read }
}

impl Gpu {
    /// Submits what `fill` records and waits, with `mapped` readable afterwards.
    pub(super) async fn finish(
        &self,
        mapped: &[&wgpu::Buffer],
        timeout: Duration,
        fill: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        let record = |encoder: &mut wgpu::CommandEncoder| {
            fill(encoder);
            Ok(())
        };
        self.send(mapped, record)?.wait(self, timeout).await
    }

    /// Submits what `fill` records. The buffers are mapped once it has been waited for.
    pub(super) fn send(
        &self,
        mapped: &[&wgpu::Buffer],
        fill: impl FnOnce(&mut wgpu::CommandEncoder) -> Result<()>,
    ) -> Result<platform::Sent> {
        self.guard(|| {
            let mut encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
            fill(&mut encoder)?;
            let commands = Some(encoder.finish()).filter(|_| !self.strikes(Fault::DroppedWork));
            self.activity().submissions += 1;
            self.watch_memory();
            *locked(&self.unsent_bytes) = 0;
            Ok(platform::Sent::new(self.queue.submit(commands), mapped))
        })
    }

    /// Maps a buffer that no submission is using, which needs no wait for the device.
    pub(super) async fn map_idle(&self, buffer: &wgpu::Buffer, timeout: Duration) -> Result<()> {
        self.guard(|| Ok(platform::Sent::new(None, &[buffer])))?.wait(self, timeout).await
    }

    /// Waits for all that has been submitted, by anyone, and runs its callbacks.
    pub fn drain(&self, timeout: Duration) -> Result<()> {
        block(platform::Sent::new(None, &[]).wait(self, timeout))
    }
}
