//! Runs one model on several devices, in one process or in the ranks of an MPI job.

mod cluster;
mod conference;
mod crew;
mod forecast;
mod mailbox;
#[cfg(feature = "mpi")]
mod mpi;
mod piece;
mod porter;
mod profile;
mod roster;
mod sharing;
mod team;
mod wire;
mod world;

pub use cluster::Cluster;
pub use conference::Conference;
pub use crew::{Crew, Legacy, Staff};
pub use forecast::{Forecast, Load};
pub use piece::Piece;
pub use porter::Tally;
pub use roster::{Job, Way, chosen_rows};
pub use sharing::{HaloPrecision, HotRows, Packing, Sharing, Strategy, Teamwork};
pub use team::Team;
pub use wire::{Sparse, gradient_words};
pub use world::{Launch, World};
