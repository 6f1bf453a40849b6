//! Evaluates a formula a tile at a time: each term is gathered into the first-level cache, and the epilogue's
//! instructions then run over them.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::epilogue::{CHUNK, Epilogue, TEMPORARIES};
use super::gather::{Spans, prefetch};
use super::term::{ROWS_AHEAD, Reader};
use super::values::Store;
use crate::ir::{Binary, Expr, Formula, Reduce, Sink, Term, Value, Window};
use crate::matrix::{LINE, stride_for};
use crate::passes::{Bound, MAX_TERMS};

pub struct Evaluator<'a> {
    pub formula: &'a Formula,
    pub instructions: &'a Epilogue,
    pub bound: &'a Bound,
    pub value: Value,
    pub store: &'a Store,
    pub level: Level,
    /// Set if the message is a weighted row. `formula` then computes only the weights.
    pub weighted: Option<&'a Weighted>,
}

/// A message that is a gathered row times a weight for each head. The weight is computed once per head.
pub struct Weighted {
    /// The formula of the weights. Its terms keep their positions in the whole message's formula.
    pub formula: Formula,
    /// The term that gathers the row.
    row: usize,
}

impl Weighted {
    pub fn of(whole: &Formula) -> Option<Self> {
        let (Expr::Binary(Binary::Mul, weight, row), Sink::Scatter(_, Reduce::Sum)) = (&whole.expr, &whole.sink) else {
            return None;
        };
        let Expr::Operand(row) = **row else { return None };
        let repeat = whole.terms.get(usize::from(row == 0))?.window.repeat;
        let fits = |(at, term): (usize, &Term)| {
            term.window
                == Window {
                    first: term.window.first,
                    repeat: if at == row { 1 } else { repeat },
                    ..Window::whole(whole.width)
                }
        };
        let width = whole.width / repeat;
        let narrowed =
            |term: &Term| Term { window: Window { first: term.window.first, ..Window::whole(width) }, ..term.clone() };
        (repeat > 1 && width <= CHUNK && weight.uses(row) == 0 && whole.terms.iter().enumerate().all(fits)).then(|| {
            Self {
                formula: Formula {
                    expr: (**weight).clone(),
                    terms: whole.terms.iter().map(narrowed).collect(),
                    width,
                    sink: Sink::Store,
                },
                row,
            }
        })
    }
}

#[repr(align(64))]
pub struct Tile {
    values: [f32; CHUNK],
    temporaries: [[f32; CHUNK]; MAX_TERMS + TEMPORARIES],
}

impl Tile {
    pub fn new() -> Self {
        Self { values: [0.0; CHUNK], temporaries: [[0.0; CHUNK]; MAX_TERMS + TEMPORARIES] }
    }
}

impl Evaluator<'_> {
    /// The runs of columns that fit a tile, padding included.
    fn strips(&self) -> impl Iterator<Item = Range<usize>> {
        let stride = stride_for(self.formula.width);
        (0..stride).step_by(CHUNK).map(move |first| first..stride.min(first + CHUNK))
    }

    #[inline(always)]
    fn reader<'a>(&'a self, at: usize, term: &'a Term) -> Reader<'a> {
        let table = self.bound.table(self.value, at).map(|table| table.as_slice());
        Reader { term, matrix: self.store.get(term.value), table, width: self.formula.width }
    }

    /// Fills `tile` with as many of `rows` as fit, and returns the rows that it holds.
    fn evaluate(&self, rows: Range<usize>, columns: &Range<usize>, tile: &mut Tile) -> Range<usize> {
        let rows = rows.start..rows.end.min(rows.start + CHUNK / columns.len());
        self.fill(rows.start, columns, &mut tile.values[..rows.len() * columns.len()], &mut tile.temporaries);
        rows
    }

    /// `out` is at most a chunk.
    fn fill(&self, first_row: usize, columns: &Range<usize>, out: &mut [f32], temporaries: &mut [[f32; CHUNK]]) {
        dispatch!(self.level, _simd => {
            for (at, (term, temporary)) in self.formula.terms.iter().zip(&mut *temporaries).enumerate() {
                if self.instructions.gathered[at] && Some(at) != self.weighted.map(|weighted| weighted.row) {
                    self.reader(at, term).read(first_row, columns, &mut temporary[..out.len()]);
                }
            }
        });
        self.instructions.run(self.level, self.store, first_row * columns.len(), out, temporaries);
    }

    /// Calls `take` with each tile's rows, columns and values.
    fn each_tile(
        &self,
        rows: Range<usize>,
        tile: &mut Tile,
        mut take: impl FnMut(Range<usize>, &Range<usize>, &[f32]),
    ) {
        for columns in self.strips() {
            let mut next = rows.start;
            while next < rows.end {
                let done = self.evaluate(next..rows.end, &columns, tile);
                next = done.end;
                take(
                    done.start - rows.start..done.end - rows.start,
                    &columns,
                    &tile.values[..done.len() * columns.len()],
                );
            }
        }
    }

    pub fn store(&self, rows: Range<usize>, out: &mut [f32]) {
        let stride = stride_for(self.formula.width);
        if stride <= CHUNK {
            let (height, tile) = (CHUNK / stride, &mut Tile::new());
            for (first, out) in rows.step_by(height).zip(out.chunks_mut(height * stride)) {
                self.fill(first, &(0..stride), out, &mut tile.temporaries);
            }
            return;
        }
        self.each_tile(rows, &mut Tile::new(), |rows, columns, values| {
            for (row, values) in rows.zip(values.chunks_exact(columns.len())) {
                out[row * stride..][columns.clone()].copy_from_slice(values);
            }
        });
    }

    pub fn fold(&self, reduce: Reduce, heads: usize, rows: Range<usize>, out: &mut [f32]) {
        let (stride, run) = (stride_for(heads), self.formula.width / heads);
        out.fill(identity_of(reduce));
        self.each_tile(rows, &mut Tile::new(), |rows, columns, values| {
            dispatch!(self.level, _simd => {
                let touched = columns.start / run..columns.end.div_ceil(run).min(heads);
                for (row, values) in rows.zip(values.chunks_exact(columns.len())) {
                    for head in touched.clone() {
                        let (first, end) = ((head * run).max(columns.start), ((head + 1) * run).min(columns.end));
                        let (total, values) = (&mut out[row * stride + head], &values[first - columns.start..end - columns.start]);
                        *total = match reduce {
                            Reduce::Max => folded(*total, values, larger),
                            Reduce::Min => folded(*total, values, smaller),
                            _ => *total + folded(0.0, values, |a, b| a + b),
                        };
                    }
                }
            });
        });
        if reduce == Reduce::Mean {
            out.iter_mut().for_each(|total| *total /= run as f32);
        }
    }

    /// As [`Self::scatter`] for a [`Weighted`] sum of rows that are `width` wide.
    pub fn weighted_sum(&self, width: usize, spans: Spans, rows: Range<usize>, out: &mut [f32], tile: &mut Tile) {
        dispatch!(self.level, _simd => match width / self.formula.width {
            head if head.is_multiple_of(16) => self.weighted_sum_runs::<16>(width, spans, rows, out, tile),
            head if head.is_multiple_of(8) => self.weighted_sum_runs::<8>(width, spans, rows, out, tile),
            head if head.is_multiple_of(4) => self.weighted_sum_runs::<4>(width, spans, rows, out, tile),
            _ => self.weighted_sum_runs::<1>(width, spans, rows, out, tile),
        });
    }

    #[inline(always)]
    fn weighted_sum_runs<const N: usize>(
        &self,
        width: usize,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        tile: &mut Tile,
    ) {
        let Some(&Weighted { row: term, .. }) = self.weighted else { return };
        let (reader, heads) = (self.reader(term, &self.formula.terms[term]), self.formula.width);
        let (x, runs, columns, mut held) = (reader.matrix.padded(), width / heads / N, 0..stride_for(heads), 0..0);
        let last_edge = rows.clone().map(|row| spans.get(row).1.end).max().unwrap_or(0);
        for (row, out) in rows.zip(out.chunks_exact_mut(stride_for(width))) {
            out.fill(0.0);
            let out = out[..width].as_chunks_mut::<N>().0;
            for edge in spans.get(row).1 {
                if !held.contains(&edge) {
                    held = self.evaluate(edge..last_edge, &columns, tile);
                }
                if edge + ROWS_AHEAD < last_edge {
                    let coming = reader.start(edge + ROWS_AHEAD);
                    (0..width.min(4 * LINE)).step_by(LINE).for_each(|column| prefetch(x, coming + column));
                }
                let values = x[reader.start(edge)..][..width].as_chunks::<N>().0;
                for (head, &weight) in tile.values[(edge - held.start) * columns.len()..][..heads].iter().enumerate() {
                    for run in head * runs..(head + 1) * runs {
                        let (totals, values) = (out[run], values[run]);
                        out[run] = std::array::from_fn(|lane| totals[lane] + weight * values[lane]);
                    }
                }
            }
        }
    }

    /// Reduces each span's messages into a row of `out`. A tile runs on across spans, so short ones cost no more.
    pub fn scatter(&self, reduce: Reduce, spans: Spans, rows: Range<usize>, out: &mut [f32], tile: &mut Tile) {
        dispatch!(self.level, _simd => match stride_for(self.formula.width) {
            1 => self.scatter_runs::<1>(reduce, spans, rows, out, tile),
            2 => self.scatter_runs::<2>(reduce, spans, rows, out, tile),
            4 => self.scatter_runs::<4>(reduce, spans, rows, out, tile),
            8 => self.scatter_runs::<8>(reduce, spans, rows, out, tile),
            _ => self.scatter_runs::<LINE>(reduce, spans, rows, out, tile),
        });
    }

    #[inline(always)]
    fn scatter_runs<const N: usize>(
        &self,
        reduce: Reduce,
        spans: Spans,
        rows: Range<usize>,
        out: &mut [f32],
        tile: &mut Tile,
    ) {
        let stride = stride_for(self.formula.width);
        let last_edge = rows.clone().map(|row| spans.get(row).1.end).max().unwrap_or(0);
        for columns in self.strips() {
            let mut held = 0..0;
            for (row, out) in rows.clone().zip(out.chunks_exact_mut(stride)) {
                let (edges, out) = (spans.get(row).1, out[columns.clone()].as_chunks_mut::<N>().0);
                out.fill([if edges.is_empty() { 0.0 } else { identity_of(reduce) }; N]);
                let mut next = edges.start;
                while next < edges.end {
                    if !held.contains(&next) {
                        held = self.evaluate(next..last_edge, &columns, tile);
                    }
                    let end = edges.end.min(held.end);
                    let messages =
                        &tile.values.as_chunks().0[(next - held.start) * out.len()..][..(end - next) * out.len()];
                    match reduce {
                        Reduce::Max => reduce_into(out, messages, larger),
                        Reduce::Min => reduce_into(out, messages, smaller),
                        _ => reduce_into(out, messages, |a, b| a + b),
                    }
                    next = end;
                }
                if reduce == Reduce::Mean && matches!(spans, Spans::Rows(_)) {
                    out.as_flattened_mut().iter_mut().for_each(|total| *total /= edges.len().max(1) as f32);
                }
            }
        }
    }
}

/// Reduces the rows of `messages` into `row`. Each run of `N` columns stays in a register meanwhile.
#[inline(always)]
fn reduce_into<const N: usize>(row: &mut [[f32; N]], messages: &[[f32; N]], join: impl Fn(f32, f32) -> f32) {
    let runs = row.len();
    for (mut at, run) in row.iter_mut().enumerate() {
        let mut totals = *run;
        while let Some(message) = messages.get(at) {
            for lane in 0..N {
                totals[lane] = join(totals[lane], message[lane]);
            }
            at += runs;
        }
        *run = totals;
    }
}

fn identity_of(reduce: Reduce) -> f32 {
    match reduce {
        Reduce::Max => f32::NEG_INFINITY,
        Reduce::Min => f32::INFINITY,
        _ => 0.0,
    }
}

#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a < b || b.is_nan() { b } else { a }
}

#[inline(always)]
fn smaller(a: f32, b: f32) -> f32 {
    if a > b || b.is_nan() { b } else { a }
}

/// Folds `values` in eight independent chains, so that the loop vectorises. Each chain begins at `start`.
#[inline(always)]
fn folded(start: f32, values: &[f32], join: impl Fn(f32, f32) -> f32) -> f32 {
    let ((eights, rest), mut chains) = (values.as_chunks::<8>(), [start; 8]);
    for eight in eights {
        for lane in 0..8 {
            chains[lane] = join(chains[lane], eight[lane]);
        }
    }
    let fours: [f32; 4] = std::array::from_fn(|lane| join(chains[lane], chains[lane + 4]));
    rest.iter().copied().fold(join(join(fours[0], fours[2]), join(fours[1], fours[3])), &join)
}
