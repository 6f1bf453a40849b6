//! Machines that are described and not at hand, for which runs are predicted.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::group::quick_owners;
use super::profile::{ClusterProfile, Link, Profile};
use super::strategies::Partitioner;
use super::{Forecast, Job, Sharing};
use crate::error::{Place, Result, ensure};
use crate::gpu::Bus;
use crate::graph::{Graph, Words};
use crate::io::read;
use crate::json::read_versioned;
use crate::tune::Calibration;

const FORMAT: u64 = 1;
const MOST_DEVICES: usize = 1024;
/// Of a host's memory, and of a submission to an adapter, which a description does not give.
const COPY_GBS: f64 = 10.0;
const SUBMISSION_MS: f64 = 0.05;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    #[serde(rename = "format")]
    _format: u64,
    devices: Vec<Kind>,
    network_gbs: Option<f64>,
    network_latency_ms: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Kind {
    name: String,
    count: usize,
    gflops: f64,
    memory_gbs: f64,
    bus_gbs: Option<f64>,
    memory_gib: Option<f64>,
}

pub struct Cluster(ClusterProfile);

impl Kind {
    fn profile(&self) -> Profile {
        let (typical, gbs) = (Calibration::typical(), self.memory_gbs);
        let scale = gbs / typical.stream_gbs;
        let calibration = Calibration {
            stream_gbs: gbs,
            gather_gbs: typical.gather_gbs.iter().map(|&(size, rate)| (size, rate * scale)).collect(),
            gflops: self.gflops,
            tick_ms: typical.tick_ms / scale,
            ..typical
        };
        Profile {
            name: self.name.clone(),
            calibration,
            bus: self.bus_gbs.map(|bus| Bus {
                latency_ms: SUBMISSION_MS,
                read_gbs: bus,
                write_gbs: bus,
                pack_gbs: gbs,
            }),
            sharers: 1,
            memory_bytes: self.memory_gib.map(|gib| (gib * f64::from(1 << 30)) as u64),
            advisor: None,
        }
    }
}

impl Cluster {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read(path)?).in_file(path)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let Description { devices, network_gbs, network_latency_ms, .. } = read_versioned(bytes, FORMAT)?;
        let count = devices.iter().fold(0_usize, |count, kind| count.saturating_add(kind.count));
        ensure!((1..=MOST_DEVICES).contains(&count), "expected 1 to {MOST_DEVICES} devices, found {count}");
        let of_devices = devices.iter().flat_map(|kind| {
            let rates = [("gflops", Some(kind.gflops)), ("memory_gbs", Some(kind.memory_gbs))];
            rates.into_iter().chain([("bus_gbs", kind.bus_gbs), ("memory_gib", kind.memory_gib)])
        });
        for (name, value) in
            of_devices.chain([("network_gbs", network_gbs), ("network_latency_ms", network_latency_ms)])
        {
            let value = value.unwrap_or(1.0);
            ensure!((1e-6..1e12).contains(&value), "`{name}`: expected a number above 0, found {value}");
        }
        ensure!(
            network_gbs.is_some() == network_latency_ms.is_some(),
            "`network_gbs` and `network_latency_ms` go together"
        );
        let profiles = devices.iter().flat_map(|kind| vec![kind.profile(); kind.count]).collect();
        let network = network_gbs.zip(network_latency_ms).map(|(gbs, latency_ms)| Link { latency_ms, gbs });
        Ok(Self(ClusterProfile { profiles, copy_gbs: COPY_GBS, network }))
    }

    pub(crate) fn has_adapter(&self) -> bool {
        self.0.profiles.iter().any(|profile| profile.bus.is_some())
    }

    pub(crate) fn forecasts(&self, job: &Job) -> Result<Vec<Forecast>> {
        let shares = self.0.shares();
        let owners = Arc::new(quick_owners(job.topology.graph, &shares)?);
        job.forecasts(&self.0, &DescribedRanks { shares, owners })
    }
}

struct DescribedRanks {
    shares: Vec<f64>,
    owners: Words,
}

impl Partitioner for DescribedRanks {
    fn shares(&self) -> Result<Vec<f64>> {
        Ok(self.shares.clone())
    }

    fn owners(&self, _: &Graph, _: &Sharing) -> Result<Words> {
        Ok(self.owners.clone())
    }

    fn batches(&self, graph: &Graph, count: usize) -> Result<Words> {
        quick_owners(graph, &vec![1.0; count]).map(Arc::new)
    }
}
