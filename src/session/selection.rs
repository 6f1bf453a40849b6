//! Runs a model for chosen nodes, batch by batch. The next batch is made while this one runs.

use ndarray::{Array2, ArrayViewMut2, Axis, aview1};

use super::batcher::{Batcher, Neighbourhood, NodeOutput};
use super::engine::{Engine, plan_after};
use super::prepared::overflow;
use super::store::Store;
use super::tier::Reads;
use super::{Batches, FeatureTraffic, Options};
use crate::device::{Backend, Device, TunedGpu};
use crate::error::{ErrorKind, Result, error};
use crate::gpu::{Runner, block};
use crate::graph::Graph;
use crate::nn::Model;
use crate::passes::{Cuts, Pruning};
use crate::plan::{Laid, Stage};
use crate::process::{interrupt, threads};

/// A model made ready for any choice of one graph's nodes.
pub struct Selection {
    given: Graph,
    settings: Batches,
    feeder: Feeder,
    pub worker: Worker,
    /// Of the latest call, if there is a store.
    pub traffic: Option<FeatureTraffic>,
}

/// The host's side.
struct Feeder {
    batcher: Batcher,
    store: Option<Store>,
}

struct Batch {
    around: Neighbourhood,
    /// Unless it is for the reference.
    pruned: Option<(Laid, Reads)>,
}

/// The device's side, with totals of the latest call.
pub struct Worker {
    device: Device,
    options: Options,
    engine: Option<Engine>,
    /// Of the latest batch that was not cut.
    pub stages: Vec<Stage>,
    pub batches: usize,
    pub dispatches: usize,
    pub peak_bytes: u64,
    reads: Reads,
}

impl Selection {
    /// A cache is filled for `nodes`.
    pub fn new(
        device: &Device,
        model: &Model,
        graph: &Graph,
        nodes: &[u32],
        all: (&Options, &Batches),
    ) -> Result<Self> {
        let (options, batches) = all;
        let (given, graph) = (graph.clone(), &*model.matched(graph)?);
        if batches.cache.is_some() && !device.is_adapter() {
            log::warn!("a cache of features is for adapters; `{}` reads them where they are", device.name());
        }
        let adapter = device.adapter("a cache").ok().filter(|_| batches.cache.is_some());
        let lent = match adapter {
            Some(_) => graph.lending(NodeOutput::of(model, graph, batches)?.features(model, graph))?,
            None => graph.clone(),
        };
        let batcher = Batcher::new(device, model, lent, all)?;
        let first = &nodes[..nodes.len().min(batcher.batch_size(nodes, batches)?)];
        if batcher.is_pruned() {
            batcher.bound(&batcher.neighbourhood(first, [batches.seed, 0])?, Cuts::default())?;
        }
        let store = adapter.map(|adapter| Store::new(adapter, (graph, &batcher), nodes, all)).transpose()?;
        let (engine, stages, batches_run, dispatches, peak_bytes, reads) = Default::default();
        let (device, options) = (device.clone(), options.clone());
        Ok(Self {
            given,
            settings: batches.clone(),
            feeder: Feeder { batcher, store },
            worker: Worker { device, options, engine, stages, batches: batches_run, dispatches, peak_bytes, reads },
            traffic: None,
        })
    }

    pub fn serves(&self, graph: &Graph, batches: &Batches) -> bool {
        let is_lost = self.worker.device.adapter("").is_ok_and(|adapter| adapter.gpu.is_lost());
        let is_sound =
            !is_lost && self.worker.engine.as_ref().is_none_or(Engine::is_sound) && self.expect_store().is_ok();
        is_sound && self.given.shares_inputs_with(graph) && self.settings.serves(batches)
    }

    fn expect_store(&self) -> Result<()> {
        match (&self.feeder.store, self.worker.device.backend()) {
            (Some(store), Backend::Gpu(adapter)) => adapter.gpu.expect_drops(store.known_drops),
            _ => Ok(()),
        }
    }

    pub fn output(&self) -> &NodeOutput {
        &self.feeder.batcher.output
    }

    pub fn run(&mut self, nodes: &[u32], batches: &Batches) -> Result<Array2<f32>> {
        let size = self.feeder.batcher.batch_size(nodes, batches)?.min(nodes.len()).max(1);
        let mut output = Array2::zeros((nodes.len(), self.output().width));
        let (feeder, worker, mut numbered) = (&self.feeder, &mut self.worker, nodes.chunks(size).zip(0..));
        (self.traffic, worker.batches, worker.dispatches, worker.peak_bytes, worker.reads) = Default::default();
        let make = |(nodes, number)| feeder.batch(nodes, [batches.seed, number]);
        let mut next = numbered.next().map(make);
        for (nodes, rows) in nodes.chunks(size).zip(output.axis_chunks_iter_mut(Axis(0), size)) {
            let batch = next.take().unwrap_or_else(|| Err(error!(Internal, "a batch was not made")))?;
            interrupt::check()?;
            threads::in_place_scope(|scope| {
                if let Some(following) = numbered.next() {
                    let (next, make) = (&mut next, &make);
                    scope.spawn(move |_| *next = Some(make(following)));
                }
                worker.run(feeder, &batch)?;
                worker.read(&batch, nodes, rows)
            })?;
        }
        self.expect_store()?;
        self.traffic = self.feeder.store.as_ref().map(|store| store.traffic(self.worker.reads));
        Ok(output)
    }
}

impl Feeder {
    fn batch(&self, nodes: &[u32], key: [u64; 2]) -> Result<Batch> {
        let around = self.batcher.neighbourhood(nodes, key)?;
        let pruned = self.batcher.is_pruned().then(|| self.pruned(&around, Cuts::default(), true)).transpose()?;
        Ok(Batch { around, pruned })
    }

    fn pruned(&self, around: &Neighbourhood, cuts: Cuts, is_tiered: bool) -> Result<(Laid, Reads)> {
        let whole = self.batcher.bound(around, cuts)?;
        let (pruning, mut supplies, mut reads) =
            (Pruning::new(&whole.bound, &around.wanted)?, Vec::new(), Reads::default());
        for ((argument, rows), store) in pruning.arguments().zip(self.store.iter().cycle()) {
            let nodes = around.in_whole(self.batcher.type_of(argument), rows);
            let (sources, own) = store.tiers[argument].supply(&nodes, is_tiered)?;
            supplies.push(sources);
            reads += own;
        }
        Ok((whole.part(&pruning.assemble(supplies)?), reads))
    }
}

impl Worker {
    fn run(&mut self, feeder: &Feeder, batch: &Batch) -> Result<()> {
        let (mut earlier, cached) = (self.engine.take(), feeder.store.as_ref().map_or(0, |store| store.bytes));
        let whole = match (&batch.pruned, self.device.clone().backend()) {
            (Some((laid, reads)), Backend::Gpu(adapter)) => match self.uncut(adapter, earlier.take(), laid, cached) {
                Err(cause) if cause.kind() == ErrorKind::OutOfMemory => None,
                engine => Some((engine?, *reads, 0)),
            },
            _ => None,
        };
        let (mut engine, reads, beside) = whole.map_or_else(|| self.fitted(feeder, batch, cached), Ok)?;
        block(engine.forward(&self.options, true))?;
        (self.batches, self.dispatches) = (self.batches + 1, self.dispatches + engine.dispatches());
        (self.peak_bytes, self.engine) = (self.peak_bytes.max(engine.peak_bytes() + beside), Some(engine));
        self.reads += reads;
        Ok(())
    }

    /// With the configurations of the batch before, and in its memory as far as the limit allows.
    fn uncut(&mut self, adapter: &TunedGpu, earlier: Option<Engine>, laid: &Laid, cached: u64) -> Result<Engine> {
        let (plan, limit) = (plan_after(&self.stages, laid, adapter, &self.options)?, self.options.memory_limit);
        let new_bytes = plan.most_bytes_beside(cached);
        if limit.is_some_and(|limit| cached + new_bytes > limit) {
            return Err(error!(OutOfMemory, "the batch does not fit the limit whole"));
        }
        self.stages.clone_from(&plan.stages);
        match earlier {
            Some(Engine::Gpu(mut runner)) if runner.has_room(new_bytes, limit) => {
                runner.follow(plan).map(|()| Engine::Gpu(runner))
            }
            earlier => {
                drop(earlier);
                Ok(Engine::Gpu(Box::new(Runner::reusable(&adapter.gpu, plan)?)))
            }
        }
    }

    /// For the CPU and the reference, and for a batch that must be tiled or streamed, which cannot use the cache.
    /// Also gives the memory that is held beside it.
    fn fitted(&self, feeder: &Feeder, batch: &Batch, cached: u64) -> Result<(Engine, Reads, u64)> {
        let (laid, reads) = match (&batch.pruned, &feeder.store) {
            (Some(pruned), None) => pruned.clone(),
            (Some(_), Some(_)) => feeder.pruned(&batch.around, Cuts::default(), false)?,
            (None, _) => {
                let (program, graph) = (feeder.batcher.program().clone(), batch.around.graph.clone());
                return Ok((
                    Engine::Reference { program, graph: graph.into(), outputs: Vec::new() },
                    Reads::default(),
                    0,
                ));
            }
        };
        let options = Options { reserved_bytes: cached, ..self.options.clone() };
        let bind = |cuts| feeder.pruned(&batch.around, cuts, false).map(|(laid, _)| laid);
        Ok((Engine::new(&self.device, &options, (&laid, &bind), |_| Ok(()))?.0, reads, cached))
    }

    fn read(&self, batch: &Batch, nodes: &[u32], mut out: ArrayViewMut2<f32>) -> Result<()> {
        let engine = self.engine.as_ref().ok_or_else(|| error!(Internal, "a batch left no output"))?;
        engine.with_output(0, |matrix| {
            for ((mut out, &place), node) in out.rows_mut().into_iter().zip(&batch.around.places).zip(nodes) {
                let place = place as usize;
                let row = matrix.row(if batch.pruned.is_some() { place } else { batch.around.wanted.get(place) });
                if let Some((column, value)) = row.iter().enumerate().find(|(_, value)| !value.is_finite()) {
                    return Err(overflow(*value, *node as usize, column));
                }
                out.assign(&aview1(row));
            }
            Ok(())
        })
    }
}
