//! Nearest neighbours by brute force. The task's graph lists the points of each cloud.

use super::kernel::Needs;
use super::{Choice, Config, Kernel, Launch, Operands, Task, Work, source};
use crate::ir::Edit;

/// The loop steps that one dispatch may spend on candidates.
const STEPS: u64 = 40_000;

pub const KERNEL: Kernel = Kernel {
    name: "knn",
    op: "knn",
    knobs: &[("GROUP", &[64, 256])],
    sources: &[source!("knn")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, _| {
        let loop_steps = run_length(task) * steps_each(task) + 2 * max_neighbours(task) + 8;
        Some(Needs { loop_steps, workgroup_bytes: 0, scratch_bytes: 16 * task.graph.edges * neighbour_vectors(task) })
    },
    fits_shape: |_, _| true,
    work: |task, config, _| {
        let steps = task.operations() / 12.0;
        let work = Work { launches: runs(task) as f64, scalar_loads: steps, steps, ..Work::least(task) };
        Work { gathered: 32.0 * steps, ..work }.spread_over(task.edges(), config.get("GROUP"))
    },
    record,
};

pub fn preferred() -> Choice {
    KERNEL.with(&[("GROUP", 64)])
}

/// The most neighbours of any point.
fn max_neighbours(task: &Task) -> u64 {
    task.op.k().min(task.graph.max_degree).max(1).into()
}

fn neighbour_vectors(task: &Task) -> u64 {
    max_neighbours(task).div_ceil(4)
}

/// The loop steps for each candidate in the worst case, when it is nearer than all the neighbours found so far.
fn steps_each(task: &Task) -> u64 {
    u64::from(task.vectors()) + max_neighbours(task) + 3
}

fn run_length(task: &Task) -> u64 {
    (STEPS / steps_each(task)).max(1)
}

fn runs(task: &Task) -> u64 {
    u64::from(task.graph.max_degree).div_ceil(run_length(task)).max(1)
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let (clouds, Some((search, found))) = (operands.csr, operands.search) else { return Vec::new() };
    let reach = search.radius.map_or(0.0, |bits| f64::from_bits(bits).powi(2) as f32).min(f32::MAX);
    let launch = |run: u64| {
        Launch::new(kernel.sources, task, config, clouds.edges(), 1)
            .with("FINDS_ITSELF", search.finds_itself.into())
            .with("HAS_RADIUS", search.radius.is_some().into())
            .with("DROPS_LOOP", search.edit.is_some_and(Edit::removes_loops).into())
            .with("ADDS_LOOP", search.edit.is_some_and(Edit::adds_loops).into())
            .param("start", (run * run_length(task)) as u32)
            .param("end", ((run + 1) * run_length(task)) as u32)
            .param("is_last", (run + 1 == runs(task)).into())
            .param("room", neighbour_vectors(task) as u32)
            .param("reach", reach.to_bits())
            .table("members", clouds.indices())
            .table("clouds", clouds.targets())
            .table("cloud_offsets", clouds.offsets())
            .table("offsets", found.offsets())
            .table("indices", found.indices())
            .partials(task.graph.edges * neighbour_vectors(task))
    };
    (0..runs(task)).map(launch).collect()
}
