//! The sets of rows that values have, and the graphs and maps between them. Each is a description, which
//! binding works out for the graph at hand.

use std::sync::Arc;

use super::Column;
use crate::graph::spatial::Query;
use crate::graph::{MAIN_EDGES, ends_of};

/// What a value has one row for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rows {
    /// Of a graph without types.
    Nodes,
    Typed(Arc<str>),
    /// Several sets, one below the other.
    Stacked(Arc<[Rows]>),
    /// The graphs of a batch.
    Graphs,
    Edges(Adjacency),
    /// Those of an output that a step of training looks at.
    Chosen,
    Fixed(usize),
    /// Those of a field that has as many as it likes, such as a list of node numbers.
    Listed(Arc<str>),
    /// Each row of the column, as often as it says. A mask is such a column.
    Repeated(Column),
}

impl Rows {
    pub fn nodes(node_type: &str) -> Self {
        if node_type.is_empty() { Self::Nodes } else { Self::Typed(node_type.into()) }
    }

    /// If the rows are nodes, their type, which may be empty.
    pub fn node_type(&self) -> Option<&str> {
        match self {
            Self::Nodes => Some(""),
            Self::Typed(name) => Some(name),
            _ => None,
        }
    }

    /// The depth of the deepest column that they are made from.
    pub fn depth(&self) -> usize {
        match self {
            Self::Repeated(counts) => counts.depth(),
            Self::Stacked(sets) => 1 + sets.iter().map(Self::depth).max().unwrap_or(0),
            Self::Edges(graph) => graph.depth(),
            _ => 0,
        }
    }

    /// The search that finds these rows, if they are edges that are found while the model runs.
    pub fn search(&self) -> Option<&Search> {
        if let Self::Edges(graph) = self { graph.search() } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Source,
    Target,
}

/// A change to a list of edges. New loops follow all other edges, in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    RemoveLoops,
    AddLoops,
    /// Both of the above, in that order.
    OneLoop,
    Reverse,
}

impl Edit {
    pub fn removes_loops(self) -> bool {
        matches!(self, Self::RemoveLoops | Self::OneLoop)
    }

    pub fn adds_loops(self) -> bool {
        matches!(self, Self::AddLoops | Self::OneLoop)
    }
}

/// The edges from which a new loop takes its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fill {
    Nothing,
    /// Those into its node that the edit keeps.
    Incoming,
    /// The last loop that its node had.
    LastLoop,
}

/// A bipartite graph that an operation walks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adjacency {
    /// One of the user's lists of edges.
    Given(Arc<str>),
    Edited(Arc<Adjacency>, Edit),
    /// From each edge of a graph to what an edit makes of it, and to the new loops that it fills.
    Carried(Arc<Adjacency>, Edit, Fill),
    /// From each row to the row that an index gives for it.
    Members(Arc<Index>),
    /// A graph's own edges, coming from the rows that an index gives for them.
    Through(Arc<Adjacency>, Arc<Index>),
    /// Graphs with the same targets, one after the other.
    Merged(Arc<[Adjacency]>),
    /// From nodes to relations. The edges are what a product by relation has a row for.
    Pairs(Arc<Pairs>),
    Found(Arc<Search>),
    /// An edge for each row of two indexes, from the row that the first gives to the row that the second does.
    Listed(Arc<[Index; 2]>),
    /// From each row of the first set to each row of the second.
    Complete(Arc<[Rows; 2]>),
    /// A graph's own edges, into pieces of its rows of at most this length. Only `shrink` makes it.
    Cut(Arc<Adjacency>, usize),
    /// From those pieces, which are its edges, to their rows.
    Joined(Arc<Adjacency>, usize),
    /// From each column of a node field to the nodes where it is not zero.
    Nonzeros {
        field: String,
        columns: usize,
    },
    /// A sparse matrix, which need not be square.
    Matrix {
        columns: usize,
    },
    /// The same, as the rows that each relation multiplies.
    Segments {
        relations: usize,
        columns: usize,
    },
}

/// The node and the relation of each edge.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pairs {
    pub nodes: Index,
    pub relations: Index,
    /// Whether edges with the same node and relation share a pair.
    pub compact: bool,
}

/// Edges from each point's nearest neighbours in its own graph, nearest first. Ties go to the lower index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Search {
    /// Tells searches of different points apart.
    pub id: usize,
    pub points: Rows,
    /// The field of the graph that holds the points, unless the model computes them.
    pub field: Option<Arc<str>>,
    pub most: usize,
    /// The bits of an `f64`. Neighbours are nearer than that.
    pub radius: Option<u64>,
    /// Whether a point may be its own neighbour.
    pub finds_itself: bool,
    /// What is done to the edges that were found. It never reverses them.
    pub edit: Option<Edit>,
}

impl Search {
    pub fn query(&self) -> Query {
        let reach = self.radius.map(|bits| f64::from_bits(bits).powi(2) as f32);
        Query { most: self.most, reach, finds_itself: self.finds_itself, only_counts: false }
    }

    /// Whether only the search itself can tell how many edges a point gets. Each then has room for as many as it may.
    pub fn leaves_gaps(&self) -> bool {
        self.radius.is_some() || self.finds_itself && self.edit.is_some_and(Edit::removes_loops)
    }
}

impl Adjacency {
    pub fn main() -> Self {
        Self::Given(MAIN_EDGES.into())
    }

    pub fn members(index: Index) -> Self {
        Self::Members(Arc::new(index))
    }

    pub fn through(&self, index: Index) -> Self {
        match self {
            Self::Through(graph, _) => graph.through(index),
            _ if index == self.end(Side::Source) => self.clone(),
            _ => Self::Through(Arc::new(self.clone()), Arc::new(index)),
        }
    }

    pub fn sources(&self) -> Rows {
        match self {
            Self::Given(name) => Rows::nodes(ends_of(name).map_or("", |ends| ends.0)),
            Self::Edited(graph, Edit::Reverse) => graph.targets(),
            Self::Edited(graph, _) | Self::Cut(graph, _) => graph.sources(),
            Self::Joined(..) => self.edges(),
            Self::Carried(graph, ..) => graph.edges(),
            Self::Members(index) => index.domain(),
            Self::Through(_, index) => index.range(),
            Self::Merged(graphs) => {
                let mut sets: Vec<_> = graphs.iter().map(Self::sources).collect();
                sets.sort();
                sets.dedup();
                if sets.len() == 1 { sets.remove(0) } else { Rows::Stacked(sets.into()) }
            }
            Self::Pairs(pairs) => pairs.nodes.range(),
            Self::Found(search) => search.points.clone(),
            Self::Listed(ends) => ends[0].range(),
            Self::Complete(sets) => sets[0].clone(),
            Self::Nonzeros { columns, .. } | Self::Matrix { columns } | Self::Segments { columns, .. } => {
                Rows::Fixed(*columns)
            }
        }
    }

    pub fn targets(&self) -> Rows {
        match self {
            Self::Given(name) => Rows::nodes(ends_of(name).map_or("", |ends| ends.1)),
            Self::Edited(graph, Edit::Reverse) => graph.sources(),
            Self::Edited(graph, _) | Self::Through(graph, _) | Self::Joined(graph, _) => graph.targets(),
            Self::Cut(graph, longest) => Self::Joined(graph.clone(), *longest).edges(),
            Self::Carried(graph, edit, _) => Rows::Edges(Self::Edited(graph.clone(), *edit)),
            Self::Members(index) => index.range(),
            Self::Merged(graphs) => graphs.first().map_or(Rows::Fixed(0), Self::targets),
            Self::Pairs(pairs) => pairs.relations.range(),
            Self::Found(search) => search.points.clone(),
            Self::Listed(ends) => ends[1].range(),
            Self::Complete(sets) => sets[1].clone(),
            Self::Nonzeros { .. } | Self::Matrix { .. } => Rows::Nodes,
            Self::Segments { relations, .. } => Rows::Fixed(*relations),
        }
    }

    pub fn edges(&self) -> Rows {
        match self {
            Self::Through(graph, _) | Self::Cut(graph, _) => graph.edges(),
            _ => Rows::Edges(self.clone()),
        }
    }

    /// From each edge to the row at that end.
    pub fn end(&self, side: Side) -> Index {
        match (self, side) {
            (Self::Through(_, index), Side::Source) => (**index).clone(),
            (Self::Through(graph, _), Side::Target) | (Self::Cut(graph, _), Side::Source) => graph.end(side),
            _ => Index::End(self.clone(), side),
        }
    }

    /// The same edges from their targets to their sources, and for each of them the one that it was.
    pub fn transposed(&self) -> (Self, Index) {
        let by_source = Self::members(self.end(Side::Source));
        let origins = by_source.end(Side::Source);
        (by_source.through(origins.then(&self.end(Side::Target))), origins)
    }

    fn depth(&self) -> usize {
        match self {
            Self::Listed(ends) => 1 + ends[0].depth().max(ends[1].depth()),
            Self::Complete(sets) => 1 + sets[0].depth().max(sets[1].depth()),
            Self::Edited(graph, _) | Self::Carried(graph, ..) => graph.depth(),
            Self::Members(index) => index.depth(),
            _ => 0,
        }
    }

    /// Whether messages go against the user's edges.
    pub fn is_reversed(&self) -> bool {
        match self {
            Self::Edited(graph, edit) => graph.is_reversed() != (*edit == Edit::Reverse),
            Self::Through(graph, _) => graph.is_reversed(),
            _ => false,
        }
    }

    pub fn search(&self) -> Option<&Search> {
        match self {
            Self::Found(search) => Some(search),
            Self::Through(graph, _) => graph.search(),
            _ => None,
        }
    }
}

/// For each row of its domain, a row of its range.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Index {
    Same(Rows),
    /// To a single row.
    All(Rows),
    End(Adjacency, Side),
    /// From nodes to their graphs.
    Batch(Rows),
    /// To the number by which the user knows each row. The graph must have this number of rows.
    Number(Rows, usize),
    /// To the whole numbers below `count` that a column of a field holds.
    Field {
        name: Arc<str>,
        column: usize,
        rows: Rows,
        count: usize,
    },
    /// From the edges of merged graphs to the position of the graph that each came from.
    Part(Arc<[Adjacency]>),
    /// To the cell, counted row by row, in the row that the first gives and the column that the second does.
    Cell(Arc<Index>, Arc<Index>),
    /// From each edge to its pair.
    Pair(Arc<Pairs>),
    /// From the rows of one of these sets to their places when all are stacked.
    Stacked(Arc<[Rows]>, usize),
    /// From [`Rows::Chosen`] to these.
    Chosen(Rows),
    /// From each of [`Rows::Chosen`] to the one at the same place in their other half.
    Opposite,
    Then(Arc<Index>, Arc<Index>),
    /// To the rows whose numbers the column holds.
    Column(Column, Rows),
    /// From [`Rows::Repeated`] to the rows that are repeated.
    Origin(Column),
    /// From the first set to the rows with the same numbers in the second, which must have as many.
    Aligned(Rows, Rows),
}

impl Index {
    pub fn then(&self, next: &Self) -> Self {
        match (self, next) {
            (_, Self::All(_)) => Self::All(self.domain()),
            _ => Self::Then(Arc::new(self.clone()), Arc::new(next.clone())),
        }
    }

    pub fn domain(&self) -> Rows {
        match self {
            Self::Same(rows) | Self::All(rows) | Self::Batch(rows) | Self::Number(rows, _) => rows.clone(),
            Self::Field { rows, .. } => rows.clone(),
            Self::End(graph, _) => graph.edges(),
            Self::Part(graphs) => Rows::Edges(Adjacency::Merged(graphs.clone())),
            Self::Cell(first, _) | Self::Then(first, _) => first.domain(),
            Self::Pair(pairs) => pairs.nodes.domain(),
            Self::Stacked(sets, part) => sets[*part].clone(),
            Self::Chosen(_) | Self::Opposite => Rows::Chosen,
            Self::Column(column, _) => column.rows().clone(),
            Self::Origin(counts) => Rows::Repeated(counts.clone()),
            Self::Aligned(rows, _) => rows.clone(),
        }
    }

    pub fn range(&self) -> Rows {
        match self {
            Self::Same(rows) | Self::Chosen(rows) => rows.clone(),
            Self::Opposite => Rows::Chosen,
            Self::Stacked(sets, _) => Rows::Stacked(sets.clone()),
            Self::All(_) => Rows::Fixed(1),
            Self::End(graph, Side::Source) => graph.sources(),
            Self::End(graph, Side::Target) => graph.targets(),
            Self::Batch(_) => Rows::Graphs,
            Self::Number(_, count) | Self::Field { count, .. } => Rows::Fixed(*count),
            Self::Part(graphs) => Rows::Fixed(graphs.len()),
            Self::Cell(rows, columns) => match (rows.range(), columns.range()) {
                (Rows::Fixed(rows), Rows::Fixed(columns)) => Rows::Fixed(rows.saturating_mul(columns)),
                _ => Rows::Fixed(0),
            },
            Self::Pair(pairs) => Rows::Edges(Adjacency::Pairs(pairs.clone())),
            Self::Then(_, next) => next.range(),
            Self::Column(_, rows) | Self::Aligned(_, rows) => rows.clone(),
            Self::Origin(counts) => counts.rows().clone(),
        }
    }

    /// As [`Rows::depth`].
    pub fn depth(&self) -> usize {
        match self {
            Self::Column(column, rows) => column.depth().max(rows.depth()),
            Self::Then(first, next) => 1 + first.depth().max(next.depth()),
            _ => self.domain().depth().max(self.range().depth()),
        }
    }

    /// Whether the host can work it out before the model runs.
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::End(Adjacency::Found(_), Side::Source))
    }
}
