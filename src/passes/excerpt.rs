//! An operation on some of its rows: its graph and tables renumbered, and the rows that it then reads.

use std::sync::Arc;

use super::bind::{Attached, Bound, Move, PartRow};
use crate::error::{Result, error};
use crate::graph::{Csr, Picks, Words};
use crate::ir::{Access, IterationDomain, Op, Value};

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

    /// `wanted` must consist of whole clouds, whole matrices or all rows, where the iteration domain asks for that.
    pub fn excerpt(&mut self, value: Value, wanted: &Picks) -> Result<Excerpt> {
        let (bound, node) = (self.bound, &self.bound.program[value]);
        let (domain, csr) = (node.op.domain(), bound.csr(value));
        let (targets, edges) = match domain {
            IterationDomain::Rows | IterationDomain::Whole => (Picks::Run(0..0), wanted.clone()),
            IterationDomain::Matrices => {
                let height = bound.program.matrix_height(node);
                let targets =
                    Picks::ascending(wanted.iter().step_by(height).map(|row| (row / height) as u32).collect());
                let edges = targets.edges_in(csr.clone()?);
                (targets, edges)
            }
            IterationDomain::Targets | IterationDomain::Clouds => (wanted.clone(), wanted.edges_in(csr.clone()?)),
            IterationDomain::Edges | IterationDomain::EdgesByTarget => {
                let mut targets = wanted.of(csr.clone()?.targets()).into_owned();
                targets.dedup();
                let targets = Picks::ascending(targets);
                let edges = if domain == IterationDomain::EdgesByTarget {
                    targets.edges_in(csr.clone()?)
                } else {
                    wanted.clone()
                };
                (targets, edges)
            }
        };
        let rows = if domain == IterationDomain::EdgesByTarget { edges.clone() } else { wanted.clone() };
        let mut attached = Attached::of(rows.len());
        let (mut reads, mut sources, mut above) = (Vec::new(), None, 0);
        for (operand, access) in bound.program.accesses(node) {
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
                (Access::Matrices, _) => {
                    let depth = bound.program.matrix_height(node);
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
                (Access::Part(part), _) => {
                    let (read, moved) = match bound.gathered(value) {
                        Some(table) => {
                            let (read, table) = through(table, &rows);
                            (read, Move { from: Picks::List(table), to: Picks::Run(0..rows.len()) })
                        }
                        None => part_of_take(bound.take_sources(value), &rows, part, count),
                    };
                    attached.moves.push(moved);
                    read
                }
            };
            reads.push(Read { value: operand, rows: read, search });
        }
        if !matches!(domain, IterationDomain::Rows | IterationDomain::Whole) {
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
                None if domain == IterationDomain::Clouds => {
                    Arc::new(shape.with_sources(rows.len(), shape.targets().clone())?)
                }
                None => shape,
            });
        }
        if let (IterationDomain::Clouds, Some(batch)) = (domain, bound.table(value, 0)) {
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

/// Returns the rows that the `wanted` rows of a `Take` read of one part, which has `count`, and where they go.
fn part_of_take(sources: &[PartRow], wanted: &Picks, part: usize, count: usize) -> (Picks, Move) {
    let own = wanted.iter().map(|row| sources[row]).zip(0..).filter(|(source, _)| source.part as usize == part);
    let (from, to): (Vec<_>, Vec<_>) = own.map(|(source, place)| (source.row, place)).unzip();
    let (read, places) = Picks::distinct(&from, count);
    (read, Move { from: Picks::in_order(places), to: Picks::in_order(to) })
}

fn uncuttable(value: Value) -> crate::Error {
    error!(Internal, "{value} has no table to cut")
}
