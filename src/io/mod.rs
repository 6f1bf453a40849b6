//! File formats, a file for each.

mod arrays;
mod edge_list;
mod entries;
mod file;
mod fuzzing;
mod graph;
mod join;
mod kind;
mod matrix_market;
mod model;
mod node_list;
mod node_table;
mod npy;
mod npz;
mod options;
mod outputs;
mod partition;
mod plain_edges;
pub mod safetensors;
mod sample;
mod scipy;
mod text;
mod tu;

pub use arrays::graph_from_arrays;
pub use file::{json_from, read, write_atomically};
pub use fuzzing::read_as_anything;
pub use graph::{Found, load};
pub use model::is_description;
pub use node_list::Roll;
pub use npy::Array;
pub use npz::write_graph;
pub use options::{Column, Ids, ReadOptions};
pub use outputs::{OutputFormat, write_outputs};
pub use partition::{read_owners, save_parts, write_edge_parts, write_owners};
pub use sample::Sample;
