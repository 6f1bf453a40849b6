//! File formats, a file for each.

mod arrays;
mod edge_list;
mod file;
mod graph;
mod model;
mod npy;
mod npz;
mod safetensors;
mod sample;

pub use arrays::graph_from_arrays;
pub use file::{json_from, read, write_atomically};
pub use npy::{Array, read_matrix, write_matrix};
pub use npz::{write_graph, write_matrices};
pub use sample::Sample;
