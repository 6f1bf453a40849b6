//! Nodes to edges, balanced by edges: dot products, and sums.

use super::kernel::{Needs, at_least};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Operation, Task, Work, source, team};

const LANES: &[u32] = &[1, 2, 4, 8, 16, 32];

pub const DOT: Kernel = Kernel {
    name: "sddmm_dot",
    op: "sddmm",
    knobs: &[("GROUP", &[64, 256]), ("LANES", LANES), ("EDGES", &[1, 4])],
    sources: &[team::PLAIN, team::REDUCE, source!("sddmm_dot")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        let loop_steps = u64::from(head_vectors(task) / config.get("LANES")) + 16;
        Some(Needs { loop_steps, workgroup_bytes: team::workgroup_bytes(config), scratch_bytes: 0 })
    },
    fits_shape: |task, config| config.get("LANES") <= head_vectors(task).next_power_of_two(),
    work: work::<false>,
    record,
};

pub const DOT_SUBGROUP: Kernel = Kernel {
    name: "sddmm_dot_subgroup",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[2, 4, 8, 16, 32]), ("EDGES", &[1, 4])],
    sources: &[team::SUBGROUP, team::REDUCE, source!("sddmm_dot")],
    subgroups: true,
    work: work::<true>,
    ..DOT
};

pub const ADD: Kernel = Kernel {
    name: "sddmm_add",
    op: "edge_add",
    knobs: &[("GROUP", &[64, 256])],
    sources: &[source!("sddmm_add")],
    needs: |_, _| Some(Needs::default()),
    fits_shape: |_, _| true,
    work: |task, config, _| {
        let elements = task.edges() * f64::from(task.width);
        Work { scalar_loads: 4.0 * elements, ..Work::least(task) }.spread_over(elements, config.get("GROUP"))
    },
    ..DOT
};

/// Up to eight lanes of 16-byte loads share each product, with four edges in flight.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    if task.op == Operation::EdgeAdd {
        return ADD.with(&[("GROUP", 256)]);
    }
    let lanes = at_least(LANES, head_vectors(task).min(8));
    let kernel = if lanes == 1 { &DOT } else { team::variant_for(&DOT, &DOT_SUBGROUP, device) };
    kernel.with(&[("GROUP", 64), ("LANES", lanes), ("EDGES", 4)])
}

fn head_vectors(task: &Task) -> u32 {
    (task.width / task.op.heads().max(1)).div_ceil(4)
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let (csr, threads) = (operands.csr, operands.out_stride * config.get("LANES"));
    let launch = Launch::new(kernel.sources, task, config, csr.edges().div_ceil(config.get("EDGES") as usize), threads);
    let launch = launch.with("OUT_STRIDE", operands.out_stride).param("count", csr.edges() as u32);
    vec![launch.table("indices", csr.indices()).table("targets", csr.targets())]
}

fn work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (lanes, batch) = (config.get("LANES"), f64::from(config.get("EDGES")));
    let visits = task.edges() * f64::from(task.op.heads()) * f64::from(lanes);
    let loads = visits * f64::from(head_vectors(task).div_ceil(lanes));
    let work = Work {
        launches: 1.0,
        streamed: loads * task.vector_bytes() + 4.0 * visits / f64::from(lanes),
        gathered: loads * task.vector_bytes(),
        working_set: task.working_set(),
        scalar_loads: 2.0 * visits,
        operations: 8.0 * loads,
        steps: loads / batch,
        ..Work::default()
    };
    team::reducing::<BY_SUBGROUP>(work.spread_over(visits / batch, config.get("GROUP")), config, device, 1.0)
}
