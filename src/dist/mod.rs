//! Runs one program on several devices, in one process or in the ranks of an MPI job.
//!
//! # Terms
//!
//! A [`DeviceGroup`] is the devices that work together, and a *rank* is a device's place among those of them that have
//! not been lost. Under MPI each process has one, and the [`World`] connects them. A [`Job`] is a bound program with its
//! settings. A [`Strategy`] says which rank runs which of its operations, the pass `split` makes each rank's *share* of
//! that, and the runtime compiles each share as it would any program. An [`Execution`] is the resulting executables. A
//! [`Forecast`] predicts a strategy's time, so that `auto` can choose.
//!
//! Ranks send each other *packets* over a [`Channel`]. A packet waits in the receiver's *mailbox* under its label. An
//! *exchanger* turns a share's sends and receives into packets, and a [`Collective`] sums values over all ranks.
//!
//! # Invariants
//!
//! - Sending never waits. A rank that fails wakes all that wait for it, so nothing hangs.
//! - Sums are taken in the order of the ranks, so a run gives the same bits whenever its packets arrive.
//! - Under MPI every rank makes the same choices from the same measurements, and they compare checksums before a run.
//! - The states of a split program stay on the host, so a lost device takes none with it.

mod channel;
mod cluster;
mod collective;
mod exchanger;
mod execution;
mod forecast;
mod group;
mod mailbox;
#[cfg(feature = "mpi")]
mod mpi;
mod profile;
mod sharing;
mod strategies;
mod wire;
mod world;

pub use channel::{Channel, SentBytes};
pub use cluster::Cluster;
pub use collective::{AllReduce, Collective};
pub use execution::Execution;
pub use forecast::{Forecast, Load};
pub use group::DeviceGroup;
pub use sharing::{HaloPrecision, HotRows, Packing, Sharing, Strategy, Teamwork};
pub use strategies::{Job, Parallelism, chosen_rows};
pub use world::{Launch, World};
