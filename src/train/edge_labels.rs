//! Labels on the edges that messages pass along, for a model that gives a row to each edge.

use super::masks::{Mask, Masks};
use super::targets::Labels;
use crate::error::{Result, ensure};
use crate::graph::split_names::{LinkContent, LinkName};
use crate::graph::{Graph, MAIN_EDGES, Split, ends_of, split_type, with_type};
use crate::ir::{Adjacency, Rows};

/// One of a graph's lists `edge_index` and `edge_index.TYPE`, whose edges are the rows of an output.
#[derive(Clone, Copy)]
pub struct EdgeRows<'a> {
    list: &'a str,
    edge_type: &'a str,
}

impl<'a> EdgeRows<'a> {
    pub fn of(rows: &'a Rows) -> Option<Self> {
        let Rows::Edges(Adjacency::Given(list)) = rows else { return None };
        let (root, edge_type) = split_type(list);
        (root == MAIN_EDGES).then_some(Self { list, edge_type })
    }

    /// The field of these edges that holds their labels, usable or not. A `y` without a type is no field.
    pub fn label_field(self, graph: &Graph) -> Option<String> {
        let has = |name: &String| graph.stored_field(name).is_ok() || graph.why_unusable(name).is_some();
        let typed_y = (!self.edge_type.is_empty()).then(|| with_type("y", self.edge_type));
        typed_y.into_iter().chain([with_type("edge_label", self.edge_type)]).find(has)
    }

    /// Returns the labels of these `count` edges, unless they are to be read from a `y` without a type.
    pub fn labels(self, graph: &Graph, count: usize) -> Result<Option<Labels>> {
        let has_plain_y = self.edge_type.is_empty() && graph.label_values()?.is_some_and(|y| y.rows() == count);
        let Some(name) = self.label_field(graph).filter(|_| !has_plain_y) else { return Ok(None) };
        graph.why_unusable(&name).map_or(Ok(()), Err)?;
        let Some(values) = graph.link_values(&name)? else { return Ok(None) };
        ensure!(values.rows() == count, "{name}: expected a row for each of {count} edges, found {}", values.rows());
        Ok(Some(Labels { name, values, are_classes: false }))
    }

    /// Returns `edge_train_mask` and the like. If there are none, it returns the masks without a type, unless those are
    /// the split of a `y` that is not these edges'.
    pub fn masks(self, graph: &Graph, labels: &Labels, column: Option<usize>) -> Result<Masks> {
        let mut masks = Masks::default();
        for split in Split::ALL {
            let name = LinkName { content: LinkContent::Mask, split: Some(split), is_positive: None };
            let name = name.stored(self.edge_type);
            graph.why_unusable(&name).map_or(Ok(()), Err)?;
            masks[split as usize] = graph.link_values(&name)?.map(|own| Mask::of(&name, &own, column)).transpose()?;
        }
        let has_other_y = labels.name != "y" && (graph.labels().is_some() || graph.targets().is_some());
        if has_other_y || masks.iter().any(Option::is_some) { Ok(masks) } else { graph.masks("", column) }
    }

    /// Returns where each edge of a batch of graphs lies, in the order in which the edges were given.
    pub fn places(self, graph: &Graph) -> Result<EdgePlaces> {
        let (edges, target_type) = (graph.edge_list(self.list)?, ends_of(self.list).unwrap_or_default().1);
        let mut by_edge = vec![EdgePlace::default(); edges.csr.edges()];
        for target in 0..edges.csr.rows() {
            for (stored, offset) in edges.csr.span(target).zip(0..) {
                let given = edges.order.as_ref().map_or(stored, |order| order[stored] as usize);
                by_edge[given] = EdgePlace { target: target as u32, offset };
            }
        }
        Ok(EdgePlaces { list: self.list.to_owned(), target_type: target_type.to_owned(), by_edge })
    }
}

#[derive(Clone, Copy, Default)]
struct EdgePlace {
    target: u32,
    /// Its position among the edges into its target, which is the same in any batch that has its graph.
    offset: u32,
}

/// Finds the edges of a dataset of graphs in a batch of some of those graphs.
pub struct EdgePlaces {
    list: String,
    pub target_type: String,
    by_edge: Vec<EdgePlace>,
}

impl EdgePlaces {
    /// Returns the graph that each edge of `dataset` belongs to.
    pub fn owners(&self, dataset: &Graph) -> Result<Vec<u32>> {
        let graph_of_node = dataset.batch(&self.target_type)?;
        Ok(self.by_edge.iter().map(|place| graph_of_node[place.target as usize]).collect())
    }

    /// Returns the numbers that `edges` have in `batch`. `node_in_batch` returns the same for a target.
    pub fn in_batch(&self, batch: &Graph, edges: &[u32], node_in_batch: impl Fn(u32) -> u32) -> Result<Vec<u32>> {
        let list = batch.edge_list(&self.list)?;
        let number = |&edge: &u32| {
            let EdgePlace { target, offset } = self.by_edge[edge as usize];
            let stored = list.csr.span(node_in_batch(target) as usize).start + offset as usize;
            list.order.as_ref().map_or(stored as u32, |order| order[stored])
        };
        Ok(edges.iter().map(number).collect())
    }
}
