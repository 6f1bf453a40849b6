//! Lets members that each run a whole program compare notes.

use std::sync::Arc;

use super::mailbox::{HEADER_WORDS, Mailbox};
use super::{Team, World};
use crate::error::{Result, error};

#[derive(Clone)]
pub struct Conference {
    mailbox: Arc<Mailbox>,
    world: Option<Arc<World>>,
    channel: u32,
    members: usize,
}

impl Conference {
    pub fn new(team: &Team, members: usize) -> Self {
        let world = team.world.clone();
        Self {
            mailbox: world.as_ref().map_or_else(Arc::default, |world| world.mailbox.clone()),
            channel: world.as_ref().map_or(0, |world| world.channel()),
            world,
            members,
        }
    }

    /// The bytes that a member sends the others to give them so many words.
    pub fn bytes(&self, words: usize) -> u64 {
        (4 * (HEADER_WORDS + words) * (self.members - 1)) as u64
    }

    /// Gives `take` every member's words in the order of the members, so that sums are the same on each.
    pub fn share(&self, member: usize, words: &[u32], mut take: impl FnMut(usize, &[u32])) -> Result<()> {
        let address = |from: usize, to: usize| [self.channel, 0, from as u32, to as u32];
        for peer in 0..self.members {
            let mut message = self.mailbox.room(HEADER_WORDS + words.len())?;
            message.extend(address(member, peer).iter().chain(words));
            match &self.world {
                Some(world) => world.post(peer, message)?,
                None => self.mailbox.deliver(message),
            }
        }
        for peer in 0..self.members {
            let message = self.mailbox.take(address(peer, member), peer)?;
            if message.len() != HEADER_WORDS + words.len() {
                return Err(error!(Internal, "devices {member} and {peer} are not at the same step"));
            }
            take(peer, &message[HEADER_WORDS..]);
            self.mailbox.recycle(message);
        }
        Ok(())
    }

    /// If a member's work fails, nobody waits for it.
    pub fn attend<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.mailbox.guarding(self.world.is_some(), work)
    }
}
