//! Works out the graphs and indexes that a program describes, each once, in the order that kernels store rows.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use fearless_simd::Level;

use crate::allocation::zeroed;
use crate::communicator::Peers;
use crate::error::{Result, ensure, error};
use crate::graph::spatial::{self, Query, TREE_DIMENSIONS};
use crate::graph::{Csr, EDGES_PER_TASK, Graph, Words, check_size};
use crate::ir::{Adjacency, Column, Edit, Fill, Host, Index, Leaf, Numbers, Pairs, Rows, Search, Side};
use crate::matrix::Matrix;

/// The origin of a loop that an edit added.
const NEW_LOOP: u32 = u32::MAX;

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
    made_tables: RefCell<BTreeMap<Index, Cached<Option<Words>>>>,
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
    pub fn hand_on(&mut self) -> Self {
        Self { columns: std::mem::take(&mut self.columns), ..self.clone() }
    }
}

fn stored_pairs(csr: &Csr) -> impl Iterator<Item = (u32, u32)> + '_ {
    csr.indices().iter().copied().zip(csr.targets().iter().copied())
}

/// The graph after an edit, and the edge that each of its edges was before.
fn edited(csr: &Csr, edit: Edit) -> Result<(Csr, Vec<u32>)> {
    if edit == Edit::Reverse {
        let turned: Vec<_> = stored_pairs(csr).map(|(source, target)| (target, source)).collect();
        return Csr::from_edges(csr.columns(), csr.rows(), &turned);
    }
    let mut origins = Vec::new();
    let edited = Csr::from_rows(csr.rows(), csr.columns(), |row, sources| {
        for edge in csr.span(row).filter(|&edge| !edit.removes_loops() || csr.indices()[edge] as usize != row) {
            sources.push(csr.indices()[edge]);
            origins.push(edge as u32);
        }
        if edit.adds_loops() {
            sources.push(row as u32);
            origins.push(NEW_LOOP);
        }
    })?;
    Ok((edited, origins))
}

pub fn last_loop(csr: &Csr, node: usize) -> Option<usize> {
    csr.span(node).rfind(|&edge| csr.indices()[edge] as usize == node)
}

fn carried(before: &Csr, edit: Edit, fill: Fill) -> Result<Csr> {
    let (after, origins) = edited(before, edit)?;
    Csr::from_rows(after.edges(), before.edges(), |edge, sources| {
        let node = after.targets()[edge] as usize;
        match (origins[edge], fill) {
            (NEW_LOOP, Fill::Nothing) => {}
            (NEW_LOOP, Fill::Incoming) => sources.extend(&origins[after.span(node).start..edge]),
            (NEW_LOOP, Fill::LastLoop) => sources.extend(last_loop(before, node).map(|edge| edge as u32)),
            (origin, _) => sources.push(origin),
        }
    })
}

impl<'a> Topology<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (csrs, tables, leaves, columns, made_tables, counts, orders, num_graphs, fields_read) = Default::default();
        let (peers, is_reused) = (None, false);
        Self {
            graph,
            peers,
            is_reused,
            csrs,
            tables,
            leaves,
            columns,
            made_tables,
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
                    let mut table = self.made(index)?.unwrap_or_default();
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

    fn made(&self, index: &Index) -> Result<Option<Words>> {
        if !matches!(index, Index::Column(..) | Index::Origin(_) | Index::Aligned(..)) {
            return Ok(None);
        }
        self.cached(&self.made_tables, index, || Ok(self.made_table(index)?.map(Arc::new)))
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

    fn merged(&self, graphs: &Arc<[Adjacency]>) -> Result<Csr> {
        let merged = Adjacency::Merged(graphs.clone());
        let (sources, mut edges, mut parts) = (merged.sources(), Vec::new(), Vec::new());
        check_size(self.rows(&sources)?, 0)?;
        for (graph, part) in graphs.iter().zip(0..) {
            let sets = if let Rows::Stacked(sets) = &sources { &sets[..] } else { &[] };
            let above = sets.iter().take_while(|set| **set != graph.sources());
            let first = above.map(|set| self.rows(set)).sum::<Result<usize>>()? as u32;
            edges.extend(stored_pairs(&*self.known(graph)?).map(|(source, target)| (first + source, target)));
            parts.resize(edges.len(), part);
        }
        let (csr, order) = Csr::from_edges(self.rows(&merged.targets())?, self.rows(&sources)?, &edges)?;
        let parts = order.iter().map(|&edge| parts[edge as usize]).collect();
        self.keep_table(Index::Part(graphs.clone()), parts);
        Ok(csr)
    }

    /// Also keeps the order in which it stores the edges.
    fn listed(&self, ends: &Arc<[Index; 2]>) -> Result<Csr> {
        let (sources, targets) = (self.known_table(&ends[0])?, self.known_table(&ends[1])?);
        let edges = Vec::from_iter(sources.iter().copied().zip(targets.iter().copied()));
        let (csr, mut order) = Csr::from_edges(self.rows(&ends[1].range())?, self.rows(&ends[0].range())?, &edges)?;
        if let Some(given) = self.given_order(&ends[0].domain())? {
            order.iter_mut().for_each(|edge| *edge = given[*edge as usize]);
        }
        self.orders.borrow_mut().insert(Adjacency::Listed(ends.clone()).edges(), self.entry(Some(Arc::new(order))));
        Ok(csr)
    }

    /// Within a relation the nodes ascend, so that a product reads their rows in order.
    fn paired(&self, pairs: &Arc<Pairs>) -> Result<Csr> {
        let (nodes, columns) = (self.known_table(&pairs.nodes)?, self.rows(&pairs.nodes.range())?);
        let by_relation = Csr::grouping(self.rows(&pairs.relations.range())?, &self.known_table(&pairs.relations)?)?;
        let (mut pair_of, mut edges) = (zeroed::<u32>(nodes.len())?, Vec::new());
        let csr = Csr::from_rows(by_relation.rows(), columns, |relation, sources| {
            edges.clear();
            edges.extend(by_relation.sources(relation).iter().map(|&edge| (nodes[edge as usize], edge)));
            edges.sort_unstable();
            for sharing in edges.chunk_by(|a, b| pairs.compact && a.0 == b.0) {
                sharing.iter().for_each(|&(_, edge)| pair_of[edge as usize] = sources.len() as u32);
                sources.push(sharing[0].0);
            }
        })?;
        self.keep_table(Index::Pair(pairs.clone()), pair_of);
        Ok(csr)
    }

    /// The rows that a search will fill. Until then every edge is a loop, so that each index is in range.
    fn room_for(&self, search: &Search) -> Result<Csr> {
        let clouds = self.csr(&Adjacency::members(Index::Batch(search.points.clone())))?;
        let batch = self.table(&Index::Batch(search.points.clone()))?;
        let most = |point: usize| {
            let candidates = clouds.span(batch[point] as usize).len() - usize::from(!search.finds_itself);
            candidates.min(search.most)
        };
        let is_worth_counting = search.radius.is_some() && (0..batch.len()).map(most).sum::<usize>() > EDGES_PER_TASK;
        let counts = is_worth_counting.then(|| self.neighbour_counts(search, &clouds)).transpose()?.flatten();
        let room = |point: usize| {
            let neighbours = counts.as_ref().map_or_else(|| most(point), |counts| counts[point] as usize);
            neighbours + usize::from(search.edit.is_some_and(Edit::adds_loops))
        };
        check_size(batch.len(), (0..batch.len()).map(room).sum())?;
        Csr::from_degrees(batch.len(), batch.len(), room, |point, sources| sources.fill(point as u32))
    }

    /// The most neighbours that each point can have within the radius, if the host has the points and a tree pays.
    fn neighbour_counts(&self, search: &Search, clouds: &Csr) -> Result<Option<Vec<u32>>> {
        /// A device may round a distance otherwise.
        const MARGIN: f32 = 1.0 + 1e-5;
        let field = search.field.as_ref().and_then(|name| self.reading(name).stored_field(name).ok());
        let suits = |points: &&Matrix| points.width() <= TREE_DIMENSIONS && points.rows() == clouds.edges();
        let Some(points) = field.map(|field| &*field.values).filter(suits) else { return Ok(None) };
        let (query, mut counts) = (search.query(), zeroed(points.rows())?);
        let query =
            Query { reach: query.reach.map(|reach| reach * MARGIN + f32::MIN_POSITIVE), only_counts: true, ..query };
        for found in spatial::search(Level::new(), points, clouds, query)? {
            found.counts.into_iter().for_each(|(point, count)| counts[point as usize] = count);
        }
        Ok(Some(counts))
    }

    /// Each stored row's place in the user's order, unless they are the same.
    pub fn given_order(&self, rows: &Rows) -> Result<Option<Words>> {
        match rows {
            Rows::Edges(graph @ Adjacency::Listed(_)) => drop(self.csr(graph)?),
            Rows::Edges(_) | Rows::Stacked(_) => {}
            Rows::Nodes => return Ok(self.graph.node_order().cloned()),
            _ => return Ok(None),
        }
        let or_same = |rows: &Rows, order: Option<Words>| match order {
            Some(order) => Ok(order),
            None => self.table(&Index::Same(rows.clone())),
        };
        self.cached(&self.orders, rows, || {
            let order = match rows {
                Rows::Edges(Adjacency::Given(name)) => {
                    return Ok(self.graph.edge_list(name)?.order.clone().map(Arc::new));
                }
                Rows::Edges(Adjacency::Edited(graph, edit)) => self.edited_order(graph, *edit)?,
                Rows::Edges(Adjacency::Complete(sets)) => {
                    let (sources, targets) = (self.given_order(&sets[0])?, self.given_order(&sets[1])?);
                    if sources.is_none() && targets.is_none() {
                        return Ok(None);
                    }
                    let (sources, targets) = (or_same(&sets[0], sources)?, or_same(&sets[1], targets)?);
                    let (mut order, count) = (zeroed(self.rows(rows)?)?, sources.len() as u32);
                    let pairs = targets.iter().flat_map(|target| sources.iter().map(move |own| target * count + own));
                    order.iter_mut().zip(pairs).for_each(|(place, given)| *place = given);
                    order
                }
                Rows::Stacked(sets) => {
                    let orders = sets.iter().map(|set| self.given_order(set)).collect::<Result<Vec<_>>>()?;
                    if orders.iter().all(Option::is_none) {
                        return Ok(None);
                    }
                    let mut order = Vec::new();
                    for (set, own) in sets.iter().zip(orders) {
                        let above = order.len() as u32;
                        order.extend(or_same(set, own)?.iter().map(|row| above + row));
                    }
                    order
                }
                _ => return Ok(None),
            };
            Ok(Some(Arc::new(order)))
        })
    }

    fn edited_order(&self, graph: &Adjacency, edit: Edit) -> Result<Vec<u32>> {
        let ((after, origins), before) = (edited(&*self.csr(graph)?, edit)?, self.given_order(&graph.edges())?);
        let (nodes, mut ranking) = (self.given_order(&graph.targets())?, Vec::from_iter(0..origins.len()));
        let given = |order: &Option<Words>, row: u32| order.as_ref().map_or(row, |order| order[row as usize]);
        ranking.sort_by_key(|&edge| match origins[edge] {
            NEW_LOOP => (true, given(&nodes, after.targets()[edge])),
            origin => (false, given(&before, origin)),
        });
        let mut order = zeroed(ranking.len())?;
        ranking.into_iter().zip(0..).for_each(|(edge, place)| order[edge] = place);
        Ok(order)
    }

    /// The inverse of [`Self::given_order`].
    fn stored_order(&self, rows: &Rows) -> Result<Option<Vec<u32>>> {
        let Some(order) = self.given_order(rows)? else { return Ok(None) };
        let mut stored = zeroed(order.len())?;
        order.iter().zip(0..).for_each(|(&given, row)| stored[given as usize] = row);
        Ok(Some(stored))
    }

    /// Returns a value's rows, which are as kernels store them, in the user's order.
    pub fn in_given_order(&self, rows: &Rows, values: &Matrix) -> Result<Matrix> {
        self.stored_order(rows)?.map_or_else(|| values.rows_at(0..values.rows()), |stored| values.gather(&stored))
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
        if let Some(table) = self.made(index)? {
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
