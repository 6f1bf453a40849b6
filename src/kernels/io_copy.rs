//! Copies rows between an application's buffer and a plan's. It has nothing to tune.

use super::{Launch, source};

const GROUP: u32 = 64;

/// The plan's rows take `stride` floats each. The code that binds the application's buffer adds that buffer's layout to
/// the parameters.
pub fn io_copy(is_input: bool, rows: usize, width: usize, stride: usize) -> Launch {
    let overrides = [("GROUP", GROUP), ("WIDTH", width as u32), ("INWARD", is_input.into())];
    Launch {
        sources: vec![source!("io_copy")],
        stores: false,
        overrides: overrides.map(|(name, value)| (name.to_owned(), value)).into(),
        params: [("count", rows as u32), ("stride", stride as u32)].into(),
        tables: Vec::new(),
        groups: (rows as u64 * stride as u64).div_ceil(GROUP.into()),
        part: None,
        partials: 0,
    }
}
