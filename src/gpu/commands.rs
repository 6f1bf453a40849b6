//! Encodes some of a plan's steps as the commands of one submission.

use std::ops::Range;

use wgpu::CommandEncoder;

use super::binding::{BoundDispatch, Buffers};
use super::ring::StagingBuffers;
use super::stopwatch::Stopwatch;
use crate::error::{Result, error};
use crate::plan::{Download, Plan, Step, Upload};

/// They are encoded in the order of these fields. At most one of the two downloads has pieces.
pub struct Commands<'a> {
    /// Of the segment before, whose buffers the upload may overwrite.
    pub earlier_download: &'a [Download],
    pub upload: &'a [Upload],
    pub work: &'a [Step],
    /// The numbers of the dispatches to take from `work`. A copy goes with the dispatch that follows it.
    pub window: Range<usize>,
    pub download: &'a [Download],
}

impl Default for Commands<'_> {
    fn default() -> Self {
        Self { earlier_download: &[], upload: &[], work: &[], window: 0..usize::MAX, download: &[] }
    }
}

impl Commands<'_> {
    pub fn is_empty(&self) -> bool {
        self.earlier_download.len() + self.upload.len() + self.work.len() + self.download.len() == 0
    }

    fn ranges(&self) -> impl Iterator<Item = &Range<usize>> {
        self.work.iter().filter_map(|step| if let Step::Dispatch(range) = step { Some(range) } else { None })
    }

    fn within_window(&self, range: &Range<usize>) -> Range<usize> {
        range.start.max(self.window.start)..range.end.min(self.window.end)
    }

    pub fn dispatches(&self) -> u32 {
        self.ranges().map(|range| self.within_window(range).len() as u32).sum()
    }
}

pub struct Encoder<'a> {
    pub plan: &'a Plan,
    pub buffers: &'a Buffers,
    pub bound: &'a [BoundDispatch],
    /// The number of the first of those.
    pub first_bound: usize,
    /// With the number of passes that it has timed.
    pub stopwatch: Option<(&'a Stopwatch, &'a mut usize)>,
}

impl Encoder<'_> {
    pub fn all(&mut self, commands: &Commands, encoder: &mut CommandEncoder, staging: StagingBuffers) -> Result<()> {
        self.download(commands.earlier_download, encoder, staging.download)?;
        let mut staged = 0;
        for (&Upload { to, .. }, upload) in commands.upload.iter().zip(staging.upload.into_iter().cycle()) {
            let (buffer, offset) = self.buffers.locate(self.plan, to)?;
            encoder.copy_buffer_to_buffer(upload, staged, buffer, offset, to.bytes);
            staged += to.bytes;
        }
        self.work(commands, encoder)?;
        self.download(commands.download, encoder, staging.download)
    }

    fn download(&self, pieces: &[Download], encoder: &mut CommandEncoder, staging: &wgpu::Buffer) -> Result<()> {
        let mut staged = Plan::SCRATCH_HEADER;
        for &Download { from, .. } in pieces {
            let (buffer, offset) = self.buffers.locate(self.plan, from)?;
            encoder.copy_buffer_to_buffer(buffer, offset, staging, staged, from.bytes);
            staged += from.bytes;
        }
        Ok(())
    }

    pub fn work(&mut self, commands: &Commands, encoder: &mut CommandEncoder) -> Result<()> {
        let mut next_dispatch = commands.ranges().next().map_or(0, |range| range.start);
        for step in commands.work {
            match step {
                Step::Dispatch(range) => {
                    self.pass(commands.within_window(range), encoder);
                    next_dispatch = range.end;
                }
                Step::Copy { from, to } if commands.window.contains(&next_dispatch) => {
                    let (source, destination) =
                        (self.buffers.locate(self.plan, *from)?, self.buffers.locate(self.plan, *to)?);
                    encoder.copy_buffer_to_buffer(source.0, source.1, destination.0, destination.1, from.bytes);
                }
                Step::Copy { .. } => {}
                _ => return Err(error!(Internal, "only a recording can take the step {step:?}")),
            }
        }
        Ok(())
    }

    fn pass(&mut self, dispatches: Range<usize>, encoder: &mut CommandEncoder) {
        if dispatches.is_empty() {
            return;
        }
        let timestamp_writes = self.stopwatch.as_mut().map(|(stopwatch, passes)| {
            **passes += 1;
            stopwatch.around(**passes - 1)
        });
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        dispatches.for_each(|number| self.bound[number - self.first_bound].dispatch(&mut pass));
    }
}
