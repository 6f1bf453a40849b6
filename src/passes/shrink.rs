//! Splits what a block must hold at once, however few rows it has: a hub's edges, and a product's weights.

use super::rewrite::rewrite;
use crate::error::Result;
use crate::ir::{Adjacency, Binary, Expr, Node, Op, Program, Reduce, Side, Unary, Value};
use crate::matrix::Matrix;
use crate::passes::Topology;

const X: Expr = Expr::Operand(0);
const Y: Expr = Expr::Operand(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cuts {
    /// The most edges into a row, which must be 2 or more.
    pub row: Option<usize>,
    /// The most bytes in a matrix of weights.
    pub weights: Option<usize>,
}

pub fn shrink(program: &Program, topology: &Topology, cuts: Cuts) -> Result<Program> {
    if cuts == Cuts::default() {
        return Ok(program.clone());
    }
    rewrite(program, |rewriter, node| {
        let program = &mut rewriter.program;
        match (&node.op, cuts.row, cuts.weights) {
            (Op::MatMul(..) | Op::SegmentMatMul { .. }, _, Some(bytes)) => split_product(program, node, bytes / 4),
            (_, Some(longest), _) => Splitter { program, topology, longest }.split(node),
            _ => Ok(None),
        }
    })
}

/// By columns, and if a vector of those is still too much, by depth too.
fn split_product(program: &mut Program, node: &Node, floats: usize) -> Result<Option<Value>> {
    let (Op::MatMul(x, weights) | Op::SegmentMatMul { x, weights, blocks: 1, .. }) = node.op else { return Ok(None) };
    let Some(matrix) = program.constant_at(weights).cloned() else { return Ok(None) };
    let (depth, in_vectors) = (program[x].width, |count: usize| (count / 4 * 4).max(4));
    let columns = in_vectors(floats / depth.next_multiple_of(4));
    let height = if node.op.graph().is_some() { matrix.rows() } else { in_vectors(floats / columns) };
    if columns >= node.width && height >= matrix.rows() {
        return Ok(None);
    }
    let mut parts = Vec::new();
    for left in (0..node.width).step_by(columns) {
        let mut sum = None;
        for top in (0..matrix.rows()).step_by(height) {
            let (rows, width) = (height.min(matrix.rows() - top), columns.min(node.width - left));
            let tile = program.constant(Matrix::from_fn(rows, width, |row, at| matrix.row(top + row)[left + at])?);
            let product = match node.op.graph() {
                Some(graph) => program.segment_matmul(graph, x, tile, 1),
                None => {
                    let slice = program.slice(x, top, rows);
                    program.matmul(slice, tile)
                }
            };
            sum = Some(sum.map_or(product, |sum| program.add(product, sum)));
        }
        parts.extend(sum);
    }
    Ok((!parts.is_empty()).then(|| program.concat(&parts)))
}

struct Splitter<'a> {
    program: &'a mut Program,
    topology: &'a Topology<'a>,
    longest: usize,
}

impl Splitter<'_> {
    fn has_long_rows(&self, graph: &Adjacency) -> Result<bool> {
        Ok(graph.search().is_none() && self.topology.csr(graph)?.stats().max_degree as usize > self.longest)
    }

    fn split(&mut self, node: &Node) -> Result<Option<Value>> {
        match &node.op {
            Op::EdgeSoftmax { graph, scores } if self.has_long_rows(graph)? => self.softmax(graph, *scores).map(Some),
            Op::Spmm { graph, .. } | Op::KeptSpmm { graph, .. } | Op::Scatter { graph, .. }
                if self.has_long_rows(graph)? =>
            {
                self.reduction(node.op.clone(), node.width).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Reduces each piece of a row, and then each row's pieces, of which there may again be too many.
    fn reduction(&mut self, mut op: Op, width: usize) -> Result<Value> {
        let (Op::Spmm { graph, reduce, .. } | Op::KeptSpmm { graph, reduce, .. } | Op::Scatter { graph, reduce, .. }) =
            &mut op
        else {
            return Err(crate::error::error!(Internal, "only a reduction has pieces"));
        };
        let whole = graph.clone();
        if !self.has_long_rows(&whole)? {
            return Ok(self.program.push(op, whole.targets(), width));
        }
        let joined = Adjacency::Joined(whole.clone().into(), self.longest);
        let weights = (*reduce == Reduce::Mean).then(|| {
            let degree = self.program.degree(&whole);
            let degree = self.program.at_end(&joined, Side::Target, degree);
            self.program.map(degree, &[], Expr::from(1.0) / X)
        });
        let inner = if weights.is_some() { Reduce::Sum } else { *reduce };
        (*graph, *reduce) = (Adjacency::Cut(whole.into(), self.longest), inner);
        let x = self.program.push(op, joined.edges(), width);
        self.reduction(Op::Spmm { graph: joined, reduce: inner, x, weights }, width)
    }

    fn softmax(&mut self, graph: &Adjacency, scores: Value) -> Result<Value> {
        let mut against_row = |reduce, messages: Value, expr| {
            let width = self.program[messages].width;
            let reduced = self.reduction(Op::Scatter { graph: graph.clone(), reduce, messages }, width)?;
            let reduced = self.program.at_end(graph, Side::Target, reduced);
            Ok(self.program.map(messages, &[reduced], expr))
        };
        // An adapter gives minus infinity for a maximum that is the lowest finite number, which is a common mask.
        let largest = Y.join(Binary::Max, f64::from(f32::MIN));
        against_row(Reduce::Max, scores, (X - largest).apply(Unary::Exp))
            .and_then(|powers| against_row(Reduce::Sum, powers, X / Y))
    }
}
