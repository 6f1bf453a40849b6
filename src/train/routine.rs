//! A program that runs on batch after batch, after the neighbour searches that it depends on.

use std::sync::Arc;
use std::time::Duration;

use super::compiled::{Compiled, Extension, Work};
use super::feed::Feed;
use super::stepper::Stepper;
use super::workspace::Workspace;
use crate::error::Result;
use crate::graph::Graph;
use crate::ir::{Program, Slot};
use crate::nn::{Learning, Model, Searches};
use crate::session::Reads;
use crate::tune::FrozenChoices;

/// The configurations of a routine's main program and of its searches.
pub type Choices = [Option<FrozenChoices>; 2];

/// How a routine is made of a model.
pub struct Recipe<'a> {
    pub model: &'a Model,
    pub learning: Learning,
    /// Makes the outputs that are wanted of the model's, before the passes.
    pub finish: &'a dyn Fn(Program, &Learning) -> Program,
    /// Takes gradients, if they are wanted.
    pub extend: Option<&'a Extension<'a>>,
    pub choices: &'a Choices,
    /// The time for tuning its main program.
    pub tuning: Option<Duration>,
}

/// The host's side, which can prepare the next batch while this one runs.
pub struct Programs {
    /// Each batch must meet its conditions.
    model: Model,
    main: Compiled,
    /// With the lists that it finds.
    finder: Option<(Compiled, Vec<String>)>,
}

/// A batch, with the work of the first program that runs on it.
#[derive(Clone)]
pub struct Ready {
    graph: Graph,
    work: Arc<Work>,
}

/// The device's side.
pub struct Steppers {
    pub main: Stepper,
    finder: Stepper,
    /// The most that they have held at once, beside the states and a feature store.
    pub peak_bytes: u64,
    pub reads: Reads,
}

pub struct Routine {
    pub programs: Programs,
    pub steppers: Steppers,
}

fn unchanged(program: Program, _: bool) -> Result<(Program, Vec<Slot>)> {
    Ok((program, Vec::new()))
}

impl Routine {
    /// Also gives what the layers left, and the first batch.
    pub fn new(
        space: &mut Workspace,
        recipe: &Recipe,
        graph: &Graph,
        feed: Option<&Feed>,
    ) -> Result<(Self, Learning, Ready)> {
        let stepper = || Stepper::new(&space.device, &space.options);
        let mut steppers = Steppers { main: stepper(), finder: stepper(), peak_bytes: 0, reads: Reads::default() };
        let compile = |space: &mut Workspace, program, learning: &Learning, graph: &Graph, extend: &Extension| {
            let compiled = Compiled::new(&space.device, &space.options, program, graph, extend)?;
            space.provide(learning, &compiled)?;
            compiled.first_work(graph, feed).map(|work| (compiled, Arc::new(work)))
        };
        let (mut program, _, mut learning) = recipe.model.learned(graph, space.informed(&recipe.learning))?;
        let (mut finder, mut first, mut listed) = (None, None, graph.clone());
        if recipe.extend.is_some() && !learning.found.is_empty() {
            let (lists, outputs): (Vec<_>, Vec<_>) = learning.found.iter().cloned().unzip();
            let (compiled, work) =
                compile(space, program.keeping(outputs.as_flattened()), &learning, graph, &unchanged)?;
            steppers.finder.configure(&work, recipe.choices[1].as_ref())?;
            let own = (finder.insert((compiled, lists)), first.insert(Ready { graph: graph.clone(), work }));
            listed = steppers.find(own.0, own.1, space, feed)?;
            let asked = Learning { searches: Searches::Listed, ..space.informed(&recipe.learning) };
            (program, _, learning) = recipe.model.learned(&listed, asked)?;
        }
        let program = (recipe.finish)(program, &learning);
        let (mut main, work) = compile(space, program, &learning, &listed, recipe.extend.unwrap_or(&unchanged))?;
        main.has_gradients = recipe.extend.is_some();
        steppers.main.shared.iter_mut().try_for_each(|shared| shared.choose(&main, &work).map(drop))?;
        if let (Some(budget), None, Work::Laid(laid, _)) = (recipe.tuning, &recipe.choices[0], &*work) {
            steppers.main.planner.tune(laid, budget)?;
        }
        steppers.main.configure(&work, recipe.choices[0].as_ref())?;
        steppers.reads = Reads::default();
        learning.states.clear();
        Ok((
            Self { programs: Programs { model: recipe.model.clone(), main, finder }, steppers },
            learning,
            first.unwrap_or(Ready { graph: listed, work }),
        ))
    }

    pub fn choices(&self) -> Choices {
        [&self.steppers.main, &self.steppers.finder].map(|stepper| stepper.planner.frozen())
    }
}

impl Programs {
    pub fn prepare(&self, graph: Graph, feed: Option<&Feed>) -> Result<Ready> {
        self.model.check_graph(&graph)?;
        let first = self.finder.as_ref().map_or(&self.main, |(finder, _)| finder);
        Ok(Ready { work: first.work(&graph, feed)?.into(), graph })
    }
}

impl Steppers {
    pub fn run(
        &mut self,
        programs: &Programs,
        ready: &Ready,
        space: &mut Workspace,
        feed: Option<&Feed>,
    ) -> Result<()> {
        let work = match &programs.finder {
            Some(finder) => programs.main.work(&self.find(finder, ready, space, feed)?, feed)?.into(),
            None => ready.work.clone(),
        };
        self.step(false, (&programs.main, &work), space, feed)
    }

    fn step(
        &mut self,
        finds: bool,
        (compiled, work): (&Compiled, &Arc<Work>),
        space: &mut Workspace,
        feed: Option<&Feed>,
    ) -> Result<()> {
        let (own, other) = if finds { (&mut self.finder, &mut self.main) } else { (&mut self.main, &mut self.finder) };
        if space.options.memory_limit.is_some() {
            other.release();
        }
        let cached = feed.map_or(0, |feed| feed.store.bytes);
        own.run(compiled, work, &mut space.states, cached)?;
        self.peak_bytes = self.peak_bytes.max(own.bytes(cached) + other.bytes(cached));
        if let Work::Laid(_, reads) = &**work {
            self.reads += *reads;
        }
        Ok(())
    }

    /// The batch, with the edges that the searches find as lists of its own.
    fn find(
        &mut self,
        (finder, lists): &(Compiled, Vec<String>),
        ready: &Ready,
        space: &mut Workspace,
        feed: Option<&Feed>,
    ) -> Result<Graph> {
        self.step(true, (finder, &ready.work), space, feed)?;
        lists.iter().enumerate().try_fold(ready.graph.clone(), |graph, (position, name)| {
            let (ends, mut left) = (self.finder.output(2 * position)?, self.finder.output(2 * position + 1)?);
            let pairs = (0..ends.rows()).map(|edge| (ends.row(edge)[0] as u32, ends.row(edge)[1] as u32));
            // Each point has room for the most edges, and its own come first.
            let found = pairs.filter(|&(_, target)| {
                let left = &mut left.row_mut(target as usize)[0];
                *left -= 1.0;
                *left >= 0.0
            });
            graph.replacing_edges(name, found)
        })
    }

    pub fn release(&mut self) {
        self.main.release();
        self.finder.release();
    }
}
