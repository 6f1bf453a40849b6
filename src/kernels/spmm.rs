//! The SpMM family: lanes over columns or over edges, rows sorted or in merge-path shares, indices staged.

use super::kernel::{Needs, at_least};
use super::pieces::{self, Pieces, idle, unrolled_steps};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Operation, Source, Task, Work, source, team};
use crate::graph::{Division, Order};
use crate::ir::Reduce;

pub const SHARED: Source = source!("spmm");

const GROUP: (&str, &[u32]) = ("GROUP", &[64, 128, 256]);
const PIECE: (&str, &[u32]) = ("PIECE", &[32, 128, 512]);
const SORTED: (&str, &[u32]) = ("SORTED", &[0, 1]);
const UNROLL: (&str, &[u32]) = ("UNROLL", &[1, 4]);
const LANES: (&str, &[u32]) = ("LANES", &[1, 2, 4, 8, 16, 32]);
const VECTORS: (&str, &[u32]) = ("VECTORS", &[1, 2, 4, 8]);
const EDGE_LANES: (&str, &[u32]) = ("LANES", &[4, 8, 32]);
const EDGE_VECTORS: (&str, &[u32]) = ("VECTORS", &[1, 2, 4]);

/// The bytes of a last-level cache: in a small GPU, and about what a large one leaves for the gathered rows.
const SMALLEST_CACHE: f64 = 2e6;
const LARGE_CACHE: f64 = 32e6;

pub const ROWS: Kernel = Kernel {
    name: "spmm_rows",
    op: "spmm",
    knobs: &[GROUP, LANES, VECTORS, UNROLL, PIECE, SORTED],
    sources: &[pieces::SOURCE, SHARED, source!("spmm_rows")],
    combine: &[pieces::SOURCE, SHARED, pieces::JOINERS, source!("spmm_combine")],
    subgroups: false,
    baseline: false,
    needs: |task, config| Some(needs(task, config, pieces::longest(task, config))),
    fits_shape: loads_contiguously,
    work: rows_work,
    record: |kernel, task, config, operands| {
        record(kernel, task, config, operands, pieces::division(config), config.get("LANES"))
    },
};

pub const COLUMNS: Kernel = Kernel {
    name: "spmm_columns",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[8, 16]), ("VECTORS", &[1, 2]), UNROLL, PIECE, SORTED],
    sources: &[pieces::SOURCE, SHARED, source!("spmm_columns")],
    fits_shape: |task, config| column_tiles(task, config) > 1 && task.working_set() > SMALLEST_CACHE,
    work: |task, config, device| {
        let work = rows_work(task, config, device);
        Work { working_set: work.working_set / f64::from(column_tiles(task, config)), ..work }
    },
    ..ROWS
};

pub const MERGE: Kernel = Kernel {
    name: "spmm_merge",
    knobs: &[GROUP, LANES, VECTORS, UNROLL, ("SHARE", &[32, 128, 512])],
    sources: &[pieces::SOURCE, SHARED, source!("spmm_merge")],
    needs: |task, config| {
        // A software adapter counts a loop's iterations while any of its 16 lanes is in it, and here lanes differ in
        // two loops.
        let share = pieces::longest(task, config) + 4 * u64::from(config.get("SHARE"));
        // Each share's boundary may split a row.
        let slots = 2 * ((task.graph.edges + task.rows) / u64::from(config.get("SHARE")) + 1);
        Some(Needs { scratch_bytes: slots * 16 * u64::from(task.vectors()), ..needs(task, config, 16 * share) })
    },
    fits_shape: loads_contiguously,
    work: merge_work,
    record: |kernel, task, config, operands| {
        record(
            kernel,
            task,
            config,
            operands,
            Division { piece: config.get("SHARE"), order: Order::Shares },
            config.get("LANES"),
        )
    },
    ..ROWS
};

pub const STAGED: Kernel = Kernel {
    name: "spmm_staged",
    // With no `SORTED` knob the pieces are sorted, which the shader relies on.
    knobs: &[GROUP, ("LANES", &[4, 8, 16, 32]), ("VECTORS", &[1, 2, 4]), UNROLL, PIECE],
    sources: &[pieces::SOURCE, SHARED, team::PLAIN, team::REDUCE, source!("spmm_staged")],
    needs: |task, config| {
        Some(Needs {
            workgroup_bytes: team::workgroup_bytes(config),
            ..needs(task, config, 2 * pieces::longest(task, config))
        })
    },
    fits_shape: spans_the_row,
    work: staged_work::<false>,
    ..ROWS
};

pub const STAGED_SUBGROUP: Kernel = Kernel {
    name: "spmm_staged_subgroup",
    sources: &[pieces::SOURCE, SHARED, team::SUBGROUP, team::REDUCE, source!("spmm_staged")],
    subgroups: true,
    work: staged_work::<true>,
    ..STAGED
};

pub const EDGES: Kernel = Kernel {
    name: "spmm_edges",
    knobs: &[GROUP, EDGE_LANES, EDGE_VECTORS, PIECE, SORTED],
    sources: &[pieces::SOURCE, SHARED, team::PLAIN, team::REDUCE, source!("spmm_edges")],
    fits_shape: |task, config| task.vectors() <= 4 && config.get("VECTORS") == task.vectors().next_power_of_two(),
    work: edges_work::<false>,
    record: |kernel, task, config, operands| record(kernel, task, config, operands, pieces::division(config), 1),
    ..STAGED
};

pub const EDGES_SUBGROUP: Kernel = Kernel {
    name: "spmm_edges_subgroup",
    sources: &[pieces::SOURCE, SHARED, team::SUBGROUP, team::REDUCE, source!("spmm_edges")],
    subgroups: true,
    work: edges_work::<true>,
    ..EDGES
};

pub const NAIVE: Kernel = Kernel {
    name: "spmm_naive",
    knobs: &[("GROUP", &[64])],
    sources: &[source!("spmm_naive")],
    baseline: true,
    needs: |task, _| {
        let is_plain_product = task.op == Operation::Spmm { reduce: Reduce::Sum, heads: 1 } && !task.half;
        is_plain_product.then(|| Needs { loop_steps: task.graph.max_degree.into(), ..Needs::default() })
    },
    work: |task, _, _| Work::least(task),
    record: |kernel, task, config, operands| {
        let launch = Launch::new(kernel.sources, task, config, operands.csr.rows(), task.width);
        let launch = launch.table("offsets", operands.csr.offsets()).table("indices", operands.csr.indices());
        vec![launch.param("weight_stride", operands.scalar_stride)]
    },
    ..ROWS
};

/// Lanes share the edges of rows up to 4 wide. Wider rows get up to 32 lanes of coalesced 16-byte loads,
/// longest rows first, with four edges in flight. Rows go by column tiles if only those fit a large cache.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let shared = [("GROUP", 64), ("PIECE", 128), ("SORTED", u32::from(task.graph.skew() > 1.25))];
    let degree = task.graph.mean_degree() as u32;
    if task.vectors() == 1 && degree >= 4 {
        let choice = team::variant_for(&EDGES, &EDGES_SUBGROUP, device).with(&shared);
        return choice.with("LANES", at_least(EDGE_LANES.1, degree / 4)).with("VECTORS", 1);
    }
    let by_columns = |lanes| COLUMNS.with(&shared).with("LANES", lanes).with("VECTORS", 1).with("UNROLL", 4);
    let is_cached = |choice: &Choice| task.working_set() / f64::from(column_tiles(task, &choice.config)) <= LARGE_CACHE;
    if let Some(choice) = [16, 8].map(by_columns).into_iter().find(is_cached)
        && task.working_set() > LARGE_CACHE
        && degree >= 4
        && !device.software
    {
        return choice;
    }
    let vectors = at_least(&[1, 2, 4], task.vectors().div_ceil(32));
    // With one vector each, threads read adjacent columns whatever `LANES` is, and 1 leaves none idle.
    ROWS.with(&shared).with("LANES", if vectors == 1 { 1 } else { 32 }).with("VECTORS", vectors).with("UNROLL", 4)
}

pub fn needs(task: &Task, config: &Config, walk_steps: u64) -> Needs {
    Needs {
        loop_steps: walk_steps.max(pieces::most_per_row(task)) + 32,
        workgroup_bytes: 0,
        scratch_bytes: pieces::most_slots(task, config).saturating_mul(16 * u64::from(task.vectors())),
    }
}

fn column_tiles(task: &Task, config: &Config) -> u32 {
    task.vectors().div_ceil(config.get("LANES") * config.get("VECTORS"))
}

/// Whether the team is the narrowest that covers a row, and no accumulator is spare.
fn spans_the_row(task: &Task, config: &Config) -> bool {
    let vectors = config.get("VECTORS");
    vectors <= task.vectors().next_power_of_two()
        && config.get("LANES") == at_least(LANES.1, task.vectors().div_ceil(vectors))
}

/// Whether loads are contiguous: either each thread's vectors are adjacent, or adjacent threads' vectors are.
fn loads_contiguously(task: &Task, config: &Config) -> bool {
    match config.get("LANES") {
        1 => config.get("VECTORS") <= task.vectors().next_power_of_two(),
        _ => config.get("VECTORS") > 1 && spans_the_row(task, config),
    }
}

/// `spread` is the number of threads that share a row's columns.
fn record(
    kernel: &Kernel,
    task: &Task,
    config: &Config,
    operands: &Operands,
    division: Division,
    spread: u32,
) -> Vec<Launch> {
    let threads = task.vectors().div_ceil(spread * config.get("VECTORS")) * config.get("LANES");
    traverse_and_combine(kernel, task, config, operands, division, threads)
}

/// Records a traversal with `threads` threads for each piece or share, and then the dispatch that combines split rows.
pub fn traverse_and_combine(
    kernel: &Kernel,
    task: &Task,
    config: &Config,
    operands: &Operands,
    division: Division,
    threads: u32,
) -> Vec<Launch> {
    let schedule = operands.csr.schedule(division);
    let joiners = pieces::joiners(&schedule);
    let launch = |sources: &[Source], config: &Config, count, threads| {
        Launch::new(sources, task, config, count, threads)
            .param("joiners", joiners)
            .param("weight_stride", operands.scalar_stride)
            .param("first_share", schedule.piece_count as u32)
            .partials(schedule.slots as u64 * u64::from(task.vectors()))
            .storing()
    };
    let plain = kernel.with(&[("GROUP", 64)]).config;
    vec![
        launch(kernel.sources, config, schedule.workers, threads)
            .table("pieces", &schedule.pieces)
            .table("indices", operands.csr.indices()),
        launch(kernel.combine, &plain, schedule.split_rows(), task.vectors() * joiners)
            .table("splits", &schedule.splits),
    ]
}

/// The work of `columns` threads that each walk every edge, for `workers` pieces or shares.
pub fn traversal_work(task: &Task, config: &Config, columns: f64, pieces: &Pieces, balance: Work) -> Work {
    let (row, held) = (f64::from(task.vectors()), columns * f64::from(config.get("VECTORS")));
    let scalars = match task.op.heads() {
        heads @ (0 | 1) => columns * f64::from(1 + heads),
        heads => columns + held * if (task.width / heads).is_multiple_of(4) { 1.0 } else { 4.0 },
    };
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 16.0 * (row * (task.rows as f64 + 2.0 * pieces.slots) + columns * pieces.count),
        gathered: task.edges() * held * task.vector_bytes(),
        working_set: task.working_set(),
        scalar_loads: task.edges() * scalars,
        operations: task.edges() * held * 8.0,
        steps: columns * pieces.sum(|edges| unrolled_steps(edges, config.get("UNROLL"))),
        ..balance
    }
}

fn threads_per_row(task: &Task, config: &Config) -> f64 {
    f64::from(task.vectors().div_ceil(config.get("LANES") * config.get("VECTORS")) * config.get("LANES"))
}

fn rows_work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, columns) = (Pieces::of(task, config.get("PIECE")), threads_per_row(task, config));
    let balance = pieces.balance(task, config, device, columns, |edges| edges);
    traversal_work(task, config, columns, &pieces, balance).spread_over(pieces.count * columns, config.get("GROUP"))
}

fn merge_work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (mut pieces, columns) = (Pieces::of(task, config.get("SHARE")), threads_per_row(task, config));
    let share = f64::from(config.get("SHARE"));
    let shares = (task.edges() + task.rows as f64) / share;
    // Lanes are in different rows at once, so they wait on each other as unsorted pieces do.
    let idle = idle(pieces.sum_in_step(f64::from(device.wave) / columns, |edges| edges), task.edges());
    let cut = shares * pieces.sum(|edges| (edges - share / 4.0).max(0.0)) / task.edges().max(1.0);
    (pieces.count, pieces.slots) = (pieces.count + cut, (pieces.slots + cut).max(2.0 * cut));
    traversal_work(
        task,
        config,
        columns,
        &pieces,
        Work { idle, loop_ends: pieces.loop_ends(task, config), ..Work::default() },
    )
    .spread_over(shares * columns, config.get("GROUP"))
}

fn staged_work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, lanes, unroll) =
        (Pieces::of(task, config.get("PIECE")), f64::from(config.get("LANES")), f64::from(config.get("UNROLL")));
    let sorted = rows_work(task, config, device);
    let rounds = pieces.sum(|edges| (edges / lanes).ceil()) / pieces.count.max(1.0);
    let taken = pieces.sum(|edges| (edges / unroll).ceil() * unroll);
    let work = Work {
        scalar_loads: sorted.threads * rounds * 2.0,
        steps: sorted.threads * (rounds + taken / unroll / pieces.count.max(1.0)),
        idle: idle(taken, task.edges()),
        ..sorted
    };
    team::exchanging::<BY_SUBGROUP>(work, config, device, rounds, taken / pieces.count.max(1.0))
}

fn edges_work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, lanes) = (Pieces::of(task, config.get("PIECE")), f64::from(config.get("LANES")));
    let tiles = f64::from(task.vectors().div_ceil(config.get("VECTORS")));
    let balance = pieces.balance(task, config, device, lanes * tiles, |edges| (edges / lanes).ceil() * lanes);
    let work = traversal_work(task, config, tiles, &pieces, balance);
    let work = work.spread_over(pieces.count * tiles * lanes, config.get("GROUP"));
    team::reducing::<BY_SUBGROUP>(work, config, device, config.get("VECTORS").into())
}
