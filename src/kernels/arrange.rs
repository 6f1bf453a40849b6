//! Moves the elements of weights into another order. It has nothing to tune.

use super::{Launch, source};
use crate::error::{Result, ensure};
use crate::ir::Arrangement;

const GROUP: u32 = 64;
/// A limit that keeps loops short, given that each thread computes four sums.
const MOST_TERMS: u32 = 14_000;

/// Writes `vectors` vectors of rows that are `width` wide. The input's rows are `read_width` wide and `read_stride`
/// apart.
pub fn arrange(
    Arrangement(sources): &Arrangement,
    vectors: u64,
    width: usize,
    read_width: usize,
    read_stride: usize,
) -> Result<Launch> {
    ensure!(sources.stats().max_degree <= MOST_TERMS, "a weight is used in over {MOST_TERMS} places; use the CPU");
    let sizes = [
        ("count", vectors as usize),
        ("rows", sources.rows() / width),
        ("read_width", read_width),
        ("read_stride", read_stride),
    ];
    Ok(Launch {
        sources: vec![source!("arrange")],
        stores: false,
        overrides: [("GROUP".to_owned(), GROUP), ("WIDTH".to_owned(), width as u32)].into(),
        params: sizes.map(|(name, size)| (name, size as u32)).into(),
        tables: vec![("offsets", sources.offsets().clone()), ("indices", sources.indices().clone())],
        groups: vectors.div_ceil(GROUP.into()),
        part: None,
        partials: 0,
    })
}
