//! Graphs: compressed rows, statistics, work schedules, generators, reordering, sampling and partitioning.

mod answers;
mod batch;
mod csr;
mod data;
mod direction;
mod edge_list;
mod field;
mod generate;
mod ids;
mod names;
mod partition;
mod picks;
mod ranking;
mod reorder;
mod sample;
mod schedule;
mod sort;
mod stats;
mod subgraph;
mod typed;
mod vocabulary;

pub use answers::Split;
pub use csr::{Csr, MAX_COLUMNS, MAX_NODES, Words, check_size};
pub use data::Graph;
pub use edge_list::{EdgeList, pairs_of};
pub use field::Field;
pub use generate::is_generator;
pub use ids::NodeIds;
pub use names::{MAIN_EDGES, Owner, ends_of, is_edge_list, owner_of, split_type, with_type};
pub use partition::{MOST_PARTS, Method, Part, Partition, Partitioning, Quality};
pub use picks::Picks;
pub use ranking::Scores;
pub use schedule::{Division, Order, Schedule, piece_length};
pub use stats::Stats;
pub use subgraph::Collection;
pub use vocabulary::{Names, Vocabulary};
