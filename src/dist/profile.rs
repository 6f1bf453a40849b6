//! What is known of each rank's speed, and of the paths between them.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use web_time::Instant;

use super::DeviceGroup;
use crate::communicator::Communicator;
use crate::error::Result;
use crate::gpu::{Bus, Class};
use crate::kernels::Task;
use crate::plan::Chooser;
use crate::runtime::LocalDevice;
use crate::timing::{elapsed_ms, median, rounded};
use crate::tune::{Advisor, Calibration, Prediction};

const PROBE_WORDS: usize = 1 << 19;
const SAMPLES: usize = 5;
/// A typical layer gathers a byte for this many operations.
const OPERATIONS_PER_BYTE: f64 = 4.0;
const TYPICAL_WORKING_SET: f64 = 16e6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub calibration: Calibration,
    /// Unless it is a CPU.
    pub bus: Option<Bus>,
    /// The ranks that share its processor, with itself.
    pub sharers: usize,
    pub memory_bytes: Option<u64>,
    /// For an adapter of this process, whose kernels have a fitted model.
    #[serde(skip)]
    pub advisor: Option<Arc<Advisor>>,
}

/// From one host's memory to another's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Link {
    pub latency_ms: f64,
    pub gbs: f64,
}

/// The ranks that could do the work.
#[derive(Clone)]
pub struct ClusterProfile {
    pub profiles: Vec<Profile>,
    /// Of gathering rows into a message, or out of one.
    pub copy_gbs: f64,
    /// Unless all are in one process.
    pub network: Option<Link>,
}

/// Each is measured once, when it is first needed.
pub struct Measured {
    buses: Vec<OnceLock<Bus>>,
    cluster: OnceLock<ClusterProfile>,
}

impl Measured {
    pub fn new(devices: usize) -> Self {
        Self { buses: (0..devices).map(|_| OnceLock::new()).collect(), cluster: OnceLock::new() }
    }
}

fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

fn typical_ms(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let once = |_| {
        let start = Instant::now();
        work().map(|()| elapsed_ms(start).max(1e-6))
    };
    (0..=SAMPLES).map(once).collect::<Result<Vec<_>>>().map(|samples| median(&samples[1..]))
}

impl Profile {
    /// Predicts a task's time, with the rank's processor to itself.
    pub fn ms(&self, layer: &str, task: &Task) -> f64 {
        let fitted = self.advisor.as_ref().and_then(|advisor| {
            advisor.choose(layer, task).ok().map(|advice| advisor.model().predict(task, &advice.choice))
        });
        fitted.unwrap_or_else(|| Prediction::for_cpu(task, &self.calibration)).ms
    }

    fn speed(&self) -> f64 {
        let rates = &self.calibration;
        let ms = rates.gather_ms(1.0, TYPICAL_WORKING_SET) + rates.arithmetic_ms(OPERATIONS_PER_BYTE);
        (ms * self.sharers as f64).recip()
    }
}

impl ClusterProfile {
    /// Returns the first of the ranks that are fastest with their processor to themselves.
    pub fn fastest(&self) -> usize {
        let speed = |at: usize| self.profiles[at].speed() * self.profiles[at].sharers as f64;
        (0..self.profiles.len()).fold(0, |best, at| if speed(at) > speed(best) { at } else { best })
    }

    pub fn shares(&self) -> Vec<f64> {
        let total: f64 = self.profiles.iter().map(Profile::speed).sum();
        self.profiles.iter().map(|profile| rounded(profile.speed() / total)).collect()
    }
}

impl Link {
    fn measure(world: &dyn Communicator) -> Result<Self> {
        let words = vec![0; PROBE_WORDS];
        let is_next = |rank| rank == (world.rank() + 1) % world.ranks();
        let latency_ms = typical_ms(|| world.send_to(|_| false, &[]).map(drop))?;
        let ms = typical_ms(|| world.send_to(is_next, &words).map(drop))?;
        Ok(Self { latency_ms, gbs: 4.0 * PROBE_WORDS as f64 / (ms - latency_ms).max(ms / 10.0) / 1e6 })
    }
}

/// Returns the same for devices that take turns on one processor.
fn processor(device: &LocalDevice) -> Option<String> {
    let adapter = device.gpu()?;
    (adapter.gpu.adapter.identity.class != Class::Software).then(|| adapter.gpu.adapter.place())
}

impl DeviceGroup {
    pub(super) fn bus(&self, device: usize) -> Result<Option<Bus>> {
        let Some(adapter) = self.devices[device].gpu() else { return Ok(None) };
        once(&self.measured.buses[device], || Bus::measure(&adapter.gpu)).map(|bus| Some(*bus))
    }

    fn profile(&self, index: usize) -> Result<Profile> {
        let device = &self.devices[index];
        // Ranks measure their own threads, all at once. That is how they will run, and not worth storing.
        let is_rank_on_cpu = self.world.is_some() && !device.is_adapter();
        Ok(Profile {
            name: device.name(),
            calibration: if is_rank_on_cpu { Calibration::of_cpu() } else { device.calibration(false) }?,
            bus: self.bus(index)?,
            sharers: self.devices.iter().filter(|other| processor(other) == processor(device)).count(),
            memory_bytes: None,
            advisor: device.gpu().map(|adapter| adapter.advisor()),
        })
    }

    /// Describes the ranks that are present. The result is the same on every rank.
    pub fn cluster(&self) -> Result<ClusterProfile> {
        let present = self.present();
        let all = once(&self.measured.cluster, || {
            let (from, mut to) = (vec![1_u32; PROBE_WORDS], vec![0; PROBE_WORDS]);
            let copy_ms = typical_ms(|| {
                std::hint::black_box(&mut to).copy_from_slice(&from);
                Ok(())
            })?;
            let copy_gbs = 4.0 * PROBE_WORDS as f64 / copy_ms / 1e6;
            let Some(world) = self.peers() else {
                // A device that is lost already will never be asked for.
                let profile = |rank| self.profile(if present.contains(&rank) { rank } else { present[0] });
                let profiles = (0..self.devices.len()).map(profile).collect::<Result<_>>()?;
                return Ok(ClusterProfile { profiles, copy_gbs, network: None });
            };
            let profiles = world.gather(&self.profile(0)?)?;
            let (copy_gbs, network) = world.gather(&(copy_gbs, Link::measure(world)?))?[0];
            Ok(ClusterProfile { profiles, copy_gbs, network: Some(network) })
        })?;
        Ok(ClusterProfile { profiles: present.iter().map(|&rank| all.profiles[rank].clone()).collect(), ..all.clone() })
    }

    /// How much work each present rank should get. Devices of one kind get the same, and are not measured.
    pub fn shares(&self) -> Result<Vec<f64>> {
        let present = self.present();
        match present.iter().all(|&rank| self.infos[rank].name == self.infos[present[0]].name) {
            true => Ok(vec![1.0; present.len()]),
            false => self.cluster().map(|cluster| cluster.shares()),
        }
    }
}
