//! Dense products on cooperative matrices. They are never a default, so they run only where the tuner has checked them.
//!
//! Factors are in half precision only if the rows are stored so already.

use super::kernel::Needs;
use super::{Config, Kernel, Launch, Source, Task, Work, source};

const MAIN: Source = source!("gemm_cooperative");
const SINGLE: Source = source!("matrices_single");
const HALF: Source = source!("matrices_half");
const HALF_8: Source = source!("matrices_half_8");
const HALF_16: Source = source!("matrices_half_16");

pub const KERNEL: Kernel = Kernel {
    name: "gemm_cooperative",
    op: "gemm",
    // Four subgroups of 8, of 32 and of 64 threads.
    knobs: &[("GROUP", &[32, 128, 256]), ("MATRIX", &[8, 16])],
    sources: &[SINGLE, HALF, HALF_8, HALF_16, MAIN],
    combine: &[],
    subgroups: true,
    baseline: false,
    needs: |task, config| {
        let (side, copies) =
            (config.get("MATRIX"), (8 * config.get("MATRIX").pow(2)).div_ceil(4 * config.get("GROUP")));
        // With one subgroup, the depth is walked four times.
        let loop_steps = 4 * u64::from(steps(task, config)) * u64::from(copies + 6) + 64;
        let workgroup_bytes = side * side * (24 * 4 + 16 * if task.half { 2 } else { 4 });
        Some(Needs { loop_steps, workgroup_bytes, scratch_bytes: 0 })
    },
    fits_shape: |task, config| 2 * task.vectors() > tile_vectors(task, config),
    work,
    record: |_, task, config, _| {
        let sources: &[Source] = match (task.half, config.get("MATRIX")) {
            (false, _) => &[SINGLE, MAIN],
            (true, 8) => &[HALF, HALF_8, MAIN],
            (true, _) => &[HALF, HALF_16, MAIN],
        };
        vec![Launch::new(sources, task, config, task.rows as usize, 0).groups(groups(task, config)).storing()]
    },
};

/// The vectors in a row of a workgroup's output.
fn tile_vectors(task: &Task, config: &Config) -> u32 {
    config.get("MATRIX") / if task.half { 2 } else { 1 }
}

fn steps(task: &Task, config: &Config) -> u32 {
    task.op.depth().div_ceil(2 * config.get("MATRIX"))
}

fn groups(task: &Task, config: &Config) -> u64 {
    let tiles = task.vectors().div_ceil(tile_vectors(task, config));
    task.rows.div_ceil(4 * u64::from(config.get("MATRIX"))) * u64::from(tiles)
}

fn work(task: &Task, config: &Config, _: &super::Capabilities) -> Work {
    let [side, group] = ["MATRIX", "GROUP"].map(|knob| f64::from(config.get(knob)));
    let groups = groups(task, config) as f64;
    let stages = groups * f64::from(steps(task, config));
    let copies = stages * 2.0 * side * side;
    Work {
        launches: 1.0,
        streamed: copies * task.vector_bytes() + 16.0 * task.rows as f64 * f64::from(task.vectors()),
        gathered: copies * 16.0,
        working_set: 16.0 * f64::from(task.op.depth()) * f64::from(task.vectors()),
        // Matrix units are not calibrated. They are taken to be four times as fast as the others.
        operations: stages * 64.0 * side.powi(3) / 4.0,
        steps: copies + stages * 2.0 * group,
        barriers: 2.0 * stages * group,
        exchanges: 6.0 * copies,
        ..Work::default()
    }
    .spread_over(groups * group, config.get("GROUP"))
}
