//! Products of small matrices that rows hold, as in `bmm` and in tensor products.

use super::{Adjacency, Index, Op, Program, Side, Value};

/// For each head, a matrix of `rows` × `depth` times one of `depth` × `columns`. All are stored head by head, and
/// row by row unless they are transposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contraction {
    pub heads: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// For the left factor and the right one.
    pub is_transposed: [bool; 2],
    /// Whether the left factor lies at the sources of the edges, and the right one on the edges.
    pub is_left_far: bool,
}

/// A factor of [`Program::contract`]: for each product, the row of a value that an index gives.
pub type Factor = (Index, Value);

impl Contraction {
    /// Of the left factor, the right one and the result.
    pub fn widths(self) -> [usize; 3] {
        [self.rows * self.depth, self.depth * self.columns, self.rows * self.columns].map(|size| self.heads * size)
    }

    /// For each factor, the steps between its elements along the result's side and along the depth.
    pub fn steps(self) -> [[usize; 2]; 2] {
        let left = if self.is_transposed[0] { [1, self.rows] } else { [self.depth, 1] };
        [left, if self.is_transposed[1] { [self.depth, 1] } else { [1, self.columns] }]
    }

    /// Puts what belongs to the edges and to their sources in the order of the factors.
    pub fn in_order<T>(self, near: T, far: T) -> [T; 2] {
        if self.is_left_far { [far, near] } else { [near, far] }
    }
}

impl Program {
    /// Sums each product into the row that `into` gives. The wider factor is read where it lies, and never gathered.
    pub fn contract(&mut self, shape: Contraction, into: Index, [left, right]: [Factor; 2]) -> Value {
        let is_left_far = shape.widths()[0] > shape.widths()[1];
        let ((near_index, near), (far_index, far)) = if is_left_far { (right, left) } else { (left, right) };
        let members = Adjacency::members(into);
        let from = |index: Index| match index {
            Index::Same(_) => members.end(Side::Source),
            _ => members.end(Side::Source).then(&index),
        };
        let (graph, near) = (members.through(from(far_index)), self.gather(from(near_index), near));
        let (rows, shape) = (graph.targets(), Contraction { is_left_far, ..shape });
        self.push(Op::Contract { graph, shape, near, far }, rows, shape.widths()[2])
    }
}
