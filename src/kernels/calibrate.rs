//! The probes that measure a device's rates.

use super::{Launch, source};

const GROUP: u64 = 64;
/// Bytes in a gathered row: 64 floats.
const ROW_BYTES: u64 = 256;

/// Sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    Copy { bytes: u64 },
    Gather { working_set: u64, bytes: u64 },
    Arithmetic { operations: u64 },
}

impl Probe {
    pub fn input_bytes(self) -> u64 {
        match self {
            Self::Copy { bytes } | Self::Gather { working_set: bytes, .. } => bytes,
            Self::Arithmetic { .. } => 16 * GROUP,
        }
    }

    pub fn output_bytes(self) -> u64 {
        if let Self::Copy { bytes } = self { bytes } else { 16 * GROUP * self.launch().groups }
    }

    pub fn launch(self) -> Launch {
        let (probe, steps, all_steps) = match self {
            Self::Copy { bytes } => (0, 4, bytes / 16),
            Self::Gather { bytes, .. } => (1, 64, bytes / 16),
            Self::Arithmetic { operations } => (2, 512, operations / 64),
        };
        let overrides = [("GROUP", GROUP), ("WIDTH", ROW_BYTES / 4), ("PROBE", probe), ("STEPS", steps)];
        Launch {
            sources: vec![source!("calibrate")],
            stores: false,
            overrides: overrides.map(|(name, value)| (name.to_owned(), value as u32)).into(),
            params: [("count", (self.input_bytes() / ROW_BYTES) as u32)].into(),
            tables: Vec::new(),
            groups: all_steps / (steps * GROUP),
            part: None,
            partials: 0,
        }
    }
}
