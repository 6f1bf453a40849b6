//! Gathers a formula's term into a tile.

use std::ops::Range;

use super::gather::prefetch;
use crate::ir::{Term, Window};
use crate::matrix::{LINE, Matrix};

pub const ROWS_AHEAD: usize = 8;

pub struct Reader<'a> {
    pub term: &'a Term,
    pub matrix: &'a Matrix,
    pub table: Option<&'a [u32]>,
    /// The formula's width.
    pub width: usize,
}

impl Reader<'_> {
    /// The offset of the operand's row that the formula's `row` reads.
    #[inline(always)]
    pub fn start(&self, row: usize) -> usize {
        let own = if self.term.index.is_some() { 0 } else { row };
        self.table.map_or(own, |table| table[row] as usize) * self.matrix.stride() + self.term.window.first
    }

    #[inline(always)]
    pub fn read(&self, first_row: usize, columns: &Range<usize>, out: &mut [f32]) {
        let Window { at, count, repeat, .. } = self.term.window;
        if count == self.width && (repeat == 1 || repeat >= count) {
            return match columns.len() {
                1 => self.copy::<1>(first_row, columns, out),
                2 => self.copy::<2>(first_row, columns, out),
                4 => self.copy::<4>(first_row, columns, out),
                8 => self.copy::<8>(first_row, columns, out),
                _ => self.copy::<LINE>(first_row, columns, out),
            };
        }
        out.fill(0.0);
        let (first, end) = (at.max(columns.start), (at + count).min(columns.end));
        if first >= end {
            return;
        }
        let (first_read, first_run) = ((first - at) / repeat, repeat - (first - at) % repeat);
        for (row, out) in (first_row..).zip(out.chunks_exact_mut(columns.len())) {
            let values = &self.matrix.padded()[self.start(row) + first_read..];
            let out = &mut out[first - columns.start..end - columns.start];
            if repeat == 1 {
                out.copy_from_slice(&values[..end - first]);
            } else {
                let (head, rest) = out.split_at_mut(first_run.min(end - first));
                head.fill(values[0]);
                rest.chunks_mut(repeat).zip(&values[1..]).for_each(|(run, &value)| run.fill(value));
            }
        }
    }

    /// Copies whole runs of `N` columns, either from the operand's row or by broadcasting its one number.
    ///
    /// What lies past the operand's columns lands in the padding.
    #[inline(always)]
    fn copy<const N: usize>(&self, first_row: usize, columns: &Range<usize>, out: &mut [f32]) {
        let (values, stride, first) = (self.matrix.padded(), self.matrix.stride(), self.term.window.first);
        if self.term.window.repeat > 1 {
            for (row, out) in (first_row..).zip(out.chunks_exact_mut(columns.len())) {
                out.as_chunks_mut().0.fill([values[self.start(row)]; N]);
            }
            return;
        }
        // These loads are so close together that the processor overlaps them without prefetching.
        if let (Some(table), true) = (self.table, columns.len() == N) {
            let values = &values[first + columns.start..];
            for (run, &row) in out.as_chunks_mut::<N>().0.iter_mut().zip(&table[first_row..]) {
                run.copy_from_slice(&values[row as usize * stride..][..N]);
            }
            return;
        }
        if self.term.index.is_none() && stride == columns.len() && first == 0 && columns.start == 0 {
            return out.copy_from_slice(&values[first_row * stride..][..out.len()]);
        }
        for (row, out) in (first_row..).zip(out.chunks_exact_mut(columns.len())) {
            let coming = self.table.and_then(|table| table.get(row + ROWS_AHEAD));
            let (start, coming) = (self.start(row), coming.map(|&coming| coming as usize * stride));
            for (run, column) in out.as_chunks_mut::<N>().0.iter_mut().zip(columns.clone().step_by(N)) {
                coming.inspect(|coming| prefetch(values, coming + first + column));
                run.copy_from_slice(&values[start + column..][..N]);
            }
        }
    }
}
