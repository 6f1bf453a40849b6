//! The matrices that stay on a device from run to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::LocalDevice;
use crate::error::{Result, error};
use crate::gpu::{DeviceBuffer, Gpu};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::plan::Layout;

/// By default they are on the host, where the CPU, the reference and a group of devices read them.
#[derive(Default)]
pub struct States {
    layouts: BTreeMap<Slot, Layout>,
    pub(crate) matrices: BTreeMap<Slot, Matrix>,
    pub(super) buffers: BTreeMap<Slot, Arc<DeviceBuffer>>,
    /// With its count of dropped work, before the first upload.
    gpu: Option<(Arc<Gpu>, u32)>,
}

fn bytes(layout: Layout) -> u64 {
    Layout { is_factor: true, ..layout }.bytes()
}

impl States {
    pub fn on(device: &LocalDevice) -> Self {
        Self { gpu: device.gpu().map(|adapter| (adapter.gpu.clone(), adapter.gpu.drops())), ..Self::default() }
    }

    pub fn has(&self, slot: &Slot) -> bool {
        self.layouts.contains_key(slot)
    }

    /// A state keeps the shape that it is first given.
    pub fn set(&mut self, slot: &Slot, values: Matrix) -> Result<()> {
        let layout = Layout::padded(values.rows(), values.width());
        if *self.layouts.entry(slot.clone()).or_insert(layout) != layout {
            return Err(error!(Internal, "{slot:?} changed its shape"));
        }
        let Some((gpu, _)) = &self.gpu else {
            self.matrices.insert(slot.clone(), values);
            return Ok(());
        };
        if !self.buffers.contains_key(slot) {
            // It may be larger than a binding, since a tiled plan copies its rows out.
            if bytes(layout) > gpu.buffer_limits().0 {
                let Layout { rows, width, .. } = layout;
                return Err(error!(
                    OutOfMemory,
                    "{rows} × {width} weights are larger than this adapter's buffers; use the CPU"
                ));
            }
            self.buffers.insert(slot.clone(), Arc::new(gpu.storage(bytes(layout))?));
        }
        gpu.overwrite(&self.buffers[slot], &values)
    }

    pub fn read<T>(&self, slot: &Slot, take: impl FnOnce(&Matrix) -> T) -> Result<T> {
        let layout = self.layouts.get(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"))?;
        let Some((gpu, _)) = &self.gpu else { return Ok(take(&self.matrices[slot])) };
        let values = gpu.download(&self.buffers[slot], *layout)?;
        self.expect_sound().map(|()| take(&values))
    }

    /// Fails unless all that was written has surely arrived.
    pub fn expect_sound(&self) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), |(gpu, drops)| gpu.expect_drops(*drops))
    }

    pub fn bytes(&self) -> u64 {
        self.layouts.values().copied().map(bytes).sum()
    }
}
