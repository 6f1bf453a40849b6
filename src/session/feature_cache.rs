//! The feature cache: which rows stay on an adapter, and how the others come.

use std::sync::Arc;

use rayon::prelude::*;
use web_time::Instant;

use super::batcher::Batcher;
use super::tier::{Reads, Tier, row_bytes};
use super::{Batches, ColdPath, FeatureTraffic, Options, Ranking};
use crate::error::{ErrorKind, Result, ensure};
use crate::gpu::block;
use crate::graph::{Graph, Picks, Scores};
use crate::ir::{Leaf, Op, Program, Rows};
use crate::matrix::Matrix;
use crate::passes::{Bound, Pruning};
use crate::plan::{Lowered, Plan, Precision};
use crate::process::threads;
use crate::random::Random;
use crate::runtime::{Code, Executable, LocalDevice, Settings, States, Work, compile};
use crate::size::Size;
use crate::timing::{elapsed_ms, median};

/// Enough to outgrow a device's caches.
const PROBE_BYTES: u64 = 32 << 20;
const PROBE_ROWS: usize = 4096;
const PROBE_TURNS: usize = 5;
/// Each takes a dispatch in every batch.
const MOST_EXPOSED_SHARDS: u64 = 64;

pub struct FeatureCache {
    /// For each argument.
    pub tiers: Vec<Tier>,
    pub bytes: u64,
    rows: u64,
    cold_path: ColdPath,
    /// The device's count of dropped work, before the first upload.
    pub known_drops: u32,
}

impl FeatureCache {
    /// `graph` holds the fields that the batcher's has lent. Rows are ranked for batches of `nodes`.
    pub fn new(
        device: &LocalDevice,
        graph: &Graph,
        batcher: &Batcher,
        nodes: &[u32],
        options: &Options,
        batches: &Batches,
    ) -> Result<Self> {
        let (gpu, limit) = (&*device.adapter("a cache")?.gpu, options.runtime.memory_limit.unwrap_or(u64::MAX));
        let known_drops = gpu.drops();
        let field = |(name, _)| graph.stored_field(name).map(|field| field.values.clone());
        let fields: Vec<_> = batcher.graph.lent_fields().map(field).collect::<Result<_>>()?;
        let hot = hottest(batcher, &fields, &scores(batcher, nodes, batches)?, batches.cache.unwrap_or(0))?;
        let bytes: u64 = hot.iter().zip(&fields).map(|(nodes, field)| nodes.len() as u64 * row_bytes(field)).sum();
        ensure!(
            bytes <= limit / 4 * 3,
            "a cache may take three quarters of the memory limit, so for this one a limit of {} would do",
            Size((bytes.div_ceil(3) * 4).next_power_of_two())
        );
        // A shard passes through staging memory of its own size, up to a point.
        let (spare, staged) = ((limit - bytes) / 2, Plan::MOST_UNSENT_BYTES + Plan::TRANSFER_BYTES);
        let shard_bytes = gpu.capabilities.binding_bytes.min(if spare < staged { spare } else { u64::MAX });

        let can_expose = gpu.reads_host_memory();
        ensure!(can_expose || batches.cold_path != Some(ColdPath::ZeroCopy), "{} cannot read host memory", gpu.adapter);
        let size = |field: &Matrix| field.rows() as u64 * row_bytes(field);
        // Features in a file may be larger than memory.
        let suits = |field: &Arc<Matrix>| !field.is_in_file() && size(field) / MOST_EXPOSED_SHARDS <= shard_bytes;
        let largest = fields.iter().max_by_key(|field| size(field)).filter(|_| can_expose && fields.iter().all(suits));
        let mut cold_path = match (batches.cold_path, largest) {
            (None, Some(field)) => faster_path(device, field, shard_bytes)?,
            (asked, _) => asked.unwrap_or(ColdPath::Staged),
        };
        let tiers = fields.iter().zip(&hot).map(|(field, nodes)| Tier::new(gpu, field, nodes, shard_bytes));
        let mut tiers = tiers.collect::<Result<Vec<_>>>()?;
        let mut expose = |bytes| tiers.iter_mut().try_for_each(|tier| tier.expose(gpu, bytes));
        match expose((cold_path == ColdPath::ZeroCopy).then_some(shard_bytes)) {
            Err(cause) if cause.kind() == ErrorKind::OutOfMemory && batches.cold_path.is_none() => {
                expose(None).map(|()| cold_path = ColdPath::Staged)
            }
            exposed => exposed,
        }?;
        Ok(Self { tiers, bytes, rows: hot.iter().map(|nodes| nodes.len() as u64).sum(), cold_path, known_drops })
    }

    pub fn traffic(&self, Reads { rows, hits, moved_bytes, .. }: Reads) -> FeatureTraffic {
        let (cached_rows, cached_bytes, cold_path) = (self.rows, self.bytes, self.cold_path);
        FeatureTraffic { reads: rows, hits, moved_bytes, cached_rows, cached_bytes, cold_path }
    }
}

fn scores(batcher: &Batcher, nodes: &[u32], batches: &Batches) -> Result<Scores> {
    match batches.ranking {
        _ if batches.cache == Some(0) => batcher.graph.zero_scores(),
        Ranking::Degree => batcher.graph.out_degrees(),
        Ranking::PageRank => batcher.graph.reverse_page_rank(&batcher.output.node_type, nodes),
        Ranking::SampledCounts => batcher.counted_reads(nodes, batcher.batch_size(nodes, batches)?, batches.seed),
    }
}

/// For each field, the nodes whose rows fit `room`. Degrees break ties.
fn hottest(batcher: &Batcher, fields: &[Arc<Matrix>], scores: &Scores, mut room: u64) -> Result<Vec<Vec<u32>>> {
    let (degrees, mut ranked) = (batcher.graph.out_degrees()?, Vec::new());
    for argument in 0..fields.len() {
        let keys = scores[batcher.type_of(argument)].iter().zip(&degrees[batcher.type_of(argument)]);
        // Floats that are not negative are in the order of their bits.
        ranked.extend(keys.zip(0u32..).map(|((a, b), node)| (!a.to_bits(), !b.to_bits(), node, argument as u32)));
    }
    threads::parallel(|| ranked.par_sort_unstable());
    let mut hot = vec![Vec::new(); fields.len()];
    for (.., node, argument) in ranked {
        if let Some(left) = room.checked_sub(row_bytes(&fields[argument as usize])) {
            hot[argument as usize].push(node);
            room = left;
        }
    }
    Ok(hot)
}

/// Times both paths in turns, on random rows from the start of the features.
fn faster_path(device: &LocalDevice, features: &Arc<Matrix>, shard_bytes: u64) -> Result<ColdPath> {
    let rows = features.rows().min((PROBE_BYTES.min(shard_bytes) / row_bytes(features)) as usize);
    if rows < 8 {
        return Ok(ColdPath::Staged);
    }
    let (gpu, part, mut program) =
        (&device.adapter("a cache")?.gpu, Arc::new(Matrix::view(features, 0..rows)), Program::default());
    program.push(Op::Leaf(Leaf::Argument(0)), Rows::Fixed(PROBE_ROWS.min(rows / 8)), features.width());
    let whole = Lowered::new(Bound::new(program, &Graph::from_edges(0, [])?)?, Precision::F32);
    let (mut random, count) = (Random::new(0), whole.layouts[0].rows);
    let mut paths = [None, Some(shard_bytes)].map(|exposed| (exposed, None::<Executable>, Vec::new()));
    let mut tiers = [Tier::new(gpu, &part, &[], shard_bytes)?, Tier::new(gpu, &part, &[], shard_bytes)?];
    tiers.iter_mut().zip(&paths).try_for_each(|(tier, path)| tier.expose(gpu, path.0))?;
    for _ in 0..=PROBE_TURNS {
        for (tier, (_, earlier, samples)) in tiers.iter().zip(&mut paths) {
            let (nodes, start) = (Vec::from_iter((0..count).map(|_| random.below(rows) as u32)), Instant::now());
            let pruning = Pruning::new(&whole.bound, &Picks::Run(0..count))?;
            let lowered = whole.part(&pruning.assemble(vec![tier.supply(&nodes)?.0])?);
            let work = Work::new(Code::Lowered(lowered));
            let executable = match earlier {
                Some(earlier) => earlier.follow(work).map(|()| earlier)?,
                None => earlier.insert(compile(work, device, &Settings::default())?),
            };
            block(executable.run(&mut States::default(), false, None))?;
            samples.push(elapsed_ms(start));
        }
    }
    // The first turn warms up.
    let [staged, zero_copy] = paths.map(|(.., samples)| median(&samples[1..]));
    Ok(if zero_copy < staged { ColdPath::ZeroCopy } else { ColdPath::Staged })
}
