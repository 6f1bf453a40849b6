//! Moves the elements of weights into another order.

use crate::ir::Arrangement;
use crate::matrix::{Matrix, RowsMut, stride_for};

/// For each term of each sum, the element that is read and the element that it is added to. Offsets include padding.
pub struct Moves(Vec<(usize, usize)>);

impl Moves {
    pub fn new(Arrangement(sources): &Arrangement, from_width: usize, to_width: usize) -> Self {
        let padded = |at: usize, width: usize| at / width * stride_for(width) + at % width;
        let terms = |to: usize| {
            sources.sources(to).iter().map(move |&from| (padded(from as usize, from_width), padded(to, to_width)))
        };
        Self((0..sources.rows()).flat_map(terms).collect())
    }

    pub fn run(&self, x: &Matrix, out: &mut RowsMut) {
        let (x, out) = (x.padded(), &mut *out.values);
        out.fill(0.0);
        self.0.iter().for_each(|&(from, to)| out[to] += x[from]);
    }
}
