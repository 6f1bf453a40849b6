//! Cuts rows into parts of equal work, and runs the parts on the thread pool.

use std::ops::Range;

use crate::process::interrupt::Flag;
use crate::process::threads;

/// About 40 µs of work, in vector operations. Waking a thread for less loses time.
const GRAIN: usize = 100_000;
const PARTS_PER_THREAD: usize = 16;

/// Row numbers at which parts begin, and then the row count.
pub struct Parts(Vec<usize>);

impl Parts {
    pub fn new(rows: usize, work: impl Fn(usize) -> usize) -> Self {
        let total: usize = (0..rows).map(&work).sum();
        if total < 4 * GRAIN {
            return Self(vec![0, rows]);
        }
        let share = GRAIN.max(total / (threads::count() * PARTS_PER_THREAD));
        let (mut cuts, mut filled) = (vec![0], 0);
        for row in 0..rows {
            filled += work(row);
            if filled >= share || row + 1 == rows {
                cuts.push(row + 1);
                filled = 0;
            }
        }
        Self(cuts)
    }

    pub fn is_parallel(&self) -> bool {
        self.0.len() > 2
    }

    /// Calls `task` with each part's rows and its slice of `out`, in which a row begins at `start_of(row)`. After an
    /// interrupt the remaining parts are skipped.
    pub fn run(
        &self,
        out: &mut [f32],
        start_of: &(impl Fn(usize) -> usize + Sync),
        task: &(impl Fn(Range<usize>, &mut [f32]) + Sync),
    ) {
        if !self.is_parallel() {
            return run_between(&self.0, out, start_of, task);
        }
        let interrupt = Flag::current();
        let unless_interrupted = |rows, out: &mut [f32]| {
            if !interrupt.is_raised() {
                task(rows, out);
            }
        };
        threads::parallel(|| run_between(&self.0, out, start_of, &unless_interrupted));
    }
}

fn run_between(
    cuts: &[usize],
    out: &mut [f32],
    start_of: &(dyn Fn(usize) -> usize + Sync),
    task: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
) {
    if let [first, end] = *cuts {
        return task(first..end, out);
    }
    let middle = cuts.len() / 2;
    let (left, right) = out.split_at_mut(start_of(cuts[middle]) - start_of(cuts[0]));
    rayon::join(
        || run_between(&cuts[..=middle], left, start_of, task),
        || run_between(&cuts[middle..], right, start_of, task),
    );
}

/// Runs of rows whose output stays in the first-level cache until its epilogue has run.
#[inline(always)]
pub fn blocks(rows: Range<usize>, out: &mut [f32], stride: usize) -> impl Iterator<Item = (Range<usize>, &mut [f32])> {
    // A multiple of both of the GEMM's tile heights.
    let height = 24 * (128 / stride).max(1);
    let end = rows.end;
    rows.step_by(height).map(move |first| first..end.min(first + height)).zip(out.chunks_mut(height * stride))
}
