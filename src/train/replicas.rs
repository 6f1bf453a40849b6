//! Sampled training on several devices. Each takes a share of every batch, and their gradients are summed.

use std::sync::Arc;

use web_time::Instant;

use super::Training;
use super::course::Stepping;
use super::examples::Examples;
use super::feed::Feed;
use super::replica::{Replica, Shift};
use super::scoring::Marked;
use super::workspace::{Workspace, every};
use crate::dist::{Conference, HotRows, Tally, Team};
use crate::error::{ErrorKind, Result, error};
use crate::graph::{Split, Words};
use crate::nn::{Learning, Model};
use crate::process::interrupt;
use crate::timing::elapsed_ms;

/// The steps that are timed for each way of keeping hot rows, after as many that warm up.
const REHEARSED_STEPS: usize = 3;

pub struct Replicas {
    pub team: Arc<Team>,
    model: Model,
    examples: Arc<Examples>,
    /// Those of this process, with their devices' places.
    pub hands: Vec<(usize, Replica)>,
    /// Of the members that were present when it was made.
    shares: Vec<f64>,
    conference: Conference,
    /// If hot rows are spread, each node's member.
    owners: Option<Words>,
    pub hot_rows: Option<HotRows>,
    pub tally: Tally,
    /// Whether an interrupt has left the replicas at different steps, so that they must be made anew.
    is_interrupted: bool,
}

impl Replicas {
    /// `master` gets the first weights, unless it has some. It is where they are kept between epochs.
    pub fn new(
        (team, master): (&Arc<Team>, &mut Workspace),
        (model, examples): (&Model, &Arc<Examples>),
        training: &Training,
    ) -> Result<(Self, Learning)> {
        let (present, mut hands, mut learning) = (team.present(), Vec::new(), Learning::default());
        for (member, device) in present.iter().enumerate().filter_map(|(at, &member)| Some((at, team.local(member)?))) {
            let replica;
            (replica, learning) = Replica::new((member, &team.devices[device]), (model, examples), training)?;
            hands.push((device, replica));
        }
        let first = &hands.first().ok_or_else(|| error!(Internal, "this process has no device"))?.1.space;
        if master.forms.is_empty() {
            master.forms = first.forms.clone();
            master.set_words(every, &first.words(every)?)?;
        }
        let mut replicas = Self {
            team: team.clone(),
            model: model.clone(),
            examples: examples.clone(),
            hands,
            shares: team.shares()?,
            conference: Conference::new(team, present.len()),
            owners: None,
            hot_rows: None,
            tally: Tally::default(),
            is_interrupted: false,
        };
        if training.batches.cache.is_some() && master.device.has_adapter() {
            replicas.place_hot_rows(training)?;
        }
        replicas.restart(master).map(|()| (replicas, learning))
    }

    /// Gives every replica the master's states.
    pub fn restart(&mut self, master: &Workspace) -> Result<()> {
        let words = master.words(every)?;
        self.hands.iter_mut().try_for_each(|(_, replica)| replica.space.set_words(every, &words))
    }

    fn place_hot_rows(&mut self, training: &Training) -> Result<()> {
        if let Some(hot_rows) = training.options.sharing.hot_rows {
            return self.keep(hot_rows, training);
        }
        let copied = self.rehearse()?;
        self.keep(HotRows::Spread, training)?;
        if self.rehearse()? < copied { Ok(()) } else { self.keep(HotRows::Copied, training) }
    }

    /// Fills each cache for the examples that its member will get.
    fn keep(&mut self, hot_rows: HotRows, training: &Training) -> Result<()> {
        let owners =
            (hot_rows == HotRows::Spread).then(|| self.team.owners(&self.examples.graph, &training.options.sharing));
        (self.owners, self.hot_rows) = (owners.transpose()?, Some(hot_rows));
        for at in 0..self.hands.len() {
            let all = &self.examples.parts[0];
            let own = if self.owners.is_some() { self.dealt(all, self.hands[at].1.member).0 } else { all.clone() };
            let Replica { space, course, .. } = &mut self.hands[at].1;
            course.release(space);
            course.data.feed = None;
            course.data.feed = Feed::new(space, &self.model, (&self.examples, &own), &training.batches)?;
        }
        Ok(())
    }

    /// The milliseconds that the slowest member takes for the first steps.
    fn rehearse(&mut self) -> Result<f64> {
        let mut chunks = self.examples.chunks(Split::Train, 0);
        chunks.truncate(REHEARSED_STEPS);
        let time = |replica: &mut Replica, batches: Vec<_>| {
            replica.rehearse(&batches)?;
            let start = Instant::now();
            replica.rehearse(&batches).map(|()| elapsed_ms(start))
        };
        let own = self.each(&chunks, time)?.into_iter().fold(0.0, f64::max);
        let all = self.team.world.as_ref().map_or(Ok(vec![own]), |world| world.gather(&own))?;
        Ok(all.into_iter().fold(0.0, f64::max))
    }

    /// A member's examples, and their share. One that has none takes the step on any, with no weight.
    fn dealt(&self, chunk: &[u32], member: usize) -> (Vec<u32>, f64) {
        let own: Vec<_> = match &self.owners {
            Some(owners) => {
                chunk.iter().copied().filter(|&own| owners[self.examples.node_of(own)] as usize == member).collect()
            }
            None => {
                let before = |member| self.shares[..member].iter().sum::<f64>();
                let end = |member| (chunk.len() as f64 * before(member) / before(self.shares.len())).round() as usize;
                chunk[end(member)..end(member + 1)].to_vec()
            }
        };
        let share = own.len() as f64 / chunk.len() as f64;
        (if own.is_empty() { chunk[..1].to_vec() } else { own }, share)
    }

    /// On all replicas at once, each with its share of every chunk.
    fn each<T: Send>(
        &mut self,
        chunks: &[Vec<u32>],
        work: impl Fn(&mut Replica, Vec<(Vec<u32>, f64)>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let batches = |(_, own): &(_, Replica)| chunks.iter().map(|chunk| self.dealt(chunk, own.member)).collect();
        let batches: Vec<_> = self.hands.iter().map(batches).collect();
        let jobs = self.hands.iter_mut().zip(batches).map(|((device, replica), own)| (*device, (replica, own)));
        let attend = |(replica, batches)| self.conference.attend(|| work(replica, batches));
        self.team.each(jobs.collect(), attend).into_iter().collect()
    }

    /// If a device is lost, the others do the epoch again from the master's states.
    pub fn epoch(
        &mut self,
        master: &mut Workspace,
        (training, epoch): (&Training, usize),
        stepping: &mut Stepping,
    ) -> Result<()> {
        self.outliving_losses(master, training, |replicas, master| {
            let (chunks, shares) = (replicas.examples.chunks(Split::Train, epoch), &replicas.shares.clone());
            let (conference, steps_before) = (&replicas.conference.clone(), stepping.steps);
            let work = |replica: &mut Replica, batches| {
                replica.work(&Shift { training, conference, shares, epoch, steps_before, batches })
            };
            let outcomes = replicas.each(&chunks, work)?;
            let own: f64 = outcomes.iter().map(|outcome| outcome.losses).sum();
            stepping.losses = master.device.world().map_or(Ok(vec![own]), |world| world.gather(&own))?.iter().sum();
            (stepping.steps, stepping.examples) = (steps_before + chunks.len() as u64, replicas.examples.counts[0]);
            outcomes.iter().for_each(|outcome| replicas.tally += outcome.tally);
            master.set_words(every, &outcomes[0].words)
        })
    }

    /// The members take the batches in turn.
    pub fn validate(&mut self, master: &mut Workspace, training: &Training) -> Result<Marked> {
        self.outliving_losses(master, training, |replicas, master| {
            let (members, mut marked) = (replicas.shares.len(), Marked::new(replicas.examples.loss));
            let work = |own: &mut Replica, _| own.course.validate(&mut own.space, [own.member, members]);
            replicas.each(&[], work)?.into_iter().for_each(|own| marked.append(own));
            match master.device.world() {
                Some(world) => marked.gathered(world),
                None => Ok(marked),
            }
        })
    }

    pub fn outliving_losses<T>(
        &mut self,
        master: &mut Workspace,
        training: &Training,
        mut work: impl FnMut(&mut Self, &mut Workspace) -> Result<T>,
    ) -> Result<T> {
        loop {
            let members = master.device.members();
            let mut attempt = || {
                if members < self.shares.len() || self.is_interrupted {
                    self.hands.clear();
                    let anew = || Self::new((&self.team, master), (&self.model, &self.examples), training);
                    let (rest, _) = interrupt::uninterrupted(anew)?;
                    *self = Self { tally: self.tally, ..rest };
                }
                work(self, master)
            };
            match attempt() {
                Err(cause) if master.device.outlives(&cause, members) => {}
                outcome => {
                    self.is_interrupted = outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Interrupted);
                    return outcome;
                }
            }
        }
    }
}
