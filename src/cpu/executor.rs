//! Plans a bound program once, and then runs it without allocating.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::Level;

use super::invariants::Invariants;
use super::nesting::{is_share, nests};
use super::step::Step;
use super::values::{Place, Store};
use crate::error::{Result, error};
use crate::ir::{Leaf, Op, Slot, Transfer};
use crate::matrix::{Destination, Matrix};
use crate::passes::split::{Half, Transport};
use crate::passes::{Bound, BufferPool};
use crate::process::interrupt;
use crate::process::loops::serially;

/// A program with fewer parts to share runs on one thread, since waking another takes longer than it saves.
const LEAST_SHARED_PARTS: usize = 16;

pub struct Executor {
    bound: Bound,
    level: Level,
    steps: Vec<Step>,
    store: Store,
    invariants: Invariants,
    /// The buffer that each state is lent to during a run.
    states: Vec<(Slot, usize)>,
    /// Stands in the store for the buffer that a step is writing.
    placeholder: Matrix,
}

impl Executor {
    pub fn new(bound: Bound, level: Level) -> Result<Self> {
        let (mut last_uses, nests, is_share) = (bound.last_uses(), nests(&bound), is_share(&bound));
        for (index, nest) in nests.iter().enumerate() {
            last_uses[nest.root.0] = last_uses[nest.root.0].max(last_uses[index]);
        }
        let invariants = Invariants::of(&bound);
        let (mut store, mut steps) = (Store { places: Vec::new(), buffers: Vec::new(), nests }, Vec::new());
        let (mut homes, uses) = (vec![None; last_uses.len()], bound.program.use_counts());
        let outputs = BTreeMap::from_iter(bound.program.outputs().into_iter().zip(0..));
        let (mut pools, mut states) = (BTreeMap::<_, BufferPool>::new(), Vec::new());
        for (value, node) in bound.program.values() {
            if let Some(matrix) = bound.leaf(value) {
                store.places.push(Place::Host(matrix.for_kernels()?));
                continue;
            }
            if let Op::Leaf(Leaf::State(slot)) = &node.op {
                states.push((slot.clone(), store.buffers.len()));
                store.places.push(Place::Buffer(store.buffers.len()));
                store.buffers.push(Matrix::zeros(0, 1)?);
                continue;
            }
            let root = store.nests[value.0].root;
            let buffer = match homes[root.0] {
                Some(buffer) => buffer,
                None if invariants.is_kept[root.0] => {
                    store.buffers.push(Matrix::zeros(bound.rows(root), node.width)?);
                    *homes[root.0].insert(store.buffers.len() - 1)
                }
                None => {
                    // By the kind of rows as well as their number, so that the sharing holds on any graph.
                    let pool = pools.entry((bound.program[root].width, &bound.program[root].rows)).or_default();
                    let rows = bound.rows(root);
                    // In a share, halos make values of one kind differ in length. A buffer then grows to its longest.
                    let fits = |held: u64| held == rows as u64 || is_share && held < 4 * rows as u64;
                    let buffer = pool.take(value.0, rows as u64, fits).unwrap_or(store.buffers.len());
                    match store.buffers.get_mut(buffer) {
                        Some(held) if held.rows() >= rows => {}
                        Some(held) => *held = Matrix::zeros(rows, node.width)?,
                        None => store.buffers.push(Matrix::zeros(rows, node.width)?),
                    }
                    pool.put(buffer, store.buffers[buffer].rows() as u64, last_uses[root.0]);
                    *homes[root.0].insert(buffer)
                }
            };
            store.places.push(Place::Buffer(buffer));
            interrupt::check()?;
            let mut step = Step::new(&bound, value, buffer)?;
            let is_only_output = uses[value.0] == 1 && !node.op.is_transfer();
            step.output = outputs.get(&value).copied().filter(|_| is_only_output);
            steps.push(step);
        }
        Ok(Self { bound, level, steps, store, invariants, states, placeholder: Matrix::zeros(0, 1)? })
    }

    /// Whether `bound` is its own program on another graph.
    pub fn can_follow(&self, bound: &Bound) -> bool {
        Arc::ptr_eq(&self.bound.program, &bound.program) && !bound.is_derived
    }

    /// Moves to the same program bound to another graph. If this fails, the executor is of no more use.
    pub fn follow(&mut self, bound: Bound) -> Result<()> {
        self.invariants.follow(&self.bound, &bound);
        for (place, (value, node)) in self.store.places.iter_mut().zip(bound.program.values()) {
            match (place, bound.leaf(value)) {
                _ if matches!(node.op, Op::Leaf(Leaf::State(_))) => {}
                (Place::Buffer(index), _) => self.store.buffers[*index].set_rows(bound.rows(value))?,
                (Place::Host(held), leaf) => *held = leaf.unwrap_or(held).for_kernels()?,
            }
        }
        let mut changed = self.steps.iter_mut().filter(|step| !bound.has_structure_of(&self.bound, step.value));
        changed.try_for_each(|step| interrupt::check().and_then(|()| step.follow(&bound)))?;
        self.bound = bound;
        Ok(())
    }

    pub fn run(&mut self) -> Result<()> {
        self.run_observed(&mut || ())
    }

    /// Runs on `states`, of which `carried` are then replaced by the last outputs.
    pub fn step(
        &mut self,
        states: &mut BTreeMap<Slot, Matrix>,
        carried: &[Slot],
        transport: Option<&mut dyn Transport>,
    ) -> Result<()> {
        self.step_through(0..self.steps.len(), states, carried, transport)
    }

    /// Runs the operations on one side of the first one that receives.
    pub fn run_half(
        &mut self,
        half: Half,
        states: &mut BTreeMap<Slot, Matrix>,
        transport: &mut dyn Transport,
    ) -> Result<()> {
        let receives = |step: &Step| matches!(self.bound.program[step.value].op, Op::Transfer(Transfer::Receive(_)));
        self.step_through(half.of(&self.steps, receives), states, &[], Some(transport))
    }

    fn step_through(
        &mut self,
        steps: Range<usize>,
        states: &mut BTreeMap<Slot, Matrix>,
        carried: &[Slot],
        transport: Option<&mut dyn Transport>,
    ) -> Result<()> {
        let mut swap = |store: &mut Store, slot: &Slot, buffer: usize| {
            let state = states.get_mut(slot).ok_or_else(|| error!(Internal, "{slot:?} has no value"));
            state.map(|state| std::mem::swap(state, &mut store.buffers[buffer]))
        };
        self.states.iter().try_for_each(|(slot, buffer)| swap(&mut self.store, slot, *buffer))?;
        let outcome = self.run_range(steps, transport, &mut [], &mut || ());
        self.states.iter().try_for_each(|(slot, buffer)| swap(&mut self.store, slot, *buffer))?;
        outcome?;
        for (slot, output) in carried.iter().rev().zip(self.bound.program.listed_outputs.iter().rev()) {
            if let Place::Buffer(buffer) = self.store.places[output.0] {
                swap(&mut self.store, slot, buffer)?;
            }
        }
        Ok(())
    }

    /// Runs, and leaves each output in its destination. [`Self::output`] is then of no use.
    pub fn run_into(&mut self, outputs: &mut [Destination]) -> Result<()> {
        self.run_range(0..self.steps.len(), None, outputs, &mut || ())
    }

    /// Calls `after_step` as each operation ends.
    pub fn run_observed(&mut self, after_step: &mut (dyn FnMut() + Send)) -> Result<()> {
        self.run_range(0..self.steps.len(), None, &mut [], after_step)
    }

    fn run_range(
        &mut self,
        steps: Range<usize>,
        transport: Option<&mut dyn Transport>,
        outputs: &mut [Destination],
        after_step: &mut (dyn FnMut() + Send),
    ) -> Result<()> {
        let is_short = self.steps.iter().map(|step| step.parts() - 1).sum::<usize>() < LEAST_SHARED_PARTS;
        let run = || self.run_steps(steps, transport, outputs, after_step).and_then(|()| self.deliver(outputs));
        if is_short { serially(run) } else { run() }
    }

    fn run_steps(
        &mut self,
        steps: Range<usize>,
        mut transport: Option<&mut dyn Transport>,
        outputs: &mut [Destination],
        after_step: &mut dyn FnMut(),
    ) -> Result<()> {
        for step in &mut self.steps[steps] {
            if self.invariants.skips(step.value) {
                after_step();
                continue;
            }
            std::mem::swap(&mut self.placeholder, &mut self.store.buffers[step.buffer]);
            let first = self.store.nests[step.value.0].first;
            let callers = step.output.and_then(|position| outputs.get_mut(position)?.rows_mut());
            let outcome = self.placeholder.with_window(first..first + self.bound.rows(step.value), |out| {
                match (&self.bound.program[step.value].op, &mut transport) {
                    (Op::Transfer(Transfer::Send(exchange, parts)), Some(transport)) if parts.len() == 1 => {
                        transport.send(*exchange, self.store.get(parts[0]))
                    }
                    (&Op::Transfer(Transfer::Receive(exchange)), Some(transport)) => transport.receive(exchange, out),
                    _ => step.run(&mut self.bound, self.level, &self.store, &mut callers.unwrap_or(out.rows_mut())),
                }
            });
            std::mem::swap(&mut self.placeholder, &mut self.store.buffers[step.buffer]);
            outcome?;
            // An interrupted step skips some of its rows.
            interrupt::check()?;
            self.invariants.note_computed(step.value);
            after_step();
        }
        Ok(())
    }

    /// Checks the outputs that steps wrote in place, and copies the others.
    fn deliver(&self, outputs: &mut [Destination]) -> Result<()> {
        outputs.iter_mut().enumerate().try_for_each(|(position, output)| {
            match self.steps.iter().any(|step| step.output == Some(position)) && output.rows_mut().is_some() {
                true => output.check(),
                false => output.copy_from(self.output(position)),
            }
        })
    }

    pub fn output(&self, position: usize) -> &Matrix {
        self.store.get(self.bound.program.output(position))
    }

    /// Returns an output. The next run writes to `spare` instead, which has the same shape.
    pub fn replace_output(&mut self, position: usize, mut spare: Matrix) -> Result<Matrix> {
        let (program, value) = (&self.bound.program, self.bound.program.output(position));
        let is_repeated = program.listed_outputs.iter().filter(|&&own| own == value).count() > 1;
        match self.store.places[value.0] {
            Place::Buffer(index) if !is_repeated && !program[value].op.is_leaf() => {
                std::mem::swap(&mut self.store.buffers[index], &mut spare);
            }
            _ => Destination { array: spare.view_mut()?, order: None }.copy_from(self.store.get(value))?,
        }
        Ok(spare)
    }

    pub fn into_output(mut self) -> Arc<Matrix> {
        match &self.store.places[self.bound.program.output(0).0] {
            Place::Host(matrix) => matrix.clone(),
            Place::Buffer(index) => Arc::new(self.store.buffers.swap_remove(*index)),
        }
    }

    pub fn bound(&self) -> &Bound {
        &self.bound
    }

    /// The memory of every value and index table that a run touches.
    pub fn bytes(&self) -> u64 {
        let leaves = self.bound.program.values().filter(|(_, node)| node.op.is_leaf());
        let hosted = leaves.map(|(value, _)| self.store.get(value));
        let floats: usize = hosted.chain(&self.store.buffers).map(|matrix| matrix.padded().len()).sum();
        let mut graphs: Vec<_> = self.steps.iter().filter_map(|step| self.bound.csr(step.value).ok()).collect();
        graphs.sort_by_key(|csr| Arc::as_ptr(csr));
        graphs.dedup_by_key(|csr| Arc::as_ptr(csr));
        4 * (floats + graphs.iter().map(|csr| csr.rows() + csr.edges()).sum::<usize>()) as u64
    }

    /// Fills every buffer with NaN, so that an element that is never written shows.
    pub fn poison(&mut self) {
        self.invariants.are_current = false;
        self.store.buffers.iter_mut().for_each(|matrix| matrix.padded_mut().fill(f32::NAN));
    }
}
