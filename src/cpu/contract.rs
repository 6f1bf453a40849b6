//! Sums of products of the small matrices that rows hold.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::gather::Spans;
use crate::graph::Csr;
use crate::ir::Contraction;
use crate::matrix::{Matrix, stride_for};

const LANES: usize = 16;

pub struct Contract<'a> {
    pub csr: &'a Csr,
    pub shape: Contraction,
    pub near: &'a Matrix,
    pub far: &'a Matrix,
}

#[inline(always)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>(), [0.0; LANES]);
    a.iter().zip(b).for_each(|(a, b)| (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]));
    let whole = if a.is_empty() { 0.0 } else { sums.iter().sum() };
    whole + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

impl Contract<'_> {
    pub fn block(&self, level: Level, spans: Spans, rows: Range<usize>, out: &mut [f32]) {
        let (shape, width) = (self.shape, self.shape.widths()[2]);
        let sizes = shape.widths().map(|own| own / shape.heads);
        out.fill(0.0);
        dispatch!(level, _simd => {
            for (index, out) in rows.zip(out.chunks_exact_mut(stride_for(width))) {
                for edge in spans.get(index).1 {
                    let [left, right] = shape.in_order(self.near.row(edge), self.far.row(self.csr.indices()[edge] as usize));
                    let factors = left.chunks_exact(sizes[0]).zip(right.chunks_exact(sizes[1]));
                    for ((left, right), out) in factors.zip(out[..width].chunks_exact_mut(sizes[2])) {
                        self.add_product(left, right, out);
                    }
                }
            }
        });
    }

    /// The innermost loop runs along whichever side lies in order.
    #[inline(always)]
    fn add_product(&self, left: &[f32], right: &[f32], out: &mut [f32]) {
        let (Contraction { depth, columns, .. }, [[across, down], [along, deeper]]) = (self.shape, self.shape.steps());
        for (row, out) in out.chunks_exact_mut(columns).enumerate() {
            let left = &left[row * across..];
            if down == 1 && deeper == 1 && depth > 1 {
                let others = right.chunks_exact(depth);
                out.iter_mut().zip(others).for_each(|(sum, other)| *sum += dot(&left[..depth], other));
            } else if along == 1 {
                for (at, other) in right.chunks_exact(columns).enumerate() {
                    let factor = left[at * down];
                    out.iter_mut().zip(other).for_each(|(sum, other)| *sum += factor * other);
                }
            } else {
                for (sum, other) in out.iter_mut().zip(right.chunks_exact(depth)) {
                    *sum += other.iter().enumerate().map(|(at, other)| left[at * down] * other).sum::<f32>();
                }
            }
        }
    }
}
