//! Dense products, shaped for tall inputs and small weights.

use super::kernel::{Needs, at_least};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operands, Source, Task, Work, source};

const SHARED: Source = source!("gemm");

const GROUP: (&str, &[u32]) = ("GROUP", &[64, 256]);
const LANES: (&str, &[u32]) = ("LANES", &[1, 2, 4, 8, 16]);
const VECTORS: (&str, &[u32]) = ("VECTORS", &[1, 2, 4]);
const SPLIT: (&str, &[u32]) = ("SPLIT", &[1, 4, 16, 128]);

/// Threads that keep a large GPU busy. A product with fewer gains from splitting its depth.
const ENOUGH_THREADS: u64 = 1 << 15;
/// The shortest slice, in vectors of depth, that repays writing its partial result to scratch.
const SHORTEST_SLICE: u32 = 16;

pub const REGISTERS: Kernel = Kernel {
    name: "gemm_registers",
    op: "gemm",
    knobs: &[GROUP, LANES, VECTORS, ("ROWS", &[1, 2, 4]), SPLIT],
    sources: &[SHARED, source!("gemm_registers")],
    combine: &[source!("gemm_combine")],
    subgroups: false,
    baseline: false,
    needs: |task, config| Some(needs(task, config, 1)),
    fits_shape: |task, config| (config.get("LANES") == 1 || spans_the_row(task, config)) && is_compact(task, config),
    work: |task, config, _| work(task, config),
    record,
};

pub const TILED: Kernel = Kernel {
    name: "gemm_tiled",
    knobs: &[GROUP, LANES, VECTORS, ("ROWS", &[2, 4]), ("STEP", &[2, 4, 8]), SPLIT],
    sources: &[SHARED, source!("gemm_tiled")],
    needs: |task, config| {
        let (step, tile_rows) = (config.get("STEP"), config.get("GROUP") / config.get("LANES") * config.get("ROWS"));
        let vectors = tile_rows * (step + 1) + 4 * step * config.get("LANES") * config.get("VECTORS");
        // Besides the product, the two copies take up to four iterations each for a vector of depth.
        Some(Needs { workgroup_bytes: 16 * vectors, ..needs(task, config, 12) })
    },
    fits_shape: |task, config| {
        spans_the_row(task, config)
            && is_compact(task, config)
            && config.get("STEP") <= depth_vectors(task).next_power_of_two().max(2)
    },
    work: |task, config, _| tiled_work(task, config),
    ..REGISTERS
};

pub const BUFFERED: Kernel = Kernel {
    name: "gemm_buffered",
    knobs: &[GROUP, SPLIT],
    sources: &[SHARED, source!("gemm_buffered")],
    needs: |task, config| {
        let config = &square(config);
        Some(Needs { workgroup_bytes: 2 * 16 * (24 + 16) * config.get("LANES"), ..needs(task, config, 3) })
    },
    fits_shape: |task, config| task.vectors() > square(config).get("LANES") && is_compact(task, &square(config)),
    work: |task, config, _| {
        let single = tiled_work(task, &square(config));
        Work { barriers: single.barriers / 2.0, ..single }
    },
    record: |kernel, task, config, operands| record(kernel, task, &square(config), operands),
    ..REGISTERS
};

pub const NAIVE: Kernel = Kernel {
    name: "gemm_naive",
    knobs: &[("GROUP", &[64])],
    sources: &[source!("gemm_naive")],
    baseline: true,
    needs: |task, _| (!task.half).then(|| Needs { loop_steps: task.op.depth().into(), ..Needs::default() }),
    work: |task, _, _| Work::least(task),
    record: |kernel, task, config, _| vec![Launch::new(kernel.sources, task, config, task.rows as usize, task.width)],
    ..REGISTERS
};

/// The knobs that follow from those of [`BUFFERED`].
fn square(config: &Config) -> Config {
    let implied = [("LANES", config.get("GROUP").isqrt()), ("ROWS", 8), ("VECTORS", 2), ("STEP", 2)];
    Config(config.0.clone().into_iter().chain(implied.map(|(knob, value)| (knob.to_owned(), value))).collect())
}

/// 4 × 4 outputs per thread, or 4 × 8 on wide rows, from tiles in workgroup memory. On hardware, a product that is
/// wide, deep and tall enough to keep it busy gets 8 × 8.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let threads = task.rows * u64::from(task.vectors()) / 16;
    if !device.software && task.vectors() >= 16 && depth_vectors(task) >= 16 && threads >= ENOUGH_THREADS {
        return BUFFERED.with(&[("GROUP", 64), ("SPLIT", 1)]);
    }
    let vectors = if task.vectors() >= 16 { 2 } else { 1 };
    let lanes = at_least(&[1, 2, 4, 8], task.vectors().div_ceil(vectors));
    let choice = TILED.with(&[("GROUP", 64), ("LANES", lanes), ("VECTORS", vectors), ("STEP", 4)]);
    let choice = choice.with("ROWS", if lanes == 1 { 2 } else { 4 });
    let split = |&split: &u32| choice.clone().with("SPLIT", split);
    SPLIT.1.iter().rev().map(split).find(|choice| is_compact(task, &choice.config)).unwrap_or_else(|| split(&1))
}

fn depth_vectors(task: &Task) -> u32 {
    task.op.depth().div_ceil(4)
}

fn spans_the_row(task: &Task, config: &Config) -> bool {
    config.get("LANES") == at_least(LANES.1, task.vectors().div_ceil(config.get("VECTORS")))
}

/// Whether `config` has no unused accumulators, and splits the depth only if there are too few threads otherwise.
fn is_compact(task: &Task, config: &Config) -> bool {
    let split = config.get("SPLIT");
    let threads = task.rows * u64::from(task.vectors()) / u64::from(config.get("ROWS") * config.get("VECTORS"));
    config.get("VECTORS") <= task.vectors().next_power_of_two()
        && (split == 1
            || depth_vectors(task) / split >= SHORTEST_SLICE && threads * u64::from(split) <= 4 * ENOUGH_THREADS)
}

fn partials(task: &Task, config: &Config) -> u64 {
    let split = u64::from(config.get("SPLIT"));
    if split == 1 { 0 } else { task.rows.saturating_mul(u64::from(task.vectors()) * split) }
}

fn needs(task: &Task, config: &Config, steps_per_vector: u64) -> Needs {
    let slice = u64::from(depth_vectors(task).div_ceil(config.get("SPLIT")));
    Needs {
        loop_steps: (slice + 8) * steps_per_vector,
        workgroup_bytes: 0,
        scratch_bytes: partials(task, config).saturating_mul(16),
    }
}

fn groups(task: &Task, config: &Config) -> u64 {
    let tile_rows = config.get("GROUP") / config.get("LANES") * config.get("ROWS");
    let tiles = task.vectors().div_ceil(config.get("LANES") * config.get("VECTORS"));
    task.rows.div_ceil(tile_rows.into()) * u64::from(tiles) * u64::from(config.get("SPLIT"))
}

fn record(kernel: &Kernel, task: &Task, config: &Config, _: &Operands) -> Vec<Launch> {
    let (rows, split) = (task.rows as usize, config.get("SPLIT"));
    let product = Launch::new(kernel.sources, task, config, rows, 0).groups(groups(task, config));
    let plain = kernel.with(&[("GROUP", 64), ("SPLIT", split)]).config;
    let combine = (split > 1).then(|| Launch::new(kernel.combine, task, &plain, rows, task.vectors()));
    [product].into_iter().chain(combine).map(|launch| launch.partials(partials(task, config)).storing()).collect()
}

fn work(task: &Task, config: &Config) -> Work {
    let [rows, vectors, split] = ["ROWS", "VECTORS", "SPLIT"].map(|knob| f64::from(config.get(knob)));
    let threads = groups(task, config) as f64 * f64::from(config.get("GROUP"));
    let steps = threads * (f64::from(depth_vectors(task)) / split).ceil();
    Work {
        launches: if split > 1.0 { 2.0 } else { 1.0 },
        streamed: steps * rows * task.vector_bytes()
            + 16.0 * (task.rows as f64 * f64::from(task.vectors()) + 2.0 * partials(task, config) as f64),
        gathered: steps * vectors * 64.0,
        working_set: 16.0 * f64::from(task.op.depth()) * f64::from(task.vectors()),
        operations: steps * rows * vectors * 32.0,
        steps,
        ..Work::default()
    }
    .spread_over(threads, config.get("GROUP"))
}

fn tiled_work(task: &Task, config: &Config) -> Work {
    let direct = work(task, config);
    let [rows, vectors, lanes, group] = ["ROWS", "VECTORS", "LANES", "GROUP"].map(|knob| f64::from(config.get(knob)));
    let (left, right) = (direct.steps * rows, direct.steps * vectors * 4.0);
    let copies = left / lanes + right * lanes / group;
    Work {
        streamed: direct.streamed - (left - left / lanes) * task.vector_bytes(),
        gathered: direct.gathered * lanes / group,
        steps: direct.steps + copies,
        barriers: 2.0 * direct.steps / f64::from(config.get("STEP")),
        exchanges: left + right + copies,
        ..direct
    }
}
