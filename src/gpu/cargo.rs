//! Packs what a block reads into the memory that it is sent from.

use rayon::prelude::*;
use wgpu::WriteOnly;

use super::homes::Homes;
use crate::error::{Result, error};
use crate::graph::Picks;
use crate::passes::Read;
use crate::plan::{Cargo, Home, Stream};
use crate::process::threads;

/// What a thread copies at a time.
const TASK_BYTES: usize = 256 << 10;

/// What is left of `out` is zeroed, since a product reads its weights four rows at a time.
pub fn pack(cargo: &Cargo, stream: &Stream, homes: &Homes, out: WriteOnly<[u8]>) -> Result<()> {
    let filled = match cargo {
        Cargo::Table(words) => 4 * words.len(),
        Cargo::Rows(read) => read.rows.len() * stream.values[read.value.0].0.row_bytes(),
    };
    let (mut out, mut rest) = out.split_at(filled);
    rest.fill(0);
    match cargo {
        Cargo::Table(words) => out.copy_from_slice(bytemuck::cast_slice(words)),
        Cargo::Rows(read) => gather(read, stream, homes, out)?,
    }
    Ok(())
}

fn gather(read: &Read, stream: &Stream, homes: &Homes, mut out: WriteOnly<[u8]>) -> Result<()> {
    let (layout, leaf) = &stream.values[read.value.0];
    let rows = match read.search {
        Some(search) => Picks::List(read.rows.of(homes.words(Home::Found(search))?).into_owned().into()),
        None => read.rows.clone(),
    };
    if read.search.is_some() && !rows.are_below(layout.rows) {
        return Err(error!(Device, "a search gave a neighbour that does not exist"));
    }
    let stored: &[u8] = if leaf.is_some() { &[] } else { bytemuck::cast_slice(homes.words(Home::Rows(read.value))?) };
    let (bytes, mut tasks) = (layout.row_bytes(), Vec::new());
    let height = TASK_BYTES.div_ceil(bytes);
    for first in (0..rows.len()).step_by(height) {
        let places = first..rows.len().min(first + height);
        tasks.extend(out.split_off(..places.len() * bytes).map(|out| (places, out)));
    }
    threads::parallel(|| {
        tasks.into_par_iter().for_each(|(places, mut out)| match (leaf, &rows) {
            (None, Picks::Run(run)) => out.copy_from_slice(&stored[(run.start + places.start) * bytes..][..out.len()]),
            _ => {
                let mut encoded = vec![0; bytes];
                for (at, row) in places.map(|place| rows.get(place)).enumerate() {
                    out.slice(at * bytes..(at + 1) * bytes).copy_from_slice(match leaf {
                        Some(matrix) => layout.stored(matrix.row(row), &mut encoded),
                        None => &stored[row * bytes..][..bytes],
                    });
                }
            }
        })
    });
    Ok(())
}
