//! Measures how fast rows move between an adapter and the host.

use std::path::PathBuf;
use std::sync::Arc;

use web_time::Instant;

use super::buffers::take_mapped;
use super::spill::SpillStore;
use super::{Gpu, Interpreter, TIMEOUT, block};
use crate::error::Result;
use crate::kernels::Probe;
use crate::matrix::Matrix;
use crate::plan::{HostValue, Layout, Plan, Rates};
use crate::timing::{elapsed_ms, median};

const PROBE_BYTES: usize = 2 << 20;
const PROBE_WIDTH: usize = 64;
const SAMPLES: usize = 3;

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
        let mut packer = Interpreter::new(gpu, probe)?;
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
            pack_gbs: rate(time(&mut || block(packer.run(false, None)))?),
        })
    }

    /// Whether gathering `sent` of a value's rows with a kernel is faster than reading `all` of them.
    pub fn favours_packing(&self, sent: f64, all: f64) -> bool {
        sent / self.pack_gbs + sent / self.read_gbs < all / self.read_gbs
    }
}

/// Measures an offload to `folder`, or to host memory, in a part of the memory limit.
pub fn offload_rates(gpu: &Gpu, folder: Option<PathBuf>, limit: u64) -> Result<Rates> {
    let bytes = (limit / 64 * 16).clamp(16, Plan::transfer_bytes(&gpu.capabilities));
    let (buffer, staging, mut store) = (gpu.storage(bytes)?, gpu.readable(bytes)?, SpillStore::new(folder));
    let value = HostValue { layout: Layout::padded(bytes as usize / 16, 4), leaf: None, is_spilled: true };
    let (mut rates, mut fetched) = (Rates { bus: 0.0, store: 0.0 }, vec![0; bytes as usize / 4]);
    store.reset(1);
    // The first turn pays for new memory.
    for _ in 0..2 {
        let (start, rate) = (Instant::now(), |start| bytes as f64 / elapsed_ms(start).max(1e-6));
        block(gpu.finish(&[&staging], TIMEOUT, |encoder| {
            encoder.copy_buffer_to_buffer(&buffer.handle, 0, &staging, 0, bytes)
        }))?;
        rates.bus = rate(start);
        let start = Instant::now();
        gpu.guard(|| take_mapped(&staging, |words| store.write(0, &value, 0, words))?)?;
        let reading = Instant::now();
        fetched.copy_from_slice(&store.read(0, &value)?);
        store.slow_down(&value, bytes, reading);
        rates.store = 2.0 * rate(start);
    }
    Ok(rates)
}
