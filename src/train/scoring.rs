//! How good a model's scores are, worked out on the host.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Loss;
use crate::communicator::Communicator;
use crate::error::Result;
use crate::matrix::Matrix;

/// How a model does on some examples. A measure that does not suit the loss is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// Their number. For links it counts the pairs that are no edges too.
    pub examples: usize,
    /// Their mean loss, without dropout.
    pub loss: f64,
    /// The share of right classes, or of right labels among the known ones if an example has several.
    pub accuracy: Option<f64>,
    /// The area under the ROC curve, if there are two classes. With several labels it is their mean.
    pub roc_auc: Option<f64>,
    /// The root of the mean squared error.
    pub rmse: Option<f64>,
}

/// What a model said of some examples, and what it should have said.
pub struct Predictions {
    loss: Loss,
    pub width: usize,
    scores: Vec<f32>,
    /// NaN where it is unknown, which no measure counts.
    truth: Vec<f32>,
}

fn first_largest(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, column| if row[column] > row[best] { column } else { best })
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u64), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / count as f64)
}

/// The chance that a positive outscores a negative, a tie counting half.
fn roc_auc(mut marks: Vec<(f32, bool)>) -> Option<f64> {
    marks.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut wins, mut positives, mut negatives) = (0.0, 0.0, 0.0);
    for tied in marks.chunk_by(|a, b| a.0 == b.0) {
        let own = tied.iter().filter(|mark| mark.1).count() as f64;
        let others = tied.len() as f64 - own;
        wins += own * (negatives + others / 2.0);
        (positives, negatives) = (positives + own, negatives + others);
    }
    (positives * negatives > 0.0).then(|| wins / (positives * negatives))
}

impl Predictions {
    pub fn new(loss: Loss) -> Self {
        Self { loss, width: 1, scores: Vec::new(), truth: Vec::new() }
    }

    pub fn extend(&mut self, scores: &Matrix, truth: &Matrix, score: impl Fn(f32) -> f32) {
        self.width = scores.width();
        for row in 0..scores.rows() {
            self.scores.extend(scores.row(row).iter().map(|&output| score(output)));
            self.truth.extend(truth.row(row));
        }
    }

    pub fn append(&mut self, other: Self) {
        self.width = self.width.max(other.width);
        self.scores.extend(other.scores);
        self.truth.extend(other.truth);
    }

    /// Returns these with every other rank's examples.
    pub fn gathered(self, peers: &dyn Communicator) -> Result<Self> {
        let all = |own: &[f32]| {
            peers.send_to(|_| true, bytemuck::cast_slice(own)).map(|all| bytemuck::cast_vec(all.concat()))
        };
        let width = peers.gather(&self.width)?.into_iter().max().unwrap_or(1);
        Ok(Self { loss: self.loss, width, scores: all(&self.scores)?, truth: all(&self.truth)? })
    }

    pub fn rows(&self) -> usize {
        self.scores.len() / self.width
    }

    /// An example's right class, if it has just one.
    pub fn class(&self, row: usize) -> Option<usize> {
        let truth = &self.truth[row * self.width..][..self.width];
        match (self.loss, truth) {
            (Loss::CrossEntropy, _) => Some(first_largest(truth)),
            (Loss::BinaryCrossEntropy, [only]) => Some(usize::from(*only > 0.5)),
            _ => None,
        }
    }

    pub fn overall(&self) -> Option<Scores> {
        self.of(&Vec::from_iter(0..self.rows()), 0..self.width)
    }

    /// None if there are no rows.
    pub fn of(&self, rows: &[usize], columns: Range<usize>) -> Option<Scores> {
        let pairs =
            rows.iter().map(|row| [&self.scores, &self.truth].map(|all| &all[row * self.width..][columns.clone()]));
        let cells = pairs
            .clone()
            .flat_map(|[scores, truth]| scores.iter().zip(truth).map(|(&x, &y)| (f64::from(x), f64::from(y))))
            .filter(|(_, y)| !y.is_nan());
        let auc = |score: &dyn Fn(&[f32]) -> f32, column: usize| {
            let known = pairs.clone().filter(|[_, truth]| !truth[column].is_nan());
            roc_auc(known.map(|[scores, truth]| (score(scores), truth[column] > 0.5)).collect())
        };
        let examples = pairs.clone().filter(|[_, truth]| truth.iter().any(|y| !y.is_nan())).count();
        let blank = |loss| Scores { examples, loss, accuracy: None, roc_auc: None, rmse: None };
        Some(match self.loss {
            Loss::CrossEntropy => {
                let row_loss = |[scores, truth]: [&[f32]; 2]| {
                    let largest = f64::from(scores[first_largest(scores)]);
                    let log_sum = libm::log(scores.iter().map(|&x| libm::exp(f64::from(x) - largest)).sum()) + largest;
                    scores.iter().zip(truth).map(|(&x, &y)| f64::from(y) * (log_sum - f64::from(x))).sum()
                };
                Scores {
                    accuracy: mean(
                        pairs.clone().map(|[scores, truth]| f64::from(first_largest(scores) == first_largest(truth))),
                    ),
                    roc_auc: (columns.len() == 2).then(|| auc(&|scores| scores[1] - scores[0], 1)).flatten(),
                    ..blank(mean(pairs.clone().map(row_loss))?)
                }
            }
            Loss::BinaryCrossEntropy => Scores {
                accuracy: mean(cells.clone().map(|(x, y)| f64::from((x > 0.0) == (y > 0.5)))),
                roc_auc: mean((0..columns.len()).filter_map(|column| auc(&|scores| scores[column], column))),
                ..blank(mean(cells.map(|(x, y)| x.max(0.0) - x * y + libm::log1p(libm::exp(-x.abs()))))?)
            },
            Loss::MeanSquaredError => {
                let loss = mean(cells.map(|(x, y)| (x - y) * (x - y)))?;
                Scores { rmse: Some(loss.sqrt()), ..blank(loss) }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::{Array2, array};

    use super::*;

    fn scores(loss: Loss, scores: Array2<f32>, truth: Array2<f32>) -> Scores {
        let mut predictions = Predictions::new(loss);
        predictions.extend(
            &Matrix::from_view(scores.view()).unwrap(),
            &Matrix::from_view(truth.view()).unwrap(),
            |x| x,
        );
        predictions.overall().unwrap()
    }

    #[test]
    fn each_loss_has_its_measures() {
        let classes =
            scores(Loss::CrossEntropy, array![[0.0, 3f32.ln()], [900.0, 900.0]], array![[0.0, 1.0], [0.0, 1.0]]);
        assert_relative_eq!(classes.loss, (8.0f64 / 3.0).ln() / 2.0, epsilon = 1e-7);
        assert_eq!((classes.accuracy, classes.roc_auc), (Some(0.5), None));

        let binary = scores(
            Loss::BinaryCrossEntropy,
            array![[-800.0], [0.0], [0.0], [800.0]],
            array![[0.0], [1.0], [0.0], [1.0]],
        );
        assert_relative_eq!(binary.loss, 2f64.ln() / 2.0);
        assert_eq!((binary.accuracy, binary.roc_auc), (Some(0.75), Some(0.875)));

        let numbers = scores(Loss::MeanSquaredError, array![[1.0, 2.0]], array![[2.0, 9.0]]);
        assert_eq!((numbers.loss, numbers.rmse, numbers.accuracy), (25.0, Some(5.0), None));
    }
}
