//! Link prediction: edges that are held out of the graph, and pairs that are no edges.

use std::collections::{HashMap, HashSet};

use super::Loss;
use super::keys::{Keys, unordered};
use super::split::{Division, Shares, Splitter, parts_by_masks};
use super::state::Draw;
use super::supervision::{Pair, Supervision, is_named_reverse};
use super::targets::{SharedGraph, Targets};
use crate::error::{Result, ensure, error};
use crate::graph::split_names::LinkName;
use crate::graph::{Csr, Graph, Words, ends_of, split_type, with_type};
use crate::matrix::Matrix;
use crate::random::Random;

const MOST_TRIES: usize = 1000;
const SHARES: Shares = Shares { validation: 0.05, test: 0.1 };

/// The list that the pairs to score are given to a model in.
pub fn scored_list(edges: &str) -> String {
    with_type("edge_label_index", split_type(edges).1)
}

pub struct Links {
    pub list: String,
    /// The examples.
    pub pairs: Vec<Pair>,
    /// If the graph brings labels or a split for them, a hash of those.
    pub given_digest: Option<u64>,
    /// For each example, whether a random pair is set against it. That is so in a part that has no negatives of its own.
    needs_negative: Vec<bool>,
    negatives: Negatives,
}

/// What link training starts from.
pub struct LinkTask {
    pub links: Links,
    pub targets: Targets,
    pub division: Division,
    /// The graph without the held-out edges, which would give their own labels away.
    pub graph: Graph,
}

/// Draws pairs that are no edges.
struct Negatives {
    /// Every edge and positive pair, with whether it is held out. In an undirected graph the lesser node is first.
    edges: HashMap<Pair, bool>,
    counts: [usize; 2],
    /// In a batch of graphs, the sources and the targets by graph.
    batch: Option<[Members; 2]>,
    is_square: bool,
    is_undirected: bool,
    /// Whether a negative has the source of its positive, as BPR needs.
    keeps_source: bool,
    seed: u64,
}

struct Members {
    graph_of_node: Words,
    nodes_of_graph: Csr,
}

fn reversed((source, target): Pair) -> Pair {
    (target, source)
}

impl LinkTask {
    /// For a model that gives each pair a score `width` wide.
    pub fn new(graph: &Graph, edges: &str, width: usize, splitter: Splitter) -> Result<Self> {
        let (training, (source, target)) = (splitter.training, ends_of(edges).unwrap_or_default());
        let mut positives = HashSet::<Pair>::from_iter(graph.edge_list(edges)?.pairs());
        let is_square = source == target;
        let is_undirected = is_square && positives.iter().all(|&pair| positives.contains(&reversed(pair)));
        let supervision = Supervision::of(graph, edges, is_undirected, training.split_column)?;
        if !supervision.has_own_labels {
            let is_of_two_classes = training.loss.map_or(width == 2, |loss| loss == Loss::CrossEntropy);
            let expected = if is_of_two_classes { 2 } else { 1 };
            ensure!(
                width == expected,
                "this loss expects a link's score to be {expected} wide, and it is {width} wide"
            );
        }
        let whole = SharedGraph { graph, peers: None };
        let targets = Targets::new(whole, supervision.labels()?, width, training.loss)?;
        let Supervision { pairs, masks, has_own_labels, .. } = supervision;
        let keys = Keys::of_pairs(graph, edges, &pairs, &targets, targets.known_rows())?;
        let has_masks = masks.iter().any(Option::is_some);
        let mut division = match has_masks {
            true => splitter.given(&keys, parts_by_masks(&masks, &keys.rows, training)?)?,
            false => splitter.random(&keys, SHARES),
        };

        let held_out = division.parts[1..].iter().flatten().map(|&example| pairs[example as usize]);
        let held_out =
            HashSet::<Pair>::from_iter(held_out.flat_map(|pair| [pair, if is_square { reversed(pair) } else { pair }]));
        division.parts[0].retain(|&example| !held_out.contains(&pairs[example as usize]));

        let is_binary = targets.is_binary();
        let is_negative = |example: u32| is_binary && targets.value(example, width - 1) == 0.0;
        let mut needs_negative = vec![false; pairs.len()];
        for part in division.parts.iter().filter(|part| is_binary && !part.iter().copied().any(is_negative)) {
            part.iter().for_each(|&example| needs_negative[example as usize] = true);
        }
        if division.parts[0].first().is_some_and(|&example| !needs_negative[example as usize]) {
            targets.expect_two_classes(whole, &division.parts[0])?;
        }

        if targets.loss == Loss::Bpr {
            ensure!(is_binary && width == 1, "the loss `bpr` needs one score for each link, and labels of 0 and 1");
            ensure!(
                division.parts[0].iter().all(|&example| needs_negative[example as usize]),
                "the loss `bpr` draws a negative for each link, and the training pairs have negatives of their own; \
                 leave those out, or choose the loss `bce`"
            );
        }

        positives
            .extend(keys.rows.iter().filter(|&&example| !is_negative(example)).map(|&example| pairs[example as usize]));
        let rest = without(graph, edges, &positives, &held_out)?;
        let ordered = |pair: Pair| if is_undirected { pair.min(reversed(pair)) } else { pair };
        let members = |node_type| {
            let graph_of_node = graph.batch(node_type)?;
            Ok(Members { nodes_of_graph: Csr::grouping(graph.num_graphs(), &graph_of_node)?, graph_of_node })
        };
        let batch: Option<Result<_>> = (graph.num_graphs() > 1).then(|| Ok([members(source)?, members(target)?]));
        let negatives = Negatives {
            edges: positives.into_iter().map(|pair| (ordered(pair), held_out.contains(&pair))).collect(),
            counts: graph.end_counts(edges)?,
            batch: batch.transpose()?,
            is_square,
            is_undirected,
            keeps_source: targets.loss == Loss::Bpr,
            seed: training.seed,
        };
        let digest = || {
            let trained = division.parts[0].iter().map(|&example| u64::from(example));
            unordered(keys.identities[0].iter().copied().chain(trained))
        };
        let given_digest = (has_own_labels || has_masks).then(digest);
        let links = Links { list: scored_list(edges), pairs, given_digest, needs_negative, negatives };
        Ok(Self { links, targets, division, graph: rest })
    }
}

/// The graph without its lists of labelled pairs, and without the `held_out` pairs in `edges` and in any copy of it.
///
/// A copy is a list most of whose edges are among the `positives`, either way round, such as a reverse edge type.
/// Another relation between the same node types is evidence that a model may use, and stays whole.
fn without(graph: &Graph, edges: &str, positives: &HashSet<Pair>, held_out: &HashSet<Pair>) -> Result<Graph> {
    let (source, target) = ends_of(edges).unwrap_or_default();
    let (mut copies, mut reverses) = (vec![edges], Vec::new());
    for (name, list) in graph.edge_lists().filter(|(name, _)| *name != edges) {
        let is_mostly = |turn: fn(Pair) -> Pair| {
            2 * list.pairs().into_iter().filter(|&pair| positives.contains(&turn(pair))).count() > list.csr.edges()
        };
        if ends_of(name) == Some((source, target)) && is_mostly(|pair| pair) {
            copies.push(name);
        }
        if ends_of(name) == Some((target, source)) && (is_named_reverse(name, edges) || is_mostly(reversed)) {
            reverses.push(name);
        }
    }
    let is_supervision = |name: &str| name != edges && LinkName::parse(name).is_some();
    let supervision = Vec::from_iter(graph.edge_lists().map(|(name, _)| name).filter(|name| is_supervision(name)));
    graph.keeping_edges(|name, a, b| {
        !(supervision.contains(&name)
            || copies.contains(&name) && held_out.contains(&(a, b))
            || reverses.contains(&name) && held_out.contains(&(b, a)))
    })
}

impl Negatives {
    /// A pair to set against an example. Training draws a new one in each epoch, and knows no held-out edge.
    fn draw(&self, example: u32, positive: Pair, epoch: Option<usize>) -> Result<Pair> {
        let round = epoch.map_or(u64::MAX, |epoch| epoch as u64);
        let mut random = Random::keyed([Draw::Negative as u64, self.seed, round, example.into()]);
        let is_free = |&(a, b): &Pair| {
            let found = self.edges.get(&if self.is_undirected { (a.min(b), a.max(b)) } else { (a, b) });
            !(self.is_square && a == b) && found.is_none_or(|&is_held_out| is_held_out && epoch.is_some())
        };
        // A pair across two graphs of a batch would be too easy. A complete graph borrows from the next that is drawn.
        let mut owner = self.batch.as_ref().map(|[sources, _]| sources.graph_of_node[positive.0 as usize] as usize);
        let mut candidate = |tries: usize| match (&self.batch, &mut owner) {
            (Some(batch), Some(owner)) => {
                if tries >= MOST_TRIES / 10 {
                    *owner = random.below(batch[0].nodes_of_graph.rows());
                }
                let [a, b] = batch.each_ref().map(|members| {
                    let nodes = members.nodes_of_graph.sources(*owner);
                    nodes.get(random.below(nodes.len())).copied()
                });
                a.zip(b)
            }
            _ => Some(self.counts.map(|count| random.below(count) as u32).into()),
        };
        // An undirected link is listed from its lesser node, so the ends take turns as the source. If nearly every target
        // is taken, any pair will do.
        let is_turned = self.is_undirected && epoch.is_some_and(|epoch| epoch % 2 == 1);
        let source = self.keeps_source.then_some(if is_turned { positive.1 } else { positive.0 });
        let pair = |tries| candidate(tries).map(|(a, b)| (source.filter(|_| tries < MOST_TRIES / 10).unwrap_or(a), b));
        (0..MOST_TRIES).filter_map(pair).find(is_free).ok_or_else(|| {
            error!(Input, "nearly every pair of nodes is an edge, so there is nothing to tell them from")
        })
    }
}

impl Links {
    /// Those of `examples` for which a negative is drawn.
    pub fn opposed(&self, examples: &[u32]) -> impl Iterator<Item = u32> {
        examples.iter().copied().filter(|&example| self.needs_negative[example as usize])
    }

    /// The pairs of these examples, followed by the negatives that are drawn for them.
    pub fn with_negatives(&self, examples: &[u32], epoch: Option<usize>) -> Result<Vec<Pair>> {
        let pair = |example: u32| self.pairs[example as usize];
        let negatives = self.opposed(examples).map(|example| self.negatives.draw(example, pair(example), epoch));
        examples.iter().map(|&example| Ok(pair(example))).chain(negatives).collect()
    }

    /// What the scores of [`Self::with_negatives`] should be, of which there are `count`.
    pub fn truth(targets: &Targets, examples: &[u32], count: usize) -> Result<Matrix> {
        Matrix::from_fn(count, targets.width(), |row, column| match examples.get(row) {
            Some(&example) => targets.value(example, column),
            None => f32::from(column + 1 < targets.width()),
        })
    }
}
