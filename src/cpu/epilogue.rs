//! Applies a pointwise expression in place, to a block of output that is still in the cache.
//!
//! The expression becomes a list of instructions, each one a vectorised loop over a chunk.

use fearless_simd::{Level, dispatch};

use super::math;
use super::values::Store;
use crate::error::{Result, error};
use crate::ir::{Binary, Expr, Formula, Index, Pointwise, Rows, Sink, Term, Unary, Value, Window, noise};
use crate::matrix::{Matrix, stride_for};
use crate::passes::{Bound, MAX_TERMS};

pub const CHUNK: usize = 512;
pub const TEMPORARIES: usize = 8;

enum Source {
    /// A matrix laid out like the output.
    Matrix(Value),
    /// A row or a number, repeated until a chunk may start anywhere in its first period.
    Repeated {
        values: Vec<f32>,
        period: usize,
        /// The row to copy in before each run, or `None` for a constant.
        of: Option<Value>,
    },
    Temporary(usize),
}

enum Instruction {
    Load(Source),
    Save(usize),
    Unary(Unary),
    /// The chunk is the left operand, or the right one if the flag is set.
    Binary(Binary, Source, bool),
}

#[derive(Default)]
pub struct Epilogue {
    instructions: Vec<Instruction>,
    temporaries: usize,
    /// For each term of a formula, whether it must be copied into its temporary. Others are read where they lie.
    pub gathered: Vec<bool>,
}

struct Compiler<'a> {
    bound: &'a Bound,
    /// The value that each operand is read from. The others are in the temporary of their own number.
    operands: Vec<Option<Value>>,
    /// The rows that the expression is evaluated for.
    rows: &'a Rows,
    epilogue: Epilogue,
}

impl Compiler<'_> {
    fn source(&self, expr: &Expr) -> Option<Source> {
        Some(match *expr {
            Expr::Constant(number) => Source::Repeated { values: vec![number as f32; CHUNK], period: 1, of: None },
            Expr::Operand(index) => {
                let Some(operand) = self.operands[index] else { return Some(Source::Temporary(index)) };
                let program = &self.bound.program;
                if program[operand].rows == *self.rows {
                    return Some(Source::Matrix(operand));
                }
                let (period, constant) = (stride_for(program[operand].width), program.constant_at(operand));
                let mut values = vec![0.0; period + CHUNK];
                constant.inspect(|row| repeat(row, &mut values));
                Source::Repeated { values, period, of: constant.is_none().then_some(operand) }
            }
            _ => return None,
        })
    }

    /// Leaves the expression's value in the chunk. Temporaries from `free` on may be overwritten.
    fn emit(&mut self, expr: &Expr, free: usize) {
        let instruction = match expr {
            Expr::Unary(function, x) => {
                self.emit(x, free);
                Instruction::Unary(*function)
            }
            Expr::Binary(operator, a, b) => {
                // The larger side goes first, so temporaries grow with the logarithm of the size.
                let swapped = b.count(&|_| true) > a.count(&|_| true);
                let (first, second) = if swapped { (b, a) } else { (a, b) };
                self.emit(first, free);
                match self.source(second) {
                    Some(source) => Instruction::Binary(*operator, source, swapped),
                    None => {
                        self.epilogue.instructions.push(Instruction::Save(free));
                        self.epilogue.temporaries = self.epilogue.temporaries.max(free + 1);
                        self.emit(second, free + 1);
                        Instruction::Binary(*operator, Source::Temporary(free), !swapped)
                    }
                }
            }
            _ => return self.epilogue.instructions.extend(self.source(expr).map(Instruction::Load)),
        };
        self.epilogue.instructions.push(instruction);
    }
}

impl Epilogue {
    pub fn compile(bound: &Bound, value: Value) -> Result<Self> {
        let Some(Pointwise { expr, operands }) = bound.program[value].pointwise() else { return Ok(Self::default()) };
        let operands = std::iter::once(None).chain(operands.iter().copied().map(Some)).collect();
        let mut compiler = Compiler { bound, operands, rows: &bound.program[value].rows, epilogue: Self::default() };
        compiler.emit(expr, 1);
        let mut epilogue = compiler.epilogue;
        // The chunk starts as operand 0, which needs saving only if a later instruction reads it.
        let starts_with_own = matches!(epilogue.instructions[0], Instruction::Load(Source::Temporary(0)));
        if starts_with_own {
            epilogue.instructions.remove(0);
        }
        if expr.uses(0) > usize::from(starts_with_own) {
            epilogue.instructions.insert(0, Instruction::Save(0));
            epilogue.temporaries = epilogue.temporaries.max(1);
        }
        if epilogue.temporaries > TEMPORARIES {
            return Err(error!(Internal, "the expression {expr} is too deep"));
        }
        Ok(epilogue)
    }

    /// Compiles a formula. Its terms that are [gathered](Self::gathered) will be in the first temporaries.
    pub fn of_formula(bound: &Bound, value: Value, formula: &Formula) -> Result<Self> {
        let program = &bound.program;
        let rows = if let Sink::Scatter(graph, _) = &formula.sink { &graph.edges() } else { &program[value].rows };
        let in_place = |term: &Term| {
            let has_rows = term.index.as_ref().map_or(program[term.value].rows == *rows, |index| {
                matches!(index, Index::All(_)) && program.is_row(term.value)
            });
            let has_columns = term.window == Window::whole(formula.width) && program[term.value].width == formula.width;
            // A wider formula is evaluated in strips of columns.
            (has_rows && has_columns && stride_for(formula.width) <= CHUNK).then_some(term.value)
        };
        let operands = Vec::from_iter(formula.terms.iter().map(in_place));
        let epilogue = Self { gathered: operands.iter().map(Option::is_none).collect(), ..Self::default() };
        let mut compiler = Compiler { bound, operands, rows, epilogue };
        compiler.emit(&formula.expr, formula.terms.len());
        if formula.terms.len() > MAX_TERMS || compiler.epilogue.temporaries > MAX_TERMS + TEMPORARIES {
            return Err(error!(Internal, "the formula {} is too large", formula.expr));
        }
        Ok(compiler.epilogue)
    }

    /// Copies the current values of the broadcast rows from `store`.
    pub fn refresh(&mut self, store: &Store) {
        for instruction in &mut self.instructions {
            if let Instruction::Load(source) | Instruction::Binary(_, source, _) = instruction
                && let Source::Repeated { values, of: Some(row), .. } = source
            {
                repeat(store.get(*row), values);
            }
        }
    }

    /// `block` is the part of the output that begins at element `start`.
    #[inline(never)]
    pub fn apply(&self, level: Level, store: &Store, start: usize, block: &mut [f32]) {
        if self.temporaries > 0 {
            let mut temporaries = [[0.0; CHUNK]; TEMPORARIES];
            self.run(level, store, start, block, &mut temporaries);
        } else if !self.instructions.is_empty() {
            self.run(level, store, start, block, &mut []);
        }
    }

    pub fn run(&self, level: Level, store: &Store, start: usize, block: &mut [f32], temporaries: &mut [[f32; CHUNK]]) {
        dispatch!(level, _simd => {
            for (chunk, start) in block.chunks_mut(CHUNK).zip((start..).step_by(CHUNK)) {
                for instruction in &self.instructions {
                    execute(instruction, store, start, chunk, temporaries);
                }
            }
        });
    }
}

fn repeat(row: &Matrix, values: &mut [f32]) {
    for period in values.chunks_mut(stride_for(row.width())) {
        period.iter_mut().zip(row.row(0)).for_each(|(slot, value)| *slot = *value);
    }
}

#[inline(always)]
fn read<'a>(source: &'a Source, store: &'a Store, start: usize, temporaries: &'a [[f32; CHUNK]]) -> &'a [f32] {
    match source {
        Source::Matrix(value) => &store.get(*value).padded()[start..],
        Source::Repeated { values, period, .. } => &values[start % period..],
        Source::Temporary(index) => &temporaries[*index],
    }
}

#[inline(always)]
fn execute(
    instruction: &Instruction,
    store: &Store,
    start: usize,
    chunk: &mut [f32],
    temporaries: &mut [[f32; CHUNK]],
) {
    match instruction {
        Instruction::Load(source) => chunk.copy_from_slice(&read(source, store, start, temporaries)[..chunk.len()]),
        Instruction::Save(index) => temporaries[*index][..chunk.len()].copy_from_slice(chunk),
        Instruction::Unary(function) => unary(*function, chunk),
        Instruction::Binary(operator, source, swapped) => {
            binary(*operator, *swapped, chunk, read(source, store, start, temporaries));
        }
    }
}

#[inline(always)]
fn unary(function: Unary, chunk: &mut [f32]) {
    macro_rules! each {
        ($x:ident => $result:expr) => {
            for slot in chunk {
                let $x = *slot;
                *slot = $result;
            }
        };
    }
    match function {
        Unary::Relu => each!(x => if x < 0.0 { 0.0 } else { x }),
        Unary::LeakyRelu(slope) => each!(x => if x < 0.0 { x * slope as f32 } else { x }),
        Unary::Elu(scale) => each!(x => if x < 0.0 { math::exp_m1(x) * scale as f32 } else { x }),
        Unary::Sigmoid => each!(x => math::sigmoid(x)),
        Unary::Tanh => each!(x => math::tanh(x)),
        Unary::Silu => each!(x => x * math::sigmoid(x)),
        Unary::Gelu => each!(x => math::gelu(x)),
        Unary::GeluTanh => each!(x => math::gelu_tanh(x)),
        Unary::Softplus(threshold) => each!(x => if x > threshold as f32 { x } else { math::softplus(x) }),
        Unary::Sqrt => each!(x => x.sqrt()),
        Unary::Square => each!(x => x * x),
        Unary::Abs => each!(x => x.abs()),
        Unary::Floor => each!(x => x.floor()),
        Unary::Exp => each!(x => math::exp_full_range(x)),
        Unary::Log => each!(x => x.ln()),
        Unary::Sin => each!(x => math::shifted_sine(x, 0.0)),
        Unary::Cos => each!(x => math::shifted_sine(x, 0.5)),
        Unary::Atan => each!(x => math::atan(x)),
        Unary::Erf => each!(x => math::erf(x)),
        Unary::IsInfinite => each!(x => x.is_infinite().into()),
        Unary::IsNan => each!(x => x.is_nan().into()),
        Unary::Detach => {}
    }
}

#[inline(always)]
fn binary(operator: Binary, swapped: bool, chunk: &mut [f32], other: &[f32]) {
    macro_rules! each {
        ($a:ident, $b:ident => $result:expr) => {
            for (slot, &$b) in chunk.iter_mut().zip(other) {
                let $a = *slot;
                *slot = $result;
            }
        };
    }
    match operator {
        Binary::Add => each!(a, b => a + b),
        Binary::Mul => each!(a, b => a * b),
        Binary::Sub if swapped => each!(a, b => b - a),
        Binary::Sub => each!(a, b => a - b),
        Binary::Div if swapped => each!(a, b => b / a),
        Binary::Div => each!(a, b => a / b),
        Binary::Max => each!(a, b => if a < b || b.is_nan() { b } else { a }),
        Binary::Min => each!(a, b => if a > b || b.is_nan() { b } else { a }),
        Binary::Less if swapped => each!(a, b => (b < a).into()),
        Binary::Less => each!(a, b => (a < b).into()),
        Binary::Equal => each!(a, b => (a == b).into()),
        Binary::Noise if swapped => each!(a, b => noise(b, a)),
        Binary::Noise => each!(a, b => noise(a, b)),
        Binary::Where if swapped => each!(a, b => if a == 0.0 { 0.0 } else { b }),
        Binary::Where => each!(a, b => if b == 0.0 { 0.0 } else { a }),
    }
}
