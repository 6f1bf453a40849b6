//! A split program with the members of this process ready to run their shares.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::mailbox::Mailbox;
use super::porter::{Porter, Round, Satchel, period, predicted_bytes};
use super::{Job, Packing, Sharing, Strategy, Tally, Team, Way};
use crate::checksum::Checksum;
use crate::cpu::{Executor, Level};
use crate::device::{Backend, Device};
use crate::error::{ErrorKind, Place, Result, error};
use crate::gpu::{Runner, Setup};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::passes::split::{Cargo, Exchange, Output, Share, Split, Splitting, split};
use crate::plan::{Laid, Stage};
use crate::process::interrupt;
use crate::session::{Options, plan_after};
use crate::size::Size;

enum Engine {
    Gpu(Box<Runner>),
    Cpu(Box<Executor>),
}

struct Hand {
    /// Among the present members, and among this process's devices.
    member: usize,
    device: usize,
    engine: Engine,
    exchanges: Vec<Exchange>,
    satchel: Satchel,
}

pub struct Crew {
    pub team: Arc<Team>,
    pub way: Way,
    hands: Vec<Hand>,
    /// Those that this process gets. On other ranks they have no rows.
    outputs: Vec<Output>,
    pub results: Vec<Matrix>,
    mailbox: Arc<Mailbox>,
    channel: u32,
    sharing: Sharing,
    /// In training, those that it has taken.
    steps: Option<u64>,
    /// Of the latest run.
    pub tally: Tally,
}

fn engine(device: &Device, laid: &Laid, options: &Options) -> Result<Engine> {
    let Backend::Gpu(adapter) = device.backend() else {
        return Ok(Engine::Cpu(Executor::new(laid.bound.clone(), Level::new())?.into()));
    };
    let plan = plan_after(&[], laid, adapter, options)?;
    if let Some(limit) = options.memory_limit.filter(|&limit| plan.most_bytes() > limit) {
        let [needed, limit] = [plan.most_bytes(), limit].map(Size);
        return Err(error!(
            OutOfMemory,
            "its share takes {needed}, over the limit of {limit}; use more devices, or one"
        ));
    }
    let mut runner = Runner::reusable(&adapter.gpu, plan)?;
    runner.timeout = options.timeout;
    Ok(Engine::Gpu(runner.into()))
}

/// What a crew in training leaves to the one that follows it.
pub struct Legacy {
    steps: Option<u64>,
    satchels: Vec<Satchel>,
}

pub enum Staff {
    /// It runs the program as if there were no others.
    Alone(Device),
    Crew(Box<Crew>),
}

impl Team {
    /// A share is neither tiled nor streamed, so if one does not fit, `auto` leaves the work to a single device.
    pub fn staff(self: &Arc<Self>, job: &Job) -> Result<Staff> {
        let way = self.choose(job)?;
        if let Some(device) = self.alone(way) {
            return Ok(Staff::Alone(device));
        }
        let is_free = job.options.sharing.strategy == Strategy::Auto && !job.options.sharing.implies_halos();
        match Crew::new(self, job, way) {
            Err(cause) if is_free && cause.kind() == ErrorKind::OutOfMemory => {
                self.alone(Way::Alone(self.venue()?.fastest())).map(Staff::Alone).ok_or(cause)
            }
            crew => crew.map(|crew| Staff::Crew(crew.into())),
        }
    }
}

impl Crew {
    pub fn new(team: &Arc<Team>, job: &Job, way: Way) -> Result<Self> {
        let (present, options) = (team.present(), job.options);
        let sharing = if job.is_training { options.sharing.clone() } else { options.sharing.clone().for_one_pass() };
        let (bound, roster) = job.roster(way, &**team)?;
        let devices: Vec<_> = present.iter().map(|&member| team.local(member)).collect();
        let bus =
            |device: &Option<usize>| device.filter(|_| sharing.packing.is_none()).map_or(Ok(None), |at| team.bus(at));
        let buses = devices.iter().map(bus).collect::<Result<Vec<_>>>()?;
        let packs = |member: usize, [sent, all, _]: [usize; 3]| match buses[member] {
            Some(bus) => bus.favours_packing(sent as f64, all as f64),
            None => team.badges[present[member]].is_adapter && sharing.packing == Some(Packing::Kernel),
        };
        let keeps_rows = job.topology.graph.piece.is_some();
        let hosts = Vec::from_iter(match &team.world {
            Some(world) if keeps_rows || job.options.tells_every_rank => 0..world.ranks,
            _ => 0..1,
        });
        if let Some(world) = &team.world {
            let mut sum = Checksum::default();
            sum.words(bound.program.to_string().as_bytes());
            world.agree("the program", &format!("{way} of one with the checksum {:08x}", sum.sum()))?;
        }
        let splitting = Splitting {
            roster: &roster,
            built: &Vec::from_iter(devices.iter().map(Option::is_some)),
            hosts: &hosts,
            keeps_rows,
            chosen: job.chosen,
            is_training: job.is_training,
            is_sketch: false,
            packs: &packs,
        };
        let Split { shares, mut outputs, .. } = split(&bound, job.topology, &splitting)?;
        let (whole, mut hands) = (Laid::new(bound, options.precision), Vec::new());
        for (member, (share, device)) in shares.into_iter().zip(&devices).enumerate() {
            let (Some(Share { derived, exchanges }), &Some(device)) = (share, device) else { continue };
            let engine = engine(&team.devices[device], &whole.part(&derived), options);
            let engine = engine.at(format_args!("device {}", present[member]))?;
            hands.push(Hand { member, device, engine, exchanges, satchel: Satchel::default() });
        }
        let host = hosts.iter().position(|&host| devices[host].is_some());
        let mut outputs = outputs.swap_remove(host.unwrap_or(0));
        for output in outputs.iter_mut().filter(|_| host.is_none()) {
            (output.rows, output.shipment.parcels) = (0, Vec::new());
        }
        Ok(Self {
            results: outputs.iter().map(|own| Matrix::zeros(own.rows, own.shipment.width)).collect::<Result<_>>()?,
            mailbox: team.world.as_ref().map_or_else(Arc::default, |world| world.mailbox.clone()),
            channel: team.world.as_ref().map_or(0, |world| world.channel()),
            team: team.clone(),
            way,
            hands,
            outputs,
            sharing,
            steps: job.is_training.then_some(0),
            tally: Tally::default(),
        })
    }

    /// After an error it is of no more use.
    pub fn run(&mut self, states: &BTreeMap<Slot, Matrix>) -> Result<()> {
        let (mailbox, world, sharing) = (&*self.mailbox, self.team.world.as_deref(), &self.sharing);
        let round = &Round { mailbox, world, channel: self.channel, sharing, states, step: self.steps };
        let work = |Hand { member, engine, exchanges, satchel, .. }: &mut Hand| {
            let tally = Tally { predicted: predicted_bytes(*member, exchanges, sharing), ..Tally::default() };
            let mut porter = Porter { round, member: *member, exchanges, satchel, tally };
            mailbox.guarding(world.is_some(), || match engine {
                Engine::Gpu(runner) => runner.run_exchanging(&mut porter),
                Engine::Cpu(executor) => executor.run_exchanging(&mut porter),
            })?;
            Ok(porter.tally)
        };
        let mut run_all = || self.team.each(self.hands.iter_mut().map(|hand| (hand.device, hand)).collect(), work);
        // A step of training leaves halos and unsent gradients for the next, which must be those of a whole step.
        let tallies = if self.steps.is_some() { interrupt::uninterrupted(run_all) } else { run_all() };
        self.tally = Tally::default();
        for tally in tallies {
            self.tally += tally?;
        }
        self.steps = self.steps.map(|steps| steps + 1);
        let mut outputs = self.outputs.iter().zip(&mut self.results);
        outputs.try_for_each(|(output, result)| round.unload(&output.shipment, &mut BTreeMap::new(), result))
    }

    pub fn into_legacy(self) -> Legacy {
        Legacy { steps: self.steps, satchels: self.hands.into_iter().map(|hand| hand.satchel).collect() }
    }

    /// From a crew with the same members. Old halos serve only on the same graph.
    pub fn inherit(&mut self, Legacy { steps, satchels }: Legacy, is_same_graph: bool) {
        self.hands.iter_mut().zip(satchels).for_each(|(hand, satchel)| hand.satchel = satchel);
        self.steps = steps;
        if !is_same_graph {
            // All are sent at such a step.
            let period = period(Cargo::Halo { is_tolerant: true }, &self.sharing);
            self.steps = steps.map(|steps| steps.checked_next_multiple_of(period).unwrap_or(0));
        }
    }

    fn runners(&self) -> impl Iterator<Item = &Runner> {
        self.hands.iter().filter_map(|hand| if let Engine::Gpu(runner) = &hand.engine { Some(&**runner) } else { None })
    }

    pub fn is_sound(&self) -> bool {
        self.mailbox.failure().is_none() && self.runners().all(Runner::is_sound)
    }

    pub fn setup(&self) -> Setup {
        self.runners().fold(Setup::default(), |sum, runner| Setup {
            upload_ms: sum.upload_ms + runner.setup.upload_ms,
            compile_ms: sum.compile_ms + runner.setup.compile_ms,
            ..sum
        })
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.runners().flat_map(|runner| &runner.plan.stages)
    }

    pub fn dispatches(&self) -> usize {
        let count = |hand: &Hand| match &hand.engine {
            Engine::Gpu(runner) => runner.plan.dispatches.len(),
            Engine::Cpu(executor) => executor.steps(),
        };
        self.hands.iter().map(count).sum()
    }

    /// Of the fullest device of this process.
    pub fn peak_bytes(&self) -> u64 {
        let bytes = |hand: &Hand| match &hand.engine {
            Engine::Gpu(runner) => runner.peak_bytes(),
            Engine::Cpu(executor) => executor.bytes(),
        };
        self.hands.iter().map(bytes).max().unwrap_or(0)
    }

    /// Each member's program, as text.
    pub fn listing(&self) -> String {
        let listing = |hand: &Hand| match &hand.engine {
            Engine::Gpu(runner) => format!("device {}:\n{}", hand.member, runner.plan),
            Engine::Cpu(executor) => format!("device {}:\n{}", hand.member, executor.bound().program),
        };
        self.hands.iter().map(listing).collect()
    }
}
