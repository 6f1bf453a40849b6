//! The path that one program's packets take between ranks, whether those are threads or processes.

use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mailbox::{Mailbox, Packet, address};
use super::{DeviceGroup, World};
use crate::error::{Error, Result, error};
use crate::passes::split::Label;

/// Bytes that go to other ranks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SentBytes {
    pub sent: u64,
    pub halo: u64,
    pub gradient: u64,
    pub predicted: f64,
}

impl AddAssign for SentBytes {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.halo += other.halo;
        self.gradient += other.gradient;
        self.predicted += other.predicted;
    }
}

#[derive(Clone)]
pub struct Channel {
    mailbox: Arc<Mailbox>,
    world: Option<Arc<World>>,
    number: u32,
}

impl Channel {
    /// Every rank must open its channels in the same order.
    pub fn new(group: &DeviceGroup) -> Self {
        let world = group.world.clone();
        let mailbox = world.as_ref().map_or_else(Arc::default, |world| world.mailbox.clone());
        Self { mailbox, number: world.as_ref().map_or(0, |world| world.channel()), world }
    }

    /// Returns a packet that has its header, and room for `words` in all.
    pub(super) fn packet(&self, label: Label, words: usize) -> Result<Packet> {
        let mut packet = self.mailbox.room(words)?;
        packet.extend(address(self.number, label));
        Ok(packet)
    }

    pub(super) fn post(&self, peer: usize, packet: Packet) -> Result<()> {
        match &self.world {
            Some(world) => return world.post(peer, packet),
            None => self.mailbox.deliver(packet),
        }
        Ok(())
    }

    /// Waits for the next packet with this label, which must have `words` with its header.
    pub(super) fn take(&self, label: Label, peer: usize, words: usize) -> Result<Packet> {
        match self.mailbox.take(address(self.number, label), peer)? {
            packet if packet.len() == words => Ok(packet),
            packet => Err(error!(Internal, "expected {words} words from device {peer}, found {}", packet.len())),
        }
    }

    pub(super) fn recycle(&self, packet: Packet) {
        self.mailbox.recycle(packet);
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.mailbox.failure()
    }

    /// Does a rank's work. If that fails, the ranks that wait for it fail too.
    pub fn guarding<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.mailbox.guarding(self.world.is_some(), work)
    }
}
