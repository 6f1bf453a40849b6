//! The softmax over each row's edges.

use super::kernel::{Needs, at_least};
use super::pieces::{self, Pieces};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Task, Work, source, team};

const PIECE: &[u32] = &[128, 512];
const LANES: &[u32] = &[1, 4, 8, 32];

pub const PLAIN: Kernel = Kernel {
    name: "edge_softmax",
    op: "softmax",
    knobs: &[("GROUP", &[64, 256]), ("LANES", LANES), ("PIECE", PIECE), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, team::PLAIN, team::REDUCE, source!("edge_softmax")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        Some(Needs {
            loop_steps: 3
                * (pieces::longest(task, config) / u64::from(config.get("LANES"))).max(pieces::most_per_row(task))
                + 32,
            workgroup_bytes: team::workgroup_bytes(config),
            scratch_bytes: pieces::most_slots(task, config).saturating_mul(64 * u64::from(task.vectors())),
        })
    },
    fits_shape: |_, _| true,
    work: work::<false>,
    record,
};

pub const SUBGROUP: Kernel = Kernel {
    name: "edge_softmax_subgroup",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[4, 8, 32]), ("PIECE", PIECE), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, team::SUBGROUP, team::REDUCE, source!("edge_softmax")],
    subgroups: true,
    work: work::<true>,
    ..PLAIN
};

/// Uses a number of lanes in proportion to the mean degree.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let lanes = at_least(LANES, task.graph.mean_degree() as u32 / 4);
    let kernel = if lanes == 1 { &PLAIN } else { team::variant_for(&PLAIN, &SUBGROUP, device) };
    kernel.with(&[("GROUP", 64), ("LANES", lanes), ("PIECE", 128), ("SORTED", u32::from(task.graph.skew() > 1.25))])
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands) -> Vec<Launch> {
    let (schedule, columns) = (operands.csr.schedule(pieces::division(config)), operands.out_stride);
    let phase = |phase, count, threads| {
        Launch::new(kernel.sources, task, config, count, threads)
            .with("PHASE", phase)
            .with("OUT_STRIDE", columns)
            .param("score_stride", operands.scalar_stride)
            .table("pieces", &schedule.pieces)
            .table("splits", &schedule.splits)
            .partials(schedule.slots as u64 * u64::from(columns))
    };
    let team_threads = columns * config.get("LANES");
    let revisited = if schedule.slots > 0 { schedule.workers } else { 0 };
    vec![
        phase(0, schedule.workers, team_threads),
        phase(1, schedule.split_rows(), columns),
        phase(2, revisited, team_threads),
    ]
}

fn work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, lanes) = (Pieces::of(task, config.get("PIECE")), f64::from(config.get("LANES")));
    let (elements, threads) = (task.edges() * f64::from(task.width), f64::from(task.width) * lanes);
    let passes = if pieces.slots > 0.0 { 2.0 } else { 1.0 };
    let work = Work {
        launches: 2.0 * passes - 1.0,
        streamed: 4.0 * elements + 16.0 * passes * pieces.count * threads,
        scalar_loads: 3.0 * elements,
        operations: 40.0 * elements,
        steps: 3.0 * elements,
        ..pieces.balance(task, config, device, threads, |edges| (edges / lanes).ceil() * lanes)
    };
    team::reducing::<BY_SUBGROUP>(
        work.spread_over(passes * pieces.count * threads, config.get("GROUP")),
        config,
        device,
        2.0 / passes,
    )
}
