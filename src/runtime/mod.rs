//! Runs a program on one device. [`compile`] is the only way to do so, for a session, a training step, one rank's share
//! of a split program, a sampled batch, or a single sparse kernel.
//!
//! # Terms
//!
//! A [`LocalDevice`] is an adapter, the CPU or the reference. [`Work`] is a program that is bound to a graph, with what
//! is to become of its outputs. An [`Executable`] is that work made ready for one device: on an adapter a plan and its
//! interpreter, and on the CPU an executor. [`States`] are matrices that stay on the device and that a run may replace,
//! such as weights that are being learned.
//!
//! An executable is *loaded* when it holds its buffers. It loads on its first run, and can be released and loaded again.
//! To *follow* other work is to compile that with the same configurations, and to load it into the same buffers.
//!
//! # Lifetimes of inputs
//!
//! | Lifetime | Holds | What following redoes |
//! |---|---|---|
//! | Model | Pipelines, configurations, weights | Weights are uploaded if they were replaced |
//! | Topology | Compressed rows, schedules, normalisations | They are uploaded if the edges changed |
//! | Call | Features | They are uploaded if they changed. If nothing else did, the plan stays as it is |
//!
//! Data is recognised by its address, since a graph's and a model's matrices never change.
//!
//! # Invariants
//!
//! - Work for an adapter runs on that adapter, or fails.
//! - What an executable holds on an adapter, with [`Settings::reserved_bytes`], is within the memory limit.
//! - A run that is interrupted leaves the states as they were.

mod compile;
mod device;
mod executable;
mod states;

pub use compile::{Code, Settings, Work, compile, workloads};
pub use device::{Backend, LocalDevice, TuneSettings, TunedGpu};
pub use executable::Executable;
pub use states::States;
