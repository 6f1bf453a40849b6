//! Devices and models.

use std::ffi::{c_char, c_void};

use crate::arguments::{array, create_handle, free, optional_text, text};
use crate::status::Status;

/// A GPU adapter, the CPU, or the slow double-precision reference. Sessions on different threads may share a device.
pub struct Device(pub(crate) wgnn::Device);

/// Opens the device called `name`: "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", an
/// adapter's number, or part of an adapter's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_open(name: *const c_char, out: *mut *mut Device) -> Status {
    unsafe { create_handle(out, || wgnn::Device::named(text(name, "name")?).map(Device)) }
}

/// Frees a device. Like every `wgnn_*_free` function, this does nothing if it is passed NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_free(device: *mut Device) {
    unsafe { free(device) }
}

/// A trained network.
pub struct Model(pub(crate) wgnn::Model);

/// Loads a model. For a single-file model, pass NULL for `weights_path`. Otherwise `path` is a model.json, and
/// `weights_path` is its weights file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_load(
    path: *const c_char,
    weights_path: *const c_char,
    out: *mut *mut Model,
) -> Status {
    unsafe {
        create_handle(out, || match (text(path, "path")?, optional_text(weights_path, "weights_path")?) {
            (path, Some(weights)) => wgnn::Model::load_with_weights(path, weights).map(Model),
            (path, None) => wgnn::Model::load(path).map(Model),
        })
    }
}

/// Loads a single-file model from the `size` bytes at `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_from_memory(bytes: *const c_void, size: usize, out: *mut *mut Model) -> Status {
    unsafe { create_handle(out, || wgnn::Model::from_bytes(array(bytes.cast(), size, "bytes")?).map(Model)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_free(model: *mut Model) {
    unsafe { free(model) }
}
