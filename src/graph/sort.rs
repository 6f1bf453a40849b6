//! Sorts edges by target, keeping their order within a row.

use rayon::prelude::*;

use crate::allocation::zeroed;
use crate::error::Result;
use crate::process::threads;

/// Fewer edges than this are sorted in one pass, since they fit in the cache.
const MANY_EDGES: usize = 1 << 17;
/// The buckets are few enough that the first pass writes to lines that are in the cache.
const MOST_BUCKETS: usize = 128;

pub struct Sorted {
    pub offsets: Vec<u32>,
    pub sources: Vec<u32>,
    /// Each sorted edge's position among the given ones.
    pub order: Vec<u32>,
}

/// Every target must be below `rows`.
pub fn by_target(rows: usize, edges: &[(u32, u32)]) -> Result<Sorted> {
    let mut sorted = Sorted { offsets: zeroed(rows + 1)?, sources: zeroed(edges.len())?, order: zeroed(edges.len())? };
    let Sorted { offsets, sources, order } = &mut sorted;
    if edges.len() < MANY_EDGES || edges.is_sorted_by_key(|edge| edge.1) {
        let numbered = edges.iter().zip(0..).map(|(&(source, target), edge)| (source, target, edge));
        count_and_place(numbered, &mut offsets[1..], sources, order);
        return Ok(sorted);
    }
    let height = rows.div_ceil(MOST_BUCKETS).next_power_of_two();
    let mut targets = zeroed(edges.len())?;
    let sizes = threads::parallel(|| into_buckets(edges, height, [sources, &mut targets, order]));
    let (mut rest, mut first, mut buckets) = ([&mut sources[..], &mut targets, order], 0, Vec::new());
    for (ends, size) in offsets[1..].chunks_mut(height).zip(sizes) {
        buckets.push((first, ends, take_each(&mut rest, size)));
        first += size as u32;
    }
    threads::parallel(|| {
        buckets.into_par_iter().for_each_init(Vec::new, |held, (first, ends, [sources, targets, order])| {
            held.clear();
            held.extend(sources.iter().zip(&*targets).zip(&*order).map(|((&source, &row), &edge)| (source, row, edge)));
            count_and_place(held.iter().copied(), ends, sources, order);
            ends.iter_mut().for_each(|end| *end += first);
        })
    });
    Ok(sorted)
}

fn take_each<'a>(columns: &mut [&'a mut [u32]; 3], count: usize) -> [&'a mut [u32]; 3] {
    columns.each_mut().map(|column| column.split_off_mut(..count).unwrap_or_default())
}

/// A counting sort of `(source, row, edge)`. `ends` starts as zeros, and gets each row's end.
fn count_and_place(
    edges: impl Iterator<Item = (u32, u32, u32)> + Clone,
    ends: &mut [u32],
    sources: &mut [u32],
    order: &mut [u32],
) {
    edges.clone().for_each(|(_, row, _)| ends[row as usize] += 1);
    ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for (source, row, edge) in edges {
        let cursor = &mut ends[row as usize];
        (sources[*cursor as usize], order[*cursor as usize]) = (source, edge);
        *cursor += 1;
    }
}

/// Distributes the edges into buckets of `height` rows. `columns` receives each edge's source, row within its bucket,
/// and number. Returns each bucket's size.
fn into_buckets(edges: &[(u32, u32)], height: usize, mut columns: [&mut [u32]; 3]) -> Vec<usize> {
    let (share, shift) = (edges.len().div_ceil(threads::count()), height.ilog2());
    let count = |edges: &[(u32, u32)]| {
        let mut counts = [0; MOST_BUCKETS];
        edges.iter().for_each(|edge| counts[(edge.1 >> shift) as usize] += 1);
        counts
    };
    let counts: Vec<_> = edges.par_chunks(share).map(count).collect();
    let mut places: Vec<Vec<_>> = counts.iter().map(|_| Vec::new()).collect();
    for bucket in 0..MOST_BUCKETS {
        for (places, counts) in places.iter_mut().zip(&counts) {
            places.push((0, take_each(&mut columns, counts[bucket])));
        }
    }
    edges.par_chunks(share).zip(places).enumerate().for_each(|(part, (edges, mut places))| {
        for (&(source, target), edge) in edges.iter().zip((part * share) as u32..) {
            let (filled, [sources, rows, order]) = &mut places[(target >> shift) as usize];
            (sources[*filled], rows[*filled], order[*filled]) = (source, target & (height as u32 - 1), edge);
            *filled += 1;
        }
    });
    (0..MOST_BUCKETS).map(|bucket| counts.iter().map(|counts| counts[bucket]).sum()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn many_edges_come_out_as_from_a_stable_sort() {
        let mut random = Random::new(1);
        for rows in [2, 127, 129, 4096, 300_001] {
            let mut node = || random.below(rows).min(random.below(rows)) as u32;
            let edges: Vec<_> = (0..MANY_EDGES + 77).map(|_| (node(), node())).collect();
            let mut order: Vec<_> = (0..edges.len() as u32).collect();
            order.sort_by_key(|&edge| edges[edge as usize].1);
            let sorted = by_target(rows, &edges).unwrap();
            assert!(sorted.order == order);
            assert!(sorted.sources.iter().copied().eq(order.iter().map(|&edge| edges[edge as usize].0)));
            let start = |row| order.partition_point(|&edge| edges[edge as usize].1 < row) as u32;
            assert!(sorted.offsets.iter().copied().eq((0..=rows as u32).map(start)));
        }
    }
}
