//! MaxK: choosing each row's largest values, and aggregating them in their compact form.

use super::kernel::{Needs, at_least};
use super::pieces::{self, Pieces};
use super::{Capabilities, Choice, Config, Kernel, Launch, Operation, Source, Task, Work, source, spmm, team};
use crate::ir::SparseTopK;

const LAYOUT: Source = source!("kept");
const LANES: &[u32] = &[1, 4, 16];
/// Each counting pass settles two bits of the k-th largest value.
const COUNTING_PASSES: u32 = 16;
/// The vectors that a workgroup's teams share, which is WebGPU's default limit.
const SHARED_VECTORS: u32 = 1024;

pub const TOP_K: Kernel = Kernel {
    name: "top_k",
    op: "top_k",
    knobs: &[("GROUP", &[64, 256]), ("LANES", LANES)],
    sources: &[LAYOUT, team::PLAIN, team::REDUCE, source!("top_k")],
    combine: &[],
    subgroups: false,
    baseline: false,
    needs: |task, config| {
        let counting = COUNTING_PASSES * (task.vectors() / config.get("LANES") + 8);
        let loop_steps = u64::from(counting + 6 * task.vectors()) + kept(task).words() as u64;
        Some(Needs { loop_steps, workgroup_bytes: team::workgroup_bytes(config), scratch_bytes: 0 })
    },
    fits_shape: |task, config| config.get("LANES") <= at_least(LANES, task.vectors()),
    work: top_k_work::<false>,
    record: |kernel, task, config, _| {
        vec![with_layout(Launch::new(kernel.sources, task, config, task.rows as usize, config.get("LANES")), task)]
    },
};

pub const TOP_K_SUBGROUP: Kernel = Kernel {
    name: "top_k_subgroup",
    knobs: &[("GROUP", &[64, 256]), ("LANES", &[4, 16])],
    sources: &[LAYOUT, team::SUBGROUP, team::REDUCE, source!("top_k")],
    subgroups: true,
    work: top_k_work::<true>,
    ..TOP_K
};

pub const SPMM: Kernel = Kernel {
    name: "maxk_spmm",
    op: "maxk_spmm",
    // With no `SORTED` knob the pieces are sorted, which the shader relies on.
    knobs: &[("GROUP", &[16, 32, 64]), ("LANES", LANES), ("PIECE", &[32, 128, 512])],
    sources: &[pieces::SOURCE, LAYOUT, source!("maxk_spmm")],
    combine: spmm::ROWS.combine,
    needs: |task, config| {
        let per_edge = u64::from(kept_vectors(task).div_ceil(config.get("LANES"))) + 2;
        let steps = pieces::longest(task, config) * per_edge + 5 * u64::from(tile(task, config));
        let workgroup_bytes = 16 * tile(task, config) * config.get("GROUP") / config.get("LANES");
        Some(Needs { workgroup_bytes, ..spmm::needs(task, config, steps) })
    },
    fits_shape: |task, config| {
        let has_fewest_teams = config.get("GROUP") == config.get("LANES");
        has_fewest_teams || tiles(task, config) == 1 && config.get("LANES") <= at_least(LANES, kept_vectors(task))
    },
    work: spmm_work,
    record: |kernel, task, config, operands| {
        let threads = tiles(task, config) * config.get("LANES");
        let mut launches =
            spmm::traverse_and_combine(kernel, task, config, operands, pieces::division(config), threads);
        let walk = with_layout(launches.remove(0), task).with("TILE", tile(task, config));
        [walk].into_iter().chain(launches).collect()
    },
    ..TOP_K
};

pub const GATHER: Kernel = Kernel {
    name: "maxk_gather",
    op: "maxk_gather",
    knobs: &[("GROUP", &[64, 256]), ("PIECE", &[32, 128, 512]), ("SORTED", &[0, 1])],
    sources: &[pieces::SOURCE, LAYOUT, source!("maxk_rows"), source!("maxk_gather")],
    combine: &[pieces::SOURCE, LAYOUT, source!("maxk_rows"), source!("maxk_combine")],
    needs: |task, config| {
        let scratch_bytes = pieces::most_slots(task, config).saturating_mul(16 * u64::from(kept_vectors(task)));
        Some(Needs { scratch_bytes, ..spmm::needs(task, config, pieces::longest(task, config)) })
    },
    fits_shape: |_, _| true,
    work: gather_work,
    record: |kernel, task, config, operands| {
        let (schedule, plain) = (operands.csr.schedule(pieces::division(config)), kernel.with(&[("GROUP", 64)]).config);
        let launch = |sources: &[Source], config: &Config, count| {
            let launch = with_layout(Launch::new(sources, task, config, count, kept_vectors(task)), task);
            launch
                .param("weight_stride", operands.scalar_stride)
                .partials(schedule.slots as u64 * u64::from(kept_vectors(task)))
        };
        vec![
            launch(kernel.sources, config, schedule.workers)
                .table("pieces", &schedule.pieces)
                .table("indices", operands.csr.indices()),
            launch(kernel.combine, &plain, schedule.split_rows()).table("splits", &schedule.splits),
        ]
    },
    ..TOP_K
};

pub fn preferred_gather(task: &Task) -> Choice {
    GATHER.with(&[("GROUP", 64), ("PIECE", 128), ("SORTED", u32::from(task.graph.skew() > 1.25))])
}

/// Lanes share a row on hardware. A software adapter's barriers cost more than they gain.
pub fn preferred(task: &Task, device: &Capabilities) -> Choice {
    let shared = if let Operation::TopK { .. } = task.op { task.vectors() / 4 } else { kept_vectors(task) };
    let lanes = if device.software { 1 } else { at_least(LANES, shared) };
    if let Operation::TopK { .. } = task.op {
        let kernel = if lanes == 1 { &TOP_K } else { team::variant_for(&TOP_K, &TOP_K_SUBGROUP, device) };
        return kernel.with(&[("GROUP", 64), ("LANES", lanes)]);
    }
    let shapes = [64, 32, 16].map(|group| (group, lanes)).into_iter().chain([(16, 4), (16, 16)]);
    let mut choices = shapes.map(|(group, lanes)| SPMM.with(&[("GROUP", group), ("LANES", lanes), ("PIECE", 128)]));
    let widest = SPMM.with(&[("GROUP", 16), ("LANES", 16), ("PIECE", 128)]);
    choices.find(|choice| tiles(task, &choice.config) == 1).unwrap_or(widest)
}

fn kept(task: &Task) -> SparseTopK {
    SparseTopK { k: task.op.k() as usize, width: task.width as usize }
}

fn kept_vectors(task: &Task) -> u32 {
    task.op.k().div_ceil(4)
}

/// The vectors of a row that one team holds.
fn tile(task: &Task, config: &Config) -> u32 {
    task.vectors().min(SHARED_VECTORS * config.get("LANES") / config.get("GROUP"))
}

fn tiles(task: &Task, config: &Config) -> u32 {
    task.vectors().div_ceil(tile(task, config))
}

fn with_layout(launch: Launch, task: &Task) -> Launch {
    let kept = kept(task);
    let sizes = [("K", kept.k), ("COLUMN_BITS", kept.column_bits()), ("COLUMNS_AT", kept.columns_at())];
    sizes
        .into_iter()
        .chain([("KEPT_ROW", kept.words())])
        .fold(launch, |launch, (name, size)| launch.with(name, size as u32))
}

fn top_k_work<const BY_SUBGROUP: bool>(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let threads = task.rows as f64 * f64::from(config.get("LANES"));
    // Most rows settle in about ten passes, and the lanes then wait while one writes.
    let steps = f64::from(task.vectors()) * (10.0 * task.rows as f64 + threads);
    let work = Work { launches: 1.0, streamed: 16.0 * steps, operations: 40.0 * steps, steps, ..Work::default() };
    team::reducing::<BY_SUBGROUP>(
        work.spread_over(threads, config.get("GROUP")),
        config,
        device,
        COUNTING_PASSES.into(),
    )
}

fn spmm_work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, lanes) = (Pieces::of(task, config.get("PIECE")), config.get("LANES"));
    let threads = f64::from(tiles(task, config) * lanes);
    let (visits, row) = (task.edges() * threads, f64::from(task.vectors()));
    let steps = visits * f64::from(kept_vectors(task).div_ceil(lanes));
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 16.0 * row * (task.rows as f64 + 2.0 * pieces.slots),
        gathered: 20.0 * steps,
        working_set: task.working_set(),
        scalar_loads: visits * f64::from(1 + task.op.heads()),
        operations: 8.0 * steps,
        steps: steps + 5.0 * row * pieces.count,
        barriers: if lanes > 1 { visits } else { 0.0 },
        exchanges: 2.0 * (steps + row * pieces.count),
        ..pieces.balance(task, config, device, threads, |edges| edges)
    }
    .spread_over(pieces.count * threads, config.get("GROUP"))
}

fn gather_work(task: &Task, config: &Config, device: &Capabilities) -> Work {
    let (pieces, threads) = (Pieces::of(task, config.get("PIECE")), f64::from(kept_vectors(task)));
    let steps = task.edges() * threads;
    Work {
        launches: if pieces.slots > 0.0 { 2.0 } else { 1.0 },
        streamed: 20.0 * threads * (task.rows as f64 + 2.0 * pieces.slots),
        gathered: 16.0 * steps,
        working_set: task.working_set(),
        scalar_loads: steps * f64::from(5 + task.op.heads()),
        operations: 8.0 * steps,
        steps,
        ..pieces.balance(task, config, device, threads, |edges| edges)
    }
    .spread_over(pieces.count * threads, config.get("GROUP"))
}
