//! What the machine is, and what state it is in.

use std::collections::BTreeMap;
use std::path::Path;

use web_time::Instant;

use super::run::{LEAST_ROUNDS, MachineState, RunConditions};
use crate::cpu;
use crate::runtime::LocalDevice;
use crate::timing::{Estimate, elapsed_ms, median, unix_seconds};
use crate::tune::Meter;

const SPIN_MS: f64 = 30.0;
/// A thread that reads the clock in a loop, and finds a step this long, was not running.
const GAP_MS: f64 = 0.2;
/// With more waiting than this in most rounds, the machine was busy.
const BUSY: f64 = 0.05;
/// The ratios of two paces beyond which the device has slowed down, or was unsteady.
const THROTTLED: f64 = 1.15;
const UNSTEADY: f64 = 1.3;

/// Keeps every core busy for a moment, and returns the share of that time in which the threads were not running. It
/// sees other programs, a container's quota and a hypervisor's other guests alike.
pub fn waiting_share() -> f64 {
    let spin = || {
        let (start, mut latest, mut waited) = (Instant::now(), 0.0, 0.0);
        while latest < SPIN_MS {
            let now = elapsed_ms(start);
            // A thread may start on a core that another has, until the scheduler moves it.
            waited += if now - latest > GAP_MS && latest > SPIN_MS / 3.0 { now - latest } else { 0.0 };
            latest = now;
        }
        waited / (latest - SPIN_MS / 3.0)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let others = Vec::from_iter((1..cores).flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, spin)));
        (spin() + others.into_iter().flat_map(|other| other.join()).sum::<f64>()) / cores as f64
    })
}

fn processor() -> Option<String> {
    if cfg!(target_os = "macos") {
        let output = std::process::Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]).output().ok()?;
        return Some(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let Ok(listed) = std::fs::read_to_string("/proc/cpuinfo") else {
        return std::env::var("PROCESSOR_IDENTIFIER").ok();
    };
    let value = |key: &str| {
        let mut pairs = listed.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(own, _)| own.trim() == key).map(|(_, value)| value.trim())
    };
    // A virtual machine may hide the name, and Arm gives only numbers.
    let numbers =
        ["cpu family", "model", "CPU implementer", "CPU part"].map(|key| Some(format!("{key} {}", value(key)?)));
    Some(
        Vec::from_iter(value("model name").map(str::to_owned).into_iter().chain(numbers.into_iter().flatten()))
            .join(", "),
    )
}

/// Runs get shared, so a path leaves only its file's name.
fn switches() -> BTreeMap<String, String> {
    let names = ["WGNN_PORTABLE", "WGNN_CHECKED", "WGNN_BINDING_LIMIT", "WGNN_STORE_RATE", "RAYON_NUM_THREADS"];
    let prefixes = ["WGPU_", "LP_", "RADV_", "VK_ICD_", "VK_DRIVER_", "VK_INSTANCE_LAYERS", "MTL_", "MALLOC_"];
    let is_switch = |name: &str| names.contains(&name) || prefixes.iter().any(|prefix| name.starts_with(prefix));
    let shown = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let last = Path::new(&value).file_name().unwrap_or_default().to_string_lossy().into_owned();
        Some((name.into_string().ok().filter(|name| is_switch(name))?, last))
    };
    let build = cfg!(debug_assertions).then(|| ("build".to_owned(), "debug".to_owned()));
    std::env::vars_os().filter_map(shown).chain(build).collect()
}

impl RunConditions {
    pub(super) fn of(device: &LocalDevice, meter: Option<&Meter>) -> Self {
        let gpu = device.gpu().map(|adapter| &adapter.gpu);
        Self {
            kind: gpu
                .map_or("cpu", |gpu| if gpu.adapter.is_software() { "software adapter" } else { "hardware adapter" })
                .to_owned(),
            driver: gpu.map(|gpu| gpu.adapter.driver.clone()),
            checked_shaders: gpu.is_some_and(|gpu| gpu.switches.checked),
            host: format!("{} {}, {}", std::env::consts::OS, std::env::consts::ARCH, cpu::description()),
            wgnn: env!("CARGO_PKG_VERSION").to_owned(),
            energy: meter.map_or("not available", Meter::source).to_owned(),
            time: unix_seconds(),
            cpu: processor(),
            switches: switches(),
            tuned: None,
            busy: false,
            throttled: false,
            rounds: Vec::new(),
        }
    }

    /// Sets `busy` and `throttled` from the rounds, and returns what a reader should be told of them.
    pub(super) fn judge(&mut self) -> Vec<String> {
        let waiting = median(&Vec::from_iter(self.rounds.iter().map(|round| round.waiting)));
        let paces = Vec::from_iter(self.rounds.iter().map(|round: &MachineState| round.pace));
        let (third, pace) = (paces.len() / 3, Estimate::of(&paces));
        let slowdown = median(&paces[paces.len() - third..]) / median(&paces[..third]);
        (self.busy, self.throttled) = (waiting > BUSY, third >= LEAST_ROUNDS && slowdown > THROTTLED);
        let percent = |share: f64| (100.0 * share).round();
        let busy = format!("The machine was busy: other work took {}% of its cores' time.", percent(waiting));
        let throttled =
            format!("The device was throttled or shared: it ended {}% slower than it began.", percent(slowdown - 1.0));
        let unsteady = format!("The device's speed varied by {}% between rounds.", percent(pace.high / pace.low - 1.0));
        let is_unsteady = !self.throttled && pace.high > UNSTEADY * pace.low;
        let all = [(self.busy, busy), (self.throttled, throttled), (is_unsteady, unsteady)];
        all.into_iter().filter(|own| own.0).map(|own| own.1).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Backend;

    #[test]
    fn waiting_is_busy_and_a_steady_slowdown_is_throttled() {
        let judged = |state: fn(f64) -> MachineState| {
            let mut conditions = RunConditions::of(&LocalDevice::new(Backend::Cpu), None);
            conditions.rounds = (0..12).map(|round| state(round.into())).collect();
            (conditions.judge().len(), conditions.busy, conditions.throttled)
        };
        assert_eq!(judged(|round| MachineState { waiting: 0.01, pace: 2.0 + round % 2.0 / 10.0 }), (0, false, false));
        assert_eq!(judged(|_| MachineState { waiting: 0.3, pace: 1.0 }), (1, true, false));
        assert_eq!(judged(|round| MachineState { waiting: 0.0, pace: 1.0 + round / 30.0 }), (1, false, true));
        assert_eq!(judged(|round| MachineState { waiting: 0.0, pace: 1.0 + round % 2.0 }), (1, false, false));
    }
}
