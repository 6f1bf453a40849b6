//! Which parts of a graph a program reads.

use std::collections::{BTreeMap, BTreeSet};

use super::{Adjacency, Column, Count, Index, Leaf, Node, Op, Program, Rows, Rule};
use crate::graph::{Measure, SizeExpr};

#[derive(Default)]
pub struct GraphReads {
    pub edge_lists: BTreeSet<String>,
    /// Each type of node, with the number that the program needs of it if it has a row of weights for each.
    pub node_types: BTreeMap<String, Option<usize>>,
    /// The types of node whose `batch` it reads.
    pub batches: BTreeSet<String>,
    /// The fields whose values pick rows, each with the number that all its values must be below.
    pub limits: BTreeMap<String, usize>,
    /// The fields whose values are numbers of other rows.
    pub numbered: BTreeMap<String, Rows>,
    columns: BTreeSet<Column>,
}

impl GraphReads {
    pub fn of(program: &Program) -> Self {
        let mut reads = Self::default();
        program.nodes.iter().for_each(|node| reads.node(node));
        program.requirements.iter().for_each(|own| reads.column(&own.test));
        reads
    }

    /// `deciding` is what the program's host steps read back, which its outputs need not depend on otherwise.
    pub fn of_stages(program: &Program, deciding: &Option<Program>) -> Self {
        let mut reads = Self::of(program);
        deciding.iter().flat_map(|own| &own.nodes).for_each(|node| reads.node(node));
        reads
    }

    fn node(&mut self, node: &Node) {
        self.rows(&node.rows);
        node.op.graph().into_iter().for_each(|graph| self.graph(graph));
        match &node.op {
            Op::Gather(index, _) | Op::Leaf(Leaf::Count(Count::Share(index))) => self.index(index),
            Op::Leaf(Leaf::Picked(index, picked)) => {
                self.index(index);
                self.node(picked);
            }
            Op::Leaf(Leaf::Count(Count::Size(size))) => self.size(size),
            Op::Leaf(Leaf::Count(Count::Column(column))) => self.column(column),
            _ => {}
        }
    }

    /// Whether the host computes any column for the program.
    pub fn has_columns(&self) -> bool {
        !self.columns.is_empty()
    }

    fn column(&mut self, column: &Column) {
        if self.columns.insert(column.clone()) {
            self.rows(column.rows());
            column.rule().index().into_iter().for_each(|index| self.index(index));
            column.rule().operands().into_iter().for_each(|own| self.column(own));
            if let Rule::Size(size) = column.rule() {
                self.size(size);
            }
        }
    }

    fn size(&mut self, size: &SizeExpr) {
        match size {
            SizeExpr::Measure(Measure::Edges | Measure::SelfLoops, list) => drop(self.edge_lists.insert(list.clone())),
            SizeExpr::Call(_, arguments) => arguments.iter().for_each(|own| self.size(own)),
            SizeExpr::Measure(..) | SizeExpr::Number(_) => {}
        }
    }

    fn rows(&mut self, rows: &Rows) {
        match rows {
            Rows::Nodes | Rows::Typed(_) => {
                self.node_types.entry(rows.node_type().unwrap_or_default().to_owned()).or_default();
            }
            Rows::Stacked(sets) => sets.iter().for_each(|rows| self.rows(rows)),
            Rows::Edges(graph) => self.graph(graph),
            Rows::Repeated(counts) => self.column(counts),
            Rows::Graphs | Rows::Chosen | Rows::Fixed(_) | Rows::Listed(_) => {}
        }
    }

    fn graph(&mut self, graph: &Adjacency) {
        match graph {
            Adjacency::Given(name) => {
                self.edge_lists.insert(name.to_string());
                [graph.sources(), graph.targets()].iter().for_each(|rows| self.rows(rows));
            }
            Adjacency::Edited(graph, _)
            | Adjacency::Carried(graph, ..)
            | Adjacency::Cut(graph, _)
            | Adjacency::Joined(graph, _) => self.graph(graph),
            Adjacency::Members(index) => self.index(index),
            Adjacency::Through(graph, index) => {
                self.graph(graph);
                self.index(index);
            }
            Adjacency::Merged(graphs) => graphs.iter().for_each(|graph| self.graph(graph)),
            Adjacency::Pairs(pairs) => [&pairs.nodes, &pairs.relations].into_iter().for_each(|own| self.index(own)),
            Adjacency::Found(search) => self.index(&Index::Batch(search.points.clone())),
            Adjacency::Listed(ends) => ends.iter().for_each(|own| self.index(own)),
            Adjacency::Complete(sets) => sets.iter().for_each(|own| self.rows(own)),
            Adjacency::Nonzeros { .. } | Adjacency::Matrix { .. } | Adjacency::Segments { .. } => {}
        }
    }

    fn index(&mut self, index: &Index) {
        match index {
            Index::Same(rows) | Index::All(rows) | Index::Chosen(rows) => self.rows(rows),
            Index::Opposite => {}
            Index::End(graph, _) => self.graph(graph),
            Index::Batch(rows) => self.batches.extend(rows.node_type().map(str::to_owned)),
            Index::Number(rows, count) => {
                self.node_types.extend(rows.node_type().map(|own| (own.into(), Some(*count))))
            }
            Index::Field { name, count, rows, .. } => {
                self.limits.entry(name.to_string()).and_modify(|own| *own = *count.min(own)).or_insert(*count);
                self.rows(rows);
            }
            Index::Column(column, range) => {
                match (column.rule(), range) {
                    (Rule::Field(name, _), &Rows::Fixed(count)) => drop(self.limits.insert(name.to_string(), count)),
                    (Rule::Field(name, _), _) => drop(self.numbered.insert(name.to_string(), range.clone())),
                    _ => {}
                }
                self.column(column);
                self.rows(range);
            }
            Index::Origin(counts) => self.column(counts),
            Index::Aligned(domain, range) => [domain, range].into_iter().for_each(|rows| self.rows(rows)),
            Index::Part(graphs) => graphs.iter().for_each(|graph| self.graph(graph)),
            Index::Cell(first, second) | Index::Then(first, second) => {
                self.index(first);
                self.index(second);
            }
            Index::Pair(pairs) => self.graph(&Adjacency::Pairs(pairs.clone())),
            Index::Stacked(sets, _) => sets.iter().for_each(|rows| self.rows(rows)),
        }
    }
}
