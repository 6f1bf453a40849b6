//! Cuts a graph's rows into pieces of bounded length, and assigns them to workers.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Csr, Words};

/// The slot of a piece that is a whole row.
pub const WHOLE_ROW: u32 = u32::MAX;

/// How pieces are assigned to workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// A piece each, in row order, which keeps the graph's locality.
    Natural,
    /// A piece each, longest first, so that neighbouring workers finish together.
    Sorted,
    /// Equal shares of rows plus edges (merge path), so a worker may take many short rows.
    Shares,
    /// Pieces of the full length but for a row's last, and none for an empty row. Their results are not combined.
    Tiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Division {
    /// The most edges in a piece, or the size of a share.
    pub piece: u32,
    pub order: Order,
}

/// The longest piece of a row of `degree` edges.
///
/// The square root bounds both a piece and the number of partial results to join, and with them
/// the rounding error and the length of every shader loop.
pub fn piece_length(piece: u32, degree: u32) -> u32 {
    piece.max(degree.isqrt())
}

/// A graph's pieces, as tables with four words per entry.
#[derive(Debug)]
pub struct Schedule {
    /// `(row, first edge, end edge, slot)`. A piece of a split row writes its slot in scratch.
    /// With [`Order::Shares`], a `(first piece, end piece, 0, 0)` entry for each worker follows.
    pub pieces: Words,
    pub piece_count: usize,
    pub workers: usize,
    /// `(row, first slot, end slot, degree)` of each split row.
    pub splits: Words,
    pub slots: usize,
}

impl Schedule {
    pub fn new(csr: &Csr, division: Division) -> Self {
        let mut builder = ScheduleBuilder::default();
        let mut shares = Vec::new();
        if division.order == Order::Shares {
            shares = builder.cut_shares(csr, division.piece);
        } else if division.order == Order::Tiles {
            for row in (0..csr.rows()).filter(|&row| !csr.span(row).is_empty()) {
                builder.cut_row(csr, row, |_| division.piece);
            }
        } else {
            for row in 0..csr.rows() {
                let degree = csr.span(row).len() as u32;
                // Equal pieces, so that the last is no stub.
                let count = degree.div_ceil(piece_length(division.piece, degree)).max(1);
                builder.cut_row(csr, row, |_| degree.div_ceil(count));
            }
        }
        let ScheduleBuilder { mut pieces, splits, slots } = builder;
        if division.order == Order::Sorted {
            pieces.sort_by_key(|&[_, start, end, _]| Reverse(end - start));
        }
        let piece_count = pieces.len();
        let workers = if division.order == Order::Shares { shares.len() } else { piece_count };
        pieces.append(&mut shares);
        Self {
            pieces: Arc::new(pieces.into_flattened()),
            piece_count,
            workers,
            splits: Arc::new(splits.into_flattened()),
            slots: slots as usize,
        }
    }

    pub fn split_rows(&self) -> usize {
        self.splits.len() / 4
    }
}

#[derive(Default)]
struct ScheduleBuilder {
    pieces: Vec<[u32; 4]>,
    splits: Vec<[u32; 4]>,
    slots: u32,
}

impl ScheduleBuilder {
    /// Cuts one row; `take` receives the number of edges left, and returns the next piece's length.
    fn cut_row(&mut self, csr: &Csr, row: usize, mut take: impl FnMut(u32) -> u32) {
        let span = csr.span(row);
        let (mut start, end) = (span.start as u32, span.end as u32);
        let first = self.pieces.len();
        loop {
            let length = take(end - start).min(end - start);
            self.pieces.push([row as u32, start, start + length, WHOLE_ROW]);
            start += length;
            if start == end {
                break;
            }
        }
        if self.pieces.len() > first + 1 {
            let first_slot = self.slots;
            for piece in &mut self.pieces[first..] {
                piece[3] = self.slots;
                self.slots += 1;
            }
            self.splits.push([row as u32, first_slot, self.slots, span.len() as u32]);
        }
    }

    /// Walks the merge path of row ends and edges, and closes a share every `share` steps.
    fn cut_shares(&mut self, csr: &Csr, share: u32) -> Vec<[u32; 4]> {
        let mut shares = Vec::new();
        let (mut first, mut next, mut used) = (0, 0, 0);
        for row in 0..csr.rows() {
            let longest = piece_length(share, csr.span(row).len() as u32);
            self.cut_row(csr, row, |left| {
                let room = longest - used;
                // A slightly full share is cheaper than a split that saves a few edges.
                let length = if left <= (room + share / 4).min(longest) { left } else { room };
                next += 1;
                used += length + 1;
                if used >= share {
                    shares.push([first, next, 0, 0]);
                    (first, used) = (next, 0);
                }
                length
            });
        }
        if first < next {
            shares.push([first, next, 0, 0]);
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]
        #[test]
        fn pieces_cover_every_edge_once(
            degrees in prop::collection::vec(prop_oneof![0..4usize, 0..3000usize], 0..40),
            piece in prop::sample::select(vec![8u32, 32, 256]),
            order in prop::sample::select(vec![Order::Natural, Order::Sorted, Order::Shares]),
        ) {
            let csr = Csr::from_rows(degrees.len(), 1, |row, out| out.resize(out.len() + degrees[row], 0)).unwrap();
            let schedule = Schedule::new(&csr, Division { piece, order });
            let (pieces, shares) = schedule.pieces.as_chunks::<4>().0.split_at(schedule.piece_count);
            let mut covered = vec![0; csr.edges()];
            let mut finished = vec![0; csr.rows()];
            for &[row, start, end, slot] in pieces {
                prop_assert!(end - start <= piece_length(piece, degrees[row as usize] as u32));
                prop_assert!(slot == WHOLE_ROW || start < end);
                (start..end).for_each(|edge| covered[edge as usize] += 1);
                finished[row as usize] += usize::from(slot == WHOLE_ROW);
            }
            schedule.splits.chunks(4).for_each(|split| finished[split[0] as usize] += 1);
            prop_assert!(covered.iter().chain(&finished).all(|&count| count == 1));
            if order == Order::Shares {
                prop_assert!(shares.iter().flat_map(|share| share[0]..share[1]).eq(0..pieces.len() as u32));
            }
        }
    }
}
