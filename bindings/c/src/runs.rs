//! Running a session: on the calling thread, or on one of the library's.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use wgnn::ndarray::{Array2, ArrayViewMut2};
use wgnn::{Batches, Cancellation, Error, ErrorKind, Result};

use crate::arguments::{array, bad_input, give, non_null, optional_text};
use crate::arrays::{self, Input, Output, matrix_mut};
use crate::graph::{Graph, with_inputs};
use crate::session::{Session, busy};
use crate::status::{Status, call, contained};

type NamedArrays = Vec<(String, Array2<f32>)>;

/// Returns every output if there is no `room` for any.
fn run(
    session: &mut wgnn::Session,
    graph: &wgnn::Graph,
    mut room: Vec<(String, ArrayViewMut2<f32>)>,
) -> Result<NamedArrays> {
    if room.is_empty() {
        return session.run_all(graph);
    }
    let room = Vec::from_iter(room.iter_mut().map(|(name, array)| (name.as_str(), array.view_mut())));
    session.run_into(graph, room).map(|()| Vec::new())
}

/// Runs the model on `graph`, and waits for it to finish. The previous run's outputs are discarded, even if this run
/// fails.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_run(session: Option<&mut Session>, graph: Option<&Graph>) -> Status {
    call(|| non_null(session, "session")?.run(|session| session.run_all(&non_null(graph, "graph")?.0)))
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
        non_null(session, "session")?.run(|session| {
            let values = unsafe { matrix_mut(values, (rows, columns), 0, "values") }?;
            session.run_into(&non_null(graph, "graph")?.0, values).map(|()| Vec::new())
        })
    })
}

/// Runs the model on `graph` with `inputs` in the place of its fields of those names, and waits. `graph` stays as it is.
///
/// Only the `outputs` are computed, and they are unspecified after a failure. An output may lie where an input does.
/// If there are none, the session computes and keeps all, as in `wgnn_session_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_run_with(
    session: Option<&mut Session>,
    graph: Option<&Graph>,
    inputs: *const Input,
    num_inputs: usize,
    outputs: *const Output,
    num_outputs: usize,
) -> Status {
    call(|| {
        non_null(session, "session")?.run(|session| unsafe {
            let graph = with_inputs(non_null(graph, "graph")?.0.clone(), inputs, num_inputs)?;
            run(session, &graph, arrays::outputs(outputs, num_outputs)?)
        })
    })
}

/// Is called once a run that was started has ended, on a thread of the library's, with the `context` that was passed to
/// `wgnn_session_start`. It must not throw, or use the session: wake the thread that will call `wgnn_session_wait`.
pub type DoneHandler = Option<unsafe extern "C" fn(context: *mut c_void)>;

/// A run on a thread of its own. Dropping it cancels the run, and waits, since the run writes to the caller's arrays.
pub struct Running {
    thread: Option<JoinHandle<(wgnn::Session, Result<NamedArrays>)>>,
    cancellation: Cancellation,
    is_done: Arc<AtomicBool>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancellation.cancel();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// As `wgnn_session_run_with`, but returns once the inputs are copied, and goes on on a thread of the library's.
///
/// `graph` and `inputs` may be changed or freed at once. The outputs' values must stay valid, and untouched, until
/// `wgnn_session_wait` or `wgnn_session_free` has returned. Until then the session takes only those two calls, and
/// `wgnn_session_is_done` and `wgnn_session_cancel`. `on_done` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_start(
    session: Option<&mut Session>,
    graph: Option<&Graph>,
    inputs: *const Input,
    num_inputs: usize,
    outputs: *const Output,
    num_outputs: usize,
    on_done: DoneHandler,
    context: *mut c_void,
) -> Status {
    call(|| {
        let session = non_null(session, "session")?;
        session.run(|_| Ok(Vec::new()))?;
        let graph = unsafe { with_inputs(non_null(graph, "graph")?.0.clone(), inputs, num_inputs) }?;
        let (room, context) = (unsafe { arrays::outputs(outputs, num_outputs) }?, context.expose_provenance());
        let mut running = Running { thread: None, cancellation: Cancellation::new(), is_done: Arc::default() };
        let (cancellation, is_done) = (running.cancellation.clone(), running.is_done.clone());
        // The session is handed over only once there is a thread, so that it is kept if none can be started.
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        let work = move || {
            let mut inner = receiver.recv().unwrap_or_else(|_| unreachable!("the session is sent at once"));
            let outcome = contained(|| cancellation.run(|| run(&mut inner, &graph, room)));
            is_done.store(true, Ordering::Release);
            // SAFETY: the application gave this function for this context.
            on_done.into_iter().for_each(|handler| unsafe { handler(std::ptr::with_exposed_provenance_mut(context)) });
            (inner, outcome)
        };
        let thread = std::thread::Builder::new().name("wgnn run".to_owned()).spawn(work);
        running.thread =
            Some(thread.map_err(|cause| Error::new(ErrorKind::Device, format!("cannot start a thread: {cause}")))?);
        let _ = sender.send(session.inner.take().ok_or_else(busy)?);
        session.running = Some(running);
        Ok(())
    })
}

/// Sets `*is_done` to false while a run that was started has not ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_is_done(session: Option<&Session>, is_done: *mut bool) -> Status {
    let running = || Ok(non_null(session, "session")?.running.as_ref());
    unsafe { give(is_done, "is_done", || Ok(running()?.is_none_or(|own| own.is_done.load(Ordering::Acquire)))) }
}

/// Asks a run that was started to end at its next step, and returns at once. `wgnn_session_wait` then returns
/// `WGNN_ERROR_CANCELLED`, unless the run had ended. Work that the GPU has been given is not taken back.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_cancel(session: Option<&Session>) -> Status {
    call(|| non_null(session, "session").map(|own| own.running.iter().for_each(|run| run.cancellation.cancel())))
}

/// Waits for the run that was started, and returns its status.
#[unsafe(no_mangle)]
pub extern "C" fn wgnn_session_wait(session: Option<&mut Session>) -> Status {
    call(|| {
        let session = non_null(session, "session")?;
        let mut running = session.running.take().ok_or_else(|| bad_input("no run was started".to_owned()))?;
        let ended = running.thread.take().and_then(|thread| thread.join().ok());
        let (inner, outcome) = ended.ok_or_else(|| Error::new(ErrorKind::Internal, "the run's thread failed"))?;
        session.inner = Some(inner);
        session.run(|_| outcome)
    })
}

/// Settings of `wgnn_session_run_nodes`. Zero is the default of each member.
#[repr(C)]
pub struct NodeOptions {
    /// The output that is wanted, if the model has several.
    pub output: *const c_char,
    /// The nodes that run together.
    pub batch_size: usize,
    /// For each of `hops`, the edges to sample into a node, or SIZE_MAX for all. With no hops the rows are exact.
    pub fan_out: *const usize,
    pub hops: usize,
    pub seed: u64,
    /// The bytes of node features to keep on the GPU from call to call.
    pub cache_bytes: u64,
}

/// Computes the output's rows for `nodes`, in this order, from only the part of `graph` that they depend on. They are
/// then the session's output 0. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wgnn_session_run_nodes(
    session: Option<&mut Session>,
    graph: Option<&Graph>,
    nodes: *const u32,
    count: usize,
    options: Option<&NodeOptions>,
) -> Status {
    call(|| {
        non_null(session, "session")?.run(|session| unsafe {
            let (mut batches, mut name) =
                (Batches::new(), session.model().outputs().first().map(|own| own.name.clone()));
            if let Some(&NodeOptions { output, batch_size, fan_out, hops, seed, cache_bytes }) = options {
                name = optional_text(output, "output")?.map(str::to_owned).or(name);
                batches = optional_text(output, "output")?.into_iter().fold(batches.seed(seed), Batches::output);
                batches = (batch_size > 0).then_some(batch_size).into_iter().fold(batches, Batches::size);
                batches = (cache_bytes > 0).then_some(cache_bytes).into_iter().fold(batches, Batches::cache);
                if hops > 0 {
                    batches = batches.fan_out(array(fan_out, hops, "fan_out")?.to_vec());
                }
            }
            let rows = session.run_nodes(&non_null(graph, "graph")?.0, array(nodes, count, "nodes")?, &batches)?;
            Ok(vec![(name.unwrap_or_default(), rows)])
        })
    })
}
