//! Numbers a plan's buffers. Values whose lifetimes do not meet share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Buffer, Contents, Plan};
use crate::graph::Words;

pub struct Memory {
    pub buffers: Vec<Buffer>,
    /// The last operation that reads each buffer.
    busy_until: Vec<usize>,
    working: Vec<usize>,
    /// By the address of their words.
    tables: BTreeMap<usize, usize>,
    /// Whether small values stay out of large buffers. In training they wait long, and would keep those from use.
    pub is_snug: bool,
}

impl Memory {
    pub fn new(is_snug: bool) -> Self {
        let mut memory =
            Self { buffers: Vec::new(), busy_until: Vec::new(), working: Vec::new(), tables: BTreeMap::new(), is_snug };
        memory.add(Contents::Scratch, 0);
        memory.reserve_partials(1);
        memory
    }

    pub fn add(&mut self, contents: Contents, bytes: u64) -> usize {
        self.buffers.push(Buffer { contents, bytes });
        self.busy_until.push(usize::MAX);
        self.buffers.len() - 1
    }

    pub fn table(&mut self, words: &Words) -> usize {
        let (address, Buffer { contents, bytes }) = (Arc::as_ptr(words).addr(), Buffer::table(words));
        let index = self.tables.get(&address).copied().unwrap_or_else(|| self.add(contents, bytes));
        *self.tables.entry(address).or_insert(index)
    }

    /// The free buffer that is nearest in size, grown if need be, for operations `from` to `until`.
    pub fn working(&mut self, bytes: u64, from: usize, until: usize) -> usize {
        let is_near = |index: usize| {
            !self.is_snug || self.buffers[index].bytes / 4 < bytes && bytes / 4 < self.buffers[index].bytes
        };
        let free = self.working.iter().copied().filter(|&index| self.busy_until[index] < from && is_near(index));
        let nearest = free.min_by_key(|&index| self.buffers[index].bytes.abs_diff(bytes));
        let index = nearest.unwrap_or_else(|| self.add(Contents::Working, bytes));
        self.working.extend(nearest.is_none().then_some(index));
        self.buffers[index].bytes = self.buffers[index].bytes.max(bytes);
        self.busy_until[index] = until;
        index
    }

    pub fn reserve_partials(&mut self, vectors: u64) {
        let scratch = &mut self.buffers[Plan::SCRATCH];
        scratch.bytes = scratch.bytes.max(Plan::SCRATCH_HEADER + 16 * vectors);
    }
}
