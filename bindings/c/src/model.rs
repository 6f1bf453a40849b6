//! Devices and models.

use std::ffi::{c_char, c_void};

use crate::arguments::{array, free, make, optional_text, text};
use crate::status::Status;

/// A GPU adapter, the CPU, or the reference. Sessions on any threads may share it.
pub struct Device(pub(crate) wgnn::Device);

/// Opens "auto" (the best hardware GPU, or else the CPU), "gpu", "cpu", "reference", or an adapter by its number or
/// part of its name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_open(name: *const c_char, out: *mut *mut Device) -> Status {
    unsafe { make(out, || wgnn::Device::named(text(name, "name")?).map(Device)) }
}

/// Like every call that frees, it takes NULL too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_device_free(device: *mut Device) {
    unsafe { free(device) }
}

/// A trained network.
pub struct Model(pub(crate) wgnn::Model);

/// Reads a single-file model, with NULL for `weights_path`, or else a model.json and its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_load(
    path: *const c_char,
    weights_path: *const c_char,
    out: *mut *mut Model,
) -> Status {
    unsafe {
        make(out, || match (text(path, "path")?, optional_text(weights_path, "weights_path")?) {
            (path, Some(weights)) => wgnn::Model::load_with_weights(path, weights).map(Model),
            (path, None) => wgnn::Model::load(path).map(Model),
        })
    }
}

/// Reads a single-file model from `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_from_memory(bytes: *const c_void, size: usize, out: *mut *mut Model) -> Status {
    unsafe { make(out, || wgnn::Model::from_bytes(array(bytes.cast(), size, "bytes")?).map(Model)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_model_free(model: *mut Model) {
    unsafe { free(model) }
}
