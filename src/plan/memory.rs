//! Numbers a plan's buffers. Values whose lifetimes do not meet share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Buffer, Contents, Plan};
use crate::graph::Words;
use crate::passes::BufferPool;

pub struct Memory {
    pub buffers: Vec<Buffer>,
    working: BufferPool,
    /// By the address of their words.
    tables: BTreeMap<usize, usize>,
    /// Whether small values stay out of large buffers. In training they wait long, and would keep those from use.
    pub is_snug: bool,
}

impl Memory {
    pub fn new(is_snug: bool) -> Self {
        let mut memory = Self { buffers: Vec::new(), working: BufferPool::default(), tables: BTreeMap::new(), is_snug };
        memory.add(Contents::Scratch, 0);
        memory.reserve_partials(1);
        memory
    }

    pub fn add(&mut self, contents: Contents, bytes: u64) -> usize {
        self.buffers.push(Buffer { contents, bytes });
        self.buffers.len() - 1
    }

    pub fn table(&mut self, words: &Words) -> usize {
        let (address, Buffer { contents, bytes }) = (Arc::as_ptr(words).addr(), Buffer::table(words));
        let index = self.tables.get(&address).copied().unwrap_or_else(|| self.add(contents, bytes));
        *self.tables.entry(address).or_insert(index)
    }

    /// The free buffer that is nearest in size, grown if need be, for operations `from` to `until`.
    pub fn working(&mut self, bytes: u64, from: usize, until: usize) -> usize {
        let is_near = |held: u64| !self.is_snug || held / 4 < bytes && bytes / 4 < held;
        let index = self.working.take(from, bytes, is_near).unwrap_or_else(|| self.add(Contents::Working, bytes));
        self.buffers[index].bytes = self.buffers[index].bytes.max(bytes);
        self.working.put(index, self.buffers[index].bytes, until);
        index
    }

    pub fn reserve_partials(&mut self, vectors: u64) {
        let scratch = &mut self.buffers[Plan::SCRATCH];
        scratch.bytes = scratch.bytes.max(Plan::SCRATCH_HEADER + 16 * vectors);
    }
}
