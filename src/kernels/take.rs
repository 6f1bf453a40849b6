//! Copies chosen rows from one value to another. It has nothing to tune.

use super::{Capabilities, Launch, source};
use crate::graph::Picks;

const GROUP: u32 = 64;
/// As in `shaders/take.wgsl`.
const LISTED: u32 = u32::MAX;

/// `read_stride`, the distance between the rows that are read, may exceed `row_bytes`. Both are in bytes.
pub fn take([from, to]: [&Picks; 2], row_bytes: usize, read_stride: usize, device: &Capabilities) -> Launch {
    let (unit, alias) =
        if row_bytes.is_multiple_of(16) { (16, source!("take_vectors")) } else { (4, source!("take_words")) };
    // A software adapter pays for each thread's look-ups, and gains nothing from coalescing.
    let (width, units) = ((row_bytes / unit) as u32, if device.software { 16 } else { 1 });
    let mut launch = Launch {
        sources: vec![alias, source!("take")],
        stores: false,
        overrides: [("GROUP", GROUP), ("WIDTH", width), ("UNITS", units)]
            .map(|(name, value)| (name.to_owned(), value))
            .into(),
        params: [("count", to.len() as u32), ("read_stride", (read_stride / unit) as u32)].into(),
        tables: Vec::new(),
        groups: (to.len() as u64 * u64::from(width.div_ceil(units))).div_ceil(GROUP.into()),
        part: None,
        partials: 0,
    };
    for (rows, first, table) in [(from, "first_read", "read_rows"), (to, "first_written", "written_rows")] {
        launch = match rows {
            Picks::Run(run) => launch.param(first, run.start as u32),
            Picks::List(list) => launch.param(first, LISTED).table(table, list),
        };
    }
    launch
}
