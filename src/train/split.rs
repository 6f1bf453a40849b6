//! Which examples are for training, validation and testing.
//!
//! No score may come from an example that the weights were fitted to, in this run or an earlier one. A random split
//! therefore depends on what the examples are, and not on their order or on the run's seed, and every split is checked
//! against the model's [`Record`].

use serde::{Deserialize, Serialize};

use super::Training;
use super::keys::{Keys, mix};
use super::masks::Masks;
use super::record::Record;
use super::state::Draw;
use crate::error::{Result, ensure};
use crate::graph::Split;
use crate::random::Random;

/// The examples of each [`Split`], in ascending order.
pub type Parts = [Vec<u32>; 3];

/// The shares of a random split that are held out.
#[derive(Clone, Copy)]
pub struct Shares {
    pub validation: f64,
    pub test: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RandomSplit {
    pub seed: u64,
    /// Whether it shuffles the examples' positions, as was done for models and checkpoints that have no record.
    pub by_position: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The graph's masks, or its labelled pairs.
    Given,
    Random(RandomSplit),
}

/// A run's split.
pub struct Division {
    pub parts: Parts,
    pub source: Source,
    /// Why there are no examples to validate or test on, if earlier training is the cause.
    pub withheld: Option<&'static str>,
    /// The model's record once this run has trained it.
    pub record: Record,
}

/// What decides a split beside the graph.
pub struct Splitter<'a> {
    pub training: &'a Training,
    /// Of the weights that the run starts from.
    pub record: Record,
    /// The random split of the checkpoint that the run goes on from.
    pub resumed: Option<RandomSplit>,
}

const NO_RECORD: &str = "the model does not record which examples it was trained on; give the seed of that training, \
                         which its card states, as the split seed, or give the graph masks";
const UNMATCHED: &str = "the model was trained on another split of what seems to be this graph, with other examples or \
                         labels; give that split as masks, or give a split seed if the data is new to the model";
const ALL_SEEN: &str = "the model has been trained on every labelled example";

/// Divides the labelled `rows` by masks. Without a training mask, what is not held out is trained on.
pub fn parts_by_masks(masks: &Masks, rows: &[u32], training: &Training) -> Result<Parts> {
    let is_in = |split: Split, row: u32| masks[split as usize].as_ref().map(|mask| mask.flags[row as usize]);
    let mut apart = vec![(Split::Train, Split::Validation), (Split::Train, Split::Test)];
    // Validation examples decide nothing unless patience chooses the weights by them.
    apart.extend(training.patience.map(|_| (Split::Validation, Split::Test)));
    for (first, second) in apart {
        let (Some(first), Some(second)) = (&masks[first as usize], &masks[second as usize]) else { continue };
        let shared = rows.iter().filter(|&&row| first.flags[row as usize] && second.flags[row as usize]).count();
        ensure!(
            shared == 0,
            "`{}` and `{}` overlap in {shared} labelled examples, which would flatter the scores; put each in one part",
            first.name,
            second.name
        );
    }
    let is_held_out = |row| is_in(Split::Validation, row) == Some(true) || is_in(Split::Test, row) == Some(true);
    Ok(Split::ALL.map(|split| {
        let is_member = |&row: &u32| is_in(split, row).unwrap_or(split == Split::Train && !is_held_out(row));
        rows.iter().copied().filter(is_member).collect()
    }))
}

impl RandomSplit {
    /// Returns positions in `keys`. Examples that `was_trained` marks stay in training.
    fn draw(self, keys: &[u64], was_trained: &[bool], shares: Shares) -> [Vec<usize>; 3] {
        let mut order = Vec::from_iter(0..keys.len());
        if self.by_position {
            Random::keyed([Draw::Split as u64, self.seed]).shuffle(&mut order);
        } else {
            order.sort_by_cached_key(|&position| mix(self.seed, keys[position]));
        }
        let mut groups = Vec::from_iter(order.chunk_by(|&a, &b| !self.by_position && keys[a] == keys[b]));
        let count = groups.len();
        let size = |share: f64| ((share * count as f64).round() as usize).max(usize::from(count >= 3));
        let (validation, test) = (size(shares.validation), size(shares.test));
        // Test examples come first and validation next, so that a few more labels move none from training to testing.
        if self.by_position {
            groups.rotate_right(validation + test);
        }
        let (trained, fresh): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|group| group.iter().any(|&position| was_trained[position]));
        let (test, rest) = fresh.split_at(test.min(fresh.len()));
        let (validation, rest) = rest.split_at(validation.min(rest.len()));
        [[rest, &trained].concat().concat(), validation.concat(), test.concat()]
    }
}

impl Splitter<'_> {
    /// Takes the graph's own split, unless it holds out what the weights were trained on.
    pub fn given(self, keys: &Keys, parts: Parts) -> Result<Division> {
        let was_trained = self.record.trained_on(keys);
        for (split, name) in [(Split::Test, "test"), (Split::Validation, "validation")] {
            let positions = parts[split as usize].iter().filter_map(|row| keys.rows.binary_search(row).ok());
            let seen = positions.filter(|&position| was_trained[position]).count();
            ensure!(
                seen == 0,
                "the model has been trained on {seen} of these {name} examples, which would flatter its score; \
                 keep the split that it was trained with, or start from new weights"
            );
        }
        Ok(self.division(keys, parts, Source::Given, None))
    }

    /// Draws a split. Where no example is known to be new to the weights, none is scored.
    pub fn random(mut self, keys: &Keys, shares: Shares) -> Division {
        let by_position = self.record.is_incomplete;
        let unstated = RandomSplit { seed: if by_position { self.training.seed } else { 0 }, by_position };
        let kept = self.resumed.or(self.record.random_split).unwrap_or(unstated);
        let split = match self.training.split_seed {
            Some(seed) if seed != kept.seed => RandomSplit { seed, by_position },
            _ => kept,
        };
        let mut withheld = match self.training.split_seed {
            Some(_) => None,
            None if self.record.is_incomplete => Some(NO_RECORD),
            None => self.record.has_unmatched_training(keys, split).then_some(UNMATCHED),
        };
        self.record.is_incomplete &= withheld.is_some();
        let was_trained = self.record.trained_on(keys);
        let mut parts = split.draw(&keys.for_drawing, &was_trained, shares).map(|positions| {
            let mut rows = Vec::from_iter(positions.into_iter().map(|position| keys.rows[position]));
            rows.sort_unstable();
            rows
        });
        if withheld.is_some() {
            parts[1..].iter_mut().for_each(Vec::clear);
        } else if parts[Split::Test as usize].is_empty() && was_trained.len() >= 3 {
            withheld = Some(ALL_SEEN);
        }
        self.division(keys, parts, Source::Random(split), withheld)
    }

    fn division(mut self, keys: &Keys, parts: Parts, source: Source, withheld: Option<&'static str>) -> Division {
        let is_trained = Vec::from_iter(keys.rows.iter().map(|row| parts[0].binary_search(row).is_ok()));
        self.record.add(keys, &is_trained, source.random());
        Division { parts, source, withheld, record: self.record }
    }
}

impl Source {
    pub fn random(self) -> Option<RandomSplit> {
        if let Self::Random(split) = self { Some(split) } else { None }
    }
}
