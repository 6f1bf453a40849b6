//! All pairs within spans. Long spans take several dispatches, so that no invocation loops for too long.

use super::kernel::Needs;
use super::{Choice, Config, Kernel, Launch, Operands, Operation, Task, Work, source};
use crate::ir::{PairForm, PairShape};

/// The vectors of a result that one thread sums, as in the shader.
const CHUNK: u32 = 8;
/// The loop steps that a dispatch may give to one thread's pairs.
const STEPS: u64 = 40_000;

pub const KERNEL: Kernel = Kernel {
    name: "all_pairs",
    op: "all_pairs",
    knobs: &[("GROUP", &[64, 256])],
    sources: &[source!("all_pairs")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, _| {
        let loop_steps = piece(task) * steps_per_pair(task) + 2 * u64::from(task.op.k()) + 64;
        (!task.half).then_some(Needs { loop_steps, ..Needs::default() })
    },
    fits_shape: |_, _| true,
    work: |task, config, _| {
        let threads = task.rows as f64 * f64::from(task.op.heads() * chunks(task));
        let work = Work { operations: task.operations(), steps: task.operations() / 8.0, ..Work::least(task) };
        work.spread_over(threads, config.get("GROUP"))
    },
    record,
};

pub fn preferred() -> Choice {
    KERNEL.with(&[("GROUP", 64)])
}

fn shape(task: &Task) -> PairShape {
    let form = if let Operation::AllPairs { form, .. } = task.op { form } else { PairForm::LogSum };
    PairShape { form, heads: task.op.heads() as usize, width: task.width as usize, k: task.op.k() as usize }
}

fn head_vectors(task: &Task) -> u32 {
    task.vectors() / task.op.heads()
}

fn chunks(task: &Task) -> u32 {
    if matches!(shape(task).form, PairForm::LogSum | PairForm::Best) { 1 } else { head_vectors(task).div_ceil(CHUNK) }
}

fn steps_per_pair(task: &Task) -> u64 {
    (2 * head_vectors(task) + CHUNK + task.op.k() + 8).into()
}

/// The far rows of each span that one dispatch takes.
fn piece(task: &Task) -> u64 {
    (STEPS / steps_per_pair(task)).max(1)
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let (shape, far_rows) = (shape(task), operands.parts.first().copied().unwrap_or(0));
    let [own, far, _] = shape.widths().map(|width| width.div_ceil(4) as u32);
    let launch = |before: usize| {
        Launch::new(kernel.sources, task, config, task.rows as usize, task.op.heads() * chunks(task))
            .with("FORM", shape.form as u32)
            .with("K", shape.k as u32)
            .with("OWN_ROW", own)
            .with("FAR_ROW", far)
            .with("OUT_STRIDE", operands.out_stride)
            .with("STATISTICS", shape.statistics_at() as u32)
            .with("CHUNKS", chunks(task))
            .param("far_rows", far_rows as u32)
            .param("before", before as u32)
            .param("piece", piece(task) as u32)
    };
    (0..far_rows.max(1)).step_by(piece(task) as usize).map(launch).collect()
}
