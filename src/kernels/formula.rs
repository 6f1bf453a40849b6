//! Kernels for a formula's three sinks: stored, folded along each row, or reduced over each node's edges.

use super::kernel::{Needs, at_least};
use super::pieces::{self, Pieces};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operation, Task, Work, source, spmm, team};

const VECTORS: (&str, &[u32]) = ("VECTORS", &[1, 2, 4]);
const LANES: &[u32] = &[1, 4, 16, 64];

pub const STORE: Kernel = Kernel {
    name: "formula",
    op: "formula",
    knobs: &[("GROUP", &[64, 256]), VECTORS],
    sources: &[source!("formula")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |_, _| Some(Needs::default()),
    fits_shape: |task, config| config.get("VECTORS") <= task.vectors().next_power_of_two(),
    work: |task, config, _| {
        let (steps, threads) = (task.rows as f64 * f64::from(task.vectors()), task.rows as f64 * threads(task, config));
        Work { steps, scalar_loads: 2.0 * threads, ..Work::least(task) }.spread_over(threads, config.get("GROUP"))
    },
    record: |kernel, task, config, _| {
        vec![Launch::new(kernel.sources, task, config, task.rows as usize, threads(task, config) as u32).storing()]
    },
};

pub const FOLD: Kernel = Kernel {
    name: "fold",
    op: "fold",
    knobs: &[("GROUP", &[64, 256]), ("LANES", LANES)],
    sources: &[team::PLAIN, team::REDUCE, source!("fold")],
    needs: |task, config| {
        let loop_steps = u64::from(head_vectors(task) / config.get("LANES")) + 16;
        Some(Needs { loop_steps, workgroup_bytes: team::workgroup_bytes(config), scratch_bytes: 0 })
    },
    fits_shape: |task, config| config.get("LANES") <= at_least(LANES, head_vectors(task)),
    work: fold_work::<false>,
    record: |kernel, task, config, operands| {
        let launch =
            Launch::new(kernel.sources, task, config, task.rows as usize, operands.out_stride * config.get("LANES"));
        vec![launch.with("OUT_STRIDE", operands.out_stride)]
    },
    ..STORE
};

pub const FOLD_SUBGROUP: Kernel = Kernel {
    name: "fold_subgroup",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[4, 16, 64])],
    sources: &[team::SUBGROUP, team::REDUCE, source!("fold")],
    subgroups: true,
    work: fold_work::<true>,
    ..FOLD
};

pub const TRAVERSE: Kernel = Kernel {
    name: "traverse",
    op: "traverse",
    knobs: &[("GROUP", &[64, 256]), VECTORS, ("PIECE", &[32, 128, 512]), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, spmm::SHARED, source!("traverse")],
    combine: spmm::ROWS.combine,
    needs: |task, config| Some(spmm::needs(task, config, pieces::longest(task, config))),
    work: |task, config, device| {
        let (pieces, columns) = (Pieces::of(task, config.get("PIECE")), threads(task, config));
        let balance = pieces.balance(task, config, device, columns, |edges| edges);
        spmm::traversal_work(task, config, columns, &pieces, balance)
            .spread_over(pieces.count * columns, config.get("GROUP"))
    },
    record: |kernel, task, config, operands| {
        spmm::traverse_and_combine(
            kernel,
            task,
            config,
            operands,
            pieces::division(config),
            threads(task, config) as u32,
        )
    },
    ..STORE
};

/// One vector per thread keeps loads coalesced. A fold takes about four vectors per lane.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    // A software adapter pays for each thread's look-ups, and gains nothing from coalescing.
    let vectors = if device.software { at_least(VECTORS.1, task.vectors()) } else { 1 };
    match task.op {
        Operation::Fold { .. } => {
            let lanes = if device.software { 1 } else { at_least(LANES, head_vectors(task) / 4) };
            let kernel = if lanes == 1 { &FOLD } else { team::variant_for(&FOLD, &FOLD_SUBGROUP, device) };
            kernel.with(&[("GROUP", 64), ("LANES", lanes)])
        }
        Operation::Traverse { .. } => {
            let sorted = u32::from(task.graph.skew() > 1.25);
            TRAVERSE.with(&[("GROUP", 64), ("VECTORS", vectors), ("PIECE", 128), ("SORTED", sorted)])
        }
        _ => STORE.with(&[("GROUP", 256), ("VECTORS", vectors)]),
    }
}

fn threads(task: &Task, config: &Config) -> f64 {
    task.vectors().div_ceil(config.get("VECTORS")).into()
}

fn head_vectors(task: &Task) -> u32 {
    (task.width / task.op.heads().max(1)).div_ceil(4)
}

fn fold_work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let threads = task.rows as f64 * f64::from(task.op.heads() * config.get("LANES"));
    let steps = threads * f64::from(head_vectors(task).div_ceil(config.get("LANES")));
    let work = Work { steps, scalar_loads: 2.0 * threads, ..Work::least(task) };
    team::reducing::<BY_SUBGROUP>(work.spread_over(threads, config.get("GROUP")), config, device, 1.0)
}
