//! Reversing a graph's edges, and making a graph undirected.

use ndarray::{Array2, Axis};

use super::{EdgeList, Graph, MAIN_EDGES, Owner, owner_of, split_type, with_type};
use crate::error::Result;
use crate::matrix::Matrix;

fn reversed((source, target): (u32, u32)) -> (u32, u32) {
    (target, source)
}

/// The values of one list's edges, in the order the edges were given, by the name of their field.
type EdgeFields = Vec<(String, Array2<f32>)>;

/// Pairs each edge with one in the other direction that is equal by `compare`, and returns those that are left.
fn unpaired(
    mut chosen: Vec<usize>,
    edges: &[(u32, u32)],
    compare: impl Fn(usize, usize) -> std::cmp::Ordering,
) -> Vec<usize> {
    let ends = |edge: usize| edges[edge].min(reversed(edges[edge]));
    let compare = |&a: &usize, &b: &usize| ends(a).cmp(&ends(b)).then_with(|| compare(a, b));
    chosen.sort_by(compare);
    let mut left = Vec::new();
    for alike in chosen.chunk_by(|a, b| compare(a, b).is_eq()) {
        let one_way = |is_up: bool| alike.iter().filter(move |&&edge| (edges[edge] == ends(edge)) == is_up);
        let pairs = one_way(true).count().min(one_way(false).count());
        left.extend(one_way(true).skip(pairs).chain(one_way(false).skip(pairs)));
    }
    left
}

impl Graph {
    pub(crate) fn transposed(&self) -> Result<Self> {
        if !self.node_types.is_empty() {
            return self.typed_transposed();
        }
        let (edges, nodes) = (self.edge_list(MAIN_EDGES)?.pairs(), self.num_nodes());
        let turned: Vec<_> = edges.iter().copied().map(reversed).collect();
        let mut graph = self.with_list("", &turned, self.edge_fields(MAIN_EDGES), &Vec::from_iter(0..edges.len()))?;
        for list in graph.other_edges.values_mut() {
            *list = EdgeList::new(nodes, nodes, &Vec::from_iter(list.pairs().into_iter().map(reversed)))?;
        }
        Ok(graph)
    }

    /// The edge type `a.relation.b` becomes `b.relation.a`.
    fn typed_transposed(&self) -> Result<Self> {
        let mut graph = self.clone().without_fields(|name| matches!(owner_of(name), Owner::Edges(_)));
        graph.other_edges.clear();
        for (name, list) in self.edge_lists() {
            let (root, edge_type) = split_type(name);
            let turned_type = Vec::from_iter(edge_type.rsplit('.')).join(".");
            let edges = Vec::from_iter(list.pairs().into_iter().map(reversed));
            graph = match root {
                MAIN_EDGES => {
                    graph.with_list(&turned_type, &edges, self.edge_fields(name), &Vec::from_iter(0..edges.len()))
                }
                _ => graph.with_edges(&with_type(root, &turned_type), edges),
            }?;
        }
        Ok(graph)
    }

    /// Adds the reverse of each edge. Between two types of node the reverses are the relation `rev_NAME`, as in PyG.
    pub(crate) fn undirected(&self) -> Result<Self> {
        if self.node_types.is_empty() {
            return self.with_reverses(|_| true);
        }
        let mut graph = self.clone();
        for (name, list) in self.edge_lists().filter(|(name, _)| split_type(name).0 == MAIN_EDGES) {
            let edge_type = split_type(name).1;
            let [source, relation, target] = edge_type.split('.').collect::<Vec<_>>()[..] else { continue };
            let opposite = relation.strip_prefix("rev_").map_or_else(|| format!("rev_{relation}"), str::to_owned);
            let opposite = format!("{target}.{opposite}.{source}");
            if source == target {
                graph = graph.with_typed_reverses(edge_type, |_| true)?;
            } else if self.edge_list(&with_type(MAIN_EDGES, &opposite)).is_err() {
                let edges: Vec<_> = list.pairs().into_iter().map(reversed).collect();
                graph = graph.with_list(&opposite, &edges, self.edge_fields(name), &Vec::from_iter(0..edges.len()))?;
            }
        }
        Ok(graph)
    }

    /// Adds a reverse, with the same values, for each edge that `runs_both_ways` and lacks one. New edges come last.
    ///
    /// An edge of the same relation in the other direction is its reverse even if its other values differ, so a pair
    /// that the file gives both ways stays as it is.
    pub(crate) fn with_reverses(&self, runs_both_ways: impl Fn(usize) -> bool) -> Result<Self> {
        self.with_typed_reverses("", runs_both_ways)
    }

    fn with_typed_reverses(&self, edge_type: &str, runs_both_ways: impl Fn(usize) -> bool) -> Result<Self> {
        let name = with_type(MAIN_EDGES, edge_type);
        let (mut edges, fields) = (self.edge_list(&name)?.pairs(), self.edge_fields(&name));
        let bits = |edge: usize, only_relation: bool| {
            let compared = fields.iter().filter(move |(name, _)| !only_relation || split_type(name).0 == "edge_type");
            compared.flat_map(move |(_, values)| values.row(edge)).map(|value| (value + 0.0).to_bits())
        };
        let mut lonely: Vec<_> =
            (0..edges.len()).filter(|&edge| edges[edge].0 != edges[edge].1 && runs_both_ways(edge)).collect();
        // Among repeated edges, those with equal values are paired first.
        for only_relation in [false, true].into_iter().take(1 + usize::from(!fields.is_empty())) {
            lonely = unpaired(lonely, &edges, |a, b| bits(a, only_relation).cmp(bits(b, only_relation)));
        }
        lonely.sort_unstable();
        let origins: Vec<_> = (0..edges.len()).chain(lonely.iter().copied()).collect();
        for edge in lonely {
            edges.push(reversed(edges[edge]));
        }
        self.with_list(edge_type, &edges, fields, &origins)
    }

    fn edge_fields(&self, list: &str) -> EdgeFields {
        let names = self
            .fields()
            .map(|(name, _)| name)
            .filter(|name| matches!(owner_of(name), Owner::Edges(own) if own == list));
        names.filter_map(|name| Some((name.to_owned(), self.field(name)?))).collect()
    }

    /// Sets the edges of one type. Edge `i` takes row `origins[i]` of `fields`.
    fn with_list(&self, edge_type: &str, edges: &[(u32, u32)], fields: EdgeFields, origins: &[usize]) -> Result<Self> {
        let mut graph = self.clone();
        if edge_type.is_empty() {
            graph.main_edges = EdgeList::new(self.num_nodes(), self.num_nodes(), edges)?;
        } else {
            graph = self.replacing_edges(&with_type(MAIN_EDGES, edge_type), edges.iter().copied())?;
        }
        for (old_name, values) in fields {
            let name = with_type(split_type(&old_name).0, edge_type);
            graph = graph.with_matrix(&name, Matrix::from_view(values.select(Axis(0), origins).view())?)?;
            graph.vocabulary.columns.extend(self.vocabulary.columns.get(&old_name).map(|names| (name, names.clone())));
        }
        Ok(graph)
    }
}
