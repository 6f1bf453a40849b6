//! Sessions.

use std::cell::RefCell;
use std::rc::Rc;

use async_lock::Mutex;
use js_sys::{Array, Float32Array, Object, Promise, Reflect};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;
use wgnn::ndarray::Array2;
use wgnn::{Device, Model, Options, Precision};

use crate::graph::Graph;
use crate::{bad_input, bytes, to_js_error};

/// A model on a device. A session reuses its plan and memory from graph to graph. Overlapping calls run one at a time.
#[wasm_bindgen]
pub struct Session(Rc<Shared>);

struct Shared {
    session: Mutex<wgnn::Session>,
    /// Kept outside the session's lock, so that it can be read during a run.
    status: RefCell<DeviceStatus>,
}

struct DeviceStatus {
    name: String,
    /// The error that moved the session to the CPU.
    fallback: Option<String>,
}

fn settings(given: &JsValue) -> Result<(String, Options), JsValue> {
    let (mut device, mut options) = ("auto".to_owned(), Options::new());
    if !given.is_undefined() && !given.is_object() {
        return Err(bad_input("options: expected an object, as in { device: \"gpu\" }".to_owned()));
    }
    for key in given.dyn_ref::<Object>().map(Object::keys).unwrap_or_default() {
        let (value, key) = (Reflect::get(given, &key)?, key.as_string().unwrap_or_default());
        match (key.as_str(), value.as_string().as_deref(), value.as_bool()) {
            _ if value.is_undefined() => {}
            ("device", Some(name), _) => name.clone_into(&mut device),
            ("precision", Some("f32"), _) => {}
            ("precision", Some("f16"), _) => options = options.precision(Precision::F16),
            ("fallBackToCpu", _, Some(is_on)) => options = options.fall_back_to_cpu(is_on),
            _ => return Err(bad_input(format!("options: `{key}` is unknown, or has a value that it cannot take"))),
        }
    }
    Ok((device, options))
}

fn output(name: String, values: Array2<f32>) -> Result<JsValue, JsValue> {
    let (output, (rows, columns)) = (Object::new(), values.dim());
    let values = Float32Array::from(&Vec::from_iter(values)[..]);
    let entries: [(_, JsValue); 4] =
        [("name", name.into()), ("rows", rows.into()), ("columns", columns.into()), ("values", values.into())];
    entries.iter().try_for_each(|(key, value)| Reflect::set(&output, &(*key).into(), value).map(drop))?;
    Ok(output.into())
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
        let ((device, options), model) =
            (settings(&options)?, Model::from_bytes(&bytes(&model, "model")?).map_err(to_js_error)?);
        let device = Device::named_async(&device).await.map_err(to_js_error)?;
        let session = Mutex::new(wgnn::Session::with_options(&device, &model, options).map_err(to_js_error)?);
        Ok(Self(Rc::new(Shared {
            session,
            status: RefCell::new(DeviceStatus { name: device.name(), fallback: None }),
        })))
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
