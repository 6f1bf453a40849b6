//! What a model should learn from a graph: labels or targets, and the masks that split them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ndarray::{AsArray, Ix2};

use super::split_names::{LinkContent, LinkName};
use super::{Graph, split_type, with_type};
use crate::error::{Place, Result, error};
use crate::matrix::Matrix;

/// A split of the labelled rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Split {
    /// The rows that the weights are fitted to.
    Train,
    /// The rows that are scored during training, and decide when it stops.
    Validation,
    /// The rows that are scored after training.
    Test,
}

impl Split {
    pub(crate) const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];

    /// PyG's name for the split's mask, without `_mask`.
    pub(crate) fn name(self) -> &'static str {
        ["train", "val", "test"][self as usize]
    }

    pub(crate) fn mask_name(self) -> String {
        format!("{}_mask", self.name())
    }
}

/// A graph's labels or targets, and their masks. Each has a row for each row of a model's output, which only training
/// can check.
#[derive(Clone, Default)]
pub struct Labels {
    classes: Option<Arc<Vec<i64>>>,
    /// Whether the -1 among `classes` stands for a missing value of their file, and so cannot be a label.
    pub(super) has_missing_labels: bool,
    targets: Option<Arc<Matrix>>,
    masks: BTreeMap<Split, Arc<Vec<bool>>>,
    /// The labels and masks of pairs such as `edge_label_index`, by [`LinkName::stored`]. They are not fields, since an
    /// edge field has a row for each edge of `edge_index`.
    of_pairs: BTreeMap<String, Arc<Matrix>>,
}

/// Refuses infinities. NaN marks a target that is unknown.
pub fn check_targets(targets: &Matrix) -> Result<()> {
    let infinite = |row| Some((row, targets.row(row).iter().position(|value| value.is_infinite())?));
    (0..targets.rows()).find_map(infinite).map_or(Ok(()), |(row, column)| {
        let found = targets.row(row)[column];
        Err(error!(Input, "row {row}, column {column}: expected a finite number, or NaN for unknown, found {found}"))
    })
}

/// Stacks `parts` vertically. Returns `None` unless all are present and have the same width.
fn stacked(parts: &[Option<Arc<Matrix>>]) -> Result<Option<Matrix>> {
    let Some(parts) = parts.iter().map(Option::as_deref).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let width = parts.first().map_or(1, |part| part.width());
    if parts.iter().any(|part| part.width() != width) {
        return Ok(None);
    }
    let rows = Vec::from_iter(parts.iter().flat_map(|part| (0..part.rows()).map(|row| part.row(row))));
    Matrix::from_fn(rows.len(), width, |row, column| rows[row][column]).map(Some)
}

impl Graph {
    /// Sets `y` to a class for each row of a model's output: each node, edge or graph. A negative class means unknown.
    ///
    /// Labels that are all -1 or +1 are two classes.
    pub fn with_labels(mut self, labels: &[i64]) -> Self {
        self.vocabulary.forget("y");
        self.set_labels(labels.to_vec());
        self
    }

    /// Sets `y` to the numbers that a model should output, or to 0 and 1 for multi-label classification.
    ///
    /// NaN marks an entry as unknown, and so does -1 among labels of 0 and 1.
    pub fn with_targets<'a>(mut self, targets: impl AsArray<'a, f32, Ix2>) -> Result<Self> {
        self.vocabulary.forget("y");
        self.set_targets(Matrix::from_view(targets.into())?).map(|()| self)
    }

    /// Sets which rows of `y` are in `split`, as PyG's `train_mask`, `val_mask` or `test_mask` does.
    pub fn with_mask(mut self, split: Split, mask: &[bool]) -> Self {
        self.set_mask(split, mask.to_vec());
        self
    }

    /// Returns the class of each node, or of each graph in a batch. A negative class means unknown.
    pub fn labels(&self) -> Option<&[i64]> {
        self.labels.classes.as_ref().map(|labels| labels.as_slice())
    }

    pub(crate) fn set_labels(&mut self, labels: Vec<i64>) {
        (self.labels.classes, self.labels.targets) = (Some(Arc::new(labels)), None);
        self.labels.has_missing_labels = false;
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
        self.labels.has_missing_labels = has_missing;
        Ok(self)
    }

    /// Whether [`Self::labels`] has -1 for values that its file lacked.
    pub(crate) fn has_missing_labels(&self) -> bool {
        self.labels.has_missing_labels
    }

    /// `y` as numbers, whether it holds labels or targets, with NaN for what its file lacked.
    pub(crate) fn label_values(&self) -> Result<Option<Arc<Matrix>>> {
        let Some(labels) = self.labels() else { return Ok(self.targets().cloned()) };
        let value =
            |row: usize, _| if self.has_missing_labels() && labels[row] < 0 { f32::NAN } else { labels[row] as f32 };
        Ok(Some(Matrix::from_fn(labels.len(), 1, value)?.into()))
    }

    /// Sets a field, or the labels or mask of a list of pairs if the name is one of theirs.
    pub(super) fn with_named_values(self, name: &str, values: Matrix) -> Result<Self> {
        match LinkName::parse(name).filter(|link| matches!(link.content, LinkContent::Labels | LinkContent::Mask)) {
            Some(link) => self.with_link_values(&link.stored(split_type(name).1), values),
            None => self.with_matrix(name, values),
        }
    }

    /// Sets labels or a mask, such as `edge_label`. `values` belongs to the matching list of pairs if it has a row for
    /// each pair, and otherwise to the edges.
    pub(crate) fn with_link_values(mut self, name: &str, values: Matrix) -> Result<Self> {
        let pairs = LinkName::parse(name).map(|link| link.pairs().stored(split_type(name).1)).unwrap_or_default();
        let count = self.edge_list(&pairs).ok().map(|list| list.csr.edges());
        self.labels.of_pairs.remove(name);
        if count != Some(values.rows()) {
            let rows = values.rows();
            return self.with_matrix(name, values).map_err(|cause| match count {
                Some(count) => error!(Input, "expected {count} rows, one per pair of `{pairs}`, found {rows}"),
                None => cause,
            });
        }
        check_targets(&values)?;
        self.set_usable(name);
        // With as many edges as pairs, a model may also read the values as a field of the edges.
        self = self.clone().with_matrix(name, values.rows_at(0..values.rows())?).unwrap_or(self);
        self.labels.of_pairs.insert(name.to_owned(), values.into());
        Ok(self)
    }

    /// Refuses from now on the labels and masks of the pairs in `list`, which is about to change.
    pub(super) fn forget_labels_of_list(&mut self, list: &str) {
        let pairs_of = |name: &str| LinkName::parse(name).map(|link| link.pairs().stored(split_type(name).1));
        for name in
            Vec::from_iter(self.labels.of_pairs.keys().filter(|name| pairs_of(name).as_deref() == Some(list)).cloned())
        {
            self.labels.of_pairs.remove(&name);
            self.set_unusable(&name, error!(Input, "{name}: `{list}` has changed since; set it again"));
        }
    }

    /// Returns what [`Self::with_link_values`] set, in the order of the pairs or edges.
    pub(crate) fn link_values(&self, name: &str) -> Result<Option<Arc<Matrix>>> {
        if let Some(values) = self.labels.of_pairs.get(name) {
            return Ok(Some(values.clone()));
        }
        self.field(name).map(|values| Matrix::from_view(values.view()).map(Arc::new)).transpose()
    }

    /// The labels and masks of pairs that are not also fields.
    pub(crate) fn values_of_pairs(&self) -> impl Iterator<Item = (&str, &Matrix)> {
        let all = self.labels.of_pairs.iter().map(|(name, values)| (name.as_str(), &**values));
        all.filter(|(name, _)| self.stored_field(name).is_err())
    }

    /// Sets the batch's labels and masks by concatenating those of `graphs`.
    ///
    /// A field that only some of the graphs have is marked unusable, so that training does not silently go without it.
    pub(super) fn with_labels_of(mut self, graphs: &[&Self]) -> Result<Self> {
        let partial = |name: &str| error!(Input, "{name}: expected it in every graph of the batch, and of one width");
        let numbers_alike = graphs.iter().all(|graph| graph.class_names() == graphs[0].class_names());
        if let Some(names) = graphs[0].class_names().filter(|_| numbers_alike) {
            self.vocabulary.classes.insert("y".to_owned(), names.into());
        }
        let labels = graphs.iter().map(|graph| graph.labels().filter(|_| !graph.has_missing_labels()));
        if let (Some(labels), true) = (labels.collect::<Option<Vec<_>>>(), numbers_alike) {
            self.set_labels(labels.concat());
        } else {
            let values = graphs.iter().map(|graph| graph.label_values()).collect::<Result<Vec<_>>>()?;
            match stacked(&values)?.filter(|_| numbers_alike) {
                Some(values) if graphs.iter().all(|graph| graph.labels().is_some()) => {
                    self = self.with_label_values("", values)?
                }
                Some(values) => self.set_targets(values)?,
                None if !numbers_alike => {
                    self.set_unusable("y", error!(Input, "y: the graphs of the batch name other classes"))
                }
                None if values.iter().any(Option::is_some) => self.set_unusable("y", partial("y")),
                None => {}
            }
        }
        for split in Split::ALL.into_iter().filter(|&split| graphs.iter().any(|graph| graph.mask(split).is_some())) {
            match graphs.iter().map(|graph| graph.mask(split)).collect::<Option<Vec<_>>>() {
                Some(masks) => self.set_mask(split, masks.concat()),
                None => self.set_unusable(&split.mask_name(), partial(&split.mask_name())),
            }
        }
        for name in BTreeSet::from_iter(graphs.iter().flat_map(|graph| graph.labels.of_pairs.keys())) {
            match stacked(&Vec::from_iter(graphs.iter().map(|graph| graph.labels.of_pairs.get(name).cloned())))? {
                Some(values) => drop(self.labels.of_pairs.insert(name.clone(), values.into())),
                None => self.set_unusable(name, partial(name)),
            }
        }
        Ok(self)
    }

    pub(crate) fn targets(&self) -> Option<&Arc<Matrix>> {
        self.labels.targets.as_ref()
    }

    pub(crate) fn set_targets(&mut self, targets: Matrix) -> Result<()> {
        check_targets(&targets).at("y")?;
        (self.labels.classes, self.labels.targets) = (None, Some(Arc::new(targets)));
        Ok(())
    }

    /// Returns which rows of `y` are in `split`, or `None` if the graph has no such mask.
    pub fn mask(&self, split: Split) -> Option<&[bool]> {
        self.labels.masks.get(&split).map(|mask| mask.as_slice())
    }

    pub(crate) fn set_mask(&mut self, split: Split, mask: Vec<bool>) {
        self.labels.masks.insert(split, Arc::new(mask));
    }
}
