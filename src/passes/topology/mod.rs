//! Works out the graphs and indexes that a program describes, each once, in the order that kernels store rows.

mod graphs;
mod order;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::allocation::zeroed;
use crate::communicator::Peers;
use crate::error::{Result, ensure, error};
use crate::graph::{Csr, Graph, Words, check_size};
use crate::ir::{Adjacency, Column, Edit, Host, Index, Leaf, Numbers, Rows, Search, Side};
use crate::matrix::Matrix;
pub use graphs::last_loop;
use graphs::{carried, edited};

pub struct Topology<'a> {
    pub graph: &'a Graph,
    /// If the graph is a saved part, the ranks that hold the others.
    pub peers: Peers<'a>,
    /// Whether it started from the cache of a graph with the same nodes and edges.
    pub is_reused: bool,
    csrs: RefCell<BTreeMap<Adjacency, Cached<Arc<Csr>>>>,
    tables: RefCell<BTreeMap<Index, Cached<Words>>>,
    leaves: RefCell<Vec<(Leaf, Cached<Arc<Matrix>>)>>,
    columns: RefCell<BTreeMap<Column, Cached<Numbers>>>,
    /// The tables of indexes that are made from columns, in the user's order.
    column_tables: RefCell<BTreeMap<Index, Cached<Option<Words>>>>,
    /// Of the rows that columns make.
    counts: RefCell<BTreeMap<Column, Cached<usize>>>,
    orders: RefCell<BTreeMap<Rows, Cached<Option<Words>>>>,
    num_graphs: OnceCell<usize>,
    /// The fields that have gone into the entry that is being computed, if one is.
    fields_read: RefCell<Option<Vec<Arc<str>>>>,
}

#[derive(Clone)]
struct Cached<T> {
    value: T,
    /// The fields that it depends on, beside the edges.
    fields: Arc<[Arc<str>]>,
}

/// What a [`Topology`] has computed, kept for later graphs with the same edges.
#[derive(Clone)]
pub struct TopologyCache {
    graph: Graph,
    csrs: BTreeMap<Adjacency, Cached<Arc<Csr>>>,
    tables: BTreeMap<Index, Cached<Words>>,
    leaves: Vec<(Leaf, Cached<Arc<Matrix>>)>,
    /// They are kept only for a later stage of the same run.
    columns: BTreeMap<Column, Cached<Numbers>>,
    counts: BTreeMap<Column, Cached<usize>>,
    orders: BTreeMap<Rows, Cached<Option<Words>>>,
}

impl TopologyCache {
    /// Returns a copy for the next stage, which takes the columns.
    pub fn for_next_stage(&mut self) -> Self {
        Self { columns: std::mem::take(&mut self.columns), ..self.clone() }
    }
}

impl<'a> Topology<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (csrs, tables, leaves, columns, column_tables, counts, orders, num_graphs, fields_read) =
            Default::default();
        let (peers, is_reused) = (None, false);
        Self {
            graph,
            peers,
            is_reused,
            csrs,
            tables,
            leaves,
            columns,
            column_tables,
            counts,
            orders,
            num_graphs,
            fields_read,
        }
    }

    pub fn among(self, peers: Peers<'a>) -> Self {
        Self { peers, ..self }
    }

    /// Starts with the entries of `earlier` that still hold: none, unless both graphs have the same edges.
    pub fn reusing(self, earlier: Option<&TopologyCache>) -> Self {
        let Some(earlier) = earlier.filter(|earlier| earlier.graph.shares_structure_with(self.graph)) else {
            return self;
        };
        let is_unchanged = |name: &str| match (earlier.graph.source_field(name), self.graph.source_field(name)) {
            (Ok(before), Ok(now)) => before.values.has_values_of(&now.values),
            _ => false,
        };
        let is_unchanged = {
            let known = RefCell::new(BTreeMap::new());
            move |name: &Arc<str>| *known.borrow_mut().entry(name.clone()).or_insert_with(|| is_unchanged(name))
        };
        let TopologyCache { mut csrs, mut tables, mut leaves, mut counts, mut orders, .. } = earlier.clone();
        csrs.retain(|_, entry| entry.fields.iter().all(&is_unchanged));
        tables.retain(|_, entry| entry.fields.iter().all(&is_unchanged));
        leaves.retain(|(_, entry)| entry.fields.iter().all(&is_unchanged));
        counts.retain(|_, entry| entry.fields.iter().all(&is_unchanged));
        orders.retain(|_, entry| entry.fields.iter().all(&is_unchanged));
        let (csrs, tables, leaves) = (csrs.into(), tables.into(), leaves.into());
        Self { csrs, tables, leaves, counts: counts.into(), orders: orders.into(), is_reused: true, ..self }
    }

    pub fn into_cache(self) -> TopologyCache {
        let (csrs, tables, leaves) = (self.csrs.take(), self.tables.take(), self.leaves.take());
        let (counts, orders) = (self.counts.take(), self.orders.take());
        TopologyCache { graph: self.graph.clone(), csrs, tables, leaves, columns: BTreeMap::new(), counts, orders }
    }

    /// As [`Self::into_cache`], with the columns too, for [`Self::continuing`].
    pub fn into_stage_cache(self) -> TopologyCache {
        TopologyCache { columns: self.columns.take(), ..self.into_cache() }
    }

    /// Adds what an earlier stage computed on this graph, before the graph had that stage's results.
    pub fn continuing(mut self, earlier: Option<TopologyCache>) -> Self {
        if let Some(TopologyCache { mut csrs, mut tables, mut columns, mut counts, mut orders, .. }) = earlier {
            csrs.append(self.csrs.get_mut());
            tables.append(self.tables.get_mut());
            columns.append(self.columns.get_mut());
            counts.append(self.counts.get_mut());
            orders.append(self.orders.get_mut());
            (self.csrs, self.tables, self.columns) = (csrs.into(), tables.into(), columns.into());
            (self.counts, self.orders) = (counts.into(), orders.into());
        }
        self
    }

    /// Notes that the entry which is being computed depends on this field, and returns the graph to read it from.
    pub(super) fn reading(&self, field: &str) -> &'a Graph {
        self.note_fields(&[field.into()]);
        self.graph
    }

    fn note_fields(&self, fields: &[Arc<str>]) {
        let Some(read) = &mut *self.fields_read.borrow_mut() else { return };
        for field in fields {
            if !read.contains(field) {
                read.push(field.clone());
            }
        }
    }

    /// An entry that depends on the fields that have been read so far.
    fn entry<T>(&self, value: T) -> Cached<T> {
        Cached { value, fields: self.fields_read.borrow().as_deref().unwrap_or_default().into() }
    }

    /// Returns `held`, or else what `make` computes, which `keep` is given too.
    fn remembered<T: Clone>(
        &self,
        held: Option<Cached<T>>,
        make: impl FnOnce() -> Result<T>,
        keep: impl FnOnce(Cached<T>),
    ) -> Result<T> {
        let made = || {
            let (outer, entry) = (self.fields_read.replace(Some(Vec::new())), make().map(|value| self.entry(value)));
            self.fields_read.replace(outer);
            let entry = entry?;
            keep(entry.clone());
            Ok(entry)
        };
        let Cached { value, fields } = held.map_or_else(made, Result::Ok)?;
        self.note_fields(&fields);
        Ok(value)
    }

    fn cached<K: Ord + Clone, T: Clone>(
        &self,
        cache: &RefCell<BTreeMap<K, Cached<T>>>,
        key: &K,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let held = cache.borrow().get(key).cloned();
        self.remembered(held, make, |entry| drop(cache.borrow_mut().insert(key.clone(), entry)))
    }

    /// Returns the matrix of a leaf that follows from the edges. `make` computes it the first time.
    pub(super) fn leaf(&self, leaf: &Leaf, make: impl FnOnce() -> Result<Matrix>) -> Result<Arc<Matrix>> {
        let held = self.leaves.borrow().iter().find(|(own, _)| own == leaf).map(|(_, entry)| entry.clone());
        self.remembered(held, || make().map(Arc::new), |entry| self.leaves.borrow_mut().push((leaf.clone(), entry)))
    }

    /// Keeps a table that building a graph yields along the way.
    fn keep_table(&self, index: Index, table: Vec<u32>) {
        self.tables.borrow_mut().insert(index, self.entry(Arc::new(table)));
    }

    pub fn rows(&self, rows: &Rows) -> Result<usize> {
        match rows {
            Rows::Nodes => self.graph.node_count(""),
            Rows::Typed(name) => self.graph.node_count(name),
            Rows::Stacked(sets) => sets.iter().map(|set| self.rows(set)).sum(),
            Rows::Graphs => Ok(*self.num_graphs.get_or_init(|| self.graph.num_graphs())),
            Rows::Edges(Adjacency::Listed(ends)) => self.rows(&ends[0].domain()),
            Rows::Edges(Adjacency::Complete(sets)) => {
                let pairs = self.rows(&sets[0])?.saturating_mul(self.rows(&sets[1])?);
                check_size(0, pairs).map(|()| pairs)
            }
            Rows::Edges(graph) => Ok(self.csr(graph)?.edges()),
            Rows::Chosen => Ok(self.graph.chosen.len()),
            Rows::Fixed(count) => Ok(*count),
            Rows::Listed(name) => Ok(self.reading(name).source_field(name)?.values.rows()),
            Rows::Repeated(counts) => self.cached(&self.counts, counts, || self.total(counts)),
        }
    }

    pub fn csr(&self, adjacency: &Adjacency) -> Result<Arc<Csr>> {
        self.cached(&self.csrs, adjacency, || {
            let csr = match adjacency {
                Adjacency::Given(name) => return Ok(self.graph.edge_list(name)?.csr.clone()),
                Adjacency::Matrix { .. } | Adjacency::Segments { .. } => return Ok(self.graph.csr().clone()),
                Adjacency::Nonzeros { field, .. } => {
                    return Ok(self.reading(field).stored_field(field)?.compressed()?.0);
                }
                Adjacency::Edited(graph, edit) => match (&**graph, edit) {
                    (Adjacency::Given(name), Edit::OneLoop) => return self.graph.edge_list(name)?.looped(),
                    _ => edited(&*self.known(graph)?, *edit)?.0,
                },
                Adjacency::Carried(graph, edit, fill) => carried(&*self.known(graph)?, *edit, *fill)?,
                Adjacency::Members(index) => Csr::grouping(self.rows(&index.range())?, &self.known_table(index)?)?,
                Adjacency::Through(graph, index) => {
                    self.csr(graph)?.with_sources(self.rows(&index.range())?, self.known_table(index)?)?
                }
                Adjacency::Merged(graphs) => self.merged(graphs)?,
                Adjacency::Pairs(pairs) => self.paired(pairs)?,
                Adjacency::Found(search) => self.room_for(search)?,
                Adjacency::Listed(ends) => self.listed(ends)?,
                Adjacency::Complete(sets) => {
                    let (sources, targets) = (self.rows(&sets[0])?, self.rows(&sets[1])?);
                    check_size(0, sources.saturating_mul(targets))?;
                    let number = |_, row: &mut [u32]| row.iter_mut().zip(0..).for_each(|(own, source)| *own = source);
                    Csr::from_degrees(targets, sources, |_| sources, number)?
                }
                Adjacency::Cut(..) | Adjacency::Joined(..) => {
                    return Err(error!(Internal, "{adjacency} is made from a program that is bound already"));
                }
            };
            Ok(Arc::new(csr))
        })
    }

    pub fn table(&self, index: &Index) -> Result<Words> {
        self.cached(&self.tables, index, || {
            let count = || self.rows(&index.domain());
            let table = match index {
                Index::End(graph, Side::Source) => return Ok(self.csr(graph)?.indices().clone()),
                Index::End(graph, Side::Target) => return Ok(self.csr(graph)?.targets().clone()),
                Index::Batch(rows) => return self.graph.batch(rows.node_type().unwrap_or("")),
                Index::Same(_) => (0..count()? as u32).collect(),
                Index::All(_) => zeroed(count()?)?,
                Index::Number(rows, count) => self.graph.numbering(rows.node_type().unwrap_or(""), *count)?,
                Index::Field { name, column, count, .. } => self.reading(name).numbers(name, *column, *count)?,
                Index::Cell(rows, columns) => {
                    check_size(self.rows(&index.range())?, 0)?;
                    let width = self.rows(&columns.range())? as u32;
                    let (rows, columns) = (self.known_table(rows)?, self.known_table(columns)?);
                    rows.iter().zip(columns.iter()).map(|(row, column)| row * width + column).collect()
                }
                Index::Then(first, next) => {
                    let next = self.known_table(next)?;
                    self.known_table(first)?.iter().map(|&row| next[row as usize]).collect()
                }
                Index::Stacked(sets, part) => {
                    (self.rows(&Rows::Stacked(sets[..*part].into()))? as u32..).take(count()?).collect()
                }
                Index::Chosen(rows) => {
                    let Some(stored) = self.stored_order(rows)? else { return Ok(self.graph.chosen.clone()) };
                    self.graph.chosen.iter().map(|&given| stored[given as usize]).collect()
                }
                Index::Opposite => {
                    let rows = count()? as u32;
                    (rows / 2..rows).chain(0..rows / 2).collect()
                }
                Index::Column(..) | Index::Origin(_) | Index::Aligned(..) => {
                    let mut table = self.column_table(index)?.unwrap_or_default();
                    if let Some(order) = self.given_order(&index.domain())? {
                        table = Arc::new(order.iter().map(|&given| table[given as usize]).collect());
                    }
                    if let Some(stored) = self.stored_order(&index.range())? {
                        table = Arc::new(table.iter().map(|&row| stored[row as usize]).collect());
                    }
                    return Ok(table);
                }
                Index::Part(graphs) => return self.made_with(&Adjacency::Merged(graphs.clone()), index),
                Index::Pair(pairs) => return self.made_with(&Adjacency::Pairs(pairs.clone()), index),
            };
            Ok(Arc::new(table))
        })
    }

    /// Returns the table of an index that is made from a column, in the user's order, or `None` for another index.
    fn column_table(&self, index: &Index) -> Result<Option<Words>> {
        if !matches!(index, Index::Column(..) | Index::Origin(_) | Index::Aligned(..)) {
            return Ok(None);
        }
        self.cached(&self.column_tables, index, || Ok(self.made_table(index)?.map(Arc::new)))
    }

    /// A table that building this graph leaves behind.
    fn made_with(&self, adjacency: &Adjacency, index: &Index) -> Result<Words> {
        self.csr(adjacency)?;
        let table = self.tables.borrow().get(index).map(|entry| entry.value.clone());
        table.ok_or_else(|| error!(Internal, "{adjacency} left no table"))
    }

    fn known(&self, graph: &Adjacency) -> Result<Arc<Csr>> {
        self.known_table(&graph.end(Side::Source))?;
        self.csr(graph)
    }

    fn known_table(&self, index: &Index) -> Result<Words> {
        let has_gaps = index.domain().search().is_some_and(Search::leaves_gaps);
        let is_known = matches!(index, Index::Same(_)) || index.is_known() && !has_gaps;
        ensure!(is_known, "edges that a search finds can only send messages to their targets");
        self.table(index)
    }
}

impl Host for Topology<'_> {
    fn graph(&self) -> &Graph {
        self.graph
    }

    fn note_field(&self, name: &str) {
        self.reading(name);
    }

    fn count(&self, rows: &Rows) -> Result<usize> {
        self.rows(rows)
    }

    fn given_table(&self, index: &Index) -> Result<Words> {
        if let Some(table) = self.column_table(index)? {
            return Ok(table);
        }
        let (domain, range) = (self.given_order(&index.domain())?, self.given_order(&index.range())?);
        if matches!(index, Index::Same(_)) || domain.is_none() && range.is_none() {
            return self.known_table(index);
        }
        let stored = self.known_table(index)?;
        let (mut table, given) = (zeroed(stored.len())?, |order: &Option<Words>, row: u32| {
            order.as_ref().map_or(row, |order| order[row as usize])
        });
        stored.iter().zip(0..).for_each(|(&to, from)| table[given(&domain, from) as usize] = given(&range, to));
        Ok(Arc::new(table))
    }

    fn numbers(&self, column: &Column) -> Result<Numbers> {
        self.cached(&self.columns, column, || self.evaluate(column).map(Arc::new))
    }
}
