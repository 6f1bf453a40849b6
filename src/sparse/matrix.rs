//! Sparse matrices on a device.

use std::sync::Arc;

use sprs::{CsMat, CsMatViewI, SpIndex};

use super::dense::finite_values;
use super::kernels::{Call, Kernels, Kind};
use super::stored::Stored;
use super::{DenseMatrix, ON_ITS_OWN};
use crate::device::Device;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Csr, Graph, check_size};
use crate::ir::{Adjacency, EdgeFunction, Program, Reduce, Rows, Value};
use crate::matrix::Matrix;
use crate::plan::Layout;
use crate::runtime::LocalDevice;

/// A sparse matrix on a device. It never changes, and clones share it.
///
/// It keeps the kernels that its calls have compiled, with their tables, for later calls of the same width.
#[derive(Clone)]
pub struct SparseMatrix {
    csr: Arc<Csr>,
    /// A row for each stored entry.
    values: Stored,
    /// Where the values are minus infinity, which only the edge softmax takes.
    masks: Masks,
    kernels: Kernels,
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
        Self::of_entries(device.local(ON_ITS_OWN)?, matrix.shape(), &entries, &Matrix::column(&values)?)
    }

    /// Each of `entries` is a column and a row.
    fn of_entries(
        device: &LocalDevice,
        shape: (usize, usize),
        entries: &[(u32, u32)],
        values: &Matrix,
    ) -> Result<Self> {
        let (csr, order) = Csr::from_edges(shape.0, shape.1, entries)?;
        let (csr, values) = (Arc::new(csr), values.gather(&order)?);
        let (masks, graph) = (Masks::of(&csr, &values), Graph::from_csr(csr.clone(), None));
        let values = Stored::place(device, Layout::tight(values.rows(), 1), values.into())?;
        Ok(Self { csr, values, masks, kernels: Kernels::new(move || Ok(graph.clone())) })
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.csr.rows(), self.csr.columns())
    }

    /// The number of its stored entries.
    pub fn nnz(&self) -> usize {
        self.csr.edges()
    }

    fn values_on_host(&self) -> Result<Arc<Matrix>> {
        // Masks are the caller's own values, and no overflow.
        if self.masks.first_row.is_some() { self.values.on_host() } else { finite_values(&self.values) }
    }

    /// Copies the matrix to the host, stored by row.
    pub fn download(&self) -> Result<CsMat<f32>> {
        let widened = |words: &[u32]| words.iter().map(|&word| word as usize).collect();
        let values = self.values_on_host()?.to_array().into_iter().collect();
        let matrix = CsMat::try_new(self.shape(), widened(self.csr.offsets()), widened(self.csr.indices()), values);
        matrix.map_err(|(.., cause)| error!(Internal, "{cause}"))
    }

    /// Returns the transpose, on the same device. The host sorts its entries, so make it once, before a loop.
    pub fn transpose(&self) -> Result<Self> {
        let entries = Vec::from_iter(self.csr.targets().iter().copied().zip(self.csr.indices().iter().copied()));
        Self::of_entries(&self.values.device, (self.csr.columns(), self.csr.rows()), &entries, &*self.values_on_host()?)
    }

    /// As [`spmm`](super::spmm).
    pub fn spmm(&self, x: &DenseMatrix, reduce: Reduce) -> Result<DenseMatrix> {
        self.product(x, reduce).map(DenseMatrix::of)
    }

    /// As [`Self::spmm`], in the place of the values of `out`, which has the product's shape. After its first few
    /// calls, a loop allocates nothing on the device.
    pub fn spmm_into(&self, x: &DenseMatrix, reduce: Reduce, out: &mut DenseMatrix) -> Result<()> {
        let (shape, (rows, columns)) = ((self.csr.rows(), x.shape().1), out.shape());
        ensure!(shape == (rows, columns), "out: expected a {} × {} matrix, found {rows} × {columns}", shape.0, shape.1);
        ensure!(out.stored.device.is_same(&self.values.device), "the matrices of one call must be on one device");
        let product = self.product(x, reduce)?;
        self.kernels.recycle(Kind::Spmm(reduce), std::mem::replace(&mut out.stored, product));
        Ok(())
    }

    fn product(&self, x: &DenseMatrix, reduce: Reduce) -> Result<Stored> {
        if let Some(row) = self.masks.first_row {
            return Err(error!(
                Input,
                "row {row}: expected finite numbers, found -inf, which only the edge softmax takes"
            ));
        }
        let graph = self.adjacency();
        expect_rows(x, self.csr.columns(), "column").at("x")?;
        let arguments = &[(&x.stored, graph.sources()), (&self.values, graph.edges())];
        let write = &|program: &mut Program| program.spmm(&graph, reduce, Value(0), Some(Value(1)));
        self.kernels.run(&Call { kind: Kind::Spmm(reduce), arguments, factors: &[], write }, Layout::padded)
    }

    /// As [`sddmm`](super::sddmm).
    pub fn sddmm(&self, left: &DenseMatrix, right: &DenseMatrix) -> Result<Self> {
        let (graph, widths) = (self.adjacency(), (left.shape().1, right.shape().1));
        expect_rows(left, self.csr.rows(), "row").at("left")?;
        expect_rows(right, self.csr.columns(), "column").at("right")?;
        ensure!(widths.0 == widths.1, "expected factors of one width, found {} and {}", widths.0, widths.1);
        ensure!(right.stored.device.is_same(&self.values.device), "the matrices of one call must be on one device");
        let write = &|program: &mut Program| program.sddmm(&graph, EdgeFunction::Dot { heads: 1 }, Value(0), Value(1));
        self.with_values(Kind::Sddmm, &[(&right.stored, graph.sources()), (&left.stored, graph.targets())], write)
    }

    /// As [`edge_softmax`](super::edge_softmax).
    pub fn edge_softmax(&self) -> Result<Self> {
        if let Some(row) = self.masks.first_whole_row {
            return Err(error!(
                Input,
                "row {row}: every score is -inf, so it has no softmax; remove the row's entries"
            ));
        }
        let graph = self.adjacency();
        let write = &|program: &mut Program| program.edge_softmax(&graph, Value(0));
        self.with_values(Kind::EdgeSoftmax, &[(&self.values, graph.edges())], write)
    }

    /// Returns the same pattern, with the values that `write` computes.
    fn with_values(
        &self,
        kind: Kind,
        arguments: &[(&Stored, Rows)],
        write: &dyn Fn(&mut Program) -> Value,
    ) -> Result<Self> {
        let values = self.kernels.run(&Call { kind, arguments, factors: &[], write }, Layout::tight)?;
        Ok(Self { values, masks: Masks::default(), ..self.clone() })
    }

    fn adjacency(&self) -> Adjacency {
        Adjacency::Matrix { columns: self.csr.columns() }
    }
}

fn expect_rows(matrix: &DenseMatrix, rows: usize, side: &str) -> Result<()> {
    let found = matrix.shape().0;
    ensure!(found == rows, "expected {rows} rows, one for each {side} of the sparse matrix, found {found}");
    Ok(())
}

impl std::fmt::Debug for SparseMatrix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SparseMatrix({:?} with {} entries on {})", self.shape(), self.nnz(), self.values.device.name())
    }
}
