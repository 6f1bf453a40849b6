//! Runs a member's share of a split program. wgpu has no path between devices, so rows pass through the host.

use std::sync::Arc;

use web_time::Instant;

use super::{Gpu, Runner, TIMEOUT, block};
use crate::error::Result;
use crate::kernels::Probe;
use crate::matrix::Matrix;
use crate::passes::split::Courier;
use crate::plan::{Handover, Layout, Plan};
use crate::timing::{elapsed_ms, median};

const PROBE_BYTES: usize = 2 << 20;
const PROBE_WIDTH: usize = 64;
const SAMPLES: usize = 3;

impl Runner {
    /// The dispatches between two exchanges are one submission.
    pub fn run_exchanging(&mut self, courier: &mut dyn Courier) -> Result<()> {
        let mut done = 0;
        for index in 0..self.plan.handovers.len() {
            let Handover { before, buffer, layout, exchange, is_outward } = self.plan.handovers[index];
            if before > done {
                self.run_range(std::mem::replace(&mut done, before)..before)?;
            }
            let (gpu, buffer) = (&self.gpu, &self.buffers[buffer]);
            if is_outward {
                let words = block(gpu.read_through(&self.staging, buffer, 0..layout.filled_bytes(), self.timeout))?;
                gpu.expect_drops(self.known_drops)?;
                courier.send(exchange, &layout.decode(bytemuck::cast_slice(&words))?)?;
            } else {
                let mut rows = Matrix::zeros(layout.rows, layout.width)?;
                courier.receive(exchange, &mut rows)?;
                gpu.write_matrix(&buffer.handle, &rows, layout)?;
                // A product reads its weights' rows in fours.
                let beyond = vec![0; (layout.bytes() - layout.filled_bytes()) as usize];
                gpu.write(&buffer.handle, layout.filled_bytes(), &beyond)?;
            }
        }
        Ok(())
    }
}

/// What it takes to move rows between an adapter and the host.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Bus {
    /// Of a submission that is waited for.
    pub latency_ms: f64,
    pub read_gbs: f64,
    pub write_gbs: f64,
    /// Of a kernel that gathers rows.
    pub pack_gbs: f64,
}

impl Bus {
    pub fn measure(gpu: &Arc<Gpu>) -> Result<Self> {
        let bytes = 1 << gpu.capabilities.binding_bytes.min(PROBE_BYTES as u64).ilog2();
        let rows = Matrix::zeros(bytes as usize / (4 * PROBE_WIDTH), PROBE_WIDTH)?;
        let (buffer, layout) = (gpu.storage(bytes)?, Layout::padded(rows.rows(), PROBE_WIDTH));
        let probe = Plan::probe(Probe::Gather { working_set: bytes, bytes }, &gpu.capabilities)?;
        let mut packer = Runner::new(gpu, probe, &[])?;
        let time = |work: &mut dyn FnMut() -> Result<()>| {
            let once = |_| {
                let start = Instant::now();
                work().map(|()| elapsed_ms(start))
            };
            (0..=SAMPLES).map(once).collect::<Result<Vec<_>>>().map(|samples| median(&samples[1..]))
        };
        let latency_ms = time(&mut || gpu.flush(TIMEOUT))?;
        let rate = |ms: f64| bytes as f64 / (ms - latency_ms).max(ms / 10.0).max(1e-6) / 1e6;
        Ok(Self {
            latency_ms,
            read_gbs: rate(time(&mut || gpu.download(&buffer, layout).map(drop))?),
            write_gbs: rate(time(&mut || gpu.overwrite(&buffer, &rows).and_then(|()| gpu.flush(TIMEOUT)))?),
            pack_gbs: rate(time(&mut || packer.run())?),
        })
    }

    /// Whether gathering so many of a value's bytes with a kernel is faster than reading them all.
    pub fn favours_packing(&self, sent: f64, all: f64) -> bool {
        sent / self.pack_gbs + sent / self.read_gbs < all / self.read_gbs
    }
}
