//! The mapped buffers that all of a run's transfers pass through, and the proof that its submissions ran.
//!
//! For a plan's steps, one buffer for each direction is enough for the host and the device to overlap, since copies are
//! submitted apart from the dispatches: the host packs and unpacks as soon as the copies are done, while the dispatches
//! still run. A call's inputs have no dispatches to overlap with, so they pass through [several](InputSlots).

use std::time::Duration;

use wgpu::{CommandEncoder, WriteOnly};

use super::Gpu;
use super::handle::Buffer;
use super::header::Header;
use super::input_slots::{InputSlots, Receipts};
use super::pool::with_room;
use super::waiting::Sent;
use crate::error::{Result, error};
use crate::plan::{Plan, Staging};

const HEADER_WORDS: usize = Plan::SCRATCH_HEADER as usize / 4;

#[derive(Default)]
pub struct StagingRing {
    /// It is mapped, except from packing until the submission that copies from it has been waited for.
    upload: Option<Buffer>,
    /// Takes the scratch header, and after it the downloads.
    download: Option<Buffer>,
    pub inputs: InputSlots,
    /// The header as it will be once all that was waited for, or is in flight, has run.
    pub header: Header,
    /// The dispatches that have been submitted since then.
    pub unconfirmed: u32,
}

/// A submission whose header has yet to be read.
pub struct InFlight {
    sent: Sent,
    before: Header,
    receipts: Receipts,
    dispatches: u32,
}

/// The ring's buffers, for the commands of one submission.
pub struct StagingBuffers<'a> {
    pub upload: Option<&'a wgpu::Buffer>,
    /// Downloads start at byte [`Plan::SCRATCH_HEADER`].
    pub download: &'a wgpu::Buffer,
}

impl StagingRing {
    /// Makes its buffers this large or larger. One that is outgrown gets room to spare, for the plans that follow.
    pub fn reserve(&mut self, gpu: &Gpu, sizes: Staging) -> Result<()> {
        let grow = |held: &mut Option<Buffer>, bytes: u64, create: fn(&Gpu, u64) -> Result<Buffer>| {
            if bytes > held.as_ref().map_or(0, |held| held.size()) {
                let bytes = held.take().map_or(bytes, |_| with_room(bytes, Plan::call_bytes(&gpu.capabilities)));
                *held = Some(create(gpu, bytes)?);
            }
            Ok(())
        };
        grow(&mut self.upload, sizes.upload, Gpu::writable)
            .and_then(|()| grow(&mut self.download, sizes.download, Gpu::readable))
    }

    pub fn free(&mut self) {
        [self.upload.take(), self.download.take()].into_iter().flatten().for_each(Gpu::destroy);
        self.inputs.free();
    }

    pub fn bytes(&self) -> u64 {
        self.upload.iter().chain(&self.download).map(|buffer| buffer.size()).sum::<u64>() + self.inputs.bytes()
    }

    /// Writes a new header. Finding it again shows that the queue's earlier writes were not dropped.
    pub fn restart(&mut self, gpu: &Gpu, scratch: &wgpu::Buffer) -> Result<()> {
        (self.header, self.unconfirmed) = (Header::fresh(), 0);
        gpu.write(scratch, 0, bytemuck::bytes_of(&self.header))
    }

    /// Lets `fill` write the first `bytes` of the upload buffer.
    pub fn pack(&self, gpu: &Gpu, bytes: u64, fill: impl FnOnce(WriteOnly<[u8]>) -> Result<()>) -> Result<()> {
        let upload = self.upload.as_ref().ok_or_else(|| error!(Internal, "the plan stages no upload"))?;
        gpu.fill_mapped(upload, bytes, fill)
    }

    /// Submits what `record` adds, which has `dispatches`, and then a copy of the header.
    pub fn submit(
        &mut self,
        gpu: &Gpu,
        scratch: &wgpu::Buffer,
        dispatches: u32,
        has_upload: bool,
        record: impl FnOnce(&mut CommandEncoder, StagingBuffers) -> Result<()>,
    ) -> Result<InFlight> {
        let dispatches = dispatches + std::mem::take(&mut self.unconfirmed);
        if dispatches == 0 {
            gpu.write(scratch, Header::STAMP_OFFSET, &self.header.restamp().to_ne_bytes())?;
        }
        let download = self.download.as_deref().ok_or_else(|| error!(Internal, "the plan stages no download"))?;
        let upload = self.upload.as_deref().filter(|_| has_upload);
        let (mut mapped, receipts) = (Vec::from_iter(upload.into_iter().chain([download])), self.inputs.receipts());
        mapped.extend(self.inputs.to_map(&receipts));
        let sent = gpu.send(&mapped, |encoder| {
            self.inputs.record_pending(encoder);
            record(encoder, StagingBuffers { upload, download })?;
            encoder.copy_buffer_to_buffer(scratch, 0, download, 0, Plan::SCRATCH_HEADER);
            Ok(())
        })?;
        self.inputs.confirming();
        let before = self.header;
        self.header = before.after(dispatches);
        Ok(InFlight { sent, before, receipts, dispatches })
    }

    /// Waits for a submission. The result unpacks it.
    pub async fn wait(&self, gpu: &Gpu, in_flight: InFlight, timeout: Duration) -> Result<Arrived> {
        let InFlight { sent, before, receipts, dispatches } = in_flight;
        let download = self.download.clone().ok_or_else(|| error!(Internal, "the plan stages no download"))?;
        sent.wait(gpu, timeout).await.map(|()| Arrived { download, before, receipts, dispatches })
    }
}

/// A submission that has finished, with the download buffer mapped.
pub struct Arrived {
    download: Buffer,
    before: Header,
    receipts: Receipts,
    dispatches: u32,
}

impl Arrived {
    /// Passes the downloaded words to `take`, once the header has confirmed them.
    pub fn unpack(self, gpu: &Gpu, take: impl FnOnce(&[u32]) -> Result<()>) -> Result<()> {
        let received = self.receipts.read(gpu);
        gpu.read_mapped(&self.download, |words| {
            let header: Header = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..HEADER_WORDS]));
            received.and_then(|()| header.confirm(self.before, self.dispatches, gpu))?;
            take(&words[HEADER_WORDS..])
        })
    }
}
