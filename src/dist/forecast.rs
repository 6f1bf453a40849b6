//! Predicts what each strategy would take, by splitting the program and simulating its shares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::exchanger::{message_bytes, predicted_bytes};
use super::profile::{ClusterProfile, Profile};
use super::strategies::Partitioner;
use super::{DeviceGroup, Job, Parallelism, Sharing, Strategy};
use crate::error::{Result, error};
use crate::ir::{Op, Transfer, Value};
use crate::passes::split::{Exchange, Label, MessageSet, Outgoing, Share, Splitting, split};
use crate::plan::Lowered;

/// Predictions are rough, so a split must promise to take less than this share of one device's time.
const WORTHWHILE: f64 = 0.9;
/// What it takes a message to wake the thread that waits for it.
const THREAD_WAKE_MS: f64 = 0.05;

/// One device's part in a run.
#[derive(Clone, Default, Serialize)]
pub struct Load {
    pub device: String,
    pub compute_ms: f64,
    /// Reading, packing and writing what it sends and receives.
    pub transfer_ms: f64,
    pub sent_bytes: u64,
    pub peak_bytes: u64,
}

#[derive(Clone, Serialize)]
pub struct Forecast {
    #[serde(skip)]
    pub parallelism: Parallelism,
    pub strategy: String,
    pub predicted_ms: f64,
    /// Whether each device has room for its share.
    pub fits: bool,
    pub devices: Vec<Load>,
    /// The operations that it cannot split, and that every device that needs them computes in full.
    pub replicated: Vec<String>,
}

enum Event {
    Busy(f64),
    /// With the time that it takes to arrive.
    Post(Label, f64),
    Wait(Label),
}

/// The most bytes that are live at once, with the leaves and the tables.
fn peak_bytes(Lowered { bound, layouts }: &Lowered) -> u64 {
    let (last_uses, mut tables) = (bound.last_uses(), BTreeMap::new());
    let mut changes = vec![0_i64; layouts.len() + 1];
    for (value, node) in bound.program.values() {
        let (first, last) = if node.op.is_leaf() { (0, usize::MAX) } else { (value.0, last_uses[value.0]) };
        changes[first] += layouts[value.0].bytes() as i64;
        changes[last.saturating_add(1).min(layouts.len())] -= layouts[value.0].bytes() as i64;
        let graph = bound.csr(value).ok().filter(|_| !node.op.is_leaf());
        let own = graph.into_iter().flat_map(|csr| [csr.offsets(), csr.indices()]);
        let own = own.chain((0..node.operands().len()).filter_map(|term| bound.table(value, term)));
        tables.extend(own.map(|table| (Arc::as_ptr(table), 4 * table.len() as u64)));
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live as u64)
    });
    live.max().unwrap_or(0) + tables.values().sum::<u64>()
}

struct RankSimulation<'a> {
    cluster: &'a ClusterProfile,
    profile: &'a Profile,
    /// The factor by which the ranks that share its processor slow it down.
    slowdown: f64,
    sharing: &'a Sharing,
    rank: usize,
    load: Load,
    events: Vec<Event>,
}

impl RankSimulation<'_> {
    fn simulate(&mut self, lowered: &Lowered, exchanges: &[Exchange]) {
        let (tasks, bus) = (BTreeMap::from_iter(lowered.tasks()), self.profile.bus);
        let bytes = |value: Value| lowered.layouts[value.0].filled_bytes() as f64;
        for (value, node) in lowered.bound.program.values() {
            let (exchange, over_bus) = match (&node.op, tasks.get(&value)) {
                (Op::Transfer(Transfer::Send(exchange, parts)), _) => {
                    let sent: f64 = parts.iter().copied().map(bytes).sum();
                    (*exchange, bus.map(|bus| bus.latency_ms + sent / bus.read_gbs / 1e6))
                }
                (&Op::Transfer(Transfer::Receive(exchange)), _) => {
                    (exchange, bus.map(|bus| bytes(value) / bus.write_gbs / 1e6))
                }
                (_, Some(task)) => {
                    self.compute(self.profile.ms(&node.layer, task));
                    continue;
                }
                // The CPU mostly computes rows where they would be copied to.
                (Op::Take(_), _) if bus.is_some() => {
                    self.compute(
                        self.profile.calibration.dispatch_ms + self.profile.calibration.stream_ms(2.0 * bytes(value)),
                    );
                    continue;
                }
                _ => continue,
            };
            // On an adapter it ends a submission.
            let submitted =
                bus.filter(|_| matches!(self.events.last(), Some(Event::Busy(_)))).map(|bus| bus.latency_ms);
            let moved = over_bus.unwrap_or(0.0) + submitted.unwrap_or(0.0);
            match &exchanges[exchange] {
                Exchange::Send(set) => self.exchange(set, moved, true),
                Exchange::Receive(set) => self.exchange(set, moved, false),
                Exchange::State(_) => self.transfer(over_bus.unwrap_or(0.0)),
            }
        }
        self.load.sent_bytes = predicted_bytes(self.rank, exchanges, self.sharing).round() as u64;
        self.load.peak_bytes = peak_bytes(lowered);
    }

    fn compute(&mut self, ms: f64) {
        self.load.compute_ms += ms * self.slowdown;
        self.events.push(Event::Busy(ms * self.slowdown));
    }

    fn transfer(&mut self, ms: f64) {
        self.load.transfer_ms += ms;
        self.events.push(Event::Busy(ms));
    }

    /// A rank's messages share its link, so each arrives after those before it.
    fn exchange(&mut self, set: &MessageSet, over_bus: f64, is_outward: bool) {
        let (mut queued, mut moved) = (0.0, over_bus);
        let start = self.events.len();
        for message in &set.messages {
            let bytes = message_bytes(set, message, self.rank, self.sharing);
            moved += 4.0 * (message.rows.len() * set.width) as f64 / self.cluster.copy_gbs / 1e6;
            let network = self.cluster.network.filter(|_| message.peer != self.rank);
            queued += network.map_or(0.0, |link| bytes / link.gbs / 1e6);
            let delay = network.map_or(THREAD_WAKE_MS, |link| link.latency_ms + queued);
            self.events.push(if is_outward { Event::Post(message.label, delay) } else { Event::Wait(message.label) });
        }
        self.transfer(moved);
        if is_outward {
            self.events[start..].rotate_right(1);
        }
    }
}

/// When the last rank ends, and the last message has arrived.
fn finish_ms(ranks: &[Vec<Event>]) -> Result<f64> {
    let (mut clocks, mut arrivals) = (vec![(0, 0.0_f64); ranks.len()], BTreeMap::new());
    while clocks.iter().zip(ranks).any(|((done, _), events)| *done < events.len()) {
        let before: usize = clocks.iter().map(|(done, _)| done).sum();
        for ((done, now), events) in clocks.iter_mut().zip(ranks) {
            while let Some(event) = events.get(*done) {
                match event {
                    Event::Busy(ms) => *now += ms,
                    Event::Post(label, delay) => drop(arrivals.insert(*label, *now + delay)),
                    Event::Wait(label) if arrivals.contains_key(label) => *now = now.max(arrivals[label]),
                    Event::Wait(_) => break,
                }
                *done += 1;
            }
        }
        if clocks.iter().map(|(done, _)| done).sum::<usize>() == before {
            return Err(error!(Internal, "the devices' programs would wait for each other"));
        }
    }
    Ok(clocks.iter().map(|(_, now)| now).chain(arrivals.values()).copied().fold(0.0, f64::max))
}

fn describe(lowered: &Lowered, repeated: &[Value]) -> Vec<String> {
    let (tasks, mut seen) = (BTreeMap::from_iter(lowered.tasks()), BTreeSet::new());
    let name =
        |value: &Value| Some(format!("{}: {}", lowered.bound.program[*value].layer, tasks.get(value)?.op.name()));
    repeated.iter().filter_map(name).filter(|name| seen.insert(name.clone())).collect()
}

impl Job<'_> {
    pub(super) fn forecast(
        &self,
        parallelism: Parallelism,
        cluster: &ClusterProfile,
        ranks: &dyn Partitioner,
    ) -> Result<Forecast> {
        let (count, sharing) = (cluster.profiles.len(), &self.sharing());
        let simulation = |(rank, profile): (usize, _)| {
            let profile: &Profile = profile;
            let slowdown = if matches!(parallelism, Parallelism::Alone(_)) { 1.0 } else { profile.sharers as f64 };
            let load = Load { device: profile.name.clone(), ..Load::default() };
            RankSimulation { cluster, profile, slowdown, sharing, rank, load, events: Vec::new() }
        };
        let (mut simulations, mut replicated): (Vec<_>, _) =
            (cluster.profiles.iter().enumerate().map(simulation).collect(), vec![]);
        if let (Parallelism::Alone(rank), None) = (parallelism, cluster.network) {
            simulations[rank].simulate(&Lowered::new(self.bound_for(parallelism)?, self.settings.precision), &[]);
        } else {
            let (bound, plan) = self.plan(parallelism, ranks)?;
            let packs = |Outgoing { rank, sent_rows, all_rows }| {
                cluster.profiles[rank].bus.is_some_and(|bus| bus.favours_packing(sent_rows as f64, all_rows as f64))
            };
            let splitting = Splitting {
                plan: &plan,
                built: &vec![true; count],
                hosts: &Vec::from_iter(0..if cluster.network.is_some() && self.tells_every_rank { count } else { 1 }),
                keeps_rows: false,
                chosen: self.chosen,
                is_training: self.is_training,
                is_sketch: true,
                packs: &packs,
            };
            let (split, whole) =
                (split(&bound, self.topology, &splitting)?, Lowered::new(bound, self.settings.precision));
            for (simulation, share) in simulations.iter_mut().zip(split.shares) {
                if let Some(Share { derived, exchanges }) = share {
                    simulation.simulate(&whole.part(&derived), &exchanges);
                }
            }
            if let Parallelism::Split(_) = parallelism {
                replicated = describe(&whole, &split.repeated);
            }
        }
        let has_room = |RankSimulation { profile, load, .. }: &RankSimulation| {
            let limit = profile.memory_bytes.or(profile.bus.and(self.settings.memory_limit));
            limit.is_none_or(|limit| load.peak_bytes <= limit)
        };
        let fits = simulations.iter().all(has_room);
        let (devices, events): (Vec<_>, Vec<_>) = simulations.into_iter().map(|own| (own.load, own.events)).unzip();
        Ok(Forecast {
            parallelism,
            strategy: parallelism.to_string(),
            predicted_ms: finish_ms(&events)?,
            fits,
            devices,
            replicated,
        })
    }

    /// Returns the forecast for the fastest device alone, and then for each strategy.
    pub(super) fn forecasts(&self, cluster: &ClusterProfile, ranks: &dyn Partitioner) -> Result<Vec<Forecast>> {
        let forecast = |parallelism| self.forecast(parallelism, cluster, ranks);
        [Parallelism::Alone(cluster.fastest())]
            .into_iter()
            .chain(Strategy::SPLITS.map(Parallelism::Split))
            .map(forecast)
            .collect()
    }
}

impl Forecast {
    /// The fastest that fits. If none does, it is the one whose fullest device has the least to stream.
    pub fn best(all: &[Self]) -> Parallelism {
        let cost = |own: &Self| {
            own.predicted_ms * if matches!(own.parallelism, Parallelism::Alone(_)) { WORTHWHILE } else { 1.0 }
        };
        let fastest = all.iter().filter(|own| own.fits).min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let fullest = |own: &&Self| own.devices.iter().map(|load| load.peak_bytes).max();
        fastest.or_else(|| all.iter().min_by_key(fullest)).map_or(Parallelism::Alone(0), |own| own.parallelism)
    }
}

impl DeviceGroup {
    pub fn forecasts(&self, job: &Job) -> Result<Vec<Forecast>> {
        job.forecasts(&self.cluster()?, self)
    }

    /// Returns the same on every rank, since all have the same measurements.
    pub fn choose(&self, job: &Job) -> Result<Parallelism> {
        let (sharing, is_saved) = (job.sharing, job.topology.graph.saved_part.is_some());
        match sharing.strategy {
            Strategy::Auto | Strategy::Graph if is_saved => Ok(Parallelism::Split(Strategy::Graph)),
            other if is_saved => Err(error!(Input, "saved parts are for the strategy `graph`, and this is `{other}`")),
            Strategy::Auto if self.present().len() == 1 => Ok(Parallelism::Alone(0)),
            Strategy::Auto if sharing.implies_halos() => Ok(Parallelism::Split(Strategy::Graph)),
            Strategy::Auto => self.forecasts(job).map(|all| Forecast::best(&all)),
            strategy => Ok(Parallelism::Split(strategy)),
        }
    }
}
