//! The calibration probes on the thread pool.

use std::hint::black_box;

use fearless_simd::{Level, dispatch, prelude::*};
use rayon::prelude::*;

use crate::error::Result;
use crate::kernels::Probe;
use crate::matrix::Matrix;
use crate::process::threads;
use crate::random::Random;

const ROW: usize = 64;
const CHUNK: usize = 1 << 14;

/// Allocates the probe's memory, and gives a function that runs it once.
pub fn probe(probe: Probe) -> Result<Box<dyn FnMut()>> {
    let filled = |bytes: u64| Matrix::from_fn(bytes as usize / 4 / ROW, ROW, |_, _| 1.0);
    let (table, level) = (filled(probe.input_bytes())?, Level::new());
    Ok(match probe {
        Probe::Copy { bytes } => {
            let mut copy = filled(bytes)?;
            Box::new(move || {
                let chunks = copy.padded_mut().par_chunks_mut(CHUNK).zip(table.padded().par_chunks(CHUNK));
                threads::parallel(|| chunks.for_each(|(to, from)| to.copy_from_slice(&from[..to.len()])));
            })
        }
        Probe::Gather { bytes, .. } => {
            let mut random = Random::new(1);
            let rows: Vec<_> = (0..bytes as usize / 4 / ROW).map(|_| random.below(table.rows()) as u32).collect();
            Box::new(move || {
                let chunk = |rows: &[u32]| dispatch!(level, _simd => gather(table.padded(), rows));
                threads::parallel(|| rows.par_chunks(CHUNK).for_each(chunk));
            })
        }
        Probe::Arithmetic { operations } => Box::new(move || {
            let share = |_| dispatch!(level, simd => arithmetic(simd, operations as usize / 64));
            threads::parallel(|| (0..64).into_par_iter().for_each(share));
        }),
    })
}

#[inline(always)]
fn gather(table: &[f32], rows: &[u32]) {
    let mut totals = [0.0; ROW];
    for &row in rows {
        for (total, value) in totals.iter_mut().zip(&table[row as usize * ROW..][..ROW]) {
            *total += value;
        }
    }
    black_box(totals);
}

#[inline(always)]
fn arithmetic<S: Simd>(simd: S, operations: usize) {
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
