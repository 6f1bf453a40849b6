//! What SpMM, attention and GEMM share: choosing vectors, storing them, prefetch, and long rows.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::parts::{Parts, blocks};
use super::values::Finish;
use crate::error::Result;
use crate::graph::Csr;
use crate::ir::Reduce;
use crate::matrix::{LINE, Matrix, RowsMut};

/// The most edges that are summed in `f32`. A longer row is split into pieces, which any thread may take, and the
/// pieces are combined in `f64`.
pub const PIECE: usize = 512;

/// A vector of floats, of any width.
pub trait Floats<S: Simd>: SimdFloat<S, Element = f32> {}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Floats<S> for V {}

/// Whether the instruction set has 32 vector registers, and not 16.
#[inline(always)]
pub fn has_many_registers<S: Simd>() -> bool {
    S::f32s::LEN == 16 || cfg!(target_arch = "aarch64")
}

/// Stores the part of `vectors` that fits in `row`. Columns past a run's end are padding, or belong to a run that is
/// stored later.
#[inline(always)]
pub fn store<S: Simd, V: Floats<S>, const N: usize>(vectors: &[V; N], scale: f32, row: &mut [f32], column: usize) {
    if let Some(whole) = row.get_mut(column..column + N * V::LEN) {
        for index in 0..N {
            (vectors[index] * scale).store_slice(&mut whole[index * V::LEN..][..V::LEN]);
        }
    } else {
        let mut spilled = [[0.0; LINE]; N];
        let spilled = spilled.as_flattened_mut();
        for index in 0..N {
            (vectors[index] * scale).store_slice(&mut spilled[index * V::LEN..][..V::LEN]);
        }
        let fitting = &mut row[column..];
        fitting.copy_from_slice(&spilled[..fitting.len()]);
    }
}

/// Prefetches the cache line of `values[index]`, which need not exist.
#[inline(always)]
pub fn prefetch(values: &[f32], index: usize) {
    let _address = values.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch is a hint that cannot fault, and every x86-64 processor has it.
    #[cfg(target_arch = "x86_64")]
    #[allow(unused_unsafe)]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    // SAFETY: a prefetch is a hint that cannot fault, and changes no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Runs of edges to reduce, each into one row of an output.
#[derive(Clone, Copy)]
pub enum Spans<'a> {
    /// A graph's rows. Long ones count as empty here.
    Rows(&'a [u32]),
    Pieces(&'a [Piece]),
}

impl Spans<'_> {
    /// The target node of a run, and its edges.
    #[inline(always)]
    pub fn get(self, index: usize) -> (usize, Range<usize>) {
        match self {
            Self::Rows(offsets) => {
                let (start, end) = (offsets[index] as usize, offsets[index + 1] as usize);
                (index, start..if end - start > PIECE { start } else { end })
            }
            Self::Pieces(pieces) => (pieces[index].row, pieces[index].edges.clone()),
        }
    }
}

pub struct Piece {
    row: usize,
    edges: Range<usize>,
}

/// How one graph's rows are shared out among threads.
pub struct Traversal {
    pub rows: Parts,
    pub pieces: Vec<Piece>,
    pub piece_parts: Parts,
}

/// The reduction of each row's edges.
pub struct Reduction<'a> {
    pub csr: &'a Csr,
    pub reduce: Reduce,
    /// Receives a row for each piece of a long row.
    pub partials: &'a mut Matrix,
}

impl Traversal {
    /// Also returns a matrix for the pieces' partial results, which is `partial_width` wide.
    pub fn new(csr: &Csr, work_per_edge: usize, partial_width: usize) -> Result<(Self, Matrix)> {
        let mut pieces = Vec::new();
        for row in (0..csr.rows()).filter(|&row| csr.span(row).len() > PIECE) {
            let span = csr.span(row);
            pieces.extend(
                span.clone().step_by(PIECE).map(|start| Piece { row, edges: start..span.end.min(start + PIECE) }),
            );
        }
        let rows = Parts::new(csr.rows(), |row| (Spans::Rows(csr.offsets()).get(row).1.len() + 4) * work_per_edge);
        let piece_parts = Parts::new(pieces.len(), |piece| pieces[piece].edges.len() * work_per_edge);
        let partials = Matrix::zeros(pieces.len(), partial_width)?;
        Ok((Self { rows, pieces, piece_parts }, partials))
    }

    /// Fills `out` with `block`, which reduces each span's edges into a row, and combines the pieces of long rows.
    ///
    /// `new_scratch` creates the scratch space of `block`, once for each part.
    pub fn reduce<T>(
        &self,
        Reduction { csr, reduce, partials }: Reduction,
        out: &mut RowsMut,
        finish: &Finish,
        new_scratch: impl Fn() -> T + Sync,
        block: impl Fn(Spans, Range<usize>, &mut [f32], &mut T) + Sync,
    ) {
        let (width, stride) = (out.width, out.stride);
        self.piece_parts.run(partials.padded_mut(), &|piece| piece * stride, &|pieces, out| {
            block(Spans::Pieces(&self.pieces), pieces, out, &mut new_scratch());
        });
        self.rows.run(out.values, &|row| row * stride, &|rows, out| {
            let scratch = &mut new_scratch();
            for (rows, out) in blocks(rows, out, stride) {
                block(Spans::Rows(csr.offsets()), rows.clone(), out, scratch);
                for (row, pieces) in self.long_rows(rows.clone()) {
                    let out = &mut out[(row - rows.start) * stride..][..width];
                    join(partials, pieces, reduce, csr.span(row).len(), out);
                }
                finish(rows.start * stride, out);
            }
        });
    }

    /// Each long row among `rows`, with the numbers of its pieces.
    pub fn long_rows(&self, rows: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut next = self.pieces.partition_point(|piece| piece.row < rows.start);
        let of_each_row = self.pieces[next..].chunk_by(|a, b| a.row == b.row);
        of_each_row.take_while(move |pieces| pieces[0].row < rows.end).map(move |pieces| {
            next += pieces.len();
            (pieces[0].row, next - pieces.len()..next)
        })
    }
}

fn join(partials: &Matrix, pieces: Range<usize>, reduce: Reduce, degree: usize, out: &mut [f32]) {
    let (values, stride) = (partials.padded(), partials.stride());
    for (column, slot) in out.iter_mut().enumerate() {
        let parts = pieces.clone().map(|piece| f64::from(values[piece * stride + column]));
        *slot = match reduce {
            Reduce::Sum => parts.sum(),
            Reduce::Mean => parts.sum::<f64>() / degree as f64,
            _ if parts.clone().any(f64::is_nan) => f64::NAN,
            Reduce::Max => parts.fold(f64::NEG_INFINITY, f64::max),
            Reduce::Min => parts.fold(f64::INFINITY, f64::min),
        } as f32;
    }
}
