//! Neighbour sampling, as PyG's `NeighborLoader` does it by default.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Csr, EdgeList, Graph, MAIN_EDGES, Owner, Words, ends_of, owner_of};
use crate::error::Result;
use crate::process::threads;
use crate::random::Random;

/// The nodes whose edges a thread draws at a time.
const TASK_NODES: usize = 256;

/// Where the nodes of one type in a sample came from.
#[derive(Clone)]
pub struct Origin {
    pub nodes: Words,
    /// The number of nodes of this type in the whole graph.
    pub count: usize,
}

/// Nodes in the order in which they were reached.
#[derive(Default)]
struct SampledNodes {
    nodes: Vec<u32>,
    places: HashMap<u32, u32>,
    /// The nodes whose edges this hop draws.
    frontier: Range<usize>,
}

impl SampledNodes {
    fn place(&mut self, node: u32) -> u32 {
        *self.places.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }
}

/// The edges that were drawn from one list, by target.
#[derive(Default)]
pub(super) struct SampledEdges {
    pub ends: Vec<u32>,
    pub sources: Vec<u32>,
    pub stored_edges: Vec<u32>,
}

/// Pushes `most` of a row's edges in ascending order, each set of them being as likely as any other.
fn draw(row: Range<usize>, most: usize, mut random: impl FnMut() -> Random, out: &mut Vec<u32>) {
    if row.len() <= most {
        return out.extend(row.map(|edge| edge as u32));
    }
    // Floyd's method, whose time does not grow with the row.
    let (first, mut random) = (out.len(), random());
    for last in row.end - most..row.end {
        let edge = (row.start + random.below(last + 1 - row.start)) as u32;
        match out[first..].binary_search(&edge) {
            Ok(_) => out.push(last as u32),
            Err(at) => out.insert(first + at, edge),
        }
    }
}

/// What the draws of a sample follow from.
#[derive(Clone, Copy)]
pub struct SampleKey {
    pub seed: u64,
    /// The batch's number.
    pub batch: u64,
}

impl Graph {
    /// Samples the neighbourhood of `seeds`. The seeds must be distinct, and come first among the sample's nodes of
    /// their type.
    ///
    /// Hop `h` draws up to `fan_out[h]` edges, from each list, into each node that the hop before it reached first. A
    /// node's draw depends on `key` and on nothing else, so threads do not change it.
    pub(crate) fn sample(&self, seeds: &[(&str, &[u32])], fan_out: &[usize], key: SampleKey) -> Result<Self> {
        let mut reached: BTreeMap<_, _> = self.node_sets().map(|(name, _)| (name, SampledNodes::default())).collect();
        for &(node_type, nodes) in seeds {
            let own = reached.entry(node_type).or_default();
            nodes.iter().for_each(|&seed| _ = own.place(seed));
        }
        let mut lists: Vec<_> =
            self.edge_lists().map(|(name, list)| (name, &*list.csr, SampledEdges::default())).collect();
        for &most in fan_out {
            reached.values_mut().for_each(|own| own.frontier = own.frontier.end..own.nodes.len());
            for ((name, csr, drawn), number) in lists.iter_mut().zip(0..) {
                let (source_type, target_type) = ends_of(name).unwrap_or_default();
                let frontier = &reached[target_type].nodes[reached[target_type].frontier.clone()];
                let mut end = drawn.sources.len();
                drawn.ends.extend(frontier.iter().map(|&node| {
                    end += csr.span(node as usize).len().min(most);
                    end as u32
                }));
                let draw_for = |nodes: &[u32]| {
                    let mut edges = Vec::new();
                    for &node in nodes {
                        let random = || Random::keyed([key.seed, key.batch, number, node.into()]);
                        draw(csr.span(node as usize), most, random, &mut edges);
                    }
                    edges.into_iter().map(|edge| (edge, csr.indices()[edge as usize])).collect::<Vec<_>>()
                };
                let tasks: Vec<_> = threads::parallel(|| frontier.par_chunks(TASK_NODES).map(draw_for).collect());
                let sources = reached.entry(source_type).or_default();
                for (edge, source) in tasks.into_iter().flatten() {
                    drawn.stored_edges.push(edge);
                    drawn.sources.push(sources.place(source));
                }
            }
        }
        let nodes = reached.into_iter().map(|(name, own)| (name, Arc::new(own.nodes))).collect();
        let mut sample = self.part(&nodes, lists.into_iter().map(|(name, _, drawn)| (name, drawn)))?;
        sample.sampled_from = Some(Arc::new(self.clone()));
        Ok(sample)
    }

    pub(super) fn part<'a>(
        &self,
        nodes: &BTreeMap<&str, Words>,
        lists: impl Iterator<Item = (&'a str, SampledEdges)>,
    ) -> Result<Self> {
        let mut part = Self::from_edges(nodes.get("").map_or(0, |nodes| nodes.len()), [])?;
        part.node_types = self.node_types().map(|(name, _)| (name.to_owned(), nodes[name].len())).collect();
        let origin = |(name, count): (&str, _)| (name.to_owned(), Origin { nodes: nodes[name].clone(), count });
        part.origins = self.node_sets().map(origin).collect();
        part.vocabulary = self.vocabulary.clone();
        part.take_parameter_rows(self, |node_type| &nodes[node_type]);
        let mut stored_edges = BTreeMap::new();
        for (name, drawn) in lists {
            let [sources, targets] = part.end_counts(name)?;
            let mut offsets = [&[0][..], &drawn.ends].concat();
            offsets.resize(targets + 1, drawn.sources.len() as u32);
            let list = EdgeList::stored(Arc::new(Csr::new(sources, offsets, drawn.sources)?), None);
            match name {
                MAIN_EDGES => part.main_edges = list,
                _ => drop(part.other_edges.insert(name.to_owned(), list)),
            }
            stored_edges.insert(name, drawn.stored_edges);
        }
        for (name, field) in self.fields() {
            let rows = match owner_of(name) {
                Owner::Nodes(node_type) => nodes.get(node_type).map(|nodes| &**nodes),
                Owner::Edges(list) => stored_edges.get(list.as_str()),
                Owner::Graphs | Owner::Itself => None,
            };
            let gathered = rows.map(|rows| field.values.gather(rows).map(Arc::new)).transpose()?;
            part.set_field(name, gathered.unwrap_or_else(|| field.values.clone()));
        }
        self.unusable_fields().for_each(|(name, why)| part.set_unusable(name, why.clone()));
        for (name, batch) in self.batches() {
            let own: Vec<_> = nodes[name.as_str()].iter().map(|&node| batch[node as usize]).collect();
            part = part.with_typed_batch(name, &own)?;
        }
        part.min_graphs = self.num_graphs();
        part.lending(self.lent_fields())
    }

    /// If this is a sample, the number that each of its nodes of this type has in the whole graph.
    pub(crate) fn sampled_nodes(&self, node_type: &str) -> Option<&Words> {
        self.origins.get(node_type).map(|origin| &origin.nodes)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::matrix::Matrix;

    #[test]
    fn a_sample_has_the_graphs_own_edges_and_fields_hop_by_hop() {
        let graph = Graph::generate("rmat:nodes=4096,edges=60000").unwrap();
        let numbers = |count| Matrix::from_fn(count, 1, |row, _| row as f32).unwrap();
        let (pairs, csr) = (graph.edges(), graph.csr().clone());
        let graph = graph.with_matrix("x", numbers(4096)).unwrap();
        let graph = graph.with_matrix("edge_attr", numbers(pairs.len())).unwrap();
        let seeds: Vec<u32> = (0..4096).step_by(7).collect();
        let sample = graph.sample(&[("", &seeds)], &[3, 2], SampleKey { seed: 1, batch: 0 }).unwrap();

        let nodes = sample.sampled_nodes("").unwrap();
        assert_eq!(nodes[..seeds.len()], seeds);
        assert_eq!(BTreeSet::from_iter(nodes.iter()).len(), nodes.len());
        assert!(sample.field("x").unwrap().iter().map(|&node| node as u32).eq(nodes.iter().copied()));
        let given: Vec<_> = sample.field("edge_attr").unwrap().iter().map(|&edge| edge as usize).collect();
        assert_eq!(BTreeSet::from_iter(&given).len(), given.len());
        let in_whole = |(source, target): (u32, u32)| (nodes[source as usize], nodes[target as usize]);
        assert!(sample.edges().into_iter().map(in_whole).eq(given.iter().map(|&edge| pairs[edge])));

        let first_hop: BTreeSet<_> = (0..seeds.len()).flat_map(|seed| sample.csr().sources(seed)).collect();
        for (place, &node) in nodes.iter().enumerate() {
            let most = if place < seeds.len() { 3 } else { 2 * usize::from(first_hop.contains(&(place as u32))) };
            assert_eq!(sample.csr().span(place).len(), csr.span(node as usize).len().min(most));
        }

        let with = |threads, [seed, batch]: [u64; 2]| {
            let key = SampleKey { seed, batch };
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| graph.sample(&[("", &seeds)], &[3, 2], key).unwrap().field("edge_attr"))
        };
        assert_eq!(with(1, [1, 0]), with(5, [1, 0]));
        assert!(with(1, [1, 0]) != with(1, [2, 0]) && with(1, [1, 0]) != with(1, [1, 1]));
    }

    #[test]
    fn every_set_of_edges_is_as_likely() {
        let mut counts = BTreeMap::<Vec<u32>, f64>::new();
        for node in 0..20_000 {
            let mut edges = Vec::new();
            draw(10..16, 3, || Random::keyed([7, node]), &mut edges);
            *counts.entry(edges).or_default() += 1.0;
        }
        assert_eq!(counts.len(), 20);
        // With 19 degrees of freedom, χ² exceeds 44 once in a thousand.
        assert!(counts.values().map(|count| (count - 1000.0).powi(2) / 1000.0).sum::<f64>() < 44.0);
    }
}
