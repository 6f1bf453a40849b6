//! Timestamp queries around compute passes.

use wgpu::BufferUsages;

use super::Gpu;
use super::buffers::take_mapped;
use super::handle::{Buffer, Handle};
use crate::error::Result;

/// Each pass's start and length, in milliseconds.
pub type Spans = Vec<(f64, f64)>;

pub struct Stopwatch {
    queries: Handle<wgpu::QuerySet>,
    resolved: Buffer,
    readable: Buffer,
}

impl Stopwatch {
    pub fn new(gpu: &Gpu, passes: usize) -> Result<Option<Self>> {
        let count = 2 * passes as u32;
        if !gpu.has_timestamps() || !(1..=wgpu::QUERY_SET_MAX_QUERIES).contains(&count) {
            return Ok(None);
        }
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        Ok(Some(Self {
            queries: gpu.guard(|| Ok(gpu.handle(gpu.device.create_query_set(&descriptor))))?,
            resolved: gpu.create(8 * u64::from(count), BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
            readable: gpu.readable(8 * u64::from(count))?,
        }))
    }

    pub fn around(&self, pass: usize) -> wgpu::ComputePassTimestampWrites<'_> {
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(2 * pass as u32),
            end_of_pass_write_index: Some(2 * pass as u32 + 1),
        }
    }

    /// Returns the spans of the first passes, which took `wall_ms`, or `None` if the device's clock is not credible.
    pub async fn read(&self, gpu: &Gpu, passes: usize, wall_ms: f64) -> Result<Option<Spans>> {
        let resolve = |encoder: &mut wgpu::CommandEncoder| {
            encoder.resolve_query_set(&self.queries, 0..2 * passes as u32, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readable, 0, 16 * passes as u64);
        };
        gpu.finish(&[&self.readable], super::TIMEOUT, resolve).await?;
        let ticks: Vec<u64> =
            gpu.guard(|| take_mapped(&self.readable, |words| bytemuck::pod_collect_to_vec(&words[..4 * passes])))?;
        Ok(spans(&ticks, f64::from(gpu.queue.get_timestamp_period()) * 1e-6, wall_ms))
    }
}

/// macOS can give zeros, and a driver that defers work can stamp a pass before it has run.
fn spans(ticks: &[u64], tick_ms: f64, wall_ms: f64) -> Option<Spans> {
    let since = |earlier: u64, later: u64| later.checked_sub(earlier).map(|elapsed| elapsed as f64 * tick_ms);
    let total = since(ticks[0], *ticks.last()?)?;
    let is_credible = !ticks.contains(&0) && total > 0.0 && total <= 1.1 * wall_ms && wall_ms <= 2.0 * total + 5.0;
    let span = |pair: &[u64]| Some((since(ticks[0], pair[0])?, since(pair[0], pair[1])?));
    is_credible.then(|| ticks.chunks(2).map(span).collect())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_that_contradict_the_wall_clock_are_refused() {
        assert_eq!(spans(&[10, 12, 13, 20], 1.0, 11.0), Some(vec![(0.0, 2.0), (3.0, 7.0)]));
        for (ticks, wall_ms) in [([0, 0], 1.0), ([0, 9], 9.0), ([9, 5], 9.0), ([1, 100], 9.0), ([1, 2], 100.0)] {
            assert_eq!(spans(&ticks, 1.0, wall_ms), None);
        }
    }
}
