//! What is known of each member's speed, and of the paths between them.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use web_time::Instant;

use super::{Team, World};
use crate::device::{Backend, Device};
use crate::error::Result;
use crate::gpu::{Bus, Class};
use crate::kernels::Task;
use crate::plan::Chooser;
use crate::timing::{elapsed_ms, median, rounded};
use crate::tune::{Advisor, Calibration, Prediction};

const PROBE_WORDS: usize = 1 << 19;
const SAMPLES: usize = 5;
/// A typical layer gathers a byte for so many operations.
const OPERATIONS_PER_BYTE: f64 = 4.0;
const TYPICAL_WORKING_SET: f64 = 16e6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Profile {
    pub name: String,
    pub calibration: Calibration,
    /// Unless it is a CPU.
    pub bus: Option<Bus>,
    /// The members that share its processor, with itself.
    pub crowd: usize,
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

/// Who could do the work.
#[derive(Clone)]
pub struct Venue {
    pub profiles: Vec<Profile>,
    /// Of gathering rows into a message, or out of one.
    pub copy_gbs: f64,
    /// Unless all are in one process.
    pub network: Option<Link>,
}

/// Each is measured once, when it is first needed.
pub struct Measured {
    buses: Vec<OnceLock<Bus>>,
    venue: OnceLock<Venue>,
}

impl Measured {
    pub fn new(devices: usize) -> Self {
        Self { buses: (0..devices).map(|_| OnceLock::new()).collect(), venue: OnceLock::new() }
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
    /// With its processor to itself.
    pub fn ms(&self, layer: &str, task: &Task) -> f64 {
        let fitted = self.advisor.as_ref().and_then(|advisor| {
            advisor.choose(layer, task).ok().map(|advice| advisor.model().predict(task, &advice.choice))
        });
        fitted.unwrap_or_else(|| Prediction::for_cpu(task, &self.calibration)).ms
    }

    fn speed(&self) -> f64 {
        let rates = &self.calibration;
        let ms = rates.gather_ms(1.0, TYPICAL_WORKING_SET) + rates.arithmetic_ms(OPERATIONS_PER_BYTE);
        (ms * self.crowd as f64).recip()
    }
}

impl Venue {
    /// With its processor to itself. Of equals it is the first.
    pub fn fastest(&self) -> usize {
        let speed = |at: usize| self.profiles[at].speed() * self.profiles[at].crowd as f64;
        (0..self.profiles.len()).fold(0, |best, at| if speed(at) > speed(best) { at } else { best })
    }

    pub fn shares(&self) -> Vec<f64> {
        let total: f64 = self.profiles.iter().map(Profile::speed).sum();
        self.profiles.iter().map(|profile| rounded(profile.speed() / total)).collect()
    }
}

impl Link {
    fn measure(world: &World) -> Result<Self> {
        let words = vec![0; PROBE_WORDS];
        let to_next = |rank| if rank == (world.rank + 1) % world.ranks { &words[..] } else { &[] };
        let latency_ms = typical_ms(|| world.trade(|_| &[]).map(drop))?;
        let ms = typical_ms(|| world.trade(to_next).map(drop))?;
        Ok(Self { latency_ms, gbs: 4.0 * PROBE_WORDS as f64 / (ms - latency_ms).max(ms / 10.0) / 1e6 })
    }
}

/// The same for devices that take turns on one processor.
fn processor(device: &Device) -> Option<String> {
    let Backend::Gpu(adapter) = device.backend() else { return None };
    (adapter.gpu.adapter.identity.class != Class::Software).then(|| adapter.gpu.adapter.place())
}

impl Team {
    pub(super) fn bus(&self, device: usize) -> Result<Option<Bus>> {
        let Backend::Gpu(adapter) = self.devices[device].backend() else { return Ok(None) };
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
            crowd: self.devices.iter().filter(|other| processor(other) == processor(device)).count(),
            memory_bytes: None,
            advisor: device.adapter("").ok().map(|adapter| adapter.advisor()),
        })
    }

    /// Of the members that are present. It is the same on every rank.
    pub fn venue(&self) -> Result<Venue> {
        let present = self.present();
        let all = once(&self.measured.venue, || {
            let (from, mut to) = (vec![1_u32; PROBE_WORDS], vec![0; PROBE_WORDS]);
            let copy_ms = typical_ms(|| {
                std::hint::black_box(&mut to).copy_from_slice(&from);
                Ok(())
            })?;
            let copy_gbs = 4.0 * PROBE_WORDS as f64 / copy_ms / 1e6;
            let Some(world) = &self.world else {
                // A device that is lost already will never be asked for.
                let profile = |member| self.profile(if present.contains(&member) { member } else { present[0] });
                let profiles = (0..self.devices.len()).map(profile).collect::<Result<_>>()?;
                return Ok(Venue { profiles, copy_gbs, network: None });
            };
            let profiles = world.gather(&self.profile(0)?)?;
            let (copy_gbs, network) = world.gather(&(copy_gbs, Link::measure(world)?))?[0];
            Ok(Venue { profiles, copy_gbs, network: Some(network) })
        })?;
        Ok(Venue { profiles: present.iter().map(|&member| all.profiles[member].clone()).collect(), ..all.clone() })
    }

    /// How much work each present member should get. Devices of one kind get the same, and are not measured.
    pub fn shares(&self) -> Result<Vec<f64>> {
        let present = self.present();
        match present.iter().all(|&member| self.badges[member].name == self.badges[present[0]].name) {
            true => Ok(vec![1.0; present.len()]),
            false => self.venue().map(|venue| venue.shares()),
        }
    }
}
