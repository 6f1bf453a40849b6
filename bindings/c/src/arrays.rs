//! Arrays that the caller lends for the length of a call.

use std::ffi::c_char;

use wgnn::Result;
use wgnn::ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

use crate::arguments::{array, array_mut, bad_input, text};

/// The rows of an input. The library reads them during the call that they are passed to, and keeps no pointer.
#[repr(C)]
pub struct Input {
    pub name: *const c_char,
    pub values: *const f32,
    pub rows: usize,
    pub columns: usize,
    /// The floats from the start of one row to that of the next, as in an array of vertices. 0 means `columns`.
    pub stride: usize,
}

/// Room for an output, which a run writes straight to. It must be initialised, and must not overlap another output.
#[repr(C)]
pub struct Output {
    pub name: *const c_char,
    pub values: *mut f32,
    pub rows: usize,
    pub columns: usize,
    /// As in `wgnn_input`. What lies between the rows is left alone.
    pub stride: usize,
}

/// Returns the stride, and the number of floats from the first to the last.
fn extent(rows: usize, columns: usize, stride: usize, name: &str) -> Result<(usize, usize)> {
    let stride = if stride == 0 { columns } else { stride };
    if stride < columns {
        return Err(bad_input(format!("{name}: expected a stride of {columns} or more, found {stride}")));
    }
    let span = rows.checked_sub(1).map_or(Some(0), |last| last.checked_mul(stride)?.checked_add(columns));
    let span = span.ok_or_else(|| bad_input(format!("{name}: {rows} × {columns} elements are too many")))?;
    Ok((if rows == 0 { 0 } else { stride }, span))
}

pub unsafe fn matrix<'a>(
    values: *const f32,
    (rows, columns): (usize, usize),
    stride: usize,
    name: &str,
) -> Result<ArrayView2<'a, f32>> {
    let (stride, span) = extent(rows, columns, stride, name)?;
    let shape = (rows, columns).strides((stride, rows.min(1)));
    ArrayView2::from_shape(shape, unsafe { array(values, span, name) }?)
        .map_err(|_| bad_input(format!("{name}: {rows} × {columns} elements are too many")))
}

pub unsafe fn matrix_mut<'a>(
    values: *mut f32,
    (rows, columns): (usize, usize),
    stride: usize,
    name: &str,
) -> Result<ArrayViewMut2<'a, f32>> {
    let (stride, span) = extent(rows, columns, stride, name)?;
    let too_many = |_| bad_input(format!("{name}: {rows} × {columns} elements are too many"));
    if stride <= columns {
        return ArrayViewMut2::from_shape((rows, columns), unsafe { array_mut(values, span, name) }?).map_err(too_many);
    }
    // No slice is made, since another output may lie between the rows.
    crate::arguments::check_array(values, span, name)?;
    Ok(unsafe { ArrayViewMut2::from_shape_ptr((rows, columns).strides((stride, 1)), values) })
}

pub unsafe fn inputs<'a>(given: *const Input, count: usize) -> Result<Vec<(&'a str, ArrayView2<'a, f32>)>> {
    let view = |own: &Input| unsafe {
        let name = text(own.name, "an input's name")?;
        Ok((name, matrix(own.values, (own.rows, own.columns), own.stride, name)?))
    };
    unsafe { array(given, count, "inputs") }?.iter().map(view).collect()
}

pub unsafe fn outputs<'a>(given: *const Output, count: usize) -> Result<Vec<(String, ArrayViewMut2<'a, f32>)>> {
    let view = |own: &Output| unsafe {
        let name = text(own.name, "an output's name")?;
        Ok((name.to_owned(), matrix_mut(own.values, (own.rows, own.columns), own.stride, name)?))
    };
    unsafe { array(given, count, "outputs") }?.iter().map(view).collect()
}
