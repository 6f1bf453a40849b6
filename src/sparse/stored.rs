//! A matrix's values, on an adapter or on the host.

use std::sync::Arc;

use crate::error::Result;
use crate::gpu::DeviceBuffer;
use crate::matrix::Matrix;
use crate::plan::Layout;
use crate::runtime::LocalDevice;

/// Clones share the values, which change only while there is no clone.
#[derive(Clone)]
pub struct Stored {
    pub device: LocalDevice,
    pub layout: Layout,
    pub values: Values,
}

#[derive(Clone)]
pub enum Values {
    /// On the CPU, or too large for an adapter to bind.
    Host(Arc<Matrix>),
    Adapter(Arc<DeviceBuffer>),
}

impl Stored {
    pub fn place(device: &LocalDevice, layout: Layout, matrix: Arc<Matrix>) -> Result<Self> {
        let values = match device.gpu().filter(|adapter| layout.bytes() <= adapter.gpu.capabilities.binding_bytes) {
            Some(adapter) => Values::Adapter(adapter.gpu.upload(&matrix, layout, 0)?),
            None => Values::Host(matrix),
        };
        Ok(Self { device: device.clone(), layout, values })
    }

    pub fn padded(device: &LocalDevice, matrix: Matrix) -> Result<Self> {
        Self::place(device, Layout::padded(matrix.rows(), matrix.width()), matrix.into())
    }

    pub fn buffer(&self) -> Option<&Arc<DeviceBuffer>> {
        if let Values::Adapter(buffer) = &self.values { Some(buffer) } else { None }
    }

    pub fn on_host(&self) -> Result<Arc<Matrix>> {
        match &self.values {
            Values::Host(matrix) => Ok(matrix.clone()),
            Values::Adapter(buffer) => self.device.adapter("reading")?.gpu.download(buffer, self.layout).map(Arc::new),
        }
    }
}
