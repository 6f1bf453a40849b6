//! Each adapter with its tuning state.

use serde::Serialize;

use crate::gpu::Adapter;
use crate::tune::{AdapterFile, Database};

#[derive(Serialize)]
pub struct Listed {
    pub number: usize,
    #[serde(flatten)]
    pub adapter: Adapter,
    pub own_entries: usize,
    pub shipped_entries: usize,
    pub stale_entries: usize,
    pub calibrated: bool,
}

pub fn list_adapters(database: &Database) -> Vec<Listed> {
    let describe = |(number, adapter): (usize, Adapter)| {
        let is_its = |key: &str| key == adapter.identity.key();
        let (own, shipped) = (database.stored(is_its), Database::shipped(is_its));
        let count = |files: &[AdapterFile]| files.iter().map(|file| file.entries.len()).sum();
        let stale_entries =
            own.iter().chain(&shipped).flat_map(|file| &file.entries).filter(|entry| entry.is_stale()).count();
        let calibrated = own.iter().any(|file| file.calibration.is_some() && !file.is_borrowed);
        Listed {
            number,
            adapter,
            own_entries: count(&own),
            shipped_entries: count(&shipped),
            stale_entries,
            calibrated,
        }
    };
    Adapter::all().into_iter().enumerate().map(describe).collect()
}
