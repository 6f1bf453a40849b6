//! What the ranks of a job do together, for the modules that lie below the one that talks to MPI.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, ensure, error};

/// Every rank must make the same calls in the same order.
pub trait Communicator: Sync {
    fn rank(&self) -> usize;
    fn ranks(&self) -> usize;
    /// Sends each rank its entry of `words`, and returns what each rank sent this one.
    fn all_to_all(&self, words: &[&[u32]]) -> Result<Vec<Vec<u32>>>;
}

impl dyn Communicator + '_ {
    /// Sends `words` to the ranks for which `is_receiver` holds, and returns what each rank sent this one.
    pub fn send_to(&self, is_receiver: impl Fn(usize) -> bool, words: &[u32]) -> Result<Vec<Vec<u32>>> {
        self.all_to_all(&Vec::from_iter((0..self.ranks()).map(|rank| if is_receiver(rank) { words } else { &[] })))
    }

    /// Returns the first rank's words.
    pub fn broadcast(&self, words: &[u32]) -> Result<Vec<u32>> {
        Ok(self.send_to(|_| self.rank() == 0, words)?.swap_remove(0))
    }

    pub fn broadcast_bytes(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.broadcast(&to_words(bytes)).map(|words| to_bytes(&words).to_vec())
    }

    /// Returns every rank's value.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: &T) -> Result<Vec<T>> {
        let unreadable = |cause| error!(Input, "the ranks are not doing the same work: {cause}");
        let all = self.send_to(|_| true, &to_words(&serde_json::to_vec(own).map_err(unreadable)?))?;
        all.iter().map(|words| serde_json::from_slice(to_bytes(words)).map_err(unreadable)).collect()
    }

    pub fn sum(&self, count: usize) -> Result<usize> {
        Ok(self.gather(&count)?.into_iter().sum())
    }

    /// Fails on every rank unless all pass the same text.
    pub fn agree(&self, subject: &str, own: &str) -> Result<()> {
        let all = self.gather(&(subject.to_owned(), own.to_owned()))?;
        for (rank, (other_subject, other)) in all.iter().enumerate() {
            let (first_subject, first) = &all[0];
            ensure!(other_subject == first_subject, "rank {rank} is at {other_subject}, and rank 0 at {first_subject}");
            ensure!(other == first, "the ranks disagree on {subject}: rank 0 has {first}, and rank {rank} has {other}");
        }
        Ok(())
    }
}

/// The other ranks, if this process is one of several.
pub type Peers<'a> = Option<&'a dyn Communicator>;

/// Packs bytes into words. The first word says how many bytes of the last are padding.
pub fn to_words(bytes: &[u8]) -> Vec<u32> {
    let mut words = vec![0; 1 + bytes.len().div_ceil(4)];
    words[0] = (bytes.len().next_multiple_of(4) - bytes.len()) as u32;
    bytemuck::cast_slice_mut(&mut words[1..])[..bytes.len()].copy_from_slice(bytes);
    words
}

pub fn to_bytes(words: &[u32]) -> &[u8] {
    let Some((&padding, words)) = words.split_first() else { return &[] };
    &bytemuck::cast_slice(words)[..(4 * words.len()).saturating_sub(padding as usize)]
}
