//! Reduces a row with many edges in pieces, and then joins each row's pieces.

use std::sync::Arc;

use super::Shrinker;
use crate::error::Result;
use crate::graph::{Csr, Picks, Words};
use crate::ir::{
    Adjacency, Binary, Expr, Formula, Index, Leaf, Node, Op, Reduce, Residence, Side, Sink, Term, Unary, Value, Window,
};
use crate::matrix::Matrix;
use crate::passes::bind::Attached;

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);

/// A graph, as an operation names it and as it was bound.
#[derive(Clone, Copy)]
struct Edges<'a> {
    graph: &'a Adjacency,
    csr: &'a Arc<Csr>,
    /// The most edges in a piece.
    longest: usize,
}

impl Shrinker<'_> {
    /// Returns `None` if results over parts of a row cannot be combined.
    pub(super) fn split_long_rows(
        &mut self,
        node: &Node,
        attached: &Attached,
        longest: usize,
    ) -> Result<Option<Value>> {
        let (Some(graph), Some(csr)) = (node.op.graph(), &attached.csr) else { return Ok(None) };
        let edges = Edges { graph, csr, longest };
        match node.op {
            Op::EdgeSoftmax { scores, .. } => self.softmax(edges, scores).map(Some),
            Op::Attention { x, source, target, slope, .. } => {
                let ends = [(source, Some(Side::Source)), (target, Some(Side::Target))];
                let scores = self.on_edges(edges, &ends, (X + Y).apply(Unary::LeakyRelu(slope)));
                let weights = Some(self.softmax(edges, scores)?);
                let op = Op::Spmm { graph: graph.clone(), reduce: Reduce::Sum, x, weights };
                self.reduce_in_pieces(edges, &Node { op, ..node.clone() }, attached).map(Some)
            }
            Op::MaxkGather { k, kept, x, weights, .. } => {
                // Compact rows hold their columns' numbers, which must not be added, so the pieces are dense.
                let op = Op::Spmm { graph: graph.clone(), reduce: Reduce::Sum, x, weights };
                let dense = Node { op, width: self.assembly.node(x).width, ..node.clone() };
                let x = self.reduce_in_pieces(edges, &dense, attached)?;
                let loops = Csr::from_rows(csr.rows(), csr.rows(), |row, sources| sources.push(row as u32))?;
                let graph = Adjacency::members(Index::Same(node.rows.clone()));
                let node = Node { op: Op::MaxkGather { graph, k, kept, x, weights: None }, ..node.clone() };
                Ok(Some(self.push(node, Attached { csr: Some(loops.into()), ..Attached::of(attached.rows) })))
            }
            _ if node.op.describe().reduce.is_some() => self.reduce_in_pieces(edges, node, attached).map(Some),
            _ => Ok(None),
        }
    }

    /// If a row still has too many pieces, the next round of the pass splits the operation that joins them.
    fn reduce_in_pieces(&mut self, edges: Edges, node: &Node, attached: &Attached) -> Result<Value> {
        let Edges { graph, csr, longest } = edges;
        let starts =
            (0..csr.rows()).flat_map(|row| csr.span(row).step_by(longest).map(move |edge| (row as u32, edge as u32)));
        let (row_of_piece, mut offsets): (Vec<_>, Vec<_>) = starts.unzip();
        offsets.push(csr.edges() as u32);
        let (pieces, count) = (Arc::new(csr.with_rows(offsets)?), row_of_piece.len());
        let (cut, joined) =
            (Adjacency::Cut(graph.clone().into(), longest), Adjacency::Joined(graph.clone().into(), longest));
        let whole_reduce = node.op.describe().reduce.unwrap_or(Reduce::Sum);
        let inner_reduce = if whole_reduce == Reduce::Mean { Reduce::Sum } else { whole_reduce };

        // A gradient of weights has a matrix of several rows for each target.
        let height = attached.rows / csr.rows().max(1);
        let (mut op, mut tables, row_of_piece) = (node.op.clone(), attached.tables.clone(), Words::new(row_of_piece));
        match &mut op {
            Op::Spmm { graph, reduce, .. } | Op::MaxkSpmm { graph, reduce, .. } => {
                (*graph, *reduce) = (cut, inner_reduce)
            }
            Op::SegmentOuter { graph, .. } | Op::Contract { graph, .. } => *graph = cut,
            Op::AttentionSums { graph, own, .. } => {
                (*graph, *own) = (cut, self.take(*own, Picks::List(row_of_piece.clone()), joined.edges()))
            }
            Op::Formula(formula) => {
                tables.resize(formula.terms.len(), None);
                let own_target = Some(graph.end(Side::Target));
                for (term, table) in
                    formula.terms.iter_mut().zip(&mut tables).filter(|(term, _)| term.index == own_target)
                {
                    term.value = self.take(term.value, Picks::List(row_of_piece.clone()), joined.edges());
                    (term.index, *table) = (Some(cut.end(Side::Target)), Some(pieces.targets().clone()));
                }
                formula.sink = Sink::Scatter(cut, inner_reduce);
            }
            _ => return Err(crate::error::error!(Internal, "{} is not lowered", self.origin)),
        }
        let x = self.add(
            op,
            joined.edges(),
            node.width,
            Attached { csr: Some(pieces), tables, ..Attached::of(count * height) },
        );

        let weights = (whole_reduce == Reduce::Mean)
            .then(|| {
                Matrix::from_fn(count, 1, |piece, _| (csr.span(row_of_piece[piece] as usize).len() as f32).recip())
            })
            .transpose()?
            .map(|shares| {
                let attached = Attached { leaf: Some(shares.into()), ..Attached::of(count) };
                self.add(Op::Leaf(Leaf::Supplied(Residence::Uploaded)), joined.edges(), 1, attached)
            });
        let by_row = Csr::grouping(csr.rows(), &row_of_piece)?;
        let joining = Csr::from_rows(attached.rows, count * height, |row, sources| {
            sources
                .extend(by_row.sources(row / height).iter().map(|piece| piece * height as u32 + (row % height) as u32));
        })?;
        let op = Op::Spmm { graph: joined, reduce: inner_reduce, x, weights };
        let attached = Attached { csr: Some(joining.into()), ..Attached::of(attached.rows) };
        // An SpMM binds fewer operands of an epilogue than a formula may.
        let sum = self.push(Node { op, epilogue: None, ..node.clone() }, attached);
        Ok(node.epilogue.clone().map_or(sum, |epilogue| self.map(sum, epilogue)))
    }

    /// Adds `expr` for each edge. An operand with a side has a row for each node at that end, and otherwise for each edge.
    fn on_edges(&mut self, Edges { graph, csr, .. }: Edges, operands: &[(Value, Option<Side>)], expr: Expr) -> Value {
        let width = self.assembly.node(operands[0].0).width;
        let term = |&(value, side): &(Value, Option<Side>)| {
            let table = side.map(|side| if side == Side::Source { csr.indices() } else { csr.targets() }.clone());
            let index = side.map(|side| Index::End(graph.clone(), side));
            (Term { value, index, window: Window::whole(width) }, table)
        };
        let (terms, tables) = operands.iter().map(term).unzip();
        let op = Op::Formula(Formula { expr, terms, width, sink: Sink::Store });
        self.add(op, graph.edges(), width, Attached { tables, ..Attached::of(csr.edges()) })
    }

    fn softmax(&mut self, edges: Edges, scores: Value) -> Result<Value> {
        let mut against_row = |reduce, x: Value, expr| {
            let (scored, graph) = (self.assembly.node(x), edges.graph);
            let formula =
                Formula::of(Term { value: x, index: None, window: Window::whole(scored.width) }, scored.width);
            let op = Op::Formula(Formula { sink: Sink::Scatter(graph.clone(), reduce), ..formula });
            let node = Node { op, epilogue: None, rows: graph.targets(), ..scored.clone() };
            let reduced = self.reduce_in_pieces(edges, &node, &Attached::of(edges.csr.rows()))?;
            Ok(self.on_edges(edges, &[(x, None), (reduced, Some(Side::Target))], expr))
        };
        // An adapter returns minus infinity for a maximum that is the lowest finite number, which is a common mask.
        let largest = Y.join(Binary::Max, f64::from(f32::MIN));
        against_row(Reduce::Max, scores, (X - largest).apply(Unary::Exp))
            .and_then(|powers| against_row(Reduce::Sum, powers, X / Y))
    }
}
