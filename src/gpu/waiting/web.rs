//! Waiting in a browser, where every answer is a promise.

use std::pin::Pin;
use std::sync::Mutex;
use std::time::Duration;

use futures_channel::oneshot::{Receiver, channel};

use crate::error::Result;
use crate::gpu::{Gpu, locked};

type Scope = Pin<Box<dyn Future<Output = Option<wgpu::Error>> + Send>>;

/// There is only the one thread, and the work never blocks it.
pub async fn off_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    work.await
}

/// The error scopes that have yet to answer. The next wait hears them, before any result is read.
#[derive(Default)]
pub struct Deferred(Mutex<Vec<Scope>>);

impl Deferred {
    pub fn first_of(
        &self,
        scopes: [impl Future<Output = Option<wgpu::Error>> + Send + 'static; 3],
    ) -> Option<wgpu::Error> {
        locked(&self.0).extend(scopes.map(|scope| Box::pin(scope) as Scope));
        None
    }

    /// For work whose success is known from what it writes.
    pub fn forget(&self) {
        locked(&self.0).clear();
    }
}

pub struct Sent(Vec<Receiver<Result<(), wgpu::BufferAsyncError>>>);

impl Sent {
    pub fn new(_: Option<wgpu::SubmissionIndex>, mapped: &[&wgpu::Buffer]) -> Self {
        let answer = |buffer: &&wgpu::Buffer| {
            let (sender, answer) = channel();
            buffer.map_async(super::map_mode(buffer), .., move |outcome| drop(sender.send(outcome)));
            answer
        };
        Self(mapped.iter().map(answer).collect())
    }

    /// The browser has a watchdog of its own, which loses the device.
    pub async fn wait(self, gpu: &Gpu, _: Duration) -> Result<()> {
        let scopes = std::mem::take(&mut *locked(&gpu.deferred.0));
        for scope in scopes {
            gpu.check(scope.await)?;
        }
        for answer in self.0 {
            // Without an error in any scope, only a loss fails a mapping.
            answer.await.ok().and_then(Result::ok).ok_or_else(|| gpu.loss())?;
        }
        gpu.check(None)
    }
}
