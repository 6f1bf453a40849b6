//! One operation: how its work is shared among threads, and which kernel does it.

use std::ops::Range;

use fearless_simd::Level;

use super::all_pairs::AllPairs;
use super::arrange::Moves;
use super::attention::{self, Attention};
use super::attention_sums::{Scratch, Sums};
use super::contract::Contract;
use super::edges::{self, Sddmm};
use super::epilogue::Epilogue;
use super::formula::{Evaluator, Tile, Weighted};
use super::gather::{Reduction, Spans, Traversal};
use super::gemm::{self, Gemm};
use super::max_k::{self, MaxkGather, MaxkSpmm};
use super::outer::{Outer, Pieces};
use super::parts::{Parts, blocks};
use super::spmm::Spmm;
use super::values::Store;
use super::{knn, row_norm, sparse_rows};
use crate::error::{Result, error};
use crate::ir::{Adjacency, Formula, Op, Reduce, Sink, SparseTopK, Value};
use crate::matrix::{LINE, Matrix, RowsMut};
use crate::passes::{Bound, Move};

/// The pairs that a row is taken to have, in sharing the work. Its span is known only when it runs.
const SOME_PAIRS: usize = 64;

enum WorkSplit {
    Rows(Parts),
    /// A traversal, and a matrix for the partial results of long rows.
    Edges(Traversal, Matrix),
    Matrices(Pieces),
    /// Rearranges weights, which are small, on one thread.
    Moves(Moves),
}

pub struct Step {
    pub value: Value,
    pub buffer: usize,
    /// The output that it computes, if no operation reads that, so that it may be written to the caller's array.
    pub output: Option<usize>,
    split: WorkSplit,
    epilogue: Epilogue,
    /// Empty unless the operation is a formula.
    formula: Epilogue,
    weighted: Option<Weighted>,
    /// Whether it is a product whose left factor is mostly zero.
    is_sparse: bool,
}

fn share(bound: &Bound, value: Value) -> Result<WorkSplit> {
    let (program, rows) = (&bound.program, bound.rows(value));
    let (width, vectors) = (program[value].width, program[value].width.div_ceil(LINE));
    let traversal = |work, partial_width| {
        Traversal::new(bound.csr(value)?, work, partial_width)
            .map(|(traversal, partials)| WorkSplit::Edges(traversal, partials))
    };
    let evenly = |work: usize| Ok(WorkSplit::Rows(Parts::even(rows, work)));
    match &program[value].op {
        Op::Spmm { .. } => traversal(4 + 4 * vectors, width),
        Op::MaxkSpmm { k, .. } => traversal(4 + 2 * k, width),
        Op::Attention { source, .. } => {
            traversal(10 + 2 * vectors, attention::partial_width(width, program[*source].width))
        }
        Op::Contract { shape, .. } => traversal(8 + 2 * shape.depth * vectors, width),
        Op::AttentionSums { .. } => traversal(10 + 2 * vectors, width),
        Op::Formula(formula) => {
            let (terms, size) = (formula.terms.len(), formula.expr.count(&|_| true));
            let work = 16 * terms + (8 * terms + 4 * size) * formula.width.div_ceil(LINE);
            if let Sink::Scatter(..) = formula.sink { traversal(work, width) } else { evenly(work) }
        }
        Op::SegmentOuter { x, blocks, .. } => {
            Pieces::new(bound.csr(value)?, (program[*x].width / blocks).next_multiple_of(4), width)
                .map(WorkSplit::Matrices)
        }
        Op::Arrange(order, x) => Ok(WorkSplit::Moves(Moves::new(order, program[*x].width, width))),
        Op::MaxkGather { k, .. } => {
            let csr = bound.csr(value)?;
            Ok(WorkSplit::Rows(Parts::new(rows, |row| (csr.span(row).len() + 2) * 2 * k)))
        }
        Op::MatMul(a, _) => evenly(program[*a].width * vectors),
        Op::SegmentMatMul { x, blocks, .. } => {
            bound.csr(value)?.targets();
            evenly(program[*x].width / blocks * vectors)
        }
        Op::Sddmm { source, .. } => {
            bound.csr(value)?.targets();
            evenly(8 * width + 2 * program[*source].width.div_ceil(LINE))
        }
        Op::EdgeSoftmax { .. } => {
            let csr = bound.csr(value)?;
            Ok(WorkSplit::Rows(Parts::new(csr.rows(), |row| (csr.span(row).len() + 2) * 8 * width)))
        }
        Op::AllPairs { shape, far, .. } => evenly(bound.rows(*far).min(SOME_PAIRS) * shape.width.div_ceil(8)),
        Op::Normalize(_, x) | Op::TopK(_, x) => evenly(8 * program[*x].width),
        Op::Map(_, map) => evenly((8 + 4 * map.expr.count(&|_| true)) * vectors),
        Op::Take(_) | Op::Stack(_) | Op::Search(..) | Op::Transfer(_) => evenly(0),
        // The host supplies leaves, and passes have replaced the rest by formulas and by MaxK's kernels.
        op @ (Op::Leaf(_)
        | Op::Gather(..)
        | Op::Scatter { .. }
        | Op::Slice(..)
        | Op::Spread(_)
        | Op::Fold(..)
        | Op::Concat(_)
        | Op::MaxK(..)
        | Op::Masked { .. }) => Err(error!(Internal, "the CPU has no kernel for `{}`", op.describe().name)),
    }
}

impl Step {
    pub fn new(bound: &Bound, value: Value, buffer: usize) -> Result<Self> {
        let whole = if let Op::Formula(formula) = &bound.program[value].op { Some(formula) } else { None };
        let weighted = whole.and_then(Weighted::of);
        let evaluated = weighted.as_ref().map(|weighted| &weighted.formula).or(whole);
        let formula =
            evaluated.map(|formula| Epilogue::of_formula(bound, value, formula)).transpose()?.unwrap_or_default();
        let node = &bound.program[value];
        let left = if let Op::MatMul(x, _) | Op::SegmentOuter { x, blocks: 1, .. } = node.op { Some(x) } else { None };
        Ok(Self {
            is_sparse: left.is_some_and(|x| sparse_rows::are_sparse(&bound.program, x, node.width)),
            value,
            buffer,
            output: None,
            split: share(bound, value)?,
            epilogue: Epilogue::compile(bound, value)?,
            formula,
            weighted,
        })
    }

    pub fn follow(&mut self, bound: &Bound) -> Result<()> {
        match self.split {
            WorkSplit::Moves(_) => Ok(()),
            _ => share(bound, self.value).map(|split| self.split = split),
        }
    }

    /// The parts that its work is cut into.
    pub fn parts(&self) -> usize {
        match &self.split {
            WorkSplit::Rows(parts) | WorkSplit::Matrices(Pieces { parts, .. }) => parts.count(),
            WorkSplit::Edges(traversal, _) => traversal.rows.count().max(traversal.piece_parts.count()),
            WorkSplit::Moves(_) => 1,
        }
    }

    pub fn run(&mut self, bound: &mut Bound, level: Level, store: &Store, out: &mut RowsMut) -> Result<()> {
        let (Op::Search(Adjacency::Found(search), points), Some(clouds)) =
            (&bound.program[self.value].op, bound.workload(self.value))
        else {
            return self.compute(bound, level, store, out);
        };
        let sources = knn::search(level, search, store.get(*points), clouds, bound.csr(self.value)?, out)?;
        bound.fill(self.value, sources)
    }

    fn compute(&mut self, bound: &Bound, level: Level, store: &Store, out: &mut RowsMut) -> Result<()> {
        self.epilogue.refresh(store);
        self.formula.refresh(store);
        let (value, width, stride, epilogue) = (self.value, out.width, out.stride, &self.epilogue);
        let finish = |start: usize, block: &mut [f32]| epilogue.apply(level, store, start, block);
        let mut by_blocks = |parts: &Parts, fill: &(dyn Fn(Range<usize>, &mut [f32]) + Sync)| {
            parts.run(out.values, &|row| row * stride, &|rows, out| {
                for (rows, out) in blocks(rows, out, stride) {
                    fill(rows.clone(), out);
                    finish(rows.start * stride, out);
                }
            });
        };
        let copy = |x: Value, first: usize, out: &mut [f32]| {
            out.copy_from_slice(&store.get(x).padded()[first * stride..][..out.len()])
        };
        let (instructions, weighted) = (&self.formula, self.weighted.as_ref());
        let evaluator = |whole| Evaluator {
            formula: weighted.map_or(whole, |own| &own.formula),
            instructions,
            bound,
            value,
            store,
            level,
            weighted,
        };
        match (&bound.program[value].op, &mut self.split) {
            (&Op::Spmm { reduce, x, weights, .. }, WorkSplit::Edges(traversal, partials)) => {
                let csr = &**bound.csr(value)?;
                let spmm = Spmm { csr, reduce, x: store.get(x), weights: weights.map(|w| store.get(w)) };
                traversal.reduce(
                    Reduction { csr, reduce, partials },
                    out,
                    &finish,
                    || (),
                    |spans, rows, out, ()| {
                        spmm.block(level, spans, rows, out);
                    },
                );
            }
            (&Op::MaxkSpmm { reduce, k, x, weights, .. }, WorkSplit::Edges(traversal, partials)) => {
                let (csr, kept) = (&**bound.csr(value)?, SparseTopK { k, width });
                let spmm = MaxkSpmm { csr, reduce, kept, x: store.get(x), weights: weights.map(|w| store.get(w)) };
                traversal.reduce(
                    Reduction { csr, reduce, partials },
                    out,
                    &finish,
                    || (),
                    |spans, rows, out, ()| {
                        spmm.block(spans, rows, out);
                    },
                );
            }
            (&Op::Attention { x, source, target, slope, .. }, WorkSplit::Edges(traversal, partials)) => {
                let [x, source, target] = [x, source, target].map(|value| store.get(value));
                let attention = Attention { csr: bound.csr(value)?, x, source, target, slope: slope as f32 };
                attention.run(level, traversal, partials, out, &finish);
            }
            (&Op::Contract { shape, near, far, .. }, WorkSplit::Edges(traversal, partials)) => {
                let (csr, reduce) = (&**bound.csr(value)?, Reduce::Sum);
                let products = Contract { csr, shape, near: store.get(near), far: store.get(far) };
                let block = |spans: Spans, rows, out: &mut [f32], (): &mut ()| products.block(level, spans, rows, out);
                traversal.reduce(Reduction { csr, reduce, partials }, out, &finish, || (), block);
            }
            (&Op::AttentionSums { x, far, own, form, .. }, WorkSplit::Edges(traversal, partials)) => {
                let (csr, [x, far, own]) = (&**bound.csr(value)?, [x, far, own].map(|value| store.get(value)));
                let (sums, reduction) =
                    (Sums { csr, form, x, far, own }, Reduction { csr, reduce: Reduce::Sum, partials });
                traversal.reduce(reduction, out, &finish, Scratch::new, |spans, rows, out, scratch| {
                    sums.block(level, spans, rows, out, scratch);
                });
            }
            (
                Op::Formula(formula @ Formula { sink: Sink::Scatter(_, reduce), .. }),
                WorkSplit::Edges(traversal, partials),
            ) => {
                let (csr, evaluator) = (&**bound.csr(value)?, evaluator(formula));
                traversal.reduce(
                    Reduction { csr, reduce: *reduce, partials },
                    out,
                    &finish,
                    Tile::new,
                    |spans, rows, out, tile| match weighted {
                        Some(_) => evaluator.weighted_sum(width, spans, rows, out, tile),
                        None => evaluator.scatter(*reduce, spans, rows, out, tile),
                    },
                );
            }
            (Op::Formula(formula), WorkSplit::Rows(parts)) => {
                parts.run(out.values, &|row| row * stride, &|rows, out| match formula.sink {
                    Sink::Fold(reduce) => evaluator(formula).fold(reduce, width, rows, out),
                    _ => evaluator(formula).store(rows, out),
                });
            }
            (&Op::MatMul(a, b), WorkSplit::Rows(parts)) if self.is_sparse => {
                by_blocks(parts, &|rows, out| sparse_rows::product(level, store.get(a), store.get(b), rows, out));
            }
            (&Op::MatMul(a, b), WorkSplit::Rows(parts)) => {
                let gemm = Gemm::new(store.get(a), store.get(b));
                by_blocks(parts, &|rows, out| gemm.block(level, rows, out));
            }
            (&Op::SegmentMatMul { x, weights, blocks, .. }, WorkSplit::Rows(parts)) => {
                let (csr, x, weights) = (bound.csr(value)?, store.get(x), store.get(weights));
                by_blocks(parts, &|edges, out| gemm::segments(level, csr, x, weights, blocks, edges, out));
            }
            (&Op::Sddmm { function, source, target, .. }, WorkSplit::Rows(parts)) => {
                let (source, target) = (store.get(source), store.get(target));
                let sddmm = Sddmm { csr: bound.csr(value)?, function, source, target };
                by_blocks(parts, &|edges, out| sddmm.block(level, edges, out, stride));
            }
            (&Op::EdgeSoftmax { scores, .. }, WorkSplit::Rows(parts)) => {
                let csr = bound.csr(value)?;
                parts.run(out.values, &|row| csr.offsets()[row] as usize * stride, &|rows, out| {
                    edges::softmax(level, csr, store.get(scores), rows, out);
                });
            }
            (&Op::Normalize(kind, x), WorkSplit::Rows(parts)) => by_blocks(parts, &|rows, out| {
                copy(x, rows.start, out);
                row_norm::normalize(level, kind, out, width, stride);
            }),
            (&Op::AllPairs { shape, own, far, spans, .. }, WorkSplit::Rows(parts)) => {
                let [own, far, spans] = [own, far, spans].map(|value| store.get(value));
                let pairs = AllPairs { shape, own, far, spans };
                parts.run(out.values, &|row| row * stride, &|rows, out| pairs.block(level, rows, out, stride));
            }
            (&Op::TopK(k, x), WorkSplit::Rows(parts)) => {
                let kept = SparseTopK { k, width: store.get(x).width() };
                by_blocks(parts, &|rows, out| max_k::top_k(level, kept, store.get(x), rows, out));
            }
            (&Op::Map(x, _), WorkSplit::Rows(parts)) => by_blocks(parts, &|rows, out| copy(x, rows.start, out)),
            (&Op::SegmentOuter { x, edges, blocks, .. }, WorkSplit::Matrices(pieces)) => {
                Outer {
                    csr: bound.csr(value)?,
                    x: store.get(x),
                    edges: store.get(edges),
                    blocks,
                    is_sparse: self.is_sparse,
                }
                .run(level, pieces, out);
            }
            (&Op::MaxkGather { k, kept, x, weights, .. }, WorkSplit::Rows(parts)) => {
                let (kept, x, weights) = (store.get(kept), store.get(x), weights.map(|weights| store.get(weights)));
                let gather =
                    MaxkGather { csr: bound.csr(value)?, layout: SparseTopK { k, width: x.width() }, kept, x, weights };
                by_blocks(parts, &|rows, out| gather.block(rows, out));
            }
            (&Op::Arrange(_, x), WorkSplit::Moves(moves)) => moves.run(store.get(x), out),
            (Op::Take(parts), _) => {
                let moves = parts.iter().zip(bound.moves(value));
                for (&part, Move { from, to }) in moves.filter(|(part, _)| !store.is_in_place(**part, value)) {
                    let part = store.get(part);
                    from.iter().zip(to.iter()).for_each(|(from, to)| out.row_mut(to).copy_from_slice(part.row(from)));
                }
            }
            (Op::Stack(parts), _) => {
                let mut first = 0;
                for &part in parts {
                    copy(part, 0, &mut out.values[first * stride..][..bound.rows(part) * stride]);
                    first += bound.rows(part);
                }
            }
            _ => return Err(error!(Internal, "the CPU has no kernel for {value}")),
        }
        Ok(())
    }
}
