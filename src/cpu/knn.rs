//! Fills a search's graph with the neighbours that it finds.

use fearless_simd::Level;

use crate::error::Result;
use crate::graph::Csr;
use crate::graph::spatial::{self, Found};
use crate::ir::{Edit, Search};
use crate::matrix::{Matrix, RowsMut};

/// Returns the source of each edge of `found`, with unused edges filled by self-loops. Writes each point's number of
/// real neighbours to `degrees`.
pub fn search(
    level: Level,
    search: &Search,
    points: &Matrix,
    clouds: &Csr,
    found: &Csr,
    degrees: &mut RowsMut,
) -> Result<Vec<u32>> {
    let (drops_loop, adds_loop) =
        (search.edit.is_some_and(Edit::removes_loops), search.edit.is_some_and(Edit::adds_loops));
    let mut sources = found.targets().to_vec();
    for Found { counts, neighbours } in spatial::search(level, points, clouds, search.query())? {
        let mut rest = &neighbours[..];
        for (point, count) in counts {
            let own = rest.split_off(..count as usize).unwrap_or_default();
            let kept = own.iter().filter(|&&other| other != point || !drops_loop);
            let count =
                sources[found.span(point as usize)].iter_mut().zip(kept).map(|(slot, other)| *slot = *other).count();
            degrees.row_mut(point as usize)[0] = (count + usize::from(adds_loop)) as f32;
        }
    }
    Ok(sources)
}
