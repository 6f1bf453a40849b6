//! Fused attention: scores, softmax and aggregation in one traversal.

use super::kernel::Needs;
use super::pieces::{self, Pieces, unrolled_steps};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Source, Task, Work, source};

const SHARED: Source = source!("attention");
const PIECE: &[u32] = &[64, 128, 512];

pub const ROWS: Kernel = Kernel {
    name: "attention_rows",
    op: "attention",
    knobs: &[
        ("GROUP", &[64, 256]),
        ("VECTORS", &[1, 2, 4]),
        ("UNROLL", &[1, 2]),
        ("PIECE", PIECE),
        ("SORTED", &[0, 1]),
    ],
    sources: &[pieces::SOURCE, SHARED, source!("attention_rows")],
    combine: &[pieces::SOURCE, SHARED, pieces::JOINERS, source!("attention_combine")],
    subgroups: false,
    baseline: false,
    needs,
    fits_shape: |task, config| config.get("VECTORS") <= task.vectors().next_power_of_two(),
    work,
    record,
};

/// One vector per thread keeps loads coalesced, and their latency hides the softmax that each thread repeats.
pub fn preferred(task: &Task) -> Choice {
    let sorted = u32::from(task.graph.skew() > 1.25);
    ROWS.with(&[("GROUP", 64), ("VECTORS", 1), ("UNROLL", 2), ("PIECE", 128), ("SORTED", sorted)])
}

/// Whether runs of `vectors` vectors each lie within one head.
fn stays_in_a_head(task: &Task, vectors: u32) -> bool {
    task.op.heads() <= 1 || (task.width / task.op.heads()).is_multiple_of(4 * vectors)
}

/// The vectors in a slot of scratch.
fn slot(task: &Task) -> u64 {
    u64::from(task.vectors()) + u64::from(if stays_in_a_head(task, 1) { task.op.heads() } else { 2 * task.vectors() })
}

fn needs(task: &Task, config: &Config) -> Option<Needs> {
    (config.get("VECTORS") == 1 || stays_in_a_head(task, config.get("VECTORS"))).then(|| Needs {
        loop_steps: pieces::longest(task, config).max(2 * pieces::most_per_row(task)) + 8,
        workgroup_bytes: 0,
        scratch_bytes: pieces::most_slots(task, config).saturating_mul(16 * slot(task)),
    })
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let schedule = operands.csr.schedule(pieces::division(config));
    let joiners = pieces::joiners(&schedule);
    let launch = |sources: &[Source], config: &Config, count, threads| {
        Launch::new(sources, task, config, count, threads)
            .param("joiners", joiners)
            .param("score_stride", operands.scalar_stride)
            .param("slope", operands.slope.to_bits())
            .partials(schedule.slots as u64 * slot(task))
            .storing()
    };
    let plain = kernel.with(&[("GROUP", 64)]).config;
    let walk = launch(kernel.sources, config, schedule.workers, task.vectors().div_ceil(config.get("VECTORS")));
    vec![
        walk.table("pieces", &schedule.pieces).table("indices", operands.csr.indices()),
        launch(kernel.combine, &plain, schedule.split_rows(), task.vectors() * joiners)
            .table("splits", &schedule.splits),
    ]
}

fn work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, vectors) = (Pieces::of(task, config.get("PIECE")), config.get("VECTORS"));
    let columns = f64::from(task.vectors().div_ceil(vectors));
    let (visits, softmaxes) = (task.edges() * columns, if stays_in_a_head(task, 1) { 1.0 } else { 4.0 });
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 16.0
            * (f64::from(task.vectors()) * task.rows as f64
                + 3.0 * pieces.slots * slot(task) as f64
                + columns * pieces.count),
        gathered: visits * f64::from(vectors) * task.vector_bytes(),
        working_set: task.working_set(),
        scalar_loads: visits * (1.0 + softmaxes),
        operations: visits * (12.0 * f64::from(vectors) + 24.0 * softmaxes),
        steps: columns * pieces.sum(|edges| unrolled_steps(edges, config.get("UNROLL"))),
        ..pieces.balance(task, config, device, columns, |edges| edges)
    }
    .spread_over(pieces.count * columns, config.get("GROUP"))
}
