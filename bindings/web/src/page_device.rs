//! A page's own `GPUDevice` and `GPUBuffer`s as wgpu's.
//!
//! wgpu 31 can wrap only what the browser returns to its own calls. So for the length of one such call, which does not
//! yield to the page, the method that it calls is shadowed by one that returns the page's object. wgpu never destroys a
//! device or a buffer when it drops one.

use js_sys::{Object, Promise, Reflect};
use wasm_bindgen::prelude::*;
use wgnn::wgpu31::{self, wgpu};

use crate::{bad_input, object, to_js_error};

#[derive(Clone)]
pub struct PageDevice {
    handle: JsValue,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

fn get(object: &JsValue, key: &str) -> Result<JsValue, JsValue> {
    Reflect::get(object, &key.into())
}

fn is_a(value: &JsValue, class: &str) -> bool {
    let prototype = get(&js_sys::global(), class).and_then(|class| get(&class, "prototype"));
    prototype.is_ok_and(|own| own.is_object() && own.unchecked_ref::<Object>().is_prototype_of(value))
}

fn returning(value: JsValue) -> JsValue {
    Closure::once_into_js(move || value)
}

/// Makes `target[method]()` return `value` while `work` runs.
fn shadowing<T>(target: &JsValue, method: &str, value: JsValue, work: impl FnOnce() -> T) -> Result<T, JsValue> {
    let (target, key) = (target.unchecked_ref::<Object>(), JsValue::from(method));
    let earlier = Object::has_own(target, &key).then(|| Reflect::get(target, &key)).transpose()?;
    if !Reflect::set(target, &key, &returning(value))? {
        return Err(bad_input(format!(
            "wgnn cannot use a WebGPU object that is frozen, since it replaces `{method}` briefly"
        )));
    }
    let outcome = work();
    earlier.map_or_else(|| Reflect::delete_property(target, &key), |own| Reflect::set(target, &key, &own))?;
    Ok(outcome)
}

impl PageDevice {
    pub fn is_one(value: &JsValue) -> bool {
        is_a(value, "GPUDevice")
    }

    pub async fn wrap(handle: JsValue) -> Result<(Self, wgnn::Device), JsValue> {
        let adapter = object(&[
            ("features", get(&handle, "features")?),
            ("limits", get(&handle, "limits")?),
            ("info", get(&handle, "adapterInfo")?),
            ("requestDevice", returning(Promise::resolve(&handle).into())),
        ])?;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let gpu = get(&get(&js_sys::global(), "navigator")?, "gpu")?;
        let request = || instance.request_adapter(&wgpu::RequestAdapterOptions::default());
        let refused = |cause: &dyn std::fmt::Display| bad_input(format!("device: it cannot be used: {cause}"));
        let adapter = shadowing(&gpu, "requestAdapter", Promise::resolve(&adapter).into(), request)?.await;
        let opened = adapter.map_err(|cause| refused(&cause))?.request_device(&Default::default()).await;
        let (device, queue) = opened.map_err(|cause| refused(&cause))?;
        let own = wgpu31::device(&device, &queue).map_err(to_js_error)?;
        Ok((Self { handle, device, queue }, own))
    }

    pub fn buffer(&self, buffer: &JsValue, name: &str) -> Result<wgpu::Buffer, JsValue> {
        if !is_a(buffer, "GPUBuffer") {
            return Err(bad_input(format!("{name}: expected a GPUBuffer, or an object with one as `buffer`")));
        }
        let number = |key| get(buffer, key).map(|own| own.as_f64().unwrap_or_default());
        // Of its usages, wgnn looks only at this one, which WebGPU numbers so.
        let is_storage = number("usage")? as u32 & 0x80 != 0;
        let usage = if is_storage { wgpu::BufferUsages::STORAGE } else { wgpu::BufferUsages::COPY_DST };
        let descriptor =
            wgpu::BufferDescriptor { label: None, size: number("size")? as u64, usage, mapped_at_creation: false };
        shadowing(&self.handle, "createBuffer", buffer.clone(), || self.device.create_buffer(&descriptor))
    }

    /// Returns a new buffer that a page can draw from, copy from and bind.
    pub fn new_buffer(&self, bytes: u64) -> (wgpu::Buffer, JsValue) {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::VERTEX;
        let descriptor =
            wgpu::BufferDescriptor { label: Some("wgnn output"), size: bytes.max(4), usage, mapped_at_creation: false };
        let buffer = self.device.create_buffer(&descriptor);
        #[cfg(target_family = "wasm")]
        let handle = buffer.as_webgpu().map_or(JsValue::UNDEFINED, Into::into);
        #[cfg(not(target_family = "wasm"))]
        let handle = JsValue::UNDEFINED;
        (buffer, handle)
    }
}
