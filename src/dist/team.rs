//! Several devices as one, and how a graph's nodes are shared out among those that are left.

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};

use super::profile::Measured;
use super::{Sharing, Tally, Teamwork, Way, World};
use crate::checksum::Checksum;
use crate::device::{Backend, Device};
use crate::error::{Result, ensure, error};
use crate::gpu::locked;
use crate::graph::{Csr, Graph, Partitioning, Words};
use crate::nn::Model;
use crate::process::interrupt::{self, Flag};
use crate::process::threads::{self, Pool};

const MOST_DEVICES: usize = 256;
/// A run waits for its slowest device, so edges are held close to their shares.
const SLACK: [f64; 2] = [0.03, 0.1];
const MOST_KEPT_PARTITIONS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Badge {
    pub name: String,
    pub is_adapter: bool,
}

pub struct Team {
    /// Those of this process. A rank has one.
    pub devices: Vec<Device>,
    pub world: Option<Arc<World>>,
    /// Of every member.
    pub badges: Vec<Badge>,
    /// Each device's own threads, on which it may wait for the others.
    pools: Arc<[Pool]>,
    pub(super) measured: Measured,
    partitions: Mutex<Vec<Known>>,
}

struct Known {
    edges: Weak<Csr>,
    /// Who has each part, unless they are micro-batches.
    holders: Option<Vec<usize>>,
    shares: Vec<f64>,
    owners: Words,
}

fn badge(device: &Device) -> Badge {
    Badge { name: device.name(), is_adapter: device.is_adapter() }
}

fn is_lost(device: &Device) -> bool {
    device.adapter("").is_ok_and(|adapter| adapter.gpu.is_lost())
}

impl Team {
    pub fn new(devices: Vec<Device>, world: Option<Arc<World>>) -> Result<Self> {
        ensure!(!cfg!(target_family = "wasm"), "a browser runs a model on one device");
        let count = devices.len();
        ensure!((1..=MOST_DEVICES).contains(&count), "expected 1 to {MOST_DEVICES} devices, found {count}");
        for (at, device) in devices.iter().enumerate() {
            let is_single = matches!(device.backend(), Backend::Gpu(_) | Backend::Cpu);
            ensure!(is_single, "only adapters and the CPU can share work, and `{}` is neither", device.name());
            let is_repeated = device.is_adapter() && devices[..at].iter().any(|earlier| earlier.is_same(device));
            ensure!(!is_repeated, "`{}` is given twice; open it twice, for two devices on one adapter", device.name());
        }
        let badges = match &world {
            Some(world) => world.gather(&badge(&devices[0]))?,
            None => devices.iter().map(badge).collect(),
        };
        let processors = devices.iter().filter(|device| !device.is_adapter()).count();
        let pool = |device: &Device| {
            // An adapter's second thread prepares the next batch.
            Pool::new(if device.is_adapter() { 2 } else { (threads::count() / processors).max(1) })
        };
        let pools = devices.iter().filter(|_| count > 1).map(pool).collect();
        Ok(Self { measured: Measured::new(count), devices, world, badges, pools, partitions: Mutex::default() })
    }

    pub fn name(&self) -> String {
        let runs = self.badges.chunk_by(|a, b| a.name == b.name);
        let runs = runs
            .map(|run| if run.len() > 1 { format!("{} × {}", run.len(), run[0].name) } else { run[0].name.clone() });
        Vec::from_iter(runs).join(" + ") + if self.world.is_some() { ", through MPI" } else { "" }
    }

    /// The members that are not lost. A rank's loss ends its job.
    pub fn present(&self) -> Vec<usize> {
        let mut present = Vec::from_iter(0..self.badges.len());
        present.retain(|&member| self.world.is_some() || !is_lost(&self.devices[member]));
        // With none left, their own errors say what happened.
        if present.is_empty() { (0..self.badges.len()).collect() } else { present }
    }

    pub fn is_wiped_out(&self) -> bool {
        self.world.is_none() && self.devices.iter().all(is_lost)
    }

    /// The same members, each with another setting.
    pub fn with_each(&self, change: &dyn Fn(Device) -> Device) -> Self {
        Self {
            devices: self.devices.iter().cloned().map(change).collect(),
            world: self.world.clone(),
            badges: self.badges.clone(),
            pools: self.pools.clone(),
            measured: Measured::new(self.devices.len()),
            partitions: Mutex::default(),
        }
    }

    /// The device that is to run a program as if there were no others, if one is.
    pub fn alone(&self, way: Way) -> Option<Device> {
        let (Way::Alone(at), None) = (way, &self.world) else { return None };
        self.present().get(at).map(|&member| self.devices[member].clone())
    }

    /// A member's place among [`Self::devices`], if it is in this process.
    pub fn local(&self, member: usize) -> Option<usize> {
        self.world.as_ref().map_or(Some(member), |world| (world.rank == member).then_some(0))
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
        let Some(world) = &self.world else { return Ok(()) };
        world.agree("the graph", &format!("one with the checksum {:08x}", Checksum::of_graph(graph)))?;
        world.agree("the model", &format!("one with the checksum {:08x}", Checksum::of_model(model)?))?;
        world.agree("the settings", settings)
    }

    /// Each node's place among the present members.
    pub fn owners(&self, graph: &Graph, sharing: &Sharing) -> Result<Words> {
        if let Some(piece) = &graph.piece {
            return Ok(piece.owners.clone());
        }
        let (present, shares) = (self.present(), self.shares()?);
        self.partition(graph, (Some(&present), &shares), || {
            let known = locked(&self.partitions);
            let earlier = known.iter().rev().find(|known| known.is_of(graph) && known.holders.is_some());
            let earlier = earlier.map(|known| (known.holders.clone().unwrap_or_default(), known.owners.clone()));
            let given = sharing.owners.as_ref().map(|given| self.stored_owners(graph, given)).transpose()?;
            match earlier.or(given.map(|given| ((0..self.badges.len()).collect(), given))) {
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
        self.partition(graph, (None, &shares), || quick_owners(graph, &shares))
    }

    fn stored_owners(&self, graph: &Graph, given: &[u32]) -> Result<Words> {
        let (nodes, devices) = (graph.num_nodes(), self.badges.len());
        ensure!(given.len() == nodes, "the parts are of {} nodes, and the graph has {nodes}", given.len());
        let last = given.iter().max().map_or(0, |&last| last as usize);
        ensure!(last < devices, "there are {} parts, and {devices} devices", last + 1);
        Ok(Arc::new((0..nodes).map(|node| given[graph.given_node(node)]).collect()))
    }

    /// The first rank makes it for all.
    fn partition(
        &self,
        graph: &Graph,
        (holders, shares): (Option<&[usize]>, &[f64]),
        make: impl FnOnce() -> Result<Vec<u32>>,
    ) -> Result<Words> {
        let is_it =
            |known: &&Known| known.is_of(graph) && known.holders.as_deref() == holders && known.shares == shares;
        let kept = locked(&self.partitions).iter().find(is_it).map(|known| known.owners.clone());
        let owners = match (kept, &self.world) {
            (Some(owners), _) => return Ok(owners),
            (_, Some(world)) => world.broadcast(&if world.rank == 0 { make()? } else { Vec::new() })?,
            _ => make()?,
        };
        let (mut known, owners) = (locked(&self.partitions), Arc::new(owners));
        let (edges, holders) = (Arc::downgrade(first_edges(graph)), holders.map(<[_]>::to_vec));
        known.push(Known { edges, holders, shares: shares.to_vec(), owners: owners.clone() });
        let excess = known.len().saturating_sub(MOST_KEPT_PARTITIONS);
        known.drain(..excess);
        Ok(owners)
    }

    /// With the counts of every rank.
    pub fn teamwork(&self, strategy: String, own: Tally) -> Result<Teamwork> {
        let mut tally = Tally::default();
        self.world.as_ref().map_or(Ok(vec![own]), |world| world.gather(&own))?.into_iter().for_each(|own| tally += own);
        Ok(Teamwork {
            strategy,
            lost: self.devices.iter().filter(|device| is_lost(device)).map(Device::name).collect(),
            sent_bytes: tally.sent,
            halo_bytes: tally.halo,
            gradient_bytes: tally.gradient,
            predicted_bytes: tally.predicted.round() as u64,
            hot_rows: None,
        })
    }
}

/// Any partition gives the right answer, so one serves all graphs that have these edges in common.
fn first_edges(graph: &Graph) -> &Arc<Csr> {
    graph.edge_lists().map(|(_, list)| &list.csr).find(|csr| csr.edges() > 0).unwrap_or(graph.csr())
}

impl Known {
    fn is_of(&self, graph: &Graph) -> bool {
        self.edges.as_ptr() == Arc::as_ptr(first_edges(graph)) && self.owners.len() == graph.num_nodes()
    }
}

pub fn quick_owners(graph: &Graph, shares: &[f64]) -> Result<Vec<u32>> {
    Partitioning { shares: shares.to_vec(), slack: SLACK, seed: 0 }.for_a_run(graph)
}
