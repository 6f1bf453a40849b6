//! Judges the search, the cost model and the look-up against exhaustive tables.
//!
//!     cargo bench --bench tuner               replays the recorded tables, and fails if a target is missed
//!     cargo bench --bench tuner -- record     records the best adapter's table first
//!
//! The model and the look-up get the shipped entries alone, and none of those is from a table's graph.

mod replay;
mod table;

use std::process::ExitCode;

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    if std::env::args().any(|argument| argument == "record") {
        table::record()?;
    }
    let mut is_met = true;
    for table in table::load_all()? {
        is_met &= replay::judge(&table)?;
    }
    Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
