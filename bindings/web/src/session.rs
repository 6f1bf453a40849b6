//! Sessions.

use std::cell::RefCell;
use std::rc::Rc;

use async_lock::Mutex;
use js_sys::{Array, Float32Array, Promise};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;
use wgnn::ndarray::Array2;
use wgnn::wgpu31::Recorder;
use wgnn::{Device, Options, Precision};

use crate::buffers::OnPage;
use crate::graph::Graph;
use crate::model::Model;
use crate::page_device::PageDevice;
use crate::{bad_input, entries, object, to_js_error};

/// A model on a device. A session reuses its plan and memory from graph to graph. Overlapping calls run one at a time.
#[wasm_bindgen]
pub struct Session(Rc<Shared>);

struct Shared {
    session: Mutex<wgnn::Session>,
    /// Kept outside the session's lock, so that it can be read during a run.
    status: RefCell<DeviceStatus>,
    model: wgnn::Model,
    /// Set if the device is the page's own.
    on_page: Option<RefCell<OnPage>>,
}

struct DeviceStatus {
    name: String,
    /// The error that moved the session to the CPU.
    fallback: Option<String>,
}

/// Returns the device's name or the page's device, and the other options.
fn settings(given: &JsValue) -> Result<(JsValue, Options), JsValue> {
    let (mut device, mut options) = ("auto".into(), Options::new());
    for (key, value) in entries(given, "options")? {
        match (key.as_str(), value.as_string().as_deref(), value.as_bool()) {
            _ if value.is_undefined() => {}
            ("device", name, _) if name.is_some() || PageDevice::is_one(&value) => device = value,
            ("precision", Some("f32"), _) => {}
            ("precision", Some("f16"), _) => options = options.precision(Precision::F16),
            ("fallBackToCpu", _, Some(is_on)) => options = options.fall_back_to_cpu(is_on),
            _ => return Err(bad_input(format!("options: `{key}` is unknown, or has a value that it cannot take"))),
        }
    }
    Ok((device, options))
}

fn output(name: String, values: Array2<f32>) -> Result<JsValue, JsValue> {
    let (rows, columns) = values.dim();
    let values = Float32Array::from(&Vec::from_iter(values)[..]);
    object(&[("name", name.into()), ("rows", rows.into()), ("columns", columns.into()), ("values", values.into())])
}

impl Session {
    fn enqueue(&self, work: impl AsyncFnOnce(&mut wgnn::Session) -> Result<JsValue, JsValue> + 'static) -> Promise {
        let shared = self.0.clone();
        future_to_promise(async move {
            let mut session = shared.session.lock().await;
            let outcome = work(&mut session).await;
            let fallback = session.fallback().map(ToString::to_string);
            shared.status.replace(DeviceStatus { name: session.device().name(), fallback });
            outcome
        })
    }
}

#[wasm_bindgen]
impl Session {
    /// Opens a single-file model.
    pub async fn open(
        #[wasm_bindgen(unchecked_param_type = "Uint8Array | ArrayBuffer")] model: JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "Options")] options: JsValue,
    ) -> Result<Session, JsValue> {
        let ((device, options), model) = (settings(&options)?, Model::new(&model)?.0);
        let (on_page, device) = match device.as_string() {
            Some(name) => (None, Device::named_async(&name).await.map_err(to_js_error)?),
            None => {
                let (page, device) = PageDevice::wrap(device).await?;
                let recorder = Recorder::with_options(&device, &model, options.clone().fall_back_to_cpu(false));
                (Some(OnPage { page, recorder: recorder.map_err(to_js_error)? }.into()), device)
            }
        };
        let session = Mutex::new(wgnn::Session::with_options(&device, &model, options).map_err(to_js_error)?);
        let status = RefCell::new(DeviceStatus { name: device.name(), fallback: None });
        Ok(Self(Rc::new(Shared { session, status, model, on_page })))
    }

    /// The model that the session runs. Each read makes a handle, which `free` releases.
    #[wasm_bindgen(getter)]
    pub fn model(&self) -> Model {
        Model(self.0.model.clone())
    }

    /// As `model.inputs`.
    #[wasm_bindgen(getter, unchecked_return_type = "TensorInfo[]")]
    pub fn inputs(&self) -> Result<JsValue, JsValue> {
        self.model().inputs()
    }

    /// As `model.outputs`.
    #[wasm_bindgen(getter, unchecked_return_type = "TensorInfo[]")]
    pub fn outputs(&self) -> Result<JsValue, JsValue> {
        self.model().outputs()
    }

    /// Runs on the page's own device, with the fields that `inputs` names taken from buffers. Only the `outputs` that
    /// are named are computed. If none is, all are, into new buffers that the page must destroy.
    ///
    /// The work is submitted before the call returns, so the page's later submissions see the outputs. `done` is the
    /// only proof that it ran, and is rejected if it failed.
    #[wasm_bindgen(js_name = runOnBuffers, unchecked_return_type = "{ outputs: BufferOutput[], done: Promise<void> }")]
    pub fn run_on_buffers(
        &self,
        graph: &Graph,
        #[wasm_bindgen(unchecked_optional_param_type = "Record<string, BufferRows>")] inputs: JsValue,
        #[wasm_bindgen(unchecked_optional_param_type = "Record<string, BufferRows>")] outputs: JsValue,
    ) -> Result<JsValue, JsValue> {
        let needs_device = || bad_input("buffers need a session that was opened with the page's GPUDevice".to_owned());
        let on_page = self.0.on_page.as_ref().and_then(|own| own.try_borrow_mut().ok());
        let (receipt, outputs) =
            on_page.ok_or_else(needs_device)?.submit(&self.0.model, &graph.0, &inputs, &outputs)?;
        let done = async move { receipt.wait_async().await.map(|()| JsValue::UNDEFINED).map_err(to_js_error) };
        object(&[("outputs", outputs), ("done", future_to_promise(done).into())])
    }

    /// Runs a model that has one output. Resolves to that output, which has a row for each node, edge or graph.
    #[wasm_bindgen(unchecked_return_type = "Promise<Output>")]
    pub fn run(&self, graph: &Graph) -> Promise {
        let graph = graph.0.clone();
        self.enqueue(async move |session| {
            match <[_; 1]>::try_from(session.run_all_async(&graph).await.map_err(to_js_error)?) {
                Ok([(name, values)]) => output(name, values),
                Err(_) => Err(bad_input("the model has several outputs; use `runAll`".to_owned())),
            }
        })
    }

    #[wasm_bindgen(js_name = runAll, unchecked_return_type = "Promise<Output[]>")]
    pub fn run_all(&self, graph: &Graph) -> Promise {
        let graph = graph.0.clone();
        self.enqueue(async move |session| {
            let outputs = session.run_all_async(&graph).await.map_err(to_js_error)?;
            outputs.into_iter().map(|(name, values)| output(name, values)).collect::<Result<Array, _>>().map(Into::into)
        })
    }

    /// Plans the session again for graphs like `graph`, as the first run does.
    #[wasm_bindgen(unchecked_return_type = "Promise<void>")]
    pub fn specialize(&self, graph: &Graph) -> Promise {
        let graph = graph.0.clone();
        self.enqueue(async move |session| session.specialize(&graph).map(|()| JsValue::UNDEFINED).map_err(to_js_error))
    }

    /// A display name of the device that the session runs on. A software adapter is labelled as such.
    #[wasm_bindgen(getter)]
    pub fn device(&self) -> String {
        self.0.status.borrow().name.clone()
    }

    /// The error message that moved the session to the CPU, or `undefined` if the session has not moved.
    #[wasm_bindgen(getter)]
    pub fn fallback(&self) -> Option<String> {
        self.0.status.borrow().fallback.clone()
    }
}
