//! Runs plans through wgpu. No other module calls it.

mod adapters;
mod binding;
mod buffers;
mod context;
mod pipelines;
mod pool;
mod runner;
mod stopwatch;

pub use adapters::{Adapter, Class, Identity};
pub use buffers::DeviceBuffer;
pub use context::{Activity, Gpu, Switches};
pub use runner::{Runner, Setup};

/// The release of wgpu that tuning entries name.
pub const WGPU_VERSION: &str = "31";
