//! Graphs: compressed rows, statistics, work schedules, generators, reordering, sampling and partitioning.

mod aliases;
mod batch;
mod csr;
mod data;
mod direction;
mod edge_list;
mod edit;
mod ends;
mod field;
mod generate;
mod id_table;
mod ids;
mod labels;
mod matching;
mod names;
mod numbers;
mod partition;
mod picks;
mod ranking;
mod reorder;
mod sample;
mod schedule;
mod sizes;
mod sort;
pub mod spatial;
pub mod split_names;
mod stats;
mod subgraph;
mod typed;
mod vocabulary;

pub use aliases::{Aliases, stored_input};
use csr::check_ends;
pub use csr::{Csr, EDGES_PER_TASK, MAX_COLUMNS, MAX_NODES, Words, check_size};
pub use data::Graph;
pub use edge_list::{EdgeList, pairs_of};
pub use field::Field;
pub use generate::is_generator;
pub use id_table::IdTable;
pub use ids::NodeIds;
pub use labels::Split;
pub use matching::{RELATIONS, apply, column_sources, listed};
pub use names::{MAIN_EDGES, Owner, ends_of, is_edge_list, owner_of, split_type, with_type};
pub use partition::{
    Load as PartLoad, LocalPartition, MOST_PARTS, Method, Part, Partition, PartitionOptions, Partitioning, Quality,
    Slack, WholeGraph,
};
pub use picks::Picks;
pub use ranking::Scores;
pub use sample::SampleKey;
pub use schedule::{Division, Order, Schedule, piece_length};
pub use sizes::{Condition, Measure, SizeExpr};
pub use stats::Stats;
pub use subgraph::Collection;
pub use vocabulary::{Names, Vocabulary};
