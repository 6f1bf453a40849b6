//! An operation on some of its rows: its graph and tables renumbered, and the rows that it then reads.

use std::sync::Arc;

use super::access::{Access, Gait, accesses};
use super::bind::{Attached, Bound, Move};
use crate::error::{Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Op, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub value: Value,
    pub rows: Picks,
    /// With a search, `rows` are its edges, and what is read is the source that it finds for each.
    pub search: Option<Value>,
}

pub struct Excerpt {
    /// More than were wanted, if rows can only be had together.
    pub rows: Picks,
    pub attached: Attached,
    /// For each operand.
    pub reads: Vec<Read>,
}

/// The rows that some entries of a table name, and those entries as places among them.
#[derive(Clone)]
struct Renumbered {
    rows: Picks,
    search: Option<Value>,
    table: Words,
}

/// Remembers its work, so that operations on the same edges share tables.
pub struct Excerpter<'a> {
    bound: &'a Bound,
    tables: Vec<(Words, Picks, Renumbered)>,
    graphs: Vec<(Words, Picks, Picks, Arc<Csr>)>,
}

impl<'a> Excerpter<'a> {
    pub fn new(bound: &'a Bound) -> Self {
        Self { bound, tables: Vec::new(), graphs: Vec::new() }
    }

    /// A search must be given whole clouds.
    pub fn excerpt(&mut self, value: Value, wanted: &Picks) -> Result<Excerpt> {
        let (bound, node) = (self.bound, &self.bound.program[value]);
        let (gait, csr) = (Gait::of(&node.op), bound.csr(value));
        let (targets, edges) = match gait {
            Gait::Dense => (Picks::Run(0..0), wanted.clone()),
            Gait::Targets | Gait::Clouds => (wanted.clone(), wanted.edges_in(csr.clone()?)),
            Gait::Edges | Gait::Rows => {
                let mut targets = wanted.of(csr.clone()?.targets()).into_owned();
                targets.dedup();
                let targets = Picks::ascending(targets);
                let edges = if gait == Gait::Rows { targets.edges_in(csr.clone()?) } else { wanted.clone() };
                (targets, edges)
            }
        };
        let rows = if gait == Gait::Rows { edges.clone() } else { wanted.clone() };
        let mut attached = Attached::of(rows.len());
        let (mut reads, mut sources, mut above) = (Vec::new(), None, 0);
        for (operand, access) in accesses(&bound.program, node) {
            let (count, mut search) = (bound.rows(operand), None);
            let mut through = |table: &Words, entries: &Picks| {
                let renumbered = self.renumbered(table, entries, count);
                if csr.as_ref().is_ok_and(|csr| Arc::ptr_eq(csr.indices(), table)) {
                    sources = Some(renumbered.clone());
                }
                search = renumbered.search;
                (renumbered.rows, renumbered.table)
            };
            let read = match (access, &node.op) {
                (Access::Own, _) => rows.clone(),
                (Access::Edges, _) => edges.clone(),
                (Access::Targets, _) => targets.clone(),
                (Access::Whole, _) => Picks::Run(0..count),
                (Access::Matrices(depth), _) => {
                    let rows = targets.iter().flat_map(|matrix| matrix * depth..(matrix + 1) * depth);
                    Picks::ascending(rows.map(|row| row as u32).collect())
                }
                (Access::Sources, _) => through(csr.clone()?.indices(), &edges).0,
                (Access::Table(term), _) => {
                    let (read, table) = through(bound.table(value, term).ok_or_else(|| uncuttable(value))?, &edges);
                    attached.tables.resize(term, None);
                    attached.tables.push(Some(table));
                    read
                }
                (Access::Part(_), Op::Stack(_)) => {
                    above += count;
                    rows.within(&(above - count..above))
                }
                (Access::Part(_), _) => {
                    let (read, table) = through(bound.gathered(value).ok_or_else(|| uncuttable(value))?, &rows);
                    attached.moves.push(Move { from: Picks::List(table), to: Picks::Run(0..rows.len()) });
                    read
                }
            };
            reads.push(Read { value: operand, rows: read, search });
        }
        if gait != Gait::Dense {
            let shape = self.shape(csr?, &targets, &edges)?;
            if let Op::Formula(formula) = &node.op {
                attached.tables.resize(formula.terms.len(), None);
                let terms = attached.tables.iter_mut().zip(&formula.terms);
                let own =
                    terms.filter(|(_, term)| term.index.as_ref().is_some_and(|index| formula.is_own_target(index)));
                own.for_each(|(table, _)| *table = Some(shape.targets().clone()));
            }
            attached.csr = Some(match sources {
                Some(sources) => Arc::new(shape.with_sources(sources.rows.len(), sources.table)?),
                None if gait == Gait::Clouds => Arc::new(shape.with_sources(rows.len(), shape.targets().clone())?),
                None => shape,
            });
        }
        if let (Gait::Clouds, Some(batch)) = (gait, bound.table(value, 0)) {
            let (clouds, batch) = Picks::distinct(&rows.of(batch), bound.workload(value).map_or(0, |csr| csr.rows()));
            attached.clouds = Some(Arc::new(Csr::grouping(clouds.len(), &batch)?));
        }
        Ok(Excerpt { rows, attached, reads })
    }

    fn renumbered(&mut self, table: &Words, entries: &Picks, count: usize) -> Renumbered {
        if let Some((.., known)) = self.tables.iter().find(|known| Arc::ptr_eq(&known.0, table) && known.1 == *entries)
        {
            return known.clone();
        }
        let search = self.bound.search_filling(table);
        let (rows, places) = match search {
            Some(_) => (entries.clone(), (0..entries.len() as u32).collect()),
            None => Picks::distinct(&entries.of(table), count),
        };
        let renumbered = Renumbered { rows, search, table: Arc::new(places) };
        self.tables.push((table.clone(), entries.clone(), renumbered.clone()));
        renumbered
    }

    /// These edges in the rows of these targets, all from one source.
    fn shape(&mut self, csr: &Csr, targets: &Picks, edges: &Picks) -> Result<Arc<Csr>> {
        let is_it =
            |known: &&(_, _, _, _)| Arc::ptr_eq(&known.0, csr.offsets()) && known.1 == *targets && known.2 == *edges;
        if let Some((.., known)) = self.graphs.iter().find(is_it) {
            return Ok(Arc::clone(known));
        }
        let ends = targets.iter().map(|row| edges.place_of(csr.span(row).end) as u32);
        let shape = Arc::new(Csr::new(1, [0].into_iter().chain(ends).collect(), vec![0; edges.len()])?);
        self.graphs.push((csr.offsets().clone(), targets.clone(), edges.clone(), shape.clone()));
        Ok(shape)
    }
}

fn uncuttable(value: Value) -> crate::Error {
    error!(Internal, "{value} has no table to cut")
}
