//! Makes a run's batches, the next while this one runs, with their features from a cache if there is one.

use std::sync::Arc;

use super::examples::{Batch, Examples, Task};
use super::program::{BoundBatch, StepProgram};
use super::readout::Readout;
use super::state::TrainState;
use crate::error::{Result, error};
use crate::graph::{Graph, Picks, Split};
use crate::ir::{Leaf, Op};
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::with_arguments;
use crate::plan::Lowered;
use crate::process::{interrupt, threads};
use crate::session::{Batcher, Batches, FeatureCache, NodeOutput, Reads};

pub struct Loader {
    /// Each batch must meet its conditions.
    pub model: Model,
    pub examples: Arc<Examples>,
    pub features: Option<Features>,
    /// For training and for validation, the batch if every pass is just that one.
    pub constant: [Option<Loaded>; 2],
}

/// The examples of the batch with this number in its pass.
pub struct Chunk {
    pub number: usize,
    pub examples: Vec<u32>,
    /// If ranks sum their gradients, the examples of all of them, of which these are a share.
    pub shared_batch: Option<Vec<u32>>,
}

pub struct Loaded {
    pub number: usize,
    pub batch: Arc<BoundBatch>,
    pub truth: Arc<Matrix>,
}

impl Loader {
    /// Returns a batch's graph and its targets. Only training depends on `epoch`.
    pub fn batch(&self, split: Split, epoch: usize, chunk: &Chunk) -> Result<(Graph, Arc<Matrix>)> {
        let graph = self.features.as_ref().map_or(&self.examples.graph, |features| &features.lent);
        let batch =
            self.examples.batch(graph, &chunk.examples, (split == Split::Train).then_some(epoch), chunk.number)?;
        let weight_of_known = self.examples.entry_weight(chunk.shared_batch.as_ref().unwrap_or(&chunk.examples));
        let batch = Batch { weight_of_known, ..batch };
        Ok((batch.posed()?, batch.truth))
    }

    pub fn chunks(&self, split: Split, epoch: usize) -> impl Iterator<Item = Chunk> + use<> {
        let chunk = |(number, examples)| Chunk { number, examples, shared_batch: None };
        self.examples.chunks(split, epoch).into_iter().enumerate().map(chunk)
    }

    /// Calls `step` with each of the batches that `chunks` returns, bound to `program`.
    pub fn for_each(
        &self,
        split: Split,
        epoch: usize,
        program: &StepProgram,
        chunks: impl FnOnce() -> Vec<Chunk>,
        mut step: impl FnMut(&Loaded) -> Result<()> + Send,
    ) -> Result<()> {
        let mut step = |loaded: &Loaded| interrupt::check().and_then(|()| step(loaded));
        if let Some(only) = &self.constant[split as usize] {
            return step(only);
        }
        let load = |chunk: &Chunk| {
            let (graph, truth) = self.batch(split, epoch, chunk)?;
            self.model.check_graph(&graph)?;
            Ok(Loaded { number: chunk.number, batch: program.bind(graph, self.features.as_ref())?.into(), truth })
        };
        let chunks = chunks();
        let Some((first, rest)) = chunks.split_first() else { return Ok(()) };
        let mut current: Result<_> = load(first);
        for chunk in rest {
            let loaded = current?;
            let (outcome, next) = threads::join(|| step(&loaded), || load(chunk));
            current = outcome.and(next);
        }
        step(&current?)
    }
}

/// Node features that come through a cache on the adapter.
pub struct Features {
    /// The graph, with the fields that the cache supplies lent.
    lent: Graph,
    pub cache: FeatureCache,
}

impl Features {
    /// Returns `None` unless the run has a cache. Its rows are ranked for `all` of the examples.
    pub fn new(
        state: &TrainState,
        model: &Model,
        examples: &Examples,
        all: &[u32],
        batches: &Batches,
    ) -> Result<Option<Self>> {
        let (Ok(device), true) = (state.device.local(""), state.device.is_adapter() && batches.cache.is_some()) else {
            return Ok(None);
        };
        let graph = &examples.graph;
        let (position, nodes) = match (&examples.readout, &examples.task) {
            (Readout::Output(position), Task::Rows) => (*position, all.to_vec()),
            (Readout::Dot(_, ends), Task::Links(links)) => {
                (ends[1], all.iter().map(|&id| links.pairs[id as usize].1).collect())
            }
            _ => return Err(error!(Input, "a cache is for a model that gives a row to each node")),
        };
        let batches = batches.clone().output(&model.program(graph)?.1[position]);
        let lent = graph.lending(NodeOutput::of(model, graph, &batches)?.features(model, graph))?;
        let batcher = Batcher::new(device, model, lent.clone(), &state.options, &batches)?;
        Ok(Some(Self { lent, cache: FeatureCache::new(device, graph, &batcher, &nodes, &state.options, &batches)? }))
    }

    pub fn supply(&self, whole: &Lowered, sample: &Graph) -> Result<(Lowered, Reads)> {
        let mut reads = Reads::default();
        let derived = with_arguments(&whole.bound, |value| {
            let node = &whole.bound.program[value];
            let Op::Leaf(Leaf::Argument(argument)) = node.op else { return Ok(None) };
            let origins = sample.sampled_nodes(node.rows.node_type().unwrap_or_default());
            let nodes = origins.cloned().map_or_else(|| Picks::Run(0..whole.bound.rows(value)), Picks::List);
            let (sources, own) = self.cache.tiers[argument].supply(&nodes.to_vec())?;
            reads += own;
            Ok(Some(sources))
        })?;
        Ok((whole.part(&derived), reads))
    }
}
