//! Builds the graphs that a program derives: edited, merged, listed and paired ones, and the room for a search.

use std::sync::Arc;

use fearless_simd::Level;

use super::Topology;
use crate::allocation::zeroed;
use crate::error::Result;
use crate::graph::spatial::{self, Query, TREE_DIMENSIONS};
use crate::graph::{Csr, EDGES_PER_TASK, check_size};
use crate::ir::{Adjacency, Edit, Fill, Index, Pairs, Rows, Search};
use crate::matrix::Matrix;

/// The origin of a loop that an edit added.
pub const NEW_LOOP: u32 = u32::MAX;

fn stored_pairs(csr: &Csr) -> impl Iterator<Item = (u32, u32)> + '_ {
    csr.indices().iter().copied().zip(csr.targets().iter().copied())
}

/// The graph after an edit, and the edge that each of its edges was before.
pub(super) fn edited(csr: &Csr, edit: Edit) -> Result<(Csr, Vec<u32>)> {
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

pub(super) fn carried(before: &Csr, edit: Edit, fill: Fill) -> Result<Csr> {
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

impl Topology<'_> {
    pub(super) fn merged(&self, graphs: &Arc<[Adjacency]>) -> Result<Csr> {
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
    pub(super) fn listed(&self, ends: &Arc<[Index; 2]>) -> Result<Csr> {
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
    pub(super) fn paired(&self, pairs: &Arc<Pairs>) -> Result<Csr> {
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
    pub(super) fn room_for(&self, search: &Search) -> Result<Csr> {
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
}
