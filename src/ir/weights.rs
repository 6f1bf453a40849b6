//! Work on weights. It is done at once on constants, and becomes an operation on weights that are being learned.

use std::sync::Arc;

use super::{Expr, Op, Program, Rows, Value};
use crate::error::Result;
use crate::graph::Csr;
use crate::matrix::Matrix;

/// For each element of a matrix, the elements of another that it is the sum of. Both are counted row by row.
#[derive(Clone, Debug)]
pub struct Arrangement(pub Arc<Csr>);

impl PartialEq for Arrangement {
    fn eq(&self, Self(other): &Self) -> bool {
        let own = &self.0;
        own.columns() == other.columns() && own.indices() == other.indices() && own.offsets() == other.offsets()
    }
}

impl Arrangement {
    pub fn transposed(&self) -> Result<Self> {
        let own = &self.0;
        let targets = (0..own.rows()).flat_map(|row| own.sources(row).iter().map(move |&source| (row as u32, source)));
        Ok(Self(Csr::from_edges(own.columns(), own.rows(), &targets.collect::<Vec<_>>())?.0.into()))
    }
}

impl Program {
    /// The rows of weights, which do not depend on the graph.
    pub fn height(&self, weights: Value) -> usize {
        if let Rows::Fixed(rows) = self[weights].rows { rows } else { 0 }
    }

    /// A matrix whose elements are sums of those of `x` that `pick` numbers, counting row by row.
    pub fn arrange<I: IntoIterator<Item = usize>>(
        &mut self,
        x: Value,
        [rows, width]: [usize; 2],
        pick: impl Fn(usize, usize) -> I,
    ) -> Result<Value> {
        let (own_rows, own_width) = (self.height(x), self[x].width);
        let stays = |at: usize| pick(at / width, at % width).into_iter().eq([at]);
        if [rows, width] == [own_rows, own_width] && (0..rows * width).all(stays) {
            return Ok(x);
        }
        if let Some(matrix) = self.constant_at(x) {
            let element = |at: usize| matrix.row(at / own_width)[at % own_width];
            let sum = |row, column| pick(row, column).into_iter().fold(0.0, |sum, at| sum + element(at));
            return Matrix::from_fn(rows, width, sum).map(|arranged| self.constant(arranged));
        }
        let sources = Csr::from_rows(rows.saturating_mul(width), own_rows * own_width, |at, sources| {
            sources.extend(pick(at / width, at % width).into_iter().map(|source| source as u32));
        })?;
        Ok(self.push(Op::Arrange(Arrangement(sources.into()), x), Rows::Fixed(rows), width))
    }

    pub fn transpose(&mut self, weights: Value) -> Result<Value> {
        let (rows, width) = (self.height(weights), self[weights].width);
        self.arrange(weights, [width, rows], |row, column| [column * width + row])
    }

    /// Whether kernels can read it four rows at a time, and find zeros past its last.
    pub fn is_factor(&self, weights: Value) -> bool {
        self.height(weights).is_multiple_of(4)
            || self[weights].op.is_leaf()
            || matches!(self[weights].op, Op::Arrange(..))
    }

    /// The weights, or a copy that can be a product's second factor.
    pub fn as_factor(&mut self, weights: Value) -> Result<Value> {
        if self.is_factor(weights) {
            return Ok(weights);
        }
        let count = self.height(weights) * self[weights].width;
        let same = Csr::from_rows(count, count, |at, sources| sources.push(at as u32))?;
        Ok(self.push_like(weights, Op::Arrange(Arrangement(same.into()), weights)))
    }

    pub fn multiply_weights(&mut self, a: Value, b: Value) -> Result<Value> {
        let (Some(left), Some(right)) = (self.constant_at(a), self.constant_at(b)) else {
            return self.as_factor(b).map(|b| self.matmul(a, b));
        };
        let product = Matrix::from_fn(left.rows(), right.width(), |row, column| {
            let term = |(inner, &factor): (usize, &f32)| f64::from(factor) * f64::from(right.row(inner)[column]);
            left.row(row).iter().enumerate().map(term).sum::<f64>() as f32
        })?;
        Ok(self.constant(product))
    }

    /// `expr` of weights that all have one shape. There must be some.
    pub fn map_weights(&mut self, weights: &[Value], expr: Expr) -> Result<Value> {
        let Some(all) = weights.iter().map(|&own| self.constant_at(own)).collect::<Option<Vec<_>>>() else {
            return Ok(self.map(weights[0], &weights[1..], expr));
        };
        let element = |row, column: usize| expr.evaluate(&|at| all[at].row(row)[column].into()) as f32;
        Matrix::from_fn(all[0].rows(), all[0].width(), element).map(|mapped| self.constant(mapped))
    }
}
