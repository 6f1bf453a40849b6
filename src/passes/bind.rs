//! Attaches a graph to a program: row counts, compressed rows, and the values that the host supplies.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::leaves::matrix_of;
use super::topology::Topology;
use crate::error::{Place, Result, error};
use crate::graph::{Csr, EDGES_PER_TASK, Graph, Picks, Words};
use crate::ir::{Adjacency, Host, Index, Node, Op, Program, Value};
use crate::matrix::Matrix;
use crate::process::loops::all_ranges;

/// A verified program in which every index that an operation can reach is in range.
#[derive(Clone)]
pub struct Bound {
    pub program: Arc<Program>,
    values: Vec<Attached>,
    /// Whether a pass assembled it from parts of another. Its row counts then no longer follow from a graph.
    pub is_derived: bool,
}

#[derive(Clone, Default)]
pub struct Attached {
    pub(super) rows: usize,
    pub(super) csr: Option<Arc<Csr>>,
    /// For a search, the points of each graph.
    pub(super) clouds: Option<Arc<Csr>>,
    /// For a formula, the table of each term that has an index into more than a single row. For a search, the batch.
    pub(super) tables: Vec<Option<Words>>,
    /// For each part of a `Take`, or for a `Reload`.
    pub(super) moves: Vec<Move>,
    pub(super) leaf: Option<Arc<Matrix>>,
    /// The inverse of `moves`, once a pass has asked for it.
    pub(super) take_sources: OnceLock<Arc<[PartRow]>>,
}

#[derive(Clone, Copy, Default)]
pub struct PartRow {
    pub part: u32,
    pub row: u32,
}

impl Attached {
    pub(super) fn of(rows: usize) -> Self {
        Self { rows, ..Self::default() }
    }
}

/// Rows that are copied, and the rows that they become, in any order.
#[derive(Clone)]
pub struct Move {
    pub from: Picks,
    pub to: Picks,
}

impl Bound {
    pub fn new(program: Program, graph: &Graph) -> Result<Self> {
        Self::within(program, &Topology::new(graph))
    }

    pub fn within(program: Program, topology: &Topology) -> Result<Self> {
        program.verify()?;
        Self::attaching(Arc::new(program), topology, &[])
    }

    /// The same program on another graph, whose fields must be as wide. If `topology` is reused, that must be from the
    /// one that this was bound with.
    pub fn on(&self, topology: &Topology) -> Result<Self> {
        Self::attaching(self.program.clone(), topology, if topology.is_reused { &self.values } else { &[] })
    }

    fn attaching(program: Arc<Program>, topology: &Topology, earlier: &[Attached]) -> Result<Self> {
        topology.require(&program.requirements)?;
        let attached = |(value, node): (Value, &Node)| {
            attach(node, topology, earlier.get(value.0)).at(format_args!("layer `{}`", node.layer))
        };
        let values = program.values().map(attached).collect::<Result<_>>()?;
        Ok(Self { program, values, is_derived: false })
    }

    /// The caller checks that it stays in range.
    pub(super) fn of_parts(program: Program, values: Vec<Attached>) -> Self {
        Self { program: Arc::new(program), values, is_derived: true }
    }

    pub(super) fn attached(&self, value: Value) -> &Attached {
        &self.values[value.0]
    }

    pub fn rows(&self, value: Value) -> usize {
        self.values[value.0].rows
    }

    /// The graph that the value's operation walks, or that its search fills.
    pub fn csr(&self, value: Value) -> Result<&Arc<Csr>> {
        self.values[value.0].csr.as_ref().ok_or_else(|| error!(Internal, "{value} walks no graph"))
    }

    /// The graph whose statistics say how much work the operation is.
    pub fn workload(&self, value: Value) -> Option<&Arc<Csr>> {
        self.values[value.0].clouds.as_ref().or(self.values[value.0].csr.as_ref())
    }

    pub fn table(&self, value: Value, term: usize) -> Option<&Words> {
        self.values[value.0].tables.get(term)?.as_ref()
    }

    pub fn moves(&self, value: Value) -> &[Move] {
        &self.values[value.0].moves
    }

    /// For a `Take` that only gathers from one value, the row that each of its own comes from.
    pub(super) fn gathered(&self, value: Value) -> Option<&Words> {
        if let [Move { from: Picks::List(table), to: Picks::Run(_) }] = self.moves(value) { Some(table) } else { None }
    }

    /// For each row of a `Take`, the part and the row there that it is copied from.
    pub(super) fn take_sources(&self, value: Value) -> &[PartRow] {
        self.values[value.0].take_sources.get_or_init(|| {
            let mut sources = vec![PartRow::default(); self.rows(value)];
            for (Move { from, to }, part) in self.moves(value).iter().zip(0..) {
                from.iter().zip(to.iter()).for_each(|(row, to)| sources[to] = PartRow { part, row: row as u32 });
            }
            sources.into()
        })
    }

    /// The search that writes this table while the program runs, if one does.
    pub(super) fn search_filling(&self, table: &Words) -> Option<Value> {
        let fills =
            |own: &Attached| own.clouds.is_some() && own.csr.iter().any(|csr| Arc::ptr_eq(csr.indices(), table));
        self.values.iter().position(fills).map(Value)
    }

    pub fn leaf(&self, value: Value) -> Option<&Arc<Matrix>> {
        self.values[value.0].leaf.as_ref()
    }

    /// Gives every operation that walks a search's edges the sources that it found.
    pub fn fill(&mut self, search: Value, sources: Vec<u32>) -> Result<()> {
        let old = self.csr(search)?.clone();
        let new = Arc::new(old.with_sources(old.columns(), Arc::new(sources))?);
        for attached in &mut self.values {
            attached.csr.iter_mut().filter(|csr| Arc::ptr_eq(csr, &old)).for_each(|csr| *csr = new.clone());
            let tables = attached.tables.iter_mut().flatten();
            tables.filter(|table| Arc::ptr_eq(table, old.indices())).for_each(|table| *table = new.indices().clone());
        }
        Ok(())
    }

    /// Whether the value has as many rows as in `other`, and the very same graph and tables. Both have one program.
    pub fn has_structure_of(&self, other: &Self, value: Value) -> bool {
        fn address<T>(held: &Option<Arc<T>>) -> Option<*const T> {
            held.as_ref().map(Arc::as_ptr)
        }
        let (a, b) = (self.attached(value), other.attached(value));
        (a.rows, address(&a.csr), address(&a.clouds)) == (b.rows, address(&b.csr), address(&b.clouds))
            && a.tables.iter().map(address).eq(b.tables.iter().map(address))
    }

    /// If it is `earlier` with other matrices at some leaves, returns each leaf's earlier matrix and its own.
    pub fn leaves_after(&self, earlier: &Self) -> Option<Vec<(Arc<Matrix>, Arc<Matrix>)>> {
        let values = || (0..self.values.len()).map(Value);
        let is_same = Arc::ptr_eq(&self.program, &earlier.program) && !self.is_derived && !earlier.is_derived;
        let pair = |value| Some((earlier.leaf(value)?.clone(), self.leaf(value)?.clone()));
        (is_same && values().all(|value| self.has_structure_of(earlier, value)))
            .then(|| values().filter_map(pair).collect())
    }

    /// For each value, the last operation that reads it. The outputs outlive them all.
    pub fn last_uses(&self) -> Vec<usize> {
        let mut last: Vec<_> = (0..self.values.len()).collect();
        for (value, node) in self.program.values() {
            node.operands().iter().for_each(|operand| last[operand.0] = value.0);
        }
        self.program.outputs().iter().for_each(|output| last[output.0] = usize::MAX);
        last
    }
}

/// The tables of `earlier` are known to be in range.
fn attach(node: &Node, topology: &Topology, earlier: Option<&Attached>) -> Result<Attached> {
    let misfit = || error!(Internal, "the graph's data does not have the shape that it was written for");
    let rows = topology.rows(&node.rows)?;
    let leaf = if let Op::Leaf(leaf) = &node.op { matrix_of(leaf, topology)? } else { None };
    if leaf.as_ref().is_some_and(|matrix| (matrix.rows(), matrix.width()) != (rows, node.width)) {
        return Err(misfit());
    }
    let checked_csr = |adjacency: &Adjacency| {
        let (csr, shape) =
            (topology.csr(adjacency)?, (topology.rows(&adjacency.targets())?, topology.rows(&adjacency.sources())?));
        if (csr.rows(), csr.columns()) == shape { Ok(csr) } else { Err(misfit()) }
    };
    let checked_table = |index: &Index| {
        let (table, range) = (topology.table(index)?, topology.rows(&index.range())?);
        let is_known = earlier.iter().flat_map(|own| own.tables.iter().flatten()).any(|own| Arc::ptr_eq(own, &table));
        let is_in_range = |run: Range<usize>| (table[run].iter().fold(0, |most, &row| row.max(most)) as usize) < range;
        let fits = table.len() == topology.rows(&index.domain())?
            && (is_known || table.is_empty() || all_ranges(table.len(), 4 * EDGES_PER_TASK, is_in_range));
        if fits { Ok(table) } else { Err(misfit()) }
    };
    let terms = if let Op::Formula(formula) = &node.op { &formula.terms[..] } else { &[] };
    let indexes = terms.iter().map(|term| term.index.as_ref().filter(|index| !matches!(index, Index::All(_))));
    let batch = matches!(node.op, Op::Search(..)).then(|| Index::Batch(node.rows.clone()));
    let (clouds, indexes) = (batch.clone().map(Adjacency::members), indexes.chain(batch.as_ref().map(Some)));
    Ok(Attached {
        rows,
        csr: node.op.graph().map(checked_csr).transpose()?,
        clouds: clouds.as_ref().map(checked_csr).transpose()?,
        tables: indexes.map(|index| index.map(checked_table).transpose()).collect::<Result<_>>()?,
        leaf,
        ..Attached::default()
    })
}
