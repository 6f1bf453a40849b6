//! A bipartite graph in compressed rows, a row per target.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::sort::{self, Sorted};
use super::{Division, Schedule, Stats};
use crate::allocation::zeroed;
use crate::error::{Result, ensure};
use crate::process::loops::{all_chunks, all_ranges, for_row_runs, map_ranges};
use crate::process::threads::once;

/// The most nodes in a graph. Kernels index in 32 bits.
pub const MAX_NODES: usize = if cfg!(fuzzing) { 1 << 12 } else { 1 << 30 };
/// The most edges in a graph. With a loop added to every node, they still count in 32 bits.
pub const MAX_EDGES: usize = if cfg!(fuzzing) { 1 << 14 } else { 1 << 31 };
/// The most columns in a field or a layer's output.
pub const MAX_COLUMNS: usize = 1 << 24;

/// The edges that a thread takes at a time while a graph is prepared. A graph with fewer stays on one thread.
pub const EDGES_PER_TASK: usize = 1 << 16;

/// An index table that plans share, and that devices upload once.
pub type Words = Arc<Vec<u32>>;

/// Offsets ascend from 0 to the edge count, and every index is below `columns`.
///
/// Unchecked shaders and the CPU's unchecked loads rely on that, so the fields are private and
/// every constructor validates.
#[derive(Debug)]
pub struct Csr {
    columns: usize,
    offsets: Words,
    indices: Words,
    stats: OnceLock<Stats>,
    row_cache: Arc<RowCache>,
}

/// Data derived from the offsets alone, which every graph with the same offsets shares.
#[derive(Debug, Default)]
struct RowCache {
    targets: OnceLock<Words>,
    schedules: Mutex<BTreeMap<Division, Arc<Schedule>>>,
}

impl Csr {
    pub fn new(columns: usize, offsets: Vec<u32>, indices: Vec<u32>) -> Result<Self> {
        Self::sharing(columns, offsets, Arc::new(indices))
    }

    /// Returns a graph with the same edges, divided into rows by `offsets`.
    pub fn with_rows(&self, offsets: Vec<u32>) -> Result<Self> {
        Self::sharing(self.columns, offsets, self.indices.clone())
    }

    pub fn sharing(columns: usize, offsets: Vec<u32>, indices: Words) -> Result<Self> {
        check_size(offsets.len().saturating_sub(1).max(columns), 0)?;
        let spans_edges = offsets.first() == Some(&0) && offsets.last().map(|&end| end as usize) == Some(indices.len());
        ensure!(spans_edges && offsets.is_sorted(), "row offsets must ascend from 0 to {}", indices.len());
        Self::checked(columns, Arc::new(offsets), indices, Arc::default())
    }

    /// Returns a graph with the same rows, whose edges come from the sources in `indices`.
    pub fn with_sources(&self, columns: usize, indices: Words) -> Result<Self> {
        ensure!(indices.len() == self.edges(), "expected {} sources, found {}", self.edges(), indices.len());
        Self::checked(columns, self.offsets.clone(), indices, self.row_cache.clone())
    }

    fn checked(columns: usize, offsets: Words, indices: Words, row_cache: Arc<RowCache>) -> Result<Self> {
        let largest_of = |run: Range<usize>| indices[run].iter().fold(0, |largest, &index| index.max(largest));
        let largest = map_ranges(indices.len(), 4 * EDGES_PER_TASK, largest_of).into_iter().max().unwrap_or(0);
        ensure!(
            indices.is_empty() || (largest as usize) < columns,
            "expected column indices below {columns}, found {largest}"
        );
        Ok(Self { columns, offsets, indices, stats: OnceLock::new(), row_cache })
    }

    /// Builds a graph with `groups` rows, in which row `g` lists the positions where `numbers` holds `g`.
    pub fn grouping(groups: usize, numbers: &[u32]) -> Result<Self> {
        let members: Vec<_> = (0..).zip(numbers.iter().copied()).collect();
        Ok(Self::from_edges(groups, numbers.len(), &members)?.0)
    }

    /// Groups `(source, target)` pairs by target, keeping their order within a row.
    ///
    /// Also returns, for each stored edge, its position among the pairs.
    pub fn from_edges(rows: usize, columns: usize, edges: &[(u32, u32)]) -> Result<(Self, Vec<u32>)> {
        check_size(rows.max(columns), edges.len())?;
        check_ends(columns, rows, edges)?;
        let Sorted { offsets, sources, order } = sort::by_target(rows, edges)?;
        Ok((Self::new(columns, offsets, sources)?, order))
    }

    /// Builds each row in turn: `fill` pushes the row's sources.
    pub fn from_rows(rows: usize, columns: usize, mut fill: impl FnMut(usize, &mut Vec<u32>)) -> Result<Self> {
        check_size(rows, 0)?;
        let (mut offsets, mut indices) = (zeroed(rows + 1)?, Vec::new());
        for row in 0..rows {
            fill(row, &mut indices);
            ensure!(indices.len() <= MAX_EDGES + rows, "a graph may have {MAX_EDGES} edges at most");
            offsets[row + 1] = indices.len() as u32;
        }
        Self::new(columns, offsets, indices)
    }

    /// As [`Self::from_rows`] on all threads. `fill` writes the `degree(row)` sources of a row.
    pub fn from_degrees(
        rows: usize,
        columns: usize,
        degree: impl Fn(usize) -> usize + Sync,
        fill: impl Fn(usize, &mut [u32]) + Sync,
    ) -> Result<Self> {
        check_size(rows, 0)?;
        let (mut offsets, mut edges) = (zeroed::<u32>(rows + 1)?, 0);
        all_chunks(&mut offsets[1..], EDGES_PER_TASK / 32, |first, degrees| {
            degrees.iter_mut().zip(first..).for_each(|(slot, row)| *slot = degree(row) as u32);
            true
        });
        for offset in &mut offsets {
            edges += *offset as usize;
            ensure!(edges <= MAX_EDGES + rows, "a graph may have {MAX_EDGES} edges at most");
            *offset = edges as u32;
        }
        let mut indices = zeroed(edges)?;
        fill_by_row(&mut indices, &offsets, fill);
        Self::new(columns, offsets, indices)
    }

    /// Calls `fill`, on all threads, with each row's number and its part of `values`, which has one for each edge.
    pub fn fill_rows<T: Send>(&self, values: &mut [T], fill: impl Fn(usize, &mut [T]) + Sync) {
        fill_by_row(values, &self.offsets, fill);
    }

    /// Returns the graph with its self-loops removed, and then one appended to every row.
    pub fn with_one_loop_each(&self) -> Result<Self> {
        let others = |row: usize| self.sources(row).iter().filter(move |&&source| source as usize != row);
        Self::from_degrees(
            self.rows(),
            self.columns,
            |row| others(row).count() + 1,
            |row, sources| {
                match sources.len() > self.span(row).len() {
                    true => sources[..self.span(row).len()].copy_from_slice(self.sources(row)),
                    false => sources.iter_mut().zip(others(row)).for_each(|(slot, &source)| *slot = source),
                }
                sources[sources.len() - 1] = row as u32;
            },
        )
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn edges(&self) -> usize {
        self.indices.len()
    }

    pub fn offsets(&self) -> &Words {
        &self.offsets
    }

    pub fn indices(&self) -> &Words {
        &self.indices
    }

    #[inline]
    pub fn span(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    pub fn sources(&self, row: usize) -> &[u32] {
        &self.indices[self.span(row)]
    }

    /// Each edge's row.
    pub fn targets(&self) -> &Words {
        once(&self.row_cache.targets, || {
            let mut targets = vec![0; self.edges()];
            self.fill_rows(&mut targets, |row, targets| targets.fill(row as u32));
            Arc::new(targets)
        })
    }

    pub fn stats(&self) -> &Stats {
        self.stats.get_or_init(|| Stats::of(self))
    }

    pub fn schedule(&self, division: Division) -> Arc<Schedule> {
        let mut schedules = self.row_cache.schedules.lock().unwrap_or_else(PoisonError::into_inner);
        schedules.entry(division).or_insert_with(|| Arc::new(Schedule::new(self, division))).clone()
    }
}

fn fill_by_row<T: Send>(values: &mut [T], offsets: &[u32], fill: impl Fn(usize, &mut [T]) + Sync) {
    for_row_runs(values, offsets, EDGES_PER_TASK, |rows, mut values| {
        for row in rows {
            fill(row, values.split_off_mut(..(offsets[row + 1] - offsets[row]) as usize).unwrap_or_default());
        }
    });
}

/// Fails unless each edge is from one of `sources` nodes to one of `targets`.
pub fn check_ends(sources: usize, targets: usize, edges: &[(u32, u32)]) -> Result<()> {
    let are_within = all_ranges(edges.len(), 2 * EDGES_PER_TASK, |run| {
        let largest = edges[run].iter().fold((0, 0), |most, edge| (edge.0.max(most.0), edge.1.max(most.1)));
        (largest.0 as usize) < sources && (largest.1 as usize) < targets
    });
    for (edge, &(source, target)) in edges.iter().enumerate().take_while(|_| !are_within) {
        for (side, node, count) in [("source", source, sources), ("target", target, targets)] {
            ensure!(
                (node as usize) < count,
                "edge {edge}: {side} node {node} is out of range for a graph of {count} nodes"
            );
        }
    }
    Ok(())
}

pub fn check_size(nodes: usize, edges: usize) -> Result<()> {
    ensure!(nodes <= MAX_NODES, "a graph may have {MAX_NODES} nodes at most, found {nodes}");
    ensure!(edges <= MAX_EDGES, "a graph may have {MAX_EDGES} edges at most, found {edges}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges_keep_their_order_within_a_row() {
        let (csr, order) = Csr::from_edges(3, 4, &[(3, 2), (1, 0), (0, 2), (3, 2)]).unwrap();
        assert_eq!(**csr.offsets(), [0, 1, 1, 4]);
        assert_eq!(**csr.indices(), [1, 3, 0, 3]);
        assert_eq!(order, [1, 0, 2, 3]);
    }

    #[test]
    fn a_large_graph_gets_its_loops_and_targets_as_a_small_one_does() {
        let degree = |row: usize| if row == 7 { 3 * EDGES_PER_TASK } else { row % 5 };
        let sources = |row: usize| (0..degree(row)).map(move |at| ((row + 3 * at * (row % 2)) % 90_000) as u32);
        let csr = Csr::from_rows(90_000, 90_000, |row, out| out.extend(sources(row))).unwrap();
        let looped = csr.with_one_loop_each().unwrap();
        for row in 0..90_000 {
            let expected = sources(row).filter(|&source| source as usize != row).chain([row as u32]);
            assert!(looped.sources(row).iter().copied().eq(expected), "row {row}");
            assert!(csr.targets()[csr.span(row)].iter().all(|&target| target as usize == row));
        }
    }

    #[test]
    fn invalid_tables_are_refused() {
        assert!(Csr::new(2, vec![0, 1], vec![2]).is_err());
        assert!(Csr::new(2, vec![0, 2, 1], vec![0]).is_err());
        assert!(Csr::new(2, vec![0, 2], vec![0]).is_err());
        assert!(Csr::new(2, vec![], vec![]).is_err());
    }
}
