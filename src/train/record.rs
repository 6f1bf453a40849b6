//! The record, in a trained model's metadata, of the examples that its weights were fitted to.
//!
//! It holds no id, feature or label. For each dataset it has a digest of all the labelled examples, and one bit for
//! each example, in the order of their [`Keys`]. Only someone who has the dataset can tell which bit is whose.

use serde::{Deserialize, Serialize};

use super::keys::{Keys, unordered};
use super::split::RandomSplit;
use crate::error::{Result, error};
use crate::nn::{Model, TRAINING_KEY};

/// A file's metadata may have 100 MB. Larger datasets are covered by their seed alone.
const MOST_LISTED_EXAMPLES: usize = 1 << 26;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Whether wgnn may have trained the weights before it kept records.
    pub is_incomplete: bool,
    /// The latest random split, which further training keeps.
    pub random_split: Option<RandomSplit>,
    datasets: Vec<Dataset>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Dataset {
    population: u64,
    /// The one split that chose all the training examples, if there is one.
    random_split: Option<RandomSplit>,
    listings: Vec<Listing>,
}

/// The training examples, by one of [`Keys::identities`].
#[derive(Clone, Serialize, Deserialize)]
struct Listing {
    digest: u64,
    /// Four bits to a hexadecimal digit.
    trained: String,
}

/// The positions of the keys, in the keys' ascending order.
fn ascending(keys: &[u64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..keys.len());
    order.sort_unstable_by_key(|&position| keys[position]);
    order
}

impl Listing {
    fn new(keys: &[u64], is_trained: &[bool]) -> Self {
        // Examples with equal keys cannot be told apart later, so they count as trained on only if all of them are.
        let bits: Vec<_> = ascending(keys)
            .chunk_by(|&a, &b| keys[a] == keys[b])
            .flat_map(|equal| std::iter::repeat_n(equal.iter().all(|&position| is_trained[position]), equal.len()))
            .collect();
        let digit = |four: &[bool]| char::from_digit(four.iter().rfold(0, |sum, &bit| 2 * sum + u32::from(bit)), 16);
        Self { digest: unordered(keys.iter().copied()), trained: bits.chunks(4).filter_map(digit).collect() }
    }

    /// Whether each example was trained on, if the listing is of these examples.
    fn read(&self, keys: &[u64]) -> Option<Vec<bool>> {
        if self.trained.len() != keys.len().div_ceil(4) || self.digest != unordered(keys.iter().copied()) {
            return None;
        }
        let mut is_trained = vec![false; keys.len()];
        for (four, digit) in ascending(keys).chunks(4).zip(self.trained.chars()) {
            let bits = digit.to_digit(16)?;
            four.iter().enumerate().for_each(|(bit, &position)| is_trained[position] = bits >> bit & 1 == 1);
        }
        Some(is_trained)
    }
}

impl Dataset {
    fn read(&self, keys: &Keys) -> Option<Vec<bool>> {
        self.listings.iter().zip(&keys.identities).find_map(|(listing, keys)| listing.read(keys))
    }
}

impl Record {
    pub fn of(model: &Model) -> Result<Self> {
        let Some(text) = model.attachments.metadata.get(TRAINING_KEY) else { return Ok(Self::default()) };
        serde_json::from_str(text)
            .map_err(|cause| error!(Input, "{TRAINING_KEY}: the model's metadata is damaged: {cause}"))
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| error!(Internal, "{cause}"))
    }

    /// For each example of `keys`, whether the record says that it was trained on.
    pub fn trained_on(&self, keys: &Keys) -> Vec<bool> {
        let mut is_trained = vec![false; keys.rows.len()];
        for listed in self.datasets.iter().filter_map(|dataset| dataset.read(keys)) {
            is_trained.iter_mut().zip(listed).for_each(|(flag, is_listed)| *flag |= is_listed);
        }
        is_trained
    }

    /// Whether the weights were trained on what looks like the same graph with other examples or labels, by a split that
    /// `split` does not repeat. Any example may then have been trained on.
    pub fn has_unmatched_training(&self, keys: &Keys, split: RandomSplit) -> bool {
        self.datasets.iter().any(|dataset| {
            let is_repeated = dataset.random_split == Some(split) && !split.by_position;
            dataset.population == keys.population && !is_repeated && dataset.read(keys).is_none()
        })
    }

    /// Adds a run, which has these training examples, to those that the weights had.
    pub fn add(&mut self, keys: &Keys, is_trained: &[bool], split: Option<RandomSplit>) {
        let earlier = self.trained_on(keys);
        let is_trained = Vec::from_iter(earlier.iter().zip(is_trained).map(|(before, now)| before | now));
        let (same, others): (Vec<_>, Vec<_>) =
            self.datasets.drain(..).partition(|dataset| dataset.read(keys).is_some());
        let random_split = split.filter(|_| same.iter().all(|dataset| dataset.random_split == split));
        let listed = keys.identities.iter().filter(|keys| keys.len() <= MOST_LISTED_EXAMPLES);
        let listings = listed.map(|keys| Listing::new(keys, &is_trained)).collect();
        self.datasets = others;
        self.datasets.push(Dataset { population: keys.population, random_split, listings });
        self.random_split = split.or(self.random_split);
    }
}
