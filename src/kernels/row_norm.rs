//! Functions of a whole row: softmax, its logarithm, and unit length.

use super::kernel::{Needs, at_least};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operation, Task, Work, source, team};

const LANES: &[u32] = &[1, 4, 16, 64];

pub const PLAIN: Kernel = Kernel {
    name: "row_norm",
    op: "row_norm",
    knobs: &[("GROUP", &[64, 256]), ("LANES", LANES)],
    sources: &[team::PLAIN, team::REDUCE, source!("row_norm")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        let loop_steps = 3 * u64::from(task.vectors() / config.get("LANES")) + 32;
        Some(Needs { loop_steps, workgroup_bytes: team::workgroup_bytes(config), scratch_bytes: 0 })
    },
    fits_shape: |task, config| config.get("LANES") <= at_least(LANES, task.vectors()),
    work: work::<false>,
    record: |kernel, task, config, _| {
        let kind = if let Operation::RowNorm { kind } = task.op { kind as u32 } else { 0 };
        vec![
            Launch::new(kernel.sources, task, config, task.rows as usize, config.get("LANES"))
                .with("KIND", kind)
                .storing(),
        ]
    },
};

pub const SUBGROUP: Kernel = Kernel {
    name: "row_norm_subgroup",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[4, 16, 64])],
    sources: &[team::SUBGROUP, team::REDUCE, source!("row_norm")],
    subgroups: true,
    work: work::<true>,
    ..PLAIN
};

/// Uses about four vectors per lane.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let lanes = at_least(LANES, task.vectors() / 4);
    let kernel = if lanes == 1 { &PLAIN } else { team::variant_for(&PLAIN, &SUBGROUP, device) };
    kernel.with(&[("GROUP", 64), ("LANES", lanes)])
}

fn work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let threads = task.rows as f64 * f64::from(config.get("LANES"));
    let vectors = threads * f64::from(task.vectors().div_ceil(config.get("LANES")));
    let streamed = vectors * (3.0 * task.vector_bytes() + 16.0);
    let work = Work { launches: 1.0, streamed, operations: 100.0 * vectors, steps: 3.0 * vectors, ..Work::default() };
    team::reducing::<BY_SUBGROUP>(work.spread_over(threads, config.get("GROUP")), config, device, 2.0)
}
