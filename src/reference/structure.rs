//! Graphs and indexes as plain lists, with edges in the order that PyG would hold them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Values;
use crate::error::{Result, error, point_not_finite};
use crate::graph::{Graph, Words, check_size};
use crate::ir::{Adjacency, Column, Edit, Fill, Host, Index, Numbers, Pairs, Rows, Search, Side};
use crate::process::interrupt;

/// `(source, target)`.
pub type Edge = (usize, usize);

pub struct Structure<'a> {
    pub graph: &'a Graph,
    searched: BTreeMap<Search, Vec<Edge>>,
    columns: RefCell<BTreeMap<Column, Numbers>>,
}

/// Each edge after the edit, with the number that it had before unless it is a new loop.
fn edited(edges: &[Edge], edit: Edit, nodes: usize) -> Vec<(Edge, Option<usize>)> {
    let turned = |&(source, target): &Edge| if edit == Edit::Reverse { (target, source) } else { (source, target) };
    let kept = edges.iter().map(turned).zip((0..).map(Some));
    let kept = kept.filter(|((source, target), _)| source != target || !edit.removes_loops());
    kept.chain((0..if edit.adds_loops() { nodes } else { 0 }).map(|node| ((node, node), None))).collect()
}

impl<'a> Structure<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, searched: BTreeMap::new(), columns: RefCell::default() }
    }

    pub fn rows(&self, rows: &Rows) -> Result<usize> {
        match rows {
            Rows::Nodes => self.graph.node_count(""),
            Rows::Typed(name) => self.graph.node_count(name),
            Rows::Stacked(sets) => sets.iter().map(|set| self.rows(set)).sum(),
            Rows::Graphs => Ok(self.graph.num_graphs()),
            Rows::Edges(graph) => Ok(self.edges(graph)?.len()),
            Rows::Chosen => Ok(self.graph.chosen.len()),
            Rows::Fixed(count) => Ok(*count),
            Rows::Listed(name) => Ok(self.graph.source_field(name)?.values.rows()),
            Rows::Repeated(counts) => self.total(counts),
        }
    }

    pub fn edges(&self, adjacency: &Adjacency) -> Result<Vec<Edge>> {
        let widened = |pairs: Vec<(u32, u32)>| pairs.into_iter().map(|(a, b)| (a as usize, b as usize)).collect();
        Ok(match adjacency {
            Adjacency::Given(name) => widened(self.graph.edge_list(name)?.pairs()),
            Adjacency::Matrix { .. } | Adjacency::Segments { .. } => widened(self.graph.edges()),
            Adjacency::Edited(graph, edit) => {
                let edges = edited(&self.edges(graph)?, *edit, self.rows(&graph.targets())?);
                edges.into_iter().map(|(edge, _)| edge).collect()
            }
            Adjacency::Carried(graph, edit, fill) => self.carried(graph, *edit, *fill)?,
            Adjacency::Members(index) => self.table(index)?.into_iter().enumerate().collect(),
            Adjacency::Through(graph, index) => {
                self.table(index)?.into_iter().zip(self.edges(graph)?).map(|(source, edge)| (source, edge.1)).collect()
            }
            Adjacency::Merged(graphs) => {
                let sets = if let Rows::Stacked(sets) = adjacency.sources() { sets.to_vec() } else { Vec::new() };
                let mut edges = Vec::new();
                for graph in graphs.iter() {
                    let above = sets.iter().take_while(|set| **set != graph.sources());
                    let first = above.map(|set| self.rows(set)).sum::<Result<usize>>()?;
                    edges.extend(self.edges(graph)?.into_iter().map(|(source, target)| (first + source, target)));
                }
                edges
            }
            Adjacency::Pairs(pairs) if pairs.compact => BTreeSet::from_iter(self.pairs(pairs)?).into_iter().collect(),
            Adjacency::Pairs(pairs) => self.pairs(pairs)?,
            Adjacency::Found(search) => self
                .searched
                .get(search)
                .cloned()
                .ok_or_else(|| error!(Internal, "edges are used before their search"))?,
            Adjacency::Listed(ends) => self.table(&ends[0])?.into_iter().zip(self.table(&ends[1])?).collect(),
            Adjacency::Complete(sets) => {
                let (sources, targets) = (self.rows(&sets[0])?, self.rows(&sets[1])?);
                check_size(0, sources.saturating_mul(targets))?;
                (0..targets).flat_map(|target| (0..sources).map(move |source| (source, target))).collect()
            }
            Adjacency::Nonzeros { .. } | Adjacency::Cut(..) | Adjacency::Joined(..) => {
                return Err(error!(Internal, "only a pass makes the graph {adjacency}"));
            }
        })
    }

    fn pairs(&self, pairs: &Pairs) -> Result<Vec<Edge>> {
        Ok(self.table(&pairs.nodes)?.into_iter().zip(self.table(&pairs.relations)?).collect())
    }

    fn carried(&self, graph: &Adjacency, edit: Edit, fill: Fill) -> Result<Vec<Edge>> {
        let (before, nodes) = (self.edges(graph)?, self.rows(&graph.targets())?);
        let after = edited(&before, edit, nodes);
        let mut links: Vec<Edge> = after.iter().zip(0..).filter_map(|((_, old), new)| Some(((*old)?, new))).collect();
        let loop_of = |old: usize| after.len() - nodes + before[old].1;
        match fill {
            Fill::Incoming if edit.adds_loops() => {
                links.extend(links.clone().iter().map(|&(old, _)| (old, loop_of(old))))
            }
            Fill::LastLoop if edit.adds_loops() => {
                let loops = (0..before.len()).filter(|&old| before[old].0 == before[old].1);
                let last: BTreeMap<_, _> = loops.map(|old| (loop_of(old), old)).collect();
                links.extend(last.into_iter().map(|(new, old)| (old, new)));
            }
            _ => {}
        }
        Ok(links)
    }

    pub fn table(&self, index: &Index) -> Result<Vec<usize>> {
        Ok(match index {
            Index::Same(rows) => (0..self.rows(rows)?).collect(),
            Index::All(rows) => vec![0; self.rows(rows)?],
            Index::End(graph, side) => {
                self.edges(graph)?.into_iter().map(|edge| if *side == Side::Source { edge.0 } else { edge.1 }).collect()
            }
            Index::Batch(rows) => {
                self.graph.batch(rows.node_type().unwrap_or(""))?.iter().map(|&graph| graph as usize).collect()
            }
            Index::Number(rows, count) => {
                self.graph.numbering(rows.node_type().unwrap_or(""), *count)?.iter().map(|&row| row as usize).collect()
            }
            Index::Field { name, column, count, .. } => {
                self.graph.numbers(name, *column, *count)?;
                self.graph.field(name).unwrap_or_default().column(*column).iter().map(|&at| at as usize).collect()
            }
            Index::Part(graphs) => {
                let part = |(position, graph)| Ok(vec![position; self.edges(graph)?.len()]);
                graphs.iter().enumerate().map(part).collect::<Result<Vec<_>>>()?.concat()
            }
            Index::Cell(rows, columns) => {
                let width = self.rows(&columns.range())?;
                self.table(rows)?.into_iter().zip(self.table(columns)?).map(|(row, at)| row * width + at).collect()
            }
            Index::Pair(pairs) if pairs.compact => {
                let distinct = self.edges(&Adjacency::Pairs(pairs.clone()))?;
                self.pairs(pairs)?.iter().map(|pair| distinct.partition_point(|other| other < pair)).collect()
            }
            Index::Pair(_) => (0..self.rows(&index.domain())?).collect(),
            Index::Stacked(sets, part) => {
                (self.rows(&Rows::Stacked(sets[..*part].into()))?..).take(self.rows(&sets[*part])?).collect()
            }
            Index::Chosen(_) => self.graph.chosen.iter().map(|&row| row as usize).collect(),
            Index::Opposite => {
                let rows = self.graph.chosen.len();
                (0..rows).map(|row| (row + rows / 2) % rows).collect()
            }
            Index::Column(..) | Index::Origin(_) | Index::Aligned(..) => {
                self.made_table(index)?.into_iter().flatten().map(|row| row as usize).collect()
            }
            Index::Then(first, next) => {
                let next = self.table(next)?;
                self.table(first)?.into_iter().map(|row| next[row]).collect()
            }
        })
    }

    /// Sorts every point's distances to all others.
    pub fn search(&mut self, search: &Search, points: &Values) -> Result<()> {
        if points.iter().any(|value| !value.is_finite()) {
            return Err(point_not_finite());
        }
        let (batch, mut edges) = (self.table(&Index::Batch(search.points.clone()))?, Vec::new());
        let reach = search.radius.map_or(f64::INFINITY, |bits| f64::from_bits(bits).powi(2));
        for (centre, own) in points.rows().into_iter().enumerate() {
            interrupt::check()?;
            let others = (0..batch.len()).filter(|&other| batch[other] == batch[centre]);
            let distance = |other: usize| points.row(other).iter().zip(own).map(|(a, b)| (a - b).powi(2)).sum();
            let mut near: Vec<(f64, usize)> = others.map(|other| (distance(other), other)).collect();
            near.retain(|&(distance, other)| distance < reach && (search.finds_itself || other != centre));
            near.sort_by(|a, b| a.0.total_cmp(&b.0));
            edges.extend(near.into_iter().take(search.most).map(|(_, other)| (other, centre)));
        }
        if let Some(edit) = search.edit {
            edges = edited(&edges, edit, batch.len()).into_iter().map(|(edge, _)| edge).collect();
        }
        self.searched.insert(search.clone(), edges);
        Ok(())
    }
}

impl Host for Structure<'_> {
    fn graph(&self) -> &Graph {
        self.graph
    }

    fn count(&self, rows: &Rows) -> Result<usize> {
        self.rows(rows)
    }

    fn given_table(&self, index: &Index) -> Result<Words> {
        Ok(Arc::new(self.table(index)?.into_iter().map(|row| row as u32).collect()))
    }

    fn numbers(&self, column: &Column) -> Result<Numbers> {
        let known = self.columns.borrow().get(column).cloned();
        let numbers = known.map_or_else(|| self.evaluate(column).map(Arc::new), Ok)?;
        self.columns.borrow_mut().insert(column.clone(), numbers.clone());
        Ok(numbers)
    }
}
