//! Graph neural networks on any GPU: models from PyTorch Geometric, on tuned WGSL kernels or the CPU.
//!
//! ```no_run
//! let model = wgnn::Model::load("cora-gcn.safetensors")?;
//! let graph = wgnn::Graph::load("cora.npz")?;
//! let mut session = wgnn::Session::new(&wgnn::Device::auto()?, &model)?;
//! let logits: wgnn::ndarray::Array2<f32> = session.run(&graph)?;
//! # Ok::<(), wgnn::Error>(())
//! ```
//!
//! Models can also be built from [`Layer`]s and [`Weights`], [`custom`] makes layers of your own, and [`sparse`]
//! has the kernels on their own. A [`Trainer`] learns weights, and a [`Differentiator`] gives gradients.
//! [`wgpu31`] runs a model on an application's own device, and [`Device::several`] splits one over devices.
//! Nothing here prints or exits: warnings go to the `log` crate, and bad input is an [`Error`].

// The inference-only build drops the entry points of training, text readers and several devices. Shared modules keep
// the items that only those use, and the linker removes them.
#![cfg_attr(inference_only, allow(dead_code, unused_imports))]

mod adapter;
mod allocation;
#[cfg(not(inference_only))]
mod check;
mod checksum;
mod communicator;
mod cpu;
mod device;
mod dist;
mod error;
mod gpu;
mod graph;
mod io;
mod ir;
mod json;
mod kernels;
mod matrix;
#[cfg(not(inference_only))]
mod measure;
mod nn;
mod passes;
mod plan;
mod process;
mod random;
mod reference;
mod rounding;
mod runtime;
mod session;
mod size;
pub mod sparse;
#[cfg(test)]
mod testing;
mod timing;
#[cfg(not(inference_only))]
mod train;
mod tune;
#[cfg(not(inference_only))]
#[doc(hidden)]
pub mod unstable;
pub mod wgpu31;
mod workload;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;

pub use adapter::{AdapterClass, AdapterInfo};
pub use device::Device;
pub use dist::{HaloPrecision, HotRows, Sharing, Strategy, Teamwork};
pub use error::{Error, ErrorKind, Result};
pub use graph::{
    Graph, Method as PartitionMethod, PartLoad, Partition, PartitionOptions, Quality as PartitionQuality, Split,
};
pub use io::{Column, Ids, InputArray, ReadOptions};
pub use ir::Reduce;
#[cfg(not(inference_only))]
pub use measure::TunedKernel;
pub use nn::{DataType, Layer, Model, NodeTypeInfo, Role, RowKind, StoredNames, TensorInfo, Weights, custom};
pub use passes::Pass;
pub use plan::Precision;
pub use process::interrupt::{Cancellation, check as check_interrupt, interruptible};
pub use process::loops::{thread_count as threads, with_threads};
pub use process::threads::set_threads;
pub use session::{Batches, ColdPath, FeatureTraffic, Observation, Options, OutputArrays, Ranking, Session};
pub use size::Size as ByteSize;
#[cfg(not(inference_only))]
pub use train::{
    Autograd, Differentiator, Epoch, Forward, Gradients, Group, Loss, Optimizer, Report, Schedule, Score, Scores, Tape,
    Trainer, Training, Variable,
};
pub use tune::FrozenChoices;
pub use {ndarray, sprs};
