//! Gathered rows times their relations' matrices, in one dispatch.

use super::kernel::{Needs, at_least};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operation, Task, Work, pieces, source};
use crate::graph::{Division, Order};

pub const VECTORS: &[u32] = &[1, 2, 4];

pub const KERNEL: Kernel = Kernel {
    name: "segment_gemm",
    op: "segment_gemm",
    knobs: &[("GROUP", &[64, 256]), ("ROWS", &[2, 4]), ("VECTORS", VECTORS)],
    sources: &[pieces::SOURCE, source!("segment_gemm")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, _| Some(Needs { loop_steps: u64::from(block_depth(task)) + 32, ..Needs::default() }),
    fits_shape: |task, config| config.get("VECTORS") <= (task.vectors() / blocks(task)).next_power_of_two(),
    work,
    record: |kernel, task, config, operands| {
        let tiles = operands.csr.schedule(Division { piece: config.get("ROWS"), order: Order::Tiles });
        let launch = Launch::new(kernel.sources, task, config, tiles.workers, threads(task, config));
        let launch = launch.table("pieces", &tiles.pieces).table("indices", operands.csr.indices());
        vec![launch.with("BLOCKS", blocks(task)).storing()]
    },
};

/// 4 × 8 outputs per thread, as in the plain product. A software adapter gains from the largest tile.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let vectors = at_least(VECTORS, task.vectors() / blocks(task)).min(if device.software { 4 } else { 2 });
    KERNEL.with(&[("GROUP", 64), ("ROWS", 4), ("VECTORS", vectors)])
}

pub fn blocks(task: &Task) -> u32 {
    if let Operation::SegmentGemm { blocks, .. } | Operation::Outer { blocks, .. } = task.op { blocks } else { 1 }
}

/// The depth of one block of weights, in vectors.
pub fn block_depth(task: &Task) -> u32 {
    (task.op.depth() / blocks(task)).div_ceil(4)
}

pub fn threads(task: &Task, config: &Config) -> u32 {
    (task.vectors() / blocks(task)).div_ceil(config.get("VECTORS")) * blocks(task)
}

fn work(task: &Task, config: &Config, _: &Capabilities) -> Work {
    let [rows, vectors] = ["ROWS", "VECTORS"].map(|knob| f64::from(config.get(knob)));
    let threads = (task.edges() / rows + task.rows as f64 / 2.0) * f64::from(threads(task, config));
    let steps = threads * f64::from(block_depth(task));
    Work {
        launches: 1.0,
        streamed: 16.0 * task.edges() * f64::from(task.vectors()),
        gathered: steps * (rows * task.vector_bytes() + 64.0 * vectors),
        working_set: task.working_set(),
        scalar_loads: 8.0 * threads,
        operations: steps * rows * vectors * 32.0,
        steps,
        ..Work::default()
    }
    .spread_over(threads, config.get("GROUP"))
}
