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

mod allocation;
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
mod train;
mod tune;
#[doc(hidden)]
pub mod unstable;
pub mod wgpu31;
mod workload;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingManual;

pub use device::Device;
pub use dist::{HaloPrecision, HotRows, Sharing, Strategy, Teamwork};
pub use error::{Error, ErrorKind, Result};
pub use graph::{Graph, Split};
pub use io::{Column, Ids, ReadOptions};
pub use ir::Reduce;
pub use nn::{Layer, Model, Weights, custom};
pub use passes::Pass;
pub use plan::Precision;
pub use session::{Batches, ColdPath, FeatureTraffic, Observation, Options, Ranking, Session};
pub use train::{Differentiator, Epoch, Gradients, Group, Loss, Optimizer, Report, Scores, Trainer, Training};
pub use tune::FrozenChoices;
pub use {ndarray, sprs};
