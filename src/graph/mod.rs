//! Graphs: compressed rows, statistics, work schedules, generators and reordering.

mod csr;
mod data;
mod field;
mod generate;
mod reorder;
mod schedule;
mod stats;

pub use csr::{Csr, MAX_NODES, Words, check_size};
pub use data::{Graph, Split};
pub use field::{Field, is_edge_field};
pub use generate::is_generator;
pub use schedule::{Division, Order, Schedule, piece_length};
pub use stats::Stats;
