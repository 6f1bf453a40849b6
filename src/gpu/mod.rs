//! Runs plans through wgpu. No other module calls it.
//!
//! An [`Interpreter`] owns a plan's buffers and runs its steps. Rows pass between the host and the device through its
//! staging ring, and wait on the host in its spill store.
//!
//! A driver can drop a submission and report it as finished. So every dispatch counts itself in a header at the start
//! of the scratch buffer, every submission that is waited for reads that header back, and no result is used until the
//! count is confirmed.

mod adapters;
mod binding;
mod buffers;
mod bus;
mod call;
mod commands;
mod context;
mod disk_cache;
mod faults;
mod guard;
mod handle;
mod header;
mod input_slots;
mod interpreter;
mod pack;
mod pipelines;
mod poison;
mod pool;
mod queue;
mod recording;
mod ring;
mod run;
mod spill;
mod stopwatch;
mod waiting;

pub use adapters::{Adapter, Class, Identity};
pub use binding::Externals;
pub use buffers::DeviceBuffer;
pub use bus::{Bus, offload_rates};
pub use context::{Activity, Gpu, Switches, USEFUL_FEATURES, locked};
pub use faults::Fault;
pub use interpreter::{Interpreter, Setup};
pub use queue::RunQueue;
pub use recording::{Rows, Tickets, Verdict};
pub use run::{Interval, Trace};
pub use waiting::{TIMEOUT, block, off_thread};

/// The release of wgpu that tuning entries name.
pub const WGPU_VERSION: &str = "31";
