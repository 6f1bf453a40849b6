//! The calibration probes on the thread pool.

use std::hint::black_box;

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use super::gather::Spans;
use super::spmm::Spmm;
use crate::error::Result;
use crate::graph::Csr;
use crate::ir::Reduce;
use crate::matrix::Matrix;
use crate::process::{loops, threads};
use crate::random::Random;

const ROW: usize = 64;
const DEGREE: usize = 128;
const CHUNK: usize = 1 << 14;

/// Runs a probe once. The probe's memory is already allocated.
pub type Run = Box<dyn FnMut()>;

fn filled(bytes: u64) -> Result<Matrix> {
    let mut matrix = Matrix::zeros(bytes as usize / 4 / ROW, ROW)?;
    matrix.padded_mut().fill(1.0);
    Ok(matrix)
}

/// Copies `bytes` bytes in order.
pub fn copy(bytes: u64) -> Result<Run> {
    let (table, mut copy) = (filled(bytes)?, filled(bytes)?);
    Ok(Box::new(move || {
        let chunks = copy.padded_mut().par_chunks_mut(CHUNK).zip(table.padded().par_chunks(CHUNK));
        threads::parallel(|| chunks.for_each(|(to, from)| to.copy_from_slice(&from[..to.len()])));
    }))
}

/// Reads `bytes` bytes of random rows, from a table of `working_set` bytes. It is an SpMM, which prefetches as models do.
pub fn gather(working_set: u64, bytes: u64) -> Result<Run> {
    let (table, level, mut random) = (filled(working_set)?, Level::new(), Random::new(1));
    let row = |_, sources: &mut Vec<u32>| sources.extend((0..DEGREE).map(|_| random.below(table.rows()) as u32));
    let csr = Csr::from_rows(bytes as usize / 4 / ROW / DEGREE, table.rows(), row)?;
    Ok(Box::new(move || {
        let spmm = Spmm { csr: &csr, reduce: Reduce::Sum, x: &table, weights: None };
        loops::all_ranges(csr.rows(), CHUNK / DEGREE, |rows| {
            let mut out = [0.0; ROW];
            rows.for_each(|row| spmm.block(level, Spans::Rows(csr.offsets()), row..row + 1, black_box(&mut out)));
            true
        });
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
