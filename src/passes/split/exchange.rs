//! What passes between the ranks' programs.

use crate::error::Result;
use crate::graph::{Picks, Words};
use crate::ir::{Reduce, Slot};
use crate::matrix::Matrix;

/// Tells the messages of one run apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    pub exchange: u32,
    /// Shards, of which a rank can have several.
    pub from: u32,
    pub to: u32,
}

/// One message.
#[derive(Clone, Debug)]
pub struct Message {
    pub peer: usize,
    pub label: Label,
    /// Those that are sent, or their places where they arrive, in any order.
    pub rows: Picks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MessageKind {
    /// Rows that move to where an operation runs.
    Rows,
    /// Rows that other ranks' edges lead from. Those of a tolerant one may be rounded, or old.
    Halo { is_tolerant: bool },
    /// A reduction over a shard's own edges. Messages are combined in their order.
    Partial(Reduce),
    /// A partial sum that only the optimiser reads. If all ranks both add to it and read it, they all-reduce it.
    Gradient { is_all_reduce: bool },
    /// For the host.
    Output,
}

#[derive(Clone, Debug)]
pub struct MessageSet {
    pub kind: MessageKind,
    pub width: usize,
    pub messages: Vec<Message>,
    /// For a partial that is sent, the edges into each of its rows, unless it is a sum.
    pub counts: Option<Words>,
}

#[derive(Clone, Debug)]
pub enum Exchange {
    Send(MessageSet),
    Receive(MessageSet),
    /// The host's value of a state.
    State(Slot),
}

impl MessageKind {
    pub fn has_counts(self) -> bool {
        matches!(self, Self::Partial(reduce) if reduce != Reduce::Sum)
    }
}

/// A part of a run that pauses before it first receives, as a forward pass does until its outputs' gradients are known.
#[derive(Clone, Copy, PartialEq)]
pub enum Half {
    First,
    Second,
}

impl Half {
    /// Returns its share of `steps`.
    pub fn of<S>(self, steps: &[S], receives: impl Fn(&S) -> bool) -> std::ops::Range<usize> {
        let pause = steps.iter().position(receives).unwrap_or(steps.len());
        if self == Self::First { 0..pause } else { pause..steps.len() }
    }
}

/// Carries out a program's exchanges, by their numbers, for the back end that runs it.
pub trait Transport: Send {
    /// Returns without waiting for the receiver.
    fn send(&mut self, exchange: usize, from: &Matrix) -> Result<()>;
    fn receive(&mut self, exchange: usize, into: &mut Matrix) -> Result<()>;
}
