//! One end of each edge in the user's order, kept for comparing arrays with. It is as small as it can be, since whatever
//! the comparison reads takes the place of the model's data in the cache.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use ndarray::ArrayView1;

/// Ascending ends are stored as runs if those are this long on average.
const SHORTEST_RUN: usize = 32;

pub enum Ends {
    /// For each node, the number of edges whose end is that node or a lower one.
    Runs(Vec<u32>),
    Short(Vec<u16>),
    Long(Vec<u32>),
}

impl Ends {
    /// The `ends` are below `nodes`.
    pub fn new(ends: Vec<u32>, nodes: usize) -> Self {
        if ends.len() >= SHORTEST_RUN * nodes && ends.is_sorted() {
            let up_to = |node: usize| ends.partition_point(|&end| end as usize <= node) as u32;
            return Self::Runs((0..nodes).map(up_to).collect());
        }
        if nodes <= 1 << u16::BITS {
            Self::Short(ends.iter().map(|&end| end as u16).collect())
        } else {
            Self::Long(ends)
        }
    }

    /// Whether `given` has the ends of these edges.
    pub fn equal(&self, level: Level, edges: Range<usize>, given: ArrayView1<i64>) -> bool {
        let given = given.as_standard_layout();
        let given = given.as_slice().unwrap_or_default();
        dispatch!(level, _simd => match self {
            Self::Short(own) => differing_bits(&own[edges], given) == 0,
            Self::Long(own) => differing_bits(&own[edges], given) == 0,
            Self::Runs(run_ends) => {
                let first = run_ends.partition_point(|&end| end as usize <= edges.start);
                let (mut start, mut bits) = (0, 0);
                for (node, &end) in (first as i64..).zip(&run_ends[first..]) {
                    let end = edges.end.min(end as usize) - edges.start;
                    bits = given[start..end].iter().fold(bits, |bits, other| bits | (node ^ other));
                    start = end;
                    if end == given.len() {
                        break;
                    }
                }
                bits == 0
            }
        })
    }
}

#[inline(always)]
fn differing_bits<T: Copy + Into<i64>>(own: &[T], given: &[i64]) -> i64 {
    own.iter().zip(given).fold(0, |bits, (&own, other)| bits | (own.into() ^ other))
}

#[cfg(test)]
mod tests {
    use ndarray::{Array1, s};

    use super::*;

    #[test]
    fn every_form_notices_a_change_at_any_edge() {
        let ascending = Vec::from_iter((0..300).map(|edge| edge / 70 * 2));
        let mixed = |nodes: u32| Vec::from_iter((0..300).map(|edge| nodes - 1 - edge % 7));
        for (ends, nodes) in [(ascending, 9), (mixed(65_536), 65_536), (mixed(65_537), 65_537)] {
            let (given, stored) = (Array1::from_iter(ends.iter().map(|&end| i64::from(end))), Ends::new(ends, nodes));
            let is_equal = |given: &Array1<i64>| {
                [0..70, 70..101, 101..300]
                    .into_iter()
                    .all(|run| stored.equal(Level::new(), run.clone(), given.slice(s![run])))
            };
            assert!(is_equal(&given));
            for (edge, change) in (0..300).flat_map(|edge| [1, -1, 1 << 16, 1 << 32].map(|change| (edge, change))) {
                let mut changed = given.clone();
                changed[edge] += change;
                assert!(!is_equal(&changed), "{nodes} nodes, edge {edge}");
            }
        }
    }
}
