//! Runs whose inputs and outputs are buffers on the page's own device.

use js_sys::{Array, Reflect};
use wasm_bindgen::prelude::*;
use wgnn::TensorInfo;
use wgnn::wgpu31::{Receipt, Recorder, Rows, wgpu};

use crate::graph::whole;
use crate::page_device::PageDevice;
use crate::{bad_input, entries, object, to_js_error};

struct Placed {
    name: String,
    handle: JsValue,
    buffer: wgpu::Buffer,
    rows: Option<usize>,
    columns: usize,
    offset: u64,
    stride: Option<u64>,
}

impl Placed {
    fn of(page: &PageDevice, (name, given): (String, JsValue), tensors: &[TensorInfo]) -> Result<Self, JsValue> {
        let get = |key: &str| Reflect::get(&given, &key.into()).ok().filter(|own| !own.is_undefined());
        let number =
            |key| get(key).map(|own| whole(own.as_f64().unwrap_or(f64::NAN), &format!("{name}.{key}"))).transpose();
        let handle = get("buffer").unwrap_or_else(|| given.clone());
        let own = tensors.iter().find(|own| own.name == name || own.stored_name == name).ok_or_else(|| {
            let known = Vec::from_iter(tensors.iter().map(|own| format!("`{}`", own.name))).join(", ");
            bad_input(format!("the model has no `{name}`, only {known}"))
        })?;
        let columns = number("columns")?.map(|columns| columns as usize).or(own.width);
        Ok(Self {
            columns: columns
                .ok_or_else(|| bad_input(format!("{name}: the model has any width there, so give `columns`")))?,
            offset: number("offset")?.unwrap_or(0).into(),
            stride: number("stride")?.map(u64::from),
            buffer: page.buffer(&handle, &name)?,
            rows: None,
            handle,
            name,
        })
    }

    fn named_rows(&self) -> (&str, Rows<'_>) {
        (
            &self.name,
            self.stride.into_iter().fold(Rows::new(&self.buffer, self.columns).offset(self.offset), Rows::stride),
        )
    }
}

pub struct OnPage {
    pub page: PageDevice,
    pub recorder: Recorder,
}

impl OnPage {
    /// Records and submits a run. Returns its receipt, and its outputs, in new buffers if `outputs` names none.
    pub fn submit(
        &mut self,
        model: &wgnn::Model,
        graph: &wgnn::Graph,
        inputs: &JsValue,
        outputs: &JsValue,
    ) -> Result<(Receipt, JsValue), JsValue> {
        let Self { page, recorder } = self;
        let placed = |given, name, tensors| {
            entries(given, name)?.into_iter().map(|own| Placed::of(page, own, tensors)).collect::<Result<Vec<_>, _>>()
        };
        let (inputs, mut outputs) =
            (placed(inputs, "inputs", model.inputs())?, placed(outputs, "outputs", model.outputs())?);
        if outputs.is_empty() {
            let widths = Vec::from_iter(inputs.iter().map(|own| (own.name.as_str(), own.columns)));
            for (name, (rows, columns)) in recorder.output_shapes(graph, &widths).map_err(to_js_error)? {
                let (buffer, handle) = page.new_buffer(4 * rows as u64 * columns as u64);
                outputs.push(Placed { name, handle, buffer, rows: Some(rows), columns, offset: 0, stride: None });
            }
        }
        let [read, written] = [&inputs, &outputs].map(|list| Vec::from_iter(list.iter().map(Placed::named_rows)));
        let mut encoder = page.device.create_command_encoder(&Default::default());
        let receipt = recorder.record(&mut encoder, graph, &read, &written).map_err(to_js_error)?;
        page.queue.submit([encoder.finish()]);
        let describe = |own: &Placed| {
            let rows = own.rows.map_or(JsValue::UNDEFINED, Into::into);
            object(&[
                ("name", (&own.name).into()),
                ("rows", rows),
                ("columns", own.columns.into()),
                ("buffer", own.handle.clone()),
            ])
        };
        Ok((receipt, outputs.iter().map(describe).collect::<Result<Array, _>>()?.into()))
    }
}
