//! What a run learns from, and the batches that it comes in.

use std::collections::HashMap;
use std::sync::Arc;

use super::answers::{Answers, Parts};
use super::links::{Links, scored_list};
use super::objective::{Head, TRUTH};
use super::readout::Readout;
use super::workspace::Draw;
use super::{Loss, Training};
use crate::error::{Result, ensure};
use crate::graph::{Collection, Graph, Split, ends_of};
use crate::ir::Rows;
use crate::matrix::Matrix;
use crate::nn::Model;
use crate::passes::Topology;
use crate::random::Random;
use crate::session::SAMPLED_BATCH;

pub struct Batch {
    pub graph: Graph,
    /// The rows of the output that count.
    pub chosen: Vec<u32>,
    pub truth: Arc<Matrix>,
}

impl Batch {
    /// The graph, as a program with a loss reads it.
    pub fn posed(&self) -> Graph {
        let mut graph = self.graph.clone();
        graph.chosen = self.chosen.clone().into();
        graph.set_field(TRUTH, self.truth.clone());
        graph
    }
}

pub enum Task {
    Rows(Answers),
    Links(Links),
}

/// What a step runs on.
enum Scope {
    Whole,
    Sampled(Vec<usize>),
    /// With the graph that each row of the output belongs to.
    Graphs(Box<Collection>, Vec<u32>),
}

pub struct Examples {
    /// Without the links that are held out.
    pub graph: Graph,
    pub readout: Readout,
    pub rows: Rows,
    pub loss: Loss,
    pub head: Head,
    pub task: Task,
    pub parts: Parts,
    /// The parts' sizes, with those of other ranks if the graph is a saved part.
    pub counts: [usize; 3],
    pub is_split_at_random: bool,
    width: usize,
    scope: Scope,
    size: usize,
    /// The run's, and the sampling's.
    seeds: [u64; 2],
}

impl Examples {
    pub fn new(model: &Model, graph: &Graph, training: &Training) -> Result<Self> {
        if graph.piece.is_some() {
            let is_plain =
                training.links.is_none() && training.batches.size.is_none() && training.batches.fan_out.is_none();
            ensure!(is_plain, "links and batches are drawn from the whole graph, and these are saved parts");
            ensure!(graph.mask(Split::Train).is_some(), "to train on saved parts, their graph needs a `train_mask`");
        }
        let scoring = training
            .links
            .as_ref()
            .map(|edges| graph.edge_list(edges).and_then(|_| graph.replacing_edges(&scored_list(edges), [])));
        let shown = scoring.transpose()?.unwrap_or_else(|| graph.clone());
        let (mut program, names) = model.program(&shown)?;
        let readout = Readout::choose((&program, &names), graph, training)?;
        let output = readout.value(&mut program);
        let (rows, width) = (program[output].rows.clone(), program[output].width);
        let (task, loss, parts, is_split_at_random, graph) = if let Some(edges) = &training.links {
            let (links, parts, rest) = Links::hold_out(graph, edges, training.seed)?;
            let loss = training.loss.unwrap_or(if width == 2 { Loss::CrossEntropy } else { Loss::BinaryCrossEntropy });
            let expected = if loss == Loss::CrossEntropy { 2 } else { 1 };
            ensure!(
                width == expected,
                "this loss expects a link's score to be {expected} wide, and it is {width} wide"
            );
            (Task::Links(links), loss, parts, true, rest)
        } else {
            let count = Topology::new(graph).rows(&rows)?;
            let (answers, loss) = Answers::of(graph, &rows, [count, width], training.loss)?;
            let (parts, is_random) = answers.split(graph, &rows, count, training.seed)?;
            (Task::Rows(answers), loss, parts, is_random, graph.clone())
        };
        let mut counts = parts.each_ref().map(Vec::len);
        if let Some(piece) = &graph.piece {
            counts.iter_mut().try_for_each(|count| piece.total(*count).map(|total| *count = total))?;
        }
        ensure!(counts[0] > 0, "there is no example to train on: none is both in `train_mask` and labelled");
        let batches = &training.batches;
        let scope = match (&batches.fan_out, rows.node_type()) {
            (Some(fan_out), kind) => {
                let can_sample = kind.is_some() || training.links.is_some();
                ensure!(can_sample, "neighbours are sampled around nodes or links, and the output has {}", rows.each());
                Scope::Sampled(fan_out.clone())
            }
            _ if batches.size.is_none() || graph.num_graphs() == 1 => Scope::Whole,
            (None, Some(kind)) => Scope::Graphs(Collection::new(&graph)?.into(), graph.batch(kind)?.to_vec()),
            _ if rows == Rows::Graphs => {
                Scope::Graphs(Collection::new(&graph)?.into(), (0..graph.num_graphs() as u32).collect())
            }
            _ => Scope::Whole,
        };
        ensure!(batches.cache.is_none() || batches.fan_out.is_some(), "a cache is for sampled batches; give a fan-out");
        let size = batches.size.unwrap_or(if batches.fan_out.is_some() { SAMPLED_BATCH } else { usize::MAX });
        let (head, seeds) = (Head::of(&program, output, loss).0, [training.seed, batches.seed]);
        Ok(Self {
            graph,
            readout,
            rows,
            loss,
            head,
            task,
            parts,
            counts,
            is_split_at_random,
            width,
            scope,
            size,
            seeds,
        })
    }

    pub fn is_sampled(&self) -> bool {
        matches!(self.scope, Scope::Sampled(_))
    }

    /// The node around which an example is sampled, numbered type after type.
    pub fn node_of(&self, example: u32) -> usize {
        let (kind, node) = match &self.task {
            Task::Links(links) => (ends_of(&links.list).unwrap_or_default().1, links.pairs[example as usize].1),
            Task::Rows(_) => (self.rows.node_type().unwrap_or_default(), example),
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
        let mut random = Random::keyed([Draw::Order as u64, self.seeds[0], epoch as u64]);
        // A rank takes the step even if it has none of the examples.
        if self.graph.piece.is_some() {
            return vec![examples];
        }
        let Scope::Graphs(_, owners) = &self.scope else {
            if split == Split::Train && examples.len() > self.size {
                random.shuffle(&mut examples);
            }
            return examples.chunks(self.size).map(<[_]>::to_vec).collect();
        };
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
            Task::Rows(answers) => {
                let truth = answers.truth(examples, self.width)?.into();
                Ok(Batch { graph: graph.clone(), chosen: examples.to_vec(), truth })
            }
            Task::Links(links) => self.scoring(graph, links, links.with_negatives(examples, epoch)?),
        }
    }

    /// The first half of the pairs are edges.
    fn scoring(&self, graph: &Graph, links: &Links, pairs: Vec<(u32, u32)>) -> Result<Batch> {
        let is_right = |row, column| (2 * row < pairs.len()) == (column + 1 == self.width);
        let truth = Matrix::from_fn(pairs.len(), self.width, |row, column| f32::from(is_right(row, column)))?.into();
        Ok(Batch {
            chosen: (0..pairs.len() as u32).collect(),
            truth,
            graph: graph.replacing_edges(&links.list, pairs)?,
        })
    }

    /// These examples in the part of `graph` that a step runs on, as the batch with this number.
    pub fn batch(&self, graph: &Graph, examples: &[u32], epoch: Option<usize>, number: usize) -> Result<Batch> {
        let round = epoch.map_or(u64::MAX, |epoch| epoch as u64);
        let key = [
            Random::keyed([Draw::Sample as u64, self.seeds[0], self.seeds[1], round]).below(u32::MAX as usize) as u64,
            number as u64,
        ];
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
                return self.scoring(&part, links, pairs.iter().map(|(a, b)| (sources[a], targets[b])).collect());
            }
            (Scope::Sampled(fan_out), _) => {
                (graph.sample(&[(kind, examples)], fan_out, key)?, (0..examples.len() as u32).collect())
            }
            (Scope::Graphs(collection, _), _) if self.rows == Rows::Graphs => {
                (collection.batch(examples)?, (0..examples.len() as u32).collect())
            }
            (Scope::Graphs(collection, owners), _) => {
                let mut graphs: Vec<_> = examples.iter().map(|&row| owners[row as usize]).collect();
                graphs.dedup();
                let part = collection.batch(&graphs)?;
                let places = places(&part, kind);
                (part, examples.iter().map(|row| places[row]).collect())
            }
        };
        Ok(Batch { chosen, ..self.in_whole(&part, examples, epoch)? })
    }
}
