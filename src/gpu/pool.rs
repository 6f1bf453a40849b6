//! The buffers that a runner owns, which serve one plan after another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wgpu::BufferUsages;

use super::handle::Buffer;
use super::{DeviceBuffer, Gpu};
use crate::error::{Result, error};
use crate::ir::Slot;
use crate::plan::Plan;

#[derive(Default)]
pub struct Pool {
    storage: Vec<Arc<DeviceBuffer>>,
    params: Vec<Buffer>,
    staging: Option<Buffer>,
    /// They are another's, and are not counted here.
    states: States,
}

pub type States = BTreeMap<Slot, Arc<DeviceBuffer>>;

impl Pool {
    pub fn with(states: States) -> Self {
        Self { states, ..Self::default() }
    }

    pub fn state(&self, slot: &Slot, bytes: u64) -> Result<&Arc<DeviceBuffer>> {
        let held = self.states.get(slot).filter(|held| held.handle.size() >= bytes);
        held.ok_or_else(|| error!(Internal, "{slot:?} is missing or too small"))
    }

    /// A buffer for each size. The first plan gets just what it asks for. What a later one outgrows is replaced
    /// with room to spare, so that a stream of graphs soon needs no more.
    pub fn storage(&mut self, gpu: &Gpu, sizes: &[u64]) -> Result<Vec<Arc<DeviceBuffer>>> {
        let mut by_size: Vec<_> = (0..sizes.len()).collect();
        by_size.sort_by_key(|&at| Reverse(sizes[at]));
        let is_first = self.storage.is_empty();
        // The largest request takes the largest buffer, and so on, which fits whenever any assignment does.
        let mut chosen = vec![None; sizes.len()];
        for (rank, at) in by_size.into_iter().enumerate() {
            if self.storage.get(rank).is_none_or(|held| held.handle.size() < sizes[at]) {
                let room = if is_first { sizes[at] } else { with_room(sizes[at], gpu.capabilities.binding_bytes) };
                // The buffers that are too small for this request move down, and may serve the next.
                self.storage.insert(rank, Arc::new(gpu.storage(room)?));
            }
            chosen[at] = Some(self.storage[rank].clone());
        }
        self.storage.sort_by_key(|buffer| Reverse(buffer.handle.size()));
        self.storage.truncate(sizes.len() + SPARES);
        Ok(chosen.into_iter().flatten().collect())
    }

    /// Another with as much room.
    pub fn twin(&self, gpu: &Gpu) -> Result<Self> {
        let storage = self.storage.iter().map(|held| gpu.storage(held.handle.size()).map(Arc::new));
        Ok(Self { storage: storage.collect::<Result<_>>()?, ..Self::default() })
    }

    pub fn params(&mut self, gpu: &Gpu, count: usize) -> Result<&[Buffer]> {
        while self.params.len() < count {
            self.params.push(gpu.create(Plan::PARAMS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?);
        }
        Ok(&self.params)
    }

    /// What results are read back through.
    pub fn staging(&mut self, gpu: &Gpu, bytes: u64) -> Result<Buffer> {
        let buffer = match self.staging.take() {
            Some(held) if held.size() >= bytes => held,
            Some(_) => gpu.readable(with_room(bytes, gpu.staging_bytes(u64::MAX)))?,
            None => gpu.readable(bytes)?,
        };
        Ok(self.staging.insert(buffer).clone())
    }

    pub fn addresses(&self) -> BTreeSet<*const DeviceBuffer> {
        self.storage.iter().map(Arc::as_ptr).collect()
    }

    pub fn bytes(&self) -> u64 {
        let storage = self.storage.iter().map(|buffer| &buffer.handle);
        storage.chain(&self.params).chain(&self.staging).map(|buffer| buffer.size()).sum()
    }
}

/// Buffers that are kept beyond a plan's needs. A graph with long rows takes a few more tables than one without.
const SPARES: usize = 8;

fn with_room(bytes: u64, limit: u64) -> u64 {
    (bytes + bytes / 2).next_multiple_of(16).min(limit / 16 * 16).max(bytes)
}
