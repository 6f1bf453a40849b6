//! The matrices that stay with a back end from step to step.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::device::{Backend, Device};
use crate::error::{Result, error};
use crate::gpu::{self, Gpu};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::plan::Layout;

pub enum Held {
    Host(BTreeMap<Slot, Matrix>),
    /// With the device's count of dropped work, before the first upload.
    Adapter(Arc<Gpu>, gpu::States, u32),
}

pub struct States {
    layouts: BTreeMap<Slot, Layout>,
    pub held: Held,
}

fn bytes(layout: Layout) -> u64 {
    Layout { is_factor: true, ..layout }.bytes()
}

impl States {
    pub fn new(device: &Device) -> Self {
        let held = match device.backend() {
            Backend::Gpu(adapter) => Held::Adapter(adapter.gpu.clone(), BTreeMap::new(), adapter.gpu.drops()),
            _ => Held::Host(BTreeMap::new()),
        };
        Self { layouts: BTreeMap::new(), held }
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
        match &mut self.held {
            Held::Host(matrices) => drop(matrices.insert(slot.clone(), values)),
            Held::Adapter(gpu, buffers, _) => {
                if !buffers.contains_key(slot) {
                    gpu.capabilities
                        .check_binding(bytes(layout), format_args!("{} × {} weights", layout.rows, layout.width))?;
                    buffers.insert(slot.clone(), Arc::new(gpu.storage(bytes(layout))?));
                }
                gpu.overwrite(&buffers[slot], &values)?;
            }
        }
        Ok(())
    }

    pub fn read<T>(&self, slot: &Slot, take: impl FnOnce(&Matrix) -> T) -> Result<T> {
        let layout = self.layouts.get(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"))?;
        match &self.held {
            Held::Host(matrices) => Ok(take(&matrices[slot])),
            Held::Adapter(gpu, buffers, _) => {
                let values = gpu.download(&buffers[slot], *layout)?;
                self.expect_sound().map(|()| take(&values))
            }
        }
    }

    /// Fails unless all that was written has surely arrived.
    pub fn expect_sound(&self) -> Result<()> {
        if let Held::Adapter(gpu, _, drops) = &self.held { gpu.expect_drops(*drops) } else { Ok(()) }
    }

    pub fn bytes(&self) -> u64 {
        self.layouts.values().copied().map(bytes).sum()
    }
}
