//! What a model should learn from a graph: labels or targets, and the parts that they are split into.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndarray::{AsArray, Ix2};

use super::{Graph, with_type};
use crate::error::{Place, Result, error};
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
    /// Whether the -1 among `labels` stands for a missing value of their file, and so cannot be a label.
    pub(super) has_missing_labels: bool,
    targets: Option<Arc<Matrix>>,
    masks: BTreeMap<Split, Arc<Vec<bool>>>,
}

/// Refuses infinities. NaN marks a target that is unknown.
pub fn check_targets(targets: &Matrix) -> Result<()> {
    let infinite = |row| Some((row, targets.row(row).iter().position(|value| value.is_infinite())?));
    (0..targets.rows()).find_map(infinite).map_or(Ok(()), |(row, column)| {
        let found = targets.row(row)[column];
        Err(error!(Input, "row {row}, column {column}: expected a finite number, or NaN for unknown, found {found}"))
    })
}

impl Graph {
    /// Sets `y` to a class for each row of a model's output: each node, edge or graph. A negative one is unknown.
    ///
    /// Labels that are all -1 or +1 are two classes.
    pub fn with_labels(mut self, labels: &[i64]) -> Self {
        self.vocabulary.forget("y");
        self.set_labels(labels.to_vec());
        self
    }

    /// Sets `y` to the numbers that a model's output should have, or to 0 and 1 for several labels in a row.
    ///
    /// NaN marks an entry as unknown, and so does -1 among labels of 0 and 1.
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
        self.answers.has_missing_labels = false;
    }

    /// Sets `y`, or a node type's `y`, to the numbers that a file holds, with NaN where it holds none.
    ///
    /// One column of whole numbers becomes [`Self::labels`], unless those could not tell a missing value from a
    /// negative one. Training decides what the numbers mean, since that depends on the model's output.
    pub(crate) fn with_label_values(mut self, node_type: &str, values: Matrix) -> Result<Self> {
        if !node_type.is_empty() {
            return self.with_matrix(&with_type("y", node_type), values);
        }
        let column = || (0..values.rows()).map(|row| values.row(row)[0]);
        let is_whole = values.width() == 1 && column().all(|y| y.is_nan() || y.fract() == 0.0);
        let has_missing = is_whole && column().any(f32::is_nan);
        if !is_whole || has_missing && column().any(|y| y < 0.0) {
            return self.set_targets(values).map(|()| self);
        }
        self.set_labels(column().map(|y| if y.is_nan() { -1 } else { y as i64 }).collect());
        self.answers.has_missing_labels = has_missing;
        Ok(self)
    }

    pub(crate) fn targets(&self) -> Option<&Arc<Matrix>> {
        self.answers.targets.as_ref()
    }

    pub(crate) fn set_targets(&mut self, targets: Matrix) -> Result<()> {
        check_targets(&targets).at("y")?;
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
