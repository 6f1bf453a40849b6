//! Fallible allocation of vectors whose size comes from input, where running out of memory must not abort.

use crate::error::{Result, error};

pub fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::try_zeroed_vec(len)
        .map_err(|()| error!(OutOfMemory, "cannot allocate {len} values of {} bytes", size_of::<T>()))?;
    advise_huge_pages(&mut values);
    Ok(values)
}

/// Requests huge pages, without which filling a large vector spends most of its time on page faults.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, bytes) = (values.as_mut_ptr().cast::<u8>(), size_of_val(values));
    let skipped = start.align_offset(HUGE_PAGE);
    let length = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies within `values`, and this advice changes no contents. A refusal does no harm.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages<T>(_: &mut [T]) {}
