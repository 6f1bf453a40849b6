//! The sums of attention in training, from which its output and its gradients follow.

use super::kernel::Needs;
use super::pieces::{self, Pieces};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Task, Work, source, spmm};
use crate::ir::AttentionSums;

pub const KERNEL: Kernel = Kernel {
    name: "attention_sums",
    op: "attention_sums",
    knobs: &[("GROUP", &[64, 256]), ("PIECE", &[64, 128, 512]), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, source!("noise"), source!("attention_sums")],
    combine: spmm::ROWS.combine,
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        let Needs { loop_steps, .. } = spmm::needs(task, config, 2 * pieces::longest(task, config));
        let scratch_bytes = pieces::most_slots(task, config).saturating_mul(32 * u64::from(threads(task)));
        (!task.half).then_some(Needs { loop_steps, workgroup_bytes: 0, scratch_bytes })
    },
    fits_shape: |_, _| true,
    work,
    record,
};

pub fn preferred(task: &Task) -> Choice {
    KERNEL.with(&[("GROUP", 64), ("PIECE", 128), ("SORTED", u32::from(task.graph.skew() > 1.25))])
}

/// For each piece. Each thread writes two vectors.
fn threads(task: &Task) -> u32 {
    task.vectors() + task.op.heads().div_ceil(4)
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let Some(form) = operands.sums else { return Vec::new() };
    let written = Task { width: AttentionSums::columns(form.heads, task.width as usize)[4] as u32, ..task.clone() };
    let mut launches =
        spmm::traverse_and_combine(kernel, &written, config, operands, pieces::division(config), threads(task));
    let [far, own] = form.operand_widths().map(|width| width.next_multiple_of(4) as u32);
    let walk = (launches.remove(0).with("X_WIDTH", task.width).with("FAR_STRIDE", far).with("OWN_STRIDE", own))
        .with("HAS_DROPOUT", form.dropout.is_some().into())
        .with("IS_TRANSPOSED", form.is_transposed.into())
        .param("slope", (form.slope as f32).to_bits())
        .param("chance", (form.dropout.unwrap_or(0.0) as f32).to_bits())
        .param("kept_scale", (form.kept_scale() as f32).to_bits());
    [walk].into_iter().chain(launches).collect()
}

fn work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, columns) = (Pieces::of(task, config.get("PIECE")), f64::from(threads(task)));
    let visits = task.edges() * columns;
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 16.0 * columns * (2.0 * task.rows as f64 + 4.0 * pieces.slots + pieces.count),
        gathered: task.gathered_bytes(),
        working_set: task.working_set(),
        scalar_loads: 3.0 * visits,
        operations: 40.0 * visits,
        steps: visits,
        ..pieces.balance(task, config, device, columns, |edges| edges)
    }
    .spread_over(pieces.count * columns, config.get("GROUP"))
}
