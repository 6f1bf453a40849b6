//! Adapters, devices and threads.

use std::ffi::{CString, c_char};
use std::path::Path;

use crate::arguments::{Strings, create_handle, entry, free, give, non_null, optional_text, text};
use crate::status::{Status, c_string, call};

/// What kind of hardware an adapter is.
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum AdapterClass {
    WgnnAdapterDiscrete = 0,
    WgnnAdapterIntegrated = 1,
    /// Hardware that does not say which, as under OpenGL or in a virtual machine.
    WgnnAdapterOther = 2,
    /// A driver that computes on the CPU, more slowly than the device "cpu".
    WgnnAdapterSoftware = 3,
}

/// An adapter. Later releases may add members at the end.
#[repr(C)]
pub struct AdapterInfo {
    /// What an app saves, and later passes to `wgnn_device_open`. It outlasts a driver's update.
    pub id: *const c_char,
    pub name: *const c_char,
    /// "vulkan", "metal", "dx12" or "gl".
    pub backend: *const c_char,
    pub adapter_class: AdapterClass,
}

/// The adapters of this machine, best first. The CPU is not among them, and is always there.
pub struct Adapters {
    list: Vec<AdapterInfo>,
    _strings: Strings,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_adapters_new(out: *mut *mut Adapters) -> Status {
    let mut strings = Strings::default();
    let mut describe = |own: &wgnn::AdapterInfo| AdapterInfo {
        id: strings.keep(&own.id),
        name: strings.keep(&own.name),
        backend: strings.keep(&own.backend),
        adapter_class: match own.class {
            wgnn::AdapterClass::Discrete => AdapterClass::WgnnAdapterDiscrete,
            wgnn::AdapterClass::Integrated => AdapterClass::WgnnAdapterIntegrated,
            wgnn::AdapterClass::Software => AdapterClass::WgnnAdapterSoftware,
            _ => AdapterClass::WgnnAdapterOther,
        },
    };
    let list = crate::status::contained(|| Ok(wgnn::Device::adapters().iter().map(&mut describe).collect()));
    unsafe { create_handle(out, || Ok(Adapters { list: list?, _strings: strings })) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_adapters_count(adapters: Option<&Adapters>, count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(non_null(adapters, "adapters")?.list.len())) }
}

/// Sets `*info` to adapter `index`. It is valid until the list is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_adapters_get(
    adapters: Option<&Adapters>,
    index: usize,
    info: *mut *const AdapterInfo,
) -> Status {
    unsafe { give(info, "info", || entry(&non_null(adapters, "adapters")?.list, index).map(std::ptr::from_ref)) }
}

/// Frees the list. Like every `wgnn_*_free` function, this does nothing if it is passed NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_adapters_free(adapters: *mut Adapters) {
    unsafe { free(adapters) }
}

/// A GPU adapter, the CPU, or the slow double-precision reference. Sessions on different threads may share a device.
pub struct Device(pub(crate) wgnn::Device, CString);

/// Opens the device called `name`: "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", or an
/// adapter's id, its number or part of its name. If no adapter matches, it returns `WGNN_ERROR_NO_ADAPTER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_open(name: *const c_char, out: *mut *mut Device) -> Status {
    let named = |device: wgnn::Device| Device(device.clone(), c_string(&device.name()));
    unsafe { create_handle(out, || wgnn::Device::named(text(name, "name")?).map(named)) }
}

/// Sets `*name` to the device's display name, which is valid until the device is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_name(device: Option<&Device>, name: *mut *const c_char) -> Status {
    unsafe { give(name, "name", || Ok(non_null(device, "device")?.1.as_ptr())) }
}

/// Keeps the tuning entries of sessions that are made from now on in the folder `path`, which is made when it is first
/// written to. The default is WGNN_DB, or a folder in the user's home, which a sandboxed app does not have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_set_tuning_folder(device: Option<&mut Device>, path: *const c_char) -> Status {
    call(|| {
        let device = non_null(device, "device")?;
        device.0 = device.0.clone().with_database(unsafe { text(path, "path") }?);
        Ok(())
    })
}

/// Keeps compiled pipelines in the folder `path`, or nowhere if it is NULL. The default is WGNN_CACHE, or a folder in
/// the user's home. Only Vulkan has such a cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_set_cache_folder(device: Option<&mut Device>, path: *const c_char) -> Status {
    call(|| {
        let device = non_null(device, "device")?;
        device.0 = device.0.clone().with_pipeline_cache(unsafe { optional_text(path, "path") }?.map(Path::new));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_free(device: *mut Device) {
    unsafe { free(device) }
}

/// Sets the number of threads that the library computes with on the CPU, in this whole process. 0 is the default, a
/// thread for each core. Call it before anything else, so that no other threads are started.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_set_threads(count: usize) -> Status {
    call(|| wgnn::set_threads(count))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_threads(count: *mut usize) -> Status {
    unsafe { give(count, "count", || Ok(wgnn::threads())) }
}
