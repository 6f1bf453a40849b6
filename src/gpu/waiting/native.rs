//! Waiting on a thread, which polls the device.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::error::{Result, error};
use crate::gpu::Gpu;
use crate::process::fork::is_forked;
use crate::process::interrupt::{self, Cancellation, POLL_INTERVAL};

/// DX12 takes 32 bits of milliseconds, and OpenGL 31 bits of nanoseconds, so a long wait is several polls.
const LONGEST_POLL: Duration = Duration::from_secs(1);

struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Makes work that blocks into a future that does not. Dropping the future cancels the work.
pub async fn off_thread<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    // A forked child has none of that pool's threads.
    if is_forked() {
        return work.await;
    }
    let guard = CancelOnDrop(Cancellation::new());
    let cancellation = guard.0.clone();
    blocking::unblock(move || cancellation.run(|| super::block(work))).await
}

/// Error scopes answer at once, so nothing is left for later.
#[derive(Default)]
pub struct Deferred(());

impl Deferred {
    pub fn first_of(&self, scopes: [impl Future<Output = Option<wgpu::Error>>; 3]) -> Option<wgpu::Error> {
        scopes.into_iter().find_map(pollster::block_on)
    }
}

pub struct Sent {
    submission_index: Option<wgpu::SubmissionIndex>,
    answers: Receiver<Result<(), wgpu::BufferAsyncError>>,
    mapped: usize,
}

impl Sent {
    pub fn new(submission_index: Option<wgpu::SubmissionIndex>, mapped: &[&wgpu::Buffer]) -> Self {
        let (sender, answers) = channel();
        for buffer in mapped {
            let sender = sender.clone();
            buffer.map_async(super::map_mode(buffer), .., move |outcome| drop(sender.send(outcome)));
        }
        Self { submission_index, answers, mapped: mapped.len() }
    }

    pub async fn wait(self, gpu: &Gpu, timeout: Duration) -> Result<()> {
        let Self { submission_index, answers, mapped } = self;
        let late = || error!(Timeout, "{} did not finish within {timeout:?}", gpu.adapter);
        // Not in error scopes, which would take the errors of the application's callbacks.
        let outcome = gpu.contain(|| {
            let start = std::time::Instant::now();
            // A buffer that is being mapped cannot be used again until that has ended.
            let can_stop = mapped == 0 && interrupt::is_possible();
            let interval = if can_stop { POLL_INTERVAL } else { LONGEST_POLL };
            if submission_index.is_none() && mapped == 1 {
                gpu.adapter.access.turn().map(|_turn| drop(gpu.device.poll(wgpu::PollType::Poll)))?;
                if let Ok(answer) = answers.try_recv() {
                    return answer.map_err(|cause| error!(Device, "cannot map a buffer of {}: {cause}", gpu.adapter));
                }
            }
            gpu.activity().waits += 1;
            loop {
                let timeout_now = Some(interval.min(timeout.saturating_sub(start.elapsed())));
                let wait = wgpu::PollType::Wait { submission_index: submission_index.clone(), timeout: timeout_now };
                match gpu.adapter.access.turn().map(|_turn| gpu.device.poll(wait))? {
                    Ok(_) => break,
                    Err(wgpu::PollError::Timeout) if can_stop && start.elapsed() < timeout => interrupt::check()?,
                    Err(wgpu::PollError::Timeout) if start.elapsed() < timeout => {}
                    Err(wgpu::PollError::Timeout) => return Err(late()),
                    Err(cause) => return Err(error!(Device, "{} did not finish: {cause}", gpu.adapter)),
                }
            }
            // Another thread's poll may be the one that delivers the answer.
            (0..mapped).try_for_each(|_| {
                let answer = answers.recv_timeout(timeout.max(LONGEST_POLL)).map_err(|_| late())?;
                answer.map_err(|cause| error!(Device, "cannot read from {}: {cause}", gpu.adapter))
            })
        });
        gpu.check(None).and(outcome)
    }
}
