//! Runs a model for chosen nodes, batch by batch. Several devices take the batches in turn.

use ndarray::{Array2, ArrayViewMut2, Axis, aview1};

use super::batcher::{Batcher, Neighbourhood, NodeOutput};
use super::{Batches, FeatureCache, FeatureTraffic, Options, Reads};
use crate::device::Device;
use crate::dist::{Parallelism, SentBytes};
use crate::error::{Result, error, overflow};
use crate::gpu::block;
use crate::graph::{Graph, SampleKey};
use crate::nn::Model;
use crate::passes::Pruning;
use crate::plan::Stage;
use crate::process::{interrupt, threads};
use crate::runtime::{Code, Executable, LocalDevice, Settings, States, Work, compile};

/// A model made ready for any choice of one graph's nodes.
pub struct Selection {
    device: Device,
    given: Graph,
    batches: Batches,
    /// One for each device of this process that has not been lost.
    workers: Vec<Worker>,
    ranks: usize,
    /// In the latest call, to other MPI ranks.
    pub sent: SentBytes,
}

struct Worker {
    rank: usize,
    /// Its device's place among those of this process.
    place: usize,
    sampler: Sampler,
    runner: Runner,
}

/// The host's side, which makes the next batch while one runs.
struct Sampler {
    batcher: Batcher,
    cache: Option<FeatureCache>,
}

/// The device's side.
struct Runner {
    device: LocalDevice,
    settings: Settings,
    executable: Option<Executable>,
    totals: Totals,
}

/// Of the latest call.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub batches: usize,
    pub dispatches: usize,
    pub peak_bytes: u64,
    reads: Reads,
}

/// One batch of chosen nodes, and where its rows go.
struct Request<'a> {
    number: u64,
    nodes: &'a [u32],
    rows: ArrayViewMut2<'a, f32>,
}

struct Batch {
    around: Neighbourhood,
    code: Code,
    reads: Reads,
}

impl Selection {
    /// A cache is filled for `nodes`.
    pub fn new(
        device: &Device,
        model: &Model,
        given: &Graph,
        nodes: &[u32],
        options: &Options,
        batches: &Batches,
    ) -> Result<Self> {
        if batches.cache.is_some() && !device.has_adapter() {
            log::warn!("a cache of features is for adapters; `{}` reads them where they are", device.name());
        }
        device
            .group()
            .map_or(Ok(()), |group| group.agree_on(model, given, &format!("{}, {batches:?}", options.summary())))?;
        let graph = &*model.matched(given)?;
        let places = device
            .group()
            .map_or(vec![Some(0)], |group| group.present().into_iter().map(|own| group.local(own)).collect());
        let worker = |(rank, place): (usize, usize)| {
            let device = batches.suited(&device.locals()[place])?;
            let sampler = Sampler::new(&device, model, graph, nodes, options, batches)?;
            let reserved_bytes = options.runtime.reserved_bytes + sampler.cached_bytes();
            let settings = Settings { reserved_bytes, ..options.runtime.clone() };
            Ok(Worker {
                rank,
                place,
                sampler,
                runner: Runner { device, settings, executable: None, totals: Totals::default() },
            })
        };
        let local = places.iter().enumerate().filter_map(|(rank, place)| Some((rank, (*place)?)));
        let (workers, ranks) = (local.map(worker).collect::<Result<_>>()?, places.len());
        Ok(Self {
            device: device.clone(),
            given: given.clone(),
            batches: batches.clone(),
            workers,
            ranks,
            sent: SentBytes::default(),
        })
    }

    pub fn serves(&self, graph: &Graph, batches: &Batches) -> bool {
        let is_sound = |worker: &Worker| {
            let Runner { device, executable, .. } = &worker.runner;
            !device.is_lost() && executable.as_ref().is_none_or(Executable::is_sound) && worker.expect_cache().is_ok()
        };
        self.workers.iter().all(is_sound) && self.given.shares_inputs_with(graph) && self.batches.serves(batches)
    }

    pub fn output(&self) -> &NodeOutput {
        &self.workers[0].sampler.batcher.output
    }

    pub fn run(&mut self, nodes: &[u32], batches: &Batches) -> Result<Array2<f32>> {
        let batcher = &self.workers[0].sampler.batcher;
        let most = if batcher.can_divide() { nodes.len().div_ceil(self.ranks) } else { nodes.len() };
        let (size, ranks) = (batcher.batch_size(nodes, batches)?.min(most).max(1), self.ranks);
        let mut output = Array2::zeros((nodes.len(), self.output().width));
        let mut requests: Vec<_> = (0..ranks).map(|_| Vec::new()).collect();
        for ((nodes, rows), number) in nodes.chunks(size).zip(output.axis_chunks_iter_mut(Axis(0), size)).zip(0..) {
            requests[number as usize % ranks].push(Request { number, nodes, rows });
        }
        let jobs =
            self.workers.iter_mut().map(|worker| (worker.place, (std::mem::take(&mut requests[worker.rank]), worker)));
        let work = |(requests, worker): (_, &mut Worker)| worker.run(requests, batches.seed);
        match self.device.group() {
            Some(group) => group.each(jobs.collect(), work).into_iter().collect(),
            None => jobs.map(|(_, job)| job).try_for_each(work),
        }?;
        drop(requests);
        self.exchange_rows(&mut output, size).map(|()| output)
    }

    /// Under MPI, gives every rank the rows of the batches that the others ran.
    fn exchange_rows(&mut self, output: &mut Array2<f32>, size: usize) -> Result<()> {
        let Some(peers) = self.device.peers() else { return Ok(()) };
        let own = output.axis_chunks_iter(Axis(0), size).skip(peers.rank()).step_by(self.ranks);
        let words = Vec::from_iter(own.flatten().map(|value| value.to_bits()));
        for (rank, words) in peers.send_to(|_| true, &words)?.into_iter().enumerate() {
            let theirs = output.axis_chunks_iter_mut(Axis(0), size).skip(rank).step_by(self.ranks);
            theirs.flatten().zip(words).for_each(|(value, word)| *value = f32::from_bits(word));
        }
        let sent = (4 * words.len() * (self.ranks - 1)) as u64;
        self.sent = SentBytes { sent, predicted: sent as f64, ..SentBytes::default() };
        Ok(())
    }

    pub fn strategy(&self) -> String {
        if self.ranks > 1 { Parallelism::DATA_PARALLEL.to_owned() } else { Parallelism::Alone(0).to_string() }
    }

    /// The peak is that of the fullest device.
    pub fn totals(&self) -> Totals {
        self.workers.iter().map(|worker| worker.runner.totals).fold(Totals::default(), |mut sum, own| {
            sum.reads += own.reads;
            let (batches, dispatches) = (sum.batches + own.batches, sum.dispatches + own.dispatches);
            Totals { batches, dispatches, peak_bytes: sum.peak_bytes.max(own.peak_bytes), ..sum }
        })
    }

    /// The reads are those of all devices, and the cache is the first one's.
    pub fn traffic(&self) -> Option<FeatureTraffic> {
        Some(self.workers.iter().find_map(|worker| worker.sampler.cache.as_ref())?.traffic(self.totals().reads))
    }

    pub fn configs(&self) -> impl Iterator<Item = &Stage> {
        self.workers.iter().flat_map(|worker| &worker.runner.executable).flat_map(Executable::configs)
    }
}

impl Worker {
    fn run(&mut self, requests: Vec<Request>, seed: u64) -> Result<()> {
        let (sampler, runner) = (&self.sampler, &mut self.runner);
        let make = &|(nodes, batch)| sampler.batch(nodes, SampleKey { seed, batch });
        let mut ahead = Vec::from_iter(requests.iter().map(|request| (request.nodes, request.number))).into_iter();
        let mut next = ahead.next().map(make);
        runner.totals = Totals::default();
        for request in requests {
            let batch = next.take().unwrap_or_else(|| Err(error!(Internal, "a batch was not made")))?;
            interrupt::check()?;
            threads::in_place_scope(|scope| {
                if let Some(following) = ahead.next() {
                    let next = &mut next;
                    scope.spawn(move |_| *next = Some(make(following)));
                }
                runner.run(batch, request, sampler.cached_bytes())
            })?;
        }
        self.expect_cache()
    }

    fn expect_cache(&self) -> Result<()> {
        let cache = self.sampler.cache.as_ref().zip(self.runner.device.gpu());
        cache.map_or(Ok(()), |(cache, adapter)| adapter.gpu.expect_drops(cache.known_drops))
    }
}

impl Sampler {
    fn new(
        device: &LocalDevice,
        model: &Model,
        graph: &Graph,
        nodes: &[u32],
        options: &Options,
        batches: &Batches,
    ) -> Result<Self> {
        let has_cache = batches.cache.is_some() && device.is_adapter();
        let lent = match has_cache {
            true => graph.lending(NodeOutput::of(model, graph, batches)?.features(model, graph))?,
            false => graph.clone(),
        };
        let batcher = Batcher::new(device, model, lent, options, batches)?;
        let first = &nodes[..nodes.len().min(batcher.batch_size(nodes, batches)?)];
        if batcher.is_pruned() {
            batcher.bound(&batcher.neighbourhood(first, SampleKey { seed: batches.seed, batch: 0 })?)?;
        }
        let cache =
            has_cache.then(|| FeatureCache::new(device, graph, &batcher, nodes, options, batches)).transpose()?;
        Ok(Self { batcher, cache })
    }

    fn cached_bytes(&self) -> u64 {
        self.cache.as_ref().map_or(0, |cache| cache.bytes)
    }

    fn batch(&self, nodes: &[u32], key: SampleKey) -> Result<Batch> {
        let (around, mut reads) = (self.batcher.neighbourhood(nodes, key)?, Reads::default());
        if !self.batcher.is_pruned() {
            let code = Code::Written(self.batcher.program().clone().into(), around.graph.clone().into());
            return Ok(Batch { around, code, reads });
        }
        let whole = self.batcher.bound(&around)?;
        let (pruning, mut supplies) = (Pruning::new(&whole.bound, &around.wanted)?, Vec::new());
        for ((argument, rows), cache) in pruning.arguments().zip(self.cache.iter().cycle()) {
            let (sources, own) =
                cache.tiers[argument].supply(&around.in_whole(self.batcher.type_of(argument), rows))?;
            supplies.push(sources);
            reads += own;
        }
        Ok(Batch { code: Code::Lowered(whole.part(&pruning.assemble(supplies)?)), around, reads })
    }
}

impl Runner {
    fn run(&mut self, Batch { around, code, reads }: Batch, mut request: Request, cached_bytes: u64) -> Result<()> {
        let (is_pruned, work) = (matches!(code, Code::Lowered(_)), Work::new(code));
        let executable = match &mut self.executable {
            Some(earlier) => earlier.follow(work).map(|()| earlier)?,
            none => none.insert(compile(work, &self.device, &self.settings)?),
        };
        block(executable.run(&mut States::default(), true, None))?;
        let totals = &mut self.totals;
        (totals.batches, totals.dispatches) = (totals.batches + 1, totals.dispatches + executable.dispatches());
        totals.peak_bytes = totals.peak_bytes.max(executable.peak_bytes() + cached_bytes);
        totals.reads += reads.by(executable);
        executable.with_output(0, |matrix| {
            for ((mut out, &place), node) in request.rows.rows_mut().into_iter().zip(&around.places).zip(request.nodes)
            {
                let row = matrix.row(if is_pruned { place as usize } else { around.wanted.get(place as usize) });
                if let Some((column, value)) = row.iter().enumerate().find(|(_, value)| !value.is_finite()) {
                    return Err(overflow(*value, *node as usize, column));
                }
                out.assign(&aview1(row));
            }
            Ok(())
        })
    }
}
