//! Products whose left factor is MaxK's output. Its rows are stored densely, and their zeros are skipped.

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::gather::{has_many_registers, store};
use super::max_k::for_marked;
use crate::ir::{Adjacency, Index, Op, Program, Value};
use crate::matrix::Matrix;

/// An entry costs about as much as this many of a dense product, since each loads a row of weights.
const ENTRY_COST: usize = 4;
/// The entries that are listed before they are used.
const LISTED: usize = 64;

/// Returns the depth of a dense product that costs as much as one with `k` entries in a row, if skipping zeros pays.
pub fn sparse_depth(k: usize, depth: usize, width: usize) -> Option<usize> {
    Some(ENTRY_COST * k).filter(|&own| k <= LISTED && own < depth && width.is_multiple_of(64))
}

/// Whether `x` is MaxK's expanded rows, with so few entries that a product with `width` columns gains by skipping.
pub fn are_sparse(program: &Program, x: Value, width: usize) -> bool {
    let node = &program[x];
    let Op::MaxkSpmm { ref graph, k, .. } = node.op else { return false };
    let is_expansion = *graph == Adjacency::members(Index::Same(node.rows.clone())) && node.epilogue.is_none();
    is_expansion && sparse_depth(k, node.width, width).is_some()
}

/// The nonzeros of a row, which has no more than [`LISTED`].
#[inline(always)]
fn list<'a, S: Simd>(simd: S, row: &[f32], entries: &'a mut [(u32, f32); LISTED]) -> &'a [(u32, f32)] {
    let mut count = 0;
    for_marked(
        simd,
        row,
        #[inline(always)]
        |run| run.simd_eq(0.0).to_bitmask(),
        #[inline(always)]
        |column, value| {
            entries[count % LISTED] = (column as u32, value);
            count += 1;
        },
    );
    &entries[..count.min(LISTED)]
}

/// Multiplies these rows of `a` by `b`.
pub fn product(level: Level, a: &Matrix, b: &Matrix, rows: Range<usize>, out: &mut [f32]) {
    dispatch!(level, simd => {
        let mut entries = [(0, 0.0); LISTED];
        for (row, out) in rows.zip(out.chunks_exact_mut(b.stride())) {
            let (entries, mut column) = (list(simd, a.row(row), &mut entries), 0);
            while column < b.width() {
                column += sum_rows(simd, entries, b, column, out);
            }
        }
    });
}

/// Sums as many vectors of columns as fit the registers, from `column` on. Returns the number of columns covered.
#[inline(always)]
fn sum_rows<S: Simd>(simd: S, entries: &[(u32, f32)], b: &Matrix, column: usize, out: &mut [f32]) -> usize {
    match (b.width() - column) / S::f32s::LEN {
        16.. if has_many_registers::<S>() => sum_vectors::<S, 16>(simd, entries, b, column, out),
        8.. => sum_vectors::<S, 8>(simd, entries, b, column, out),
        _ => sum_vectors::<S, 4>(simd, entries, b, column, out),
    }
}

#[inline(always)]
fn sum_vectors<S: Simd, const N: usize>(
    simd: S,
    entries: &[(u32, f32)],
    b: &Matrix,
    column: usize,
    out: &mut [f32],
) -> usize {
    let (mut totals, length, stride, b) = ([S::f32s::splat(simd, 0.0); N], S::f32s::LEN, b.stride(), b.padded());
    for &(inner, value) in entries {
        let (row, value) = (&b[inner as usize * stride + column..][..N * length], S::f32s::splat(simd, value));
        for (vector, total) in totals.iter_mut().enumerate() {
            *total = S::f32s::from_slice(simd, &row[vector * length..][..length]).mul_add(value, *total);
        }
    }
    store(&totals, 1.0, out, column);
    N * length
}

/// Adds the outer product of each of the `sources` in `x` with the rows of `y` from `first` on.
pub fn add_outer(level: Level, x: &Matrix, sources: &[u32], y: &Matrix, first: usize, out: &mut [f32]) {
    dispatch!(level, simd => {
        let mut entries = [(0, 0.0); LISTED];
        for (row, &source) in (first..).zip(sources) {
            let (entries, mut column) = (list(simd, x.row(source as usize), &mut entries), 0);
            while column < y.width() {
                column += add_rows(simd, entries, &y.row(row)[column..], y.stride(), &mut out[column..]);
            }
        }
    });
}

#[inline(always)]
fn add_rows<S: Simd>(simd: S, entries: &[(u32, f32)], row: &[f32], stride: usize, out: &mut [f32]) -> usize {
    match row.len() / S::f32s::LEN {
        16.. if has_many_registers::<S>() => add_vectors::<S, 16>(simd, entries, row, stride, out),
        8.. => add_vectors::<S, 8>(simd, entries, row, stride, out),
        _ => add_vectors::<S, 4>(simd, entries, row, stride, out),
    }
}

#[inline(always)]
fn add_vectors<S: Simd, const N: usize>(
    simd: S,
    entries: &[(u32, f32)],
    row: &[f32],
    stride: usize,
    out: &mut [f32],
) -> usize {
    let (mut vectors, length) = ([S::f32s::splat(simd, 0.0); N], S::f32s::LEN);
    for (at, vector) in vectors.iter_mut().enumerate() {
        *vector = S::f32s::from_slice(simd, &row[at * length..][..length]);
    }
    for &(inner, value) in entries {
        let (out, value) = (&mut out[inner as usize * stride..][..N * length], S::f32s::splat(simd, value));
        for (at, vector) in vectors.iter().enumerate() {
            let total = &mut out[at * length..][..length];
            vector.mul_add(value, S::f32s::from_slice(simd, total)).store_slice(total);
        }
    }
    N * length
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::levels;

    #[test]
    fn skipping_zeros_gives_the_dense_products() {
        // Small whole numbers, whose sums are exact.
        let whole =
            |rows, width| Matrix::from_fn(rows, width, |row, at| ((row * 5 + at * 3) % 11) as f32 - 5.0).unwrap();
        let x =
            Matrix::from_fn(9, 150, |row, at| if (row + at) % 3 == 0 && row > 0 { at as f32 } else { 0.0 }).unwrap();
        for (level, width) in levels().into_iter().flat_map(|level| [(level, 64), (level, 448)]) {
            let (weights, mut out) = (whole(150, width), Matrix::zeros(9, width).unwrap());
            product(level, &x, &weights, 0..9, out.padded_mut());
            assert_eq!(out.to_array(), x.to_array().dot(&weights.to_array()));
            let (y, mut out) = (whole(9, width), Matrix::zeros(150, width).unwrap());
            add_outer(level, &x, &Vec::from_iter(0..9), &y, 0, out.padded_mut());
            assert_eq!(out.to_array(), x.to_array().t().dot(&y.to_array()));
        }
    }
}
