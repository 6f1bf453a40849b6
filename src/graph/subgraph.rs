//! Parts of a graph that are not sampled: some of its edges, or some graphs of its batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sample::SampledEdges;
use super::{Csr, Graph, Owner, Words, ends_of, owner_of};
use crate::error::{Result, error};

impl Graph {
    /// Returns the subgraph of the edges into `nodes` for which `place` returns the source's position among `nodes`.
    /// `place` takes an edge's list, its stored position and its two ends.
    pub(super) fn induced(
        &self,
        nodes: &BTreeMap<&str, Words>,
        place: impl Fn(&str, usize, u32, u32) -> Option<u32>,
    ) -> Result<Self> {
        let lists = self.edge_lists().map(|(name, list)| {
            let mut drawn = SampledEdges::default();
            for &target in nodes[ends_of(name).unwrap_or_default().1].iter() {
                for edge in list.csr.span(target as usize) {
                    if let Some(source) = place(name, edge, list.csr.indices()[edge], target) {
                        drawn.sources.push(source);
                        drawn.stored_edges.push(edge as u32);
                    }
                }
                drawn.ends.push(drawn.sources.len() as u32);
            }
            (name, drawn)
        });
        self.part(nodes, lists)
    }

    /// Returns the graph with all its nodes, and the edges that `keeps` accepts. `keeps` takes a list's name, a source
    /// and a target.
    pub(crate) fn keeping_edges(&self, keeps: impl Fn(&str, u32, u32) -> bool) -> Result<Self> {
        let nodes = self.node_sets().map(|(name, count)| (name, Arc::new((0..count as u32).collect()))).collect();
        self.induced(&nodes, |name, _, source, target| keeps(name, source, target).then_some(source))
    }
}

/// A batch of graphs, from which smaller batches are made in time that depends on their own size.
pub struct Collection {
    whole: Graph,
    /// For each type, each graph's nodes, and each node's place among those.
    members: BTreeMap<String, (Csr, Vec<u32>)>,
}

impl Collection {
    pub fn new(whole: &Graph) -> Result<Self> {
        let mut members = BTreeMap::new();
        for (name, count) in whole.node_sets() {
            let (groups, mut places) = (Csr::grouping(whole.num_graphs(), &whole.batch(name)?)?, vec![0; count]);
            (0..groups.rows())
                .flat_map(|graph| groups.sources(graph).iter().zip(0..))
                .for_each(|(&node, place)| places[node as usize] = place);
            members.insert(name.to_owned(), (groups, places));
        }
        for (name, list) in whole.edge_lists() {
            let (sources, targets) = ends_of(name).unwrap_or_default();
            let (sources, targets) = (whole.batch(sources)?, whole.batch(targets)?);
            if let Some(edge) =
                list.pairs().iter().position(|&(source, target)| sources[source as usize] != targets[target as usize])
            {
                return Err(error!(
                    Input,
                    "{name}: edge {edge} joins two graphs of the batch, so they cannot be taken apart"
                ));
            }
        }
        whole.fields().try_for_each(|(name, _)| whole.field_of_checked_size(name).map(drop))?;
        Ok(Self { whole: whole.clone(), members })
    }

    /// Returns a batch of `graphs`, in that order.
    pub fn batch(&self, graphs: &[u32]) -> Result<Graph> {
        let (mut nodes, mut batches, mut firsts) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for (name, (groups, _)) in &self.members {
            let (mut own, mut batch, mut first) = (Vec::new(), Vec::new(), BTreeMap::new());
            for (&graph, number) in graphs.iter().zip(0..) {
                first.insert(graph, own.len() as u32);
                own.extend(groups.sources(graph as usize));
                batch.resize(own.len(), number);
            }
            nodes.insert(name.as_str(), Arc::new(own));
            firsts.insert(name.as_str(), (self.whole.batch(name)?, first));
            batches.push((name, batch));
        }
        let source_types: BTreeMap<_, _> =
            self.whole.edge_lists().map(|(name, _)| (name, ends_of(name).unwrap_or_default().0)).collect();
        let mut part = self.whole.induced(&nodes, |name, _, source, _| {
            let ((batch, first), (_, places)) = (&firsts[source_types[name]], &self.members[source_types[name]]);
            Some(first[&batch[source as usize]] + places[source as usize])
        })?;
        for (name, batch) in batches {
            part = part.with_typed_batch(name, &batch)?;
        }
        for (name, field) in self.whole.fields().filter(|(name, _)| owner_of(name) == Owner::Graphs) {
            part.set_field(name, field.values.gather(graphs)?.into());
        }
        part.min_graphs = graphs.len();
        Ok(part)
    }
}
