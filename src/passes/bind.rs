//! Attaches a graph to a program: row counts, compressed rows, and the values that the host supplies.

use std::sync::Arc;

use super::topology::{NEW_LOOP, Topology, edited, last_loop};
use crate::allocation::zeroed;
use crate::error::{Place, Result, ensure, error};
use crate::graph::{Csr, Graph, Picks, Words};
use crate::ir::{Adjacency, Count, Edit, Index, Node, Op, Program, Rows, Side, Value, key_of};
use crate::matrix::Matrix;

/// A verified program in which every index that an operation can reach is in range.
#[derive(Clone)]
pub struct Bound {
    pub program: Arc<Program>,
    values: Vec<Attached>,
}

#[derive(Clone, Default)]
pub struct Attached {
    pub(super) rows: usize,
    pub(super) csr: Option<Arc<Csr>>,
    /// For a search, the points of each graph.
    pub(super) clouds: Option<Arc<Csr>>,
    /// For a formula, the table of each term that has an index into more than a single row. For a search, the batch.
    pub(super) tables: Vec<Option<Words>>,
    /// For each part of a `Take`.
    pub(super) moves: Vec<Move>,
    pub(super) leaf: Option<Arc<Matrix>>,
}

impl Attached {
    pub(super) fn of(rows: usize) -> Self {
        Self { rows, ..Self::default() }
    }
}

/// Rows that are copied, and their places, in any order.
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
        Self::attaching(Arc::new(program), topology)
    }

    /// The same program on another graph, whose fields must be as wide.
    pub fn on(&self, topology: &Topology) -> Result<Self> {
        Self::attaching(self.program.clone(), topology)
    }

    fn attaching(program: Arc<Program>, topology: &Topology) -> Result<Self> {
        let attached = |node: &Node| attach(node, topology).at(format_args!("layer `{}`", node.layer));
        let values = program.nodes.iter().map(attached).collect::<Result<_>>()?;
        Ok(Self { program, values })
    }

    /// The caller checks that it stays in range.
    pub(super) fn of_parts(program: Program, values: Vec<Attached>) -> Self {
        Self { program: Arc::new(program), values }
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

fn attach(node: &Node, topology: &Topology) -> Result<Attached> {
    let misfit = || error!(Internal, "the graph's data does not have the shape that it was written for");
    let (graph, rows) = (topology.graph, topology.rows(&node.rows)?);
    let leaf = match &node.op {
        Op::Input(name) => Some(graph.field_of_checked_size(name)?.values.clone()),
        Op::Constant(matrix) => Some(matrix.clone()),
        Op::NonzeroValues(name) => Some(graph.stored_field(name)?.compressed()?.1),
        Op::GcnWeights { graph, field, loop_weight } => {
            Some(Arc::new(gcn_weights(topology, graph, field.as_deref(), *loop_weight)?))
        }
        Op::Count(count) => Some(Arc::new(counted(topology, count)?)),
        Op::Picked(index, leaf) => {
            Some(Arc::new(attach(leaf, topology)?.leaf.ok_or_else(misfit)?.gather(&topology.table(index)?)?))
        }
        _ => None,
    };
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
        let fits = table.len() == topology.rows(&index.domain())? && table.iter().all(|&row| (row as usize) < range);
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
        moves: Vec::new(),
        leaf,
    })
}

fn counted(topology: &Topology, count: &Count) -> Result<Matrix> {
    let mut counts = counted_here(topology, count)?;
    let Some(piece) = &topology.graph.piece else { return Ok(counts) };
    let refusal = || error!(Input, "it counts what no part knows, so it cannot run on saved parts");
    match count {
        Count::Key(_) | Count::Size(_) | Count::Degree(Adjacency::Carried(..)) => {}
        Count::Degree(graph) if graph.targets() == Rows::Nodes => piece.complete(counts.padded_mut())?,
        Count::Degree(Adjacency::Members(index)) if topology.rows(&index.range())? == 1 => {
            counts.row_mut(0)[0] = match index.domain() {
                Rows::Nodes => piece.whole_size[0],
                Rows::Chosen => piece.total(topology.rows(&Rows::Chosen)?)?,
                Rows::Edges(graph) if graph.targets() == Rows::Nodes => {
                    piece.total(topology.csr(&graph)?.offsets()[piece.own] as usize)?
                }
                _ => return Err(refusal()),
            } as f32;
        }
        // A new loop is filled from the edges into its own node.
        Count::Share(index) if matches!(index.range(), Rows::Edges(Adjacency::Edited(..))) => {}
        Count::Share(index) if index.range() == Rows::Nodes => {
            let (mut shares, table) = (zeroed::<f32>(piece.owners.len())?, topology.table(index)?);
            table.iter().zip(&*counts.padded_mut()).for_each(|(&node, &share)| shares[node as usize] = share);
            piece.complete(&mut shares)?;
            table.iter().zip(counts.padded_mut()).for_each(|(&node, share)| *share = shares[node as usize]);
        }
        Count::Share(Index::Pair(pairs)) if pairs.nodes == Adjacency::main().end(Side::Target) => {
            piece.complete_edges(topology.graph.csr(), counts.padded_mut())?;
        }
        _ => return Err(refusal()),
    }
    Ok(counts)
}

fn counted_here(topology: &Topology, count: &Count) -> Result<Matrix> {
    match count {
        Count::Degree(graph) => {
            let csr = topology.csr(graph)?;
            Matrix::from_fn(csr.rows(), 1, |row, _| csr.span(row).len() as f32)
        }
        Count::Place(graph) => {
            let csr = topology.csr(graph)?;
            Matrix::from_fn(csr.edges(), 1, |edge, _| (edge - csr.span(csr.targets()[edge] as usize).start) as f32)
        }
        Count::Share(index) => {
            let (mut sizes, table) = (zeroed::<u32>(topology.rows(&index.range())?)?, topology.table(index)?);
            table.iter().for_each(|&group| sizes[group as usize] += 1);
            Matrix::from_fn(table.len(), 1, |row, _| (sizes[table[row] as usize] as f32).recip())
        }
        Count::Position(rows) => Matrix::from_fn(topology.rows(rows)?, 1, |row, _| row as f32),
        Count::Size(expr) => Matrix::column(&[expr.evaluate(topology.graph)? as f32]),
        Count::Key(rows) => Matrix::from_fn(topology.rows(rows)?, 1, |row, _| {
            key_of(rows.node_type().map_or(row, |node_type| topology.graph.whole_node(node_type, row)))
        }),
    }
}

fn gcn_weights(topology: &Topology, adjacency: &Adjacency, field: Option<&str>, loop_weight: f64) -> Result<Matrix> {
    let (graph, walked) = (topology.graph, topology.csr(adjacency)?);
    let mut matrix = Matrix::zeros(walked.edges(), 1)?;
    let weights = matrix.padded_mut();
    match (field.map(|name| graph.stored_field(name)).transpose()?, adjacency) {
        (None, _) => weights.fill(1.0),
        (Some(given), Adjacency::Edited(plain, Edit::OneLoop)) => {
            let plain = topology.csr(plain)?;
            for (edge, origin) in edited(&plain, Edit::OneLoop)?.1.into_iter().enumerate() {
                let own_loop = || last_loop(&plain, walked.indices()[edge] as usize);
                let origin = if origin == NEW_LOOP { own_loop() } else { Some(origin as usize) };
                weights[edge] = origin.map_or(loop_weight as f32, |origin| given.values.row(origin)[0]);
            }
        }
        (Some(given), _) => (0..walked.edges()).for_each(|edge| weights[edge] = given.values.row(edge)[0]),
    }
    let degree = |row| weights[walked.span(row)].iter().copied().map(f64::from).sum::<f64>();
    let mut scales: Vec<_> = (0..walked.rows()).map(degree).collect();
    graph.piece.iter().try_for_each(|piece| piece.complete(&mut scales))?;
    for (row, scale) in scales.iter_mut().enumerate() {
        let degree = *scale;
        ensure!(
            degree >= 0.0,
            "{}: node {}: its incoming weights sum to {degree}, and GCN needs the square root of that degree",
            field.unwrap_or_default(),
            graph.given_node(row)
        );
        *scale = if degree == 0.0 { 0.0 } else { degree.sqrt().recip() };
    }
    for row in 0..walked.rows() {
        for (weight, &source) in weights[walked.span(row)].iter_mut().zip(walked.sources(row)) {
            *weight = (scales[source as usize] * f64::from(*weight) * scales[row]) as f32;
        }
    }
    Ok(matrix)
}
