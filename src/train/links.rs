//! Link prediction: edges that are held out of the graph, and pairs that are no edges.

use std::collections::{HashMap, HashSet};

use super::answers::{Parts, split_at_random};
use super::workspace::Draw;
use crate::error::{Result, ensure, error};
use crate::graph::{Graph, Split, ends_of, split_type, with_type};
use crate::random::Random;

const MOST_TRIES: usize = 1000;

type Pair = (u32, u32);

/// The list that the pairs to score are given to a model in.
pub fn scored_list(edges: &str) -> String {
    with_type("edge_label_index", split_type(edges).1)
}

pub struct Links {
    pub list: String,
    /// Each once, and one way round if the graph has both.
    pub pairs: Vec<Pair>,
    parts: HashMap<Pair, Split>,
    counts: [usize; 2],
    is_square: bool,
    is_undirected: bool,
    seed: u64,
}

impl Links {
    /// Also gives the graph without the held-out edges, which would give their own answers away.
    pub fn hold_out(graph: &Graph, edges: &str, seed: u64) -> Result<(Self, Parts, Graph)> {
        let (list, mut pairs) = (scored_list(edges), graph.edge_list(edges)?.pairs());
        ensure!(list != edges, "`{edges}` is where the pairs to score go; name the edges that messages pass along");
        let (all, (source, target)) =
            (HashSet::<Pair>::from_iter(pairs.iter().copied()), ends_of(edges).unwrap_or_default());
        let is_reverse = |name: &str, own: &[Pair]| {
            ends_of(name) == Some((target, source)) && own.iter().all(|&(a, b)| all.contains(&(b, a)))
        };
        let reverses: Vec<_> =
            graph.edge_lists().filter(|(name, own)| is_reverse(name, &own.pairs())).map(|(name, _)| name).collect();
        let (is_square, is_undirected) = (source == target, reverses.contains(&edges));
        pairs.retain(|(a, b)| !(is_square && a == b || is_undirected && a > b));
        pairs.sort_unstable();
        pairs.dedup();
        let split = split_at_random((0..pairs.len() as u32).collect(), [0.05, 0.1], seed);
        let parts = Split::ALL.iter().zip(&split).flat_map(|(&part, ids)| ids.iter().map(move |&id| (id, part)));
        let parts = parts.map(|(id, part)| (pairs[id as usize], part)).collect();
        let links = Self { list, pairs, parts, counts: graph.end_counts(edges)?, is_square, is_undirected, seed };
        let is_held_out = |pair| links.part_of(pair).is_some_and(|part| part != Split::Train);
        let rest = graph.keeping_edges(|name, a, b| {
            !(name == links.list
                || name == edges && is_held_out((a, b))
                || reverses.contains(&name) && is_held_out((b, a)))
        })?;
        Ok((links, split, rest))
    }

    fn part_of(&self, (a, b): Pair) -> Option<Split> {
        self.parts.get(&if self.is_undirected { (a.min(b), a.max(b)) } else { (a, b) }).copied()
    }

    /// These edges, and then as many other pairs. Training draws new ones in each epoch, and knows no held-out edge.
    pub fn with_negatives(&self, ids: &[u32], epoch: Option<usize>) -> Result<Vec<Pair>> {
        let is_edge = |pair| self.part_of(pair).is_some_and(|part| epoch.is_none() || part == Split::Train);
        let negative = |&id: &u32| {
            let round = epoch.map_or(u64::MAX, |epoch| epoch as u64);
            let mut random = Random::keyed([Draw::Negative as u64, self.seed, round, id.into()]);
            let mut draws = (0..MOST_TRIES).map(|_| self.counts.map(|count| random.below(count) as u32).into());
            (draws.find(|&(a, b)| !(self.is_square && a == b || is_edge((a, b))))).ok_or_else(|| {
                error!(Input, "nearly every pair of nodes is an edge, so there is nothing to tell them from")
            })
        };
        ids.iter().map(|&id| Ok(self.pairs[id as usize])).chain(ids.iter().map(negative)).collect()
    }
}
