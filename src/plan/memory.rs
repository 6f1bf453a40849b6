//! Numbers a plan's buffers. Values whose lifetimes do not meet share one.

use std::sync::Arc;

use super::{Buffer, Contents, Plan};
use crate::graph::Words;

pub struct Memory {
    pub buffers: Vec<Buffer>,
    /// The last operation that reads each buffer.
    busy_until: Vec<usize>,
}

impl Memory {
    pub fn new() -> Self {
        let mut memory = Self { buffers: Vec::new(), busy_until: Vec::new() };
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
        let is_same = |buffer: &Buffer| matches!(&buffer.contents, Contents::Table(held) if Arc::ptr_eq(held, words));
        let Buffer { contents, bytes } = Buffer::table(words);
        self.buffers.iter().position(is_same).unwrap_or_else(|| self.add(contents, bytes))
    }

    /// The free buffer that is nearest in size, grown if need be, for operations `from` to `until`.
    pub fn working(&mut self, bytes: u64, from: usize, until: usize) -> usize {
        let free = (0..self.buffers.len()).filter(|&index| self.busy_until[index] < from);
        let nearest = free.min_by_key(|&index| self.buffers[index].bytes.abs_diff(bytes));
        let index = nearest.unwrap_or_else(|| self.add(Contents::Working, bytes));
        self.buffers[index].bytes = self.buffers[index].bytes.max(bytes);
        self.busy_until[index] = until;
        index
    }

    pub fn reserve_partials(&mut self, vectors: u64) {
        let scratch = &mut self.buffers[Plan::SCRATCH];
        scratch.bytes = scratch.bytes.max(Plan::SCRATCH_HEADER + 16 * vectors);
    }
}
