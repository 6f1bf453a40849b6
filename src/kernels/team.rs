//! Kernels whose threads exchange values have two variants: one uses subgroup operations, the other workgroup memory. A
//! team is the set of threads that share one row.

use super::{Capabilities, Config, Kernel, Source, Work, source};

pub const PLAIN: Source = source!("team_plain");
pub const SUBGROUP: Source = source!("team_subgroup");
pub const REDUCE: Source = source!("team_reduce");

pub fn workgroup_bytes(config: &Config) -> u32 {
    16 * config.get("GROUP")
}

/// Returns `subgroup` if the device has subgroups, and `plain` otherwise.
pub fn variant_for<'a>(plain: &'a Kernel, subgroup: &'a Kernel, device: &Capabilities) -> &'a Kernel {
    if device.subgroups { subgroup } else { plain }
}

/// Adds the cost of the values that each thread writes for its team (`offers`), and of reading them (`takes`).
pub fn exchanging<const BY_SUBGROUP: bool>(
    work: Work,
    config: &Config,
    device: &Capabilities,
    offers: f64,
    takes: f64,
) -> Work {
    let through_memory = if BY_SUBGROUP && config.get("LANES") <= device.wave { 0.0 } else { offers };
    Work { barriers: 2.0 * through_memory * work.threads, exchanges: (through_memory + takes) * work.threads, ..work }
}

/// Adds the cost of `reductions` butterfly reductions over each team.
pub fn reducing<const BY_SUBGROUP: bool>(work: Work, config: &Config, device: &Capabilities, reductions: f64) -> Work {
    let swaps = reductions * f64::from(config.get("LANES").ilog2());
    exchanging::<BY_SUBGROUP>(work, config, device, swaps, swaps)
}
