//! Validates the arguments that C passes, as far as that is possible.
//!
//! A reference that may be null is an `Option`, which has a pointer's layout. The `unsafe` functions here trust that a
//! pointer which is not null points to as many live elements as the caller says.

use std::ffi::{CStr, CString, c_char};

use wgnn::{Error, ErrorKind, Result};

use crate::status::{Status, c_string, call};

pub fn bad_input(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}

pub fn non_null<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| bad_input(format!("{name}: expected a pointer, found NULL")))
}

pub unsafe fn optional_text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str()).transpose();
    text.map_err(|cause| bad_input(format!("{name}: expected UTF-8: {cause}")))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    non_null(unsafe { optional_text(pointer, name) }?, name)
}

pub fn check_array<T>(pointer: *const T, count: usize, name: &str) -> Result<()> {
    match count {
        _ if pointer.is_null() => Err(bad_input(format!("{name}: expected {count} elements, found NULL"))),
        _ if !pointer.is_aligned() => Err(bad_input(format!("{name}: the pointer is not aligned"))),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(bad_input(format!("{name}: {count} elements are too many")))
        }
        _ => Ok(()),
    }
}

pub unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count, name).map(|()| unsafe { std::slice::from_raw_parts(pointer, count) })
}

pub unsafe fn array_mut<'a, T>(pointer: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array(pointer, count, name).map(|()| unsafe { std::slice::from_raw_parts_mut(pointer, count) })
}

/// Copies `values` to `pointer`. The destination may be uninitialised, so no slice is made of it.
pub unsafe fn fill<T: Copy>(pointer: *mut T, values: &[T], name: &str) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    check_array(pointer, values.len(), name).map(|()| unsafe { pointer.copy_from(values.as_ptr(), values.len()) })
}

/// Runs `work` and stores the new handle in `out`, or null if `work` fails.
pub unsafe fn create_handle<T>(out: *mut *mut T, work: impl FnOnce() -> Result<T>) -> Status {
    let mut made = std::ptr::null_mut();
    let status =
        call(|| check_array(out, 1, "out").and_then(|()| work()).map(|handle| made = Box::into_raw(Box::new(handle))));
    // `out` is written last, since it may alias an argument.
    let _ = unsafe { fill(out, &[made], "out") };
    status
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        call(|| {
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}

/// Returns entry `index` of a list that a handle holds.
pub fn entry<T>(list: &[T], index: usize) -> Result<&T> {
    list.get(index).ok_or_else(|| bad_input(format!("index: expected a number below {}, found {index}", list.len())))
}

/// Runs `work`, and stores what it returns in `out`, which is the argument `name`.
pub unsafe fn give<T: Copy>(out: *mut T, name: &str, work: impl FnOnce() -> Result<T>) -> Status {
    call(|| unsafe { fill(out, &[work()?], name) })
}

/// The strings that a handle has given pointers to.
#[derive(Default)]
pub struct Strings(Vec<CString>);

impl Strings {
    /// The pointer is valid as long as `self` is, wherever that moves.
    pub fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }
}
