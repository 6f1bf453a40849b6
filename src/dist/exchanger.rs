//! Carries out the exchanges of one rank's share, and counts what it sends.

use std::collections::BTreeMap;

use super::collective::{Residuals, packet_words};
use super::mailbox::{HEADER_WORDS, Packet};
use super::wire::{self, Residual};
use super::{Channel, Collective, SentBytes, Sharing};
use crate::error::{Result, error};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::passes::split::{Exchange, Label, Message, MessageKind, MessageSet, Transport};
use crate::random::Random;

const ALL_REDUCE: MessageKind = MessageKind::Gradient { is_all_reduce: true };

/// What a rank keeps from one training step to the next.
#[derive(Default)]
pub struct CommState {
    /// By exchange and shard.
    residuals: BTreeMap<(u32, u32), Residual>,
    /// By exchange.
    all_reduce: BTreeMap<u32, Residuals>,
    old_halos: BTreeMap<Label, Packet>,
}

/// What the ranks of a process share during a run.
pub struct Round<'a> {
    pub channel: &'a Channel,
    pub sharing: &'a Sharing,
    pub states: &'a BTreeMap<Slot, Matrix>,
    /// Training steps completed; `None` for inference.
    pub step: Option<u64>,
}

pub struct Exchanger<'a> {
    pub round: &'a Round<'a>,
    pub rank: usize,
    pub exchanges: &'a [Exchange],
    pub state: &'a mut CommState,
    pub sent: SentBytes,
}

/// Returns the number of runs from one message of this kind to the next.
pub fn period(kind: MessageKind, sharing: &Sharing) -> u64 {
    if kind == (MessageKind::Halo { is_tolerant: true }) { (sharing.staleness as u64).saturating_add(1) } else { 1 }
}

/// The bytes that pass between `rank` and a message's peer in one direction, on average over runs.
pub fn message_bytes(set: &MessageSet, message: &Message, rank: usize, sharing: &Sharing) -> f64 {
    let elements = || std::iter::once(message.rows.len() * set.width);
    let chunk_of = |owner| packet_words(elements(), owner, set.messages.len(), sharing.gradient_share);
    let words = if set.kind == ALL_REDUCE {
        chunk_of(rank) + chunk_of(message.peer)
    } else {
        wire::words(set, message.rows.len(), sharing)
    };
    4.0 * words as f64 / period(set.kind, sharing) as f64
}

/// The bytes that a rank sends others in a run, on average.
pub fn predicted_bytes(rank: usize, exchanges: &[Exchange], sharing: &Sharing) -> f64 {
    let sets =
        exchanges.iter().filter_map(|exchange| if let Exchange::Send(set) = exchange { Some(set) } else { None });
    let messages = sets.flat_map(|set| set.messages.iter().map(move |message| (set, message)));
    messages
        .filter(|(_, message)| message.peer != rank)
        .map(|(set, message)| message_bytes(set, message, rank, sharing))
        .sum()
}

impl<'a> Round<'a> {
    fn is_due(&self, kind: MessageKind) -> bool {
        self.step.is_none_or(|step| step.is_multiple_of(period(kind, self.sharing)))
    }

    fn collective(&self, rank: usize, set: &MessageSet) -> Collective<'a> {
        let (ranks, exchange) = (set.messages.len(), set.messages[0].label.exchange);
        Collective { channel: self.channel, rank, ranks, exchange, share: self.sharing.gradient_share }
    }

    /// Waits for the messages, and writes or combines them in their order.
    pub fn collect(&self, set: &MessageSet, old_halos: &mut BTreeMap<Label, Packet>, into: &mut Matrix) -> Result<()> {
        let (kind, mut counts, mut sums) = (set.kind, Vec::new(), Vec::new());
        match kind {
            MessageKind::Partial(_) => counts.resize(into.rows(), 0),
            MessageKind::Gradient { .. } => sums.resize(into.rows() * into.width(), 0.0),
            MessageKind::Rows | MessageKind::Halo { .. } | MessageKind::Output => {}
        }
        for Message { peer, label, rows } in &set.messages {
            let old = old_halos.remove(label).filter(|_| !self.is_due(kind));
            let packet =
                old.map_or_else(|| self.channel.take(*label, *peer, wire::words(set, rows.len(), self.sharing)), Ok)?;
            let payload = &packet[HEADER_WORDS..];
            match kind {
                MessageKind::Partial(reduce) => wire::combine(reduce, payload, &mut counts, into),
                MessageKind::Gradient { .. } => wire::add_gradient(payload, &mut sums),
                _ => wire::decode(wire::precision(kind, self.sharing), payload, rows, into),
            }
            match period(kind, self.sharing) {
                1 => self.channel.recycle(packet),
                _ => drop(old_halos.insert(*label, packet)),
            }
        }
        wire::set_elements(into, &sums);
        Ok(())
    }
}

impl Exchanger<'_> {
    fn count(&mut self, kind: MessageKind, bytes: u64) {
        self.sent.sent += bytes;
        self.sent.halo += if matches!(kind, MessageKind::Halo { .. }) { bytes } else { 0 };
        self.sent.gradient += if matches!(kind, MessageKind::Gradient { .. }) { bytes } else { 0 };
    }
}

impl Transport for Exchanger<'_> {
    fn send(&mut self, exchange: usize, from: &Matrix) -> Result<()> {
        let Exchange::Send(set) = &self.exchanges[exchange] else {
            return Err(error!(Internal, "exchange {exchange} sends nothing"));
        };
        let (round, kind, mut gradient) = (self.round, set.kind, Vec::new());
        round.channel.failure().map_or(Ok(()), Err)?;
        if let (MessageKind::Gradient { is_all_reduce }, Some(Message { label, rows, .. })) =
            (kind, set.messages.first())
        {
            let elements = Vec::from_iter(wire::elements(from, rows.len()));
            if is_all_reduce {
                let residuals = self.state.all_reduce.entry(label.exchange).or_default();
                return round
                    .collective(self.rank, set)
                    .scatter(&[elements], residuals)
                    .map(|bytes| self.count(kind, bytes));
            }
            // Every reader gets the same elements, so that their weights stay the same.
            let residual = self.state.residuals.entry((label.exchange, label.from)).or_default();
            residual.encode(&elements, round.sharing.gradient_share, &mut gradient);
        }
        for Message { peer, label, rows } in set.messages.iter().filter(|_| round.is_due(kind)) {
            let mut packet = round.channel.packet(*label, wire::words(set, rows.len(), round.sharing))?;
            if let MessageKind::Gradient { .. } = kind {
                packet.extend(&gradient);
            } else {
                let dither = |step| Random::keyed([step, label.exchange.into(), label.from.into(), label.to.into()]);
                wire::encode(wire::precision(kind, round.sharing), from, rows, round.step.map(dither), &mut packet);
                packet.extend(set.counts.iter().flat_map(|counts| counts.iter()));
            }
            self.count(kind, if *peer == self.rank { 0 } else { 4 * packet.len() as u64 });
            round.channel.post(*peer, packet)?;
        }
        Ok(())
    }

    fn receive(&mut self, exchange: usize, into: &mut Matrix) -> Result<()> {
        match &self.exchanges[exchange] {
            Exchange::Receive(set) if set.kind == ALL_REDUCE => {
                let (collective, mut sums) =
                    (self.round.collective(self.rank, set), [vec![0.0; into.rows() * into.width()]]);
                let bytes =
                    collective.gather(&mut sums, self.state.all_reduce.entry(collective.exchange).or_default())?;
                wire::set_elements(into, &sums[0]);
                self.count(set.kind, bytes);
                Ok(())
            }
            Exchange::Receive(set) => self.round.collect(set, &mut self.state.old_halos, into),
            Exchange::State(slot) => {
                let shape = |matrix: &Matrix| (matrix.rows(), matrix.width());
                let state = self.round.states.get(slot).filter(|state| shape(state) == shape(into));
                let state = state.ok_or_else(|| error!(Internal, "{slot:?} has no value of its shape"))?;
                (0..state.rows()).for_each(|row| into.row_mut(row).copy_from_slice(state.row(row)));
                Ok(())
            }
            Exchange::Send(_) => Err(error!(Internal, "exchange {exchange} brings nothing")),
        }
    }
}
