//! Several devices as one, and how a graph's nodes are shared out among those that are left.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, Weak};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::profile::Measured;
use super::{Parallelism, SentBytes, Sharing, Teamwork, World};
use crate::checksum::Checksum;
use crate::communicator::{Communicator, Peers};
use crate::error::{Result, ensure, error};
use crate::gpu::locked;
use crate::graph::{Csr, Graph, Partitioning, Slack, Words};
use crate::nn::Model;
use crate::process::interrupt::{self, Flag};
use crate::process::threads::{self, Pool};
use crate::runtime::LocalDevice;
use crate::tune::Database;

const MOST_DEVICES: usize = 256;
/// A run waits for its slowest device, so edges are held close to their shares.
const SLACK: Slack = Slack { nodes: 0.03, edges: 0.1 };
const MOST_KEPT_PARTITIONS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    pub is_adapter: bool,
}

pub struct DeviceGroup {
    /// The devices of this process. Under MPI it has one.
    pub devices: Vec<LocalDevice>,
    pub world: Option<Arc<World>>,
    /// For every rank.
    pub infos: Vec<DeviceInfo>,
    /// Each device's own threads, on which it may wait for the others.
    pools: Arc<[Pool]>,
    pub(super) measured: Measured,
    partitions: Mutex<Vec<CachedPartition>>,
}

struct CachedPartition {
    edges: Weak<Csr>,
    /// The rank of each part, unless the parts are micro-batches.
    holders: Option<Vec<usize>>,
    shares: Vec<f64>,
    owners: Words,
}

fn info_of(device: &LocalDevice) -> DeviceInfo {
    DeviceInfo { name: device.name(), is_adapter: device.is_adapter() }
}

impl DeviceGroup {
    pub fn new(devices: Vec<LocalDevice>, world: Option<Arc<World>>) -> Result<Self> {
        ensure!(!cfg!(target_family = "wasm"), "a browser runs a model on one device");
        let count = devices.len();
        ensure!((1..=MOST_DEVICES).contains(&count), "expected 1 to {MOST_DEVICES} devices, found {count}");
        for (at, device) in devices.iter().enumerate() {
            let is_repeated = device.is_adapter() && devices[..at].iter().any(|earlier| earlier.is_same(device));
            ensure!(!is_repeated, "`{}` is given twice; open it twice, for two devices on one adapter", device.name());
        }
        let infos = match &world {
            Some(world) => (&**world as &dyn Communicator).gather(&info_of(&devices[0]))?,
            None => devices.iter().map(info_of).collect(),
        };
        let processors = devices.iter().filter(|device| !device.is_adapter()).count();
        let pool = |device: &LocalDevice| {
            // An adapter's second thread prepares the next batch.
            Pool::new(if device.is_adapter() { 2 } else { (threads::count() / processors).max(1) })
        };
        let pools = devices.iter().filter(|_| count > 1).map(pool).collect();
        Ok(Self { measured: Measured::new(count), devices, world, infos, pools, partitions: Mutex::default() })
    }

    /// The other processes, under MPI.
    pub fn peers(&self) -> Peers<'_> {
        self.world.as_deref().map(|world| world as _)
    }

    /// Returns `own` from every process.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        match self.peers() {
            Some(peers) => peers.gather(&own),
            None => Ok(vec![own]),
        }
    }

    pub fn name(&self) -> String {
        let runs = self.infos.chunk_by(|a, b| a.name == b.name);
        let runs = runs
            .map(|run| if run.len() > 1 { format!("{} × {}", run.len(), run[0].name) } else { run[0].name.clone() });
        Vec::from_iter(runs).join(" + ") + if self.world.is_some() { ", through MPI" } else { "" }
    }

    /// The ranks that are not lost. A rank's loss ends its job.
    pub fn present(&self) -> Vec<usize> {
        let mut present = Vec::from_iter(0..self.infos.len());
        present.retain(|&rank| self.world.is_some() || !self.devices[rank].is_lost());
        // With none left, their own errors say what happened.
        if present.is_empty() { (0..self.infos.len()).collect() } else { present }
    }

    pub fn is_all_lost(&self) -> bool {
        self.world.is_none() && self.devices.iter().all(LocalDevice::is_lost)
    }

    pub fn with_database(&self, database: &Database) -> Self {
        Self {
            devices: self.devices.iter().map(|device| device.clone().with_database(database.clone())).collect(),
            world: self.world.clone(),
            infos: self.infos.clone(),
            pools: self.pools.clone(),
            measured: Measured::new(self.devices.len()),
            partitions: Mutex::default(),
        }
    }

    /// The device that is to run a program as if there were no others, if one is.
    pub fn alone(&self, parallelism: Parallelism) -> Option<LocalDevice> {
        let (Parallelism::Alone(at), None) = (parallelism, &self.world) else { return None };
        self.present().get(at).map(|&rank| self.devices[rank].clone())
    }

    /// A rank's place among [`Self::devices`], if it is in this process.
    pub fn local(&self, rank: usize) -> Option<usize> {
        self.world.as_ref().map_or(Some(rank), |world| (world.rank == rank).then_some(0))
    }

    /// Does each job at once, on the threads of the device that it names.
    pub fn each<J: Send, T: Send>(
        &self,
        jobs: Vec<(usize, J)>,
        work: impl Fn(J) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        if self.pools.is_empty() {
            return jobs.into_iter().map(|(_, job)| work(job)).collect();
        }
        // A device that could not start would leave the others waiting for it.
        if let Err(cause) = self.pools.iter().try_for_each(Pool::start) {
            return jobs.iter().map(|_| Err(cause.clone())).collect();
        }
        let (work, flag) = (&work, &Flag::current());
        std::thread::scope(|scope| {
            // Nothing is sent. The channel closes when the last thread ends.
            let (running, all_ended) = channel::<()>();
            let start = move |(device, job): (usize, J)| {
                let running = running.clone();
                scope.spawn(move || {
                    let _running = running;
                    self.pools[device].install(|| flag.enter(|| work(job)))
                })
            };
            let threads: Vec<_> = jobs.into_iter().map(start).collect();
            interrupt::wait_for(&all_ended);
            let outcomes = threads.into_iter().map(|thread| thread.join());
            outcomes
                .map(|outcome| outcome.unwrap_or_else(|_| Err(error!(Internal, "a device's thread failed"))))
                .collect()
        })
    }

    /// Ranks that differ in these would compute nonsense together.
    pub fn agree_on(&self, model: &Model, graph: &Graph, settings: &str) -> Result<()> {
        let Some(world) = self.peers() else { return Ok(()) };
        world.agree("the graph", &format!("one with the checksum {:08x}", Checksum::of_graph(graph)))?;
        world.agree("the model", &format!("one with the checksum {:08x}", Checksum::of_model(model)?))?;
        world.agree("the settings", settings)
    }

    /// Each node's place among the present ranks.
    pub fn owners(&self, graph: &Graph, sharing: &Sharing) -> Result<Words> {
        if let Some(local) = &graph.saved_part {
            return Ok(local.owners.clone());
        }
        let (present, shares) = (self.present(), self.shares()?);
        self.partition(graph, Some(&present), &shares, || {
            let known = locked(&self.partitions);
            let earlier = known.iter().rev().find(|known| known.is_of(graph) && known.holders.is_some());
            let earlier = earlier.map(|known| (known.holders.clone().unwrap_or_default(), known.owners.clone()));
            let given = sharing.owners.as_ref().map(|given| self.stored_owners(graph, given)).transpose()?;
            match earlier.or(given.map(|given| ((0..self.infos.len()).collect(), given))) {
                Some((holders, owners)) if holders == present => Ok(owners.to_vec()),
                Some((holders, owners)) if graph.num_nodes() >= present.len() => {
                    let place = |&part: &u32| present.binary_search(&holders[part as usize]).ok().map(|at| at as u32);
                    let settings = Partitioning { shares: shares.clone(), slack: SLACK, seed: 0 };
                    Ok(settings.rebalance(graph, &Vec::from_iter(owners.iter().map(place)))?.owners)
                }
                _ => quick_owners(graph, &shares),
            }
        })
    }

    /// Each node's micro-batch.
    pub fn batches(&self, graph: &Graph, count: usize) -> Result<Words> {
        let shares = vec![1.0; count];
        self.partition(graph, None, &shares, || quick_owners(graph, &shares))
    }

    fn stored_owners(&self, graph: &Graph, given: &[u32]) -> Result<Words> {
        let (nodes, devices) = (graph.num_nodes(), self.infos.len());
        ensure!(given.len() == nodes, "the parts are of {} nodes, and the graph has {nodes}", given.len());
        let last = given.iter().max().map_or(0, |&last| last as usize);
        ensure!(last < devices, "there are {} parts, and {devices} devices", last + 1);
        Ok(Arc::new((0..nodes).map(|node| given[graph.given_node(node)]).collect()))
    }

    /// Returns a cached partition, or else the one that `make` returns on the first rank.
    fn partition(
        &self,
        graph: &Graph,
        holders: Option<&[usize]>,
        shares: &[f64],
        make: impl FnOnce() -> Result<Vec<u32>>,
    ) -> Result<Words> {
        let is_it = |known: &&CachedPartition| {
            known.is_of(graph) && known.holders.as_deref() == holders && known.shares == shares
        };
        let kept = locked(&self.partitions).iter().find(is_it).map(|known| known.owners.clone());
        let owners = match (kept, self.peers()) {
            (Some(owners), _) => return Ok(owners),
            (_, Some(world)) => world.broadcast(&if world.rank() == 0 { make()? } else { Vec::new() })?,
            _ => make()?,
        };
        let (mut known, owners) = (locked(&self.partitions), Arc::new(owners));
        let (edges, holders) = (Arc::downgrade(first_edges(graph)), holders.map(<[_]>::to_vec));
        known.push(CachedPartition { edges, holders, shares: shares.to_vec(), owners: owners.clone() });
        let excess = known.len().saturating_sub(MOST_KEPT_PARTITIONS);
        known.drain(..excess);
        Ok(owners)
    }

    /// Sums the counts of every process, which must all call it.
    pub fn teamwork(&self, strategy: String, own: SentBytes) -> Result<Teamwork> {
        let mut bytes_sent = SentBytes::default();
        self.gather(own)?.into_iter().for_each(|own| bytes_sent += own);
        Ok(Teamwork {
            strategy,
            lost: self.devices.iter().filter(|device| device.is_lost()).map(LocalDevice::name).collect(),
            sent_bytes: bytes_sent.sent,
            halo_bytes: bytes_sent.halo,
            gradient_bytes: bytes_sent.gradient,
            predicted_bytes: bytes_sent.predicted.round() as u64,
            hot_rows: None,
        })
    }
}

/// Any partition gives the right answer, so one serves all graphs that have these edges in common.
fn first_edges(graph: &Graph) -> &Arc<Csr> {
    graph.edge_lists().map(|(_, list)| &list.csr).find(|csr| csr.edges() > 0).unwrap_or(graph.csr())
}

impl CachedPartition {
    fn is_of(&self, graph: &Graph) -> bool {
        self.edges.as_ptr() == Arc::as_ptr(first_edges(graph)) && self.owners.len() == graph.num_nodes()
    }
}

pub fn quick_owners(graph: &Graph, shares: &[f64]) -> Result<Vec<u32>> {
    Partitioning { shares: shares.to_vec(), slack: SLACK, seed: 0 }.for_a_run(graph)
}
