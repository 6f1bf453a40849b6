//! Writes the rows of an upload into the staging ring.

use rayon::prelude::*;
use web_time::Instant;
use wgpu::WriteOnly;

use super::spill::{HostRows, SpillStore};
use crate::error::{Result, error};
use crate::graph::Picks;
use crate::plan::{Layout, Payload, Plan};
use crate::process::threads;

/// What a thread copies at a time.
const TASK_BYTES: usize = 256 << 10;

/// `params` returns the parameters of a dispatch. What is left of `out` is zeroed, since a GEMM reads its weights four
/// rows at a time.
pub fn pack(
    payload: &Payload,
    plan: &Plan,
    store: &SpillStore,
    params: impl FnOnce(usize) -> Result<Vec<u32>>,
    out: WriteOnly<[u8]>,
) -> Result<()> {
    fn head(out: WriteOnly<[u8]>, bytes: usize) -> WriteOnly<[u8]> {
        let (head, mut rest) = out.split_at(bytes);
        rest.fill(0);
        head
    }
    let copy = |words: &[u32], out| head(out, 4 * words.len()).copy_from_slice(bytemuck::cast_slice(words));
    match payload {
        Payload::Table(words) => copy(words, out),
        Payload::Params(dispatch) => copy(&params(*dispatch)?, out),
        Payload::Rows { value, rows, through } => {
            let (start, own) = (Instant::now(), &plan.host_values[*value]);
            let rows = match *through {
                Some(found) => Picks::List(rows.of(&store.read(found, &plan.host_values[found])?).into_owned().into()),
                None => rows.clone(),
            };
            if through.is_some() && !rows.are_below(own.layout.rows) {
                return Err(error!(Device, "a search gave a neighbour that does not exist"));
            }
            let bytes = rows.len() * own.layout.row_bytes();
            gather(&store.read(*value, own)?, &rows, own.layout, head(out, bytes));
            store.slow_down(own, bytes as u64, start);
        }
    }
    Ok(())
}

pub fn gather(source: &HostRows, rows: &Picks, layout: Layout, mut out: WriteOnly<[u8]>) {
    let (bytes, stored, mut tasks) = (layout.row_bytes(), bytemuck::cast_slice::<u32, u8>(source), Vec::new());
    let height = TASK_BYTES.div_ceil(bytes);
    for first in (0..rows.len()).step_by(height) {
        let places = first..rows.len().min(first + height);
        tasks.extend(out.split_off(..places.len() * bytes).map(|out| (places, out)));
    }
    let copy = |(places, mut out): (std::ops::Range<usize>, WriteOnly<[u8]>)| {
        if let (HostRows::Words(_) | HostRows::Mapped(_), Picks::Run(run)) = (source, rows) {
            return out.copy_from_slice(&stored[(run.start + places.start) * bytes..][..out.len()]);
        }
        if let (HostRows::Matrix(matrix), Picks::Run(run)) = (source, rows)
            && let Some(all) = matrix.unpadded().filter(|_| bytes == 4 * layout.width && !layout.half)
        {
            let all = bytemuck::cast_slice::<f32, u8>(all);
            return out.copy_from_slice(&all[(run.start + places.start) * bytes..][..out.len()]);
        }
        let mut padded = vec![0; bytes];
        for (at, row) in places.map(|place| rows.get(place)).enumerate() {
            out.slice(at * bytes..(at + 1) * bytes).copy_from_slice(match source {
                HostRows::Matrix(matrix) => layout.stored(matrix.row(row), &mut padded),
                HostRows::Words(_) | HostRows::Mapped(_) => &stored[row * bytes..][..bytes],
            });
        }
    };
    if tasks.len() > 1 {
        threads::parallel(|| tasks.into_par_iter().for_each(copy));
    } else {
        tasks.into_iter().for_each(copy);
    }
}
