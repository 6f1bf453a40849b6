//! Energy counters: RAPL for the processor, NVML for NVIDIA cards.

use std::path::{Path, PathBuf};
use web_time::{Duration, Instant};

use crate::error::{Result, error};
use crate::gpu::{Adapter, Class};

/// NVML's counter moves about ten times a second, and RAPL's every millisecond. A reading spans this long at least.
const NVML_WINDOW: Duration = Duration::from_secs(1);
const RAPL_WINDOW: Duration = Duration::from_millis(400);

/// A processor package's counter of microjoules, which wraps to zero after `largest`.
pub struct Zone {
    counter: PathBuf,
    largest: u64,
}

pub enum Meter {
    Rapl(Vec<Zone>),
    /// The library, and the card's number.
    #[cfg(feature = "nvml")]
    Nvml(Box<nvml_wrapper::Nvml>, u32),
}

fn read_number(path: &Path) -> Option<u64> {
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

impl Meter {
    /// Finds the counter that covers an adapter, or the CPU if there is no adapter.
    pub fn find(adapter: Option<&Adapter>) -> Option<Self> {
        let powercap = std::env::var_os("WGNN_POWERCAP").unwrap_or_else(|| "/sys/class/powercap".into());
        match adapter.map(|adapter| &adapter.identity) {
            #[cfg(feature = "nvml")]
            Some(identity) if identity.vendor == "nvidia" => {
                Self::nvml(nvml_wrapper::Nvml::init().ok()?, &identity.name)
            }
            // The package's counter does not see a separate card.
            Some(identity) if matches!(identity.class, Class::Discrete | Class::Other) => None,
            _ => Self::rapl(Path::new(&powercap)),
        }
    }

    fn rapl(powercap: &Path) -> Option<Self> {
        let mut zones = Vec::new();
        for folder in std::fs::read_dir(powercap).ok()?.flatten() {
            // Cores and graphics are parts of a package, and `intel-rapl-mmio` is a package again.
            let is_rapl = folder.file_name().to_string_lossy().starts_with("intel-rapl:");
            let path = folder.path();
            if is_rapl && std::fs::read_to_string(path.join("name")).ok()?.starts_with("package") {
                zones.push(Zone {
                    counter: path.join("energy_uj"),
                    largest: read_number(&path.join("max_energy_range_uj"))?,
                });
            }
        }
        Some(Self::Rapl(zones)).filter(|meter| meter.read().is_ok_and(|counters| !counters.is_empty()))
    }

    /// Finds the card by `name`. Returns `None` if several cards have that name, since the one in use is then unknown.
    #[cfg(feature = "nvml")]
    fn nvml(library: nvml_wrapper::Nvml, name: &str) -> Option<Self> {
        let is_named =
            |&index: &u32| library.device_by_index(index).and_then(|card| card.name()).is_ok_and(|own| own == name);
        let [index] = (0..library.device_count().ok()?).filter(is_named).collect::<Vec<_>>()[..] else { return None };
        Some(Self::Nvml(Box::new(library), index)).filter(|meter| meter.read().is_ok())
    }

    pub fn source(&self) -> &'static str {
        match self {
            Self::Rapl(_) => "RAPL",
            #[cfg(feature = "nvml")]
            Self::Nvml(..) => "NVML",
        }
    }

    /// `(microjoules, the largest before it wraps)` of each counter.
    pub(crate) fn read(&self) -> Result<Vec<(u64, u64)>> {
        let counters = match self {
            Self::Rapl(zones) => zones.iter().map(|zone| Some((read_number(&zone.counter)?, zone.largest))).collect(),
            #[cfg(feature = "nvml")]
            Self::Nvml(library, index) => {
                let millijoules = library.device_by_index(*index).and_then(|card| card.total_energy_consumption());
                millijoules.ok().map(|millijoules| vec![(millijoules.wrapping_mul(1000), u64::MAX)])
            }
        };
        Option::ok_or_else(counters, || error!(Io, "cannot read the {} energy counter", self.source()))
    }

    /// Returns the energy that the whole package or card has used, idle power included.
    pub(crate) fn joules_since(&self, before: &[(u64, u64)]) -> Result<f64> {
        let used = |(&(old, largest), (new, _)): (&(u64, u64), (u64, u64))| {
            new.checked_sub(old).unwrap_or_else(|| largest.saturating_sub(old).saturating_add(new).saturating_add(1))
                as f64
        };
        Ok(before.iter().zip(self.read()?).map(used).sum::<f64>() * 1e-6)
    }

    /// Both ends of the reading follow a step of the counter, so that it covers the same time as the calls do.
    pub fn joules_per_call(&self, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
        let window = if matches!(self, Self::Rapl(_)) { RAPL_WINDOW } else { NVML_WINDOW };
        let mut latest = self.read()?;
        let mut call_until_a_step = |least: Duration| {
            let (start, mut calls) = (Instant::now(), 0);
            loop {
                call()?;
                calls += 1;
                let now = self.read()?;
                match std::mem::replace(&mut latest, now.clone()) {
                    before if now != before && start.elapsed() >= least => return Ok((now, calls)),
                    _ if start.elapsed() < least + window => {}
                    _ => return Err(error!(Io, "the {} energy counter does not move", self.source())),
                }
            }
        };
        let first = call_until_a_step(Duration::ZERO)?.0;
        let calls = call_until_a_step(window)?.1;
        Ok(self.joules_since(&first)? / f64::from(calls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rapl_sums_packages_once_each_across_a_wrap() {
        let root = tempfile::tempdir().unwrap();
        let set = |zone: &str, file: &str, text: &str| {
            std::fs::create_dir_all(root.path().join(zone)).unwrap();
            std::fs::write(root.path().join(zone).join(file), format!("{text}\n")).unwrap();
        };
        assert!(Meter::rapl(root.path()).is_none());
        let zones = [
            ("intel-rapl:0", "package-0", "9000000", "1000000"),
            ("intel-rapl:1", "package-1", "1000000", "1500000"),
            ("intel-rapl:0:0", "core", "0", "700000"),
            ("intel-rapl:2", "psys", "0", "700000"),
            ("intel-rapl-mmio:0", "package-0", "0", "700000"),
        ];
        for (zone, name, before, _) in zones {
            set(zone, "name", name);
            set(zone, "max_energy_range_uj", "9999999");
            set(zone, "energy_uj", before);
        }
        let meter = Meter::rapl(root.path()).unwrap();
        let before = meter.read().unwrap();
        zones.iter().for_each(|(zone, _, _, after)| set(zone, "energy_uj", after));
        approx::assert_relative_eq!(meter.joules_since(&before).unwrap(), 2.5);

        // The counter shows a millijoule for each call, but only every seventh call.
        let mut calls = 3;
        set("intel-rapl:1", "energy_uj", "0");
        let call = || {
            calls += 1;
            set("intel-rapl:1", "energy_uj", &(calls / 7 * 7 * 1000).to_string());
            std::thread::sleep(Duration::from_millis(5));
            Ok(())
        };
        approx::assert_relative_eq!(meter.joules_per_call(call).unwrap(), 1e-3, max_relative = 1e-9);
        assert!(meter.joules_per_call(|| Ok(())).unwrap_err().to_string().contains("does not move"));

        // Most systems let only root read the counter.
        std::fs::remove_file(root.path().join("intel-rapl:1/energy_uj")).unwrap();
        assert!(Meter::rapl(root.path()).is_none());
    }

    #[cfg(all(feature = "nvml", target_os = "linux"))]
    #[test]
    fn nvml_reads_the_named_card_across_a_wrap() {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("libmock_nvml.so");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/mock_nvml.rs");
        let mut compiler = std::process::Command::new("rustc");
        assert!(
            compiler
                .args(["--edition=2024", "--crate-type=cdylib", "-o"])
                .args([&library, &source])
                .status()
                .unwrap()
                .success()
        );
        let open = || nvml_wrapper::Nvml::builder().lib_path(library.as_os_str()).init().unwrap();

        assert!(Meter::nvml(open(), "Twin").is_none());
        let meter = Meter::nvml(open(), "Single").unwrap();
        for _ in 0..4 {
            approx::assert_relative_eq!(meter.joules_since(&meter.read().unwrap()).unwrap(), 1.5);
        }
    }
}
