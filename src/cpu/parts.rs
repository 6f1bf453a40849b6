//! Cuts rows into parts of equal work, and runs the parts on the thread pool.

use std::ops::Range;

use crate::process::interrupt::{self, Flag};
use crate::process::loops::{for_parts, thread_count};

/// A few microseconds of work, in vector operations. Handing less to another thread loses time.
const GRAIN: usize = 20_000;
const PARTS_PER_THREAD: usize = 16;
/// A multiple of both of the GEMM's tile heights.
const TILE_ROWS: usize = 24;

/// Row numbers at which parts begin, and then the row count.
pub struct Parts(Vec<usize>);

/// Returns the number of parts for `work` in all. Each thread gets equally many, once there are enough.
fn count_for(work: usize) -> usize {
    match (work / GRAIN, thread_count()) {
        (grains, threads) if grains < threads => grains.max(1),
        (grains, threads) => (grains / threads).min(PARTS_PER_THREAD) * threads,
    }
}

impl Parts {
    pub fn new(rows: usize, work: impl Fn(usize) -> usize) -> Self {
        let total: usize = (0..rows).map(&work).sum();
        let (share, mut cuts, mut filled) = (total.div_ceil(count_for(total)), vec![0], 0);
        for row in (1..rows).take_while(|_| share < total) {
            filled += work(row - 1);
            if filled >= share {
                cuts.push(row);
                filled = (filled - share).min(share / 2);
            }
        }
        cuts.push(rows);
        Self(cuts)
    }

    /// For rows of `work` each.
    pub fn even(rows: usize, work: usize) -> Self {
        let count = count_for(rows.saturating_mul(work));
        let unit = if rows >= 4 * TILE_ROWS { TILE_ROWS } else { 1 };
        let units = rows.div_ceil(unit);
        let count = count.min(units).max(1);
        Self((0..=count).map(|part| rows.min((units as u64 * part as u64 / count as u64) as usize * unit)).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len() - 1
    }

    /// Calls `task` with each part's rows and its slice of `out`, in which a row begins at `start_of(row)`. After an
    /// interrupt the remaining parts are skipped.
    pub fn run(
        &self,
        out: &mut [f32],
        start_of: &(dyn Fn(usize) -> usize + Sync),
        task: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
    ) {
        let (Self(cuts), flag) = (self, Flag::current());
        let unless_interrupted = |part: usize, out: &mut [f32]| {
            interrupt::poll();
            if !flag.is_raised() {
                task(cuts[part]..cuts[part + 1], out);
            }
        };
        for_parts(out, self.count(), |part| start_of(cuts[part]), unless_interrupted);
    }
}

/// Runs of rows whose output stays in the first-level cache until its epilogue has run.
#[inline(always)]
pub fn blocks(rows: Range<usize>, out: &mut [f32], stride: usize) -> impl Iterator<Item = (Range<usize>, &mut [f32])> {
    let height = TILE_ROWS * (128 / stride).max(1);
    let end = rows.end;
    rows.step_by(height).map(move |first| first..end.min(first + height)).zip(out.chunks_mut(height * stride))
}
