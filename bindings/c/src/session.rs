//! Sessions, their options and their outputs.

use std::ffi::{CString, c_char};
use std::time::Duration;

use wgnn::ndarray::{Array2, ArrayViewMut2};
use wgnn::{Precision, Result};

use crate::arguments::{array_mut, bad_input, create_handle, fill, free, non_null};
use crate::graph::Graph;
use crate::model::{Device, Model};
use crate::status::{Status, c_string, call};

/// Settings for new sessions.
pub struct Options(wgnn::Options);

fn set(options: Option<&mut Options>, change: impl FnOnce(wgnn::Options) -> wgnn::Options) -> Status {
    call(|| non_null(options, "options").map(|options| options.0 = change(options.0.clone())))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_options_new(out: *mut *mut Options) -> Status {
    unsafe { create_handle(out, || Ok(Options(wgnn::Options::new()))) }
}

/// Sets whether a GPU stores node features in half precision.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_half_precision(options: Option<&mut Options>, is_on: bool) -> Status {
    set(options, |options| options.precision(if is_on { Precision::F16 } else { Precision::F32 }))
}

/// Sets how long a run waits for the GPU. The default is ten minutes.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_timeout(options: Option<&mut Options>, milliseconds: u64) -> Status {
    set(options, |options| options.timeout(Duration::from_millis(milliseconds)))
}

/// Limits the GPU memory that a session holds to `bytes`. A model that needs more is streamed from the host.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_memory_limit(options: Option<&mut Options>, bytes: u64) -> Status {
    set(options, |options| options.memory_limit(bytes))
}

/// Sets whether a session moves to the CPU, permanently, if its GPU fails, is lost, runs out of memory or times out.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_options_set_fall_back_to_cpu(options: Option<&mut Options>, is_on: bool) -> Status {
    set(options, |options| options.fall_back_to_cpu(is_on))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_options_free(options: *mut Options) {
    unsafe { free(options) }
}

/// A model on a device, with the outputs of its latest run. A session reuses its plan and memory from graph to graph.
///
/// A string that a session returns is valid until the next call that takes the session as a non-const pointer.
pub struct Session {
    inner: wgnn::Session,
    outputs: Vec<(CString, Array2<f32>)>,
    device_name: CString,
    fallback: Option<CString>,
}

impl Session {
    fn with<T>(&mut self, work: impl FnOnce(&mut wgnn::Session) -> Result<T>) -> Result<T> {
        let outcome = work(&mut self.inner);
        if let (None, Some(cause)) = (&self.fallback, self.inner.fallback()) {
            self.fallback = Some(c_string(&cause.to_string()));
        }
        self.device_name = c_string(&self.inner.device().name());
        outcome
    }

    fn output(&self, index: usize) -> Result<&(CString, Array2<f32>)> {
        self.outputs.get(index).ok_or_else(|| match self.outputs.len() {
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
        let inner = wgnn::Session::with_options(device, &non_null(model, "model")?.0, options.unwrap_or_default())?;
        Ok(Session { inner, outputs: Vec::new(), device_name: c_string(&device.name()), fallback: None })
    };
    unsafe { create_handle(out, work) }
}

/// Plans the session again for graphs like `graph`, as the first run does. Later runs compile nothing, and allocate
/// nothing on the device as long as their graphs are no larger.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_specialize(session: Option<&mut Session>, graph: Option<&Graph>) -> Status {
    call(|| non_null(session, "session")?.with(|session| session.specialize(&non_null(graph, "graph")?.0)))
}

/// Runs the model on `graph`, and waits for it to finish. The previous run's outputs are discarded, even if this run
/// fails.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_run(session: Option<&mut Session>, graph: Option<&Graph>) -> Status {
    call(|| {
        let session = non_null(session, "session")?;
        session.outputs.clear();
        let outputs = session.with(|session| session.run_all(&non_null(graph, "graph")?.0))?;
        session.outputs.extend(outputs.into_iter().map(|(name, values)| (c_string(&name), values)));
        Ok(())
    })
}

/// Like `wgnn_session_run` for a model with one output, which it writes straight to `values` in row-major order. `rows`
/// and `columns` must be the output's. `values` must be initialised, and is unspecified after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_run_into(
    session: Option<&mut Session>,
    graph: Option<&Graph>,
    values: *mut f32,
    rows: usize,
    columns: usize,
) -> Status {
    call(|| {
        let (session, too_many) =
            (non_null(session, "session")?, || bad_input(format!("values: {rows} × {columns} elements are too many")));
        let values = unsafe { array_mut(values, rows.checked_mul(columns).ok_or_else(too_many)?, "values") }?;
        let values = ArrayViewMut2::from_shape((rows, columns), values).map_err(|_| too_many())?;
        session.outputs.clear();
        session.with(|session| session.run_into(&non_null(graph, "graph")?.0, values))
    })
}

/// Sets `*count` to the number of outputs: 1 for most models, and 0 before the first run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_output_count(session: Option<&Session>, count: *mut usize) -> Status {
    call(|| unsafe { fill(count, &[non_null(session, "session")?.outputs.len()], "count") })
}

/// Sets `*name` to the name of output `index`, which is the name of its layer or of its node type.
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
    call(|| non_null(session, "session")?.inner.check_sample().map(drop))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_free(session: *mut Session) {
    unsafe { free(session) }
}
