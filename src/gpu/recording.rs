//! Records a plan into an application's encoder, and learns afterwards how it went.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use wgpu::BufferUsages;

use super::binding::{ApplicationBuffer, BoundDispatch};
use super::buffers::take_mapped;
use super::handle::Buffer;
use super::header::Header;
use super::pool::Pool;
use super::{DeviceBuffer, Fault, Gpu, Interpreter, locked};
use crate::error::{Place, Result, ensure, error};
use crate::plan::{IoCopy, Layout, Plan};

/// Rows of `f32` in a buffer with the usage `STORAGE`. The graph says how many there are.
#[derive(Clone, Copy, Debug)]
pub struct Rows<'a> {
    buffer: &'a wgpu::Buffer,
    pub(crate) width: usize,
    offset: u64,
    stride: u64,
}

impl<'a> Rows<'a> {
    /// Rows of `width` columns, one after the other from the buffer's start.
    pub fn new(buffer: &'a wgpu::Buffer, width: usize) -> Self {
        Self { buffer, width, offset: 0, stride: (width as u64).saturating_mul(4) }
    }

    /// The byte at which the first row starts, which is a multiple of 4.
    pub fn offset(self, bytes: u64) -> Self {
        Self { offset: bytes, ..self }
    }

    /// The bytes from one row's start to the next one's, as in a vertex buffer. What lies between is left alone.
    pub fn stride(self, bytes: u64) -> Self {
        Self { stride: bytes, ..self }
    }

    pub(crate) fn of(buffer: &'a DeviceBuffer, layout: Layout) -> Self {
        Self::new(&buffer.handle, layout.width).stride(layout.row_bytes() as u64)
    }

    /// The part of the buffer that holds a copy's rows, once it is sure to.
    fn checked(self, gpu: &Gpu, copy: &IoCopy) -> Result<ApplicationBuffer<'a>> {
        let (Self { buffer, width, offset, stride }, layout) = (self, copy.part.layout);
        ensure!(width == layout.width, "expected {} columns, found {width}", layout.width);
        ensure!(buffer.usage().contains(BufferUsages::STORAGE), "expected a buffer with the usage STORAGE");
        ensure!(offset % 4 == 0, "expected an offset that is a multiple of 4, found {offset}");
        let row = 4 * width as u64;
        ensure!(stride % 4 == 0 && stride >= row, "expected a stride of {row} or more, in steps of 4, found {stride}");
        let span =
            (layout.rows as u64).checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(row));
        let (end, size) = (offset.saturating_add(span), buffer.size());
        ensure!(end <= size, "expected a buffer of {end} bytes, for {} rows, found one of {size}", layout.rows);
        let start = offset - offset % u64::from(gpu.device.limits().min_storage_buffer_offset_alignment);
        gpu.capabilities.check_binding(end - start, "it")?;
        Ok(ApplicationBuffer {
            name: copy.application_binding(),
            binding: wgpu::BufferBinding { buffer, offset: start, size: wgpu::BufferSize::new(end - start) },
            params: [("outer_first", (offset - start) as u32 / 4), ("outer_stride", (stride / 4) as u32)],
        })
    }
}

/// What one recording needs to itself, since others may go into the same submission.
struct Ticket {
    /// Takes the scratch header as it was before the work, and after it.
    status: Buffer,
    /// What it held after the last recording, and still holds if this one is dropped.
    stale: Header,
    params: Pool,
}

/// The tickets that no recording holds.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<Vec<Ticket>>>);

/// How a recording went, once that is known.
#[derive(Default)]
pub struct Verdict {
    outcome: OnceLock<Result<()>>,
    is_heard: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Verdict {
    /// Returns whether this is the first outcome.
    fn give(&self, outcome: Result<()>) -> bool {
        let is_first = self.outcome.set(outcome).is_ok();
        locked(&self.waker).take().into_iter().for_each(Waker::wake);
        is_first
    }

    /// For a browser, which delivers the outcome without being polled.
    pub fn poll(&self, context: &Context) -> Poll<Result<()>> {
        *locked(&self.waker) = Some(context.waker().clone());
        self.hear().map_or(Poll::Pending, Poll::Ready)
    }

    /// Waits for the outcome of work that has been submitted.
    pub fn wait(&self, gpu: &Gpu, timeout: Duration) -> Result<()> {
        let outcome = || self.hear().or_else(|| gpu.check(None).err().map(Err));
        if let Some(outcome) = outcome() {
            return outcome;
        }
        gpu.drain(timeout)?;
        // Another thread's poll may be the one that is delivering it.
        for _ in 0..if cfg!(target_family = "wasm") { 0 } else { 1000 } {
            match outcome() {
                Some(outcome) => return outcome,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Err(error!(Input, "the work has no outcome yet; submit its encoder before waiting for it"))
    }

    pub fn hear(&self) -> Option<Result<()>> {
        self.outcome.get().inspect(|_| self.is_heard.store(true, Ordering::Relaxed)).cloned()
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        if let (Some(Err(cause)), false) = (self.outcome.get(), *self.is_heard.get_mut()) {
            log::warn!("a recorded run failed, and its receipt was not read: {cause}");
        }
    }
}

/// A recording until the device has finished it, or its encoder is dropped.
struct Flight {
    /// Weak, since the device holds this until it is polled.
    gpu: std::sync::Weak<Gpu>,
    ticket: Option<Ticket>,
    tickets: Tickets,
    verdict: Arc<Verdict>,
    loaded: Header,
    dispatches: u32,
    known_drops: u32,
    _lease: Arc<()>,
}

impl Flight {
    fn land(mut self, mapped: Result<(), wgpu::BufferAsyncError>) {
        let (Some(gpu), Some(mut ticket)) = (self.gpu.upgrade(), self.ticket.take()) else { return };
        let read = |words: &[u32]| bytemuck::pod_read_unaligned::<[Header; 2]>(bytemuck::cast_slice(words));
        let outcome = gpu.guard(|| {
            mapped.map_err(|cause| error!(Device, "cannot read from {}: {cause}", gpu.adapter))?;
            take_mapped(&ticket.status, read)
        });
        let outcome = outcome.and_then(|[before, after]| {
            let is_new = std::mem::replace(&mut ticket.stale, after) != after && after.is_of_same_plan(self.loaded);
            self.ticket = Some(ticket);
            after.confirm(if is_new { before } else { after }, self.dispatches, &gpu)?;
            gpu.expect_drops(self.known_drops)
        });
        self.verdict.give(outcome);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        locked(&self.tickets.0).extend(self.ticket.take());
        let never_ran = error!(Input, "the encoder was dropped without being submitted");
        if self.verdict.give(Err(never_ran)) {
            // The application meant that, so it is nothing to warn of.
            self.verdict.is_heard.store(true, Ordering::Relaxed);
        }
    }
}

impl Interpreter {
    /// Whether a recording may still run, so that the buffers must not be given to another plan.
    pub fn is_in_flight(&self) -> bool {
        Arc::strong_count(&self.lease) > 1
    }

    /// Records the plan into an encoder of its own, submits that, and waits.
    pub fn run_recorded(&self, inputs: &[(&str, Rows)], outputs: &[(&str, Rows)], tickets: &Tickets) -> Result<()> {
        let mut verdict = None;
        self.gpu.send(&[], |encoder| self.record(encoder, inputs, outputs, tickets).map(|own| verdict = Some(own)))?;
        verdict.map_or(Ok(()), |verdict| verdict.wait(&self.gpu, self.timeout))
    }

    /// The inputs are in the order of the arguments, with their names. On an error the encoder is as it was.
    pub fn record(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        inputs: &[(&str, Rows)],
        outputs: &[(&str, Rows)],
        tickets: &Tickets,
    ) -> Result<Arc<Verdict>> {
        let (gpu, header_bytes) = (&self.gpu, Plan::SCRATCH_HEADER);
        let outer = |copy: &IoCopy| {
            let (role, given) = if copy.is_input { ("input", inputs) } else { ("output", outputs) };
            let (name, rows) = given[copy.position];
            rows.checked(gpu, copy).at(format_args!("the {role} `{name}`"))
        };
        let outers: Vec<_> = self.plan.io_copies().map(outer).collect::<Result<_>>()?;

        let spare = locked(&tickets.0).pop();
        let fresh = || {
            gpu.readable(2 * header_bytes).map(|status| Ticket {
                status,
                stale: Header::default(),
                params: Pool::default(),
            })
        };
        let mut ticket = spare.map_or_else(fresh, Ok)?;
        let (mut inward, mut outward) = (Vec::new(), Vec::new());
        for ((copy, outer), params) in
            self.plan.io_copies().zip(outers).zip(ticket.params.params(gpu, self.plan.io_copies().count())?)
        {
            if copy.dispatch.groups > 0 {
                let step =
                    BoundDispatch::with_params(gpu, &self.plan, &self.buffers, &copy.dispatch, params, Some(&outer))?;
                if copy.is_input { &mut inward } else { &mut outward }.push(step);
            }
        }
        let steps = inward.iter().chain(&self.bound).chain(&outward);
        let (verdict, status, scratch) =
            (Arc::<Verdict>::default(), ticket.status.clone(), &self.buffers.get(Plan::SCRATCH)?.handle);
        // A plan with no work has nothing to confirm, and would look like one that was dropped.
        if steps.clone().next().is_none() {
            locked(&tickets.0).push(ticket);
            verdict.give(Ok(()));
            return Ok(verdict);
        }
        let flight = Flight {
            gpu: Arc::downgrade(gpu),
            ticket: Some(ticket),
            tickets: tickets.clone(),
            verdict: verdict.clone(),
            loaded: self.ring.header,
            dispatches: steps.clone().count() as u32,
            known_drops: self.known_drops,
            _lease: self.lease.clone(),
        };
        gpu.guard(|| {
            // The mapping waits for the submission, whatever is recorded after it.
            encoder.map_buffer_on_submit(&status, wgpu::MapMode::Read, .., move |mapped| flight.land(mapped));
            if gpu.strikes(Fault::DroppedWork) {
                return Ok(());
            }
            encoder.clear_buffer(scratch, Header::FAULT_OFFSET, Some(4));
            encoder.copy_buffer_to_buffer(scratch, 0, &status, 0, header_bytes);
            let descriptor = wgpu::ComputePassDescriptor { label: Some("wgnn"), timestamp_writes: None };
            let mut pass = encoder.begin_compute_pass(&descriptor);
            steps.for_each(|step| step.dispatch(&mut pass));
            drop(pass);
            encoder.copy_buffer_to_buffer(scratch, 0, &status, header_bytes, header_bytes);
            Ok(())
        })?;
        // The application's own submission will take them along.
        *locked(&gpu.unsent_bytes) = 0;
        #[cfg(target_family = "wasm")]
        gpu.deferred.forget();
        Ok(verdict)
    }
}
