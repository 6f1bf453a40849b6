//! Carries out one member's exchanges, and counts what it sends.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::mailbox::{HEADER_WORDS, Mailbox, Message, address};
use super::wire::{self, Sparse};
use super::{Sharing, World};
use crate::error::{Result, error};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::passes::split::{Cargo, Courier, Exchange, Label, Parcel, Shipment};
use crate::random::Random;

/// Bytes that go to other members.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub sent: u64,
    pub halo: u64,
    pub gradient: u64,
    pub predicted: f64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.halo += other.halo;
        self.gradient += other.gradient;
        self.predicted += other.predicted;
    }
}

/// What a member keeps from run to run.
#[derive(Default)]
pub struct Satchel {
    /// By exchange and seat.
    residuals: BTreeMap<[u32; 2], Sparse>,
    old_halos: BTreeMap<Label, Message>,
}

/// What the members of a process share during a run.
pub struct Round<'a> {
    pub mailbox: &'a Mailbox,
    pub world: Option<&'a World>,
    pub channel: u32,
    pub sharing: &'a Sharing,
    pub states: &'a BTreeMap<Slot, Matrix>,
    /// In training, the steps before this one.
    pub step: Option<u64>,
}

pub struct Porter<'a> {
    pub round: &'a Round<'a>,
    pub member: usize,
    pub exchanges: &'a [Exchange],
    pub satchel: &'a mut Satchel,
    pub tally: Tally,
}

/// A message of this kind is sent once in so many runs.
pub fn period(cargo: Cargo, sharing: &Sharing) -> u64 {
    if cargo == (Cargo::Halo { is_tolerant: true }) { (sharing.staleness as u64).saturating_add(1) } else { 1 }
}

/// The bytes that a member sends others in a run, on average.
pub fn predicted_bytes(member: usize, exchanges: &[Exchange], sharing: &Sharing) -> f64 {
    let of = |shipment: &Shipment| {
        let parcels = shipment.parcels.iter().filter(|parcel| parcel.peer != member);
        let words: usize = parcels.map(|parcel| wire::words(shipment, parcel.rows.len(), sharing)).sum();
        4.0 * words as f64 / period(shipment.cargo, sharing) as f64
    };
    exchanges.iter().map(|exchange| if let Exchange::Send(shipment) = exchange { of(shipment) } else { 0.0 }).sum()
}

impl Round<'_> {
    fn is_due(&self, cargo: Cargo) -> bool {
        self.step.is_none_or(|step| step.is_multiple_of(period(cargo, self.sharing)))
    }

    fn take(&self, shipment: &Shipment, parcel: &Parcel) -> Result<Message> {
        let message = self.mailbox.take(address(self.channel, parcel.label), parcel.peer)?;
        match wire::words(shipment, parcel.rows.len(), self.sharing) {
            words if words == message.len() => Ok(message),
            words => {
                Err(error!(Internal, "expected {words} words from device {}, found {}", parcel.peer, message.len()))
            }
        }
    }

    /// Waits for the parcels, in their order.
    pub fn unload(&self, shipment: &Shipment, old: &mut BTreeMap<Label, Message>, into: &mut Matrix) -> Result<()> {
        let (cargo, mut counts) = (shipment.cargo, Vec::new());
        match cargo {
            Cargo::Partial(_) => counts.resize(into.rows(), 0),
            Cargo::Gradient => into.padded_mut().fill(0.0),
            _ => {}
        }
        for parcel in &shipment.parcels {
            let kept = old.remove(&parcel.label).filter(|_| !self.is_due(cargo));
            let message = kept.map_or_else(|| self.take(shipment, parcel), Ok)?;
            let payload = &message[HEADER_WORDS..];
            match cargo {
                Cargo::Partial(reduce) => wire::combine(reduce, payload, &mut counts, into),
                Cargo::Gradient => Sparse::add(payload, into),
                _ => wire::decode(wire::precision(cargo, self.sharing), payload, &parcel.rows, into),
            }
            match period(cargo, self.sharing) {
                1 => self.mailbox.recycle(message),
                _ => drop(old.insert(parcel.label, message)),
            }
        }
        Ok(())
    }
}

impl Courier for Porter<'_> {
    fn send(&mut self, exchange: usize, from: &Matrix) -> Result<()> {
        let Exchange::Send(shipment) = &self.exchanges[exchange] else {
            return Err(error!(Internal, "exchange {exchange} sends nothing"));
        };
        let (round, cargo, mut gradient) = (self.round, shipment.cargo, Vec::new());
        round.mailbox.failure().map_or(Ok(()), Err)?;
        for Parcel { peer, label, rows } in shipment.parcels.iter().filter(|_| round.is_due(cargo)) {
            let mut message = round.mailbox.room(wire::words(shipment, rows.len(), round.sharing))?;
            message.extend(address(round.channel, *label));
            if cargo == Cargo::Gradient {
                // Every reader gets the same elements, so that their weights stay the same.
                if gradient.is_empty() {
                    let residual = self.satchel.residuals.entry([label.exchange, label.from]).or_default();
                    residual.encode(from, rows.len(), (1.0, round.sharing.gradient_share), &mut gradient);
                }
                message.extend(&gradient);
            } else {
                let dither = |step| Random::keyed([step, label.exchange.into(), label.from.into(), label.to.into()]);
                wire::encode(wire::precision(cargo, round.sharing), from, rows, round.step.map(dither), &mut message);
                message.extend(shipment.counts.iter().flat_map(|counts| counts.iter()));
            }
            let bytes = if *peer == self.member { 0 } else { 4 * message.len() as u64 };
            self.tally.sent += bytes;
            self.tally.halo += if matches!(cargo, Cargo::Halo { .. }) { bytes } else { 0 };
            self.tally.gradient += if cargo == Cargo::Gradient { bytes } else { 0 };
            match round.world {
                Some(world) => world.post(*peer, message)?,
                None => round.mailbox.deliver(message),
            }
        }
        Ok(())
    }

    fn receive(&mut self, exchange: usize, into: &mut Matrix) -> Result<()> {
        match &self.exchanges[exchange] {
            Exchange::Receive(shipment) => self.round.unload(shipment, &mut self.satchel.old_halos, into),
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
