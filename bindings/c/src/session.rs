//! Sessions, and the outputs that they keep.

use std::ffi::{CString, c_char};
use std::time::Duration;

use wgnn::ndarray::{Array2, ArrayViewD};
use wgnn::{Error, Result, Weights};

use crate::arguments::{array, bad_input, create_handle, fill, free, non_null, text};
use crate::device::Device;
use crate::graph::Graph;
use crate::model::Model;
use crate::options::Options;
use crate::runs::Running;
use crate::status::{Status, c_string, call};

/// A model on a device, with the outputs of its latest run. A session reuses its plan and memory from graph to graph.
///
/// A string that a session returns is valid until the next call that takes the session as a non-const pointer.
pub struct Session {
    /// A run that was started has it, until it is waited for.
    pub(crate) inner: Option<wgnn::Session>,
    pub(crate) running: Option<Running>,
    outputs: Vec<(CString, Array2<f32>)>,
    device_name: CString,
    fallback: Option<CString>,
}

pub fn busy() -> Error {
    bad_input("the session has a run that was started; call wgnn_session_wait first".to_owned())
}

impl Session {
    pub(crate) fn with<T>(&mut self, work: impl FnOnce(&mut wgnn::Session) -> Result<T>) -> Result<T> {
        let inner = self.inner.as_mut().ok_or_else(busy)?;
        let outcome = work(inner);
        if let (None, Some(cause)) = (&self.fallback, inner.fallback()) {
            self.fallback = Some(c_string(&cause.to_string()));
        }
        self.device_name = c_string(&inner.device().name());
        outcome
    }

    /// Replaces the outputs by those that `work` returns, or by none if it fails.
    pub(crate) fn run(
        &mut self,
        work: impl FnOnce(&mut wgnn::Session) -> Result<Vec<(String, Array2<f32>)>>,
    ) -> Result<()> {
        self.outputs.clear();
        let outputs = self.with(work)?;
        self.outputs.extend(outputs.into_iter().map(|(name, values)| (c_string(&name), values)));
        Ok(())
    }

    fn output(&self, index: usize) -> Result<&(CString, Array2<f32>)> {
        self.outputs.get(index).ok_or_else(|| match self.outputs.len() {
            0 if self.running.is_some() => busy(),
            0 => bad_input("the session has no outputs: it has not run, or its latest run failed".to_owned()),
            count => bad_input(format!("index: expected a number below {count}, found {index}")),
        })
    }
}

/// Creates a session that runs `model` on `device`. Pass NULL for `options` to use the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_new(
    device: Option<&Device>,
    model: Option<&Model>,
    options: Option<&Options>,
    out: *mut *mut Session,
) -> Status {
    let work = || {
        let (device, options) = (&non_null(device, "device")?.0, options.map(|options| options.0.clone()));
        let inner = wgnn::Session::with_options(device, &non_null(model, "model")?.inner, options.unwrap_or_default())?;
        Ok(Session {
            inner: Some(inner),
            running: None,
            outputs: Vec::new(),
            device_name: c_string(&device.name()),
            fallback: None,
        })
    };
    unsafe { create_handle(out, work) }
}

/// Plans the session again for graphs like `graph`, as the first run does. Later runs compile nothing, and allocate
/// nothing on the device as long as their graphs are no larger.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_specialize(session: Option<&mut Session>, graph: Option<&Graph>) -> Status {
    call(|| non_null(session, "session")?.with(|session| session.specialize(&non_null(graph, "graph")?.0)))
}

/// Sets `*rows` and `*columns` to the shape that the output `name` has on `graph`. It plans as a run would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_shape_on(
    session: Option<&mut Session>,
    graph: Option<&Graph>,
    name: *const c_char,
    rows: *mut usize,
    columns: *mut usize,
) -> Status {
    call(|| unsafe {
        let name = text(name, "name")?;
        let shapes = non_null(session, "session")?.with(|own| own.output_shapes(&non_null(graph, "graph")?.0))?;
        let (_, shape) = shapes.iter().find(|own| own.0 == name).ok_or_else(|| {
            let known = Vec::from_iter(shapes.iter().map(|own| format!("`{}`", own.0))).join(", ");
            bad_input(format!("the model has no output `{name}`; its outputs are {known}"))
        })?;
        fill(rows, &[shape.0], "rows").and_then(|()| fill(columns, &[shape.1], "columns"))
    })
}

/// Measures configurations of the model's kernels on `graph` for about `milliseconds`, stores the fastest in the
/// device's tuning folder, and uses them from then on. On the CPU it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_tune(session: Option<&mut Session>, graph: Option<&Graph>, milliseconds: u64) -> Status {
    let budget = Duration::from_millis(milliseconds);
    call(|| non_null(session, "session")?.with(|session| session.tune(&non_null(graph, "graph")?.0, budget)))
}

/// Replaces the weight `name` by `count` values, which must be as many as it has. The session keeps its plan.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_set_weight(
    session: Option<&mut Session>,
    name: *const c_char,
    values: *const f32,
    count: usize,
) -> Status {
    call(|| {
        let (name, values) = unsafe { (text(name, "name")?, array(values, count, "values")?) };
        non_null(session, "session")?.with(|session| {
            let shape = session.model().state_dict().find(|own| own.0 == name).map(|own| own.1.shape().to_vec());
            let shape = shape.filter(|shape| shape.iter().product::<usize>() == count).unwrap_or_else(|| vec![count]);
            let tensor = ArrayViewD::from_shape(shape, values).map_err(|cause| bad_input(cause.to_string()))?;
            session.set_weights(Weights::new().with(name, tensor))
        })
    })
}

/// Sets `*count` to the number of outputs: 1 for most models, and 0 before the first run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_output_count(session: Option<&Session>, count: *mut usize) -> Status {
    call(|| unsafe { fill(count, &[non_null(session, "session")?.outputs.len()], "count") })
}

/// Sets `*name` to the name of output `index`, as `wgnn_model_output` has it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_output_name(
    session: Option<&Session>,
    index: usize,
    name: *mut *const c_char,
) -> Status {
    call(|| unsafe { fill(name, &[non_null(session, "session")?.output(index)?.0.as_ptr()], "name") })
}

/// Sets `*rows` and `*columns` to the shape of output `index`. An output has a row for each node, for each edge in the
/// order given, or for each graph of the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_output_shape(
    session: Option<&Session>,
    index: usize,
    rows: *mut usize,
    columns: *mut usize,
) -> Status {
    call(|| {
        let values = &non_null(session, "session")?.output(index)?.1;
        unsafe { fill(rows, &[values.nrows()], "rows").and_then(|()| fill(columns, &[values.ncols()], "columns")) }
    })
}

/// Copies output `index` to `values`, in row-major order. `count` must equal the output's rows times its columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_read_output(
    session: Option<&Session>,
    index: usize,
    values: *mut f32,
    count: usize,
) -> Status {
    call(|| {
        let output = non_null(session, "session")?.output(index)?.1.as_standard_layout();
        match (output.as_slice(), output.dim()) {
            (Some(all), _) if all.len() == count => unsafe { fill(values, all, "values") },
            (_, (rows, columns)) => Err(bad_input(format!("count: expected {rows} × {columns} values, found {count}"))),
        }
    })
}

/// Sets `*name` to a display name of the device that the session runs on. A software adapter is labelled as such. Under
/// "auto" it is "cpu" after a graph that was too small to repay a submission.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_device_name(session: Option<&Session>, name: *mut *const c_char) -> Status {
    call(|| unsafe { fill(name, &[non_null(session, "session")?.device_name.as_ptr()], "name") })
}

/// Sets `*cause` to the error message that moved the session to the CPU, or to NULL if the session has not moved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_fallback(session: Option<&Session>, cause: *mut *const c_char) -> Status {
    call(|| {
        let text = non_null(session, "session")?.fallback.as_ref().map_or(std::ptr::null(), |text| text.as_ptr());
        unsafe { fill(cause, &[text], "cause") }
    })
}

/// Runs the sample input that is stored in an exported model, and fails unless the result matches PyTorch's.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_check_sample(session: Option<&Session>) -> Status {
    call(|| non_null(session, "session")?.inner.as_ref().ok_or_else(busy)?.check_sample().map(drop))
}

/// Frees a session. If it has a run that was started, that is cancelled and waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_free(session: *mut Session) {
    unsafe { free(session) }
}
