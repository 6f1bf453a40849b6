//! Dense matrices on a device, with the vector operations of iterative methods.

use ndarray::{Array2, ArrayView2, AsArray, Ix2};

use super::ON_ITS_OWN;
use super::kernels::{Call, Kernels, Kind};
use super::stored::{Stored, Values};
use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::gpu::Rows as BufferRows;
use crate::graph::{Graph, MAX_COLUMNS, check_size};
use crate::ir::{Expr, Program, Reduce, Rows, Unary, Value};
use crate::matrix::Matrix;
use crate::plan::Layout;

/// A sum of squares that is less than this may have lost terms to underflow.
const LEAST_EXACT_SQUARES: f64 = 1e-20;

/// A dense matrix on a device. Clones share their values until one of them is changed.
///
/// One that is larger than an adapter binds waits on the host, and is uploaded in tiles for each call.
#[derive(Clone)]
pub struct DenseMatrix {
    pub(super) stored: Stored,
    kernels: Kernels,
}

/// A norm of all of a matrix's values, taken as one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The sum of their magnitudes.
    L1,
    /// The square root of the sum of their squares.
    L2,
    /// The largest magnitude.
    Max,
}

fn operand(position: usize) -> Expr {
    Expr::Operand(position)
}

fn finite(total: f64) -> Result<f64> {
    total.is_finite().then_some(total).ok_or_else(|| error!(Numeric, "the result overflows f32: it is {total}"))
}

impl DenseMatrix {
    /// Copies finite values to the device.
    pub fn upload<'a>(device: &Device, values: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        Self::of_view(device, values.into())
    }

    fn of_view(device: &Device, values: ArrayView2<f32>) -> Result<Self> {
        let matrix = Matrix::from_view(values)?;
        ensure!(matrix.width() > 0, "expected at least one column, found none");
        matrix.check_finite()?;
        Stored::padded(device.local(ON_ITS_OWN)?, matrix).map(Self::of)
    }

    /// Creates a matrix of zeros on the device.
    pub fn zeros(device: &Device, rows: usize, columns: usize) -> Result<Self> {
        check_size(rows, 0)?;
        ensure!((1..=MAX_COLUMNS).contains(&columns), "expected from 1 to 2^24 columns, found {columns}");
        Stored::padded(device.local(ON_ITS_OWN)?, Matrix::zeros(rows, columns)?).map(Self::of)
    }

    pub(super) fn of(stored: Stored) -> Self {
        let rows = stored.layout.rows;
        Self { stored, kernels: Kernels::new(move || Graph::from_edges(rows, [])) }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.stored.layout.rows, self.stored.layout.width)
    }

    /// Copies the values to the host. It is an error if any has overflowed.
    pub fn download(&self) -> Result<Array2<f32>> {
        finite_values(&self.stored).map(|matrix| matrix.to_array())
    }

    /// Multiplies each value by `factor`.
    pub fn scale(&mut self, factor: f32) -> Result<()> {
        self.update(Kind::Scale, None, &[factor], operand(0) * operand(1))
    }

    /// Adds `factor` times `x`, which has the same shape.
    pub fn add_scaled(&mut self, factor: f32, x: &Self) -> Result<()> {
        self.scale_and_add(1.0, factor, x)
    }

    /// Replaces the matrix by `own` times itself, plus `factor` times `x`, which has the same shape.
    pub fn scale_and_add(&mut self, own: f32, factor: f32, x: &Self) -> Result<()> {
        self.update(Kind::ScaleAndAdd, Some(x), &[own, factor], operand(0) * operand(2) + operand(1) * operand(3))
    }

    /// Returns the sum of the products of its values with those of `other`, which has the same shape.
    pub fn dot(&self, other: &Self) -> Result<f64> {
        self.total(Kind::Dot, Some(other), &[], Reduce::Sum, operand(0) * operand(1)).and_then(finite)
    }

    /// Returns a norm of its values.
    pub fn norm(&self, norm: Norm) -> Result<f64> {
        let magnitudes = |reduce| self.total(Kind::Total(reduce), None, &[], reduce, operand(0).apply(Unary::Abs));
        match norm {
            Norm::L1 => magnitudes(Reduce::Sum).and_then(finite),
            Norm::Max => magnitudes(Reduce::Max).and_then(finite),
            Norm::L2 => {
                let scaled = |factor: f32| {
                    let square = (operand(0) * operand(1)) * (operand(0) * operand(1));
                    self.total(Kind::ScaledSquares, None, &[factor], Reduce::Sum, square)
                };
                let squares = scaled(1.0)?;
                if squares.is_finite() && squares >= LEAST_EXACT_SQUARES {
                    return Ok(squares.sqrt());
                }
                let factor = (1.0 / self.norm(Norm::Max)?).clamp(1e-37, 1e37) as f32;
                finite(scaled(factor)?.sqrt() / f64::from(factor))
            }
        }
    }

    fn arguments<'a>(&'a self, other: Option<&'a Self>) -> Result<Vec<(&'a Stored, Rows)>> {
        if let Some(other) = other {
            let ((rows, width), (found, columns)) = (self.shape(), other.shape());
            ensure!(self.shape() == other.shape(), "expected a {rows} × {width} matrix, found {found} × {columns}");
        }
        Ok([self].into_iter().chain(other).map(|own| (&own.stored, Rows::Nodes)).collect())
    }

    /// The operands of `expr` are the matrix, `other` if there is one, and the factors.
    fn update(&mut self, kind: Kind, other: Option<&Self>, factors: &[f32], expr: Expr) -> Result<()> {
        let (arguments, write) = (&self.arguments(other)?, &|program: &mut Program| map_of_all(program, &expr));
        let updated = self.kernels.run(&Call { kind, arguments, factors, write }, Layout::padded)?;
        self.kernels.recycle(kind, std::mem::replace(&mut self.stored, updated));
        Ok(())
    }

    /// The device reduces each column, and the host joins those in `f64`.
    fn total(&self, kind: Kind, other: Option<&Self>, factors: &[f32], reduce: Reduce, expr: Expr) -> Result<f64> {
        let write = &|program: &mut Program| {
            let terms = map_of_all(program, &expr);
            program.total(reduce, terms)
        };
        let columns = self.kernels.reduce(&Call { kind, arguments: &self.arguments(other)?, factors, write })?;
        let join = |total: f64, own: f64| {
            if reduce == Reduce::Sum || own.is_nan() {
                total + own
            } else if total < own {
                own
            } else {
                total
            }
        };
        Ok(columns.into_iter().map(f64::from).fold(0.0, join))
    }

    fn rows_on_adapter(&self) -> Result<BufferRows<'_>> {
        let gpu = &self.stored.device.adapter("a copy between buffers")?.gpu;
        ensure!(gpu.adapter.is_an_applications(), "a buffer needs the application's own device, from `wgpu31::device`");
        let buffer =
            self.stored.buffer().ok_or_else(|| error!(OutOfMemory, "the matrix is larger than the device binds"))?;
        Ok(BufferRows::of(buffer, self.stored.layout))
    }

    pub(crate) fn write_rows(&self, to: BufferRows) -> Result<()> {
        self.kernels.copy(&self.stored.device, self.shape().1, self.rows_on_adapter()?, to)
    }

    /// After an error the values are NaN or as they were, unless a clone shares them, which is never changed.
    pub(crate) fn read_rows(&mut self, from: BufferRows) -> Result<()> {
        self.rows_on_adapter()?;
        let mut target = self.stored.buffer().filter(|own| std::sync::Arc::strong_count(own) > 1).map(|_| self.clone());
        if let Some(Self { stored, .. }) = &mut target {
            stored.values =
                Values::Adapter(stored.device.adapter("a buffer")?.gpu.storage(stored.layout.bytes())?.into());
        }
        let to = target.as_ref().unwrap_or(self).rows_on_adapter()?;
        self.kernels.copy(&self.stored.device, self.shape().1, from, to)?;
        *self = target.unwrap_or_else(|| self.clone());
        Ok(())
    }
}

fn map_of_all(program: &mut Program, expr: &Expr) -> Value {
    program.map(Value(0), &Vec::from_iter((1..program.nodes.len()).map(Value)), expr.clone())
}

pub(super) fn finite_values(stored: &Stored) -> Result<std::sync::Arc<Matrix>> {
    let matrix = stored.on_host()?;
    match matrix.first_beyond(f32::MAX) {
        Some((row, column, value)) => {
            Err(error!(Numeric, "the result overflows f32: it is {value} at row {row}, column {column}"))
        }
        None => Ok(matrix),
    }
}

impl std::fmt::Debug for DenseMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DenseMatrix({:?} on {})", self.shape(), self.stored.device.name())
    }
}
