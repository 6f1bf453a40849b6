//! `wgnn adapters`.

use serde_json::json;
use wgnn::unstable::{TuningState, adapter_details, cpu_description, list_adapters};
use wgnn::{AdapterInfo, Result};

use crate::args::Shared;
use crate::output::{mebibytes, print};

pub fn run(shared: &Shared) -> Result<()> {
    let listed = list_adapters(&shared.database());
    print(shared.json, &json!({"adapters": listed, "cpu": cpu_description()}), || {
        let none = "No adapter was found. Install a GPU driver, or software Vulkan (Debian: mesa-vulkan-drivers).\n";
        let adapters = if listed.is_empty() { none.to_owned() } else { listed.iter().enumerate().map(text).collect() };
        format!("{adapters}cpu: {}", cpu_description())
    })
}

fn text((number, listed): (usize, &AdapterInfo)) -> String {
    let (adapter, TuningState { own_entries, shipped_entries, stale_entries, calibrated }) = adapter_details(listed);
    let limits = &adapter.capabilities;
    let features = [("subgroups", limits.subgroups), ("f16", limits.native_half), ("timestamps", adapter.timestamps)];
    let features = features.map(|(name, has)| format!("{}{name}", if has { "" } else { "no " })).join(", ");
    format!(
        "{number}: {adapter}\n   id        {}\n   driver    {}\n   limits    {} a binding, {} storage buffers, {} threads and {} KiB a workgroup\n   \
             features  {features}\n   tuning    {own_entries} entries of yours, {shipped_entries} shipped, {stale_entries} stale; {}calibrated\n",
        listed.id,
        adapter.driver,
        mebibytes(limits.binding_bytes),
        limits.storage_buffers,
        limits.max_group,
        limits.workgroup_bytes / 1024,
        if calibrated { "" } else { "not " }
    )
}
