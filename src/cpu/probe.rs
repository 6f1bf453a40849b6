//! The calibration probes on the thread pool.

use std::hint::black_box;

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use crate::error::Result;
use crate::matrix::Matrix;
use crate::process::threads;
use crate::random::Random;

const ROW: usize = 64;
const CHUNK: usize = 1 << 14;

/// Runs a probe once. The probe's memory is already allocated.
pub type Run = Box<dyn FnMut()>;

fn filled(bytes: u64) -> Result<Matrix> {
    Matrix::from_fn(bytes as usize / 4 / ROW, ROW, |_, _| 1.0)
}

/// Copies `bytes` bytes in order.
pub fn copy(bytes: u64) -> Result<Run> {
    let (table, mut copy) = (filled(bytes)?, filled(bytes)?);
    Ok(Box::new(move || {
        let chunks = copy.padded_mut().par_chunks_mut(CHUNK).zip(table.padded().par_chunks(CHUNK));
        threads::parallel(|| chunks.for_each(|(to, from)| to.copy_from_slice(&from[..to.len()])));
    }))
}

/// Reads `bytes` bytes of random rows, from a table of `working_set` bytes.
pub fn gather(working_set: u64, bytes: u64) -> Result<Run> {
    let (table, level, mut random) = (filled(working_set)?, Level::new(), Random::new(1));
    let rows: Vec<_> = (0..bytes as usize / 4 / ROW).map(|_| random.below(table.rows()) as u32).collect();
    Ok(Box::new(move || {
        let chunk = |rows: &[u32]| dispatch!(level, _simd => sum_rows(table.padded(), rows));
        threads::parallel(|| rows.par_chunks(CHUNK).for_each(chunk));
    }))
}

/// Does `operations` floating-point operations in registers.
pub fn arithmetic(operations: u64) -> Run {
    let level = Level::new();
    Box::new(move || {
        let share = |_| dispatch!(level, simd => multiply_add(simd, operations as usize / 64));
        threads::parallel(|| (0..64).into_par_iter().for_each(share));
    })
}

#[inline(always)]
fn sum_rows(table: &[f32], rows: &[u32]) {
    let mut totals = [0.0; ROW];
    for &row in rows {
        for (total, value) in totals.iter_mut().zip(&table[row as usize * ROW..][..ROW]) {
            *total += value;
        }
    }
    black_box(totals);
}

#[inline(always)]
fn multiply_add<S: Simd>(simd: S, operations: usize) {
    const CHAINS: usize = 12;
    let factor = S::f32s::splat(simd, black_box(0.5));
    let mut chains = black_box([factor; CHAINS]);
    for _ in 0..operations / (2 * CHAINS * S::f32s::LEN) {
        for chain in &mut chains {
            *chain = chain.mul_add(factor, factor);
        }
    }
    black_box(chains);
}
