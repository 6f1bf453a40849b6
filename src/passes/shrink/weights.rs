//! Cuts a matrix of weights, or its gradient, into tiles that a kernel can bind.

use std::ops::Range;

use super::Shrinker;
use crate::error::Result;
use crate::graph::{Csr, Picks};
use crate::ir::{Arrangement, Expr, Formula, Leaf, Node, Op, Pointwise, Rows, Sink, Term, Value, Window};
use crate::matrix::Matrix;
use crate::passes::bind::{Attached, Move};

/// Kernels move whole vectors.
const VECTOR: usize = 4;
/// The most operands of one concatenation, which leaves its kernel room for its other bindings.
const MOST_JOINED: usize = 4;

/// Ranges of at most `length`, rounded down to whole vectors, that cover `0..total`.
fn ranges(total: usize, length: usize) -> Vec<Range<usize>> {
    let step = (length / VECTOR * VECTOR).max(VECTOR);
    (0..total).step_by(step).map(|first| first..total.min(first + step)).collect()
}

/// The tiles of a matrix, or of several that lie one below the other.
struct Tiling {
    bands: Vec<Range<usize>>,
    columns: Vec<Range<usize>>,
    matrices: usize,
    /// The rows that each matrix takes, with any padding.
    height: usize,
}

impl Tiling {
    /// The rows of all matrices that lie in a band, with the padding that follows the last band.
    fn rows_in(&self, band: &Range<usize>) -> Picks {
        let band = band.start..band.end.next_multiple_of(VECTOR).min(self.height);
        let rows =
            (0..self.matrices).flat_map(|matrix| band.clone().map(move |row| (matrix * self.height + row) as u32));
        Picks::ascending(rows.collect())
    }
}

impl Shrinker<'_> {
    /// Returns `None` if the operation has no weights that can be cut into tiles of at most `floats`.
    pub(super) fn split_weights(&mut self, node: &Node, attached: &Attached, floats: usize) -> Result<Option<Value>> {
        let (x, all_rows) = match node.op {
            Op::Arrange(ref order, x) => return self.arrange_in_tiles(node, order, x, floats),
            Op::MatMul(x, weights) | Op::SegmentMatMul { x, weights, blocks: 1, .. } => {
                (x, self.assembly.rows(weights))
            }
            Op::SegmentOuter { x, blocks: 1, .. } => (x, attached.rows),
            _ => return Ok(None),
        };
        // By columns, and if one vector of columns is still too much, by depth too.
        let (depth, matrices) = (self.assembly.node(x).width, attached.csr.as_ref().map_or(1, |csr| csr.rows()));
        let columns = ranges(node.width, floats / depth.next_multiple_of(VECTOR));
        let bands = ranges(depth, floats / columns[0].len().next_multiple_of(VECTOR));
        if bands.len() * columns.len() == 1 {
            return Ok(None);
        }
        let tiling = Tiling { bands, columns, matrices, height: all_rows / matrices.max(1) };
        let slices = Vec::from_iter(tiling.bands.iter().map(|band| self.slice(x, band)));
        let mut parts = Vec::new();
        for columns in &tiling.columns {
            parts.push(match node.op {
                Op::SegmentOuter { edges, .. } => {
                    let edges = self.slice(edges, columns);
                    self.outer_by_bands(node, attached, &tiling, &slices, edges)
                }
                _ => self.product_by_bands(node, attached, &tiling, &slices, columns)?,
            });
        }
        let whole = self.concat(parts);
        Ok(Some(node.epilogue.clone().map_or(whole, |epilogue| self.map(whole, epilogue))))
    }

    /// Sums the products of each slice of `x` with its band of these columns of the weights.
    fn product_by_bands(
        &mut self,
        node: &Node,
        attached: &Attached,
        tiling: &Tiling,
        slices: &[Value],
        columns: &Range<usize>,
    ) -> Result<Value> {
        let (weights, mut strip, mut products) = (node.operands()[1], None, Vec::new());
        for (band, &slice) in tiling.bands.iter().zip(slices) {
            let (rows, width) = (tiling.rows_in(band), columns.len());
            let count = rows.len();
            let tile = match &self.assembly.node(weights).op {
                Op::Leaf(Leaf::Constant(all)) if all.rows() == self.assembly.rows(weights) => {
                    let tile = Matrix::from_fn(count, width, |row, at| all.row(rows.get(row))[columns.start + at])?;
                    let tile = std::sync::Arc::new(tile);
                    let attached = Attached { leaf: Some(tile.clone()), ..Attached::of(count) };
                    self.add(Op::Leaf(Leaf::Constant(tile)), Rows::Fixed(count), width, attached)
                }
                _ => {
                    let strip = *strip.get_or_insert_with(|| self.slice(weights, columns));
                    self.take(strip, rows, Rows::Fixed(count))
                }
            };
            let mut op = node.op.clone();
            op.operands_mut().into_iter().zip([slice, tile]).for_each(|(operand, part)| *operand = part);
            products.push(self.add(op, node.rows.clone(), width, attached.clone()));
        }
        Ok(self.sum(products))
    }

    /// Each slice of `x` yields its band of every matrix.
    fn outer_by_bands(
        &mut self,
        node: &Node,
        attached: &Attached,
        tiling: &Tiling,
        slices: &[Value],
        edges: Value,
    ) -> Value {
        let (width, mut parts) = (self.assembly.node(edges).width, Vec::new());
        for (band, &slice) in tiling.bands.iter().zip(slices) {
            let (mut op, to) = (node.op.clone(), tiling.rows_in(band));
            op.operands_mut().into_iter().zip([slice, edges]).for_each(|(operand, part)| *operand = part);
            parts.push((
                self.add(op, Rows::Fixed(to.len()), width, Attached { rows: to.len(), ..attached.clone() }),
                to,
            ));
        }
        self.place_rows(node, width, parts)
    }

    /// Each range of the result's rows is the sum of what each range of the operand's rows adds to it.
    fn arrange_in_tiles(&mut self, node: &Node, order: &Arrangement, x: Value, floats: usize) -> Result<Option<Value>> {
        let (Arrangement(order), x_width, width) = (order, self.assembly.node(x).width, node.width);
        let rows_in = |width: usize| floats / width.next_multiple_of(VECTOR);
        let (read, written) =
            (ranges(self.assembly.rows(x), rows_in(x_width)), ranges(order.rows() / width, rows_in(width)));
        if read.len() * written.len() <= 1 {
            return Ok(None);
        }
        let (mut taken, mut parts) = (vec![None; read.len()], Vec::new());
        for rows in written {
            let (elements, band_elements) = (rows.start * width..rows.end * width, read[0].len() * x_width);
            let sources = elements.clone().flat_map(|element| order.sources(element));
            let mut bands =
                std::collections::BTreeSet::from_iter(sources.map(|&source| source as usize / band_elements));
            // Rows that no element goes to must still be written, with zeros.
            bands.extend(bands.is_empty().then_some(0));
            let mut terms = Vec::new();
            for band in bands {
                let own = read[band].start * x_width..read[band].end * x_width;
                let tile = Csr::from_rows(elements.len(), own.len(), |element, sources| {
                    let inside =
                        order.sources(elements.start + element).iter().filter(|&&at| own.contains(&(at as usize)));
                    sources.extend(inside.map(|at| at - own.start as u32));
                })?;
                let take = || self.take(x, Picks::Run(read[band].clone()), Rows::Fixed(read[band].len()));
                let op = Op::Arrange(Arrangement(tile.into()), *taken[band].get_or_insert_with(take));
                terms.push(self.add(op, Rows::Fixed(rows.len()), width, Attached::of(rows.len())));
            }
            parts.push((self.sum(terms), Picks::Run(rows)));
        }
        Ok(Some(self.place_rows(node, width, parts)))
    }

    /// Joins parts, each of which has the rows that it becomes.
    fn place_rows(&mut self, node: &Node, width: usize, parts: Vec<(Value, Picks)>) -> Value {
        if let [(only, _)] = parts[..] {
            return only;
        }
        let rows = parts.iter().map(|(_, to)| to.len()).sum();
        let (parts, moves) =
            parts.into_iter().map(|(part, to)| (part, Move { from: Picks::Run(0..to.len()), to })).unzip();
        self.add(Op::Take(parts), node.rows.clone(), width, Attached { moves, ..Attached::of(rows) })
    }

    fn sum(&mut self, terms: Vec<Value>) -> Value {
        let expr = Expr::Operand(0) + Expr::Operand(1);
        terms[1..]
            .iter()
            .fold(terms[0], |sum, &term| self.map(term, Pointwise { expr: expr.clone(), operands: vec![sum] }))
    }

    fn formula(&mut self, terms: Vec<Term>, width: usize) -> Value {
        let (rows, count) = (self.assembly.node(terms[0].value).rows.clone(), self.assembly.rows(terms[0].value));
        let expr = (1..terms.len()).map(Expr::Operand).fold(Expr::Operand(0), |sum, next| sum + next);
        self.add(Op::Formula(Formula { expr, terms, width, sink: Sink::Store }), rows, width, Attached::of(count))
    }

    fn slice(&mut self, x: Value, columns: &Range<usize>) -> Value {
        if columns.len() == self.assembly.node(x).width {
            return x;
        }
        let window = Window { first: columns.start, ..Window::whole(columns.len()) };
        self.formula(vec![Term { value: x, index: None, window }], columns.len())
    }

    fn concat(&mut self, mut parts: Vec<Value>) -> Value {
        while parts.len() > 1 {
            let mut join = |group: &[Value]| {
                let (mut terms, mut at) = (Vec::new(), 0);
                for &value in group {
                    let width = self.assembly.node(value).width;
                    terms.push(Term { value, index: None, window: Window { at, ..Window::whole(width) } });
                    at += width;
                }
                if let [only] = *group { only } else { self.formula(terms, at) }
            };
            parts = parts.chunks(MOST_JOINED).map(&mut join).collect();
        }
        parts[0]
    }
}
