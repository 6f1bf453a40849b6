//! A device's rates, measured once.

use std::collections::BTreeMap;
use std::sync::Arc;
use web_time::Instant;

use serde::{Deserialize, Serialize};

use super::DriftProbe;
use crate::cpu;
use crate::error::{Result, ensure};
use crate::gpu::{Class, Gpu, Interpreter};
use crate::graph::Stats;
use crate::kernels::{Capabilities, Probe, Task};
use crate::plan::Plan;
use crate::process::interrupt;
use crate::timing::{elapsed_ms, median, rounded, unix_seconds};

const MIB: u64 = 1 << 20;
const SAMPLES: usize = 7;
/// A probe is repeated until a sample is this long, which hides the clock's resolution and the launch.
const SHORTEST_SAMPLE_MS: f64 = 2.0;
const MOST_REPEATS: f64 = 1024.0;
/// A GPU's clocks take hundreds of milliseconds to rise.
const HARDWARE_WARM_UP_MS: f64 = 500.0;
const CPU_WARM_UP_MS: f64 = 50.0;

/// Runs a probe the given number of times, and returns the milliseconds per run.
type Timer = Box<dyn FnMut(u32) -> Result<f64>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// Bytes read plus bytes written by a large copy, in GB/s.
    pub stream_gbs: f64,
    /// `(working set in bytes, GB/s)` of reading 256-byte rows at random, ascending.
    pub gather_gbs: Vec<(u64, f64)>,
    pub gflops: f64,
    pub dispatch_ms: f64,
    /// The milliseconds that the [`DriftProbe`] took during calibration.
    pub tick_ms: f64,
    /// The size of the last-level cache, as the gathers show it. `None` if they show none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_bytes: Option<u64>,
    /// When it was measured, in seconds since 1970. Older files lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<u64>,
    /// On the CPU, for each operation that has been fitted, the factor of each term.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub factors: BTreeMap<String, Vec<f64>>,
}

/// Returns the size of the cache that explains the rates. Of random reads from twice its size, half miss it.
fn cache_bytes(gather_gbs: &[(u64, f64)]) -> Option<u64> {
    let slowness = Vec::from_iter(gather_gbs.iter().map(|&(bytes, rate)| (bytes as f64, rate.recip())));
    let (fastest, slowest) = (slowness.iter().map(|own| own.1).fold(f64::INFINITY, f64::min), slowness.last()?.1);
    let half = fastest.midpoint(slowest);
    let &[(smaller, before), (larger, after)] = slowness.windows(2).rfind(|pair| pair[0].1 < half)? else {
        return None;
    };
    let crossing = smaller * (larger / smaller).powf((half - before) / (after - before));
    (slowest > 1.3 * fastest).then(|| 1 << (crossing / 2.0).log2().round() as u32)
}

impl Calibration {
    /// The rates of a mid-range GPU. Only their ratios matter, since they are used to rank configurations.
    pub fn typical() -> Self {
        Self {
            stream_gbs: 300.0,
            gather_gbs: vec![(MIB / 4, 1500.0), (4 * MIB, 1000.0), (64 * MIB, 300.0)],
            gflops: 8000.0,
            dispatch_ms: 0.005,
            tick_ms: 0.2,
            cache_bytes: None,
            time: None,
            factors: BTreeMap::new(),
        }
    }

    pub fn of_adapter(gpu: &Arc<Gpu>) -> Result<Self> {
        let gpu = &gpu.for_probes()?;
        let device = &gpu.capabilities;
        // A GPU's last-level cache may hold 128 MB, and the largest probes must far exceed it.
        let most = match gpu.adapter.identity.class {
            Class::Software => 64 * MIB,
            Class::Discrete => 512 * MIB,
            Class::Integrated | Class::Other => 256 * MIB,
        };
        let (operations, warm_up_ms) = if device.software { (1 << 28, 0.0) } else { (1 << 34, HARDWARE_WARM_UP_MS) };
        Self::measure(
            1 << device.binding_bytes.min(most).ilog2(),
            operations,
            warm_up_ms,
            DriftProbe::probe(device),
            |probe| {
                let mut interpreter = Interpreter::new(gpu, Plan::probe(probe, device)?)?;
                Ok(Box::new(move |repeats| interpreter.time(repeats)))
            },
        )
    }

    pub fn of_cpu() -> Result<Self> {
        Self::measure(256 * MIB, 1 << 31, CPU_WARM_UP_MS, DriftProbe::probe(&Capabilities::PORTABLE), |probe| {
            let mut run = match probe {
                Probe::Copy { bytes } => cpu::probe::copy(bytes)?,
                Probe::Gather { working_set, bytes } => cpu::probe::gather(working_set, bytes)?,
                Probe::Arithmetic { operations } => cpu::probe::arithmetic(operations),
            };
            Ok(Box::new(move |repeats| {
                let start = Instant::now();
                (0..repeats).for_each(|_| run());
                Ok(elapsed_ms(start) / f64::from(repeats))
            }))
        })
    }

    /// The probes are interleaved, so that all the rates are from one state of the machine.
    fn measure(
        largest: u64,
        operations: u64,
        warm_up_ms: f64,
        drift_probe: Probe,
        prepare: impl Fn(Probe) -> Result<Timer>,
    ) -> Result<Self> {
        let smaller = (0..).map(|step| (MIB / 4) << (2 * step)).take_while(|&bytes| bytes < largest);
        // Each gather reads its whole working set, and enough to hide its launch.
        let gathers = Vec::from_iter(smaller.chain([largest]).map(|bytes| (bytes, bytes.max(largest / 2))));
        let others = [
            (Probe::Copy { bytes: largest }, 1),
            (Probe::Arithmetic { operations }, 1),
            (Probe::Copy { bytes: 4096 }, 64),
            (drift_probe, 1),
        ];
        let probes = others
            .into_iter()
            .chain(gathers.iter().map(|&(working_set, bytes)| (Probe::Gather { working_set, bytes }, 1)));
        let mut timers =
            probes.map(|(probe, repeats)| Ok((prepare(probe)?, repeats, Vec::new()))).collect::<Result<Vec<_>>>()?;
        let mut round = |is_warm_up: bool| {
            timers.iter_mut().try_for_each(|(time, repeats, samples)| {
                interrupt::check()?;
                let ms = time(*repeats)?.max(1e-9);
                match is_warm_up {
                    true => *repeats = (*repeats).max((SHORTEST_SAMPLE_MS / ms).ceil().min(MOST_REPEATS) as u32),
                    false => samples.push(ms),
                }
                Ok(())
            })
        };
        round(true)?;
        let start = Instant::now();
        while elapsed_ms(start) < warm_up_ms {
            round(true)?;
        }
        (0..SAMPLES).try_for_each(|_| round(false))?;
        let ms: Vec<_> = timers.iter().map(|(.., samples)| median(samples)).collect();
        let rate = |amount: u64, ms: f64| rounded(amount as f64 / ms / 1e6);
        let gather_gbs =
            Vec::from_iter(gathers.iter().zip(&ms[4..]).map(|(&(set, bytes), &ms)| (set, rate(bytes, ms))));
        Ok(Self {
            stream_gbs: rate(2 * largest, ms[0]),
            gflops: rate(operations, ms[1]),
            dispatch_ms: rounded(ms[2]),
            tick_ms: rounded(ms[3]),
            cache_bytes: cache_bytes(&gather_gbs),
            gather_gbs,
            time: Some(unix_seconds()),
            factors: BTreeMap::new(),
        })
    }

    pub fn check(&self) -> Result<()> {
        let mut rates = self.gather_gbs.iter().map(|&(_, rate)| rate).chain([
            self.stream_gbs,
            self.gflops,
            self.dispatch_ms,
            self.tick_ms,
        ]);
        let mut factors = self.factors.values().flatten();
        ensure!(rates.all(|rate| rate > 0.0) && factors.all(|&factor| factor > 0.0), "a rate is not positive");
        let ascends =
            self.gather_gbs.is_sorted_by(|a, b| a.0 < b.0) && self.gather_gbs.first().is_some_and(|first| first.0 > 0);
        ensure!(ascends, "`gather_gbs` must list ascending sizes");
        Ok(())
    }

    pub fn stream_ms(&self, bytes: f64) -> f64 {
        bytes / self.stream_gbs / 1e6
    }

    pub fn arithmetic_ms(&self, operations: f64) -> f64 {
        operations / self.gflops / 1e6
    }

    /// The time to gather `bytes`, interpolated between the measured working sets on a logarithmic scale.
    pub fn gather_ms(&self, bytes: f64, working_set: f64) -> f64 {
        let mut slowness = self.gather_gbs[0].1.recip();
        for pair in self.gather_gbs.windows(2) {
            let (smaller, larger) = (pair[0].0 as f64, pair[1].0 as f64);
            let reached = ((working_set.max(1.0) / smaller).ln() / (larger / smaller).ln()).clamp(0.0, 1.0);
            slowness += reached * (pair[1].1.recip() - pair[0].1.recip());
        }
        bytes * slowness / 1e6
    }

    /// The time beyond that of the fastest cache, to gather `bytes` from `working_set` as a graph's edges do.
    pub fn miss_ms(&self, bytes: f64, working_set: f64, graph: &Stats) -> f64 {
        let ms = graph.reuse().map(|(share, reach)| self.gather_ms(share * bytes, reach * working_set));
        (ms.sum::<f64>() - self.gather_ms(bytes, 0.0)).max(0.0)
    }

    /// The roofline: the time to move each input and output once, or to do the arithmetic, whichever is longer.
    pub fn floor_ms(&self, task: &Task) -> f64 {
        self.stream_ms(task.least_bytes()).max(self.arithmetic_ms(task.operations()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_found_from_the_rates_that_it_would_give() {
        let rates = |cache: u64| {
            let rate = |bytes: u64| (1.0 + 4.0 * (1.0 - cache as f64 / bytes as f64).max(0.0)).recip();
            Vec::from_iter((0..7).map(|step| (MIB / 4) << (2 * step)).map(|bytes| (bytes, rate(bytes))))
        };
        for cache in [2 * MIB, 4 * MIB, 32 * MIB, 64 * MIB] {
            assert_eq!(cache_bytes(&rates(cache)), Some(cache));
        }
        assert_eq!(cache_bytes(&rates(1 << 40)), None);
    }
}
