//! The gradients of operations that walk no graph, and of products with weights.

use super::{Tape, X, Y, Z};
use crate::error::Result;
use crate::ir::{Adjacency, Binary, Contraction, Expr, Index, Op, Program, Reduce, RowNorm, Rows, Side, Unary, Value};
use crate::matrix::Matrix;

/// Each row's sum of `expr`, in every column.
fn row_sums(program: &mut Program, operands: &[Value], expr: Expr) -> Value {
    let terms = if expr == X { operands[0] } else { program.map(operands[0], &operands[1..], expr) };
    let sums = program.fold(Reduce::Sum, terms, 1);
    program.spread(sums, program[terms].width)
}

fn times_transposed(program: &mut Program, g: Value, weights: Value) -> Result<Value> {
    let transposed = program.transpose(weights)?;
    program.as_factor(transposed).map(|transposed| program.matmul(g, transposed))
}

/// The gradient of a product by segment with respect to `x`: each edge's row of `g` times its transposed matrix.
fn by_segment_sources(
    program: &mut Program,
    graph: &Adjacency,
    x: Value,
    weights: Value,
    blocks: usize,
    g: Value,
) -> Result<Value> {
    let (from, to) = (program[x].width, program[g].width);
    let [height, turned] = [from, to].map(|size| (size / blocks).next_multiple_of(4));
    let transposed = program.arrange(weights, [program.height(weights) / height * turned, from], |row, column| {
        let (matrix, block, inner) = (row / turned, column / (from / blocks), row % turned);
        let (own_row, own_column) = (matrix * height + column % (from / blocks), block * (to / blocks) + inner);
        (inner < to / blocks).then_some(own_row * to + own_column)
    })?;
    let per_edge = program.segment_matmul(&graph.through(Index::Same(graph.edges())), g, transposed, blocks);
    Ok(program.group(graph.end(Side::Source), Reduce::Sum, per_edge))
}

impl Tape<'_> {
    pub(super) fn map(&mut self, operands: &[Value], expr: &Expr, y: Value, g: Value) -> Result<()> {
        let (all, count) = ([operands, &[y, g]].concat(), operands.len());
        for (at, &operand) in operands.iter().enumerate() {
            let Some(own) = expr.pullback(at, Expr::Operand(count + 1)) else { continue };
            let own = own.replacing(expr, &Expr::Operand(count));
            // The gradient is the first operand, since it has the result's rows. Operands that are not read need not be
            // kept.
            let read: Vec<_> = [count + 1].into_iter().chain((0..=count).filter(|&at| own.uses(at) > 0)).collect();
            let own = own.substitute(&|at| Expr::Operand(read.iter().position(|&held| held == at).unwrap_or(0)));
            self.accumulate(operand, |program| {
                let others: Vec<_> = read[1..].iter().map(|&at| all[at]).collect();
                let each = if own == X { g } else { program.map(g, &others, own) };
                Ok(if program.is_row(operand) { program.total(Reduce::Sum, each) } else { each })
            })?;
        }
        Ok(())
    }

    pub(super) fn matmul(&mut self, x: Value, weights: Value, g: Value) -> Result<()> {
        self.accumulate(weights, |program| {
            let (graph, depth, width) =
                (Adjacency::members(Index::All(program[x].rows.clone())), program[x].width, program[g].width);
            let outer = Op::SegmentOuter { graph, x, edges: g, blocks: 1 };
            let padded = program.push(outer, Rows::Fixed(depth.next_multiple_of(4)), width);
            program.arrange(padded, [depth, width], |row, column| [row * width + column])
        })?;
        self.accumulate(x, |program| times_transposed(program, g, weights))
    }

    pub(super) fn segment_matmul(
        &mut self,
        graph: &Adjacency,
        x: Value,
        weights: Value,
        blocks: usize,
        g: Value,
    ) -> Result<()> {
        let outer = Op::SegmentOuter { graph: graph.clone(), x, edges: g, blocks };
        self.accumulate(weights, |program| Ok(program.push_like(weights, outer)))?;
        self.accumulate(x, |program| by_segment_sources(program, graph, x, weights, blocks, g))
    }

    /// The outer products are linear in both factors, with `g` as the weights between them.
    pub(super) fn segment_outer(
        &mut self,
        graph: &Adjacency,
        x: Value,
        edges: Value,
        blocks: usize,
        g: Value,
    ) -> Result<()> {
        if self.program[edges].rows != graph.edges() {
            let (depth, width) = (self.program[x].width, self.program[edges].width);
            let weights = self.program.arrange(g, [depth, width], |row, column| [row * width + column])?;
            self.accumulate(edges, |program| program.as_factor(weights).map(|own| program.matmul(x, own)))?;
            return self.accumulate(x, |program| times_transposed(program, edges, weights));
        }
        self.accumulate(edges, |program| Ok(program.segment_matmul(graph, x, g, blocks)))?;
        self.accumulate(x, |program| by_segment_sources(program, graph, x, g, blocks, edges))
    }

    /// Each factor's gradient is a product of the other with `g`, transposed if the factor is stored so.
    pub(super) fn contract(
        &mut self,
        graph: &Adjacency,
        shape: Contraction,
        near: Value,
        far: Value,
        g: Value,
    ) -> Result<()> {
        let [left, right] = shape.in_order((Index::Same(graph.edges()), near), (graph.end(Side::Source), far));
        let (g, Contraction { rows, depth, columns, is_transposed: [a, b], .. }) =
            ((graph.end(Side::Target), g), shape);
        let with = |rows, depth, columns, is_transposed| Contraction { rows, depth, columns, is_transposed, ..shape };
        let by_left = match a {
            false => (with(rows, columns, depth, [false, !b]), [g.clone(), right.clone()]),
            true => (with(depth, columns, rows, [b, true]), [right.clone(), g.clone()]),
        };
        let by_right = match b {
            false => (with(depth, rows, columns, [!a, false]), [left.clone(), g]),
            true => (with(columns, rows, depth, [true, a]), [g, left.clone()]),
        };
        [(left, by_left), (right, by_right)].into_iter().try_for_each(|((into, factor), (shape, factors))| {
            self.accumulate(factor, |program| Ok(program.contract(shape, into, factors)))
        })
    }

    pub(super) fn slice(&mut self, x: Value, first: usize, g: Value) -> Result<()> {
        self.accumulate(x, |program| {
            let after = program[x].width - first - program[g].width;
            let mut zeros = |width| {
                let row = (width > 0).then(|| Matrix::zeros(1, width)).transpose()?.map(|row| program.constant(row));
                Ok(row.map(|row| program.gather(Index::All(program[g].rows.clone()), row)))
            };
            let parts: Result<Vec<_>> =
                [zeros(first), Ok(Some(g)), zeros(after)].into_iter().filter_map(Result::transpose).collect();
            Ok(program.concat(&parts?))
        })
    }

    pub(super) fn concat(&mut self, parts: &[Value], g: Value) -> Result<()> {
        let mut first = 0;
        for &part in parts {
            self.accumulate(part, |program| Ok(program.slice(g, first, program[part].width)))?;
            first += self.program[part].width;
        }
        Ok(())
    }

    pub(super) fn stack(&mut self, parts: &[Value], g: Value) -> Result<()> {
        let sets: std::sync::Arc<[Rows]> = parts.iter().map(|&part| self.program[part].rows.clone()).collect();
        let mut parts = parts.iter().enumerate();
        parts.try_for_each(|(at, &part)| {
            self.accumulate(part, |program| Ok(program.gather(Index::Stacked(sets.clone(), at), g)))
        })
    }

    pub(super) fn fold(&mut self, reduce: Reduce, x: Value, y: Value, g: Value) -> Result<()> {
        self.accumulate(x, |program| {
            let (width, heads) = (program[x].width, program[y].width);
            if reduce.is_linear() {
                let g = if reduce == Reduce::Mean { program.map(g, &[], X / (width / heads) as f64) } else { g };
                return Ok(program.spread(g, width));
            }
            let extreme = program.spread(y, width);
            let ties = program.map(x, &[extreme], X.join(Binary::Equal, Y));
            let ties = program.fold(Reduce::Sum, ties, heads);
            let share = program.map(g, &[ties], X / Y);
            let share = program.spread(share, width);
            Ok(program.map(share, &[x, extreme], X.join(Binary::Where, Y.join(Binary::Equal, Z))))
        })
    }

    pub(super) fn normalize(&mut self, kind: RowNorm, x: Value, y: Value, g: Value) -> Result<()> {
        self.accumulate(x, |program| {
            let sums = if kind == RowNorm::LogSoftmax {
                row_sums(program, &[g], X)
            } else {
                row_sums(program, &[g, y], X * Y)
            };
            Ok(match kind {
                RowNorm::Softmax => program.map(g, &[y, sums], Y * (X - Z)),
                RowNorm::LogSoftmax => program.map(g, &[y, sums], X - Y.apply(Unary::Exp) * Z),
                RowNorm::UnitLength => {
                    // The length as x · y, which cannot overflow as squares do. Below the floor it is shorter still.
                    let (length, floor) = (row_sums(program, &[x, y], X * Y), 1e-12);
                    let along = (Y * Z).join(Binary::Where, Expr::from(floor).join(Binary::Less, Expr::Operand(3)));
                    program.map(g, &[y, sums, length], (X - along) / Expr::Operand(3).join(Binary::Max, floor))
                }
            })
        })
    }
}
