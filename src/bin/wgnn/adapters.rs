//! `wgnn adapters`.

use serde::Serialize;
use serde_json::json;
use wgnn::Result;
use wgnn::unstable::{Adapter, AdapterFile, Database, cpu_description};

use crate::args::Shared;
use crate::output::{mebibytes, print};

#[derive(Serialize)]
struct Listed {
    number: usize,
    #[serde(flatten)]
    adapter: Adapter,
    own_entries: usize,
    shipped_entries: usize,
    stale_entries: usize,
    calibrated: bool,
}

pub fn run(shared: &Shared) -> Result<()> {
    let describe = |(number, adapter): (usize, Adapter)| {
        let is_its = |key: &str| key == adapter.identity.key();
        let (own, shipped) = (shared.database().stored(is_its), Database::shipped(is_its));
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
    let listed: Vec<_> = Adapter::all().into_iter().enumerate().map(describe).collect();
    print(shared.json, &json!({"adapters": listed, "cpu": cpu_description()}), || {
        let none = "No adapter was found. Install a GPU driver, or software Vulkan (Debian: mesa-vulkan-drivers).\n";
        let adapters = if listed.is_empty() { none.to_owned() } else { listed.iter().map(Listed::text).collect() };
        format!("{adapters}cpu: {}", cpu_description())
    })
}

impl Listed {
    fn text(&self) -> String {
        let Self { number, adapter, own_entries, shipped_entries, stale_entries, calibrated } = self;
        let limits = &adapter.capabilities;
        let features =
            [("subgroups", limits.subgroups), ("f16", limits.native_half), ("timestamps", adapter.timestamps)];
        let features = features.map(|(name, has)| format!("{}{name}", if has { "" } else { "no " })).join(", ");
        format!(
            "{number}: {adapter}\n   driver    {}\n   limits    {} a binding, {} storage buffers, {} threads and {} KiB a workgroup\n   \
             features  {features}\n   tuning    {own_entries} entries of yours, {shipped_entries} shipped, {stale_entries} stale; {}calibrated\n",
            adapter.driver,
            mebibytes(limits.binding_bytes),
            limits.storage_buffers,
            limits.max_group,
            limits.workgroup_bytes / 1024,
            if *calibrated { "" } else { "not " }
        )
    }
}
