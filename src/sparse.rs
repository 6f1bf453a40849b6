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

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{Array2, AsArray, Ix2};
use sprs::{CsMat, CsMatViewI, SpIndex};

use crate::device::Device;
use crate::error::{ErrorKind, Place, Result, ensure, error};
use crate::gpu::{DeviceBuffer, Interpreter, block, locked};
use crate::graph::{Csr, Graph, check_size};
use crate::ir::{Adjacency, EdgeFunction, Leaf, Op, Program, Reduce, Rows, Value};
use crate::matrix::Matrix;
use crate::passes::Bound;
use crate::plan::{Fit, Layout, Lowered, Precision};
use crate::runtime::{Code, Executable, LocalDevice, Settings, States, Work, compile};

const ON_ITS_OWN: &str = "a kernel on its own";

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
    device: LocalDevice,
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
        Self::place(device.local(ON_ITS_OWN)?, Layout::padded(matrix.rows(), matrix.width()), matrix.into())
    }

    fn place(device: &LocalDevice, layout: Layout, matrix: Arc<Matrix>) -> Result<Self> {
        let values = match device.gpu().filter(|adapter| layout.bytes() <= adapter.gpu.capabilities.binding_bytes) {
            Some(adapter) => Values::Adapter(adapter.gpu.upload(&matrix, layout, 0)?),
            None => Values::Host(matrix),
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
        let values = DenseMatrix::place(device.local(ON_ITS_OWN)?, Layout::tight(values.rows(), 1), values.into())?;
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
        self.call(&[(x, graph.sources()), (&self.values, Rows::Edges(graph.clone()))], false, |program| {
            program.spmm(&graph, reduce, Value(0), Some(Value(1)))
        })
    }

    /// As [`sddmm`].
    pub fn sddmm(&self, left: &DenseMatrix, right: &DenseMatrix) -> Result<Self> {
        let (graph, widths) = (self.adjacency(), (left.layout.width, right.layout.width));
        expect_rows(left, self.csr.rows(), "row").at("left")?;
        expect_rows(right, self.csr.columns(), "column").at("right")?;
        ensure!(widths.0 == widths.1, "expected factors of one width, found {} and {}", widths.0, widths.1);
        let values = self.call(&[(right, graph.sources()), (left, graph.targets())], true, |program| {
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
        let values = self.call(&[(&self.values, Rows::Edges(graph.clone()))], true, |program| {
            program.edge_softmax(&graph, Value(0))
        })?;
        Ok(Self { values, masks: Masks::default(), ..self.clone() })
    }

    fn adjacency(&self) -> Adjacency {
        Adjacency::Matrix { columns: self.csr.columns() }
    }

    /// Runs the one operation that `write` adds after its arguments. `is_per_edge` says what rows its result has.
    fn call(
        &self,
        arguments: &[(&DenseMatrix, Rows)],
        is_per_edge: bool,
        write: impl Fn(&mut Program) -> Value,
    ) -> Result<DenseMatrix> {
        let device = &self.values.device;
        ensure!(
            arguments.iter().all(|(own, _)| own.device.is_same(device)),
            "the matrices of one call must be on one device"
        );
        let is_resident = arguments.iter().all(|(own, _)| matches!(own.values, Values::Adapter(_)));
        // Tiles are cut from rows that the host has.
        let mut executable = match self.compile(arguments, &write, is_resident) {
            Err(cause) if is_resident && cause.kind() == ErrorKind::OutOfMemory => {
                self.compile(arguments, &write, false)
            }
            executable => executable,
        }?;
        block(executable.run(&mut States::default(), false, None))?;
        if let Some(interpreter) = executable.interpreter().filter(|interpreter| !interpreter.plan.is_tiled) {
            self.keep_tables(interpreter);
            if let Some(buffer) = interpreter.output_buffer(0) {
                let (layout, values) = (interpreter.plan.output_layout(0), Values::Adapter(buffer.clone()));
                return Ok(DenseMatrix { device: device.clone(), layout, values });
            }
        }
        let output = executable.into_output()?;
        let layout = if is_per_edge { Layout::tight } else { Layout::padded };
        DenseMatrix::place(device, layout(output.rows(), output.width()), output)
    }

    fn keep_tables(&self, interpreter: &Interpreter) {
        let mut tables = locked(&self.tables);
        for table in interpreter.tables() {
            if !tables.iter().any(|held| Arc::ptr_eq(held, table)) {
                tables.push(table.clone());
            }
        }
    }

    /// With `is_resident` the arguments stay in their buffers on the adapter, and otherwise they come from the host.
    fn compile(
        &self,
        arguments: &[(&DenseMatrix, Rows)],
        write: impl Fn(&mut Program) -> Value,
        is_resident: bool,
    ) -> Result<Executable> {
        let (mut program, mut graph, mut buffers) =
            (Program::default(), Graph::from_csr(self.csr.clone(), None), BTreeMap::new());
        program.layer = "sparse".into();
        for (index, (argument, rows)) in arguments.iter().enumerate() {
            let leaf = match &argument.values {
                Values::Adapter(buffer) if is_resident => {
                    buffers.insert(index, buffer.clone());
                    Leaf::Argument(index)
                }
                _ => {
                    graph.set_field(&index.to_string(), argument.on_host()?);
                    Leaf::Input(index.to_string())
                }
            };
            program.push(Op::Leaf(leaf), rows.clone(), argument.layout.width);
        }
        write(&mut program);
        let code = match self.values.device.is_reference() {
            true => Code::Written(program.into(), graph.into()),
            false => Code::Lowered(Lowered::new(Bound::new(program, &graph)?, Precision::F32)),
        };
        let fit = if is_resident { Fit::Whole } else { Fit::Any };
        compile(Work { fit, arguments: buffers, ..Work::new(code) }, &self.values.device, &Settings::default())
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
