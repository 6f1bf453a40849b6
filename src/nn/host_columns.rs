//! Turns values into the host's columns, for layers that choose rows by them.
//!
//! A value that follows from the inputs by light work is computed again by the host, once for each graph. Any other is
//! computed on the device, and read back in a host step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Scope;
use crate::error::{Result, ensure, error};
use crate::ir::{
    ANY_WIDTH, Adjacency, Binary, Column, Count, DEEPEST_COLUMN, Expr, Index, Leaf, Op, Readback, Reduce, Rows, Rule,
    Side, Value,
};

/// The most columns that the host combines for one, as in a distance.
const WIDEST_FOLD: usize = 8;
/// The most operations that are followed back from a value. It bounds the recursion.
const LONGEST_CHAIN: usize = 100;

#[derive(Default)]
pub struct HostColumns {
    pub steps: Vec<Readback>,
    /// Whether any layer has asked for a column.
    pub is_used: bool,
    /// The maps that torch computes in whole numbers.
    pub exact: BTreeSet<Value>,
    known: BTreeMap<(Value, usize), Option<Column>>,
}

fn is_known(index: &Index) -> bool {
    index.domain().search().is_none()
}

impl Scope<'_> {
    /// Returns each column of `x`. A field whose width is not yet known counts as one.
    pub fn host_columns(&mut self, x: Value) -> Result<Vec<Column>> {
        let (rows, width) = (self.program[x].rows.clone(), self.program[x].width.max(1));
        ensure!(rows.search().is_none(), "values on the edges that a search finds cannot choose rows");
        self.context.host.is_used = true;
        let derived: Option<Vec<_>> = (0..width).map(|at| self.derived(x, at, 0)).collect();
        let columns = match derived {
            Some(columns) => columns,
            None => self.read_back(x, &rows, width)?,
        };
        let deepest = columns.iter().map(Column::depth).max().unwrap_or(0);
        ensure!(deepest < DEEPEST_COLUMN, "expected at most {DEEPEST_COLUMN} steps from the inputs to row numbers");
        Ok(columns)
    }

    /// As [`Self::host_columns`], for a value with one.
    pub fn host_column(&mut self, x: Value) -> Result<Column> {
        self.expect_width(x, 1)?;
        self.host_columns(x).map(|mut columns| columns.swap_remove(0))
    }

    fn read_back(&mut self, x: Value, rows: &Rows, width: usize) -> Result<Vec<Column>> {
        if let Op::Leaf(Leaf::Argument(_)) = self.program[x].op {
            return Err(error!(Input, "numbers that pick rows must be in the graph, and not in a buffer"));
        }
        // The name must be the same when the layers are written for training, where values have other numbers.
        let (layer, host) = (format!("#{}#", self.program[x].layer.replace('.', "/")), &mut self.context.host);
        let earlier = host.steps.iter().filter(|(name, _)| name.starts_with(&layer)).count();
        let name: Arc<str> = format!("{layer}{earlier}").into();
        host.steps.push((name.clone(), x));
        let columns = Vec::from_iter((0..width).map(|at| Column::new(rows.clone(), Rule::Found(name.clone(), at))));
        host.known.extend(columns.iter().enumerate().map(|(at, column)| ((x, at), Some(column.clone()))));
        Ok(columns)
    }

    /// Returns column `at` of `x`, unless only the device can compute it.
    fn derived(&mut self, x: Value, at: usize, chain: usize) -> Option<Column> {
        if let Some(known) = self.context.host.known.get(&(x, at)) {
            return known.clone();
        }
        let column = (chain < LONGEST_CHAIN).then(|| self.derive(x, at, chain + 1)).flatten();
        self.context.host.known.insert((x, at), column.clone());
        column
    }

    fn derive(&mut self, x: Value, at: usize, chain: usize) -> Option<Column> {
        let (node, is_exact) = (self.program[x].clone(), self.context.host.exact.contains(&x));
        let made = |rule| Some(Column::new(node.rows.clone(), rule));
        let grouped = |graph: &Adjacency, reduce, x| made(Rule::Group(graph.end(Side::Target), reduce, x));
        let is_plain = node.rows.search().is_none() && node.op.graph().is_none_or(|own| own.search().is_none());
        match node.op {
            _ if !is_plain => None,
            Op::Leaf(Leaf::Input(ref name)) => made(Rule::Field(name.as_str().into(), at)),
            Op::Leaf(Leaf::Constant(ref matrix)) => {
                made(Rule::Constant((0..matrix.rows()).map(|row| matrix.row(row)[at]).collect()))
            }
            Op::Leaf(Leaf::Count(Count::Column(ref column))) => Some(column.clone()),
            Op::Leaf(Leaf::Count(Count::Size(ref expr))) => made(Rule::Size(expr.clone())),
            Op::Leaf(Leaf::Count(Count::Degree(ref graph))) => {
                let (rows, index) = match graph {
                    Adjacency::Members(index) => (index.domain(), (**index).clone()),
                    _ => (graph.edges(), graph.end(Side::Target)),
                };
                let ones = Column::new(rows, Rule::Map { expr: 1.0.into(), operands: Vec::new(), is_exact: true });
                made(Rule::Group(index.clone(), Reduce::Sum, ones)).filter(|_| is_known(&index))
            }
            Op::Map(first, ref map) if map.expr == Expr::Operand(0) => self.derived(first, at, chain),
            Op::Map(first, ref map) => {
                let operands = std::iter::once(&first).chain(&map.operands).map(|&own| self.derived(own, at, chain));
                made(Rule::Map { expr: map.expr.clone(), operands: operands.collect::<Option<_>>()?, is_exact })
            }
            Op::Gather(ref index, x) if is_known(index) => Some(self.derived(x, at, chain)?.gathered(index)),
            Op::Scatter { ref graph, reduce, messages } => grouped(graph, reduce, self.derived(messages, at, chain)?),
            Op::Spmm { graph: Adjacency::Members(ref index), reduce, x, weights: None } if is_known(index) => {
                made(Rule::Group((**index).clone(), reduce, self.derived(x, at, chain)?))
            }
            Op::Slice(x, first) => self.derived(x, first + at, chain),
            Op::Spread(x) => self.derived(x, at * self.program[x].width / node.width.max(1), chain),
            Op::Concat(ref parts) => {
                let mut within = at;
                for &part in parts {
                    match self.program[part].width {
                        width if within < width || width == ANY_WIDTH => return self.derived(part, within, chain),
                        width => within -= width,
                    }
                }
                None
            }
            Op::Stack(ref parts) => {
                made(Rule::Stack(parts.iter().map(|&part| self.derived(part, at, chain)).collect::<Option<_>>()?))
            }
            Op::Fold(reduce, x) => {
                let run =
                    Some(self.program[x].width / node.width.max(1)).filter(|own| (1..=WIDEST_FOLD).contains(own))?;
                let operands = (at * run..).take(run).map(|own| self.derived(x, own, chain)).collect::<Option<_>>()?;
                let operator = [Binary::Add, Binary::Add, Binary::Max, Binary::Min][reduce as usize];
                let total = (1..run).fold(Expr::Operand(0), |total, own| total.join(operator, Expr::Operand(own)));
                let expr = if reduce == Reduce::Mean { total / Expr::from(run as f64) } else { total };
                made(Rule::Map { expr, operands, is_exact })
            }
            _ => None,
        }
    }
}
