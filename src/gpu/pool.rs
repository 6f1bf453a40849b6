//! The buffers that an interpreter owns, which serve one plan after another.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use wgpu::BufferUsages;

use super::handle::Buffer;
use super::{DeviceBuffer, Gpu};
use crate::error::Result;
use crate::plan::Plan;

/// How the host may map a buffer. Memory that it may write is slow to read on Metal, so none is for both.
pub const MAPPINGS: [BufferUsages; 3] = [BufferUsages::empty(), BufferUsages::MAP_WRITE, BufferUsages::MAP_READ];

#[derive(Default)]
pub struct Pool {
    /// For each of [`MAPPINGS`], largest first.
    storage: [Vec<Arc<DeviceBuffer>>; MAPPINGS.len()],
    params: Vec<Buffer>,
}

impl Pool {
    /// Returns a buffer for each size. The first plan gets just what it asks for. What a later one outgrows is replaced
    /// with room to spare, so that a stream of graphs soon needs no more. The buffers in `pinned` keep their contents.
    pub fn storage(
        &mut self,
        gpu: &Gpu,
        mapping: usize,
        sizes: &[u64],
        pinned: &[&Arc<DeviceBuffer>],
    ) -> Result<Vec<Arc<DeviceBuffer>>> {
        let storage = &mut self.storage[mapping];
        let (is_first, pinned) = (storage.is_empty(), BTreeSet::from_iter(pinned.iter().map(|held| Arc::as_ptr(held))));
        let kept = Vec::from_iter(storage.extract_if(.., |held| pinned.contains(&Arc::as_ptr(held))));
        let mut by_size: Vec<_> = (0..sizes.len()).collect();
        by_size.sort_by_key(|&at| Reverse(sizes[at]));
        // The largest request takes the largest buffer, and so on, which fits whenever any assignment does.
        let mut chosen = vec![None; sizes.len()];
        for (rank, at) in by_size.into_iter().enumerate() {
            if storage.get(rank).is_none_or(|held| held.handle.size() < sizes[at]) {
                let room = if is_first { sizes[at] } else { with_room(sizes[at], gpu.capabilities.binding_bytes) };
                // The buffers that are too small for this request move down, and may serve the next.
                storage.insert(rank, Arc::new(gpu.mappable(room, MAPPINGS[mapping])?));
            }
            chosen[at] = Some(storage[rank].clone());
        }
        storage.sort_by_key(|buffer| Reverse(buffer.handle.size()));
        storage.truncate(sizes.len() + SPARES);
        storage.extend(kept);
        storage.sort_by_key(|buffer| Reverse(buffer.handle.size()));
        Ok(chosen.into_iter().flatten().collect())
    }

    /// Lets a buffer that it has given out belong to its holder alone.
    pub fn give_up(&mut self, buffer: &Arc<DeviceBuffer>) {
        self.storage.iter_mut().for_each(|held| held.retain(|own| !Arc::ptr_eq(own, buffer)));
    }

    /// Returns another pool with buffers of the same sizes.
    pub fn twin(&self, gpu: &Gpu) -> Result<Self> {
        let mut twin = Self::default();
        for ((own, held), mapping) in twin.storage.iter_mut().zip(&self.storage).zip(MAPPINGS) {
            *own = held
                .iter()
                .map(|held| gpu.mappable(held.handle.size(), mapping).map(Arc::new))
                .collect::<Result<_>>()?;
        }
        Ok(twin)
    }

    pub fn params(&mut self, gpu: &Gpu, count: usize) -> Result<&[Buffer]> {
        while self.params.len() < count {
            self.params.push(gpu.create(Plan::PARAMS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?);
        }
        Ok(&self.params)
    }

    pub fn addresses(&self) -> BTreeSet<*const DeviceBuffer> {
        self.storage.iter().flatten().map(Arc::as_ptr).collect()
    }

    pub fn bytes(&self) -> u64 {
        let storage = self.storage.iter().flatten().map(|buffer| &buffer.handle);
        storage.chain(&self.params).map(|buffer| buffer.size()).sum()
    }
}

/// Buffers that are kept beyond a plan's needs. A graph with long rows takes a few more tables than one without.
const SPARES: usize = 8;

pub fn with_room(bytes: u64, limit: u64) -> u64 {
    (bytes + bytes / 2).next_multiple_of(16).min(limit / 16 * 16).max(bytes)
}
