//! Finds a buffer that a value can take over from one that is no longer read.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Buffer {
    size: u64,
    index: usize,
}

/// Numbered buffers, during a walk over a program from its first operation to its last.
#[derive(Default)]
pub struct BufferPool {
    /// With the last operation that reads each.
    busy: BinaryHeap<Reverse<(usize, Buffer)>>,
    free: BTreeSet<Buffer>,
}

impl BufferPool {
    /// Adds a buffer that is free once the operation `last_use` has run.
    pub fn put(&mut self, index: usize, size: u64, last_use: usize) {
        self.busy.push(Reverse((last_use, Buffer { size, index })));
    }

    /// Removes the buffer that is free at `operation` and nearest to `size`, and returns its index. Of equally near ones
    /// it is the first. The sizes that `fits` accepts must be a range around `size`.
    pub fn take(&mut self, operation: usize, size: u64, fits: impl Fn(u64) -> bool) -> Option<usize> {
        while let Some(&Reverse((_, buffer))) = self.busy.peek().filter(|Reverse((last_use, _))| *last_use < operation)
        {
            self.busy.pop();
            self.free.insert(buffer);
        }
        let first_from = |size| self.free.range(Buffer { size, index: 0 }..).next().copied();
        let smaller = self.free.range(..Buffer { size, index: 0 }).next_back().and_then(|own| first_from(own.size));
        let candidates = [smaller, first_from(size)].into_iter().flatten().filter(|own| fits(own.size));
        let nearest = candidates.min_by_key(|own| (own.size.abs_diff(size), own.index))?;
        self.free.take(&nearest).map(|own| own.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_free_buffer_that_fits_is_taken_once() {
        let mut pool = BufferPool::default();
        [(8, 0), (12, 0), (8, 0), (10, 5), (99, 0)]
            .into_iter()
            .enumerate()
            .for_each(|(index, (size, last_use))| pool.put(index, size, last_use));
        let mut take = |operation| pool.take(operation, 10, |size| size < 40);
        assert_eq!([5, 5, 5, 5, 6].map(&mut take), [Some(0), Some(1), Some(2), None, Some(3)]);
    }
}
