//! Creates, fills and reads buffers. What two plans share on the host they share on the device.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, Weak};

use wgpu::BufferUsages;

use super::Gpu;
use crate::error::{Result, error};
use crate::graph::Words;
use crate::matrix::Matrix;
use crate::plan::Layout;

/// Running out of memory in a write loses the device, so transfers stay small.
pub const TRANSFER_BYTES: usize = 4 << 20;
/// A NaN as one `f32`, and as two `f16`.
pub const POISON: u32 = 0x7FC0_7FC0;

/// By the address of the host's data, its layout, and the buffer's size.
pub type Cache = BTreeMap<(usize, Option<Layout>, u64), Weak<DeviceBuffer>>;

pub struct DeviceBuffer {
    pub(super) handle: wgpu::Buffer,
    /// Keeps the address that it is cached under from being reused.
    _host: Option<Arc<dyn Any + Send + Sync>>,
}

impl Gpu {
    pub(super) fn create(&self, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.activity().allocations += 1;
        self.guard(|| Ok(self.device.create_buffer(&descriptor)))
    }

    pub(super) fn storage(&self, bytes: u64) -> Result<DeviceBuffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(DeviceBuffer { handle: self.create(bytes, usage)?, _host: None })
    }

    pub(super) fn readable(&self, bytes: u64) -> Result<wgpu::Buffer> {
        self.create(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    pub(super) fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default())
    }

    pub(super) fn write(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        self.guard(|| {
            for (piece, at) in bytes.chunks(TRANSFER_BYTES).zip((offset..).step_by(TRANSFER_BYTES)) {
                self.queue.write_buffer(buffer, at, piece);
                // Waiting frees the staging memory.
                if piece.len() > TRANSFER_BYTES / 2 {
                    self.finish(self.encoder(), &[])?;
                }
            }
            Ok(())
        })
    }

    pub(super) fn poison(&self, buffer: &wgpu::Buffer, from: u64) -> Result<()> {
        self.write(buffer, from, bytemuck::cast_slice(&vec![POISON; (buffer.size() - from) as usize / 4]))
    }

    fn shared<T: Any + Send + Sync>(
        &self,
        host: &Arc<T>,
        layout: Option<Layout>,
        bytes: u64,
        fill: impl FnOnce(&wgpu::Buffer) -> Result<()>,
    ) -> Result<Arc<DeviceBuffer>> {
        let key = (Arc::as_ptr(host).addr(), layout, bytes);
        let cache = || self.uploads.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = cache().get(&key).and_then(Weak::upgrade) {
            return Ok(buffer);
        }
        let buffer = Arc::new(DeviceBuffer { _host: Some(host.clone()), ..self.storage(bytes)? });
        fill(&buffer.handle)?;
        let mut cache = cache();
        cache.retain(|_, held| held.strong_count() > 0);
        cache.insert(key, Arc::downgrade(&buffer));
        Ok(buffer)
    }

    pub fn upload_table(&self, words: &Words) -> Result<Arc<DeviceBuffer>> {
        let bytes = (4 * words.len().max(1) as u64).next_multiple_of(16);
        self.shared(words, None, bytes, |buffer| self.write(buffer, 0, bytemuck::cast_slice(words)))
    }

    /// `guard` bytes of poison follow the matrix.
    pub fn upload(&self, matrix: &Arc<Matrix>, layout: Layout, guard: u64) -> Result<Arc<DeviceBuffer>> {
        self.capabilities.check_binding(layout.bytes(), format_args!("a {} × {} matrix", layout.rows, layout.width))?;
        self.shared(matrix, Some(layout), layout.bytes() + guard, |buffer| {
            self.write_matrix(buffer, matrix, layout)?;
            self.poison(buffer, layout.bytes())
        })
    }

    pub(super) fn write_matrix(&self, buffer: &wgpu::Buffer, matrix: &Matrix, layout: Layout) -> Result<()> {
        layout.check_range(matrix)?;
        let height = (TRANSFER_BYTES / layout.row_bytes()).max(1);
        (0..layout.rows).step_by(height).try_for_each(|first| {
            let bytes = layout.encode(matrix, first..layout.rows.min(first + height));
            self.write(buffer, first as u64 * layout.row_bytes() as u64, &bytes)
        })
    }

    /// The words of a buffer from byte `from` to byte `to`.
    pub(super) fn read(&self, buffer: &DeviceBuffer, from: u64, to: u64) -> Result<Vec<u32>> {
        if from >= to {
            return Ok(Vec::new());
        }
        self.read_through(&self.readable(Self::staging_bytes(to - from))?, buffer, from..to)
    }

    pub(super) fn read_through(
        &self,
        staging: &wgpu::Buffer,
        buffer: &DeviceBuffer,
        bytes: Range<u64>,
    ) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        for start in bytes.clone().step_by(staging.size() as usize) {
            let length = staging.size().min(bytes.end - start);
            self.guard(|| {
                let mut encoder = self.encoder();
                encoder.copy_buffer_to_buffer(&buffer.handle, start, staging, 0, length);
                self.finish(encoder, &[staging])?;
                take_mapped(staging, |mapped| words.extend_from_slice(&mapped[..length as usize / 4]))
            })?;
        }
        Ok(words)
    }

    /// The memory that reading `bytes` back takes on the device.
    pub(super) fn staging_bytes(bytes: u64) -> u64 {
        bytes.min(TRANSFER_BYTES as u64)
    }

    pub fn download(&self, buffer: &DeviceBuffer, layout: Layout) -> Result<Matrix> {
        layout.decode(bytemuck::cast_slice(&self.read(buffer, 0, layout.filled_bytes())?))
    }
}

/// Reads a mapped buffer, and unmaps it.
pub(super) fn take_mapped<T>(buffer: &wgpu::Buffer, read: impl FnOnce(&[u32]) -> T) -> Result<T> {
    let outcome = buffer.get_mapped_range(..).map(|view| read(bytemuck::cast_slice(&view)));
    buffer.unmap();
    outcome.map_err(|cause| error!(Device, "cannot read from the device: {cause}"))
}
