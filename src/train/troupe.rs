//! Who takes a run's steps: one course, which several devices may share, or a replica on each.

use std::sync::Arc;

use super::Training;
use super::course::{Course, Stepping};
use super::examples::Examples;
use super::replicas::Replicas;
use super::routine::Choices;
use super::scoring::Marked;
use super::workspace::{Workspace, every};
use crate::checksum::Checksum;
use crate::device::Device;
use crate::dist::{Strategy, Tally, Teamwork, Way};
use crate::error::{Result, ensure};
use crate::nn::{Learning, Model};

pub enum Troupe {
    One(Box<Course>),
    Replicas(Box<Replicas>),
}

impl Troupe {
    pub fn new(
        space: &mut Workspace,
        material: (&Model, &Arc<Examples>),
        training: &Training,
        choices: &[Choices; 2],
    ) -> Result<(Self, Learning)> {
        let sharing = &training.options.sharing;
        if let Some(team) = space.device.team().cloned() {
            if material.1.is_sampled() && matches!(sharing.strategy, Strategy::Auto | Strategy::Graph) {
                let sends_halos = sharing.staleness > 0 || sharing.halo != Default::default();
                ensure!(!sends_halos, "sampled training is data-parallel, and has no halos to round or to keep");
                let has_both = sharing.local_steps > 1 && sharing.gradient_share < 1.0;
                ensure!(!has_both, "with local steps no gradients are sent, so no share of them can be");
                return Replicas::new((&team, space), material, training)
                    .map(|(replicas, learning)| (Self::Replicas(replicas.into()), learning));
            }
            ensure!(sharing.local_steps == 1, "local steps are for data-parallel training; give a fan-out");
            ensure!(
                training.batches.cache.is_none(),
                "on several devices, a cache is for the strategy `auto` or `graph`"
            );
            ensure!(training.tuning.is_none(), "a step that is split is not tuned; tune each adapter on its own first");
            let is_constant = material.1.is_constant(crate::Split::Train);
            ensure!(sharing.staleness == 0 || is_constant, "halos can be kept only if every step is on the same graph");
        }
        Course::new(space, material, (training, true), choices)
            .map(|(course, learning)| (Self::One(course.into()), learning))
    }

    /// Of several devices, the one that is faster than all of them together.
    pub fn faster_alone(&self, space: &Workspace) -> Option<Device> {
        let Self::One(course) = self else { return None };
        space.device.team()?.alone(course.steps.routine.steppers.main.shared.as_ref()?.way()?)
    }

    /// After the workspace's states have changed.
    pub fn restart(&mut self, space: &mut Workspace, training: &Training) -> Result<()> {
        let Self::Replicas(replicas) = self else { return Ok(()) };
        replicas.outliving_losses(space, training, |replicas, master| replicas.restart(master))
    }

    pub fn train(&mut self, space: &mut Workspace, at: (&Training, usize), stepping: &mut Stepping) -> Result<()> {
        match self {
            Self::Replicas(replicas) => replicas.epoch(space, at, stepping),
            Self::One(course) => course.train(space, at.1, stepping),
        }?;
        // Every rank and replica updates the weights itself, and unlike devices round differently.
        if let Some(world) = space.device.clone().world() {
            let (words, mut sum) = (space.words(every)?, Checksum::default());
            sum.words(&words);
            if world.gather(&sum.sum())?.iter().any(|&other| other != sum.sum()) {
                space.set_words(every, &world.broadcast(&words)?)?;
            }
        }
        self.restart(space, at.0)
    }

    pub fn validate(&mut self, space: &mut Workspace, training: &Training) -> Result<Marked> {
        let course = match self {
            Self::Replicas(replicas) => return replicas.validate(space, training),
            Self::One(course) => course,
        };
        let marked = course.validate(space, [0, 1])?;
        match space.device.world().filter(|_| course.data.examples.graph.piece.is_some()) {
            Some(world) => marked.gathered(world),
            None => Ok(marked),
        }
    }

    pub fn choices(&self) -> [Choices; 2] {
        if let Self::One(course) = self { course.choices() } else { Default::default() }
    }

    /// Its only one, or its first replica's.
    pub fn course(&mut self) -> &mut Course {
        match self {
            Self::One(course) => course,
            Self::Replicas(replicas) => &mut replicas.hands[0].1.course,
        }
    }

    /// As [`Course::release`], of the fullest device.
    pub fn release(&mut self, space: &Workspace) -> [u64; 2] {
        match self {
            Self::One(course) => course.release(space),
            Self::Replicas(replicas) => {
                replicas.hands.iter_mut().map(|(_, own)| own.course.release(&own.space)).max().unwrap_or_default()
            }
        }
    }

    /// `device` is the one that was asked for.
    pub fn teamwork(&self, device: &Device) -> Result<Option<Teamwork>> {
        let Some(team) = device.team() else { return Ok(None) };
        let (strategy, tally, hot_rows) = match self {
            Self::Replicas(replicas) => ("data-parallel".to_owned(), replicas.tally, replicas.hot_rows),
            Self::One(course) => {
                let shared = course.steps.routine.steppers.main.shared.as_ref();
                let way = shared.and_then(|shared| shared.way()).unwrap_or(Way::Alone(0));
                (way.to_string(), shared.map_or(Tally::default(), |shared| shared.tally), None)
            }
        };
        Ok(Some(Teamwork { hot_rows, ..team.teamwork(strategy, tally)? }))
    }
}
