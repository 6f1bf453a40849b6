//! What the programs of one run share: the device, and the weights on it.

use std::collections::BTreeMap;

use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::ir::{Leaf, Op, Program, Slot, key_of};
use crate::matrix::Matrix;
use crate::nn::{Learning, Stored, Tensor};
use crate::plan::Precision;
use crate::random::Random;
use crate::runtime::States;
use crate::session::Options;

/// Sets the uses of a run's seed apart.
#[derive(Clone, Copy)]
pub enum Draw {
    Split = 1,
    Order,
    Sample,
    Negative,
    Dropout,
}

pub struct TrainState {
    pub device: Device,
    pub options: Options,
    pub states: States,
    /// Of the weights and the optimiser's moments.
    pub forms: BTreeMap<Slot, Stored>,
    /// The widths of the states that the host writes before each step.
    written: BTreeMap<Slot, usize>,
}

pub fn every(_: &Slot) -> bool {
    true
}

impl TrainState {
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        let mut options = Options { tells_every_rank: true, ..options.clone() }.without_unused_limit(device);
        options.runtime.is_reproducible = true;
        options.sharing.check()?;
        let refused = [
            ("half precision", options.runtime.precision != Precision::F32),
            ("reordering", options.reorder),
            ("feedback", options.feedback),
            ("frozen choices", options.runtime.frozen.is_some()),
            ("a fallback to the CPU", options.falls_back),
        ];
        for (name, is_asked) in refused {
            ensure!(!is_asked, "gradients are not taken with {name}");
        }
        let (device, forms, written) = (device.revived()?, BTreeMap::new(), BTreeMap::new());
        let states = device.local("").map(States::on).unwrap_or_default();
        Ok(Self { states, device, options, forms, written })
    }

    /// Returns `learning`, with the layouts that the weights already have.
    pub fn informed(&self, learning: &Learning) -> Learning {
        let states = self.forms.iter().map(|(slot, form)| (slot.clone(), (form.clone(), Vec::new())));
        Learning { states: states.collect(), ..learning.clone() }
    }

    /// Gives a first value to each state that lacks one.
    pub fn provide(&mut self, learning: &Learning, program: &Program) -> Result<()> {
        for (slot, (form, values)) in &learning.states {
            if !self.states.has(slot) {
                self.states.set(slot, form.matrix(values)?)?;
                self.forms.insert(slot.clone(), form.clone());
            }
        }
        for node in &program.nodes {
            let (Op::Leaf(Leaf::State(slot)), width) = (&node.op, node.width) else { continue };
            match slot {
                _ if self.states.has(slot) => (),
                Slot::Moment(_, name) => {
                    let form = self.forms[&Slot::Parameter(name.clone())].clone();
                    self.states.set(slot, Matrix::zeros(form.rows, form.width)?)?;
                    self.forms.insert(slot.clone(), form);
                }
                _ => {
                    self.states.set(slot, Matrix::from_fn(1, width, |_, column| key_of(column))?)?;
                    self.written.insert(slot.clone(), width);
                }
            }
        }
        Ok(())
    }

    /// What the states take of an adapter's memory. Each of several devices counts its copies itself.
    pub fn resident_bytes(&self) -> u64 {
        if self.device.group().is_some() { 0 } else { self.states.bytes() }
    }

    /// Dropout depends on the seed and the step alone, so a resumed run has no generator to restore.
    pub fn begin_step(&mut self, seed: u64, step: u64, rates: [f32; 3]) -> Result<()> {
        for (slot, &width) in &self.written {
            let row = match *slot {
                Slot::Noise(site) => {
                    let mut random = Random::keyed([Draw::Dropout as u64, seed, step, site as u64]);
                    Matrix::from_fn(1, width, |_, _| key_of(random.below(1 << 30)))
                }
                Slot::Rate(which, _) => Matrix::from_fn(1, width, |_, _| rates[which]),
                _ => Err(error!(Internal, "{slot:?} has no first value")),
            };
            self.states.set(slot, row?)?;
        }
        Ok(())
    }

    /// Returns the `wanted` weights and the optimiser's moments, one after the other.
    pub fn words(&self, wanted: fn(&Slot) -> bool) -> Result<Vec<u32>> {
        let mut words = Vec::new();
        for slot in self.forms.keys().filter(|slot| wanted(slot)) {
            self.states
                .read(slot, |own| (0..own.rows()).for_each(|row| words.extend(bytemuck::cast_slice(own.row(row)))))?;
        }
        Ok(words)
    }

    /// Takes what [`Self::words`] returned.
    pub fn set_words(&mut self, wanted: fn(&Slot) -> bool, words: &[u32]) -> Result<()> {
        let mut values = words.iter().copied().map(f32::from_bits);
        for (slot, form) in self.forms.iter().filter(|(slot, _)| wanted(slot)) {
            self.states.set(slot, Matrix::from_fn(form.rows, form.width, |_, _| values.next().unwrap_or(f32::NAN))?)?;
        }
        Ok(())
    }

    /// A state in PyG's shape, which must be finite.
    pub fn tensor(&self, slot: &Slot) -> Result<Tensor> {
        let tensor = self.states.read(slot, |matrix| self.forms[slot].tensor(matrix))?;
        match (tensor.values.iter().find(|value| !value.is_finite()), slot) {
            (Some(value), Slot::Parameter(name) | Slot::Statistic(name)) => {
                Err(error!(Numeric, "`{name}` has become {value}"))
            }
            (Some(value), Slot::Moment(_, name)) => Err(error!(Numeric, "the gradient of `{name}` has become {value}")),
            _ => Ok(tensor),
        }
    }

    /// The parameters and statistics as they are now.
    pub fn weights(&self) -> Result<BTreeMap<String, Tensor>> {
        let named = self.forms.keys().filter_map(|slot| match slot {
            Slot::Parameter(name) | Slot::Statistic(name) => Some((name, slot)),
            _ => None,
        });
        named.map(|(name, slot)| Ok((name.to_string(), self.tensor(slot)?))).collect()
    }
}
