//! Predicts what each strategy would take, by splitting the program and playing its shares against the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::porter::{period, predicted_bytes};
use super::profile::{Profile, Venue};
use super::roster::Partitioner;
use super::{Job, Sharing, Strategy, Team, Way, wire};
use crate::error::{Result, error};
use crate::ir::{Op, Value};
use crate::passes::split::{Exchange, Label, Share, Shipment, Splitting, split};
use crate::plan::Laid;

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
    pub way: Way,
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
fn peak_bytes(Laid { bound, layouts }: &Laid) -> u64 {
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

struct Player<'a> {
    venue: &'a Venue,
    profile: &'a Profile,
    /// How many times slower it is for those that share its processor.
    crowding: f64,
    sharing: &'a Sharing,
    member: usize,
    load: Load,
    events: Vec<Event>,
}

impl Player<'_> {
    fn play(&mut self, laid: &Laid, exchanges: &[Exchange]) {
        let (tasks, bus) = (BTreeMap::from_iter(laid.tasks()), self.profile.bus);
        let bytes = |value: Value| laid.layouts[value.0].filled_bytes() as f64;
        for (value, node) in laid.bound.program.values() {
            let (exchange, over_bus) = match (&node.op, tasks.get(&value)) {
                (&Op::Send(exchange, x), _) => {
                    (exchange, bus.map(|bus| bus.latency_ms + bytes(x) / bus.read_gbs / 1e6))
                }
                (&Op::Receive(exchange), _) => (exchange, bus.map(|bus| bytes(value) / bus.write_gbs / 1e6)),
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
                Exchange::Send(shipment) => self.ship(shipment, moved, true),
                Exchange::Receive(shipment) => self.ship(shipment, moved, false),
                Exchange::State(_) => self.transfer(over_bus.unwrap_or(0.0)),
            }
        }
        self.load.sent_bytes = predicted_bytes(self.member, exchanges, self.sharing).round() as u64;
        self.load.peak_bytes = peak_bytes(laid);
    }

    fn compute(&mut self, ms: f64) {
        self.load.compute_ms += ms * self.crowding;
        self.events.push(Event::Busy(ms * self.crowding));
    }

    fn transfer(&mut self, ms: f64) {
        self.load.transfer_ms += ms;
        self.events.push(Event::Busy(ms));
    }

    /// A member's messages share its link, so each arrives after those before it.
    fn ship(&mut self, shipment: &Shipment, over_bus: f64, is_outward: bool) {
        let (mut queued, mut moved) = (0.0, over_bus);
        let start = self.events.len();
        for parcel in &shipment.parcels {
            let words = wire::words(shipment, parcel.rows.len(), self.sharing);
            let bytes = 4.0 * words as f64 / period(shipment.cargo, self.sharing) as f64;
            moved += 4.0 * (parcel.rows.len() * shipment.width) as f64 / self.venue.copy_gbs / 1e6;
            let network = self.venue.network.filter(|_| parcel.peer != self.member);
            queued += network.map_or(0.0, |link| bytes / link.gbs / 1e6);
            let delay = network.map_or(THREAD_WAKE_MS, |link| link.latency_ms + queued);
            self.events.push(if is_outward { Event::Post(parcel.label, delay) } else { Event::Wait(parcel.label) });
        }
        self.transfer(moved);
        if is_outward {
            self.events[start..].rotate_right(1);
        }
    }
}

/// When the last member ends, and the last message has arrived.
fn finish_ms(members: &[Vec<Event>]) -> Result<f64> {
    let (mut clocks, mut arrivals) = (vec![(0, 0.0_f64); members.len()], BTreeMap::new());
    while clocks.iter().zip(members).any(|((done, _), events)| *done < events.len()) {
        let before: usize = clocks.iter().map(|(done, _)| done).sum();
        for ((done, now), events) in clocks.iter_mut().zip(members) {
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

fn describe(laid: &Laid, repeated: &[Value]) -> Vec<String> {
    let (tasks, mut seen) = (BTreeMap::from_iter(laid.tasks()), BTreeSet::new());
    let name = |value: &Value| Some(format!("{}: {}", laid.bound.program[*value].layer, tasks.get(value)?.op.name()));
    repeated.iter().filter_map(name).filter(|name| seen.insert(name.clone())).collect()
}

impl Job<'_> {
    pub(super) fn forecast(&self, way: Way, venue: &Venue, members: &dyn Partitioner) -> Result<Forecast> {
        let (count, sharing) = (venue.profiles.len(), &self.options.sharing);
        let sharing = &if self.is_training { sharing.clone() } else { sharing.clone().for_one_pass() };
        let player = |(member, profile): (usize, _)| {
            let profile: &Profile = profile;
            let crowding = if matches!(way, Way::Alone(_)) { 1.0 } else { profile.crowd as f64 };
            let load = Load { device: profile.name.clone(), ..Load::default() };
            Player { venue, profile, crowding, sharing, member, load, events: Vec::new() }
        };
        let (mut players, mut replicated): (Vec<_>, _) =
            (venue.profiles.iter().enumerate().map(player).collect(), vec![]);
        if let (Way::Alone(member), None) = (way, venue.network) {
            players[member].play(&Laid::new(self.bound_for(way)?, self.options.precision), &[]);
        } else {
            let (bound, roster) = self.roster(way, members)?;
            let packs = |member: usize, [sent, all, _]: [usize; 3]| {
                venue.profiles[member].bus.is_some_and(|bus| bus.favours_packing(sent as f64, all as f64))
            };
            let splitting = Splitting {
                roster: &roster,
                built: &vec![true; count],
                hosts: &Vec::from_iter(
                    0..if venue.network.is_some() && self.options.tells_every_rank { count } else { 1 },
                ),
                keeps_rows: false,
                chosen: self.chosen,
                is_training: self.is_training,
                is_sketch: true,
                packs: &packs,
            };
            let (split, whole) = (split(&bound, self.topology, &splitting)?, Laid::new(bound, self.options.precision));
            for (player, share) in players.iter_mut().zip(split.shares) {
                if let Some(Share { derived, exchanges }) = share {
                    player.play(&whole.part(&derived), &exchanges);
                }
            }
            if let Way::Split(_) = way {
                replicated = describe(&whole, &split.repeated);
            }
        }
        let has_room = |Player { profile, load, .. }: &Player| {
            let limit = profile.memory_bytes.or(profile.bus.and(self.options.memory_limit));
            limit.is_none_or(|limit| load.peak_bytes <= limit)
        };
        let fits = players.iter().all(has_room);
        let (devices, events): (Vec<_>, Vec<_>) = players.into_iter().map(|own| (own.load, own.events)).unzip();
        Ok(Forecast { way, strategy: way.to_string(), predicted_ms: finish_ms(&events)?, fits, devices, replicated })
    }

    /// Of the fastest device alone, and then of each strategy.
    pub(super) fn forecasts(&self, venue: &Venue, members: &dyn Partitioner) -> Result<Vec<Forecast>> {
        let forecast = |way| self.forecast(way, venue, members);
        [Way::Alone(venue.fastest())].into_iter().chain(Strategy::SPLITS.map(Way::Split)).map(forecast).collect()
    }
}

impl Forecast {
    /// If none fits it is one device, which can stream.
    pub fn best(all: &[Self]) -> Way {
        let cost = |own: &Self| own.predicted_ms * if matches!(own.way, Way::Alone(_)) { WORTHWHILE } else { 1.0 };
        all.iter().filter(|own| own.fits).min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(&all[0]).way
    }
}

impl Team {
    pub fn forecasts(&self, job: &Job) -> Result<Vec<Forecast>> {
        job.forecasts(&self.venue()?, self)
    }

    /// The same on every rank, since all have the same measurements.
    pub fn choose(&self, job: &Job) -> Result<Way> {
        let (sharing, is_saved) = (&job.options.sharing, job.topology.graph.piece.is_some());
        match sharing.strategy {
            Strategy::Auto | Strategy::Graph if is_saved => Ok(Way::Split(Strategy::Graph)),
            other if is_saved => Err(error!(Input, "saved parts are for the strategy `graph`, and this is `{other}`")),
            Strategy::Auto if self.present().len() == 1 => Ok(Way::Alone(0)),
            Strategy::Auto if sharing.implies_halos() => Ok(Way::Split(Strategy::Graph)),
            Strategy::Auto => self.forecasts(job).map(|all| Forecast::best(&all)),
            strategy => Ok(Way::Split(strategy)),
        }
    }
}
