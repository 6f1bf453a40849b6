//! A run's loss with its settings, checked against the labels, and the scores that go with it.

use std::sync::Arc;

use super::custom_loss::CustomLoss;
use super::objective::Head;
use super::targets::Targets;
use super::{Loss, Score, Training};
use crate::error::{Result, ensure, error, setting};
use crate::matrix::Matrix;

const DEFAULT_HITS_AT: usize = 50;

/// The function whose mean over the examples is the loss.
pub enum Term {
    CrossEntropy,
    BinaryCrossEntropy,
    SquaredError,
    AbsoluteError,
    Huber { delta: f64 },
    Bpr,
    Custom(CustomLoss),
}

impl Term {
    pub fn of(loss: Loss, training: &Training) -> Result<Self> {
        Ok(match loss {
            Loss::CrossEntropy => Self::CrossEntropy,
            Loss::BinaryCrossEntropy => Self::BinaryCrossEntropy,
            Loss::MeanSquaredError => Self::SquaredError,
            Loss::MeanAbsoluteError => Self::AbsoluteError,
            Loss::Huber => Self::Huber { delta: training.huber_delta.unwrap_or(1.0) },
            Loss::Bpr => Self::Bpr,
            Loss::Custom => return Err(error!(Input, "a custom loss is given by its terms, with `custom_loss`")),
        })
    }
}

pub struct Criterion {
    /// With a custom term, it says only how the labels are read and which scores they get.
    pub loss: Loss,
    pub term: Term,
    /// One row, with for each column its class's weight in cross entropy, or its positives' weight in binary cross entropy.
    pub weights: Option<Arc<Matrix>>,
    /// Whether the sum of the examples' losses is divided by the sum of their classes' weights, and not by their number.
    /// PyTorch does so if the labels are classes, and not if they are chances.
    pub divides_by_weights: bool,
    /// The score above which a column says yes.
    pub threshold: f64,
    /// The k of hits@k, if the examples are links that exist or do not.
    pub hits_at: Option<usize>,
    width: usize,
}

/// Returns a weight for each of the output's columns, if the run has any.
fn column_weights(training: &Training, loss: Loss, width: usize) -> Result<Option<Vec<f64>>> {
    let [classes, positives] = ["class_weights", "positive_weights"].map(setting);
    let name = loss.name();
    ensure!(
        training.class_weights.is_none() || loss == Loss::CrossEntropy,
        "{classes} are for cross entropy, and the loss is {name}{}",
        if loss == Loss::BinaryCrossEntropy { format!("; give {positives}") } else { String::new() }
    );
    ensure!(
        training.positive_weights.is_none() || loss == Loss::BinaryCrossEntropy,
        "{positives} are for binary cross entropy, and the loss is {name}{}",
        if loss == Loss::CrossEntropy { format!("; give {classes}") } else { String::new() }
    );
    match (training.class_weights.as_deref(), training.positive_weights.as_deref()) {
        (Some(each), _) | (_, Some(each)) if each.len() == width => Ok(Some(each.to_vec())),
        (_, Some(&[all])) => Ok(Some(vec![all; width])),
        (Some(each), _) => {
            Err(error!(Input, "{classes}: expected one for each of the output's {width} classes, found {}", each.len()))
        }
        (_, Some(each)) => Err(error!(
            Input,
            "{positives}: expected one, or one for each of the output's {width} columns, found {}",
            each.len()
        )),
        (None, None) => Ok(None),
    }
}

impl Criterion {
    /// `head` is what the model ends in.
    pub fn new(training: &Training, targets: &Targets, head: Head) -> Result<Self> {
        let (loss, width) = (targets.loss, targets.width());
        let custom = training.custom_loss.as_ref().map(|layer| CustomLoss::new(layer, targets)).transpose()?;
        let reported = if custom.is_some() { Loss::Custom } else { loss };
        let row = |weights: Vec<f64>| Matrix::from_fn(1, width, |_, column| weights[column] as f32).map(Arc::new);
        let weights = column_weights(training, reported, width)?.map(row).transpose()?;
        ensure!(
            training.huber_delta.is_none() || reported == Loss::Huber,
            "{} is for the loss `huber`, and the loss is {}",
            setting("huber_delta"),
            reported.name()
        );
        let ranks_links = training.links.is_some() && targets.is_binary() && !loss.is_regression();
        ensure!(
            training.hits_at.is_none() || ranks_links,
            "{} ranks links against pairs that are none, so it needs {} and labels of 0 and 1",
            setting("hits_at"),
            setting("links")
        );
        let criterion = Self {
            loss,
            divides_by_weights: training.class_weights.is_some() && targets.are_classes(),
            weights,
            threshold: if custom.is_some() && head == Head::Sigmoid { 0.5 } else { 0.0 },
            term: custom.map_or_else(|| Term::of(loss, training), |custom| Ok(Term::Custom(custom)))?,
            hits_at: ranks_links.then(|| training.hits_at.unwrap_or(DEFAULT_HITS_AT)),
            width,
        };
        if let Some(absent) = training.monitored.iter().find(|&&score| !criterion.gives(score)) {
            let given = Vec::from_iter(Score::ALL.into_iter().filter(|&own| criterion.gives(own)).map(Score::name));
            let (monitor, absent, given) = (setting("monitor"), absent.name(), given.join(", "));
            return Err(error!(Input, "{monitor}: this task has no score `{absent}`; it has {given}"));
        }
        Ok(criterion)
    }

    /// The criterion of `loss` with no settings, for an output that is `width` wide.
    #[cfg(test)]
    pub fn plain(loss: Loss, width: usize) -> Self {
        let term = Term::of(loss, &Training::new()).unwrap();
        Self { loss, term, weights: None, divides_by_weights: false, threshold: 0.0, hits_at: None, width }
    }

    /// The loss that training makes small.
    pub fn reported_loss(&self) -> Loss {
        if matches!(self.term, Term::Custom(_)) { Loss::Custom } else { self.loss }
    }

    /// Of the output that is learned.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn weight(&self, column: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights.row(0)[column].into())
    }

    /// Whether `score` suits the task. Examples of a single class still have no score that compares two classes.
    pub fn gives(&self, score: Score) -> bool {
        match score {
            Score::Loss => true,
            Score::Accuracy => matches!(self.loss, Loss::CrossEntropy | Loss::BinaryCrossEntropy),
            Score::RocAuc => !self.loss.is_regression() && (self.loss != Loss::CrossEntropy || self.width == 2),
            Score::Rmse | Score::Mae => self.loss.is_regression(),
            Score::Hits | Score::Mrr => self.hits_at.is_some(),
        }
    }
}
