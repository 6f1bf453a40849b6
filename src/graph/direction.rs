//! Reversing a graph's edges, and giving each its reverse.

use ndarray::{Array2, Axis};

use super::{EdgeList, Graph, MAIN_EDGES, Owner, owner_of};
use crate::error::{Result, ensure};
use crate::matrix::Matrix;

fn reversed((source, target): (u32, u32)) -> (u32, u32) {
    (target, source)
}

impl Graph {
    pub(crate) fn transposed(&self) -> Result<Self> {
        let (edges, nodes) = (self.plain_edges()?, self.num_nodes());
        let mut graph = self
            .with_main_edges(&Vec::from_iter(edges.iter().copied().map(reversed)), &Vec::from_iter(0..edges.len()))?;
        for list in graph.other_edges.values_mut() {
            *list = EdgeList::new(nodes, nodes, &Vec::from_iter(list.pairs().into_iter().map(reversed)))?;
        }
        Ok(graph)
    }

    /// Edges that have the same ends and values are made as many in one direction as in the other. New ones come last.
    pub(crate) fn undirected(&self) -> Result<Self> {
        let (mut edges, fields) = (self.plain_edges()?, self.edge_fields());
        let bits = |edge: usize| {
            fields.iter().flat_map(move |(_, values)| values.row(edge)).map(|value| (value + 0.0).to_bits())
        };
        let ends = |edge: usize| edges[edge].min(reversed(edges[edge]));
        let compare = |&a: &usize, &b: &usize| ends(a).cmp(&ends(b)).then_with(|| bits(a).cmp(bits(b)));
        let mut sorted: Vec<_> = (0..edges.len()).filter(|&edge| edges[edge].0 != edges[edge].1).collect();
        sorted.sort_by(compare);
        let mut lonely = Vec::new();
        for alike in sorted.chunk_by(|a, b| compare(a, b).is_eq()) {
            let (up, down): (Vec<_>, Vec<_>) = alike.iter().partition(|&&edge| edges[edge] == ends(edge));
            lonely
                .extend::<Vec<usize>>(up.iter().skip(down.len()).chain(down.iter().skip(up.len())).copied().collect());
        }
        lonely.sort_unstable();
        let origins: Vec<_> = (0..edges.len()).chain(lonely.iter().copied()).collect();
        for edge in lonely {
            edges.push(reversed(edges[edge]));
        }
        self.with_main_edges(&edges, &origins)
    }

    fn plain_edges(&self) -> Result<Vec<(u32, u32)>> {
        ensure!(
            self.node_types.is_empty(),
            "with node types a reversed edge is of another type; add those to the file"
        );
        Ok(self.edge_list(MAIN_EDGES)?.pairs())
    }

    fn edge_fields(&self) -> Vec<(&str, Array2<f32>)> {
        let names = self.fields().map(|(name, _)| name).filter(|name| matches!(owner_of(name), Owner::Edges(_)));
        names.filter_map(|name| Some((name, self.field(name)?))).collect()
    }

    /// Each of the edges has the values of the one that `origins` gives.
    fn with_main_edges(&self, edges: &[(u32, u32)], origins: &[usize]) -> Result<Self> {
        let mut graph = self.clone();
        graph.main_edges = EdgeList::new(self.num_nodes(), self.num_nodes(), edges)?;
        self.edge_fields().into_iter().try_fold(graph, |graph, (name, values)| {
            graph.with_matrix(name, Matrix::from_view(values.select(Axis(0), origins).view())?)
        })
    }
}
