//! Computes on torch's threads. They spin for up to 200 ms after each of torch's parallel operations, so threads of
//! wgnn's own would get only the cores that they leave.

use std::ffi::{c_uint, c_void};

use pyo3::prelude::*;

/// `GOMP_parallel`, which GCC's, LLVM's and Intel's runtimes all have. It takes a function, its argument, a number of
/// threads and flags.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// The address of [`Parallel`] in the runtime that torch uses, or `None`, and torch's number of threads.
#[derive(Clone, Copy, FromPyObject)]
pub struct OpenMp(Option<usize>, c_uint);

extern "C" fn call(body: *mut c_void) {
    // SAFETY: `lend` passes a pointer to this type, and the parallel region ends before the borrow does.
    let body = unsafe { *body.cast::<&(dyn Fn() + Sync)>() };
    body();
}

impl OpenMp {
    pub fn lend<T>(self, work: impl FnOnce() -> T) -> T {
        let Self(Some(address), count) = self else { return work() };
        // SAFETY: the package looks the function up by its name, in a library that is never unloaded.
        let parallel = unsafe { std::mem::transmute::<usize, Parallel>(address) };
        let run_on_each = move |mut body: &(dyn Fn() + Sync)| {
            // SAFETY: `call` expects this argument, and wgnn's loops do not unwind.
            unsafe { parallel(call, (&raw mut body).cast(), count, 0) }
        };
        wgnn::with_threads(count as usize, run_on_each, work)
    }
}
