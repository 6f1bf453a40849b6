//! Creates, fills and reads buffers. What two plans share on the host they share on the device.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use wgpu::{BufferUsages, WriteOnly};

use super::handle::Buffer;
use super::header::next_serial;
use super::{Gpu, TIMEOUT, block, locked};
use crate::error::{Result, error};
use crate::graph::Words;
use crate::ir::Residence;
use crate::matrix::Matrix;
use crate::plan::{Layout, Plan};

const TRANSFER_BYTES: usize = Plan::TRANSFER_BYTES as usize;
const STORAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);
/// A NaN as one `f32`, and as two `f16`.
pub const POISON: u32 = 0x7FC0_7FC0;

/// By the address of the host's data, its layout, and the buffer's size, and whether it is on the device.
pub type Cache = BTreeMap<(usize, Option<Layout>, u64, bool), Weak<DeviceBuffer>>;

pub struct DeviceBuffer {
    pub(super) handle: Buffer,
    /// Keeps the address that it is cached under from being reused.
    _host: Option<Arc<dyn Any + Send + Sync>>,
}

impl Gpu {
    pub(super) fn create(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let mapped_at_creation = usage == BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation };
        self.activity().allocations += 1;
        self.guard(|| Ok(self.handle(self.device.create_buffer(&descriptor))))
    }

    pub fn storage(&self, bytes: u64) -> Result<DeviceBuffer> {
        self.mappable(bytes, BufferUsages::empty())
    }

    /// Storage that the host can map for `mapping`, which needs [`Self::reads_host_memory`] unless it is empty.
    pub(super) fn mappable(&self, bytes: u64, mapping: BufferUsages) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer { handle: self.create(bytes, STORAGE | mapping)?, _host: None })
    }

    /// For a phase of a streamed plan, which binds parameters in it too.
    pub(super) fn transient(&self, bytes: u64) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer { handle: self.create(bytes, STORAGE | BufferUsages::UNIFORM)?, _host: None })
    }

    /// Drops a buffer. A browser would otherwise keep its memory until it collects its garbage.
    pub(super) fn destroy(buffer: Buffer) {
        if cfg!(target_family = "wasm") {
            buffer.destroy();
        }
    }

    pub(super) fn readable(&self, bytes: u64) -> Result<Buffer> {
        self.create(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    /// It is mapped already.
    pub(super) fn writable(&self, bytes: u64) -> Result<Buffer> {
        self.create(bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)
    }

    fn enqueue(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        self.activity().written_bytes += bytes.len() as u64;
        self.guard(|| {
            self.queue.write_buffer(buffer, offset, bytes);
            Ok(())
        })
    }

    pub(super) fn write(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        for (piece, at) in bytes.chunks(TRANSFER_BYTES).zip((offset..).step_by(TRANSFER_BYTES)) {
            self.enqueue(buffer, at, piece)?;
            let unsent = {
                let mut unsent = locked(&self.unsent_bytes);
                *unsent += piece.len();
                *unsent
            };
            if unsent as u64 > Plan::MOST_UNSENT_BYTES {
                self.flush(TIMEOUT)?;
            }
        }
        Ok(())
    }

    pub(super) fn poison(&self, buffer: &wgpu::Buffer, from: u64) -> Result<()> {
        let piece = vec![POISON; TRANSFER_BYTES.min((buffer.size() - from) as usize) / 4];
        let bytes: &[u8] = bytemuck::cast_slice(&piece);
        let write = |at: u64| self.write(buffer, at, &bytes[..bytes.len().min((buffer.size() - at) as usize)]);
        (from..buffer.size()).step_by(TRANSFER_BYTES).try_for_each(write)
    }

    fn shared<T: Any + Send + Sync>(
        &self,
        host: &Arc<T>,
        layout: Option<Layout>,
        bytes: u64,
        usage: BufferUsages,
        fill: impl FnOnce(&wgpu::Buffer) -> Result<()>,
    ) -> Result<Arc<DeviceBuffer>> {
        let key = (Arc::as_ptr(host).addr(), layout, bytes, usage == STORAGE);
        let cache = || locked(&self.uploads);
        if let Some(buffer) = cache().get(&key).and_then(Weak::upgrade) {
            return Ok(buffer);
        }
        let buffer = Arc::new(DeviceBuffer { _host: Some(host.clone()), handle: self.create(bytes, usage)? });
        fill(&buffer.handle)?;
        let mut cache = cache();
        // A sweep for each upload would take time by the square of a model's weights.
        if cache.len().is_power_of_two() {
            cache.retain(|_, held| held.strong_count() > 0);
        }
        cache.insert(key, Arc::downgrade(&buffer));
        Ok(buffer)
    }

    pub fn upload_table(&self, words: &Words) -> Result<Arc<DeviceBuffer>> {
        let bytes = (4 * words.len().max(1) as u64).next_multiple_of(16);
        self.shared(words, None, bytes, STORAGE, |buffer| self.write(buffer, 0, bytemuck::cast_slice(words)))
    }

    /// `guard` bytes of poison follow the matrix.
    pub fn upload(&self, matrix: &Arc<Matrix>, layout: Layout, guard: u64) -> Result<Arc<DeviceBuffer>> {
        self.capabilities.check_binding(layout.bytes(), format_args!("a {} × {} matrix", layout.rows, layout.width))?;
        self.shared(matrix, Some(layout), layout.bytes() + guard, STORAGE, |buffer| {
            self.write_matrix(buffer, matrix, layout)?;
            self.poison(buffer, layout.bytes())
        })
    }

    /// Puts the matrix in host memory that shaders can read, which needs [`Self::reads_host_memory`].
    pub(super) fn expose(&self, matrix: &Arc<Matrix>, layout: Layout) -> Result<Arc<DeviceBuffer>> {
        // Memory that the host may only write can be the device's own, seen across the bus.
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::MAP_READ;
        self.shared(matrix, Some(layout), layout.bytes(), usage, |buffer| self.write_matrix(buffer, matrix, layout))
    }

    /// Puts the matrix where plans will look for it, and waits, so that the memory that it passed through is free.
    pub fn hold(&self, matrix: &Arc<Matrix>, layout: Layout, residence: Residence) -> Result<Arc<DeviceBuffer>> {
        let buffer =
            if residence == Residence::Host { self.expose(matrix, layout) } else { self.upload(matrix, layout, 0) }?;
        self.flush(TIMEOUT).map(|()| buffer)
    }

    pub(super) fn write_matrix(&self, buffer: &wgpu::Buffer, matrix: &Matrix, layout: Layout) -> Result<()> {
        layout.check_range(matrix)?;
        let height = (TRANSFER_BYTES / layout.row_bytes()).max(1);
        (0..layout.rows).step_by(height).try_for_each(|first| {
            let bytes = layout.encode(matrix, first..layout.rows.min(first + height));
            self.write(buffer, first as u64 * layout.row_bytes() as u64, &bytes)
        })?;
        // A GEMM reads its weights four rows at a time, and a buffer that is used again may hold a NaN there.
        let tail = if layout.is_factor { layout.bytes() - layout.filled_bytes() } else { 0 };
        self.write(buffer, layout.filled_bytes(), &vec![0; tail as usize])
    }

    /// Replaces what a buffer of [`Self::storage`] holds, ahead of the next submission.
    pub fn overwrite(&self, buffer: &DeviceBuffer, matrix: &Matrix) -> Result<()> {
        self.write_matrix(&buffer.handle, matrix, Layout::padded(matrix.rows(), matrix.width()))
    }

    /// The words of a buffer from byte `from` to byte `to`.
    pub(super) fn read(&self, buffer: &DeviceBuffer, from: u64, to: u64) -> Result<Vec<u32>> {
        if from >= to {
            return Ok(Vec::new());
        }
        let (bytes, staging) = (from..to, &self.readable(self.staging_bytes(to - from))?);
        let (mut words, room) = (Vec::new(), staging.size() - Plan::SCRATCH_HEADER);
        for start in bytes.clone().step_by(room as usize) {
            let length = room.min(bytes.end - start);
            let copy = |encoder: &mut wgpu::CommandEncoder| {
                encoder.copy_buffer_to_buffer(&buffer.handle, start, staging, 0, length)
            };
            block(self.stamped(staging, length, TIMEOUT, copy, |copied| words.extend(copied)))?;
        }
        Ok(words)
    }

    /// Submits what `fill` records, and gives `take` the staging buffer's first bytes once that is proven to have run.
    pub(super) async fn stamped(
        &self,
        staging: &wgpu::Buffer,
        length: u64,
        timeout: Duration,
        fill: impl FnOnce(&mut wgpu::CommandEncoder),
        take: impl FnOnce(&[u32]),
    ) -> Result<()> {
        // The first word shows that the queue's writes ran, and clearing the second that the commands did.
        let (serial, end) = (next_serial(), length as usize / 4);
        self.enqueue(staging, length, bytemuck::cast_slice(&[serial, POISON]))?;
        let record = |encoder: &mut wgpu::CommandEncoder| {
            fill(encoder);
            encoder.clear_buffer(staging, length + 4, Some(4));
        };
        self.finish(&[staging], timeout, record).await?;
        let take = |mapped: &[u32]| (mapped[end..end + 2] == [serial, 0]).then(|| take(&mapped[..end]));
        self.guard(|| take_mapped(staging, take))?.ok_or_else(|| self.dropped("a transfer did not run"))
    }

    /// Waits for what has been written, which frees the memory that it passes through. A browser sees to that itself.
    pub(crate) fn flush(&self, timeout: Duration) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return Ok(());
        }
        let spare = locked(&self.flush_stamp).take();
        let stamp = spare.map_or_else(|| self.readable(Plan::SCRATCH_HEADER), Ok)?;
        block(self.stamped(&stamp, 0, timeout, |_| (), |_| ()))?;
        *locked(&self.flush_stamp) = Some(stamp);
        Ok(())
    }

    /// The memory that reading `bytes` back takes on the device, with room for the proof that they are new.
    pub(super) fn staging_bytes(&self, bytes: u64) -> u64 {
        bytes.min(Plan::transfer_bytes(&self.capabilities)).max(16) + Plan::SCRATCH_HEADER
    }

    /// Lends the first `bytes` of a mapped buffer to `fill`, and unmaps it.
    pub(super) fn fill_mapped(
        &self,
        buffer: &wgpu::Buffer,
        bytes: u64,
        fill: impl FnOnce(WriteOnly<[u8]>) -> Result<()>,
    ) -> Result<()> {
        let failed = |cause| error!(Device, "cannot write to the device: {cause}");
        let mut view = self.guard(|| buffer.get_mapped_range_mut(..bytes).map_err(failed))?;
        // Outside the guard, since `fill` waits for the pool's threads, which may be waiting for their turn on OpenGL.
        let outcome = self.contain(|| fill(view.slice(..)));
        self.unmap(buffer, view).and(outcome)
    }

    /// As [`Self::fill_mapped`], for reading.
    pub(super) fn read_mapped(&self, buffer: &wgpu::Buffer, read: impl FnOnce(&[u32]) -> Result<()>) -> Result<()> {
        let failed = |cause| error!(Device, "cannot read from the device: {cause}");
        let view = self.guard(|| buffer.get_mapped_range(..).map_err(failed))?;
        let outcome = self.contain(|| read(bytemuck::cast_slice(&view)));
        self.unmap(buffer, view).and(outcome)
    }

    fn unmap<View>(&self, buffer: &wgpu::Buffer, view: View) -> Result<()> {
        drop(view);
        self.guard(|| {
            buffer.unmap();
            Ok(())
        })
    }

    pub fn download(&self, buffer: &DeviceBuffer, layout: Layout) -> Result<Matrix> {
        layout.decode(&self.read(buffer, 0, layout.filled_bytes())?)
    }
}

/// Reads a mapped buffer, and unmaps it.
pub(super) fn take_mapped<T>(buffer: &wgpu::Buffer, read: impl FnOnce(&[u32]) -> T) -> Result<T> {
    let outcome = buffer.get_mapped_range(..).map(|view| read(bytemuck::cast_slice(&view)));
    buffer.unmap();
    outcome.map_err(|cause| error!(Device, "cannot read from the device: {cause}"))
}
