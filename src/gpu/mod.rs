//! Runs plans through wgpu. No other module calls it.

mod adapters;
mod binding;
mod buffers;
mod cargo;
mod context;
mod disk_cache;
mod guard;
mod handle;
mod handover;
mod header;
mod homes;
mod offloader;
mod pacing;
mod pipelines;
mod pool;
mod recording;
mod runner;
mod shelf;
mod stopwatch;
mod streamer;
mod waiting;

pub use adapters::{Adapter, Class, Identity};
pub use buffers::DeviceBuffer;
pub use context::locked;
pub use context::{Activity, Gpu, Switches, USEFUL_FEATURES};
pub use guard::Fault;
pub use handover::Bus;
pub use offloader::{Offloader, Trace};
pub use pool::States;
pub use recording::{Rows, Tickets, Verdict};
pub use runner::{Runner, Setup};
pub use streamer::{Interval, Streamer};
pub use waiting::{TIMEOUT, block, off_thread};

/// The release of wgpu that tuning entries name.
pub const WGPU_VERSION: &str = "31";
