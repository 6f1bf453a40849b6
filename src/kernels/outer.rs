//! The gradient of a product's weights, plain or by relation: a sum of outer products for each row of a graph.

use super::kernel::{Needs, at_least};
use super::pieces::{self, Pieces};
use super::segment_gemm::{VECTORS, block_depth, blocks, threads};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Source, Task, Work, source};

const SHAPE: Source = source!("outer_shape");
const STORE: Source = source!("outer_store");
const PIECE: &[u32] = &[128, 512, 2048];

pub const KERNEL: Kernel = Kernel {
    name: "outer",
    op: "outer",
    knobs: &[("GROUP", &[64, 256]), ("VECTORS", VECTORS), ("PIECE", PIECE)],
    sources: &[pieces::SOURCE, SHAPE, STORE, source!("outer")],
    combine: &[pieces::SOURCE, SHAPE, pieces::JOINERS, source!("outer_combine")],
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        Some(Needs {
            loop_steps: pieces::longest(task, config).max(pieces::most_per_row(task)) + 32,
            workgroup_bytes: 0,
            scratch_bytes: pieces::most_slots(task, config).saturating_mul(16 * matrix_vectors(task)),
        })
    },
    fits_shape: |task, config| config.get("VECTORS") <= (task.vectors() / blocks(task)).next_power_of_two(),
    work: |task, config, _| work(task, config, piece_threads(task, config)),
    record: |kernel, task, config, operands| record(kernel, task, config, operands, piece_threads(task, config)),
};

pub const TILED: Kernel = Kernel {
    name: "outer_tiled",
    knobs: &[("GROUP", &[64, 256]), ("VECTORS", &[1, 2]), ("PIECE", PIECE)],
    sources: &[pieces::SOURCE, SHAPE, STORE, source!("outer_tiled")],
    needs: |task, config| {
        let Needs { loop_steps, scratch_bytes, .. } = (KERNEL.needs)(task, config)?;
        Some(Needs {
            loop_steps: 2 * loop_steps,
            workgroup_bytes: 256 * side(config) * (1 + config.get("VECTORS")),
            scratch_bytes,
        })
    },
    fits_shape: |task, config| 2 * piece_threads(task, config) > tile_threads(task, config),
    work: |task, config, _| {
        let (direct, side) = (work(task, config, tile_threads(task, config)), f64::from(side(config)));
        let loads = direct.steps * f64::from(1 + config.get("VECTORS"));
        Work {
            streamed: direct.streamed - 16.0 * (loads - direct.steps) * (1.0 - 1.0 / side),
            gathered: direct.gathered / side,
            scalar_loads: direct.scalar_loads / side,
            barriers: direct.steps / 8.0,
            exchanges: loads * (1.0 + 1.0 / side),
            ..direct
        }
    },
    record: |kernel, task, config, operands| record(kernel, task, config, operands, tile_threads(task, config)),
    ..KERNEL
};

/// The longest pieces that leave enough threads, since each piece is a matrix to write and to add.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let vectors = at_least(VECTORS, task.vectors() / blocks(task)).min(if device.software { 4 } else { 2 });
    let knobs = [("GROUP", 64), ("VECTORS", vectors)];
    // A tile repays its barriers if it is mostly filled, and its rows are a few runs long.
    let tiles_pay =
        !device.software && (TILED.fits_shape)(task, &TILED.with(&knobs).config) && task.graph.typical_degree() >= 64.0;
    let choice = if tiles_pay { TILED.with(&knobs) } else { KERNEL.with(&knobs) };
    let enough = if device.software { 1 << 10 } else { 1 << 15 };
    let steps = task.graph.edges.saturating_mul(piece_threads(task, &choice.config));
    choice.with("PIECE", PIECE.iter().copied().rfind(|&piece| steps / u64::from(piece) >= enough).unwrap_or(PIECE[0]))
}

fn matrix_vectors(task: &Task) -> u64 {
    4 * u64::from(block_depth(task)) * u64::from(task.vectors())
}

fn piece_threads(task: &Task, config: &Config) -> u64 {
    u64::from(threads(task, config)) * u64::from(block_depth(task))
}

/// The threads along each side of a tile.
fn side(config: &Config) -> u32 {
    config.get("GROUP").isqrt()
}

/// As [`piece_threads`], in whole tiles.
fn tile_threads(task: &Task, config: &Config) -> u64 {
    let across = (task.vectors() / blocks(task)).div_ceil(side(config) * config.get("VECTORS")) * blocks(task);
    u64::from(across) * u64::from(block_depth(task).div_ceil(side(config))) * u64::from(config.get("GROUP"))
}

fn record(kernel: &Kernel, task: &Task, config: &Config, operands: &Operands, threads: u64) -> Vec<Launch> {
    let schedule = operands.csr.schedule(pieces::division(config));
    let joiners = pieces::joiners(&schedule);
    let launch = |sources: &[Source], config: &Config, count: usize, threads: u64| {
        let groups = (count as u64 * threads).div_ceil(config.get("GROUP").into());
        let launch = Launch::new(sources, task, config, count, 0).groups(groups).with("BLOCKS", blocks(task));
        let launch = launch.with("SIDE", side(config)).param("joiners", joiners);
        launch.partials(schedule.slots as u64 * matrix_vectors(task)).storing()
    };
    let (sum, plain) =
        (launch(kernel.sources, config, schedule.workers, threads), kernel.with(&[("GROUP", 64)]).config);
    vec![
        sum.table("pieces", &schedule.pieces).table("indices", operands.csr.indices()),
        launch(kernel.combine, &plain, schedule.split_rows(), matrix_vectors(task) * u64::from(joiners))
            .table("splits", &schedule.splits),
    ]
}

fn work(task: &Task, config: &Config, threads: u64) -> Work {
    let (pieces, threads) = (Pieces::of(task, config.get("PIECE")), threads as f64);
    let (steps, vectors) = (task.edges() * threads, f64::from(config.get("VECTORS")));
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 16.0 * (steps * vectors + matrix_vectors(task) as f64 * (task.rows as f64 + 2.0 * pieces.slots)),
        gathered: 16.0 * steps,
        working_set: task.working_set(),
        scalar_loads: steps,
        operations: steps * vectors * 32.0,
        steps,
        ..Work::default()
    }
    .spread_over(pieces.count * threads, config.get("GROUP"))
}
