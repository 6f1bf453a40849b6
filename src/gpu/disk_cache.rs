//! Keeps the driver's compiled pipelines from one process to the next, where the back end can: on Vulkan.

use std::io::Write;
use std::path::PathBuf;

use super::handle::Handle;
use super::{Gpu, locked};
use crate::io::write_atomically;

/// With the format's version. A checksum of the driver's data follows, and then that data.
const MAGIC: &[u8] = b"wgnn pipelines 1\n";
/// A tuner compiles thousands of pipelines that no model will use.
const MOST_BYTES: usize = 64 << 20;

pub struct DiskCache {
    pub folder: Option<PathBuf>,
    open: Option<Open>,
}

struct Open {
    handle: Handle<wgpu::PipelineCache>,
    path: PathBuf,
    /// The checksum of what the file holds.
    stored: Option<[u8; 4]>,
    /// Whether something has been compiled since the last save.
    is_changed: bool,
}

impl DiskCache {
    pub fn from_environment() -> Self {
        let folder = match std::env::var_os("WGNN_CACHE") {
            Some(named) => (!named.is_empty()).then(|| named.into()),
            None => dirs::cache_dir().map(|folder| folder.join("wgnn")),
        };
        Self { folder, open: None }
    }
}

fn checksum(data: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(data);
    crc.sum().to_le_bytes()
}

/// Drivers trust their data, and wgpu checks only whose it is.
fn intact(file: &[u8]) -> Option<&[u8]> {
    let (sum, data) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
    (*sum == checksum(data)).then_some(data)
}

impl Gpu {
    pub fn keep_pipelines_in(&self, folder: Option<PathBuf>) {
        *locked(&self.disk_cache) = DiskCache { folder, open: None };
    }

    /// The driver's cache, for a pipeline that is about to be compiled.
    pub(super) fn pipeline_cache(&self) -> Option<Handle<wgpu::PipelineCache>> {
        let mut cache = locked(&self.disk_cache);
        if cache.open.is_none() && self.device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            let path = cache.folder.as_ref()?.join(format!("{}.pipelines", self.adapter.identity.key()));
            let file = std::fs::read(&path).unwrap_or_default();
            let data = intact(&file);
            let descriptor = wgpu::PipelineCacheDescriptor { label: None, data, fallback: true };
            // SAFETY: the data is what `get_data` gave, as its checksum shows. wgpu sets aside another driver's.
            let create = || Ok(self.handle(unsafe { self.device.create_pipeline_cache(&descriptor) }));
            let handle = self.guard(create).ok()?;
            cache.open = Some(Open { handle, path, stored: data.map(checksum), is_changed: false });
        }
        let open = cache.open.as_mut()?;
        open.is_changed = true;
        Some(open.handle.clone())
    }

    /// A cache that cannot be written costs only time, so that is no error.
    pub fn save_pipelines(&self) {
        let mut cache = locked(&self.disk_cache);
        let Some(open) = cache.open.as_mut().filter(|open| open.is_changed) else { return };
        open.is_changed = false;
        let Ok(Some(data)) = self.guard(|| Ok(open.handle.get_data())) else { return };
        if data.len() > MOST_BYTES {
            // The next process starts afresh, and stores what it needs.
            return drop(std::fs::remove_file(&open.path));
        }
        let sum = checksum(&data);
        if open.stored.replace(sum) != Some(sum) {
            let _ = open.path.parent().map(std::fs::create_dir_all);
            let parts = [MAGIC, &sum, &data];
            if let Err(cause) =
                write_atomically(&open.path, |out| parts.iter().try_for_each(|part| out.write_all(part)))
            {
                log::info!("compiled pipelines are not kept: {cause}");
            }
        }
    }
}
