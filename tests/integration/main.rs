//! Tests of the public API and of the command. They are one binary, since linking is slow.

mod allocation;
mod ambiguous_files;
mod bad_input;
mod checkpoints;
mod commands;
mod embedding;
mod extremes;
mod files;
mod formats;
mod gradients;
mod graph_sizes;
mod layers;
mod lessons;
mod links;
mod models;
mod names;
mod nodes;
mod own_layers;
mod partitions;
#[cfg(all(feature = "mpi", target_os = "linux"))]
mod ranks;
mod real_data;
mod scores;
mod size;
mod sparse;
mod streams;
mod support;
mod team_training;
mod teams;
mod train_command;
mod training;
mod tuning;
mod workloads;
