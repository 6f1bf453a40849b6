//! The steps of a program that several devices share. The host keeps the states, so a lost device takes none along.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::compiled::{Compiled, Work};
use crate::device::Device;
use crate::dist::{Crew, Job, Legacy, Tally, Team, Way};
use crate::error::{Result, error};
use crate::ir::Slot;
use crate::matrix::Matrix;
use crate::passes::Topology;
use crate::session::Options;

pub struct SharedSteps {
    device: Device,
    team: Arc<Team>,
    options: Options,
    /// It is chosen once for so many members.
    way: Option<(Way, usize)>,
    /// With the work that it is set up for.
    crew: Option<(Crew, Arc<Work>)>,
    /// Of the crew that was released, with its work.
    legacy: Option<(Legacy, Weak<Work>)>,
    pub tally: Tally,
}

impl SharedSteps {
    pub fn new(device: &Device, options: &Options) -> Option<Self> {
        let (team, device, options) = (device.team()?.clone(), device.clone(), options.clone());
        Some(Self { device, team, options, way: None, crew: None, legacy: None, tally: Tally::default() })
    }

    pub fn way(&self) -> Option<Way> {
        self.way.map(|(way, _)| way)
    }

    fn with_job<T>(&self, compiled: &Compiled, work: &Work, take: impl FnOnce(&Job) -> Result<T>) -> Result<T> {
        let Work::Shared(bound, graph) = work else { return Err(error!(Internal, "the work is for one device")) };
        let (chosen, is_training) = (compiled.chosen.as_ref(), compiled.has_gradients);
        let options = &if is_training {
            self.options.clone()
        } else {
            self.options.clone().sharing(self.options.sharing.exact())
        };
        take(&Job { bound, lower: None, topology: &Topology::new(graph), options, chosen, is_training })
    }

    pub fn choose(&mut self, compiled: &Compiled, work: &Work) -> Result<Way> {
        let members = self.device.members();
        let kept = self.way.filter(|&(_, earlier)| earlier == members).map(|(way, _)| way);
        self.legacy.take_if(|_| kept.is_none());
        let way = kept.map_or_else(|| self.with_job(compiled, work, |job| self.team.choose(job)), Ok)?;
        Ok(self.way.insert((way, members)).0)
    }

    pub fn run(&mut self, compiled: &Compiled, work: &Arc<Work>, states: &mut BTreeMap<Slot, Matrix>) -> Result<()> {
        loop {
            let members = self.device.members();
            match self.attempt(compiled, work, states) {
                Err(cause) if self.device.outlives(&cause, members) => {}
                outcome => return outcome,
            }
        }
    }

    fn attempt(&mut self, compiled: &Compiled, work: &Arc<Work>, states: &mut BTreeMap<Slot, Matrix>) -> Result<()> {
        if !self.crew.as_ref().is_some_and(|(crew, own)| Arc::ptr_eq(own, work) && crew.is_sound()) {
            self.release();
        }
        let mut crew = match self.crew.take() {
            Some((crew, _)) => crew,
            None => {
                let way = self.choose(compiled, work)?;
                let mut crew = self.with_job(compiled, work, |job| Crew::new(&self.team, job, way))?;
                if let Some((legacy, earlier)) = self.legacy.take() {
                    crew.inherit(legacy, earlier.as_ptr() == Arc::as_ptr(work));
                }
                crew
            }
        };
        crew.run(states)?;
        self.tally += crew.tally;
        for (slot, next) in compiled.carried.iter().rev().zip(crew.results.iter_mut().rev()) {
            std::mem::swap(states.get_mut(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"))?, next);
        }
        self.crew = Some((crew, work.clone()));
        Ok(())
    }

    pub fn crew(&self) -> Option<&Crew> {
        self.crew.as_ref().map(|(crew, _)| crew)
    }

    pub fn release(&mut self) {
        if let Some((crew, work)) = self.crew.take() {
            self.legacy = Some((crew.into_legacy(), Arc::downgrade(&work)));
        }
    }
}
