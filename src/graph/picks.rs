//! A selection of a matrix's rows.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Csr, Words};

/// A range or a list of rows. Unless stated otherwise, a list ascends and has no repeats.
#[derive(Clone, Debug, PartialEq)]
pub enum Picks {
    Run(Range<usize>),
    List(Words),
}

impl Picks {
    pub fn ascending(rows: Vec<u32>) -> Self {
        match (rows.first(), rows.last()) {
            (Some(&first), Some(&last)) if (last - first) as usize >= rows.len() => Self::List(Arc::new(rows)),
            (first, _) => {
                first.map_or(Self::Run(0..0), |&first| Self::Run(first as usize..first as usize + rows.len()))
            }
        }
    }

    /// Selects `rows`, which may be in any order.
    pub fn in_order(rows: Vec<u32>) -> Self {
        if rows.is_sorted_by(|a, b| a < b) { Self::ascending(rows) } else { Self::List(Arc::new(rows)) }
    }

    /// Concatenates selections, whose lists may be in any order.
    pub fn chain<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::in_order(all.into_iter().flat_map(Self::iter).map(|row| row as u32).collect())
    }

    /// Returns the distinct values of `rows`, which are below `count`, and the position of each entry among those
    /// values.
    pub fn distinct(rows: &[u32], count: usize) -> (Self, Vec<u32>) {
        // With few rows, sorting is cheaper than a table of `count` entries.
        if rows.len() < count / 256 {
            let mut sorted = rows.to_vec();
            sorted.sort_unstable();
            sorted.dedup();
            let places = rows.iter().map(|row| sorted.partition_point(|held| held < row) as u32).collect();
            return (Self::ascending(sorted), places);
        }
        let mut marks = vec![(0u64, 0u32); count.div_ceil(64)];
        rows.iter().for_each(|&row| marks[row as usize / 64].0 |= 1 << (row % 64));
        let mut sorted = Vec::new();
        for (word, (bits, before)) in marks.iter_mut().enumerate() {
            let mut left = *bits;
            *before = sorted.len() as u32;
            while left != 0 {
                sorted.push(64 * word as u32 + left.trailing_zeros());
                left &= left - 1;
            }
        }
        let place = |&row: &u32| {
            let (bits, before) = marks[row as usize / 64];
            before + (bits & ((1 << (row % 64)) - 1)).count_ones()
        };
        (Self::ascending(sorted), rows.iter().map(place).collect())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::List(list) => list.len(),
        }
    }

    #[inline]
    pub fn get(&self, place: usize) -> usize {
        match self {
            Self::Run(run) => run.start + place,
            Self::List(list) => list[place] as usize,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + '_ {
        (0..self.len()).map(|place| self.get(place))
    }

    pub fn to_vec(&self) -> Vec<u32> {
        self.iter().map(|row| row as u32).collect()
    }

    /// Whether every row is below `count`. The list may be in any order.
    pub fn are_below(&self, count: usize) -> bool {
        match self {
            Self::Run(run) => run.end <= count,
            Self::List(list) => list.iter().all(|&row| (row as usize) < count),
        }
    }

    /// Returns the selected entries of `table`.
    pub fn of<'a>(&self, table: &'a [u32]) -> Cow<'a, [u32]> {
        match self {
            Self::Run(run) => table[run.clone()].into(),
            Self::List(list) => list.iter().map(|&row| table[row as usize]).collect(),
        }
    }

    /// Returns the number of selected rows below `row`.
    pub fn place_of(&self, row: usize) -> usize {
        match self {
            Self::Run(run) => row.clamp(run.start, run.end) - run.start,
            Self::List(list) => list.partition_point(|&held| (held as usize) < row),
        }
    }

    /// Returns the selected rows within `range`, counted from its start.
    pub fn within(&self, range: &Range<usize>) -> Self {
        let places = self.place_of(range.start)..self.place_of(range.end);
        match self {
            _ if places.is_empty() => Self::Run(0..0),
            Self::Run(run) => Self::Run(run.start + places.start - range.start..run.start + places.end - range.start),
            Self::List(list) => Self::ascending(list[places].iter().map(|row| row - range.start as u32).collect()),
        }
    }

    /// Returns the union of two selections of rows below `count`.
    pub fn union(&self, other: &Self, count: usize) -> Self {
        match () {
            () if self == other || other.len() == 0 || self.len() == count => self.clone(),
            () if self.len() == 0 || other.len() == count => other.clone(),
            () => Self::distinct(&[self.to_vec(), other.to_vec()].concat(), count).0,
        }
    }

    /// The edges into these rows.
    pub fn edges_in(&self, csr: &Csr) -> Self {
        match self {
            Self::Run(run) => Self::Run(csr.offsets()[run.start] as usize..csr.offsets()[run.end] as usize),
            Self::List(_) => {
                Self::in_order(self.iter().flat_map(|row| csr.span(row)).map(|edge| edge as u32).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn distinct_rows_ascend_and_lead_back(
            rows in prop::collection::vec(prop_oneof![60..70u32, 0..200u32], 0..40),
            count in prop::sample::select(vec![200usize, 100_000]),
        ) {
            let (picks, places) = Picks::distinct(&rows, count);
            prop_assert!(picks.to_vec().iter().eq(BTreeSet::from_iter(&rows)));
            prop_assert!(places.iter().map(|&place| picks.get(place as usize) as u32).eq(rows));
            let inside = picks.iter().filter(|row| (64..130).contains(row)).map(|row| row - 64);
            prop_assert!(picks.within(&(64..130)).iter().eq(inside));
        }
    }
}
