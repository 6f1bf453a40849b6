//! A session's calls that measure, record and fix kernel configurations.

use std::path::Path;
use std::time::Duration;

use super::feedback::Feedback;
use super::{Lowering, Observation, Session, stored};
use crate::device::Device;
use crate::error::Result;
use crate::graph::Graph;
use crate::passes::Topology;
use crate::plan::Lowered;
use crate::runtime::{TuneSettings, workloads};
use crate::tune::{FrozenChoices, Job};

impl Session {
    /// Measures configurations of the model's kernels on this graph for about `budget`, stores the
    /// winners in the device's database, and uses them from then on.
    ///
    /// Several devices are tuned one after the other, each on the whole graph.
    pub fn tune(&mut self, graph: &Graph, budget: Duration) -> Result<()> {
        let Some(group) = self.device.group() else {
            return self.tune_jobs(&self.jobs(graph, "a graph in memory")?, budget);
        };
        let adapters: Vec<_> = group.devices.iter().filter(|device| device.is_adapter()).collect();
        let devices = Vec::from_iter(adapters.into_iter().cloned());
        self.release();
        devices.iter().try_for_each(|device| {
            Self::with_options(&Device::one(device.clone()), &self.model, self.options.clone())?
                .tune(graph, budget / devices.len() as u32)
        })
    }

    /// As [`Self::tune`], on graphs made from the statistics that [`Options::feedback`](crate::Options::feedback)
    /// has recorded.
    pub fn tune_recorded(&mut self, budget: Duration) -> Result<()> {
        self.tune_jobs(&self.feedback.jobs(), budget)
    }

    /// What [`Options::feedback`](crate::Options::feedback) has recorded since the session was last tuned.
    pub fn observations(&self) -> Vec<Observation> {
        self.feedback.observations()
    }

    /// Writes the recorded workloads for `wgnn tune --workloads`. They hold sizes and degrees, and no edges or features.
    pub fn save_workloads(&self, path: impl AsRef<Path>) -> Result<()> {
        self.feedback.save(path.as_ref())
    }

    /// The configurations that the session uses for this graph, for [`Options::frozen`](crate::Options::frozen).
    pub fn freeze(&mut self, graph: &Graph) -> Result<FrozenChoices> {
        self.device.adapter("freezing")?;
        self.select_outputs(&[]);
        // The choices are the adapter's, however small the graph.
        if self.placement.is_some() {
            return Self { placement: None, ..Self::with_options(&self.device, &self.model, self.options.clone())? }
                .freeze(graph);
        }
        Ok(FrozenChoices::of(self.prepare(graph)?.execution.configs()))
    }

    pub(crate) fn jobs(&self, graph: &Graph, label: &str) -> Result<Vec<Job>> {
        let (device, options, graph) = (self.device.local("tuning")?, &self.options, &*self.model.matched(graph)?);
        let graph = &self.with_read_backs(graph)?;
        let program = self.model.program(graph)?.0;
        let bound =
            Lowering::new(&self.device, options).lower(&program, &Topology::new(&stored(graph, &program, options)?))?;
        let parts = workloads(&Lowered::new(bound, options.runtime.precision), device, &options.runtime)?;
        Ok(parts.iter().flat_map(|lowered| Job::all_of(lowered, label)).collect())
    }

    fn tune_jobs(&mut self, jobs: &[Job], budget: Duration) -> Result<()> {
        // The CPU has no configurations, and an app should not need to know which device `auto` gave it.
        if self.device.has_adapter() {
            self.device.local("tuning")?.tune(jobs, &TuneSettings::within(budget), &mut |_| ())?;
            self.release();
            (self.selection, self.feedback) = (None, Feedback::default());
        }
        Ok(())
    }
}
