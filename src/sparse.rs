//! The sparse kernels on their own, for `sprs` and `ndarray` values.
//!
//! The functions take host values and give host values. [`SparseMatrix`] and [`DenseMatrix`] stay on
//! their device from call to call:
//!
//! ```
//! use wgnn::sparse::{DenseMatrix, SparseMatrix};
//! use wgnn::{Device, Reduce, ndarray::array, sprs::CsMat};
//!
//! let device = Device::auto()?;
//! let a = SparseMatrix::upload(&device, CsMat::new((2, 2), vec![0, 2, 3], vec![0, 1, 1], vec![1.0, 2.0, 3.0]).view())?;
//! let x = DenseMatrix::upload(&device, &array![[1.0], [10.0]])?;
//! let twice = a.spmm(&a.spmm(&x, Reduce::Sum)?, Reduce::Sum)?;
//! assert_eq!(twice.download()?, array![[81.0], [90.0]]);
//! # Ok::<(), wgnn::Error>(())
//! ```

use std::sync::Arc;

use ndarray::{Array2, AsArray, Ix2};
use sprs::{CsMat, CsMatViewI, SpIndex};

use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device};
use crate::error::{ErrorKind, Place, Result, ensure, error};
use crate::gpu::{DeviceBuffer, Runner, block};
use crate::graph::{Csr, Graph, check_size};
use crate::ir::{Adjacency, EdgeFunction, Op, Program, Reduce, Rows, Value};
use crate::matrix::Matrix;
use crate::passes::{Bound, Cuts, Topology};
use crate::plan::{Laid, Layout, Plan, Precision};
use crate::reference;
use crate::session::{self, Engine, Options};

/// The matrix product `A X`, with each row's terms combined by `reduce`. An empty row gives zeros.
pub fn spmm<'a, I: SpIndex, P: SpIndex>(
    device: &Device,
    a: CsMatViewI<f32, I, P>,
    x: impl AsArray<'a, f32, Ix2>,
    reduce: Reduce,
) -> Result<Array2<f32>> {
    SparseMatrix::upload(device, a)?.spmm(&DenseMatrix::upload(device, x)?, reduce)?.download()
}

/// `left rightᵀ` at the stored entries of `pattern`, whose own values are not used.
pub fn sddmm<'a, I: SpIndex, P: SpIndex>(
    device: &Device,
    pattern: CsMatViewI<f32, I, P>,
    left: impl AsArray<'a, f32, Ix2>,
    right: impl AsArray<'a, f32, Ix2>,
) -> Result<CsMat<f32>> {
    SparseMatrix::upload(device, pattern)?
        .sddmm(&DenseMatrix::upload(device, left)?, &DenseMatrix::upload(device, right)?)?
        .download()
}

/// The softmax of each row's stored entries.
///
/// A score of minus infinity masks its entry, which gets exactly zero. A row whose entries are all masked has no
/// softmax, and is an error.
pub fn edge_softmax<I: SpIndex, P: SpIndex>(device: &Device, scores: CsMatViewI<f32, I, P>) -> Result<CsMat<f32>> {
    SparseMatrix::upload(device, scores)?.edge_softmax()?.download()
}

/// A dense matrix on a device. It never changes, and clones share it.
///
/// One that is larger than an adapter binds waits on the host, and is uploaded in tiles for each call.
#[derive(Clone)]
pub struct DenseMatrix {
    device: Device,
    layout: Layout,
    values: Values,
}

#[derive(Clone)]
enum Values {
    Host(Arc<Matrix>),
    Adapter(Arc<DeviceBuffer>),
}

impl DenseMatrix {
    /// Copies finite values to the device.
    pub fn upload<'a>(device: &Device, values: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        let matrix = Matrix::from_view(values.into())?;
        ensure!(matrix.width() > 0, "expected at least one column, found none");
        matrix.check_finite()?;
        Self::place(device, Layout::padded(matrix.rows(), matrix.width()), matrix)
    }

    fn place(device: &Device, layout: Layout, matrix: Matrix) -> Result<Self> {
        device.expect_single("a kernel on its own")?;
        let values = match device.backend() {
            Backend::Gpu(adapter) if layout.bytes() <= adapter.gpu.capabilities.binding_bytes => {
                Values::Adapter(adapter.gpu.upload(&Arc::new(matrix), layout, 0)?)
            }
            _ => Values::Host(Arc::new(matrix)),
        };
        Ok(Self { device: device.clone(), layout, values })
    }

    fn on_host(&self) -> Result<Arc<Matrix>> {
        match &self.values {
            Values::Host(matrix) => Ok(matrix.clone()),
            Values::Adapter(buffer) => self.device.adapter("reading")?.gpu.download(buffer, self.layout).map(Arc::new),
        }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.layout.rows, self.layout.width)
    }

    /// Copies the values to the host. It is an error if any has overflowed.
    pub fn download(&self) -> Result<Array2<f32>> {
        let matrix = self.on_host()?;
        match matrix.first_beyond(f32::MAX) {
            Some((row, column, value)) => {
                Err(error!(Numeric, "the result overflows f32: it is {value} at row {row}, column {column}"))
            }
            None => Ok(matrix.to_array()),
        }
    }
}

/// A sparse matrix on a device. It never changes, and clones share it.
#[derive(Clone)]
pub struct SparseMatrix {
    csr: Arc<Csr>,
    /// A row for each stored entry.
    values: DenseMatrix,
    /// Where the values are minus infinity, which only the edge softmax takes.
    masks: Masks,
    /// The index tables that calls have uploaded, kept for the next one.
    tables: Arc<std::sync::Mutex<Vec<Arc<DeviceBuffer>>>>,
}

#[derive(Clone, Copy, Default)]
struct Masks {
    /// The first row that has a masked entry.
    first_row: Option<usize>,
    /// The first row that has entries, and only masked ones.
    first_whole_row: Option<usize>,
}

impl Masks {
    fn of(csr: &Csr, values: &Matrix) -> Self {
        let is_masked = |entry: usize| values.row(entry)[0] == f32::NEG_INFINITY;
        let first_row = (0..csr.rows()).find(|&row| csr.span(row).any(is_masked));
        let is_whole = |&row: &usize| !csr.span(row).is_empty() && csr.span(row).all(is_masked);
        Self { first_row, first_whole_row: first_row.and_then(|first| (first..csr.rows()).find(is_whole)) }
    }
}

impl SparseMatrix {
    /// Copies a matrix, stored by row or by column, to the device.
    ///
    /// Its values are finite, or minus infinity where they mask an entry of [`Self::edge_softmax`].
    pub fn upload<I: SpIndex, P: SpIndex>(device: &Device, matrix: CsMatViewI<f32, I, P>) -> Result<Self> {
        check_size(matrix.rows().max(matrix.cols()), matrix.nnz())?;
        let (mut entries, mut values) = (Vec::with_capacity(matrix.nnz()), Vec::with_capacity(matrix.nnz()));
        for (&value, (row, column)) in matrix.iter() {
            let (row, column) = (row.index(), column.index());
            ensure!(
                value.is_finite() || value == f32::NEG_INFINITY,
                "row {row}, column {column}: expected a finite number, found {value}"
            );
            entries.push((column as u32, row as u32));
            values.push(value);
        }
        let (csr, order) = Csr::from_edges(matrix.rows(), matrix.cols(), &entries)?;
        let values = Matrix::column(&values)?.gather(&order)?;
        let masks = Masks::of(&csr, &values);
        let values = DenseMatrix::place(device, Layout::tight(values.rows(), 1), values)?;
        Ok(Self { csr: Arc::new(csr), values, masks, tables: Arc::default() })
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.csr.rows(), self.csr.columns())
    }

    /// Copies the matrix to the host, stored by row.
    pub fn download(&self) -> Result<CsMat<f32>> {
        let widened = |words: &[u32]| words.iter().map(|&word| word as usize).collect();
        // Masks are the caller's own values, and no overflow.
        let values =
            if self.masks.first_row.is_some() { self.values.on_host()?.to_array() } else { self.values.download()? };
        let values = values.into_iter().collect();
        let matrix = CsMat::try_new(self.shape(), widened(self.csr.offsets()), widened(self.csr.indices()), values);
        matrix.map_err(|(.., cause)| error!(Internal, "{cause}"))
    }

    /// As [`spmm`].
    pub fn spmm(&self, x: &DenseMatrix, reduce: Reduce) -> Result<DenseMatrix> {
        if let Some(row) = self.masks.first_row {
            return Err(error!(
                Input,
                "row {row}: expected finite numbers, found -inf, which only the edge softmax takes"
            ));
        }
        let graph = self.adjacency();
        expect_rows(x, self.csr.columns(), "column").at("x")?;
        self.call(&[(x, graph.sources()), (&self.values, Rows::Edges(graph.clone()))], |program| {
            program.spmm(&graph, reduce, Value(0), Some(Value(1)))
        })
    }

    /// As [`sddmm`].
    pub fn sddmm(&self, left: &DenseMatrix, right: &DenseMatrix) -> Result<Self> {
        let (graph, widths) = (self.adjacency(), (left.layout.width, right.layout.width));
        expect_rows(left, self.csr.rows(), "row").at("left")?;
        expect_rows(right, self.csr.columns(), "column").at("right")?;
        ensure!(widths.0 == widths.1, "expected factors of one width, found {} and {}", widths.0, widths.1);
        let values = self.call(&[(right, graph.sources()), (left, graph.targets())], |program| {
            program.sddmm(&graph, EdgeFunction::Dot { heads: 1 }, Value(0), Value(1))
        })?;
        Ok(Self { values, masks: Masks::default(), ..self.clone() })
    }

    /// As [`edge_softmax`].
    pub fn edge_softmax(&self) -> Result<Self> {
        if let Some(row) = self.masks.first_whole_row {
            return Err(error!(
                Input,
                "row {row}: every score is -inf, so it has no softmax; remove the row's entries"
            ));
        }
        let graph = self.adjacency();
        let values =
            self.call(&[(&self.values, Rows::Edges(graph.clone()))], |program| program.edge_softmax(&graph, Value(0)))?;
        Ok(Self { values, masks: Masks::default(), ..self.clone() })
    }

    fn adjacency(&self) -> Adjacency {
        Adjacency::Matrix { columns: self.csr.columns() }
    }

    /// Runs the one operation that `write` adds after its arguments.
    fn call(&self, arguments: &[(&DenseMatrix, Rows)], write: impl Fn(&mut Program) -> Value) -> Result<DenseMatrix> {
        let device = &self.values.device;
        let (mut program, mut graph, mut buffers) =
            (Program::default(), Graph::from_csr(self.csr.clone(), None), Vec::new());
        program.layer = "sparse".into();
        for (index, (argument, rows)) in arguments.iter().enumerate() {
            ensure!(argument.device.is_same(device), "the matrices of one call must be on one device");
            let op = match &argument.values {
                Values::Host(matrix) => {
                    graph.set_field(&index.to_string(), matrix.clone());
                    Op::Input(index.to_string())
                }
                Values::Adapter(buffer) => {
                    buffers.push(buffer.clone());
                    Op::Argument(index)
                }
            };
            program.push(op, rows.clone(), argument.layout.width);
        }
        write(&mut program);
        let on_host = |matrix: Arc<Matrix>| (Layout::padded(matrix.rows(), matrix.width()), Values::Host(matrix));
        let (layout, values) = match device.backend() {
            Backend::Gpu(adapter) => {
                let laid = || Bound::new(program, &graph).map(|bound| Laid::new(bound, Precision::F32));
                let plan = |laid: Laid| Plan::of(&laid, &adapter.gpu.capabilities, &*adapter.advisor());
                let plan = match (buffers.len() == arguments.len()).then(|| laid().and_then(plan)) {
                    Some(plan) if !plan.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::OutOfMemory) => plan?,
                    _ => return self.call_in_tiles(arguments, write),
                };
                let mut runner = Runner::new(&adapter.gpu, plan, &buffers)?;
                runner.run()?;
                let mut kept = self.tables.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
                let new: Vec<_> = runner
                    .tables()
                    .filter(|table| !kept.iter().any(|held| Arc::ptr_eq(held, table)))
                    .cloned()
                    .collect();
                kept.extend(new);
                (runner.plan.outputs[0].1, Values::Adapter(runner.output(0).clone()))
            }
            Backend::Cpu => {
                let mut executor = Executor::new(Bound::new(program, &graph)?, Level::new())?;
                executor.run()?;
                on_host(executor.into_output())
            }
            Backend::Team(_) => return Err(error!(Input, "a kernel on its own is for one device")),
            Backend::Reference => on_host(Arc::new(Matrix::from_view(
                reference::run(&program, &graph)?[0].mapv(|value| value as f32).view(),
            )?)),
        };
        Ok(DenseMatrix { device: device.clone(), layout, values })
    }

    /// As [`Self::call`] on an adapter that cannot bind it all.
    fn call_in_tiles(
        &self,
        arguments: &[(&DenseMatrix, Rows)],
        write: impl Fn(&mut Program) -> Value,
    ) -> Result<DenseMatrix> {
        let (device, options) = (&self.values.device, &Options::new());
        let (mut program, mut graph) = (Program::default(), Graph::from_csr(self.csr.clone(), None));
        program.layer = "sparse".into();
        for (index, (argument, rows)) in arguments.iter().enumerate() {
            graph.set_field(&index.to_string(), argument.on_host()?);
            program.input(&index.to_string(), rows.clone(), argument.layout.width);
        }
        write(&mut program);
        let topology = &Topology::new(&graph);
        let bind = |cuts| session::bind(&program, device, topology, options, cuts);
        let (mut engine, _) = Engine::new(device, options, (&bind(Cuts::default())?, &bind), |_| Ok(()))?;
        block(engine.forward(options, true))?;
        let (rows, width) = engine.shape(0);
        let is_per_edge = matches!(program[program.last()].rows, Rows::Edges(_));
        let layout = if is_per_edge { Layout::tight(rows, width) } else { Layout::padded(rows, width) };
        DenseMatrix::place(device, layout, engine.with_output(0, |result| result.rows_at(0..rows))?)
    }
}

fn expect_rows(matrix: &DenseMatrix, rows: usize, side: &str) -> Result<()> {
    ensure!(
        matrix.layout.rows == rows,
        "expected {rows} rows, one for each {side} of the sparse matrix, found {}",
        matrix.layout.rows
    );
    Ok(())
}

impl std::fmt::Debug for DenseMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "DenseMatrix({:?} on {})", self.shape(), self.device.name())
    }
}

impl std::fmt::Debug for SparseMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SparseMatrix({:?} with {} entries on {})", self.shape(), self.csr.edges(), self.values.device.name())
    }
}
