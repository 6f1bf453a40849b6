//! What a run learns from, and the batches that it comes in.

use std::collections::HashMap;
use std::sync::Arc;

use super::criterion::Criterion;
use super::edge_labels::{EdgePlaces, EdgeRows};
use super::keys::Keys;
use super::links::{LinkTask, Links, scored_list};
use super::masks::Mask;
use super::objective::{Head, TRUTH, TRUTH_WEIGHTS};
use super::readout::Readout;
use super::record::Record;
use super::split::{Division, Parts, Shares, Source, Splitter, parts_by_masks};
use super::state::Draw;
use super::targets::{Labels, SharedGraph, Targets};
use crate::communicator::Peers;
use crate::error::{Result, ensure};
use crate::graph::{Collection, Graph, Owner, SampleKey, Split, ends_of, owner_of, split_type};
use crate::ir::Rows;
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::Topology;
use crate::random::Random;
use crate::session::SAMPLED_BATCH;

const SHARES: Shares = Shares { validation: 0.1, test: 0.1 };

pub struct Batch {
    pub graph: Graph,
    /// The rows of the output that count.
    pub chosen: Vec<u32>,
    /// NaN where it is unknown.
    pub truth: Arc<Matrix>,
    /// What each known entry of `truth` weighs in the loss, if not 1.
    pub weight_of_known: Option<f32>,
}

impl Batch {
    /// The graph, as a program with a loss reads it.
    pub fn posed(&self) -> Result<Graph> {
        let mut graph = self.graph.clone();
        graph.chosen = self.chosen.clone().into();
        graph.set_field(TRUTH, self.truth.clone());
        if let Some(weight) = self.weight_of_known {
            let mapped = |known: &dyn Fn(f32) -> f32| {
                let value =
                    |row, column: usize| Some(self.truth.row(row)[column]).filter(|y| !y.is_nan()).map_or(0.0, known);
                Matrix::from_fn(self.truth.rows(), self.truth.width(), value)
            };
            graph.set_field(TRUTH, mapped(&|y| y)?.into());
            graph.set_field(TRUTH_WEIGHTS, mapped(&|_| weight)?.into());
        }
        Ok(graph)
    }
}

#[expect(clippy::large_enum_variant, reason = "a trainer has one")]
pub enum Task {
    Rows,
    Links(Links),
}

/// What a step runs on.
enum Scope {
    Whole,
    Sampled(Vec<usize>),
    Graphs(Box<Dataset>),
}

/// Small graphs, of which each step takes some.
struct Dataset {
    collection: Collection,
    /// The graph that each row of the output belongs to.
    owners: Vec<u32>,
    /// Set if those rows are edges.
    edges: Option<EdgePlaces>,
}

impl Scope {
    /// For a dataset of graphs, whose examples are the output's `rows`.
    fn of_graphs(graph: &Graph, rows: &Rows) -> Result<Self> {
        let edges = EdgeRows::of(rows).map(|edges| edges.places(graph)).transpose()?;
        let owners = match (rows.node_type(), &edges) {
            (Some(node_type), _) => graph.batch(node_type)?.to_vec(),
            (_, Some(edges)) => edges.owners(graph)?,
            _ if *rows == Rows::Graphs => (0..graph.num_graphs() as u32).collect(),
            _ => return Ok(Self::Whole),
        };
        Ok(Self::Graphs(Dataset { collection: Collection::new(graph)?, owners, edges }.into()))
    }
}

pub struct Examples {
    /// Without the links that are held out.
    pub graph: Graph,
    pub readout: Readout,
    pub rows: Rows,
    pub criterion: Arc<Criterion>,
    pub head: Head,
    pub task: Task,
    pub parts: Parts,
    /// The parts' sizes, with those of other ranks if the graph is a saved part.
    pub counts: [usize; 3],
    pub source: Source,
    /// Why nothing is validated or tested, if earlier training is the cause.
    pub withheld: Option<&'static str>,
    /// The model's record once this run has trained it.
    pub record: Record,
    /// Whether a checkpoint that describes no split, as the first ones did not, has been trained on these examples.
    pub suits_undescribed_split: bool,
    /// If some entries of the training examples are unknown, what each known one weighs in the loss.
    weight_of_known: Option<f32>,
    /// On saved parts, the training examples of each class on all ranks, if the loss needs them.
    class_counts: Option<Vec<usize>>,
    targets: Targets,
    scope: Scope,
    size: usize,
    seed: u64,
    sampling_seed: u64,
}

/// The labels of an output's rows with their split, and whether the split's masks, if any, have PyG's own names.
fn labelled_rows(
    shared @ SharedGraph { graph, .. }: SharedGraph,
    rows: &Rows,
    width: usize,
    splitter: Splitter,
) -> Result<(Targets, Division, bool)> {
    let (training, count) = (splitter.training, Topology::new(graph).rows(rows)?);
    let edges = EdgeRows::of(rows);
    let labels = edges.map(|edges| edges.labels(graph, count)).transpose()?.flatten();
    let labels = labels.map_or_else(|| Labels::of(graph, rows, count), Ok)?;
    let masks = match edges {
        Some(edges) => edges.masks(graph, &labels, training.split_column),
        None => graph.masks(rows.node_type().unwrap_or_default(), training.split_column),
    };
    let (targets, masks) = (Targets::new(shared, labels, width, training.loss)?, masks?);
    for Mask { name, flags } in masks.iter().flatten() {
        let found = flags.len();
        ensure!(found == count, "{name}: the output has {}, so expected {count} entries, found {found}", rows.each());
    }
    ensure!(
        graph.saved_part.is_none() || masks[0].is_some(),
        "to train on saved parts, their graph needs a `train_mask`"
    );
    let is_usual =
        |split: Split| masks[split as usize].as_ref().map(|mask| split_type(&mask.name).0 == split.mask_name());
    let has_usual_names =
        is_usual(Split::Train).unwrap_or(Split::ALL.into_iter().all(|split| is_usual(split) != Some(false)));
    let keys = Keys::of_rows(graph, rows, &targets, targets.known_rows())?;
    let division = match masks.iter().any(Option::is_some) {
        true => splitter.given(&keys, parts_by_masks(&masks, &keys.rows, training)?)?,
        false => splitter.random(&keys, SHARES),
    };
    Ok((targets, division, has_usual_names))
}

impl Examples {
    pub fn new(model: &Model, graph: &Graph, peers: Peers, splitter: Splitter) -> Result<Self> {
        let training = splitter.training;
        if graph.saved_part.is_some() {
            let is_plain =
                training.links.is_none() && training.batches.size.is_none() && training.batches.fan_out.is_none();
            ensure!(is_plain, "links and batches are drawn from the whole graph, and these are saved parts");
        }
        let scoring = training
            .links
            .as_ref()
            .map(|edges| graph.edge_list(edges).and_then(|_| graph.replacing_edges(&scored_list(edges), [])));
        let shown = scoring.transpose()?.unwrap_or_else(|| graph.clone());
        let (mut program, names) = model.program(&shown)?;
        let named = training.batches.output.as_deref().map(|name| model.output_name(name));
        let readout = Readout::choose(&program, &names, named, graph, training)?;
        let output = readout.value(&mut program);
        let (rows, width) = (program[output].rows.clone(), program[output].width);
        let (task, targets, division, graph, is_usual) = if let Some(edges) = &training.links {
            let LinkTask { links, targets, division, graph } = LinkTask::new(graph, edges, width, splitter)?;
            let is_usual = links.given_digest.is_none();
            (Task::Links(links), targets, division, graph, is_usual)
        } else {
            let (targets, division, is_usual) = labelled_rows(SharedGraph { graph, peers }, &rows, width, splitter)?;
            (Task::Rows, targets, division, graph.clone(), is_usual)
        };
        let Division { parts, source, withheld, record } = division;
        ensure!(
            source == Source::Given || training.split_column.is_none(),
            "a split column chooses among the columns of masks, and the graph has no masks"
        );
        ensure!(
            source != Source::Given || training.split_seed.is_none(),
            "a split seed draws a random split, and the graph has a split of its own"
        );
        let (mut counts, shared) = (parts.each_ref().map(Vec::len), SharedGraph { graph: &graph, peers });
        counts.iter_mut().try_for_each(|count| shared.total(*count).map(|total| *count = total))?;
        ensure!(counts[0] > 0, "there is no example to train on: no row of `y` is both known and in `train_mask`");
        if matches!(task, Task::Rows) {
            targets.check_variety(shared)?;
        }
        let weight_of_known = targets.weight_of_known(shared, &parts[0])?;
        let criterion = Criterion::new(training, &targets, Head::of(&program, output, targets.loss).0)?;
        let class_counts = (criterion.divides_by_weights && graph.saved_part.is_some())
            .then(|| targets.class_counts(&parts[0]).into_iter().map(|count| shared.total(count)).collect());
        let batches = &training.batches;
        let scope = match (&batches.fan_out, rows.node_type()) {
            (Some(fan_out), kind) => {
                let can_sample = kind.is_some() || training.links.is_some();
                ensure!(can_sample, "neighbours are sampled around nodes or links, and the output has {}", rows.each());
                Scope::Sampled(fan_out.clone())
            }
            _ if batches.size.is_none() || graph.num_graphs() == 1 => Scope::Whole,
            _ => Scope::of_graphs(&graph, &rows)?,
        };
        ensure!(batches.cache.is_none() || batches.fan_out.is_some(), "a cache is for sampled batches; give a fan-out");
        let size = batches.size.unwrap_or(if batches.fan_out.is_some() { SAMPLED_BATCH } else { usize::MAX });
        let head = Head::of(&program, output, criterion.reported_loss()).0;
        Ok(Self {
            graph,
            readout,
            rows,
            criterion: criterion.into(),
            head,
            task,
            parts,
            counts,
            source,
            withheld,
            record,
            suits_undescribed_split: is_usual && !targets.were_signs,
            weight_of_known,
            class_counts: Option::transpose(class_counts)?,
            targets,
            scope,
            size,
            seed: training.seed,
            sampling_seed: batches.seed,
        })
    }

    /// Of the output that is learned.
    pub fn width(&self) -> usize {
        self.targets.width()
    }

    pub fn label_field(&self) -> &str {
        &self.targets.name
    }

    /// Whether the labels are a `y` whose classes may have names. A field of edges or pairs has none.
    pub fn may_have_class_names(&self) -> bool {
        matches!(owner_of(self.label_field()), Owner::Nodes(_))
    }

    /// Whether the loss weighs each entry by [`Self::entry_weight`].
    pub fn weighs_entries(&self) -> bool {
        self.weight_of_known.is_some() || self.criterion.divides_by_weights
    }

    /// Returns what makes the mean over all entries of a step on `examples` the mean that the loss asks for: that over
    /// the known entries, or that which is weighted by class.
    pub fn entry_weight(&self, examples: &[u32]) -> Option<f32> {
        if !self.criterion.divides_by_weights {
            return self.weight_of_known;
        }
        let mut counts = self.class_counts.clone().unwrap_or_else(|| self.targets.class_counts(examples));
        if let Task::Links(links) = &self.task {
            counts[0] += links.opposed(examples).count();
        }
        let weighted = |(class, &count): (usize, &usize)| self.criterion.weight(class) * count as f64;
        let weights: f64 = counts.iter().enumerate().map(weighted).sum();
        Some(if weights > 0.0 { (counts.iter().sum::<usize>() as f64 / weights) as f32 } else { 0.0 })
    }

    pub fn is_sampled(&self) -> bool {
        matches!(self.scope, Scope::Sampled(_))
    }

    /// The node around which an example is sampled, numbered type after type.
    pub fn node_of(&self, example: u32) -> usize {
        let (kind, node) = match &self.task {
            Task::Links(links) => (ends_of(&links.list).unwrap_or_default().1, links.pairs[example as usize].1),
            Task::Rows => (self.rows.node_type().unwrap_or_default(), example),
        };
        self.graph.node_sets().take_while(|(name, _)| *name != kind).map(|(_, count)| count).sum::<usize>()
            + node as usize
    }

    /// Whether each pass over this part is one and the same batch.
    pub fn is_constant(&self, split: Split) -> bool {
        let is_drawn =
            split == Split::Train && (matches!(self.task, Task::Links(_)) || matches!(self.scope, Scope::Sampled(_)));
        !is_drawn && self.chunks(split, 0).len() == 1
    }

    /// The examples of each batch of a pass. Only training's order changes from epoch to epoch.
    pub fn chunks(&self, split: Split, epoch: usize) -> Vec<Vec<u32>> {
        let mut examples = self.parts[split as usize].clone();
        let mut random = Random::keyed([Draw::Order as u64, self.seed, epoch as u64]);
        // A rank takes the step even if it has none of the examples.
        if self.graph.saved_part.is_some() {
            return vec![examples];
        }
        let Scope::Graphs(dataset) = &self.scope else {
            if split == Split::Train && examples.len() > self.size {
                random.shuffle(&mut examples);
            }
            return examples.chunks(self.size).map(<[_]>::to_vec).collect();
        };
        let owners = &dataset.owners;
        examples.sort_by_key(|&row| owners[row as usize]);
        let mut graphs: Vec<_> = examples.chunk_by(|&a, &b| owners[a as usize] == owners[b as usize]).collect();
        if split == Split::Train && graphs.len() > self.size {
            random.shuffle(&mut graphs);
        }
        graphs.chunks(self.size).map(<[_]>::concat).collect()
    }

    /// These examples in all of `graph`. Only training gives an epoch.
    pub fn in_whole(&self, graph: &Graph, examples: &[u32], epoch: Option<usize>) -> Result<Batch> {
        match &self.task {
            Task::Rows => Ok(Batch {
                graph: graph.clone(),
                chosen: examples.to_vec(),
                truth: self.targets.truth(examples)?.into(),
                weight_of_known: self.weight_of_known,
            }),
            Task::Links(links) => self.scoring(graph, links, examples, links.with_negatives(examples, epoch)?),
        }
    }

    /// `pairs` are those of `examples`, and then their negatives.
    fn scoring(&self, graph: &Graph, links: &Links, examples: &[u32], pairs: Vec<(u32, u32)>) -> Result<Batch> {
        Ok(Batch {
            chosen: (0..pairs.len() as u32).collect(),
            truth: Links::truth(&self.targets, examples, pairs.len())?.into(),
            graph: graph.replacing_edges(&links.list, pairs)?,
            weight_of_known: self.weight_of_known,
        })
    }

    /// These examples in the part of `graph` that a step runs on, as the batch with this number.
    pub fn batch(&self, graph: &Graph, examples: &[u32], epoch: Option<usize>, number: usize) -> Result<Batch> {
        let round = epoch.map_or(u64::MAX, |epoch| epoch as u64);
        let seed = Random::keyed([Draw::Sample as u64, self.seed, self.sampling_seed, round]).below(u32::MAX as usize);
        let key = SampleKey { seed: seed as u64, batch: number as u64 };
        let kind = self.rows.node_type().unwrap_or_default();
        let places = |part: &Graph, kind: &str| -> HashMap<u32, u32> {
            part.sampled_nodes(kind).into_iter().flat_map(|nodes| nodes.iter().copied().zip(0..)).collect()
        };
        let (part, chosen) = match (&self.scope, &self.task) {
            (Scope::Whole, _) => return self.in_whole(graph, examples, epoch),
            (Scope::Sampled(fan_out), Task::Links(links)) => {
                let pairs = links.with_negatives(examples, epoch)?;
                let ((source, target), (sources, targets)): (_, (Vec<_>, Vec<_>)) =
                    (ends_of(&links.list).unwrap_or_default(), pairs.iter().copied().unzip());
                let part = graph.sample(&[(source, &sources), (target, &targets)], fan_out, key)?;
                let [sources, targets] = [source, target].map(|kind| places(&part, kind));
                let pairs = pairs.iter().map(|(a, b)| (sources[a], targets[b])).collect();
                return self.scoring(&part, links, examples, pairs);
            }
            (Scope::Sampled(fan_out), _) => {
                (graph.sample(&[(kind, examples)], fan_out, key)?, (0..examples.len() as u32).collect())
            }
            (Scope::Graphs(dataset), _) if self.rows == Rows::Graphs => {
                (dataset.collection.batch(examples)?, (0..examples.len() as u32).collect())
            }
            (Scope::Graphs(dataset), _) => {
                let Dataset { collection, owners, edges } = &**dataset;
                let mut graphs: Vec<_> = examples.iter().map(|&row| owners[row as usize]).collect();
                graphs.dedup();
                let part = collection.batch(&graphs)?;
                let places = places(&part, edges.as_ref().map_or(kind, |edges| &edges.target_type));
                let chosen = match edges {
                    Some(edges) => edges.in_batch(&part, examples, |node| places[&node])?,
                    None => examples.iter().map(|row| places[row]).collect(),
                };
                (part, chosen)
            }
        };
        Ok(Batch { chosen, ..self.in_whole(&part, examples, epoch)? })
    }
}
