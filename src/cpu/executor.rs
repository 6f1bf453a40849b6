//! Plans a bound program once, and then runs it without allocating.

use std::sync::Arc;

use fearless_simd::Level;

use super::attention::{self, Attention};
use super::edges::{self, Sddmm};
use super::epilogue::Epilogue;
use super::gather::Traversal;
use super::gemm::Gemm;
use super::parts::{Parts, blocks};
use super::row_norm;
use super::spmm::Spmm;
use crate::error::{Result, error};
use crate::ir::{Op, Value};
use crate::matrix::{LINE, Matrix};
use crate::passes::Bound;

/// Applies the epilogue to a block of output that begins at the given element.
pub type Finish<'a> = dyn Fn(usize, &mut [f32]) + Sync + 'a;

/// Every value's matrix.
pub struct Store {
    places: Vec<Place>,
    buffers: Vec<Matrix>,
}

enum Place {
    Host(Arc<Matrix>),
    Buffer(usize),
}

impl Store {
    #[inline]
    pub fn get(&self, value: Value) -> &Matrix {
        match &self.places[value.0] {
            Place::Host(matrix) => matrix,
            Place::Buffer(index) => &self.buffers[*index],
        }
    }
}

enum Sharing {
    Rows(Parts),
    /// With room for the partial results of long rows.
    Edges(Traversal, Matrix),
}

struct Step {
    value: Value,
    buffer: usize,
    sharing: Sharing,
    epilogue: Epilogue,
}

pub struct Executor {
    bound: Bound,
    level: Level,
    steps: Vec<Step>,
    store: Store,
    /// Stands in the store for the buffer that a step is writing.
    placeholder: Matrix,
}

impl Executor {
    pub fn new(bound: Bound, level: Level) -> Result<Self> {
        let last_uses = bound.last_uses();
        let (mut store, mut steps) = (Store { places: Vec::new(), buffers: Vec::new() }, Vec::new());
        let mut busy_until: Vec<usize> = Vec::new();
        for (value, node) in bound.program.values() {
            if let Some(matrix) = bound.leaf(value) {
                store.places.push(Place::Host(matrix.clone()));
                continue;
            }
            let shape = (bound.rows(value), node.width);
            let is_free =
                |(matrix, &until): (&Matrix, &usize)| until < value.0 && (matrix.rows(), matrix.width()) == shape;
            let buffer = store.buffers.iter().zip(&busy_until).position(is_free).unwrap_or(busy_until.len());
            if buffer == busy_until.len() {
                store.buffers.push(Matrix::zeros(shape.0, shape.1)?);
                busy_until.push(0);
            }
            busy_until[buffer] = last_uses[value.0];
            store.places.push(Place::Buffer(buffer));
            steps.push(Step {
                value,
                buffer,
                sharing: share(&bound, value)?,
                epilogue: Epilogue::compile(&bound, value)?,
            });
        }
        Ok(Self { bound, level, steps, store, placeholder: Matrix::zeros(0, 1)? })
    }

    pub fn run(&mut self) -> Result<()> {
        self.run_observed(&mut || ())
    }

    /// Calls `after_step` as each operation ends.
    pub fn run_observed(&mut self, after_step: &mut (dyn FnMut() + Send)) -> Result<()> {
        let is_parallel = |step: &Step| match &step.sharing {
            Sharing::Rows(parts) => parts.is_parallel(),
            Sharing::Edges(traversal, _) => traversal.is_parallel(),
        };
        // Entering the pool once keeps its threads awake from step to step.
        if self.steps.iter().any(is_parallel) {
            rayon::join(|| self.run_steps(after_step), || ()).0
        } else {
            self.run_steps(after_step)
        }
    }

    fn run_steps(&mut self, after_step: &mut dyn FnMut()) -> Result<()> {
        for step in &mut self.steps {
            std::mem::swap(&mut self.placeholder, &mut self.store.buffers[step.buffer]);
            let outcome = step.run(&self.bound, self.level, &self.store, &mut self.placeholder);
            std::mem::swap(&mut self.placeholder, &mut self.store.buffers[step.buffer]);
            outcome?;
            after_step();
        }
        Ok(())
    }

    pub fn output(&self) -> &Matrix {
        self.store.get(self.bound.program.output())
    }

    pub fn into_output(mut self) -> Arc<Matrix> {
        match &self.store.places[self.bound.program.output().0] {
            Place::Host(matrix) => matrix.clone(),
            Place::Buffer(index) => Arc::new(self.store.buffers.swap_remove(*index)),
        }
    }

    pub fn bound(&self) -> &Bound {
        &self.bound
    }

    pub fn steps(&self) -> usize {
        self.steps.len()
    }

    /// The memory of every value and index table that a run touches.
    pub fn bytes(&self) -> u64 {
        let hosted = self.bound.program.values().filter_map(|(value, _)| self.bound.leaf(value).map(Arc::as_ref));
        let floats: usize = hosted.chain(&self.store.buffers).map(|matrix| matrix.padded().len()).sum();
        let mut graphs: Vec<_> = self.steps.iter().filter_map(|step| self.bound.csr(step.value).ok()).collect();
        graphs.sort_by_key(|csr| Arc::as_ptr(csr));
        graphs.dedup_by_key(|csr| Arc::as_ptr(csr));
        4 * (floats + graphs.iter().map(|csr| csr.rows() + csr.edges()).sum::<usize>()) as u64
    }

    /// Fills every buffer with NaN, so that an element that is never written shows.
    pub fn poison(&mut self) {
        self.store.buffers.iter_mut().for_each(|matrix| matrix.padded_mut().fill(f32::NAN));
    }
}

fn share(bound: &Bound, value: Value) -> Result<Sharing> {
    let (program, rows) = (&bound.program, bound.rows(value));
    let (width, vectors) = (program[value].width, program[value].width.div_ceil(LINE));
    let traversal = |work, partial_width| {
        Traversal::new(bound.csr(value)?, work, partial_width)
            .map(|(traversal, partials)| Sharing::Edges(traversal, partials))
    };
    let evenly = |work: usize| Ok(Sharing::Rows(Parts::new(rows, |_| work)));
    match &program[value].op {
        Op::Spmm { .. } => traversal(2 + 2 * vectors, width),
        Op::Attention { source, .. } => {
            traversal(10 + 2 * vectors, attention::partial_width(width, program[*source].width))
        }
        Op::MatMul(a, _) => evenly(program[*a].width * vectors),
        Op::Sddmm { source, .. } => {
            bound.csr(value)?.targets();
            evenly(8 * width + 2 * program[*source].width.div_ceil(LINE))
        }
        Op::EdgeSoftmax { .. } => {
            let csr = bound.csr(value)?;
            Ok(Sharing::Rows(Parts::new(csr.rows(), |row| (csr.span(row).len() + 2) * 8 * width)))
        }
        Op::Normalize(..) => evenly(8 * width),
        _ => evenly(4 * vectors),
    }
}

impl Step {
    fn run(&mut self, bound: &Bound, level: Level, store: &Store, out: &mut Matrix) -> Result<()> {
        let (width, stride, epilogue) = (out.width(), out.stride(), &self.epilogue);
        let finish = |start: usize, block: &mut [f32]| epilogue.apply(level, store, start, block);
        let mut by_blocks = |parts: &Parts, fill: &(dyn Fn(std::ops::Range<usize>, &mut [f32]) + Sync)| {
            parts.run(out.padded_mut(), &|row| row * stride, &|rows, out| {
                for (rows, out) in blocks(rows, out, stride) {
                    fill(rows.clone(), out);
                    finish(rows.start * stride, out);
                }
            });
        };
        let copy = |x: Value, first: usize, out: &mut [f32]| {
            out.copy_from_slice(&store.get(x).padded()[first * stride..][..out.len()])
        };
        match (&bound.program[self.value].op, &mut self.sharing) {
            (&Op::Spmm { reduce, x, weights, .. }, Sharing::Edges(traversal, partials)) => {
                let spmm = Spmm {
                    csr: bound.csr(self.value)?,
                    reduce,
                    x: store.get(x),
                    weights: weights.map(|w| store.get(w)),
                };
                spmm.run(level, traversal, partials, out, &finish);
            }
            (&Op::Attention { x, source, target, slope, .. }, Sharing::Edges(traversal, partials)) => {
                let [x, source, target] = [x, source, target].map(|value| store.get(value));
                let attention = Attention { csr: bound.csr(self.value)?, x, source, target, slope: slope as f32 };
                attention.run(level, traversal, partials, out, &finish);
            }
            (&Op::MatMul(a, b), Sharing::Rows(parts)) => {
                let gemm = Gemm { a: store.get(a), b: store.get(b) };
                by_blocks(parts, &|rows, out| gemm.block(level, rows, out));
            }
            (&Op::Sddmm { function, source, target, .. }, Sharing::Rows(parts)) => {
                let sddmm = Sddmm {
                    csr: bound.csr(self.value)?,
                    function,
                    source: store.get(source),
                    target: store.get(target),
                };
                by_blocks(parts, &|edges, out| sddmm.block(level, edges, out, stride));
            }
            (&Op::EdgeSoftmax { scores, .. }, Sharing::Rows(parts)) => {
                let csr = bound.csr(self.value)?;
                parts.run(out.padded_mut(), &|row| csr.offsets()[row] as usize * stride, &|rows, out| {
                    edges::softmax(level, csr, store.get(scores), rows, out);
                });
            }
            (&Op::Normalize(kind, x), Sharing::Rows(parts)) => by_blocks(parts, &|rows, out| {
                copy(x, rows.start, out);
                row_norm::normalize(level, kind, out, width, stride);
            }),
            (&Op::Map(x, _), Sharing::Rows(parts)) => by_blocks(parts, &|rows, out| copy(x, rows.start, out)),
            _ => return Err(error!(Internal, "the CPU has no kernel for {}", self.value)),
        }
        Ok(())
    }
}
