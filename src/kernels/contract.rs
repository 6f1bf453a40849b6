//! Sums of products of the small matrices that rows hold.

use super::pieces::{self, Pieces};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Task, Work, source, spmm};

pub const KERNEL: Kernel = Kernel {
    name: "contract",
    op: "contract",
    knobs: &[("GROUP", &[64, 256]), ("PIECE", &[8, 32, 128]), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, source!("contract")],
    combine: spmm::ROWS.combine,
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        let steps = pieces::longest(task, config) * u64::from(task.op.depth() + 2);
        (!task.half).then(|| spmm::needs(task, config, steps))
    },
    fits_shape: |_, _| true,
    work,
    record,
};

pub fn preferred(task: &Task) -> Choice {
    let piece = if task.op.depth() > 16 { 32 } else { 128 };
    KERNEL.with(&[("GROUP", 64), ("PIECE", piece), ("SORTED", u32::from(task.graph.skew() > 1.25))])
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let Some(shape) = operands.contraction else { return Vec::new() };
    let mut launches =
        spmm::traverse_and_combine(kernel, task, config, operands, pieces::division(config), task.vectors());
    let [[left_side, left_depth], [right_side, right_depth]] = shape.steps().map(|steps| steps.map(|own| own as u32));
    let walk = (launches.remove(0).with("HEADS", shape.heads as u32).with("COLUMNS", shape.columns as u32))
        .with("IS_LEFT_FAR", shape.is_left_far.into())
        .with("LEFT_SIDE", left_side)
        .with("LEFT_DEPTH", left_depth)
        .with("RIGHT_SIDE", right_side)
        .with("RIGHT_DEPTH", right_depth);
    [walk].into_iter().chain(launches).collect()
}

fn work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, columns) = (Pieces::of(task, config.get("PIECE")), f64::from(task.vectors()));
    let steps = task.edges() * columns * f64::from(task.op.depth());
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: task.least_bytes(),
        scalar_loads: 8.0 * steps,
        operations: 8.0 * steps,
        steps,
        ..pieces.balance(task, config, device, columns, |edges| edges)
    }
    .spread_over(pieces.count * columns, config.get("GROUP"))
}
