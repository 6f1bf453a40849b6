//! Submits a long run in pieces, so that an interrupt can end it. A submission itself cannot be stopped.

use std::ops::Range;

use super::Runner;
use crate::error::Result;
use crate::plan::Dispatch;
use crate::process::interrupt;

/// A run that is expected to take less is one submission.
const LONG_RUN_MS: f64 = 200.0;
/// A piece ends with the dispatch that takes it to this many workgroups.
const PIECE_GROUPS: u64 = 1024;

pub fn workgroups(dispatches: &[Dispatch]) -> u64 {
    dispatches.iter().map(|dispatch| dispatch.groups as u64).sum()
}

impl Runner {
    /// If the call can be interrupted and the run may be long, runs the dispatches from `first` on, piece by piece.
    /// Returns those that are left to submit.
    pub(super) async fn run_in_pieces(&mut self, first: usize) -> Result<Range<usize>> {
        let (mut start, all) = (first, self.steps.len());
        let is_short = |rate: f64| rate * (workgroups(&self.plan.dispatches) as f64) < LONG_RUN_MS;
        if !interrupt::is_possible() || self.ms_per_group.is_some_and(is_short) {
            return Ok(first..all);
        }
        let mut groups = 0;
        for last in first..all {
            groups += workgroups(&self.plan.dispatches[last..=last]);
            if groups >= PIECE_GROUPS {
                interrupt::check()?;
                let steps = &self.steps[start..=last];
                let sent = self.gpu.send(&[], |encoder| {
                    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
                    steps.iter().for_each(|step| step.dispatch(&mut pass));
                })?;
                // The piece runs whether or not it is waited for, and the next read of the header confirms it.
                self.header = self.header.after(steps.len() as u32);
                sent.wait(&self.gpu, self.timeout).await?;
                (start, groups) = (last + 1, 0);
            }
        }
        Ok(start..all)
    }
}
