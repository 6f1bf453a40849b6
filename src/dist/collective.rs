//! All-reduce: every rank gets the sum of all ranks' tensors.
//!
//! It is a reduce-scatter and then an all-gather. Each tensor is cut into a chunk for each rank. A rank sends every other
//! that one's chunks, adds up its own in the order of the ranks, and sends the sums to all. So a rank sends less than
//! twice its tensors, however many ranks there are, and all get the same bits.

use std::collections::BTreeMap;
use std::ops::Range;

use super::mailbox::HEADER_WORDS;
use super::wire::{self, Residual, gradient_words};
use super::{Channel, SentBytes};
use crate::error::{Result, error};
use crate::matrix::Matrix;
use crate::passes::split::{Label, Transport};

/// One rank's end of an all-reduce.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub channel: &'a Channel,
    pub rank: usize,
    pub ranks: usize,
    /// Sets its packets apart from the channel's others.
    pub exchange: u32,
    /// The share of each chunk's elements that is sent.
    pub share: f64,
}

/// What earlier calls left unsent, by the tensor and the chunk. The sums come after a rank's last chunk.
#[derive(Default)]
pub struct Residuals(BTreeMap<(usize, usize), Residual>);

fn chunk(elements: usize, rank: usize, ranks: usize) -> Range<usize> {
    elements * rank / ranks..elements * (rank + 1) / ranks
}

/// The words of a packet with `owner`'s chunks of tensors that have these sizes.
pub fn packet_words(sizes: impl Iterator<Item = usize>, owner: usize, ranks: usize, share: f64) -> usize {
    HEADER_WORDS + sizes.map(|size| gradient_words(chunk(size, owner, ranks).len(), share)).sum::<usize>()
}

impl Collective<'_> {
    fn label(&self, from: usize, to: usize) -> Label {
        Label { exchange: self.exchange, from: from as u32, to: to as u32 }
    }

    fn words(&self, tensors: &[Vec<f32>], owner: usize) -> usize {
        packet_words(tensors.iter().map(Vec::len), owner, self.ranks, self.share)
    }

    /// Replaces the tensors by their sums over all ranks.
    pub fn all_reduce(&self, tensors: &mut [Vec<f32>], residuals: &mut Residuals) -> Result<SentBytes> {
        let others = (0..self.ranks).filter(|&peer| peer != self.rank);
        let predicted =
            others.map(|peer| 4 * (self.words(tensors, peer) + self.words(tensors, self.rank))).sum::<usize>();
        let sent = self.scatter(tensors, residuals)? + self.gather(tensors, residuals)?;
        Ok(SentBytes { sent, gradient: sent, halo: 0, predicted: predicted as f64 })
    }

    /// Sends each rank its chunks, without waiting. Returns the bytes that went to others.
    pub(super) fn scatter(&self, tensors: &[Vec<f32>], Residuals(residuals): &mut Residuals) -> Result<u64> {
        let mut sent = 0;
        for peer in 0..self.ranks {
            let mut packet = self.channel.packet(self.label(self.rank, peer), self.words(tensors, peer))?;
            for (at, tensor) in tensors.iter().enumerate() {
                residuals.entry((at, peer)).or_default().encode(
                    &tensor[chunk(tensor.len(), peer, self.ranks)],
                    self.share,
                    &mut packet,
                );
            }
            sent += if peer == self.rank { 0 } else { 4 * packet.len() as u64 };
            self.channel.post(peer, packet)?;
        }
        Ok(sent)
    }

    /// Ends what every rank has begun with [`Self::scatter`], and overwrites the tensors with the sums.
    pub(super) fn gather(&self, tensors: &mut [Vec<f32>], Residuals(residuals): &mut Residuals) -> Result<u64> {
        tensors.iter_mut().for_each(|tensor| tensor.fill(0.0));
        (0..self.ranks).try_for_each(|peer| self.add_packet(peer, self.rank, tensors))?;
        let mut sums = Vec::new();
        for (at, tensor) in tensors.iter_mut().enumerate() {
            let own = chunk(tensor.len(), self.rank, self.ranks);
            residuals.entry((at, self.ranks)).or_default().encode(&tensor[own.clone()], self.share, &mut sums);
            // This rank too takes its sums from the packet, so that all have the same.
            tensor[own].fill(0.0);
        }
        for peer in 0..self.ranks {
            let mut packet = self.channel.packet(self.label(self.rank, peer), HEADER_WORDS + sums.len())?;
            packet.extend(&sums);
            self.channel.post(peer, packet)?;
        }
        (0..self.ranks).try_for_each(|peer| self.add_packet(peer, peer, tensors))?;
        Ok((4 * (HEADER_WORDS + sums.len()) * (self.ranks - 1)) as u64)
    }

    /// Waits for the next packet from `peer`, and adds it to `owner`'s chunks.
    fn add_packet(&self, peer: usize, owner: usize, tensors: &mut [Vec<f32>]) -> Result<()> {
        let packet = self.channel.take(self.label(peer, self.rank), peer, self.words(tensors, owner))?;
        let mut rest = &packet[HEADER_WORDS..];
        for tensor in tensors {
            let own = chunk(tensor.len(), owner, self.ranks);
            let payload = rest.split_off(..gradient_words(own.len(), self.share)).unwrap_or_default();
            wire::add_gradient(payload, &mut tensor[own]);
        }
        self.channel.recycle(packet);
        Ok(())
    }
}

/// The transport of a data-parallel step, whose program sends all its gradients and then receives their sums.
#[derive(Default)]
pub struct AllReduce {
    gradients: Vec<Vec<f32>>,
    is_reduced: bool,
    residuals: Residuals,
    pub sent: SentBytes,
}

impl AllReduce {
    /// Returns the transport for one step. This rank's gradients count `weight` times.
    pub fn step<'a>(&'a mut self, collective: Collective<'a>, weight: f32) -> impl Transport + 'a {
        self.gradients.clear();
        self.is_reduced = false;
        AllReduceStep { state: self, collective, weight }
    }
}

struct AllReduceStep<'a> {
    state: &'a mut AllReduce,
    collective: Collective<'a>,
    weight: f32,
}

impl Transport for AllReduceStep<'_> {
    fn send(&mut self, exchange: usize, from: &Matrix) -> Result<()> {
        if self.state.is_reduced || exchange != self.state.gradients.len() {
            return Err(error!(Internal, "gradient {exchange} is sent out of turn"));
        }
        self.state.gradients.push(wire::elements(from, from.rows()).map(|value| self.weight * value).collect());
        Ok(())
    }

    fn receive(&mut self, exchange: usize, into: &mut Matrix) -> Result<()> {
        let AllReduce { gradients, is_reduced, residuals, sent } = &mut *self.state;
        if !std::mem::replace(is_reduced, true) {
            *sent += self.collective.all_reduce(gradients, residuals)?;
        }
        let sum = gradients.get(exchange).ok_or_else(|| error!(Internal, "gradient {exchange} was not sent"))?;
        wire::set_elements(into, sum);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dist::DeviceGroup;
    use crate::runtime::{Backend, LocalDevice};

    /// Returns each rank's sums and the bytes that it sent, after `steps` calls of which only the first has gradients.
    fn reduced(ranks: usize, share: f64, steps: usize) -> Vec<(Vec<Vec<f32>>, u64)> {
        let group = DeviceGroup::new(vec![LocalDevice::new(Backend::Cpu); ranks], None).unwrap();
        let channel = &Channel::new(&group);
        let work = |rank| {
            let (collective, mut residuals) =
                (Collective { channel, rank, ranks, exchange: 0, share }, Residuals::default());
            let (mut totals, mut sent) = ([1000, 3].map(|size| vec![0.0; size]).to_vec(), 0);
            for step in 0..steps {
                let gradient =
                    |size| (0..size).map(|at| if step == 0 { (at * (rank + 1)) as f32 } else { 0.0 }).collect();
                let mut tensors = [1000, 3].map(gradient);
                let bytes = collective.all_reduce(&mut tensors, &mut residuals)?;
                assert_eq!(bytes.sent as f64, bytes.predicted);
                sent = bytes.sent;
                totals.iter_mut().flatten().zip(tensors.iter().flatten()).for_each(|(total, sum)| *total += sum);
            }
            Ok((totals, sent))
        };
        group.each((0..ranks).map(|rank| (rank, rank)).collect(), work).into_iter().map(Result::unwrap).collect()
    }

    fn sums(ranks: usize) -> Vec<Vec<f32>> {
        [1000, 3].map(|size| (0..size).map(|at| (at * ranks * (ranks + 1) / 2) as f32).collect()).to_vec()
    }

    #[test]
    fn a_rank_sends_about_twice_its_tensors_however_many_ranks_there_are() {
        for ranks in [2, 3, 8, 16] {
            for (tensors, sent) in reduced(ranks, 1.0, 1) {
                assert_eq!(tensors, sums(ranks));
                assert!(sent <= (2 * 4 * (1003 + ranks * (HEADER_WORDS + 1))) as u64, "{sent} bytes among {ranks}");
            }
        }
    }

    #[test]
    fn what_a_share_leaves_out_arrives_in_later_steps() {
        for (tensors, sent) in reduced(4, 0.1, 24) {
            assert_eq!(tensors, sums(4));
            assert!(sent < 2 * 4 * 1003 / 4, "{sent}");
        }
    }
}
