//! File formats, a file for each.

mod edge_list;
mod file;
mod graph;
mod model;
mod npy;
mod npz;
mod safetensors;

pub use file::{json_from, read, write_atomically};
pub use npy::{read_matrix, write_matrix};
pub use npz::write_graph;
