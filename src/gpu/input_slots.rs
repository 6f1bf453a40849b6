//! The staging buffers of a call's inputs. The device copies one while the host fills the next, and nobody waits.
//!
//! The last copies go with the run's first submission, so a small input needs none of its own. An earlier submission
//! has no dispatch that would count itself, so it copies a serial number to a buffer of receipts, which the host reads
//! with the header.

use std::ops::Range;

use wgpu::CommandEncoder;

use super::Gpu;
use super::handle::Buffer;
use super::header::next_serial;
use super::pack::gather;
use super::pool::with_room;
use super::spill::HostRows;
use crate::error::Result;
use crate::graph::Picks;
use crate::matrix::Matrix;
use crate::plan::{Layout, Plan};

/// Copies are submitted once they add up to this much.
const SLOT_BYTES: u64 = 8 << 20;
/// Follows the rows in a slot.
const SERIAL_BYTES: u64 = 8;

/// A matrix that is to replace the rows of a buffer.
pub struct Input<'a> {
    pub matrix: &'a Matrix,
    pub layout: Layout,
    pub buffer: &'a Buffer,
}

impl Input<'_> {
    fn pieces(&self) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let (rows, height) = (self.layout.rows, (SLOT_BYTES as usize).div_ceil(self.layout.row_bytes()));
        (0..rows).step_by(height).map(move |first| first..rows.min(first + height))
    }

    fn bytes(&self, rows: usize) -> u64 {
        (rows * self.layout.row_bytes()) as u64
    }
}

struct Copy {
    slot: usize,
    to: Buffer,
    offset: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct InputSlots {
    /// For each piece of each input, in order. A slot is mapped, except from being filled until the run's next wait.
    slots: Vec<Buffer>,
    receipts: Option<Buffer>,
    filled: Vec<usize>,
    pending: Vec<Copy>,
    /// The serial numbers that the submitted copies write.
    serials: Vec<u32>,
}

/// What is to be checked after the next wait.
pub struct Receipts(Option<(Buffer, Vec<u32>)>);

impl InputSlots {
    /// Makes room for these inputs. Returns false, and makes none, if they are too large.
    pub fn reserve(&mut self, gpu: &Gpu, inputs: &[Input]) -> Result<bool> {
        let sizes = inputs.iter().flat_map(|input| input.pieces().map(|rows| input.bytes(rows.len())));
        let total: u64 = sizes.clone().sum();
        if total > Plan::CALL_BYTES {
            return Ok(false);
        }
        for (slot, bytes) in sizes.map(|bytes| (bytes + SERIAL_BYTES).next_multiple_of(16)).enumerate() {
            match self.slots.get_mut(slot) {
                Some(held) if held.size() < bytes => *held = gpu.writable(with_room(bytes, SLOT_BYTES + 16))?,
                Some(_) => {}
                None => self.slots.push(gpu.writable(bytes)?),
            }
        }
        if total > SLOT_BYTES && self.receipts.is_none() {
            self.receipts = Some(gpu.readable(4 * Plan::CALL_BYTES / SLOT_BYTES)?);
        }
        Ok(true)
    }

    /// Stages those of the reserved `inputs` whose positions are `wanted`.
    pub fn stage(&mut self, gpu: &Gpu, inputs: &[Input], wanted: impl Fn(usize) -> bool) -> Result<()> {
        let pieces = inputs.iter().enumerate().flat_map(|(at, input)| input.pieces().map(move |rows| (at, rows)));
        let mut serial = 0;
        for (slot, (position, rows)) in pieces.enumerate().filter(|(_, (position, _))| wanted(*position)) {
            if self.pending.iter().map(|copy| copy.bytes).sum::<u64>() >= SLOT_BYTES {
                self.submit_pending(gpu, serial)?;
            }
            let input = &inputs[position];
            let (offset, bytes) = (input.bytes(rows.start), input.bytes(rows.len()));
            serial = next_serial();
            self.filled.push(slot);
            gpu.fill_mapped(&self.slots[slot], bytes + SERIAL_BYTES, |out| {
                let (out, mut tail) = out.split_at(bytes as usize);
                gather(&HostRows::Matrix(input.matrix), &Picks::Run(rows), input.layout, out);
                tail.copy_from_slice(bytemuck::cast_slice(&[serial; 2]));
                Ok(())
            })?;
            gpu.activity().written_bytes += bytes;
            self.pending.push(Copy { slot, to: input.buffer.clone(), offset, bytes });
        }
        Ok(())
    }

    /// `serial` is in the slot that was filled last.
    fn submit_pending(&mut self, gpu: &Gpu, serial: u32) -> Result<()> {
        let (Some(last), Some(receipts)) = (self.pending.last(), &self.receipts) else { return Ok(()) };
        gpu.send(&[], |encoder| {
            self.record_pending(encoder);
            encoder.copy_buffer_to_buffer(
                &self.slots[last.slot],
                last.bytes,
                receipts,
                4 * self.serials.len() as u64,
                4,
            );
            Ok(())
        })?;
        self.serials.push(serial);
        self.submitted();
        Ok(())
    }

    /// Adds the copies that are left to a submission that will be confirmed. [`Self::submitted`] must follow.
    pub fn record_pending(&self, encoder: &mut CommandEncoder) {
        for Copy { slot, to, offset, bytes } in &self.pending {
            encoder.copy_buffer_to_buffer(&self.slots[*slot], 0, to, *offset, *bytes);
        }
    }

    pub fn submitted(&mut self) {
        self.pending.clear();
    }

    pub fn receipts(&self) -> Receipts {
        Receipts(self.receipts.clone().filter(|_| !self.serials.is_empty()).map(|own| (own, self.serials.clone())))
    }

    /// The buffers to map with the submission that is waited for. [`Self::confirming`] must follow.
    pub fn to_map<'a>(&'a self, receipts: &'a Receipts) -> impl Iterator<Item = &'a wgpu::Buffer> {
        self.filled.iter().map(|&slot| &*self.slots[slot]).chain(receipts.0.iter().map(|(buffer, _)| &**buffer))
    }

    pub fn confirming(&mut self) {
        self.submitted();
        self.filled.clear();
        self.serials.clear();
    }

    /// Whether some rows have been staged, and no wait has been asked for since.
    pub fn is_in_use(&self) -> bool {
        !self.filled.is_empty()
    }

    pub fn free(&mut self) {
        let Self { slots, receipts, .. } = std::mem::take(self);
        slots.into_iter().chain(receipts).for_each(Gpu::destroy);
    }

    pub fn bytes(&self) -> u64 {
        self.slots.iter().chain(&self.receipts).map(|buffer| buffer.size()).sum()
    }
}

impl Receipts {
    /// Fails unless every copy has run.
    pub fn read(&self, gpu: &Gpu) -> Result<()> {
        let Some((buffer, serials)) = &self.0 else { return Ok(()) };
        gpu.read_mapped(buffer, |words| {
            words.starts_with(serials).then_some(()).ok_or_else(|| gpu.dropped("the copy of an input did not run"))
        })
    }
}
