//! What a model should learn from a graph: labels or targets, and the parts that they are split into.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{AsArray, Ix2};

use super::Graph;
use crate::error::{Place, Result};
use crate::matrix::Matrix;

/// A part of the labelled rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Split {
    /// What the weights are fitted to.
    Train,
    /// What is watched meanwhile, and decides when to stop.
    Validation,
    /// What is scored at the end.
    Test,
}

impl Split {
    pub(crate) const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];

    /// PyG's name for the split's mask, less `_mask`.
    pub(crate) fn name(self) -> &'static str {
        ["train", "val", "test"][self as usize]
    }
}

/// Each has a row for each of a model's output, which only training can check.
#[derive(Clone, Default)]
pub struct Answers {
    labels: Option<Arc<Vec<i64>>>,
    targets: Option<Arc<Matrix>>,
    masks: BTreeMap<Split, Arc<Vec<bool>>>,
}

impl Graph {
    /// Sets `y` to a class for each row of a model's output: each node, edge or graph. A negative one is unknown.
    pub fn with_labels(mut self, labels: &[i64]) -> Self {
        self.vocabulary.forget("y");
        self.set_labels(labels.to_vec());
        self
    }

    /// Sets `y` to the numbers that a model's output should have, or to 0 and 1 for several labels in a row.
    pub fn with_targets<'a>(mut self, targets: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.vocabulary.forget("y");
        self.set_targets(Matrix::from_view(targets.into())?).map(|()| self)
    }

    /// Says which rows of `y` are in this part. It is PyG's `train_mask`, `val_mask` or `test_mask`.
    pub fn with_mask(mut self, split: Split, mask: &[bool]) -> Self {
        self.set_mask(split, mask.to_vec());
        self
    }

    /// The class of each node, or of each graph in a batch. A negative class means unknown.
    pub fn labels(&self) -> Option<&[i64]> {
        self.answers.labels.as_ref().map(|labels| labels.as_slice())
    }

    pub(crate) fn set_labels(&mut self, labels: Vec<i64>) {
        (self.answers.labels, self.answers.targets) = (Some(Arc::new(labels)), None);
    }

    pub(crate) fn targets(&self) -> Option<&Arc<Matrix>> {
        self.answers.targets.as_ref()
    }

    pub(crate) fn set_targets(&mut self, targets: Matrix) -> Result<()> {
        targets.check_finite().at("y")?;
        (self.answers.labels, self.answers.targets) = (None, Some(Arc::new(targets)));
        Ok(())
    }

    pub(crate) fn mask(&self, split: Split) -> Option<&[bool]> {
        self.answers.masks.get(&split).map(|mask| mask.as_slice())
    }

    pub(crate) fn set_mask(&mut self, split: Split, mask: Vec<bool>) {
        self.answers.masks.insert(split, Arc::new(mask));
    }
}
